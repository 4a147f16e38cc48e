"""Reductions that weigh, count, compare or skip NaN."""

import functools
import math
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Scalar, Value
from pijit.ir.types import BOOL, INT, Kind
from pijit.ops.numpy import statistics
from pijit.ops.numpy.arguments import Axes, DTypeArg, Flag, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, fitted, with_kind
from pijit.ops.numpy.options import as_axes, as_flag
from pijit.ops.numpy.pointwise import isclose
from pijit.ops.numpy.registry import followed_by, implements
from pijit.ops.numpy.scalars import to_bool
from pijit.ops.numpy.shapes import size
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import defer_unless, ensure, require

# Older versions of NumPy count in a Python int.
_COUNT_KIND = Kind.SCALAR if hasattr(np.count_nonzero(0), "dtype") else Kind.PYTHON


def _equal_lengths(x: Value, y: Value) -> list[bool | None]:
    return [current().decide(n, "==", m) for n, m in zip(x.shape, y.shape, strict=True)]


@implements(np.average)
def average(
    a: Operand,
    axis: Axes = None,
    weights: Maybe = None,
    returned: Flag = False,
    *,
    keepdims: Flag = False,
) -> Value | tuple[Value, Value]:
    x = as_array(a)
    axes = as_axes(axis, x.ndim)
    if weights is None:
        found = statistics.mean(x, tuple(axes), keepdims=keepdims)
        require(found.type.size, ">=", 1, "NumPy divides by the number of averages")
        total = el.cast(as_array(size(x, axes)), found.dtype)
    else:
        w = as_array(weights)
        dtype = common_dtype(x, w, *([] if x.type.is_inexact else [as_array(1.0)]))
        if w.ndim == x.ndim and False not in _equal_lengths(w, x):
            w = conformed(w, x.shape)
        elif axis is None:
            raise WouldRaise("weights of another shape need an axis")
        else:
            w = conformed(w, tuple(x.shape[each] for each in axes))
            w = move.transposed(w, [axes.index(each) for each in sorted(axes)])
            w = move.reshaped(w, tuple(d if each in axes else 1 for each, d in enumerate(x.shape)))
        w = el.cast(w, dtype)
        total = statistics.sum_(w, tuple(axes), keepdims=keepdims)
        ensure(el.not_equal(total, 0), "the weights sum to zero")
        found = statistics.sum_(el.cast(x, dtype) * w, tuple(axes), keepdims=keepdims) / total
    return (found, move.expanded(total, found.shape)) if as_flag(returned) else found


@implements(np.ptp)
def ptp(a: Operand, axis: Axes = None, out: object = None, keepdims: Flag = False) -> Value:
    ends = (extreme(a, axis, out, keepdims) for extreme in (statistics.max_, statistics.min_))
    return call_ufunc(np.subtract, *ends)


@implements(np.count_nonzero)
def count_nonzero(a: Operand, axis: Axes = None, *, keepdims: Flag = False) -> Value:
    count = statistics.sum_(el.cast(as_array(a), BOOL), axis, INT, keepdims=keepdims)
    return with_kind(count, _COUNT_KIND) if axis is None and not as_flag(keepdims) else count


def _numbers_in(x: Value, where: Operand) -> Value:
    is_number = ~call_ufunc(np.isnan, x)
    return is_number if where is True else is_number & statistics.as_mask(where, x)


def _skipping_nan(
    function: Callable[..., Value],
    a: Operand,
    *args: object,
    where: Operand = True,
    **options: object,
) -> Value:
    x = as_array(a)
    return function(x, *args, where=_numbers_in(x, where), **options)


implements(np.nansum)(functools.partial(_skipping_nan, statistics.sum_))
implements(np.nanprod)(functools.partial(_skipping_nan, statistics.prod))
implements(np.nanmean)(functools.partial(_skipping_nan, statistics.mean))


@implements(np.nanvar)
def nanvar(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: object = None,
    ddof: Scalar = 0,
    keepdims: Flag = False,
    *,
    where: Operand = True,
) -> Value:
    x = as_array(a)
    counted = _numbers_in(x, where)
    found = statistics.var(x, axis, dtype, out, ddof, keepdims, where=counted)
    if not x.type.is_inexact:
        return found
    is_free = call_ufunc(np.greater, statistics.sum_(counted, axis, keepdims=keepdims), ddof)
    return el.where(is_free, found, math.nan)


implements(np.nanstd)(followed_by(el.sqrt, nanvar))


def _extreme_number(
    function: Callable[..., Value],
    loser: float,
    a: Operand,
    axis: Axes = None,
    out: object = None,
    keepdims: Flag = False,
    initial: Maybe = None,
    where: Operand = True,
) -> Value:
    x = as_array(a)
    if not x.type.is_float:
        return function(x, axis, out, keepdims, initial, where)
    is_void = statistics.all_(el.isnan(x), axis, keepdims=keepdims, where=where)
    if initial is not None:
        start = conformed(fitted(as_operand(initial), x.dtype), ())
        is_void, initial = is_void & el.isnan(start), el.where(el.isnan(start), loser, start)
    found = function(el.where(el.isnan(x), loser, x), axis, out, keepdims, initial, where)
    defer_unless(~is_void, "a slice is all NaN")
    return el.where(is_void, math.nan, found)


implements(np.nanmax)(functools.partial(_extreme_number, statistics.max_, -math.inf))
implements(np.nanmin)(functools.partial(_extreme_number, statistics.min_, math.inf))
implements(np.allclose)(followed_by(lambda close: to_bool(statistics.all_(close)), isclose))


@implements(np.array_equal)
def array_equal(a1: Operand, a2: Operand, equal_nan: Flag = False) -> Value | bool:
    x, y = as_array(a1), as_array(a2)
    if x.ndim != y.ndim:
        return False
    fits = _equal_lengths(x, y)
    if False in fits:
        return False
    if None in fits:
        raise Unsupported("run-time-value", "array_equal() of shapes that depend on the data")
    same = call_ufunc(np.equal, x, y)
    if as_flag(equal_nan):
        same = same | call_ufunc(np.logical_and, call_ufunc(np.isnan, x), call_ufunc(np.isnan, y))
    return to_bool(statistics.all_(same))
