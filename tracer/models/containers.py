"""These are the models of the builtins and methods that make, walk and change containers."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import MAPPINGS
from pijit.ir.sizes import Dim, Size, larger
from pijit.ops.numpy.creation import range_length
from pijit.ops.numpy.registry import name_of
from pijit.ops.primitives.runtime import as_size, least, require
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import Cursor
from pijit.tracer.models import arrays, hosts, lists, polyfills
from pijit.tracer.models.operators import call_special, is_run_time
from pijit.tracer.models.progress import Ticker
from pijit.tracer.models.registry import handles
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.iterators import Counted, Feed
from pijit.tracer.state.kinds import class_of, is_object
from pijit.tracer.state.rows import length_of, require_changeable
from pijit.tracer.state.values import (
    Args,
    Array,
    Growing,
    Made,
    Range,
    Replay,
    Rows,
    Source,
    Symbolic,
    Text,
    Thing,
)

_HUGE = 2**40
_READING = {"copy", "count", "get", "index", "indices", "items", "keys", "values"}
_CHANGING = {
    *("__delitem__", "__setitem__", "add", "append", "clear", "discard", "extend", "insert"),
    *("pop", "popitem", "reverse", "setdefault", "update"),
}


@handles(len)
def len_(tracer: Tracer, thing: Thing, /) -> Any:
    if isinstance(thing, Array):
        return arrays.call_definition(tracer, len, (thing,), {})
    if isinstance(thing, Rows):
        return length_of(thing)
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
        return lists.item_at(sequence, position)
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
    parts = reader.force_all(reader.part(cursor, source, "source"))
    counted = _new_counted(tracer, larger(stop - first, 0), parts)
    counted.first, counted.is_looped = first, True
    return counted


@handles(iter)
def iterate(tracer: Tracer, thing: Thing, /) -> Thing:
    if isinstance(thing, Made) and _is_counted(thing):
        inner = _counted(tracer, thing.iterable)
        ticker = hosts.call(tracer, Ticker, (thing,), {}, gives=Ticker)
        return _new_counted(tracer, inner.length, ("progress", ticker, inner.source))
    if is_object(thing):
        iterator = call_special(tracer, thing, "__iter__")
        if not isinstance(iterator, Iterator) or isinstance(iterator, Symbolic):
            raise Unsupported("iterator", f"a {class_of(iterator).__name__} is iterated over")
        return iterator
    if isinstance(thing, Array | Rows | Encoded):
        if not isinstance(thing, Array):
            thing.is_iterated = True
        length: Any = tracer.call(len, (thing,))
        return _new_counted(tracer, length, ("items", thing), iter, thing)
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
    if type(thing) is list and isinstance(iterator, Iterator):
        tracer.memory.list_iterators.append(iterator)
    return iterator


@handles(next)
def next_(tracer: Tracer, iterator: Thing, /, *default: Thing) -> Thing:
    if isinstance(iterator, Symbolic):
        raise Unsupported("iterator", f"a {class_of(iterator).__name__} is advanced")
    if tracer.can_push(iterator):
        return tracer.call_polyfill(polyfills.first, iterator, *default)
    tracer.memory.advance(iterator)
    return tracer.evaluate(next, iterator, *default)


def _over_iterables(
    function: Callable[..., Thing], tracer: Tracer, *iterables: Thing, **options: Thing
) -> Thing:
    if function is list and len(iterables) == 1 and isinstance(iterables[0], Rows):
        return lists.get(tracer, iterables[0], slice(None))
    if function is list and len(iterables) == 1 and tracer.can_push(iterables[0]):
        return tracer.call_polyfill(polyfills.listed, *iterables)
    iterators = [iterate(tracer, each) for each in iterables]
    return tracer.evaluate(function, *iterators, **tracer.concrete(options))


_function: Callable[..., Thing]
for _function in (list, tuple, itertools.chain, itertools.product, itertools.pairwise):
    handles(_function)(partial(_over_iterables, _function))


def _is_counted(thing: Thing) -> bool:
    """Return whether a loop can take the thing's items by position, from the first one on."""
    if isinstance(thing, Made):
        return isinstance(thing.iterable, Array | Range | range)
    is_fresh = isinstance(thing, Counted) and thing.is_new and not thing.is_looped
    return is_fresh or isinstance(thing, Array | Range | range | Rows | Encoded)


def _counted(tracer: Tracer, thing: Thing) -> Counted:
    counted = iterate(tracer, thing)
    assert isinstance(counted, Counted)
    counted.is_spent = True  # only its items are used from here on
    return counted


@handles(zip)
def zip_(tracer: Tracer, *iterables: Thing, strict: Thing = False) -> Thing:
    iterators = [id(each) for each in iterables if isinstance(each, Counted)]
    is_distinct = len(set(iterators)) == len(iterators)
    if not iterables or not all(map(_is_counted, iterables)) or not is_distinct:
        return _over_iterables(zip, tracer, *iterables, strict=strict)
    parts = [_counted(tracer, each) for each in iterables]
    length = functools.reduce(least, (part.length for part in parts))
    for part in parts if tracer.concrete(strict) else ():
        require(part.length, "==", length, "zip() is given different lengths")
    source = "zip", *(part.source for part in parts)
    return _new_counted(tracer, length, source, zip, *iterables)


@handles(enumerate)
def enumerate_(tracer: Tracer, iterable: Thing, start: Thing = 0) -> Thing:
    if tracer.can_push(iterable) and type(start) is int:
        return tracer.call_polyfill(polyfills.enumerated, iterable, start)
    if not _is_counted(iterable):
        return tracer.evaluate(enumerate, iterate(tracer, iterable), tracer.concrete(start))
    inner, first = _counted(tracer, iterable), as_size(arrays.operands(tracer, start, "enumerate"))
    source = "zip", ("range", first, 1), inner.source
    return _new_counted(tracer, inner.length, source, enumerate, iterable, start)


