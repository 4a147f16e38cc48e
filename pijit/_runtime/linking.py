"""Pickles the objects that guards name, so that another process finds its own, or none.

A class, a function or a module is stored by its name, with a fingerprint of all that a trace may
have taken for granted about it. So a name that now leads to something else does not link.
"""

import enum
import functools
import hashlib
import inspect
import io
import itertools
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pijit._support.classes import ABSENT, HEAP_TYPE
from pijit._support.libraries import library_of
from pijit.tracer.bytecode.listing import UNGATED
from pijit.tracer.bytecode.memo import per_code
from pijit.tracer.state.kinds import is_atom

_VALUES = (np.generic, np.dtype, range, slice, complex, enum.Enum, types.EllipsisType)
_BOUND = (types.MethodDescriptorType, types.WrapperDescriptorType, types.BuiltinMethodType)
_HOMES = ("numpy", "scipy.special")  # of those that do not know their own
_JITTED = "pijit._wrapper", "Jitted"
_KINDS_OF_CLASS = 1 << 5 | 1 << 6 | 1 << 20  # the flags for sequence, mapping and abstract
_RUN_FOR_REAL = (enum.Enum, tuple)  # the tracer applies operators to these objects themselves
_RUN_ON_DEFINITION = ("__init__", "__new__", "__new_member__", "__annotate_func__")


class Unlinked(Exception):
    """An object cannot be stored, or this process has none that is like the stored one."""


class CodeName(NamedTuple):
    """This stands for a code object, which has no name to be found by. Guards lead to it."""

    fingerprint: bytes
    marshalled: bytes | None  # for pijit's own code, which no guard tests


class _Lookup(NamedTuple):
    """This stands for an object that pickle would copy, though its identity matters."""

    find: Callable[..., object]
    arguments: tuple[object, ...]


def dumps(data: object) -> bytes:
    """Return a pickle of data in which `storable` has been applied to each named object."""
    try:
        _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(data)
    except (pickle.PicklingError, AttributeError, ValueError) as error:  # a lambda, or a huge int
        raise Unlinked from error
    return file.getvalue()


def storable(thing: Any) -> object:
    """Return what to pickle for an object that guards name, such as `np.pi` or some globals."""
    if type(thing) is float:
        names = itertools.product(
            ("math", "numpy"), ("pi", "tau", "e", "euler_gamma", "inf", "nan")
        )
        name = next((each for each in names if _at(*each) is thing), None)
        return _Lookup(_found, (*name, _fingerprint(thing))) if name else thing
    if thing is sys.version_info:
        return _Lookup(_at, ("sys", "version_info"))
    if thing is sys.modules:
        return _Lookup(_table, (None,))
    if type(thing) is dict and vars(_module(str(thing.get("__name__")))) is not thing:
        raise Unlinked
    return _Lookup(_table, (thing["__name__"],)) if type(thing) is dict else thing


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is _Lookup:
            return tuple(thing)
        if kind is types.CodeType:
            is_own = library_of(thing.co_filename) == "pijit"
            return CodeName, (code_fingerprint(thing), marshal.dumps(thing) if is_own else None)
        if kind is types.ModuleType and _module(thing.__name__) is thing:
            return _module, (thing.__name__,)
        if thing is _at(*_JITTED):  # it claims to be in `pijit`, which does not export it
            return _at, _JITTED
        if thing is ABSENT:
            return _absent, ()
        if kind is types.CellType and thing == types.CellType():
            return types.CellType, ()
        is_named = kind is types.FunctionType or isinstance(thing, type)
        if _is_own(thing) if is_named else issubclass(kind, tuple) and _is_own(kind):
            return NotImplemented
        if kind in _BOUND and not isinstance(getattr(thing, "__self__", None), types.ModuleType):
            return NotImplemented  # it is taken from its class or its owner, which are checked
        if kind is type and thing in _built_in_classes().values():
            return _built_in_class, (thing.__name__,)
        if is_named or (is_atom(thing) and callable(thing)):
            return _found, (*_name_of(thing), _fingerprint(thing))
        if issubclass(kind, _VALUES):
            return NotImplemented
        raise Unlinked(kind)


def _is_own(thing: Any) -> bool:
    if type(thing) is types.FunctionType:
        return library_of(thing.__code__.co_filename) == "pijit"
    return str(thing.__module__).partition(".")[0] == "pijit"


def _module(name: str) -> types.ModuleType:
    if name not in sys.modules:  # an import would be a side effect
        raise Unlinked(name)
    return sys.modules[name]


def _table(module: str | None) -> dict[str, Any]:
    return vars(_module(module)) if module else sys.modules


def _absent() -> object:
    return ABSENT


