"""Integrating with SciPy's LSODA, which copes with stiffness, one interpolated step at a time."""

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pijit._errors import GradientError
from pijit._transforms.ode.system import Floats

_STRIDE = 8  # points of a guide that one step may pass
_UNEVEN = 8  # how many times wider than another a stride may be, under one limit on the step
_NEAREST = 1e-12  # as a share of the time; LSODA rejects a nearer limit
_FIRST_STEP = 1e-8  # of the limit; LSODA starts with an explicit method, even on a stiff system
# Steps that pass no point. After a jump, LSODA can keep to the tiny step with which it crossed.
_STEPS_TO_RESTART, _MOST_STEPS = 500, 20_000


class Tolerances(NamedTuple):
    relative: float
    absolute: Floats  # for each state


class Piece(NamedTuple):
    stop: float
    state: Callable[[float], Floats]


def pieces(
    slope: Callable[[float, Floats], Floats],
    y: Floats,
    guide: Floats,
    tolerances: Tolerances,
    band: tuple[int, int] | None,
) -> Iterator[Piece]:
    """From time 0, where floats are densest, to the last of the increasing times in `guide`.

    The guide is where an earlier solve has looked. Keeping to its pace, this one cannot step over
    a pulse that the other has found.
    """
    from scipy.integrate import LSODA  # pijit does not depend on SciPy

    times = guide.tolist()
    lower, upper = [min(each, len(y) - 1) for each in band] if band else (None, None)
    rtol, atol = tolerances
    start = functools.partial(LSODA, slope, rtol=rtol, atol=atol, lband=lower, uband=upper)
    t, passed, count, stop, longest = 0.0, 0, 0, times[-1], np.inf
    solver = start(t, y, stop)
    while t < times[-1]:
        ahead = bisect.bisect(times, t * (1 + _NEAREST))
        passed, count = ahead, count + 1 if ahead == passed else 0
        if t >= stop or (count and not count % _STEPS_TO_RESTART):
            stop, longest = times[-1], np.inf
            solver = start(t, y, stop)
        solver.step()
        if longest == np.inf and solver.t > times[min(ahead + _STRIDE, len(times)) - 1]:
            # LSODA's limits are fixed when it starts, so another solver takes this step again.
            stop, longest = _even_stretch(t, times[ahead:])
            first = max(_FIRST_STEP * longest, min(_NEAREST * t, longest))
            solver = start(t, y, stop, first_step=first, max_step=longest)
            solver.step()
        if solver.status == "failed" or count > _MOST_STEPS or not np.isfinite(solver.y).all():
            raise GradientError("an ODE could not be integrated accurately enough for a gradient")
        t, y = solver.t, solver.y
        if times[-1] - t <= _NEAREST * t:
            t = times[-1]
        yield Piece(t, solver.dense_output())


def _even_stretch(start: float, times: Sequence[float]) -> tuple[float, float]:
    """Return the time up to which one limit on the step suits these points, and that limit."""
    stop, shortest, longest = start, np.inf, 0.0
    for edge in (*times[_STRIDE - 1 : -1 : _STRIDE], times[-1]):
        if (width := edge - stop) <= _NEAREST * stop:
            continue
        if max(longest, width) > _UNEVEN * min(shortest, width):
            break
        stop, shortest, longest = edge, min(shortest, width), max(longest, width)
    return stop, shortest


class Curve:
    """Pieces end to end, as one function of the time."""

    def __init__(self, parts: Sequence[Piece] = ()) -> None:
        self.knots = [piece.stop for piece in parts]
        self._states = [piece.state for piece in parts]

    def append(self, piece: Piece) -> None:
        self.knots.append(piece.stop)
        self._states.append(piece.state)

    def __call__(self, t: float) -> Floats:
        return self._states[min(bisect.bisect_left(self.knots, t), len(self.knots) - 1)](t)


def between(times: Floats, start: float, stop: float) -> Floats:
    """Those of the increasing times that lie strictly inside."""
    return times[np.searchsorted(times, start, "right") : np.searchsorted(times, stop)]
