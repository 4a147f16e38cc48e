"""These are the models of the builtins that measure containers and walk over them."""

import functools
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size, larger, smaller
from pijit.ops.numpy.creation import range_length
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, ensure, least, require, size_test, size_value
from pijit.tracer.control import regions
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import Cursor
from pijit.tracer.models import array_likes, arrays, generators, hosts, lists, polyfills, rolling
from pijit.tracer.models.operators import call_special
from pijit.tracer.models.progress import Ticker
from pijit.tracer.models.registry import handles
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.breaks import FOLLOWS
from pijit.tracer.state.encoded import PACKED, Encoded
from pijit.tracer.state.iterators import Counted, Extent, Feed, Stepped, item_at, lengths_in
from pijit.tracer.state.kinds import class_of, is_object, is_sequence
from pijit.tracer.state.values import (
    Array,
    Either,
    Growing,
    Made,
    Outside,
    Range,
    Replay,
    Rows,
    Source,
    Symbolic,
    Text,
    Thing,
)

_HUGE = 2**40
_POSITIONAL = Array | Range | range | Rows | Encoded | Either  # the last is one of several lists


@handles(len)
def len_(tracer: Tracer, thing: Thing, /) -> Any:
    if isinstance(thing, Array):
        return arrays.call_definition(tracer, len, (thing,), {})
    if isinstance(thing, Rows):
        return lists.length_of(tracer, thing)
    if isinstance(thing, Outside) and class_of(thing) is tuple:
        tracer.heap.demand(thing.source)
    if isinstance(thing, Range | range):
        return range_length(thing.start, thing.stop, thing.step)
    if isinstance(thing, Growing):
        variable = tracer.reader.guards.load(thing.source)
        source = Source(f"len({variable})", f"len({thing.source.label})")
        known = tracer.reader.changing_integer(len(thing.real), source)
        return known + len_(tracer, tracer.reader.force(thing.tail))
    if is_object(thing):
        length = as_size(arrays.operands(tracer, call_special(tracer, thing, "__len__"), "len"))
        require(length, ">=", 0, "a length is negative")
        return length
    return tracer.evaluate(len, tracer.concrete(thing) if isinstance(thing, Text) else thing)


