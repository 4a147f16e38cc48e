"""Cuts a loop whose tape would be too large into blocks that the backward pass recomputes.

With n trips in blocks of √n, the tape holds the state at the start of each block and the values of
one block. If even that is too much, the loop over the blocks is cut in turn. Where the trips are
independent, each is a block of its own, and threads share them.
"""

import math
from collections.abc import Iterable, Sequence

from pijit._support import settings
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values
from pijit.bprop.reverse import backpropagate
from pijit.bprop.sides import take_sides
from pijit.ir.analysis import all_nodes, dependents, pruned
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, emit_copies
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, substitute, symbols_in
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.runtime import measure

UNKNOWN_SIZE = 1000  # stands for a length, or a number of trips or calls, that the data decide
ENDLESS_FROM = 2**62
MOST_LEVELS = 4
LARGEST_NEEDLESS_TAPE = 2**26  # bytes; a smaller one is quicker than computing the trips again
_ADDING = (el.add, el.subtract, el.identity, el.item, el.convert, el.where)
GROWTH = 2  # a stack's segments may hold this many times its contents


def bounded(nodes: Sequence[Node], sources: Iterable[Value], budget: int | None) -> list[Node]:
    """Cut each loop whose tape would pass `budget` into recomputed blocks, and return the nodes.

    Without a budget of the user's, a loop is cut only if its length is known when it is traced.
    """
    limit = budget or settings.memory_budget()
    active, graph = active_values(nodes, sources), current().graph
    take_sides(nodes, active)  # copies count as backward nodes
    result = []
    for node in nodes:
        replacement = _bounded(node, active, limit or settings.default_memory_budget(), bool(limit))
        if replacement != [node]:
            place = graph.nodes.index(node)
            graph.nodes[place : place + 1] = replacement
        result += replacement
    return result


def _bounded(node: Node, active: set[Value], budget: int, is_strict: bool) -> list[Node]:
    if not node.regions or not any(v in active for n in all_nodes([node]) for v in n.outputs):
        return [node]
    if node.primitive is control.loop and recompute.can_recompute([node]):
        trips = _trips(node)
        if trips is not None and _is_best_recomputed_by_trip(node, trips, active, budget):
            group = current().new_group()
            for each in node.regions[0].nodes:
                each.groups = (group, *each.groups)
        elif trips is not None or is_strict:
            length = _piece_length(node, trips, active, budget)
            if length is not None:
                return _cut_until_it_fits(node, trips, length, budget)
    if node.primitive is control.branch:
        for region in node.regions:
            region.nodes = [
                n for old in region.nodes for n in _bounded(old, active, budget, is_strict)
            ]
    return [node]


def _is_best_recomputed_by_trip(loop: Node, trips: Dim, active: set[Value], budget: int) -> bool:
    """Return whether a loop's trips are independent, but for sums, and its tape would be large."""
    (body,) = loop.regions
    carried = dependents(body.nodes, active.intersection(body.inputs), active.__contains__)
    users = (x for x in all_nodes(body.nodes) if not x.regions and not carried.isdisjoint(x.inputs))
    if any(node.primitive not in _ADDING for node in users) or recompute.read_owners(body.nodes):
        return False
    if not body.outputs[0].literal or not recompute.can_recompute(body.nodes):
        return False
    largest, state = min(budget, LARGEST_NEEDLESS_TAPE), _guess(trips * _state_bytes(loop))
    if _guess(trips * _bytes(body.nodes, only_pushed=False)) < largest or state >= budget:
        return False
    per_trip = _guess(_taped_bytes(loop, active))
    return _guess(trips) * per_trip >= largest and GROWTH * per_trip < budget


def _trips(loop: Node) -> Dim | None:
    limit = loop.inputs[0]
    trips = limit.type.equals if limit.literal is None else int(limit.literal)
    hint = None if trips is None else current().hint(trips)
    return trips if hint is not None and hint < ENDLESS_FROM else None


def _guess(dim: Dim) -> int:
    guess = substitute(dim, dict.fromkeys(symbols_in(dim), UNKNOWN_SIZE) | current().hints)
    assert isinstance(guess, int)
    return guess


def _bytes(nodes: Iterable[Node], only_pushed: bool) -> Dim:
    """Return the bytes that the nodes compute in one run, or with `only_pushed` put on the tape."""
    total: Dim = 0
    for node in nodes:
        values = node.inputs[1:] * (node.primitive is control.push) if only_pushed else node.outputs
        total += sum(
            v.type.size * v.dtype.itemsize for v in values if v.type.kind is not Kind.BUFFER
        )
        trips = _trips(node) if node.primitive is control.loop else None if node.function else 1
        for region in [node.function] if node.function else node.regions:
            total += (UNKNOWN_SIZE if trips is None else trips) * _bytes(region.nodes, only_pushed)
    unknown = symbols_in(total) - current().hints.keys()
    return substitute(total, dict.fromkeys(unknown, UNKNOWN_SIZE))


