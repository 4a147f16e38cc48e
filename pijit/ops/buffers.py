"""Primitives on buffers: the arrays that are written to.

A window, transpose or reshape of a buffer is a view of the same memory. `read` gives a pure value,
which later writes leave alone. `write` and `accumulate` take index arrays as `gather` does.
Their derivatives move between values and adjoint buffers, so the reverse transform holds them.
"""

from typing import Any

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Effect, Node, Primitive, Value
from pijit.ir.types import Kind, Type
from pijit.ops.movement import gather

allocate = Primitive(
    "allocate",
    lambda first: Type(first.dtype, first.shape, Kind.BUFFER),
    lambda first: np.array(first, order="C"),
    effect=Effect.ALLOCATE,
)


def _read_type(buffer: Type) -> Type:
    assert buffer.kind is Kind.BUFFER
    return Type(buffer.dtype, buffer.shape)


read = Primitive("read", _read_type, np.array, cost=0, effect=Effect.READ)


def _write_type(buffer: Type, value: Type, *indices: Type) -> tuple[Type, ...]:
    target: Any = gather.infer(buffer, *indices) if indices else buffer
    assert buffer.kind is Kind.BUFFER and value.kind is not Kind.BUFFER
    assert (value.dtype, value.shape) == (target.dtype, target.shape)
    return ()


def _write(buffer: Any, value: Any, *indices: Any) -> None:
    if indices and np.may_share_memory(buffer, value):
        value = value.copy()
    buffer[(*indices, ...)] = value


def _accumulate(buffer: Any, value: Any, *indices: Any) -> None:
    if indices:
        np.add.at(buffer, indices, value)
    else:
        np.add(buffer, value, out=buffer)


write = Primitive("write", _write_type, _write, effect=Effect.WRITE)
accumulate = Primitive("accumulate", _write_type, _accumulate, effect=Effect.WRITE)


def store(primitive: Primitive, buffer: Value, value: Value, *indices: Value) -> None:
    current().emit(primitive, (buffer, value, *indices), {})


def viewed_like(step: Node, x: Value) -> Value:
    """The view that `step` takes, taken of `x`."""
    if x.type.kind is Kind.BUFFER:
        return x if step.primitive.is_elementwise else step.primitive(x, **step.attributes)
    return step.primitive(x, **step.attributes)
