"""The functions of `scipy.special` that are native. Its other ufuncs become library calls."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.special

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axes, DTypeArg, Flag, Int, Maybe, Operand, Results
from pijit.ops.numpy.broadcasting import common_shape
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype
from pijit.ops.numpy.options import as_flag, as_length
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.statistics import any_, max_, sum_
from pijit.ops.numpy.ufuncs import call_library, call_ufunc, loop_operands
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import special
from pijit.ops.primitives.runtime import defer_unless, ensure, size_test, static_int

HIGHEST_POLYGAMMA = 100


def _native(
    ufunc: np.ufunc, emit: Callable[..., Value], *args: Operand, dtype: DTypeArg = None
) -> Results:
    if len(args) != ufunc.nin:
        raise WouldRaise(f"{ufunc.__name__}() takes {ufunc.nin} operands")
    operands = loop_operands(ufunc, *args, dtype=dtype)
    if operands[0].type.is_complex:
        return call_library(ufunc, *operands)
    return emit(*operands)


for _name, _emit in (special.SCIPY_UFUNCS | {"digamma": special.digamma}).items():
    _ufunc = getattr(scipy.special, _name)
    implements(_ufunc)(functools.partial(_native, _ufunc, _emit))


@implements(scipy.special.polygamma)
def polygamma(n: Int, x: Operand) -> Value:
    if shapes.ndim(n) or as_operand(n).dtype.kind not in "iu" or as_array(x).dtype.itemsize < 8:
        raise Unsupported("call-form", "polygamma() is compiled for one integer order, in doubles")
    order = static_int(n)
    if not 0 <= order <= HIGHEST_POLYGAMMA:
        raise Unsupported("call-form", f"polygamma() is not compiled for order {order}")
    points = el.cast(as_array(x), FLOAT)
    if order:  # unlike digamma, the others ignore the sign of a zero
        points = el.where(el.equal(points, 0), el.fabs(points), points)
    return asarray(special.polygamma(points, order=order))


@implements(scipy.special.multigammaln)
def multigammaln(a: Operand, d: Operand) -> Value:
    if as_operand(d).type.is_inexact:
        raise Unsupported("call-form", "multigammaln() is compiled for an integer dimension")
    x, count = _as_floats(as_array(a))[0], as_length(d)
    ensure(~(2 * x <= count - 1), "multigammaln() needs a > (d - 1) / 2")
    halves = el.cast(move.iota(length=count), x.dtype) / 2
    terms = special.gammaln(move.reshaped(x, (*x.shape, 1)) - halves)
    constant = el.cast(as_array(count * (count - 1)), FLOAT) * (math.log(math.pi) / 4)
    return constant + el.cast(sum_(terms, -1), FLOAT)


def _as_floats(*operands: Value) -> list[Value]:
    dtype = common_dtype(*operands, as_operand(1.0))
    if dtype.kind == "c":
        raise Unsupported("data-type", "this function of complex numbers is not compiled")
    return [el.cast(x, dtype) for x in operands]


def _peak(x: Value, axis: Axes, **options: float) -> Value:
    """Return the maximum along `axis` with no gradient, to subtract before exponentials."""
    return special.without_slope(max_(x, axis, keepdims=True, **options))


def _finite_or_zero(x: Value) -> Value:
    return el.where(el.isfinite(x), x, 0)


@implements(scipy.special.logsumexp)
def logsumexp(
    a: Operand,
    axis: Axes = None,
    b: Maybe = None,
    keepdims: Flag = False,
    return_sign: Flag = False,
) -> Value | tuple[Value, Value]:
    given = _as_floats(as_operand(a), *([] if b is None else [as_operand(b)]))
    shape = common_shape((1,), *(each.shape for each in given))
    x, *weights = (shapes.broadcast_to(each, shape) for each in given)
    if as_flag(return_sign) or isinstance(axis, tuple) or (axis is None and x.ndim > 1):
        defer_unless(size_test(x.type.size, ">=", 1), "logsumexp() is given an empty array")
    if weights:
        defer_unless(el.isfinite(given[1]), "a weight of logsumexp() is not finite")
    counted = el.where(el.equal(weights[0], 0), -math.inf, x) if weights else x
    peak = _peak(counted, axis, initial=-math.inf)
    shift = _finite_or_zero(peak)
    # Only an entry that cannot affect the sum exceeds the shift, and it must not overflow.
    gaps, limit = x - shift, math.log(np.finfo(x.dtype).max) - 1
    terms = el.exp(el.where((gaps > limit) & (gaps < math.inf), limit, gaps))
    if weights:
        terms = el.where(el.equal(weights[0], 0), _finite_or_zero(terms), terms)
        terms = el.mul_zero(weights[0], terms)
    # The largest terms are summed apart, so that the others are not lost beside a 1.
    is_peak = el.equal(counted, peak)
    leading = sum_(el.where(is_peak, terms, 0), axis, keepdims=keepdims)
    rest = sum_(el.where(is_peak, 0, terms), axis, keepdims=keepdims)
    total, excess = leading + rest, leading - 1 + rest
    is_near, far = el.fabs(excess) < 0.5, special.quiet_log(el.fabs(total))
    size = el.where(is_near, el.log1p(el.where(is_near, excess, 0)), far)
    size = size + move.reshaped(shift, size.shape)
    if weights:  # where the result is not finite, SciPy takes the sum as it is written
        is_void = el.equal(weights[0], 0) & ~(x <= math.log(np.finfo(x.dtype).max))
        is_lost = any_(is_void, axis, keepdims=keepdims) & ~el.isfinite(size)
        defer_unless(~is_lost, "SciPy's versions differ on an infinity that has no weight")
        size, total = el.where(is_lost, math.nan, size), el.where(is_lost, math.nan, total)
    if as_flag(return_sign):
        return size, el.sign(total)
    return el.where(total < 0, math.nan, size) if weights else size


@implements(scipy.special.softmax)
def softmax(x: Operand, axis: Axes = None) -> Value:
    scores = as_array(x)
    terms = call_ufunc(np.exp, scores - _peak(scores, axis))
    return terms / sum_(terms, axis, keepdims=True)


@implements(scipy.special.log_softmax)
def log_softmax(x: Operand, axis: Axes = None) -> Value:
    scores = as_array(x)
    gaps = scores - _finite_or_zero(_peak(scores, axis))
    total = sum_(call_ufunc(np.exp, gaps), axis, keepdims=True)
    return call_ufunc(np.subtract, gaps, special.quiet_log(total))
