"""These are the models of the builtins and methods that make and change containers."""

from typing import Any

from pijit._support.errors import Unsupported
from pijit._support.trees import MAPPINGS
from pijit.ops.numpy.registry import name_of, require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import constants, lists, polyfills, rolling, tables
from pijit.tracer.models.iteration import has_open_length
from pijit.tracer.models.keys import is_run_time
from pijit.tracer.models.registry import handles
from pijit.tracer.restated import orders
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.kinds import class_of, is_object
from pijit.tracer.state.values import (
    Args,
    Growing,
    Kwargs,
    Record,
    Rows,
    Thing,
)

_READING = {"copy", "count", "get", "index", "indices", "items", "keys", "values"}
_READING |= {"isdisjoint", "issubset", "issuperset"}
_COMPARING = ("count", "index")
_CHANGING = {
    *("__delitem__", "__setitem__", "add", "append", "clear", "discard", "extend", "insert"),
    *("pop", "popitem", "reverse", "setdefault", "update"),
}


@handles(sorted)
def sorted_(
    tracer: Tracer, iterable: Thing, /, *, key: Thing = None, reverse: Thing = False
) -> Thing:
    if hasattr(class_of(iterable), "_unordered") and key is None:  # a set, whose order is lost
        iterable = tables.call_method(tracer, iterable, "_unordered")
    if not isinstance(items := tracer.call(list, (iterable,)), list):
        return tracer.call_polyfill(orders.sorted_, items, key=key, reverse=reverse)
    ranks = items if key is None else [tracer.call(key, (item,)) for item in items]
    if any(is_run_time(tracer, each) for each in ranks):
        pairs = tracer.memory.note([*zip(ranks, items, strict=True)])
        return tracer.call_polyfill(polyfills.sorted_by_first, pairs, reverse)
    ranks = tracer.concrete(ranks)
    order: Any = tracer.evaluate(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=tracer.concrete(reverse)
    )
    return [items[index] for index in order]


@handles(dict)
def dict_(tracer: Tracer, pairs: Thing = (), /, **named: Thing) -> Thing:
    if type(pairs) in MAPPINGS and isinstance(pairs, dict):
        return {**pairs, **named}
    if isinstance(pairs, Record) and class_of(pairs) is dict:
        return dict_(tracer, tables.call_record_method(tracer, pairs, "copy", (), {}), **named)
    if issubclass(class_of(pairs), Restated) or tracer.can_push(pairs):
        return tables.dict_of(tracer, pairs, **named)
    if is_object(pairs):
        raise Unsupported("opaque-call", f"a dict is made from a {class_of(pairs).__name__}")
    if isinstance(pairs := tracer.call(list, (pairs,)), Rows):
        return tables.dict_of(tracer, pairs, **named)
    items = [tracer.unpacked(pair) for pair in tracer.unpacked(pairs)]
    if any(item and is_run_time(tracer, item[0]) for item in items):
        return tables.dict_of(tracer, tuple(map(tuple, items)), **named)
    keyed = [[*tracer.concrete(item[:1]), *item[1:]] for item in items]
    return tracer.evaluate(dict, keyed, **named)


@handles(dict.fromkeys)
def _from_keys(tracer: Tracer, keys: Thing, value: Thing = None, /) -> Thing:
    return tracer.call_polyfill(polyfills.from_keys, keys, value)


@handles(set)
def set_(tracer: Tracer, items: Thing = (), /) -> Thing:
    if tracer.is_constant(items):
        return constants.call_pure(tracer, set, (items,), {})
    if not issubclass(class_of(items), Restated):
        items = tracer.call(list, (items,))
    if isinstance(items, list) and not any(is_run_time(tracer, each) for each in items):
        return constants.call_pure(tracer, set, (items,), {})
    return tables.set_of(tracer, items)


@handles(slice)
def slice_(tracer: Tracer, *parts: Thing) -> Thing:
    return tracer.evaluate(slice, *parts)


def call_container_method(
    tracer: Tracer, method: Any, owner: Thing, *args: Thing, **kwargs: Thing
) -> Thing:
    """Trace a method of a list, tuple, dict or set, in the heap or else on the tracer's copy."""
    name, kind = name_of(method), class_of(owner)
    if isinstance(owner, Record) and kind is dict:
        return tables.call_record_method(tracer, owner, name, args, kwargs)
    if issubclass(kind, Restated) and kind.stands_for is method.__objclass__:
        return tables.call_method(tracer, owner, name, *args, **kwargs)
    if not issubclass(kind, method.__objclass__) or is_object(owner):
        raise Unsupported("opaque-call", f"{kind.__name__}.{name}() is not captured")
    if name in _COMPARING and kind in (list, tuple) and not tracer.is_constant((owner, args)):
        return tracer.call_polyfill(getattr(polyfills, name), owner, *args, **kwargs)
    if kind in (dict, set, frozenset) and _needs_a_table(tracer, owner, name, args):
        return tables.call_method(tracer, owner, name, *args, **kwargs)
    if name in rolling.VIEWS.values() and kind is dict:
        if (moved := rolling.for_walking(tracer, owner)) is not owner:
            return tables.call_method(tracer, moved, name, *args, **kwargs)
        tracer.heap.note_walk(owner, view := tracer.evaluate(method, owner, *args, **kwargs))
        return view
    if name not in _READING:
        owner = _for_changing(tracer, owner, name, args)
    if name == "__setitem__" and isinstance(owner, dict) and tracer.concrete(args[0]) in owner:
        if tracer.heap.moves_before_a_change(owner):
            return tracer.call(method, (owner, *args))
        tracer.memory.assign(owner, owner, tracer.concrete(args[0]), args[1])
        return None
    if kind is list and name in lists.METHODS and _needs_rows(tracer, owner, name, args):
        require_fit(method, function := lists.METHODS[name], 2 + len(args), *kwargs)
        return function(tracer, lists.for_changing(tracer, owner, name), *args, **kwargs)
    if isinstance(owner, Rows | Growing):
        raise Unsupported("list", f"{kind.__name__}.{name}() is not captured at run time")
    return _call_on_the_copy(tracer, method, owner, args, kwargs)


