"""Python's operators, number builtins and `math`.

Python's own numbers raise or grow where NumPy's overflow or wrap. Each such case is a side exit.
"""

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.float_modes import CATEGORIES
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Scalar, Value
from pijit.ir.sizes import Dim, Size, terms_of
from pijit.ir.types import BOOL, COMPLEX, DTYPES, FLOAT, INT, DType, Kind
from pijit.ops.numpy.arguments import Int, Maybe, Operand
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_operand, is_weak, with_kind
from pijit.ops.numpy.registry import followed_by, implements
from pijit.ops.numpy.ufuncs import COMPARISONS, call_ufunc
from pijit.ops.numpy.ufuncs import round_ as round_array
from pijit.ops.primitives import complexes, rounding, special
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import (
    as_size,
    ensure,
    greatest,
    is_caught,
    require,
    size_value,
    static_int,
)

OPERATORS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_DIVIDING = {np.divide, np.floor_divide, np.remainder}
_GROWING = {np.add, np.subtract, np.multiply, np.negative, np.absolute, np.floor_divide, np.power}
_ON_COMPLEX = {
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.positive),
    *(np.absolute, np.equal, np.not_equal),
}
# The error of each function of `math` that has only one.
_MATH_ERRORS = {
    el.UFUNCS[getattr(np, name)]: kind
    for kind, names in [
        (ValueError, "acos acosh asin atanh cos fmod log log10 log1p log2 sin sqrt tan"),
        (OverflowError, "cosh exp exp2 expm1 sinh square"),
    ]
    for name in names.split()
}
_SAFE_INT = 2.0**62
_LARGEST_IN_SIZE = 2**40
_OVERFLOW = "a Python int grows past 64 bits"
_EXACT_IN_FLOAT, _EXACT_POWERS_OF_TEN = 2**53, 22


def operate(function: Callable[..., Any], *args: Operand) -> Value | Dim:
    """Emit one of Python's operators, on sizes, Python's numbers or arrays."""
    sizes = [arg for arg in args if type(arg) is int or type(arg) is Size]
    if len(sizes) == len(args) and (result := _operate_on_sizes(function, *sizes)) is not None:
        return result
    ufunc, operands = OPERATORS[function], [as_operand(arg) for arg in args]
    if all(map(is_weak, operands)) or (ufunc in _ON_COMPLEX and _is_taken_by_complex(*operands)):
        return _operate_on_python_numbers(ufunc, operands)
    if ufunc is np.power and _squares_booleans(*operands):
        return call_ufunc(np.square, operands[0])
    return call_ufunc(ufunc, *operands)


def _is_taken_by_complex(left: Value, right: Value | None = None) -> bool:
    """Tell whether a Python complex is left of an `np.float64`, which it takes for a `float`."""
    is_float64 = right is not None and right.dtype == FLOAT and right.type.kind is Kind.SCALAR
    return is_float64 and is_weak(left) and left.type.is_complex


def _squares_booleans(base: Value, exponent: Value) -> bool:
    """Tell whether this is `mask ** 2`, which NumPy runs as `np.square` and so gives int8."""
    is_mask = base.dtype == BOOL and base.type.kind is Kind.ARRAY
    return is_mask and is_weak(exponent) and exponent.dtype == INT and static_int(exponent) == 2


for _function in OPERATORS:
    implements(_function)(functools.partial(operate, _function))
implements(abs)(functools.partial(operate, operator.abs))


@implements(pow)
def power(base: Operand, exp: Operand) -> Value | Dim:
    return operate(operator.pow, base, exp)


@implements(divmod)
def divide_with_remainder(x: Operand, y: Operand, /) -> tuple[Value | Dim, Value | Dim]:
    return operate(operator.floordiv, x, y), operate(operator.mod, x, y)


