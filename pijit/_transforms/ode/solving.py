"""Runs an ODE solver such as `odeint` on plain arrays, and gives its values a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pijit._runtime.session import follow
from pijit._support.errors import GradientError
from pijit._support.trees import leaves
from pijit._transforms.ode.binding import Binding
from pijit._transforms.ode.decisions import Decisions
from pijit._transforms.ode.nudges import nudge
from pijit._transforms.ode.path import Problem
from pijit._transforms.ode.solution import TINY, Solution, Wanted
from pijit._transforms.ode.stepping import Tolerances
from pijit._transforms.ode.system import Floats, Slope, System
from pijit._transforms.sweeps import Arguments, Function
from pijit.autograd.recorder import lifted
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE
from pijit.autograd.tensor import needs_gradient, unboxed
from pijit.ir.graph import Position

# The relative tolerance of derivatives is the user's, kept within these.
_TIGHTEST, _LOOSEST = 1e-11, 1e-5
_MOST_SAMPLES = 256


def vector(tree: object) -> Floats:
    """Return a number, a list or an array as one vector, as SciPy takes it."""
    return np.hstack([np.zeros(0), *map(np.ravel, leaves(lifted(tree)))])


class Solve:
    """A `Solve` watches one call of an ODE solver, which must be given its `watched` and `args`."""

    def __init__(self, name: str, function: Function, args: Arguments, is_time_first: bool) -> None:
        self._name, self._is_time_first = name, is_time_first
        self._binding = Binding(function, args, is_time_first)
        self._visited: list[float] = []
        # Points that the solver asked about. They crowd where the right-hand side switches.
        self._samples: list[tuple[Floats, float]] = []
        self._stride = 1
        self.args = self._binding.args

    def watched(self, *arguments: Any) -> object:
        """Call the user's right-hand side; raise if it reads a gradient that is not in `args`."""
        y, t = arguments[1::-1] if self._is_time_first else arguments[:2]
        if len(self._visited) % self._stride == 0:
            self._samples.append((np.array(y), t))
        if len(self._samples) > _MOST_SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._visited.append(t)
        function, decisions, recording = self._binding.function, Decisions(), ACTIVE.get()
        # A Tensor shows itself in plain code too. An array with a shadow does not.
        function = follow(function) if recording and recording.shadows else function
        try:
            with decisions.noting():
                found = lifted(function(*arguments))
        except GradientError as error:
            raise self._hidden(None) from error
        moved = [each.position for each in decisions.made.values() if each.has_gradient]
        if moved or any(map(needs_gradient, leaves(found))):
            raise self._hidden(moved[0] if moved else None)
        return unboxed(found)

    def _hidden(self, position: Position | None) -> GradientError:
        return refusal(
            f"the right-hand side of {self._name}() reaches a value with a gradient "
            f"{f'at {position} ' if position else ''}through an object, a global or another "
            "function; pass that value in `args`"
        )

    def differentiable(
        self,
        values: Floats,
        y0: object,
        given_times: object,
        tolerances: tuple[ArrayLike, ArrayLike],
        band: tuple[int, int] | None,
        failure: str | None,
    ) -> object:
        """Return the solver's values as a Tensor if any input needs a gradient, else unchanged."""
        binding, start, times = self._binding, vector(y0), vector(given_times)
        wanted = Wanted(needs_gradient(start), needs_gradient(times))
        if not (values.size and (binding.parameters or any(wanted))):
            return values
        plain = unboxed(times)
        direction = -1.0 if plain[-1] < plain[0] else 1.0
        if any(each.dtype.kind == "c" for each in binding.parameters):
            failure = "it has a complex parameter"
        elif not (failure or np.isfinite(values).all()):
            failure = "its solution is not finite"
        p = vector([each.real for each in binding.parameters])
        system = System(self._slope_finder(unboxed(p), direction, failure), binding.family, band)
        rtol, atol = (np.broadcast_to(np.array(each, float), len(start)) for each in tolerances)
        peaks = np.ones(len(start)) if failure else np.abs(values).max(axis=0)
        # A solution that is small throughout would drown in the absolute tolerance.
        absolute = np.maximum(atol * min(peaks.max() or 1, 1), TINY)
        own = Tolerances(float(np.clip(rtol.min(), _TIGHTEST, _LOOSEST)), absolute)
        guide = direction * np.array(self._visited)
        problem = Problem(system, unboxed(start), direction * plain, unboxed(p), own, guide)
        kept = values.copy()

        def check(found: Floats) -> None:
            if (np.abs(found - kept) > 0.01 * peaks + 100 * (rtol * peaks + atol)).any():
                raise GradientError(
                    f"the values of {self._name}() are too far from the solution to have its "
                    "gradient; tighten the tolerances, or limit the step if it may miss a pulse"
                )

        inputs = np.hstack([start, direction * times, p])
        return Solution(problem, wanted, check).recorded(values, inputs)

    def _slope_finder(
        self, p: Floats, direction: float, failure: str | None
    ) -> Callable[[], Slope]:
        """Return a function that gives the right-hand side as it was in the solve, or raises."""
        slopes = np.zeros(0) if failure else self._sampled_slopes(self._binding, p)
        candidates = self._binding, self._binding.frozen()

        def find_slope() -> Slope:
            if failure:
                raise GradientError(f"a call of {self._name}() has no gradient: {failure}")
            for binding in candidates:
                if np.allclose(self._sampled_slopes(binding, p), slopes, 1e-9, 0, equal_nan=True):
                    return binding.slope(direction)
            raise GradientError(
                f"the right-hand side of {self._name}() gives other values than in the "
                "forward pass; pass what has changed since in `args`"
            )

        return find_slope

    def _sampled_slopes(self, binding: Binding, p: Floats) -> Floats:
        """Evaluate the right-hand side at points that the solver visited, and just beside them.

        A term that is zero all along the solution may still count in its derivatives.
        """
        with np.errstate(all="ignore"):
            found = [binding.plain_slopes(self._samples, p)]
            for least in (0.0, 1.0):
                beside = [(y + nudge(y, least), t) for y, t in self._samples]
                found.append(binding.plain_slopes(beside, p + nudge(p, least)))
        return np.array(found)
