"""Gives an ODE's derivatives by solving S' = J S + P, which suits few states and parameters.

S is the Jacobian of the state. The equation is linear, so an implicit step is one solve. The method
is Lobatto IIIC, which has order 8 and damps stiff modes.
"""

import functools
from collections.abc import Callable

import numpy as np

from pijit._transforms.ode import panels
from pijit._transforms.ode.path import Path
from pijit._transforms.ode.stepping import between
from pijit._transforms.ode.system import Floats

_MOST_PASSES = 4

FloatsAt = Callable[..., Floats]


def _tableau() -> Floats:
    """Return the Butcher matrix of the five-stage Lobatto IIIC method."""
    nodes, first, powers = panels.NODES, panels.WEIGHTS[0], np.arange(4)[:, None]
    moments = nodes ** (powers + 1) / (powers + 1) - first * (powers == 0)
    return np.column_stack([np.full(5, first), np.linalg.solve(nodes[1:] ** powers, moments).T])


class Sensitivities:
    def __init__(self, path: Path, with_start: bool) -> None:
        self._path, self._tableau = path, _tableau()
        size, self._count = len(path.problem.y0), len(path.problem.p)
        self._first = np.eye(size, self._count + size * with_start, self._count)
        self._legs = list(path.legs(range(len(path.problem.times))))
        self._leg = self._legs[0]

    def settled(self) -> Floats:
        """Return the derivatives of each output's state in the parameters and the initial state.

        Each derivative's tolerance is relative to its largest value. A rough pass guesses those
        values, and passes follow until the guess was not far too large.
        """
        # As attributes, these caches would form a cycle that holds the user's right-hand side.
        jacobians = functools.lru_cache(64)(self._evaluate)
        solve = functools.lru_cache(2048)(functools.partial(self._solve, jacobians))
        advance = functools.partial(self._advance, solve)
        found, peaks = self._march(advance, None)
        for _ in range(_MOST_PASSES):
            guess = peaks
            found, peaks = self._march(advance, guess)
            if (guess <= 10 * peaks).all():
                break
        return found

    def _march(self, advance: FloatsAt, guess: Floats | None) -> tuple[Floats, Floats]:
        path, found, outputs = self._path, self._first, []
        peaks, knots = np.abs(found), path.knots[:: panels.KNOTS_IN_A_PANEL]
        rtol, faintest = path.problem.tolerances.relative, path.faintest[:, None]

        def allowed(new: Floats) -> Floats:
            if guess is None:
                return np.full(new.shape, np.inf)
            return rtol * np.abs(new) + faintest * np.fmax(guess, peaks)

        for leg in self._legs:
            self._leg, edges = leg, [leg.start, *between(knots, leg.start, leg.stop), leg.stop]
            for found in panels.marched(advance, found, edges, allowed):  # noqa: B020
                peaks = np.fmax(peaks, np.abs(found))
            outputs += [found] * len(leg.rows)
            if leg.switch:
                delays = leg.switch.delays[:, : len(found)] @ found
                delays[:, : self._count] += leg.switch.delays[:, len(found) :]
                found = found + leg.switch.jumps.T @ delays
        return np.array(outputs), peaks

    def _advance(
        self, solve: FloatsAt, found: Floats, start: float, stop: float, is_jiggled: bool
    ) -> Floats:
        if start == stop:
            return found
        step, size = solve(start, stop, is_jiggled), len(found)
        new = step[:, :size] @ found
        new[:, : self._count] += step[:, size:]
        return new

    def _solve(self, jacobians: FloatsAt, start: float, stop: float, is_jiggled: bool) -> Floats:
        """Return the Jacobian of the state at `stop` in the state at `start` and the parameters."""
        size = len(self._first)
        nodes = panels.nodes_of(start, stop, is_jiggled)
        both = np.array([jacobians(*node) for node in nodes])
        blocks = np.einsum("ab,bij->aibj", (stop - start) * self._tableau, both)
        matrix = np.eye(5 * size) - blocks[..., :size].reshape(5 * size, -1)
        forcing = blocks[..., size:].sum(axis=2).reshape(5 * size, self._count)
        stages = np.linalg.solve(matrix, np.hstack([np.tile(np.eye(size), (5, 1)), forcing]))
        return stages[-size:].astype(float)

    def _evaluate(self, t: float, is_jiggled: bool) -> Floats:
        moved = functools.partial(panels.jiggled, t=t) if is_jiggled else np.asarray
        return self._path.evaluate(self._path.problem.system.jacobians, t, self._leg, moved)
