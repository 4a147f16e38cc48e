"""Defines branches, loops and calls, and the stacks that a backward pass takes values from.

Result k of a branch or a loop is output k of a region. A loop also lines its operands up with its
body's inputs: the trip limit and the index come first, as do "go on" and the number of trips made.
`pijit.ir.functions` describes calls.
"""

from collections.abc import Callable, Sequence

from pijit._support.errors import SideExit
from pijit.ir.builder import current
from pijit.ir.functions import bindings, call_parts
from pijit.ir.graph import Effect, Graph, Primitive, Regions, Value
from pijit.ir.sizes import Dim, Shape, Size, substitute
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ir.verifier import forms
from pijit.ops.primitives.runtime import size_value

ENDLESS = 2**63 - 1  # the trip limit of a loop that only its body ends
TOO_DEEP = "a recursion goes too deep"


def _branch_type(condition: Type, regions: tuple[Graph, Graph]) -> tuple[Type, ...]:
    assert forms([condition]) == [(BOOL, ())]
    assert forms(regions[0].outputs) == forms(regions[1].outputs)
    return tuple(value.type._replace(equals=None) for value in regions[0].outputs)


def _loop_type(limit: Type, *first: Type, regions: tuple[Graph]) -> tuple[Type, ...]:
    (body,) = regions
    assert forms([limit, *first]) == forms(body.inputs)
    assert [(BOOL, ()), *forms(first)] == forms(body.outputs)
    return Type(INT, (), Kind.PYTHON), *(value.type for value in body.inputs[1:])


def _call_type(*operands: Type, function: Graph, count: int, sizes: Shape) -> tuple[Type, ...]:
    meanings = bindings(function, sizes)

    def outside(value: Value) -> Type:
        shape = tuple(substitute(dim, meanings) for dim in value.shape)
        return value.type._replace(shape=shape, equals=None)

    assert len(operands) + len(sizes) == len(function.inputs)
    assert forms(operands) == forms([*map(outside, function.inputs[: len(operands)])])
    return tuple(map(outside, function.outputs))


class _TooDeep(SideExit, RecursionError):
    """A recursion has gone too deep. Forward this is a side exit; backward the user sees it."""


def _call(function: Callable[..., object], *inputs: object) -> object:
    try:
        return function(*inputs)
    except RecursionError:
        raise _TooDeep(TOO_DEEP) from None


def _by_the_back_end(*_: object) -> None:
    raise AssertionError("each back end spells control flow itself")


branch = Primitive("branch", _branch_type, _by_the_back_end, regions=Regions.SIDES)
loop = Primitive("loop", _loop_type, _by_the_back_end, regions=Regions.BODY)
call = Primitive("call", _call_type, _call, effect=Effect.CALL)
recur = Primitive("recur", lambda *_, count, types: types, _by_the_back_end, effect=Effect.CALL)


def emit(primitive: Primitive, operands: Sequence[Value], *regions: Graph) -> tuple[Value, ...]:
    return current().emit(primitive, tuple(operands), {"regions": regions}).outputs


def in_a_loop(count: Dim, trip: Callable[[Size], None]) -> None:
    """Emit a loop that carries nothing, whose body is what `trip` emits for the index."""
    builder = current()
    with builder.inside(body := Graph("body")):
        index = builder.loop_index(count)
        body.inputs = [Value(Type(INT, (), Kind.PYTHON, index))]
        trip(index)
        body.outputs = [builder.literal(True, BOOL)]
    emit(loop, [size_value(count)], body)


def emit_call(region: Graph, arguments: Sequence[Value]) -> tuple[Value, ...]:
    """Emit a `call` node that runs `region` as a function, and return the call's results."""
    return current().emit(call, *call_parts(region, arguments)).outputs


def emit_recur(arguments: Sequence[Value], types: Sequence[Type]) -> tuple[Value, ...]:
    """Emit a recursive call of the function being built, and return results of these types."""
    attributes = {"count": len(arguments), "types": tuple(types)}
    return current().emit(recur, tuple(arguments), attributes).outputs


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


def is_stack(value: Value) -> bool:
    producer = current().producers.get(value)
    return producer is not None and producer.primitive is stack
