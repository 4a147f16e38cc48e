"""The built-in functions and methods that make, walk and change containers."""

import functools
import itertools
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pijit._errors import Unsupported, WouldRaise
from pijit._trees import MAPPINGS
from pijit.ir.sizes import Size
from pijit.ops.functions import name_of
from pijit.ops.functions.creation import range_length
from pijit.ops.runtime import as_size, least, require
from pijit.tracer import arrays, lists
from pijit.tracer.handlers import HANDLERS, handles
from pijit.tracer.iterators import Counted
from pijit.tracer.operators import call_special, getitem, is_run_time
from pijit.tracer.values import (
    Array,
    Outside,
    Range,
    Rows,
    Symbolic,
    class_of,
)

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer


_HUGE = 2**40
_READING = {"copy", "count", "get", "index", "indices", "items", "keys", "values"}
_CHANGING = {
    *("__delitem__", "__setitem__", "add", "append", "clear", "discard", "extend", "insert"),
    *("pop", "popitem", "reverse", "setdefault", "update"),
}


@handles(len)
def len_(tracer: "Tracer", thing: Any, /) -> Any:
    if isinstance(thing, Array):
        return arrays.call_definition(tracer, len, (thing,), {})
    if isinstance(thing, Rows):
        return lists.length(thing)
    if isinstance(thing, Range | range):
        return range_length(thing.start, thing.stop, thing.step)
    if isinstance(thing, Outside):
        return call_special(tracer, thing, "__len__")
    return tracer.evaluate(len, thing)


