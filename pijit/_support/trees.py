"""Nested lists, tuples and dicts, as NumPy's functions take and give them."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

SEQUENCES = (list, tuple)
MAPPINGS = (dict, OrderedDict)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    kind = type(tree)
    if kind in SEQUENCES:
        return kind([map_leaves(function, item) for item in tree])
    if kind in MAPPINGS:
        return kind({key: map_leaves(function, item) for key, item in tree.items()})
    if is_named_tuple(kind):
        return tuple.__new__(kind, [map_leaves(function, item) for item in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)
