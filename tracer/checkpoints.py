"""Gives each check the frames of a checkpoint that nothing has outdated."""

from dataclasses import replace
from typing import NamedTuple

from pijit.ir.analysis import buffer_owners, has_host_effects, repeats, written_buffers
from pijit.ir.graph import Graph, Node
from pijit.ops.host import checkpoint
from pijit.ops.runtime import check


class _Valid(NamedTuple):
    node: Node | None  # None for the start of the call
    depth: int


def attach(graph: Graph) -> bool:
    """Removes the checkpoints. Gives whether a check is left that would repeat a host call."""
    owners, inputs = buffer_owners(graph.nodes), set(graph.inputs)
    has_acted = repeats_a_host_call = False

    def surviving(valid: list[_Valid], node: Node) -> list[_Valid]:
        nonlocal has_acted
        written, acts = set(written_buffers(node, owners)), has_host_effects([node])
        has_acted |= acts
        if acts or not written.isdisjoint(inputs):
            return []
        return [
            v for v in valid if not v.node or written.isdisjoint(map(owners.get, v.node.inputs))
        ]

    def visit(region: Graph, valid: list[_Valid], depth: int) -> None:
        nonlocal repeats_a_host_call
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            if node.primitive is checkpoint:
                valid = [*valid, _Valid(node, depth)]
                continue
            if node.primitive is check and "slot" not in node.attributes:
                # The outermost keeps inner loops free of state; the latest has least to redo.
                best = min(reversed(valid), key=lambda each: each.depth, default=None)
                repeats_a_host_call |= best is None and has_acted
                if best and best.node:
                    attributes = node.attributes | best.node.attributes
                    node = replace(
                        node, inputs=node.inputs + best.node.inputs, attributes=attributes
                    )
            after = surviving(valid, node)
            for inner in node.regions:
                visit(inner, after if repeats(node) else valid, depth + 1)
            valid = after
            region.nodes.append(node)

    visit(graph, [_Valid(None, -1)], 0)
    return repeats_a_host_call
