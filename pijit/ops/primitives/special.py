"""The special functions that native code computes itself, through `special.h`.

The NumPy back end calls SciPy for those of `scipy.special`. The gamma functions of `math`, and all
their derivatives, work without SciPy.
"""

import functools
import importlib
import math
from collections.abc import Callable

import numpy as np

from pijit.ir.graph import Primitive, Value
from pijit.ir.types import Array
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.library import library

SCIPY_UFUNCS: dict[str, Primitive] = {}  # by their names in `scipy.special`

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _elementwise(name: str, numpy: Callable[..., object], c: str, *slopes: el.Slope) -> Primitive:
    return Primitive(name, el.add.infer, numpy, el.chain_rule(*slopes), c, 2 * el.LIBRARY)


def _call_scipy(name: str, *operands: Array) -> object:
    return getattr(importlib.import_module("scipy.special"), name)(*operands)


def _scipy(name: str, c: str, *slopes: el.Slope) -> Primitive:
    numpy = functools.partial(_call_scipy, name)
    SCIPY_UFUNCS[name] = _elementwise(f"special_{name}", numpy, c, *slopes)
    return SCIPY_UFUNCS[name]


def _polygamma_right(x: Array, order: int) -> Array:
    """Compute polygamma for x >= 0, by the recurrence up to where its series is accurate."""
    steps = 10 + 3 * order
    passed = sum((1 / (x + k if k else x)) ** (order + 1) for k in reversed(range(steps)))
    inverse = 1 / (x + steps)
    series = inverse / 2 + sum(
        number * math.comb(order + 2 * k - 1, order) / (2 * k) * inverse ** (2 * k)
        for k, number in enumerate(_BERNOULLI, 1)
    )
    leading = inverse**order / order if order else -np.log(x + steps)
    factor = (-1.0) ** (order + 1) * math.factorial(order)
    return np.asarray(factor * (passed + series * inverse**order + leading))


def _polygamma(x: Array, order: int) -> Array:
    wide, sign = np.asarray(x, float), (-1) ** order
    is_left = wide < 0
    with np.errstate(all="ignore"):
        found = _polygamma_right(np.where(is_left, 1 - wide, wide), order)
        if is_left.any():
            # The reflection formula's cotangent has period 1, so it is found from within (0, 1).
            left = wide[is_left]
            rising = _polygamma_right(left - np.floor(left), order)
            falling = _polygamma_right(np.ceil(left) - left, order)
            reflected = rising - sign * falling + sign * found[is_left]
            is_pole = (left == np.floor(left)) & (order > 0)
            found[is_left] = np.where(is_pole, -sign * np.inf, reflected)
        return found.astype(x.dtype)[()]


polygamma: Primitive = _elementwise(
    "polygamma",
    _polygamma,
    "pj_polygamma({0}, {order})",
    lambda x, out, order: polygamma(x, order=order + 1),
)


def digamma(x: Value) -> Value:
    return polygamma(x, order=0)


def quiet_log(x: Value) -> Value:
    """Emit a logarithm that does not warn at 0, and has a slope of 0 there."""
    is_zero = el.equal(x, 0)
    return el.where(is_zero, -math.inf, el.log(el.where(is_zero, 1, x)))


def normal_density(x: Value) -> Value:
    return el.exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi)


def _or_nan(function: Callable[[float], float], x: float) -> np.float64:
    """Call a function of `math`, and return NaN where it would raise.

    The graph is left at such a NaN, so that CPython raises the real error.
    """
    try:
        return np.float64(function(x))
    except (ValueError, OverflowError):
        return np.float64(math.nan)


_GAMMA = "tgamma({0})", lambda x, out: out * digamma(x)
_GAMMALN = "pj_gammaln({0})", lambda x, out: digamma(x)
math_gamma = _elementwise("gamma", functools.partial(_or_nan, math.gamma), *_GAMMA)
math_lgamma = _elementwise("lgamma", functools.partial(_or_nan, math.lgamma), *_GAMMALN)
gamma = _scipy("gamma", *_GAMMA)
gammaln = _scipy("gammaln", "{0} == -PJ_INFINITY ? {0} : pj_gammaln({0})", _GAMMALN[1])
beta = _scipy(
    "beta",
    "pj_beta_or_log({0}, {1}, 0)",
    lambda a, b, out: out * (digamma(a) - digamma(a + b)),
    lambda a, b, out: out * (digamma(b) - digamma(a + b)),
)
betaln = _scipy(
    "betaln",
    "pj_beta_or_log({0}, {1}, 1)",
    lambda a, b, out: digamma(a) - digamma(a + b),
    lambda a, b, out: digamma(b) - digamma(a + b),
)

expit: Primitive = _scipy("expit", "pj_expit_{t}({0})", lambda x, out: out * expit(-x))
log_expit = _scipy("log_expit", "pj_log_expit_{t}({0})", lambda x, out: expit(-x))
logit = _scipy("logit", "pj_logit_{t}({0})", lambda x, out: 1 / (x * (1 - x)))
erf = _scipy("erf", "erf{f}({0})", lambda x, out: 2 / math.sqrt(math.pi) * el.exp(-(x * x)))
erfc = _scipy("erfc", "erfc{f}({0})", lambda x, out: -2 / math.sqrt(math.pi) * el.exp(-(x * x)))
ndtr = _scipy("ndtr", "0.5 * erfc({0} * -0.7071067811865476)", lambda x, out: normal_density(x))
xlogy = _scipy(
    "xlogy",
    "pj_xlogy_{t}({0}, {1})",
    lambda x, y, out: el.log(y),
    lambda x, y, out: el.mul_zero(x, 1 / y),
)
xlog1py = _scipy(
    "xlog1py",
    "pj_xlog1py_{t}({0}, {1})",
    lambda x, y, out: el.log1p(y),
    lambda x, y, out: el.mul_zero(x, 1 / (1 + y)),
)

# `without_slope` has derivative 0, which suits a shift that cancels, as in a softmax.
without_slope = el.view("without_slope", el.identity.infer, lambda x: x, el.chain_rule(), "{0}")

# Python rounds the exact decimal value, which scaling by a power of ten does not.
round_decimal = library(
    "round_decimal",
    lambda x, digits: x._replace(equals=None),
    lambda x, digits: x.dtype.type(round(x.item(), int(digits))),
    lambda node, operand, cotangent: None,
)
