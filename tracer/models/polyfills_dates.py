"""These functions restate NumPy's arithmetic of dates on their ticks, for the tracer to inline.

Each takes numbers or arrays. It raises where NumPy warns or overflows, which leaves that step to
NumPy itself.
"""

from fractions import Fraction
from typing import Any

import numpy as np

NAT = -(2**63)
_DAY = 86400
_SECONDS = {"W": 7 * _DAY, "D": _DAY, "h": 3600, "m": 60, "s": 1}
_LENGTHS = {unit: Fraction(seconds) for unit, seconds in _SECONDS.items()}
_LENGTHS |= {f"{prefix}s": Fraction(1, 1000**n) for n, prefix in enumerate("munpfa", 1)}
_LENGTHS |= {"Y": Fraction(146097 * _DAY, 400), "M": Fraction(146097 * _DAY, 4800)}  # on average
_FROM_YEAR_ZERO = 719468  # the days from March of the year 0 to 1970


def _sums_wrap() -> bool:
    """Return whether this NumPy lets a sum overflow, which spares a check of every element."""
    try:
        return bool(np.timedelta64(2**63 - 1, "s") + np.timedelta64(2, "s"))
    except OverflowError:
        return False


_SUMS_WRAP = _sums_wrap()


def steps(old: np.dtype[Any], new: np.dtype[Any]) -> tuple[Any, ...] | None:
    """Return the arguments of `in_unit` for a change of dtype, or None if they are too large."""
    (source, count), (goal, goal_count) = np.datetime_data(old), np.datetime_data(new)
    length, goal_length = _LENGTHS[source] * count, _LENGTHS[goal] * goal_count
    calendar, ratios = "", (length / goal_length, Fraction(1))
    if old.kind == "M" and (source in ("Y", "M")) != (goal in ("Y", "M")):
        before, after = calendar = "MD" if source in ("Y", "M") else "DM"
        ratios = length / _LENGTHS[before], _LENGTHS[after] / goal_length
    first, second = (ratio.as_integer_ratio() for ratio in ratios)
    return (first, calendar, second) if max(*first, *second) < 2**62 else None


def in_unit(ticks: Any, first: tuple[int, int], calendar: str, second: tuple[int, int]) -> Any:
    """Scale ticks by a ratio. With a `calendar`, go between months and days, and scale again."""
    scaled = _scaled(_or_zero(ticks), *first)
    if calendar:
        _require(np.abs(scaled) < 2**40)
        scaled = _scaled(
            days_of_months(scaled) if calendar == "MD" else months_of_days(scaled), *second
        )
    return _unless(ticks == NAT, NAT, scaled)


def _scaled(ticks: Any, times: int, over: int) -> Any:
    limit = (2**63 - over) // times
    _require((ticks <= limit) & (ticks >= -limit))
    return ticks * times // over if over > 1 else ticks * times


def days_of_months(months: Any) -> Any:
    """Count the days up to a month of the Gregorian calendar, with years that start in March."""
    year, month = (months - 2) // 12 + 1970, (months - 2) % 12
    leaps = year // 4 - year // 100 + year // 400
    return 365 * year + leaps + (153 * month + 2) // 5 - _FROM_YEAR_ZERO


