"""A census copies outside objects into arrays, for the heap to begin with.

It starts from some roots, and follows only the fields that the graph uses. During a trace it learns
what those fields hold. On each later call it refuses whatever it has not learnt.
"""

import itertools
import operator
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.classes import attributes_of, class_attribute
from pijit._support.trees import is_named_tuple
from pijit.ir.types import DTYPES, INT, PYTHON_DTYPES
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.restated import RESTATED
from pijit.tracer.state.encoded import DATES, TIMES, counts_of, date_encoding
from pijit.tracer.state.kinds import SINGULAR, real_class
from pijit.tracer.state.pool_names import (
    ITEMS,
    LONGEST_FIXED,
    MOST_KEYS,
    MOST_OPTIONS,
    NAMES,
    TAG,
    TAGS,
    Coded,
    ColumnName,
    Member,
    Number,
    Option,
    PoolName,
    Same,
    Tupled,
    is_record_keys,
    position_of,
)
from pijit.tracer.state.strides import Layout, has_order, layout_of

NUMBERS = {*PYTHON_DTYPES, *(dtype.type for dtype in DTYPES)}
MOST_ROUNDS = 2000  # links in a chain; a longer one takes far longer to copy than to walk
ITEMS_IN_A_TABLE = 10  # that take as long to copy as an empty dict, set or deque
MOST_NAMED = 4  # strings or functions in one column that each get an option
_MODELLED_PACKAGES = ("pijit", "numpy", "scipy", "cupy")  # their objects are more than their fields
LARGEST_MEAN, LARGEST_TOTAL = 1024, 16384  # elements; arrays beyond both cost too much to copy
_NAMED = (str, types.FunctionType, types.BuiltinFunctionType)
CONTAINERS = (list, tuple, np.ndarray, *RESTATED)  # whose pools depend on where they are found
WORDS = PoolName(str)  # equal strings share a row

Rows = Sequence[int]
Group = tuple[Rows, Sequence[Any]]


class Misfit(Exception):
    """The objects hold something that the heap cannot, or that the plan does not expect."""


class Plan(NamedTuple):
    """A plan says what a census must read, and what it may find."""

    options: dict[ColumnName, list[Option]]
    shapes: dict[PoolName, tuple[int | None, ...]]  # the lengths that all lists or arrays share
    fields: dict[PoolName, list[str]]
    tags: dict[ColumnName, list[int]]  # the graph's number for each option, if it has several
    roots: list[tuple[PoolName, int]]  # the pool and the row of each
    inputs: list[Hashable]  # the names of the counts and arrays that the graph takes
    most_items: float = float("inf")  # beyond it, the copying may no longer pay


