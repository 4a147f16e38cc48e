"""Picking elements by position or by condition."""

import numpy as np

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, INT, Kind
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axis, Operand
from pijit.ops.numpy.broadcasting import broadcast_together, common_shape
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS, flatnonzero, getitem, nonzero, subscript
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, fitted, with_kind
from pijit.ops.numpy.options import SEQUENCES, as_axis, only_default
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import ordering
from pijit.ops.primitives.runtime import ensure, require


def along_or_flat(a: Operand, axis: Axis) -> tuple[Value, int]:
    """Return the array and the number of its axis. With no axis, the array is flattened."""
    x = shapes.ravel(a) if axis is None else as_array(a)
    return x, as_axis(0 if axis is None else axis, x.ndim)


def as_indices(indices: Operand) -> Value:
    found = as_array(indices)
    if found.type.is_inexact and not (isinstance(indices, SEQUENCES) and found.type.size == 0):
        raise WouldRaise("indices must be integers")
    return el.cast(found, INT)


def _in_mode(indices: Value, length: Dim, mode: str) -> Value:
    if mode == "raise":
        return indices
    if mode not in ("wrap", "clip"):
        raise WouldRaise(f"{mode!r} is not a mode")
    require(length, ">=", 1, "nothing can be taken from an empty axis")
    return indices % length if mode == "wrap" else el.minimum(el.maximum(indices, 0), length - 1)


@implements(np.take, np.ndarray.take)
def take(
    a: Operand, indices: Operand, axis: Axis = None, out: object = None, mode: str = "raise"
) -> Value:
    only_default(out=out)
    x, at = along_or_flat(a, axis)
    return subscript(x, at, _in_mode(as_indices(indices), x.shape[at], mode))


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: Axis = -1) -> Value:
    (x, at), picks = along_or_flat(arr, axis), as_array(indices)
    if picks.ndim != x.ndim or picks.dtype.kind not in "iu":
        raise WouldRaise("`indices` must be integers with the rank of the array")
    return getitem(x, tuple(ordering.indices_along(x.shape, at, picks)))


def _items(sequence: Operand) -> list[Value]:
    """List the items of a sequence or an array as graph values, keeping Python's numbers weak."""
    parts = shapes.parts_of(sequence)
    return list(map(as_operand, sequence)) if isinstance(sequence, SEQUENCES) else parts


@implements(np.select)
def select(condlist: Operand, choicelist: Operand, default: Operand = 0) -> Value:
    masks, choices = _items(condlist), [*_items(choicelist), as_operand(default)]
    if len(masks) + 1 != len(choices) or any(mask.dtype != BOOL for mask in masks):
        raise WouldRaise("select() takes one boolean condition for each choice")
    return asarray(_first_true(masks, choices))


def _first_true(masks: list[Value], choices: list[Value]) -> Value:
    """Pick the first choice whose mask holds, or else the last choice, which has no mask."""
    dtype = common_dtype(*choices)
    operands = broadcast_together(*masks, *(fitted(choice, dtype) for choice in choices))
    result = operands.pop()
    for number in reversed(range(len(masks))):
        result = el.where(operands[number], operands[len(masks) + number], result)
    return result


@implements(np.choose, np.ndarray.choose)
def choose(a: Operand, choices: Operand, out: object = None, mode: str = "raise") -> Value:
    only_default(out=out)
    options = _items(choices)
    picks = _in_mode(as_indices(a), len(options), mode)
    ensure((picks >= 0) & (picks < len(options)), OUT_OF_BOUNDS)
    chosen = _first_true([el.equal(picks, number) for number in range(len(options) - 1)], options)
    shape = common_shape(picks.shape, chosen.shape)
    return with_kind(shapes.broadcast_to(chosen, shape), Kind.SCALAR)


@implements(np.argwhere)
def argwhere(a: Operand) -> Value:
    if not shapes.ndim(a):
        return move.filled(0, INT, (*flatnonzero(a).shape, 0))
    return shapes.stack(nonzero(a), 1)
