"""Runs an ODE solver such as `odeint` on plain arrays, and gives its values a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pijit._runtime.session import follow
from pijit._support.errors import GradientError
from pijit._support.trees import leaves
from pijit._transforms.ode.binding import Binding, Convention
from pijit._transforms.ode.decisions import Decisions
from pijit._transforms.ode.nudges import nudge
from pijit._transforms.ode.path import Problem
from pijit._transforms.ode.solution import TINY, Solution, Wanted
from pijit._transforms.ode.stepping import Tolerances
from pijit._transforms.ode.system import Along, Floats, Slope, System
from pijit._transforms.sweeps import Arguments, Function
from pijit.autograd.modes import no_grad
from pijit.autograd.recorder import lifted
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE
from pijit.autograd.tensor import needs_gradient, unboxed
from pijit.ir.graph import Position

# The relative tolerance of derivatives is the user's, kept within these.
_TIGHTEST, _LOOSEST = 1e-11, 1e-5
_MOST_SAMPLES = 256
_MAKE_IT_SOLVABLE = "keep its state and parameters real, and its span where the solver succeeds"


def vector(tree: object) -> Floats:
    """Return a number, a list or an array as one vector, as SciPy takes it."""
    return np.hstack([np.zeros(0), *map(np.ravel, leaves(lifted(tree)))])


def steering(function: Function) -> Function:
    """Wrap a callback that only steers a solver, such as a Jacobian, so it may read any Tensor."""
    wrapped = no_grad()(lambda *arguments: unboxed(lifted(function(*arguments))))
    for name in ("terminal", "direction"):  # of an event
        if hasattr(function, name):
            setattr(wrapped, name, getattr(function, name))
    return wrapped


class Solve:
    """A `Solve` watches one call of an ODE solver, which must be given its `watched` and `args`."""

    def __init__(
        self, label: str, function: Function, args: Arguments, convention: Convention
    ) -> None:
        self._label, self._convention = label, convention
        self._binding = Binding(function, args, convention)
        self._visited: list[float] = []
        # Points that the solver asked about. They crowd where the right-hand side switches.
        self._samples: list[tuple[Floats, float]] = []
        self._stride = 1
        self.args = self._binding.args

    def watched(self, *arguments: Any) -> object:
        """Call the user's right-hand side; raise if it reads a gradient that is not in `args`."""
        y, t = self._convention.point(arguments)
        if len(self._visited) % self._stride == 0:
            self._samples.append((y, t))
        if len(self._samples) > _MOST_SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._visited.append(t)
        function, decisions, recording = self._binding.function, Decisions(), ACTIVE.get()
        # A Tensor shows itself in plain code too. An array with a shadow does not.
        function = follow(function) if recording and recording.shadows else function
        try:
            with decisions.noting():
                found = lifted(function(*arguments))
        except GradientError:
            raise self._hidden(None) from None
        moved = [each.position for each in decisions.made.values() if each.has_gradient]
        if moved or any(map(needs_gradient, leaves(found))):
            raise self._hidden(moved[0] if moved else None)
        return unboxed(found)

    def _hidden(self, position: Position | None) -> GradientError:
        return refusal(
            f"the right-hand side of {self._label} reaches a value with a gradient "
            f"{f'at {position} ' if position else ''}through an object, a global or another "
            "function; pass that value in `args`, as a number or an array"
        )

    def has_gradient(self, *others: object) -> bool:
        """Return whether the right-hand side or any of `others` holds a value with a gradient."""
        return bool(self._binding.parameters) or any(map(needs_gradient, leaves(lifted(others))))

    def finished(
        self,
        y0: object,
        span: tuple[float, float],
        seen: Floats,
        tolerances: tuple[ArrayLike, ArrayLike],
        band: tuple[int, int] | None,
        failure: str | None,
    ) -> Along:
        """Return a function that makes a Tensor of the solver's values at some times.

        Those times start at that of `y0` and are in order. `seen` has states on the solution,
        and `failure` is the solver's message if it has failed.
        """
        binding, start, name = self._binding, vector(y0), self._label
        failure = failure and f"the solver failed with {failure!r}"
        direction = -1.0 if span[1] < span[0] else 1.0
        if any(each.dtype.kind == "c" for each in binding.parameters):
            failure = "it has a complex parameter"
        elif seen.dtype.kind == "c":
            failure = "its state is complex"
        elif not (failure or np.isfinite(seen).all()):
            failure = "its solution is not finite"
        p = vector([each.real for each in binding.parameters])
        refused = failure and f"a call of {name} has no gradient: {failure}; {_MAKE_IT_SOLVABLE}"
        system = System(self._slope_finder(unboxed(p), direction, refused), binding.family, band)
        rtol, atol = (np.broadcast_to(np.array(each, float), len(start)) for each in tolerances)
        peaks = np.ones(len(start)) if failure else np.abs(seen).max(axis=0)
        # A solution that is small throughout would drown in the absolute tolerance.
        absolute = np.maximum(atol * min(peaks.max() or 1, 1), TINY)
        own = Tolerances(float(np.clip(rtol.min(), _TIGHTEST, _LOOSEST)), absolute)
        guide = direction * np.array(self._visited)

        def along(times: Floats, values: Floats) -> Any:
            lapses, kept = direction * unboxed(times), values.copy()
            problem = Problem(system, unboxed(start), lapses, unboxed(p), own, guide)

            def check(found: Floats) -> None:
                if (np.abs(found - kept) > 0.01 * peaks + 100 * (rtol * peaks + atol)).any():
                    raise GradientError(
                        f"the values of {name} are too far from the solution to have its "
                        "gradient; tighten the tolerances, or limit the step if it may miss a pulse"
                    )

            wanted = Wanted(needs_gradient(start), needs_gradient(times))
            inputs = np.hstack([start, direction * times, p])
            return Solution(problem, wanted, check).recorded(values, inputs)

        return along

    def _slope_finder(
        self, p: Floats, direction: float, failure: str | None
    ) -> Callable[[], Slope]:
        """Return a function that gives the right-hand side as it was in the solve, or raises."""
        slopes = np.zeros(0) if failure else self._sampled_slopes(self._binding, p)
        candidates = self._binding, self._binding.frozen()

        def find_slope() -> Slope:
            if failure:
                raise GradientError(failure)
            for binding in candidates:
                if np.allclose(self._sampled_slopes(binding, p), slopes, 1e-9, 0, equal_nan=True):
                    return binding.slope(direction)
            raise GradientError(
                f"the right-hand side of {self._label} gives other values than in the "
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
