"""These context variables decide, for each thread, what is recorded."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Within(enum.Enum):
    """This says whether CPython is running the body of a jitted or a transformed function."""

    NOTHING = enum.auto()
    JIT = enum.auto()  # a jitted function that was not captured
    TRANSFORM = enum.auto()  # the same under `grad` or `vjp`, where arrays are stand-ins


class Onlooker(Protocol):
    """An onlooker is told of all work on Tensors, so that it can find an ODE's decisions."""

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        """Take note that a `RecordedGraph` is about to run."""

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        """Note that a call outside any graph has made integers or bools of these Tensors."""


ONLOOKER: ContextVar[Onlooker | None] = ContextVar("pijit onlooker", default=None)
RECORDING = ContextVar("pijit recording", default=True)
# Whether backward passes may be differentiated in turn, so that nodes must keep all their inputs.
NESTED = ContextVar("pijit nested", default=False)
# Whether the backward pass being recorded will be differentiated in its cotangents alone.
TRANSPOSING = ContextVar("pijit transposing", default=False)
WITHIN = ContextVar("pijit within", default=Within.NOTHING)


class setting(Generic[T]):
    """This sets a context variable within a `with` block, faster than a generator could."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)


def is_nested() -> bool:
    """Return whether a transform that CPython runs may differentiate what is recorded now."""
    return WITHIN.get() is Within.TRANSFORM and RECORDING.get()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients within this block or decorated function, so leaves can be updated."""
    with setting(RECORDING, False):
        yield
