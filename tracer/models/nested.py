"""This opens the nested arguments and results of transforms among the tracer's values."""

from typing import Any

from pijit._support.classes import attributes_of, class_attribute, dict_of, slots_of
from pijit._support.contents import holds_floats, shares_floats
from pijit._support.errors import Unsupported
from pijit._support.nested import Parts, Trees, defaults_of, is_cached
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.entrance import changed_pools
from pijit.tracer.models.attributes import load_attribute
from pijit.tracer.state.kinds import class_of, is_atom
from pijit.tracer.state.values import Array, Floatless, Instance, Method, Outside, Reference, Thing


class TracedTrees(Trees):
    """This takes trees apart and rebuilds them during a trace, guarding what is outside."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._reader = tracer, tracer.reader

    def opened(self, thing: Any) -> Thing:
        return self._reader.force(thing)

    def class_of(self, thing: object) -> type:
        return class_of(thing)

    def identity(self, thing: object) -> int:
        return id(thing.real if isinstance(thing, Outside) else thing)

    def is_intact(self, copy: object) -> bool:
        moved = self.opened(copy)
        return isinstance(moved, Reference) and not self._tracer.heap.is_changed(moved.pool)

    def attributes(self, thing: object) -> Parts | None:
        if not isinstance(thing, Instance | Outside) or not self.is_record(kind := class_of(thing)):
            return None
        if isinstance(thing, Instance):
            own = [name for name, x in thing.attributes.items() if x is not NULL]
        else:
            own = self._names_in(thing)
        names = [name for name in [*defaults_of(kind), *own] if not is_cached(kind, name)]
        for name in names:
            if name not in slots_of(kind) and hasattr(class_attribute(kind, name), "__set__"):
                raise Unsupported("attribute", f".{name} of a {kind.__name__} is not plain data")
        return {name: load_attribute(self._tracer, thing, name) for name in names}

    def _names_in(self, record: Outside) -> list[str]:
        real, guards = record.real, self._reader.guards
        names = [*attributes_of(real)]
        if type(real).__dictoffset__:
            guards.require("[*vars({0})] == {1}", record.source, [*dict_of(real)])
        for name in slots_of(type(real)):
            if name not in names:
                guards.require("not hasattr({0}, {1})", record.source, name)
        return [*names, *self._stored_in(record)]

    def _stored_in(self, thing: Outside) -> list[str]:
        """Return the attributes that the trace has assigned, which the real object does not show
        yet.
        """
        stored = self._reader.stored.items()
        return [name for (owner, name), x in stored if owner == id(thing.real) and x is not NULL]

    def record(self, kind: type, attributes: Parts) -> Thing:
        return Instance(kind, attributes)

    def built(self, kind: type, parts: Parts) -> object:
        return self._tracer.memory.note(super().built(kind, parts))

    def refill(self, container: Any, parts: Parts) -> None:
        before = self.attributes(container)
        if before is None or before.keys() - parts.keys():
            raise Unsupported("side-effect", "a list or dict that is differentiated is changed")
        for name, part in parts.items():
            if part is not before.get(name, NULL):
                self._tracer.call(object.__setattr__, (container, name, part))

    def holds_floats(self, leaf: Any) -> bool:
        seen, pending = set(), [leaf]
        while pending:
            match thing := pending.pop():
                case _ if id(thing) in seen:
                    continue
                case Instance(kind=kind) if shares_floats(kind):
                    return True
                case Instance(attributes=held):
                    pending += self.outline(held).leaves()
                case Method(receiver=held):
                    pending += self.outline(held).leaves()
                case _ if self._is_or_holds_floats(thing):
                    return True
            seen.add(id(thing))
        return False

    def _is_or_holds_floats(self, thing: Thing) -> bool:
        if isinstance(thing, Array):
            return thing.held.type.is_inexact
        if thing is NULL or isinstance(thing, Floatless):
            return False
        if is_atom(thing) or isinstance(thing, set | frozenset):
            return holds_floats(thing)
        if not changed_pools(heap := self._tracer.heap):
            thing = heap.as_outside(thing)
        is_long = class_of(thing) in (list, tuple, dict)  # so the reader has left it closed
        if not isinstance(thing, Outside) or is_long or self._stored_in(thing):
            what = class_of(thing).__name__
            raise Unsupported("run-time-value", f"a transform must look into a {what}")
        found, guards = holds_floats(thing.real), self._reader.guards
        why = f"{thing.source.label} holds {'some' if found else 'no'} floats"
        guards.require_answer(holds_floats, thing.source, gives=found, why=why)
        return found
