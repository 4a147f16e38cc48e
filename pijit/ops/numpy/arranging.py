"""Joining, splitting, repeating and turning arrays."""

import functools
import itertools

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Shape, product, smaller
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axis, Int, Ints, Operand
from pijit.ops.numpy.broadcasting import common_shape
from pijit.ops.numpy.creation import array, asarray
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS, flatnonzero, getitem, position_in, subscript
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import SEQUENCES, as_axes, as_axis, as_shape
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.selecting import along_or_flat, as_indices
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import ordering
from pijit.ops.primitives.runtime import (
    as_size,
    defer_unless,
    ensure,
    require,
    size_test,
    static_int,
)


@implements(np.tile)
def tile(A: Operand, reps: Ints) -> Value:
    counts = as_shape(reps)
    x = array(A, ndmin=len(counts))
    if x.ndim > 1 and isinstance(is_tiled := size_test(product(counts), "!=", 1), Value):
        defer_unless(is_tiled, "a single tile keeps its order in memory")
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spaced = move.reshaped(x, tuple(size for _, dim in pairs for size in (1, dim)))
    copies = move.expanded(spaced, tuple(itertools.chain(*pairs)))
    return move.reshaped(copies, tuple(count * dim for count, dim in pairs))


@implements(np.array_split, may_alias=True)
def array_split(ary: Operand, indices_or_sections: Ints, axis: Int = 0) -> list[Value]:
    if isinstance(indices_or_sections, SEQUENCES) or shapes.ndim(indices_or_sections):
        return shapes.split(ary, indices_or_sections, axis)
    x, count = as_array(ary), static_int(indices_or_sections)
    require(count, ">=", 1, "the number of sections must be positive")
    cut = as_axis(axis, x.ndim)
    width, spare = x.shape[cut] // count, x.shape[cut] % count
    edges = [0, *(part * width + smaller(part, spare) for part in range(1, count)), x.shape[cut]]
    return [move.along(x, cut, start, stop - start) for start, stop in itertools.pairwise(edges)]


def _split_along(
    axis: int, least_rank: int, ary: Operand, indices_or_sections: Ints
) -> list[Value]:
    require(shapes.ndim(ary), ">=", least_rank, "too few dimensions to split")
    return shapes.split(ary, indices_or_sections, min(axis, shapes.ndim(ary) - 1))


implements(np.vsplit, may_alias=True)(functools.partial(_split_along, 0, 2))
implements(np.hsplit, may_alias=True)(functools.partial(_split_along, 1, 1))
implements(np.dsplit, may_alias=True)(functools.partial(_split_along, 2, 3))


@implements(np.append)
def append(arr: Operand, values: Operand, axis: Axis = None) -> Value:
    return shapes.concatenate([as_array(arr), as_array(values)], axis)


@implements(np.insert)
def insert(arr: Operand, obj: Operand | slice, values: Operand, axis: Axis = None) -> Value:
    x, at = along_or_flat(arr, axis)
    if isinstance(obj, slice) or as_array(obj).dtype.kind == "b" or shapes.ndim(obj) > 1:
        raise Unsupported("call-form", "insert() is compiled for an integer or a vector of them")
    dim, places = x.shape[at], as_indices(obj)
    new = array(values, x.dtype, ndmin=x.ndim)
    if not places.shape:
        new = shapes.moveaxis(new, 0, at)
    is_single = current().decide(places.type.size, "==", 1)
    if is_single is None:
        raise Unsupported("run-time-value", "the number of places to insert at depends on the data")
    count = new.shape[at] if is_single else places.shape[0]
    new = shapes.broadcast_to(new, move.replaced(x.shape, at, count))
    if is_single:
        place = as_size(move.reshaped(places, ()) if places.shape else obj)
        require(place, ">=", -dim, OUT_OF_BOUNDS)
        require(dim, ">=", place, OUT_OF_BOUNDS)
        before, after = subscript(x, at, slice(place)), subscript(x, at, slice(place, None))
        joined = move.concatenate(before, new, after, axis=at)
        return move.along(joined, at, 0, dim + count)
    ensure((places >= -dim) & (places <= dim), OUT_OF_BOUNDS)
    # A stable sort by place puts each new item ahead of the old one that has its place.
    places = el.where(places < 0, places + dim, places)
    keys = move.concatenate(places, move.iota(length=dim), axis=0)
    return subscript(move.concatenate(new, x, axis=at), at, ordering.stable_order(keys, 0))


