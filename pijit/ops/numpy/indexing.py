"""Reading by subscript: integers, slices, new axes, index arrays and masks."""

import operator
import sys
from types import EllipsisType
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size, product
from pijit.ir.types import BOOL, INT, Kind
from pijit.ops.numpy.arguments import Int, Item, Key, Operand, Results
from pijit.ops.numpy.broadcasting import broadcast_together, conformed
from pijit.ops.numpy.creation import is_falling, range_length
from pijit.ops.numpy.operands import as_array, as_operand, is_weak
from pijit.ops.numpy.options import SEQUENCES
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.ufuncs import select
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import as_size, ensure, greatest, least, require, size_value

OUT_OF_BOUNDS = "an index is out of bounds"
WHOLE = slice(None)

Index = Dim | Value | slice | None  # a `Value` is an index array or a mask


@implements(operator.getitem, may_alias=True)
def getitem(a: Operand, key: Key, /) -> Value:
    x = as_operand(a)
    if is_weak(x):
        raise WouldRaise(f"{x.type} is not subscriptable")
    given = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    x, indices = _without_masks(x, _without_ellipsis(given, x.ndim))
    if not any(isinstance(index, Value) for index in indices):
        is_element = not any(item is ... for item in given)
        return _basic(x, indices, Kind.SCALAR if is_element else Kind.ARRAY)
    picks = [place for place, item in enumerate(given) if isinstance(item, int | Size | Value)]
    return _advanced(x, indices, in_place=picks[-1] - picks[0] + 1 == len(picks))


def subscript(x: Value, axis: int, index: Item) -> Value:
    """Return `x[:, ..., :, index]`, with `index` on the given axis."""
    before: tuple[Item, ...] = (WHOLE,) * axis
    return getitem(x, (*before, index))


def _as_index(item: object) -> Index | EllipsisType:
    if item is None or item is ... or isinstance(item, slice | Size) or type(item) is int:
        return item
    if not isinstance(item, (*SEQUENCES, Value, np.generic, bool)):
        raise WouldRaise(f"a {type(item).__name__} is not an index")
    index = as_operand(item)
    if isinstance(item, SEQUENCES) and index.type.size == 0:
        index = el.cast(index, INT)
    if index.type.is_float:
        raise WouldRaise("indices must be integers or booleans")
    if index.dtype == BOOL and not index.shape:
        raise Unsupported("call-form", "a boolean scalar is used as an index")
    return index if index.type.kind is Kind.ARRAY else as_size(index)


def _axes_taken(index: object) -> int:
    if isinstance(index, Value) and index.dtype == BOOL:
        return index.ndim
    return 0 if index is None or index is ... else 1


def _without_ellipsis(given: list[Any], ndim: int) -> list[Index]:
    spare = ndim - sum(map(_axes_taken, given))
    gaps = [place for place, item in enumerate(given) if item is ...]
    if spare < 0 or len(gaps) > 1:
        raise WouldRaise("too many indices")
    gap = gaps[0] if gaps else len(given)
    return [*given[:gap], *[WHOLE] * spare, *given[gap + 1 :]]


def _without_masks(x: Value, indices: list[Index]) -> tuple[Value, list[Index]]:
    """Replace each mask in a subscript by an index array, and merge the axes that it covers."""
    result, axis = [], 0
    for index in indices:
        if isinstance(index, Value) and index.dtype == BOOL:
            covered = x.shape[axis : axis + index.ndim]
            merged = (*x.shape[:axis], product(covered), *x.shape[axis + index.ndim :])
            x, index = move.reshaped(x, merged), flatnonzero(conformed(index, covered))
        result.append(index)
        axis += index is not None
    return x, result


def _basic(x: Value, indices: list[Index], kind: Kind) -> Value:
    dims = iter(x.shape)
    boxes: list[tuple[Dim, Dim, Dim]] = []
    shape: list[Dim] = []
    for index in indices:
        if index is None:
            shape.append(1)
        elif isinstance(index, slice):
            boxes.append(slice_box(index, next(dims)))
            shape.append(boxes[-1][2])
        else:
            boxes.append((position_in(as_size(index), next(dims)), 1, 1))
    if boxes != [(0, 1, dim) for dim in x.shape]:
        starts, steps, lengths = zip(*boxes, strict=True)
        x = move.window(x, starts=starts, steps=steps, shape=lengths)
        if shape and x.shape == tuple(shape):
            return x
    return move.reshape(x, shape=tuple(shape), kind=kind)


