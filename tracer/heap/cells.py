"""This stores the tracer's things in the heap's columns, and loads them from there."""

import abc
import types
from collections.abc import Hashable, Sequence

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import is_named_tuple
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size, product
from pijit.ir.types import INT, Kind, Type, type_of
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.heap.census import MOST_NAMED, WORDS
from pijit.tracer.heap.roots import Roots
from pijit.tracer.heap.storage import store_of
from pijit.tracer.state.encoded import RECORDS, Encoded, is_date
from pijit.tracer.state.kinds import class_of, is_atom
from pijit.tracer.state.memory import Memory, owner_of
from pijit.tracer.state.memory_orders import one_of
from pijit.tracer.state.pool_names import (
    ITEMS,
    TAG,
    Coded,
    Copied,
    Member,
    Number,
    Option,
    PoolName,
    Same,
    Tupled,
    has_plain_fields,
    position_of,
)
from pijit.tracer.state.pools import Column, Pool, fill_cells, read_cell, write_cells
from pijit.tracer.state.strategy import Cure, Strategy
from pijit.tracer.state.strides import Layout, c_layout
from pijit.tracer.state.values import (
    Array,
    Either,
    Function,
    Record,
    Reference,
    Rows,
    Sharing,
    Thing,
    View,
)

Writes = dict[Value, Value]  # what goes into one row of each of some buffers


