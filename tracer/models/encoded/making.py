"""These models make dates and structured arrays, and convert them to and from other dtypes."""

import operator
from functools import partial
from typing import Any

import numpy as np

from pijit._support.encodings import columns_of, is_date, is_number, is_table
from pijit._support.errors import Unsupported
from pijit.ir.sizes import Size
from pijit.ops.numpy.registry import name_of
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_dates, polyfills_records
from pijit.tracer.models.encoded import arranging, columns, dates
from pijit.tracer.models.encoded.columns import Table, asked, attribute, enters, refuse, sample_of
from pijit.tracer.models.registry import handles
from pijit.tracer.state.encoded import DATES, Encoded, Encoding
from pijit.tracer.state.kinds import class_of, is_sequence
from pijit.tracer.state.pool_names import Coded
from pijit.tracer.state.values import Args, Array, Kwargs, Rows, Target, Thing

MODELS: Table = {}
CONVERTING = (np.array, np.asarray, np.asanyarray)
_FILLED = (np.empty, np.zeros, np.ones)
_ALIKE = (np.empty_like, np.zeros_like, np.ones_like)
_DTYPE_PLACES: dict[object, int] = {
    **dict.fromkeys((*CONVERTING, *_FILLED, *_ALIKE, np.astype, np.ndarray.astype), 1),
    **{np.ndarray.view: 1, np.full: 2, np.full_like: 2, np.arange: 3},
}


