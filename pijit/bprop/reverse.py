"""The reverse sweep. It emits ordinary nodes, so its result can be differentiated again.

A pure value has a value as its adjoint. A buffer has a buffer, and a view's adjoint is the same
view of that, so the gradient of a write costs as much as the write.
"""

from collections.abc import Iterable, Sequence

from pijit.ir.builder import current
from pijit.ir.graph import Effect, Node, Value, dependents
from pijit.ir.sizes import product
from pijit.ir.types import INT, Kind
from pijit.ops import buffers
from pijit.ops import elementwise as el
from pijit.ops.movement import expanded, filled, gather, iota, reshaped
from pijit.ops.reductions import reduce_sum


def active_values(nodes: Sequence[Node], sources: Iterable[Value]) -> set[Value]:
    """The floats that depend on the sources through floats."""
    return dependents(nodes, sources, lambda value: value.type.is_float)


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
        builder.position = node.position
        if node.primitive.effect in (Effect.ALLOCATE, Effect.WRITE):
            _reverse_write(node, active, adjoints)
        elif any(value in active and adjoints.has(value) for value in node.outputs):
            _reverse_node(node, active, adjoints)
    gradients = [adjoints.whole(source) if adjoints.has(source) else None for source in sources]
    builder.position, builder.is_backward = outer
    return gradients


def _reverse_node(node: Node, active: set[Value], adjoints: "_Adjoints") -> None:
    primitive, result = node.primitive, node.output
    if primitive is buffers.read:
        buffers.store(buffers.accumulate, adjoints.buffer(node.inputs[0]), adjoints.whole(result))
        return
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


def _reverse_write(node: Node, active: set[Value], adjoints: "_Adjoints") -> None:
    """The value takes what the buffer's adjoint holds there. Overwriting also clears that."""
    target, value, *indices = (*node.outputs, *node.inputs)
    if not adjoints.has_buffer(target):
        return
    adjoint = adjoints.buffer(target)
    if value in active:
        taken = gather(buffers.read(adjoint), *indices) if indices else buffers.read(adjoint)
        if indices and node.primitive is buffers.write:
            taken = el.where(_survivors(target, value, indices), taken, 0)
        adjoints.add(value, taken)
    if node.primitive is buffers.write:
        buffers.store(buffers.write, adjoint, filled(0, value.dtype, value.shape), *indices)


def _survivors(target: Value, value: Value, indices: Sequence[Value]) -> Value:
    """Where an index is repeated, only the last value written counts."""
    trailing = target.ndim - len(indices)
    picked = value.shape[: value.ndim - trailing]
    turns = reshaped(iota(length=product(picked)), picked)
    last = buffers.allocate(filled(0, INT, target.shape[: len(indices)]))
    buffers.store(buffers.write, last, turns, *indices)
    return reshaped(el.equal(gather(buffers.read(last), *indices), turns), picked + (1,) * trailing)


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
    """A value's adjoint may be narrow: it need only broadcast to the value's shape.

    So the cotangent of a sum stays a scalar while it passes through elementwise nodes.
    """

    def __init__(self) -> None:
        self._totals: dict[Value, Value] = {}
        self._buffers: dict[Value, Value] = {}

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

    def has_buffer(self, view: Value) -> bool:
        step = _view_step(view)
        return self.has_buffer(step.inputs[0]) if step else view in self._buffers

    def buffer(self, view: Value) -> Value:
        if step := _view_step(view):
            return buffers.viewed_like(step, self.buffer(step.inputs[0]))
        if view not in self._buffers:
            self._buffers[view] = buffers.allocate(filled(0, view.dtype, view.shape))
        return self._buffers[view]


def _view_step(buffer: Value) -> Node | None:
    assert buffer.type.kind is Kind.BUFFER
    node = current().producers.get(buffer)
    return node if node and node.primitive.is_view else None
