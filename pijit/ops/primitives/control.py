"""Branches and loops, and the stacks on which a forward pass leaves values for backward.

Result k of either node is output k of a region. A loop also lines its operands up with its body's
inputs: the trip limit and the index come first, as do "go on" and the number of trips made.
"""

from collections.abc import Sequence
from typing import Any

from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Primitive, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import BOOL, INT, DType, Kind, Type

ENDLESS = 2**63 - 1  # the trip limit of a loop that only its body ends


def _forms(values: Sequence[Any]) -> list[tuple[DType, Shape]]:
    return [(value.dtype, value.shape) for value in values]


def _branch_type(condition: Type, regions: tuple[Graph, Graph]) -> tuple[Type, ...]:
    assert _forms([condition]) == [(BOOL, ())]
    assert _forms(regions[0].outputs) == _forms(regions[1].outputs)
    return tuple(value.type._replace(equals=None) for value in regions[0].outputs)


def _loop_type(limit: Type, *first: Type, regions: tuple[Graph]) -> tuple[Type, ...]:
    (body,) = regions
    assert _forms([limit, *first]) == _forms(body.inputs)
    assert [(BOOL, ()), *_forms(first)] == _forms(body.outputs)
    return Type(INT, (), Kind.PYTHON), *(value.type for value in body.inputs[1:])


def _by_the_back_end(*_: Any) -> None:
    raise AssertionError("each back end spells control flow itself")


branch = Primitive("branch", _branch_type, _by_the_back_end)
loop = Primitive("loop", _loop_type, _by_the_back_end)


def emit(primitive: Primitive, operands: Sequence[Value], *regions: Graph) -> tuple[Value, ...]:
    return current().emit(primitive, tuple(operands), {"regions": regions}).outputs


# One node pushes onto a stack, and one pops from it as often.
stack = Primitive(
    "stack", lambda dtype: Type(dtype, (), Kind.BUFFER), lambda dtype: [], effect=Effect.ALLOCATE
)
push = Primitive("push", lambda onto, value: (), list.append, effect=Effect.WRITE)
pop = Primitive(
    "pop",
    lambda off, shape: Type(off.dtype, shape),
    lambda off, shape: off.pop(),
    effect=Effect.READ,
)
