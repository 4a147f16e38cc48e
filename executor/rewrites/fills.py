"""Spares a new buffer its first contents, if a loop is about to write each of its rows."""

from pijit.executor.rewrites.bounds import Bounds, size_of
from pijit.ir.analysis import all_nodes, buffer_owners, repeats
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import without_floor
from pijit.ops.primitives import buffers
from pijit.ops.primitives import movement as move


def without_idle_fills(graph: Graph) -> Graph:
    _mark(graph, buffer_owners(graph.nodes))
    return graph


def _mark(graph: Graph, owners: dict[Value, Value]) -> None:
    unused: dict[Value, Node] = {}  # the allocations that no node has read or written so far
    for node in graph.nodes:
        for region in node.regions:
            _mark(region, owners)
        users: dict[Value, list[Node]] = {}
        for inner in (x for x in all_nodes([node]) if not x.primitive.is_view) if unused else ():
            for owner in (owners[value] for value in inner.inputs if value in owners):
                users.setdefault(owner, []).append(inner)
        for buffer in users.keys() & unused.keys():
            allocation = unused.pop(buffer)
            if repeats(node) and _writes_each_row(node, buffer, users[buffer]):
                allocation.attributes = {"is_overwritten": True}
        if node.primitive is buffers.allocate:
            unused[node.output] = node


def _writes_each_row(loop: Node, buffer: Value, users: list[Node]) -> bool:
    """Return whether the only use of the buffer in trip `i` is a write to all of its row `i`."""
    (body,), (write, *others), trips = loop.regions, users, size_of(loop.inputs[0])
    if others or write.primitive is not buffers.write or write.inputs[2:]:
        return False
    if trips is None or not body.outputs[0].literal or write not in body.nodes:
        return False
    bounds, producers = Bounds(), {value: node for node in body.nodes for value in node.outputs}
    for node in body.nodes:
        bounds.note(node)
    view = producers.get(write.inputs[0])
    while view and view.primitive is move.reshape:
        view = producers.get(view.inputs[0])
    if not view or view.primitive is not move.window or view.inputs[0] is not buffer:
        return False
    starts = tuple(map(bounds.plain, view.attributes["starts"]))
    index = body.inputs[0].type.equals
    return index is not None and any(
        without_floor(length) == without_floor(trips)
        and starts == move.replaced((0,) * buffer.ndim, axis, index)
        and view.output.shape == move.replaced(buffer.shape, axis, 1)
        for axis, length in enumerate(buffer.shape)
    )
