"""Matrix products by cuBLAS, on the current stream and in the operands' full precision."""

from typing import Any

import numpy as np

from pijit import _devices

# A batch gives each product a few blocks. Alone, a deep product is also split along its depth.
DEEP, FEW_PRODUCTS = 8192, 64

Matrix = tuple[
    int, int, int, int
]  # its address; strides of rows, columns and the batch, in elements


def multiply(
    kind: Any, shape: tuple[int, int, int, int], result: Matrix, left: Matrix, right: Matrix
) -> None:
    """`shape` is the batch, rows, columns and depth. With no depth, BLAS gives zeros."""
    batch, rows, columns, depth = shape
    if not batch * rows * columns:
        return
    cuda, factors = _devices.cupy().cuda, np.array([1, 0], kind)
    cublas, size = cuda.cublas, factors.itemsize
    one, zero = factors.ctypes.data, factors.ctypes.data + size

    def form(matrix: Matrix, height: int, width: int) -> tuple[int, int]:
        if matrix[2] == 1:
            return cublas.CUBLAS_OP_N, max(matrix[1], width, 1)
        return cublas.CUBLAS_OP_T, max(matrix[2], height, 1)

    # cuBLAS goes by columns, so it finds the transpose of the result from those of the operands.
    (turn_a, pitch_a), (turn_b, pitch_b) = form(right, depth, columns), form(left, rows, depth)
    head = cuda.get_cublas_handle(), turn_a, turn_b, columns, rows, depth, one
    pitch, name = max(result[1], columns), "sgemm" if size == 4 else "dgemm"
    (a, *_, step_a), (b, *_, step_b), (c, *_, step) = right, left, result
    if batch == 1 or min(step_a, step_b) < 0 or (depth >= DEEP and batch <= FEW_PRODUCTS):
        for skip in range(0, batch * size, size):
            operands = a + skip * step_a, pitch_a, b + skip * step_b, pitch_b
            getattr(cublas, name)(*head, *operands, zero, c + skip * step, pitch)
    else:
        batched = getattr(cublas, f"{name}StridedBatched")
        batched(*head, a, pitch_a, step_a, b, pitch_b, step_b, zero, c, pitch, step, batch)
