"""Dicts and sets are hash tables with double hashing, whose keys lie in the order of insertion."""

import collections
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

from pijit.tracer.restated.steps import (
    MISSING,
    Restated,
    at,
    count_of,
    fill_slots,
    has_keys,
    new_list,
    note_restructuring,
    note_store,
    place_of,
    probe,
    put,
    splice,
    watching,
)

FEWEST_SLOTS = 8
FREE, REMOVED = 0, -1  # any other slot holds the position of a key, plus 1


class Table(Restated):
    hidden: ClassVar[tuple[str, ...]] = ("version", "_places", "_slots", "_lacks_slots")
    shifts_with = "_holes"
    _keys: list[Any]
    _places: list[int]  # the hash of each key
    _slots: list[int]  # a power of two of them, of which under half are in use
    # While one of these is None, the code that deals with it is not even traced.
    _holes: int | None  # how many of the keys have been removed
    _lacks_slots: bool | None

    @classmethod
    def opened(cls, real: Any) -> Self:
        table = cls()
        table._keys, table._slots, table._holes = (
            [*real],
            [] if real else [FREE] * FEWEST_SLOTS,
            None,
        )
        table._places, table._lacks_slots = [], bool(real) or None
        table.version, table.is_changed = 0, False
        return table

    def __len__(self) -> int:
        return len(self._keys) if self._holes is None else len(self._keys) - count_of(self._holes)

    def __contains__(self, key: object) -> bool:
        return self._find(key)[1] != FREE

    def _find(self, key: object) -> tuple[int, int, int]:
        """Return the slot that the key has or would get, its entry, and the key's place."""
        if self._lacks_slots:
            for each in self._keys:
                self._places.append(place_of(each))
            fill_slots(self._slots, self._places)
            self._lacks_slots = False
        place = place_of(key)
        return *probe(self._slots, self._keys, key, place), place

    def _rehash(self) -> None:
        if self._holes:
            self._close_holes()
        fill_slots(self._slots, self._places)

    def _close_holes(self) -> None:
        is_kept, count = new_list(), 0
        splice(is_kept, 0, 0, len(self._keys), False)
        for entry in self._slots:
            if entry > FREE:
                put(is_kept, count_of(entry) - 1, True)
        for position in range(len(is_kept)):
            if at(is_kept, position):
                for items in self._lists():
                    put(items, count, at(items, position))
                count = count_of(count) + 1
        for items in self._lists():
            splice(items, count, len(items) - count_of(count))
        self._holes = 0

    def snapshot(self) -> list[Any]:
        return self._lists()[-1].copy()

    def _lists(self) -> tuple[list[Any], ...]:
        return self._places, self._keys

    def _packed(self) -> list[Any]:
        if self._holes:
            self._rehash()
        return self._keys

    def _insert(self, slot: int, *parts: object) -> None:
        """Add a key's place, the key, and its value if there is one, in a free slot."""
        for items, part in zip(self._lists(), parts):  # noqa: B905
            items.append(part)
        put(self._slots, slot, len(self._keys))
        if 2 * len(self._keys) >= len(self._slots):
            self._rehash()
        note_restructuring(self)

    def _remove(self, slot: int) -> None:
        put(self._slots, slot, REMOVED)
        self._holes = 1 if self._holes is None else count_of(self._holes) + 1
        note_restructuring(self)

    def clear(self) -> None:
        for items in self._lists():
            splice(items, 0, len(items))
        splice(self._slots, 0, len(self._slots), FEWEST_SLOTS, FREE)
        self._holes = 0
        note_restructuring(self)


