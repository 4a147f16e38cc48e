"""Sweeps over nodes in reverse, and emits ordinary nodes that can be differentiated again.

A read reverses to an accumulation, a write to taking and clearing, and a push to a pop. So the
gradient of a step costs as much as the step. `control_flow.py` reverses regions and calls.
"""

import itertools
from collections.abc import Iterable, Sequence

from pijit._support import timeline
from pijit.bprop import messages, recompute
from pijit.bprop.adjoints import Adjoints, active_values
from pijit.bprop.chosen import narrowed
from pijit.bprop.control_flow import reverse_control, reverse_recur
from pijit.bprop.kinks import KinkPiece, Terms, lifted_off_the_floor
from pijit.bprop.pieces import Reversal, Watcher
from pijit.bprop.polar import polar_pieces
from pijit.bprop.sides import restated, take_sides
from pijit.bprop.spectral import Rule, with_vectors
from pijit.bprop.spectral_pieces import SpectralPiece
from pijit.bprop.squares import PICKS, is_size
from pijit.bprop.ties import tie_pieces, where_it_touches
from pijit.ir.builder import current
from pijit.ir.cloning import emit_copies
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import product
from pijit.ir.types import INT
from pijit.ops.primitives import buffers, control, library
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.collectives import is_transposed
from pijit.ops.primitives.curvatures import through_unknown, unknown_curvature
from pijit.ops.primitives.movement import expanded, filled, gather, iota, reshaped, window
from pijit.ops.primitives.one_sided import ODD
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.spectra import SPECTRA


@timeline.span("bprop", "reverse transform")
def backpropagate(
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Value, Value]],
    sources: Sequence[Value],
    depth: int = 0,
) -> list[Value | None]:
    """Emit the gradient of each source, given cotangents for some of the nodes' results.

    A zero is symbolic: it is None, and costs no code. `depth` is how many more times the gradients
    may be differentiated. If it is 0, they need to be right only in their values.
    """
    builder = current()
    outer = builder.position, builder.is_backward
    builder.is_backward = True
    adjoints = Adjoints(builder.graph, depth)
    for result, cotangent in seeds:
        adjoints.add(result, cotangent)
    active = active_values(nodes, sources)
    take_sides(nodes, active)
    _sweep(nodes, _graph_of(nodes), active, adjoints)
    gradients = [adjoints.whole(source) if adjoints.has(source) else None for source in sources]
    builder.position, builder.is_backward = outer
    return gradients


def needs_neighbours(node: Node, depth: int) -> bool:
    """Return whether a node's rule looks at the nodes around it, where the chain rule fails."""
    is_kink = is_size(node) or node.primitive in (*PICKS, el.power)
    return node.primitive in (*SPECTRA, *ODD.values()) or (depth > 0 and is_kink)


def _graph_of(nodes: Sequence[Node]) -> Graph:
    graphs = current().open_graphs
    return next((graph for graph in graphs if nodes and nodes[-1] in graph.nodes), graphs[-1])


def _group_of(node: Node) -> tuple[int, ...]:
    """Return the id of the block of nodes that backward recomputes with `node`, or () if none."""
    return () if node.primitive.communicates else node.groups[:1]


def _sweep(nodes: Sequence[Node], forward: Graph, active: set[Value], adjoints: Adjoints) -> None:
    if adjoints.depth:
        nodes = [with_vectors(node, forward, active) for node in nodes]
    for run in reversed([list(run) for _, run in itertools.groupby(nodes, _group_of)]):
        if _group_of(run[0]) and recompute.can_recompute(run):
            _sweep_a_copy(run, forward, active, adjoints)
        else:
            _sweep_in_turn(run, active, adjoints)


def _sweep_a_copy(
    nodes: list[Node], forward: Graph, active: set[Value], adjoints: Adjoints
) -> None:
    copies = recompute.private_buffers(nodes, forward)
    for outer in list(copies):
        if outer.type.is_inexact:
            adjoints.buffer(outer)  # the copy may be the first to need it
    copied = emit_copies(nodes, copies)
    for node in copied:
        node.groups = node.groups[1:]
    for original, copy in copies.items():
        adjoints.hand_over(original, copy)
    active.update([copy for original, copy in copies.items() if original in active])
    with messages.recalled(nodes, copied, forward, adjoints.home):
        _sweep(copied, current().graph, active, adjoints)


