"""Per-thread state that decides what is recorded."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Within(enum.Enum):
    """What the running Python stands in for."""

    NOTHING = enum.auto()
    JIT = enum.auto()  # a jitted function that was not captured
    TRANSFORM = enum.auto()  # the same under `grad` or `vjp`, where arrays are Tensors in disguise


class Onlooker(Protocol):
    """It is shown the work on Tensors, in order to find the discrete choices in it."""

    def see_graph(self, recorded: Any, inputs: Sequence[Any]) -> None:
        """A `RecordedGraph` is about to run."""

    def see_call(self, operands: Sequence[Any], result: Any) -> None:
        """A call on these Tensors that is no graph has given a discrete result."""


ONLOOKER: ContextVar[Onlooker | None] = ContextVar("pijit onlooker", default=None)
RECORDING = ContextVar("pijit recording", default=True)
# Whether backward passes may be differentiated in turn, so that nodes must keep all their inputs.
NESTED = ContextVar("pijit nested", default=False)
WITHIN = ContextVar("pijit within", default=Within.NOTHING)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def is_nested() -> bool:
    """Whether a transform that CPython runs may differentiate what is recorded now."""
    return WITHIN.get() is Within.TRANSFORM and RECORDING.get()


def no_grad() -> AbstractContextManager[None]:
    """A context, or a decorator, in which Tensors record nothing and leaves may be updated."""
    return setting(RECORDING, False)
