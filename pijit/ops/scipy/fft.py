"""`scipy.fft`, which is `numpy.fft` with other names for its arguments and some hints."""

import functools
import math
import os
from collections.abc import Sequence

import scipy.fft

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL
from pijit.ops.numpy import fourier
from pijit.ops.numpy.arguments import Axes, Flag, Int, Operand, Unset
from pijit.ops.numpy.linalg import result_dtype
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_axes, as_axis, one_or_many
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import roll
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.fourier import INVERSE, OPPOSITE, orthonormal
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.runtime import require, size_value, static_int

Lengths = Sequence[tuple[Int | None, int]]  # of each axis in a transform, with its number
_WHOLE = (fourier.fft, fourier.ifft)  # which give both halves of a spectrum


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
    if transform in _WHOLE and not (data := as_array(x)).type.is_complex:
        return _spectrum(transform, data, [(n, as_axis(axis, data.ndim))], norm)
    return transform(x, n, axis, norm)


def _spectrum(transform: fourier.Transform, x: Value, lengths: Lengths, norm: str | None) -> Value:
    """Emit `fft` or `ifft` of real numbers over one axis or several."""
    *others, (n, last) = lengths
    half = (fourier.rfft if transform is fourier.fft else fourier.ihfft)(x, n, last, norm)
    for length, axis in others:
        half = transform(half, length, axis, norm)
    return _mirrored(half, fourier.as_points(n, x.shape[last]), [axis for _, axis in lengths])


def _mirrored(half: Value, points: Dim, axes: Sequence[int]) -> Value:
    """Return a real signal's whole spectrum, given the half along the last axis, as SciPy does.

    The two peaks of a frequency then tie exactly, so `argmax` finds the first one.
    """
    *others, last = axes
    other = half
    for axis in others:
        other = roll(move.flipped(other, axis), 1, axis)
    other = el.conjugate(other)
    is_earlier = current().literal(False, BOOL)  # than its mirror image, which is then a copy of it
    for axis in (*sorted(others, reverse=True), last):
        twice = 2 * on_axis(move.iota(length=half.shape[axis]), axis, half.ndim)
        length = size_value(points if axis == last else half.shape[axis])
        is_own_mirror = el.equal(twice, 0) | el.equal(twice, length)
        is_earlier = el.where(is_own_mirror, is_earlier, twice < length)
    kept = el.where(is_earlier, half, other)
    negative = move.flipped(move.along(other, last, 1, (points - 1) // 2), last)
    return move.concatenate(kept, negative, axis=last)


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
    data = as_array(x)
    places = as_axes(axes, data.ndim)
    if last in _WHOLE and not data.type.is_complex:
        return _spectrum(last, data, fourier.lengths_of(data, lengths, places), norm)
    return fourier.over_axes(last, None, data, lengths, places, norm)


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
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(functools.partial(_along_axis, getattr(fourier, _name)))
for _name, _form in fourier.OVER_AXES.items():
    implements(getattr(scipy.fft, _name))(functools.partial(_over_axes, *_form))
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    implements(getattr(scipy.fft, _name))(getattr(fourier, _name))
