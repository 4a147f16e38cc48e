"""The convolutions and the recursive filters of `scipy.signal`."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.signal

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import FLOAT, INT, Type
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Axes, Int, Maybe, Operand
from pijit.ops.numpy.broadcasting import aligned, common_shape, conformed
from pijit.ops.numpy.delegation import Steps, delegates, real_call, widened
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_array, common_dtype
from pijit.ops.numpy.options import as_axes, as_axis, as_dtype
from pijit.ops.numpy.padding import pad
from pijit.ops.numpy.registry import apply, implements
from pijit.ops.numpy.ufuncs import call_ufunc, if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.convolution import convolved, mirrored
from pijit.ops.primitives.filters import (
    correlation,
    feedback,
    padded_along,
    sections,
    weighted_past,
)
from pijit.ops.primitives.reductions import cumsum, reduce_sum
from pijit.ops.primitives.runtime import as_size, greatest, least, require, static_int

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_BOUNDARIES |= {"pad": "constant", "circular": "wrap", "symmetric": "symmetric"}


def _fits_in(kernel: Value, x: Value) -> bool:
    fits = [current().decide(n, ">=", m) for n, m in zip(x.shape, kernel.shape, strict=True)]
    if None in fits and False not in fits:
        raise Unsupported("run-time-value", "which operand is the larger depends on the data")
    return all(fits)


@implements(scipy.signal.convolve)
def convolve(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Value:
    x, kernel = as_array(in1), as_array(in2)
    if mode not in ("full", "same", "valid") or method not in ("auto", "direct", "fft"):
        raise WouldRaise("an unknown mode or method")
    dtype = common_dtype(x, kernel)
    x, kernel = el.cast(x, dtype), el.cast(kernel, dtype)
    require(x.ndim, "==", kernel.ndim, "the operands differ in rank")
    if not x.shape:
        return x * kernel
    for dim in x.shape + kernel.shape:
        require(dim, ">=", 1, "an operand is empty")
    if mode == "valid":
        if not _fits_in(kernel, x):
            x, kernel = kernel, x
            if not _fits_in(kernel, x):
                raise WouldRaise("neither operand fits in the other")
        return if_finite(convolved(x, kernel, "valid", method), "a convolution is not finite")
    full = if_finite(convolved(x, kernel, "full", method), "a convolution is not finite")
    if mode == "full":
        return full
    starts = tuple((dim - 1) // 2 for dim in kernel.shape)
    return move.window(full, starts=starts, steps=(1,) * x.ndim, shape=x.shape)


@implements(scipy.signal.correlate)
def correlate(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Value:
    return convolve(in1, mirrored(as_array(in2)), mode, method)


def _convolved_shape(x: Value, kernel: Value, mode: str, axes: list[int]) -> Shape:
    """Return the shape of a convolution along some axes. The others broadcast."""
    require(x.ndim, "==", kernel.ndim, "the operands differ in rank")
    require(x.ndim * x.type.size * kernel.type.size, ">=", 1, "an operand is empty or has no axes")
    if mode == "same":
        return x.shape

    def length(axis: int, n: Dim, m: Dim) -> Dim:
        if axis not in axes:
            return common_shape((n,), (m,))[0]
        return n + m - 1 if mode == "full" else greatest(n, m) - least(n, m) + 1

    return tuple(map(length, range(x.ndim), x.shape, kernel.shape))


def _fast_length(length: Dim) -> Dim:
    if isinstance(length, int):
        return int(scipy.fft.next_fast_len(length, real=True))
    found, _ = real_call(scipy.fft.next_fast_len, [Type(INT, ())], (length, True), {})
    return as_size(found, minimum=1)


@delegates(scipy.signal.fftconvolve, scipy.signal.oaconvolve)
def fftconvolve(in1: Operand, in2: Operand, mode: str = "full", axes: Axes = None) -> Steps:
    x, kernel = as_array(in1), as_array(in2)
    require(x.ndim, "==", kernel.ndim, "the operands differ in rank")
    chosen = [k for k in sorted(as_axes(axes, x.ndim)) if 1 not in (x.shape[k], kernel.shape[k])]
    shape = _convolved_shape(x, kernel, mode, chosen)
    dtypes = (each.dtype if each.type.is_inexact or not chosen else FLOAT for each in (x, kernel))
    yield Type(as_dtype(np.result_type(*dtypes)), shape)
    full, (x, kernel) = _convolved_shape(x, kernel, "full", chosen), widened(x, kernel)
    lengths = [_fast_length(full[axis]) for axis in chosen]
    there, back = ("fftn", "ifftn") if x.type.is_complex else ("rfftn", "irfftn")

    def transformed(name: str, signal: Value) -> Value:
        found: Value = (
            apply(getattr(scipy.fft, name), (signal, lengths, chosen), {}) if chosen else signal
        )
        return found

    found = transformed(
        back, call_ufunc(np.multiply, *(transformed(there, each) for each in (x, kernel)))
    )
    starts = tuple((whole - part) // 2 for whole, part in zip(full, shape, strict=True))
    yield move.window(found, starts=starts, steps=(1,) * x.ndim, shape=shape)


def _in_two_dimensions(
    is_convolution: bool,
    in1: Operand,
    in2: Operand,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Operand = 0,
) -> Steps:
    x, kernel = as_array(in1), as_array(in2)
    yield Type(common_dtype(x, kernel), shape := _convolved_shape(x, kernel, mode, [0, 1]))
    if boundary not in [*_BOUNDARIES]:
        return
    x, kernel = widened(x, kernel)
    kernel = (
        functools.reduce(move.flipped, range(x.ndim), kernel)
        if is_convolution
        else el.conjugated(kernel)
    )
    if mode == "valid" and not _fits_in(kernel, x):
        if not _fits_in(x, kernel):
            raise WouldRaise("neither operand fits in the other")
        found = mirrored(correlation(kernel, x))  # SciPy swaps them, and conjugates the wrong one
        yield el.conjugated(found) if is_convolution else found
        return
    reaches = (out + m - 1 - n for out, m, n in zip(shape, kernel.shape, x.shape, strict=True))
    widths = [(each - each // 2, each // 2)[:: 1 if is_convolution else -1] for each in reaches]
    options = {"constant_values": fillvalue} if _BOUNDARIES[boundary] == "constant" else {}
    yield correlation(pad(x, widths, _BOUNDARIES[boundary], **options), kernel)


delegates(scipy.signal.convolve2d, is_in_c_order=True)(functools.partial(_in_two_dimensions, True))
delegates(scipy.signal.correlate2d)(functools.partial(_in_two_dimensions, False))


def _coefficients(given: Operand) -> Value:
    x = as_array(given)
    require(1, ">=", x.ndim, "the coefficients must be a vector")
    require(x.type.size, ">=", 1, "there are no coefficients")
    return move.reshaped(x, (x.type.size,))


def _filtered_type(x: Value, axis: Int, *others: Maybe) -> tuple[Type, int]:
    """Return the type of a recursive filter's result, and the axis of time."""
    require(x.shape[time := as_axis(axis, x.ndim)], ">=", 1, "the signal is empty")
    dtype = common_dtype(x, *(as_array(each) for each in others if each is not None))
    return Type(dtype if dtype.kind in "fc" else FLOAT, x.shape), time


