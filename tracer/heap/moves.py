"""A list, an object or an array that is stored in the heap *moves* into a pool.

A reference stands for it from then on, under all of its names. It moves in the region that made it,
and so on every path.
"""

import gc
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph
from pijit.ir.sizes import Dim
from pijit.ops.primitives import movement as move
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.heap.cells import Columns, reference_of
from pijit.tracer.heap.census import WORDS
from pijit.tracer.restated import RESTATED
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.memory import Memory
from pijit.tracer.state.pool_names import (
    ITEMS,
    Copied,
    PoolName,
    has_plain_fields,
    is_record_keys,
)
from pijit.tracer.state.pools import Pool, write_cells
from pijit.tracer.state.strategy import Cure, Strategy
from pijit.tracer.state.strides import Layout
from pijit.tracer.state.values import (
    Array,
    Growing,
    Instance,
    Outside,
    Record,
    Reference,
    Rows,
    Text,
    Thing,
)


class Heap(Columns):
    def __init__(self, memory: Memory, strategy: Strategy, site: Callable[[], Hashable]) -> None:
        """Begin with an empty heap. `site` tells the place in the code that is being traced."""
        super().__init__(memory, strategy)
        self._site, self._rolled = site, strategy.rolled
        # By id, the lists that unrolled loops have filled, each with what would keep its loop one.
        self.collected: dict[int, tuple[Thing, set[Any]]] = {}
        self._field: str | None = None  # of the restated container that is being made
        self._walks: dict[int, list[tuple[object, int]]] = {}  # by id, each with its place
        # A hook that keeps the list which an earlier trace of the same trip of a loop made here.
        self.earlier_lists: Callable[[Hashable], list[Pool]] = lambda place: []
        self.watched: dict[int, Thing] = {}  # the restated containers that are iterated over
        self.is_boxed = False  # some recipe needs the census
        self.restructurings = 0  # of dicts, sets and deques, in the code traced so far

    def place(self) -> int:
        """Return a number for the present place in the code, to name what is made there."""
        return self.pooling.numbers.setdefault(
            (self._site(), self._field), len(self.pooling.numbers)
        )

    def new_list(self, kind: type = list) -> Rows:
        pool = self.new_pool(PoolName(kind, self.place(), is_single=True))
        self.scopes[current().graph].append((pool, 0))
        earlier = self.earlier_lists(pool.name.place)
        for column in (x for each in earlier for x in each.columns.values()):
            if not any(Copied in map(type, part.options) for part in column.with_parts()):
                self.widen_like(column, self.column(pool))
        earlier[:] = [pool]
        return Rows(pool, 0)

    def holding(self, things: Sequence[Thing], kind: type = list) -> Rows:
        """Return a new list of the things."""
        column = self.column((rows := self.new_list(kind)).pool)
        for thing in things:
            self.admit(column, thing)
        if things:
            self.resize(rows.pool, 0, len(things))
            self.store_all(column, 0, things)
        return rows

    def filled_from(self, rows: Rows, pool: Pool, part: slice, is_last_use: bool = False) -> Rows:
        """Fill a new list with some of a pool's items, which `part` gives as for `copy`."""
        source, target = self.column(pool), self.column(rows.pool)
        self.widen_like(source, target)
        self.resize(rows.pool, 0, part.stop)
        self.copy(source, part, target, 0, is_last_use)
        return rows

    def as_rows(self, items: Thing) -> Rows:
        """Move a list into a buffer of its own, unless it is in the heap already."""
        if isinstance(items := self.reader.force(items), Rows):
            return items
        self._outer(items)
        if not isinstance(items, list):
            raise Unsupported("list", f"a {class_of(items).__name__} is used as a list")
        with current().back_in(home := self.home_of(items)):
            rows = self.holding([*items])
        if self.reader.force(items) is items:  # else it has moved with an item that refers to it
            self.forward(items, rows)
        self.memory.promoted.append(home)
        return self.as_rows(items)

    def restate(self, thing: Thing) -> Instance | Record:
        """Return the hash table or deque that stands for one of the tracer's own from now on."""
        if isinstance(thing := self.reader.force(thing), Instance | Record):
            if class_of(thing) is dict:
                self.hopeful.add(Cure.HASH_DICTS)
                raise Unsupported("list", "a dict that is kept as a record is used as a table")
            return thing
        if not isinstance(thing, frozenset):
            self._outer(thing)
        if type(thing) not in RESTATED:
            raise Unsupported("list", f"a {class_of(thing).__name__} changes at run time")
        is_fixed = isinstance(thing, frozenset)
        with current().back_in(home := current().graph if is_fixed else self.home_of(thing)):
            made = self._restatement(thing)
            if not is_fixed:
                self.forward(thing, made)
                self.memory.promoted.append(home)
            self._give_buffers(made)
        return self.restate(made)

    def restate_new(self, empty: object) -> Instance:
        self._give_buffers(made := self._restatement(empty))
        return made

    def _restatement(self, container: Any) -> Instance:
        kind, note = RESTATED[type(container)], self.memory.note
        fields = {name: note(part) for name, part in vars(kind.opened(container)).items()}
        if isinstance(container, set) and not _has_plain_history(container):
            fields[kind.exact_without] = 0
        return note(Instance(kind, fields))

    def _give_buffers(self, restated: Instance) -> None:
        for name, part in [*restated.attributes.items()]:
            if type(part) is list:
                self._field = name
                self.as_rows(part)
        self._field = None

    def reference(self, thing: Thing, place: Hashable, homes: Sequence[PoolName] = ()) -> Reference:
        thing = self.reader.force(thing)
        if (found := reference_of(thing)) is not None and found.pool.name in self.pools:
            return found
        kind = class_of(thing)
        if kind in (dict, *RESTATED) and isinstance(thing, dict | set | frozenset):
            if not (self.census.has_records and kind is dict and is_record_keys(tuple(thing))):
                return self.reference(self.restate(thing), place, homes)
            self.hopeful.add(Cure.HASH_DICTS)
        if (outer := self._outer(thing)) is not None:
            return outer
        if isinstance(thing, Array):
            name = PoolName(
                np.ndarray, place, (thing.held.dtype, thing.held.ndim, self._layout(thing))
            )
        elif isinstance(thing, dict):
            name = PoolName(dict, None, tuple(thing))
        elif isinstance(thing, list | Rows) or hasattr(kind, "stands_for"):
            name = PoolName(kind, place)
        elif isinstance(thing, Instance) and has_plain_fields(kind):
            name = PoolName(kind)
        else:
            raise Unsupported("list", f"a {kind.__name__} is kept in a container at run time")
        name = next((each for each in homes if each._replace(place=name.place) == name), name)
        return self._moved(thing, self.pool(name))

    def _outer(self, thing: Thing) -> Reference | None:
        """Return the reference to an outside object or a string, or None for anything else."""
        if isinstance(thing, Text) and thing.replay.function is str:
            thing = next((x for x in thing.replay.args[:1] if isinstance(x, Outside)), thing)
        if type(thing) is str:
            return self.enter(thing, self.reader.fixed(thing, repr(thing)), WORDS)
        if isinstance(thing, Outside) and class_of(thing) not in (list, tuple, *RESTATED):
            return self.enter(thing.real, thing.source, PoolName(class_of(thing)))
        is_sourced = isinstance(thing, Outside | Growing | Array)
        if source := thing.source if is_sourced else self.reader.source_of(thing):  # type: ignore[union-attr]
            self.demand(source)
        return None

    def roll_up_maker(self, thing: Thing) -> None:
        """Trace again with the loop that has filled this list as a loop, if it was unrolled."""
        if id(thing) in self.collected:
            self._rolled |= self.collected[id(thing)][1]
            raise TryAgain

    def home_of(self, thing: Thing) -> Graph:
        """Return the region in which a thing can move, or raise if it has changed since then."""
        self.roll_up_maker(thing)
        memory, builder = self.memory, current()
        home = memory.birthplace(memory.note(thing))
        if home is None or home not in builder.open_graphs:
            raise Unsupported("list", f"a {class_of(thing).__name__} has outlived its region")
        changed = thing.pool.table if isinstance(thing, Rows) else thing
        if not memory.has_changed_in_open_region(changed, home):
            return home
        if isinstance(thing, Instance | dict) and class_of(thing) not in self.pooling.escaping:
            self.pooling.escaping.add(class_of(thing))
            raise TryAgain
        inner = builder.open_graphs[builder.open_graphs.index(home) + 1 :]
        if isinstance(thing, Instance | dict) or not builder.repeating & {*inner[:1]}:
            what = class_of(thing).__name__
            raise Unsupported("list", f"a {what} is changed in a branch, and then kept elsewhere")
        return home  # since the loop is traced again

    def _moved(self, thing: Thing, pool: Pool) -> Reference:
        if isinstance(thing, Array) and not _owns_itself(thing):
            return self._borrowed(thing, pool)
        with current().back_in(home := self.home_of(thing)):
            if isinstance(thing, Array):
                row = self._new_array(pool, thing)
                self._view_into(pool, row, thing)
            elif isinstance(thing, list | Rows):
                row = self._move_list(thing, pool)
            else:
                assert isinstance(thing, Instance | dict)
                row = self._move_fields(thing, pool)
        if home is not current().graph:
            self.memory.promoted.append(home)
        return Reference(pool, row)

    def _layout(self, array: Array) -> Layout | None:
        """Return the order in memory of an array that is about to move, or None for C order."""
        layout, *others = {
            Layout.dense(x.order) for x in self.memory.orders.of(array).table.values()
        }
        if others:
            raise Unsupported(
                "list", "an array whose order in memory varies is kept in a container"
            )
        return None if layout.is_c_order else layout

    def _new_array(self, pool: Pool, array: Array) -> Dim:
        value = self.memory.read(array)
        row, start = self.new_member(pool, value.shape)
        write_cells(pool.runs.buffers[0], start, move.reshaped(value, (value.type.size,)))
        return row

    def _borrowed(self, array: Array, pool: Pool) -> Reference:
        """Copy an array whose memory lives on elsewhere. Neither may be written to afterwards."""
        known, name = current().known, pool.name._replace(place=(pool.name, "copies"))
        pool = pool if pool.is_read_only else self.pool(name)
        if (pool, id(array)) not in known:
            self._freeze(array)
            known[pool, id(array)] = array, Reference(pool, self._new_array(pool, array))
            pool.is_read_only = self.elements(pool).is_shared = True
        found: Reference = known[pool, id(array)][1]
        return found

    def _move_list(self, items: list[Thing] | Rows, pool: Pool) -> Dim:
        column = self.column(pool)
        if isinstance(items, Rows):
            own, count = self.column(items.pool), items.pool.table.length()
            if items.is_read_only or any(Copied in map(type, x.options) for x in own.with_parts()):
                raise Unsupported("list", "a list of copies is kept in another container")
            row, start = self.new_member(pool, (count,))
            self.copy(own, slice(0, count, 1), column, start)
            self.forward(items, Rows(pool, row))
            return row
        (row, start), things = self.new_member(pool, (len(items),)), [*items]
        self.forward(items, Rows(pool, row))
        for thing in things:
            self.admit(column, thing)
        self.store_all(column, start, things)
        return row

    def _move_fields(self, thing: Instance | dict[str, Thing], pool: Pool) -> Dim:
        fields = dict(thing.attributes if isinstance(thing, Instance) else thing)
        if ITEMS in fields or not self._keeps_order(pool, fields):
            raise Unsupported(
                "list", f"two {pool.name.kind.__name__}s order their attributes apart"
            )
        columns = {name: self.column(pool, name) for name in [*fields, *pool.columns]}
        row, _ = self.new_member(pool)
        self.forward(thing, Record(pool, row))
        for name, column in columns.items():
            self.store(column, row, fields.get(name, NULL))
        return row

    def _keeps_order(self, pool: Pool, names: Any) -> bool:
        """Note the order of a new member's attributes, and return whether all agree on it."""
        shared = [name for name in pool.order if name in names]
        pool.order += [name for name in names if name not in shared]
        return [name for name in pool.order if name in names] == [*names]

    def forward(self, old: Any, new: Thing) -> None:
        """Let `new` stand for a thing from now on. What the old one held is spoilt on purpose."""
        self._require_no_walk(old)
        transaction, moved = self.memory.transaction, self.reader.moved
        moved.setdefault(id(old), (old, None))
        transaction.replace(moved, id(old), (old, new))
        transaction.spoil(old.attributes if isinstance(old, Instance) else old)

    def note_walk(self, container: Thing, walker: object) -> None:
        """Note a real iterator or view of a container, which a move would spoil."""
        self._walks.setdefault(id(container), []).append((walker, self.place()))

    def _require_no_walk(self, container: Thing) -> None:
        """Trace again, with the container moved before any walk over it that is still going on."""
        walks = self._walks.get(id(container), ())
        places = {at for x, at in walks if any(each is container for each in gc.get_referents(x))}
        if places - self.pooling.walked:
            self.pooling.walked |= places
            raise TryAgain
        if places:
            raise Unsupported("list", f"a {type(container).__name__} changes during a loop over it")

    def moves_before_a_change(self, thing: Instance | dict[Any, Thing]) -> bool:
        """Move an object that a region is about to change, if others like it had to move later."""
        is_own = not self.reader.source_of(thing) and self.memory.is_older(thing)
        if is_due := is_own and class_of(thing) in self.pooling.escaping:
            self.reference(thing, self.place())
        return is_due


def _has_plain_history(members: set[Any]) -> bool:
    """Return whether adding a set's members in their order gives a set that is laid out alike."""
    again = set(iter(members))
    return [*again] == [*members] and sys.getsizeof(again) == sys.getsizeof(members)


def _owns_itself(array: Array) -> bool:
    has_others = array.view or array.replay or array.aliases or array.bases
    return not (has_others or array.is_shared or array.may_be_outer)
