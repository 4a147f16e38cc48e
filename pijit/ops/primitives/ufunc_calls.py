"""Defines a primitive that calls any other ufunc, such as `scipy.special.jv`, and known slopes.

A node names its ufunc, so that a worker can differentiate it without importing the library.
"""

import importlib
import math
import sys
from collections.abc import Callable

import numpy as np

from pijit.ir.graph import Contribution, Node, Value
from pijit.ir.types import Array, DType, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import special
from pijit.ops.primitives.library import library, missing

Slope = Callable[..., Value] | None  # takes the operands and the result; None if it is not known

_HOMES = ("numpy", "scipy.special")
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


def gamma_log_density(a: Value, x: Value) -> Value:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def beta_log_density(a: Value, b: Value, x: Value) -> Value:
    return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)


def student_log_density(df: Value, x: Value) -> Value:
    is_normal = el.isinf(df)
    df = el.where(is_normal, 1, df)
    constant = special.betaln(df / 2, 0.5) + 0.5 * el.log(df)
    tail = (df + 1) / 2 * el.log1p(x * x / df)
    return -el.where(is_normal, 0.5 * (x * x + math.log(2 * math.pi)), constant + tail)


_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_SPECIAL: dict[str, tuple[Slope, ...]] = {
    "log_ndtr": (_inverse_mills,),
    "ndtri": (lambda p, out: 1 / special.normal_density(out),),
    "erfinv": (lambda y, out: _HALF_ROOT_PI * el.exp(out * out),),
    "erfcinv": (lambda y, out: -_HALF_ROOT_PI * el.exp(out * out),),
    "erfcx": (_erfcx_slope,),
    "rgamma": (_rgamma_slope,),
    "gammainc": (None, lambda a, x, out: el.exp(gamma_log_density(a, x))),
    "gammaincc": (None, lambda a, x, out: -el.exp(gamma_log_density(a, x))),
    "betainc": (None, None, lambda a, b, x, out: el.exp(beta_log_density(a, b, x))),
    "betaincc": (None, None, lambda a, b, x, out: -el.exp(beta_log_density(a, b, x))),
    "stdtr": (None, lambda df, x, out: el.exp(student_log_density(df, x))),
    "stdtrit": (None, lambda df, q, out: el.exp(-student_log_density(df, out))),
    "gammaincinv": (None, lambda a, q, out: el.exp(-gamma_log_density(a, out))),
    "betaincinv": (None, None, lambda a, b, q, out: el.exp(-beta_log_density(a, b, out))),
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
SLOPES = {f"scipy.special.{name}": slopes for name, slopes in _SPECIAL.items()}
