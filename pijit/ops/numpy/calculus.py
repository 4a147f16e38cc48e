"""Differences, integrals, polynomials, interpolation and convolution of samples."""

import functools
import operator

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Scalar, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, COMPLEX, FLOAT
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axes, Flag, Int, Maybe, Operand, Results, Unset
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.creation import array, asarray
from pijit.ops.numpy.indexing import subscript
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype
from pijit.ops.numpy.options import as_axes, as_axis, as_flag, as_length
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.scalars import operate
from pijit.ops.numpy.statistics import all_, sum_
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import convolution, interpolation, ordering
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.folds import MOST_UNROLLED, folded
from pijit.ops.primitives.reductions import cumprod
from pijit.ops.primitives.runtime import ensure, greatest, least, require, size_value, static_int
from pijit.ops.primitives.special import without_slope

_add = functools.partial(call_ufunc, np.add)
_multiply = functools.partial(call_ufunc, np.multiply)
_divide = functools.partial(call_ufunc, np.divide)


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    """Return `x[1:]` and `x[:-1]` along an axis."""
    count = greatest(x.shape[axis] - 1, 0)
    return move.along(x, axis, 1, count), move.along(x, axis, 0, count)


@implements(np.diff, may_alias=True)
def diff(
    a: Operand,
    n: Int = 1,
    axis: Int = -1,
    prepend: Operand | Unset = ...,
    append: Operand | Unset = ...,
) -> Value:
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
    difference = el.not_equal if x.dtype == BOOL else el.subtract
    if order > MOST_UNROLLED:
        return _long_difference(difference, x, order, at)
    for _ in range(order):
        x = difference(*_neighbours(x, at))
    return x


def _long_difference(difference: Primitive, x: Value, order: int, axis: int) -> Value:
    """Emit `np.diff` of a high `order` as a loop, so that the graph stays small."""
    dim = x.shape[axis]
    places = ordering.on_axis(move.iota(length=dim), axis, x.ndim)

    def step(index: Dim, y: Value) -> Value:
        is_kept = places < size_value(dim - index - 1)
        return el.where(is_kept, difference(shapes.roll(y, -1, axis), el.where(is_kept, y, 0)), 0)

    return move.along(folded(order, step, x), axis, 0, greatest(dim - order, 0))


