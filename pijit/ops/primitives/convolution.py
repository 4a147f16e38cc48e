"""Convolution over all axes. It is bilinear, and its derivatives are convolutions again."""

import functools
import importlib
from typing import Literal

import numpy as np

from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import Array, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import library
from pijit.ops.primitives.runtime import static_int

MOST_UNROLLED_TAPS = 9


def _shape(x: Shape, kernel: Shape, mode: str) -> Shape:
    sign = 1 if mode == "full" else -1
    return tuple(n + sign * (m - 1) for n, m in zip(x, kernel, strict=True))


def _convolve(x: Array, kernel: Array, mode: Literal["full", "valid"], method: str) -> object:
    if method == "numpy":
        return np.convolve(x, kernel, mode)
    found = importlib.import_module("scipy.signal").convolve(x, kernel, mode, method)
    return found.astype(x.dtype, copy=False)


def mirrored(x: Value) -> Value:
    """Conjugate `x` and reverse each axis, which turns a convolution into a correlation."""
    return functools.reduce(move.flipped, range(x.ndim), el.conjugated(x))


def _convolve_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    other, method = mirrored(node.inputs[1 - operand]), node.attributes["method"]
    if node.attributes["mode"] == "full":
        return convolved(cotangent, other, "valid", method)
    if operand == 0:
        return convolved(cotangent, other, "full", method)
    return convolved(other, cotangent, "valid", method)


convolve = library(
    "convolve",
    lambda x, kernel, mode, method: Type(x.dtype, _shape(x.shape, kernel.shape, mode)),
    _convolve,
    _convolve_vjp,
)


def _is_short(kernel: Value) -> bool:
    is_static = all(isinstance(dim, int) for dim in kernel.shape)
    return is_static and kernel.type.size in range(MOST_UNROLLED_TAPS + 1)


def convolved(x: Value, kernel: Value, mode: str, method: str) -> Value:
    """Emit a convolution. A short kernel becomes a sum of shifted copies, which fuses.

    `mode` is "full", or "valid" for a kernel that fits in `x`. `method` is SciPy's, or "numpy".
    """
    if mode == "full" and _is_short(x) and not _is_short(kernel):
        x, kernel = kernel, x
    if not _is_short(kernel):
        return convolve(x, kernel, mode=mode, method=method)
    shape, ones = _shape(x.shape, kernel.shape, mode), (1,) * x.ndim
    total = move.filled(0, x.dtype, shape)
    taps = tuple(map(static_int, kernel.shape))
    for place in np.ndindex(taps):
        tap = move.window(kernel, starts=place, steps=ones, shape=ones)
        if mode == "full":
            total = move.add_window(total, tap * x, starts=place, steps=ones)
        else:
            starts = tuple(m - 1 - k for m, k in zip(taps, place, strict=True))
            total = total + tap * move.window(x, starts=starts, steps=ones, shape=shape)
    return total
