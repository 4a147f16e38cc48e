"""Convolution and correlation of `scipy.signal`."""

import scipy.signal

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ops.numpy.arguments import Operand
from pijit.ops.numpy.operands import as_array, common_dtype
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.ufuncs import if_finite
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.convolution import convolved, mirrored
from pijit.ops.primitives.runtime import require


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
