"""Makes separate graphs of the forward and backward passes, so that user code can run between.

Backward takes some saved values of the forward graph, and recomputes the rest from them. Saving
just the inputs needs no preparation; `values_worth_saving` finds a better choice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pijit.bprop.adjoints import active_values
from pijit.bprop.linear import Linear
from pijit.bprop.messages import replace_by_replays
from pijit.bprop.reverse import backpropagate
from pijit.bprop.tape import DEAREST_RECOMPUTED
from pijit.ir.analysis import all_nodes, messages, pruned, with_own_regions
from pijit.ir.builder import Builder
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Size
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import host
from pijit.ops.primitives.buffers import allocate
from pijit.ops.primitives.elementwise import identity
from pijit.ops.primitives.runtime import size_value

_TRUE = Value(Type(BOOL, (), Kind.SCALAR), literal=np.True_)


class Saved(NamedTuple):
    """A `Saved` lists the inputs and results of a forward graph that its backward pass is given."""

    inputs: tuple[int, ...]
    results: tuple[int, ...] = ()  # counted over the outputs of all nodes
    with_sizes: bool = False  # the value of every symbol follows

    @staticmethod
    def all_inputs(graph: Graph) -> "Saved":
        return Saved(tuple(range(len(graph.inputs))))

    def values(self, graph: Graph) -> list[Value]:
        everything = [value for node in graph.nodes for value in node.outputs]
        return [everything[number] for number in self.results]

    def sizes(self, graph: Graph) -> list[Size]:
        symbols = [*graph.input_symbols(), *filter(None, map(Node.binds, graph.nodes))]
        return [symbol.size for symbol in symbols if self.with_sizes]


class Derived(NamedTuple):
    graph: Graph  # (*saved, *seeds) -> the gradients or tangents that are not zero
    reached: tuple[int, ...]  # the inputs or outputs that those belong to


def saving_forward(
    graph: Graph, saved: Saved, unchanging: Sequence[int]
) -> tuple[Graph, list[int]]:
    """Return the graph with all that `saved` lists as extra outputs, and their positions.

    The outputs numbered in `unchanging` are never written to, so backward may share them.
    """
    with Builder(Graph(graph.name, graph.inputs, list(graph.nodes))).active() as builder:
        sizes = [size_value(size) for size in saved.sizes(graph)]
    results = saved.values(graph)
    outputs, places = list(graph.outputs), {graph.outputs[number]: number for number in unchanging}
    for value in results + sizes:
        if places.setdefault(value, len(outputs)) == len(outputs):
            outputs.append(value)
    saving = Graph(graph.name, graph.inputs, builder.graph.nodes, outputs, graph.assumptions)
    return saving, [places[value] for value in results + sizes]


def backward(
    graph: Graph, wrt: Sequence[int], seeded: Sequence[int], saved: Saved, depth: int = 0
) -> Derived:
    """Return a graph from cotangents of the outputs `seeded` to gradients of the inputs `wrt`.

    If `graph` has collectives, the result must run under `journal.replaying`. `depth` is how many
    more times the result may be differentiated.
    """
    given, nodes = _once_more(graph, saved)
    with Builder(Graph(f"{graph.name}_bprop", given, list(nodes))).active() as builder:
        seeds = []
        for number in seeded:
            result = graph.outputs[number]
            cotangent = builder.add_input(Type(result.dtype, result.shape), f"dout{number}")
            seeds.append((result, cotangent))
        gradients = backpropagate(nodes, seeds, [graph.inputs[number] for number in wrt], depth)
    found = {number: g for number, g in zip(wrt, gradients, strict=True) if g is not None}
    return _finished(builder.graph, found, graph)


def forward(graph: Graph, moved: Sequence[int], wanted: Sequence[int]) -> Derived:
    """Return a graph from all inputs and the tangents of those `moved` to the outputs' tangents.

    What `backward` says of collectives holds here too.
    """
    given, nodes = _once_more(graph, Saved.all_inputs(graph))
    sources = [graph.inputs[number] for number in moved]
    active = active_values(nodes, sources)
    results = {
        number: graph.outputs[number] for number in wanted if graph.outputs[number] in active
    }
    with Builder(Graph(f"{graph.name}_jvp", given, list(nodes))).active() as builder:
        tangents = [builder.add_input(Type(x.dtype, x.shape), f"d{x.name}") for x in sources]
        pushed = Linear(nodes, sources, 0).push([*results.values()], tangents)
    return _finished(builder.graph, dict(zip(results, pushed, strict=True)), graph)


def _once_more(graph: Graph, saved: Saved) -> tuple[list[Value], list[Node]]:
    """Return the inputs and the nodes of a graph that redoes a run from what that has saved."""
    given = [graph.inputs[number] for number in saved.inputs]
    given += saved.values(graph)
    given += [Value(Type(INT, (), Kind.PYTHON, size), str(size)) for size in saved.sizes(graph)]
    # The checks were passed on the way forward.
    nodes = [with_own_regions(n) for n in graph.nodes if n.primitive.effect is not Effect.EXIT]
    for look in (node for node in all_nodes(nodes) if node.primitive is host.look):
        look.primitive, look.inputs, look.attributes = identity, (_TRUE,), {}
    for number, value in enumerate(given):
        if value.type.kind is Kind.BUFFER:  # the writes are done again, on a copy of its old self
            given[number] = Value(Type(value.dtype, value.shape), value.name)
            nodes.insert(0, Node(allocate, (given[number],), {}, (value,)))
    return given, nodes


def _finished(derived: Graph, found: dict[int, Value], original: Graph) -> Derived:
    derived.outputs = list(found.values())
    replace_by_replays(derived, {node.output for node in messages(original.nodes)})
    return Derived(pruned(derived), tuple(found))


def _saving(node: Node) -> int:
    """Return the cost of recomputing a node, or 0 if its results must not be saved for backward."""
    return 0 if node.groups or node.primitive.communicates else node.primitive.cost


def values_worth_saving(graph: Graph, wrt: Sequence[int], seeded: Sequence[int]) -> Saved:
    """Choose what a forward pass saves: the costly results and the inputs that backward reads."""
    costs = (_saving(node) for node in graph.nodes for _ in node.outputs)
    costly = tuple(number for number, cost in enumerate(costs) if cost > DEAREST_RECOMPUTED)
    everything = Saved(Saved.all_inputs(graph).inputs, costly, with_sizes=True)
    bprop = backward(graph, wrt, seeded, everything).graph
    read = {value for node in bprop.nodes for value in node.uses()} | set(bprop.outputs)
    return Saved(
        tuple(number for number in everything.inputs if bprop.inputs[number] in read),
        tuple(
            n for n, value in zip(costly, everything.values(graph), strict=True) if value in read
        ),
        with_sizes=True,
    )
