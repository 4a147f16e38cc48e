"""Nested lists, tuples and dicts."""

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


def containers(tree: Any) -> list[Any]:
    """Its lists, tuples and dicts, outermost first."""
    if type(tree) not in SEQUENCES + MAPPINGS and not is_named_tuple(type(tree)):
        return []
    return [tree, *(inner for item in items_of(tree) for inner in containers(item))]


def items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def leaves_like(tree: Any, other: Any) -> list[Any]:
    """What `other` holds in place of each leaf of `tree`; ValueError if their nesting differs."""
    if type(tree) in MAPPINGS:
        if not isinstance(other, dict) or other.keys() != tree.keys():
            raise ValueError(f"expected a dict with the keys {list(tree)}")
        return [leaf for key in tree for leaf in leaves_like(tree[key], other[key])]
    if type(tree) in SEQUENCES or is_named_tuple(type(tree)):
        if not isinstance(other, SEQUENCES) or len(other) != len(tree):
            raise ValueError(f"expected a sequence of {len(tree)} items")
        return [leaf for pair in zip(tree, other, strict=True) for leaf in leaves_like(*pair)]
    return [other]
