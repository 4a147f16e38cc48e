"""These models send dicts, sets, deques, `heapq` and `bisect` to their restatements in Python."""

import bisect
import collections
import heapq
import operator
from typing import Any

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, larger
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import ensure, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import lists
from pijit.tracer.models.keys import is_run_time
from pijit.tracer.models.registry import handles, restates
from pijit.tracer.restated import orders, steps, tables
from pijit.tracer.state.iterators import Counted, Extent
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Instance, Kwargs, Record, Target, Thing

_KEYED = {
    *("__getitem__", "__setitem__", "__delitem__", "__contains__", "get", "setdefault", "pop"),
    *("add", "discard", "remove"),
}
_ON_KEYS_ALONE: dict[str, Target] = {
    "__len__": len,
    "__iter__": iter,
    "__contains__": operator.contains,
    "keys": dict.keys,
}


def call_method(tracer: Tracer, owner: Thing, name: str, *args: Thing, **kwargs: Thing) -> Thing:
    """Call a method of a dict, a set or a deque, which is restated from now on."""
    return tracer.call(tracer.call(getattr, (tracer.heap.restate(owner), name)), args, kwargs)


def has_run_time_key(tracer: Tracer, name: str, args: Args) -> bool:
    return name in _KEYED and bool(args) and is_run_time(tracer, args[0])


def call_record_method(
    tracer: Tracer, owner: Record, name: str, args: Args, named: Kwargs
) -> Thing:
    """Call a method of a dict that is kept as a record, as long as its keys stay as they are."""
    heap, keys = tracer.heap, owner.pool.name.detail
    if name in _ON_KEYS_ALONE and not has_run_time_key(tracer, name, args):
        return tracer.call(_ON_KEYS_ALONE[name], (dict.fromkeys(keys), *args), named)
    if name == "copy":
        return {key: heap.load(heap.field(owner, key), owner.row) for key in keys}
    if name in ("__getitem__", "__setitem__", "get") and args and not is_run_time(tracer, args[0]):
        key = tracer.concrete(args[0])
        if key in keys and name == "__setitem__":
            heap.assign(owner, key, args[1])
            return None
        if name != "__setitem__":
            found = {key: heap.load(heap.field(owner, key), owner.row)} if key in keys else {}
            return tracer.call(
                dict.get if name == "get" else operator.getitem, (found, *args), named
            )
    return call_method(tracer, owner, name, *args, **named)


@handles(tables.restated)
def _restated(tracer: Tracer, real: Thing) -> Thing:
    return tracer.heap.restate(real)


def _filled(tracer: Tracer, empty: Any, method: str, *args: Thing, **kwargs: Thing) -> Instance:
    made = tracer.heap.restate_new(empty)
    if args or kwargs:
        call_method(tracer, made, method, *args, **kwargs)
    return made


def dict_of(tracer: Tracer, *pairs: Thing, **named: Thing) -> Thing:
    return _filled(tracer, {}, "update", *pairs, **named)


def set_of(tracer: Tracer, items: Thing) -> Thing:
    return _filled(tracer, set(), "update", items)


@handles(collections.defaultdict)
def _default_dict(tracer: Tracer, factory: Thing = None, /, *pairs: Thing, **named: Thing) -> Thing:
    if factory is not None and not tracer.call(callable, (factory,)):
        raise WouldRaise("a defaultdict's factory is not callable")
    made = tracer.heap.restate_new(collections.defaultdict())
    made.attributes["_factory"] = factory
    if pairs or named:
        call_method(tracer, made, "update", *pairs, **named)
    return made


@handles(collections.Counter)
def _counter(tracer: Tracer, items: Thing = None, /) -> Thing:
    return _filled(tracer, collections.Counter(), "update", *[items] * (items is not None))


@handles(collections.deque)
def _deque(tracer: Tracer, iterable: Thing = (), maxlen: Thing = None) -> Thing:
    made = tracer.heap.restate_new(collections.deque())
    if maxlen is not None:
        made.attributes["_most"] = most = lists.index(tracer, maxlen)
        ensure(size_value(most) >= 0, "a deque's maxlen is negative")
    call_method(tracer, made, "extend", iterable)
    return made


for _name in "heappush heappop heapify heapreplace heappushpop nsmallest nlargest".split():
    restates(getattr(heapq, _name))(getattr(orders, _name))
for _name in "bisect_left bisect_right insort_left insort_right".split():
    restates(getattr(bisect, _name))(getattr(orders, _name))


@handles(steps.new_list)
def _new_list(tracer: Tracer) -> Thing:
    return tracer.heap.new_list()


@handles(steps.has_keys)
def _has_keys(tracer: Tracer, items: Thing) -> bool:
    return hasattr(class_of(items), "keys")


@handles(steps.count_of)
def _count_of(tracer: Tracer, number: Thing) -> Dim:
    return lists.index(tracer, number, minimum=0)


@handles(steps.at)
def _at(tracer: Tracer, items: Thing, position: Thing) -> Thing:
    return lists.item_at(tracer, items, _count_of(tracer, position))


@handles(steps.put)
def _put(tracer: Tracer, items: Thing, position: Thing, item: Thing) -> None:
    lists.put(tracer, items, _count_of(tracer, position), item)


@handles(steps.splice)
def _splice(
    tracer: Tracer, items: Thing, position: Thing, removed: Thing, added: Thing = 0, *item: Thing
) -> None:
    first, old, new = (_count_of(tracer, each) for each in (position, removed, added))
    lists.splice(tracer, items, first, old, new, *item)


@handles(steps.note_store)
def _note_store(tracer: Tracer, owner: Thing) -> None:
    if isinstance(owner, Record):  # one that the graph has made is filled in any case
        tracer.call(setattr, (owner, "is_changed", True))


@handles(steps.note_restructuring)
def _note_restructuring(tracer: Tracer, owner: Thing) -> None:
    _note_store(tracer, owner)
    if isinstance(owner, Record) or id(owner) in tracer.heap.watched:
        tracer.call(setattr, (owner, "version", _version(tracer, owner) + 1))
    tracer.heap.restructurings += 1


def _version(tracer: Tracer, owner: Thing) -> Dim:
    return _count_of(tracer, tracer.call(getattr, (owner, "version")))


@handles(steps.watching)
def _watching(tracer: Tracer, owner: Thing, items: Thing, skipped: Any = 0) -> Counted:
    if not isinstance(items, Counted):
        raise Unsupported("iterator", f"a {class_of(owner).__name__} is iterated over")
    items.source = "skipping", skipped, items.source
    length = items.length = larger(items.length - skipped, 0)
    heap, version = tracer.heap, size_value(_version(tracer, owner))
    heap.watched[id(owner)] = owner

    def measure(is_needed: Value) -> Dim:
        is_same = el.equal(size_value(_version(tracer, owner)), version)
        ensure(is_same | ~is_needed, "a container changes while a loop goes over it")
        return length

    items.extent = Extent(lambda: heap.restructurings, heap.restructurings, measure, None)
    items.replay = None
    return items
