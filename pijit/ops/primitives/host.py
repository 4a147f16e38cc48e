"""Nodes that run Python code which came with the graph. Each knows that code by its `slot`."""

from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from pijit.ir.graph import Effect, Primitive
from pijit.ir.types import BOOL, Kind, Type


class Host(Protocol):
    """This is the Python side of one run of a graph, which host nodes call."""

    def call(self, slot: int, values: tuple[Any, ...]) -> object: ...


HOST: ContextVar[Host] = ContextVar("pijit host")


def _call(*values: object, slot: int, **_: object) -> object:
    return HOST.get().call(slot, values)


def _look(slot: int) -> np.bool_:
    return np.bool_(_call(slot=slot))


# It prints, draws random numbers or the like. The attribute `types` gives its results' types.
host = Primitive(
    "host", lambda *_, types, **__: types, _call, cost=100, effect=Effect.HOST, is_call=True
)
# It offers the frames at the start of an iteration, so that Ctrl-C can reach the user's handlers.
# At the start of a function it offers only the changes that wait for the graph's end.
pause = Primitive("pause", lambda *_, slot: (), _call, effect=Effect.EXIT)
# It tells whether the outside is still as the guards found it. Native code asks only now and then.
look = Primitive("look", lambda slot: Type(BOOL, (), Kind.SCALAR), _look, effect=Effect.EXIT)
# It holds frames from which the checks after it may resume. The tracer removes it again.
checkpoint = Primitive("checkpoint", lambda *_, slot: (), _call, effect=Effect.EXIT)
