"""This makes the pools and columns of one trace, widens them, and moves items between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Shape, product, symbols_in
from pijit.ir.types import INT, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, size_test, size_value
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.heap.census import Census, Misfit, Plan
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.pool_names import (
    ITEMS,
    LONGEST_FIXED,
    MOST_OPTIONS,
    TAG,
    Coded,
    Copied,
    Member,
    Number,
    Option,
    PoolName,
    Same,
    Tupled,
    label_of,
    position_of,
)
from pijit.tracer.state.pools import (
    Column,
    Pool,
    Spares,
    Table,
    fill_cells,
    read_cell,
    read_cells,
    read_count,
    write_cells,
)
from pijit.tracer.state.strategy import Pooling

FIRST_CREDIT = 8192  # words that a pool hands out before garbage is looked for, at the least
START, ROOM, LENGTH = range(3)  # the parts of a pool's header


class Storage:
    def __init__(
        self, pooling: Pooling, widened: Callable[[Table], None], has_records: bool
    ) -> None:
        """Begin with no pools. `widened` is told of each table that traced code has misjudged."""
        self.pooling, self._widened = pooling, widened
        self.pools: dict[PoolName, Pool] = {}
        self._tables: list[Table] = []
        # By region, each reference that it has made or loaded, and the pools that it has added to.
        self.scopes: dict[Graph, list[tuple[Pool, Dim]]] = defaultdict(list)
        self.grown: dict[Graph, dict[Pool, None]] = defaultdict(dict)
        self._out_of_reach: set[Graph] = set()  # of the graph that is being traced apart
        plan = Plan(pooling.options, pooling.shapes, {}, {}, [], [])
        self.census = Census(plan, may_learn=True, has_records=has_records)

    def pool(self, name: PoolName) -> Pool:
        """Return the pool of this name, which lasts for the whole call."""
        if name not in self.pools:
            with current().back_in(current().root):
                self.pools[name] = pool = self.new_pool(name)
            if shape := self.pooling.shapes.get(name):
                self.note_shape(pool, shape)
        return self.pools[name]

    def new_pool(self, name: PoolName) -> Pool:
        table = Table()
        has_runs = (name.is_sequence or name.is_array) and not name.is_single
        pool = Pool(name, table, Table() if has_runs else table, buffers.allocate(size_value(0)))
        table.used.name = f"{label_of(name)}.count"
        self._tables += {pool.table: None, pool.runs: None}
        rank = name.detail[1] if name.is_array else 1
        pool.header = [table.new_buffer(INT) for _ in range((2 + rank) * has_runs)]
        if name.is_array:
            pool.runs.new_buffer(name.detail[0])
            table.make_room(1)  # an alternative that is not taken is read all the same
        return pool

    def column(self, pool: Pool, name: str = ITEMS) -> Column:
        """Return the column for a field, with the options that outside members have there."""
        if name not in pool.columns:
            pool.columns[name] = column = Column((pool.name, name), pool.runs)
            if pool.is_boxed:
                self._widened(pool.table)
            if name != ITEMS and pool.has_new_members:
                self.number_of(column, Same(NULL))
            if self.pools.get(pool.name) is pool:
                self.census.plan.fields.setdefault(pool.name, []).append(name)
                self._take_outer_options(column)
                self.survey()
        return pool.columns[name]

    def survey(self, home: PoolName | None = None, root: object = None) -> None:
        """Let the census read on, also from a new root, and widen the columns to what it finds."""
        try:
            if home:
                self.census.enter(home, [root])
            self.census.settle()
        except Misfit as error:
            raise Unsupported("list", f"an outside container cannot be copied: {error}") from None
        lessons, self.census.lessons = set(self.census.lessons), []
        for pool in [*self.pools.values()] if lessons else ():
            if pool.name in lessons:
                if pool.is_measured:
                    raise TryAgain
                self.note_shape(pool, self.pooling.shapes[pool.name])
            for column in pool.columns.values():
                # Any outside member may have had the new option, also one that was read before.
                if any(each.is_consulted and each.name in lessons for each in column.with_parts()):
                    raise TryAgain
                self._take_outer_options(column)

    def _take_outer_options(self, column: Column) -> None:
        for option in self.pooling.options.get(column.name, ()):
            for part in column.parts.get(self.number_of(column, option), ()):
                self._take_outer_options(part)

    def number_of(self, column: Column, option: Option) -> int:
        """Return the number of one of a column's options, which it gains if it is new."""
        if (number := position_of(option, column.options)) is not None:
            return number
        number, table = len(column.options), column.table
        if number == MOST_OPTIONS:
            raise Unsupported("list", f"a container holds over {MOST_OPTIONS} kinds of item")
        if column.options and Copied in map(type, [option, *column.options]):
            raise Unsupported("list", "a list holds arrays and other items")
        if (
            isinstance(option, Number | Coded | Copied | Member)
            and store_of(option) not in column.stores
        ):
            column.stores[store_of(option)] = table.new_buffer(*store_of(option)[:2])
            column.stores[store_of(option)].name = label_of(column.name)
        if isinstance(option, Tupled):
            names = ((*column.name, option, place) for place in range(option.length))
            column.parts[number] = [Column(name, table) for name in names]
        column.options.append(option)
        if number == 1:
            column.tags = table.new_buffer(TAG)
            column.tags.name = f"type({label_of(column.name)})"
        if column.is_consulted:
            self._widened(table)
        return number

    def note_shape(self, pool: Pool, shape: tuple[Dim | None, ...]) -> None:
        """Note the lengths of a member. Those that all members share are known while tracing."""
        inputs = current().hints.keys()
        own = [dim if dim is not None and symbols_in(dim) <= inputs else None for dim in shape]
        if pool.name.is_sequence and not (type(own[0]) is int and 0 < own[0] <= LONGEST_FIXED):
            own = [None]
        shared = [a if a == b else None for a, b in zip(own, pool.shape or own, strict=True)]
        if shared != pool.shape:
            pool.shape = shared
            if pool.is_measured:
                self._widened(pool.table)
            if pool.name.is_array and None not in shared:
                with current().back_in(current().root):
                    pool.runs.make_room(product(dim or 0 for dim in shared))

    def shape(self, pool: Pool, row: Dim) -> Shape:
        if pool.name.is_single:
            return (pool.table.length(),)
        pool.is_measured, lengths = True, pool.header[LENGTH:]
        pairs = zip(pool.shape or [None] * len(lengths), lengths, strict=True)
        return tuple(read_count(buffer, row) if dim is None else dim for dim, buffer in pairs)

    def start(self, pool: Pool, row: Dim) -> Dim:
        return 0 if pool.name.is_single else read_count(pool.header[START], row)

    def new_member(self, pool: Pool, shape: Shape = ()) -> tuple[Dim, Dim]:
        """Add a row to a pool, and return it with the start of its run, if it has one."""
        if pool.is_boxed and not pool.has_new_members:
            self._widened(pool.table)
        pool.has_new_members, size = True, product(shape)
        is_repeated = self.note_growth([pool], current().open_graphs)
        row = self._spare_row(pool, size) if is_repeated else pool.table.extend(1)
        self.scopes[current().graph].append((pool, row))
        if not pool.header:
            return row, 0
        self.note_shape(pool, shape)
        room, start = (read_cell(pool.header[part], row) for part in (ROOM, START))  # or zeros
        fits, needed = room >= (wanted := size_value(size)), el.where(room > 0, 2 * wanted, wanted)
        fresh = pool.runs.extend(as_size(el.where(fits, 0, needed), minimum=0))
        first = as_size(el.where(fits, start, size_value(fresh)), minimum=0)
        for buffer, part in zip(
            pool.header, (first, el.where(fits, room, needed), *shape), strict=True
        ):
            fill_cells(buffer, row, part)
        return row, first

    def note_growth(self, pools: Iterable[Pool], regions: list[Graph]) -> bool:
        """Note new members for the innermost region that repeats, and return if there is one."""
        loops = [each for each in regions if each in current().repeating]
        for loop in loops[-1:]:
            self.grown[loop] |= dict.fromkeys(pools)
        return bool(loops)

    def _spare_row(self, pool: Pool, size: Dim) -> Dim:
        """Return a row that is garbage, or else a new one."""
        if pool.spares is None:
            with current().back_in(current().root):
                self._tables.append(table := Table())
                credit = buffers.allocate(size_value(FIRST_CREDIT))
                pool.spares = Spares(table, table.new_buffer(INT), credit)
                table.make_room(1)
        table, rows, credit = pool.spares
        count, words = buffers.read(table.used), size_value(size + 2 + len(pool.columns))
        table.set_length(left := as_size(el.maximum(count - 1, 0), minimum=0))
        fresh = pool.table.extend(as_size(el.cast(el.equal(count, 0), INT), minimum=0))
        buffers.store(buffers.write, credit, buffers.read(credit) - words)
        return as_size(el.where(count > 0, read_cell(rows, left), size_value(fresh)), minimum=0)

    def resize(self, pool: Pool, row: Dim, length: Dim, may_grow: bool = True) -> None:
        """Set a list's length. One that outgrows its run moves to a run twice as long."""
        pool.resizes += 1
        if pool.name.is_single:
            if may_grow:
                pool.table.make_room(length)
            pool.table.set_length(length)
            return
        if pool.is_measured and pool.shape and pool.shape != [None]:  # a loop may be unrolling
            self.pooling.shapes[pool.name] = (None,)
            raise TryAgain
        self.note_shape(pool, (None,))
        fits = size_test(read_count(pool.header[ROOM], row), ">=", length) if may_grow else True
        if fits is not True:
            assert isinstance(fits, Value)
            with current().inside(moving := Graph("else")):
                old, count = self.start(pool, row), read_count(pool.header[LENGTH], row)
                new = pool.runs.extend(2 * length + 2)
                self.shift(pool, old, new, count)
                fill_cells(pool.header[START], row, new)
                fill_cells(pool.header[ROOM], row, 2 * length + 2)
            control.emit(control.branch, [fits], Graph("then"), moving)
        fill_cells(pool.header[LENGTH], row, length)

    def shift(self, pool: Pool, old: Dim, new: Dim, count: Dim) -> None:
        """Copy some items of a pool's lists to another place in the same pool."""
        self.copy(column := self.column(pool), slice(old, count, 1), column, new)

    def widen_like(self, source: Column, target: Column) -> list[int]:
        """Give `target` the options of `source`, and return its numbers for them."""
        source.is_consulted = True
        numbers = [self.number_of(target, option) for option in source.options]
        target.layouts = list(dict.fromkeys([*target.layouts, *source.layouts]))
        for number, parts in source.parts.items():
            for own, other in zip(parts, target.parts[numbers[number]], strict=True):
                self.widen_like(own, other)
        return numbers

    def copy(
        self, source: Column, part: slice, target: Column, first: Dim, is_last_use: bool = False
    ) -> None:
        """Copy items between columns. `part` has the first of them, their count and their step."""

        def taken(buffer: Value) -> Value:
            if part.step == 1:
                return read_cells(buffer, part.start, part.stop)
            whole = read_cells(buffer, 0, source.table.length())
            inner = whole.shape[1:]
            starts, steps = (part.start, *[0] * len(inner)), (part.step, *[1] * len(inner))
            return move.window(whole, starts=starts, steps=steps, shape=(part.stop, *inner))

        numbers = self.widen_like(source, target)
        target.has_outer_items |= source.has_outer_items or not (source is target or is_last_use)
        for store, buffer in source.stores.items():
            write_cells(target.stores[store], first, taken(buffer))
        for number, parts in source.parts.items():
            for own, other in zip(parts, target.parts[numbers[number]], strict=True):
                self.copy(own, part, other, first, is_last_use)
        target.is_consulted = True
        if target.tags is None or not numbers:
            return
        tags = move.filled(numbers[0], TAG, (part.stop,))
        if source.tags is not None:
            old = taken(source.tags)
            for number, new in enumerate(numbers[1:], 1):
                tags = el.where(el.equal(old, number), current().literal(new, TAG), tags)
        write_cells(target.tags, first, tags)

    def regrow(self) -> None:
        """Mark a growth for each table in scope, after code whose own marks have been copied."""
        for table in self._tables:
            if table.has_grown and table.home in {*current().open_graphs} - self._out_of_reach:
                table.make_room(table.length())

    @contextmanager
    def out_of_reach(self) -> Iterator[None]:
        """Leave the present tables alone while a graph that cannot use them is traced."""
        before, self._out_of_reach = self._out_of_reach, {*current().open_graphs}
        try:
            yield
        finally:
            self._out_of_reach = before


def store_of(option: Number | Coded | Copied | Member) -> Type:
    """Return the type of the buffer's rows that hold an option."""
    return Type(option.dtype, option.type.shape if isinstance(option, Copied) else ())
