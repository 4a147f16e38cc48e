"""Transforms take and give trees: nested lists, tuples, dicts and records.

A record is a dataclass or a `SimpleNamespace`. Its parts are the attributes that it keeps.
"""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from pijit._support.classes import ABSENT, attributes_of, class_attribute, dict_of, slots_of
from pijit._support.contents import holds_floats
from pijit._support.trees import MAPPINGS, SEQUENCES, is_named_tuple

Parts = dict[Any, Any]  # by position, key or name


def is_record(kind: type) -> bool:
    """Return whether `kind` is a dataclass or `SimpleNamespace` with no C state or finaliser."""
    if issubclass(kind, types.SimpleNamespace):
        base: type = types.SimpleNamespace
    elif hasattr(kind, "__dataclass_fields__"):
        base = object
    else:
        return False
    return kind.__new__ is base.__new__ and class_attribute(kind, "__del__") is ABSENT


def is_cached(kind: type, name: str) -> bool:
    """Return whether the class's attribute `name` is a `functools.cached_property`."""
    return isinstance(class_attribute(kind, name), functools.cached_property)


def defaults_of(kind: type) -> Parts:
    """Return the fields that a dataclass leaves to its class, such as those with `init=False`."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found = {field.name: class_attribute(kind, field.name) for field in fields if not field.init}
    return {name: x for name, x in found.items() if x is not ABSENT and not hasattr(x, "__get__")}


class _Cycle(Exception):
    """A container lies within itself. The exception's argument is that container's `id`."""


class Trees:
    """A `Trees` takes nested containers apart and rebuilds them. The tracer has a subclass."""

    def opened(self, thing: object) -> Any:
        """Return `thing` ready to be inspected. Subclasses swap it for what it stands for."""
        return thing

    def class_of(self, thing: object) -> type:
        return type(thing)

    def identity(self, thing: object) -> int:
        return id(thing)

    def is_record(self, kind: type) -> bool:
        return is_record(kind)

    def holds_floats(self, leaf: object) -> bool:
        return holds_floats(leaf)

    def is_intact(self, copy: object) -> bool:
        """Return True if a container is known to be unchanged, without a look at its parts."""
        return False

    def attributes(self, thing: object) -> Parts | None:
        """Return the attributes of a dataclass or a `SimpleNamespace`, and None otherwise."""
        if not self.is_record(kind := type(thing)):
            return None
        found = defaults_of(kind) | attributes_of(thing)
        return {name: x for name, x in found.items() if not is_cached(kind, name)}

    def record(self, kind: Any, attributes: Parts) -> Any:
        """Make a dataclass or a `SimpleNamespace` without running any of its class's code."""
        made = kind.__new__(kind)
        self.refill(made, attributes)
        return made

    def refill(self, container: Any, parts: Parts) -> None:
        """Replace the items of a list or a dict, or the attributes of a dataclass, by `parts`."""
        if type(container) is list:
            container[:] = parts.values()
        elif type(container) in MAPPINGS:
            container.clear()
            container.update(parts)
        else:
            slots, table = slots_of(type(container)), dict_of(container)
            for name in attributes_of(container).keys() - parts.keys():
                object.__delattr__(container, name)
            for name, part in parts.items():
                if name in slots:
                    slots[name].__set__(container, part)
                else:
                    table[name] = part

    def parts(self, thing: Any) -> Parts | None:
        """Return a container's items by position, key or name, and None for anything else."""
        kind = type(thing)
        if kind in MAPPINGS:
            return dict(thing)
        if kind in SEQUENCES or is_named_tuple(kind):
            return dict(enumerate(thing))
        return self.attributes(thing)

    def built(self, kind: type, parts: Parts) -> Any:
        if kind in MAPPINGS:
            return kind(parts)
        if kind is list:
            return list(parts.values())
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts.values())
        return self.record(kind, parts)

    def outline(self, tree: object, closed: Container[int] = ()) -> Outline:
        """Record a tree's nesting. Containers in a cycle, or with ids in `closed`, are leaves."""
        return self._outline(tree, closed, ())

    def _outline(self, given: object, closed: Container[int], around: tuple[int, ...]) -> Outline:
        thing = self.opened(given)
        parts = None if id(given) in closed else self.parts(thing)
        if parts is None:
            return Outline(self, given, thing, None)
        identity = self.identity(thing)
        if identity in around:
            raise _Cycle(identity)
        around += (identity,)
        try:
            inner = {key: self._outline(part, closed, around) for key, part in parts.items()}
        except _Cycle as cycle:
            if cycle.args != (identity,):
                raise
            return Outline(self, given, thing, None)
        return Outline(self, given, thing, inner)


