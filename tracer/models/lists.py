"""This traces lists that change in a loop or a branch, or are indexed by run-time values.

Their items lie in the heap's buffers. So the gradient of a read accumulates, and that of a write
takes and clears. The methods that compare items are polyfills.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Size, larger
from pijit.ops.numpy.indexing import position_in, slice_box
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, greatest, require, size_value
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.census import NUMBERS
from pijit.tracer.models import polyfills
from pijit.tracer.restated import orders
from pijit.tracer.state.iterators import LONGEST_UNROLLED
from pijit.tracer.state.kinds import class_of, is_atom, is_sequence, leaves_of, parts_of
from pijit.tracer.state.pools import Column
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import (
    Array,
    Either,
    Growing,
    Outside,
    Reference,
    Rows,
    Thing,
    Unread,
)

LONGEST_REPEATED = 2**31  # beyond it, the MemoryError must be CPython's, for handlers to see
MOST_SELECTED = 6  # items; one of so few is picked by comparing its index, and needs no buffer


def length_of(tracer: Tracer, items: Thing) -> Dim:
    rows = tracer.heap.as_rows(items)
    return tracer.heap.shape(rows.pool, rows.row)[0]


def item_at(tracer: Tracer, items: Thing, position: Dim, is_sampled: bool = False) -> Thing:
    heap, rows = tracer.heap, tracer.heap.as_rows(items)
    if not is_sampled:
        heap.unsure.pop(rows.pool, None)
    return heap.load(heap.column(rows.pool), heap.start(rows.pool, rows.row) + position)


def may_have_items(tracer: Tracer, items: Thing) -> bool:
    column = tracer.heap.column(tracer.heap.as_rows(items).pool)
    column.is_consulted = True
    return bool(column.options)


def index(tracer: Tracer, key: Thing, minimum: int | None = None) -> Dim:
    key = tracer.reader.force(key)
    if isinstance(key, Either) and any(map(_is_integer, key.alternatives)):
        key = regions.narrowed(key, _is_integer, "an index is no integer")
    if isinstance(key, Either):
        choices = [size_value(index(tracer, each)) for each in key.alternatives]
        return as_size(selected(key.tag, choices), minimum)
    if class_of(key) is bool:
        return as_size(el.cast(tracer.memory.value_of(key), np.dtype(int)))
    if not isinstance(key, Array | Size) and not is_atom(key):
        raise Unsupported("list", f"a {class_of(key).__name__} is a list's index")
    return as_size(tracer.memory.read(key) if isinstance(key, Array) else key, minimum)


def _is_integer(thing: Thing) -> bool:
    return isinstance(thing, Either) or issubclass(class_of(thing), int | np.integer)


def selected(number: Value, choices: Sequence[Value]) -> Value:
    result = choices[0]
    for position, choice in enumerate(choices[1:], 1):
        result = (
            result if choice is result else el.where(el.equal(number, position), choice, result)
        )
    return result


def repeated(tracer: Tracer, items: Thing, times: Thing) -> Rows | None:
    """Return `items * times` as rows, or None if it is short and so may be a shape."""
    is_count = class_of(times) is int or issubclass(class_of(times), np.integer)
    if not is_count or class_of(items) is not list:
        return None
    count = index(tracer, times)
    if not isinstance(items, list) or len(items) != 1:
        if isinstance(items, list) and tracer.builder.hint(count) is not None:
            return None
        return tracer.heap.as_rows(tracer.call_polyfill(polyfills.repeated, items, count))
    item, hint = tracer.reader.force(items[0]), tracer.builder.hint(count)
    is_kept = tracer.heap.keeps_lists and (type(count) is int or class_of(item) not in NUMBERS)
    if hint is not None and (hint <= LONGEST_UNROLLED or is_kept):
        return None
    if tracer.builder.decide(count, "<", LONGEST_REPEATED) is False:
        return None
    require(count, "<", LONGEST_REPEATED, "a list may not fit in memory")
    tracer.strategy.hopeful |= set() if hint is None else {Cure.KEEP_LISTS}
    splice(tracer, rows := tracer.heap.new_list(), 0, 0, count := larger(count, 0), item)
    rows.repetition = current().graph, item, count
    return rows


def for_reading(tracer: Tracer, sequence: Thing) -> Rows:
    """Return a list or a tuple as rows. The tracer's own is copied as early as its items exist."""
    heap, sequence = tracer.heap, tracer.reader.force(sequence)
    if isinstance(sequence, Rows):
        return sequence
    if isinstance(sequence, Growing | Outside):
        heap.demand(sequence.source)
    assert is_sequence(sequence)
    heap.roll_up_maker(sequence)
    if source := tracer.reader.source_of(sequence):
        kinds = {type(x.real) if type(x) is Unread else class_of(x) for x in sequence}
        copied = NUMBERS | ({np.ndarray} if heap.copies_arrays else set())
        if len(sequence) > LONGEST_UNROLLED or not kinds <= copied:
            heap.prefer(source)
    graphs, items = tracer.builder.open_graphs, [tracer.reader.force(item) for item in sequence]
    homes = (_earliest_home(tracer, leaf) for item in items for leaf in _values_in(item))
    with current().back_in(max(homes, key=graphs.index, default=graphs[0])):
        return heap.holding(items, list if isinstance(sequence, list) else tuple)


