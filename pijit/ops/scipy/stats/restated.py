"""The formulas of distributions that take the place of SciPy's, by family and method.

SciPy's own are compiled, or single out a value of a parameter and so lose the slope there. Each
takes the standardised point, which lies within the support, and then the shape parameters.
"""

import functools
import math
from collections.abc import Callable, Sequence

from pijit.ir.graph import Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import special
from pijit.ops.primitives.incomplete import beta_log_density, student_log_density
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.tripwires import anywhere, only_if
from pijit.ops.primitives.ufunc_calls import distribution_call, scipy_special

Formula = Callable[..., Value]

LOG_TWO_PI = math.log(2 * math.pi)
SERIES_BELOW = 0.01
LOSSY_BELOW = 1e-4  # a difference that is this share of its terms has lost four digits


def _over_shape(whole: Formula, series: Sequence[float], c: Value, x: Value) -> Value:
    """Return `whole(c * x) / c`, which is x times a series in `c * x`, and so smooth at c = 0."""
    u = el.mul_zero(c, x)
    is_small = (u > -SERIES_BELOW) & (u < SERIES_BELOW)
    small, total = el.where(is_small, u, 0), el.constant(series[-1], x)
    for term in reversed(series[:-1]):
        total = total * small + term
    return el.where(is_small, x * total, whole(u) / el.where(is_small, 1, c))


def _quiet_log1p(u: Value) -> Value:
    return el.where(u <= -1, -math.inf, el.log1p(el.where(u <= -1, 0, u)))


_log1p_over = functools.partial(_over_shape, _quiet_log1p, [(-1) ** k / (k + 1) for k in range(9)])
_expm1_over = functools.partial(_over_shape, el.expm1, [1 / math.factorial(k) for k in range(1, 9)])


def _extreme_logpdf(x: Value, c: Value) -> Value:
    w = _log1p_over(c, -x)
    is_end = el.isinf(w)
    w = el.where(is_end, 0, w)
    at_end = el.where(el.equal(c, 1) & el.equal(x, 1), el.constant(0, x), -math.inf)
    return el.where(is_end, at_end, (1 - c) * w - el.exp(w))


def _normal_logpdf(x: Value) -> Value:
    return -0.5 * (x * x + LOG_TWO_PI)


def _is_narrow(a: Value, b: Value, change: float = LOSSY_BELOW) -> Value:
    """Return where the normal's distribution function changes by less than about this share."""
    return b - a < change / el.maximum(el.minimum(el.fabs(a), el.fabs(b)), 1)


def _normal_log_mass(a: Value, b: Value) -> Value:
    """Return the logarithm of the standard normal's mass from `a` to `b`, also far out."""
    is_narrow = _is_narrow(a, b, SERIES_BELOW)
    start, stop = el.where(is_narrow, a, 0), el.where(is_narrow, b, 1)
    middle, width = (start + stop) / 2, stop - start
    square, rise = el.square(width), el.square(middle * width)
    series = (rise - square) / 24 + (rise * (rise - 6 * square) + 3 * square * square) / 1920
    narrow = special.quiet_log(width) + _normal_logpdf(middle) + el.log1p(series)
    low, high = el.where(a > 0, -b, a), el.where(a > 0, -a, b)
    low, high = el.where(is_narrow, -1, low), el.where(is_narrow, 1, high)
    is_central = high > 0
    outside = el.where(is_central, special.ndtr(low) + special.ndtr(-high), 0)
    small, large = (scipy_special("log_ndtr", each) for each in (low, high))
    ratio = el.where(is_central, -1, small - large)
    wide = el.where(is_central, _quiet_log1p(-outside), large + special.quiet_log(-el.expm1(ratio)))
    return el.where(is_narrow, narrow, wide)


def _truncated(method: str, x: Value, a: Value, b: Value) -> Value:
    """Return a method of `truncnorm`. Where SciPy loses digits, the value is its own."""
    whole, is_lossy = _normal_log_mass(a, b), _is_narrow(a, b)
    if method.endswith("pdf"):
        found = _normal_logpdf(x) - whole
    else:
        below, above = _normal_log_mass(a, x) - whole, _normal_log_mass(x, b) - whole
        own, other = (below, above) if method.endswith("cdf") else (above, below)
        found = el.where(own > -0.1, _quiet_log1p(-el.exp(other)), own)
        is_lossy = is_lossy | _is_narrow(a, x) | _is_narrow(x, b) | el.isnan(found)
    found = found if method.startswith("log") else el.exp(found)

    def by_scipy() -> list[Value]:
        given = el.where(is_lossy, x, math.nan), a, b  # it spends no time on a NaN
        return [distribution_call(*map(stop_gradient, given), name=f"truncnorm.{method}")]

    (scipys,) = only_if(anywhere(is_lossy), by_scipy)
    moving = el.where(el.isfinite(found), found, 0)
    return el.where(is_lossy, scipys + (moving - stop_gradient(moving)), found)


FORMULAS: dict[tuple[str, str], Formula] = {
    ("t", "logpdf"): lambda x, df: student_log_density(df, x),
    ("t", "pdf"): lambda x, df: el.exp(student_log_density(df, x)),
    ("beta", "pdf"): lambda x, a, b: el.exp(beta_log_density(a, b, x)),
    ("beta", "ppf"): lambda q, a, b: scipy_special("betaincinv", a, b, q),
    # SciPy's power of -1 is a division here, as the last bit of it decides a quantile near 1.
    ("fisk", "ppf"): lambda q, c: el.power(1 / q - 1, -1 / c),
    ("genextreme", "logpdf"): _extreme_logpdf,
    ("genextreme", "logcdf"): lambda x, c: -el.exp(_log1p_over(c, -x)),
    ("genextreme", "ppf"): lambda q, c: -_expm1_over(c, el.log(-el.log(q))),
    ("genextreme", "isf"): lambda q, c: -_expm1_over(c, el.log(-el.log1p(-q))),
    ("genpareto", "logpdf"): lambda x, c: -el.mul_zero(1 + c, _log1p_over(c, x)),
    ("genpareto", "logsf"): lambda x, c: -_log1p_over(c, x),
    ("genpareto", "sf"): lambda x, c: el.exp(-_log1p_over(c, x)),
    ("genpareto", "cdf"): lambda x, c: -el.expm1(-_log1p_over(c, x)),
    ("genpareto", "ppf"): lambda q, c: _expm1_over(c, -el.log1p(-q)),
    ("genpareto", "isf"): lambda q, c: _expm1_over(c, -el.log(q)),
    ("skewnorm", "pdf"): lambda x, a: (
        2 * special.normal_density(x) * special.ndtr(el.mul_zero(a, x))
    ),
    ("skewnorm", "logpdf"): lambda x, a: (
        math.log(2) + _normal_logpdf(x) + scipy_special("log_ndtr", el.mul_zero(a, x))
    ),
    **{
        ("truncnorm", method): functools.partial(_truncated, method)
        for method in "pdf logpdf cdf logcdf sf logsf".split()
    },
}

BY_TAILS = {"nbinom"}  # their `logcdf` and `logsf` are found from `cdf` and `sf`

# For a family whose distribution function only SciPy can compute, its slope in each shape.
CDF_SLOPES: dict[str, tuple[Formula, ...]] = {
    "skewnorm": (lambda x, a: el.exp(-0.5 * x * x * (1 + a * a)) / (-math.pi * (1 + a * a)),)
}
