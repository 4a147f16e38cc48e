"""`scipy.fft`, which is `numpy.fft` with other names for its arguments and some hints."""

import functools
import os

import scipy.fft

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Value
from pijit.ops.numpy import fourier
from pijit.ops.numpy.arguments import Axes, Flag, Int, Operand, Unset
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_axes, one_or_many
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives.runtime import static_int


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


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(functools.partial(_along_axis, getattr(fourier, _name)))
for _name, _form in fourier.OVER_AXES.items():
    implements(getattr(scipy.fft, _name))(functools.partial(_over_axes, *_form))
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    implements(getattr(scipy.fft, _name))(getattr(fourier, _name))
