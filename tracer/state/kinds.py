"""These functions tell what kind of thing a value is, and walk the containers among things."""

import enum
import sys
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeGuard

import numpy as np

from pijit._support.classes import HEAP_TYPE
from pijit._support.trees import MAPPINGS, is_named_tuple
from pijit.ir.sizes import Size
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state import values
from pijit.tracer.state.values import Constant, Either, Object, Symbolic, Thing

# Immutable, and told apart by their type and `==`.
COMPARED = (int, str, bytes, range, np.dtype)
NUMBERS = (float, complex, np.generic)
# Told apart by identity.
SINGULAR = (
    bool,
    type(None),
    type(...),
    type,
    enum.Enum,
    types.UnionType,
    types.ModuleType,
    types.CodeType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    type(NotImplemented),
    type(sys.version_info),
    np.ufunc,
    np.finfo,
    np.iinfo,
    type(np.sum),
)


def is_atom(thing: object) -> TypeGuard[Constant]:
    """Return whether the thing is a constant with no parts."""
    if isinstance(thing, types.BuiltinFunctionType):
        return is_atom(thing.__self__)
    if isinstance(thing, SINGULAR) or is_cython_function(thing) or _is_fortran_routine(thing):
        return True
    # A user's subclass can have state and behaviour of its own.
    return isinstance(thing, COMPARED + NUMBERS) and not type(thing).__flags__ & HEAP_TYPE


def is_plain_key(key: object) -> bool:
    return all(map(is_plain_key, key)) if type(key) is tuple else is_atom(key)


def is_switch(value: object) -> bool:
    """Return whether it is a constant of the kind that tells a loop to stop or to go on."""
    is_bit = type(value) is int and value in (0, 1)
    return value is None or type(value) in (bool, np.bool_, str) or is_bit


def is_cython_function(thing: object) -> bool:
    return type(thing).__name__ in ("cython_function_or_method", "fused_cython_function")


def _is_fortran_routine(thing: Any) -> bool:
    """Return whether f2py has made it for a routine. Its objects for modules hold data."""
    return type(thing).__name__ == "fortran" and hasattr(thing, "_cpointer")


def is_sequence(thing: object) -> TypeGuard[Sequence[Thing]]:
    kind = type(thing)
    return kind is list or kind is tuple or (issubclass(kind, tuple) and is_named_tuple(kind))


def map_parts(function: Callable[[Any], object], thing: Any) -> Any:
    """Rebuild a container around changed items; anything else is returned as it is."""
    kind = type(thing)
    if kind is slice:
        return slice(function(thing.start), function(thing.stop), function(thing.step))
    if kind in MAPPINGS:
        return kind({key: function(item) for key, item in thing.items()})
    if kind is list:
        return [function(item) for item in thing]
    if is_sequence(thing):
        return tuple.__new__(kind, [function(item) for item in thing])
    return thing


def parts_of(thing: Any) -> Collection[Thing]:
    """Return the items of a container, and nothing for anything else."""
    kind = type(thing)
    if kind is slice:
        return thing.start, thing.stop, thing.step
    parts: Collection[Thing] = thing.values() if kind in MAPPINGS else thing
    return parts if kind in MAPPINGS or is_sequence(thing) else ()


def leaves_of(thing: Thing) -> list[Thing]:
    """Return what lies in nested containers, with all alternatives of what varies in type."""
    parts = thing.alternatives if isinstance(thing, Either) else parts_of(thing)
    return [leaf for part in parts for leaf in leaves_of(part)] if parts else [thing]


def is_container(thing: object) -> bool:
    return is_sequence(thing) or type(thing) in (*MAPPINGS, slice)


def is_object(thing: Thing) -> TypeGuard[Object]:
    return isinstance(thing, Object)


def real_class(kind: type) -> type:
    """Return the class of the containers that a restated class stands for, or else the class."""
    return kind.stands_for if issubclass(kind, Restated) else kind


def class_of(thing: object) -> type:
    """Return the class of the real object that a thing stands for."""
    match thing:
        case values.Array():
            return thing.held.type.python_class
        case Size():
            return int
        case values.Reference():
            return thing.pool.name.kind
        case values.Growing():
            return list
        case values.Instance() | values.Made():
            return thing.kind
        case values.Text():
            return str
        case values.Super():
            return super
        case values.Range():
            return range
        case values.Outside():
            return type(thing.real)
        case values.Function() | values.Intrinsic():
            return types.FunctionType
        case values.Method():
            return types.MethodType
    return getattr(thing, "stands_for", type(thing)) if isinstance(thing, Symbolic) else type(thing)
