"""An option is one kind of thing that a variable may hold after a branch or round a loop."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support.trees import MAPPINGS, items_of
from pijit.ir.graph import Value
from pijit.ir.sizes import Size
from pijit.ir.types import BOOL, FLOAT, INT, Kind, Type, type_of
from pijit.ops.numpy.operands import with_kind
from pijit.tracer.control.carriers import Carrier
from pijit.tracer.state.encoded import Encoded, Encoding
from pijit.tracer.state.kinds import is_atom, is_sequence
from pijit.tracer.state.pools import Pool
from pijit.tracer.state.values import (
    Array,
    Instance,
    Reference,
    Sparse,
    Thing,
    Unread,
)

TAG = Type(INT, (), Kind.SCALAR)


def carried_type(thing: Thing) -> Type | None:
    if isinstance(thing, Array):
        return None if thing.reference is not None else thing.held.type._replace(equals=None)
    if isinstance(thing, Size):
        return Type(INT, (), Kind.PYTHON)
    return None if type(thing) is int and abs(thing) >= 2**63 else type_of(thing)


def differ_only_in_lengths(a: Type | None, b: Type | None) -> bool:
    return bool(a and b and (a.dtype, a.kind, len(a.shape)) == (b.dtype, b.kind, len(b.shape)))


def is_foreign(thing: Thing) -> bool:
    """Return whether it is an outside array that no graph can hold, as a placeholder may be."""
    return type(thing) is Unread and type(thing.real) is np.ndarray and not type_of(thing.real)


def is_same(a: Thing, b: Thing) -> bool:
    if isinstance(a, Reference) and isinstance(b, Reference):
        return a.pool is b.pool and a.row == b.row
    is_comparable = type(a) is type(b) and (is_atom(a) or isinstance(a, Size))
    return a is b or (is_comparable and a == b and repr(a) == repr(b))


@dataclass(eq=False)
class Kept:
    """This option of a form is one object that already existed before the region."""

    thing: Thing


@dataclass(eq=False)
class Items:
    """This option of a form is a sequence, dict or instance that the region makes."""

    outline: tuple[Any, ...]  # its class, and then its keys or positions
    forms: list[Any]  # of each part


@dataclass(eq=False)
class Listed:
    """This option of a form is a list that the region makes, whose items travel by `carrier`."""

    carrier: Pool


@dataclass(eq=False)
class Referred:
    """This option of a form is any member of a pool."""

    pool: Pool


Option = Kept | Carrier | Items | Listed | Referred


def outline_of(thing: Thing) -> tuple[Any, ...] | None:
    if isinstance(thing, Encoded):
        return thing.encoding, *range(len(thing.parts))
    if isinstance(thing, Sparse):
        return thing.stands_for, Sparse, *range(1, len(thing.parts))
    if isinstance(thing, Instance):
        return thing.kind, *thing.attributes
    if type(thing) in MAPPINGS and isinstance(thing, dict):
        return type(thing), *thing
    return (type(thing), *range(len(thing))) if is_sequence(thing) else None


def parts_in(thing: Thing) -> list[Thing]:
    if isinstance(thing, Encoded | Sparse):
        return list(thing.parts)
    return items_of(thing.attributes if isinstance(thing, Instance) else thing)


def is_immutable(thing: Thing) -> bool:
    return isinstance(thing, tuple) or (isinstance(thing, Encoded) and thing.encoding.is_value)


def assembled(outline: tuple[Any, ...], parts: list[Thing]) -> Thing:
    kind, *keys = outline
    if isinstance(kind, Encoding):
        return Encoded(kind, tuple(parts))
    if keys[:1] == [Sparse] and kind not in MAPPINGS:
        return Sparse(kind, tuple(parts))
    if issubclass(kind, list | tuple):
        return parts if kind is list else tuple.__new__(kind, parts)
    named = dict(zip(keys, parts, strict=True))
    return kind(named) if kind in MAPPINGS else Instance(kind, named)


def is_value(option: Option) -> bool:
    if isinstance(option, Items) and isinstance(option.outline[0], Encoding):
        return option.outline[0].is_value
    is_tuple = isinstance(option, Items) and issubclass(option.outline[0], tuple)
    return is_tuple or isinstance(option, Carrier | Kept | Referred)


def constants_in(option: Option) -> list[Thing]:
    """Return a list of the one constant, or tuple of constants, that an option is, if it is one."""
    if isinstance(option, Items) and option.outline[0] is tuple:
        parts = [constants_in(x.options[0]) if len(x.options) == 1 else [] for x in option.forms]
        return [*itertools.product(*parts)]
    return [option.thing] if isinstance(option, Kept) and is_atom(option.thing) else []


def sole_type(option: Option) -> Type | None:
    if isinstance(option, Kept):
        return carried_type(option.thing)
    return option.type if isinstance(option, Carrier) else None


def types_of(option: Option) -> list[Type]:
    if isinstance(option, Listed | Referred):
        return [TAG]
    if isinstance(option, Carrier):
        own = [TAG] * len(option.varying) or [option.type]
        return own + [TAG] * (bool(option.aliases) + option.has_layout_tag)
    return [t for form in option.forms for t in form.types()] if isinstance(option, Items) else []


def bearers(options: list[Option]) -> dict[Option, Option]:
    """Map each option to the one whose values carry it, which is itself unless it has a twin.

    Python's float and NumPy's float64 are twins, and so are their bools. One value serves both, so
    arithmetic on it is the same whatever the tag says, and the rewrites can drop the tag.
    """
    first: dict[object, Option] = {}

    def kin(option: Option) -> object:
        if isinstance(option, Carrier) and option.type.kind is not Kind.ARRAY:
            return option.type.dtype if option.type.dtype in (FLOAT, BOOL) else option
        return option

    return {each: first.setdefault(kin(each), each) for each in options}


def twin_of(number: Thing, option: Option) -> Array:
    assert isinstance(number, Array) and isinstance(option, Carrier)
    return Array(with_kind(number.held, option.type.kind), held_since=number.held_since)


def common_number(things: dict[Option, Thing]) -> Value | None:
    """Return the one carried value that equals a variable, whichever of these things it holds."""
    varying = [(option, thing) for option, thing in things.items() if not is_plain_number(thing)]
    if len(varying) != 1 or not isinstance(number := varying[0][1], Array):
        return None
    holds_all = all(can_hold(varying[0][0], x) for x in things.values() if is_plain_number(x))
    return number.held if holds_all else None


def can_hold(option: Option, thing: Thing) -> bool:
    """Return whether the option is a number of a dtype that can hold this constant."""
    if not isinstance(option, Carrier) or option.type.kind is Kind.ARRAY:
        return False
    fitting = (FLOAT, INT) if type(thing) is int else (FLOAT,)
    return is_plain_number(thing) and option.type.dtype in fitting


def is_plain_number(thing: Thing) -> bool:
    return type(thing) is float or (type(thing) is int and abs(thing) < 2**53)
