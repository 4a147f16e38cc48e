"""These models trace dates, structured arrays and packed sequences as operations on plain arrays.

A call enters by `model_for` if one of its arguments is an `Encoded`, or if it makes one. Its result
leaves as another, or as a plain array. `columns.py` has what all of them share. NumPy's own answer
on small samples gives each result's class and dtype, and the polyfills give its contents.
"""

import operator
from decimal import Decimal
from functools import partial

import numpy as np

from pijit._support.encodings import TIMES, is_date, is_table
from pijit._support.trees import leaves
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.encoded import arranging, columns, dates, decimals, making, packed, times
from pijit.tracer.models.registry import Handler, Model
from pijit.tracer.state.encoded import DATES, PACKED, Encoded
from pijit.tracer.state.kinds import is_object
from pijit.tracer.state.values import Args, Kwargs, Target, Thing

_NUMPYS = {**arranging.MODELS, **columns.MODELS, **dates.MODELS, **making.MODELS}
_OTHERS: dict[type, columns.Table] = {Decimal: decimals.MODELS}
_OTHERS.update((kind, packed.MODELS) for kind in PACKED)
_OTHERS.update((kind, times.MODELS) for kind in TIMES)
_TARGETS = {*_NUMPYS, *times.MODELS, *packed.MODELS, *decimals.MODELS}
_OF_THE_FIRST = {getattr, setattr, len, operator.getitem, operator.setitem, operator.contains}
_CLASSES = {*DATES, np.recarray, *_OTHERS}


def model_for(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Model | None:
    """Return the model for a call that takes or makes an encoded object, and else None."""
    if target not in _TARGETS:
        return None
    force = tracer.reader.force
    given = [*map(force, args[:1] if target in _OF_THE_FIRST else (*args, *kwargs.values()))]
    if target in arranging.JOINING or target in making.CONVERTING:
        given += map(force, leaves(given[:1]))
    kinds = {each.stands_for for each in given if isinstance(each, Encoded)}
    if kinds and target in dates.OPERATORS and any(map(is_object, given)):
        return None
    is_made = target in _CLASSES or _asks_for_one(making.asked_dtype(tracer, target, args, kwargs))
    models = next((_OTHERS[each] for each in _OTHERS if each in kinds or each is target), _NUMPYS)
    is_ours = (kinds or is_made) and target in models
    return Handler(partial(models[target], target)) if is_ours else None


def _asks_for_one(dtype: Thing) -> bool:
    return isinstance(dtype, np.dtype) and (is_date(dtype) or is_table(dtype))
