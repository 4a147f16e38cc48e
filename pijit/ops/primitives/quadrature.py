"""These functions run QUADPACK for the derivative of an integral, on callbacks that are graphs."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pijit._support.errors import GradientError, SideExit
from pijit.ir.types import Array

T = TypeVar("T")
Function = Callable[[float], Any]

GOAL, ENOUGH = 1e-9, 1e-6  # relative errors
FIRST_LIMIT, LEAST_LIMIT = 30, 200  # subintervals
MOST_PROBES = 1_000_000  # in a search for flips, each of which takes about 50
NARROWEST = 1e-12  # piece between two flips, relative to its place
INSIDE = 2.0**-50  # how far from a limit the integrand is taken, relative to the interval
SMALLEST_JUMP = 1e-7  # relative to the integrand's largest value
_CAN_BE_CUT = None, "cos", "sin"  # the weights that do not depend on the limits


class _Piece(NamedTuple):
    low: float
    high: float
    sign: int
    options: dict[str, Any]

    def quad(self, function: Function, **options: Any) -> tuple[float, float, str]:
        """Return the integral, its error, and what went wrong."""
        quad = sys.modules["scipy.integrate"].quad
        value, error, _, *problem = quad(
            function, *self[:2], full_output=1, **self.options | options
        )
        return value, error, problem[0] if problem else ""

    def first_places(self) -> list[float]:
        """Return the places at which QUADPACK first evaluates an integrand that has no weight."""
        places: list[float] = []
        self.quad(lambda x: places.append(x) or 0.0, weight=None)  # type: ignore[func-returns-value]
        return places

    def near_the_ends(self) -> list[float]:
        step = min(self.high - self.low, 1) * 1e-9
        return [*filter(math.isfinite, (self.low + step, self.high - step))]

    @property
    def is_fourier(self) -> bool:
        return self.options["weight"] is not None and math.isinf(self.high - self.low)

    def size(self, function: Function) -> float:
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
    cuts = sorted({x for x in points.tolist() if weight in _CAN_BE_CUT and low < x < high})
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
def integrated(
    of: str, integrand: Function, parts: list[_Piece], zero: Any, mark: Function | None
) -> Any:
    """Integrate each number that the integrand gives, for a result like `zero`.

    `mark` stands for the integrand's decisions. The interval is cut where they change, since
    QUADPACK would miss a number that is zero but for a short stretch, such as a table's item.
    """
    total = np.array(zero)
    numbers = total.reshape(-1).view(float)
    for part in [each for whole in parts for each in _smooth_parts(of, whole, mark)]:
        if type(zero) is np.float64:
            numbers += part.sign * _converged(part, integrand, of)
            continue
        row = functools.cache(lambda x: np.ravel(integrand(x)).view(float).tolist())
        places = () if part.options["weight"] else part.first_places()
        is_wanted = np.any([*map(row, places)], axis=0) if places else np.ones(len(numbers))
        for number in np.flatnonzero(is_wanted).tolist():
            numbers[number] += part.sign * _converged(
                part, functools.partial(_item, row, number), of
            )
    return total


def _item(row: Function, number: int, x: float) -> Any:
    return row(x)[number]


def _smooth_parts(of: str, part: _Piece, mark: Function | None) -> list[_Piece]:
    if mark is None or part.options["weight"] not in _CAN_BE_CUT:
        return [part]
    cuts = [part.low]
    for pair in _flips(functools.cache(mark), [*part.first_places(), *part.near_the_ends()]):
        if pair is None:
            raise GradientError(
                f"pijit cannot differentiate {of}, because its integrand switches too often; "
                "smooth it"
            )
        if not math.isclose(pair[1], cuts[-1], rel_tol=NARROWEST):
            cuts.append(pair[1])
    return [part._replace(low=a, high=b) for a, b in itertools.pairwise([*cuts, part.high])]


def _flips(mark: Function, places: list[float]) -> Iterator[tuple[float, float] | None]:
    """Yield, in order, neighbouring floats whose marks differ, and None if there are too many."""
    pending = [*itertools.pairwise(sorted(places))][::-1]
    for _ in range(MOST_PROBES):
        while pending and mark(pending[-1][0]) == mark(pending[-1][1]):
            pending.pop()
        if not pending:
            return
        low, high = pending.pop()
        if low < (middle := (low + high) / 2) < high and high - low > 1e-100:
            pending += [(middle, high), (low, middle)]
        else:
            yield low, high
    yield None


def _converged(part: _Piece, function: Function, of: str) -> float:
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
    of: str, integrand: Function, limit: Array, far_limit: Array, whole: Any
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
def jumps(of: str, watched: Function, parts: list[_Piece]) -> tuple[bool]:
    """Return whether an integrand jumps where its decisions change.

    `watched` gives its value, and a number that stands for its decisions. Changes are looked for
    between the places that QUADPACK visits, and close to the ends.
    """
    at, places = functools.cache(watched), list[float]()

    def height(x: float) -> float:
        places.append(x)
        return float(np.sum(np.abs(at(x)[0])))

    for part in parts:
        part.quad(height, epsabs=1e-8)
        for x in part.near_the_ends():
            height(x)
    sizes = [np.max(np.abs(at(x)[0]), initial=0) for x in places]
    least = SMALLEST_JUMP * max(filter(math.isfinite, sizes), default=0)
    pairs = _flips(lambda x: at(x)[1], places)
    return (any(not x or np.any(np.abs(at(x[0])[0] - at(x[1])[0]) > least) for x in pairs),)