@dataclasses.dataclass(slots=True, eq=False)
class Outline:
    """An outline records a tree's nesting and leaves, whatever later happens to the tree."""

    trees: Trees
    given: Any  # what its container held
    thing: Any  # the same, opened
    parts: dict[Any, Outline] | None

    @property
    def kind(self) -> type:
        return self.trees.class_of(self.thing)

    def ends(self) -> list[Outline]:
        """Return the outlines of this tree's leaves, in order."""
        if self.parts is None:
            return [self]
        return [end for part in self.parts.values() for end in part.ends()]

    def leaves(self) -> list[Any]:
        return [end.thing for end in self.ends()]

    def path_to(self, inner: Outline) -> str | None:
        """Return text like `[0].bias` that leads from this tree to `inner`, or else None."""
        for key, part in (self.parts or {}).items():
            if (rest := part.path_to(inner)) is not None:
                if is_named_tuple(self.kind):
                    return f".{self.thing._fields[key]}{rest}"
                return f".{key}{rest}" if is_record(self.kind) else f"[{key!r}]{rest}"
        return "" if inner is self else None

    def with_leaves(self, leaves: Iterable[object]) -> Any:
        """Return a new tree of the same classes, with these leaves."""
        remaining = iter(leaves)
        if self.parts is None:
            return next(remaining)
        parts = {key: part.with_leaves(remaining) for key, part in self.parts.items()}
        return self.trees.built(self.kind, parts)

    def replacing(self, new: dict[Outline, Any]) -> Any:
        """Return the tree with some leaves replaced, as `new` maps their outlines to objects.

        Only the containers around those leaves are copied, and the copies are added to `new`.
        """
        if self.parts:
            parts = {key: part.replacing(new) for key, part in self.parts.items()}
            if any(part in new for part in self.parts.values()):
                new[self] = self.trees.built(self.kind, parts)
        return new.get(self, self.given)

    def mapped(self, is_chosen: Callable[[Any], object], function: Callable[[Any], object]) -> Any:
        """Return the tree with the function's results in place of the chosen leaves."""
        return self.replacing({x: function(x.thing) for x in self.ends() if is_chosen(x.thing)})

    def holds(self, parts: Parts | None, new: Mapping[Outline, object]) -> bool:
        """Return whether a container's `parts` are unchanged since `replacing(new)` built it."""
        expected = {key: new.get(part, part.given) for key, part in (self.parts or {}).items()}
        found = parts or {}
        return [*found] == [*expected] and all(found[key] is expected[key] for key in found)

    def leaves_of(self, other: Any) -> list[Any]:
        """Flatten `other` by this tree's nesting, into one item for each leaf, or raise ValueError.

        `other` must be nested alike, except that a None stands for all the leaves below it.
        """
        other = self.trees.opened(other)
        if self.parts is None or other is None:
            return [other] * len(self.ends())
        found = self.trees.parts(other)
        if issubclass(self.kind, SEQUENCES):
            if not isinstance(other, SEQUENCES) or len(other) != len(self.parts):
                raise ValueError(f"expected a sequence of {len(self.parts)} items")
            found = dict(enumerate(other))
        elif found is None and isinstance(other, dict):  # of a subclass
            found = other
        if found is None or found.keys() != self.parts.keys():
            what = "keys" if self.kind in MAPPINGS else "attributes"
            raise ValueError(f"expected a {self.kind.__name__} with the {what} {[*self.parts]}")
        return [leaf for key, part in self.parts.items() for leaf in part.leaves_of(found[key])]


TREES = Trees()
