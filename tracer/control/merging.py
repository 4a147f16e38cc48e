"""A merger carries the tracer's values out of a region, or round a loop.

A `Form` covers everything that one variable may hold there. It turns each such thing into the same
list of graph values, and rebuilds a stand-in from them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Size, symbols_in
from pijit.ir.types import INT, Kind, Type
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.control.carriers import Carrier, alias_tag, include
from pijit.tracer.control.options import (
    TAG,
    Items,
    Kept,
    Listed,
    Option,
    Referred,
    assembled,
    bearers,
    can_hold,
    carried_type,
    common_number,
    constants_in,
    differ_only_in_lengths,
    is_foreign,
    is_immutable,
    is_same,
    is_value,
    outline_of,
    parts_in,
    sole_type,
    twin_of,
    types_of,
)
from pijit.tracer.heap.cells import reference_of
from pijit.tracer.state.kinds import class_of, parts_of
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.memory_orders import number_among, one_of
from pijit.tracer.state.pool_names import PoolName, has_plain_fields
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.strides import c_layout
from pijit.tracer.state.values import (
    Array,
    Either,
    Instance,
    Outside,
    Range,
    Reference,
    Rows,
    Thing,
    Unread,
)
from pijit.tracer.trace import Trace

State = dict[Hashable, Thing]
Carried = list[Value | None]  # None where the value is never looked at

MOST_ALTERNATIVES = 6
MOST_OF_A_CLASS = 3  # objects or lists that are options of their own, before the heap takes them


class Merger:
    """A merger holds the forms of a region's variables. It is made outside that region."""

    def __init__(self, trace: Trace, by_reference: bool = False) -> None:
        """Begin with no forms. `by_reference` has the heap take each object that is carried."""
        self.memory, self.heap, self.by_reference = trace.memory, trace.heap, by_reference
        self.has_widened = False
        self.has_pooled = False  # something has moved, so what was admitted may no longer fit
        self._keeps_aliases = Cure.KEEP_ALIASES in trace.strategy.cures
        self.has_twins = not trace.reader.boxed_inputs  # a float beside a Tensor stays plain
        self.outside = list(current().open_graphs)
        self.owners: dict[int, Form | Carrier] = {}  # what first held each array or list
        self.forms: dict[Hashable, Form] = {}

    def admit(self, state: State) -> None:
        moves, count = self.memory.reader.moved, -1
        while count < len(moves):
            self.owners, count = {}, len(moves)
            for key, thing in state.items():
                self.forms.setdefault(key, Form(self)).admit(thing)
            self.has_pooled |= count < len(moves)
        if self.has_twins and self.memory.reader.boxed_inputs:
            self.has_twins, self.has_widened = False, True

    def settled(self, thing: Thing) -> Thing:
        return self.memory.reader.settled(thing)

    def is_outside(self, thing: Any) -> bool:
        thing = self.settled(thing)
        if isinstance(thing, Reference) and not thing.pool.name.is_single:
            return self.is_outside(thing.row)
        if isinstance(thing, Range):
            return all(map(self.is_outside, (thing.start, thing.stop, thing.step)))
        if isinstance(thing, Size):
            return current().are_bound_in(symbols_in(thing), self.outside)
        return self.memory.birthplace(thing) in (None, *self.outside)

    def stays_itself(self, thing: Thing) -> bool:
        """Return whether the thing is an outer array whose identity a merge must keep."""
        is_array = self._keeps_aliases and class_of(thing) is np.ndarray
        return is_array and self.is_outside(thing)

    def types(self) -> list[Type]:
        return [type_ for form in self.forms.values() for type_ in form.types()]

    def flatten(self, state: State, unset: list[Value] | None = None) -> list[Value]:
        """Return the values that carry a state. Unused ones come from `unset`, or are zero."""
        carried: Carried = []
        for key, form in self.forms.items():
            carried += form.flatten(state[key]) if key in state else [None] * len(form.types())
        defaults = unset or [filled(0, type_.dtype, type_.shape) for type_ in self.types()]
        pairs = zip(carried, defaults, strict=True)
        return [default if value is None else value for value, default in pairs]

    def rebuild(self, values: list[Value] | tuple[Value, ...]) -> State:
        remaining = iter(values)
        return {key: form.rebuild(remaining) for key, form in self.forms.items()}

    def _all_forms(self) -> list[Form]:
        forms = list(self.forms.values())
        for form in forms:  # which grows meanwhile
            forms += [part for o in form.options if isinstance(o, Items) for part in o.forms]
        return forms

    def _computed(self) -> list[Carrier]:
        return [o for form in self._all_forms() for o in form.options if isinstance(o, Carrier)]

    def outer_arrays(self) -> list[Array]:
        """Return the arrays that a carried one may share memory with."""
        return [array for option in self._computed() for array in option.aliases + option.bases]

    def has_shared_arrays(self) -> bool:
        return any(option.is_shared for option in self._computed())

    def pass_by_value(self) -> bool:
        """Forbid writes to the arrays that leave the region, since their originals live on too.

        Return False if that is not enough, since other changeable objects are carried too.
        """
        for option in self._computed():
            option.is_shared = option.type.kind is Kind.ARRAY
        return all(is_value(option) for form in self._all_forms() for option in form.options)


