"""Gives a backward loop or branch the values that it needs from the forward one.

What follows cheaply from outer values, the loop index and what is on the tape already is
recomputed. The rest goes on the tape: one stack for each value.
"""

from dataclasses import replace

from pijit.ir.analysis import all_nodes, recurs
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Symbol, as_symbol, symbols_in
from pijit.ir.types import DType, Kind, Type
from pijit.ops.primitives import control
from pijit.ops.primitives.runtime import measure

DEAREST_RECOMPUTED = 7  # a primitive with a higher `cost` is taped, not recomputed


def new_stack(home: Graph, dtype: DType) -> Value:
    """Add an empty stack for the tape at the start of the graph `home`, and return it."""
    stack = Value(Type(dtype, (), Kind.BUFFER))
    home.nodes.insert(0, Node(control.stack, (), {"dtype": dtype}, (stack,), is_backward=True))
    current().adopt(home.nodes[:1])
    return stack


def supply(forward: Graph, backward: Graph, home: Graph, index: Value | None) -> None:
    """Make `backward` recompute or pop each value of `forward` that it uses.

    The stacks are made in `home`. If `forward` is a loop's body, `index` is the trip to undo.
    """
    _Supplier(forward, home, index).complete(backward)


class _Supplier:
    def __init__(self, forward: Graph, home: Graph, index: Value | None) -> None:
        self._forward, self._home, self._recurs = forward, home, recurs(forward.nodes)
        self._producers: dict[Value, Node | None] = dict.fromkeys(forward.inputs)
        self._producers |= {value: node for node in forward.nodes for value in node.outputs}
        self._binders = {node.binds(): node.inputs[0] for node in forward.nodes if node.binds()}
        self._supplied: dict[Value, Value] = {}
        self._free: set[Value] = set()
        self._prologue: list[Node] = []
        if index is not None:
            self._supplied[forward.inputs[0]] = index
            self._binders[as_symbol(forward.inputs[0].type.equals)] = forward.inputs[0]

    def complete(self, backward: Graph) -> None:
        nodes = list(all_nodes(backward.nodes))
        regions = [backward, *(region for node in nodes for region in node.regions)]
        used = {v for node in nodes for v in node.inputs} | {v for r in regions for v in r.outputs}
        for value, node in self._producers.items():
            if value not in self._supplied and node and self._is_cheap(node):
                self._free.add(value)
            if value in used:
                self._fetch(value)
        self._bind(set().union(*(node.symbols() for node in backward.nodes)))
        for node in nodes:
            node.inputs = tuple(self._supplied.get(value, value) for value in node.inputs)
        for region in regions:
            region.outputs = [self._supplied.get(value, value) for value in region.outputs]
        backward.nodes[:0] = self._prologue

    def _is_cheap(self, node: Node) -> bool:
        is_plain = node.primitive.effect is Effect.NONE and not node.regions and not node.binds()
        at_hand = (
            v not in self._producers or v in self._supplied or v in self._free for v in node.inputs
        )
        return is_plain and node.primitive.cost <= DEAREST_RECOMPUTED and all(at_hand)

    def _fetch(self, value: Value) -> Value:
        if value not in self._producers or value in self._supplied:
            return self._supplied.get(value, value)
        producer = self._producers[value]
        if producer and value in self._free:
            inputs = tuple(map(self._fetch, producer.inputs))
            self._bind(producer.symbols())
            node = replace(producer, inputs=inputs, outputs=(Value(value.type),), is_backward=True)
        else:
            self._bind(symbols_in(value.shape))
            node = self._taped(value, producer)
        self._prologue.append(node)
        current().producers[node.output] = node
        self._supplied[value] = node.output
        return node.output

    def _taped(self, value: Value, producer: Node | None) -> Node:
        stack, nodes = new_stack(self._home, value.dtype), self._forward.nodes
        place = nodes.index(producer) + 1 if producer else 0
        if self._recurs:  # backward pops first, so the inner calls' values must lie below
            place = len(nodes)
        nodes.insert(place, Node(control.push, (stack, value), {}, (), is_backward=True))
        popped = Value(Type(value.dtype, value.shape))
        return Node(control.pop, (stack,), {"shape": value.shape}, (popped,), is_backward=True)

    def _bind(self, symbols: set[Symbol]) -> None:
        for symbol in sorted(symbols, key=repr):
            if (source := self._binders.pop(symbol, None)) is not None:
                bound = Value(Type(source.dtype, (), Kind.PYTHON, symbol.size))
                operand = self._fetch(source)
                self._prologue.append(Node(measure, (operand,), {"binds": symbol.size}, (bound,)))
