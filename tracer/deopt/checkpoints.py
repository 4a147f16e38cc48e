"""This pass gives each check the frames to resume from, as noted at the last valid checkpoint."""

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from pijit.ir.analysis import buffer_owners, has_host_effects, repeats, written_buffers
from pijit.ir.graph import Graph, Node
from pijit.ops.primitives.host import checkpoint
from pijit.ops.primitives.runtime import check


class _Valid(NamedTuple):
    node: Node | None  # None for the start of the call
    depth: int


class Redone(NamedTuple):
    """This says which kinds of effect may come before a check that makes CPython redo the call."""

    host_calls: bool
    outside_writes: bool


def attach(graph: Graph, catching_loops: Container[Graph]) -> Redone:
    """Move the checkpoints' frames to the checks, and remove the checkpoints.

    A check in a loop that may catch its error gets frames of the same trip, if there are any.
    """
    owners, inputs = buffer_owners(graph.nodes), set(graph.inputs)
    has_acted = has_written = redoes_calls = redoes_writes = False

    def surviving(valid: list[_Valid], node: Node) -> list[_Valid]:
        nonlocal has_acted, has_written
        written, acts = set(written_buffers(node, owners)), has_host_effects([node])
        has_acted |= acts
        has_written |= not written.isdisjoint(inputs)
        if acts or not written.isdisjoint(inputs):
            return []
        return [
            v for v in valid if not v.node or written.isdisjoint(map(owners.get, v.node.inputs))
        ]

    def visit(region: Graph, valid: list[_Valid], depth: int, floor: int) -> None:
        nonlocal redoes_calls, redoes_writes
        floor = depth if region in catching_loops else floor
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            if node.primitive is checkpoint:
                valid = [*valid, _Valid(node, depth)]
                continue
            if node.primitive is check and "slot" not in node.attributes:
                # The outermost keeps inner loops free of state; the latest has least to redo.
                near = [each for each in valid if each.depth >= floor] or valid
                best = min(reversed(near), key=lambda each: each.depth, default=None)
                redoes_calls |= best is None and has_acted
                redoes_writes |= best is None and has_written
                if best and best.node:
                    attributes = node.attributes | best.node.attributes
                    operands = node.inputs + best.node.inputs
                    node = replace(node, inputs=operands, attributes=attributes)
            after = surviving(valid, node)
            if node.function:  # whose checks can have no frames
                redoes_calls |= has_acted
                redoes_writes |= has_written
            for inner in node.regions:
                visit(inner, after if repeats(node) else valid, depth + 1, floor)
            valid = after
            region.nodes.append(node)

    visit(graph, [_Valid(None, -1)], 0, -1)
    return Redone(redoes_calls, redoes_writes)