def _sweep_in_turn(nodes: list[Node], active: set[Value], adjoints: Adjoints) -> None:
    live = [node for node in nodes if not active.isdisjoint(node.outputs)]
    around = Reversal(nodes, active, backpropagate)
    spectra = {n: SpectralPiece(n, around, adjoints) for n in live if n.primitive in SPECTRA}
    curved = live if adjoints.depth else []
    sizes = (node for node in curved if is_size(node) or around.is_root_of_powers(node))
    kinks = {node: KinkPiece(node, around) for node in sizes}
    polars = list(polar_pieces(around))
    ties = {piece.root: piece for piece in tie_pieces(around)} if curved else {}
    watcher = Watcher([*spectra.values(), *kinks.values(), *ties.values(), *polars], adjoints)
    for node in reversed(nodes):
        current().position = node.position
        with watcher.reversing(node):
            for piece in (piece for piece in polars if piece.radius is node):
                _add_terms(piece.terms(adjoints.depth > 0), active, adjoints)
            if node in ties:
                _add_terms(ties[node].terms(), active, adjoints)
            if node in spectra:
                _reverse_spectrum(spectra[node], adjoints)
                continue
            if node in kinks or (adjoints.depth and node.primitive in PICKS):
                _add_at_kink(node, kinks.get(node), around, adjoints)
            copies = None if watcher.has_pieces else _for_the_chosen(node, around, adjoints)
            for each in reversed([node] if copies is None else copies):
                _reverse_any(each, active, adjoints)


def _for_the_chosen(node: Node, around: Reversal, adjoints: Adjoints) -> list[Node] | None:
    """Return the nodes to reverse in place of one that picks few items, if there are any."""
    if len(node.outputs) != 1 or not adjoints.has(node.output) or node.output not in around.active:
        return None
    copies = narrowed(node, around, adjoints, lambda x: not needs_neighbours(x, adjoints.depth))
    sources = [value for each in copies or () for value in each.inputs if value in around.active]
    around.active.update(active_values(copies or (), sources))
    return copies


def _add_at_kink(node: Node, piece: KinkPiece | None, around: Reversal, adjoints: Adjoints) -> None:
    if not adjoints.has(node.output):
        return
    cotangent = adjoints.whole(node.output)
    terms = lifted_off_the_floor(node, cotangent, around)
    if not terms:
        if piece:
            cotangent, terms = piece.terms(cotangent, adjoints.depth)
            adjoints.replace(node.output, cotangent)
        terms += where_it_touches(node, cotangent, around)
    _add_terms(terms, around.active, adjoints)


def _add_terms(terms: Terms, active: set[Value], adjoints: Adjoints) -> None:
    for value, term in terms:
        if value in active:
            adjoints.add(value, _unbroadcast(term, value))


def _reverse_spectrum(piece: SpectralPiece, adjoints: Adjoints) -> None:
    slopes = [adjoints.whole(v) if adjoints.has(v) else None for v in piece.root.outputs[:-1]]
    if any(slope is not None for slope in slopes):
        adjoints.add(piece.root.inputs[0], Rule(piece, slopes, adjoints.depth > 0).gradient())


