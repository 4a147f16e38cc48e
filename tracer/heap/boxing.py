"""A boxer makes real objects from the heap's buffers, and stores what has changed outside."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit.ir.types import INT, PYTHON_DTYPES, Array, DType
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.heap.census import Census
from pijit.tracer.state.encoded import dates_of
from pijit.tracer.state.pool_names import (
    ITEMS,
    TAGS,
    Coded,
    ColumnName,
    Copied,
    Member,
    Number,
    Option,
    PoolName,
    Tupled,
)
from pijit.tracer.state.strides import in_order


class Cells(NamedTuple):
    """These are a column's contents. Each option comes with its array, parts or object."""

    name: ColumnName
    tags: Array | None
    options: Sequence[tuple[Option | None, Any]]


class Contents(NamedTuple):
    """These are a pool's contents."""

    size: int
    header: Sequence[Array]
    fields: dict[str, Any]  # `Cells`, or the elements of arrays


class Boxer:
    """A boxer gives one object for each row, and makes only those that are asked for or reached."""

    def __init__(self, census: Census | None) -> None:
        self._census = census
        self.pools: dict[PoolName, Contents] = {}
        self._made: dict[PoolName, dict[int, Any]] = collections.defaultdict(dict)
        self._unfilled: collections.deque[tuple[PoolName, Array, list[Any]]] = collections.deque()
        self._given: dict[Tupled, dict[tuple[int, ...], Any]] = {}  # by the ids of their items
        self._restated: list[tuple[Any, Any]] = []  # each with the real container to fill

    def member(self, pool: PoolName, row: int) -> Any:
        """Return one object. Only an alternative that is not taken can name a row too many."""
        if row >= (self.pools[pool].size if pool in self.pools else len(self._old(pool))):
            return None
        (found,) = self._members(pool, np.array([row]))
        self._fill()
        return found

    def items(self, cells: Cells, count: int) -> list[Any]:
        found = self._values(cells, np.arange(count))
        self._fill()
        return found

    def _values(self, cells: Cells, rows: Array) -> list[Any]:
        if not len(rows):
            return []
        if cells.tags is None:
            return self._of_option(*cells.options[0], rows)
        tags = cells.tags[rows]
        sources = [iter(self._of_option(*x, rows[tags == n])) for n, x in enumerate(cells.options)]
        return [*map(next, map(sources.__getitem__, tags.tolist()))]

    def _of_option(self, option: Option | None, data: Any, rows: Array) -> list[Any]:
        match option:
            case Number(kind) if kind in PYTHON_DTYPES:
                return [*data[rows].tolist()]
            case Number() | Copied():
                return [*data[rows]]
            case Coded(encoding, None):
                return dates_of(encoding, data[rows])
            case Coded(_, table):
                return [*map(table.__getitem__, data[rows].tolist())]
            case Member(pool):
                return self._members(pool, data[rows])
            case Tupled(kind, length) if length:
                items = zip(*(self._values(part, rows) for part in data), strict=True)
                made = [*items] if kind is tuple else [tuple.__new__(kind, x) for x in items]
                return made if any(map(_has_numbers, data)) else self._as_given(option, made)
            case Tupled(kind):
                return [tuple.__new__(kind)] * len(rows)
        return [data] * len(rows)

    def _as_given(self, option: Tupled, made: list[Any]) -> list[Any]:
        """Return the outside tuple in place of each new one that holds the very same objects."""
        if option not in self._given:
            groups = self._census.tuples if self._census else []
            given = (x for each, group in groups if each == option for x in group)
            self._given[option] = {(*map(id, x),): x for x in given}
        known = self._given[option]
        return [known.get((*map(id, x),), x) for x in made] if known else made

    def _old(self, pool: PoolName) -> list[Any]:
        return self._census.members.get(pool, []) if self._census else []

    def _members(self, pool: PoolName, rows: Array) -> list[Any]:
        """Return the objects in some rows. New ones are left for `_fill`, as they form cycles."""
        old, numbers, made = self._old(pool), rows.tolist(), self._made[pool]
        if not numbers or rows.max() < len(old):
            return [*map(old.__getitem__, numbers)]
        if new := [row for row in dict.fromkeys(numbers) if row >= len(old) and row not in made]:
            made.update(zip(new, self._new(pool, np.array(new)), strict=True))
        return [old[row] if row < len(old) else made[row] for row in numbers]

    def _new(self, pool: PoolName, rows: Array) -> list[Any]:
        kind: Any = pool.kind
        if pool.is_array:
            order = pool.detail[2] and pool.detail[2].order
            return [in_order(x, order) if order else x.copy() for x in self._arrays(pool, rows)]
        if kind is tuple:
            return [*map(tuple, self._lists(pool, rows))]
        kind = getattr(kind, "stands_for", kind)
        shells = [*map(kind.__new__, itertools.repeat(kind, len(rows)))]
        self._unfilled.append((pool, rows, shells))
        return shells

    def _arrays(self, pool: PoolName, rows: Array) -> list[Array]:
        _, (starts, _, *lengths), fields = self.pools[pool]
        parts = zip(*(each[rows].tolist() for each in (starts, *lengths)), strict=True)
        return [fields[ITEMS][a : a + math.prod(shape)].reshape(shape) for a, *shape in parts]

    def _lists(self, pool: PoolName, rows: Array) -> list[list[Any]]:
        _, (starts, _, lengths), fields = self.pools[pool]
        items = self._values(fields[ITEMS], _places(starts[rows], lengths[rows]))
        return [items[a:b] for a, b in itertools.pairwise([0, *lengths[rows].cumsum().tolist()])]

    def _fill(self) -> None:
        while self._unfilled:
            pool, rows, shells = self._unfilled.popleft()
            if pool.kind is list:
                _for_each(list.extend, shells, self._lists(pool, rows))
                continue
            if hasattr(pool.kind, "stands_for"):
                reals, shells = shells, [object.__new__(pool.kind) for _ in shells]
                self._restated += zip(shells, reals, strict=True)
            for name, cells in self.pools[pool].fields.items():
                _set_field(pool, name, shells, self._values(cells, rows))
        while self._restated:
            restated, real = self._restated.pop()
            restated.fill(real)

    def write_back(self, pools: Sequence[PoolName], opened: Sequence[PoolName]) -> None:
        """Store what differs from the census in these pools, and refill the `opened` containers."""
        census = self._census
        assert census
        pairs = (zip(census.restated[pool], census.members[pool], strict=False) for pool in opened)
        containers = [(own, real, own.snapshot()) for own, real in itertools.chain(*pairs)]
        for pool in pools:
            if pool.is_array:
                self._write_arrays(census, pool)
            elif pool.is_sequence:
                self._write_lists(census, pool)
            else:
                owners = census.restated.get(pool) or census.members[pool]
                same = np.arange(len(owners))
                for name, cells in self.pools[pool].fields.items():
                    rows = np.flatnonzero(_changed(census, cells, same, same))
                    changed = [*map(owners.__getitem__, rows.tolist())]
                    _set_field(pool, name, changed, self._values(cells, rows))
        self._fill()
        for restated, real, before in containers:
            if restated.is_changed:
                restated.fill(real, before)

    def _write_arrays(self, census: Census, pool: PoolName) -> None:
        if not (members := census.members[pool]):
            return
        old, starts = census.arrays[pool, ITEMS], census.arrays[pool, 0]
        new = self.pools[pool].fields[ITEMS]
        differs = _differs(new, old)
        rows = np.unique(np.searchsorted(starts, np.flatnonzero(differs), "right") - 1)
        for row, start in zip(rows.tolist(), starts[rows].tolist(), strict=True):
            array = members[row]
            part = slice(start, start + array.size)
            np.copyto(
                array, new[part].reshape(array.shape), "no", differs[part].reshape(array.shape)
            )

    def _write_lists(self, census: Census, pool: PoolName) -> None:
        """Store the items that differ, and then lengthen or shorten each list at its end."""
        if not (members := census.members[pool]):
            return
        _, header, fields = self.pools[pool]
        old_starts, before = census.arrays[pool, 0], census.arrays[pool, 2]
        starts, lengths = header[0][: len(members)], header[2][: len(members)]
        kept = np.minimum(before, lengths)
        old, new = _places(old_starts, kept), _places(starts, kept)
        changed = np.flatnonzero(_changed(census, fields[ITEMS], old, new))
        rows = np.searchsorted(kept.cumsum(), changed, "right")
        positions, values = new[changed] - starts[rows], self._values(fields[ITEMS], new[changed])
        _for_each(
            operator.setitem, map(members.__getitem__, rows.tolist()), positions.tolist(), values
        )
        rows = np.flatnonzero(lengths != before)
        tails = iter(self._values(fields[ITEMS], _places(starts + kept, lengths - kept)))
        for row, more in zip(rows.tolist(), (lengths - before)[rows].tolist(), strict=True):
            if more > 0:
                members[row].extend(itertools.islice(tails, more))
            else:
                del members[row][more:]


