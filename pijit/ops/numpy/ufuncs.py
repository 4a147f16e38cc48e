"""Ufuncs with NumPy 2's promotion, and the other elementwise functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.types import BOOL, FLOAT, INT, DType, Kind
from pijit.ops.numpy.arguments import DTypeArg, Int, Maybe, Operand, Results, Unset
from pijit.ops.numpy.broadcasting import broadcast_together
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, fitted, is_weak, with_kind
from pijit.ops.numpy.options import as_dtype, only_default
from pijit.ops.numpy.registry import implements, implements_other_ufuncs
from pijit.ops.primitives import complexes, library, rounding, ufunc_calls
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import defer_unless, ensure, static_int

Bound = Maybe | Unset

COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
UNSIGNED = np.dtype(np.uint64)
LARGEST_SMALL_POWER = 16
_BY_PARTS: dict[np.ufunc, Callable[[Value, Value], Value]] = {
    np.absolute: el.hypot,
    np.isnan: lambda x, y: el.isnan(x) | el.isnan(y),
    np.isinf: lambda x, y: el.isinf(x) | el.isinf(y),
    np.isfinite: lambda x, y: el.isfinite(x) & el.isfinite(y),
}


def loop_dtypes(ufunc: np.ufunc, operands: list[Value], dtype: DTypeArg = None) -> list[DType]:
    """Return the dtypes to which a ufunc casts these operands, followed by those of its results."""
    weak = [is_weak(x) and x.dtype != BOOL for x in operands]
    given = [
        x.type.python_class if is_python and not all(weak) else x.dtype
        for x, is_python in zip(operands, weak, strict=True)
    ]
    options: dict[str, Any] = {}
    if dtype is not None:
        options["signature"] = (*[None] * ufunc.nin, *[as_dtype(dtype)] * ufunc.nout)
    try:
        resolved = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **options)
    except TypeError as error:
        raise WouldRaise(str(error)) from error
    return [as_dtype(dtype) for dtype in resolved]


def loop_operands(ufunc: np.ufunc, *args: Operand, dtype: DTypeArg = None) -> list[Value]:
    """Broadcast the arguments, and cast them as the ufunc does."""
    operands = broadcast_together(*map(as_operand, args))
    return list(map(fitted, operands, loop_dtypes(ufunc, operands, dtype)))


def call_ufunc(ufunc: np.ufunc, *args: Operand, dtype: DTypeArg = None) -> Value:
    if len(args) != ufunc.nin:
        raise WouldRaise(f"{ufunc.__name__}() takes {ufunc.nin} operands")
    operands = broadcast_together(*map(as_operand, args))
    if ufunc in COMPARISONS and all(x.dtype.kind in "biu" for x in operands):
        return _compare_integers(ufunc, *operands)
    operands = list(map(fitted, operands, loop_dtypes(ufunc, operands, dtype)))
    if ufunc in _BY_PARTS and operands[0].type.is_complex:
        return _BY_PARTS[ufunc](*complexes.parts(operands[0]))
    return _power(*operands) if ufunc is np.power else el.UFUNCS[ufunc](*operands)


def if_finite(x: Value, otherwise: str) -> Value:
    """Return `x`, but leave the call to the real NumPy or SciPy if `x` has a NaN or an infinity."""
    if x.type.is_inexact:
        defer_unless(call_ufunc(np.isfinite, x), otherwise)
    return x


def _compare_integers(ufunc: np.ufunc, x: Value, y: Value) -> Value:
    """Compare exactly, even a signed integer with a `uint64`, which would promote to floats."""
    compare = el.UFUNCS[ufunc]
    if (dtype := np.promote_types(x.dtype, y.dtype)).kind != "f":
        return compare(el.cast(x, dtype), el.cast(y, dtype))
    signed, if_negative = (y, ufunc(0, -1)) if x.dtype == UNSIGNED else (x, ufunc(-1, 0))
    return el.where(signed < 0, if_negative, compare(el.cast(x, UNSIGNED), el.cast(y, UNSIGNED)))


def _power(x: Value, y: Value) -> Value:
    is_known = y.literal is not None and not y.shape and not y.literal.imag
    exponent = float(y.literal.real) if is_known else None
    if rounding.is_exact() and x.type.is_float and not (x.shape and exponent in (2, 0.5, -1)):
        return el.power(x, y)
    if exponent == 1:
        return el.positive(x)
    if exponent == 2:
        return el.square(x)
    if exponent == 0.5:
        return el.sqrt(x)
    if exponent is not None and exponent.is_integer():
        if 0 < exponent <= LARGEST_SMALL_POWER:
            return el.small_power(x, exponent=int(exponent))
        if x.type.is_inexact and 0 < -exponent <= LARGEST_SMALL_POWER:
            return el.raised(el.reciprocal(x), -int(exponent))
    if x.dtype.kind == "i":
        ensure(y >= 0, "integers to negative integer powers are not allowed")
    return el.power(x, y)


def _outer(ufunc: np.ufunc, a: Operand, b: Operand, /, *, dtype: DTypeArg = None) -> Value:
    x, y = as_array(a), as_array(b)
    return call_ufunc(ufunc, move.reshaped(x, x.shape + (1,) * y.ndim), y, dtype=dtype)


for _ufunc in el.UFUNCS:
    implements(_ufunc)(functools.partial(call_ufunc, _ufunc))
    if _ufunc.nin == 2:
        implements(_ufunc.outer)(functools.partial(_outer, _ufunc))


@implements_other_ufuncs
def call_library(ufunc: np.ufunc, *args: Operand, dtype: DTypeArg = None) -> Results:
    if len(args) != ufunc.nin:
        raise Unsupported("call-form", f"{ufunc.__name__}() is compiled for {ufunc.nin} operands")
    operands = broadcast_together(*map(as_operand, args))
    dtypes = loop_dtypes(ufunc, operands, dtype)
    found = library.results(
        ufunc_calls.ufunc_call,
        *map(fitted, operands, dtypes),
        name=ufunc_calls.full_name(ufunc),
        dtypes=tuple(dtypes[ufunc.nin :]),
    )
    return found if ufunc.nout > 1 else found[0]


def split_out(
    target: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Separate a call's `out`, or None, from its other arguments: `(out, args, kwargs)`."""
    if isinstance(target, np.ufunc) and target.nout > 1:
        return None, args, kwargs  # no definition takes several
    kwargs = dict(kwargs)
    out = kwargs.pop("out", None)
    if isinstance(target, np.ufunc) and len(args) == target.nin + 1:
        out, args = args[-1], args[:-1]
    return out[0] if type(out) is tuple and len(out) == 1 else out, args, kwargs


