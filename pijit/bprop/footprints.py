"""This module finds the rows of an input that a graph can touch, and cuts the graph to those.

A graph on Tensors copies an array that it writes to, and its backward pass gives whole gradients.
So a step that touches few rows of a large array is cheap only if it is given no others.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pijit.ir.analysis import has_host_effects, pruned, repeats
from pijit.ir.builder import Builder
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import (
    Dim,
    Symbol,
    as_symbol,
    coefficient,
    is_nonnegative,
    larger,
    smaller,
    substitute,
    symbols_in,
)
from pijit.ir.types import INT, Kind, Type
from pijit.ops.primitives import buffers
from pijit.ops.primitives.movement import window
from pijit.ops.primitives.runtime import size_value

MOST_SPANS = 256  # ranges of rows in one input

Span = tuple[Dim, Dim]  # the first row, and the one after the last
Extremes = tuple[Dim, Dim]  # the least value of an integer, and its greatest
Inner = Mapping[Symbol, Extremes | None]  # the ranges of symbols bound in loops and branches


class Footprints:
    """A `Footprints` finds the input arrays of which a graph uses only rows known in advance.

    Only the inputs in `numbers` are examined. `spans` maps such an input to its ranges of rows, and
    the graph `probe` computes both ends of each range. `outputs` maps each output in `write_backs`
    to the input whose new contents it is.
    """

    def __init__(self, graph: Graph, numbers: Iterable[int], write_backs: Container[int]) -> None:
        self._graph = graph
        # The input's number, for each input and each whole copy of one.
        self._wholes = {graph.inputs[number]: number for number in numbers}
        self._windows: dict[Node, Span] = {}
        refused = {self._wholes.get(value) for value in self._whole_uses(graph, {})}
        self.outputs: dict[int, int] = {}
        for place, value in enumerate(graph.outputs):
            if place in write_backs and value in self._wholes:
                self.outputs[place] = self._wholes[value]
            else:
                refused.add(self._wholes.get(value))
        found: dict[int, dict[Span, None]] = defaultdict(dict)
        for node, span in self._windows.items():
            found[self._wholes[node.inputs[0]]][span] = None
        self.spans = {
            n: [*s] for n, s in found.items() if n not in refused and len(s) <= MOST_SPANS
        }
        self.probe = self._probe()
        if has_host_effects(graph.nodes) or not all(map(_is_quick, self.probe.nodes)):
            self.spans.clear()

    def _whole_uses(self, region: Graph, inner: Inner) -> Iterator[Value]:
        """Record the rows of each slice of an input, and yield the values that are used whole."""
        for node in region.nodes:
            is_followed = bool(node.inputs) and node.inputs[0] in self._wholes
            if is_followed and node.primitive in (buffers.allocate, buffers.read):
                self._wholes[node.output] = self._wholes[node.inputs[0]]
            elif is_followed and node.primitive is window and (span := _rows_of(node, inner)):
                self._windows[node] = span
            else:
                yield from node.inputs
            if (symbol := node.binds()) and region is not self._graph:
                inner = {**inner, symbol: _values_of(node.inputs[0], inner)}
            for each in node.regions:
                own = {}
                if repeats(node) and (index := as_symbol(each.inputs[0].type.equals)):
                    trips = _values_of(node.inputs[0], inner)
                    own[index] = trips and (0, trips[1] - 1)
                yield from self._whole_uses(each, {**inner, **own})
                yield from each.outputs

    def _probe(self) -> Graph:
        """Return a graph that computes the first and last row of each slice from the inputs."""
        graph = self._graph
        ends = tuple(end for spans in self.spans.values() for span in spans for end in span)
        symbols = symbols_in(ends)
        count = max((n for n, x in enumerate(graph.nodes, 1) if x.binds() in symbols), default=0)
        with Builder(probe := Graph("probe", graph.inputs, graph.nodes[:count])).active():
            probe.outputs = list(map(size_value, ends))
        return pruned(probe)

    def narrowed(self, numbers: Sequence[int]) -> Graph:
        """Return a copy of the graph that takes only the used rows of the inputs in `numbers`.

        For each such array the copy takes more inputs: the array's true length, and for each range
        of rows the number of rows left out before that range.
        """
        graph, copies = self._graph, Copies()
        shifts = {
            number: [Symbol(f"shift{number}_{k}").size for k in range(len(self.spans[number]))]
            for number in numbers
        }

        def shifted(node: Node, _: Copies) -> Node:
            if node not in self._windows or (number := self._wholes[node.inputs[0]]) not in shifts:
                return node
            start, *others = node.attributes["starts"]
            start -= shifts[number][self.spans[number].index(self._windows[node])]
            return replace(node, attributes=node.attributes | {"starts": (start, *others)})

        result = replace(copied(graph, copies, shifted), assumptions=graph.assumptions)
        for value, number in self._wholes.items():
            if number in shifts:
                shape = Symbol(f"rows{number}").size, *value.shape[1:]
                copies[value].type = value.type._replace(shape=shape)
        for number in numbers:
            sizes = graph.inputs[number].shape[0], *shifts[number]
            result.inputs += [Value(Type(INT, (), Kind.PYTHON, size)) for size in sizes]
        return result


def _is_quick(node: Node) -> bool:
    return node.primitive.effect in (Effect.NONE, Effect.EXIT) and not node.regions


def _values_of(number: Value, inner: Inner) -> Extremes | None:
    size = number.type.equals if number.literal is None else int(number.literal)
    return None if size is None else _extremes(size, inner)


def _extremes(size: Dim, inner: Inner) -> Extremes | None:
    low = high = size
    for symbol in symbols_in(size) & inner.keys():
        slope, values = coefficient(size, symbol), inner[symbol]
        if slope is None or values is None or not symbols_in(slope).isdisjoint(inner):
            return None
        if not is_nonnegative(slope) and not is_nonnegative(-slope):
            return None
        least, most = values if is_nonnegative(slope) else values[::-1]
        low, high = substitute(low, {symbol: least}), substitute(high, {symbol: most})
    return low, high


def _rows_of(node: Node, inner: Inner) -> Span | None:
    """Return the range of rows that a slice covers in all trips of the loops around it, or None."""
    start, step, count = (node.attributes[name][0] for name in ("starts", "steps", "shape"))
    first, last = _extremes(start, inner), _extremes(start + step * (count - 1), inner)
    if first is None or last is None:
        return None
    length = node.inputs[0].shape[0]
    low, high = smaller(first[0], last[0]), larger(first[1], last[1]) + 1
    return smaller(larger(low, 0), length), smaller(larger(high, 0), length)
