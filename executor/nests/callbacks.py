"""Lowers the nodes that leave the kernel: library calls, host calls and side exits."""

from pijit.executor.nests.ir import (
    LOOK_IS_DUE,
    UNDISTURBED,
    Call,
    Check,
    Choice,
    Expression,
    Index,
    Literal,
    Store,
    Strided,
)
from pijit.executor.nests.lowering import Formula, Lowering, allocate, is_short, place
from pijit.executor.nests.rules import in_memory, lowers
from pijit.ir.graph import PRIMITIVES, Effect, Node, Value
from pijit.ir.types import BOOL, Kind
from pijit.ops.primitives import host, runtime
from pijit.ops.primitives import solvers as solvers  # it defines one of the calls


def strided(formula: Formula) -> Strided:
    found = formula.strided()
    assert found
    return Strided(found[0], formula.shape, tuple(found[1]))


@lowers(*(primitive for primitive in PRIMITIVES.values() if primitive.is_call))
def _call(lowering: Lowering, node: Node) -> None:
    results = [allocate(value.dtype, value.shape) for value in node.outputs]
    operands = [strided(in_memory(lowering, value)) for value in node.inputs]
    is_ordered = node.primitive.effect is Effect.HOST
    slot, routine = node.attributes["call"], node.primitive.routine
    arrays = operands, list(map(strided, results))
    options = node.primitive.constants(node) if node.primitive.constants else ()
    lowering.body.append(
        Call(slot, *arrays, is_ordered, routine, position=node.position, options=options)
    )
    for value, result in zip(node.outputs, results, strict=True):
        lowering.define(value, result)


@lowers(runtime.check)
def _check(lowering: Lowering, node: Node) -> None:
    holds = lowering.formula(node.inputs[0]).sample()
    if node.calls_python:
        _leave_unless(holds, lowering, node)
    else:
        lowering.body.append(Check(holds, "is_bet" in node.attributes))


@lowers(host.pause)
def _pause(lowering: Lowering, node: Node) -> None:
    _leave_unless(Index(UNDISTURBED.size), lowering, node)


@lowers(host.look)
def _look(lowering: Lowering, node: Node) -> Formula:
    answer = lowering.store(Formula((), lambda _: Literal(True, BOOL)))
    asking = Call(node.attributes["call"], [], [strided(answer)], True, position=node.position)
    asking.defers_errors = True  # Ctrl-C may be noticed in it, and the answer then stays no
    no = Store(place(answer, []), Literal(False, BOOL))
    lowering.body.append(Choice(Index(LOOK_IS_DUE.size), ([no, asking], [])))
    return answer


def _is_small(value: Value) -> bool:
    return is_short(value.type.size) and value.type.kind is not Kind.BUFFER


def _leave_unless(holds: Expression, lowering: Lowering, node: Node) -> None:
    choice = Choice(holds, ([], []), node.position)
    with lowering.aside(choice.bodies[1]):
        # Copies, so that the originals can stay in registers.
        state = [
            lowering.store(lowering.formula(x)) if _is_small(x) else in_memory(lowering, x)
            for x in node.inputs
        ]
        call = Call(node.attributes["call"], list(map(strided, state)), [], True, leaves=True)
        lowering.body.append(call)
    lowering.body.append(choice)
