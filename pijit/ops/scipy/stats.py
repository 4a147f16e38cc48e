"""Densities and distribution functions of `scipy.stats`, in double precision as there.

Outside its support a formula is given harmless arguments, so that it neither warns nor puts a NaN
into the gradient.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import product
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy import linalg, shapes
from pijit.ops.numpy.arguments import Flag, Maybe, Operand
from pijit.ops.numpy.broadcasting import broadcast_together, conformed
from pijit.ops.numpy.creation import eye
from pijit.ops.numpy.operands import as_array, with_kind
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.registry import followed_by, implements
from pijit.ops.numpy.statistics import sum_
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import ordering, special
from pijit.ops.primitives.library import results
from pijit.ops.primitives.linalg import cholesky
from pijit.ops.primitives.runtime import defer_unless, ensure, require
from pijit.ops.primitives.ufunc_calls import (
    beta_log_density,
    gamma_log_density,
    scipy_special,
    student_log_density,
)

Formula = Callable[..., Value]  # takes the shape parameters, and then the standardised point
LOG_TWO_PI = math.log(2 * math.pi)
SMALLEST_EIGENVALUE = 1.001e6 * sys.float_info.epsilon  # SciPy's, and a margin for rounding


class Family(NamedTuple):
    parameters: tuple[str, ...]  # all positive
    support: tuple[float, float]
    logpdf: Formula
    cdf: Formula
    sf: Formula
    logcdf: Formula | None = None
    logsf: Formula | None = None


def _special(name: str) -> Formula:
    return functools.partial(scipy_special, name)


_FAMILIES = {
    "norm": Family(
        (),
        (-math.inf, math.inf),
        lambda x: -0.5 * (x * x + LOG_TWO_PI),
        special.ndtr,
        lambda x: special.ndtr(-x),
        _special("log_ndtr"),
        lambda x: scipy_special("log_ndtr", -x),
    ),
    "t": Family(
        ("df",),
        (-math.inf, math.inf),
        student_log_density,
        _special("stdtr"),
        lambda df, x: scipy_special("stdtr", df, -x),
    ),
    "gamma": Family(
        ("a",), (0, math.inf), gamma_log_density, _special("gammainc"), _special("gammaincc")
    ),
    "chi2": Family(
        ("df",),
        (0, math.inf),
        lambda df, x: gamma_log_density(df / 2, x / 2) - math.log(2),
        lambda df, x: scipy_special("gammainc", df / 2, x / 2),
        lambda df, x: scipy_special("gammaincc", df / 2, x / 2),
    ),
    "beta": Family(("a", "b"), (0, 1), beta_log_density, _special("betainc"), _special("betaincc")),
}


def _double(thing: object) -> Value:
    return el.cast(as_array(thing), FLOAT)


def _bound(
    names: tuple[str, ...], args: tuple[Operand, ...], kwargs: dict[str, Operand]
) -> list[Value]:
    given = dict(zip(names, args, strict=False))
    known = {"loc": 0.0, "scale": 1.0} | given | kwargs
    is_extra = len(args) > len(names) or not set(kwargs) <= set(names) - set(given)
    if is_extra or not set(names) <= set(known):
        raise WouldRaise(f"the arguments are {', '.join(names)}")
    return broadcast_together(*(_double(known[name]) for name in names))


def _continuous(family: Family, method: str, /, *args: Operand, **kwargs: Operand) -> Value:
    x, *parameters, loc, scale = _bound(("x", *family.parameters, "loc", "scale"), args, kwargs)
    is_valid = functools.reduce(operator.and_, (each > 0 for each in (*parameters, scale)))
    *parameters, scale = (el.where(each > 0, each, 1) for each in (*parameters, scale))
    z, (low, high) = (x - loc) / scale, family.support
    is_density, is_log = method.endswith("pdf"), method.startswith("log")
    is_below, is_above = (z < low, z > high) if is_density else (z <= low, z >= high)
    point = el.where(is_below | is_above, 0.5, z)
    if is_density:
        logarithm = family.logpdf(*parameters, point)
        found = logarithm - el.log(scale) if is_log else el.exp(logarithm) / scale
    elif formula := getattr(family, method):
        found = formula(*parameters, point)
    else:
        found = _log_tail(family, method, *parameters, point)
    never, always = (-math.inf, 0) if is_log else (0, 1)
    found = el.where(is_below, always if method.endswith("sf") else never, found)
    found = el.where(is_above, always if method.endswith("cdf") else never, found)
    return el.where(is_valid, found, math.nan)


def _log_tail(family: Family, method: str, *operands: Value) -> Value:
    """Return `logcdf` or `logsf`. For accuracy, a probability near 1 is found as 1 - the other."""
    own, other = family.cdf(*operands), family.sf(*operands)
    own, other = (own, other) if method == "logcdf" else (other, own)
    is_large = own > 0.5
    return el.where(is_large, el.log1p(-el.where(is_large, other, 0)), special.quiet_log(own))


for _name, _family in _FAMILIES.items():
    for _method in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
        _target = getattr(getattr(scipy.stats, _name), _method)
        implements(_target)(functools.partial(_continuous, _family, _method))


# Each takes the shape parameters, and then a probability.
_QUANTILES: dict[str, Formula] = {
    "norm": _special("ndtri"),
    "t": _special("stdtrit"),
    "gamma": _special("gammaincinv"),
    "chi2": lambda df, q: 2 * scipy_special("gammaincinv", df / 2, q),
    "beta": _special("betaincinv"),
}


def _quantile(name: str, /, *args: Operand, **kwargs: Operand) -> Value:
    family = _FAMILIES[name]
    q, *parameters, loc, scale = _bound(("q", *family.parameters, "loc", "scale"), args, kwargs)
    is_valid = functools.reduce(operator.and_, (each > 0 for each in (*parameters, scale)))
    found = _QUANTILES[name](*parameters, el.where((q > 0) & (q < 1), q, 0.5))
    low, high = family.support
    found = el.where(el.equal(q, 0), low, el.where(el.equal(q, 1), high, found))
    return el.where(is_valid & (q >= 0) & (q <= 1), found * scale + loc, math.nan)


for _name in _QUANTILES:
    implements(getattr(scipy.stats, _name).ppf)(functools.partial(_quantile, _name))


@implements(scipy.stats.rankdata)
def rankdata(a: Operand, method: str = "average") -> Value:
    x = shapes.ravel(a)
    if method not in ("average", "min", "max") or x.type.is_complex:
        raise Unsupported("call-form", "rankdata() is compiled for 'average', 'min' and 'max'")
    ensure(el.equal(x, x), "a NaN is ranked")
    ranked = ordering.sort(x, axis=0, algorithm=None)
    low, high = (ordering.searchsorted(ranked, x, side=side) for side in ("left", "right"))
    ranks = {"min": 2 * low + 2, "max": 2 * high, "average": low + 1 + high}[method]
    return el.cast(
        el.cast(ranks, FLOAT) / 2, scipy.stats.rankdata(np.ones(1, x.dtype), method).dtype
    )


def _poisson(method: str, /, *args: Operand, **kwargs: Operand) -> Value:
    given, mu, loc = _bound(("k", "mu", "loc"), args, kwargs)
    k, is_valid = given - loc, mu >= 0
    is_outside = (k < 0) | el.isinf(k) if method in ("cdf", "sf") else k < 0
    count, mu = el.floor(el.where(is_outside, 0, k)), el.where(is_valid, mu, 1)
    if method in ("cdf", "sf"):
        found = scipy_special("gammaincc" if method == "cdf" else "gammainc", count + 1, mu)
        found = el.where(is_outside, el.cast(k > 0 if method == "cdf" else k < 0, FLOAT), found)
    else:
        found = special.xlogy(count, mu) - special.gammaln(count + 1) - mu
        found = el.where(is_outside | (count < k), -math.inf, found)
        found = el.exp(found) if method == "pmf" else found
    return el.where(is_valid, found, math.nan)


for _method in ("pmf", "logpmf", "cdf", "sf"):
    implements(getattr(scipy.stats.poisson, _method))(functools.partial(_poisson, _method))


def _squeezed(x: Value) -> Value:
    return with_kind(shapes.squeeze(x), Kind.SCALAR)


def _defer_if_nearly_singular(cov: Value) -> None:
    """Leave a covariance to SciPy if an eigenvalue may be small enough for it to refuse."""
    least = linalg.one_norms(mat.hermitian_of(cov)) * SMALLEST_EIGENVALUE
    _, is_definite = results(cholesky, special.without_slope(mat.on_diagonal(cov - least, cov)))
    defer_unless(is_definite, "the covariance may be nearly singular")


@implements(scipy.stats.multivariate_normal.logpdf)
def normal_logpdf(
    x: Operand, mean: Maybe = None, cov: Maybe = 1, allow_singular: Flag = False
) -> Value:
    if as_flag(allow_singular):
        raise Unsupported("call-form", "a singular covariance is not compiled")
    points, spread = _double(x), _double(1 if cov is None else cov)
    if mean is None:
        centre = move.filled(0, FLOAT, spread.shape[:1] if spread.ndim == 2 else (1,))
    else:
        centre = _double(mean)
    size = centre.type.size
    is_univariate = current().decide(size, "==", 1)
    if is_univariate is None:
        raise Unsupported("run-time-value", "the number of dimensions depends on the data")
    if is_univariate:
        centre, spread = shapes.reshape(centre, 1), shapes.reshape(spread, (1, 1))
    centre = conformed(centre, (size,))
    if spread.ndim < 2:
        spread = eye(size) * (conformed(spread, (size,)) if spread.shape else spread)
    spread = conformed(spread, (size, size))
    ensure(el.isfinite(spread), "the covariance is not finite")
    require(size, ">=", 1, "a distribution has no dimensions")
    _defer_if_nearly_singular(spread)
    if points.ndim < 2:
        points = shapes.reshape(points, (-1, 1) if is_univariate else (1, -1))
    deviations = shapes.broadcast_to(points, (*points.shape[:-1], size)) - centre
    rows = move.reshaped(deviations, (product(points.shape[:-1]), size))
    factor = linalg.cholesky(spread)
    distances = sum_(el.square(linalg.solve(factor, shapes.transpose(rows))), 0)
    defer_unless(el.isfinite(distances), "a point or the mean is not finite")
    normaliser = sum_(el.log(shapes.diagonal(factor)) + LOG_TWO_PI / 2)
    return _squeezed(move.reshaped(-0.5 * distances - normaliser, points.shape[:-1]))


@implements(scipy.stats.dirichlet.logpdf)
def dirichlet_logpdf(x: Operand, alpha: Operand) -> Value:
    points, weights = _double(x), _double(alpha)
    if weights.ndim != 1 or points.ndim not in (1, 2):
        raise WouldRaise("the parameters are a vector, and the points a vector or a matrix")
    (count,) = weights.shape
    if current().decide(points.shape[0], "==", count - 1):
        points = move.concatenate(points, 1 - sum_(points, 0, keepdims=True), axis=0)
    points = conformed(points, (count, *points.shape[1:]))
    powers = move.reshaped(weights - 1, (count, *[1] * (points.ndim - 1)))
    require(points.type.size, ">=", 1, "there are no points")
    ensure(weights > 0, "the parameters must be positive")
    ensure(el.where(powers < 0, points > 0, points >= 0) & (points <= 1), "a point is out of range")
    ensure(el.fabs(sum_(points, 0) - 1) <= 1e-9, "a point is off the simplex")
    normaliser = sum_(special.gammaln(weights)) - special.gammaln(sum_(weights))
    return _squeezed(sum_(special.xlogy(powers, points), 0) - normaliser)


implements(scipy.stats.multivariate_normal.pdf)(followed_by(el.exp, normal_logpdf))
implements(scipy.stats.dirichlet.pdf)(followed_by(el.exp, dirichlet_logpdf))