class Dict(Table):
    stands_for: ClassVar[type] = dict
    hidden = ("version", "_places", "_lacks_slots")
    _values: list[Any]

    @classmethod
    def opened(cls, real: Any) -> Self:
        table = super().opened(real)
        table._values = [*real.values()]
        return table

    def fill(self, real: Any, before: Sequence[object] = ()) -> None:
        pairs: Iterable[Any] = zip(self._keys, self._values, strict=True)
        if self._holes:
            kept = {entry - 1 for entry in self._slots}
            pairs = [pair for position, pair in enumerate(pairs) if position in kept]
        if self._holes is not None:
            real.clear()
        elif before:
            old = itertools.chain(before, itertools.repeat(MISSING))
            pairs = itertools.compress(pairs, map(operator.is_not, self._values, old))
        dict.update(real, pairs)

    def _lists(self) -> tuple[list[Any], ...]:
        return self._places, self._keys, self._values

    def __getitem__(self, key: object) -> Any:
        _, entry, _ = self._find(key)
        if entry == FREE:
            return self._missing(key)
        return at(self._values, count_of(entry) - 1)

    def _missing(self, key: object) -> Any:
        raise KeyError

    def get(self, key: object, default: object = None, /) -> Any:
        _, entry, _ = self._find(key)
        return default if entry == FREE else at(self._values, count_of(entry) - 1)

    def __setitem__(self, key: object, value: object) -> None:
        slot, entry, place = self._find(key)
        if entry == FREE:
            self._insert(slot, place, key, value)
        else:
            put(self._values, count_of(entry) - 1, value)
            note_store(self)

    def setdefault(self, key: object, default: object = None, /) -> Any:
        slot, entry, place = self._find(key)
        if entry != FREE:
            return at(self._values, count_of(entry) - 1)
        self._insert(slot, place, key, default)
        return at(self._values, len(self._values) - 1)

    def pop(self, key: object, default: object = MISSING, /) -> Any:
        slot, entry, _ = self._find(key)
        if entry == FREE:
            if default is MISSING:
                raise KeyError
            return default
        self._remove(slot)
        return at(self._values, count_of(entry) - 1)

    def __delitem__(self, key: object) -> None:
        self.pop(key)

    def update(self, pairs: Any = (), /, **named: object) -> None:
        for key, value in pairs.items() if _is_a_dict(pairs) else pairs:
            self[key] = value
        for key, value in named.items():
            self[key] = value

    def copy(self) -> Any:
        other = self._empty()
        other._keys.extend(self._packed())
        other._values.extend(self._values)
        other._lacks_slots = True
        splice(other._slots, 0, len(other._slots))
        return other

    def _empty(self) -> Any:
        return restated({})

    def __iter__(self) -> Iterator[Any]:
        return watching(self, iter(self._packed()))

    def keys(self) -> "Keys":
        return Keys(self)

    def values(self) -> "Values":
        return Values(self)

    def items(self) -> "Items":
        return Items(self)


class DefaultDict(Dict):
    stands_for = collections.defaultdict
    _factory: Any

    @classmethod
    def opened(cls, real: Any) -> Self:
        table = super().opened(real)
        table._factory = real.default_factory
        return table

    def fill(self, real: Any, before: Sequence[object] = ()) -> None:
        real.default_factory = self._factory
        super().fill(real, before)

    def _missing(self, key: object) -> Any:
        if self._factory is None:
            raise KeyError
        self[key] = value = self._factory()
        return value

    def _empty(self) -> Any:
        return collections.defaultdict(self._factory)


class Counter(Dict):
    stands_for = collections.Counter

    def _missing(self, key: object) -> int:
        return 0

    def __delitem__(self, key: object) -> None:
        self.pop(key, None)

    def update(self, items: Any = (), /) -> None:  # type: ignore[override]
        if _is_a_dict(items):
            was_empty = not self
            for key, count in items.items():
                self[key] = count if was_empty else count + self[key]
        else:
            for key in items:
                self[key] += 1

    def subtract(self, items: Any = (), /) -> None:
        for key, count in items.items() if _is_a_dict(items) else ((x, 1) for x in items):
            self[key] -= count

    def total(self) -> Any:
        return sum(self.values())

    def most_common(self, n: int | None = None) -> list[Any]:
        ranked = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]

    def _empty(self) -> Any:
        return collections.Counter()


class View(Restated):
    def __init__(self, table: Dict) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)


class Keys(View):
    stands_for: ClassVar[type] = type({}.keys())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table)

    def __contains__(self, key: object) -> bool:
        return key in self._table


