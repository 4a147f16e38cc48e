"""Joins graphs that ran one after another, so that `abs(x)` in one sees `x >= 0` in another.

`sides.py` and `polar.py` see only one graph. This module finds the ties that can affect a graph's
results, and copies several graphs into one. `autograd/joints.py` decides when to do so.
"""

import collections
import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pijit.bprop.adjoints import active_values
from pijit.bprop.pieces import Reversal, cone
from pijit.bprop.polar import polar_pieces
from pijit.bprop.reverse import backpropagate
from pijit.bprop.sides import COMPARISONS, Meetings
from pijit.bprop.squares import MOVES
from pijit.ir.analysis import all_nodes, messages, pruned
from pijit.ir.builder import Builder
from pijit.ir.cloning import can_repeat, emit_copies
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Dim, Size, Symbol, substitute, symbols_in
from pijit.ir.types import Kind
from pijit.ops.primitives import control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import concatenate
from pijit.ops.primitives.one_sided import KINKS

DEAREST_PROBE = 4  # the cost of the nodes that may be run again to look for one tie


class Tie(enum.IntFlag):
    """These flags say whether nodes hold a kink, such as `abs`, or a selection, such as `>`."""

    NONE = 0
    KINK = 1
    SELECTION = 2
    BOTH = 3


_CARRIERS = {*MOVES, concatenate, control.branch}
_KINDS = dict.fromkeys((*KINKS, el.hypot, el.sqrt), Tie.KINK)
_KINDS |= dict.fromkeys((*COMPARISONS, el.sign, el.copysign, el.arctan2), Tie.SELECTION)


def _is_at_a_tie(node: Node) -> Value:
    x, y = node.inputs[0], node.inputs[1] if node.inputs[1:] else 0
    if node.primitive in (el.hypot, el.arctan2):
        return el.equal(x, 0) & el.equal(y, 0)
    return el.equal(y, 0) if node.primitive is el.copysign else el.equal(x, y)


def _carries(node: Node) -> bool:
    return node.primitive.is_elementwise or node.primitive in _CARRIERS


def _pure_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that need no buffer, nor a size that was read from one."""
    values, symbols, pure = set[Value](), set[Symbol](), []
    for node in graph.nodes:
        is_lost = any(
            x in values and (node.binds() or x.type.kind is Kind.BUFFER) for x in node.uses()
        )
        if node.primitive.effect is not Effect.NONE or is_lost or symbols & node.symbols():
            symbols |= symbols_in(node.binds())
        else:
            pure.append(node)
        if pure[-1:] != [node] or not values.isdisjoint(node.uses()):
            values.update(node.outputs)
    return pure


class Seams:
    """A `Seams` finds the kinks and selections of a graph whose ties can affect its outputs.

    The inputs in `boxed` may have gradients. The graph `probe` takes all inputs and the
    `probed_outputs`, and masks where each node is at a tie. `probed` has their kinds and outputs.
    """

    def __init__(self, graph: Graph, boxed: Sequence[int]) -> None:
        active = active_values(graph.nodes, (graph.inputs[n] for n in boxed))
        steps = [
            node
            for node in all_nodes(graph.nodes)
            if boxed and node.primitive in _KINDS and not node.is_backward
            if any(value in active and value.type.is_float for value in node.inputs)
        ]
        self.kinds = Tie(sum({_KINDS[node.primitive] for node in steps}))
        self.can_be_joined = can_repeat(graph.nodes) and not messages(graph.nodes)
        self.can_be_joined &= all(value.type.kind is not Kind.BUFFER for value in graph.inputs)
        self.probed: list[tuple[Tie, set[int]]] = []
        given, used = {*graph.inputs, *graph.outputs}, set[Value]()
        probe = Graph("ties", [], _pure_nodes(graph))
        pure = {*probe.nodes}
        with Builder(probe).active():
            reached = collections.defaultdict[Node | Value, set[int]](set)
            for number, value in enumerate(graph.outputs):
                nodes, starts = cone([value], _carries)
                for each in nodes.union(starts):
                    reached[each].add(number)
            for node in filter(reached.__contains__, steps):
                nodes, starts = cone(
                    node.inputs, lambda n: _carries(n) and given.isdisjoint(n.outputs)
                )
                is_cheap = sum(each.primitive.cost for each in nodes) <= DEAREST_PROBE
                are_pure = all(x in pure and not x.regions for x in (*nodes, node))
                if is_cheap and are_pure and given.issuperset(starts):
                    self.probed.append((_KINDS[node.primitive], reached[node]))
                    probe.outputs.append(_is_at_a_tie(node))
                    used.update(starts)
        self.reached = [reached[value] for value in graph.inputs]  # the outputs that each leads to
        self.probed_outputs = sorted(map(graph.outputs.index, used.difference(graph.inputs)))
        probe.inputs = [*graph.inputs, *(graph.outputs[n] for n in self.probed_outputs)]
        self.probe = pruned(probe)


def _fixed(thing: Any, sizes: Mapping[Symbol, Dim]) -> Any:
    """Return a type or a node's attribute, with numbers in place of these symbols."""
    if not isinstance(thing, tuple):
        return substitute(thing, sizes) if isinstance(thing, Size) else thing
    return getattr(thing, "_make", tuple)(_fixed(item, sizes) for item in thing)


class Joiner:
    """A joiner copies several graphs into the one being built, and merges their equal nodes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Node] = {}

    def append(self, graph: Graph, operands: Sequence[Value]) -> list[Value]:
        """Emit a copy of `graph` on these operands, without its checks, and return its outputs."""
        copies = dict(zip(graph.inputs, operands, strict=True))
        sizes = {
            symbol: int(operands[n].literal) if axis is None else operands[n].shape[axis]
            for symbol, (n, axis) in graph.input_symbols().items()
        }
        for node in (node for node in graph.nodes if node.primitive.effect is not Effect.EXIT):
            for copy in all_nodes(emit_copies([node], copies)):
                copy.attributes = {key: _fixed(x, sizes) for key, x in copy.attributes.items()}
                copy.is_backward, copy.groups = node.is_backward, ()
                for value in (*copy.outputs, *(x for each in copy.regions for x in each.inputs)):
                    value.type = _fixed(value.type, sizes)
                if node.primitive.effect is Effect.NONE and not node.regions:
                    copies.update(zip(node.outputs, self._shared(copy).outputs, strict=True))
        return [copies.get(value, value) for value in graph.outputs]

    def _shared(self, node: Node) -> Node:
        operands = (x if x.literal is None else (x.type, x.literal.tobytes()) for x in node.inputs)
        return self._known.setdefault((node.primitive, *operands, *node.attributes.items()), node)


def joints(graph: Graph, boxed: Sequence[int]) -> set[Node]:
    """Return the nodes that combine a kink with its selection, as in `abs(x) * (x >= 0)`."""
    active = active_values(graph.nodes, (graph.inputs[n] for n in boxed))
    with Builder(graph).active() as builder:
        pieces = polar_pieces(Reversal(graph.nodes, active, backpropagate))
        products = {builder.producers[value] for piece in pieces for value in piece.products}
        return Meetings(graph.nodes, active, {}).joints | products
