"""Integrating with SciPy's LSODA, which copes with stiffness, one interpolated step at a time."""

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pijit._errors import GradientError
from pijit._transforms.ode.system import Floats

_STRIDE = 8  # points of a guide that one step may pass
# Steps that pass none. After a jump, LSODA can keep to the tiny step with which it crossed.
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
    solver, passed, count = start(0.0, y, times[-1]), 0, 0
    while solver.t < times[-1]:
        ahead = bisect.bisect(times, solver.t * (1 + 1e-12))  # LSODA rejects a nearer limit
        passed, count = ahead, count + 1 if ahead == passed else 0
        if count and not count % _STEPS_TO_RESTART:
            solver = start(solver.t, solver.y, times[-1])
        # LSODA reads its critical time from here on each step, so moving it needs no restart.
        limit = times[min(ahead + _STRIDE, len(times)) - 1]
        solver.t_bound = solver._lsoda_solver._integrator.rwork[0] = limit
        solver.status = "running"
        solver.step()
        if solver.status == "failed" or count > _MOST_STEPS or not np.isfinite(solver.y).all():
            raise GradientError("an ODE could not be integrated accurately enough for a gradient")
        yield Piece(solver.t, solver.dense_output())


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
