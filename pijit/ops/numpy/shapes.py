"""Reading shapes, and rearranging elements."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import INT, DType, Kind
from pijit.ops.numpy.arguments import Axes, Axis, DTypeArg, Int, Ints, Operand, Results
from pijit.ops.numpy.broadcasting import aligned, conformed
from pijit.ops.numpy.creation import array, asarray
from pijit.ops.numpy.indexing import getitem, subscript
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, with_kind
from pijit.ops.numpy.options import (
    SEQUENCES,
    as_axes,
    as_axis,
    as_dtype,
    as_extent,
    as_length,
    as_shape,
    one_or_many,
)
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import cumsum, reduce_sum
from pijit.ops.primitives.runtime import as_size, ensure, greatest, least, require, static_int

MOST_PARTS = 256


@implements(np.shape, np.ndarray.shape)
def shape_of(a: Operand) -> Shape:
    return as_operand(a).shape


implements(np.ndarray.itemsize)(lambda x: x.dtype.itemsize)
implements(np.ndarray.nbytes)(lambda x: x.dtype.itemsize * x.type.size)


@implements(np.ndim, np.ndarray.ndim)
def ndim(a: Operand) -> int:
    return as_operand(a).ndim


@implements(np.size, np.ndarray.size)
def size(a: Operand, axis: Axes = None) -> Dim:
    x = as_operand(a)
    return product(x.shape[each] for each in as_axes(axis, x.ndim))


@implements(np.ndarray.dtype)
def dtype_of(x: Value) -> DType:
    return x.dtype


@implements(len)
def length(x: Operand, /) -> Dim:
    if not as_operand(x).shape:
        raise WouldRaise("len() of unsized object", TypeError)
    return as_operand(x).shape[0]


@implements(np.reshape, may_alias=True)
def reshape(a: Operand, /, shape: Ints, order: str = "C") -> Value:
    x, dims = as_array(a), [as_extent(dim) for dim in one_or_many(shape)]
    problem = f"cannot reshape {x.shape} into {tuple(dims)}"
    unknown = [axis for axis, dim in enumerate(dims) if current().decide(dim, "<", 0)]
    if len(unknown) == 1:
        known = product(move.replaced(tuple(dims), unknown[0]))
        require(known, "!=", 0, problem)
        dims[unknown[0]] = x.type.size // known
    require(product(as_shape(dims)), "==", x.type.size, problem)
    if not dims and as_operand(a).type.kind is Kind.SCALAR:
        return x
    if order == "C":
        return move.reshape(x, shape=tuple(dims))
    if order == "F":
        return transpose(move.reshape(transpose(x), shape=tuple(dims[::-1])))
    raise Unsupported("call-form", f"order={order!r} depends on the layout in memory")


@implements(np.ndarray.reshape, may_alias=True)
def reshape_method(x: Value, first: Ints, /, *rest: Int, order: str = "C") -> Value:
    return reshape(x, (as_extent(first), *rest) if rest else first, order)


@implements(np.ravel, np.ndarray.ravel, may_alias=True)
def ravel(a: Operand, order: str = "C") -> Value:
    return reshape(a, size(a), order)


implements(np.ndarray.flatten)(ravel)


@implements(np.transpose, np.ndarray.T, may_alias=True)
def transpose(a: Operand, axes: Axes = None) -> Value:
    x = as_array(a)
    order = list(range(x.ndim))[::-1] if axes is None else as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise WouldRaise("axes don't match array")
    return move.transpose(x, axes=tuple(order), kind=x.type.kind)


@implements(np.ndarray.transpose, may_alias=True)
def transpose_method(x: Value, /, *axes: Axes) -> Value:
    return transpose(x, as_axes(axes, x.ndim) if axes[1:] else axes[0] if axes else None)


@implements(np.swapaxes, np.ndarray.swapaxes, may_alias=True)
def swapaxes(a: Operand, axis1: Int, axis2: Int) -> Value:
    order = list(range(ndim(a)))
    first, second = as_axis(axis1, len(order)), as_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.ndarray.mT, may_alias=True)
def matrix_transpose(x: Operand, /) -> Value:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, may_alias=True)
def moveaxis(a: Operand, source: Ints, destination: Ints) -> Value:
    sources, places = as_axes(source, ndim(a)), as_axes(destination, ndim(a))
    if len(sources) != len(places):
        raise WouldRaise("`source` and `destination` differ in length")
    order = [axis for axis in range(ndim(a)) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@implements(np.expand_dims, may_alias=True)
def expand_dims(a: Operand, axis: Ints) -> Value:
    x = as_array(a)
    rank, dims = x.ndim + len(one_or_many(axis)), iter(x.shape)
    new = as_axes(one_or_many(axis), rank)
    return move.reshape(x, shape=tuple(1 if each in new else next(dims) for each in range(rank)))


@implements(np.squeeze, np.ndarray.squeeze, may_alias=True)
def squeeze(a: Operand, axis: Axes = None) -> Value:
    x = as_array(a)
    axes = as_axes(axis, x.ndim)
    if axis is None:
        are_one = [current().decide(dim, "==", 1) for dim in x.shape]
        if None in are_one:
            raise Unsupported("run-time-value", "squeeze() leaves a rank that depends on the data")
        axes = list(itertools.compress(axes, are_one))
    for each in axes:
        require(x.shape[each], "==", 1, "cannot squeeze an axis whose size is not 1")
    return move.reshaped(x, tuple(dim for each, dim in enumerate(x.shape) if each not in axes))


def each_reshaped(reshape: Callable[[Shape], Shape], *arrays: Operand) -> Results:
    found = [move.reshaped(x, reshape(x.shape)) for x in map(asarray, arrays)]
    return found[0] if len(found) == 1 else tuple(found)


def _one_axis(shape: Shape) -> Shape:
    return shape or (1,)


def _two_axes(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


implements(np.atleast_1d, may_alias=True)(functools.partial(each_reshaped, _one_axis))
implements(np.atleast_2d, may_alias=True)(functools.partial(each_reshaped, _two_axes))


@implements(np.broadcast_to, may_alias=True)
def broadcast_to(array: Operand, shape: Ints) -> Value:
    dims = as_shape(shape)
    return move.broadcast(aligned(as_array(array), dims), shape=dims)


@implements(np.flip, may_alias=True)
def flip(m: Operand, axis: Axes = None) -> Value:
    x = as_array(m)
    return with_kind(functools.reduce(move.flipped, as_axes(axis, x.ndim), x), Kind.SCALAR)


def parts_of(arrays: Operand) -> list[Value]:
    if isinstance(arrays, Value):
        count = static_int(length(arrays))
        if count > MOST_PARTS:
            raise Unsupported("too-large", f"an array is joined from its own {count} rows")
        arrays = [getitem(arrays, row) for row in range(count)]
    if not isinstance(arrays, SEQUENCES) or not arrays:
        raise WouldRaise("need a sequence of at least one array")
    return [as_array(part) for part in arrays]


@implements(np.concatenate)
def concatenate(arrays: Operand, /, axis: Axis = 0, *, dtype: DTypeArg = None) -> Value:
    if isinstance(arrays, Value):
        if axis is None:
            return joined(arrays, lambda shape: (product(shape),), 0, dtype)
        return joined(arrays, lambda shape: shape, as_axis(axis, arrays.ndim - 1), dtype)
    parts = parts_of(arrays)
    if axis is None:
        # Flattening takes Python scalars too, and keeps them weak.
        if isinstance(arrays, SEQUENCES) and dtype is None:
            dtype = common_dtype(*map(as_operand, arrays))
        parts, axis = [ravel(part) for part in parts], 0
    target = common_dtype(*parts) if dtype is None else as_dtype(dtype)
    shape, at = parts[0].shape, as_axis(axis, parts[0].ndim)
    if any(x.ndim != len(shape) or not np.can_cast(x.dtype, target, "same_kind") for x in parts):
        raise WouldRaise("the arrays differ in rank or kind")
    parts = [conformed(x, move.replaced(shape, at, x.shape[at])) for x in parts]
    return move.concatenate(*(el.cast(x, target) for x in parts), axis=at)


@implements(np.stack)
def stack(arrays: Operand, axis: Int = 0, *, dtype: DTypeArg = None) -> Value:
    if isinstance(arrays, Value):
        new = as_axis(axis, arrays.ndim)
        return joined(arrays, lambda shape: (*shape[:new], 1, *shape[new:]), new, dtype)
    parts, new = parts_of(arrays), static_int(axis)
    parts = [expand_dims(conformed(part, parts[0].shape), new) for part in parts]
    return concatenate(parts, new, dtype=dtype)


def joined(
    arrays: Operand, reshape: Callable[[Shape], Shape], axis: int, dtype: DTypeArg = None
) -> Value:
    """Reshape each of `arrays` and concatenate them, as `np.vstack` and the like do."""
    if not isinstance(arrays, Value):
        parts = [move.reshaped(x, reshape(x.shape)) for x in parts_of(arrays)]
        return concatenate(parts, axis, dtype=dtype)
    count, shape = length(arrays), reshape(arrays.shape[1:])
    require(count, ">=", 1, "need at least one array to concatenate")
    rows = moveaxis(move.reshaped(arrays, (count, *shape)), 0, axis)
    whole = move.reshaped(rows, move.replaced(shape, axis, count * shape[axis]))
    return whole if dtype is None else concatenate([whole], dtype=dtype)


@implements(np.vstack)
def vstack(tup: Operand, *, dtype: DTypeArg = None) -> Value:
    return joined(tup, _two_axes, 0, dtype)


@implements(np.hstack)
def hstack(tup: Operand, *, dtype: DTypeArg = None) -> Value:
    rank = tup.ndim - 1 if isinstance(tup, Value) else parts_of(tup)[0].ndim
    return joined(tup, _one_axis, int(rank > 1), dtype)


@implements(np.split, may_alias=True)
def split(ary: Operand, indices_or_sections: Ints, axis: Int = 0) -> list[Value]:
    x = as_array(ary)
    cut = as_axis(axis, x.ndim)
    if isinstance(indices_or_sections, SEQUENCES) or ndim(indices_or_sections):
        edges = [None, *one_or_many(indices_or_sections), None]
        return [subscript(x, cut, slice(*ends)) for ends in itertools.pairwise(edges)]
    count = static_int(indices_or_sections)
    require(count, ">=", 1, "the number of sections must be positive")
    width = x.shape[cut] // count
    require(width * count, "==", x.shape[cut], "array split does not result in an equal division")
    return [move.along(x, cut, part * width, width) for part in range(count)]


@implements(np.roll)
def roll(a: Operand, shift: Ints, axis: Axes = None) -> Value:
    x = asarray(a)
    if axis is None:
        return move.reshape(roll(ravel(x), shift, 0), shape=x.shape)
    shifts, axes = one_or_many(shift), one_or_many(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise WouldRaise("`shift` and `axis` do not broadcast")
    for step in range(max(len(shifts), len(axes))):
        rolled = as_axis(axes[step % len(axes)], x.ndim)
        dim = x.shape[rolled]
        tail = _wrapped(as_size(shifts[step % len(shifts)]), dim)
        parts = move.along(x, rolled, dim - tail, tail), move.along(x, rolled, 0, dim - tail)
        x = move.concatenate(*parts, axis=rolled)
    return x


def _wrapped(shift: Dim, period: Dim) -> Dim:
    if isinstance(shift, int) and current().decide(period, ">=", abs(shift)):
        return shift if shift >= 0 else period + shift
    return shift % greatest(period, 1)


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Operand, repeats: Operand, axis: Axis = None) -> Value:
    x = ravel(a) if axis is None else array(a, copy=None, ndmin=1)
    at = as_axis(0 if axis is None else axis, x.ndim)
    dim = x.shape[at]
    if isinstance(repeats, SEQUENCES) or ndim(repeats):
        return subscript(x, at, _repeated_positions(as_array(repeats), dim))
    count = as_length(repeats)
    spaced = move.reshaped(x, move.replaced(x.shape, at, dim, 1))
    copies = move.expanded(spaced, move.replaced(x.shape, at, dim, count))
    return move.reshaped(copies, move.replaced(x.shape, at, dim * count))


def _repeated_positions(counts: Value, dim: Dim) -> Value:
    if not np.can_cast(counts.dtype, INT):
        raise WouldRaise("repeats must be integers")
    counts = move.expanded(aligned(el.cast(counts, INT), (dim,)), (dim,))
    ensure((counts >= 0) & (counts < 2**31), "repeats may not be negative")
    total = as_size(move.reshaped(reduce_sum(counts, axes=(0,)), ()), minimum=0)
    return run_numbers(cumsum(counts, axis=0), total)


def run_numbers(ends: Value, total: Dim) -> Value:
    """Return the run that each position lies in: runs that end at 2 and 5 give 0, 0, 1, 1, 1."""
    return cumsum(move.along(move.tally(ends, total + 1), 0, 0, total), axis=0)


def _triangle(upper: bool, m: Operand, k: Int = 0) -> Value:
    x = as_array(m)
    if not x.shape:
        raise WouldRaise("a triangle needs at least one dimension")
    height = mat.heights(x.shape[-min(2, x.ndim)], x.shape[-1], as_size(k))
    return el.where(height >= 0 if upper else height <= 0, x, 0)


implements(np.triu)(functools.partial(_triangle, True))
implements(np.tril)(functools.partial(_triangle, False))


def diagonal_span(rows: Dim, columns: Dim, offset: Dim) -> tuple[Dim, Dim, Dim]:
    """Return the row and the column at which a diagonal starts, and its length."""
    row, column = greatest(-offset, 0), greatest(offset, 0)
    return row, column, greatest(least(rows - row, columns - column), 0)


@implements(np.diagonal, np.ndarray.diagonal, may_alias=True)
def diagonal(a: Operand, offset: Int = 0, axis1: Int = 0, axis2: Int = 1) -> Value:
    x, shift = moveaxis(a, (axis1, axis2), (-2, -1)), as_size(offset)
    *batch, rows, columns = x.shape
    row, column, count = diagonal_span(rows, columns, shift)
    flat = move.reshaped(x, (*batch, rows * columns))
    return move.along(flat, len(batch), row * columns + column, count, columns + 1)


@implements(np.diag, may_alias=True)
def diag(v: Operand, k: Int = 0) -> Value:
    x, offset = as_array(v), as_size(k)
    if x.ndim == 2:
        return diagonal(x, offset)
    if x.ndim != 1:
        raise WouldRaise("input must be 1- or 2-d")
    row, column = greatest(-offset, 0), greatest(offset, 0)
    side = x.shape[0] + row + column
    before, after = (move.filled(0, x.dtype, (count,)) for count in (column, row))
    by_column = x if offset == 0 else conformed(move.concatenate(before, x, after, axis=0), (side,))
    return el.where(el.equal(mat.heights(side, side, offset), 0), by_column, 0)