def _recursion(b: Value, a: Value, x: Value, axis: int, state: Value | None = None) -> Value:
    """Apply the filter with these coefficients, from rest or from `state`."""
    drive, first = weighted_past(x, b, axis), getitem(a, 0)
    if state is not None:
        early = move.along(state, axis, 0, least(state.shape[axis], x.shape[axis]))
        drive = move.add_window(drive, first * early, starts=(0,) * x.ndim, steps=(1,) * x.ndim)
    return drive / first if a.shape == (1,) else feedback(drive, a, along=axis)


def _last_state(b: Value, a: Value, x: Value, y: Value, axis: int, state: Value) -> Value:
    """Return what a filter that has turned `x` into `y` would add to the samples after those."""
    count = state.shape[axis]
    used = least(count, x.shape[axis])

    def echo(signal: Value, weights: Value) -> Value:
        tail = padded_along(move.along(signal, axis, x.shape[axis] - used, used), axis, 0, count)
        return move.along(weighted_past(tail, weights, axis), axis, used, count)

    unused = padded_along(move.along(state, axis, used, count - used), axis, 0, used)
    return (echo(x, b) - echo(y, a)) / getitem(a, 0) + unused


@delegates(scipy.signal.lfilter)
def lfilter(b: Operand, a: Operand, x: Operand, axis: Int = -1, zi: Maybe = None) -> Steps:
    b, a, x = _coefficients(b), _coefficients(a), as_array(x)
    type_, time = _filtered_type(x, axis, b, a, zi)
    if zi is None:
        yield type_
        b, a, x = widened(b, a, x)
        yield _recursion(b, a, x, time)
        return
    shape = move.replaced(x.shape, time, greatest(*b.shape, *a.shape) - 1)
    yield type_, Type(type_.dtype, shape)
    b, a, x, state = widened(b, a, x, zi)
    y = _recursion(b, a, x, time, state := move.expanded(aligned(state, shape), shape))
    yield y, _last_state(b, a, x, y, time, state)


def _gain(b: Value, a: Value) -> Value:
    return reduce_sum(b, axes=(b.ndim - 1,)) / reduce_sum(a, axes=(a.ndim - 1,))


def _settled_state(b: Value, a: Value) -> Value:
    """Return a filter's state after an endless input of ones."""
    count = greatest(*b.shape, *a.shape)
    b, a = (padded_along(each, 0, 0, count - each.shape[0]) for each in (b, a))
    terms = move.along((b - _gain(b, a) * a) / getitem(a, 0), 0, count - 1, count - 1, -1)
    return move.flipped(cumsum(terms, axis=0), 0)


@delegates(scipy.signal.lfilter_zi)
def lfilter_zi(b: Operand, a: Operand) -> Steps:
    b, a = _coefficients(b), _coefficients(a)
    yield Type(_filtered_type(b, 0, a)[0].dtype, (greatest(*b.shape, *a.shape) - 1,))
    yield _settled_state(*widened(b, a))


