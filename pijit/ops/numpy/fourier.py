"""`numpy.fft`."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Value
from pijit.ir.sizes import Dim, smaller
from pijit.ops.numpy.arguments import Axes, Int, Operand, Unset
from pijit.ops.numpy.linalg import result_dtype
from pijit.ops.numpy.operands import as_array, as_operand
from pijit.ops.numpy.options import SEQUENCES, as_axis, as_extent, one_or_many
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.scalars import operate
from pijit.ops.numpy.shapes import roll
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import fourier
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require

Transform = Callable[..., Value]
_LISTED = (*SEQUENCES, type(None))


def as_norm(norm: str | None) -> str:
    if norm is not None and norm not in fourier.OPPOSITE:
        raise WouldRaise(f"invalid norm {norm!r}")
    return norm or "backward"


def as_points(n: Int | None, default: Dim) -> Dim:
    points = default if n is None else as_extent(n)
    require(points, ">=", 1, "invalid number of FFT data points")
    return points


def _as_complex(a: Operand) -> Value:
    x = as_array(a)
    return el.cast(x, np.promote_types(result_dtype(x), np.complex64))


def resized(x: Value, axis: int, length: Dim) -> Value:
    """Cut an axis short, or fill it up with zeros, to give it this length."""
    if x.shape[axis] == length:
        return x
    if current().decide(x.shape[axis], ">=", length):
        return move.along(x, axis, 0, length)
    zeros = move.filled(0, x.dtype, move.replaced(x.shape, axis, length))
    kept = move.along(x, axis, 0, smaller(x.shape[axis], length))
    return move.add_window(zeros, kept, starts=(0,) * x.ndim, steps=(1,) * x.ndim)


def _transformed(
    primitive: Primitive, x: Value, n: Int | None, axis: Int, norm: str | None
) -> Value:
    at = as_axis(axis, x.ndim)
    return primitive(resized(x, at, as_points(n, x.shape[at])), axis=at, norm=as_norm(norm))


@implements(np.fft.fft)
def fft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    return _transformed(fourier.fft, _as_complex(a), n, axis, norm)


@implements(np.fft.ifft)
def ifft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    return _transformed(fourier.ifft, _as_complex(a), n, axis, norm)


@implements(np.fft.rfft)
def rfft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    x = as_array(a)
    if x.type.is_complex:
        raise WouldRaise("rfft() takes real numbers")
    return _transformed(fourier.rfft, el.cast(x, result_dtype(x)), n, axis, norm)


@implements(np.fft.irfft)
def irfft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    x = _as_complex(a)
    at = as_axis(axis, x.ndim)
    points = as_points(n, 2 * (x.shape[at] - 1))
    return fourier.real_signal(resized(x, at, points // 2 + 1), points, at, as_norm(norm))


@implements(np.fft.hfft)
def hfft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    return irfft(el.conjugated(as_array(a)), n, axis, fourier.OPPOSITE[as_norm(norm)])


@implements(np.fft.ihfft)
def ihfft(a: Operand, n: Int | None = None, axis: Int = -1, norm: str | None = None) -> Value:
    return el.conjugate(rfft(a, n, axis, fourier.OPPOSITE[as_norm(norm)]))


def lengths_of(x: Value, s: Axes, axes: Axes) -> list[tuple[Dim | None, int]]:
    """Return an FFT's length (None for the default) and axis number, for each of its axes."""
    if not isinstance(s, _LISTED) or not isinstance(axes, _LISTED):
        raise Unsupported("call-form", "`s` and `axes` are compiled as lists or tuples")
    if s is not None and (axes is None or any(length is None for length in s)):
        raise Unsupported("call-form", "NumPy deprecates `s` without `axes`, or with None in it")
    places = [as_axis(axis, x.ndim) for axis in (range(x.ndim) if axes is None else axes)]
    if not places:
        raise Unsupported("call-form", "a transform over no axes is not compiled")
    if s is None:
        return [(None, axis) for axis in places]
    if len(s) != len(places):
        raise WouldRaise("shape and axes have different lengths")
    return [
        (x.shape[axis] if current().decide(length, "==", -1) else length, axis)
        for length, axis in zip(map(as_extent, s), places, strict=True)
    ]


def over_axes(
    last: Transform,
    default_axes: Axes,
    a: Operand,
    s: Axes = None,
    axes: Axes | Unset = ...,
    norm: str | None = None,
) -> Value:
    """Emit an FFT such as `rfftn`: the transform `last` on the final axis, `(i)fft` on the rest."""
    x = original = as_array(a)
    *others, final = lengths_of(x, s, default_axes if axes is ... else axes)
    if last is not irfft:
        x, others = last(x, *final, norm), others[::-1]
    for length, axis in others:
        points = original.shape[axis] if length is None else length
        x = (fft if last in (fft, rfft) else ifft)(x, points, axis, norm)
    return irfft(x, *final, norm) if last is irfft else x


# Each transform over several axes, by name, has a transform for the last one and default axes.
OVER_AXES = {
    f"{last.__name__}{suffix}": (last, axes)
    for last in (fft, ifft, rfft, irfft)
    for suffix, axes in (("2", (-2, -1)), ("n", None))
}
for _name, _form in OVER_AXES.items():
    implements(getattr(np.fft, _name))(functools.partial(over_axes, *_form))


def _shifted(direction: int, x: Operand, axes: Axes = None) -> Value:
    a = as_array(x)
    if not a.shape:
        raise WouldRaise("a scalar has no axes to shift")
    listed = range(a.ndim) if axes is None else one_or_many(axes)
    places = [as_axis(axis, a.ndim) for axis in listed]
    return roll(a, [direction * (a.shape[axis] // 2) for axis in places], places)


fftshift = implements(np.fft.fftshift)(functools.partial(_shifted, 1))
ifftshift = implements(np.fft.ifftshift)(functools.partial(_shifted, -1))


def _frequencies(bins: Value, n: Int, d: Operand) -> Value:
    """Return the frequencies of FFT bins, `bins / (n * d)`, raising only where NumPy does."""
    if isinstance(d, SEQUENCES):
        raise WouldRaise("the spacing is a sequence")
    period = operate(operator.mul, as_operand(n), d)
    return call_ufunc(np.multiply, bins, operate(operator.truediv, 1.0, period))


@implements(np.fft.fftfreq)
def fftfreq(n: Int, d: Operand = 1.0) -> Value:
    count = as_points(n, default=0)
    bins = move.iota(length=count)
    return _frequencies(el.where(2 * bins < count, bins, bins - count), n, d)


@implements(np.fft.rfftfreq)
def rfftfreq(n: Int, d: Operand = 1.0) -> Value:
    return _frequencies(move.iota(length=as_points(n, default=0) // 2 + 1), n, d)