def _operate_on_sizes(function: Callable[..., Any], x: Dim, y: Dim = 0) -> Value | Dim | None:
    """Apply an operator to symbolic integers, or return None if the result is not a size."""
    relations = {
        operator.eq: (x, "==", y),
        operator.ne: (x, "!=", y),
        operator.lt: (x, "<", y),
        operator.le: (y, ">=", x),
        operator.gt: (y, "<", x),
        operator.ge: (x, ">=", y),
    }
    if function in relations:
        return current().decide(*relations[function])
    if any(type(each) is int and abs(each) >= _LARGEST_IN_SIZE for each in (x, y)):
        return None  # nothing checks a size's own constants for overflow
    if function in (operator.floordiv, operator.mod):
        require(y, "!=", 0, "integer division by zero", ZeroDivisionError)
    if function in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod):
        result: Dim = function(x, y)
        terms = terms_of(result).items()
        if any(len(monomial) > 1 or abs(factor) > 2**20 for monomial, factor in terms):
            _ensure_small(OPERATORS[function], [as_operand(x), as_operand(y)])
        return result
    if function is operator.pow and isinstance(y, int) and 0 < y <= 4:
        return x if y == 1 else operate(operator.mul, operate(operator.pow, x, y - 1), x)
    if function is operator.abs:
        return greatest(x, -x)
    return -x if function is operator.neg else None


def _python(primitive: Primitive, *operands: Scalar) -> Value:
    return primitive(*operands, kind=Kind.PYTHON)


def _ensure_small(ufunc: np.ufunc, operands: list[Value]) -> None:
    if ufunc is np.floor_divide:  # only the least int64 over -1 grows
        if operands[1].literal in (None, -1):
            ensure(el.not_equal(operands[0], -(2**63)), _OVERFLOW)
        return
    estimate = _python(el.UFUNCS[ufunc], *(el.cast(x, FLOAT) for x in operands))
    ensure(el.fabs(estimate) < _SAFE_INT, _OVERFLOW)


def _operate_on_python_numbers(ufunc: np.ufunc, operands: list[Value]) -> Value:
    if any(x.type.is_complex for x in operands):
        return _operate_on_python_complexes(ufunc, operands)
    on_floats = any(x.type.is_float for x in operands)
    if on_floats and ufunc not in COMPARISONS | _GROWING | _DIVIDING | {np.positive}:
        raise WouldRaise("a bit operation on a float")
    dtype: DType = FLOAT if on_floats or ufunc is np.divide else INT
    if ufunc in _BITWISE and all(x.dtype == BOOL for x in operands):
        dtype = BOOL
    if (on_floats and ufunc in COMPARISONS) or (ufunc is np.divide and not on_floats):
        for x in operands:  # which CPython compares and divides without rounding them first
            if x.dtype == INT and (x.literal is None or abs(x.literal) > _EXACT_IN_FLOAT):
                is_exact = (x <= _EXACT_IN_FLOAT) & (x >= -_EXACT_IN_FLOAT)
                ensure(is_exact, "an int is too large to stand as a float")
    operands = [el.cast(x, dtype) for x in operands]
    last = operands[-1]
    if ufunc in _DIVIDING and not last.literal:
        ensure(el.not_equal(last, 0), "division by zero", ZeroDivisionError)
    if dtype == INT and ufunc in (np.power, np.left_shift, np.right_shift):
        ensure(last >= 0, "a negative exponent or shift of a Python int")
    if dtype == INT and ufunc is np.left_shift:
        _ensure_small(np.multiply, [operands[0], _python(el.exp2, el.cast(last, FLOAT))])
    if dtype == INT and ufunc in _GROWING:
        _ensure_small(ufunc, operands)
    if dtype == FLOAT and ufunc is np.power:
        if last.literal == 2 and not rounding.is_exact():
            return _checked(el.square, operands[0])
        return _checked(el.power, *operands, is_operator=True)
    return _python(el.UFUNCS[ufunc], *operands)


def _operate_on_python_complexes(ufunc: np.ufunc, operands: list[Value]) -> Value:
    if ufunc not in _ON_COMPLEX:
        raise WouldRaise(f"complex numbers have no {ufunc.__name__}")
    operands = [el.cast(x, COMPLEX) for x in operands]
    if ufunc is np.divide:
        ensure(el.not_equal(operands[1], 0), "division by zero", ZeroDivisionError)
    if ufunc in (np.power, np.absolute):
        return _finite(call_ufunc(ufunc, *operands))
    return _python(el.UFUNCS[ufunc], *operands)


def _finite(result: Value) -> Value:
    """Return a complex result, or let CPython redo the call and raise if it is not finite."""
    ensure(call_ufunc(np.isfinite, result), "a complex result is not finite")
    return with_kind(result, Kind.PYTHON)


