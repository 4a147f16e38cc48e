"""These functions restate how structured arrays are made, for the tracer to inline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.tracer.models.polyfills_numpy import decline


def require_items(items: Sequence[Any]) -> None:
    """Leave an empty list to NumPy, which makes floats of it."""
    if not items:
        raise ValueError


def from_items(items: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    made = np.zeros(len(items), dtype)
    for n, item in enumerate(items):
        if isinstance(item, (list, np.ndarray)):
            decline("an array of records is compiled from a flat list")
        made[n] = item
    return made


def with_fields(table: Any, arrays: Sequence[Any]) -> Any:
    for name, array in zip(table.dtype.names, arrays, strict=True):
        if array.shape != table.shape:
            raise ValueError
        table[name] = array
    return table
