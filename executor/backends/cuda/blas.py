"""Matrix products by cuBLAS, in the operands' full precision.

CuPy's wrappers refuse a stream that is being captured, so these call the bindings beneath them.
"""

import functools
import importlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pijit._support import devices
from pijit._support.errors import CompileError

# A batch gives each product a few blocks. Alone, a deep product is also split along its depth.
DEEP, FEW_PRODUCTS = 8192, 64

# Its address; and the strides of its rows, its columns and the batch, in elements.
Matrix = tuple[int, int, int, int]

_ONE_AND_ZERO = {kind: np.array([1, 0], kind) for kind in (np.float32, np.float64)}


@functools.cache
def bindings() -> Any:
    try:
        return importlib.import_module("nvmath.bindings.cublas")
    except ImportError as error:
        raise CompileError(f"cuBLAS is called through nvmath-python: {error}") from error


class Gemm(NamedTuple):
    routine: str
    handle: int  # CuPy's, for this thread and device
    arguments: tuple[int, ...]

    def enqueue(self, stream: Any) -> None:
        cublas, current = bindings(), devices.cupy().cuda.get_current_stream()
        cublas.set_stream(self.handle, (stream or current).ptr)
        try:
            getattr(cublas, self.routine)(self.handle, *self.arguments)
        except cublas.cuBLASError as error:
            raise RuntimeError(f"cuBLAS failed in {self.routine}: {error}") from error
        finally:
            if stream:  # which the handle outlives
                cublas.set_stream(self.handle, current.ptr)


def gemms(
    kind: Any, shape: tuple[int, int, int, int], result: Matrix, left: Matrix, right: Matrix
) -> Iterator[Gemm]:
    """`shape` is the batch, rows, columns and depth. With no depth, BLAS gives zeros."""
    batch, rows, columns, depth = shape
    if not batch * rows * columns:
        return
    handle, factors = devices.cupy().cuda.get_cublas_handle(), _ONE_AND_ZERO[kind]
    size, one = factors.itemsize, factors.ctypes.data
    zero = one + size

    def form(matrix: Matrix, height: int, width: int) -> tuple[int, int]:
        if matrix[2] == 1:
            return bindings().Operation.N, max(matrix[1], width, 1)
        return bindings().Operation.T, max(matrix[2], height, 1)

    # cuBLAS goes by columns, so it finds the transpose of the result from those of the operands.
    (turn_a, pitch_a), (turn_b, pitch_b) = form(right, depth, columns), form(left, rows, depth)
    head = turn_a, turn_b, columns, rows, depth, one
    pitch, name = max(result[1], columns), "sgemm" if size == 4 else "dgemm"
    (a, *_, step_a), (b, *_, step_b), (c, *_, step) = right, left, result
    if batch == 1 or min(step_a, step_b) < 0 or (depth >= DEEP and batch <= FEW_PRODUCTS):
        for skip in range(0, batch * size, size):
            operands = a + skip * step_a, pitch_a, b + skip * step_b, pitch_b
            yield Gemm(name, handle, (*head, *operands, zero, c + skip * step, pitch))
    else:
        rest = a, pitch_a, step_a, b, pitch_b, step_b, zero, c, pitch, step, batch
        yield Gemm(f"{name}_strided_batched", handle, (*head, *rest))
