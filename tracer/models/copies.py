"""These are the models of `copy.copy` and `copy.deepcopy`.

A deep copy is a shallow one whose parts are then replaced by their own deep copies. The memo of the
tracer's things is kept while tracing, and that of the heap's members at run time.
"""

import copy
import copyreg
import dataclasses
import types
from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from pijit._support.classes import ABSENT, class_attribute, dict_of, slots_of
from pijit._support.errors import Unsupported
from pijit.ir.graph import Graph
from pijit.ir.sizes import Size
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.cells import reference_of
from pijit.tracer.heap.census import WORDS
from pijit.tracer.models import hosts, lists, polyfills_copies
from pijit.tracer.models.attributes import own_attribute, special_method
from pijit.tracer.models.objects import is_plain_class
from pijit.tracer.models.registry import handles
from pijit.tracer.restated import RESTATED
from pijit.tracer.restated.deques import Deque
from pijit.tracer.restated.steps import Restated
from pijit.tracer.restated.tables import DefaultDict, Dict, Table
from pijit.tracer.state.breaks import Aliased
from pijit.tracer.state.encoded import Encoded, is_date
from pijit.tracer.state.kinds import class_of, is_atom, is_object, map_parts, parts_of, real_class
from pijit.tracer.state.pool_names import NAMES, Coded, Copied, Member, Same, has_plain_fields
from pijit.tracer.state.pools import Pool
from pijit.tracer.state.values import (
    Array,
    Either,
    Function,
    Instance,
    Intrinsic,
    Outside,
    Range,
    Record,
    Reference,
    Rows,
    Text,
    Thing,
)

_HOOKS = (
    *("__new__", "__reduce_ex__", "__reduce__", "__getnewargs_ex__", "__getnewargs__"),
    *("__getstate__", "__setstate__", "__getattr__", "__setattr__", "__getattribute__"),
)
_WITH_A_METHOD = (list, OrderedDict, *RESTATED)
_MOST_POOLS = 1024  # in one deep copy; a pool's number and a row make one key of its memo

Path = tuple[Pool, ...]  # of the members whose parts are being copied, outermost first


def _is_own_copy(tracer: Tracer, thing: Thing) -> bool:
    """Return whether nothing can change the thing, nor anything within it."""
    if isinstance(thing, Array) and tracer.reader.boxed_class:
        raise Unsupported("run-time-value", "a value that may be a Tensor is copied")
    if isinstance(thing, Array):
        return class_of(thing) is not np.ndarray
    if isinstance(thing, Encoded):
        return is_date(thing)
    is_plain = is_atom(thing) and not isinstance(thing, types.ModuleType)
    return is_plain or class_of(thing) is str or isinstance(thing, Size | Range | Function | Text)


def _is_copied_as_usual(kind: type, own_hook: str) -> bool:
    """Return whether `copy` takes the class's objects apart and rebuilds them in its own way."""
    if kind in copyreg.dispatch_table or class_attribute(kind, own_hook) is not ABSENT:
        return False
    if kind is types.SimpleNamespace:
        return True
    base = tuple if issubclass(kind, tuple) else object
    own = {x for x in _HOOKS if class_attribute(kind, x) is not class_attribute(base, x)}
    if base is tuple:
        return "_fields" in vars(kind) and own <= {"__new__", "__getnewargs__"}
    if not slots_of(kind):
        own.discard("__setattr__")  # which sets only slots
    elif _has_the_state_of_a_dataclass(kind):
        own -= {"__setattr__", "__getstate__", "__setstate__"}
    return not own and is_plain_class(kind) and has_plain_fields(kind) and not hosts.is_hosted(kind)


def _has_the_state_of_a_dataclass(kind: type) -> bool:
    """Return whether `dataclass` has written the methods that save and restore all of its slots."""
    methods = (vars(kind).get(name) for name in ("__getstate__", "__setstate__"))
    if kind.__dictoffset__ or any(getattr(x, "__module__", "") != "dataclasses" for x in methods):
        return False
    return {field.name for field in dataclasses.fields(kind)} == {*slots_of(kind)}