class Census:
    def __init__(self, plan: Plan, may_learn: bool = False, has_records: bool = True) -> None:
        self.plan, self._may_learn, self.has_records = plan, may_learn, has_records
        self.lessons: list[ColumnName | PoolName] = []  # where the plan has had to widen
        self.members: dict[PoolName, list[Any]] = defaultdict(list)
        self.restated: dict[PoolName, list[Any]] = defaultdict(list)  # of dicts, sets and deques
        self.rows: dict[Hashable, int] = {}  # by id, or a string by itself
        self.homes: dict[Hashable, PoolName] = {}
        self.item_count = 0
        self.arrays: dict[Hashable, Any] = {}
        self._lengths: dict[PoolName, list[Any]] = defaultdict(list)  # or shapes
        self._counts: dict[Hashable, int] = defaultdict(int)  # of what has been read
        self.tuples: list[tuple[Tupled, Sequence[Any]]] = []  # those that are copied by value
        self._found: dict[tuple[ColumnName, int], tuple[list[Rows], list[Any]]] = {}

    def enter(self, pool: PoolName, objects: Sequence[Any]) -> Rows:
        """Return the rows of the objects, which join the pool unless they are in one."""
        keys = objects if pool == WORDS else [*map(id, objects)]
        members, new = self.members[pool], dict.fromkeys(keys, pool)
        are_new = len(new) == len(keys) and self.rows.keys().isdisjoint(new)
        if not are_new:
            found = dict(zip(keys, objects, strict=True))
            new = dict.fromkeys(itertools.filterfalse(self.rows.__contains__, found), pool)
            objects = [*map(found.__getitem__, new)]
        rows = range(len(members), len(members) + len(new))
        self.rows.update(zip(new, rows, strict=True))
        self.homes |= new
        members += objects
        if new and (pool.is_sequence or pool.is_array):
            self._measure(pool, objects)
        return rows if are_new else [*map(self.rows.__getitem__, keys)]

    def _measure(self, pool: PoolName, members: Sequence[Any]) -> None:
        lengths = [*map(operator.attrgetter("shape") if pool.is_array else len, members)]
        self._lengths[pool] += lengths
        if pool.is_single:
            return
        total = sum(each.size for each in members) if self._may_learn and pool.is_array else 0
        if total > max(LARGEST_MEAN * len(members), LARGEST_TOTAL):
            raise Misfit("it holds large arrays")
        shapes = set(lengths) if pool.is_array else {(each,) for each in set(lengths)}
        known = self.plan.shapes.get(pool)
        axes = zip(*shapes, *filter(None, [known]), strict=True)
        shared = tuple(axis[0] if len(set(axis)) == 1 else None for axis in axes)
        if known is None and pool.is_sequence and not 0 < lengths[0] <= LONGEST_FIXED:
            shared = (None,)
        if shared != known:
            self._learn(pool)
            self.plan.shapes[pool] = shared

    def _learn(self, name: ColumnName | PoolName) -> None:
        if not self._may_learn:
            raise Misfit("it holds other kinds of item than before")
        self.lessons.append(name)

    def settle(self) -> None:
        """Read the planned fields of all members, and of the members that those lead to."""
        for _ in range(MOST_ROUNDS):
            before = self.item_count
            for pool, fields in self.plan.fields.items():
                for name in fields:
                    if (done := self._counts[pool, name]) < len(self.members[pool]):
                        self._counts[pool, name] = len(self.members[pool])
                        self._read_field(pool, name, done)
            if self.item_count == before:
                return
        raise Misfit(f"it is a chain of over {MOST_ROUNDS} objects")

    def _read_field(self, pool: PoolName, name: str, first: int) -> None:
        owners = self.members[pool][first:]
        count = sum(self._lengths[pool][first:]) if pool.is_sequence else len(owners)
        self.item_count += count or 1
        if self.item_count > self.plan.most_items:
            raise Misfit("it has grown much larger")
        if pool.is_sequence:
            values = owners[0] if len(owners) == 1 else [*itertools.chain.from_iterable(owners)]
            first, self._counts[pool] = self._counts[pool], self._counts[pool] + count
        elif pool.kind is dict:
            values = [*map(operator.itemgetter(name), owners)]
        else:
            values = _attributes(pool.kind, self._holders(pool)[first:], name)
        self._sort((pool, name), range(first, first + len(values)), values)

    def _holders(self, pool: PoolName) -> list[Any]:
        """Return the objects that have a pool's fields. A dict's are those of its restatement."""
        if not hasattr(pool.kind, "stands_for"):
            return self.members[pool]
        made = self.restated[pool]
        self.item_count += ITEMS_IN_A_TABLE * (len(self.members[pool]) - len(made))
        made += map(pool.kind.opened, self.members[pool][len(made) :])  # type: ignore[attr-defined]
        return made

    def _sort(self, column: ColumnName, rows: Rows, values: Sequence[Any]) -> None:
        for kind, group in _divided(type, rows, values).items():
            for option, (own_rows, own) in self._options(column, kind, group):
                number = self._number_of(column, option)
                if isinstance(option, Tupled):
                    for place in range(option.length):
                        part = [*map(operator.itemgetter(place), own)]
                        self._sort((*column, option, place), own_rows, part)
                    self.item_count += option.length * len(own)
                    self.tuples.append((option, own))
                found = self._found.setdefault((column, number), ([], []))
                found[0].append(own_rows)
                if isinstance(option, Member | Number | Coded):
                    found[1].extend(self.enter(option.pool, own) if type(option) is Member else own)

    def _number_of(self, column: ColumnName, option: Option) -> int:
        options = self.plan.options.get(column, [])
        if (number := position_of(option, options)) is None:
            if len(options) == MOST_OPTIONS:
                raise Misfit(f"it holds over {MOST_OPTIONS} kinds of item")
            self._learn(column)
            number, self.plan.options[column] = len(options), [*options, option]
        return number

    def _options(self, column: ColumnName, kind: Any, group: Group) -> list[tuple[Option, Group]]:
        """Divide values of one class among the options that they belong to."""
        values, known = group[1], self.plan.options.get(column, [])
        if kind in NUMBERS:
            return [(Number(kind), group)]
        if kind in DATES or kind in TIMES:
            dates = _divided(date_encoding, *group).items()
            return [(Coded(x) if x else Member(PoolName(kind)), part) for x, part in dates]
        if kind in _NAMED or issubclass(kind, SINGULAR):
            parts = _grouped(values if kind is str else map(id, values), *group, MOST_OPTIONS)
            named: list[tuple[Option, Group]] = [(Same(x[1][0]), x) for x in parts.values()]
            is_few = len(parts) <= MOST_NAMED or kind not in _NAMED
            is_new = any(position_of(option, known) is None for option, _ in named)
            is_pooled = position_of(Member(PoolName(kind)), known) is not None
            if parts and is_few and not (is_new and is_pooled):
                return named
            return [(Member(PoolName(kind)), group)]
        if kind is tuple or is_named_tuple(kind):
            parts = _divided(len, *group, most=3)
            is_pooled = position_of(Member(PoolName(tuple, column)), known) is not None
            if kind is not tuple or (parts and max(parts) <= LONGEST_FIXED and not is_pooled):
                return [(Tupled(kind, length), part) for length, part in parts.items()]
        if kind not in CONTAINERS:
            if str(kind.__module__).partition(".")[0] in _MODELLED_PACKAGES:
                raise Misfit(f"it holds a {kind.__name__}")
            return [(Member(PoolName(kind)), group)]
        found: list[tuple[Option, Group]] = []
        for home, part in _grouped(map(self.homes.get, map(id, values)), *group).items():
            pools = {home: part} if home else self._new_homes(column, kind, part)
            found += [(Member(pool), each) for pool, each in pools.items()]
        return found

    def _new_homes(self, column: ColumnName, kind: type, group: Group) -> dict[PoolName, Group]:
        values, general = group[1], PoolName(RESTATED.get(kind, kind), column)
        if kind is np.ndarray:
            forms: Iterable[Any] = map(operator.attrgetter("dtype", "ndim"), values)
            if max(map(operator.attrgetter("ndim"), values)) > 1:
                forms = zip(forms, map(_layout, values), strict=True)
            return {array_pool(column, x[1][0]): x for x in _grouped(forms, *group).values()}
        is_hashed = position_of(Member(general), self.plan.options.get(column, [])) is not None
        if kind is dict and self.has_records and not is_hashed and _are_small(values):
            parts = _divided(tuple, *group, most=2)
            if parts and all(map(is_record_keys, parts)):
                return {PoolName(dict, None, keys): part for keys, part in parts.items()}
        return {general: group}

    def finish(self) -> None:
        """Make the `arrays`: the counts, and the contents of each buffer."""
        for pool, members in self.members.items():
            self.arrays[pool, "count"] = len(members)
            if pool.is_sequence or pool.is_array:
                self._lay_out(pool, members)
        for (column, number), (rows, values) in self._found.items():
            option, count = self.plan.options[column][number], self._rows_in(column)
            if column in self.plan.tags:
                self._scatter((column, TAGS), count, rows, TAG.type(self.plan.tags[column][number]))
            if isinstance(option, Coded):
                self._scatter((column, option.dtype), count, rows, counts_of(values))
            elif isinstance(option, Member | Number):
                try:
                    data = np.fromiter(values, option.dtype, len(values))
                except OverflowError:
                    raise Misfit("it holds an int of over 64 bits") from None
                self._scatter((column, option.dtype), count, rows, data)

    def _scatter(self, name: Hashable, count: int, rows: list[Rows], data: Any) -> None:
        if np.size(data) == count and np.ndim(data) and all(type(x) is range for x in rows):
            self.arrays[name] = data
            return
        if name not in self.arrays:
            self.arrays[name] = np.zeros(count, data.dtype)
        is_run = len(rows) == 1 and type(run := rows[0]) is range
        places = slice(run[0], run[-1] + 1) if is_run else [*itertools.chain.from_iterable(rows)]
        self.arrays[name][places] = data

    def _lay_out(self, pool: PoolName, members: list[Any]) -> None:
        rank = pool.detail[1] if pool.is_array else 1
        shapes = np.array(self._lengths[pool], INT).reshape(len(members), rank)
        sizes = shapes.prod(axis=1)
        for number, part in enumerate([sizes.cumsum() - sizes, sizes, *shapes.T.copy()]):
            self.arrays[pool, number] = part
        self.arrays[pool, "runs"] = total = int(sizes.sum())
        if pool.is_array and members:
            self.item_count += len(members) + total // 64
            if self.item_count > self.plan.most_items:
                raise Misfit("it has grown much larger")
            self.arrays[pool, ITEMS] = np.concatenate(members, axis=0 if rank == 1 else None)

    def _rows_in(self, column: Any) -> int:
        count: int = self.arrays.get((column[0], "runs" if column[0].is_sequence else "count"), 0)
        return count

    def input(self, name: Any) -> Any:
        """Return a count or an array for the graph. What no object has is zero."""
        if name in self.arrays:
            return self.arrays[name]
        owner, part = name
        if isinstance(owner, PoolName):
            is_count = part in ("count", "runs")
            return 0 if is_count else np.zeros(0, owner.detail[0] if part == ITEMS else INT)
        return np.zeros(self._rows_in(owner), part if isinstance(part, np.dtype) else TAG)