def _values_in(item: Thing) -> list[Thing]:
    is_open = isinstance(item, tuple)
    return [leaf for part in parts_of(item) for leaf in _values_in(part)] if is_open else [item]


def _earliest_home(tracer: Tracer, thing: Thing) -> Graph:
    builder, thing = tracer.builder, tracer.reader.force(thing)
    if isinstance(thing, Array) and thing.reference is None:
        return thing.birthplace
    is_late = isinstance(thing, Size | Either | Reference | Array)
    home = None if is_atom(thing) else tracer.memory.birthplace(tracer.memory.note(thing))
    return builder.graph if is_late else home or builder.root


def get(tracer: Tracer, sequence: Thing, key: Thing) -> Thing:
    if is_sequence(sequence) and not isinstance(key, slice) and _is_a_choice(tracer, sequence):
        return _picked(tracer, sequence, key)
    heap, rows = tracer.heap, for_reading(tracer, sequence)
    if not isinstance(key, slice):
        position = position_in(index(tracer, key), length_of(tracer, rows))
        return item_at(tracer, rows, position, is_sampled=type(key) is int)
    start, step, count = _box(tracer, rows, key)
    heap.unsure.pop(rows.pool, None)
    part = slice(heap.start(rows.pool, rows.row) + start, count, step)
    return heap.filled_from(heap.new_list(class_of(rows)), rows.pool, part)


def copied(tracer: Tracer, sequence: Thing, kind: type) -> Rows:
    """Return a new list or tuple with the items of a sequence."""
    heap, rows = tracer.heap, for_reading(tracer, sequence)
    heap.unsure.pop(rows.pool, None)
    part = slice(heap.start(rows.pool, rows.row), length_of(tracer, rows), 1)
    return heap.filled_from(heap.new_list(kind), rows.pool, part, rows is not sequence)


def _is_a_choice(tracer: Tracer, sequence: Sequence[Thing]) -> bool:
    """Return whether there are only a few items. A buffer is better for arrays of one type."""
    items = [*map(tracer.reader.force, sequence)] if len(sequence) <= MOST_SELECTED else []
    if len(items) > 2 and any(class_of(each) in (list, dict) for each in items):
        return False
    types = {x.held.type if isinstance(x, Array) and x.held.shape else None for x in items}
    return None in types or len(types) > 1


def _picked(tracer: Tracer, sequence: Sequence[Thing], key: Thing) -> Thing:
    position = size_value(position_in(index(tracer, key), len(sequence)))

    def among(given: Sequence[Thing]) -> Thing:
        items: list[Any] = [*map(tracer.reader.force, given)]
        kinds = set(map(class_of, items))
        if len(kinds) == 1 and kinds <= NUMBERS:
            values = [*map(tracer.memory.value_of, items)]
            return Array(with_kind(selected(position, values), values[0].type.kind))
        if {*map(type, items)} == {tuple} and len({*map(len, items)}) == 1:
            return tuple(map(among, zip(*items, strict=True)))
        return Either(position, items) if items[1:] else items[0]

    return among(sequence)


def _box(tracer: Tracer, rows: Rows, key: slice) -> tuple[Dim, Dim, Dim]:
    given = map(tracer.reader.force, parts_of(key))
    bounds = (None if bound is None else index(tracer, bound) for bound in given)
    return slice_box(slice(*bounds), length_of(tracer, rows))


def get_from_growing(tracer: Tracer, growing: Growing, key: Thing) -> Thing:
    tail, reader = tracer.reader.force(growing.tail), tracer.reader
    assert isinstance(tail, list | Rows)
    is_known = not any(isinstance(leaf, Array | Size | Either) for leaf in leaves_of(key))
    place = tracer.concrete(key) if is_known else None
    if type(place) is int and place < 0 and (isinstance(tail, Rows) or -place <= len(tail)):
        return tracer.call(operator.getitem, (tail, place))
    if type(place) is int:
        place += len(tail) if place < 0 else 0
        is_there = -len(growing.real) <= place < len(growing.real)
        test = f"(len({{0}}) > {{1}}) is {is_there}"
        reader.guards.require(test, growing.source, max(place, ~place))
        if is_there:
            source = reader.guards.child(growing.source, f"[{place}]")
            return reader.read(growing.real[place], source)
    return get(tracer, growing, key)


def for_changing(tracer: Tracer, items: Thing, method: str) -> Rows:
    return for_reading(tracer, items) if method == "copy" else tracer.heap.as_rows(items)


def _for_storing(tracer: Tracer, given: Thing, *items: Thing) -> tuple[Rows, Column]:
    """Return a list that is about to change, with its column, once that admits the items."""
    heap, admitting = tracer.heap, None
    while (rows := heap.as_rows(given)) is not admitting:  # an item may take the list along
        admitting = rows
        for item in items:
            heap.admit(heap.column(rows.pool), item)
    if rows.is_read_only:
        raise Unsupported("list", "a long list that is differentiated is changed")
    heap.note_write(column := heap.column(rows.pool))
    rows.repetition = None
    return rows, column