def _reverse_any(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    if node.regions or node.function:
        reverse_control(node, active, adjoints, _sweep)
    elif node.recurs:
        reverse_recur(node, active, adjoints)
    elif node.primitive is control.push:
        stack, value = node.inputs
        if adjoints.has_stack(stack):
            adjoints.add(value, control.pop(adjoints.stack(stack), shape=value.shape))
    elif node.primitive in (buffers.allocate, buffers.write, buffers.accumulate):
        _reverse_write(node, active, adjoints)
    elif is_transposed(node):
        _reverse_collective(node, active, adjoints)
    elif any(map(adjoints.has, active.intersection(node.outputs))):
        (_reverse_node if len(node.outputs) == 1 else _apply_rule)(node, active, adjoints)


def _reverse_node(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    primitive, result = node.primitive, node.output
    if primitive is control.pop:
        buffers.store(control.push, adjoints.stack(node.inputs[0]), adjoints.whole(result))
    elif primitive is unknown_curvature:
        for operand, term in through_unknown(node, adjoints.whole(result), active):
            adjoints.add(operand, term)
    elif primitive in ODD.values():
        again, nodes = restated(node, backpropagate)
        active |= active_values(nodes, [v for n in nodes for v in n.inputs if v in active])
        adjoints.add(again, adjoints.narrow(result))
        for each in reversed(nodes):
            _reverse_any(each, active, adjoints)
    elif primitive is buffers.read:
        buffers.store(buffers.accumulate, adjoints.buffer(node.inputs[0]), adjoints.whole(result))
    elif primitive in (window, gather) and adjoints.is_in_buffer(node.inputs[0]):
        target = adjoints.buffer(node.inputs[0])
        target = buffers.viewed_like(node, target) if primitive is window else target
        buffers.store(buffers.accumulate, target, adjoints.whole(result), *node.inputs[1:])
    else:
        _apply_rule(node, active, adjoints)


def _apply_rule(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    primitive, (result, *others) = node.primitive, node.outputs
    cotangent: Value | tuple[Value | None, ...]
    if others:
        cotangent = tuple(adjoints.whole(v) if adjoints.has(v) else None for v in node.outputs)
    else:
        cotangent = adjoints.narrow(result) if primitive.is_elementwise else adjoints.whole(result)
    for index, operand in enumerate(node.inputs):
        if operand not in active:
            continue
        contribution = (primitive.vjp or library.missing)(node, index, cotangent)
        if contribution is None:
            continue
        if not isinstance(contribution, Value):
            if adjoints.is_in_buffer(operand):
                adjoints.add(operand, contribution(filled(0, operand.dtype, operand.shape)))
            else:
                adjoints.replace(operand, contribution(adjoints.whole(operand)))
            continue
        if primitive.is_elementwise and operand.shape != result.shape:
            contribution = expanded(contribution, result.shape)
        adjoints.add(operand, _unbroadcast(contribution, operand))


def _reverse_collective(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    """Send a collective's gradient back even if it is zero, as the other ranks wait for it."""
    assert node.primitive.vjp
    contribution = node.primitive.vjp(node, 0, adjoints.whole(node.output))
    assert isinstance(contribution, Value)
    if node.inputs[0] in active:
        adjoints.add(node.inputs[0], contribution)


def _reverse_write(node: Node, active: set[Value], adjoints: Adjoints) -> None:
    target, value, *indices = (*node.outputs, *node.inputs)
    if not adjoints.has_buffer(target):
        return
    adjoint, taken = adjoints.buffer(target), None
    if value in active:
        taken = gather(buffers.read(adjoint), *indices) if indices else buffers.read(adjoint)
        if indices and node.primitive is buffers.write:
            taken = el.where(_survivors(target, value, indices), taken, 0)
    if node.primitive is buffers.write:
        buffers.store(buffers.write, adjoint, filled(0, value.dtype, value.shape), *indices)
    if taken is not None:
        adjoints.add(value, taken)


def _survivors(target: Value, value: Value, indices: Sequence[Value]) -> Value:
    """Mask the values in `target[indices] = value` that no repeated index overwrites."""
    trailing = target.ndim - len(indices)
    picked = value.shape[: value.ndim - trailing]
    turns = reshaped(iota(length=product(picked)), picked)
    last = buffers.allocate(filled(0, INT, target.shape[: len(indices)]))
    buffers.store(buffers.write, last, turns, *indices)
    return reshaped(el.equal(gather(buffers.read(last), *indices), turns), picked + (1,) * trailing)


def _unbroadcast(contribution: Value, operand: Value) -> Value:
    if contribution.shape == operand.shape:
        return contribution
    extra = contribution.ndim - operand.ndim
    axes = tuple(
        axis
        for axis, dim in enumerate(contribution.shape)
        if dim != 1 and (axis < extra or operand.shape[axis - extra] == 1)
    )
    total = reduce_sum(contribution, axes=axes) if axes else contribution
    return reshaped(total, total.shape[max(extra, 0) :])
