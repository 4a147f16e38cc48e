"""Tests, in plain NumPy, whether a right-hand side is continuous where its decisions flip.

A table's knots and most clamps are, and `marching.py` can differentiate those. A jump that moves
needs the recorder.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._transforms.ode.system import Floats

Point = tuple[Any, Floats]  # a time and a state

_MOST_FLIPS, _HALVINGS = 1000, 52  # in one step, and for each of them
_ROUNDING = 1e-11
_TOGETHER = 1e-9  # flips within this share of the time count as one


def surveyed(
    watched: Callable[[Any, Floats], tuple[Floats, Any]], start: Point, end: Point, least: Floats
) -> tuple[bool, bool]:
    """Return whether a slope may jump by over `least` between two points, and if it flips twice.

    `watched` gives the slope, and a number that changes whenever a decision does. A step must not
    pass two flips, as what lies between them may count in a derivative and not in the state.
    """

    def at(share: Any) -> tuple[Floats, Any]:
        t, y = [
            np.where(share < 1, a + share * (b - a), b) for a, b in zip(start, end, strict=True)
        ]
        return watched(t, y)

    low, mark, last = 0.0, watched(*start)[1], watched(*end)[1]
    for count in range(_MOST_FLIPS):
        if _agree(mark, last):
            return False, False
        previous, high = low, 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if _agree(at(middle)[1], mark) else (low, middle)
        (before, _), (after, mark), low = at(low), at(high), high
        if not np.all(np.abs(after - before) <= least + _ROUNDING * np.abs(after)):
            break
        if count > 0 and (high - previous) * (end[0] - start[0]) > _TOGETHER * end[0]:
            return False, True
    return True, False


def _agree(mark: Any, other: Any) -> Any:
    return np.abs(mark - other) <= _ROUNDING * (1 + np.abs(mark))
