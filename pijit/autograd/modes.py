"""These context variables decide, for each thread, what is recorded."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar

from pijit._support.threads import keep_modes_from_new_threads

T = TypeVar("T")

keep_modes_from_new_threads()


class Within(enum.Enum):
    """`Within` says whether CPython is running a jitted function, one under `grad`, or neither."""

    NOTHING = enum.auto()
    JIT = enum.auto()  # a jitted function that was not captured
    TRANSFORM = enum.auto()  # the same under `grad` or `vjp`, where arrays are stand-ins


class Onlooker(Protocol):
    """An onlooker is told of all work on Tensors. The ODE solver uses one to find comparisons."""

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        """Be told that a graph is about to run on these Tensors."""

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        """Be told that a call such as `int(x)` has made integers or bools from these Tensors."""


class Trailing(Protocol):
    """This is what recorded calls see of a `Trail`."""

    def note(self, slot: Any, node: Any) -> None: ...

    def shorten(self) -> None: ...


# A trail cuts slots from their past, so it is off for steps that an inner derivative goes through.
TRAIL: ContextVar[Trailing | None] = ContextVar("pijit trail", default=None)
ONLOOKER: ContextVar[Onlooker | None] = ContextVar("pijit onlooker", default=None)
RECORDING = ContextVar("pijit recording", default=True)
# Whether backward passes may be differentiated in turn, so that nodes must keep all their inputs.
NESTED = ContextVar("pijit nested", default=False)
# Whether the backward pass being recorded will be differentiated in its cotangents alone.
TRANSPOSING = ContextVar("pijit transposing", default=False)
WITHIN = ContextVar("pijit within", default=Within.NOTHING)


class setting(Generic[T]):
    """`with setting(variable, value)` sets a context variable, faster than a generator would."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)


def is_nested() -> bool:
    """Return whether this code runs on Tensors under `grad` or the like, and is being recorded."""
    return WITHIN.get() is Within.TRANSFORM and RECORDING.get()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients within this block or decorated function, so leaves can be updated."""
    with setting(RECORDING, False):
        yield
