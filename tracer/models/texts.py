"""This traces strings that are formatted from run-time values, for a message or a result."""

import math
import operator
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import leaves
from pijit.ir.sizes import Size
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.encoded import PACKED, Encoded
from pijit.tracer.state.kinds import class_of, is_atom, is_container, map_parts
from pijit.tracer.state.values import Args, Array, Kwargs, Range, Replay, Target, Text, Thing

_FUNCTIONS = (str, repr, ascii, format, np.array2string, np.array_str, np.array_repr)
_ON_TEXT = {"center", "ljust", "lower", "lstrip", "rjust", "rstrip", "strip", "upper", "zfill"}
METHODS = {"format", "join", *_ON_TEXT}


def formats(target: Target, args: Args) -> bool:
    if target in (operator.add, operator.mul, operator.iadd):
        return any(class_of(arg) is str for arg in args) and not any(map(is_container, args))
    if target is operator.mod:
        return type(args[0]) is str
    owner = getattr(target, "__objclass__", type(getattr(target, "__self__", None)))
    return target in _FUNCTIONS or (owner is str and target.__name__ in METHODS)


def snapshot(tracer: Tracer, thing: Thing) -> Any:
    """Return a copy of a thing to print, which later changes to the original do not reach."""
    thing = tracer.reader.force(thing)
    if isinstance(thing, Array):
        return Array(tracer.memory.read(thing))
    if isinstance(thing, Encoded) and thing.stands_for not in PACKED:
        is_fixed = thing.encoding.is_value and thing.encoding.base is None
        return thing if is_fixed else tracer.call(np.ndarray.copy, (thing,))
    if is_container(thing):
        return map_parts(lambda part: snapshot(tracer, part), thing)
    if not is_atom(thing) and not isinstance(thing, Size | Text | Range):
        raise Unsupported("opaque-call", f"a {class_of(thing).__name__} is printed or formatted")
    return thing


def formatted(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Text:
    if getattr(target, "__name__", "") == "join":
        args = (*args[:-1], tracer.call(list, args[-1:]))
    args, kwargs = snapshot(tracer, (tuple(args), kwargs))
    is_pattern = target is format or getattr(target, "__objclass__", None) is str
    if is_pattern and target.__name__ == "format":  # a sample could not vouch for the pattern
        place = int(target is format)
        args = (*args[:place], *tracer.concrete(args[place : place + 1]), *args[place + 1 :])
    # A specification that does not suit the value raises here, and not where the text is used.
    tracer.evaluate(target, *_sample(args, 1, 1), **_sample(kwargs, 1, 1))
    try:
        tracer.evaluate(target, *_sample(args, -1, math.nan), **_sample(kwargs, -1, math.nan))
    except WouldRaise as error:  # as `%d` does for a float, and `%c`
        raise Unsupported("run-time-value", f"a format fails for some values ({error})") from None
    return Text(Replay(target, args, kwargs))


def depends_on_the_run(tracer: Tracer, arguments: Thing) -> bool:
    parts = leaves(tracer.reader.force_all(arguments))
    return not all(map(tracer.is_constant, parts))


def _sample(thing: Thing, integer: int, real: float) -> Any:
    """Return a real object like the thing, with these numbers in place of the run-time ones."""
    if isinstance(thing, Array):
        number = np.array(real if thing.held.type.is_float else integer).astype(thing.held.dtype)
        kind = class_of(thing)
        return np.full((2,) * thing.held.ndim, number) if kind is np.ndarray else kind(number)
    if isinstance(thing, Encoded):
        return thing.encoding.sample()
    if isinstance(thing, Size | Text | Range):
        return class_of(thing)(integer)
    return map_parts(lambda part: _sample(part, integer, real), thing)
