"""These functions go through nested lists, tuples and dicts, such as NumPy's functions take."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
SEQUENCES = (list, tuple)
MAPPINGS = (dict, OrderedDict)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def map_leaves(function: Callable[[Any], object], tree: Any) -> Any:
    kind = type(tree)
    if kind in SEQUENCES:
        return kind([map_leaves(function, item) for item in tree])
    if kind in MAPPINGS:
        return kind({key: map_leaves(function, item) for key, item in tree.items()})
    if is_named_tuple(kind):
        return tuple.__new__(kind, [map_leaves(function, item) for item in tree])
    return function(tree)


def leaves(tree: object) -> list[Any]:
    found: list[object] = []
    map_leaves(found.append, tree)
    return found


def items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def walk(
    starts: Iterable[T],
    neighbours: Callable[[T], Iterable[T]],
    is_wanted: Callable[[T], bool] = lambda thing: True,
) -> Iterator[T]:
    """Yield `starts`, their `neighbours` and so on, each once, never passing an unwanted one."""
    seen, pending = dict[int, T](), list(starts)
    while pending:
        if id(thing := pending.pop()) not in seen and is_wanted(thing):
            seen[id(thing)] = thing
            yield thing
            pending += neighbours(thing)
