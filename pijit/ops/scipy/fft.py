"""`scipy.fft`, which is `numpy.fft` with other names for its arguments and some hints."""

import functools
import math
import os

import scipy.fft

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ops.numpy import fourier
from pijit.ops.numpy.arguments import Axes, Flag, Int, Operand, Unset
from pijit.ops.numpy.linalg import result_dtype
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_axes, as_axis, one_or_many
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.fourier import INVERSE, OPPOSITE, orthonormal
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.runtime import require, size_value, static_int


def _check_workers(workers: Int | None) -> None:
    """Raise `WouldRaise` for a number of `workers` that SciPy would reject."""
    count = 1 if workers is None else static_int(workers)
    if count == 0 or count < -(os.cpu_count() or 1):
        raise WouldRaise("workers is out of range")


def _along_axis(
    transform: fourier.Transform,
    x: Operand,
    n: Int | None = None,
    axis: Int = -1,
    norm: str | None = None,
    overwrite_x: Flag = False,
    workers: Int | None = None,
) -> Value:
    _check_workers(workers)
    return transform(x, n, axis, norm)


def _mirrored(is_inverse: bool, x: Operand, n: Int | None, axis: Int, norm: str | None) -> Value:
    """Emit `fft` or `ifft`. As in SciPy, half of a real signal's spectrum is copied from the rest.

    The two peaks of a frequency then tie exactly, so `argmax` finds the positive one.
    """
    if (data := as_array(x)).type.is_complex:
        return (fourier.ifft if is_inverse else fourier.fft)(data, n, axis, norm)
    half = (fourier.ihfft if is_inverse else fourier.rfft)(data, n, axis, norm)
    at = as_axis(axis, data.ndim)
    points, other = fourier.as_points(n, data.shape[at]), el.conjugate(half)
    positive = move.along(half, at, 1, (points - 1) // 2)
    negative = move.flipped(move.along(other, at, 1, points // 2), at)
    return move.concatenate(move.along(other, at, 0, 1), positive, negative, axis=at)


def _over_axes(
    last: fourier.Transform,
    default_axes: Axes,
    x: Operand,
    s: Axes = None,
    axes: Axes | Unset = ...,
    norm: str | None = None,
    overwrite_x: Flag = False,
    workers: Int | None = None,
) -> Value:
    _check_workers(workers)
    lengths, axes = None if s is None else one_or_many(s), default_axes if axes is ... else axes
    if axes is None and lengths is not None:
        axes = range(-len(lengths), 0)
    return fourier.over_axes(last, None, x, lengths, as_axes(axes, as_array(x).ndim), norm)


def real_transform(
    name: str,
    scales_inverse: bool,
    x: Operand,
    type: Int = 2,
    n: Int | None = None,
    axis: Int = -1,
    norm: str | None = None,
) -> Value:
    """Emit a cosine or sine transform, or its inverse, by scaling the orthonormal one."""
    data, variant, norm = as_array(x), static_int(type), fourier.as_norm(norm)
    if variant not in INVERSE or data.type.is_complex:
        raise Unsupported("call-form", f"{name}() is compiled for types 1 to 4, and real numbers")
    if name[0] == "i":
        name, variant, norm = name[1:], INVERSE[variant], OPPOSITE[norm] if scales_inverse else norm
    at = as_axis(axis, data.ndim)
    points = fourier.as_points(n, data.shape[at])
    span = points + (variant == 1) * (1 if name == "dst" else -1)
    require(span, ">=", 1, "too few points")
    data = fourier.resized(el.cast(data, result_dtype(data)), at, points)
    transform = functools.partial(orthonormal, name=name, variant=variant, axis=at)
    if norm == "ortho":
        return transform(data)
    places = on_axis(move.iota(length=points), at, data.ndim)
    is_first, is_last = el.equal(places, 0), el.equal(places, size_value(points - 1))
    is_end = is_last if name == "dst" else is_first | is_last if variant == 1 else is_first
    weights = el.where(is_end, el.constant(math.sqrt(2), data), 1)
    has_both = variant == 1 and name == "dct"
    found = transform(data / weights if variant == 3 or has_both else data)
    found = found * weights if variant == 2 or has_both else found
    scale = el.sqrt(el.cast(size_value(2 * span), data.dtype))
    return found / scale if norm == "forward" else found * scale


for _name in ("dct", "dst", "idct", "idst"):
    implements(getattr(scipy.fft, _name))(functools.partial(real_transform, _name, True))
implements(scipy.fft.fft)(functools.partial(_along_axis, functools.partial(_mirrored, False)))
implements(scipy.fft.ifft)(functools.partial(_along_axis, functools.partial(_mirrored, True)))
for _name in ("rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(functools.partial(_along_axis, getattr(fourier, _name)))
for _name, _form in fourier.OVER_AXES.items():
    implements(getattr(scipy.fft, _name))(functools.partial(_over_axes, *_form))
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    implements(getattr(scipy.fft, _name))(getattr(fourier, _name))
