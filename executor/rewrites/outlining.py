"""Cuts a very long run of nodes into functions, so that compiling it takes linear time.

Such a run mostly comes from an unrolled loop or from many inlined calls. The cuts depend only on
the nodes nearby, so repeated code is cut into equal pieces, and those share one function.
"""

import bisect
import itertools
import zlib
from collections.abc import Hashable, Iterator

from pijit.ir.analysis import all_nodes, nodes_of_a_trip, recurs
from pijit.ir.builder import Builder
from pijit.ir.functions import call_parts
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Size, Symbol, in_order_of_age, substitute, symbols_in
from pijit.ir.types import Kind
from pijit.ops.primitives import control, host, runtime

LARGEST_WHOLE = 2000  # nodes; up to here, all of them may fuse
USUAL_PIECE, SMALLEST_PIECE = 100, 10  # nodes; a usual piece may be twice as large
NEIGHBOURS = 8  # the nodes that decide whether there is a cut after them


def outlined(graph: Graph) -> Graph:
    if _size(graph.nodes) > LARGEST_WHOLE:
        with Builder(graph).active():
            _outline(graph, {})
    return graph


def _size(nodes: list[Node]) -> int:
    return sum(not _only_addresses(node) for node in all_nodes(nodes))


def _only_addresses(node: Node) -> bool:
    """Return whether a node just finds a size or a buffer's part, which takes next to no code."""
    is_part = node.primitive.is_view and node.output.type.kind is Kind.BUFFER
    return is_part or node.primitive in (runtime.size, runtime.measure)


def _outline(region: Graph, functions: dict[Hashable, Graph]) -> None:
    for inner in (each for node in region.nodes for each in node.regions):
        if _size(inner.nodes) > LARGEST_WHOLE:
            _outline(inner, functions)
    if _size(region.nodes) > LARGEST_WHOLE:
        cutter = _Cutter(region, functions)
        pieces = itertools.pairwise([0, *_cuts(region.nodes)])
        region.nodes = [node for start, stop in pieces for node in cutter.replacing(start, stop)]


def _cuts(nodes: list[Node]) -> Iterator[int]:
    """Yield the positions at which to cut the nodes, chosen so that repeated code is cut alike."""
    totals = [0, *itertools.accumulate(_size([node]) for node in nodes)]
    names = [node.primitive.name for node in nodes]

    def checksum(cut: int) -> int:
        return zlib.crc32(" ".join(names[max(cut - NEIGHBOURS, 0) : cut]).encode())

    cut = 0
    while totals[cut] + 2 * USUAL_PIECE < totals[-1]:
        first, last = (bisect.bisect_left(totals, totals[cut] + n * USUAL_PIECE) for n in (1, 2))
        yield (cut := min(range(first, last + 1), key=checksum))
    yield len(nodes)


class _Cutter:
    def __init__(self, region: Graph, functions: dict[Hashable, Graph]) -> None:
        self._nodes, self._functions = region.nodes, functions
        self._last_use: dict[Value | Symbol | None, int] = {}
        for place, node in enumerate(region.nodes):
            self._last_use |= dict.fromkeys([*node.uses(), *node.symbols()], place)
        symbols = symbols_in(tuple(value.type for value in region.outputs))
        self._last_use |= dict.fromkeys([*region.outputs, *symbols], len(region.nodes))

    def replacing(self, start: int, stop: int) -> list[Node]:
        """Replace nodes `start` to `stop` by function calls, except those that cannot move."""
        nodes = self._nodes[start:stop]
        if _size(nodes) < SMALLEST_PIECE:
            return nodes
        for place in reversed(range(start, stop)):
            if self._must_stay(self._nodes[place], stop):
                before, after = self.replacing(start, place), self.replacing(place + 1, stop)
                return [*before, self._nodes[place], *after]
        results = [v for node in nodes for v in node.outputs if self._last_use.get(v, 0) >= stop]
        operands, attributes = call_parts(Graph("piece", nodes=nodes, outputs=results), ())
        function = attributes["function"]
        attributes["function"] = self._functions.setdefault(_fingerprint(function), function)
        return [Node(control.call, operands, attributes, tuple(results), (), nodes[0].position)]

    def _must_stay(self, node: Node, stop: int) -> bool:
        """Return whether the node cannot move into a function that ends at node number `stop`.

        A function cannot return a buffer or a symbol, and cannot pause the loop that calls it.
        """
        made = [node.binds(), *(v for v in node.outputs if v.type.kind is Kind.BUFFER)]
        steps = (each.primitive for each in nodes_of_a_trip(Graph("trip", nodes=[node])))
        is_tied = recurs([node]) or not {host.pause, host.look}.isdisjoint(steps)
        return is_tied or any(self._last_use.get(each, 0) >= stop for each in made)


def _fingerprint(function: Graph) -> Hashable:
    """Return a key that is equal for two functions that differ only in their names and lines."""
    numbers: dict[Value, int] = {}
    names: dict[Symbol, Dim] = {}

    def form(item: object) -> Hashable:
        match item:
            case Value(literal=None):
                return numbers.setdefault(item, len(numbers)), form(item.type)
            case Value():
                return item.type, item.literal.tobytes()
            case Size():
                for symbol in in_order_of_age(item.symbols - names.keys()):
                    names[symbol] = symbol._replace(name=f"n{len(names)}").size
                return substitute(item, names)
            case Graph():
                return form((item.inputs, item.nodes, item.outputs))
            case Node():  # equal library calls may share their number
                attributes = [pair for pair in item.attributes.items() if pair[0] != "call"]
                parts = item.primitive, item.is_backward, item.inputs, attributes, item.regions
                return form((*parts, item.outputs))
        return tuple(map(form, item)) if isinstance(item, tuple | list) else item

    return form(function)
