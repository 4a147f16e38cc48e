"""Differences, integrals, polynomials, interpolation and convolution of samples."""

import functools
from typing import Any

import numpy as np

from pijit._errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, COMPLEX, FLOAT
from pijit.ops import convolution, ordering
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.ops.functions import shapes
from pijit.ops.functions.creation import array, asarray
from pijit.ops.functions.operands import (
    as_array,
    as_axes,
    as_axis,
    as_operand,
    common_dtype,
    conformed,
    with_kind,
)
from pijit.ops.functions.registry import implements
from pijit.ops.functions.selecting import subscript
from pijit.ops.functions.statistics import sum_
from pijit.ops.functions.ufuncs import call_ufunc
from pijit.ops.runtime import ensure, greatest, least, require, size_value, static_int

_add, _subtract, _multiply, _divide = (
    functools.partial(call_ufunc, ufunc) for ufunc in (np.add, np.subtract, np.multiply, np.divide)
)


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    """All but the first, and all but the last."""
    count = greatest(x.shape[axis] - 1, 0)
    return move.along(x, axis, 1, count), move.along(x, axis, 0, count)


@implements(np.diff, may_alias=True)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ..., append: Any = ...) -> Any:
    order = static_int(n)
    require(order, ">=", 0, "the order must not be negative")
    if not order:
        if not isinstance(a, Value):
            raise Unsupported("call-form", "diff(n=0) hands back its argument unconverted")
        return a
    x = as_array(a)
    at = as_axis(axis, x.ndim)
    parts = [as_array(part) for part in (prepend, x, append) if part is not ...]
    if parts[1:]:
        edge = move.replaced(x.shape, at, 1)
        x = shapes.concatenate([p if p.shape else move.expanded(p, edge) for p in parts], at)
    for _ in range(order):
        x = (el.not_equal if x.dtype == BOOL else el.subtract)(*_neighbours(x, at))
    return x


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    y, order = as_array(f), static_int(edge_order)
    axes = as_axes(axis, y.ndim)
    if not spacings or (len(spacings) == 1 and not shapes.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or order not in (1, 2) or y.dtype == BOOL:
        raise WouldRaise("invalid arguments to gradient()")
    y = y if y.type.is_inexact else el.cast(y, FLOAT)
    found = [_slopes(y, *pair, order) for pair in zip(axes, spacings, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


def _slopes(y: Value, axis: int, spacing: Any, edge_order: int) -> Value:
    """Those of the parabola through each point and its neighbours."""
    dim, steps = y.shape[axis], as_operand(spacing)
    require(dim, ">=", edge_order + 1, "too few points for a numerical gradient")
    steps = steps if steps.type.is_inexact else with_kind(el.cast(steps, FLOAT), steps.type.kind)
    if steps.shape:
        steps = ordering.on_axis(diff(conformed(steps, (dim,))), axis, y.ndim)
    chords = _divide(diff(y, axis=axis), steps)
    later, earlier = _neighbours(chords, axis)
    if steps.shape:
        ahead, behind = (el.cast(each, chords.dtype) for each in _neighbours(steps, axis))
        share = behind / (ahead + behind)
        inner = earlier + share * (later - earlier)
    else:
        rise = move.along(y, axis, 2, dim - 2) - move.along(y, axis, 0, dim - 2)
        inner = _divide(rise, steps) / 2
    first, last = move.along(chords, axis, 0, 1), move.along(chords, axis, dim - 2, 1)
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first = 2 * first - move.along(inner, axis, 0, 1)
        last = 2 * last - move.along(inner, axis, dim - 3, 1)
    return el.cast(move.concatenate(first, inner, last, axis=axis), y.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Value:
    heights = as_array(y)
    at = as_axis(axis, heights.ndim)
    if x is not None:
        is_shared = shapes.ndim(x) == 1
        dx = ordering.on_axis(diff(x), at, heights.ndim) if is_shared else diff(x, axis=axis)
    return sum_(_divide(_multiply(dx, _add(*_neighbours(heights, at))), 2.0), axis)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    points = as_array(x)
    total = move.filled(0, points.dtype, points.shape)
    for coefficient in shapes.parts_of(asarray(p)):
        total = _add(_multiply(total, points), coefficient)
    return total


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    points, knots, values = el.cast(as_array(x), FLOAT), asarray(xp, FLOAT), as_array(fp)
    values = el.cast(values, COMPLEX if values.type.is_complex else FLOAT)
    require(knots.ndim, "==", 1, "the knots must be a vector")
    require(knots.shape[0], ">=", 1, "there are no knots")
    values = conformed(values, knots.shape)
    if period is not None:
        points, knots, values = _one_period(points, knots, values, _scalar(period, knots))
        left = right = None
    last = knots.shape[0] - 1
    passed = ordering.searchsorted(knots, points, side="right")
    low, high = el.maximum(passed - 1, 0), el.minimum(passed, last)
    is_inside = low < high
    start, base = move.gather(knots, low), move.gather(values, low)
    width = el.where(is_inside, move.gather(knots, high) - start, 1)
    share = el.cast(el.where(is_inside, points - start, 0) / width, values.dtype)
    rise = move.gather(values, high) - el.where(call_ufunc(np.isinf, base), 0, base)
    result = base + (rise * share if values.type.is_complex else el.mul_zero(rise, share))
    if left is not None:
        result = el.where(el.equal(passed, 0), _scalar(left, values), result)
    if right is not None:
        result = el.where(points > subscript(knots, 0, last), _scalar(right, values), result)
    return el.where(el.isnan(points) & (size_value(last) > 0), np.nan, result)


def _scalar(number: Any, like: Value) -> Value:
    return el.cast(conformed(as_array(number), ()), like.dtype)


def _one_period(points: Value, knots: Value, values: Value, period: Value) -> tuple[Value, ...]:
    """All within one period, and one more knot at each end."""
    ensure(el.not_equal(period, 0), "the period must not be zero")
    period, count = el.fabs(period), knots.shape[0]
    places = move.iota(length=count + 2) - 1
    order = move.gather(ordering.stable_order(knots % period, 0), places % count)
    laps = el.cast(places // count, FLOAT)
    return (
        points % period,
        move.gather(knots % period, order) + laps * period,
        move.gather(values, order),
    )


def _vectors(a: Any, v: Any, least_rank: int) -> tuple[Value, Value]:
    x, y = array(a, ndmin=least_rank), array(v, ndmin=least_rank)
    for each in (x, y):
        require(each.ndim, "==", 1, "the operands must be vectors")
        require(each.shape[0], ">=", 1, "the operands must not be empty")
    dtype = common_dtype(x, y)
    return el.cast(x, dtype), el.cast(y, dtype)


def _convolved(x: Value, y: Value, mode: Any, lag: Dim = 0) -> Value:
    """`lag` moves "same" to the later of two centres."""
    if mode not in ("full", "same", "valid"):
        raise Unsupported("call-form", f"mode={mode!r} is not compiled")
    (n,), (m,) = x.shape, y.shape
    is_longer = current().decide(n, ">=", m)
    if mode == "valid" and is_longer is not None:
        return convolution.convolved(*((x, y) if is_longer else (y, x)), "valid", "numpy")
    full, short, long = convolution.convolved(x, y, "full", "numpy"), least(n, m), greatest(n, m)
    if mode == "valid":
        return move.along(full, 0, short - 1, long - short + 1)
    return full if mode == "full" else move.along(full, 0, (short - 1 + lag) // 2, long)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Value:
    return _convolved(*_vectors(a, v, 1), mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Value:
    x, y = _vectors(a, v, 0)
    is_swapped = least(greatest(y.shape[0] - x.shape[0], 0), 1) if mode == "same" else 0
    return _convolved(x, move.flipped(el.conjugated(y), 0), mode, is_swapped)
