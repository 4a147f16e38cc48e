"""A deque is a list whose first items are spare."""

import collections
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from pijit.tracer.restated.steps import (
    Restated,
    at,
    count_of,
    note_restructuring,
    note_store,
    put,
    splice,
    watching,
)

SPARE = 64  # items that are always tolerated before the first


class Deque(Restated):
    stands_for = collections.deque
    hidden = ()
    _items: list[Any]
    _first: int
    _most: int | None

    @classmethod
    def opened(cls, real: Any) -> Self:
        deque = cls()
        deque._items, deque._first, deque._most = [*real], 0, real.maxlen
        deque.version, deque.is_changed = 0, False
        return deque

    def snapshot(self) -> list[Any]:
        return self._items.copy()

    def fill(self, real: Any, before: Sequence[object] = ()) -> None:
        if self.version or not before:
            real.__init__(self._items[self._first :], self._most)
            return
        for position, (old, new) in enumerate(zip(before, self._items, strict=True)):
            if new is not old:  # which an iterator over the deque survives
                real[position] = new

    @property
    def maxlen(self) -> int | None:
        return self._most

    def __len__(self) -> int:
        return count_of(len(self._items) - count_of(self._first))

    def append(self, item: object, /) -> None:
        self._items.append(item)
        if self._most is not None and len(self) > self._most:
            self._drop_first()
        note_restructuring(self)

    def appendleft(self, item: object, /) -> None:
        if self._first == 0:
            self._first = len(self._items) + 1
            splice(self._items, 0, 0, self._first, item)
        self._first = count_of(self._first) - 1
        put(self._items, self._first, item)
        if self._most is not None and len(self) > self._most:
            self._items.pop()
        note_restructuring(self)

    def pop(self) -> Any:
        if not self:
            raise IndexError
        note_restructuring(self)
        return self._items.pop()

    def popleft(self) -> Any:
        if not self:
            raise IndexError
        item = at(self._items, self._first)
        self._drop_first()
        note_restructuring(self)
        return item

    def _drop_first(self) -> None:
        self._first = count_of(self._first) + 1
        if count_of(self._first) > 2 * len(self) + SPARE:
            splice(self._items, 0, self._first)
            self._first = 0

    def extend(self, items: Iterable[Any], /) -> None:
        for item in list(items) if items is self else items:
            self.append(item)

    def extendleft(self, items: Iterable[Any], /) -> None:
        for item in list(items) if items is self else items:
            self.appendleft(item)

    def clear(self) -> None:
        splice(self._items, 0, len(self._items))
        self._first = 0
        note_restructuring(self)

    def rotate(self, steps: int = 1, /) -> None:
        if len(self) > 1:
            count = operator.index(steps) % len(self)
            for _ in range(count if 2 * count <= len(self) else 0):
                self.appendleft(self.pop())
            for _ in range(0 if 2 * count <= len(self) else len(self) - count):
                self.append(self.popleft())

    def _position(self, index: int) -> int:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError
        return index + (len(self._items) if index < 0 else count_of(self._first))

    def __getitem__(self, index: int) -> Any:
        return self._items[self._position(index)]

    def __setitem__(self, index: int, item: object) -> None:
        self._items[self._position(index)] = item
        note_store(self)

    def __iter__(self) -> Iterator[Any]:
        return watching(self, iter(self._items), count_of(self._first))

    def __contains__(self, item: object) -> bool:
        return item in self._items[count_of(self._first) :]

    def copy(self) -> Any:
        return collections.deque(self, self._most)

    def __iadd__(self, items: Iterable[object]) -> Self:
        self.extend(items)
        return self

    def count(self, item: object, /) -> int:
        return self._items[count_of(self._first) :].count(item)

    def index(self, item: object, /) -> int:
        return self._items[count_of(self._first) :].index(item)

    def remove(self, item: object, /) -> None:
        del self._items[self._first + self.index(item)]
        note_restructuring(self)
