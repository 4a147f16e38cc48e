"""Gives an ODE's gradient by the adjoint method, which suits many states or parameters.

The adjoint runs backwards along the stored solution. The parameters' gradients are integrals of it,
taken separately, so that the solver's work does not grow with their number, and each has an error
bound in its own units.
"""

import collections
import functools
import itertools

import numpy as np

from pijit._transforms.ode import panels
from pijit._transforms.ode.path import Leg, Path
from pijit._transforms.ode.stepping import Curve, Tolerances, between, pieces
from pijit._transforms.ode.system import Floats


def pulled_back(path: Path, cotangents: Floats) -> tuple[Floats, Floats]:
    """Return an ODE's gradients in its initial state and parameters, given outputs' cotangents."""
    size = len(path.problem.y0)
    adjoint, totals, runs = np.zeros(size), np.zeros(len(path.problem.p)), []
    for leg in reversed(list(path.legs(np.flatnonzero(cotangents.any(axis=1))))):
        if leg.switch:
            moved = leg.switch.jumps @ adjoint @ leg.switch.delays
            adjoint, totals = adjoint + moved[:size], totals + moved[size:]
        adjoint = adjoint + cotangents[leg.rows].sum(axis=0)
        if leg.start < leg.stop and adjoint.any():
            runs.append(_Run(path, leg, adjoint))
            adjoint = runs[-1].at(leg.stop - leg.start)
    if len(totals):
        sizes = sum((run.rough_sizes() for run in runs), np.abs(totals))
        for run in runs:
            totals = run.added_to(totals, sizes)
    return adjoint, totals


class _Run:
    """A `_Run` solves an ODE's adjoint equation backwards over one smooth stretch of time."""

    def __init__(self, path: Path, leg: Leg, last: Floats) -> None:
        self._path, self._leg, self._scale = path, leg, float(np.abs(last).max())
        system, (rtol, atol) = path.problem.system, path.problem.tolerances
        guide = leg.stop - np.append(between(path.knots, leg.start, leg.stop)[::-1], leg.start)

        def slope(lapse: float, adjoint: Floats) -> Floats:
            pull = functools.partial(system.pull_to_state, weights=adjoint)
            return path.evaluate(pull, leg.stop - lapse, leg)

        # An adjoint's units are the inverse of its state's. The largest state asks for most.
        units, unit = path.peaks + atol / rtol, last / self._scale
        least = 1e-2 * path.faintest.min() * np.abs(unit * units).max() / units.max()
        tolerances = Tolerances(rtol / 10, np.full(len(last), least))
        band = system.band and (system.band[1], system.band[0])
        self._curve = Curve(pieces(slope, unit, guide, tolerances, band))
        stride = panels.KNOTS_IN_A_PANEL
        own_edges = [piece.stop for piece in self._curve[2 * stride :: 2 * stride]]
        self._edges = np.unique([0.0, guide[-1], *guide[stride::stride], *own_edges]).tolist()

    def at(self, lapse: float) -> Floats:
        return self._scale * self._curve(lapse)

    def _integrand(self, lapse: float, is_jiggled: bool) -> Floats:
        system = self._path.problem.system
        moved = functools.partial(panels.jiggled, t=lapse) if is_jiggled else np.asarray
        pull = functools.partial(system.pull_to_parameters, weights=moved(self.at(lapse)))
        return self._path.evaluate(pull, self._leg.stop - lapse, self._leg, moved)

    def rough_sizes(self) -> Floats:
        """Estimate the size of each parameter's gradient, by the midpoint rule on magnitudes."""
        pairs = itertools.pairwise(self._edges)
        parts = ((b - a) * np.abs(self._integrand((a + b) / 2, False)) for a, b in pairs)
        return sum(parts, np.zeros(len(self._path.problem.p)))

    def added_to(self, totals: Floats, sizes: Floats) -> Floats:
        integrand = functools.lru_cache(32)(self._integrand)
        rtol = self._path.problem.tolerances.relative

        def advance(total: Floats, start: float, stop: float, is_jiggled: bool) -> Floats:
            values = [integrand(*node) for node in panels.nodes_of(start, stop, is_jiggled)]
            return total + (stop - start) * (panels.WEIGHTS @ np.array(values, np.float64))

        parts = panels.marched(advance, totals, self._edges, lambda x: rtol * (sizes + np.abs(x)))
        return collections.deque(parts, maxlen=1).pop()
