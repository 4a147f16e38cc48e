"""`pieces` integrates with SciPy's LSODA, which copes with stiffness, one step at a time."""

import bisect
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pijit._support.errors import GradientError
from pijit._transforms.ode.system import Floats

_STRIDE = 8  # points of a guide that one step may pass
_UNEVEN = 8  # how many times wider than another a stride may be, under one limit on the step
_FIRST_STEP = 1e-14  # of the longest; LSODA restarts with an explicit method, even if stiff
# Steps that pass no point. After a jump, LSODA can keep to the tiny step with which it crossed.
_STEPS_TO_RESTART, _MOST_STEPS = 500, 20_000
_STOP = operator.attrgetter("stop")
_INACCURATE = (
    "an ODE could not be integrated accurately enough for a gradient; "
    "shorten its span, or scale its variables alike"
)

Interpolant = Callable[[float], Floats]


class Tolerances(NamedTuple):
    relative: float
    absolute: Floats  # for each state


class Piece(NamedTuple):
    stop: float
    state: Interpolant


class _Step(NamedTuple):
    piece: Piece
    y: Floats  # at its end
    is_paced: bool  # its solver has a limit on the step


def pieces(
    slope: Callable[[float, Floats], Floats],
    y: Floats,
    guide: Floats,
    tolerances: Tolerances,
    band: tuple[int, int] | None,
) -> Iterator[Piece]:
    """Integrate from time 0 to the last time in `guide`, and yield each step's interpolant.

    `guide` holds the times that an earlier solve visited. The steps are kept about as short as
    those were, so that they cannot skip a pulse that the earlier solve has found.
    """
    from scipy.integrate import LSODA  # pijit does not depend on SciPy

    times = guide.tolist()
    lower, upper = [min(each, len(y) - 1) for each in band] if band else (None, None)
    rtol, atol = tolerances
    options = {"rtol": rtol, "atol": atol, "lband": lower, "uband": upper}

    def steps(origin: float, y: Floats, stop: float, longest: float = np.inf) -> Iterator[_Step]:
        """Yield the steps of one LSODA solver, whose clock starts at 0 to resolve tiny steps."""
        span = stop - origin
        first = _FIRST_STEP * min(span, longest) if origin else None
        solver = LSODA(
            lambda lapse, y: slope(origin + lapse, y), 0.0, y, span, first, 0.0, longest, **options
        )
        try:
            while solver.status == "running":
                solver.step()
                if solver.status == "failed" or not np.isfinite(solver.y).all():
                    raise GradientError(_INACCURATE)
                t = stop if solver.status == "finished" else min(origin + solver.t, stop)
                state = functools.partial(_since, origin, solver.dense_output())
                yield _Step(Piece(t, state), solver.y, longest < np.inf)
        finally:
            vars(solver).clear()  # to break a cycle that holds the user's arrays

    t, passed, count = 0.0, 0, 0
    run = steps(t, y, times[-1])
    while t < times[-1]:
        ahead = bisect.bisect(times, t)
        passed, count = ahead, count + 1 if ahead == passed else 0
        if count > _MOST_STEPS:
            raise GradientError(_INACCURATE)
        is_stalled = count and not count % _STEPS_TO_RESTART
        if is_stalled or not (step := next(run, None)):
            step = next(run := steps(t, y, times[-1]))
        if not step.is_paced and step.piece.stop > times[min(ahead + _STRIDE, len(times)) - 1]:
            # LSODA's limits are fixed when it starts, so another solver takes this step again.
            step = next(run := steps(t, y, *_even_stretch(t, times[ahead:])))
        t, y = step.piece.stop, step.y
        yield step.piece


def _since(origin: float, state: Interpolant, t: float) -> Floats:
    return state(t - origin)


def _even_stretch(start: float, times: Sequence[float]) -> tuple[float, float]:
    """Return the time up to which `times` are about evenly spaced, and a step limit for them."""
    stop, shortest, longest = start, np.inf, 0.0
    for edge in (*times[_STRIDE - 1 : -1 : _STRIDE], times[-1]):
        if not (width := edge - stop):
            continue
        if max(longest, width) > _UNEVEN * min(shortest, width):
            break
        stop, shortest, longest = edge, min(shortest, width), max(longest, width)
    return stop, shortest


class Curve(list[Piece]):
    """A curve joins a solver's interpolants end to end, as one function of the time."""

    def __call__(self, t: float) -> Floats:
        return self[bisect.bisect_left(self, t, hi=len(self) - 1, key=_STOP)].state(t)


def between(times: Floats, start: float, stop: float) -> Floats:
    """Return the elements of the sorted `times` that lie strictly between `start` and `stop`."""
    return times[np.searchsorted(times, start, "right") : np.searchsorted(times, stop)]
