"""After `plain[0] = tensor`, a Tensor called its shadow carries the plain array's gradient."""

import contextlib
import copy
import ctypes
import gc
import mmap
import sys
import types
from array import ArrayType
from collections.abc import Iterable, Iterator
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit._support.classes import HEAP_TYPE
from pijit._support.libraries import library_of
from pijit._support.nested import Trees
from pijit._support.trees import leaves, walk
from pijit.autograd import storage
from pijit.autograd.aliases import Follow
from pijit.autograd.modes import RECORDING, setting
from pijit.autograd.numerals import Numerals
from pijit.autograd.outlets import Outlets
from pijit.autograd.refusals import refusal
from pijit.autograd.storage import Boxed, Window
from pijit.ir.types import Array
from pijit.tracer.state.callers import Wrapper

OTHER_DTYPE = "no gradient can be followed through a view with another dtype; use .astype()"
_USE_A_NEW_ARRAY = "store it in an array of its own, such as np.zeros() gives"


@dataclass
class Recording:
    callee: Follow
    shadows: dict[int, Boxed] = field(default_factory=dict)  # by the id of the memory's owner
    touched: dict[int, object] = field(default_factory=dict)  # objects that may hold a stand-in
    departed: Boxed | None = None  # depends on every Tensor that was printed or written out
    numerals: Numerals = field(default_factory=Numerals)
    outlets: Outlets = field(init=False)
    handles: dict[int, object] = field(default_factory=dict)  # objects that may read Tensors back
    converted: dict[int, Boxed] = field(default_factory=dict)  # what libraries take for arrays
    libraries: set[str] = field(default_factory=set)  # that have been given stand-ins
    has_items: bool = False  # whether any Tensor stands for a Python number

    def __post_init__(self) -> None:
        self.outlets = Outlets(self.numerals)


ACTIVE: ContextVar[Recording | None] = ContextVar("pijit recorder", default=None)
LIVE: dict[int, Recording] = {}  # those of all threads, by id
_NOTED = ContextVar[tuple[tuple[set[int], dict[int, Array]], ...]]("pijit noted", default=())


def recordings() -> list[Recording]:
    """Return this thread's running recorder, or else all others', as it may be working for any."""
    active = ACTIVE.get()
    return [active] if active else list(LIVE.copy().values())


def _owner(array: Array) -> Array:
    owner, below = array, array.base
    while below is not None:
        owner = below if isinstance(below, np.ndarray) else owner
        below = getattr(below, "base", None)
    return owner


@contextlib.contextmanager
def noting_uses(arrays: Iterable[Array]) -> Iterator[dict[int, Array]]:
    """Collect the plain arrays used in the block that share memory with one of `arrays`."""
    used: dict[int, Array] = {}
    with setting(_NOTED, (*_NOTED.get(), ({id(_owner(array)) for array in arrays}, used))):
        yield used


def lift(thing: object) -> Any:
    """Return the Tensor that carries a plain array's gradient, or `thing` itself if none does."""
    if type(thing) is not np.ndarray or (active := ACTIVE.get()) is None:
        return thing
    for owners, used in _NOTED.get():
        if id(_owner(thing)) in owners:
            used[id(thing)] = thing
    shadow = active.shadows.get(id(_owner(thing)))
    if shadow is None or not thing.size:
        return thing
    if thing.dtype not in (shadow._data.dtype, shadow._data.real.dtype):
        raise refusal(OTHER_DTYPE)
    if thing is shadow._mirror:
        return shadow
    view = storage.view_of(shadow, Window.between(thing, shadow._mirror))
    view._data.flags.writeable = thing.flags.writeable
    view._origin = thing
    return view


class _Lifting(Trees):
    def opened(self, thing: object) -> object:
        return lift(thing)


LIFTING = _Lifting()  # its outlines have shadows in place of the arrays that have them


def hidden_in(*things: object) -> list[tuple[Array, Boxed]]:
    """Return (array, shadow) for each plain array within these objects that carries a gradient."""
    active = ACTIVE.get()
    if active is None or not active.shadows:
        return []
    arrays = (thing for thing in reachable(*things) if issubclass(type(thing), np.ndarray))
    return [(x, active.shadows[key]) for x in arrays if (key := id(_owner(x))) in active.shadows]


def deep_copy(thing: object, memo: dict[int, object] | None = None) -> object:
    """Do as `copy.deepcopy` does, but keep the gradients that were stored in plain arrays."""
    memo = {} if memo is None else memo
    for array, _ in hidden_in(thing):
        memo.setdefault(id(array), lift(array).copy())
    return copy.deepcopy(thing, memo)


def reachable(*things: object) -> Iterator[Any]:
    return walk(things, _held_by)


def _held_by(thing: Any) -> list[object]:
    """Return the objects that `thing` refers to, but not through libraries' code or modules."""
    kind = type(thing)
    if kind is types.FunctionType:
        is_users = library_of(thing.__code__.co_filename) is None
        names = _names_in(thing.__code__) if is_users else ()
        return [thing.__closure__, thing.__defaults__, *map(thing.__globals__.get, names)]
    if issubclass(kind, type):
        file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
        is_users = thing.__flags__ & HEAP_TYPE and library_of(file) is None
        return [*vars(thing).values(), *thing.__bases__] if is_users else []
    if issubclass(kind, Wrapper):
        return [thing.plain]
    if kind is np.flatiter:
        return [thing.base]
    is_closed = issubclass(kind, Boxed | types.ModuleType | types.FrameType | Context)
    return [] if is_closed else gc.get_referents(thing)


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(each) for each in code.co_consts if type(each) is types.CodeType]
    return set(code.co_names).union(*inner)


def check_mirrors(recording: Recording) -> None:
    if any(each._mirror.tobytes() != each._data.tobytes() for each in recording.shadows.values()):
        raise refusal(
            "an array with a gradient was changed by code that pijit cannot follow; "
            "give that code a copy"
        )


def array_behind(tensor: Boxed) -> Any:
    """Return the plain array that a shadow, or a view of one, stands for."""
    if tensor._origin is not None:
        return tensor._origin
    return tensor._base[1].of(tensor._base[0]._mirror) if tensor._base else tensor._mirror


def for_writing(array: Array, value: object) -> Any:
    """Return where to write `value`: the array, or its shadow Tensor if a gradient is involved."""
    sources = [x for x in leaves(value) if isinstance(x, Boxed) and x._slot and RECORDING.get()]
    active, owner = ACTIVE.get(), _owner(array)
    can_take_them = array.dtype.kind in "fc" and array.flags.writeable
    if active and sources and can_take_them and id(owner) not in active.shadows:
        if not owner.flags.forc or owner.dtype.kind not in "fc":
            raise refusal(
                f"no gradient can be followed into an array that is laid out like this; "
                f"{_USE_A_NEW_ARRAY}"
            )
        holder = getattr(owner.base, "obj", owner.base)
        if isinstance(holder, ArrayType | bytearray):  # whose items are read as plain floats
            raise refusal(
                f"no gradient can be followed into a {type(holder).__name__}'s memory; "
                f"{_USE_A_NEW_ARRAY}"
            )
        if isinstance(holder, mmap.mmap | ctypes.Array):
            raise refusal(
                "no gradient can be followed into memory that other processes may share; "
                f"{_USE_A_NEW_ARRAY}"
            )
        mirror = owner if owner.flags.c_contiguous else owner.T
        shadow = active.shadows[id(owner)] = sources[0]._of(np.array(mirror, order="C"))
        shadow._mirror = mirror
    return lift(array)
