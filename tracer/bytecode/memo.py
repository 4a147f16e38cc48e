"""This caches results for each code object, and forgets them with it."""

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def per_code(compute: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """Cache a function by the identity of its code argument. No result may hold that code."""
    known: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    @functools.wraps(compute)
    def cached(code: CodeType) -> T:
        if (found := known.get(key := id(code))) is None:
            watcher = weakref.ref(code, functools.partial(known.pop, key))
            found = known.setdefault(key, (compute(code), watcher))
        return found[0]

    return cached