@handles(reversed)
def reversed_(tracer: Tracer, sequence: Thing, /) -> Thing:
    if isinstance(sequence, Array | Range | range | Rows | Encoded):
        inner = _counted(tracer, sequence)
        source = "reversed", inner.length - 1, inner.source
        return _new_counted(tracer, inner.length, source, reversed, sequence)
    if isinstance(sequence, Symbolic):
        raise Unsupported("opaque-call", f"a {class_of(sequence).__name__} is reversed")
    return tracer.evaluate(reversed, sequence)


@handles(sorted)
def sorted_(
    tracer: Tracer, iterable: Thing, /, *, key: Thing = None, reverse: Thing = False
) -> Thing:
    items = tracer.unpacked(iterable)
    ranks = tracer.concrete(items if key is None else [tracer.call(key, (item,)) for item in items])
    order: Any = tracer.evaluate(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=tracer.concrete(reverse)
    )
    return [items[index] for index in order]


@handles(dict)
def dict_(tracer: Tracer, pairs: Thing = (), /, **named: Thing) -> Thing:
    if type(pairs) in MAPPINGS and isinstance(pairs, dict):
        return {**pairs, **named}
    if is_object(pairs):
        raise Unsupported("opaque-call", f"a dict is made from a {class_of(pairs).__name__}")
    items = [tracer.unpacked(pair) for pair in tracer.unpacked(pairs)]
    keyed = [[*tracer.concrete(item[:1]), *item[1:]] for item in items]
    return tracer.evaluate(dict, keyed, **named)


@handles(slice)
def slice_(tracer: Tracer, *parts: Thing) -> Thing:
    return tracer.evaluate(slice, *parts)


def call_container_method(
    tracer: Tracer, method: Any, owner: Thing, *args: Thing, **kwargs: Thing
) -> Thing:
    """Trace a method of a list, tuple, dict or set, mostly by running it on a copy."""
    name = name_of(method)
    if not issubclass(class_of(owner), method.__objclass__) or is_object(owner):
        raise Unsupported("opaque-call", f"{class_of(owner).__name__}.{name}() is not captured")
    if name not in _READING:
        owner = _for_changing(tracer, owner, name, args)
    is_later = tracer.memory.birthplace(tracer.memory.note(owner)) is not tracer.builder.graph
    if name == "extend" and (is_later or any(isinstance(x, Rows) for x in (owner, *args))):
        return tracer.call_polyfill(polyfills.extend, owner, *args)
    if name == "__setitem__" and isinstance(owner, dict) and tracer.concrete(args[0]) in owner:
        tracer.memory.assign(owner, owner, tracer.concrete(args[0]), args[1])
        return None
    if isinstance(owner, list | Rows) and name in lists.METHODS:
        is_placed_late = name == "__setitem__" and is_run_time(tracer, args[0])
        if isinstance(owner, Rows) or is_later or is_placed_late:
            rows = lists.for_changing(tracer, owner, args[-1] if args and name != "pop" else None)
            return lists.METHODS[name](tracer, rows, *args)
    if isinstance(owner, Rows | Growing):
        raise Unsupported(
            "list", f"list.{name}() is not captured on a list that changes at run time"
        )
    if name not in _READING:
        tracer.memory.change(owner)
    if name == "update" and isinstance(owner, dict):
        return tracer.evaluate(method, owner, dict_(tracer, *args, **kwargs))
    if name == "extend":
        args = tuple(map(tracer.unpacked, args))
    elif isinstance(owner, set | frozenset | slice) or name in ("index", "count"):
        owner = owner if isinstance(owner, set) else tracer.concrete(owner)
        args = tracer.concrete(args)
    elif name not in _CHANGING | _READING:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__}.{name}() is not captured")
    elif name != "append":  # the first argument is a key or a position
        args = (*tracer.concrete(args[:1]), *args[1:])
    return tracer.evaluate(method, owner, *args, **kwargs)


def _for_changing(tracer: Tracer, owner: Any, name: str, args: Args) -> Any:
    """Return the container that the method `name` should change, and note an outside change.

    An outside container's length is guarded, so a method that may alter it is a break, unless it
    only adds to a list.
    """
    if isinstance(owner, Rows):
        require_changeable(owner)
    if isinstance(owner, Growing) and name in ("append", "extend"):
        tracer.effects.note_change(owner)
        return tracer.reader.force(tracer.memory.note(owner.tail, is_outside=True))
    is_sourced = isinstance(owner, Growing | Rows)
    source = owner.source if is_sourced else tracer.reader.source_of(owner)
    if source is None:
        return owner
    if isinstance(owner, dict):
        keys = tracer.concrete(args[:1])
        is_kept = name in ("__setitem__", "setdefault") and all(key in owner for key in keys)
    else:
        is_kept = name == "__setitem__" and not isinstance(args[0], slice)
    if is_kept and not isinstance(owner, Growing):
        if name == "__setitem__" and not isinstance(owner, Rows) and tracer.is_constant(args[0]):
            tracer.evaluate(owner.__getitem__, key := tracer.concrete(args[0]))  # for its error
            tracer.effects.note_item(owner, key, args[1])
        tracer.effects.note_change(owner)
        return owner
    history = tracer.reader.history
    tracer.note_method(source, name)
    if isinstance(owner, dict) and history.has_changed((source.label, -1, 0), len(owner)):
        history.growing.add(source.label)
    raise Unsupported("side-effect", f"{source.label} changes its size")
