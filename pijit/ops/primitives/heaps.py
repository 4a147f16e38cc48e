"""These primitives keep house for the heap: they find what is in use, and index hash tables."""

from typing import Any

import numpy as np

from pijit.ir.types import INT, Array, Type
from pijit.ops.primitives.library import library, like_first


def _reached(roots: Array, firsts: Array, counts: Array, targets: Array) -> Array:
    reached, front = roots.copy(), np.flatnonzero(roots)
    while front.size:
        ends = counts[front].cumsum()
        edges = np.repeat(firsts[front] - ends + counts[front], counts[front]) + np.arange(ends[-1])
        found = np.unique(targets[edges])
        found = found[(found >= 0) & (found < len(roots))]
        reached[front := found[~reached[found]]] = True
    return reached


# Node n leads to `targets[firsts[n] : firsts[n] + counts[n]]`, except for those that do not exist.
reached = library("reached", like_first, _reached, routine="pj_reached")


def stride_of(place: Any) -> Any:
    """Return the odd step between the slots that a key tries, for a place below 2**31."""
    return place * 0x9E3779B1 >> 31 | 1


def _slots(places: Array, count: int, **_: object) -> Array:
    slots, mask = [0] * count, int(count) - 1
    for entry, slot in enumerate(places.tolist(), 1):
        stride = stride_of(slot)
        while slots[slot & mask]:
            slot += stride
        slots[slot & mask] = entry
    return np.array(slots, INT)


# Each key's position plus 1 goes into the first free slot that it tries. There are `count` slots.
slots = library("slots", lambda places, count, shape: Type(INT, shape), _slots, routine="pj_slots")
