"""A right-hand side `slope(y, t, p)` on float vectors, and its jitted derivatives."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pijit._jit import jit
from pijit._runtime.session import follow
from pijit._transforms.forward import jacobian
from pijit._transforms.reverse import grad, vjp
from pijit.autograd.storage import data_of

Floats = NDArray[np.float64]
Slope = Callable[[Any, Any, Any], Any]  # it is given arrays, Tensors or the tracer's values


class System:
    """Its functions all take `(y, t, p)`, and the last two then take an adjoint state.

    Systems with the same `family` share their graphs, so a fit compiles once. The `band` is the
    number of diagonals of the Jacobian in `y` that lie below and above the main one.
    `find_slope` returns a function that at present gives what the solver was given.
    """

    def __init__(
        self, find_slope: Callable[[], Slope], family: Hashable, band: tuple[int, int] | None
    ) -> None:
        self.band = band
        self._find_slope, self._family = find_slope, family

    def renew(self) -> None:
        """Find the slope. This must come first, and again whenever the user's code has run."""
        self._slope = slope = self._find_slope()
        kernels = _kernels(self._family)
        self._jitted = kernels.slope
        self.slope_of_tensors = functools.partial(kernels.slope_of_tensors, slope)
        self.jacobians = functools.partial(kernels.jacobians, slope)
        self.pull_to_state = functools.partial(kernels.pull_to_state, slope)
        self.pull_to_parameters = functools.partial(kernels.pull_to_parameters, slope)

    def slope(self, y: Floats, t: float, p: Floats) -> Floats:
        found: Floats = data_of(self._jitted(self._slope, y, t, p))  # it may read frozen Tensors
        return found

    def with_tangent(self) -> "System":
        """The system in which each state and each parameter is followed by its tangent."""
        band = self.band and (2 * self.band[0] + 1, 2 * self.band[1] + 1)
        return System(lambda: _with_tangent(self._find_slope()), (self._family,), band)


def _with_tangent(slope: Slope) -> Slope:
    def both(y: Any, t: Any, p: Any) -> Any:
        # Two reverse sweeps, as a right-hand side with a custom rule has no forward mode.
        def pulled(weights: Any) -> Any:
            return vjp(lambda y, p: slope(y, t, p), y[::2], p[::2])[1](weights)

        (tangent,) = vjp(pulled, np.zeros(len(y) // 2))[1]((y[1::2], p[1::2]))
        return interleaved(slope(y[::2], t, p[::2]), tangent)

    return both


def interleaved(values: Any, tangents: Any) -> Any:
    return np.stack([values, tangents], axis=1).reshape(-1)


class _Kernels(NamedTuple):
    slope: Callable[..., Floats]
    slope_of_tensors: Callable[..., Any]  # apart, so that plain calls never start the recorder
    jacobians: Callable[..., tuple[Floats, Floats]]
    pull_to_state: Callable[..., Floats]
    pull_to_parameters: Callable[..., Floats]


@functools.lru_cache(maxsize=64)
def _kernels(family: Hashable) -> _Kernels:
    def right_hand_side(slope: Slope, y: Any, t: Any, p: Any) -> Any:
        return follow(slope)(y, t, p)

    def weighted(slope: Slope, y: Any, t: Any, p: Any, weights: Floats) -> Any:
        return np.sum(follow(slope)(y, t, p) * weights)

    return _Kernels(
        jit(right_hand_side),
        jit(right_hand_side),
        jacobian(right_hand_side, (1, 3)),
        grad(weighted, 1),
        grad(weighted, 3),
    )
