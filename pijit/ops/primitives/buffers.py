"""Primitives on buffers: the arrays that are written to.

A window, transpose or reshape of a buffer is a view of the same memory. `read` gives a pure value,
which later writes leave alone. `write` and `accumulate` take index arrays as `gather` does.
Their derivatives move between values and adjoint buffers, so the reverse transform holds them.
"""

from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Effect, Node, Primitive, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, Array, Kind, Type
from pijit.ops.primitives.elementwise import view
from pijit.ops.primitives.movement import filled, gather_type, window

ENDLESS_ROWS = 2**40


@dataclass
class _GrowingArray:
    array: Array

    def __getitem__(self, key: tuple[slice | EllipsisType, ...]) -> Array:
        return self.array[key]

    def reserve(self, count: int) -> None:
        if count > len(self.array):
            more = np.zeros_like(self.array, shape=(count, *self.array.shape[1:]))
            self.array = np.concatenate([self.array, more])


# With the attribute `is_overwritten`, nothing reads the first contents.
allocate = Primitive(
    "allocate",
    lambda first, **_: Type(first.dtype, first.shape, Kind.BUFFER),
    lambda first, **_: np.array(first, order="C"),
    effect=Effect.ALLOCATE,
)


def _strided(x: Array, offset: int, strides: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    steps = [stride * x.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(x[offset:], shape, steps)


# A view of a vector with arbitrary strides. Arguments that overlap are such views of one buffer.
strided = view("strided", lambda x, offset, strides, shape: x.view(shape), _strided)


def _read_type(buffer: Type) -> Type:
    assert buffer.kind is Kind.BUFFER
    return Type(buffer.dtype, buffer.shape)


read = Primitive("read", _read_type, np.array, cost=0, effect=Effect.READ)


def _write_type(buffer: Type, value: Type, *indices: Type) -> tuple[Type, ...]:
    target = gather_type(buffer, *indices) if indices else buffer
    assert buffer.kind is Kind.BUFFER and value.kind is not Kind.BUFFER
    assert (value.dtype, value.shape) == (target.dtype, target.shape)
    return ()


def _write(buffer: Array, value: Array, *indices: Array) -> None:
    if indices and np.may_share_memory(buffer, value):
        value = value.copy()
    key: tuple[Array | EllipsisType, ...] = (*indices, ...)
    buffer[key] = value


def _accumulate(buffer: Array, value: Array, *indices: Array) -> None:
    if indices:
        np.add.at(buffer, indices, value)
    else:
        np.add(buffer, value, out=buffer)


write = Primitive("write", _write_type, _write, effect=Effect.WRITE)
accumulate = Primitive("accumulate", _write_type, _accumulate, effect=Effect.WRITE)


def _write_where_type(buffer: Type, value: Type, mask: Type) -> tuple[Type, ...]:
    assert (mask.dtype, mask.shape) == (BOOL, buffer.shape)
    return _write_type(buffer, value)


# A write that leaves the elements outside its mask untouched, since they may be another thread's.
# It has no derivative, so it takes the place of `write` only after differentiation.
write_where = Primitive(
    "write_where",
    _write_where_type,
    lambda buffer, value, mask: np.copyto(buffer, value, where=mask),
    effect=Effect.WRITE,
)


# A buffer whose first axis has no end. Rows exist, as zeros, once room has been made for them.
rows = Primitive(
    "rows",
    lambda dtype, shape: Type(dtype, (ENDLESS_ROWS, *shape), Kind.BUFFER),
    lambda dtype, shape: _GrowingArray(np.zeros((0, *shape), dtype)),
    effect=Effect.ALLOCATE,
)
reserve = Primitive("reserve", lambda buffer, count: (), _GrowingArray.reserve, effect=Effect.WRITE)


def make_room(buffer: Value, count: Dim) -> None:
    """Grow a buffer that holds a list until it has at least `count` rows."""
    current().emit(reserve, (buffer,), {"count": count})


def is_growing(buffer: Value) -> bool:
    return buffer.shape[:1] == (ENDLESS_ROWS,)


def some_rows(buffer: Value, start: Dim, count: Dim) -> Value:
    """Emit a view of `count` rows of a buffer, anew each time, as growing spoils older views."""
    inner = buffer.shape[1:]
    starts, steps = (start, *[0] * len(inner)), (1,) * buffer.ndim
    return window(buffer, starts=starts, steps=steps, shape=(count, *inner), distinct=True)


def store(primitive: Primitive, buffer: Value, value: Value, *indices: Value) -> None:
    current().emit(primitive, (buffer, value, *indices), {})


def viewed_like(step: Node, x: Value) -> Value:
    """Emit the view that the node `step` takes, such as a slice, but of the array `x`."""
    if x.type.kind is Kind.BUFFER and step.primitive.is_elementwise:
        return x
    return step.primitive(x, **step.attributes, distinct=is_growing(x))


def viewed_with_room(step: Node, buffer: Value) -> Value:
    """Emit the view that `step` takes, but of a `buffer` that may not have grown as far yet."""
    if is_growing(buffer):
        make_room(buffer, step.attributes["starts"][0] + step.output.shape[0])
    return viewed_like(step, buffer)


def zeros_like(buffer: Value) -> Value:
    if is_growing(buffer):
        return rows(dtype=buffer.dtype, shape=buffer.shape[1:])
    return allocate(filled(0, buffer.dtype, buffer.shape))


def view_step(buffer: Value) -> Node | None:
    """Return the node that made `buffer` as a view of another, or None if it is no view."""
    node = current().producers.get(buffer)
    return node if node and node.primitive.is_view else None


def base_of(buffer: Value) -> Value:
    return base_of(step.inputs[0]) if (step := view_step(buffer)) else buffer
