"""This pass keeps a graph from storing into outside elements that the user's code leaves alone.

Another thread may own those. Both steps come after differentiation, which knows only plain writes.
"""

from collections.abc import Mapping

from pijit.ir.analysis import buffer_owners
from pijit.ir.builder import Builder, current
from pijit.ir.functions import opened, reclose
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import BOOL
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import expanded, filled


def spare_other_elements(graph: Graph, marks: Mapping[Value, Value]) -> None:
    """Rewrite the writes to the graph's inputs, and to the private copies that are in `marks`.

    Each such copy has a buffer of booleans there, which gains the writes that keep it up to date.
    """
    owners, mirrors = buffer_owners(graph.nodes), dict(marks)
    shared = {*graph.inputs, *marks}

    def visit(region: Graph) -> None:
        nodes, region.nodes = region.nodes, []
        unchanged: dict[Value, Value] = {}  # the buffers that these values are fresh reads of
        for node in nodes:
            for inner in node.regions:
                with current().inside(inner):
                    visit(inner)
            if node.function and not shared.isdisjoint(node.buffers(Effect.WRITE)):
                function = opened(node)
                owners.update(buffer_owners(function.nodes, owners))
                with current().inside(function):
                    visit(function)
                reclose(node, function)
            current().position, first = node.position, next(iter(node.inputs), None)
            is_shared = node.primitive is buffers.write and owners[node.inputs[0]] in shared
            region.nodes.append(_masked(node, unchanged) if is_shared else node)
            if first in mirrors:
                _mirror(region.nodes[-1], mirrors)
            if node.primitive is buffers.read:
                unchanged[node.output] = node.inputs[0]
            elif node.regions or node.buffers(Effect.WRITE):
                unchanged.clear()

    if any(owner in shared for owner in owners.values()):
        with Builder(graph).active():
            visit(graph)


def _masked(write: Node, unchanged: Mapping[Value, Value]) -> Node:
    """Return the write, or a masked one if it puts some elements back as they were."""
    target, value, *indices = write.inputs
    choice = current().producers.get(value)
    if indices or choice is None or choice.primitive is not el.where:
        return write
    mask, new, old = choice.inputs
    if unchanged.get(old) is not target:
        return write
    operands = target, expanded(new, target.shape), expanded(mask, target.shape)
    return Node(buffers.write_where, operands, {}, (), position=write.position)


def _mirror(node: Node, mirrors: dict[Value, Value]) -> None:
    """Repeat a node's view or write on the boolean buffer that marks the written elements."""
    marks = mirrors[node.inputs[0]]
    if node.primitive.is_view:
        mirrors[node.output] = buffers.viewed_like(node, marks)
    elif node.primitive.effect is Effect.WRITE:
        primitive = buffers.write if node.primitive is buffers.accumulate else node.primitive
        buffers.store(primitive, marks, filled(True, BOOL, node.inputs[1].shape), *node.inputs[2:])
