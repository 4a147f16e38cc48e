"""`marched` integrates over intervals of time, or panels, which it halves until accurate.

The five Lobatto nodes include both ends, so a kink or a jump anywhere shows in a panel's error.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pijit._support.errors import GradientError
from pijit._transforms.ode.system import Floats

NODES = (1 + np.array([-1, -np.sqrt(3 / 7), 0, np.sqrt(3 / 7), 1])) / 2
WEIGHTS: Floats = np.array([9, 49, 64, 49, 9]) / 180
KNOTS_IN_A_PANEL = 4  # a panel starts out this many of the solver's steps long

_MOST_DEPTH = 48
_MOST_HALVINGS = 50_000  # within one panel

# This carries a quantity from one time to a later one, on `jiggled` inputs if the flag is set.
Advance = Callable[[Floats, float, float, bool], Floats]


def jiggled(x: Floats, t: float) -> Floats:
    """Change each element of `x` in its last few bits, to show what rounding can do.

    The change varies with the time `t`, since rounding errors repeat at fixed distances.
    """
    shares = np.cos(hash(t) % 9973 + 2.4 * np.arange(len(x)))
    factors: Floats = 1 + 2e-15 * (shares + np.sign(shares))
    return x * factors


def nodes_of(start: float, stop: float, is_jiggled: bool) -> list[tuple[float, bool]]:
    """Return the five quadrature times of an interval, each with whether to perturb it there.

    The ends and the middle may be round numbers right at a kink, so they are never perturbed.
    """
    times = [start, *(start + (stop - start) * NODES[1:-1]).tolist(), stop]
    return [(t, is_jiggled and number % 2 == 1) for number, t in enumerate(times)]


def marched(
    advance: Advance, found: Floats, edges: Sequence[float], allowed: Callable[[Floats], Floats]
) -> Iterator[Floats]:
    """Integrate over `edges` by `advance`, halving steps until accurate; yield each new total."""
    # Rounding shows only now and then in an element that is little else, so it is remembered.
    floor = np.zeros(found.shape)
    for panel in itertools.pairwise(edges):
        pending, halvings = [(*panel, 0)], 0
        while pending:
            start, stop, depth = pending.pop()
            middle = start + (stop - start) / 2
            whole = advance(found, start, stop, False)
            halves = advance(advance(found, start, middle, False), middle, stop, False)
            excess = np.abs(halves - whole) - allowed(halves) - floor
            if (excess > 0).any():  # no halving cures rounding
                noise = 32 * np.abs(advance(found, start, stop, True) - whole)
                is_mostly_noise = (excess > 0) & (noise > 1e-2 * np.abs(halves - found))
                floor = np.where(is_mostly_noise, np.fmax(floor, noise), floor)
                excess = excess - noise
            if (excess <= 0).all() or depth == _MOST_DEPTH or not start < middle < stop:
                yield (found := halves)
            elif (halvings := halvings + 1) > _MOST_HALVINGS:
                raise GradientError(
                    "the derivative of an ODE's solution does not converge; "
                    "smooth its right-hand side, or shorten its span"
                )
            else:
                pending += [(middle, stop, depth + 1), (start, middle, depth + 1)]
