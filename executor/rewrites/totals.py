"""Finds a loop's running sums and extremes, however deep in branches and loops they are updated.

A trip is rewritten to add up its own part from 0, and to add that to the total last, so that it
need not wait for other trips. A sum of floats is left alone, as its rounding depends on the order.
"""

import math

import numpy as np

from pijit.ir.analysis import all_nodes, repeats
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import FLOAT, INT, DType
from pijit.ops.primitives import elementwise as el

_STARTS: dict[DType, dict[Primitive, float]] = {
    INT: {el.add: 0, el.maximum: np.iinfo(INT).min, el.minimum: np.iinfo(INT).max},
    FLOAT: {el.maximum: -math.inf, el.minimum: math.inf},
}
_PREFERS = {el.maximum: el.greater, el.minimum: el.less}
_NEVER_NEGATIVE = (el.absolute, el.fabs, el.square, el.exp, el.hypot)


def separate_totals(graph: Graph) -> None:
    for loop in filter(repeats, all_nodes(graph.nodes)):
        (body,) = loop.regions
        for place, total in enumerate(body.inputs):
            if not place or total.shape or total.dtype not in _STARTS:
                continue
            found = (each for each in _STARTS[total.dtype] if _is_total(body, place, each))
            is_open = _lacks_minus_zero(loop.inputs[place]) and body.outputs[place] is not total
            if is_open and (combine := next(found, None)):
                _separate(body, place, combine)


def _lacks_minus_zero(value: Value) -> bool:
    """Return whether a value is never -0.0, whose `max` with 0.0 would depend on the order."""
    if value.literal is not None:
        return not np.any((value.literal == 0) & np.signbit(value.literal))
    node = current().producers.get(value)
    if node is None or not value.type.is_float:
        return not value.type.is_float
    if node.primitive in (el.add, el.sqrt):
        return any(map(_lacks_minus_zero, node.inputs))
    is_square = node.primitive is el.multiply and node.inputs[0] is node.inputs[1]
    return is_square or node.primitive in _NEVER_NEGATIVE


def _separate(body: Graph, place: int, combine: Primitive) -> None:
    total = body.inputs[place]
    start = current().literal(_STARTS[total.dtype][combine], total.dtype)
    for node in all_nodes(body.nodes):
        node.inputs = tuple(start if value is total else value for value in node.inputs)
        for region in node.regions:
            region.outputs = [start if value is total else value for value in region.outputs]
    with current().inside(body):
        body.outputs[place] = combine(total, body.outputs[place])


def _is_total(
    body: Graph, place: int, combine: Primitive, outer: frozenset[Value] = frozenset()
) -> bool:
    """Return whether a loop only updates variable `place` by `combine`, and no `outer` one."""
    if any(value in outer for node in body.nodes for value in node.uses()):
        return False
    reached = _followed(body, {body.inputs[place]}, combine)
    return reached == [place] and outer.isdisjoint(body.outputs)


def _followed(region: Graph, totals: set[Value], combine: Primitive) -> list[int] | None:
    """Return which outputs of a region update `totals`, or None if those have other uses."""
    totals, tests = set(totals), dict[Value, tuple[Value, ...]]()
    for node in region.nodes:
        used = [value in totals for value in node.inputs]
        if node.primitive is el.where and tests.get(node.inputs[0]) == node.inputs[1:]:
            totals.add(node.output)  # as Python's `max` and `min` pick
        elif not tests.keys().isdisjoint(node.uses()):
            return None
        elif totals.isdisjoint(node.uses()):
            continue
        elif node.primitive is _PREFERS.get(combine) and used == [False, True]:
            if not _lacks_minus_zero(node.inputs[0]):
                return None
            tests[node.output] = node.inputs
        elif (places := _passed_on(node, used, totals, combine)) is None:
            return None
        else:
            totals.update(node.outputs[place] for place in places)
    places = [place for place, value in enumerate(region.outputs) if value in totals]
    return places if tests.keys().isdisjoint(region.outputs) else None


def _passed_on(
    node: Node, used: list[bool], totals: set[Value], combine: Primitive
) -> list[int] | None:
    if repeats(node):
        places = [place for place, is_used in enumerate(used) if is_used]
        if len(places) != 1 or used[0]:
            return None
        return places if _is_total(node.regions[0], places[0], combine, frozenset(totals)) else None
    if node.regions:
        then, otherwise = (_followed(region, totals, combine) for region in node.regions)
        return then if then == otherwise else None
    is_step = node.primitive is combine and used.count(True) == 1
    is_step |= node.primitive is el.subtract and combine is el.add and used == [True, False]
    is_step |= node.primitive is el.where and used == [False, True, True]
    return [0] if is_step and not node.output.shape else None