@implements(complex)
def to_complex(real: Operand = 0.0, imag: Maybe = None) -> Value:
    if imag is None:
        return with_kind(el.cast(_number(real), COMPLEX), Kind.PYTHON)
    return _python(complexes.make_complex, to_float(real), to_float(imag))


def _cmath(ufunc: np.ufunc, z: Operand, /) -> Value:
    return _finite(call_ufunc(ufunc, to_complex(z)))


for _name in ("cos", "cosh", "exp", "log", "sin", "sinh", "sqrt", "tan", "tanh"):
    implements(getattr(cmath, _name))(functools.partial(_cmath, getattr(np, _name)))


def _checked(primitive: Primitive, *operands: Value, is_operator: bool = False) -> Value:
    """Emit a primitive, and leave the graph on a new NaN or infinity, for which `math` raises."""
    result = _python(primitive, *operands)
    if any(map(is_caught, (ValueError, OverflowError, ZeroDivisionError))):
        _mute(result)  # since a failure no longer ends the run, whose status flags it has set
    was_nan = functools.reduce(operator.or_, map(el.isnan, operands))
    was_finite = functools.reduce(operator.and_, map(el.isfinite, operands))
    excused = was_nan | (el.isinf(result) & ~was_finite)
    reason = f"math domain or range error in {primitive.name}"
    if primitive is el.power:
        at_pole = ZeroDivisionError if is_operator else ValueError
        if is_caught(at_pole):
            ensure(~(was_finite & el.equal(operands[0], 0) & el.isinf(result)), reason, at_pole)
        if is_caught(ValueError) and not is_operator:  # which gives a complex number instead
            ensure(was_nan | ~el.isnan(result), reason, ValueError)
        if is_caught(OverflowError):
            is_huge = was_finite & el.not_equal(operands[0], 0) & el.isinf(result)
            ensure(~is_huge, reason, OverflowError)
    ensure(el.isfinite(result) | excused, reason, _MATH_ERRORS.get(primitive))
    return result


def _mute(result: Value) -> None:
    node, modes = current().producers[result], tuple((each, "ignore") for each in CATEGORIES)
    node.position = node.position and node.position._replace(modes=modes)


def _number(thing: object) -> Value:
    x = as_operand(thing)
    if x.shape:
        raise WouldRaise("only 0-dimensional arrays can be converted to Python scalars")
    return x


@implements(float)
def to_float(x: Operand, /) -> Value:
    return with_kind(el.cast(_number(x), FLOAT), Kind.PYTHON)


@implements(int, math.trunc)
def to_int(x: Operand, /) -> Value | Size:
    if isinstance(x, Size):
        return x
    number = _number(x)
    for test, kind in [(el.isnan, ValueError), (el.isinf, OverflowError)]:
        if number.type.is_float and is_caught(kind):
            ensure(~test(number), "an int is made from a special value", kind)
    if number.type.is_float or number.dtype == np.uint64:
        ensure(el.fabs(el.cast(number, FLOAT)) < _SAFE_INT, "a number does not fit a 64-bit int")
    return with_kind(el.cast(number, INT), Kind.PYTHON)


@implements(bool)
def to_bool(x: Operand, /) -> Value | bool:
    if isinstance(x, Size):
        truth = operate(operator.ne, x, 0)
        return truth if isinstance(truth, Value) else bool(truth)
    value = as_operand(x)
    require(value.type.size, "==", 1, "the truth value of an array is ambiguous")
    return with_kind(el.cast(move.reshaped(value, ()), BOOL), Kind.PYTHON)


@implements(operator.not_)
def negate(x: Operand, /) -> Value | bool:
    truth = to_bool(x)
    return not truth if isinstance(truth, bool) else _python(el.invert, truth)


@implements(np.ndarray.item)
def item(x: Value, /, *index: Int) -> Value:
    if index:
        places = tuple(map(as_size, index))
        x = getitem(x if places[1:] else move.reshaped(x, (x.type.size,)), places)
    require(x.type.size, "==", 1, "only an array of size 1 has an item")
    convert = {"b": to_bool, "f": to_float, "c": to_complex}.get(x.dtype.kind, to_int)
    return _python(el.item, convert(move.reshaped(x, ())))


