"""Moves array work that every trip repeats out of its loop. The C compiler moves scalars."""

from pijit.executor.rewrites.bounds import Bounds
from pijit.ir.analysis import written_buffers
from pijit.ir.graph import Effect, Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ir.types import Kind
from pijit.ops import buffers, reductions, runtime
from pijit.ops import movement as move

_TOTAL = {reductions.matmul, *reductions.COMBINERS, move.concatenate, move.iota, runtime.size}


def hoist(loop: Node, bounds: Bounds, owners: dict[Value, Value]) -> list[Node]:
    """Gives the nodes that are taken out of its body. They run even if the loop does not."""
    (body,) = loop.regions
    written = set(written_buffers(loop, owners))
    varying, symbols = set(body.inputs), symbols_in(body.inputs[0].type)
    invariant = []
    for node in body.nodes:
        is_same = varying.isdisjoint(node.inputs) and symbols.isdisjoint(node.symbols())
        if is_same and _can_move(node, bounds, written, owners):
            invariant.append(node)
        else:
            varying.update(node.outputs)
            symbols |= symbols_in(node.binds())
    needed: set[Value] = set()
    moved = []
    for node in reversed(invariant):
        if node.output in needed or (
            node.output.shape and node.output.type.kind is not Kind.BUFFER
        ):
            needed.update(node.inputs)
            moved.append(node)
    body.nodes = [node for node in body.nodes if node not in moved]
    return moved[::-1]


def _can_move(node: Node, bounds: Bounds, written: set[Value], owners: dict[Value, Value]) -> bool:
    sources = [owners[value] for value in node.inputs if value.type.kind is Kind.BUFFER]
    if any(buffers.is_growing(source) or source in written for source in sources):
        return False
    if node.primitive.effect is not Effect.NONE:
        return node.primitive is buffers.read
    return node.primitive.is_elementwise or node.primitive in _TOTAL or bounds.is_safe_view(node)
