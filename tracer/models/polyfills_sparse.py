"""A LIL matrix is traced as a dict from each entry's number to its value, by these steps."""

from typing import Any

import numpy as np

Table = dict[int, Any]


def put(table: Table, keys: Any, values: Any) -> None:
    for k in range(len(keys)):
        table[int(keys[k])] = values[k]


def clear(table: Table, keys: Any, zeros: Any) -> None:
    for k in range(len(keys)):
        if int(keys[k]) in table:
            table[int(keys[k])] = zeros[k]


def add(table: Table, keys: Any, values: Any, zero: Any) -> None:
    for k in range(len(keys)):
        table[int(keys[k])] = table.get(int(keys[k]), zero) + values[k]


def get(table: Table, keys: Any, zero: Any) -> Any:
    found = np.full(len(keys), zero)
    for k in range(len(keys)):
        found[k] = table.get(int(keys[k]), zero)
    return found


def contents(table: Table, dtype: Any) -> tuple[Any, Any]:
    keys, values, k = np.zeros(len(table), np.int64), np.zeros(len(table), dtype), 0
    for key, value in table.items():
        keys[k], values[k], k = key, value, k + 1
    return keys, values


def note_zeros(zeros: Table, keys: Any, values: Any) -> None:
    for k in range(len(keys)):
        if values[k] == 0:
            zeros[int(keys[k])] = 1


def note_assigned(zeros: Table, keys: Any) -> None:
    for k in range(len(keys)):
        if int(keys[k]) in zeros:
            zeros[int(keys[k])] = 0