def months_of_days(days: Any) -> Any:
    era, day = (days + _FROM_YEAR_ZERO) // 146097, (days + _FROM_YEAR_ZERO) % 146097
    year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day = day - (365 * year + year // 4 - year // 100)
    return 12 * (400 * era + year - 1970) + (5 * day + 2) // 153 + 2


def _require(holds: Any) -> None:
    if not np.all(holds):
        raise ArithmeticError


def _unless(is_missing: Any, missing: Any, result: Any) -> Any:
    return np.where(is_missing, missing, result)[()]


def _or_zero(ticks: Any) -> Any:
    return _unless(ticks == NAT, 0, ticks)


def _either(a: Any, b: Any) -> Any:
    return (a == NAT) | (b == NAT)


def add(a: Any, b: Any) -> Any:
    total = np.add(a, b)
    if not _SUMS_WRAP:
        _require(_either(a, b) | (((a ^ total) & (b ^ total) >= 0) & (total != NAT)))
    return _unless(_either(a, b), NAT, total)


def subtract(a: Any, b: Any) -> Any:
    return add(a, np.negative(b))


def multiply(a: Any, b: Any) -> Any:
    """Multiply ticks by an integer or a float."""
    product = np.multiply(_or_zero(a), b, dtype=float)
    if b.dtype.kind == "f":
        return _unless(a == NAT, NAT, from_floats(product))
    _require(np.abs(product) < 9e18)
    return _unless(a == NAT, NAT, np.multiply(a, b))


def divide(a: Any, b: Any) -> Any:
    """Divide ticks by an integer or a float, rounding towards zero even for `//`."""
    _require((b != 0) & (b != NAT))
    if b.dtype.kind == "f":
        return _unless(a == NAT, NAT, from_floats(_or_zero(a) / b))
    return _unless(a == NAT, NAT, np.abs(_or_zero(a)) // np.abs(b) * np.sign(a) * np.sign(b))


def from_floats(x: Any) -> Any:
    _require(~(np.abs(x) >= 9e18))
    return _unless(np.isnan(x), NAT, np.where(np.isnan(x), 0, x).astype(np.int64))


def ratio(a: Any, b: Any) -> Any:
    return _unless(_either(a, b), np.nan, a / _unless(a == NAT, 1, b))


def quotient(a: Any, b: Any) -> Any:
    _require(~_either(a, b) & (b != 0))
    return a // b


def remainder(a: Any, b: Any) -> Any:
    _require(b != 0)
    return _unless(_either(a, b), NAT, _or_zero(a) % b)


def compare(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return (a != b) | (a == NAT) if ufunc is np.not_equal else ufunc(a, b) & ~_either(a, b)


def ranks(ticks: Any) -> Any:
    """Return integers that sort as the dates do. NaT wraps round, and so comes last."""
    return np.subtract(ticks, 1)


def by_rank(function: Any, arrays: tuple[Any, ...], *args: Any, **options: Any) -> Any:
    """Call a function that picks elements by their order, with NaT as the largest."""
    found = function(*[ranks(each) for each in arrays], *args, **options)
    return (np.add(found[0], 1), *found[1:]) if type(found) is tuple else np.add(found, 1)


def skipping(function: Any, ticks: Any, *args: Any, **options: Any) -> Any:
    """Do `np.nanmin` or `np.nanmax`."""
    if function is np.nanmin:
        found = by_rank(np.min, (ticks,), *args, **options)
    else:
        found = np.max(ticks, *args, **options)
    _require(found != NAT)
    return found


def total(function: Any, ticks: Any, *args: Any, **options: Any) -> Any:
    """Do `np.sum` or `np.cumsum`."""
    _require(np.sum(np.abs(_or_zero(ticks).astype(float))) < 9e18)
    is_missing = function(ticks == NAT, *args, **options) > 0
    return _unless(is_missing, NAT, function(_or_zero(ticks), *args, **options))


def arange(start: Any, stop: Any, step: Any, is_length: bool) -> Any:
    start, stop, step = np.int64(start), np.int64(stop), np.int64(step)
    _require(~_either(start, stop) & (step != NAT) & (step != 0))
    span = stop if is_length else subtract(stop, start)
    return start + step * np.arange(np.maximum(-(-span // step), 0))


# The rest take the dates themselves.


def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    found = np.sum(a, axis=axis, keepdims=keepdims)
    return found / (a.size // found.size)


def median(a: Any) -> Any:
    ordered = np.sort(a, axis=None)
    if np.isnat(ordered[-1]):
        return ordered[-1]
    return mean(ordered[(a.size - 1) // 2 : a.size // 2 + 1])


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis=axis, keepdims=keepdims) - np.min(a, axis=axis, keepdims=keepdims)


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0 or not -a.ndim <= axis < a.ndim:
        raise ValueError
    before = (slice(None),) * (axis % a.ndim)
    return (
        a if n == 0 else diff(a[(*before, slice(1, None))] - a[(*before, slice(-1))], n - 1, axis)
    )


def clip(a: Any, low: Any, high: Any, /) -> Any:
    if low is None or high is None:
        return np.minimum(a, high) if low is None else np.maximum(a, low)
    return np.minimum(np.maximum(a, low), high)


def array_equal(a1: Any, a2: Any) -> bool:
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


def divide_with_remainder(a: Any, b: Any, /) -> tuple[Any, Any]:
    if a.dtype.kind != "m" or b.dtype.kind != "m":
        raise TypeError
    return a // b, a % b


def contains(a: Any, item: Any, /) -> bool:
    if not isinstance(a, np.ndarray):
        raise TypeError
    return bool(np.any(a == item))
