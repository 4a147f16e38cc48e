"""These rewrites change a graph on its way to native code.

A traced graph enters, and a cheaper one with the same results leaves. The NumPy back end runs the
graph as it was. Start at `optimised`, which applies the steps in order.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from pijit.executor.rewrites.bets import with_a_bet
from pijit.executor.rewrites.bounds import Bounds
from pijit.executor.rewrites.distribution import CPU_BLOCK, GPU_BLOCK, distributed
from pijit.executor.rewrites.fills import without_idle_fills
from pijit.executor.rewrites.hoisting import hoist, only_if_entered
from pijit.executor.rewrites.outlining import outlined
from pijit.executor.rewrites.ranges import settled_comparisons
from pijit.executor.rewrites.simplify import simplified
from pijit.executor.rewrites.stencils import gather_stencils
from pijit.executor.rewrites.thin_products import Batcher
from pijit.executor.rewrites.totals import separate_totals
from pijit.ir.analysis import buffer_owners, pruned, repeats
from pijit.ir.builder import Builder, current
from pijit.ir.functions import with_functions
from pijit.ir.graph import Graph, Value
from pijit.ir.verifier import blaming, verify


def optimised(
    graph: Graph, is_strict: bool = False, is_cpu: bool = True, may_bet: bool = False
) -> Graph:
    """Return the graph after all rewrites. If `is_strict`, the graph is verified after each.

    A node that may return to Python gains the attribute `call`: its place in `python_calls`.
    """
    block = CPU_BLOCK if is_cpu else GPU_BLOCK
    each = _REWRITES | {"distribution": lambda graph: distributed(graph, block)}
    rewrites = {"outlining": outlined, **each} if is_cpu else each
    rewrites = {"the bet": with_a_bet, **rewrites} if may_bet else rewrites

    def rewritten(graph: Graph, rewrites: dict[str, Callable[[Graph], Graph]]) -> Graph:
        for name, rewrite in rewrites.items():
            graph = pruned(rewrite(graph))
            if is_strict:
                with blaming(name):
                    verify(graph)
        return with_functions(graph, lambda function: rewritten(function, each))

    return rewritten(_numbered(graph, itertools.count()), rewrites)


def _with_totals_apart(graph: Graph) -> Graph:
    with Builder(graph).active():
        separate_totals(graph)
    return simplified(graph, {})


def _with_loops_rewritten(graph: Graph) -> Graph:
    with Builder(graph).active():
        _rewrite_loops(graph, Bounds(), buffer_owners(graph.nodes))
    return graph


_REWRITES: dict[str, Callable[[Graph], Graph]] = {
    "simplification": lambda graph: simplified(graph, settled_comparisons(graph)),
    "the separation of totals": _with_totals_apart,
    "the rewrites of loops": _with_loops_rewritten,
    "the removal of fills": without_idle_fills,
}


def _numbered(graph: Graph, numbers: Iterator[int]) -> Graph:
    nodes = []
    for node in graph.nodes:
        attributes = node.attributes | ({"call": next(numbers)} if node.calls_python else {})
        if node.function:
            attributes["function"] = _numbered(node.function, numbers)
        regions = tuple(_numbered(region, numbers) for region in node.regions)
        nodes.append(replace(node, attributes=attributes, regions=regions))
    return replace(graph, nodes=nodes)


def _rewrite_loops(graph: Graph, bounds: Bounds, owners: dict[Value, Value]) -> None:
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        bounds.note(node)
        for region in node.regions:
            inner = bounds.inside(region.inputs[0], node.inputs[0]) if repeats(node) else bounds
            _rewrite_loops(region, inner, owners)
        if not repeats(node):
            graph.nodes.append(node)
            continue
        hoisted = hoist(node, bounds, owners)
        with current().inside(before := Graph("before", nodes=list(hoisted))):
            gather_stencils(node, owners)
            batcher = Batcher(node, bounds, owners)
            batcher.run()
        steps = [*before.nodes, node, *batcher.after.nodes]
        graph.nodes += only_if_entered(node, steps, bounds) if hoisted else steps
        owners |= buffer_owners(graph.nodes, owners)  # of the buffers that were just made
