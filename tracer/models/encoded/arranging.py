"""These models trace the functions that move, join and sort elements, whatever their dtype."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.encodings import columns_of, is_date
from pijit._support.errors import Unsupported
from pijit.ops.numpy.registry import name_of
from pijit.ops.primitives.ordering import argsort_encoded
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_dates
from pijit.tracer.models.encoded import columns, dates
from pijit.tracer.models.encoded.columns import Table, asked, attribute, enters, refuse, sample_of
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.kinds import class_of, is_sequence
from pijit.tracer.state.values import Args, Array, Kwargs, Target, Thing

MODELS: Table = {}
JOINING = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)


@enters(MODELS, "reshape ravel T transpose swapaxes moveaxis squeeze expand_dims broadcast_to")
@enters(MODELS, "flip fliplr flipud atleast_1d atleast_2d ascontiguousarray")
def _view(target: Target, tracer: Tracer, a: Thing, /, *args: Thing, **options: Thing) -> Thing:
    dtype, ticks = dates.ticks_of(tracer, target, a)
    found = tracer.call(target, (ticks, *args), options)
    return a if found is ticks else columns.like(tracer, dtype, found)


@enters(MODELS, "copy")
def copy(target: Target, tracer: Tracer, a: Encoded, /) -> Thing:
    kind, dtype, ndim, _ = a.encoding
    is_method = target is np.ndarray.copy
    if is_method and a.encoding.is_value and not dtype.names:
        return a
    parts = [tracer.call(np.asarray, (x,)) for x in columns.all_columns(tracer, a)]
    parts = [tracer.call(target, (x,)) for x in parts]
    return columns.made(kind if is_method else np.ndarray, dtype, ndim, parts)


def _moved(
    tracer: Tracer, sources: Args, move: Callable[[list[Thing]], Thing], kind: type
) -> Thing:
    """Trace a function that gives a new array of elements from `sources`, on their columns."""
    samples = [np.asarray(sample_of(tracer, each)) for each in sources]
    dtype = samples[0].dtype if not sources[1:] else asked(tracer, np.result_type, *samples)
    parts = [columns.converted(tracer, each, dtype) for each in sources]
    if is_date(dtype):
        return columns.like(tracer, dtype, move([ticks for (ticks,) in parts]))
    if not all(isinstance(each, Encoded) for each in sources):
        raise refuse("a mix with other values", next(x for x in sources if isinstance(x, Encoded)))
    positions, start = [], tracer.concrete(0)
    for source in sources:
        shape = attribute(tracer, source, "shape")
        stop = tracer.call(operator.add, (start, tracer.call(math.prod, (shape,))))
        positions.append(tracer.call(np.reshape, (tracer.call(np.arange, (start, stop)), shape)))
        start = stop
    picks = move(positions)
    if class_of(picks) is not np.ndarray:
        raise refuse("taking one element by a function", sources[0])
    found = []
    for field, *plain in zip(columns_of(dtype), *parts, strict=True):
        flat = [tracer.call(np.reshape, (x, (-1, *field.plain.shape))) for x in plain]
        joined = tracer.call(np.concatenate, (flat,), {"dtype": field.plain.base})
        found.append(tracer.call(operator.getitem, (joined, picks)))
    return columns.made(kind, dtype, attribute(tracer, picks, "ndim"), found)


def _refuse_options(target: Target, options: Kwargs) -> None:
    if options.keys() & {"out", "dtype", "casting"}:
        raise Unsupported("call-form", f"options of {name_of(target)}() are not compiled")


@enters(MODELS, "flatten take take_along_axis repeat tile roll delete")
def _move(target: Target, tracer: Tracer, a: Thing, /, *args: Thing, **options: Thing) -> Thing:
    _refuse_options(target, options)
    kind = np.recarray if class_of(a) is np.recarray else np.ndarray
    return _moved(tracer, (a,), lambda x: tracer.call(target, (*x, *args), options), kind)


@enters(MODELS, *JOINING)
def _join(
    target: Target, tracer: Tracer, arrays: Thing, /, *args: Thing, **options: Thing
) -> Thing:
    _refuse_options(target, options)
    if not is_sequence(arrays) or args[1:]:
        raise refuse(f"this use of {name_of(target)}()", arrays)
    sources = tracer.reader.force_all(tuple(arrays))
    return _moved(tracer, sources, lambda x: tracer.call(target, (x, *args), options), np.ndarray)


@enters(MODELS, "append")
def _append(target: Target, tracer: Tracer, arr: Thing, values: Thing, axis: Thing = None) -> Thing:
    return _moved(tracer, (arr, values), lambda x: tracer.call(target, (*x, axis)), np.ndarray)


@enters(MODELS, "where")
def _where(target: Target, tracer: Tracer, condition: Thing, x: Thing, y: Thing, /) -> Thing:
    return _moved(tracer, (x, y), lambda both: tracer.call(target, (condition, *both)), np.ndarray)


@enters(MODELS, "argsort")
def _argsort(
    _: Target, tracer: Tracer, a: Encoded, axis: Thing = -1, kind: Thing = None, order: Thing = None
) -> Thing:
    options: Any = tracer.concrete({"axis": axis, "kind": kind, "order": order})
    asked(tracer, np.argsort, sample_of(tracer, a), **options)
    _kind, dtype, ndim, _base = a.encoding
    if axis is None or not ndim:
        raise Unsupported("call-form", "argsort() of dates or records is compiled along one axis")
    options["axis"] = operator.index(options["axis"])
    plain = map(tracer.memory.value_of, columns.all_columns(tracer, a))
    text = repr(_description(dtype))
    return Array(argsort_encoded(*plain, dtype=text, ndim=ndim, options=repr(options)))


@enters(MODELS, "sort")
def _sort(
    target: Target,
    tracer: Tracer,
    a: Encoded,
    axis: Thing = -1,
    kind: Thing = None,
    order: Thing = None,
) -> Thing:
    if dates.is_dates(a) and order is None:
        dtype, ticks = dates.ticks_of(tracer, target, a)
        found = tracer.call_polyfill(polyfills_dates.by_rank, np.sort, (ticks,), axis, kind)
        found = columns.like(tracer, dtype, found)
    else:
        picks = _argsort(target, tracer, a, axis, kind, order)
        found = _move(np.take_along_axis, tracer, a, picks, axis)
    if target is np.sort:
        return found
    if axis is None:
        raise Unsupported("call-form", ".sort() is compiled along one axis")
    return tracer.call(operator.setitem, (a, ..., found))


@enters(MODELS, "fill")
def _fill(target: Target, tracer: Tracer, a: Thing, value: Thing, /) -> Thing:
    if np.ndim(sample_of(tracer, value)) and not isinstance(value, tuple):
        raise refuse("fill() with a sequence", a)
    return tracer.call(operator.setitem, (a, ..., value))


@enters(MODELS, np.ndarray.item, np.ndarray.tolist)
def _item(target: Target, tracer: Tracer, record: Encoded, /) -> Thing:
    """Trace the conversion of a record of numbers to a tuple."""
    dtype = record.encoding.dtype
    is_flat = dtype.names and all(dtype[name].kind in "biufc" for name in dtype.names)
    if record.encoding.ndim or not is_flat:
        raise refuse(f".{target.__name__}()", record)
    return tuple(tracer.call(np.ndarray.item, (x,)) for x in columns.all_columns(tracer, record))


def _description(dtype: Any) -> object:
    """Return plain data from which `np.dtype` makes the same fields, with no gaps between them."""
    if dtype.names is None:
        return dtype.str
    return [(name, _description(dtype[name].base), dtype[name].shape) for name in dtype.names]