def _places(starts: Array, lengths: Array) -> Array:
    """Return the rows of some runs, one run after another."""
    ends = lengths.cumsum()
    places: Array = np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())
    return places


def single_header(length: int) -> list[Array]:
    """Return the header of a pool that is one list."""
    return [np.array([each], INT) for each in (0, length, length)]


def _for_each(function: Callable[..., object], *columns: Any) -> None:
    collections.deque(map(function, *columns), maxlen=0)


def _set_field(pool: PoolName, name: str, owners: list[Any], values: list[Any]) -> None:
    setter: Any = operator.setitem if pool.kind is dict else object.__setattr__
    if any(map(operator.is_, values, itertools.repeat(NULL))):
        owners = [x for x, value in zip(owners, values, strict=True) if value is not NULL]
        values = [value for value in values if value is not NULL]
    _for_each(setter, owners, itertools.repeat(name), values)


def _differs(new: Array, old: Array) -> Array:
    """Compare the bits of an array with those of the start of a longer one."""
    new = np.ascontiguousarray(new[: len(old)])
    bits: DType = np.dtype(f"u{min(old.itemsize, 8)}")
    differs: Array = new.view(bits) != old.view(bits)
    return differs if old.itemsize <= 8 else differs[::2] | differs[1::2]


def _has_numbers(cells: Cells) -> bool:
    return any(isinstance(option, Number) for option, _ in cells.options)


def _changed(census: Census, cells: Cells, old: Array, new: Array) -> Array:
    """Return which of a column's `new` rows differ from the `old` ones that the census found."""
    changed = np.zeros(len(old), bool)
    arrays: dict[object, Array] = {} if cells.tags is None else {TAGS: cells.tags}
    for option, data in cells.options:
        if isinstance(option, Number | Member | Coded):
            arrays[option.dtype] = data
        for part in data if isinstance(option, Tupled) else ():
            changed |= _changed(census, part, old, new)
    for part, now in arrays.items():
        changed |= _differs(now[new], census.input((cells.name, part))[old])
    return changed
