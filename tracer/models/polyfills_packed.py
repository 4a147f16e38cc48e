"""These functions restate the steps of `array.array` and `bytearray`, for the tracer to inline.

One that raises leaves its step to CPython, which has its own words for the error.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def fitted(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return the number that an item holds after `value` has been stored in it."""
    if dtype.kind != "f":
        if not isinstance(value, (int, np.integer)):
            raise TypeError
        if int(value) < np.iinfo(dtype).min or int(value) > min(np.iinfo(dtype).max, 2**63 - 1):
            raise OverflowError
        return int(value)
    if not isinstance(value, (int, float, np.integer, np.floating)):
        raise TypeError
    if dtype.itemsize == 8:
        return float(value)
    if _LARGEST_SINGLE < abs(float(value)) < np.inf:
        raise OverflowError
    return float(np.float32(value))


def packed(items: Iterable[Any], dtype: np.dtype[Any]) -> Any:
    return np.array([fitted(item, dtype) for item in items], dtype)


def listed(items: Any) -> list[Any]:
    return [item.item() for item in items]


def store(items: Any, key: slice, values: Any) -> None:
    if len(items[key]) != len(values):
        raise ValueError
    items[key] = values.copy()


def repeated(items: Any, times: int) -> Any:
    return np.tile(items, max(times, 0))


def extend(items: list[Any], more: Iterable[Any], dtype: np.dtype[Any]) -> None:
    items.extend([fitted(item, dtype) for item in more])


def tolist(sequence: Any) -> list[Any]:
    return [sequence[n] for n in range(len(sequence))]


def count(sequence: Any, wanted: Any) -> int:
    found = 0
    for n in range(len(sequence)):
        found += bool(sequence[n] == wanted)
    return found


def contains(sequence: Any, wanted: Any) -> bool:
    for n in range(len(sequence)):  # noqa: SIM110
        if sequence[n] == wanted:
            return True
    return False


def index(sequence: Any, wanted: Any) -> int:
    for n in range(len(sequence)):
        if sequence[n] == wanted:
            return n
    raise ValueError


def reverse(sequence: Any) -> None:
    for n in range(len(sequence) // 2):
        sequence[n], sequence[-1 - n] = sequence[-1 - n], sequence[n]
