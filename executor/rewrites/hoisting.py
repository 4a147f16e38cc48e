"""Moves array work that every trip repeats out of its loop. The C compiler moves scalars."""

from pijit.executor.rewrites.bounds import Bounds, size_of
from pijit.ir.analysis import all_nodes, written_buffers
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import symbols_in
from pijit.ir.types import INT, Kind
from pijit.ops.primitives import buffers, control, reductions, runtime
from pijit.ops.primitives import movement as move

LARGEST_RISKED = 1 << 22  # elements
_TOTAL = {reductions.matmul, *reductions.COMBINERS, move.concatenate, move.iota, runtime.size}


def hoist(loop: Node, bounds: Bounds, owners: dict[Value, Value]) -> list[Node]:
    """Remove the array work that every trip repeats from a loop's body, and return its nodes."""
    (body,) = loop.regions
    written = set(written_buffers(loop, owners))
    varying, symbols = set(body.inputs), symbols_in(body.inputs[0].type)
    invariant, may_have_left = [], False
    for node in body.nodes:
        is_same = varying.isdisjoint(node.inputs) and symbols.isdisjoint(node.symbols())
        may_have_left |= any(each.may_exit for each in all_nodes([node]))
        is_same &= not (may_have_left and _may_not_fit(node))
        if is_same and _can_move(node, bounds, written, owners):
            invariant.append(node)
        else:
            varying.update(node.outputs)
            symbols |= symbols_in(node.binds())
    needed: set[Value] = set()
    moved = []
    for node in reversed(invariant):
        is_array = node.output.shape and node.output.type.kind is not Kind.BUFFER
        if is_array or node.output in needed:
            needed.update(node.inputs)
            moved.append(node)
    body.nodes = [node for node in body.nodes if node not in moved]
    return moved[::-1]


def _may_not_fit(node: Node) -> bool:
    """Return whether a node's result may be too large to allocate before a check has passed."""
    sizes = {value.type.size for value in node.outputs} - {value.type.size for value in node.inputs}
    is_part = node.primitive is move.window or node.primitive in reductions.COMBINERS
    return not is_part and any(not isinstance(size, int) or size > LARGEST_RISKED for size in sizes)


def only_if_entered(loop: Node, nodes: list[Node], bounds: Bounds) -> list[Node]:
    """Wrap a loop and the work hoisted from it in a branch that skips both if it has no trips."""
    limit, trips = loop.inputs[0], size_of(loop.inputs[0])
    is_entered = limit.literal > 0 if limit.literal is not None else False
    is_entered |= trips is not None and bounds.is_never_negative(trips - 1)
    work = (node for node in nodes if node is not loop and not node.primitive.is_view)
    if is_entered or not any(value.shape for node in work for value in node.outputs):
        return nodes
    results, loop.outputs = loop.outputs, tuple(Value(value.type) for value in loop.outputs)
    sides = (
        Graph("entered", nodes=nodes, outputs=list(loop.outputs)),
        Graph("skipped", outputs=[current().literal(0, INT), *loop.inputs[1:]]),
    )
    with current().inside(around := Graph("around")):
        control.emit(control.branch, [limit > 0], *sides)
    around.nodes[-1].outputs = results
    return around.nodes


def _can_move(node: Node, bounds: Bounds, written: set[Value], owners: dict[Value, Value]) -> bool:
    sources = [owners[value] for value in node.inputs if value.type.kind is Kind.BUFFER]
    if any(buffers.is_growing(source) or source in written for source in sources):
        return False
    if node.primitive.effect is not Effect.NONE:
        return node.primitive is buffers.read
    return node.primitive.is_elementwise or node.primitive in _TOTAL or bounds.is_safe_view(node)
