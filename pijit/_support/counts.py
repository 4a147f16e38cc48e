"""Defines a count that threads may add to at once, where `+=` would lose some without the GIL."""

import itertools


class Count(itertools.count):  # type: ignore[type-arg]
    """`next(count)` adds one, in a single step that takes no lock, and `int(count)` reads it."""

    __slots__ = ()

    def __int__(self) -> int:
        return int(repr(self).removeprefix("Count(").removesuffix(")"))
