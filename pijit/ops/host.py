"""Nodes that run Python code which came with the graph. Each knows that code by its `slot`."""

from contextvars import ContextVar
from typing import Any, Protocol

from pijit.ir.graph import Effect, Primitive


class Host(Protocol):
    """The Python side of one run of a graph."""

    may_repeat: bool  # set before a run that may be rewound

    def call(self, slot: int, values: tuple[Any, ...]) -> Any: ...

    def rewind(self) -> None:
        """Prepare for the graph to run again without repeating an effect."""


HOST: ContextVar[Host] = ContextVar("pijit host")


def _call(*values: Any, slot: int, **_: Any) -> Any:
    return HOST.get().call(slot, values)


# Printing, a random draw or the like. Its results have the `types`.
host = Primitive(
    "host", lambda *_, types, **__: types, _call, cost=100, effect=Effect.HOST, is_call=True
)
# The frames at the start of an iteration, for the handlers that Ctrl-C must pass through.
pause = Primitive("pause", lambda *_, slot: (), _call, effect=Effect.EXIT)
# Frames that the checks after it may resume from. The tracer removes it again.
checkpoint = Primitive("checkpoint", lambda *_, slot: (), _call, effect=Effect.EXIT)
