"""A `Solution` makes a solver's values a Tensor with derivatives of any order.

All inputs are one vector: the start, the times and the parameters. The derivative along a direction
is the solution of a system twice as large, whose gradient then gives the second order, and so on.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pijit._transforms.ode.adjoint import pulled_back
from pijit._transforms.ode.path import Path, Problem
from pijit._transforms.ode.sensitivities import Sensitivities
from pijit._transforms.ode.stepping import Tolerances
from pijit._transforms.ode.switches import refused
from pijit._transforms.ode.system import Floats, interleaved
from pijit.autograd import engine
from pijit.autograd.modes import NESTED
from pijit.autograd.nodes import ForegroundNode, Slot
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor
from pijit.bprop.flat import IS_ASKED_FOR

# Up to these, dense Jacobians cost less than an adjoint that restarts at each output.
MOST_FORWARD_STATES, MOST_FORWARD_PARAMETERS = 16, 32

TINY = 1e-150  # the least absolute tolerance, whose square is still a float


class Wanted(NamedTuple):
    """`Wanted` says whether an ODE's initial state and its output times need gradients."""

    start: bool
    times: bool


class Solution:
    """A solution gives an ODE's derivatives, for which it solves the ODE again, more tightly.

    `check` is given the values of that solve, and raises if they are far from the user's solver's.
    """

    def __init__(self, problem: Problem, wanted: Wanted, check: Callable[[Floats], None]) -> None:
        self.problem, self._wanted, self._check = problem, wanted, check
        self._tangent: tuple[bytes, Solution] | None = None  # the latest, by its inputs

    @functools.cached_property
    def path(self) -> Path | None:
        """Return the solution at all times, or None if no time passes."""
        return Path(self.problem) if self.problem.times[-1] > self.problem.times[0] else None

    @property
    def values(self) -> Floats:
        problem = self.problem
        return self.path.values if self.path else np.tile(problem.y0, (len(problem.times), 1))

    def recorded(self, values: Floats, inputs: Floats) -> Any:
        """Return the solver's values, as a differentiable Tensor if `inputs` is a Tensor."""
        return _result(values, inputs, functools.partial(self._pull_back, inputs))

    def _pull_back(self, inputs: Floats, cotangent: Floats, records: bool) -> Any:
        if self._wanted.times or "_sensitivities" not in vars(self):  # else no slope is needed
            self.problem.system.renew()
            self._check(self.values)
        gradient = self._pull(data_of(cotangent))
        if not records:
            return gradient
        # Two nodes, so that forward mode, which needs only the first, does not pay for the second.
        by_cotangent = functools.partial(self._push, inputs)
        by_inputs = functools.partial(self._curvature, inputs, cotangent)
        zeros = np.zeros_like(gradient)
        return _result(gradient, cotangent, by_cotangent) + _result(zeros, inputs, by_inputs)

    @functools.cached_property
    def _sensitivities(self) -> Floats:
        assert self.path
        return Sensitivities(self.path, with_start=any(self._wanted)).settled()

    def _pull(self, cotangents: Floats) -> Floats:
        system, y0, times, p, *_ = self.problem
        by_start, by_times, by_p = np.zeros(len(y0)), np.zeros(len(times)), np.zeros(len(p))
        if not np.isfinite(cotangents).all():
            return np.full(len(y0) + len(times) + len(p), np.nan)
        later = cotangents.copy()
        later[0] = 0
        if not (self.path and later.any()):
            by_start += later.sum(axis=0)
        elif len(y0) <= MOST_FORWARD_STATES and len(p) <= MOST_FORWARD_PARAMETERS:
            found = np.tensordot(later, self._sensitivities)
            by_p, by_start[: len(found) - len(p)] = found[: len(p)], found[len(p) :]
        else:
            by_start, by_p = pulled_back(self.path, later)
        if self._wanted.times:
            rows = zip(self.values, times.tolist(), [-by_start, *later[1:]], strict=True)
            by_times = np.array([system.slope(y, t, p) @ weights for y, t, weights in rows])
        return np.hstack([by_start + cotangents[0], by_times, by_p])

    def _parts(self, inputs: Floats) -> tuple[Floats, Floats, Floats]:
        size, count = len(self.problem.y0), len(self.problem.times)
        return inputs[:size], inputs[size : size + count], inputs[size + count :]

    def _push(self, inputs: Floats, direction: Floats, records: bool) -> Any:
        """Return the derivative of the solution's values as the inputs move along `direction`."""
        inputs = inputs if records else data_of(inputs)
        (y0, times, p), (dy0, dtimes, dp) = self._parts(inputs), self._parts(direction)
        self.problem.system.renew()
        slope = self.problem.system.slope_of_tensors
        if self._wanted.times:
            dy0 = dy0 - slope(y0, times[0], p) * dtimes[0]
        extended = np.hstack([interleaved(y0, dy0), times, interleaved(p, dp)])
        tangent = self._with_tangent(data_of(extended))
        both = tangent.recorded(tangent.values, extended)
        if not self._wanted.times:
            return both[:, 1::2].copy()
        slopes = np.stack([slope(both[n, ::2], times[n], p) for n in range(len(times))])
        return both[:, 1::2] + slopes * dtimes[:, None]

    def _curvature(
        self, inputs: Floats, cotangent: Floats, direction: Floats, records: bool
    ) -> Any:
        """Return the Hessian of `sum(cotangent * values)` in the inputs, times `direction`."""
        own: Any = +inputs
        pushed = self._push(own, direction, True)
        seed = cotangent if records else np.array(data_of(cotangent))
        return engine.gradients([(pushed._slot, seed)], [own._slot], records, [])[0]

    def _with_tangent(self, inputs: Floats) -> "Solution":
        if self._tangent and self._tangent[0] == inputs.tobytes():
            return self._tangent[1]
        for switch in self.path.switches if self.path else ():
            if len(switch.jumps):
                raise refused(
                    switch.position, "such a jump has only a first derivative, in reverse mode"
                )
        system, y0, times, _, (rtol, atol), guide = self.problem
        y0, p = inputs[: 2 * len(y0)], inputs[2 * len(y0) + len(times) :]
        guide = np.union1d(guide, self.path.knots) if self.path else guide
        units = np.abs(self.values).max(axis=0) + atol / rtol
        # The tangent's size beside the state's is known only afterwards. Too small does no harm.
        size = max(np.abs(y0[1::2] / units).max(), np.abs(p[1::2]).max(initial=0)) or 1.0
        (doubled := system.with_tangent()).renew()
        while True:
            tolerances = Tolerances(rtol, interleaved(atol, np.maximum(size * atol, TINY)))
            problem = Problem(doubled, y0, times, p, tolerances, guide)
            tangent = Solution(problem, self._wanted._replace(start=True), lambda values: None)
            guess, size = size, np.abs(tangent.values[:, 1::2] / units).max()
            if not 0 < size < guess / 100:
                self._tangent = inputs.tobytes(), tangent
                return tangent


def _result(
    values: Floats, source: object, pull_back: Callable[[Floats, bool], Floats | None]
) -> Any:
    if type(source) is not Tensor or source._slot is None:
        return values.copy()

    def along_the_edge(cotangents: dict[int, Floats], records: bool) -> list[tuple[int, Floats]]:
        context = contextvars.Context()  # its calls are no part of the transform around it
        context.run(NESTED.set, True)
        context.run(IS_ASKED_FOR.set, False)
        found = context.run(np.errstate(all="ignore")(pull_back), cotangents[0], records)
        return [] if found is None else [(0, found)]

    node = ForegroundNode("ODE", (source._slot,), along_the_edge, [values])
    return Tensor._of(values.copy(), Slot(node))
