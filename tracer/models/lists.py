"""This traces lists that change in a loop or a branch, or are indexed by run-time values.

The items, which must share one type, become the rows of a buffer that grows. So the gradient of a
read accumulates, and that of a write takes and clears. A row is a copy, which is right because an
array that has been in such a list may no longer be written to.
"""

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Size, larger, symbols_in
from pijit.ir.types import Kind
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.indexing import getitem, position_in
from pijit.ops.numpy.operands import from_python_numbers
from pijit.ops.primitives import buffers
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, require, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.iterators import LONGEST_UNROLLED
from pijit.tracer.state.kinds import class_of, parts_of
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.memory_orders import one_of
from pijit.tracer.state.rows import contents, holding, length_of, new_rows, packed
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.strides import Layout, c_layout
from pijit.tracer.state.values import Array, Growing, Rows, Thing, Unread

LONGEST_REPEATED = 2**31  # beyond it, the MemoryError must be CPython's, for handlers to see
_NUMBERS = (bool, int, float, np.int64, np.float32, np.float64)


def _item_value(tracer: Tracer, item: Thing, rows: Rows | None) -> Value:
    item = tracer.reader.force(item)
    if not isinstance(item, Array | Size | int | float) and not hasattr(type(item), "dtype"):
        raise Unsupported(
            "list", "a list that changes or is indexed at run time holds other objects"
        )
    value = tracer.memory.value_of(item)
    if rows is not None and value.type._replace(equals=None) != rows.item:
        raise Unsupported("list", f"a list holds both {rows.item} and {value.type} at run time")
    return value


def _store(tracer: Tracer, rows: Rows, position: Dim, item: Thing, count: Dim = 1) -> None:
    value, item = _item_value(tracer, item, rows), tracer.reader.force(item)
    if isinstance(item, Array) and value.type.kind is Kind.ARRAY:
        owner = owner_of(item)
        if owner.buffer is not None and owner.birthplace is not current().graph:
            raise Unsupported("list", "an array that is written to is put in a list at run time")
        tracer.transaction.replace(vars(owner), "is_shared", True)
        rows.has_outer_items |= bool(owner.source or owner.replay or owner.aliases or owner.bases)
        rows.has_outer_items |= owner.may_be_outer
        _note_layouts(tracer, rows, item)
    rows.repetition = None
    target = buffers.some_rows(rows.buffer, position, count)
    row = move.reshaped(value, (1, *value.shape))
    buffers.store(buffers.write, target, move.expanded(row, target.shape))


def _note_layouts(tracer: Tracer, rows: Rows, item: Array) -> None:
    """Add an item's layouts to the list's. If one is new, the open loops are traced again."""
    before = _layouts(rows)
    new = (Layout.dense(each.order) for each in tracer.memory.orders.of(item).table.values())
    rows.layouts = list(dict.fromkeys([*rows.layouts, *new]))
    if rows.layouts != before:
        tracer.memory.promoted.append(rows)


def _layouts(rows: Rows) -> list[Layout]:
    return rows.layouts or [c_layout(len(rows.item.shape))]


def like_an_item(rows: Rows, value: Value) -> Array:
    return Array(value, layout=one_of(_layouts(rows), None))


def _filled(tracer: Tracer, items: Sequence[Thing], sample: Thing, home: Graph) -> Rows:
    """Return rows that hold the items, made in the graph `home` ahead of its open regions."""
    builder, type_ = tracer.builder, _item_value(tracer, sample, None).type
    outer = builder.open_graphs[: builder.open_graphs.index(home) + 1]
    if not builder.are_bound_in(symbols_in(type_.shape), outer):
        raise Unsupported("list", "the items of a list change shape at run time")
    with builder.back_in(home):
        rows = tracer.memory.note(new_rows(type_, len(items)))
        position = 0
        for _, run in itertools.groupby(items, id):  # so `[0.0] * 100` takes one write
            count = len(list(run))
            _store(tracer, rows, position, items[position], count)
            position += count
    return rows


def _read_at_once(tracer: Tracer, items: Sequence[Thing]) -> Rows | None:
    """Read a long outside sequence of numbers as one input, or return None if it is none."""
    reader, guards = tracer.reader, tracer.reader.guards
    if len(items) <= LONGEST_UNROLLED or (source := reader.source_of(items)) is None:
        return None
    places = (guards.child(source, f"[{index}]") for index in range(len(items)))
    pairs = zip(items, places, strict=True)
    reals = [x.real for x, at in pairs if type(x) is Unread and x.source == at]
    if len(reals) < len(items):
        return None
    if type(reals[0]) not in _NUMBERS or packed(reals, type(reals[0])) is None:
        return None
    with tracer.builder.back_in(tracer.builder.root):
        type_, vector = reader.as_array(reals, source)
        return tracer.memory.note(holding(type_, conformed(vector, (len(items),))))


def repeated(tracer: Tracer, items: Thing, times: Thing) -> Rows | None:
    """Return `[number] * times` as rows, or None if it is short and so may be a shape."""
    is_count = class_of(times) is int or issubclass(class_of(times), np.integer)
    if not is_count or type(items) is not list or len(items) != 1:
        return None
    item = tracer.reader.force(items[0])
    if not issubclass(class_of(item), int | float | np.number | np.bool_):
        return None
    count = _index(tracer, times)
    if (hint := tracer.builder.hint(count)) is not None and hint <= LONGEST_UNROLLED:
        return None
    if type(count) is int and tracer.strategy.cures & {Cure.KEEP_LISTS, Cure.UNROLL_ALL}:
        return None
    if tracer.builder.decide(count, "<", LONGEST_REPEATED) is False:
        return None
    require(count, "<", LONGEST_REPEATED, "a list may not fit in memory")
    count = larger(count, 0)
    rows = new_rows(_item_value(tracer, item, None).type, count)
    _store(tracer, rows, 0, item, count)
    rows.repetition = current().graph, item, count
    return rows


