"""Elementwise primitives. Operands share one dtype, and broadcast along axes of length 1.

In a C form, `{0}` and `{1}` are the operands, `{t}` names their type for a helper in `scalars.h`,
and `{f}` is libm's suffix. A slope takes the operands and then the result.
"""

import cmath
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Contribution, Node, Primitive, Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import BOOL, Array, DType, Kind, Type, computed

Slope = Callable[..., Value] | float | None

UFUNCS: dict[np.ufunc, Primitive] = {}

DIVISION, INLINED, LIBRARY = 4, 10, 25  # rough cycles for each element

# It makes a primitive that costs nothing, and whose result shares its first operand's memory.
view = functools.partial(Primitive, cost=0, is_view=True, is_linear=True)


def broadcast_shape(*shapes: Shape) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if dim != 1:
                assert result[axis] in (1, dim), f"shapes {shapes} do not broadcast"
                result[axis] = dim
    return tuple(result)


def _uniform(*types: Type, **_: object) -> Type:
    assert len({type.dtype for type in types}) == 1, f"mixed dtypes in {types}"
    assert all(type.kind is not Kind.BUFFER for type in types), "a buffer must be read first"
    return computed(types[0].dtype, broadcast_shape(*(type.shape for type in types)))


def _predicate(*types: Type) -> Type:
    return _uniform(*types)._replace(dtype=BOOL)


def chain_rule(*slopes: Slope) -> Callable[[Node, int, Value], Contribution]:
    """Make the derivative rule of an elementwise primitive from its slope in each operand."""

    def vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
        slope = slopes[operand] if slopes else None
        if callable(slope):
            return scale(cotangent, conjugated(slope(*node.inputs, node.output, **node.attributes)))
        return None if slope is None else scale(cotangent, constant(slope, cotangent))

    return vjp


def _ufunc(ufunc: np.ufunc, c: str | Mapping[str, str], *slopes: Slope, cost: int = 1) -> Primitive:
    """Make the primitive for a ufunc from its C form and slopes. With none, its derivative is 0."""
    gives_bool = all(loop.endswith(("?", "O")) for loop in ufunc.types)
    infer = _predicate if gives_bool else _uniform
    vjp = chain_rule(*slopes)
    UFUNCS[ufunc] = Primitive(ufunc.__name__, infer, ufunc, vjp, c, cost, takes_out=True)
    return UFUNCS[ufunc]


def _libm(ufunc: np.ufunc, name: str, *slopes: Slope) -> Primitive:
    operands = "{0}" if ufunc.nin == 1 else "{0}, {1}"
    form = f"{name}{{f}}({operands})"
    return _ufunc(ufunc, _or_complex(form, name, operands), *slopes, cost=LIBRARY)


def _or_complex(form: str, name: str, operands: str = "{0}") -> dict[str, str]:
    return {"f": form, "c": f"__builtin_c{name}{{f}}({operands})"}


def _on_floats(form: str, otherwise: str) -> dict[str, str]:
    return {"f": form, "biu": otherwise}


def constant(number: float, like: Value) -> Value:
    return current().literal(number, like.dtype)


def scale(cotangent: Value, slope: Value) -> Value:
    """Multiply a cotangent by a slope, so that zero times anything, even NaN, is zero."""
    for factor, other in ((slope, cotangent), (cotangent, slope)):
        if factor.literal is None or factor.shape or factor.literal.imag:
            continue
        if not 0 < abs(factor.literal) < math.inf:
            continue
        if other.literal is not None:
            return constant(float(factor.literal.real) * other.literal, other)
        if abs(factor.literal) == 1:
            return other if factor.literal == 1 else -other
        return other * factor
    return mul_zero(cotangent, slope)


def conjugated(x: Value) -> Value:
    return conjugate(x) if x.type.is_complex else x


def _mul_zero(x: Array, y: Array) -> Array:
    result = x * y
    # `vdot` finds a NaN quickest, but on a long vector BLAS would wake its threads.
    if cmath.isnan(np.vdot(result, result) if result.size < 4096 else result.min()):
        return np.where((x == 0) | (y == 0), result.dtype.type(0), result)
    return result


