"""Primitives that move elements without computing. All are linear: each rule is a transpose."""

import functools
from types import EllipsisType

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Contribution, Node, Primitive, Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import BOOL, INT, Array, DType, Type
from pijit.ops.primitives.elementwise import broadcast_shape, view

Static = tuple[int, ...]  # sizes, once their symbols have values

_linear = functools.partial(Primitive, is_linear=True)


def _broadcast_type(x: Type, shape: Shape) -> Type:
    assert broadcast_shape(x.shape, shape) == shape
    return Type(x.dtype, shape)


# The reverse transform undoes broadcasting for every primitive, so this rule has nothing to do.
broadcast = view(
    "broadcast", _broadcast_type, np.broadcast_to, lambda node, operand, cotangent: cotangent
)


def expanded(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast(x, shape=shape)


def filled(number: object, dtype: DType, shape: Shape) -> Value:
    return broadcast(current().literal(number, dtype), shape=shape)


def unexpanded(x: Value) -> Value:
    """Return what `x` was broadcast from, or else `x` itself."""
    producer = current().producers.get(x)
    return producer.inputs[0] if producer and producer.primitive is broadcast else x


def _reshape_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    narrow = unexpanded(cotangent)
    return reshaped(cotangent, node.inputs[0].shape) if narrow.shape else narrow


reshape = view(
    "reshape", lambda x, shape: x.view(shape), lambda x, shape: x.reshape(shape), _reshape_vjp
)


def reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else reshape(x, shape=shape)


def _transpose_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    axes = node.attributes["axes"]
    return transpose(cotangent, axes=tuple(map(axes.index, range(len(axes)))))


transpose = view(
    "transpose",
    lambda x, axes: x.view(tuple(x.shape[axis] for axis in axes)),
    lambda x, axes: x.transpose(axes),
    _transpose_vjp,
)


def transposed(x: Value, axes: list[int]) -> Value:
    return x if axes == sorted(axes) else transpose(x, axes=tuple(axes))


def rotated(x: Value, count: int) -> Value:
    """Move the first `count` axes to the end."""
    return transposed(x, [*range(count, x.ndim), *range(count)])


def _slices(starts: Static, steps: Static, shape: Static) -> tuple[slice | EllipsisType, ...]:
    slices = []
    for start, step, length in zip(starts, steps, shape, strict=True):
        stop = start + step * length
        slices.append(slice(start, stop if stop >= 0 else None, step) if length else slice(0))
    return (*slices, ...)


def _window_type(x: Type, starts: Shape, steps: Shape, shape: Shape) -> Type:
    assert len(x.shape) == len(starts) == len(steps) == len(shape)
    return x.view(shape)


def _window_vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
    starts, steps = node.attributes["starts"], node.attributes["steps"]
    return lambda total: add_window(total, cotangent, starts=starts, steps=steps)


# A strided box of elements, known to lie inside the operand.
window = view(
    "window",
    _window_type,
    lambda x, starts, steps, shape: x[_slices(starts, steps, shape)],
    _window_vjp,
)


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """Put `dims` in the place of one axis of a shape. With none, the axis is dropped."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def along(x: Value, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Value:
    """Take `length` elements from `start` on one axis, like `x[start::step][:length]`."""
    return window(
        x,
        starts=replaced((0,) * x.ndim, axis, start),
        steps=replaced((1,) * x.ndim, axis, step),
        shape=replaced(x.shape, axis, length),
    )


def flipped(x: Value, axis: int) -> Value:
    return along(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def _updated_type(total: Type, update: Type, *_: Type, **__: Shape) -> Type:
    assert total.dtype == update.dtype
    return Type(total.dtype, total.shape)


def _add_window(
    total: Array, update: Array, starts: Static, steps: Static, out: object = None
) -> Array:
    total = total if out is total else np.array(total)
    total[_slices(starts, steps, update.shape)] += update
    return total


def _add_window_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    if operand == 0:
        return cotangent
    return window(cotangent, **node.attributes, shape=node.inputs[1].shape)


add_window = _linear("add_window", _updated_type, _add_window, _add_window_vjp, takes_out=True)


def gather_type(x: Type, *indices: Type) -> Type:
    assert all(index.dtype == INT for index in indices)
    picked = broadcast_shape(*(index.shape for index in indices))
    return Type(x.dtype, picked + x.shape[len(indices) :])


def _gather(x: Array, *indices: Array) -> object:
    return x[tuple(map(np.asarray, indices))]  # scalar indices would give a view


# Index arrays pick along the leading axes. They are known to be in range and not negative.
gather = _linear(
    "gather",
    gather_type,
    _gather,
    lambda node, operand, cotangent: lambda total: add_at(total, cotangent, *node.inputs[1:]),
    cost=4,
)


def _add_at(total: Array, update: Array, *indices: Array, out: object = None) -> Array:
    total = total if out is total else np.array(total)
    np.add.at(total, indices, update)
    return total


def _add_at_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return cotangent if operand == 0 else gather(cotangent, *node.inputs[2:])


add_at: Primitive = _linear("add_at", _updated_type, _add_at, _add_at_vjp, cost=4, takes_out=True)


def tally(bins: Value, count: Dim, weights: Value | None = None) -> Value:
    """Add up the weights that fall into each of `count` bins. By default each weighs 1."""
    amounts = filled(1, INT, bins.shape) if weights is None else weights
    return add_at(filled(0, amounts.dtype, (count,)), amounts, bins)


def _concatenate_type(*parts: Type, axis: int) -> Type:
    assert len({(part.dtype, replaced(part.shape, axis)) for part in parts}) == 1
    length = sum(part.shape[axis] for part in parts)
    return Type(parts[0].dtype, replaced(parts[0].shape, axis, length))


def _concatenate_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    axis = node.attributes["axis"]
    start = sum(part.shape[axis] for part in node.inputs[:operand])
    return along(cotangent, axis, start, node.inputs[operand].shape[axis])


concatenate = _linear(
    "concatenate",
    _concatenate_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_vjp,
)

iota = Primitive(
    "iota", lambda length: Type(INT, (length,)), lambda length: np.arange(length), cost=0
)


def _nonzero_type(mask: Type, count: Dim) -> Type:
    assert mask.dtype == BOOL and len(mask.shape) == 1
    return Type(INT, (count,))


# The positions of the `count` true entries of a vector.
nonzero = Primitive("nonzero", _nonzero_type, lambda mask, count: np.flatnonzero(mask), cost=4)
