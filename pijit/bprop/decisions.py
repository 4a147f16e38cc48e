"""Makes a closed graph show when its decisions, such as comparisons, come out differently.

An integral or an ODE then finds the places where one flips, and tests whether its function jumps.
"""

from collections.abc import Callable, Collection, Sequence

from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import FLOAT
from pijit.ops.primitives import buffers, ordering
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.interpolation import interp
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import size_value


def _knots_passed(points: Value, knots: Value, *_: Value) -> Value:
    sides = (ordering.search(knots, points, side) for side in ("left", "right"))
    return el.add(*sides)


# These may jump where the function of their operands does.
WRAPPED: dict[Primitive, Callable[..., Value]] = {
    el.remainder: lambda x, y: el.floor(x / y),
    el.fmod: lambda x, y: el.trunc(x / y),
    el.copysign: lambda x, y: el.sign(y),
    el.arctan2: lambda y, x: el.sign(y),
    interp: _knots_passed,
}


def deciding(node: Node) -> Sequence[Value]:
    """Return the operands that decide where a node's result jumps: all, except for `interp`."""
    return node.inputs[:2] if node.primitive is interp else node.inputs


def watching(graph: Graph, decisions: Collection[Value]) -> Graph:
    """Return the graph with one more result, a number that changes whenever a decision does."""
    copies: Copies = {}
    graph = copied(graph, copies)
    watched = {copies[value] for value in decisions}
    with Builder(graph).active() as builder:
        builder.is_backward, nodes, graph.nodes = True, graph.nodes, []
        total, count = (buffers.allocate(builder.literal(x, FLOAT)) for x in (0, 1))
        graph.nodes += nodes

        def visit(node: Node) -> None:
            for region in node.regions:
                builder.emit_again(region, visit)
            builder.graph.nodes.append(node)
            if node.outputs and node.outputs[0] in watched:
                choice = _choice_of(node)
                # Each trip of a loop has weights of its own, so that two flips do not cancel.
                places = el.cast(move.iota(length=choice.type.size), FLOAT) + buffers.read(count)
                terms = el.sin(places * 1.3) * move.reshaped(choice, places.shape)
                buffers.store(
                    buffers.accumulate, total, move.reshaped(reduce_sum(terms, axes=(0,)), ())
                )
                buffers.store(
                    buffers.accumulate, count, el.cast(size_value(choice.type.size), FLOAT)
                )

        builder.emit_again(graph, visit)
        graph.outputs = [*graph.outputs, buffers.read(total)]
    return pruned(graph)


def _choice_of(node: Node) -> Value:
    """Return floats that are constant while a decision is. Those of a call are never constant."""
    found = WRAPPED[node.primitive](*node.inputs) if node.primitive in WRAPPED else node.outputs[0]
    found = el.cast(el.real_part(found) if found.type.is_complex else found, FLOAT)
    return el.where(el.isfinite(found), found, 0.5)
