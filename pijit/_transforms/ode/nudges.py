"""Perturbs an ODE's state and parameters a little, to find what its right-hand side depends on."""

import numpy as np

from pijit._transforms.ode.system import Floats

# A right-hand side may raise these at a point that the solver never asked about.
OUT_OF_RANGE = (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError)

_SHARE = 1e-4


def shares(count: int, first: int = 0) -> Floats:
    """Return uneven numbers between 0.5 and 1.5, so that a move by them has no symmetry."""
    found: Floats = 1 + np.cos(2.4 * np.arange(first, first + count)) / 2
    return found


def nudge(x: Floats, least: float = 0.0) -> Floats:
    """Return a small perturbation of `x`, relative to each element or to `least` if that is more.

    Small elements grow and the others shrink, so signs and upper bounds are kept.
    """
    sizes = np.where(np.abs(x) > least, -x, np.where(x < 0, -1, 1) * (least or 1))
    moves: Floats = _SHARE * shares(len(x)) * sizes
    return moves