def _call_on_the_copy(
    tracer: Tracer, method: Any, owner: Thing, args: Args, named: Kwargs
) -> Thing:
    name = name_of(method)
    if name == "sort":
        ordered = tracer.call(sorted, (owner, *args), named)
        return tracer.call(list.__setitem__, (owner, slice(None), ordered))
    if name == "remove" and isinstance(owner, list):
        return tracer.call_polyfill(polyfills.remove, owner, *args, **named)
    if name not in _READING:
        tracer.memory.change(owner)
    if name == "update" and isinstance(owner, dict):
        return tracer.evaluate(method, owner, tracer.as_dict(*args, **named))
    if name == "extend":
        args = tuple(map(tracer.unpacked, args))
    elif isinstance(owner, set | frozenset | slice) or name in _COMPARING:
        owner = owner if isinstance(owner, set) else tracer.concrete(owner)
        args = tracer.concrete(args)
    elif name not in _CHANGING | _READING:
        raise Unsupported("opaque-call", f"{class_of(owner).__name__}.{name}() is not captured")
    elif name != "append":  # the first argument is a key or a position
        args = (*tracer.concrete(args[:1]), *args[1:])
        is_spliced = name == "__setitem__" and isinstance(owner, list) and type(args[0]) is slice
        args = (args[0], tracer.unpacked(args[1])) if is_spliced else args
    return tracer.evaluate(method, owner, *args, **named)


def _needs_rows(tracer: Tracer, owner: Thing, name: str, args: Args) -> bool:
    """Return whether a list's method cannot be run on the tracer's copy."""
    if isinstance(owner, Rows | Growing) or (name != "copy" and tracer.memory.is_older(owner)):
        return True
    if name not in ("__setitem__", "__delitem__", "insert", "pop", "extend") or not args:
        return False
    if name == "extend" or isinstance(args[0], slice):
        return _is_open_ended(tracer, args[-1]) or (
            name != "extend" and is_run_time(tracer, args[0])
        )
    return is_run_time(tracer, args[0])


def _is_open_ended(tracer: Tracer, items: Thing) -> bool:
    """Return whether the tracer cannot take the items one by one."""
    is_held = isinstance(items, Rows) or issubclass(class_of(items), Restated)
    return is_held or tracer.can_push(items) or has_open_length(tracer, items)


def _needs_a_table(tracer: Tracer, owner: Any, name: str, args: Args) -> bool:
    """Return whether a dict's or a set's method cannot be run on the tracer's copy."""
    if tables.has_run_time_key(tracer, name, args):
        return True
    if name not in _CHANGING and name not in ("remove", "difference_update"):
        return any(issubclass(class_of(each), Restated) for each in args[:1])
    if name in ("update", "difference_update") and any(_is_open_ended(tracer, x) for x in args):
        return True
    is_kept = name == "__setitem__" and tracer.concrete(args[0]) in owner
    return not is_kept and tracer.memory.is_older(owner)


def _for_changing(tracer: Tracer, owner: Any, name: str, args: Args) -> Any:
    """Return the container that the method `name` should change, and note an outside change.

    An outside container's length is guarded, so one that a loop resizes is held in the heap.
    In a graph with no heap that is a break, unless the method only adds to a list.
    """
    if isinstance(owner, Growing) and name in ("append", "extend"):
        tracer.effects.note_change(owner)
        return tracer.reader.force(tracer.memory.note(owner.tail, is_outside=True))
    source = owner.source if isinstance(owner, Growing) else tracer.reader.source_of(owner)
    if source is None:
        return owner
    if isinstance(owner, dict):
        keys = tracer.concrete(args[:1])
        is_kept = name in ("__setitem__", "setdefault") and all(key in owner for key in keys)
    else:
        is_kept = name == "__setitem__" and not isinstance(args[0], slice)
    if is_kept and not isinstance(owner, Growing):
        if type(owner) is list and (tracer.memory.is_older(owner) or is_run_time(tracer, args[0])):
            tracer.heap.demand(source)
        if name == "__setitem__" and tracer.is_constant(args[0]):
            tracer.evaluate(owner.__getitem__, key := tracer.concrete(args[0]))  # for its error
            tracer.effects.note_item(owner, key, args[1])
        tracer.effects.note_change(owner)
        return owner
    history = tracer.reader.history
    tracer.note_method(source, name)
    if isinstance(owner, dict) and history.has_changed((source.label, -1, 0), len(owner)):
        history.growing.add(source.label)
    loops = (frame.flow.loop_line(frame.block, frame.function.code) for frame in tracer.frames)
    is_repeated = any(loops) or tracer.open_functions
    if is_repeated or tracer.heap.roots or (is_kept and isinstance(owner, Growing)):
        tracer.heap.demand(source)
    raise Unsupported("side-effect", f"{source.label} changes its size")
