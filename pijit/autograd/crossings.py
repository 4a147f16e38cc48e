"""Reproduces NumPy for an assignment such as `x[::2] = x[:3]`, which may read its own writes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pijit.ir.types import Array


def origins(target: Array, key: Any, source: Any) -> Array | None:
    """Return the index in `source` of the value that `target[key] = source` leaves in each place.

    Return None in the usual case, where no overlap of memory can mix them up. Otherwise NumPy makes
    the same assignment on an array of element numbers, which gives the answer.
    """
    is_vector = type(source) is np.ndarray and source.ndim and source.size == source.shape[-1] > 1
    if not is_vector or source.dtype != target.dtype or not np.may_share_memory(target, source):
        return None
    part = target[key]
    is_view = np.may_share_memory(part, target)
    if np.shape(part) != (source.size,) or (is_view and part.strides == source.strides[-1:]):
        return None
    if is_view:
        target, key = part, ...
    if not np.shares_memory(target, source):
        return None
    lows, highs = zip(byte_bounds(target), byte_bounds(source), strict=True)
    numbers = np.empty((max(highs) - min(lows)) // source.itemsize, np.intp)

    def numbered(array: Array) -> Array:
        offset, *strides = (
            count // array.itemsize * numbers.itemsize
            for count in (array.ctypes.data - min(lows), *array.strides)
        )
        return np.ndarray(array.shape, np.intp, numbers, offset, strides)

    numbered(source)[...] = np.arange(source.size)
    numbered(target)[key] = numbered(source)
    return np.array(numbered(target)[key], order="C")