def _piece_length(loop: Node, trips: Dim | None, active: set[Value], budget: int) -> int | None:
    """Return how many of a loop's trips to recompute at a time, or None if its tape fits."""

    def fits(per_trip: Dim) -> bool:
        return trips is not None and bool(current().decide(trips * per_trip, "<", budget))

    everything = _bytes(loop.regions[0].nodes, only_pushed=False) + _state_bytes(loop)
    if trips is not None and _guess(trips * everything) < budget and fits(everything):
        return None
    per_trip = GROWTH * _taped_bytes(loop, active)
    if per_trip == 0 or fits(per_trip):
        return None
    longest = max(budget // 2 // _guess(per_trip), 2)
    return longest if trips is None else max(min(longest, math.isqrt(_guess(trips))), 2)


def _state_bytes(loop: Node) -> Dim:
    state = [*loop.inputs, *recompute.read_owners([loop])]
    return sum(value.type.size * value.dtype.itemsize for value in state)


def _taped_bytes(loop: Node, active: set[Value]) -> Dim:
    """Return the bytes that one trip puts on the tape, found by differentiating a trial copy."""
    copies: Copies = {}
    with current().inside(trial := Graph("trial")):
        (copy,) = emit_copies([loop], copies)
        sources = [value for value in dict.fromkeys(loop.uses()) if value in active]
        outer = (each for each in recompute.outer_buffers([copy]) if each.type.is_inexact)
        parts = (buffers.some_rows(x, 0, 1) if buffers.is_growing(x) else x for x in outer)
        results = [*copy.outputs, *map(buffers.read, parts)]
        seeds = [(v, filled(1, v.dtype, v.shape)) for v in results if v.type.is_inexact]
        gradients = backpropagate(list(trial.nodes), seeds, sources)
        trial.outputs = [value for value in gradients if value is not None]
    trial.inputs = recompute.outer_buffers(trial.nodes)
    trial.outputs += [node.output for node in trial.nodes if node.primitive is buffers.allocate]
    loops = (node for node in pruned(trial).nodes if node.primitive is control.loop)
    return next((_bytes(each.regions[0].nodes, only_pushed=True) for each in loops), 0)


def _cut_until_it_fits(loop: Node, trips: Dim | None, length: int, budget: int) -> list[Node]:
    state, nodes = GROWTH * _guess(_state_bytes(loop)), [loop]
    left = 0 if trips is None else _guess(trips)
    for _ in range(MOST_LEVELS):
        nodes[-1:] = _in_pieces(nodes[-1], length)
        left //= length
        if left * state <= budget // 2:
            break
        length = max(min(budget // 4 // state, math.isqrt(left)), 2)
    return nodes


def _in_pieces(loop: Node, length: int) -> list[Node]:
    """Return nodes that run the loop as an outer loop over blocks of `length` trips."""
    builder, (body,), (limit, *starts) = current(), loop.regions, loop.inputs
    counter, flag = Type(INT, (), Kind.PYTHON), Type(BOOL, (), Kind.SCALAR)
    index, *carried = body.inputs
    with builder.inside(around := Graph("around")):
        pieces = Graph(
            "pieces", [Value(counter), Value(counter), *(Value(v.type) for v in carried)]
        )
        with builder.inside(pieces):
            _, done, *state = pieces.inputs
            piece = Graph(body.name, [Value(counter), Value(flag), *carried])
            with builder.inside(piece):
                position = done + piece.inputs[0]
            binding = {} if index.type.equals is None else {"binds": index.type.equals}
            piece.nodes.append(
                Node(measure if binding else el.identity, (position,), binding, (index,))
            )
            piece.nodes += body.nodes
            piece.outputs = [body.outputs[0], *body.outputs]
            operands = [el.minimum(limit - done, length), builder.literal(True, BOOL), *state]
            trips, goes_on, *state = control.emit(control.loop, operands, piece)
            pieces.nodes[-1].groups = (builder.new_group(),)
            pieces.outputs = [goes_on, done + trips, *state]
        count = (el.maximum(limit, 0) - 1) // length + 1
        control.emit(control.loop, [count, builder.literal(0, INT), *starts], pieces)
    outer = around.nodes[-1]
    outer.outputs, outer.groups = (outer.outputs[0], *loop.outputs), loop.groups
    builder.producers.update(dict.fromkeys(outer.outputs, outer))
    return around.nodes
