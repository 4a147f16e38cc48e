"""Runs forward nodes again within a backward pass, so that their values need no tape."""

from collections.abc import Mapping, Sequence

from pijit.bprop.messages import have_fixed_shapes
from pijit.ir.analysis import all_nodes, buffer_owners
from pijit.ir.cloning import Copies, can_repeat
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import Kind, Type
from pijit.ops.primitives import buffers, control


def outer_buffers(nodes: Sequence[Node]) -> list[Value]:
    """Return the buffers, and views of buffers, that the nodes use but do not make."""
    made = {value for node in nodes for value in node.outputs}
    used = (value for node in nodes for value in node.uses() if value.type.kind is Kind.BUFFER)
    return [value for value in dict.fromkeys(used) if value not in made]


def read_owners(nodes: Sequence[Node]) -> list[Value]:
    """Return the buffers that the nodes read but did not make, with a view's base for a view."""
    owners, outer = buffer_owners(nodes), set(outer_buffers(nodes))
    reads = (owners[each] for node in all_nodes(nodes) for each in node.buffers(Effect.READ))
    return list(dict.fromkeys(buffers.base_of(buffer) for buffer in reads if buffer in outer))


def can_recompute(nodes: Sequence[Node]) -> bool:
    is_simple = not any(map(control.is_stack, outer_buffers(nodes))) and have_fixed_shapes(nodes)
    return is_simple and can_repeat(nodes) and not any(map(buffers.is_growing, read_owners(nodes)))


def private_buffers(nodes: Sequence[Node], forward: Graph) -> Copies:
    """Emit copies of the outer buffers that the nodes use, as they were before the nodes ran.

    `forward` is the graph that the nodes are in, and gains the reads that save those contents.
    """
    copies: Copies = {}
    for owner in read_owners(nodes):
        saved = Value(Type(owner.dtype, owner.shape))
        snapshot = Node(buffers.read, (owner,), {}, (saved,), is_backward=True)
        forward.nodes.insert(forward.nodes.index(nodes[0]), snapshot)
        copies[owner] = buffers.allocate(saved)

    def copy_of(buffer: Value) -> Value:
        if buffer not in copies:
            if step := buffers.view_step(buffer):
                copies[buffer] = buffers.viewed_like(step, copy_of(step.inputs[0]))
            else:  # it is only written, so the writes are pruned later
                copies[buffer] = buffers.zeros_like(buffer)
        return copies[buffer]

    for buffer in outer_buffers(nodes):
        copy_of(buffer)
    return copies


def refilled(nodes: Sequence[Node], contents: Mapping[Value, Value]) -> Copies:
    """Emit buffers with these contents in place of some others, and the nodes' views of them."""
    copies: Copies = {}
    for buffer, first in contents.items():
        if not buffers.is_growing(buffer):
            copies[buffer] = buffers.allocate(first)
            continue
        copies[buffer] = buffers.rows(dtype=first.dtype, shape=first.shape[1:])
        buffers.make_room(copies[buffer], first.shape[0] + 1)
        buffers.store(buffers.write, buffers.some_rows(copies[buffer], 0, first.shape[0]), first)

    def copy_of(view: Value) -> Value:
        if view not in copies and (step := buffers.view_step(view)):
            copies[view] = buffers.viewed_like(step, copy_of(step.inputs[0]))
        return copies[view]

    for view in (each for each in outer_buffers(nodes) if buffers.base_of(each) in contents):
        copy_of(view)
    return copies
