"""Finds cheaper forms of array operations, from the nodes that make their operands."""

from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, reduce_sum

SHORTEST_SIDE = 12  # of a complex product that is split into real ones


def cheaper_result(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Emit the node's result from these operands in a cheaper way, if there is one."""
    if node.primitive is reduce_sum and 0 in node.attributes["axes"]:
        return _sum_under_a_mask(inputs[0], node.attributes["axes"])
    if node.primitive is matmul and node.output.type.is_complex:
        return _by_real_products(*inputs)
    return None


def _sum_under_a_mask(picked: Value, axes: tuple[int, ...]) -> Value | None:
    """Add up `x[mask]` in one sweep, with no list of places."""
    producers = current().producers
    gather = producers.get(picked)
    if not gather or gather.primitive is not move.gather or len(gather.inputs) != 2:
        return None
    x, places = gather.inputs
    finder = producers.get(places)
    if not finder or finder.primitive is not move.nonzero or finder.inputs[0].shape != x.shape:
        return None
    return reduce_sum(el.where(finder.inputs[0], x, 0), axes=axes)


def _by_real_products(left: Value, right: Value) -> Value | None:
    """Multiply complex matrices as four real ones, which the runtime library does in blocks."""
    sides = *left.shape[-2:], right.shape[-1]
    if any(isinstance(side, int) and side < SHORTEST_SIDE for side in sides):
        return None
    (a, b), (c, d) = ((el.real_part(x), complexes.imag_part(x)) for x in (left, right))
    return complexes.make_complex(matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c))