@handles(range)
def range_(tracer: "Tracer", *bounds: Any) -> Any:
    if not any(isinstance(bound, Array | Size) for bound in bounds):
        return tracer.evaluate(range, *tracer.concrete(bounds))
    if len(bounds) > 3:
        raise WouldRaise("range() takes at most 3 arguments")
    dims = [as_size(bound) for bound in arrays.operands(tracer, bounds, "range")]
    start, stop, step = (*([0, *dims] if len(dims) == 1 else dims), 1)[:3]
    if any(isinstance(dim, int) and abs(dim) >= _HUGE for dim in (start, step, stop // 2**23)):
        raise Unsupported("data-type", "a range's numbers may not fit 64 bits")
    if isinstance(stop, int) and abs(stop) >= 2**62:
        require(start * (1 if stop > 0 else -1), ">=", 0, "the length of a range overflows")
    require(step, "!=", 0, "range() has a step of zero")
    return Range(start, stop, step)


@handles(iter)
def iterate(tracer: "Tracer", thing: Any, /) -> Any:
    if isinstance(thing, Outside):
        return iterate(tracer, call_special(tracer, thing, "__iter__"))
    if isinstance(thing, Rows):
        return lists.iterate(thing)
    if isinstance(thing, Array):
        return Counted(len_(tracer, thing), partial(getitem, tracer, thing), [thing])
    if (
        isinstance(thing, range)
        and max(map(abs, (thing.start, thing.step, thing.stop >> 23))) >= _HUGE
    ):
        raise Unsupported("data-type", "a range's numbers may not fit 64 bits")
    if isinstance(thing, Range | range):
        start, step = thing.start, thing.step
        return Counted(len_(tracer, thing), lambda index: start + index * step, [])
    if isinstance(thing, type):
        raise Unsupported("opaque-call", "a class is iterated over")
    if isinstance(thing, Iterator):
        tracer.memory.advance(thing)
    iterator = tracer.evaluate(iter, thing)
    tracer.memory.list_iterators += [iterator] * (type(thing) is list)
    return iterator


@handles(next)
def next_(tracer: "Tracer", iterator: Any, /, *default: Any) -> Any:
    if isinstance(iterator, Outside):
        raise Unsupported("side-effect", "an outside iterator is advanced")
    tracer.memory.advance(iterator)
    return tracer.evaluate(next, iterator, *default)


def _over_iterables(function: Any, tracer: "Tracer", *iterables: Any, **options: Any) -> Any:
    iterators = [iterate(tracer, each) for each in iterables]
    return tracer.evaluate(function, *iterators, **tracer.concrete(options))


_function: Any
for _function in (list, tuple, itertools.chain, itertools.product, itertools.pairwise):
    HANDLERS[_function] = partial(_over_iterables, _function)


def _is_counted(thing: Any) -> bool:
    """Whether it can be iterated over by position. An iterator that has a name may be shared."""
    return isinstance(thing, Array | Range | range | Rows) or (
        isinstance(thing, Counted) and thing.is_new
    )


def _counted(tracer: "Tracer", thing: Any) -> Counted:
    counted: Counted = iterate(tracer, thing)
    counted.is_spent = True  # only its items are used from here on
    return counted


@handles(zip)
def zip_(tracer: "Tracer", *iterables: Any, strict: Any = False) -> Any:
    is_distinct = len(set(map(id, (x for x in iterables if isinstance(x, Counted))))) == sum(
        isinstance(x, Counted) for x in iterables
    )
    if not iterables or not all(map(_is_counted, iterables)) or not is_distinct:
        return _over_iterables(zip, tracer, *iterables, strict=strict)
    parts = [_counted(tracer, each) for each in iterables]
    length = functools.reduce(least, (part.length for part in parts))
    for part in parts if tracer.concrete(strict) else ():
        require(part.length, "==", length, "zip() is given different lengths")
    return Counted(length, lambda index: tuple(part.item(index) for part in parts), [*parts])


@handles(enumerate)
def enumerate_(tracer: "Tracer", iterable: Any, start: Any = 0) -> Any:
    if not _is_counted(iterable):
        return tracer.evaluate(enumerate, iterate(tracer, iterable), tracer.concrete(start))
    inner, first = _counted(tracer, iterable), as_size(arrays.operands(tracer, start, "enumerate"))
    return Counted(inner.length, lambda index: (first + index, inner.item(index)), [inner])


@handles(reversed)
def reversed_(tracer: "Tracer", sequence: Any, /) -> Any:
    if isinstance(sequence, Array | Range | range | Rows):
        inner = _counted(tracer, sequence)
        return Counted(inner.length, lambda index: inner.item(inner.length - 1 - index), [inner])
    if isinstance(sequence, Symbolic):
        raise Unsupported("opaque-call", f"a {class_of(sequence).__name__} is reversed")
    return tracer.evaluate(reversed, sequence)


@handles(sorted)
def sorted_(tracer: "Tracer", iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = tracer.call(list, (iterable,))
    ranks = tracer.concrete(items if key is None else [tracer.call(key, (item,)) for item in items])
    order = tracer.evaluate(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=tracer.concrete(reverse)
    )
    return [items[index] for index in order]


@handles(dict)
def dict_(tracer: "Tracer", pairs: Any = (), /, **named: Any) -> dict[Any, Any]:
    if type(pairs) in MAPPINGS:
        return {**pairs, **named}
    if isinstance(pairs, Outside):
        raise Unsupported("opaque-call", f"a dict is made from a {class_of(pairs).__name__}")
    items = [tracer.call(list, (pair,)) for pair in iterate(tracer, pairs)]
    result: dict[Any, Any] = tracer.evaluate(
        dict, [[*tracer.concrete(item[:1]), *item[1:]] for item in items], **named
    )
    return result


@handles(slice)
def slice_(tracer: "Tracer", *parts: Any) -> Any:
    return tracer.evaluate(slice, *parts)


def call_container_method(
    tracer: "Tracer", method: Any, owner: Any, *args: Any, **kwargs: Any
) -> Any:
    """Methods of lists, tuples, dicts and sets run for real on the tracer's copies."""
    name = name_of(method)
    if name not in _READING and (source := tracer.reader.source_of(owner)):
        raise Unsupported("side-effect", f"{source.label} is changed")
    if class_of(owner) is list and name in lists.METHODS:
        is_later = tracer.memory.birthplace(tracer.memory.note(owner)) is not tracer.builder.graph
        is_placed_late = name == "__setitem__" and is_run_time(tracer, args[0])
        if isinstance(owner, Rows) or is_later or is_placed_late:
            rows = lists.for_changing(tracer, owner, args[-1] if args and name != "pop" else None)
            return lists.METHODS[name](tracer, rows, *args)
    if isinstance(owner, Rows):
        raise Unsupported(
            "list", f"list.{name}() is not captured on a list that changes at run time"
        )
    if name not in _READING:
        tracer.memory.change(owner)
    if name == "update" and isinstance(owner, dict):
        return tracer.evaluate(method, owner, dict_(tracer, *args, **kwargs))
    if name == "extend":
        args = tuple(tracer.call(list, (arg,)) for arg in args)
    elif isinstance(owner, set | frozenset | slice) or name in ("index", "count"):
        owner = owner if isinstance(owner, set) else tracer.concrete(owner)
        args = tracer.concrete(args)
    elif name not in _CHANGING | _READING:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__}.{name}() is not captured")
    elif name != "append":  # the first argument is a key or a position
        args = (*tracer.concrete(args[:1]), *args[1:])
    return tracer.evaluate(method, owner, *args, **kwargs)
