"""Finds the nodes that forward mode must transpose together, as their rules take limits.

Such a rule looks at the other nodes of its region, and no further. So a loop's body can be
transposed trip by trip, with no tape for the loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pijit.bprop.adjoints import open_function
from pijit.bprop.pieces import Reversal
from pijit.bprop.polar import polar_pieces
from pijit.bprop.reverse import backpropagate, needs_neighbours
from pijit.ir.analysis import all_nodes, buffer_owners, dependents, recurs
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import Kind
from pijit.ops.primitives.buffers import base_of


class Parts(NamedTuple):
    """These are a region's nodes, in the order in which they are given their tangents."""

    reads: list[Node]  # of outer buffers, as the region found them
    transposed: list[Node]
    writes: list[Node]  # to outer buffers, and all that follows from those


def limit_takers(nodes: Sequence[Node], active: set[Value], depth: int) -> list[Node]:
    """Return those for whose rules, or whose regions', the nodes must be transposed together."""
    found = [piece.radius for piece in polar_pieces(Reversal(nodes, active, backpropagate))]
    for node in nodes:
        inner, within = [*node.regions], active
        if node.function and not active.isdisjoint(node.inputs):
            inner.append(open_function(node, within := set(active)))
        limited = ((x, takers) for x in inner if (takers := limit_takers(x.nodes, within, depth)))
        is_taker = not active.isdisjoint(node.outputs) and needs_neighbours(node, depth)
        if is_taker or not all(parts_of(*each, within, depth) for each in limited):
            found.append(node)
    return found


def parts_of(region: Graph, takers: list[Node], active: set[Value], depth: int) -> Parts | None:
    """Split a region that takes limits, or return None if it cannot be transposed on its own."""
    nodes, results = region.nodes, active.intersection(region.outputs)
    # A kink's second derivative also asks whether the steps after the region may curve.
    if depth or recurs(nodes) or any(x.type.kind is Kind.BUFFER for x in results):
        return None
    parts, owners = Parts([], [], []), buffer_owners(nodes)
    made = {value for node in nodes for value in node.outputs}
    late, has_written = set[Value](), False
    for node in nodes:
        buffers = {owners.get(x, x) for x in node.uses() if x.type.kind is Kind.BUFFER}
        is_outer = not made.issuperset(buffers)
        is_plain = not node.regions and not node.function
        writes = is_outer and (not is_plain or node.primitive.effect is Effect.WRITE)
        reads_back = has_written and is_outer and node.primitive.effect is Effect.READ
        if writes or reads_back or not late.isdisjoint(node.uses()):
            used = (x for inner in all_nodes([node]) for x in inner.uses())
            is_live = any(x in active or _is_view_of_active(x, active) for x in used)
            if is_live and not (is_plain and made.isdisjoint(buffers)):
                return None
            parts.writes.append(node)
            has_written |= is_live and writes
            late |= active.intersection(node.outputs)
        else:
            (parts.reads if is_outer else parts.transposed).append(node)
    return parts if _sees_all_it_needs(parts, takers, active) else None


def _is_view_of_active(value: Value, active: set[Value]) -> bool:
    return value.type.kind is Kind.BUFFER and base_of(value) in active


def _sees_all_it_needs(parts: Parts, takers: list[Node], active: set[Value]) -> bool:
    """Return whether the writes only store what comes from the limit takers, and compute none."""
    if not set(takers).issubset(parts.transposed):
        return False
    sources = (value for node in takers for value in node.outputs)
    reached = dependents(parts.transposed, sources, active.__contains__)
    computing = (node for node in parts.writes if node.primitive.effect is not Effect.WRITE)
    return all(reached.isdisjoint(node.uses()) for node in computing if active & {*node.outputs})