class Values(View):
    stands_for: ClassVar[type] = type({}.values())

    def __iter__(self) -> Iterator[Any]:
        self._table._packed()
        return watching(self._table, iter(self._table._values))


class Items(View):
    stands_for: ClassVar[type] = type({}.items())

    def __iter__(self) -> Iterator[Any]:
        return watching(self._table, zip(self._table._packed(), self._table._values))  # noqa: B905


class FrozenSet(Table):
    """CPython orders a set by its history, so this one can only be sorted, not iterated over."""

    stands_for: ClassVar[type] = frozenset

    def _unordered(self) -> list[Any]:
        return self._packed()

    def isdisjoint(self, other: Any) -> bool:
        for key in _members(other):  # noqa: SIM110
            if key in self:
                return False
        return True

    def issubset(self, other: Any) -> bool:
        return bool(restated(other if isinstance(other, set) else set(other)).issuperset(self))

    def __le__(self, other: Any) -> bool:
        return self.issubset(_a_set(other))

    def __ge__(self, other: Any) -> bool:
        return self.issuperset(_a_set(other))

    def issuperset(self, other: Any) -> bool:
        for key in _members(other):  # noqa: SIM110
            if key not in self:
                return False
        return True


class Set(FrozenSet):
    stands_for = set
    exact_without = "_holes"  # since adding the keys in turn then repeats its history

    def fill(self, real: Any, before: Sequence[object] = ()) -> None:
        real.update(self._keys[len(before) :])

    def add(self, key: object, /) -> None:
        slot, entry, place = self._find(key)
        if entry == FREE:
            self._insert(slot, place, key)

    def discard(self, key: object, /) -> None:
        slot, entry, _ = self._find(key)
        if entry != FREE:
            self._remove(slot)

    def remove(self, key: object, /) -> None:
        slot, entry, _ = self._find(key)
        if entry == FREE:
            raise KeyError
        self._remove(slot)

    def update(self, *others: Any) -> None:
        for other in others:
            if isinstance(other, set | frozenset | dict) and self._holes is None:
                self._holes = 0  # as CPython makes room for all of them at once
            for key in _members(other):
                self.add(key)

    def difference_update(self, other: Any) -> None:
        for key in _members(other)[:] if other is self else _members(other):
            self.discard(key)

    def copy(self) -> Any:
        return set(self)  # type: ignore[call-overload]

    def union(self, *others: Any) -> Any:
        both = self.copy()
        both.update(*others)
        return both

    def difference(self, other: Any) -> Any:
        rest = self.copy()
        rest.difference_update(other)
        return rest

    def __or__(self, other: Any) -> Any:
        return self.union(_a_set(other))

    def __sub__(self, other: Any) -> Any:
        return self.difference(_a_set(other))

    def __ior__(self, other: Any) -> Self:
        self.update(_a_set(other))
        return self

    def __isub__(self, other: Any) -> Self:
        self.difference_update(_a_set(other))
        return self

    def __iand__(self, other: Any) -> Self:
        shared = self & other
        self.clear()
        self.update(shared)
        return self

    def __and__(self, other: Any) -> Any:
        # Of two equal keys, such as 1 and 1.0, CPython takes that of the smaller set.
        shared = restated(set())
        shared._holes = 0
        if len(_a_set(other)) > len(self):
            shared.update([key for key in self._unordered() if key in other])
        else:
            shared.update([key for key in _members(other) if key in self])
        return shared


def _is_a_dict(items: Any) -> bool:
    """Return whether it is a dict, and leave any other mapping to CPython."""
    if isinstance(items, dict):
        return True
    if has_keys(items):
        raise TypeError
    return False


def _a_set(other: Any) -> Any:
    if not isinstance(other, set | frozenset):
        raise TypeError
    return other


def _members(items: Any) -> Any:
    return restated(items)._unordered() if isinstance(items, set | frozenset) else items


def restated(real: Any) -> Any:
    """Return the object of a class here that stands for a container from now on."""
    return real