@implements(np.gradient)
def gradient(f: Operand, *spacings: Operand, axis: Axes = None, edge_order: Int = 1) -> Results:
    y, order = as_array(f), static_int(edge_order)
    axes = as_axes(axis, y.ndim)
    if not spacings or (len(spacings) == 1 and not shapes.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or order not in (1, 2) or y.dtype == BOOL:
        raise WouldRaise("invalid arguments to gradient()")
    y = y if y.type.is_inexact else el.cast(y, FLOAT)
    found = [_slopes(y, *pair, order) for pair in zip(axes, spacings, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


def _slopes(y: Value, axis: int, spacing: Operand, edge_order: int) -> Value:
    """Return `np.gradient` of `y` along one axis, for an even step or for given coordinates."""
    dim, places = y.shape[axis], as_operand(spacing)
    require(dim, ">=", edge_order + 1, "too few points for a numerical gradient")
    if not places.shape:
        return _even_slopes(y, axis, places, edge_order)
    steps = diff(conformed(places if places.type.is_inexact else el.cast(places, FLOAT), (dim,)))
    step = subscript(steps, 0, 0)
    even = _even_slopes(y, axis, step, edge_order)
    uneven = _uneven_slopes(y, axis, ordering.on_axis(steps, axis, y.ndim), edge_order)
    # Equal steps take the shorter formula, but a change of any one coordinate leads to the other.
    is_smooth = call_ufunc(np.isfinite, uneven)
    moving = el.where(is_smooth, uneven, 0)
    even = el.where(is_smooth, without_slope(even) - (without_slope(moving) - moving), even)
    return el.where(all_(el.equal(steps, step)), even, uneven)


def _chords(y: Value, axis: int, first: Value, last: Value) -> tuple[Value, Value]:
    """Return `np.gradient`'s one-sided slopes at both ends, given the spacing at each."""
    rises = (diff(move.along(y, axis, start, 2), axis=axis) for start in (0, y.shape[axis] - 2))
    return _divide(next(rises), first), _divide(next(rises), last)


def _weighted(y: Value, axis: int, start: Dim, count: Dim, *weights: Scalar) -> Value:
    terms = (_multiply(w, move.along(y, axis, start + k, count)) for k, w in enumerate(weights))
    return functools.reduce(_add, terms)


def _joined(y: Value, axis: int, *parts: Value) -> Value:
    return move.concatenate(*(el.cast(part, y.dtype) for part in parts), axis=axis)


def _even_slopes(y: Value, axis: int, step: Value, edge_order: int) -> Value:
    dim = y.shape[axis]
    rise = move.along(y, axis, 2, dim - 2) - move.along(y, axis, 0, dim - 2)
    inner = _divide(rise, operate(operator.mul, 2.0, step))
    if edge_order == 1:
        first, last = _chords(y, axis, step, step)
        return _joined(y, axis, first, inner, last)

    def edge(start: Dim, *numbers: float) -> Value:
        """Return the slope at one end: three points, weighted by `numbers`, over the step."""
        weights = (operate(operator.truediv, number, step) for number in numbers)
        return _weighted(y, axis, start, 1, *weights)

    return _joined(y, axis, edge(0, -1.5, 2.0, -0.5), inner, edge(dim - 3, 0.5, -2.0, 1.5))


def _uneven_slopes(y: Value, axis: int, steps: Value, edge_order: int) -> Value:
    dim, (ahead, behind) = y.shape[axis], _neighbours(steps, axis)
    both = behind + ahead
    scales = behind * both, behind * ahead, ahead * both

    def slopes(start: Dim, count: Dim, *tops: Value) -> Value:
        weights = (
            move.along(top / scale, axis, start, count)
            for top, scale in zip(tops, scales, strict=True)
        )
        return _weighted(y, axis, start, count, *weights)

    inner = slopes(0, dim - 2, -ahead, ahead - behind, behind)
    if edge_order == 1:
        first, last = _chords(y, axis, *(move.along(steps, axis, at, 1) for at in (0, dim - 2)))
    else:
        first = slopes(0, 1, -(2 * behind + ahead), both, -behind)
        last = slopes(dim - 3, 1, ahead, -both, 2 * ahead + behind)
    return _joined(y, axis, first, inner, last)


@implements(np.trapezoid)
def trapezoid(y: Operand, x: Maybe = None, dx: Operand = 1.0, axis: Int = -1) -> Value:
    heights = as_array(y)
    at = as_axis(axis, heights.ndim)
    if x is not None:
        is_shared = shapes.ndim(x) == 1
        dx = ordering.on_axis(diff(x), at, heights.ndim) if is_shared else diff(x, axis=axis)
    return sum_(_divide(_multiply(dx, _add(*_neighbours(heights, at))), 2.0), axis)


@implements(np.polyval)
def polyval(p: Operand, x: Operand) -> Value:
    coefficients, points = asarray(p), as_array(x)
    require(count := shapes.length(coefficients), ">=", 1, "there are no coefficients")

    def step(index: Dim, total: Value) -> Value:
        row = move.reshape(move.along(coefficients, 0, index, 1), shape=coefficients.shape[1:])
        return _add(_multiply(total, points), row)

    first = step(0, move.filled(0, points.dtype, points.shape))  # which settles the type
    return folded(count - 1, lambda index, total: step(index + 1, total), first)


@implements(np.vander)
def vander(x: Operand, N: Int | None = None, increasing: Flag = False) -> Value:
    points = as_array(x)
    if points.ndim != 1:
        raise WouldRaise("x must be a one-dimensional array or sequence")
    count = points.shape[0] if N is None else as_length(N)
    column = el.cast(move.reshaped(points, (*points.shape, 1)), np.promote_types(points.dtype, int))
    powers = cumprod(el.where(move.iota(length=count) > 0, column, 1), axis=1)
    return powers if as_flag(increasing) else move.flipped(powers, 1)


@implements(np.interp)
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Maybe = None,
    right: Maybe = None,
    period: Maybe = None,
) -> Value:
    points, knots, values = el.cast(as_array(x), FLOAT), asarray(xp, FLOAT), as_array(fp)
    values = el.cast(values, COMPLEX if values.type.is_complex else FLOAT)
    require(knots.ndim, "==", 1, "the knots must be a vector")
    require(knots.shape[0], ">=", 1, "there are no knots")
    values = conformed(values, knots.shape)
    if period is not None:
        points, knots, values = _one_period(points, knots, values, _scalar(period, knots))
        left = right = None
    ends = (
        subscript(values, 0, place) if given is None else _scalar(given, values)
        for given, place in ((left, 0), (right, -1))
    )
    found = interpolation.interp(ordering.flattened(points), knots, values, *ends)
    return move.reshaped(found, points.shape)


def _scalar(number: Operand, like: Value) -> Value:
    return el.cast(conformed(as_array(number), ()), like.dtype)


def _one_period(points: Value, knots: Value, values: Value, period: Value) -> tuple[Value, ...]:
    """Prepare `np.interp` with a period: wrap the points and knots, and add a knot at each end."""
    ensure(el.not_equal(period, 0), "the period must not be zero")
    period = el.fabs(period)
    order = ordering.argsort(knots % period, axis=0, algorithm=None)
    knots, values = move.gather(knots % period, order), move.gather(values, order)
    (first, last), (own_first, own_last) = (
        [move.along(each, 0, at, 1) for at in (0, knots.shape[0] - 1)] for each in (knots, values)
    )
    return (
        points % period,
        move.concatenate(last - period, knots, first + period, axis=0),
        move.concatenate(own_last, values, own_first, axis=0),
    )


def _vectors(a: Operand, v: Operand, least_rank: int) -> tuple[Value, Value]:
    x, y = array(a, ndmin=least_rank), array(v, ndmin=least_rank)
    for each in (x, y):
        require(each.ndim, "==", 1, "the operands must be vectors")
        require(each.shape[0], ">=", 1, "the operands must not be empty")
    dtype = common_dtype(x, y)
    return el.cast(x, dtype), el.cast(y, dtype)


def _convolved(x: Value, y: Value, mode: str, lag: Dim = 0) -> Value:
    """Convolve two vectors. With `lag` 1, mode "same" centres an even kernel one element later."""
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
def convolve(a: Operand, v: Operand, mode: str = "full") -> Value:
    return _convolved(*_vectors(a, v, 1), mode)


@implements(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Value:
    x, y = _vectors(a, v, 0)
    is_swapped = least(greatest(y.shape[0] - x.shape[0], 0), 1) if mode == "same" else 0
    return _convolved(x, convolution.mirrored(y), mode, is_swapped)
