"""The reverse sweep. It emits ordinary nodes, so its result can be differentiated again."""

from collections.abc import Iterable, Sequence

from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ops.movement import expanded, filled, reshaped
from pijit.ops.reductions import reduce_sum


def active_values(nodes: Iterable[Node], sources: Iterable[Value]) -> set[Value]:
    """The floats that depend on the sources through floats."""
    active = set(sources)
    for node in nodes:
        if not active.isdisjoint(node.uses()):
            active.update(value for value in node.outputs if value.type.is_float)
    return active


def backpropagate(
    nodes: Sequence[Node], seeds: Iterable[tuple[Value, Value]], sources: Sequence[Value]
) -> list[Value | None]:
    """Emit the gradient of each source, given cotangents for some of the nodes' results.

    A zero is symbolic: it is None, and costs no code.
    """
    builder = current()
    outer = builder.position, builder.is_backward
    builder.is_backward = True
    active, adjoints = active_values(nodes, sources), _Adjoints()
    for result, cotangent in seeds:
        adjoints.add(result, cotangent)
    for node in reversed(nodes):
        if any(value in active and adjoints.has(value) for value in node.outputs):
            builder.position = node.position
            _reverse_node(node, active, adjoints)
    gradients = [adjoints.whole(source) if adjoints.has(source) else None for source in sources]
    builder.position, builder.is_backward = outer
    return gradients


def _reverse_node(node: Node, active: set[Value], adjoints: "_Adjoints") -> None:
    primitive, result = node.primitive, node.output
    assert primitive.vjp is not None, f"{primitive} maps floats to floats but has no derivative"
    cotangent = adjoints.narrow(result) if primitive.is_elementwise else adjoints.whole(result)
    for index, operand in enumerate(node.inputs):
        if operand not in active:
            continue
        contribution = primitive.vjp(node, index, cotangent)
        if contribution is None:
            continue
        if not isinstance(contribution, Value):
            adjoints.replace(operand, contribution(adjoints.whole(operand)))
            continue
        if primitive.is_elementwise and operand.shape != result.shape:
            contribution = expanded(contribution, result.shape)
        adjoints.add(operand, _unbroadcast(contribution, operand))


def _unbroadcast(contribution: Value, operand: Value) -> Value:
    """Sum over the axes along which the operand was broadcast."""
    extra = contribution.ndim - operand.ndim
    axes = tuple(
        axis
        for axis, dim in enumerate(contribution.shape)
        if dim != 1 and (axis < extra or operand.shape[axis - extra] == 1)
    )
    total = reduce_sum(contribution, axes=axes) if axes else contribution
    return reshaped(total, total.shape[max(extra, 0) :])


class _Adjoints:
    """An adjoint may be narrow: it need only broadcast to its value's shape.

    So the cotangent of a sum stays a scalar while it passes through elementwise nodes.
    """

    def __init__(self) -> None:
        self._totals: dict[Value, Value] = {}

    def has(self, value: Value) -> bool:
        return value in self._totals

    def narrow(self, value: Value) -> Value:
        return self._totals[value]

    def whole(self, value: Value) -> Value:
        if value not in self._totals:
            return filled(0, value.dtype, value.shape)
        return expanded(self._totals[value], value.shape)

    def add(self, value: Value, contribution: Value) -> None:
        total = self._totals.get(value)
        self._totals[value] = contribution if total is None else total + contribution

    def replace(self, value: Value, total: Value) -> None:
        self._totals[value] = total
