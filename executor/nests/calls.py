"""Lowering the nodes that leave the kernel: library calls, host calls and side exits."""

from collections.abc import Iterable

from pijit.executor.nests.ir import UNDISTURBED, Call, Check, Choice, Expression, Index, Strided
from pijit.executor.nests.lowering import Formula, Lowering, allocate
from pijit.executor.nests.rules import in_memory, lowers
from pijit.ir.graph import PRIMITIVES, Effect, Node, Value
from pijit.ops import host, runtime


def _strided(formula: Formula) -> Strided:
    found = formula.strided()
    assert found
    return Strided(found[0], formula.shape, tuple(found[1]))


def _operands(lowering: Lowering, values: Iterable[Value]) -> list[Strided]:
    return [_strided(in_memory(lowering, value)) for value in values]


@lowers(*(primitive for primitive in PRIMITIVES.values() if primitive.is_call))
def _call(lowering: Lowering, node: Node) -> None:
    results = [allocate(value.dtype, value.shape) for value in node.outputs]
    operands = _operands(lowering, node.inputs)
    is_ordered = node.primitive.effect is Effect.HOST
    slot, routine = node.attributes["call"], node.primitive.routine
    arrays = operands, list(map(_strided, results))
    lowering.body.append(Call(slot, *arrays, is_ordered, routine, node.position))
    for value, result in zip(node.outputs, results, strict=True):
        lowering.define(value, result)


@lowers(runtime.check)
def _check(lowering: Lowering, node: Node) -> None:
    holds = lowering.formula(node.inputs[0]).sample()
    if node.calls_python:
        _leave_unless(holds, lowering, node)
    else:
        lowering.body.append(Check(holds))


@lowers(host.pause)
def _pause(lowering: Lowering, node: Node) -> None:
    _leave_unless(Index(UNDISTURBED.size), lowering, node)


def _leave_unless(holds: Expression, lowering: Lowering, node: Node) -> None:
    choice = Choice(holds, ([], []))
    with lowering.aside(choice.bodies[1]):
        state = _operands(lowering, node.inputs)
        lowering.body.append(Call(node.attributes["call"], state, [], is_ordered=True))
    lowering.body.append(choice)
