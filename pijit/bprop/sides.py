"""Making the kinks in a quantity take the side that a selection on it takes.

At x = 0, `where(x >= 0, f(abs(x)), g(abs(x)))` is the formula for positive x, so `abs` must have
slope 1 there. A selection is a comparison, `sign` or `copysign`. If one meets a kink in the same
quantity through elementwise steps or indexing, all such kinks become those of `ops/one_sided.py`.
The result is the derivative from one side, which is the derivative if the whole is smooth.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from pijit.bprop.pieces import Backpropagate
from pijit.bprop.squares import MOVES, Surroundings
from pijit.ir.analysis import all_nodes
from pijit.ir.builder import current
from pijit.ir.cloning import Copies
from pijit.ir.graph import Node, Value
from pijit.ops import buffers, control
from pijit.ops import elementwise as el
from pijit.ops.movement import expanded
from pijit.ops.one_sided import KINKS, ODD

_SELECTIONS = {el.greater_equal: 1, el.less: 1, el.greater: -1, el.less_equal: -1, el.sign: 1}
_SIZES = {KINKS[el.absolute], KINKS[el.fabs]}
_SAME = {el.identity, el.item, el.positive, el.convert}
_CARRIERS = {*MOVES, buffers.allocate, buffers.read, buffers.write}
_SCALINGS = {*_SAME, el.negative, el.multiply, el.divide}


class _Side(NamedTuple):
    """One sign of the difference between two things."""

    between: frozenset[Hashable]
    sign: int

    def times(self, sign: int) -> "_Side":
        return _Side(self.between, self.sign * sign)


def _number(x: Value) -> float | None:
    is_number = x.literal is not None and not x.shape and not x.type.is_complex
    return float(x.literal) if is_number else None


def _unscaled(x: Value) -> tuple[Value, int]:
    """Return what `x` is a constant multiple of, and the sign of that constant."""
    sign = 1
    while (node := current().producers.get(x)) and node.primitive in _SCALINGS:
        inner, *others = node.inputs
        if node.primitive is el.multiply and inner.literal is not None:
            inner, others = others[0], [inner]
        factor = _number(others[0]) if others else -1 if node.primitive is el.negative else 1
        if not factor or not inner.type.is_float:
            break
        x, sign = inner, sign if factor > 0 else -sign
    return x, sign


def _above(x: Value, y: Value | None = None) -> _Side:
    """Return the side on which `x` is greater than `y`, or than zero."""
    if y is not None and _number(x) == 0:
        return _above(y).times(-1)
    sign = 1
    if y is None or _number(y) == 0:
        x, sign = _unscaled(x)
        node = current().producers.get(x)
        if node is None or node.primitive is not el.subtract:
            return _Side(frozenset([x]), sign)
        return _above(*node.inputs).times(sign)
    (left, sign), (right, other_sign) = _unscaled(x), _unscaled(y)
    if left is right and sign != other_sign:
        return _above(x)
    ends = [v if _number(v) is None else _number(v) for v in (x, y)]
    return _Side(frozenset(ends), 1 if hash(ends[0]) < hash(ends[1]) else -1)


def _sign_steps(x: Value) -> list[Node]:
    """Return the nodes from `sign(y)` or `copysign(1, y)` to `x`, if `x` is a multiple of it."""
    pending = [(x, list[Node]())]
    seen = set[Value]()
    while pending:
        value, later = pending.pop()
        if value in seen or (node := current().producers.get(value)) is None:
            continue
        seen.add(value)
        if node.primitive is el.sign or (
            node.primitive is el.copysign and _number(node.inputs[0]) == 1
        ):
            return [node, *later]
        if node.primitive in _SCALINGS:
            factors = node.inputs[:1] if node.primitive is el.divide else node.inputs
            pending += [(factor, [node, *later]) for factor in factors]
    return []


class _Meetings:
    """Follows kinks and selections through elementwise nodes, indexing and memory."""

    def __init__(self, kinks: dict[Node, _Side], active: set[Value]) -> None:
        self._kinks, self._active = kinks, active
        self._quantities = {side.between for side in kinks.values()}
        self._kinked: dict[Value, set[Hashable]] = {}
        self._selected: dict[Value, set[_Side]] = {}
        self._offset: set[Value] = set()  # kinked values that can leave zero while x stays there
        self.sides: set[_Side] = set()  # of the selections that have met a kink
        self.odd: dict[Node, tuple[_Side, int]] = {}  # each with the operand that has the sign

    def follow(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for region in node.regions:
                self.follow(region.nodes)
            if node.primitive is control.branch:
                self._pass(node, [node.inputs[0], *(v for r in node.regions for v in r.outputs)])
            elif node.primitive.is_elementwise:
                self._pass(node, node.inputs)
            elif node.primitive in _CARRIERS or not any(v.type.is_inexact for v in node.outputs):
                self._pass(node, node.inputs)  # as for the indices that a mask stands for
                self._offset.update(v for v in node.outputs if v in self._kinked)

    def _pass(self, node: Node, operands: Sequence[Value]) -> None:
        kinked = {each for value in operands for each in self._kinked.get(value, ())}
        selected = {each for value in operands for each in self._selected.get(value, ())}
        if node in self._kinks:
            kinked.add(self._kinks[node].between)
        elif node.primitive in _SELECTIONS and not node.is_backward:
            side = _above(*operands).times(_SELECTIONS[node.primitive])
            if node.primitive is not el.sign and side.between in self._quantities:
                selected.add(side)
        for value in node.inputs[:1] if node.primitive is buffers.write else node.outputs:
            self._selected[value] = selected
            if kinked and value in self._active:
                self._kinked[value] = kinked
                self.sides.update(side for side in selected if side.between in kinked)
        is_shifted = node.primitive in (el.add, el.subtract) and any(
            value in self._active and value not in self._kinked for value in operands
        )
        if kinked and (is_shifted or not self._offset.isdisjoint(operands)):
            self._offset.update(node.outputs)
        if kinked and node.primitive in ODD and not node.is_backward:
            self._note_if_odd(node)

    def _note_if_odd(self, node: Node) -> None:
        for place in (1,) if node.primitive is el.copysign else (0, 1):
            signed, size = node.inputs[place], node.inputs[1 - place]
            if size not in self._kinked or size in self._offset:
                continue
            if node.primitive is el.multiply:
                steps = _sign_steps(signed)
                if not steps or steps[0].is_backward:
                    continue
                signed = steps[0].inputs[-1]
            if (side := _above(signed)).between in self._kinked[size]:
                self.sides.add(side)
                self.odd[node] = side, place


def take_sides(nodes: Sequence[Node], active: set[Value]) -> None:
    """Change the nodes in place, so that later sweeps and copies keep to the same sides."""
    everything = list(all_nodes(nodes))
    around = Surroundings(everything, active)
    kinks = {
        node: _above(*node.inputs)
        for node in everything
        if node.primitive in KINKS and node.output in active
        if not any(map(around.is_square, node.inputs))  # a square has only one side
    }
    if not kinks:
        return
    meetings = _Meetings(kinks, active)
    meetings.follow(nodes)
    agreed = {side for side in meetings.sides if side.times(-1) not in meetings.sides}
    for node, side in kinks.items():
        for sign in (sign for sign in (1, -1) if side.times(sign) in agreed):
            node.primitive, node.attributes = KINKS[node.primitive], {"side": sign}
    for node, (side, place) in meetings.odd.items():
        if side in agreed:
            node.primitive, node.attributes = ODD[node.primitive], {"signed": place}


def restated(node: Node, backpropagate: Backpropagate) -> tuple[Value, list[Node]]:
    """Emit the result of an odd function again, with a sign that is not 0 where the result is.

    Return it with the nodes that lead to it from the node's operands and their factors.
    """
    place = node.attributes["signed"]
    signed, size = node.inputs[place], node.inputs[1 - place]
    nodes = []
    if node.primitive is ODD[el.copysign]:
        is_tie = el.equal(signed, 0) & el.equal(size, 0)
        usual = el.sign(size) * el.copysign(1, signed)
        signed = el.where(is_tie, el.sign(_rate(size, signed, backpropagate)), usual)
    elif steps := _sign_steps(signed):
        sign = steps[0].output
        copies = {sign: el.where(el.equal(steps[0].inputs[-1], 0) & el.equal(size, 0), 1, sign)}
        nodes = _emit_again(steps[1:], copies)
        signed = copies[signed]
    result = el.multiply(signed, size, distinct=True)
    return result, [*nodes, current().producers[result]]


def _emit_again(nodes: Iterable[Node], copies: Copies) -> list[Node]:
    """Emit those elementwise nodes that use one of the `copies`, which may be wider."""
    emitted = []
    for node in nodes:
        if any(value in copies for value in node.inputs):
            operands = (copies.get(value, value) for value in node.inputs)
            copies[node.output] = node.primitive(*operands, **node.attributes, distinct=True)
            emitted.append(current().producers[copies[node.output]])
    return emitted


def _rate(size: Value, signed: Value, backpropagate: Backpropagate) -> Value:
    """Emit the slope of each element of `size` in the absolute value of `signed`."""
    producers, between = current().producers, _above(signed).between
    steps, pending, copies = set[Node](), [size], Copies()
    while pending:
        node = producers.get(pending.pop())
        if node is None or node in steps or not node.primitive.is_elementwise:
            continue
        if node.primitive in _SIZES and _above(*node.inputs).between == between:
            copies[node.output] = el.identity(expanded(node.output, size.shape), distinct=True)
        else:
            steps.add(node)
            pending += node.inputs
    sources = list(copies.values())
    nodes = _emit_again([node for node in producers.values() if node in steps], copies)
    one = el.constant(1, size)
    rates = backpropagate(nodes, [(copies.get(size, size), one)], sources)
    return sum((rate for rate in rates if rate is not None), el.constant(0, size))