def _require_usual(tracer: Tracer, kind: type, own_hook: str) -> None:
    is_usual, source = _is_copied_as_usual(kind, own_hook), tracer.reader.fixed(kind, kind.__name__)
    why = f"{kind.__name__} is {'' if is_usual else 'not '}copied as usual"
    hook = tracer.reader.fixed(own_hook, own_hook)
    tracer.reader.guards.require_answer(_is_copied_as_usual, source, hook, gives=is_usual, why=why)
    if not is_usual:
        raise Unsupported("opaque-call", f"a {kind.__name__} is copied in a way of its own")


def _names_in(thing: object) -> list[str]:
    return [*slots_of(type(thing)), *dict_of(thing)]


def _names(tracer: Tracer, thing: Thing) -> list[str]:
    """Return the names of all the attributes that an object may have, in their order."""
    if isinstance(thing, Instance):
        return [*thing.attributes]
    if isinstance(thing, Record):
        return _names_in_pool(tracer, thing)
    if not isinstance(thing, Outside):
        raise Unsupported("opaque-call", f"a {class_of(thing).__name__} is copied")
    names, why = _names_in(thing.real), f"{thing.source.label} has the same attributes"
    tracer.reader.guards.require_answer(_names_in, thing.source, gives=names, why=why)
    added = [name for owner, name in tracer.reader.stored if owner == id(thing.real)]
    return [*dict.fromkeys([*names, *added])]


def _names_in_pool(tracer: Tracer, record: Record) -> list[str]:
    pool, column = record.pool, tracer.heap.field(record, NAMES)
    column.is_consulted = pool.is_boxed = True  # so a later field has the loops traced again
    texts = [getattr(option, "thing", None) for option in column.options]
    layouts = [text.split(NAMES) for text in texts if text and text is not NULL]
    names = [*dict.fromkeys([*max(layouts, key=len, default=[]), *pool.order])]
    if None in texts or any([x for x in names if x in each] != each for each in layouts):
        raise Unsupported("list", f"{pool.name.kind.__name__}s with other attributes are copied")
    return [*dict.fromkeys([*names, *(name for name in pool.columns if name != NAMES)])]


def _shallow(tracer: Tracer, thing: Thing, own_hook: str) -> Thing:
    kind = real_class(class_of(thing))
    if isinstance(thing, Array):
        return tracer.call(np.copy, (thing,))
    if kind in _WITH_A_METHOD:
        return tracer.memory.note(tracer.call(tracer.call(getattr, (thing, "copy"))))
    _require_usual(tracer, kind, own_hook)
    names = _names(tracer, thing)
    if not all(type(name) is str and name != own_hook for name in names):
        raise Unsupported("attribute", f"a {kind.__name__} has an unusual dict")
    assert is_object(thing)
    parts = {x: own_attribute(tracer, thing, x, class_attribute(kind, x)) for x in names}
    return tracer.memory.note(Instance(kind, {x: y for x, y in parts.items() if y is not NULL}))


@handles(copy.copy)
def copy_(tracer: Tracer, x: Thing) -> Thing:
    if isinstance(x, Either):
        return regions.for_each_alternative(tracer, x, lambda each: {0: copy_(tracer, each)})[0]
    kind = real_class(class_of(x))
    if _is_own_copy(tracer, x) or kind in (tuple, frozenset, slice):
        return x
    if isinstance(x, tuple):
        _require_usual(tracer, kind, "__copy__")
        return x
    if is_object(x) and kind not in _WITH_A_METHOD and hasattr(kind, "__copy__"):
        return tracer.call(special_method(tracer, x, "__copy__"))
    return _shallow(tracer, x, "__copy__")


@handles(copy.deepcopy)
def deepcopy(tracer: Tracer, x: Thing, memo: Thing = None) -> Thing:
    if memo is not None:
        raise Unsupported("call-form", "deepcopy() is given a memo")
    return _DeepCopy(tracer).whole(x)


