"""These functions restate those of `math` that have no definition, for the tracer to inline.

One that raises leaves its step to CPython, which may well have a result for it.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_MOST_PARTIALS = 48  # floats that do not overlap span 2,098 bits


def _whole(n: Any) -> int:
    if not isinstance(n, (int, np.integer)):
        raise TypeError
    return int(n)


def _finite(x: Any) -> float:
    if not math.isfinite(x):
        raise ValueError
    return float(x)


def remainder(x: Any, y: Any, /) -> float:
    rest, size = math.fmod(x, y), math.fabs(y)
    beyond = size - abs(rest)
    if abs(rest) > beyond or (abs(rest) == beyond and math.fmod(0.5 * (abs(x) - beyond), size)):
        return rest - math.copysign(size, x)
    return rest


def modf(x: Any, /) -> tuple[float, float]:
    return math.fmod(_finite(x), 1.0), float(np.trunc(float(x)))


def _power_of_two(exponent: int) -> float:
    return math.pow(2.0, exponent)


def frexp(x: Any, /) -> tuple[float, int]:
    if x == 0 or not math.isfinite(x):
        return float(x), 0
    exponent = math.floor(math.log2(abs(x))) + 1  # which rounding may leave one too high
    half = exponent // 2
    fraction = float(x) * _power_of_two(-half) * _power_of_two(half - exponent)
    return (2 * fraction, exponent - 1) if abs(fraction) < 0.5 else (fraction, exponent)


def ldexp(x: Any, i: Any, /) -> float:
    if not isinstance(i, int) or abs(i) > 1022:
        raise ValueError
    return _finite(float(x) * _power_of_two(i))


def hypot(*coordinates: Any) -> float:
    return dist(coordinates, [0.0 for _ in coordinates])


def dist(p: Iterable[Any], q: Iterable[Any], /) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = math.hypot(length, float(a) - float(b))
    return length


def fsum(numbers: Iterable[Any], /) -> float:
    """Sum exactly, as CPython does, in partial sums that do not overlap (Shewchuk, 1997)."""
    partials, count = np.zeros(_MOST_PARTIALS), 0
    for number in numbers:
        high, kept = _finite(number), 0
        for n in range(count):
            high, low = _with_error(high, float(partials[n]))
            partials[kept] = low
            kept += low != 0
        partials[kept], count = _finite(high), kept + 1
    high = low = 0.0
    while count and not low:
        count -= 1
        high, low = _with_error(high, float(partials[count]))
    if count and (low < 0) == (partials[count - 1] < 0) and high + 2 * low - high == 2 * low:
        return high + 2 * low  # the rest breaks a tie
    return high


def _with_error(a: float, b: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def gcd(*integers: Any) -> int:
    found = 0
    for each in integers:
        rest = abs(_whole(each))
        while rest:
            found, rest = rest, found % rest
    return found


def lcm(*integers: Any) -> int:
    found = 1
    for each in integers:
        found = found // max(gcd(found, each), 1) * abs(_whole(each))
    return found


def isqrt(n: Any, /) -> int:
    root = int(math.sqrt(square := _whole(n)))
    return root - (root * root > square) + ((root + 1) * (root + 1) <= square)


def perm(n: Any, k: Any = None, /) -> int:
    found, count = 1, _whole(n if k is None else k)
    if min(_whole(n), count) < 0:
        raise ValueError
    if count > n:
        return 0
    for taken in range(count):
        found *= int(n) - taken
    return found


def factorial(n: Any, /) -> int:
    return perm(n)


def comb(n: Any, k: Any, /) -> int:
    if min(_whole(n), _whole(k)) < 0:
        raise ValueError
    found = int(k <= n)
    for taken in range(min(int(k), int(n) - int(k))):
        found = found * (int(n) - taken) // (taken + 1)
    return found


def rounded(x: Any, mode: str) -> float:
    """Round to a whole number in one of the modes of `decimal`."""
    if not abs(x) < 2**52:
        raise OverflowError
    whole = math.floor(abs(x))
    rest = abs(x) - whole
    if mode.startswith("ROUND_HALF"):
        at_tie = whole % 2 == 1 if mode == "ROUND_HALF_EVEN" else mode == "ROUND_HALF_UP"
        is_away = rest > 0.5 or (rest == 0.5 and at_tie)
    else:
        is_away = rest > 0 and mode in ("ROUND_UP", "ROUND_CEILING" if x > 0 else "ROUND_FLOOR")
    return math.copysign(whole + is_away, x)


POLYFILLS: dict[object, Callable[..., object]] = {
    getattr(math, each.__name__): each
    for each in (
        remainder,
        modf,
        frexp,
        ldexp,
        hypot,
        dist,
        fsum,
        gcd,
        lcm,
        isqrt,
        perm,
        factorial,
        comb,
    )
}