mul_zero = Primitive(
    "mul_zero",
    _uniform,
    _mul_zero,
    chain_rule(lambda x, y, out: y, lambda x, y, out: x),
    "PJ_UNLIKELY(({0} == 0) | ({1} == 0)) ? 0 : {0} * {1}",
)
# It stands for `mul_zero` where native code bets that no zero meets an infinity or a NaN.
mul_finite = Primitive("mul_finite", _uniform, _mul_zero, c="{0} * {1}")
CHAIN_PRODUCTS = mul_zero, mul_finite


def _where_type(condition: Type, x: Type, y: Type) -> Type:
    assert condition.dtype == BOOL
    return _uniform(condition._replace(dtype=x.dtype), x, y)


def _where_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return where(node.inputs[0], *((cotangent, 0) if operand == 1 else (0, cotangent)))


where = Primitive("where", _where_type, np.where, _where_vjp, "{0} ? {1} : {2}", is_linear=True)

real_part: Primitive = Primitive(
    "real",
    lambda z: z._replace(dtype=np.finfo(z.dtype).dtype),
    np.real,
    lambda node, operand, cotangent: cast(cotangent, node.inputs[0].dtype),
    "__real__ {0}",
    is_view=True,
    is_linear=True,
)


def _convert_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    source = node.inputs[0].type
    is_widened = cotangent.type.is_complex and not source.is_complex
    return cast(real_part(cotangent) if is_widened else cotangent, source.dtype)


convert = Primitive(
    "convert",
    lambda x, dtype: Type(dtype, x.shape, Kind.SCALAR if x.kind is Kind.PYTHON else x.kind),
    lambda x, dtype: x.astype(dtype),
    _convert_vjp,
    "{0}",
    is_linear=True,
)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.type.is_complex and dtype.kind not in "bc":
        raise Unsupported("data-type", "a complex number is cast to a real one")
    return convert(x, dtype=dtype) if x.literal is None else current().literal(x.literal, dtype)


def _same(x: Type, **_: object) -> Type:
    return x._replace(equals=None)


def _itself(x: object) -> object:
    return x


# These pass their operand on as a new value, which may differ in kind or have its own gradient.
identity = view("identity", _same, _itself, chain_rule(1), "{0}")
item = view("item", _same, _itself, chain_rule(1), "{0}")


def marker(name: str, vjp: Callable[[Node, int, Value], Value] | None = None) -> Primitive:
    """Make a primitive that only copies its operand, to mark a value or change its derivative."""
    return Primitive(name, _same, lambda x, **_: x.copy(), vjp, "{0}", cost=0)


