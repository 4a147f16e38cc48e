"""Rewrites the adjoint of a stencil from several scatters into one gather.

The adjoint adds one array to several shifted windows, in a pass each. With a border of zeros around
that array, one pass gives each element all that it is due. The adjoint of an update in place, such
as `u[1:-1] += change`, also takes a cotangent out and puts it back, which is dropped.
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

WIDEST_BORDER, FEWEST_ELEMENTS = 8, 64
_SHAPING = (move.reshape, move.broadcast)


class _Point(NamedTuple):
    node: Node
    starts: Shape
    factor: float


def gather_stencils(loop: Node, owners: dict[Value, Value]) -> None:
    """Merge a backward loop's additions of one array to shifted slices into a single addition."""
    (body,) = loop.regions
    producers = {value: node for node in body.nodes for value in node.outputs}
    own = symbols_in((body.inputs[0].type, *(node.binds() for node in body.nodes)))
    _drop_round_trips(body, owners)
    _gather_in_values(body, producers, own)
    _gather_in_buffers(body, producers, own, owners)


def _drop_round_trips(body: Graph, owners: dict[Value, Value]) -> None:
    """Drop the clearing of elements whose contents are added back before anything reads them."""
    taken: dict[tuple[Value, ...], Value] = {}  # by the view and the indices
    cleared: dict[tuple[Value, ...], Node] = {}  # by those and the old contents
    dropped: set[Node] = set()
    for node in (each for each in body.nodes if not each.primitive.is_view):
        touched = {owners.get(x) for each in all_nodes([node]) for x in each.inputs}
        place = (*node.inputs[:1], *node.inputs[2:])
        old = taken.get(place) if node.primitive is buffers.write and node.is_backward else None
        taken = {key: x for key, x in taken.items() if owners[key[0]] not in touched}
        if node.primitive is not buffers.accumulate:
            cleared = {key: x for key, x in cleared.items() if owners[key[0]] not in touched}
        elif write := cleared.pop((*place, node.inputs[1]), None):
            dropped |= {write, node}
        if node.primitive is buffers.read and not any(x.shape for x in node.inputs[1:]):
            taken[node.inputs] = node.output
        elif old is not None and _is_zero(node.inputs[1]):
            cleared[*place, old] = node
    body.nodes = [node for node in body.nodes if node not in dropped]


def _is_zero(value: Value) -> bool:
    while (node := current().producers.get(value)) and node.primitive in _SHAPING:
        value = node.inputs[0]
    return value.literal is not None and not value.literal.any()


def _gather_in_values(body: Graph, producers: dict[Value, Node], own: set[Symbol]) -> None:
    chains: dict[Value, tuple[Value, list[_Point]]] = {}  # by the last sum
    for node in body.nodes:
        if node.primitive is move.add_window and set(node.attributes["steps"]) == {1}:
            source, factor = _unscaled(node.inputs[1], producers)
            if _is_worth_it(source, node, own):
                goes_on = node.inputs[0] in chains and chains[node.inputs[0]][0] is source
                points = chains.pop(node.inputs[0])[1] if goes_on else []
                points.append(_Point(node, node.attributes["starts"], factor))
                chains[node.output] = source, points
    for source, points in chains.values():
        if not (found := _gathered(source, points)):
            continue
        (instead, corner, total), last, base = found, points[-1].node, points[0].node.inputs[0]
        body.nodes[body.nodes.index(last) : body.nodes.index(last)] = instead.nodes
        if total.shape == base.shape and _is_zero(base):
            last.primitive, last.inputs, last.attributes = el.identity, (total,), {}
        else:
            last.inputs, last.attributes = (base, total), last.attributes | {"starts": corner}


def _gather_in_buffers(
    body: Graph, producers: dict[Value, Node], own: set[Symbol], owners: dict[Value, Value]
) -> None:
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
        if buffers.is_growing(base) or not (found := _gathered(source, points)):
            continue
        instead, corner, total = found
        with current().inside(instead):
            box = move.window(base, starts=corner, steps=(1,) * base.ndim, shape=total.shape)
            buffers.store(buffers.accumulate, box, total)
        last, removed = body.nodes.index(points[-1].node), {point.node for point in points}
        body.nodes[last:last] = instead.nodes
        body.nodes = [node for node in body.nodes if node not in removed]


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


def _gathered(source: Value, points: list[_Point]) -> tuple[Graph, Shape, Value] | None:
    """Return nodes that add up what all points give, the corner of their box, and that sum."""
    shifts = [
        [a - b for a, b in zip(each.starts, points[0].starts, strict=True)] for each in points
    ]
    steps = [[step for step in shift if isinstance(step, int)] for shift in shifts]
    if steps != shifts:
        return None
    lows, highs = ([extreme(axis) for axis in zip(*steps, strict=True)] for extreme in (min, max))
    border = tuple(high - low for low, high in zip(lows, highs, strict=True))
    if not 0 < max(border) <= WIDEST_BORDER:
        return None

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
        return instead, corner, functools.reduce(el.add, terms)
