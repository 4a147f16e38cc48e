"""Emits assignments by subscript, `x[key] = value` and `np.add.at`, on a graph's buffers."""

from typing import TypeGuard

import numpy as np

from pijit._support.errors import WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import BOOL, DType, Kind, Type
from pijit.ops.numpy.arguments import Item, Key, Operand
from pijit.ops.numpy.broadcasting import aligned, conformed
from pijit.ops.numpy.indexing import getitem, nonzero
from pijit.ops.numpy.operands import (
    as_array,
    as_element,
    as_operand,
    fitted,
    from_nested,
    with_kind,
)
from pijit.ops.numpy.options import SEQUENCES
from pijit.ops.numpy.ufuncs import loop_dtypes
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require


def stored_as(result: Value, target: Type) -> Value:
    """Cast and broadcast a result as storing it into an `out` array of type `target` does."""
    if target.kind is not Kind.ARRAY or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise WouldRaise(f"{result.type} cannot be stored into {target}")
    return with_kind(_spread(el.cast(result, target.dtype), target.shape), Kind.ARRAY)


def _spread(value: Value, shape: Shape) -> Value:
    return move.expanded(aligned(value, shape), shape)


def assigned(given: Operand, dtype: DType, shape: Shape, *, is_basic: bool) -> Value:
    """Cast and broadcast the right side of an assignment to its target's dtype and shape."""
    value = from_nested(given, dtype) if isinstance(given, SEQUENCES) else as_operand(given)
    if is_basic:
        value = as_element(value, dtype)
    extra = max(value.ndim - len(shape), 0)
    if extra and (not shape or (is_basic and isinstance(given, SEQUENCES))):
        raise WouldRaise("an array element is set to a sequence")
    for dim in value.shape[:extra]:
        require(dim, "==", 1, f"shape {value.shape} does not broadcast to {shape}")
    return _spread(move.reshaped(fitted(value, dtype), value.shape[extra:]), shape)


def _is_mask(index: object) -> TypeGuard[Value]:
    return isinstance(index, Value) and index.dtype == BOOL and index.ndim > 0


def is_whole_mask(key: Key, rank: int) -> bool:
    """Tell whether a subscript is a single mask that covers all `rank` axes."""
    items = _items(key)
    return len(items) == 1 and _is_mask(items[0]) and items[0].ndim == rank


def _items(key: Key) -> tuple[Item, ...]:
    items = key if isinstance(key, tuple) else (key,)
    return tuple(as_operand(x) if isinstance(x, SEQUENCES) and x else x for x in items)


class Target:
    """A target is the part of a buffer that a subscript names."""

    def __init__(self, buffer: Value, key: Key) -> None:
        named = getitem(buffer, _with_plain_masks(key, buffer))
        self.shape, self._order = named.shape, list(range(named.ndim))
        self.view = named
        self.indices: tuple[Value, ...] = ()
        if named.type.kind is Kind.BUFFER:
            return
        # Index arrays: take the operands of the gather, which is itself never used.
        node = current().producers[named]
        if node.primitive is move.transpose:
            self._order = [node.attributes["axes"].index(axis) for axis in self._order]
            node = current().producers[node.inputs[0]]
        self.view, self.indices = node.inputs[0], node.inputs[1:]

    def store(self, primitive: Primitive, value: Value) -> None:
        buffers.store(primitive, self.view, move.transposed(value, self._order), *self.indices)


def _with_plain_masks(key: Key, buffer: Value) -> tuple[Item, ...]:
    """Return a subscript in which `np.nonzero(mask)` replaces each mask of several axes.

    A buffer of the graph's own lies in C order, so it can be seen with those axes merged instead.
    """
    items = _items(key)
    maker = current().producers.get(buffer)
    is_packed = maker is not None and maker.primitive is buffers.allocate
    if (is_packed and len(items) == 1) or not any(_is_mask(x) and x.ndim > 1 for x in items):
        return items
    getitem(buffers.read(buffer), items)  # for its checks of the masks' shapes
    parts = (nonzero(item) if _is_mask(item) else (item,) for item in items)
    return tuple(index for part in parts for index in part)


def setitem(buffer: Value, key: Key, given: Operand) -> None:
    items = _items(key)
    key = items[0] if len(items) == 1 else items
    is_scalar = not isinstance(given, SEQUENCES) and not as_operand(given).shape
    if _is_mask(key) and is_scalar and key.ndim <= buffer.ndim:
        # No positions are needed, so this stays one vector loop.
        mask = conformed(key, buffer.shape[: key.ndim])
        mask = move.reshaped(mask, mask.shape + (1,) * (buffer.ndim - key.ndim))
        value = assigned(given, buffer.dtype, (), is_basic=False)
        buffers.store(buffers.write, buffer, el.where(mask, value, buffers.read(buffer)))
        return
    if is_whole_mask(key, buffer.ndim) and as_operand(given).ndim > 1:
        raise WouldRaise("assignment under a mask needs a 0 or 1-dimensional value")
    target = Target(buffer, key)
    is_basic = not target.indices or not target.shape
    target.store(buffers.write, assigned(given, buffer.dtype, target.shape, is_basic=is_basic))


def is_plain_sum(ufunc: np.ufunc, array: Value, given: Operand) -> bool:
    """Tell whether `ufunc.at` is an add or a subtract that can be done in the array's own dtype."""
    value = as_array(given)
    dtype = loop_dtypes(ufunc, [array, value])[0]
    if ufunc not in (np.add, np.subtract) or dtype == array.dtype:
        return ufunc in (np.add, np.subtract)
    if dtype.kind in "iu":  # which wrap around in the same way at each step as at the end
        return array.dtype.kind in "iu"
    # Twice the digits leave room to round the sum of two such numbers twice with no harm.
    is_float = array.type.is_float and not value.type.is_complex and value.literal is not None
    return is_float and np.array_equal(el.cast(value, array.dtype).literal, value.literal)


def ufunc_at(ufunc: np.ufunc, buffer: Value, key: Key, given: Operand) -> None:
    """Emit `np.add.at` or `np.subtract.at`, for operands that pass `is_plain_sum`."""
    target, value = Target(buffer, key), el.cast(as_array(given), buffer.dtype)
    target.store(buffers.accumulate, _spread(value if ufunc is np.add else -value, target.shape))