def _are_small(dicts: Sequence[Any]) -> bool:
    return max(map(len, dicts)) <= MOST_KEYS


def array_pool(place: Hashable, array: Any) -> PoolName:
    """Return the pool for arrays that are like this one in dtype, rank and layout."""
    if array.dtype not in DTYPES or not array.ndim:
        raise Misfit(f"it holds an array of {array.dtype} with {array.ndim} axes")
    return PoolName(np.ndarray, place, (DTYPES[array.dtype], array.ndim, _layout(array)))


def _layout(array: Any) -> Layout | None:
    return layout_of(array) if has_order(array.shape) else None


def _divided(
    key: Callable[[Any], object], rows: Rows, values: Sequence[Any], most: float = float("inf")
) -> dict[Any, Group]:
    """Group rows and their values by a key, which mostly is the same for all."""
    if values and operator.countOf(map(key, values), first := key(values[0])) == len(values):
        return {first: (rows, values)}
    return _grouped(map(key, values), rows, values, most)


def _grouped(
    keys: Iterable[Any], rows: Rows, values: Sequence[Any], most: float = float("inf")
) -> dict[Any, Group]:
    """Divide rows and their values by key. Give nothing if there are too many keys."""
    keys = [*keys]
    if len(distinct := dict.fromkeys(keys)) > most:
        return {}
    if len(distinct) == 1:
        return {keys[0]: (rows, values)}
    groups: dict[Any, Any] = {key: ([], []) for key in distinct}
    for key, row, value in zip(keys, rows, values, strict=True):
        groups[key][0].append(row)
        groups[key][1].append(value)
    return groups