class Columns(Roots):
    def __init__(self, memory: Memory, strategy: Strategy) -> None:
        super().__init__(memory, strategy)
        self.copies_arrays = Cure.SHARE_ARRAYS not in strategy.cures
        self._elements: dict[Pool, Array] = {}
        self.uses = 0  # the loads and stores that have been traced

    @abc.abstractmethod
    def reference(self, thing: Thing, place: Hashable, homes: Sequence[PoolName] = ()) -> Reference:
        """Return the reference to a thing, which moves into one of the `homes` or a new pool."""

    def load(self, column: Column, row: Dim) -> Thing:
        column.is_consulted, self.uses = True, self.uses + 1
        things = [self._loaded(column, number, row) for number in range(len(column.options))]
        if not things:
            raise WouldRaise("an empty container is read")
        if column.tags is None:
            return things[0]
        is_shared = len(column.stores) == 1 and all(type(x) is Number for x in column.options)
        number = things[0].held if is_shared and isinstance(things[0], Array) else None
        return Either(el.cast(read_cell(column.tags, row), INT), things, number)

    def _loaded(self, column: Column, number: int, row: Dim) -> Thing:
        match option := column.options[number]:
            case Number(kind):
                is_python = not issubclass(kind, np.generic)
                stored = column.stores[store_of(option)]
                return Array(read_cell(stored, row, Kind.PYTHON if is_python else Kind.SCALAR))
            case Coded(encoding, table):
                count = Array(read_cell(column.stores[store_of(option)], row, Kind.SCALAR))
                return Encoded(encoding, (count,) if table is None else (table, count))
            case Copied():
                item = like_an_item(
                    column, read_cell(column.stores[store_of(option)], row, Kind.ARRAY)
                )
                item.is_shared = item.may_be_outer = True
                return item
            case Tupled(kind):
                return tuple.__new__(kind, [self.load(part, row) for part in column.parts[number]])
            case Member(name) if name.is_single:
                return self.member(self.pool(name), 0)
            case Member(name):
                found = read_cell(column.stores[store_of(option)], row)
                if (
                    column.tags is not None
                    and sum(getattr(x, "dtype", None) is INT for x in column.options) > 1
                ):
                    found = el.where(el.equal(read_cell(column.tags, row), number), found, 0)
                return self.member(self.pool(name), as_size(found, minimum=0))
        thing: Thing = option.thing
        if type(thing) is types.FunctionType:
            return self.reader.read(thing, self.reader.fixed(thing, thing.__name__))
        return thing

    def member(self, pool: Pool, row: Dim) -> Thing:
        """Return the stand-in for a row of a pool."""
        self.scopes[current().graph].append((pool, row))
        if pool.name.is_array:
            return self._view_into(pool, row, Array(Value(Type(INT))))
        return (Rows if pool.name.is_sequence else Record)(pool, row)

    def elements(self, pool: Pool) -> Array:
        """Return the array that owns the memory of all the arrays in a pool."""
        if pool not in self._elements:
            (buffer,) = pool.runs.buffers
            whole = Value(Type(buffer.dtype, buffer.shape))
            self._elements[pool] = Array(whole, birthplace=current().root, buffer=buffer)
        return self._elements[pool]

    def is_changed(self, pool: Pool) -> bool:
        """Return whether the code so far may have changed a member of a pool."""
        is_written = any(column.is_written for column in pool.columns.values())
        return is_written or (pool in self._elements and self._elements[pool].changed > 0)

    def _view_into(self, pool: Pool, row: Dim, array: Array) -> Array:
        (buffer,), builder, memory = pool.runs.buffers, current(), self.memory
        shape = self.shape(pool, row)
        run = buffers.some_rows(buffer, self.start(pool, row), product(shape))
        shaped = move.reshape(run, shape=shape)
        steps = builder.producers[run], builder.producers[shaped]
        parts = {
            "held": buffers.read(shaped),
            "held_since": memory.now(),
            "view": View(self.elements(pool), steps, Sharing.ALWAYS),
            "buffer": None,
            "layout": one_of([pool.name.detail[2] or c_layout(len(shape))], None),
            "reference": Reference(pool, row),
        }
        for name, part in parts.items():
            memory.transaction.replace(vars(array), name, part)
        return array

    def field(self, owner: Record, name: str) -> Column:
        kind = owner.pool.name.kind
        if name == ITEMS or not (kind is dict or has_plain_fields(kind)):
            raise Unsupported("attribute", f"a {kind.__name__} in a container is looked into")
        return self.column(owner.pool, name)

    def assign(self, owner: Record, name: str, thing: Thing) -> None:
        pool, column = owner.pool, self.field(owner, name)
        if position_of(Same(NULL), column.options) is not None and not column.is_written:
            if pool.gains_late not in (None, name):
                raise Unsupported("side-effect", "the data decide the order of new attributes")
            pool.gains_late = name
        self.note_write(column)
        self.store(column, owner.row, thing)

    def note_write(self, column: Column) -> None:
        """Note that rows of a column which may be in use already are about to change."""
        column.is_written = True
        self.memory.note_change(column.table, column.table.home)
        for name in [name for name in self.unsure if name.runs is column.table]:
            del self.unsure[name]

    def store(self, column: Column, row: Dim, thing: Thing, count: Dim = 1) -> None:
        """Write a thing into `count` rows of a column, for which room has been made."""
        self.admit(column, thing)
        self.uses += 1
        for buffer, value in self._writes(column, thing).items():
            fill_cells(buffer, row, value, count)

    def store_all(self, column: Column, first: Dim, things: Sequence[Thing]) -> None:
        """Write things, which the column has admitted, into consecutive rows."""
        if len(things) > 1 and all(each is things[0] for each in things):
            return self.store(column, first, things[0], len(things))
        rows = [self._writes(column, thing) for thing in things]
        for buffer in dict.fromkeys(buffer for row in rows for buffer in row):
            zero = move.filled(0, buffer.dtype, buffer.shape[1:])
            values = [row.get(buffer, zero) for row in rows]
            if all(value.literal is not None and not value.shape for value in values):
                whole = current().literal([value.literal for value in values], buffer.dtype)
            else:
                whole = move.concatenate(*(move.reshaped(x, (1, *x.shape)) for x in values), axis=0)
            write_cells(buffer, first, whole)

    def admit(self, column: Column, thing: Thing) -> None:
        """Widen a column so that it can hold the thing, which moves into the heap if it must."""
        thing = self.reader.force(thing)
        if isinstance(thing, Either):
            for alternative in thing.alternatives:
                self.admit(column, alternative)
            return
        number = self.number_of(column, self._option(column, thing)[0])
        if isinstance(thing, tuple):
            for part, item in zip(column.parts[number], thing, strict=True):
                self.admit(part, item)

    def _writes(self, column: Column, thing: Thing) -> Writes:
        thing, writes = self.reader.force(thing), Writes()
        column.is_consulted = True
        if isinstance(thing, Either):
            for number, alternative in enumerate(thing.alternatives):
                for buffer, value in self._writes(column, alternative).items():
                    other = writes.get(buffer, value)
                    is_it = el.equal(thing.tag, number)
                    writes[buffer] = value if other is value else el.where(is_it, value, other)
            return writes
        option, row = self._option(column, thing)
        number = self.number_of(column, option)
        if column.tags is not None:
            writes[column.tags] = current().literal(number, TAG)
        if isinstance(thing, tuple):
            for part, item in zip(column.parts[number], thing, strict=True):
                writes |= self._writes(part, item)
        elif isinstance(option, Coded) and isinstance(thing, Encoded):
            count = self.memory.value_of(self.reader.force(thing.parts[-1]))
            writes[column.stores[store_of(option)]] = el.cast(count, INT)
        elif isinstance(option, Number | Copied | Member):
            value = size_value(row) if isinstance(option, Member) else self.memory.value_of(thing)
            writes[column.stores[store_of(option)]] = value
        return writes

    def _option(self, column: Column, thing: Thing) -> tuple[Option, Dim]:
        """Return the option that holds a thing, and the thing's row if that is a reference."""
        kind = class_of(thing)
        if isinstance(thing, Encoded):
            return _coded(thing), 0
        if kind is np.ndarray and isinstance(thing, Array):
            self.memory.forget_dead_names(thing)
            if self._is_copied(column, thing):
                self._note_copy(column, thing)
                return Copied(thing.held.type), 0
        if kind is not np.ndarray and (isinstance(thing, Array | Size) or type_of(thing)):
            return Number(kind), 0
        if isinstance(thing, tuple) and (kind is tuple or is_named_tuple(kind)):
            return Tupled(kind, len(thing)), 0
        if (named := self._named(column, thing)) is not None:
            return named, 0
        homes = (x.pool for x in column.options if isinstance(x, Member) and not x.pool.is_single)
        reference = self.reference(thing, column.name, [*homes])
        return Member(reference.pool.name), reference.row

    def _named(self, column: Column, thing: Thing) -> Same | None:
        if isinstance(thing, Function) and thing.outside is not None:
            self.reader.constant(thing.outside.real, thing.outside.source)
            return Same(thing.outside.real)
        if type(thing) is str and position_of(Same(thing), column.options) is None:
            count = sum(type(x) is Same and type(x.thing) is str for x in column.options)
            if count >= MOST_NAMED or position_of(Member(WORDS), column.options) is not None:
                return None
        is_own = isinstance(thing, Function) and self.memory.birthplace(thing) is current().root
        return Same(thing) if is_own or is_atom(thing) else None

    def _is_copied(self, column: Column, array: Array) -> bool:
        """Return whether an array is stored by value, as in a list that only collects them."""
        name = column.name[0]
        is_own = isinstance(name, PoolName) and name not in self.pools
        return not array.held.shape or (is_own and self.copies_arrays and array.reference is None)

    def _note_copy(self, column: Column, array: Array) -> None:
        self.hopeful.add(Cure.SHARE_ARRAYS)
        column.has_outer_items |= self._freeze(array)
        before = layouts_of(column, array.held.ndim)
        new = (Layout.dense(each.order) for each in self.memory.orders.of(array).table.values())
        column.layouts = list(dict.fromkeys([*column.layouts, *new]))
        if column.layouts != before:
            self.memory.promoted.append(column.table)

    def _freeze(self, array: Array) -> bool:
        """Forbid writes to an array that is copied, and return whether it has another owner."""
        owner = owner_of(array)
        if owner.buffer is not None and owner.birthplace is not current().graph:
            raise Unsupported("list", "an array that is written to is put in a list at run time")
        self.memory.transaction.replace(vars(owner), "is_shared", True)
        is_outer = owner.source or owner.replay or owner.aliases or owner.bases
        return bool(is_outer or owner.may_be_outer)


def _coded(thing: Encoded) -> Coded:
    if is_date(thing):
        return Coded(thing.encoding)
    if thing.stands_for in RECORDS and thing.encoding.base is not None:
        table, key = thing.parts
        is_lasting = isinstance(table, Encoded) and table.birthplace is current().root
        if is_lasting and issubclass(class_of(key), int | np.integer):
            return Coded(thing.encoding, table)
    raise Unsupported("list", f"a container holds this {thing.stands_for.__name__} at run time")


def reference_of(thing: Thing) -> Reference | None:
    if isinstance(thing, Array):
        return thing.reference
    return thing if isinstance(thing, Reference) else None


def layouts_of(column: Column, rank: int) -> list[Layout]:
    return column.layouts or [c_layout(rank)]


def like_an_item(column: Column, value: Value) -> Array:
    return Array(value, layout=one_of(layouts_of(column, value.ndim), None))
