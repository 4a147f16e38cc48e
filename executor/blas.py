"""Finds out what pijit must know of NumPy's BLAS, whose settings it never changes."""

import ctypes
import functools
import itertools

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from pijit._support.platforms import PLATFORM

# Only Accelerate has these names. They take integers of 64 bits.
_ACCELERATE = ("cblas_sgemm$NEWLAPACK$ILP64", "cblas_dgemm$NEWLAPACK$ILP64")
_OPENBLAS_AFFIXES = (("", "scipy_"), ("", "64_", "_64"))
_ON_OPENMP = 2  # as `openblas_get_parallel` says


def _find(name: str) -> int | None:
    """Give the address of a function, through the module of NumPy's that links its BLAS."""
    return PLATFORM.linked_function(_multiarray_umath.__file__, name)


def find_accelerate() -> list[int]:
    """Give the addresses of Accelerate's matrix products, or none unless it is NumPy's BLAS."""
    return [address for name in _ACCELERATE if (address := _find(name))]


@functools.cache
def forbids_background_calls() -> bool:
    """Return whether a call from one of pijit's threads could upset the program's own calls.

    OpenBLAS on OpenMP has one thread count for the process, and resets it to the OpenMP count of
    each thread that calls. Under a limit these differ, and a reset frees the buffers of products
    that are under way. FlexiBLAS can switch to that build at any time.
    """
    for prefix, suffix in itertools.product(*_OPENBLAS_AFFIXES):
        if address := _find(f"{prefix}openblas_get_parallel{suffix}"):
            return bool(ctypes.CFUNCTYPE(ctypes.c_int)(address)() == _ON_OPENMP)
    return _find("flexiblas_get_num_threads") is not None
