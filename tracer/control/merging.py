"""A merger carries the tracer's values out of a region, or round a loop.

A `Form` covers everything that one variable may hold there. It turns each such thing into the same
list of graph values, and rebuilds a stand-in from them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import MAPPINGS, items_of
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Size, symbols_in
from pijit.ir.types import FLOAT, INT, Kind, Type, type_of
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import filled
from pijit.tracer.control.carriers import Carrier, alias_tag
from pijit.tracer.state.encoded import Encoded, Encoding
from pijit.tracer.state.kinds import class_of, is_atom, is_sequence, parts_of
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.memory_orders import number_among, one_of
from pijit.tracer.state.rows import contents, holding
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.strides import c_layout
from pijit.tracer.state.trace import Trace
from pijit.tracer.state.values import Array, Either, Instance, Range, Rows, Thing, Unread

State = dict[Hashable, Thing]
Carried = list[Value | None]  # None where the value is never looked at

_TAG = Type(INT, (), Kind.SCALAR)
MOST_ALTERNATIVES = 6


def _type_of(thing: Thing) -> Type | None:
    if isinstance(thing, Array):
        return thing.held.type._replace(equals=None)
    if isinstance(thing, Size):
        return Type(INT, (), Kind.PYTHON)
    return None if type(thing) is int and abs(thing) >= 2**63 else type_of(thing)


def _differ_only_in_lengths(a: Type | None, b: Type | None) -> bool:
    return bool(a and b and (a.dtype, a.kind, len(a.shape)) == (b.dtype, b.kind, len(b.shape)))


def _is_same(a: Thing, b: Thing) -> bool:
    is_comparable = type(a) is type(b) and (is_atom(a) or isinstance(a, Size))
    return a is b or (is_comparable and a == b and repr(a) == repr(b))


@dataclass(eq=False)
class _Kept:
    """This option of a form is one object that already existed before the region."""

    thing: Thing


@dataclass(eq=False)
class _Items:
    """This option of a form is a sequence, dict or instance that the region makes."""

    outline: tuple[Any, ...]  # its class, and then its keys or positions
    forms: list[Form]


@dataclass(eq=False)
class _Listed:
    """This option of a form is a list of numbers that the region makes, kept in a buffer."""

    item: Type
    carrier: Carrier


_Option = _Kept | Carrier | _Items | _Listed


def _outline(thing: Thing) -> tuple[Any, ...] | None:
    if isinstance(thing, Encoded):
        return thing.encoding, *range(len(thing.parts))
    if isinstance(thing, Instance):
        return thing.kind, *thing.attributes
    if type(thing) in MAPPINGS and isinstance(thing, dict):
        return type(thing), *thing
    return (type(thing), *range(len(thing))) if is_sequence(thing) else None


def _parts(thing: Thing) -> list[Thing]:
    if isinstance(thing, Encoded):
        return list(thing.parts)
    return items_of(thing.attributes if isinstance(thing, Instance) else thing)


def _is_immutable(thing: Thing) -> bool:
    return isinstance(thing, tuple) or (isinstance(thing, Encoded) and thing.encoding.is_value)


def _assembled(outline: tuple[Any, ...], parts: list[Thing]) -> Thing:
    kind, *keys = outline
    if isinstance(kind, Encoding):
        return Encoded(kind, tuple(parts))
    if issubclass(kind, list | tuple):
        return parts if kind is list else tuple.__new__(kind, parts)
    named = dict(zip(keys, parts, strict=True))
    return kind(named) if kind in MAPPINGS else Instance(kind, named)


class Merger:
    """A merger holds the forms of a region's variables. It is made outside that region."""

    def __init__(self, trace: Trace) -> None:
        self.memory, self.has_widened = trace.memory, False
        self._keeps_aliases = Cure.KEEP_ALIASES in trace.strategy.cures
        self.outside = list(current().open_graphs)
        self.owners: dict[int, Form | Carrier] = {}  # what first held each array or list
        self.forms: dict[Hashable, Form] = {}

    def admit(self, state: State) -> None:
        self.owners = {}
        for key, thing in state.items():
            self.forms.setdefault(key, Form(self)).admit(thing)

    def settled(self, thing: Thing) -> Thing:
        """Return a list's `Rows` if the list has moved into a buffer, and else the thing itself."""
        return self.memory.reader.force(thing) if type(thing) is list else thing

    def is_outside(self, thing: Thing) -> bool:
        thing = self.settled(thing)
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
            forms += [part for o in form.options if isinstance(o, _Items) for part in o.forms]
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
        forms = self._all_forms()
        return all(_is_value(o, len(form.options) == 1) for form in forms for o in form.options)


