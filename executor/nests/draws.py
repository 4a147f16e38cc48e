"""Lowers random draws that have a C routine."""

from dataclasses import dataclass

from pijit.executor.nests.callbacks import strided
from pijit.executor.nests.ir import Call, Strided
from pijit.executor.nests.lowering import Lowering, allocate, dense_strides
from pijit.executor.nests.rules import in_memory, lowers
from pijit.ir.graph import Node, Value
from pijit.ops.primitives import host

WORK_OF_A_NUMBER = 50


@dataclass(eq=False, kw_only=True)
class Draw(Call):
    """This is a call to Python for which the C back end first tries `routine`.

    Its fields are the attributes of the primitive `draw`.
    """

    stream: tuple[int, str | None, int]
    arity: int
    constants: tuple[int, ...]
    is_by_element: bool

    @property
    def parameters(self) -> list[Strided]:
        return self.operands[: self.arity]


def _operand(lowering: Lowering, value: Value, must_be_dense: bool) -> Strided:
    formula = in_memory(lowering, value)
    if must_be_dense and list(strided(formula).strides) != dense_strides(value.shape):
        formula = lowering.store(formula, range(value.ndim))
    return strided(formula)


@lowers(host.draw)
def _draw(lowering: Lowering, node: Node) -> None:
    names = "routine", "stream", "arity", "constants", "is_by_element"
    fields = {name: node.attributes[name] for name in names}
    operands = [_operand(lowering, value, not fields["is_by_element"]) for value in node.inputs]
    results = [allocate(value.dtype, value.shape) for value in node.outputs]
    arrays = operands, list(map(strided, results))
    draw = Draw(node.attributes["call"], *arrays, True, position=node.position, **fields)
    draw.work = WORK_OF_A_NUMBER * node.outputs[0].type.size + sum(v.type.size for v in node.inputs)
    lowering.body.append(draw)
    for value, result in zip(node.outputs, results, strict=True):
        lowering.define(value, result)
