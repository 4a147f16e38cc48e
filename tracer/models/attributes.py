"""This looks attributes up without running any of the user's code for real."""

import cmath
import collections
import enum
import functools
import inspect
import keyword
import math
import operator
import types
import weakref
from collections.abc import Hashable

import numpy as np

from pijit._support.classes import ABSENT, class_attribute
from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.sizes import Size
from pijit.ir.types import Kind
from pijit.ops.numpy.registry import definition_of
from pijit.ops.primitives.runtime import size_value
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import hosts, sparse
from pijit.tracer.models.registry import model_of
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.callers import Wrapper
from pijit.tracer.state.kinds import class_of, is_atom, is_container, is_cython_function, real_class
from pijit.tracer.state.values import (
    Array,
    Either,
    Function,
    Growing,
    Instance,
    Made,
    Method,
    Object,
    Outside,
    Record,
    Rows,
    Source,
    Super,
    Text,
    Thing,
)

_FIELD: type = type(vars(collections.namedtuple("Sample", "field"))["field"])
# Descriptors that only fetch or bind, so that a guard may run them.
_PASSIVE = (types.MemberDescriptorType, staticmethod, classmethod)
_BUILT_IN = (
    types.GetSetDescriptorType,
    types.ClassMethodDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_DATA = (types.MemberDescriptorType, types.GetSetDescriptorType)


class NoSuchAttribute(WouldRaise):
    """The lookup would raise `AttributeError`, which `getattr` with a default catches."""

    def __init__(self, name: str) -> None:
        super().__init__(name, AttributeError)


def load_attribute(tracer: Tracer, owner: Thing, name: str) -> Thing:
    if sparse.has_attribute(owner, name):
        return sparse.load_attribute(tracer, owner, name)
    match owner:
        case Array():
            return _of_array(tracer, owner, name)
        case Size():
            return _of_array(tracer, Array(size_value(owner)), name)
        case Rows() | Growing() | Text() if name in vars(class_of(owner)):
            return Method(vars(class_of(owner))[name], owner)
        case Record() if class_of(owner) is dict and name in vars(dict):
            return Method(vars(dict)[name], owner)
        case Outside() if class_of(owner) is dict:
            tracer.heap.demand(owner.source)
        case Super():
            return _of_super(tracer, owner, name)
        case Outside() | Instance() | Made() | Record():
            return _of_object(tracer, owner, name)
        case Function(outside=Outside() as outside):
            return _of_object(tracer, outside, name)
        case Function(attributes=attributes) if not name.startswith("__"):
            if name not in attributes:
                raise NoSuchAttribute(name)
            return attributes[name]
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
    found: Thing = getattr(owner, name)
    if not tracer.is_constant(found):
        raise Unsupported("attribute", f".{name} of a {type(owner).__name__} is not captured")
    return found


def _of_enum_member(tracer: Tracer, member: enum.Enum, name: str) -> Thing:
    source = tracer.reader.fixed(member, str(member))
    stored = f"_{name}_" if name in ("name", "value") else name
    return _of_object(tracer, Outside(member, source), stored)


def _of_array(tracer: Tracer, owner: Array, name: str) -> Thing:
    type_ = owner.held.type
    descriptor = vars(np.ndarray).get(name)
    if not hasattr(type_.python_class, name) and not tracer.reader.boxed_inputs:
        raise NoSuchAttribute(name)
    if name in ("flags", "strides") and owner.source and type(owner.real) is np.ndarray:
        return tracer.reader.part(owner.real, owner.source, name)
    if name == "__truediv__" and type_.kind is Kind.ARRAY:  # as NumPy's own code spells `/`
        return Method(operator.truediv, owner)
    is_defined = definition_of(descriptor) or model_of(descriptor)
    if not is_defined or (type_.kind is Kind.PYTHON and not hasattr(1.0, name)):
        raise Unsupported("attribute", f"pijit has no definition of .{name} on arrays")
    if isinstance(descriptor, types.GetSetDescriptorType):
        return tracer.call(descriptor, (owner,))
    return Method(descriptor, owner)


def _of_namespace(tracer: Tracer, owner: types.ModuleType | type, name: str) -> Thing:
    reader = tracer.reader
    source = reader.fixed(owner, getattr(owner, "__name__", "a module"))
    if not isinstance(owner, type):
        reader.identities.note_namespace(vars(owner), reader.fixed(vars(owner), source.label))
        if (id(vars(owner)), name) in reader.stored:
            return regions.bound(reader.read_stored(vars(owner), name), name)
    else:
        if any(type(key) is not str for key in vars(owner)):  # a lookup would run their code
            raise Unsupported("attribute", f"{owner.__name__} has an unusual dict")
        _refuse_active(class_attribute(owner, name), name, also_passive=(property,))
        _refuse_active(class_attribute(type(owner), name), name)
    if not hasattr(owner, name):
        reader.guards.require("not hasattr({0}, {1})", source, name)
        raise NoSuchAttribute(name)
    real, place = getattr(owner, name), _attribute_source(tracer, source, name)
    if owner in (np, math, cmath) and is_atom(real):
        return reader.constant(real, place)
    return reader.read(real, place)


def _attribute_source(tracer: Tracer, owner: Source, name: str) -> Source:
    guards = tracer.reader.guards
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return guards.child(owner, f".{name}")
    return Source(f"getattr({guards.load(owner)}, {name!r})", f"{owner.label}.{name}")


def _is_function(found: object) -> bool:
    """Return whether `found` is a Python function, jitted or not, and so binds as a method."""
    return _is_function(found.plain) if isinstance(found, Wrapper) else inspect.isfunction(found)


def _refuse_active(found: object, name: str, also_passive: tuple[type, ...] = ()) -> None:
    is_passive = isinstance(found, _PASSIVE + _BUILT_IN + also_passive) or is_cython_function(found)
    if hasattr(type(found), "__get__") and not (is_passive or _is_function(found)):
        raise Unsupported(
            "attribute", f".{name} is a {type(found).__name__}, which is not captured"
        )


def _guard_absence(tracer: Tracer, kind: type, name: str) -> None:
    source = tracer.reader.fixed(kind, kind.__name__)
    tracer.reader.guards.require("not any({1} in vars(each) for each in {0}.__mro__)", source, name)


def special_method(tracer: Tracer, owner: Object, name: str) -> Thing:
    """Return a bound method that Python looks up on the class, or None if it has none."""
    kind = class_of(owner)
    if class_attribute(kind, name) is ABSENT:
        _guard_absence(tracer, kind, name)
        if name == "__iter__" and issubclass(kind, Restated):
            raise Unsupported("iterator", f"the order of a {kind.__name__} may show")
        return None
    if not _is_function(class_attribute(kind, name)):
        raise Unsupported("opaque-call", f"{kind.__name__}.{name} is not written in Python")
    return Method(_of_namespace(tracer, kind, name), owner)


def of_class(tracer: Tracer, kind: type, name: str, part: str | None = None) -> Thing:
    """Return a class's attribute. With `part`, such as "fget", return that part of it."""
    if part is None:
        return _of_namespace(tracer, kind, name)
    reader = tracer.reader
    source = _attribute_source(tracer, reader.fixed(kind, kind.__name__), name)
    return reader.part(class_attribute(kind, name), source, part)


def _of_object(tracer: Tracer, owner: Object, name: str) -> Thing:
    kind = class_of(owner)
    found = class_attribute(kind, name)
    is_plain = isinstance(class_attribute(kind, "__getattribute__"), types.WrapperDescriptorType)
    if not is_plain or kind in weakref.ProxyTypes:
        raise Unsupported("attribute", f"{kind.__name__} overrides attribute access")
    if name == "__dict__" or (hosts.is_hosted(kind) and not callable(found)):
        raise Unsupported("attribute", f".{name} of a {kind.__name__} may change behind the trace")
    if type(found) is property:
        return tracer.call(of_class(tracer, kind, name, "fget"), (owner,))
    if name == "__class__" and isinstance(found, _BUILT_IN):
        return real_class(kind)
    is_restated = issubclass(kind, Restated)
    if is_restated and found is vars(object).get(name, ABSENT) and hasattr(real_class(kind), name):
        raise Unsupported("opaque-call", f"{kind.__name__}.{name} is not captured at run time")
    own = NULL if is_restated and callable(found) else own_attribute(tracer, owner, name, found)
    if isinstance(own, Either) and found is not ABSENT and not hasattr(type(found), "__get__"):
        default = _bound_to(tracer, owner, kind, name)
        own = Either(own.tag, [default if each is NULL else each for each in own.alternatives])
    if type(found) is functools.cached_property and found.attrname == name:
        cached = functools.partial(_cached, tracer, owner, name)
        return regions.for_each_alternative(tracer, tracer.reader.force(own), cached)[0]
    if own is not NULL:
        return regions.bound(own, name)
    if found is ABSENT:
        _guard_absence(tracer, kind, name)
        if (fallback := special_method(tracer, owner, "__getattr__")) is None:
            raise NoSuchAttribute(name)
        return tracer.call(fallback, (name,))
    return _bound_to(tracer, owner, kind, name)


def _cached(tracer: Tracer, owner: Object, name: str, own: Thing) -> dict[Hashable, Thing]:
    """Trace a `cached_property`, which is computed and stored if the object lacks it."""
    if own is NULL:
        own = tracer.call(of_class(tracer, class_of(owner), name, "func"), (owner,))
        tracer.call(object.__setattr__, (owner, name, own))
    return {0: own}


def own_attribute(tracer: Tracer, owner: Object, name: str, found: object) -> Thing:
    """Return an attribute that the object itself keeps, or NULL if it has none."""
    if isinstance(owner, Record) and not _is_unknown_descriptor(found):
        column = tracer.heap.field(owner, name)
        return tracer.heap.load(column, owner.row) if column.options else NULL
    if not isinstance(owner, Outside):
        own = owner.attributes if isinstance(owner, Instance) else {}
        return NULL if _is_unknown_descriptor(found) else own.get(name, NULL)
    real, reader = owner.real, tracer.reader
    if (id(real), name) in reader.stored:
        return reader.read_stored(real, name)
    own = vars(real) if type(real).__dictoffset__ else {}
    if type(own) is not dict or any(type(key) is not str for key in own):
        raise Unsupported("attribute", f"a {type(real).__name__} has an unusual dict")
    reader.identities.note_namespace(real, owner.source)
    is_stored = name in own
    if isinstance(found, _DATA):
        is_stored = bool(tracer.evaluate(hasattr, real, name))
        reader.guards.require(f"hasattr({{0}}, {{1}}) is {is_stored}", owner.source, name)
    elif _is_unknown_descriptor(found):
        return NULL
    elif not is_stored and type(real).__dictoffset__:
        reader.guards.require("{1} not in vars({0})", owner.source, name)
    source = _attribute_source(tracer, owner.source, name)
    return reader.read(getattr(real, name), source) if is_stored else NULL


def _is_unknown_descriptor(found: object) -> bool:
    is_data = hasattr(type(found), "__set__") and hasattr(type(found), "__get__")
    return is_data and not isinstance(found, _DATA)


def _bound_to(tracer: Tracer, owner: Thing, kind: type, name: str) -> Thing:
    """Return an attribute of a class as its instance `owner` sees it."""
    found = class_attribute(kind, name)
    if type(found) is property:
        return tracer.call(of_class(tracer, kind, name, "fget"), (owner,))
    if isinstance(found, _DATA) or (isinstance(found, classmethod) and kind is not class_of(owner)):
        raise Unsupported("attribute", f".{name} of this {kind.__name__} is not captured")
    _refuse_active(found, name)
    binds = hasattr(type(found), "__get__")
    is_method = binds and not isinstance(found, staticmethod | classmethod)
    if is_method or isinstance(found, staticmethod):  # the class gives both as plain functions
        holder = next(base for base in kind.__mro__ if name in vars(base))
        place = tracer.reader.fixed(holder, holder.__name__)
        table = tracer.reader.guards.child(place, ".__dict__")
        stored = tracer.reader.guards.child(table, f"[{name!r}]")
        tracer.reader.guards.require("type({0}) is {1}", stored, type(found))
    member = _of_namespace(tracer, kind, name)
    return Method(member, owner) if is_method else member


def _of_super(tracer: Tracer, proxy: Super, name: str) -> Thing:
    order = class_of(proxy.receiver).__mro__
    later = order[order.index(proxy.after) + 1 :]
    holder = next((base for base in later if name in vars(base)), None)
    if holder is None or name == "__class__":
        raise Unsupported("attribute", f"super() has no plain .{name}")
    return _bound_to(tracer, proxy.receiver, holder, name)


def _of_container(tracer: Tracer, owner: Thing, name: str) -> Thing:
    kind = type(owner)
    found = class_attribute(kind, name)
    if isinstance(found, _FIELD | types.MemberDescriptorType):
        return tracer.reader.force(getattr(owner, name))
    if type(found) is property:
        return tracer.call(of_class(tracer, kind, name, "fget"), (owner,))
    if isinstance(found, types.FunctionType):
        return Method(_of_namespace(tracer, kind, name), owner)
    if name == "__class__":
        return kind
    if isinstance(found, types.MethodDescriptorType | types.WrapperDescriptorType):
        if source := tracer.reader.source_of(owner):  # a break may come before the call
            tracer.note_method(source, name)
        return Method(found, owner)
    if found is ABSENT and kind.__dictoffset__:
        raise Unsupported("attribute", f".{name} of a {kind.__name__} is not captured")
    return _of_namespace(tracer, kind, name)
