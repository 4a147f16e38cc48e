"""Products of matrices that are stored by columns."""

import ctypes
import enum

import cupy
import numpy as np
from cupy import _machine

_streams = {}  # by handle


class cuBLASError(Exception):
    pass


class Operation(enum.IntEnum):
    N, T = 0, 1


def _matrices(dtype, address, is_turned, shape, pitch, stride, count):
    rows, columns = shape[::-1] if is_turned else shape
    assert pitch >= max(rows, 1), "CUBLAS_STATUS_INVALID_VALUE"
    size = dtype.itemsize
    stored = cupy._view(address, (count, rows, columns), dtype, (stride * size, size, pitch * size))
    if stored.size:
        block, (low, high) = _machine.block_at(address), np.lib.array_utils.byte_bounds(stored)
        assert block.address <= low and high <= block.address + block.size
    return stored.mT if is_turned else stored


def set_stream(handle, stream_id):
    assert handle == cupy.cuda.get_cublas_handle(), "another thread may be using the handle"
    _streams[handle] = stream_id


def _routines(kind):
    dtype = np.dtype(kind)

    def batched(
        handle, transa, transb, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc,
        stride_c, batch_count,
    ):  # fmt: skip
        assert all(type(each) is int for each in (m, n, k, lda, ldb, ldc))
        alpha, beta = (kind.from_address(each).value for each in (alpha, beta))

        def run(stream):
            left = _matrices(dtype, a, transa, (m, k), lda, stride_a, batch_count)
            right = _matrices(dtype, b, transb, (k, n), ldb, stride_b, batch_count)
            result = _matrices(dtype, c, False, (m, n), ldc, stride_c, batch_count)
            reads = [_machine.block_at(each) for each in (a, b) if k]
            stream._timeline.enqueue(reads, [_machine.block_at(c)])
            result[...] = alpha * (left @ right) + (beta * result if beta else 0)

        cupy.cuda._STREAMS[_streams[handle]]._submit("products", run)

    def single(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        batched(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    return single, batched


sgemm, sgemm_strided_batched = _routines(ctypes.c_float)
dgemm, dgemm_strided_batched = _routines(ctypes.c_double)
