"""Lets a backward pass recompute code that has MPI collectives, without sending them again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pijit.bprop.tape import new_stack
from pijit.ir.analysis import all_nodes, messages
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import buffers, collectives, control


def have_fixed_shapes(nodes: Sequence[Node]) -> bool:
    """Return whether each collective gives the same shape throughout one run of these nodes."""
    inner = list(all_nodes(nodes))
    indices = tuple(value.type for node in inner for r in node.regions for value in r.inputs[:1])
    varying = symbols_in(indices) | {node.binds() for node in inner}
    return all(varying.isdisjoint(symbols_in(node.output.shape)) for node in messages(nodes))


@contextmanager
def recalled(
    nodes: Sequence[Node], copied: Sequence[Node], forward: Graph, home: Graph
) -> Iterator[None]:
    """Make recomputed collectives pop their first results from a stack, and send nothing.

    `copied` are copies of the `nodes` of the graph `forward`. Their collectives are replaced only
    after the `with` block, so that the block can still differentiate them.
    """
    graph, pairs = current().graph, list(zip(messages(nodes), messages(copied), strict=True))
    stacks = []
    for original, _ in pairs:
        stack, count = _noted(original, nodes, forward, home)
        stacks.append(new_stack(home, stack.dtype))
        graph.nodes.insert(
            graph.nodes.index(copied[0]), _turned(stack, stacks[-1], count, original)
        )
    yield
    for (_, copy), stack in zip(pairs, stacks, strict=True):
        copy.primitive, copy.inputs = control.pop, (stack,)
        copy.attributes = {"shape": copy.output.shape}


def _noted(node: Node, group: Sequence[Node], forward: Graph, home: Graph) -> tuple[Value, Value]:
    """Make a collective push its results on a new stack; return the stack and the push count."""
    zero, one = (current().literal(number, INT) for number in (0, 1))
    stack = new_stack(home, node.output.dtype)
    counter, count = Value(Type(INT, (), Kind.BUFFER)), Value(Type(INT))
    regions = (region for each in all_nodes(group) for region in each.regions)
    body = next(region.nodes for region in regions if node in region.nodes)
    body[body.index(node) + 1 : body.index(node) + 1] = [
        Node(control.push, (stack, node.output), {}, (), is_backward=True),
        Node(buffers.accumulate, (counter, one), {}, (), is_backward=True),
    ]
    start = Node(buffers.allocate, (zero,), {}, (counter,), is_backward=True)
    end = Node(buffers.read, (counter,), {}, (count,), is_backward=True)
    forward.nodes.insert(forward.nodes.index(group[0]), start)
    forward.nodes.insert(forward.nodes.index(group[-1]) + 1, end)
    return stack, count


def _turned(source: Value, target: Value, count: Value, like: Node) -> Node:
    """Return a loop that moves `count` items from one stack to another, reversing their order."""
    index, moved = Type(INT, (), Kind.PYTHON), Value(Type(source.dtype, like.output.shape))
    steps = [
        Node(control.pop, (source,), {"shape": moved.shape}, (moved,), is_backward=True),
        Node(control.push, (target, moved), {}, (), is_backward=True),
    ]
    body = Graph("recall", [Value(index)], steps, [current().literal(True, BOOL)])
    return Node(control.loop, (count,), {}, (Value(index),), (body,), is_backward=True)


def replace_by_replays(graph: Graph, results: set[Value]) -> None:
    """Make the collectives behind `results` reuse what the forward pass received, and not send."""
    for node in messages(graph.nodes):
        if node.output in results:
            node.primitive, node.inputs = collectives.replay, ()
            node.attributes = {"dtype": node.output.dtype, "shape": node.output.shape}
