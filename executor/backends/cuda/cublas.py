"""Multiplies matrices by cuBLAS, in the operands' full precision.

CuPy's wrappers refuse a stream that is being captured, so these call the bindings beneath them.
"""

import functools
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from pijit._support import devices
from pijit._support.errors import CompileError
from pijit.executor.backends.cuda.handles import Stream

# A few deep products go one by one, since cuBLAS then also splits each along its depth.
DEEP, FEW_PRODUCTS = 8192, 64

# A matrix is its address, and the strides in elements of its rows, its columns and the batch.
Matrix = tuple[int, int, int, int]
Sizes = tuple[int, int, int, int]  # the batch, rows, columns and depth of a product

_ONE_AND_ZERO = {size: np.array([1, 0], f"f{size}") for size in (4, 8)}


@functools.cache
def bindings() -> ModuleType:
    try:
        return importlib.import_module("nvmath.bindings.cublas")
    except ImportError as error:
        raise CompileError(f"cuBLAS is called through nvmath-python: {error}") from error


class Gemm(NamedTuple):
    routine: str
    handle: int  # CuPy's, for this thread and device
    arguments: tuple[int, ...]

    def enqueue(self, stream: Stream | None) -> None:
        cublas, current = bindings(), devices.cupy().cuda.get_current_stream()
        cublas.set_stream(self.handle, (stream or current).ptr)
        try:
            getattr(cublas, self.routine)(self.handle, *self.arguments)
        except cublas.cuBLASError as error:
            raise RuntimeError(f"cuBLAS failed in {self.routine}: {error}") from error
        finally:
            if stream:  # the handle must not keep a stream that is about to be freed
                cublas.set_stream(self.handle, current.ptr)


def gemms(kind: type, shape: Sizes, result: Matrix, left: Matrix, right: Matrix) -> Iterator[Gemm]:
    """Yield the cuBLAS calls that compute `result = left @ right` for a batch of matrices."""
    batch, rows, columns, depth = shape
    if not batch * rows * columns:
        return
    handle, size = devices.cupy().cuda.get_cublas_handle(), np.dtype(kind).itemsize
    one = _ONE_AND_ZERO[size].ctypes.data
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