def _from_end(index: Dim, dim: Dim) -> Dim:
    is_negative = current().decide(index, "<", 0)
    if is_negative is None:
        value = size_value(index)
        return as_size(el.where(value < 0, value + dim, value))
    return index + dim if is_negative else index


def position_in(index: Dim, dim: Dim) -> Dim:
    """Check an index against a length, and turn a negative one into its position."""
    position = _from_end(index, dim)
    if current().decide(position, ">=", 0) is None and current().decide(position, "<", dim) is None:
        unsigned = (el.cast(size_value(each), np.dtype(np.uint64)) for each in (position, dim))
        ensure(el.less(*unsigned), OUT_OF_BOUNDS, IndexError)  # one test for both ends
        return position
    require(position, ">=", 0, OUT_OF_BOUNDS, IndexError)
    require(position, "<", dim, OUT_OF_BOUNDS, IndexError)
    return position


def _slice_part(part: Int) -> Dim:
    """Read a slice's bound or step, cut down to a machine word as Python does."""
    return as_size(max(-sys.maxsize, min(part, sys.maxsize)) if type(part) is int else part)


def slice_box(index: slice, dim: Dim) -> tuple[Dim, Dim, Dim]:
    """Return the start, the step and the length of a slice of an axis of length `dim`."""
    step = 1 if index.step is None else _slice_part(index.step)
    falling = is_falling(step)
    low, high = -falling, dim - falling

    def clamped(bound: Int | None, default: Dim) -> Dim:
        if bound is None:
            return default
        return least(greatest(_from_end(_slice_part(bound), dim), low), high)

    start = clamped(index.start, low + falling * dim)
    stop = clamped(index.stop, high - falling * dim)
    return start, step, range_length(start, stop, step)


def _advanced(x: Value, indices: list[Index], in_place: bool) -> Value:
    """Return `x[indices]` for index arrays. Their axes come first, unless `in_place`."""
    picks = {
        axis: as_operand(index)
        for axis, index in enumerate(indices)
        if index is not None and not isinstance(index, slice)
    }
    basic = [WHOLE if axis in picks else index for axis, index in enumerate(indices)]
    if any(index != WHOLE for index in basic):
        x = _basic(x, basic, Kind.ARRAY)
    others = [axis for axis in range(x.ndim) if axis not in picks]
    positions = [_positions(index, x.shape[axis]) for axis, index in picks.items()]
    result = move.gather(
        move.transposed(x, [*picks, *others]), *broadcast_together(*positions), kind=Kind.SCALAR
    )
    picked, ahead = result.ndim - len(others), min(picks) if in_place else 0
    axes = list(range(result.ndim))
    order = axes[picked : picked + ahead] + axes[:picked] + axes[picked + ahead :]
    return move.transposed(result, order)


def _positions(index: Value, dim: Dim) -> Value:
    index = el.cast(index, INT)
    if index.literal is not None and index.literal.size:
        low, high = int(index.literal.min()), int(index.literal.max())
        require(dim, ">=", max(-low, high + 1), OUT_OF_BOUNDS, IndexError)
        return index if low >= 0 else el.where(index < 0, index + dim, index)
    if (_positions, index, dim) in current().known:
        return index
    producer = current().producers.get(index)
    if producer and producer.primitive in (move.nonzero, move.iota):
        below = (producer.inputs[0] if producer.inputs else index).shape[0]
        if below == dim:
            return index
    ensure((index >= -dim) & (index < dim), OUT_OF_BOUNDS, IndexError)
    return el.where(index < 0, index + dim, index)


@implements(np.flatnonzero)
def flatnonzero(a: Operand) -> Value:
    x = as_array(a)
    mask = move.reshaped(el.cast(x, BOOL), (x.type.size,))
    count = move.reshaped(reduce_sum(el.cast(mask, INT), axes=(0,)), ())
    return move.nonzero(mask, count=as_size(count, minimum=0))


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Operand) -> tuple[Value, ...]:
    shape, flat = as_array(a).shape, flatnonzero(a)
    if not shape:
        raise WouldRaise("nonzero() of a 0-d array")
    trailing = []
    for dim in shape[:0:-1]:
        trailing.append(flat % dim)
        flat = flat // dim
    found = flat, *trailing[::-1]
    current().known.update({(_positions, *pair): True for pair in zip(found, shape, strict=True)})
    return found


@implements(np.where)
def where(condition: Operand, /, *choices: Operand) -> Results:
    if len(choices) not in (0, 2):
        raise WouldRaise("either both or neither of x and y should be given")
    return select(condition, *choices) if choices else nonzero(condition)
