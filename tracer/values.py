"""What the interpreter's stack holds.

Constants stand for themselves. Tuples, lists, dicts, slices and iterators are real ones that
hold other such values. A symbolic integer is a `Size`. The classes here cover the rest.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pijit._errors import Unsupported
from pijit._trees import MAPPINGS, is_named_tuple
from pijit.ir.graph import Value
from pijit.ir.sizes import Size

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
    np.ufunc,
    np.finfo,
    np.iinfo,
    type(np.sum),
)


_HEAP_TYPE = 1 << 9


class Source(NamedTuple):
    """How a value is reached from the call. It yields both the guard and the reload."""

    expression: str
    label: str  # in the user's words
    is_trusted: bool = False  # a part of pijit itself, which needs no guard


class Symbolic:
    """Real code must not judge these by the stand-in, which would be silently wrong."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unsupported("opaque-call", "a built-in operation inspects a run-time value")

    __eq__ = __hash__ = __bool__ = __str__ = __format__ = __iter__ = _refuse


@dataclass(eq=False)
class Unread(Symbolic):
    """An outside value that the code has not looked at, so that nothing is guarded yet."""

    real: Any
    source: Source


@dataclass(eq=False)
class Outside(Symbolic):
    """An object of a guarded class, whose attributes are read through its source."""

    real: Any
    source: Source


class Replay(NamedTuple):
    """The call that made a view. Making it again on the real base gives NumPy's own aliasing."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Array(Symbolic):
    """An array or a run-time scalar: one Python object, whose value an update replaces."""

    current: Value
    source: Source | None = None
    replay: Replay | None = None
    bases: list[tuple[Array, Value]] = field(default_factory=list)  # and what they held

    @property
    def value(self) -> Value:
        self.check_is_current()
        return self.current

    def check_is_current(self) -> None:
        if any(base.value is not held for base, held in self.bases):
            raise Unsupported("array-write", "a view is read after its base was updated in place")


@dataclass(eq=False)
class Cell(Symbolic):
    content: Any
    is_outside: bool = False


@dataclass(eq=False)
class Function(Symbolic):
    code: types.CodeType
    globals: dict[str, Any]
    closure: tuple[Cell, ...] = ()
    defaults: Any = None
    keyword_defaults: Any = None
    outside: Outside | None = None


@dataclass(eq=False)
class Method(Symbolic):
    function: Any
    receiver: Any


@dataclass(eq=False)
class Intrinsic(Symbolic):
    """A callable that the tracer runs itself, on its own values."""

    run: Callable[..., Any]


def is_atom(thing: Any) -> bool:
    """Whether it is a constant with no parts."""
    if isinstance(thing, types.BuiltinFunctionType):
        return is_atom(thing.__self__)
    if isinstance(thing, SINGULAR):
        return True
    # A user's subclass can have state and behaviour of its own.
    return isinstance(thing, COMPARED + NUMBERS) and not type(thing).__flags__ & _HEAP_TYPE


def is_sequence(thing: Any) -> bool:
    return type(thing) in (list, tuple) or is_named_tuple(type(thing))


def map_parts(function: Callable[[Any], Any], thing: Any) -> Any:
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


def is_container(thing: Any) -> bool:
    return is_sequence(thing) or type(thing) in (*MAPPINGS, slice)


def class_of(thing: Any) -> type:
    """The class of the object that this stands for."""
    match thing:
        case Array():
            return thing.current.type.python_class
        case Size():
            return int
        case Outside():
            return type(thing.real)
        case Function() | Intrinsic():
            return types.FunctionType
        case Method():
            return types.MethodType
    return type(thing)
