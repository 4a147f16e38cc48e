"""These functions run QUADPACK for the derivative of an integral, on callbacks that are graphs."""

import functools
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pijit._support.errors import GradientError, SideExit
from pijit.ir.types import Array

T = TypeVar("T")

GOAL, ENOUGH = 1e-9, 1e-6  # relative errors
FIRST_LIMIT, LEAST_LIMIT = 30, 200  # subintervals
MOST_CUTS = 32
MOST_PROBES = 200_000  # in a search for flips
INSIDE = 2.0**-50  # how far from a limit the integrand is taken, relative to the interval
SMALLEST_JUMP = 1e-7  # relative to the integrand's largest value


class _Piece(NamedTuple):
    low: float
    high: float
    sign: int
    options: dict[str, Any]

    def quad(self, function: Callable[[float], Any], **options: Any) -> tuple[float, float, str]:
        """Return the integral, its error, and what went wrong."""
        quad = sys.modules["scipy.integrate"].quad
        value, error, _, *problem = quad(
            function, *self[:2], full_output=1, **self.options | options
        )
        return value, error, problem[0] if problem else ""

    @property
    def is_fourier(self) -> bool:
        return self.options["weight"] is not None and math.isinf(self.high - self.low)

    def size(self, function: Callable[[float], Any]) -> float:
        """Return about the integral of the absolute value, with no weight, or over a few cycles."""
        piece = self
        if self.is_fourier:
            end, reach = min(self[:2], key=abs), 20 / (abs(self.options["wvar"]) or 1)
            piece = self._replace(low=max(self.low, end - reach), high=min(self.high, end + reach))
        return abs(piece.quad(lambda x: abs(function(x)), epsabs=0, epsrel=0.01, weight=None)[0])


def pieces(a: Array, b: Array, wvar: Array, points: Array, weight: Any, limit: int) -> list[_Piece]:
    """Cut an interval at those points that lie within it, if its weight allows that."""
    low, high = sorted([a.item(), b.item()])
    options = {"weight": weight, "limit": max(limit, LEAST_LIMIT)}
    if weight:
        options["wvar"] = wvar.item() if wvar.size == 1 else tuple(wvar)
    can_be_cut = weight in (None, "cos", "sin")
    cuts = sorted({x for x in points.tolist() if can_be_cut and low < x < high})
    ends = itertools.pairwise([low, *cuts, high]) if low < high else ()
    return [_Piece(*pair, 1 if a < b else -1, options) for pair in ends]


def _quietly(function: Callable[..., T]) -> Callable[..., T]:
    """Decorate a step of a backward pass, which neither warns nor can be left to CPython."""

    def call(of: str, *args: object) -> T:
        try:
            with np.errstate(all="ignore"):
                return function(of, *args)
        except SideExit:
            raise GradientError(
                f"pijit cannot differentiate {of}, because its integrand raises at a place that "
                "the derivative needs; make it valid on the whole interval"
            ) from None

    return call


@_quietly
def integrated(of: str, integrand: Callable[[float], Any], parts: list[_Piece], zero: Any) -> Any:
    """Integrate each number that the integrand gives, for a result like `zero`."""
    total = np.array(zero)
    numbers = total.reshape(-1).view(float)
    known: dict[float, list[float]] = {}  # QUADPACK visits much the same places for each number
    is_flat = total.ndim == 1 and total.dtype == float

    def item(number: int, x: float) -> float:
        if (row := known.get(x)) is None:
            found = integrand(x)
            row = known[x] = (found if is_flat else np.ravel(found).view(float)).tolist()
        return row[number]

    for number in range(numbers.size):
        one = integrand if type(zero) is np.float64 else functools.partial(item, number)
        numbers[number] = sum(part.sign * _converged(part, one, of) for part in parts)
    return total


def _converged(part: _Piece, function: Callable[[float], Any], of: str) -> float:
    """Return an integral, whose error is judged against its terms only if they cancel."""
    if not part.is_fourier:
        value, _, problem = part.quad(function, epsabs=0, epsrel=GOAL, limit=FIRST_LIMIT)
        if not problem:
            return value
    size = part.size(function)
    value, error, problem = part.quad(function, epsabs=GOAL * size or 1e-300, epsrel=GOAL)
    if problem and ("divergent" in problem or not error <= ENOUGH * size < math.inf):
        raise GradientError(
            f"pijit cannot differentiate {of}, because the integral of its derivative does not "
            "converge; change the variable to remove the singularity"
        )
    return value


@_quietly
def inside(
    of: str, integrand: Callable[[float], Any], limit: Array, far_limit: Array, whole: Any
) -> tuple[float, bool]:
    """Return a place just inside a limit, and whether the integrand grows without bound there.

    The integrand is valid at that place, which is arbitrary if the limit is infinite.
    """
    own, other = limit.item(), far_limit.item()
    if math.isinf(own):
        integrand(place := (other if math.isfinite(other) else 0) + math.copysign(1, own))
        return place, False
    width = min(abs(other - own), 1)
    step = float(np.sign(other - own)) * max(abs(own), width) * INSIDE
    near, far = (np.abs(integrand(own + count * step)) for count in (1, 1024))
    return own + step, bool(np.any((near > far * 1.05) & (near * width > np.abs(whole) * 1e-6)))


@_quietly
def flips(of: str, watched: Callable[[float], Any], parts: list[_Piece]) -> tuple[bool, Array]:
    """Return whether an integrand jumps where its decisions change, and some of those places.

    `watched` gives its value, and a number that stands for its decisions. Changes are looked for
    between the places that QUADPACK visits, and close to the ends.
    """
    seen: dict[float, Any] = {}

    def height(x: float) -> float:
        seen[x] = watched(x)
        return float(np.sum(np.abs(seen[x][0])))

    for part in parts:
        part.quad(height, epsabs=1e-8)
        for end, other in (part[:2], part[1::-1]):
            if math.isfinite(end):
                height(end + math.copysign(min(abs(other - end), 1), other - end) * 1e-9)
    sizes = [np.max(np.abs(value), initial=0) for value, _ in seen.values()]
    least = SMALLEST_JUMP * max(filter(math.isfinite, sizes), default=0)
    pending, cuts = [*itertools.pairwise(sorted(seen))], []
    while pending and len(seen) < MOST_PROBES:
        low, high = pending.pop()
        if seen[low][1] == seen[high][1]:
            continue
        if low < (middle := (low + high) / 2) < high and high - low > 1e-100:
            height(middle)
            pending += [(low, middle), (middle, high)]
        elif np.any(np.abs(seen[low][0] - seen[high][0]) > least):
            return True, np.zeros(MOST_CUTS)
        else:
            cuts.append(middle)
    return bool(pending), np.array([*cuts, *[np.nan] * MOST_CUTS][:MOST_CUTS])