class Form:
    def __init__(self, merger: Merger) -> None:
        self._merger = merger
        self.options: list[Option] = []

    def _find(self, thing: Thing) -> int | None:
        for number, option in enumerate(self.options):
            match option:
                case Kept(kept) if is_same(self._merger.settled(kept), thing):
                    return number
                case Listed(carrier) if _is_own_list(self._merger, thing):
                    if class_of(thing) is carrier.name.kind:
                        return number
                case Referred(pool) if (
                    found := reference_of(thing)
                ) is not None and found.pool is pool:
                    return number
                case Carrier(type_) if differ_only_in_lengths(type_, carried_type(thing)):
                    if not self._merger.stays_itself(thing):
                        return number
                case Items(outline) if outline_of(thing) == outline:
                    if is_immutable(thing) or not self._merger.is_outside(thing):
                        return number
        return None

    def admit(self, thing: Thing) -> None:
        thing = self._read_if_need_be(thing)
        if isinstance(thing, Either):
            for alternative in thing.alternatives:
                self.admit(alternative)
            return
        number = self._find(thing := self._in_the_heap_if_due(self._merger.settled(thing)))
        if number is None:
            is_new = not self.options
            number = self._widen(thing)
            # A new variable that only names an outer thing adds nothing to what is carried.
            self._merger.has_widened |= not (is_new and isinstance(self.options[0], Kept))
        match self.options[number]:
            case Carrier() as option if option.type.kind is Kind.ARRAY:
                assert isinstance(thing, Array)
                self._admit_array(option, thing)
            case Listed(carrier) if self._claim(thing):
                assert isinstance(thing, Rows)
                heap = self._merger.heap
                heap.widen_like(heap.column(thing.pool), heap.column(carrier))
            case Items(_, forms) if self._claim(thing):
                for form, item in zip(forms, parts_in(thing), strict=True):
                    form.admit(item)

    def _in_the_heap_if_due(self, thing: Thing) -> Thing:
        """Move an object or a list if that lets one option cover it and its kin in this form."""
        merger, kind = self._merger, class_of(thing)
        is_object = isinstance(thing, Instance | Outside) and _can_be_pooled(kind)
        is_inner = isinstance(thing, list | dict | set | Rows) and not merger.is_outside(thing)
        if not (is_object or is_inner) or (
            reference_of(thing) is not None and not _is_own_list(merger, thing)
        ):
            return thing
        kin = [each for each in self.options if _class_in(merger, each) is kind]
        homes = [each.pool.name for each in kin if isinstance(each, Referred)]
        is_crowded = len(kin) >= MOST_OF_A_CLASS and self._find(thing) is None
        is_lone = merger.is_outside(thing) and (not kin or self._find(thing) is not None)
        if (
            homes
            or isinstance(thing, set)
            or (merger.by_reference and not is_lone)
            or (is_crowded and kind is not list)
        ):
            return self._pooled(thing, homes)
        if kind is list and (is_crowded or any(isinstance(each, Listed) for each in kin)):
            return merger.heap.as_rows(thing)
        return thing

    def _pooled(self, thing: Thing, homes: Sequence[PoolName] = ()) -> Thing:
        heap = self._merger.heap
        reference = heap.reference(thing, heap.place(), homes)
        return heap.member(reference.pool, reference.row)

    def widen_like(self, earlier: Form, successors: dict[int, Array]) -> None:
        """Widen this form to cover the numbers, arrays and constants of an earlier trace's.

        `successors` maps the ids of that trace's outer arrays to those that now have their names.
        """
        for option in earlier.options:
            if isinstance(option, Carrier):
                aliases = [successors[id(x)] for x in option.aliases if id(x) in successors]
                for example in (*self._examples(option), *aliases):
                    self.admit(example)
            elif len(earlier.options) > 1 or (isinstance(option, Items) and not self.options):
                # A lone constant is left out, as it may now be a variable of an outer loop.
                for constant in constants_in(option):
                    self.admit(constant)
            for own in self.options:
                match own, option:
                    case Items(outline, forms), Items() if outline == option.outline:
                        for form, other in zip(forms, option.forms, strict=True):
                            form.widen_like(other, successors)

    def _examples(self, option: Carrier) -> Iterator[Array]:
        """Yield sample arrays like those that `option` carried in an earlier trace of a loop."""
        types = map(sole_type, self.options)
        similar = (each for each in types if each and differ_only_in_lengths(each, option.type))
        type_ = next(similar, option.type)
        if all(map(self._merger.is_outside, type_.shape)):
            shape = tuple(n + (axis in option.varying) for axis, n in enumerate(type_.shape))
            for layout in option.layouts or [c_layout(0)]:
                example = Array(Value(type_._replace(shape=shape)), birthplace=Graph("example"))
                example.layout = one_of([layout], None)
                example.is_shared, example.may_be_outer = option.is_shared, option.may_be_outer
                yield example

    def _claim(self, thing: Thing) -> bool:
        """Return whether this form alone has the thing. One with two names moves into the heap."""
        if is_immutable(thing) or self._merger.owners.setdefault(id(thing), self) is self:
            return True
        self._pooled(thing)
        return False

    def _read_if_need_be(self, thing: Thing) -> Thing:
        """Read an outside value, unless this form holds nothing else or it has no stand-in."""
        is_alone = all(isinstance(o, Kept) and o.thing is thing for o in self.options)
        return thing if is_alone or is_foreign(thing) else self._merger.memory.reader.force(thing)

    def _widen(self, thing: Thing) -> int:
        reader, type_ = self._merger.memory.reader, carried_type(thing)
        earlier = [o.thing for o in self.options if isinstance(o, Kept)]
        if any(type(each) is Unread and not is_foreign(each) for each in earlier):
            self.options = [o for o in self.options if not isinstance(o, Kept)]
            for each in earlier:
                self.admit(each if is_foreign(each) else reader.force(each))
            found = self._find(thing)
            return self._widen(thing) if found is None else found
        if new := self._covering_option(thing):
            return self._add_in_place_of_kin(new, class_of(thing))
        for number, option in enumerate(self.options):
            kept = carried_type(option.thing) if isinstance(option, Kept) else None
            if kept and isinstance(option, Kept) and differ_only_in_lengths(kept, type_):
                if self._merger.stays_itself(option.thing):
                    continue
                self.options[number] = Carrier(kept)
                self.admit(option.thing)
                return number
        if len(self.options) == MOST_ALTERNATIVES:
            raise Unsupported("merge", "a variable changes its type too often")
        self.options.append(self._new_option(thing, type_))
        return len(self.options) - 1

    def _covering_option(self, thing: Thing) -> Referred | Listed | None:
        """Return the option for a thing in the heap, unless the form can simply keep the thing."""
        merger, reference = self._merger, reference_of(thing)
        if reference is None:
            return None
        if not reference.pool.name.is_single:
            has_kin = any(_class_in(merger, each) is class_of(thing) for each in self.options)
            return Referred(reference.pool) if has_kin or not merger.is_outside(thing) else None
        if merger.is_outside(thing):
            return None
        with current().back_in(merger.outside[-1]):
            return Listed(merger.heap.new_list(class_of(thing)).pool)

    def _add_in_place_of_kin(self, new: Referred | Listed, kind: type) -> int:
        """Add an option, and drop the others for things that it will cover."""
        merger, kept = self._merger, []
        for option in self.options:
            if _class_in(merger, option) is not kind or isinstance(option, Carrier | Referred):
                kept.append(option)
            elif isinstance(option, Kept):
                thing = merger.settled(option.thing)
                found = reference_of(thing)
                is_covered = isinstance(new, Referred) and (
                    found.pool is new.pool
                    if found is not None
                    else isinstance(thing, Instance | Outside)
                )
                kept += [] if is_covered else [option]
            elif kind is tuple and isinstance(option, Items):
                kept.append(option)
        merger.has_pooled |= len(kept) < len(self.options)
        self.options = [*kept, new]
        return len(kept)

    def _new_option(self, thing: Thing, type_: Type | None) -> Option:
        merger = self._merger
        if merger.is_outside(thing) and not (is_immutable(thing) or isinstance(thing, slice)):
            return Kept(thing)
        if type_:
            return Carrier(type_)
        if outline := outline_of(thing):
            return Items(outline, [Form(merger) for _ in outline[1:]])
        if isinstance(thing, slice) and all(map(merger.is_outside, parts_of(thing))):
            return Kept(thing)
        what = class_of(thing).__name__
        raise Unsupported("merge", f"a {what} that is made in a branch or loop is used after it")

    def _admit_array(self, option: Carrier, array: Array) -> None:
        merger, owner = self._merger, owner_of(array)
        before, choice = option.extent(), merger.memory.orders.of(array)
        option.layouts = list(dict.fromkeys([*option.layouts, *choice.table.values()]))
        option.is_layout_unknown |= any(tag is None for tag in choice.tags)
        for axis, (dim, usual) in enumerate(zip(array.held.shape, option.type.shape, strict=True)):
            if axis not in option.varying and (dim != usual or not merger.is_outside(dim)):
                option.varying.append(axis)
        if option.varying and option.elements is None:
            with current().back_in(merger.outside[-1]):
                option.elements = buffers.rows(dtype=option.type.dtype, shape=())
        if merger.is_outside(array):
            include(option.aliases, array)
        elif merger.is_outside(owner):
            include(option.bases, owner)
        else:
            other = merger.owners.setdefault(id(owner), option)
            if other is not option and isinstance(other, Carrier):
                other.is_shared = option.is_shared = True
            option.is_shared |= owner.is_shared
            option.may_be_outer |= owner.may_be_outer
            for alias in owner.aliases if array is owner else ():
                self._admit_array(option, alias)
            for base in owner.bases + ([] if array is owner else owner.aliases):
                if merger.is_outside(base):
                    include(option.bases, base)
                else:
                    option.is_shared = True
        merger.has_widened |= before != option.extent()

    def _bearers(self) -> dict[Option, Option]:
        return bearers(self.options) if self._merger.has_twins else {x: x for x in self.options}

    def types(self) -> list[Type]:
        tag = [TAG] if len(self.options) > 1 else []
        return [
            *tag,
            *(x for each in dict.fromkeys(self._bearers().values()) for x in types_of(each)),
        ]

    def flatten(self, thing: Thing, is_chosen: Value | None = None) -> Carried:
        thing = self._read_if_need_be(thing)
        if isinstance(thing, Either):
            carried: Carried = []
            for number, each in enumerate(thing.alternatives):
                is_it = el.equal(thing.tag, number)
                is_due = is_it if is_chosen is None else is_it & is_chosen
                own = self._flatten_one(each, thing.number, is_due)
                pairs = zip(own, carried or own, strict=True)
                carried = [_chosen(is_it, *pair) for pair in pairs]
            return carried
        return self._flatten_one(thing, None, is_chosen)

    def _flatten_one(self, thing: Thing, shared: Value | None, is_chosen: Value | None) -> Carried:
        if isinstance(thing := self._read_if_need_be(thing), Either):
            return self.flatten(thing, is_chosen)
        found = self._find(thing := self._in_the_heap_if_due(self._merger.settled(thing)))
        carried: Carried = [current().literal(found, INT)] if len(self.options) > 1 else []
        borne_by = self._bearers()
        for option in dict.fromkeys(borne_by.values()):
            if can_hold(option, thing):  # so that most uses can ignore the tag
                dtype = types_of(option)[0].dtype
                is_held = shared is not None and shared.dtype == dtype
                carried.append(shared if is_held else current().literal(thing, dtype))
            elif found is not None and option is borne_by[self.options[found]]:
                carried += self._carried_by(option, thing, is_chosen)
            else:
                carried += [None] * len(types_of(option))
        return carried

    def _carried_by(self, option: Option, thing: Thing, is_chosen: Value | None) -> Carried:
        if isinstance(option, Items):
            pairs = zip(option.forms, parts_in(thing), strict=True)
            return [value for form, item in pairs for value in form.flatten(item, is_chosen)]
        if isinstance(option, Kept):
            return []
        if isinstance(option, Listed):
            assert isinstance(thing, Rows)
            heap, length = self._merger.heap, thing.pool.table.length()
            count = (
                length
                if is_chosen is None
                else as_size(el.where(is_chosen, size_value(length), 0), 0)
            )
            option.carrier.table.make_room(length)  # its length may be passed on in any case
            heap.copy(
                heap.column(thing.pool),
                slice(0, count, 1),
                heap.column(option.carrier),
                0,
                is_last_use=True,
            )
            return [size_value(length)]
        if isinstance(option, Referred):
            reference = reference_of(thing)
            assert reference is not None
            return [size_value(reference.row)]
        value = self._merger.memory.value_of(thing)
        if not isinstance(thing, Array):
            return [value]
        tags = [alias_tag(option, thing)] if option.aliases else []
        if option.has_layout_tag:
            tags.append(number_among(self._merger.memory.orders.of(thing), option.layouts))
        return [*option.send(value, is_chosen), *tags]

    def rebuild(self, values: Iterator[Value]) -> Thing:
        tag = next(values) if len(self.options) > 1 else None
        borne_by = self._bearers()
        own = {each: self._rebuilt(each, values) for each in dict.fromkeys(borne_by.values())}
        things = [own[x] if x is by else twin_of(own[by], x) for x, by in borne_by.items()]
        return things[0] if tag is None else Either(tag, things, common_number(own))

    def _rebuilt(self, option: Option, values: Iterator[Value]) -> Thing:
        memory = self._merger.memory
        if isinstance(option, Kept):
            return option.thing
        if isinstance(option, Listed):
            heap, count = self._merger.heap, as_size(next(values), minimum=0)
            rows = heap.new_list(option.carrier.name.kind)
            return heap.filled_from(rows, option.carrier, slice(0, count, 1), is_last_use=True)
        if isinstance(option, Referred):
            return self._merger.heap.member(option.pool, as_size(next(values), minimum=0))
        if isinstance(option, Items):
            items = [form.rebuild(values) for form in option.forms]
            return memory.note(assembled(option.outline, items))
        array = Array(option.receive(values), held_since=memory.now())
        array.aliases, array.bases = list(option.aliases), list(option.bases)
        array.alias_tag = next(values) if option.aliases else None
        if option.layouts:
            array.layout = one_of(option.layouts, next(values) if option.has_layout_tag else None)
        array.is_shared, array.may_be_outer = option.is_shared, option.may_be_outer
        return array


def _is_own_list(merger: Merger, thing: Thing) -> bool:
    return isinstance(thing, Rows) and thing.pool.name.is_single and not merger.is_outside(thing)


def _can_be_pooled(kind: type) -> bool:
    return kind is not object and has_plain_fields(kind)


def _class_in(merger: Merger, option: Option) -> type:
    match option:
        case Kept(thing):
            return class_of(merger.settled(thing))
        case Items(outline):
            kind: type = outline[0]
            return kind
        case Listed(pool) | Referred(pool):
            return pool.name.kind
    return option.type.python_class


def _chosen(condition: Value, a: Value | None, b: Value | None) -> Value | None:
    return a if b is None or a is b else b if a is None else el.where(condition, a, b)
