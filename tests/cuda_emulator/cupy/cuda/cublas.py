"""Products of matrices that are stored by columns."""

import ctypes
import functools

import numpy as np

import cupy
from cupy import _machine

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
_HANDLE = 77


def _matrices(dtype, address, is_turned, shape, pitch, stride, count):
    rows, columns = shape[::-1] if is_turned else shape
    assert pitch >= max(rows, 1), "CUBLAS_STATUS_INVALID_VALUE"
    size = dtype.itemsize
    stored = cupy._view(address, (count, rows, columns), dtype, (stride * size, size, pitch * size))
    if stored.size:
        block, (low, high) = _machine.block_at(address), np.lib.array_utils.byte_bounds(stored)
        assert block.address <= low and high <= block.address + block.size
    return stored.mT if is_turned else stored


def _batched(
    kind, handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta, C, ldc,
    strideC, batchCount,
):  # fmt: skip
    assert handle == _HANDLE and all(type(each) is int for each in (m, n, k, lda, ldb, ldc))
    alpha, beta = (kind.from_address(each).value for each in (alpha, beta))
    dtype = np.dtype(kind)
    left = _matrices(dtype, A, transa, (m, k), lda, strideA, batchCount)
    right = _matrices(dtype, B, transb, (k, n), ldb, strideB, batchCount)
    result = _matrices(dtype, C, False, (m, n), ldc, strideC, batchCount)
    reads = [_machine.block_at(each) for each in (A, B) if k]
    cupy.cuda.get_current_stream()._timeline.enqueue(reads, [_machine.block_at(C)])
    _machine.counts["products"] += 1
    result[...] = alpha * (left @ right) + (beta * result if beta else 0)


def _single(kind, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
    _batched(kind, handle, transa, transb, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0, 1)


sgemm = functools.partial(_single, ctypes.c_float)
dgemm = functools.partial(_single, ctypes.c_double)
sgemmStridedBatched = functools.partial(_batched, ctypes.c_float)
dgemmStridedBatched = functools.partial(_batched, ctypes.c_double)
