"""Lets kernels leave a graph without ever having to take back what they did outside it.

A check is *early* if nothing outside can have changed before it. A kernel that fails one only sets
a flag, and the graph is run again op by op. Any other check is *late*: the driver waits for its
result and leaves with its frames, so the loops around it cannot be kernels. To spare them that, the
late checks are rehearsed before the first write where that is possible, which makes them early.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pijit.ir.analysis import (
    all_nodes,
    buffer_owners,
    has_host_effects,
    pruned,
    repeats,
    written_buffers,
)
from pijit.ir.builder import Builder
from pijit.ir.cloning import emit_copies
from pijit.ir.graph import Effect, Graph, Node
from pijit.ops.primitives import control, host
from pijit.ops.primitives.runtime import check

Test = Callable[[Node], bool]


def outside_changes(graph: Graph, is_resident: bool) -> Test:
    """Return a test of whether a node has an effect that the caller sees, such as a print or write.

    Unless `is_resident`, writes go to GPU copies that can be thrown away, so they do not count.
    """
    owners, shared = buffer_owners(graph.nodes), set(graph.inputs if is_resident else ())
    return lambda node: (
        has_host_effects([node]) or not shared.isdisjoint(written_buffers(node, owners))
    )


def with_device_exits(graph: Graph, is_resident: bool) -> Graph:
    """Return the graph with each check set to restart the call or, after a write, to resume it."""
    changes = outside_changes(graph, is_resident)
    first = next((n for n, node in enumerate(graph.nodes) if changes(node)), len(graph.nodes))
    graph = _rehearsed(graph, first) or graph
    late = set(_late_checks(graph.nodes, outside_changes(graph, is_resident)))

    def settled(node: Node) -> list[Node]:
        if node in late:
            return [replace(node, attributes={"slot": None} | node.attributes)]
        return [_without_frames(node)]

    return replace(graph, nodes=mapped(graph.nodes, settled))


def _late_checks(nodes: Iterable[Node], changes: Test) -> Iterator[Node]:
    has_changed = False
    for node in nodes:
        if has_changed or (repeats(node) and changes(node)):
            yield from filter(_is_check, all_nodes([node]))
        else:
            for region in node.regions:
                yield from _late_checks(region.nodes, changes)
        has_changed = has_changed or changes(node)


def _rehearsed(graph: Graph, first: int) -> Graph | None:
    """Return the graph with its later checks computed early, before the write at node `first`.

    Return None if no loop gains by that, or if the checks depend on what the graph writes.
    """
    nodes, owners = graph.nodes[first:], buffer_owners(graph.nodes)
    in_loops = all_nodes(filter(repeats, all_nodes(nodes)))
    if has_host_effects(nodes) or not any(map(_is_check, in_loops)):
        return None
    own = {value for node in all_nodes(nodes) for value in node.outputs}
    written = {owner for node in nodes for owner in written_buffers(node, owners)} - own

    def harmless(node: Node) -> list[Node]:
        is_seen = node.primitive.effect is Effect.WRITE and owners[node.inputs[0]] in written
        return [] if is_seen or node.primitive is host.pause else [_without_frames(node)]

    def is_obstacle(node: Node) -> bool:
        # A `while` loop may end only by a check, or because another thread sees its writes.
        is_endless = repeats(node) and node.inputs[0].literal == control.ENDLESS
        is_outdated = not written.isdisjoint(map(owners.get, node.inputs))
        return is_endless or is_outdated or node.primitive is control.pop

    needed = pruned(replace(graph, nodes=mapped(nodes, harmless), outputs=[])).nodes
    if any(map(is_obstacle, all_nodes(needed))):
        return None
    result = replace(graph, nodes=graph.nodes[:first])
    with Builder(result).active():
        copies = emit_copies(needed, {})
    for copy, original in zip(all_nodes(copies), all_nodes(needed), strict=True):
        copy.is_backward = original.is_backward
    result.nodes += mapped(nodes, lambda node: [] if _is_check(node) else [node])
    return result


def _is_check(node: Node) -> bool:
    return node.primitive is check


def _without_frames(node: Node) -> Node:
    if not _is_check(node):
        return node
    reason = {"otherwise": node.attributes["otherwise"]}
    return replace(node, inputs=node.inputs[:1], attributes=reason)


def mapped(nodes: Iterable[Node], change: Callable[[Node], list[Node]]) -> list[Node]:
    """Replace each node without regions, at any depth, by those that `change` returns."""
    result = []
    for node in nodes:
        regions = tuple(replace(each, nodes=mapped(each.nodes, change)) for each in node.regions)
        result += [replace(node, regions=regions)] if regions else change(node)
    return result
