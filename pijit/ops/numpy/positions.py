"""Converting between flat and tuple indices, and finding elements by a key or a set."""

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import product
from pijit.ir.types import Kind
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axis, Flag, Int, Ints, Operand
from pijit.ops.numpy.broadcasting import broadcast_together, conformed
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS, flatnonzero
from pijit.ops.numpy.operands import as_array, common_dtype, with_kind
from pijit.ops.numpy.options import as_axis, as_flag, as_shape
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.selecting import as_indices, take, take_along_axis
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import ordering
from pijit.ops.primitives.runtime import ensure, require, size_value


@implements(np.unravel_index)
def unravel_index(indices: Operand, shape: Ints) -> tuple[Value, ...]:
    flat, dims = as_indices(indices), as_shape(shape)
    if not dims and flat.shape:
        raise WouldRaise("an array with no axes has one index")
    ensure((flat >= 0) & (flat < size_value(product(dims))), OUT_OF_BOUNDS)
    steps = [size_value(product(dims[axis + 1 :])) for axis in range(len(dims))]
    return tuple(flat // step % size_value(dim) for step, dim in zip(steps, dims, strict=True))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Operand, dims: Ints) -> Value:
    parts = broadcast_together(*map(as_indices, shapes.parts_of(multi_index)))
    lengths = [size_value(dim) for dim in as_shape(dims)]
    require(len(parts), "==", len(lengths), "there must be an index for each axis")
    flat = as_array(0)
    for part, length in zip(parts, lengths, strict=True):
        ensure((part >= 0) & (part < length), OUT_OF_BOUNDS)
        flat = flat * length + part
    return flat


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: Axis = None) -> Value:
    require(shapes.ndim(condition), "==", 1, "the condition must be a vector")
    return take(a, flatnonzero(condition), axis)


@implements(np.ndarray.compress)
def compress_method(a: Value, /, condition: Operand, axis: Axis = None) -> Value:
    return compress(condition, a, axis)


@implements(np.lexsort)
def lexsort(keys: Operand, axis: Int = -1) -> Value:
    first, *others = shapes.parts_of(keys)
    at = as_axis(axis, first.ndim)
    order = ordering.stable_order(first, at)
    for key in others:
        ranked = take_along_axis(conformed(key, first.shape), order, at)
        order = take_along_axis(order, ordering.stable_order(ranked, at), at)
    return order


@implements(np.isin)
def isin(
    element: Operand, test_elements: Operand, assume_unique: Flag = False, invert: Flag = False
) -> Value:
    x, members = as_array(element), shapes.ravel(test_elements)
    dtype = common_dtype(x, members)
    if dtype.kind == "c" or (dtype.kind == "f" and not (x.type.is_float or members.type.is_float)):
        raise Unsupported("data-type", f"isin() of {x.dtype} and {members.dtype} is not compiled")
    x, ranked = el.cast(x, dtype), ordering.sort(el.cast(members, dtype), axis=0, algorithm=None)
    places = ordering.search(ranked, x, side="left")
    padded = move.concatenate(ranked, move.filled(0, dtype, (1,)), axis=0)
    found = (places < size_value(ranked.shape[0])) & el.equal(move.gather(padded, places), x)
    return with_kind(~found if as_flag(invert) else found, Kind.ARRAY)