def _to_whole(step: Primitive, x: Operand, /) -> Value | Size:
    is_float = not isinstance(x, Size) and _number(x).type.is_float
    return to_int(step(to_float(x)) if is_float else x)


implements(math.floor)(functools.partial(_to_whole, el.floor))
implements(math.ceil)(functools.partial(_to_whole, el.ceil))


@implements(round)
def round_(number: Scalar, ndigits: Int | None = None) -> Value | Size:
    if isinstance(number, Value) and number.type.kind is Kind.ARRAY:
        raise WouldRaise("an array has no __round__")
    if ndigits is None:
        return _to_whole(el.rint, number)
    x, digits = _number(number), size_value(as_size(ndigits))
    if not is_weak(x):
        return round_array(x, ndigits)
    if x.type.is_complex:
        raise WouldRaise("a complex number has no __round__")
    limit = 1e308 if x.type.is_float else _SAFE_INT
    ensure(~(el.fabs(el.cast(x, FLOAT)) >= limit), "a number may be rounded out of range")
    if x.type.is_float and type(ndigits) is int and 0 <= ndigits <= _EXACT_POWERS_OF_TEN:
        return _python(special.without_slope, _to_decimals(x, 10.0**ndigits))
    return _python(special.round_decimal, x if x.type.is_float else to_int(x), digits)


def _to_decimals(x: Value, scale: float) -> Value:
    """Round as Python does. The error of scaling, found by Dekker's method, breaks a false tie."""
    has_decimals = el.fabs(x) < _EXACT_IN_FLOAT / scale
    own = el.where(has_decimals, x, 0)
    scaled, (a, b), (c, d) = own * scale, _halves(own), _halves(scale)
    error, nearest = a * c - scaled + a * d + b * c + b * d, el.rint(scaled)
    is_false_tie = el.equal(el.fabs(scaled - nearest), 0.5) & el.not_equal(error, 0)
    nearest = el.where(is_false_tie, scaled + el.copysign(0.5, error), nearest)
    return el.where(has_decimals, el.copysign(nearest / scale, x), x)


def _halves(x: Any) -> tuple[Any, Any]:
    """Split a float into two of at most 26 bits, whose products are exact."""
    high = (large := x * (2.0**27 + 1)) - (large - x)
    return high, x - high


def _math(primitive: Primitive, arity: int, *args: Operand) -> Value:
    if len(args) != arity:
        raise Unsupported("call-form", f"{primitive.name}() is compiled for {arity} arguments")
    return _checked(primitive, *map(to_float, args))


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "copysign", "cos"),
    *("cosh", "exp", "exp2", "expm1", "fabs", "fmod", "hypot", "log10", "log1p", "log2", "pow"),
    *("sin", "sinh", "sqrt", "tan", "tanh"),
):
    _ufunc = getattr(np, _name)
    implements(getattr(math, _name))(functools.partial(_math, el.UFUNCS[_ufunc], _ufunc.nin))
implements(math.erf)(functools.partial(_math, el.erf, 1))
implements(math.erfc)(functools.partial(_math, el.erfc, 1))
implements(math.gamma)(functools.partial(_math, special.math_gamma, 1))
implements(math.lgamma)(functools.partial(_math, special.math_lgamma, 1))
for _primitive in (el.isnan, el.isinf, el.isfinite):
    _test = functools.partial(_python, _primitive)
    implements(getattr(math, _primitive.name))(followed_by(_test, to_float))


@implements(math.log)
def log(x: Operand, base: Maybe = None, /) -> Value | Dim:
    natural = _math(el.log, 1, x)
    return natural if base is None else operate(operator.truediv, natural, log(base))


@implements(math.radians)
def radians(x: Operand, /) -> Value:
    return _python(el.multiply, to_float(x), math.pi / 180)


@implements(math.degrees)
def degrees(x: Operand, /) -> Value:
    return _python(el.multiply, to_float(x), 180 / math.pi)


def _numpy_scalar(dtype: DType, x: Operand = 0, /) -> Value:
    return with_kind(asarray(x, dtype), Kind.SCALAR)


for _dtype in DTYPES:
    implements(_dtype.type, may_alias=True)(functools.partial(_numpy_scalar, _dtype))