def _as_sections(sos: Operand) -> Value:
    """Return the rows of `sos`. SciPy reads no first coefficient of a denominator, as it is 1."""
    rows = as_array(sos)
    require(rows.ndim - 1, "<", 2, "the sections must be the rows of a matrix")
    count = static_int(rows.shape[0]) if rows.ndim == 2 else 1
    require(count, ">=", 1, "there are no sections")
    rows = conformed(rows, (count, 6)[-max(rows.ndim, 1) :])
    return el.where(el.equal(move.iota(length=6), 3), 1, move.reshaped(rows, (count, 6)))


def _halves(sos: Value) -> list[tuple[Value, Value]]:
    rows = (getitem(sos, number) for number in range(static_int(sos.shape[0])))
    return [(move.along(row, 0, 0, 3), move.along(row, 0, 3, 3)) for row in rows]


@delegates(scipy.signal.sosfilt)
def sosfilt(sos: Operand, x: Operand, axis: Int = -1, zi: Maybe = None) -> Steps:
    sos, x = _as_sections(sos), as_array(x)
    type_, time = _filtered_type(x, axis, sos, zi)
    if zi is None:
        yield type_
        yield sections(*widened(x, sos), along=time)
        return
    yield type_, Type(type_.dtype, shape := (sos.shape[0], *move.replaced(x.shape, time, 2)))
    (sos, x, states), after = widened(sos, x, zi), []
    for number, (b, a) in enumerate(_halves(sos)):
        y = _recursion(b, a, x, time, state := getitem(conformed(states, shape), number))
        after.append(_last_state(b, a, x, y, time, state))
        x = y
    yield x, shapes.stack(after)


@delegates(scipy.signal.sosfilt_zi, is_in_c_order=True)
def sosfilt_zi(sos: Operand) -> Steps:
    rows = _as_sections(sos)
    yield Type(_filtered_type(rows, 0)[0].dtype, (rows.shape[0], 2))
    (rows,) = widened(move.reshaped(as_array(sos), rows.shape))
    states, level = [], el.constant(1, rows)
    for b, a in _halves(rows):
        states.append(level * _settled_state(b, a))
        level *= _gain(b, a)
    yield shapes.stack(states)


def _there_and_back(
    from_rest: Callable[[Value], Value],
    gain: Value,
    x: Value,
    axis: int,
    padtype: str | None,
    width: Dim,
) -> Value:
    """Filter a padded signal both ways, each time as if its first sample had always been there."""
    length, width = x.shape[axis], 0 if padtype is None else greatest(width, 0)
    require(width, "<", length, "the signal is no longer than its padding")
    margins = []
    for end, start in ((0, width), (length - 1, length - 2)) if width != 0 else ():
        edge, image = move.along(x, axis, end, 1), move.along(x, axis, start, width, -1)
        level = move.expanded(edge, image.shape)
        margins.append(
            image if padtype == "even" else 2 * edge - image if padtype == "odd" else level
        )
    x = move.concatenate(margins[0], x, margins[1], axis=axis) if margins else x
    for _ in range(2):
        first = move.along(x, axis, 0, 1)
        x = move.flipped(from_rest(x - first) + gain * first, axis)
    return move.along(x, axis, width, length)


@delegates(scipy.signal.filtfilt)
def filtfilt(
    b: Operand,
    a: Operand,
    x: Operand,
    axis: Int = -1,
    padtype: str | None = "odd",
    padlen: Int | None = None,
    method: str = "pad",
    irlen: Int | None = None,
) -> Steps:
    b, a, x = _coefficients(b), _coefficients(a), as_array(x)
    type_, time = _filtered_type(x, axis, b, a)
    yield type_
    if method == "pad":
        b, a, x = widened(b, a, x)
        width = 3 * greatest(*b.shape, *a.shape) if padlen is None else as_size(padlen)
        yield _there_and_back(
            lambda u: _recursion(b, a, u, time), _gain(b, a), x, time, padtype, width
        )


@delegates(scipy.signal.sosfiltfilt)
def sosfiltfilt(
    sos: Operand, x: Operand, axis: Int = -1, padtype: str | None = "odd", padlen: Int | None = None
) -> Steps:
    sos, x = _as_sections(sos), as_array(x)
    type_, time = _filtered_type(x, axis, sos)
    yield type_
    sos, x = widened(sos, x)
    if padlen is None:  # a zero in the last place of a numerator and of a denominator shortens it
        zeros = reduce_sum(el.cast(el.equal(sos, 0), INT), axes=(0,))
        taps = 2 * sos.shape[0] + 1 - el.minimum(getitem(zeros, (0, 2)), getitem(zeros, (0, 5)))
    width = as_size(3 * taps, minimum=1) if padlen is None else as_size(padlen)
    gain = functools.reduce(el.multiply, (_gain(b, a) for b, a in _halves(sos)))
    yield _there_and_back(lambda u: sections(u, sos, along=time), gain, x, time, padtype, width)
