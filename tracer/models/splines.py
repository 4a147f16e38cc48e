"""The arithmetic of piecewise polynomials and B-splines, in NumPy for the tracer to inline.

At a knot, the piece on the right is taken. Beyond the ends, the last pieces go on.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
# At each point, the number of the first B-spline that is not zero, and the values from that on.
Basis: TypeAlias = tuple[Array, list[Array]]


def piece_of(knots: Array, points: Array, skipped: int = 0) -> Array:
    """Return the interval of each point, where `skipped` knots at either end do not count."""
    inner = knots[skipped + 1 : len(knots) - skipped - 1]
    return np.searchsorted(inner, points, "right") + skipped


def at(values: Array, places: Array) -> Array:
    return np.take(values, places, 0, mode="clip")  # they are in range, and this needs no check


def spread(weights: Array, like: Array) -> Array:
    """Give an array the trailing axes that it needs to scale the rows of another."""
    return np.reshape(weights, np.shape(weights) + (1,) * (like.ndim - np.ndim(weights)))


def polynomial(coefficients: Sequence[Array], s: Array, order: int) -> Array:
    """Evaluate a derivative, given the coefficients from the highest power down.

    A negative order integrates from 0. The terms are added as SciPy adds them.
    """
    total, power = 0.0, 1.0
    for _ in [*range(-order)]:
        power = power * s
    for degree, coefficient in [*enumerate(coefficients[::-1])][max(order, 0) :]:
        factor = math.factorial(degree) / math.factorial(degree - order)
        total, power = total + coefficient * power * factor, power * s
    return total


def basis(t: Array, k: int, x: Array, order: int = 0) -> Basis:
    """Return a derivative of the B-splines of degree k at some points, by de Boor's recurrence."""
    first = piece_of(t, x, k) - k
    if order > k:
        return first, [np.zeros_like(x)]
    knots = [at(t, first + step) for step in range(1, 2 * k + 1)]
    return first, _raised(knots, x, order) if k else [np.ones_like(x)]


def _raised(knots: list[Array], x: Array, order: int) -> list[Array]:
    """Return the B-splines of half as high a degree as there are knots around each point."""
    k = len(knots) // 2
    lower = _raised(knots[1:-1], x, max(order - 1, 0)) if k > 1 else [1.0]
    found: list[Array] = [0.0]
    for start, stop, value in [*zip(knots[:k], knots[k:], lower, strict=True)]:
        share = (k * value if order else value) / np.where(stop > start, stop - start, np.inf)
        early, late = (-share, share) if order else (share * (stop - x), share * (x - start))
        found = [*found[:-1], found[-1] + early, late]
    return found


def combined(c: Array, bases: Sequence[Basis], place: Array = 0) -> Array:
    """Return the sums of coefficients, weighted by a basis along each of their leading axes."""
    if not bases:
        return at(c, place)
    first, weights = bases[0]
    if len(bases) > 1:
        length, c = c.shape[1], c.reshape(c.shape[0] * c.shape[1], *c.shape[2:])
    else:
        length = 1
    rows = [combined(c, bases[1:], (place + first + n) * length) for n in range(len(weights))]
    total = 0.0
    for row, weight in [*zip(rows, weights, strict=True)]:
        total = total + row * spread(weight, row)
    return total


def not_a_knot(x: Array, k: int) -> Array:
    """Return the knots of the spline of degree k that has as many coefficients as points."""
    inner, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return clamped(x, inner[skipped : len(inner) - skipped], k)


def clamped(x: Array, inner: Array, k: int) -> Array:
    return np.concatenate([np.full(k + 1, x[0]), inner, np.full(k + 1, x[-1])])


def periodic_knots(x: Array, k: int) -> Array:
    if k % 2 == 0:
        x = np.concatenate([x[:1], x[1:-1] - np.diff(x[:-1]) / 2, x[-1:]])
    steps, places = np.diff(x), np.arange(k)
    before = x[0] - np.cumsum(np.take(steps, -1 - places, mode="wrap"))
    return np.concatenate([before[::-1], x, x[-1] + np.cumsum(np.take(steps, places, mode="wrap"))])
