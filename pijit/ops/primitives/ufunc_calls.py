"""Defines a primitive that calls any other ufunc, such as `scipy.special.jv`, and known slopes.

A node names its ufunc, so that a worker can differentiate it without importing the library.
"""

import functools
import importlib
import math
import operator
import sys
from collections.abc import Callable

import numpy as np

from pijit.ir.graph import Contribution, Node, Value
from pijit.ir.types import FLOAT, Array, DType, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import special
from pijit.ops.primitives.incomplete import (
    beta_log_density,
    beta_slope,
    gamma_log_density,
    gamma_slope,
    student_log_density,
    student_slope,
)
from pijit.ops.primitives.library import library, missing

Slope = Callable[..., Value] | None  # takes the operands and the result; None if it is not known

_HOMES = ("numpy", "scipy.special", "scipy.special._ufuncs")
_HOMELESS: dict[str, np.ufunc] = {}


def full_name(ufunc: np.ufunc) -> str:
    for home in _HOMES:
        if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
            return f"{home}.{ufunc.__name__}"
    name = ufunc.__name__
    while _HOMELESS.setdefault(name, ufunc) is not ufunc:
        name += "'"
    return name


def _call(*operands: Array, name: str, dtypes: tuple[DType, ...]) -> object:
    home, _, short = name.rpartition(".")
    ufunc = _HOMELESS.get(name) or getattr(importlib.import_module(home), short)
    return ufunc(*operands, signature=(*(x.dtype for x in operands), *dtypes))


def _types(*operands: Type, name: str, dtypes: tuple[DType, ...]) -> tuple[Type, ...]:
    shape = el.broadcast_shape(*(x.shape for x in operands))
    return tuple(computed(dtype, shape) for dtype in dtypes)


def _vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
    slopes = SLOPES.get(node.attributes["name"])
    slope = slopes[operand] if slopes else None
    if slope is None or node.output.type.is_complex:
        return missing(node, operand, cotangent)
    operands = (el.cast(x, node.output.dtype) for x in node.inputs)
    return el.scale(cotangent, slope(*operands, node.output))


ufunc_call = library("ufunc_call", _types, _call, _vjp)


def _call_distribution(*operands: Array, name: str) -> object:
    method = operator.attrgetter(name)(importlib.import_module("scipy.stats"))
    return np.asarray(method(*operands), FLOAT)[()]


# It calls a method of `scipy.stats`, like "rice.ppf", on a point and the shape parameters.
distribution_call = library(
    "distribution_call",
    lambda *operands, name: _types(*operands, name=name, dtypes=(FLOAT,)),
    _call_distribution,
)


def scipy_special(name: str, *operands: Value) -> Value:
    """Call the ufunc `scipy.special.<name>` on operands of one float dtype."""
    return ufunc_call(*operands, name=f"scipy.special.{name}", dtypes=(operands[0].dtype,))


def _bessel(name: str, order: int, x: Value) -> Value:
    return scipy_special(name, el.constant(order, x), x)


def _by_neighbours(name: str, below: float, above: float) -> Callable[..., Value]:
    """Make the slope of the Bessel function `name`, as a weighted sum of its adjacent orders."""

    def slope(order: Value, x: Value, out: Value) -> Value:
        return below * scipy_special(name, order - 1, x) + above * scipy_special(name, order + 1, x)

    return slope


def _scaled_i(order: Value, x: Value, out: Value) -> Value:
    return _by_neighbours("ive", 0.5, 0.5)(order, x, out) - el.sign(x) * out


def _scaled_k(order: Value, x: Value, out: Value) -> Value:
    return _by_neighbours("kve", -0.5, -0.5)(order, x, out) + out


def _inverse_mills(x: Value, out: Value) -> Value:
    """Return the slope of `log_ndtr`: the normal density over its distribution function.

    For very negative x both underflow, so their common factor is cancelled there.
    """
    is_left = x < 0
    scaled = scipy_special("erfcx", el.where(is_left, x, 0) * -math.sqrt(0.5))
    right = el.where(is_left, 0, x)
    usual = special.normal_density(right) / special.ndtr(right)
    return el.where(is_left, math.sqrt(2 / math.pi) / scaled, usual)


def _erfcx_slope(x: Value, out: Value) -> Value:
    """Return 2 x erfcx(x) - 2 / sqrt(pi), by a continued fraction where those terms cancel."""
    is_far = x > 8
    far = el.where(is_far, x, 8)
    fraction = far
    for depth in range(16, 1, -1):
        fraction = far + depth / 2 / fraction
    return el.where(is_far, -out / fraction, 2 * x * out - 2 / math.sqrt(math.pi))


