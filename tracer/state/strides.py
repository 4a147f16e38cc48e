"""Defines layouts, which say how an array of any size lies in memory, and how views change them."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import is_array
from pijit.ir.builder import current
from pijit.ir.graph import Node
from pijit.ir.sizes import Dim, Shape, is_nonnegative, product
from pijit.ops.primitives import buffers
from pijit.ops.primitives import movement as move

Order = tuple[int, ...]  # the axes, slowest first
Strides = dict[int, Dim]  # in elements, slowest first, and only of the axes that step at all
GAP = 2


class Layout(NamedTuple):
    """A layout is the order and spacing of axes in memory. Axes of length 1 keep their places."""

    order: Order
    # By axis, its stride over that of a dense array: 1, GAP for anything else, or 0; with its sign.
    spacings: tuple[int, ...]

    @classmethod
    def dense(cls, order: Iterable[int]) -> "Layout":
        axes = tuple(order)
        return cls(axes, (1,) * len(axes))

    @property
    def is_c_order(self) -> bool:
        return self.order == tuple(range(len(self.order))) and 0 not in self.spacings

    @property
    def is_dense(self) -> bool:
        return self == Layout.dense(self.order)

    def strides(self, shape: Shape) -> Strides:
        found: Strides = {}
        extent: Dim = 1
        for axis in reversed(self.order):
            if self.spacings[axis] and shape[axis] != 1:
                found[axis] = self.spacings[axis] * extent
                extent = extent * abs(self.spacings[axis]) * _or_one(shape[axis])
        return dict(reversed(found.items()))


def _or_one(dim: Dim) -> Dim:
    return 1 if dim == 0 else dim


def c_layout(rank: int) -> Layout:
    return Layout.dense(range(rank))


def has_order(shape: Shape) -> bool:
    """Return whether the axes of this shape can lie in memory in more than one order."""
    return sum(dim != 1 for dim in shape) > 1


def order_of(array: Any) -> Order | None:
    """Return a real array's axes from slowest to fastest, or None for C order."""
    layout = layout_of(array)
    return None if layout is None or layout.order == tuple(range(array.ndim)) else layout.order


def layout_of(array: Any) -> Layout | None:
    """Return a real array's layout, or None if it is C-contiguous or no array."""
    if type(array) is not np.ndarray and not is_array(array):
        return None
    # An empty view counts as contiguous, but its strides still have a say in a concatenation.
    if array.flags.c_contiguous and (array.size or array.ndim < 2 or not any(array.strides)):
        return None
    return _layout_by_bytes(array.shape, array.strides, array.itemsize)


