"""Discrete Fourier transforms along one axis. All are linear: each rule is another of them."""

import functools
import importlib
from typing import Any

import numpy as np

from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, Array, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import library, like_first

# For each `norm`, the one with which the transform in the other direction has the same factor.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _opposite(node: Node) -> dict[str, Any]:
    return {"axis": node.attributes["axis"], "norm": OPPOSITE[node.attributes["norm"]]}


def _complex_type(x: Type, axis: int, norm: str) -> Type:
    assert x.is_complex
    return Type(x.dtype, x.shape)


def _rfft_type(x: Type, axis: int, norm: str) -> Type:
    shape = move.replaced(x.shape, axis, x.shape[axis] // 2 + 1)
    return Type(np.promote_types(x.dtype, np.complex64), shape)


def _irfft_type(x: Type, ruler: Type, axis: int, norm: str) -> Type:
    return Type(np.finfo(x.dtype).dtype, move.replaced(x.shape, axis, *ruler.shape))


def real_signal(spectrum: Value, length: Dim, axis: int, norm: str) -> Value:
    """Emit the inverse of `rfft`, from a spectrum of `length // 2 + 1` bins."""
    return _irfft(spectrum, move.filled(False, BOOL, (length,)), axis=axis, norm=norm)


def _with_pairs_times(factor: float, spectrum: Value, length: Dim, axis: int) -> Value:
    """Multiply by `factor` those bins of a real FFT that also stand for a negative frequency.

    These are all but the first, and but the last if the length is even.
    """
    bins = move.iota(length=spectrum.shape[axis])
    bins = move.reshaped(bins, bins.shape + (1,) * (spectrum.ndim - 1 - axis))
    return el.where((bins > 0) & (2 * bins < length), factor * spectrum, spectrum)


def _rfft_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    axis = node.attributes["axis"]
    length = node.inputs[0].shape[axis]
    return real_signal(_with_pairs_times(0.5, cotangent, length, axis), length, **_opposite(node))


def _irfft_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    axis = node.attributes["axis"]
    return _with_pairs_times(2, rfft(cotangent, **_opposite(node)), cotangent.shape[axis], axis)


def _fft_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return (ifft if node.primitive is fft else fft)(cotangent, **_opposite(node))


def _how(node: Node) -> tuple[int, int, int]:
    """Return the routine's kind of transform, its axis, and how many roots of n divide it."""
    kind, norm = (fft, ifft, rfft, _irfft).index(node.primitive), node.attributes["norm"]
    return kind, node.attributes["axis"], [*OPPOSITE].index(OPPOSITE[norm] if kind % 2 else norm)


_transform = functools.partial(library, routine="pj_fourier", constants=_how)
fft = _transform("fft", _complex_type, lambda x, **options: np.fft.fft(x, **options), _fft_vjp)
ifft = _transform("ifft", _complex_type, lambda x, **options: np.fft.ifft(x, **options), _fft_vjp)
rfft = _transform("rfft", _rfft_type, lambda x, **options: np.fft.rfft(x, **options), _rfft_vjp)
# The second operand is there for its length, which an attribute could not hold if it is symbolic.
_irfft = _transform(
    "irfft",
    _irfft_type,
    lambda x, ruler, **options: np.fft.irfft(x, len(ruler), **options),
    _irfft_vjp,
)


def _orthonormal(x: Array, name: str, variant: int, axis: int) -> object:
    return getattr(importlib.import_module("scipy.fft"), name)(x, variant, None, axis, "ortho")


def _orthonormal_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return orthonormal(
        cotangent, **node.attributes | {"variant": INVERSE[node.attributes["variant"]]}
    )


# SciPy's "dct" or "dst" of type `variant`, scaled so that its inverse is its transpose.
orthonormal: Primitive = library("orthonormal", like_first, _orthonormal, _orthonormal_vjp)
INVERSE = {1: 1, 2: 3, 3: 2, 4: 4}
