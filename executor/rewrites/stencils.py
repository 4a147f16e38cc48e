"""Rewrites the adjoint of a stencil from several scatters into one gather.

The adjoint adds one array to several shifted windows, in a pass each. With a border of zeros around
that array, one pass gives each element all that it is due.
"""

import functools
import operator
from typing import NamedTuple

from pijit.ir.analysis import all_nodes
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Shape, Symbol, symbols_in
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move

FEWEST_POINTS, WIDEST_BORDER, FEWEST_ELEMENTS = 2, 8, 64


class _Point(NamedTuple):
    node: Node
    starts: Shape
    factor: float


def gather_stencils(loop: Node, owners: dict[Value, Value]) -> None:
    """Merge a backward loop's additions of one array to shifted slices into a single addition."""
    (body,) = loop.regions
    producers = {value: node for node in body.nodes for value in node.outputs}
    own = symbols_in((body.inputs[0].type, *(node.binds() for node in body.nodes)))
    groups: list[tuple[Value, Value, list[_Point]]] = []
    open_groups: dict[tuple[Value, Value], list[_Point]] = {}
    for node in body.nodes:
        view = producers.get(node.inputs[0]) if node.primitive is buffers.accumulate else None
        if view and view.primitive is move.window and len(node.inputs) == 2:
            source, factor = _unscaled(node.inputs[1], producers)
            if set(view.attributes["steps"]) == {1} and _is_worth_it(source, node, own):
                if (key := (view.inputs[0], source)) not in open_groups:
                    groups.append((*key, open_groups.setdefault(key, [])))
                open_groups[key].append(_Point(node, view.attributes["starts"], factor))
            continue
        inner = (each for each in all_nodes([node]) if not each.primitive.is_view)
        touched = {owners.get(value) for each in inner for value in each.inputs}
        open_groups = {
            key: group for key, group in open_groups.items() if owners[key[0]] not in touched
        }
    for base, source, points in groups:
        if len(points) >= FEWEST_POINTS and not buffers.is_growing(base):
            _gather(body, base, source, points)


def _is_worth_it(source: Value, node: Node, own: set[Symbol]) -> bool:
    size = source.type.size
    is_large = not isinstance(size, int) or size >= FEWEST_ELEMENTS
    is_whole = source.shape == node.inputs[1].shape and own.isdisjoint(symbols_in(source.shape))
    return node.is_backward and source.type.is_float and is_large and is_whole


def _unscaled(value: Value, producers: dict[Value, Node]) -> tuple[Value, float]:
    node = producers.get(value)
    if node and node.primitive is el.negative:
        source, factor = _unscaled(node.inputs[0], producers)
        return source, -factor
    if node and node.primitive is el.multiply and node.output.type.is_float:
        number = node.inputs[1].literal
        if number is not None and not node.inputs[1].shape and 1e-30 < abs(number) < 1e30:
            source, factor = _unscaled(node.inputs[0], producers)
            return source, factor * float(number)
    return value, 1.0


def _gather(body: Graph, base: Value, source: Value, points: list[_Point]) -> None:
    shifts = [
        [a - b for a, b in zip(each.starts, points[0].starts, strict=True)] for each in points
    ]
    steps = [[step for step in shift if isinstance(step, int)] for shift in shifts]
    if steps != shifts:
        return
    lows, highs = ([extreme(axis) for axis in zip(*steps, strict=True)] for extreme in (min, max))
    border = tuple(high - low for low, high in zip(lows, highs, strict=True))
    if not 0 < max(border) <= WIDEST_BORDER:
        return

    def widened(borders: int) -> Shape:
        return tuple(dim + borders * width for dim, width in zip(source.shape, border, strict=True))

    def box(of: Value, starts: Shape, borders: int) -> Value:
        return move.window(of, starts=starts, steps=(1,) * source.ndim, shape=widened(borders))

    bordered = buffers.allocate(move.filled(0, source.dtype, widened(2)))
    current().position = points[-1].node.position
    with current().inside(instead := Graph("instead")):
        buffers.store(buffers.write, box(bordered, border, 0), source)
        terms = [
            buffers.read(box(bordered, tuple(map(operator.sub, highs, shift)), 1)) * point.factor
            for point, shift in zip(points, steps, strict=True)
        ]
        corner = tuple(map(operator.add, points[0].starts, lows))
        buffers.store(buffers.accumulate, box(base, corner, 1), functools.reduce(el.add, terms))
    last, removed = body.nodes.index(points[-1].node), {point.node for point in points}
    body.nodes[last:last] = instead.nodes
    body.nodes = [node for node in body.nodes if node not in removed]