def put(tracer: Tracer, rows: Thing, position: Dim, item: Thing) -> None:
    rows, column = _for_storing(tracer, rows, item)
    tracer.heap.store(column, tracer.heap.start(rows.pool, rows.row) + position, item)


def splice(
    tracer: Tracer, rows: Thing, position: Dim | None, removed: Dim, added: Dim, *item: Thing
) -> Dim:
    """Replace some items by `added` others, which are all `item` if that is given.

    A `position` of None is the end. This returns the row of the first new item.
    """
    heap, (rows, column) = tracer.heap, _for_storing(tracer, rows, *item)
    pool, before = rows.pool, length_of(tracer, rows)
    position = before if position is None else position
    later, after = before - position - removed, before - removed + added
    pool.has_shifts |= removed != 0 or later != 0
    heap.resize(pool, rows.row, after, may_grow=added != 0)
    first = heap.start(pool, rows.row) + position
    if later != 0:
        heap.shift(pool, first + removed, first + added, later)
    if item:
        heap.store(column, first, item[0], added)
    return first


def set_(tracer: Tracer, rows: Rows, key: Thing, item: Thing) -> None:
    if not isinstance(key, slice):
        return put(tracer, rows, position_in(index(tracer, key), length_of(tracer, rows)), item)
    new = for_reading(tracer, tracer.call(list, (item,)))
    start, step, count = _box(tracer, rows, key)
    if step == 1:
        return _replace(tracer, rows, start, count, new)
    require(step, "!=", 1, "a slice's step varies")
    require(length_of(tracer, new), "==", count, "a slice is assigned another number of items")
    tracer.call_polyfill(polyfills.scatter, rows, start, step, new)


def _replace(tracer: Tracer, rows: Rows, position: Dim | None, removed: Dim, new: Rows) -> None:
    heap, count = tracer.heap, length_of(tracer, new)
    rows, column = _for_storing(tracer, rows)
    heap.unsure.pop(new.pool, None)
    heap.widen_like(heap.column(new.pool), column)
    first = splice(tracer, rows, position, removed, count)
    part = slice(heap.start(new.pool, new.row), count, 1)
    heap.copy(heap.column(new.pool), part, column, first)


def delete(tracer: Tracer, rows: Rows, key: Thing) -> None:
    if not isinstance(key, slice):
        splice(tracer, rows, position_in(index(tracer, key), length_of(tracer, rows)), 1, 0)
        return
    start, step, count = _box(tracer, rows, key)
    if step != 1:
        raise Unsupported("list", "every so many items of a list are deleted at run time")
    splice(tracer, rows, start, count, 0)


def append(tracer: Tracer, rows: Rows, item: Thing) -> None:
    splice(tracer, rows, None, 0, 1, item)


def extend(tracer: Tracer, rows: Rows, more: Thing) -> None:
    if isinstance(more := tracer.reader.force(more), Rows):
        return _replace(tracer, rows, None, 0, more)
    tracer.call_polyfill(polyfills.extend, rows, more)


def insert(tracer: Tracer, rows: Rows, key: Thing, item: Thing) -> None:
    if tracer.reader.force(key) is None:
        raise WouldRaise("a position is None")
    splice(tracer, rows, _box(tracer, rows, slice(key, None))[0], 0, 1, item)


def pop(tracer: Tracer, rows: Rows, key: Thing = -1) -> Thing:
    length = length_of(tracer, rows)
    item = item_at(tracer, rows, position := position_in(index(tracer, key), length))
    if position == length - 1:  # so nothing has to move
        rows, _ = _for_storing(tracer, rows)
        tracer.heap.resize(rows.pool, rows.row, position, may_grow=False)
        rows.pool.has_shifts = True
    else:
        splice(tracer, rows, position, 1, 0)
    return item


def clear(tracer: Tracer, rows: Rows) -> None:
    splice(tracer, rows, 0, length_of(tracer, rows), 0)


def reverse(tracer: Tracer, rows: Rows) -> None:
    heap, (rows, column) = tracer.heap, _for_storing(tracer, rows)
    first, count = heap.start(rows.pool, rows.row), length_of(tracer, rows)
    heap.copy(column, slice(greatest(first + count - 1, 0), count, -1), column, first)


def _polyfill(function: Callable[..., Any], tracer: Tracer, *args: Thing, **named: Thing) -> Thing:
    return tracer.call_polyfill(function, *args, **named)


METHODS: dict[str, Callable[..., Thing]] = {
    **{"append": append, "extend": extend, "insert": insert, "pop": pop, "clear": clear},
    **{"__setitem__": set_, "__delitem__": delete, "reverse": reverse},
    "copy": partial(copied, kind=list),
    "sort": partial(_polyfill, orders.sort),
    "remove": partial(_polyfill, polyfills.remove),
}