def _rgamma_slope(x: Value, out: Value) -> Value:
    """Return the slope of 1 / gamma(x).

    Below 0.5 the form gamma(1 - x) sin(pi x) / pi is used, which avoids 0 times infinity.
    """
    is_left = x < 0.5
    mirrored, angle = el.where(is_left, 1 - x, x), math.pi * x
    psi = special.digamma(mirrored)
    left = special.gamma(mirrored) * (el.cos(angle) - psi * el.sin(angle) / math.pi)
    return el.where(is_left, left, -out * psi)


def _with_relatives(names: str, *slopes: Callable[..., Value]) -> dict[str, tuple[Slope, ...]]:
    """Derive from a distribution function's slopes those of its complement and of their inverses.

    `names` are those four ufuncs, with a dash for none. A slope takes the operands, in doubles.
    """

    def derived(number: int, is_upper: bool, is_inverse: bool, *operands: Value) -> Value:
        *shapes, x, out = (el.cast(each, FLOAT) for each in operands)
        if not is_inverse:
            found = slopes[number](*shapes, x) * (-1 if is_upper else 1)
        elif number < len(shapes):
            found = -slopes[number](*shapes, out) / slopes[-1](*shapes, out)
        else:
            found = (-1 if is_upper else 1) / slopes[-1](*shapes, out)
        return el.cast(found, operands[0].dtype)

    return {
        name: tuple(functools.partial(derived, n, k % 2 == 1, k > 1) for n in range(len(slopes)))
        for k, name in enumerate(names.split())
        if name != "-"
    }


def _gamma_density(a: Value, x: Value) -> Value:
    return el.exp(gamma_log_density(a, x))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return el.exp(beta_log_density(a, b, x))


def _f_logit(n: Value, m: Value, x: Value) -> Value:
    return el.log(n / m) + special.quiet_log(x)


def _f_density(n: Value, m: Value, x: Value) -> Value:
    powers = special.xlogy(n / 2 - 1, x) - special.xlog1py((n + m) / 2, n * x / m)
    return el.exp(powers + n / 2 * el.log(n / m) - special.betaln(n / 2, m / 2))


def _f_slope(own: Value, other: Value, logit: Value) -> Value:
    """Return the slope of `betainc(own / 2, other / 2, expit(logit))`, if `logit` has log(own)."""
    a, b = own / 2, other / 2
    powers = a * special.log_expit(logit) + b * special.log_expit(-logit)
    return beta_slope(a, b, logit) / 2 + el.exp(powers - special.betaln(a, b)) / own


def _binomial_step(k: Value, n: Value, p: Value) -> Value:
    """Return minus the slope in `p` of the chance of at most k successes in n trials."""
    is_inside = (k >= 0) & (k < n)
    count, trials = el.where(is_inside, k, 0), el.where(is_inside, n - 1, 0)
    return el.where(is_inside, n * scipy_special("_ufuncs._binom_pmf", count, trials, p), 0)


def _waiting_step(k: Value, n: Value, p: Value) -> Value:
    """Return the slope in `p` of the chance of at most k failures before n successes."""
    return el.where(k >= 0, _beta_density(n, el.where(k >= 0, k + 1, 1), p), 0)


def _waiting_slope(k: Value, n: Value, p: Value) -> Value:
    """Return the slope of that chance in `n`."""
    return beta_slope(n, k + 1, special.logit(p))


def _poisson_mass(k: Value, mean: Value) -> Value:
    return _gamma_density(el.floor(k) + 1, mean)


def _noncentral(x: Value, df: Value, nc: Value) -> Value:
    """Return the density of the noncentral chi-squared distribution."""
    return scipy_special("_ufuncs._ncx2_pdf", x, df, nc)


def _digamma_rise(x: Value, step: Value) -> Value:
    return special.digamma(x + step) - special.digamma(x)