@functools.cache
def _built_in_classes() -> dict[str, type]:
    """Return CPython's own classes by name, as most of them are in no module."""
    found: list[type] = [object]
    for kind in found:  # which grows meanwhile
        below: list[type] = type.__subclasses__(kind)
        found += (each for each in below if not each.__flags__ & HEAP_TYPE)
    return {kind.__name__: kind for kind in found if kind.__module__ == "builtins"}


def _built_in_class(name: str) -> type:
    if name not in _built_in_classes():
        raise Unlinked(name)
    return _built_in_classes()[name]


def _at(module: str, path: str) -> object:
    """Return what a dotted path leads to in a module, without running any code, or else None."""
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def _name_of(thing: Any) -> tuple[str, str]:
    path = getattr(thing, "__qualname__", thing.__name__)
    own = [] if type(thing) is np.ufunc else [getattr(thing, "__module__", None) or "builtins"]
    if home := next((home for home in (*own, *_HOMES) if _at(home, path) is thing), None):
        return home, path
    raise Unlinked(path)


def _found(module: str, path: str, fingerprint: bytes) -> object:
    if _fingerprint(found := _at(module, path)) != fingerprint:
        raise Unlinked(path)
    return found


def _fingerprint(thing: Any) -> bytes:
    facts: list[object] = [type(thing).__name__, getattr(thing, "__name__", None)]
    if isinstance(thing, type):
        facts += [thing.__flags__ & _KINDS_OF_CLASS]
        for base in (*thing.__mro__, *type(thing).__mro__):
            members = vars(base).items() if base.__flags__ & HEAP_TYPE else ()
            if issubclass(thing, _RUN_FOR_REAL) or issubclass(base, type):
                _refuse_special_methods(members)
            facts += [base.__module__, base.__qualname__]
            facts += [(name, _outline(each)) for name, each in members if name != "__slotnames__"]
    else:
        facts += [
            thing if type(thing) is float else _outline(thing),
            getattr(thing, "__doc__", None),
        ]
    return _digest(facts)


def _refuse_special_methods(members: Iterable[tuple[str, object]]) -> None:
    """Refuse the user's special methods, which a trace runs without guarding what they read."""
    for name, member in members:
        is_special = name.endswith("_") and name not in _RUN_ON_DEFINITION
        function = inspect.unwrap(member) if is_special and callable(member) else None
        if inspect.isfunction(function) and library_of(function.__code__.co_filename) is None:
            raise Unlinked(name)


def _outline(member: Any) -> object:
    """Describe a class's member as far as it shapes the class. Guards test the rest of it."""
    kind = type(member)
    if kind is staticmethod:
        return kind.__name__, _outline(member.__func__)
    if kind is types.FunctionType:  # a named tuple is made with the defaults of its `__new__`
        return code_fingerprint(member.__code__), _value_text(member.__defaults__)
    if kind in (tuple, list, dict):
        return [each for each in member if type(each) is str]  # the names of fields or slots
    if issubclass(kind, enum.Enum):
        return _value_text(member)
    return kind.__name__, [hasattr(kind, name) for name in ("__get__", "__set__", "__delete__")]


def _value_text(value: Any) -> object:
    """Describe a constant in full, and anything else by its class."""
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return kind.__qualname__, value._name_, _value_text(value._value_)
    if issubclass(kind, tuple) or kind is list:
        return kind.__name__, [*map(_value_text, value)]
    return _text_of(value) if is_atom(value) or kind is frozenset else kind.__name__


@per_code
def code_fingerprint(code: types.CodeType) -> bytes:
    """Return a hash of all that a code object does and says, which gates do not change."""
    code = UNGATED.get(code, code)
    constants = [
        code_fingerprint(each) if type(each) is types.CodeType else _text_of(each)
        for each in code.co_consts
    ]
    places = code.co_filename, code.co_qualname, code.co_firstlineno, code.co_linetable
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_flags, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return _digest([code.co_code, code.co_exceptiontable, constants, places, names, counts])


def _text_of(constant: object) -> object:
    if type(constant) is frozenset:
        return sorted(map(repr, constant))
    return hex(constant) if type(constant) is int else repr(constant)


def _digest(facts: list[object]) -> bytes:
    return hashlib.sha256(repr(facts).encode()).digest()


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in UNGATED.get(code, code).co_consts:
        if type(each) is types.CodeType:
            yield from with_nested(each)


def linked(thing: Any, codes: dict[bytes, types.CodeType]) -> Any:
    """Return the code that a `CodeName` stands for, from among those found, or else the thing."""
    if type(thing) is not CodeName:
        return thing
    if thing.fingerprint not in codes:
        if thing.marshalled is None:
            raise Unlinked
        codes[thing.fingerprint] = marshal.loads(thing.marshalled)
    return codes[thing.fingerprint]