def _attributes(kind: type, owners: Sequence[Any], name: str) -> list[Any]:
    """Return what each object itself keeps under a name, or NULL, without running its code."""
    if name == NAMES:
        return [*map(NAMES.join, map(attributes_of, owners))]
    found, missing = class_attribute(kind, name), itertools.repeat(NULL)
    is_slot = type(found) is types.MemberDescriptorType
    if not hasattr(kind, "__getattr__") and (is_slot or not hasattr(kind, name)):
        return [*map(getattr, owners, itertools.repeat(name), missing)]
    if is_slot:
        raise Misfit(f"a {kind.__name__} has both slots and __getattr__")
    if not kind.__dictoffset__:
        return [NULL] * len(owners)
    return [*map(operator.methodcaller("get", name, NULL), map(vars, owners))]


def run(census: Census, roots: Sequence[Any], is_complete: bool = True) -> Census:
    for (pool, row), root in zip(census.plan.roots, roots, strict=True):
        if not _belongs(root, pool) or census.enter(pool, [root])[0] != row:
            raise Misfit("its objects are shared in another way")
        if census.homes[root if pool == WORDS else id(root)] != pool:
            raise Misfit("its objects are shared in another way")
    census.settle()
    if is_complete:
        census.finish()
    return census


def _belongs(root: Any, pool: PoolName) -> bool:
    kind: type = type(root)
    if kind is not real_class(pool.kind):
        return False
    if pool.is_array:
        return array_pool(pool.place, root) == pool
    return pool.kind is not dict or tuple(root) == pool.detail


def taken(plan: Plan, roots: Sequence[Any]) -> Census | None:
    """Return the census for one call, or None if the objects do not fit the plan."""
    try:
        return run(Census(plan), roots)
    except Misfit:
        return None