class Form:
    def __init__(self, merger: Merger) -> None:
        self._merger = merger
        self.options: list[_Option] = []

    def _find(self, thing: Thing) -> int | None:
        for number, option in enumerate(self.options):
            match option:
                case _Kept(kept) if _is_same(self._merger.settled(kept), thing):
                    return number
                case _Listed(item) if isinstance(thing, Rows) and thing.item == item:
                    if not self._merger.is_outside(thing):
                        return number
                case Carrier(type_) if _differ_only_in_lengths(type_, _type_of(thing)):
                    if not self._merger.stays_itself(thing):
                        return number
                case _Items(outline) if _outline(thing) == outline:
                    if _is_immutable(thing) or not self._merger.is_outside(thing):
                        return number
        return None

    def admit(self, thing: Thing) -> None:
        thing = self._merger.memory.reader.force(thing) if self._needs_reading(thing) else thing
        if isinstance(thing, Either):
            for alternative in thing.alternatives:
                self.admit(alternative)
            return
        number = self._find(thing := self._merger.settled(thing))
        if number is None:
            is_new = not self.options
            number = self._widen(thing)
            # A new variable that only names an outer thing adds nothing to what is carried.
            self._merger.has_widened |= not (is_new and isinstance(self.options[0], _Kept))
        match self.options[number]:
            case Carrier() as option if option.type.kind is Kind.ARRAY:
                assert isinstance(thing, Array)
                self._admit_array(option, thing)
            case _Listed():
                self._claim(thing)
            case _Items(_, forms):
                self._claim(thing)
                for form, item in zip(forms, _parts(thing), strict=True):
                    form.admit(item)

    def widen_like(self, earlier: Form) -> None:
        """Widen this form to cover the numbers and arrays of the same form in an earlier trace."""
        for option in earlier.options:
            if isinstance(option, Carrier):
                for example in self._examples(option):
                    self.admit(example)
            for own in self.options:
                match own, option:
                    case _Items(outline, forms), _Items() if outline == option.outline:
                        for form, other in zip(forms, option.forms, strict=True):
                            form.widen_like(other)

    def _examples(self, option: Carrier) -> Iterator[Array]:
        """Yield sample arrays like those that `option` carried in an earlier trace of a loop."""
        types = map(_sole_type, self.options)
        similar = (each for each in types if each and _differ_only_in_lengths(each, option.type))
        type_ = next(similar, option.type)
        if all(map(self._merger.is_outside, type_.shape)):
            shape = tuple(n + (axis in option.varying) for axis, n in enumerate(type_.shape))
            for layout in option.layouts or [c_layout(0)]:
                example = Array(Value(type_._replace(shape=shape)), birthplace=Graph("example"))
                example.layout = one_of([layout], None)
                example.is_shared, example.may_be_outer = option.is_shared, option.may_be_outer
                yield example

    def _claim(self, thing: Thing) -> None:
        owners = self._merger.owners
        if not _is_immutable(thing) and owners.setdefault(id(thing), self) is not self:
            raise Unsupported("merge", "an object that is made in a branch or loop has two names")

    def _needs_reading(self, thing: Thing) -> bool:
        """Return whether this form holds anything but the thing, which must then be read."""
        return any(not isinstance(o, _Kept) or o.thing is not thing for o in self.options)

    def _widen(self, thing: Thing) -> int:
        reader, type_ = self._merger.memory.reader, _type_of(thing)
        earlier = [o.thing for o in self.options if isinstance(o, _Kept)]
        if any(reader.force(each) is not each for each in earlier):
            self.options = [o for o in self.options if not isinstance(o, _Kept)]
            for each in earlier:
                self.admit(reader.force(each))
            found = self._find(thing)
            return self._widen(thing) if found is None else found
        for number, option in enumerate(self.options):
            kept = _type_of(option.thing) if isinstance(option, _Kept) else None
            if kept and isinstance(option, _Kept) and _differ_only_in_lengths(kept, type_):
                if self._merger.stays_itself(option.thing):
                    continue
                self.options[number] = Carrier(kept)
                self.admit(option.thing)
                return number
        if len(self.options) == MOST_ALTERNATIVES:
            raise Unsupported("merge", "a variable changes its type too often")
        self.options.append(self._new_option(thing, type_))
        return len(self.options) - 1

    def _new_option(self, thing: Thing, type_: Type | None) -> _Option:
        merger = self._merger
        if merger.is_outside(thing) and not (_is_immutable(thing) or isinstance(thing, slice)):
            return _Kept(thing)
        if type_:
            return Carrier(type_)
        if isinstance(thing, Rows) and thing.item.kind is not Kind.ARRAY:
            with current().back_in(merger.outside[-1]):
                elements = buffers.rows(dtype=thing.item.dtype, shape=())
            vector = Type(thing.item.dtype, (0,))
            return _Listed(thing.item, Carrier(vector, varying=[0], elements=elements))
        if outline := _outline(thing):
            return _Items(outline, [Form(merger) for _ in outline[1:]])
        if isinstance(thing, slice) and all(map(merger.is_outside, parts_of(thing))):
            return _Kept(thing)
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
            _include(option.aliases, array)
        elif merger.is_outside(owner):
            _include(option.bases, owner)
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
                    _include(option.bases, base)
                else:
                    option.is_shared = True
        merger.has_widened |= before != option.extent()

    def types(self) -> list[Type]:
        tag = [_TAG] if len(self.options) > 1 else []
        return [*tag, *(type_ for option in self.options for type_ in _types(option))]

    def flatten(self, thing: Thing, is_chosen: Value | None = None) -> Carried:
        thing = self._merger.memory.reader.force(thing) if self._needs_reading(thing) else thing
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
        if isinstance(thing, Either) or (self._needs_reading(thing) and isinstance(thing, Unread)):
            return self.flatten(thing, is_chosen)
        found = self._find(thing := self._merger.settled(thing))
        carried: Carried = [current().literal(found, INT)] if len(self.options) > 1 else []
        for number, option in enumerate(self.options):
            if _can_hold(option, thing):  # so that most uses can ignore the tag
                dtype = _types(option)[0].dtype
                is_held = shared is not None and shared.dtype == dtype
                carried.append(shared if is_held else current().literal(thing, dtype))
            elif number == found:
                carried += self._carried_by(option, thing, is_chosen)
            else:
                carried += [None] * len(_types(option))
        return carried

    def _carried_by(self, option: _Option, thing: Thing, is_chosen: Value | None) -> Carried:
        if isinstance(option, _Items):
            pairs = zip(option.forms, _parts(thing), strict=True)
            return [value for form, item in pairs for value in form.flatten(item, is_chosen)]
        if isinstance(option, _Kept):
            return []
        if isinstance(option, _Listed):
            assert isinstance(thing, Rows)
            return [*option.carrier.send(contents(thing), is_chosen)]
        value = self._merger.memory.value_of(thing)
        if not isinstance(thing, Array):
            return [value]
        tags = [alias_tag(option, thing)] if option.aliases else []
        if option.has_layout_tag:
            tags.append(number_among(self._merger.memory.orders.of(thing), option.layouts))
        return [*option.send(value, is_chosen), *tags]

    def rebuild(self, values: Iterator[Value]) -> Thing:
        tag = next(values) if len(self.options) > 1 else None
        things = [self._rebuilt(option, values) for option in self.options]
        if tag is None:
            return things[0]
        pairs = zip(self.options, things, strict=True)
        varying = [(option, thing) for option, thing in pairs if not _is_constant(thing)]
        is_number = len(varying) == 1 and all(
            _can_hold(varying[0][0], each) for each in things if _is_constant(each)
        )
        number = varying[0][1] if is_number else None
        return Either(tag, things, number.held if isinstance(number, Array) else None)

    def _rebuilt(self, option: _Option, values: Iterator[Value]) -> Thing:
        memory = self._merger.memory
        if isinstance(option, _Kept):
            return option.thing
        if isinstance(option, _Listed):
            return memory.note(holding(option.item, option.carrier.receive(values)))
        if isinstance(option, _Items):
            items = [form.rebuild(values) for form in option.forms]
            return memory.note(_assembled(option.outline, items))
        array = Array(option.receive(values), held_since=memory.now())
        array.aliases, array.bases = list(option.aliases), list(option.bases)
        array.alias_tag = next(values) if option.aliases else None
        if option.layouts:
            array.layout = one_of(option.layouts, next(values) if option.has_layout_tag else None)
        array.is_shared, array.may_be_outer = option.is_shared, option.may_be_outer
        return array


