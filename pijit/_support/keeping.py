"""A store keeps the objects that no graph can hold, such as a sparse factorisation, under numbers.

One is open while a graph that needs it runs. A FunctionNode opens it again for its backward pass,
so the objects live just as long as something can ask for them.
"""

import itertools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

BUDGET = 2**28  # bytes

T = TypeVar("T")

_tickets = itertools.count(1)
_lent = weakref.WeakValueDictionary[int, "Kept"]()


class Kept:
    """This is an object with its ticket, and with its size if it can be made again."""

    def __init__(self, content: Any, size: int = 0) -> None:
        self.content, self.size, self.ticket = content, size, np.int64(next(_tickets))
        self.is_checked = False


class Store:
    """Beyond the budget it drops the objects that have been idle longest."""

    def __init__(self) -> None:
        self._borrowed: dict[int, Kept] = {}
        self._own: dict[int, Kept] = {}
        self._missed: set[int] = set()
        self._size = 0
        self._fewest = 1  # it grows if objects that take turns push each other out

    def add(self, ticket: int, kept: Kept) -> None:
        self._own[ticket], self._size = kept, self._size + kept.size
        while self._size > BUDGET and len(self._own) > self._fewest:
            self._size -= self._own.pop(next(iter(self._own))).size

    def find(self, ticket: int) -> Kept | None:
        if kept := self._borrowed.get(ticket) or _lent.get(ticket):
            return self._borrowed.setdefault(ticket, kept)
        if kept := self._own.pop(ticket, None):
            return self._own.setdefault(ticket, kept)
        self._fewest += ticket in self._missed
        self._missed.add(ticket)
        return None


_OPEN: ContextVar[Store | None] = ContextVar("pijit store", default=None)


def lent(content: object) -> Kept:
    """Give an outside object a ticket, which is good for as long as the result lives."""
    kept = Kept(content)
    return _lent.setdefault(int(kept.ticket), kept)


def is_open() -> bool:
    return _OPEN.get() is not None


def store() -> Store:
    return _OPEN.get() or Store()


def within(opened: Store | None, function: Callable[..., T], *args: object) -> T:
    """Call a function with this store open. By default it is the present one, or else a new one."""
    token = _OPEN.set(opened or store())
    try:
        return function(*args)
    finally:
        _OPEN.reset(token)
