"""Coordinate grids, index arrays, and NumPy's objects that are subscripted to make arrays."""

import functools
import math
import operator

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Scalar, Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import BOOL, INT, DType, Kind
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import DTypeArg, Flag, Int, Ints, Key, Operand, Results
from pijit.ops.numpy.creation import arange, array, asarray, evenly_spaced
from pijit.ops.numpy.indexing import flatnonzero, nonzero
from pijit.ops.numpy.operands import LONGEST_LITERAL, as_operand, common_dtype, fitted, with_kind
from pijit.ops.numpy.options import SEQUENCES, as_dtype, as_flag, as_length, as_shape
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.scalars import operate
from pijit.ops.numpy.ufuncs import real
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.runtime import as_size, require, size_value, static_int

SUBSCRIPTED = (np.r_, np.c_, np.mgrid, np.ogrid)  # definitions take these as they are


def _grid(vectors: list[Value], is_sparse: bool) -> list[Value]:
    """Return the vectors as `np.meshgrid` does with "ij" indexing, broadcast unless `is_sparse`."""
    shape = tuple(vector.shape[0] for vector in vectors)
    lines = [on_axis(vector, axis, len(shape)) for axis, vector in enumerate(vectors)]
    return lines if is_sparse else [move.expanded(line, shape) for line in lines]


@implements(np.meshgrid)
def meshgrid(
    *xi: Operand, copy: Flag = True, sparse: Flag = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise WouldRaise("indexing is 'xy' or 'ij'")
    if not as_flag(copy):
        raise Unsupported("call-form", "meshgrid() is compiled with copy=True")
    order = list(range(len(xi)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    found = _grid([shapes.ravel(xi[place]) for place in order], as_flag(sparse))
    return tuple(found[place] for place in order)


@implements(np.indices)
def indices(dimensions: Ints, dtype: DTypeArg = int, sparse: Flag = False) -> Results:
    if not shapes.ndim(dimensions):
        raise WouldRaise("the dimensions are not a sequence")
    counters = [el.cast(move.iota(length=dim), as_dtype(dtype)) for dim in as_shape(dimensions)]
    found = _grid(counters, as_flag(sparse))
    return tuple(found) if as_flag(sparse) else shapes.stack(found)


@implements(np.ix_, may_alias=True)
def ix_(*args: Operand) -> tuple[Value, ...]:
    def positions(given: Operand) -> Value:
        x = asarray(given)
        if x.ndim != 1:
            raise WouldRaise("a cross index must be 1-dimensional")
        if isinstance(given, SEQUENCES) and not given:
            return el.cast(x, INT)
        return flatnonzero(x) if x.dtype == BOOL else x

    return tuple(_grid([positions(given) for given in args], is_sparse=True))


def _triangle_indices(upper: bool, n: Int, k: Int = 0, m: Int | None = None) -> tuple[Value, ...]:
    rows, columns, offset = as_length(n), as_length(n if m is None else m), as_size(k)
    is_static = not any(isinstance(size, Size) for size in (rows, columns, offset))
    if is_static and static_int(rows * columns) <= LONGEST_LITERAL:  # so that the count is static
        function = np.triu_indices if upper else np.tril_indices
        found = function(*map(static_int, (rows, offset, columns)))
        return tuple(current().literal(each, INT) for each in found)
    height = mat.heights(rows, columns, offset)
    return nonzero(height >= 0 if upper else height <= 0)


def _triangle_indices_from(upper: bool, arr: Operand, k: Int = 0) -> tuple[Value, ...]:
    shape = shapes.shape_of(arr)
    require(len(shape), "==", 2, "the array must be a matrix")
    return _triangle_indices(upper, shape[0], k, shape[1])


implements(np.triu_indices)(functools.partial(_triangle_indices, True))
implements(np.tril_indices)(functools.partial(_triangle_indices, False))
implements(np.triu_indices_from)(functools.partial(_triangle_indices_from, True))
implements(np.tril_indices_from)(functools.partial(_triangle_indices_from, False))


@implements(np.diag_indices)
def diag_indices(n: Int, ndim: Int = 2) -> tuple[Value, ...]:
    return (arange(n),) * static_int(ndim)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Operand) -> tuple[Value, ...]:
    shape = shapes.shape_of(arr)
    require(len(shape), ">=", 2, "the array must have at least two dimensions")
    for dim in shape:
        require(dim, "==", shape[0], "all dimensions must be of equal length")
    return diag_indices(shape[0], len(shape))


def _bounds(span: slice) -> tuple[Scalar, Scalar, Scalar]:
    if span.stop is None:
        raise WouldRaise("a range needs a stop")
    return 0 if span.start is None else span.start, span.stop, 1 if span.step is None else span.step


def _point_count(step: Operand) -> Dim | None:
    """Return the number of points that a step such as `5j` asks for, or None for a real step."""
    value = as_operand(step)
    if not value.type.is_complex:
        return None
    if value.literal is not None:
        return math.floor(float(abs(value.literal)))
    return as_size(el.cast(el.hypot(*complexes.parts(value)), INT))


def _from_slice(span: slice) -> Value:
    start, stop, step = _bounds(span)
    count = _point_count(step)
    if count is None:
        return arange(start, stop, step)
    return evenly_spaced(start, stop, as_length(count), closed=True)[0]


@implements(type(np.r_).__getitem__)
def concatenated(maker: object, key: Key, /) -> Value:
    items = key if isinstance(key, tuple) else (key,)
    if not items or any(isinstance(item, str) for item in items):
        raise Unsupported("call-form", "r_ and c_ are compiled without directives")
    parts = [_from_slice(item) if isinstance(item, slice) else as_operand(item) for item in items]
    dtype = common_dtype(*parts)
    parts = [array(fitted(part, dtype), ndmin=1) for part in parts]
    if maker is np.r_:
        return shapes.concatenate(parts)
    return shapes.concatenate([x if x.ndim > 1 else on_axis(x, 0, 2) for x in parts], -1)


def _grid_line(span: slice, dtype: DType) -> Value:
    start, stop, step = _bounds(span)
    if (count := _point_count(step)) is None:
        count = arange(start, stop, step).shape[0]
    else:  # unlike in linspace(), the last point is computed as the others are
        width, intervals = operate(operator.sub, stop, start), size_value(count - 1)
        ratio = operate(operator.truediv, width, el.maximum(intervals, 1, kind=Kind.PYTHON))
        step = el.where(el.equal(intervals, 0), 1, ratio, kind=as_operand(ratio).type.kind)
    counter = el.cast(move.iota(length=count), dtype)
    return counter * fitted(as_operand(step), dtype) + fitted(as_operand(start), dtype)


def _grid_dtype(*spans: slice) -> DType:
    numbers = [as_operand(bound) for span in spans for bound in _bounds(span)]
    return common_dtype(as_operand(0), *(with_kind(real(x), x.type.kind) for x in numbers))


@implements(type(np.mgrid).__getitem__)
def grid(maker: object, key: Key, /) -> Results:
    if isinstance(key, slice):
        is_counted = as_operand(_bounds(key)[2]).type.is_complex
        return _grid_line(key, _grid_dtype(key)) if is_counted else _from_slice(key)
    spans = [span for span in key if isinstance(span, slice)] if isinstance(key, tuple) else []
    if not isinstance(key, tuple) or len(spans) < len(key):
        raise WouldRaise("a grid is made from slices")
    dtype = _grid_dtype(*spans)
    found = _grid([_grid_line(span, dtype) for span in spans], maker is np.ogrid)
    return tuple(found) if maker is np.ogrid else shapes.stack(found)