def _in_other_unit(ufunc: np.ufunc, x: Operand, /) -> Value:
    """Convert between degrees and radians, by the very factor that `ufunc` uses in this dtype."""
    dtype = loop_dtypes(np.sin, [as_array(x)])[0]
    return call_ufunc(np.multiply, as_array(x), ufunc(dtype.type(1)), dtype=dtype)


for _ufunc in (np.deg2rad, np.radians, np.rad2deg, np.degrees):
    implements(_ufunc)(functools.partial(_in_other_unit, _ufunc))


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Bound = ...,
    a_max: Bound = ...,
    out: object = None,
    *,
    min: Bound = ...,
    max: Bound = ...,
) -> Value:
    if a_min is ... and a_max is ...:
        a_min, a_max = (None if bound is ... else bound for bound in (min, max))
    elif a_min is ... or a_max is ... or min is not ... or max is not ...:
        raise WouldRaise("clip() takes either both of a_min and a_max, or min and max")
    return clip_method(a, a_min, a_max, out)


@implements(np.ndarray.clip)
def clip_method(a: Operand, /, min: Maybe = None, max: Maybe = None, out: object = None) -> Value:
    only_default(out=out)
    x = as_array(a)
    bounds = [(np.maximum, min), (np.minimum, max)]
    steps = [(ufunc, _bound(ufunc, bound, x.dtype)) for ufunc, bound in bounds if bound is not None]
    x = el.cast(x, common_dtype(x, *(bound for _, bound in steps)))
    # Of two zeros, `maximum` and `minimum` give the second. Between two scalars NumPy keeps x.
    keeps_ties = [bound.shape for _, bound in steps] == [(), ()]
    for ufunc, bound in steps:
        x = call_ufunc(ufunc, *((bound, x) if keeps_ties else (x, bound)))
    return x if steps else call_ufunc(np.positive, x)


def _bound(ufunc: np.ufunc, given: Operand, dtype: DType) -> Value:
    """Read a bound of `clip`. A Python int beyond the dtype's range becomes that range's end."""
    bound = as_operand(given)
    if not (is_weak(bound) and bound.dtype == INT and dtype.kind in "iu"):
        return bound
    limits = np.iinfo(dtype)
    limit = limits.min if ufunc is np.maximum else min(limits.max, np.iinfo(INT).max)
    if bound.literal is not None:
        return as_operand(int(ufunc(bound.literal, limit)))
    return el.UFUNCS[ufunc](bound, limit, kind=Kind.PYTHON)


@implements(np.round, np.around, np.ndarray.round)
def round_(a: Operand, decimals: Int = 0) -> Value:
    x, places = as_array(a), static_int(decimals)
    if x.type.is_complex:
        raise Unsupported("data-type", "rounding of complex numbers is not compiled")
    if x.dtype == BOOL:
        raise Unsupported("data-type", "booleans round to float16, which is not compiled")
    if not x.type.is_float and places >= 0:
        return el.positive(x)
    if not x.type.is_float:
        return el.cast(round_(el.cast(x, FLOAT), places), x.dtype)
    if places == 0:
        return el.rint(x)
    factor = math.prod([10.0] * min(abs(places), 309))  # as NumPy rounds it, up to infinity
    return el.rint(x * factor) / factor if places > 0 else el.rint(x / factor) * factor


def select(condition: Operand, x: Operand, y: Operand) -> Value:
    mask, first, second = broadcast_together(*map(as_operand, (condition, x, y)))
    dtype = common_dtype(first, second)
    chosen = fitted(first, dtype), fitted(second, dtype)
    return el.where(el.cast(mask, BOOL), *chosen, kind=Kind.ARRAY)


@implements(np.real, np.ndarray.real, may_alias=True)
def real(val: Operand) -> Value:
    x = as_operand(val)
    if x.type.is_complex:
        return el.real_part(x)
    return with_kind(el.cast(x, INT), Kind.PYTHON) if is_weak(x) and x.dtype == BOOL else x


@implements(np.ndarray.conj, np.ndarray.conjugate, may_alias=True)
def conjugate(x: Value, /) -> Value:
    kind = Kind.PYTHON if is_weak(x) else None
    return el.conjugate(x, kind=kind) if x.type.is_complex else real(x)


@implements(np.angle)
def angle(z: Operand) -> Value:
    x = as_array(z)
    return call_ufunc(np.arctan2, *(complexes.parts(x)[::-1] if x.type.is_complex else (0, x)))


@implements(np.imag, np.ndarray.imag, may_alias=True)
def imag(val: Operand) -> Value:
    if as_operand(val).type.is_complex:
        return complexes.imag_part(as_operand(val))
    x = real(val)
    return move.expanded(current().literal(0, x.dtype, x.type.kind), x.shape)
