"""Changes to outside Python objects wait here until the graph ends, or is left.

Only what has changed is stored, since other threads may own the rest. Until then the trace reads
back what it has stored. So objects of a class of which one is changed are guarded to be the same,
or to differ, as they did in the trace.
"""

import operator
from collections.abc import Hashable
from typing import Any

from pijit._support.classes import class_attribute
from pijit._support.errors import Unsupported
from pijit.ops.primitives import buffers
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.deopt.recipes import Recipe
from pijit.tracer.heap.entrance import changed_pools
from pijit.tracer.state.kinds import is_switch
from pijit.tracer.state.values import Array, Cell, Growing, Source, Target, Thing
from pijit.tracer.trace import Trace

# Host calls look into these, so a change to them cannot wait for the end of the graph.
_CONSULTED_MODULES = ("sys", "logging")
_Key = tuple[int, Hashable]  # an owner's id, and a name or an index in it


class Effects:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._reader = trace, trace.reader
        self._names: dict[tuple[int, str], tuple[Target, Source]] = {}
        self._changed: dict[int, Thing] = {}  # the stand-ins of cells, lists and dicts
        self._on_entry: dict[Hashable, Any] = {}  # what those names and stand-ins held
        self._assigned: set[_Key] = set()  # the places that every path assigns
        self._seen: set[_Key] = set()  # those that any path does
        self.updated: list[Source] = []  # the owners of what is changed after it has been read
        self.count = 0  # of the changes that have been traced
        self.has_set_a_switch = False  # outside all loops
        self._may_gain: dict[int, bool] = {}  # by id, whether only some paths give an object a name

    def __bool__(self) -> bool:
        return self.are_in_objects() or bool(self._trace.memory.copied)

    def are_in_objects(self) -> bool:
        """Return whether a waiting change is to an attribute, a global, a cell or a container."""
        return bool(self._names or self._changed or changed_pools(self._trace.heap))

    def held(self) -> list[Thing]:
        return [*self._reader.stored.values(), *self._changed.values()]

    def set_global(self, scope: dict[str, Any], name: str, value: Thing) -> None:
        if (module := scope.get("__name__")) in _CONSULTED_MODULES:
            raise Unsupported("side-effect", f"{module}.{name} is assigned")
        reader, key = self._reader, (id(scope), name)
        source = reader.fixed(scope, "")
        reader.identities.note_namespace(scope, source, is_changed=True)
        if key not in reader.stored:
            reader.guards.require(f"({{1}} in {{0}}) is {name in scope}", source, name)
            place = reader.guards.child(source, f"[{name!r}]", name)
            reader.stored[key] = reader.unread(scope[name], place) if name in scope else NULL
        self._store(key, operator.setitem, source, value)

    def set_attribute(self, real: object, source: Source, name: str, value: Thing) -> None:
        """Note an assignment to an attribute in an outside object's dict or `__slots__`."""
        reader, key = self._reader, (id(real), name)
        if key not in reader.stored:
            # Which value it had matters only if the store may not happen.
            own = f"{reader.guards.namespace.name(_own)}({reader.guards.load(source)}, {name!r})"
            before, place = _own(real, name), Source(own, f"{source.label}.{name}")
            if before is NULL:
                self._note_new_name(real)
            reader.stored[key] = reader.unread(before, place)
        reader.identities.note_change(real)
        reader.identities.note_namespace(real, source, is_changed=True)
        self._store(key, object.__setattr__, source, value)

    def _note_new_name(self, owner: object) -> None:
        """Refuse a new attribute if the data would decide its order among the others."""
        if self._may_gain.setdefault(id(owner), False):
            raise Unsupported("side-effect", "the data decide the order of new attributes")
        if self._trace.builder.graph is not self._trace.builder.root:
            self._trace.transaction.replace(self._may_gain, id(owner), True)

    def _store(self, key: tuple[int, str], setter: Target, source: Source, value: Thing) -> None:
        self._note_assignment(key, source, self._reader.stored[key], value)
        self._names.setdefault(key, (setter, source))
        self._on_entry.setdefault(key, self._reader.stored[key])
        self._trace.memory.assign(None, self._reader.stored, key, value)

    def note_item(self, thing: Any, key: Any, value: Thing) -> None:
        """Note that a cell's content, or a list's or a dict's item, is about to be assigned."""
        is_cell = isinstance(thing, Cell)
        if source := thing.source if is_cell else self._reader.source_of(thing):
            old = thing.content if is_cell else thing[key]
            key = key % len(thing) if type(thing) is list else key
            self._note_assignment((id(thing), key), source, old, value)

    def _note_assignment(self, place: _Key, owner: Source, old: Thing, value: Thing) -> None:
        trace, is_first = self._trace, place not in self._seen
        self._seen.add(place)
        self.count += 1
        self._reader.note_release(old)
        if is_first and self._reader.has_read(old):
            self.updated.append(owner)
        if trace.builder.graph is trace.builder.root:
            self._assigned.add(place)
        if is_switch(value) and not trace.open_loops:
            if trace.strategy.sets_switches_at_once:
                raise Unsupported(
                    "side-effect", "another thread may wait for it, or change it again"
                )
            self.has_set_a_switch = True

    def note_change(self, thing: Any) -> None:
        """Note that a cell, a list or a dict changes, if it stands for an outside one."""
        is_sourced = isinstance(thing, Cell | Growing)
        if source := thing.source if is_sourced else self._reader.source_of(thing):
            self._changed[id(thing)], self.count = thing, self.count + 1
            if id(thing) not in self._on_entry and not isinstance(thing, Growing):
                held = thing.content if isinstance(thing, Cell) else thing.copy()
                self._on_entry[id(thing)] = held
            self._reader.identities.note_change_at(source)

    def write(self, recipe: Recipe, takes_snapshots: bool = True) -> None:
        """Add to the recipe the statements that carry out all waiting changes.

        Without snapshots, which may cost a copy, arrays are stored as they are when it runs.
        """
        for array in self._trace.memory.copied.values():
            self._write_array(recipe, array, takes_snapshots)
        for key, (setter, source) in self._names.items():
            old = NULL if key in self._assigned else self._on_entry[key]
            recipe.store(setter, recipe.load(source), key[1], self._reader.stored[key], old)
        for thing in self._changed.values():
            self._write_changes(recipe, thing)
        recipe.pools.write_back()

    def _write_array(self, recipe: Recipe, array: Array, takes_snapshots: bool) -> None:
        assert array.source and array.buffer is not None
        memory = self._trace.memory
        marks = [memory.marks[array.buffer]] if array.buffer in memory.marks else []
        recipe.write_backs += [] if marks else [len(recipe.values)]
        if takes_snapshots:
            parts = [memory.read(array), *map(buffers.read, marks)]
            texts = [recipe.expression(Array(part)) for part in parts]
        else:
            texts = [*map(recipe.take_contents, [array.buffer, *marks])]
        overwrite = self._reader.tensors.overwrite
        recipe.statements.append(recipe.call(overwrite, recipe.load(array.source), *texts))

    def _write_changes(self, recipe: Recipe, thing: Any) -> None:
        real, old = recipe.expression(thing), self._on_entry.get(id(thing), NULL)
        if isinstance(thing, Cell):
            old = NULL if (id(thing), None) in self._assigned else old
            recipe.store(setattr, real, "cell_contents", thing.content, old)
        elif isinstance(thing, Growing):
            recipe.statements.append(f"{real}.extend({recipe.expression(thing.tail)})")
            recipe.touch(real)
        else:
            for key in thing if isinstance(thing, dict) else range(len(thing)):
                if (id(thing), key) in self._assigned:
                    recipe.store(operator.setitem, real, key, thing[key])
                elif thing[key] is not old[key]:
                    recipe.store(operator.setitem, real, key, thing[key], old[key])


def _own(real: object, name: str) -> object:
    """Return an attribute that the object itself keeps, or NULL if it has none."""
    if hasattr(class_attribute(type(real), name), "__set__"):
        return getattr(real, name, NULL)
    return vars(real).get(name, NULL)
