"""Outside arrays that share memory with a written one each become a view of one span."""

import itertools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pijit._support.devices import is_on_device
from pijit._support.errors import SideExit

Layout = tuple[tuple[Any, ...], ...]  # of each array: offset, strides, shape, dtype and writability
_MOST_WORK: Any = 16  # the candidates that NumPy may try before it assumes an overlap


class Span(NamedTuple):
    """A span is a group of real arrays whose memory overlaps in one call."""

    arrays: list[Any]

    def fits(self) -> bool:
        """Return whether the arrays all lie on one aligned grid of elements of one dtype."""
        size = self.arrays[0].itemsize
        steps = (n for offset, strides, *_ in layout_of(self.arrays) for n in (offset, *strides))
        is_uniform = len({each.dtype for each in self.arrays}) == 1
        are_aligned = all(each.flags.aligned for each in self.arrays)
        return is_uniform and are_aligned and not any(n % size for n in steps)


def groups(written: Sequence[Any], only_read: Sequence[Any]) -> list[Span]:
    """Return the sets of arrays that are linked by overlaps and include a written one."""
    found = [[array] for array in written]
    found += [[array] for array in only_read if _meet([array], written)]
    while pair := next((p for p in itertools.combinations(found, 2) if _meet(*p)), None):
        found = [group for group in found if not any(group is each for each in pair)]
        found.append(pair[0] + pair[1])
    return [Span(group) for group in found if len(group) > 1]


def _overlap(one: Any, other: Any) -> bool:
    """Return whether two arrays may share a byte, as two fields of one table do not."""
    return np.may_share_memory(one, other, _MOST_WORK)


def _meet(some: Sequence[Any], others: Sequence[Any]) -> bool:
    return any(itertools.starmap(_overlap, itertools.product(some, others)))


def layout_of(arrays: Sequence[Any]) -> Layout:
    low = min(byte_bounds(array)[0] for array in arrays)
    return tuple(
        (a.__array_interface__["data"][0] - low, a.strides, a.shape, a.dtype, a.flags.writeable)
        for a in arrays
    )


def covering(arrays: Sequence[Any], layout: Layout) -> Any:
    """Return a vector over all the arrays' memory, or None if they no longer have this layout."""
    if any(type(array) is not np.ndarray for array in arrays) or layout_of(arrays) != layout:
        return None
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    dtype = arrays[0].dtype
    length = (max(highs) - min(lows)) // dtype.itemsize
    interface = {"data": (min(lows), False), "shape": (length,), "typestr": dtype.str, "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owners=arrays))


def meets_on_device(array: Any, others: Sequence[Any]) -> bool:
    """Return whether `array` is on a GPU and may share memory with one of the `others`."""
    return is_on_device(array) and any(
        np.may_share_memory(array, other) for other in others if is_on_device(other)
    )


def are_apart(written: tuple[Any, ...], only_read: tuple[Any, ...]) -> bool:
    """Return whether no written array overlaps another. Raise `SideExit` for a read-only one."""
    for number, array in enumerate(written):
        if type(array) is not np.ndarray:
            if meets_on_device(array, written[:number] + only_read):
                return False
            continue
        if not array.flags.writeable:
            raise SideExit("a written array is read-only")
        for other in written[:number] + only_read:
            if type(other) is np.ndarray and _overlap(array, other):
                return False
    return True
