"""A `Path` is an ODE's solution at all times, with its switches. Derivatives are taken along it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pijit._support.errors import GradientError
from pijit._transforms.ode.evaluations import Probe, Prober
from pijit._transforms.ode.search import Search
from pijit._transforms.ode.stepping import Curve, Interpolant, Piece, Tolerances, between, pieces
from pijit._transforms.ode.switches import Switch, refused
from pijit._transforms.ode.system import Floats, Slope, System

_TIGHTER = 100  # the path's tolerance is this much tighter, as derivatives take it as exact
_LEAST_GUIDE = 256  # points; a state at rest gives no hint of the times at which parameters act
_SPARE_JUMPS = 500  # allowed, beyond one for each time that the user's solver visited
_MOST_CROWDED = 50  # switches in a row that can hardly be told apart

Move = Callable[[Floats], Floats]


class Problem(NamedTuple):
    """A problem is an ODE with its initial state. `times` start at that of `y0` and never fall."""

    system: System
    y0: Floats
    times: Floats
    p: Floats
    tolerances: Tolerances
    guide: Floats  # the times at which an earlier solve evaluated the slope


class Leg(NamedTuple):
    """A leg is a stretch of time in which an ODE is smooth. It ends at an output or a switch."""

    start: float
    stop: float
    rows: list[int]
    switch: Switch | None


class Path:
    """A path solves an ODE again, to know its state at all times and to find where it switches."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.switches: list[Switch] = []
        self.state = Curve()
        self._start, self._stop = float(problem.times[0]), float(problem.times[-1])
        self._guide = np.union1d(problem.guide, np.linspace(self._start, self._stop, _LEAST_GUIDE))
        self._prober = Prober(problem.system, problem.p, self._start, self._stop)
        self._jumps = self._crowded = 0
        reached = self._prober.probe(problem.y0, self._start)
        while reached.t < self._stop:
            reached = self._go_on(reached)
        self.knots = np.array([piece.stop for piece in self.state])
        self.values = np.array([self.state(t) for t in problem.times])
        self.values[problem.times == self._start] = problem.y0
        self.peaks = np.abs([problem.y0, *map(self.state, self.knots[::4]), *self.values]).max(0)

    def _go_on(self, low: Probe) -> Probe:
        """Solve the ODE from `low` to the end, or to just after a jump in its right-hand side."""
        system, (rtol, atol) = self.problem.system, self.problem.tolerances
        origin, stop = low.t, self._stop
        guide = np.append(between(self._guide, origin, stop), stop) - origin

        def slope(lapse: float, y: Floats) -> Floats:
            return self._prober.slope(y, origin + lapse)

        tolerances = Tolerances(max(rtol / _TIGHTER, 1e-13), atol / _TIGHTER)
        for piece in pieces(slope, low.y, guide, tolerances, system.band):
            end = stop if piece.stop >= guide[-1] else min(origin + piece.stop, stop)
            if end <= low.t:
                continue
            state = _joined(low, end, origin, piece.state)
            while low.t < end:
                switch, low = Search(self._prober, state, low, end).first_switch()
                if switch:
                    self._note(switch)
                if switch and len(switch.jumps):
                    self.state.append(Piece(low.t, state))
                    return low
            self.state.append(Piece(low.t, state))
        return low

    def _note(self, switch: Switch) -> None:
        gap = switch.before - self.switches[-1].after if self.switches else np.inf
        self._crowded = self._crowded + 1 if gap < 1e3 * (switch.after - switch.before) else 0
        self._jumps += bool(len(switch.jumps))
        if self._crowded > _MOST_CROWDED or self._jumps > _SPARE_JUMPS + len(self.problem.guide):
            raise refused(switch.position, "it does so too often to be followed")
        self.switches.append(switch)

    def legs(self, rows: Iterable[int]) -> Iterator[Leg]:
        """Yield the ODE's stretches of time, cut at each switch and at the outputs in `rows`."""
        times, start = self.problem.times, self._start
        switches = self.switches[::-1]
        for row in rows:
            while switches and switches[-1].after < times[row]:
                switch = switches.pop()
                yield Leg(start, max(start, switch.before), [], switch)
                start = switch.after
            stop = float(min(times[row], switches[-1].before) if switches else times[row])
            yield Leg(start, stop := max(start, stop), [row], None)
            start = stop

    def evaluate(self, function: Slope, t: float, leg: Leg, moved: Move = np.asarray) -> Floats:
        """Return `function(y, t, p)` on the solution, after applying `moved` to `y` and `p`.

        A result that is infinite at one instant, like the slope of `sqrt(y)` at 0, is taken nearby.
        """
        t = float(min(max(t, leg.start), leg.stop))
        inward = (leg.start + leg.stop) / 2 - t or leg.stop - t
        for share in (0, 1e-14, 1e-11, 1e-8):
            time = t + share * inward
            found = function(moved(self.state(time)), time, moved(self.problem.p))
            if np.isfinite(found).all():
                return found
        raise GradientError(
            "the right-hand side of an ODE has no finite derivative on its solution; "
            "keep roots and logarithms away from 0, as by adding a small constant"
        )

    @property
    def faintest(self) -> Floats:
        """Return each state's absolute tolerance, as a share of that state's peak value."""
        rtol, atol = self.problem.tolerances
        shares: Floats = atol / np.maximum(self.peaks, atol / rtol)
        return shares


def _joined(low: Probe, stop: float, origin: float, state: Interpolant) -> Interpolant:
    """Return a solver step's interpolant, bent to start exactly where the last step ended.

    A solver's own interpolants miss each other by its tolerance, and a threshold in such a gap
    would be crossed within no step. The time of `state` is the lapse since `origin`.
    """
    y, start, gap = low.y, low.t, low.y - state(low.t - origin)

    def bent(t: float) -> Floats:
        if t <= start:
            return y.copy()
        remaining = (stop - t) / (stop - start)
        if remaining >= 0:
            return state(t - origin) + remaining * gap
        # The padding of a switch can reach beyond the step, where a polynomial may turn back.
        last = state(stop - origin)
        return last + remaining * (y - last)

    return bent
