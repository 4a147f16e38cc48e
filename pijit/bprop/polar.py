"""Gives gradients at the origin of polar coordinates, as of `abs(z) * exp(1j * angle(z))` at 0.

The chain rule gives 0 there, since the radius r has slope 0 and the angle's cotangent vanishes with
r. Along the ray that `arctan2` picks, the slope is that in r. Across it, l'Hôpital's rule gives the
mixed second derivative in r and the angle. That is computed in a branch, only if some r is 0.
"""

from collections.abc import Iterator

from pijit.bprop.kinks import Terms
from pijit.bprop.pieces import Piece, Reversal, described
from pijit.bprop.squares import MOVES
from pijit.ir.analysis import dependents
from pijit.ir.graph import Node, Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.tripwires import anywhere, only_if


def _squared(x: Value, around: Reversal) -> Value | None:
    """Return `y` if `x` was computed as `y * y` or `y ** 2`, and else None."""
    if (node := around.producers.get(x)) is None:
        return None
    is_square = node.primitive is el.square or node.attributes == {"exponent": 2}
    is_product = node.primitive is el.multiply and node.inputs[0] is node.inputs[1]
    return node.inputs[0] if is_square or is_product else None


def _legs(node: Node, around: Reversal) -> set[Value | None]:
    """Return `{x, y}` if the node computes `hypot(x, y)` or `sqrt(x * x + y * y)`."""
    if node.primitive is el.hypot:
        return set(node.inputs)
    total = around.producers.get(node.inputs[0]) if node.primitive is el.sqrt else None
    if total is None or total.primitive is not el.add:
        return set()
    return {_squared(x, around) for x in total.inputs}


def polar_pieces(around: Reversal) -> Iterator["PolarPiece"]:
    """Yield a piece wherever functions of `hypot(x, y)` and `arctan2(y, x)` are multiplied."""
    live = [node for node in around.nodes if not around.active.isdisjoint(node.outputs)]
    for angle in (node for node in live if node.primitive is el.arctan2):
        for radius in (node for node in live if _legs(node, around) == set(angle.inputs)):
            if (piece := PolarPiece(radius, angle, live, around)).products:
                yield piece


class PolarPiece(Piece):
    """A polar piece holds the nodes from a radius r and an angle t to products like r cos t."""

    def __init__(self, radius: Node, angle: Node, nodes: list[Node], around: Reversal) -> None:
        self.radius, self._angle, self.products = radius, angle, list[Value]()
        radial, angular, steps = {radius.output}, {angle.output}, []
        for node in nodes:
            is_radial, is_angular = (not x.isdisjoint(node.inputs) for x in (radial, angular))
            if is_radial and is_angular:
                if node.primitive is el.multiply:
                    self.products.append(node.output)
                    radial.add(node.output)
                    steps.append(node)
            elif (is_radial or is_angular) and (
                node.primitive.is_elementwise or node.primitive in (*MOVES, move.concatenate)
            ):
                (radial if is_radial else angular).add(node.output)
                steps.append(node)
        needed, members = set(self.products), list[Node]()
        for node in reversed(steps):
            if node.output in needed:
                needed.update(node.inputs)
                members.insert(0, node)
        both = Node(radius.primitive, (), {}, (radius.output, angle.output))
        super().__init__(both, members, around)
        mixed = dependents(members, self.products, self.values.__contains__)
        self.values = {value: None for value in self.values if value in mixed}

    def terms(self, is_nested: bool) -> Terms:
        """Return what the gradients of the coordinates x and y gain where the radius is 0."""
        if not self.cotangents:
            return []
        is_origin = el.equal(self.radius.output, 0)
        slopes = only_if(anywhere(is_origin), lambda: self._slopes(is_origin))
        terms = list(zip(self._angle.inputs, slopes, strict=True))
        if is_nested:
            of = f"the gradient of {described(self._angle)} at the origin"
            terms += [(x, tripwire(x, is_origin, of)) for x, _ in terms]
        return terms

    def _slopes(self, is_origin: Value) -> list[Value]:
        radius, angle = point = self.root.outputs
        found = (
            self.pull(point, self.cotangents)[0],
            self.rates(point, self.cotangents, 0, el.cast(is_origin, radius.dtype))[1],
        )
        along, across = (
            mat.zeros_like(radius) if x is None else el.where(is_origin & el.isfinite(x), x, 0)
            for x in found
        )
        cos, sin = el.cos(angle), el.sin(angle)
        return [along * sin + across * cos, along * cos - across * sin]
