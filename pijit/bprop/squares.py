"""Inspects the nodes before a kink, to tell whether its operand is a sum of squares."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from pijit.ir.analysis import all_nodes, dependents
from pijit.ir.graph import Node, Value
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, reduce_sum

SIZES = {el.absolute, el.fabs, el.hypot}
# Near 1, the square of each is this many times the distance of its operand from 1.
ARCS = {el.arccos: -2.0, el.arccosh: 2.0}
PICKS = {el.maximum, el.minimum, el.fmax, el.fmin, el.copysign}
MOVES = {move.reshape, move.transpose, move.broadcast, move.window, move.gather}
_PASSING = {*MOVES, reduce_sum, el.identity, el.item, el.positive, el.convert}
_STRAIGHT = {*_PASSING, *PICKS, el.add, el.subtract, el.negative, el.where}


def is_curved(node: Node, active: set[Value]) -> bool:
    """Return whether an elementwise node may have a second derivative in the active values."""
    varying = [value in active for value in node.inputs]
    if node.primitive in (el.multiply, el.mul_zero, el.divide):
        return varying[1] and (varying[0] or node.primitive is el.divide)
    return node.primitive not in _STRAIGHT


def is_size(node: Node) -> bool:
    """Return whether a node is a float `abs`, `hypot`, square root, `arccos` or `arccosh`."""
    if node.primitive is el.power:
        exponent = node.inputs[1].literal
        return node.output.type.is_float and (exponent is None or bool((exponent == 0.5).any()))
    return node.primitive in (*SIZES, *ARCS, el.sqrt) and node.output.type.is_float


def unlike_numbers(like: Value, offset: int) -> Value:
    """Emit irregular weights shaped as `like`, so that a weighted sum cannot cancel by symmetry."""
    weights = el.constant(1 + 1 / (1.83 + offset), like)
    for axis, length in enumerate(like.shape):
        places = el.cast(move.iota(length=length), like.dtype)
        line = 1 + 1 / (places + (1.37 + 0.61 * offset + 0.29 * axis))
        weights *= move.reshaped(line, (length, *[1] * (like.ndim - axis - 1)))
    return weights


class Surroundings:
    """A `Surroundings` tells what comes before and after each kink in a list of nodes."""

    def __init__(self, nodes: Sequence[Node], active: set[Value]) -> None:
        self.nodes, self.active = nodes, active

    @functools.cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @functools.cached_property
    def users(self) -> dict[Value, set[Node]]:
        """Map each value to the nodes that may give it a cotangent."""
        users = defaultdict[Value, set[Node]](set)
        for node in self.nodes:
            if node.regions or not node.outputs or not self.active.isdisjoint(node.outputs):
                for value in node.uses():
                    users[value].add(node)
        return users

    @functools.cached_property
    def _kinks(self) -> list[Node]:
        live = (node for node in all_nodes(self.nodes) if not self.active.isdisjoint(node.outputs))
        return [node for node in live if is_size(node) or node.primitive in PICKS]

    def after_others(self, kink: Node) -> set[Value]:
        """Return the values that depend on some other kink, by a path that avoids `kink`."""
        others = (node.output for node in self._kinks if node is not kink)
        return dependents(self.nodes, others, lambda v: v in self.active and v is not kink.output)

    @functools.cached_property
    def after_sizes(self) -> set[Value]:
        sizes = (node.output for node in self._kinks if is_size(node))
        return dependents(self.nodes, sizes, self.active.__contains__)

    def is_square(self, x: Value) -> bool:
        """Return whether `x` is computed as a sum of squares, whose slope is 0 where it is 0."""
        if (node := self.producers.get(x)) is None:
            return False
        primitive, operands = node.primitive, node.inputs
        if primitive in (*_PASSING, el.real_part, complexes.imag_part):
            return self.is_square(operands[0])
        if primitive is el.add:
            return all(map(self.is_square, operands))
        if primitive is el.small_power:
            return bool(node.attributes["exponent"] % 2 == 0)
        if primitive in (el.multiply, el.divide):
            a, b = operands if operands[0].literal is None else operands[::-1]
            if b.literal is not None:
                is_scaled = primitive is el.multiply or b is operands[1]
                is_positive = not b.type.is_complex and bool((b.literal > 0).all())
                return is_scaled and is_positive and self.is_square(a)
            return primitive is el.multiply and self._unconjugated(a) is self._unconjugated(b)
        return primitive is el.square

    def is_root_of_powers(self, node: Node) -> bool:
        """Return whether a node may be `s ** p` with 0 < p < 1, for an active sum of powers s."""
        if node.primitive is not el.power or not node.output.type.is_float:
            return False
        base, exponent = node.inputs[0], node.inputs[1].literal
        is_root = exponent is None or bool(((exponent > 0) & (exponent < 1)).any())
        return is_root and base in self.active and self._is_sum_of_powers(base)

    def _is_sum_of_powers(self, x: Value) -> bool:
        if (node := self.producers.get(x)) is None:
            return False
        if node.primitive in (*_PASSING, el.add):
            terms = node.inputs if node.primitive is el.add else node.inputs[:1]
            return all(map(self._is_sum_of_powers, terms))
        if node.primitive is matmul:
            return self._unmoved(node.inputs[0]) is self._unmoved(node.inputs[1])
        if node.primitive in (el.power, el.small_power):
            inner = self.producers.get(node.inputs[0])
            return self.is_square(x) or (inner is not None and inner.primitive in SIZES)
        return self.is_square(x)

    def _unmoved(self, x: Value) -> Value:
        while (node := self.producers.get(x)) and node.primitive in (move.reshape, move.transpose):
            x = node.inputs[0]
        return x

    def _unconjugated(self, x: Value) -> Value:
        node = self.producers.get(x)
        return node.inputs[0] if node and node.primitive is el.conjugate else x


class Stirring:
    """A stirring turns a sum of squares `a**2 + b**2` into a sum `u * a + v * b` with odd weights.

    The new sum has a slope if `a` or `b` has. That tells the distance from a point to itself, which
    is always 0, from a distance that is 0 only at the present values.
    """

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self.stand_ins: dict[Value, Value] = {}  # for each thing that is squared
        self.has_squares = False  # whether some such thing is itself a square
        self._count = 0

    def of_factors(self, factors: Sequence[Value], like: Value) -> Value | None:
        return self._total([self._of_factor(x) for x in factors if x in self._around.active], like)

    def _of_factor(self, x: Value) -> Value | None:
        node = self._around.producers.get(x)
        if node and node.primitive in SIZES:
            return self.of_factors(node.inputs, x)
        if node and is_size(node):
            return None if node.primitive in ARCS else self.of_squares(node.inputs[0])
        if x.type.is_complex:
            return None
        self._count += 1
        self.has_squares |= self._around.is_square(x)
        if x not in self.stand_ins:
            self.stand_ins[x] = el.identity(x, distinct=True)
        return self.stand_ins[x] * unlike_numbers(x, self._count)

    def of_squares(self, x: Value) -> Value | None:
        """Emit a weighted sum of the terms that `x` squares and adds, or None if it does not."""
        around, node = self._around, self._around.producers.get(x)
        if node is None or any(value.type.is_complex for value in node.inputs):
            return None
        primitive, varying = node.primitive, [v for v in node.inputs if v in around.active]
        if primitive in _PASSING:
            inner = self.of_squares(node.inputs[0])
            return None if inner is None else primitive(inner, *node.inputs[1:], **node.attributes)
        if primitive in (el.add, el.subtract, el.negative, el.maximum, el.where):
            return self._total(list(map(self.of_squares, varying)), x)
        if primitive in (el.square, el.small_power) or (
            primitive is el.power and len(varying) == 1
        ):
            self.has_squares |= node.attributes.get("exponent", 2) > 2
            return self.of_factors(node.inputs[:1], x)
        if primitive is el.divide or (primitive is el.multiply and len(varying) == 1):
            return self._total([self.of_squares(varying[0])], x)
        if primitive is el.multiply:
            squares = [value for value in varying if around.is_square(value)]
            if len(squares) == 1:
                return self._total([self.of_squares(squares[0])], x)
            return self.of_factors(varying, x)
        if primitive is matmul and len(varying) == 2:
            left, right = map(self._of_factor, varying)
            if left is not None and right is not None:
                rows = reduce_sum(left, axes=(x.ndim - 1,))
                return self._total([rows, reduce_sum(right, axes=(x.ndim - 2,))], x)
        return None

    def _total(self, terms: list[Value | None], like: Value) -> Value | None:
        known = [term for term in terms if term is not None]
        if not known or len(known) < len(terms):
            return None
        return move.expanded(sum(known[1:], known[0]), like.shape)
