"""Holds the adjoints of one region's values and buffers: the sums of their cotangents so far."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pijit.bprop.tape import new_stack
from pijit.ir.analysis import all_nodes, dependents
from pijit.ir.functions import opened
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import Kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives.collectives import transposed_results
from pijit.ops.primitives.movement import expanded, filled
from pijit.ops.primitives.pass_through import stop_gradient


def active_values(nodes: Sequence[Node], sources: Iterable[Value]) -> set[Value]:
    """Return the float or complex values that have a derivative in `sources` or another rank."""
    sources = [*sources, *transposed_results(nodes)]
    stopped = {node.output for node in all_nodes(nodes) if node.primitive is stop_gradient}
    return dependents(nodes, sources, lambda value: value.type.is_inexact and value not in stopped)


def open_function(call: Node, active: set[Value]) -> Graph:
    """Return an editable copy of a call's function, and add its active values to `active`."""
    function = opened(call)
    calls = [call, *(node for node in all_nodes(function.nodes) if node.recurs)]
    sources, count = active.intersection(call.inputs), -1
    while count < len(sources):
        count = len(sources)
        active |= active_values(function.nodes, sources)
        flows = (pair for each in calls for pair in zip(each.inputs, function.inputs, strict=False))
        sources |= {parameter for argument, parameter in flows if argument in active}
    return function


class Adjoints:
    """A backward sweep keeps here each value's adjoint, the sum of its cotangents so far.

    An adjoint may be *narrow*: it need only broadcast to the value's shape, so the cotangent of a
    sum stays a scalar through elementwise nodes. A buffer's adjoint is a buffer, and a view's is
    the same view of that. An array that a loop reads gets a buffer too, so that a trip that reads
    `x[i]` adds to only one element.
    """

    def __init__(self, home: Graph, depth: int, outer: Adjoints | None = None) -> None:
        self.home = home  # the graph that the sweep started in
        self.depth = depth  # how many more times the gradient may be differentiated
        self._totals: dict[Value, Value] = {}
        self._buffers: dict[Value, Value] = dict(outer._buffers) if outer else {}
        self._stacks: dict[Value, Value] = outer._stacks if outer else {}

    def has(self, value: Value) -> bool:
        return value in self._totals

    def narrow(self, value: Value) -> Value:
        return self._totals[value]

    def whole(self, value: Value) -> Value:
        if value not in self._totals:
            return filled(0, value.dtype, value.shape)
        return expanded(self._totals[value], value.shape)

    def add(self, value: Value, contribution: Value) -> None:
        if value in self._buffers:
            whole = expanded(contribution, value.shape)
            buffers.store(buffers.accumulate, self._buffers[value], whole)
            return
        total = self._totals.get(value)
        self._totals[value] = contribution if total is None else total + contribution

    def replace(self, value: Value, total: Value) -> None:
        self._totals[value] = total

    def take(self, value: Value) -> Value | None:
        return self._totals.pop(value, None)

    def hand_over(self, original: Value, copy: Value) -> None:
        """Move a value's adjoint to its recomputed `copy`. Two buffers share one adjoint."""
        if original.type.kind is not Kind.BUFFER:
            if original in self._totals:
                self._totals[copy] = self._totals.pop(original)
        elif original in self._buffers:
            self._buffers[copy] = self._buffers[original]

    def is_in_buffer(self, value: Value) -> bool:
        return value in self._buffers

    def move_to_buffer(self, value: Value) -> None:
        self._buffers[value] = buffers.allocate(self.whole(value))

    def move_back(self, value: Value) -> None:
        self._totals[value] = buffers.read(self._buffers.pop(value))

    def has_buffer(self, view: Value) -> bool:
        step = self._view_step(view)
        return self.has_buffer(step.inputs[0]) if step else view in self._buffers

    def buffer(self, view: Value) -> Value:
        if step := self._view_step(view):
            return buffers.viewed_with_room(step, self.buffer(step.inputs[0]))
        if view not in self._buffers:
            self._buffers[view] = buffers.zeros_like(view)
        return self._buffers[view]

    def _view_step(self, buffer: Value) -> Node | None:
        return None if buffer in self._buffers else buffers.view_step(buffer)

    def has_stack(self, stack: Value) -> bool:
        return stack in self._stacks

    def stack(self, stack: Value) -> Value:
        if stack not in self._stacks:
            self._stacks[stack] = new_stack(self.home, stack.dtype)
        return self._stacks[stack]