_DISTRIBUTIONS: dict[str, tuple[Slope, ...]] = {
    **_with_relatives("gammainc gammaincc gammaincinv gammainccinv", gamma_slope, _gamma_density),
    **_with_relatives(
        "chdtr chdtrc - chdtri",
        lambda df, x: gamma_slope(df / 2, x / 2) / 2,
        lambda df, x: _gamma_density(df / 2, x / 2) / 2,
    ),
    **_with_relatives(
        "betainc betaincc betaincinv betainccinv",
        lambda a, b, x: beta_slope(a, b, special.logit(x)),
        lambda a, b, x: -beta_slope(b, a, -special.logit(x)),
        _beta_density,
    ),
    **_with_relatives(
        "fdtr fdtrc fdtri",
        lambda n, m, x: _f_slope(n, m, _f_logit(n, m, x)),
        lambda n, m, x: -_f_slope(m, n, -_f_logit(n, m, x)),
        _f_density,
    ),
    **_with_relatives(
        "stdtr - stdtrit", student_slope, lambda df, x: el.exp(student_log_density(df, x))
    ),
    "pdtr": (None, lambda k, mean, out: -_poisson_mass(k, mean)),
    "pdtrc": (None, lambda k, mean, out: _poisson_mass(k, mean)),
    "chndtr": (
        lambda x, df, nc, out: _noncentral(x, df, nc),
        None,
        lambda x, df, nc, out: -_noncentral(x, df + 2, nc),
    ),
    "chndtrix": (
        lambda q, df, nc, out: 1 / _noncentral(out, df, nc),
        None,
        lambda q, df, nc, out: _noncentral(out, df + 2, nc) / _noncentral(out, df, nc),
    ),
    "_ufuncs._ncx2_pdf": (
        lambda x, df, nc, out: ((df - 2 - x) * out + nc * _noncentral(x, df + 2, nc)) / (2 * x),
        None,
        lambda x, df, nc, out: (_noncentral(x, df + 2, nc) - out) / 2,
    ),
    "_ufuncs._binom_pmf": (
        *(None, None),
        lambda k, n, p, out: _binomial_step(k - 1, n, p) - _binomial_step(k, n, p),
    ),
    "_ufuncs._binom_cdf": (None, None, lambda k, n, p, out: -_binomial_step(k, n, p)),
    "_ufuncs._binom_sf": (None, None, lambda k, n, p, out: _binomial_step(k, n, p)),
    "_ufuncs._nbinom_pmf": (
        None,
        lambda k, n, p, out: out * (_digamma_rise(n, k) + el.log(p)),
        lambda k, n, p, out: _waiting_step(k, n, p) - _waiting_step(k - 1, n, p),
    ),
    "_ufuncs._nbinom_cdf": (
        None,
        lambda k, n, p, out: _waiting_slope(k, n, p),
        lambda k, n, p, out: _waiting_step(k, n, p),
    ),
    "_ufuncs._nbinom_sf": (
        None,
        lambda k, n, p, out: -_waiting_slope(k, n, p),
        lambda k, n, p, out: -_waiting_step(k, n, p),
    ),
}
_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_SPECIAL: dict[str, tuple[Slope, ...]] = {
    "log_ndtr": (_inverse_mills,),
    "ndtri": (lambda p, out: 1 / special.normal_density(out),),
    "erfinv": (lambda y, out: _HALF_ROOT_PI * el.exp(out * out),),
    "erfcinv": (lambda y, out: -_HALF_ROOT_PI * el.exp(out * out),),
    "erfcx": (_erfcx_slope,),
    "rgamma": (_rgamma_slope,),
    "cosm1": (lambda x, out: -el.sin(x),),
    "poch": (
        lambda x, m, out: out * _digamma_rise(x, m),
        lambda x, m, out: out * special.digamma(x + m),
    ),
    "expm1": (lambda x, out: el.exp(x),),
    "log1p": (lambda x, out: 1 / (1 + x),),
    "jv": (None, _by_neighbours("jv", 0.5, -0.5)),
    "yv": (None, _by_neighbours("yv", 0.5, -0.5)),
    "yn": (None, _by_neighbours("yv", 0.5, -0.5)),
    "iv": (None, _by_neighbours("iv", 0.5, 0.5)),
    "kv": (None, _by_neighbours("kv", -0.5, -0.5)),
    "kn": (None, _by_neighbours("kv", -0.5, -0.5)),
    "ive": (None, _scaled_i),
    "kve": (None, _scaled_k),
    "j0": (lambda x, out: -scipy_special("j1", x),),
    "y0": (lambda x, out: -scipy_special("y1", x),),
    "i0": (lambda x, out: scipy_special("i1", x),),
    "k0": (lambda x, out: -scipy_special("k1", x),),
    "j1": (lambda x, out: 0.5 * (scipy_special("j0", x) - _bessel("jv", 2, x)),),
    "y1": (lambda x, out: scipy_special("y0", x) - out / x,),
    "i1": (lambda x, out: 0.5 * (scipy_special("i0", x) + _bessel("iv", 2, x)),),
    "k1": (lambda x, out: -scipy_special("k0", x) - out / x,),
    "i0e": (lambda x, out: scipy_special("i1e", x) - el.sign(x) * out,),
    "i1e": (lambda x, out: _scaled_i(el.constant(1, x), x, out),),
    "k0e": (lambda x, out: out - scipy_special("k1e", x),),
    "k1e": (lambda x, out: out - scipy_special("k0e", x) - out / x,),
}
SLOPES = {f"scipy.special.{name}": slopes for name, slopes in (_SPECIAL | _DISTRIBUTIONS).items()}
SLOPES["numpy.ldexp"] = (lambda x, exponent, out: el.exp2(exponent),)