def for_reading(tracer: Tracer, sequence: Sequence[Thing] | Rows) -> Rows:
    """Return a list or a tuple as rows, which are copied as early as its items exist."""
    if isinstance(sequence, Rows):
        return sequence
    if not sequence:
        raise Unsupported("list", "an empty list is read at run time")
    if (rows := _read_at_once(tracer, sequence)) is not None:
        return rows
    _item_value(tracer, sequence[0], None)  # before a whole table is read in vain
    graphs, items = tracer.builder.open_graphs, [tracer.reader.force(item) for item in sequence]
    homes = (graphs[-1] if isinstance(x, Size) else tracer.memory.birthplace(x) for x in items)
    home = max(filter(None, homes), key=graphs.index, default=graphs[0])
    return _filled(tracer, items, items[0], home)


def for_changing(tracer: Tracer, items: list[Thing] | Rows, new_item: Thing) -> Rows:
    """Turn a list into rows, which `Reader.force` then gives to whoever holds the list."""
    if isinstance(items, Rows):
        return items
    if not items and new_item is None:
        raise Unsupported("list", "an empty list is changed at run time")
    memory = tracer.memory
    if memory.is_being_iterated(items):
        raise Unsupported("list", "a list changes while a loop goes over it")
    home = memory.birthplace(memory.note(items))
    assert home
    if (rows := _read_at_once(tracer, items)) is None:
        rows = _filled(tracer, items, items[0] if items else new_item, home)
    rows.source, rows.replaces = tracer.reader.source_of(items), items
    tracer.transaction.replace(items, slice(None), [rows])
    memory.promoted.append(rows)
    return rows


def _resize(rows: Rows, new: Dim) -> None:
    if rows.is_iterated:
        raise Unsupported("list", "a list changes its length after a loop has begun to go over it")
    rows.repetition = None
    buffers.store(buffers.write, rows.length, size_value(new))


def stacked(rows: Rows) -> Value:
    """Return the value that `np.array` would make of the list."""
    count = length_of(rows)
    if rows.item.shape or not rows.item.is_float or rows.item.dtype.itemsize != 8:
        require(count, ">=", 1, "an empty list has no type of item")
    value = contents(rows)
    return from_python_numbers(value) if rows.item.kind is Kind.PYTHON else value


def item_at(rows: Rows, position: Dim) -> Array:
    row = move.reshape(buffers.some_rows(rows.buffer, position, 1), shape=rows.item.shape)
    item = like_an_item(rows, buffers.read(row, kind=rows.item.kind))
    item.is_shared = rows.item.kind is Kind.ARRAY
    item.may_be_outer = item.is_shared
    return item


def _index(tracer: Tracer, key: Thing) -> Dim:
    return as_size(tracer.memory.read(key) if isinstance(key, Array) else key)


def get(tracer: Tracer, rows: Rows, key: Thing) -> Thing:
    rows.is_read_widely |= type(key) is not int
    if not isinstance(key, slice):
        return item_at(rows, position_in(_index(tracer, key), length_of(rows)))
    bounds = (None if bound is None else _index(tracer, bound) for bound in parts_of(key))
    part = holding(rows.item, getitem(contents(rows), slice(*bounds)))
    part.layouts = list(rows.layouts)
    part.has_outer_items = True  # it shares its items with the whole
    return part


def get_from_growing(tracer: Tracer, growing: Growing, key: Thing) -> Thing:
    tail, reader = tracer.reader.force(growing.tail), tracer.reader
    assert isinstance(tail, list | Rows)
    index = tracer.concrete(key)
    if type(index) is int and index < 0 and (isinstance(tail, Rows) or -index <= len(tail)):
        return tracer.call(operator.getitem, (tail, index))
    if type(index) is int:
        index += len(tail) if index < 0 else 0
        is_there = -len(growing.real) <= index < len(growing.real)
        test = f"(len({{0}}) > {{1}}) is {is_there}"
        reader.guards.require(test, growing.source, max(index, ~index))
        if is_there:
            source = reader.guards.child(growing.source, f"[{index}]")
            return reader.read(growing.real[index], source)
    raise Unsupported("list", f"{growing.source.label} grows, and is read by more than an index")


def set_(tracer: Tracer, rows: Rows, key: Thing, item: Thing) -> None:
    if isinstance(key, slice):
        raise Unsupported("list", "a slice of a list is assigned at run time")
    _store(tracer, rows, position_in(_index(tracer, key), length_of(rows)), item)


def append(tracer: Tracer, rows: Rows, item: Thing) -> None:
    count = length_of(rows)
    buffers.make_room(rows.buffer, count + 1)
    _store(tracer, rows, count, item)
    _resize(rows, count + 1)


def pop(tracer: Tracer, rows: Rows, index: Thing = -1) -> Array:
    if type(index) is not int or index != -1:
        raise Unsupported("list", "a list is popped in the middle at run time")
    last = position_in(-1, length_of(rows))
    _resize(rows, last)
    return item_at(rows, last)


METHODS: dict[str, Callable[..., Thing]] = {"append": append, "pop": pop, "__setitem__": set_}
