"""Each of `ndimage`'s linear filters is some correlations with an extended input."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import FLOAT, INT, Type
from pijit.ops.numpy.arguments import Axes, DTypeArg, Int, Ints, Operand
from pijit.ops.numpy.delegation import Steps, as_real, constant_of, delegates, widened
from pijit.ops.numpy.operands import as_array, as_operand
from pijit.ops.numpy.options import as_axes, as_axis
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.filters import correlation
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import as_size, greatest, least, require, size_value, static_int
from pijit.ops.scipy.ndimage.options import extended, for_each, result_type, truncated

Modes = str | Sequence[str]

LEAST_SIGMA = 1e-15  # SciPy leaves an axis alone unless its sigma is larger

_filter = functools.partial(delegates, is_in_c_order=True)


def _correlated(x: Value, kernel: Value, leads: dict[int, Dim], mode: str, cval: Operand) -> Value:
    """Correlate along some axes, on each of which `leads` taps come before the element's own."""
    widths = {}
    for axis, lead in leads.items():
        reach = kernel.shape[axis] - 1
        widths[axis] = (before := least(greatest(lead, 0), reach)), reach - before
    return correlation(extended(x, widths, mode, cval), el.cast(kernel, x.dtype))


def _along(x: Value, taps: Operand, axis: int, mode: str, cval: Operand, origin: Int = 0) -> Value:
    vector = as_array(taps)
    leads = {axis: vector.shape[0] // 2 + as_size(origin)}
    return _correlated(x, on_axis(vector, axis, x.ndim), leads, mode, cval)


def _weighted(
    is_convolution: bool,
    input: Operand,
    weights: Operand,
    output: DTypeArg = None,
    mode: str = "reflect",
    cval: Operand = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
) -> Steps:
    dtype, shape, *_ = result_type(input, output)
    x, kernel = widened(input, weights)
    is_promoted = x.type.is_complex and output is None
    yield Type(np.promote_types(dtype, np.complex64) if is_promoted else dtype, shape)
    chosen = as_axes(axes, x.ndim)
    require(kernel.ndim, "==", len(chosen), "the weights have the wrong rank")
    lengths = dict(zip(sorted(chosen), kernel.shape, strict=True))
    kernel = move.reshaped(kernel, tuple(lengths.get(axis, 1) for axis in range(x.ndim)))
    origins = map(as_size, for_each(origin, len(chosen)))
    shifts = zip(chosen if len(chosen) < x.ndim else range(x.ndim), origins, strict=True)
    if is_convolution:
        kernel = functools.reduce(move.flipped, chosen, kernel)
        leads = {axis: (lengths[axis] - 1) // 2 - shift for axis, shift in shifts}
    else:
        kernel = el.conjugated(kernel)
        leads = {axis: lengths[axis] // 2 + shift for axis, shift in shifts}
    yield _correlated(x, kernel, leads, mode, cval)


def _weighted_along(
    is_convolution: bool,
    input: Operand,
    weights: Operand,
    axis: Int = -1,
    output: DTypeArg = None,
    mode: str = "reflect",
    cval: Operand = 0.0,
    origin: Int = 0,
) -> Steps:
    return _weighted(is_convolution, input, weights, output, mode, cval, origin, axes=[axis])


def _bell(sigma: Value, order: int, radius: Dim) -> Value:
    """Return the taps of a Gaussian or a derivative of it, by Hermite's recurrence."""
    places = as_real(move.iota(length=2 * radius + 1)) - as_real(radius)
    precision = 1 / (sigma * sigma)
    taps = el.exp(-0.5 * precision * places * places)
    earlier = taps = taps / reduce_sum(taps, axes=(0,))
    for degree in range(order):
        earlier, taps = taps, precision * (places * taps - degree * earlier)
    return taps


def _radius(sigma: Operand, truncate: Operand, radius: Int | None) -> Dim:
    if radius is not None:
        return greatest(as_size(radius), 0)
    factors = constant_of(truncate), constant_of(sigma)
    if None in factors:
        return truncated(el.maximum(as_real(truncate) * as_real(sigma) + 0.5, 0))
    return truncated(max(factors[0] * factors[1] + 0.5, 0))


@_filter(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Operand,
    sigma: Operand,
    axis: Int = -1,
    order: Int = 0,
    output: DTypeArg = None,
    mode: str = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: Int | None = None,
) -> Steps:
    yield result_type(input, output)
    (x,) = widened(input)
    taps = _bell(_one(sigma), static_int(order), _radius(_one(sigma), truncate, radius))
    yield _along(x, taps, as_axis(axis, x.ndim), mode, cval)


def _one(number: Operand) -> Value:
    if (x := as_real(number)).shape:
        raise Unsupported("call-form", "an array stands for one number")
    return x


def _blurred(
    x: Value,
    sigma: Operand,
    order: Ints,
    mode: Modes,
    cval: Operand,
    truncate: Operand = 4.0,
    radius: Ints | None = None,
    axes: Axes = None,
) -> Value:
    chosen = as_axes(axes, x.ndim)
    options = (for_each(option, len(chosen)) for option in (sigma, order, mode, radius))
    for axis, given, degree, boundary, reach in zip(chosen, *options, strict=True):
        width, known = _one(given), constant_of(given)
        if known is None:  # an axis that is left alone gets the one tap 1
            is_wide = width > LEAST_SIGMA
            width = el.where(is_wide, width, 1)
            reach = el.where(is_wide, size_value(_radius(width, truncate, reach)), 0)
            taps = el.where(is_wide, _bell(width, static_int(degree), as_size(reach, minimum=0)), 1)
        elif known > LEAST_SIGMA:
            taps = _bell(width, static_int(degree), _radius(width, truncate, reach))
        else:
            continue
        x = _along(x, taps, axis, boundary, cval)
    return x


@_filter(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Operand,
    sigma: Operand,
    order: Ints = 0,
    output: DTypeArg = None,
    mode: Modes = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: Ints | None = None,
    axes: Axes = None,
) -> Steps:
    yield result_type(input, output)
    yield _blurred(widened(input)[0], sigma, order, mode, cval, truncate, radius, axes)


def _gaussian_derivatives(
    order: int,
    input: Operand,
    sigma: Operand,
    output: DTypeArg = None,
    mode: Modes = "reflect",
    cval: Operand = 0.0,
    *,
    axes: Axes = None,
    truncate: Operand = 4.0,
    radius: Ints | None = None,
) -> Steps:
    """Define the size of the gradient for `order` 1, and the Laplacian for 2."""
    yield result_type(input, output)
    (x,) = widened(input)
    chosen = as_axes(axes, x.ndim)
    if order == 2 and len(chosen) < x.ndim:
        widths = dict(zip(chosen, for_each(sigma, len(chosen)), strict=True))
        sigma = [widths.get(axis, 0) for axis in range(x.ndim)]
    terms = [
        _blurred(
            x, sigma, [order * (k == axis) for k in range(x.ndim)], each, cval, truncate, radius
        )
        for axis, each in zip(chosen, for_each(mode, len(chosen)), strict=True)
    ]
    is_length = order == 1 and bool(terms)
    yield el.sqrt(_total([*map(el.square, terms)], x)) if is_length else _total(terms, x)


def _total(terms: list[Value], if_none: Value) -> Value:
    return functools.reduce(operator.add, terms or [if_none])


@_filter(scipy.ndimage.laplace)
def laplace(
    input: Operand,
    output: DTypeArg = None,
    mode: Modes = "reflect",
    cval: Operand = 0.0,
    *,
    axes: Axes = None,
) -> Steps:
    yield result_type(input, output)
    (x,) = widened(input)
    chosen = as_axes(axes, x.ndim)
    pairs = zip(chosen, for_each(mode, len(chosen)), strict=True)
    yield _total([_along(x, [1, -2, 1], axis, boundary, cval) for axis, boundary in pairs], x)


def _edges(
    centre: int,
    input: Operand,
    axis: Int = -1,
    output: DTypeArg = None,
    mode: Modes = "reflect",
    cval: Operand = 0.0,
) -> Steps:
    """Define a difference along one axis, which the taps (1, `centre`, 1) smooth on the others."""
    yield result_type(input, output)
    (x,) = widened(input)
    first, modes = as_axis(axis, x.ndim), for_each(mode, x.ndim)
    x = _along(x, [-1, 0, 1], first, modes[first], cval)
    for other in (each for each in range(x.ndim) if each != first):
        x = _along(x, [1, centre, 1], other, modes[other], cval)
    yield x


@_filter(scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Operand,
    size: Operand = 3,
    output: DTypeArg = None,
    mode: Modes = "reflect",
    cval: Operand = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
) -> Steps:
    yield result_type(input, output)
    (x,) = widened(input)
    chosen = as_axes(axes, x.ndim)
    options: Any = (for_each(option, len(chosen)) for option in (size, mode, origin))
    for axis, given, boundary, shift in zip(chosen, *options, strict=True):
        count = greatest(as_size(el.cast(as_operand(given), INT)), 1)
        if count != 1:
            taps = move.filled(1, FLOAT, (count,)) / as_real(count)
            x = _along(x, taps, axis, boundary, cval, shift)
    yield x


@_filter(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Operand,
    size: Int,
    axis: Int = -1,
    output: DTypeArg = None,
    mode: str = "reflect",
    cval: Operand = 0.0,
    origin: Int = 0,
) -> Steps:
    return uniform_filter(input, size, output, mode, cval, origin, axes=[axis])


_filter(scipy.ndimage.correlate)(functools.partial(_weighted, False))
_filter(scipy.ndimage.convolve)(functools.partial(_weighted, True))
_filter(scipy.ndimage.correlate1d)(functools.partial(_weighted_along, False))
_filter(scipy.ndimage.convolve1d)(functools.partial(_weighted_along, True))
_filter(scipy.ndimage.gaussian_gradient_magnitude)(functools.partial(_gaussian_derivatives, 1))
_filter(scipy.ndimage.gaussian_laplace)(functools.partial(_gaussian_derivatives, 2))
_filter(scipy.ndimage.prewitt)(functools.partial(_edges, 1))
_filter(scipy.ndimage.sobel)(functools.partial(_edges, 2))