def _small_power(x: Array, exponent: int) -> Array:
    if exponent == 1:
        return x
    result = np.square(_small_power(x, exponent // 2))
    return result * x if exponent % 2 else result


small_power = Primitive(
    "small_power",
    _uniform,
    _small_power,
    chain_rule(lambda x, out, exponent: exponent * raised(x, exponent - 1)),
    "pj_small_power_{t}({0}, {exponent})",
    cost=2,
)


def raised(x: Value, exponent: int) -> Value:
    """Raise `x` to a small positive power by multiplying."""
    return x if exponent == 1 else small_power(x, exponent=exponent)


def _less_one(exponent: Value) -> Value:
    """Return `exponent - 1`, computed now for a constant, so that later rules can inspect it."""
    return exponent - 1 if exponent.literal is None else constant(exponent.literal - 1, exponent)


def _pick(ufunc: np.ufunc, test: str, wins: Callable[[Value, Value], Value]) -> Primitive:
    """Make the primitive for a maximum or minimum, whose slope is shared equally at a tie."""

    def share(x: Value, y: Value, is_won: Value) -> Value:
        return where(is_won, 1, where(equal(x, y), constant(0.5, x), 0))

    slopes = lambda x, y, _: share(x, y, wins(x, y)), lambda x, y, _: share(x, y, wins(y, x))
    return _ufunc(ufunc, f"({test}) ? {{0}} : {{1}}", *slopes)


add = _ufunc(np.add, "{0} + {1}", 1, 1)
subtract = _ufunc(np.subtract, "{0} - {1}", 1, -1)
multiply = _ufunc(np.multiply, "{0} * {1}", lambda x, y, out: y, lambda x, y, out: x)
divide = _ufunc(
    np.divide,
    {"f": "{0} / {1}", "c": "pj_divide_{t}({0}, {1})"},
    lambda x, y, out: 1 / y,
    lambda x, y, out: -(out * (1 / y)),
    cost=DIVISION,
)
floor_divide = _ufunc(np.floor_divide, "pj_floor_divide_{t}({0}, {1})", cost=LIBRARY)
remainder = _ufunc(
    np.remainder, "pj_remainder_{t}({0}, {1})", 1, lambda x, y, out: -(x // y), cost=LIBRARY
)
fmod = _ufunc(np.fmod, "pj_fmod_{t}({0}, {1})", 1, lambda x, y, out: (out - x) / y, cost=LIBRARY)
power: Primitive = _ufunc(
    np.power,
    {"iu": "pj_integer_power({0}, {1})", "f": "pow{f}({0}, {1})", "c": "pj_power_{t}({0}, {1})"},
    lambda x, y, out: mul_zero(y, power(x, _less_one(y))),
    lambda x, y, out: mul_zero(out, log(x)),
    cost=2 * LIBRARY,
)
negative = _ufunc(np.negative, "-{0}", -1)
positive = _ufunc(np.positive, "{0}", 1, cost=0)
conjugate: Primitive = _ufunc(np.conjugate, {"c": "__builtin_conj{f}({0})", "biuf": "{0}"})
conjugate.vjp = lambda node, operand, cotangent: conjugated(cotangent)
square = _ufunc(np.square, "{0} * {0}", lambda x, out: 2 * x)
reciprocal = _ufunc(
    np.reciprocal, {"fc": "1 / {0}", "iu": "1.0 / {0}"}, lambda x, out: -(out * out), cost=DIVISION
)
sqrt = _ufunc(
    np.sqrt,
    _or_complex("__builtin_sqrt{f}({0})", "sqrt"),
    lambda x, out: 0.5 / out,
    cost=2 * DIVISION,
)
cbrt = _libm(np.cbrt, "cbrt", lambda x, out: 1 / (3 * out * out))
absolute = _ufunc(
    np.absolute,
    _on_floats("__builtin_fabs{f}({0})", "{0} < 0 ? -{0} : {0}"),
    lambda x, out: sign(x),
)
fabs = _ufunc(np.fabs, "__builtin_fabs{f}({0})", lambda x, out: sign(x))
sign: Primitive = _ufunc(np.sign, "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}")
copysign: Primitive = _ufunc(
    np.copysign,
    "__builtin_copysign{f}({0}, {1})",
    lambda x, y, out: sign(x) * copysign(1, y),
    None,
)
nextafter = _ufunc(np.nextafter, "nextafter{f}({0}, {1})", 1, None, cost=LIBRARY)

# A tie gives each side half of the slope.
maximum = _pick(np.maximum, "({0} > {1}) | ({0} != {0})", lambda x, y: x > y)
minimum = _pick(np.minimum, "({0} < {1}) | ({0} != {0})", lambda x, y: x < y)
fmax = _pick(np.fmax, "({0} > {1}) | ({1} != {1})", lambda x, y: (x > y) | isnan(y))
fmin = _pick(np.fmin, "({0} < {1}) | ({1} != {1})", lambda x, y: (x < y) | isnan(y))

exp = _ufunc(np.exp, _or_complex("pj_exp_{t}({0})", "exp"), lambda x, out: out, cost=INLINED)
log: Primitive = _ufunc(
    np.log, _or_complex("pj_log_{t}({0})", "log"), lambda x, out: 1 / x, cost=INLINED
)
tanh = _ufunc(
    np.tanh, _or_complex("pj_tanh_{t}({0})", "tanh"), lambda x, out: 1 - out * out, cost=INLINED
)
exp2 = _libm(np.exp2, "exp2", lambda x, out: math.log(2) * out)
expm1 = _libm(np.expm1, "expm1", lambda x, out: exp(x))
log2 = _libm(np.log2, "log2", lambda x, out: 1 / math.log(2) / x)
log10 = _libm(np.log10, "log10", lambda x, out: 1 / math.log(10) / x)
log1p = _libm(np.log1p, "log1p", lambda x, out: 1 / (1 + x))
logaddexp = _ufunc(
    np.logaddexp,
    "pj_logaddexp_{t}({0}, {1})",
    lambda x, y, out: exp(x - out),
    lambda x, y, out: exp(y - out),
    cost=LIBRARY + INLINED,
)

sin = _libm(np.sin, "sin", lambda x, out: cos(x))
cos: Primitive = _libm(np.cos, "cos", lambda x, out: -sin(x))
tan = _libm(np.tan, "tan", lambda x, out: 1 + out * out)
sinh = _libm(np.sinh, "sinh", lambda x, out: cosh(x))
cosh: Primitive = _libm(np.cosh, "cosh", lambda x, out: sinh(x))
arcsin = _libm(np.arcsin, "asin", lambda x, out: 1 / sqrt((1 - x) * (1 + x)))
arccos = _libm(np.arccos, "acos", lambda x, out: -1 / sqrt((1 - x) * (1 + x)))
arctan = _libm(np.arctan, "atan", lambda x, out: 1 / (1 + x * x))
arcsinh = _libm(np.arcsinh, "asinh", lambda x, out: 1 / hypot(x, 1))
arccosh = _libm(np.arccosh, "acosh", lambda x, out: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _libm(np.arctanh, "atanh", lambda x, out: 1 / ((1 - x) * (1 + x)))
arctan2 = _libm(
    np.arctan2,
    "atan2",
    lambda y, x, out: x / hypot(x, y) / hypot(x, y),
    lambda y, x, out: -y / hypot(x, y) / hypot(x, y),
)
hypot: Primitive = _libm(
    np.hypot,
    "hypot",
    lambda x, y, out: mul_zero(x, 1 / out),
    lambda x, y, out: mul_zero(y, 1 / out),
)


def _error_function(function: Callable[[float], float], sign: int) -> Primitive:
    """Make the primitive for `math.erf` or `math.erfc`, for which NumPy has no ufunc."""
    slope = chain_rule(lambda x, out: sign * 2 / math.sqrt(math.pi) * exp(-(x * x)))
    name = function.__name__
    return Primitive(
        name, _uniform, lambda x: np.float64(function(x)), slope, f"{name}({{0}})", LIBRARY
    )


erf, erfc = _error_function(math.erf, 1), _error_function(math.erfc, -1)

floor = _ufunc(np.floor, _on_floats("__builtin_floor{f}({0})", "{0}"))
ceil = _ufunc(np.ceil, _on_floats("__builtin_ceil{f}({0})", "{0}"))
trunc = _ufunc(np.trunc, _on_floats("__builtin_trunc{f}({0})", "{0}"))
rint = _ufunc(np.rint, "__builtin_rint{f}({0})")

equal = _ufunc(np.equal, "{0} == {1}")
not_equal = _ufunc(np.not_equal, "{0} != {1}")
less = _ufunc(np.less, "{0} < {1}")
less_equal = _ufunc(np.less_equal, "{0} <= {1}")
greater = _ufunc(np.greater, "{0} > {1}")
greater_equal = _ufunc(np.greater_equal, "{0} >= {1}")
isnan: Primitive = _ufunc(np.isnan, "{0} != {0}")
isinf = _ufunc(np.isinf, _on_floats("__builtin_fabs{f}({0}) == PJ_INFINITY", "0"))
isfinite = _ufunc(np.isfinite, _on_floats("__builtin_fabs{f}({0}) < PJ_INFINITY", "1"))
logical_and = _ufunc(np.logical_and, "({0} != 0) & ({1} != 0)")
logical_or = _ufunc(np.logical_or, "({0} != 0) | ({1} != 0)")
logical_xor = _ufunc(np.logical_xor, "({0} != 0) ^ ({1} != 0)")
logical_not = _ufunc(np.logical_not, "{0} == 0")

bitwise_and = _ufunc(np.bitwise_and, "{0} & {1}")
bitwise_or = _ufunc(np.bitwise_or, "{0} | {1}")
bitwise_xor = _ufunc(np.bitwise_xor, "{0} ^ {1}")
invert = _ufunc(np.invert, {"b": "!{0}", "iu": "~{0}"})
left_shift = _ufunc(np.left_shift, "pj_left_shift({0}, {1})")
right_shift = _ufunc(np.right_shift, "pj_right_shift_{t}({0}, {1})")
