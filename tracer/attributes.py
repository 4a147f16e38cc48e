"""Attribute lookup, without running any of the user's code for real."""

import cmath
import collections
import enum
import functools
import keyword
import math
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit._errors import Unsupported, WouldRaise
from pijit.ir.sizes import Size
from pijit.ir.types import Kind
from pijit.ops.functions import definition_of
from pijit.ops.runtime import size_value
from pijit.tracer import sparse
from pijit.tracer.handlers import HANDLERS
from pijit.tracer.values import (
    Array,
    Function,
    Method,
    Outside,
    Rows,
    Source,
    is_atom,
    is_container,
)

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer

_FIELD: type = type(vars(collections.namedtuple("Sample", "field"))["field"])
# Descriptors that only fetch or bind, so that a guard may run them.
_PASSIVE = (types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)
_BUILT_IN = (types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType)
_ABSENT = object()


class NoSuchAttribute(WouldRaise):
    pass


def load_attribute(tracer: "Tracer", owner: Any, name: str) -> Any:
    if sparse.has_attribute(owner, name):
        return sparse.load_attribute(tracer, owner, name)
    match owner:
        case Array():
            return _of_array(tracer, owner, name)
        case Size():
            return _of_array(tracer, Array(size_value(owner)), name)
        case Rows() if name in vars(list):
            return Method(vars(list)[name], owner)
        case Outside():
            return _of_instance(tracer, owner, name)
        case Function(outside=Outside() as outside):
            return _of_instance(tracer, outside, name)
        case types.ModuleType() | type():
            return _of_namespace(tracer, owner, name)
        case enum.Enum():
            return _of_enum_member(tracer, owner, name)
    if isinstance(owner, np.generic) and definition_of(vars(np.ndarray).get(name)):
        return _of_array(tracer, tracer.as_array(owner), name)
    if is_container(owner) or isinstance(owner, set | frozenset):
        return _of_container(tracer, owner, name)
    if not is_atom(owner):
        raise Unsupported("attribute", f".{name} of this object is not captured")
    if not hasattr(owner, name):
        raise NoSuchAttribute(name)
    found = getattr(owner, name)
    if not tracer.is_constant(found):
        raise Unsupported("attribute", f".{name} of a {type(owner).__name__} is not captured")
    return found


def _of_enum_member(tracer: "Tracer", member: enum.Enum, name: str) -> Any:
    source = tracer.reader.fixed(member, str(member))
    stored = f"_{name}_" if name in ("name", "value") else name
    return _of_instance(tracer, Outside(member, source), stored)


def _of_array(tracer: "Tracer", owner: Array, name: str) -> Any:
    type_ = owner.held.type
    descriptor = vars(np.ndarray).get(name)
    if not hasattr(type_.python_class, name) and not tracer.reader.boxed_inputs:
        raise NoSuchAttribute(name)
    is_defined = definition_of(descriptor) or descriptor in HANDLERS
    if not is_defined or (type_.kind is Kind.PYTHON and not hasattr(1.0, name)):
        raise Unsupported("attribute", f"pijit has no definition of .{name} on arrays")
    if isinstance(descriptor, types.GetSetDescriptorType):
        return tracer.call(descriptor, (owner,))
    return Method(descriptor, owner)


def _of_namespace(tracer: "Tracer", owner: types.ModuleType | type, name: str) -> Any:
    reader = tracer.reader
    source = reader.fixed(owner, owner.__name__)
    if isinstance(owner, type):
        _refuse_active(_class_attribute(owner, name), name, also_passive=(property,))
        _refuse_active(_class_attribute(type(owner), name), name)
    if not hasattr(owner, name):
        reader.guards.require("not hasattr({0}, {1})", source, name)
        raise NoSuchAttribute(name)
    real, place = getattr(owner, name), _attribute_source(tracer, source, name)
    return (
        reader.constant(real, place)
        if owner in (np, math, cmath) and is_atom(real)
        else reader.read(real, place)
    )


def _attribute_source(tracer: "Tracer", owner: Source, name: str) -> Source:
    guards = tracer.reader.guards
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return guards.child(owner, f".{name}")
    return Source(f"getattr({guards.load(owner)}, {name!r})", f"{owner.label}.{name}")


def _class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), _ABSENT)


def _refuse_active(found: Any, name: str, also_passive: tuple[type, ...] = ()) -> None:
    if hasattr(type(found), "__get__") and not isinstance(
        found, _PASSIVE + _BUILT_IN + also_passive
    ):
        raise Unsupported(
            "attribute", f".{name} is a {type(found).__name__}, which is not captured"
        )


def special_method(tracer: "Tracer", owner: Outside, name: str) -> Any:
    """A method that Python looks up on the class, or None."""
    kind = type(owner.real)
    if _class_attribute(kind, name) is _ABSENT:
        tracer.reader.guards.require("not hasattr(type({0}), {1})", owner.source, name)
        return None
    if not isinstance(_class_attribute(kind, name), types.FunctionType):
        raise Unsupported("opaque-call", f"{kind.__name__}.{name} is not written in Python")
    return Method(_of_namespace(tracer, kind, name), owner)


def _call_property(tracer: "Tracer", kind: type, name: str, owner: Any) -> Any:
    reader = tracer.reader
    source = _attribute_source(tracer, reader.fixed(kind, kind.__name__), name)
    return tracer.call(reader.part(_class_attribute(kind, name), source, "fget"), (owner,))


def _of_instance(tracer: "Tracer", owner: Outside, name: str) -> Any:
    real, kind, reader = owner.real, type(owner.real), tracer.reader
    if not isinstance(_class_attribute(kind, "__getattribute__"), types.WrapperDescriptorType):
        raise Unsupported("attribute", f"{kind.__name__} overrides attribute access")
    found = _class_attribute(kind, name)
    if type(found) is property:
        return _call_property(tracer, kind, name, owner)
    has_dict = bool(kind.__dictoffset__)
    is_stored = has_dict and name in vars(real)
    if has_dict and not is_stored:
        reader.guards.require("{1} not in vars({0})", owner.source, name)
    if found is _ABSENT and not is_stored:
        reader.guards.require("not hasattr(type({0}), {1})", owner.source, name)
        if (fallback := special_method(tracer, owner, "__getattr__")) is None:
            raise NoSuchAttribute(name)
        return tracer.call(fallback, (name,))
    if not (is_stored and isinstance(found, functools.cached_property)):
        _refuse_active(found, name)
    if not hasattr(real, name):
        reader.guards.require("not hasattr({0}, {1})", owner.source, name)
        raise NoSuchAttribute(name)
    if isinstance(found, types.FunctionType) and not is_stored:
        bound = _attribute_source(tracer, owner.source, name)
        reader.guards.require("type({0}) is {1}", bound, types.MethodType)
        return Method(_of_namespace(tracer, kind, name), owner)
    return reader.read(getattr(real, name), _attribute_source(tracer, owner.source, name))


def _of_container(tracer: "Tracer", owner: Any, name: str) -> Any:
    kind = type(owner)
    found = _class_attribute(kind, name)
    if isinstance(found, _FIELD | types.MemberDescriptorType):
        return tracer.reader.force(getattr(owner, name))
    if type(found) is property:
        return _call_property(tracer, kind, name, owner)
    if isinstance(found, types.FunctionType):
        return Method(_of_namespace(tracer, kind, name), owner)
    if isinstance(found, _BUILT_IN):
        return Method(found, owner)
    if found is _ABSENT and kind.__dictoffset__:
        raise Unsupported("attribute", f".{name} of a {kind.__name__} is not captured")
    return _of_namespace(tracer, kind, name)