def _refuse_huge(start: Dim, stop: Dim, step: Dim) -> None:
    if any(isinstance(dim, int) and abs(dim) >= _HUGE for dim in (start, step, stop // 2**23)):
        raise Unsupported("data-type", "a range's numbers may not fit 64 bits")


@handles(range)
def range_(tracer: Tracer, *bounds: Thing) -> Thing:
    if not any(isinstance(bound, Array | Size) for bound in bounds):
        return tracer.evaluate(range, *tracer.concrete(bounds))
    if len(bounds) > 3:
        raise WouldRaise("range() takes at most 3 arguments")
    dims = [as_size(bound) for bound in arrays.operands(tracer, bounds, "range")]
    start, stop, step = (*([0, *dims] if len(dims) == 1 else dims), 1)[:3]
    _refuse_huge(start, stop, step)
    if isinstance(stop, int) and abs(stop) >= 2**62:
        require(start * (1 if stop > 0 else -1), ">=", 0, "the length of a range overflows")
    require(step, "!=", 0, "range() has a step of zero")
    return Range(start, stop, step)


def _item(tracer: Tracer, sequence: Thing, position: Dim) -> Thing:
    if isinstance(sequence, Rows):
        return lists.item_at(tracer, sequence, position)
    if isinstance(sequence, Either):
        sequence = regions.narrowed(sequence, partial(lists.may_have_items, tracer))
    return tracer.call(operator.getitem, (sequence, position))


def _new_counted(tracer: Tracer, length: Dim, source: Feed, *replay: Any) -> Counted:
    made_by = Replay(replay[0], replay[1:], {}) if replay else None
    return Counted(length, source, partial(_item, tracer), made_by)


def from_cursor(tracer: Tracer, cursor: Cursor, source: Source) -> Counted:
    """Return an iterator over what is left of a loop that an earlier graph began."""
    reader = tracer.reader
    reader.guards.require("type({0}) is {1}", source, Cursor)
    first, stop = (
        reader.changing_integer(getattr(cursor, name), reader.guards.child(source, f".{name}"))
        for name in ("position", "stop")
    )
    held: list[Rows] = []
    parts = _feed_of(tracer, reader.part(cursor, source, "source"), held)

    def measure(is_needed: Value | None = None) -> Dim:
        lengths = lengths_in(partial(_length_if_it_may_change, tracer), parts)
        return larger(functools.reduce(least, lengths, stop) - first, 0)

    counted = _new_counted(tracer, measure(), parts)
    if lengths_in(partial(_length_if_it_may_change, tracer), parts):
        stamps = [_extent_of(tracer, rows).stamp for rows in held]
        counted.extent = Extent(lambda: [x() for x in stamps], [x() for x in stamps], measure, stop)
    counted.first, counted.is_looped = first, True
    return counted


def _feed_of(tracer: Tracer, feed: Thing, held: list[Rows]) -> Any:
    """Read a real cursor's feed, and add to `held` its lists, which the heap must have."""
    if not isinstance(found := tracer.reader.force(feed), tuple):
        return found
    kind, *parts = map(tracer.reader.force, found)
    if kind != "items" or class_of(parts[0]) not in (list, tuple):
        return kind, *(_feed_of(tracer, part, held) for part in parts)
    if tracer.heap.pooling.refusal and not isinstance(parts[0], Rows):
        raise Unsupported(FOLLOWS, "CPython has begun this loop")
    held.append(tracer.heap.as_rows(parts[0]))
    return kind, held[-1]


def _length_if_it_may_change(tracer: Tracer, sequence: Thing) -> Any:
    return tracer.call(len, (sequence,)) if class_of(sequence) in (list, tuple, *PACKED) else None


@handles(iter)
def _iterate_in_a_loop(tracer: Tracer, thing: Thing, /) -> Thing:
    if type(thing) is tuple and rolling.picks_in_a_loop(tracer, thing):
        return _new_counted(tracer, len(thing), ("items", thing), iter, thing)
    thing = rolling.for_a_loop(tracer, thing)
    return rolling.noted(tracer, iterate(tracer, thing), thing)


def _extent_of(tracer: Tracer, rows: Rows) -> Extent:
    def stamp() -> object:
        return (pool := tracer.heap.as_rows(rows).pool), pool.resizes

    return Extent(stamp, stamp(), lambda is_needed: lists.length_of(tracer, rows))


def _over_either(tracer: Tracer, given: Either) -> Counted:
    """Return an iterator over whichever of several lists it is."""
    either = Either(given.tag, [_as_rows(tracer, each) for each in given.alternatives])
    stamps = [_extent_of(tracer, rows).stamp for rows in either.alternatives]  # type: ignore[arg-type]

    def measure(is_needed: Value | None = None) -> Dim:
        return lists.index(tracer, tracer.call(len, (either,)), minimum=0)

    counted = _new_counted(tracer, measure(), ("items", either), iter, either)
    counted.extent = Extent(lambda: [x() for x in stamps], [x() for x in stamps], measure)
    return counted


def _joint_extent(parts: list[Counted]) -> Extent | None:
    """Return the extent of an iterator that ends with the shortest of the parts."""
    extents = [part.extent for part in parts if part.extent]

    def measure(is_needed: Value) -> Dim:
        lengths = (x.extent.measure(is_needed) if x.extent else x.length for x in parts)
        return functools.reduce(least, lengths)

    stops = [each.extent.stop if each.extent else each.length for each in parts]
    known = [each for each in stops if each is not None]
    stop = functools.reduce(smaller, known) if len(known) == len(stops) else None
    joint = Extent(
        lambda: [x.stamp() for x in extents], [x.stamped for x in extents], measure, stop
    )
    return joint if extents else None


def _fixed(extent: Extent | None, length: Dim) -> Extent | None:
    """Return an extent that leaves the graph if the length does change."""

    def measure(is_needed: Value) -> Dim:
        assert extent
        is_same = el.equal(size_value(extent.measure(is_needed)), size_value(length))
        ensure(is_same | ~is_needed, "a list changes its length while a loop goes over it")
        return length

    return extent and extent._replace(measure=measure, stop=None)


def iterate(tracer: Tracer, thing: Thing, /) -> Thing:
    if isinstance(thing, Made) and _is_counted(thing):
        inner = _counted(tracer, _as_rows(tracer, rolling.for_a_loop(tracer, thing.iterable)))
        ticker = hosts.call(tracer, Ticker, (thing, inner.length), {}, gives=Ticker)
        counted = _new_counted(tracer, inner.length, ("progress", ticker, inner.source))
        counted.extent = inner.extent
        return counted
    if array_likes.is_array_like(thing):
        return tracer.call(iter, (array_likes.items(tracer, thing),))
    if is_object(thing := rolling.for_walking(tracer, thing)):
        iterator = call_special(tracer, thing, "__iter__")
        if not isinstance(iterator, Iterator) or isinstance(iterator, Symbolic):
            raise Unsupported("iterator", f"a {class_of(iterator).__name__} is iterated over")
        return iterator
    if isinstance(thing, Either):
        return _over_either(tracer, thing)
    if isinstance(thing, Array | Rows | Encoded):
        length: Any = tracer.call(len, (thing,))
        counted = _new_counted(tracer, length, ("items", thing), iter, thing)
        if isinstance(thing, Rows):
            counted.extent = _extent_of(tracer, thing)
        elif isinstance(thing, Encoded) and thing.stands_for in PACKED:  # CPython may resize it
            thing.is_iterated, counted.extent = True, Extent(tuple, (), lambda is_needed: length)
        return counted
    if isinstance(thing, range):
        _refuse_huge(thing.start, thing.stop, thing.step)
    if isinstance(thing, Range | range):
        source = "range", thing.start, thing.step
        return _new_counted(tracer, len_(tracer, thing), source, iter, thing)
    if isinstance(thing, type):
        raise Unsupported("opaque-call", "a class is iterated over")
    if isinstance(thing, Iterator):
        tracer.memory.advance(thing)
    iterator = tracer.evaluate(iter, tracer.concrete(thing) if isinstance(thing, Text) else thing)
    if type(thing) in (list, dict, set):
        tracer.heap.note_walk(thing, iterator)
    return iterator


@handles(next)
def next_(tracer: Tracer, iterator: Thing, /, *default: Thing) -> Thing:
    if isinstance(iterator, Symbolic):
        raise Unsupported("iterator", f"a {class_of(iterator).__name__} is advanced")
    if isinstance(iterator, Stepped) and len(default) <= 1:
        return generators.next_item(tracer, iterator, *default)
    if tracer.can_push(iterator):
        return tracer.call_polyfill(polyfills.first, iterator, *default)
    tracer.memory.advance(iterator)
    if not (isinstance(iterator, Counted) and is_long(iterator)):
        return tracer.evaluate(next, iterator, *default)
    if iterator.is_unsteady or len(default) > 1:
        raise Unsupported("iterator", "an iterator is advanced after its container has changed")

    def take() -> State:
        return {0: item_at(iterator.getitem, iterator.source, iterator.first)}

    has_one = size_test(iterator.length, ">=", 1)
    if default and isinstance(has_one, Value):
        item = regions.fork(tracer, has_one, (take, lambda: {0: default[0]}))[0]
    else:
        require(iterator.length, ">=", 1, "an iterator has run out", StopIteration)
        item = take()[0]
    for name, rest in _after_one(iterator).items():
        tracer.transaction.replace(vars(iterator), name, rest)
    return item


def _after_one(iterator: Counted) -> dict[str, Any]:
    """Return the fields of an iterator that begins one item later, so that a loop can take it."""
    extent = iterator.extent and iterator.extent._replace(stop=None)
    if extent:
        measure = extent.measure
        extent = extent._replace(measure=lambda is_needed: larger(measure(is_needed) - 1, 0))
    source, length = ("skipping", 1, iterator.source), larger(iterator.length - 1, 0)
    return {"source": source, "length": length, "extent": extent, "replay": None}


def is_long(iterator: Thing) -> bool:
    return isinstance(iterator, Counted) and iterator.is_new and not iterator.can_be_listed()


def _is_counted(thing: Thing) -> bool:
    """Return whether a loop can take the thing's items by position, from the first one on."""
    if isinstance(thing, Made):
        return class_of(thing.iterable) in (list, tuple) or _is_counted(thing.iterable)
    is_fresh = isinstance(thing, Counted) and thing.is_new and not thing.is_looped
    return is_fresh or isinstance(thing, _POSITIONAL)


def _countable(tracer: Tracer, thing: Thing) -> Thing:
    """Return an iterable in a form whose items a loop can take by position, if it has one."""
    thing = rolling.for_a_loop(tracer, thing)
    return iterate(tracer, thing) if issubclass(class_of(thing), Restated) else thing


def has_open_length(tracer: Tracer, items: Thing) -> bool:
    """Return whether there are too many items to take one by one, or the data decide how many."""
    is_sized = isinstance(items, Rows | Either) or class_of(items) in (np.ndarray, range)
    return is_long(iterate(tracer, items) if is_sized else items)


def _as_rows(tracer: Tracer, thing: Thing) -> Thing:
    if type(thing) is list:
        return tracer.heap.as_rows(thing)
    return lists.for_reading(tracer, thing) if is_sequence(thing) else thing


def _counted(tracer: Tracer, thing: Thing) -> Counted:
    counted = iterate(tracer, thing)
    assert isinstance(counted, Counted)
    counted.is_spent = True  # only its items are used from here on
    return counted


@handles(zip)
def zip_(tracer: Tracer, *iterables: Thing, strict: Thing = False) -> Thing:
    iterables = tuple(_countable(tracer, each) for each in iterables)
    if any(map(tracer.can_push, iterables)) and not tracer.concrete(strict):
        return generators.zipped(tracer, tuple(_as_rows(tracer, each) for each in iterables))
    if any(has_open_length(tracer, each) for each in iterables):
        iterables = tuple(_as_rows(tracer, each) for each in iterables)
    iterators = [id(each) for each in iterables if isinstance(each, Counted)]
    is_distinct = len(set(iterators)) == len(iterators)
    if not iterables or not all(map(_is_counted, iterables)) or not is_distinct:
        zipped = _over_iterables(zip, tracer, *iterables, strict=strict)
        return rolling.noted(tracer, zipped, *iterables)
    parts = [_counted(tracer, each) for each in iterables]
    length = functools.reduce(least, (part.length for part in parts))
    for part in parts if tracer.concrete(strict) else ():
        require(part.length, "==", length, "zip() is given different lengths")
    source = "zip", *(part.source for part in parts)
    counted = _new_counted(tracer, length, source, zip, *iterables)
    counted.extent = _joint_extent(parts)
    counted.extent = _fixed(counted.extent, length) if tracer.concrete(strict) else counted.extent
    return counted


@handles(enumerate)
def enumerate_(tracer: Tracer, iterable: Thing, start: Thing = 0) -> Thing:
    if tracer.can_push(iterable) and type(start) is int:
        return tracer.call_polyfill(polyfills.enumerated, iterable, start)
    if not _is_counted(iterable := _countable(tracer, iterable)):
        pairs = tracer.evaluate(enumerate, iterate(tracer, iterable), tracer.concrete(start))
        return rolling.noted(tracer, pairs, iterable)
    inner, first = _counted(tracer, iterable), as_size(arrays.operands(tracer, start, "enumerate"))
    source = "zip", ("range", first, 1), inner.source
    counted = _new_counted(tracer, inner.length, source, enumerate, iterable, start)
    counted.extent = inner.extent
    return counted


@handles(reversed)
def reversed_(tracer: Tracer, sequence: Thing, /) -> Thing:
    if isinstance(sequence := rolling.for_a_loop(tracer, sequence), _POSITIONAL):
        inner = _counted(tracer, sequence)
        source = "reversed", inner.length - 1, inner.source
        counted = _new_counted(tracer, inner.length, source, reversed, sequence)
        counted.extent = _fixed(inner.extent, inner.length)
        return counted
    if isinstance(sequence, Symbolic):
        raise Unsupported("opaque-call", f"a {class_of(sequence).__name__} is reversed")
    tracer.heap.note_walk(sequence, iterator := tracer.evaluate(reversed, sequence))
    return rolling.noted(tracer, iterator, sequence)


def _over_iterables(
    function: Callable[..., Thing], tracer: Tracer, *iterables: Thing, **options: Thing
) -> Thing:
    if function in (list, tuple) and len(iterables) == 1 and tracer.can_push(iterables[0]):
        items = tracer.call_polyfill(polyfills.listed, *iterables)
        return items if function is list else tracer.call(tuple, (items,))
    iterators = [iterate(tracer, each) for each in iterables]
    if function in (list, tuple) and len(iterators) == 1 and is_long(iterators[0]):
        given = iterables[0]
        if not isinstance(given, Rows):
            given = tracer.call_polyfill(polyfills.listed, *iterators)
        return lists.copied(tracer, given, function)
    return tracer.evaluate(function, *iterators, **tracer.concrete(options))


_function: Callable[..., Thing]
for _function in (list, tuple):
    handles(_function)(partial(_over_iterables, _function))