@implements(np.delete)
def delete(arr: Operand, obj: Operand | slice, axis: Axis = None) -> Value:
    x, at = along_or_flat(arr, axis)
    dim = x.shape[at]
    if not isinstance(obj, slice) and not shapes.ndim(obj):
        if as_array(obj).dtype.kind == "b":
            raise WouldRaise("a boolean is not a position")
        place = position_in(as_size(obj), dim)
        parts = move.along(x, at, 0, place), move.along(x, at, place + 1, dim - place - 1)
        return move.concatenate(*parts, axis=at)
    dropped = subscript(move.iota(length=dim), 0, obj)
    return subscript(x, at, flatnonzero(el.equal(move.tally(dropped, dim), 0)))


def _three_axes(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape + (1,) * (len(shape) < 3)


implements(np.atleast_3d, may_alias=True)(functools.partial(shapes.each_reshaped, _three_axes))


@implements(np.column_stack)
def column_stack(tup: Operand) -> Value:
    return shapes.joined(tup, lambda shape: (*shape, 1, 1)[: max(2, len(shape))], 1)


@implements(np.dstack)
def dstack(tup: Operand) -> Value:
    return shapes.joined(tup, _three_axes, 2)


@implements(np.block)
def block(arrays: Operand) -> Value:
    def measured(nest: Operand) -> tuple[int, int]:
        """Return how deep the lists nest, and the most axes that any array in them has."""
        if type(nest) is not list:
            if isinstance(nest, tuple):
                raise WouldRaise("only lists arrange blocks")
            shape = as_array(nest).shape
            if shape and current().hint(shape[0]) is None:  # it may stand for a list
                raise Unsupported("run-time-value", "the length of a block depends on the data")
            return 0, len(shape)
        found = [measured(item) for item in nest]
        if len({depth for depth, _ in found}) != 1:
            raise WouldRaise("the lists are empty or differ in depth")
        return found[0][0] + 1, max(rank for _, rank in found)

    def assembled(nest: Operand, depth: int, rank: int) -> Value:
        if type(nest) is not list:
            return array(nest, ndmin=rank)
        return shapes.concatenate([assembled(item, depth - 1, rank) for item in nest], -depth)

    depth, rank = measured(arrays)
    return assembled(arrays, depth, max(depth, rank))


@implements(np.rollaxis, may_alias=True)
def rollaxis(a: Operand, axis: Int, start: Int = 0) -> Value:
    rank, place = shapes.ndim(a), static_int(start)
    moved, place = as_axis(axis, rank), rank if place == rank else as_axis(place, rank)
    return shapes.moveaxis(a, moved, place - (moved < place))


@implements(np.rot90, may_alias=True)
def rot90(m: Operand, k: Int = 1, axes: Ints = (0, 1)) -> Value:
    x, plane = as_array(m), as_axes(axes, shapes.ndim(m))
    if len(plane) != 2:
        raise WouldRaise("a rotation takes two axes")
    turns = static_int(k) % 4
    flipped = shapes.flip(x, [[], plane[1:], plane, plane[:1]][turns])
    return shapes.swapaxes(flipped, *plane) if turns % 2 else getitem(flipped, ...)


@implements(np.flipud, may_alias=True)
def flipud(m: Operand) -> Value:
    return shapes.flip(m, 0)


@implements(np.fliplr, may_alias=True)
def fliplr(m: Operand) -> Value:
    return shapes.flip(m, 1)


@implements(np.broadcast_arrays, may_alias=True)
def broadcast_arrays(*args: Operand) -> tuple[Value, ...]:
    arrays = [asarray(each) for each in args]
    shape = common_shape((), *(x.shape for x in arrays))
    return tuple(x if x.shape == shape else shapes.broadcast_to(x, shape) for x in arrays)