def _is_value(option: _Option, is_alone: bool) -> bool:
    if isinstance(option, _Kept):
        return is_alone or is_atom(option.thing) or isinstance(option.thing, Array | Size)
    if isinstance(option, _Items) and isinstance(option.outline[0], Encoding):
        return option.outline[0].is_value
    is_tuple = isinstance(option, _Items) and issubclass(option.outline[0], tuple)
    return is_tuple or isinstance(option, Carrier)


def _include(arrays: list[Array], array: Array) -> None:
    if not any(each is array for each in arrays):
        arrays.append(array)


def _sole_type(option: _Option) -> Type | None:
    if isinstance(option, _Kept):
        return _type_of(option.thing)
    return option.type if isinstance(option, Carrier) else None


def _types(option: _Option) -> list[Type]:
    if isinstance(option, _Listed):
        return _types(option.carrier)
    if isinstance(option, Carrier):
        own = [_TAG] * len(option.varying) or [option.type]
        return own + [_TAG] * (bool(option.aliases) + option.has_layout_tag)
    return [t for form in option.forms for t in form.types()] if isinstance(option, _Items) else []


def _can_hold(option: _Option, thing: Thing) -> bool:
    """Return whether the option is a number of a dtype that can hold this constant."""
    if not isinstance(option, Carrier) or option.type.kind is Kind.ARRAY:
        return False
    fitting = (FLOAT, INT) if type(thing) is int else (FLOAT,)
    return _is_constant(thing) and option.type.dtype in fitting


def _is_constant(thing: Thing) -> bool:
    return type(thing) is float or (type(thing) is int and abs(thing) < 2**53)


def _chosen(condition: Value, a: Value | None, b: Value | None) -> Value | None:
    return a if b is None or a is b else b if a is None else el.where(condition, a, b)