class _DeepCopy:
    """This traces one call of `deepcopy`."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._heap, self._depth = tracer, tracer.heap, len(tracer.builder.open_graphs)
        # By id, a thing, its copy, and the region that has made that.
        self._copies: dict[Hashable, tuple[Thing, Thing, Graph]] = {}
        self._pools: dict[Pool, int] = {}
        self._rows: Thing = tracer.memory.note({})  # the heap's memo: the row of each member's copy
        # The copies whose parts wait for a loop at the end, since their pool refers to itself.
        self._pending: Thing = tracer.memory.note([])

    def whole(self, thing: Thing) -> Thing:
        tracer, made = self._tracer, self._deep((), thing)
        if isinstance(tracer.reader.force(self._pending), Rows) or self._pending:
            fill = Intrinsic(lambda each: self._fill((each.pool,), each))
            tracer.call_polyfill(polyfills_copies.drain, self._pending, fill)
        return tracer.reader.force(made)

    def _deep(self, path: Path, thing: Thing) -> Thing:
        tracer = self._tracer
        if (thing := tracer.reader.force(thing)) is NULL:
            return thing
        if isinstance(thing, Either):
            return self._of_either(path, thing)
        if _is_own_copy(tracer, thing):
            return thing
        if isinstance(thing, tuple):
            if type(thing) is not tuple:
                _require_usual(tracer, type(thing), "__deepcopy__")
            return map_parts(partial(self._deep, path), thing)  # type: ignore[no-any-return]
        if real_class(class_of(thing)) in (tuple, frozenset):
            return self._of_frozen(path, thing)
        if (reference := self._member(thing)) is not None:
            return self._of_member(path, thing, reference)
        return self._of_own(path, thing)

    def _member(self, thing: Thing) -> Reference | None:
        """Return the reference to a thing if only the running graph knows which one it is."""
        reference = reference_of(thing)
        return None if reference is None or reference.pool.name.is_single else reference

    def _of_either(self, path: Path, either: Either) -> Thing:
        tracer = self._tracer
        alternatives = [*map(tracer.reader.force, either.alternatives)]
        # These are copied on every path, so that the memo has their copies after the branch too.
        own = [each for each in alternatives if not self._has_a_member(each, set())]
        copies = [self._deep(path, each) for each in own]
        if len(own) == len(alternatives):
            is_same = all(a is b for a, b in zip(copies, alternatives, strict=True))
            return either if is_same else Either(either.tag, copies)
        return regions.for_each_alternative(tracer, either, lambda x: {0: self._deep(path, x)})[0]

    def _has_a_member(self, thing: Thing, seen: set[int]) -> bool:
        """Return whether a thing leads into the heap. Its rows are valid only on its own path."""
        if id(thing := self._tracer.reader.settled(thing)) in seen:
            return False
        seen.add(id(thing))
        if self._member(thing) is not None:
            return True
        if isinstance(thing, Rows):
            return not self._has_only_values(thing)
        inner = thing.attributes if isinstance(thing, Instance) else thing
        parts = thing.alternatives if isinstance(thing, Either) else parts_of(inner)
        return any(self._has_a_member(part, seen) for part in parts)

    def _of_frozen(self, path: Path, thing: Thing) -> Thing:
        """Copy a frozenset, or a tuple whose length the data decide."""
        tracer = self._tracer
        if isinstance(thing, frozenset):
            return tracer.evaluate(copy.deepcopy, thing)
        if real_class(class_of(thing)) is frozenset:
            self._require_values_in(thing, "_keys")
            return thing
        if self._has_only_values(lists.for_reading(tracer, thing)):
            return thing
        self._fill(path, items := tracer.call(list, (thing,)))
        return tracer.call(tuple, (items,))

    def _of_own(self, path: Path, thing: Thing) -> Thing:
        """Copy a thing whose identity is known while tracing."""
        tracer, key = self._tracer, self._identity(thing)
        graphs = tracer.builder.open_graphs
        if key not in self._copies and tracer.builder.repeating.isdisjoint(graphs[self._depth :]):
            if isinstance(thing, Array):
                self._require_distinct(thing)
            if isinstance(thing, set):
                self._copies[key] = thing, tracer.evaluate(copy.deepcopy, thing), graphs[-1]
            else:
                made = _shallow(tracer, thing, "__deepcopy__")
                self._copies[key] = thing, made, graphs[-1]
                self._fill(path, made)
        if key not in self._copies or self._copies[key][2] not in graphs:
            raise Unsupported("list", "deepcopy cannot tell which of the parts are shared")
        return tracer.reader.force(self._copies[key][1])

    def _identity(self, thing: Thing) -> Hashable:
        """Return a thing's key in the memo. Outside ones are guarded to be shared as they are."""
        reader = self._tracer.reader
        source, real = getattr(thing, "source", None), getattr(thing, "real", None)
        if isinstance(thing, Array) and source:
            reader.identities.note(real, source)
        if source or reader.source_of(thing):
            reader.identities.changed.add(class_of(thing))
        return thing.pool if isinstance(thing, Rows) else id(real if source else thing)

    def _require_distinct(self, array: Array) -> None:
        for other, _, _ in self._copies.values():
            if not isinstance(other, Array) or other.held.ndim != array.held.ndim:
                continue
            some, others = ({*map(self._identity, [x, *x.aliases])} for x in (array, other))
            is_unknown = array.may_be_outer or other.may_be_outer
            may_be_same = is_unknown or (array.is_shared and other.is_shared) or some & others
            if may_be_same and other.held.dtype == array.held.dtype:
                raise Aliased("deepcopy cannot tell whether two arrays are one")

    def _of_member(self, path: Path, thing: Thing, reference: Reference) -> Thing:
        tracer, heap, pool = self._tracer, self._heap, reference.pool
        if pool.is_read_only:
            raise Unsupported("list", "deepcopy cannot tell which arrays of a list are shared")
        key = reference.row * _MOST_POOLS + self._pools.setdefault(pool, len(self._pools))

        def make() -> Thing:
            made = _shallow(tracer, thing, "__deepcopy__")
            new = heap.reference(made, pool.name.place, [pool.name])
            if new.pool is not pool:
                raise Unsupported("list", f"a copy of a {class_of(thing).__name__} is kept apart")
            tracer.call(dict.__setitem__, (self._rows, key, new.row))
            if pool in path:
                tracer.call(list.append, (self._pending, tracer.reader.force(made)))
            else:
                self._fill((*path, pool), made)
            return new.row

        row = tracer.call_polyfill(polyfills_copies.remembered, self._rows, key, Intrinsic(make))
        return heap.member(pool, lists.index(tracer, row, minimum=0))

    def _fill(self, path: Path, made: Any) -> None:
        """Replace the parts of a shallow copy by their deep copies."""
        tracer, heap, deep = self._tracer, self._heap, partial(self._deep, path)
        made = tracer.reader.force(made)
        if isinstance(made, Either):
            regions.for_each_alternative(tracer, made, lambda x: self._fill(path, x) or {})  # type: ignore[func-returns-value]
        elif issubclass(kind := class_of(made), Restated):
            if issubclass(kind, Table):
                self._require_values_in(made, "_keys")
            if issubclass(kind, DefaultDict):
                self._require_values_in(made, "_factory")
            if issubclass(kind, Dict | Deque):
                name = "_items" if kind is Deque else "_values"
                self._fill(path, tracer.call(getattr, (made, name)))
        elif isinstance(made, Rows):
            if not self._has_only_values(made):
                tracer.call_polyfill(polyfills_copies.replace_items, made, Intrinsic(deep))
        elif isinstance(made, Record):
            for name, column in [*made.pool.columns.items()]:
                old = heap.load(column, made.row) if name != NAMES else NULL
                if (new := deep(old)) is not old:
                    heap.store(column, made.row, new)
        elif not isinstance(made, Array):
            parts: Any = made.attributes if isinstance(made, Instance) else made
            for key in range(len(parts)) if isinstance(parts, list) else [*parts]:
                parts[key] = deep(parts[key])

    def _require_values_in(self, table: Thing, name: str) -> None:
        part = self._tracer.call(getattr, (table, name))
        for each in part.alternatives if isinstance(part, Either) else [part]:
            is_plain = isinstance(each, Rows) and self._has_only_values(each)
            if not is_plain and not _is_own_copy(self._tracer, each):
                raise Unsupported("opaque-call", "deepcopy meets an object as a key or a factory")

    def _has_only_values(self, items: Rows) -> bool:
        """Return whether nothing can change the items, in any of the lists of their pool."""
        columns = [*self._heap.column(items.pool).with_parts()]
        for column in columns:
            column.is_consulted = True
        return all(_is_a_value(option) for column in columns for option in column.options)


def _is_a_value(option: object) -> bool:
    match option:
        case Member(pool):
            return pool == WORDS
        case Coded(table=table):
            return table is None
        case Same(thing):
            return not isinstance(thing, types.ModuleType)
    return not isinstance(option, Copied)
