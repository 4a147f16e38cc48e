"""Per-thread state that decides what is recorded."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Within(enum.Enum):
    """What the running Python stands in for."""

    NOTHING = enum.auto()
    JIT = enum.auto()  # a jitted function that was not captured
    TRANSFORM = enum.auto()  # the same under `grad` or `vjp`, where arrays are Tensors in disguise


class Onlooker(Protocol):
    """A watcher of the work on Tensors, which looks for the discrete choices in it."""

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        """Take note that a `RecordedGraph` is about to run."""

    def see_call(self, operands: Sequence[Any], result: object) -> None:
        """Take note that a call on these Tensors, which is no graph, gave a discrete result."""


ONLOOKER: ContextVar[Onlooker | None] = ContextVar("pijit onlooker", default=None)
RECORDING = ContextVar("pijit recording", default=True)
# Whether backward passes may be differentiated in turn, so that nodes must keep all their inputs.
NESTED = ContextVar("pijit nested", default=False)
# Whether the backward pass being recorded will be differentiated in its cotangents alone.
TRANSPOSING = ContextVar("pijit transposing", default=False)
WITHIN = ContextVar("pijit within", default=Within.NOTHING)


class setting(Generic[T]):
    """A context in which the variable has the value. A generator would cost three times as much."""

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
    """A context, or a decorator, in which Tensors record nothing and leaves may be updated."""
    with setting(RECORDING, False):
        yield
