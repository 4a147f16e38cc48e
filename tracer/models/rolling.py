"""This decides when a loop over one of the tracer's own containers stays a loop.

It is unrolled if it is short and light, or if the items have little in common. Otherwise the
container moves into the heap.
"""

import gc
from collections.abc import Collection
from typing import Any

import numpy as np

from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.census import NUMBERS
from pijit.tracer.heap.roots import is_data_class
from pijit.tracer.models import lists, tables
from pijit.tracer.state.iterators import LONGEST_UNROLLED
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Growing, Outside, Thing, Unread

MOST_OBJECTS_UNROLLED, MOST_CLASSES = 12, 3
LARGEST_SMALL_ARRAY = 256  # elements
VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


def for_walking(tracer: Tracer, thing: Thing) -> Thing:
    """Return a container that is about to get an iterator or a view, moved if it will have to."""
    heap = tracer.heap
    if isinstance(thing, Growing) or (isinstance(thing, Outside) and class_of(thing) is tuple):
        heap.demand(thing.source)
    if type(thing) not in (list, dict, set) or heap.place() not in heap.pooling.walked:
        return thing
    return heap.as_rows(thing) if type(thing) is list else heap.restate(thing)


def for_a_loop(tracer: Tracer, thing: Thing) -> Thing:
    """Return a long container of like items, or a view of one, in its form in the heap."""
    heap, thing = tracer.heap, for_walking(tracer, tracer.reader.force(thing))
    if (container := rollable(tracer, thing)) is None:
        return thing
    are_numbers = class_of(_real(next(iter(_items_of(container))))) in NUMBERS
    longest = LONGEST_UNROLLED if are_numbers else MOST_OBJECTS_UNROLLED
    is_heavy = heap.place() in tracer.strategy.rolled
    if tracer.strategy.recursive and not are_numbers:  # each trip's call would be a function
        longest = lists.MOST_SELECTED
    if len(container) <= longest and not is_heavy:
        return thing
    if source := tracer.reader.source_of(container):
        heap.prefer(source)
        return thing
    tracer.strategy.hopeful.add(Cure.KEEP_LISTS)
    if type(thing) in VIEWS:
        return tables.call_method(tracer, container, VIEWS[type(thing)])
    if type(thing) is dict:
        return heap.restate(thing)
    return heap.as_rows(thing) if type(thing) is list else lists.for_reading(tracer, thing)


def noted(tracer: Tracer, iterator: Thing, *containers: Thing) -> Thing:
    """Return an iterator, noting if the heap could take its containers should its loop be heavy."""
    for inner in (tracer.rollable[id(x)] for x in containers if id(x) in tracer.rollable):
        tracer.rollable[id(iterator)] = inner[0], iterator, inner[2]
    found = [x for x in containers if rollable(tracer, x) is not None]
    if found:
        tracer.rollable[id(iterator)] = tracer.heap.place(), iterator, min(map(len, found))  # type: ignore[arg-type]
    return iterator


def picks_in_a_loop(tracer: Tracer, items: tuple[Thing, ...]) -> bool:
    """Return whether a heavy loop over a tuple is to pick each item by its index."""
    is_few = len(items) <= lists.MOST_SELECTED and rollable(tracer, items) is not None
    if is_picked := is_few and tracer.heap.place() in tracer.strategy.rolled:
        tracer.strategy.hopeful.add(Cure.KEEP_LISTS)
    return is_picked


def _real(item: Thing) -> Any:
    return item.real if type(item) is Unread else item


def _items_of(container: Any) -> Collection[Thing]:
    items: Collection[Thing] = container.values() if type(container) is dict else container
    return items


def rollable(tracer: Tracer, thing: Thing) -> Any:
    """Return the list, tuple or dict behind an iterable if its items are alike, and else None."""
    container = gc.get_referents(thing)[0] if type(thing) in VIEWS else thing
    if not isinstance(container, list | tuple | dict) or type(container) not in (list, tuple, dict):
        return None
    if len(container) < 2 or tracer.heap.keeps_lists:
        return None
    if isinstance(container, dict) and any(type(key) is str for key in container):
        return None  # its keys are likely to be names that the code uses
    reals: list[Any] = [tracer.reader.settled(_real(each)) for each in _items_of(container)]
    kinds = set(map(class_of, reals)) - {type(None)}
    if kinds == {np.ndarray}:
        arrays: list[Any] = [each for each in reals if isinstance(each, np.ndarray)]  # from outside
        is_uniform = len(arrays) == len(reals) and len({each.shape for each in arrays}) == 1
        return container if is_uniform and arrays[0].size <= LARGEST_SMALL_ARRAY else None
    is_data = 0 < len(kinds) <= MOST_CLASSES and all(map(is_data_class, kinds))
    return container if is_data else None
