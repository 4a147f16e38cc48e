"""These primitives call Python code from a running graph. Their `slot` numbers that code."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from pijit.ir.graph import Effect, Primitive
from pijit.ir.types import BOOL, Kind, Type


class Host(Protocol):
    """A host runs the Python code, such as a `print`, that a running graph calls by number."""

    def call(self, slot: int, values: tuple[Any, ...]) -> object: ...


HOST: ContextVar[Host] = ContextVar("pijit host")


def _call(*values: object, slot: int, **_: object) -> object:
    return HOST.get().call(slot, values)


def _look(slot: int) -> np.bool_:
    return np.bool_(_call(slot=slot))


# A call that prints, draws random numbers or the like. `types` gives its results' types.
host = Primitive(
    "host", lambda *_, types, **__: types, _call, cost=100, effect=Effect.HOST, is_call=True
)
# A draw is a host call for random numbers, which C code spares with the attribute `routine`.
# That takes the first `arity` operands and then the `constants`. It `is_by_element`, or fills the
# whole result. `stream` numbers the generator, and gives its guards' variable or else its slot.
draw = replace(host, name="draw", routine="the node's own")
# At the start of a loop's trip, this hands over the variables, so that Ctrl-C can reach the user's
# handlers. At the start of a function it hands over only the changes to outside objects.
pause = Primitive("pause", lambda *_, slot: (), _call, effect=Effect.EXIT)
# A look tells whether the graph's guards still hold. Native code asks only now and then.
look = Primitive("look", lambda slot: Type(BOOL, (), Kind.SCALAR), _look, effect=Effect.EXIT)
# A checkpoint holds the variables from which later checks resume. The tracer removes it again.
checkpoint = Primitive("checkpoint", lambda *_, slot: (), _call, effect=Effect.EXIT)
