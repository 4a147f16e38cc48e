"""A `System` is a right-hand side `slope(y, t, p)` on vectors, with its jitted derivatives."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pijit._jit import jit
from pijit._runtime.session import follow
from pijit._transforms.forward import jacobian
from pijit._transforms.reverse import grad, vjp
from pijit.autograd.storage import data_of

Floats = NDArray[np.float64]  # or a Tensor or a stand-in for them, in recorded or traced code
Slope = Callable[[Floats, float, Floats], Floats]
Along = Callable[[Floats, Floats], Floats]  # gives derivatives to a solver's states at some times


class System:
    """A system is an ODE's right-hand side `slope(y, t, p)`, with its jitted derivatives.

    The two `pull_to_` functions also take an adjoint state. `find_slope` returns the right-hand
    side as the solver saw it. Systems with the same `family` share their graphs, so a fit compiles
    once. `band` counts the diagonals of the Jacobian in `y` below and above the main one.
    """

    def __init__(
        self, find_slope: Callable[[], Slope], family: Hashable, band: tuple[int, int] | None
    ) -> None:
        self.band = band
        self._find_slope, self._family = find_slope, family

    def renew(self) -> None:
        """Look the right-hand side up again, as the user may have changed what it reads."""
        slope = self._find_slope()
        kernels = [functools.partial(kernel, slope) for kernel in _kernels(self._family)]
        self._slope, self.slope_of_tensors, self._jacobians = kernels[:3]
        self.pull_to_state, self.pull_to_parameters = kernels[3:]

    def slope(self, y: Floats, t: float, p: Floats) -> Floats:
        found: Floats = data_of(self._slope(y, t, p))  # the slope may read frozen Tensors
        return found

    def jacobians(self, y: Floats, t: float, p: Floats) -> Floats:
        """Return the right-hand side's Jacobians in the state and the parameters, side by side."""
        return np.concatenate(self._jacobians(y, t, p), axis=1)

    def with_tangent(self) -> "System":
        """Return the ODE of twice the size that also carries a derivative along one direction."""
        band = self.band and (2 * self.band[0] + 1, 2 * self.band[1] + 1)
        return System(lambda: _with_tangent(self._find_slope()), (self._family,), band)


def _with_tangent(slope: Slope) -> Slope:
    def both(y: Floats, t: float, p: Floats) -> Floats:
        # Two reverse sweeps, as a right-hand side with a custom rule has no forward mode.
        def pulled(weights: object) -> object:
            return vjp(lambda y, p: slope(y, t, p), y[::2], p[::2])[1](weights)

        (tangent,) = vjp(pulled, np.zeros(len(y) // 2))[1]((y[1::2], p[1::2]))
        return interleaved(slope(y[::2], t, p[::2]), tangent)

    return both


def interleaved(values: Floats, tangents: Floats) -> Floats:
    return np.stack([values, tangents], axis=1).reshape(-1)


@functools.lru_cache(maxsize=64)
def _kernels(family: Hashable) -> list[Callable[..., Any]]:
    def right_hand_side(slope: Slope, y: Floats, t: float, p: Floats) -> object:
        return follow(slope)(y, t, p)

    def weighted(slope: Slope, y: Floats, t: float, p: Floats, weights: Floats) -> object:
        return np.sum(follow(slope)(y, t, p) * weights)

    # Tensors get a slope of their own, so that plain calls never start the recorder.
    slopes = jit(right_hand_side), jit(right_hand_side)
    return [*slopes, jacobian(right_hand_side, (1, 3)), grad(weighted, 1), grad(weighted, 3)]