def asked_dtype(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    """Return the dtype that a call asks for, if that is a valid constant, and else None."""
    if (place := _DTYPE_PLACES.get(target)) is None:
        return None
    given = kwargs.get("dtype", args[place] if args[place:] else None)
    if given is None and target in CONVERTING and args:
        return _dtype_of_items(tracer, tracer.reader.force(args[0]))
    if given is None or not tracer.is_constant(given):
        return None
    try:
        dtype: np.dtype[Any] = np.dtype(tracer.concrete(given))
    except (TypeError, ValueError):  # the call's own model reports it
        return None
    return dtype


def _dtype_of_items(tracer: Tracer, items: Thing) -> np.dtype[Any] | None:
    """Return the dtype of a run-time list of NumPy's dates or of records, and else None."""
    if isinstance(items, Rows):
        match tracer.heap.column(items.pool).options:
            case [Coded(Encoding(dtype=np.dtype() as dtype))]:
                return dtype
    return None


def _dtype(tracer: Tracer, given: Thing) -> Any:
    dtype: Any = tracer.evaluate(np.dtype, tracer.concrete(given))
    if not (is_number(dtype) or is_date(dtype) or is_table(dtype)):
        raise Unsupported("data-type", f"an array of {dtype} is not compiled")
    return dtype


@enters(MODELS, *_FILLED)
def _filled(target: Target, tracer: Tracer, shape: Thing, dtype: Thing) -> Thing:
    real = _dtype(tracer, dtype)
    lengths = tuple(tracer.unpacked(shape)) if np.ndim(sample_of(tracer, shape)) else (shape,)
    held = [field.plain for field in columns_of(real)]
    parts = [tracer.call(np.zeros, ((*lengths, *each.shape), each.base)) for each in held]
    found = columns.made(np.ndarray, real, len(lengths), parts)
    return _store(tracer, found, 1) if target is np.ones else found


@enters(MODELS, np.full)
def _full(_: Target, tracer: Tracer, shape: Thing, fill_value: Thing, dtype: Thing = None) -> Thing:
    own = attribute(tracer, fill_value, "dtype") if dtype is None else _dtype(tracer, dtype)
    return _store(tracer, _filled(np.zeros, tracer, shape, own), fill_value)


def _as_class(thing: Thing, kind: type) -> Thing:
    """Return a new table as an object of another class."""
    if kind is not np.recarray:
        return thing
    if not isinstance(thing, Encoded) or not thing.encoding.dtype.names:
        raise refuse("a recarray", thing)
    dtype = np.dtype((np.record, thing.encoding.dtype))
    return Encoded(Encoding(kind, dtype, thing.encoding.ndim), thing.parts)


@enters(MODELS, *_ALIKE, np.full_like)
def _alike(target: Target, tracer: Tracer, a: Thing, /, *args: Thing, **options: Thing) -> Thing:
    value, args = (args[:1], args[1:]) if target is np.full_like else ((), args)
    is_array_like = isinstance(a, Array | Encoded)
    if args[1:] or options.keys() - {"dtype"} or not is_array_like:
        raise Unsupported("call-form", f"options of {name_of(target)}() are not compiled")
    dtype = options.get("dtype", args[0] if args else None)
    goal = attribute(tracer, a, "dtype") if dtype is None else _dtype(tracer, dtype)
    plain = dates.ticks_of(tracer, target, a)[1] if dates.is_dates(a) else a
    if isinstance(plain, Array) and (is_date(goal) or is_number(goal)):  # in the same order
        found = columns.like(tracer, goal, tracer.call(np.zeros_like, (plain, _held_as(goal))))
    else:
        found = _as_class(
            _filled(np.zeros, tracer, attribute(tracer, a, "shape"), goal), class_of(a)
        )
    for each in value or [1] * (target is np.ones_like):
        _store(tracer, found, each)
    return found


def _held_as(dtype: Any) -> Any:
    return columns_of(dtype)[0].plain


def _store(tracer: Tracer, new: Thing, value: Thing) -> Thing:
    if is_sequence(value):  # NumPy would take even a tuple for an array
        raise refuse("filling an array with a sequence", value)
    tracer.call(operator.setitem, (new, ..., value))
    return new


@enters(MODELS, np.recarray)
def _recarray(_: Target, tracer: Tracer, shape: Thing, dtype: Thing) -> Thing:
    return _as_class(_filled(np.zeros, tracer, shape, dtype), np.recarray)


@handles(np.rec.fromarrays)
def _from_arrays(tracer: Tracer, arrays: Thing, /, **options: Thing) -> Thing:
    given = [tracer.call(np.asarray, (each,)) for each in tracer.unpacked(arrays)]
    real = asked(tracer, np.rec.fromarrays, sample_of(tracer, given), **tracer.concrete(options))
    if "shape" in options or any(real.dtype[name].shape for name in real.dtype.names):
        raise Unsupported("call-form", "fromarrays() is compiled for fields of one shape")
    found = _recarray(np.recarray, tracer, attribute(tracer, given[0], "shape"), real.dtype)
    return tracer.call_polyfill(polyfills_records.with_fields, found, given)


@enters(MODELS, *CONVERTING)
def _array(target: Target, tracer: Tracer, value: Thing, /, dtype: Thing = None) -> Thing:
    own: Any = value.encoding.dtype if isinstance(value, Encoded) else None
    goal = own if dtype is None else _dtype(tracer, dtype)
    if dtype is None and isinstance(value, Rows):
        goal = _dtype_of_items(tracer, value)
        tracer.call_polyfill(polyfills_records.require_items, value)
    if isinstance(value, Encoded):
        if target is not np.array and class_of(value) is np.ndarray and goal == own:
            return value
        if target is not np.array and (own.names or class_of(value) is np.recarray):
            raise refuse(f"{name_of(target)}() of a record or a recarray", value)
        return _as_type(np.astype, tracer, arranging.copy(np.copy, tracer, value), goal)
    if goal is not None and goal.names:
        return _table(tracer, value, goal)
    if tracer.is_constant(value):
        return columns.constant(tracer, value, goal)
    if class_of(value) is np.ndarray:
        return _as_type(np.astype, tracer, value, goal)
    if class_of(value) is list and not is_sequence(value):
        return _table(tracer, value, goal)
    real = asked(tracer, np.array, sample_of(tracer, value), goal)
    if real.dtype.names:
        return _table(tracer, value, real.dtype)
    plain = columns.converted(tracer, value, _dtype(tracer, real.dtype))
    return columns.like(tracer, real.dtype, tracer.call(np.array, (*plain, np.int64)))


def _table(tracer: Tracer, items: Thing, dtype: Any) -> Thing:
    """Return an array of the items of a list, each of which is one element."""
    if class_of(items) is not list or (is_date(dtype) and np.datetime_data(dtype)[0] == "generic"):
        return _one_record(tracer, items, dtype)
    return tracer.call_polyfill(polyfills_records.from_items, items, dtype)


def _one_record(tracer: Tracer, fields: Thing, dtype: Any) -> Thing:
    if not isinstance(fields, tuple):
        raise refuse(f"a conversion to {dtype}", fields)
    found = _filled(np.zeros, tracer, (), dtype)
    tracer.call(operator.setitem, (found, ..., fields))
    return found


@enters(MODELS, "astype")
def _as_type(target: Target, tracer: Tracer, a: Thing, /, dtype: Thing) -> Thing:
    goal = asked(tracer, np.asarray(sample_of(tracer, a)).astype, _dtype(tracer, dtype)).dtype
    if goal.names:
        if not isinstance(a, Encoded) or not issubclass(class_of(a), np.ndarray):
            raise refuse(f"a conversion to {goal}", a)
        found = _filled(np.zeros, tracer, attribute(tracer, a, "shape"), goal)
        return _as_class(_store(tracer, found, a), class_of(a))
    if not isinstance(a, Encoded):
        if attribute(tracer, a, "dtype").kind == "f":
            ticks = tracer.call(np.ndarray.astype, (a, float))
            a = tracer.call_polyfill(polyfills_dates.from_floats, ticks)
            a = tracer.call(np.asarray, (a,)) if class_of(ticks) is np.ndarray else a
        return columns.like(tracer, goal, tracer.call(np.ndarray.astype, (a, np.int64)))
    _, ticks = dates.ticks_of(tracer, target, a)
    if is_date(goal):
        ticks = columns.in_unit(tracer, a, goal, is_explicit=True)
        ticks = tracer.call(np.asarray, (ticks,)) if class_of(a) is np.ndarray else ticks
    return columns.like(tracer, goal, tracer.call(np.ndarray.astype, (ticks, _held_as(goal))))


@enters(MODELS, np.ndarray.view)
def _view(target: Target, tracer: Tracer, a: Thing, /, dtype: Thing) -> Thing:
    """Trace a view of dates as their ticks, or the other way round."""
    goal = _dtype(tracer, dtype) if dtype is not np.recarray else None
    plain = dates.ticks_of(tracer, target, a)[1] if isinstance(a, Encoded) else a
    if goal is None or not all(
        is_date(each) or each == np.int64 for each in (goal, attribute(tracer, plain, "dtype"))
    ):
        raise refuse("this view()", a)
    return columns.like(tracer, asked(tracer, sample_of(tracer, a).view, goal).dtype, plain)


handles(np.ndarray.view)(partial(_view, np.ndarray.view))


@enters(MODELS, *DATES)
def _date(kind: Target, tracer: Tracer, value: Thing, unit: Thing = None, /) -> Thing:
    unit = tracer.concrete(unit)
    if tracer.is_constant(value):
        return columns.constant(tracer, value, unit, kind)
    sample = sample_of(tracer, value)
    if isinstance(sample, np.ndarray) or not isinstance(value, Encoded | Array | Size):
        raise refuse(f"{kind.__name__}()", value)
    dtype = asked(tracer, kind, sample, *[unit] * (unit is not None)).dtype
    (ticks,) = columns.converted(tracer, value, dtype)
    return columns.like(tracer, dtype, tracer.call(np.int64, (ticks,)))


@enters(MODELS, np.arange)
def _arange(
    _: Target,
    tracer: Tracer,
    start: Thing,
    stop: Thing = None,
    step: Thing = 1,
    dtype: Thing = None,
) -> Thing:
    ends = [tracer.call(np.datetime64, (x,)) if type(x) is str else x for x in (start, stop, step)]
    ends = [0, ends[0], ends[2]] if stop is None else ends
    own = [each.encoding.dtype for each in ends if isinstance(each, Encoded)]
    goal = None if dtype is None else _dtype(tracer, dtype)
    if goal is None or (is_date(goal) and np.datetime_data(goal)[0] == "generic" and own):
        goal = asked(tracer, np.result_type, *own, *[goal] * (goal is not None))
    if not is_date(goal) or (goal.kind == "M" and stop is None):
        raise refuse("this use of arange()", ends[1])
    span = np.dtype(f"m{goal.str[2:]}")
    is_length = goal.kind == "M" and not (
        dates.is_dates(ends[1]) and class_of(ends[1]) is np.datetime64
    )
    units = zip(ends, (goal, span if is_length else goal, span), strict=True)
    ticks = [columns.converted(tracer, *pair)[0] for pair in units]
    found = tracer.call_polyfill(polyfills_dates.arange, *ticks, is_length)
    return columns.like(tracer, goal, found)
