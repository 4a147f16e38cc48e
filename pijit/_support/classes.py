"""These functions look into classes and their objects without running any of their code."""

import contextlib
import types
import weakref
from typing import Any

import numpy as np

ABSENT = object()
HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time, as by a `class` statement
_BOUND_IN_C = (types.BuiltinMethodType, types.MethodWrapperType)


def class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def slots_of(kind: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }


def dict_of(thing: object) -> dict[str, Any]:
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else {}


def attributes_of(thing: object) -> dict[str, Any]:
    """Return what the object keeps in its slots and in its `__dict__`, by name."""
    found = {}
    for name, slot in slots_of(type(thing)).items():
        with contextlib.suppress(AttributeError):  # it is not set
            found[name] = slot.__get__(thing)
    return found | dict_of(thing)


def split_method(target: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return `(function, (owner,))` for a bound method, and `(target, ())` for anything else."""
    owner = getattr(target, "__self__", None)
    if type(target) is types.MethodType:
        return target.__func__, (owner,)
    if type(target) in _BOUND_IN_C and not isinstance(owner, types.ModuleType | np.ufunc):
        function = getattr(type(owner), target.__name__, None)
        if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
            return function, (owner,)
    return target, ()


def intercepts_attributes(kind: type) -> bool:
    names = ("__getattribute__", "__class__")
    members = (vars(base).get(name) for base in kind.__mro__ for name in names)
    is_proxy = kind in weakref.ProxyTypes
    return is_proxy or any(type(member) in (types.FunctionType, property) for member in members)
