"""Elementwise functions that are compositions of the primitives."""

import math

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.graph import Scalar, Value
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy.arguments import Flag, Maybe, Operand
from pijit.ops.numpy.broadcasting import aligned, broadcast_together, conformed
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, with_kind
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.scalars import to_float
from pijit.ops.numpy.ufuncs import call_ufunc, loop_operands
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import ensure

_SINC_SERIES_BELOW = 0.25


@implements(np.sinc)
def sinc(x: Operand) -> Value:
    # A series serves near zero, since the derivatives of the quotient cancel there.
    angle = call_ufunc(np.multiply, as_array(x), math.pi)
    is_small = call_ufunc(np.absolute, angle) < _SINC_SERIES_BELOW
    large, square = el.where(is_small, 1, angle), el.square(el.where(is_small, angle, 0))
    series = el.constant(1, angle)
    for power in range(14, 0, -2):
        series = 1 - series * square * (1 / (power * (power + 1)))
    return el.where(is_small, series, el.sin(large) / large)


@implements(np.logaddexp2)
def logaddexp2(x1: Operand, x2: Operand, /) -> Value:
    x, y = loop_operands(np.logaddexp2, x1, x2)
    high, low = el.where(x > y, x, y), el.where(x > y, y, x)
    has_no_gap = el.isinf(x) & el.equal(x, y)
    gap = el.where(has_no_gap, 0, low) - el.where(has_no_gap, 0, high)
    return high + el.log1p(el.exp2(gap)) / math.log(2)


@implements(np.heaviside)
def heaviside(x1: Operand, x2: Operand, /) -> Value:
    x, at_zero = loop_operands(np.heaviside, x1, x2)
    return el.where(el.equal(x, 0), at_zero, el.maximum(el.sign(x), 0))


@implements(np.signbit)
def signbit(x: Operand, /) -> Value:
    number = as_array(x)
    return el.copysign(1, number if number.type.is_float else el.cast(number, FLOAT)) < 0


@implements(np.float_power)
def float_power(x1: Operand, x2: Operand, /) -> Value:
    return call_ufunc(np.power, *loop_operands(np.float_power, x1, x2))


@implements(np.divmod)
def divide_with_remainder(x1: Operand, x2: Operand, /) -> tuple[Value, Value]:
    return call_ufunc(np.floor_divide, x1, x2), call_ufunc(np.remainder, x1, x2)


@implements(np.nan_to_num)
def nan_to_num(
    x: Operand,
    copy: Flag = True,
    nan: Operand = 0.0,
    posinf: Maybe = None,
    neginf: Maybe = None,
) -> Value:
    if copy is not True:
        raise Unsupported("call-form", "nan_to_num() is compiled with copy=True")

    def finite(part: Value) -> Value:
        largest, result = np.finfo(part.dtype).max, part
        for is_hit, number in [
            (el.isnan(part), nan),
            (el.equal(part, math.inf), largest if posinf is None else posinf),
            (el.equal(part, -math.inf), -largest if neginf is None else neginf),
        ]:
            result = el.where(is_hit, aligned(asarray(number, part.dtype), part.shape), result)
        return result

    z = as_array(x)
    if z.type.is_complex:
        return complexes.make_complex(*map(finite, complexes.parts(z)))
    return finite(z) if z.type.is_float else with_kind(z, Kind.SCALAR)


@implements(np.real_if_close, may_alias=True)
def real_if_close(a: Operand, tol: Operand = 100) -> Value:
    """Return the real part, and leave the graph if the data would keep the result complex."""
    z = asarray(a)
    if not z.type.is_complex:
        return z
    real, imag = complexes.parts(z)
    given = el.cast(conformed(as_array(tol), ()), real.dtype)
    limit = el.where(given > 1, given * float(np.finfo(real.dtype).eps), given)
    ensure(el.fabs(imag) < limit, "real_if_close() leaves its argument complex")
    return real


@implements(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: Flag = False
) -> Value:
    x, y = broadcast_together(as_operand(a), as_operand(b))
    dtype = common_dtype(x, y, as_operand(1.0))
    x, y = el.cast(x, dtype), el.cast(y, dtype)
    is_finite = call_ufunc(np.isfinite, y)
    target = el.where(is_finite, y, 0)  # so that infinities do not warn
    relative = call_ufunc(np.multiply, rtol, call_ufunc(np.absolute, target))
    gap, allowed = call_ufunc(np.absolute, x - target), call_ufunc(np.add, atol, relative)
    is_close = call_ufunc(np.less_equal, gap, allowed) & is_finite | el.equal(x, y)
    if as_flag(equal_nan):
        return is_close | (call_ufunc(np.isnan, x) & call_ufunc(np.isnan, y))
    return is_close


@implements(math.isclose)
def math_isclose(a: Operand, b: Operand, *, rel_tol: Scalar = 1e-9, abs_tol: Scalar = 0.0) -> Value:
    x, y, relative, absolute = map(to_float, (a, b, rel_tol, abs_tol))
    ensure(~((relative < 0) | (absolute < 0)), "tolerances must not be negative")
    are_finite = el.isfinite(x) & el.isfinite(y)
    first, second = el.where(are_finite, x, 0), el.where(are_finite, y, 0)
    gap, size = el.fabs(first - second), el.maximum(el.fabs(first), el.fabs(second))
    is_close = (gap <= relative * size) | (gap <= absolute)
    return with_kind(is_close & are_finite | el.equal(x, y), Kind.PYTHON)
