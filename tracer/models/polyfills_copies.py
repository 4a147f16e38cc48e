"""These are the steps of a deep copy that run-time data decide. `copies.py` gives the callbacks."""

from collections.abc import Callable
from typing import TypeVar

from pijit.tracer.restated.steps import at, put

T = TypeVar("T")


def remembered(rows: dict[int, int], key: int, make: Callable[[], int]) -> int:
    row = rows.get(key, -1)
    return make() if row < 0 else row


def replace_items(items: list[T], copy_of: Callable[[T], T]) -> None:
    for position in range(len(items)):
        put(items, position, copy_of(at(items, position)))


def drain(pending: list[T], fill: Callable[[T], None]) -> None:
    while pending:
        fill(pending.pop())