@functools.lru_cache(maxsize=1024)  # guards ask on every call
def _layout_by_bytes(shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> Layout:
    return _layout(_stepping(shape, strides), shape, unit)


def _stepping(shape: Shape, strides: tuple[int, ...]) -> Strides:
    stepping = [axis for axis, stride in enumerate(strides) if stride and shape[axis] != 1]
    stepping.sort(key=lambda axis: -abs(strides[axis]))
    return {axis: strides[axis] for axis in stepping}


def _layout(strides: Strides, shape: Shape, unit: Dim = 1) -> Layout:
    spacings = [int(dim == 1) for dim in shape]
    for axis, stride in reversed(strides.items()):
        sign = -1 if is_nonnegative(-stride) else 1
        spacings[axis] = sign * (1 if _are_equal(sign * stride, unit, strides) else GAP)
        unit = sign * stride * _or_one(shape[axis])
    stepping = iter(strides)
    order = tuple(next(stepping) if axis in strides else axis for axis in range(len(shape)))
    return Layout(order, tuple(spacings))


def _are_equal(left: Dim, right: Dim, strides: Strides) -> bool:
    """Return whether two strides are equal, adding no assumption if `strides` are in C order."""
    if left == right or list(strides) == sorted(strides) or type(left) is type(right) is int:
        return left == right
    return bool(current().decide(left, "==", right))


def is_unit(dim: Dim) -> bool:
    return current().hint(dim) == 1 and bool(current().decide(dim, "==", 1))


def _pinned(shape: Shape) -> Shape:
    return tuple(1 if is_unit(dim) else dim for dim in shape)


def viewed(layout: Layout, shape: Shape, steps: Sequence[Node]) -> Layout:
    """Return the layout after these view nodes. A reshape that the strides forbid is a copy."""
    _, strides = placed(layout, shape, steps)
    return _layout(strides, _pinned(steps[-1].output.shape if steps else shape))


def placed(layout: Layout, shape: Shape, steps: Sequence[Node]) -> tuple[Dim | None, Strides]:
    """Return the offset and the strides of a view. The offset is None if the steps make a copy."""
    shape = _pinned(shape)
    offset: Dim = 0
    strides, is_copy = layout.strides(shape), False
    for step in steps:
        before, shape, attributes = shape, _pinned(step.output.shape), step.attributes
        if step.primitive is move.transpose:
            strides = {attributes["axes"].index(axis): n for axis, n in strides.items()}
        elif step.primitive is move.window:
            offset += sum(n * attributes["starts"][axis] for axis, n in strides.items())
            scales = attributes["steps"]
            strides = {axis: n * scales[axis] for axis, n in strides.items() if shape[axis] != 1}
        elif step.primitive is move.broadcast:
            strides = {axis + len(shape) - len(before): n for axis, n in strides.items()}
        elif step.primitive is move.reshape:
            found = _reshaped(strides, before, shape)
            is_copy |= found is None
            strides = c_layout(len(shape)).strides(shape) if found is None else found
        elif step.primitive is buffers.strided:
            offset, strides = attributes["offset"], _stepping(shape, attributes["strides"])
        elif step.output.dtype != step.inputs[0].dtype:  # a part of complex numbers
            is_copy, strides = True, {axis: 2 * n for axis, n in strides.items()}
    return None if is_copy else offset, strides


def _reshaped(strides: Strides, old: Shape, new: Shape) -> Strides | None:
    if strides == c_layout(len(old)).strides(old) or 0 in old:
        return c_layout(len(new)).strides(new)
    heirs: dict[int, Strides] = {}
    for merged, split in _groups(old, new, strides):
        if not any(axis in strides for axis in merged):
            continue
        if not all(axis in strides for axis in merged) or not all(
            _are_joined(strides, slow, fast, old[fast]) for slow, fast in itertools.pairwise(merged)
        ):
            return None
        heirs[merged[0]] = {
            axis: strides[merged[-1]] * product(new[axis + 1 : split[-1] + 1]) for axis in split
        }
    return {axis: n for first in strides for axis, n in heirs.get(first, {}).items()}


def _are_joined(strides: Strides, slow: int, fast: int, length: Dim) -> bool:
    is_next = (slow, fast) in itertools.pairwise(strides)
    return is_next and _are_equal(strides[slow], strides[fast] * length, strides)


def _groups(old: Shape, new: Shape, strides: Strides) -> list[tuple[list[int], list[int]]]:
    """Pair the runs of old and new axes that hold the same elements, without axes of length 1."""
    olds, news = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(olds)), range(1, len(news))):
        fronts = product(old[: olds[i]]), product(new[: news[j]])
        is_later = i > cuts[-1][0] and j > cuts[-1][1]
        backs = product(old[olds[i] :]), product(new[news[j] :])
        if is_later and (_are_equal(*fronts, strides) or _are_equal(*backs, strides)):
            cuts.append((i, j))
    ends = itertools.pairwise([*cuts, (len(olds), len(news))])
    return [(olds[i:k], news[j:m]) for (i, j), (k, m) in ends if k > i and m > j]


def in_order(array: Any, order: Order) -> object:
    """Return a C-ordered real array with its axes in this order in memory."""
    if list(order) == sorted(order):
        return array
    return array.transpose(order).copy().transpose(list(map(order.index, sorted(order))))
