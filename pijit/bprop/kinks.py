"""Gives second derivatives where `abs`, `hypot`, a root or an arc cosine is zero.

`abs(x) ** 2` has second derivative 2 at 0, but the chain rule finds 0, as it gives `abs` slope 0
there. So for f(n) with n = |x|, a gradient that will be differentiated again gains the term f''(0)
x, from the elementwise part of f. If the rest of f may curve too, and x can leave 0, the next
derivative raises. A gradient that is only evaluated gains nothing, and costs nothing.
"""

from collections.abc import Hashable

import numpy as np

from pijit.bprop.pieces import Piece, Reversal, described, may_vary
from pijit.bprop.squares import ARCS, MOVES, SIZES, Stirring, Surroundings, is_size, unlike_numbers
from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ir.types import BOOL
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.curvatures import unknown_curvature, unknown_factor, unless_marked
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.reductions import matmul, reduce_sum
from pijit.ops.primitives.tripwires import anywhere

HIGHEST_EXACT = 3  # f''(0) x is all that derivatives up to this order lack
ROUNDINGS = 64  # a slope within this many rounding errors of zero counts as zero
_POOLING = (reduce_sum, matmul)

Terms = list[tuple[Value, Value]]  # values, and what their adjoints gain


def lifted_off_the_floor(node: Node, cotangent: Value, around: Surroundings) -> Terms:
    """Return gradient terms that give a kink full slope, if its operand never crosses the kink.

    For example `abs(x * x)` and `maximum(x * x, 0)` are just `x * x`. The same holds for a bound
    that only keeps the operand of a root or an arc cosine in its domain.
    """
    x, *others = node.inputs
    if node.primitive in (el.maximum, el.minimum):
        x, bound = node.inputs if x.literal is None else node.inputs[::-1]
        if bound.literal is None:
            return []
        users = {n.primitive for n in around.nodes if is_size(n) and n.inputs[0] is node.output}
        is_floor = node.primitive is el.maximum and not bound.literal.any()
        is_guard = is_floor and bool(users.difference(SIZES, ARCS) or around.is_square(x))
        is_guard |= not users.isdisjoint(ARCS) and bool((bound.literal == 1).all())
        return [(x, el.where(el.equal(x, bound), 0.5 * cotangent, 0))] if is_guard else []
    is_real = not others or _are_parts_of_a_squared_size(node, around)
    is_touching = node.primitive in SIZES and is_real and around.is_square(x)
    return [(x, el.where(el.equal(x, 0), cotangent, 0))] if is_touching else []


def _are_parts_of_a_squared_size(node: Node, around: Surroundings) -> bool:
    """Return whether a `hypot` node is the `abs` of a complex product, as in `abs(z * conj(z))`."""
    imag = around.producers.get(node.inputs[1])
    if not imag or imag.primitive is not complexes.imag_part:
        return False
    product = around.producers.get(imag.inputs[0])
    return bool(product and product.primitive is el.multiply and len(set(product.inputs)) == 2)


class KinkPiece(Piece):
    """A kink piece holds the elementwise nodes after one `abs` or root, up to the next kink."""

    def __init__(self, root: Node, around: Reversal) -> None:
        routes: dict[Value, Hashable] = {root.output: ()}  # the moves that led to each value
        members, others = [], around.after_others(root)
        pooled, unpooled = set[Value](), set[Value]()
        for node in around.nodes:
            primitive, used = node.primitive, [value for value in node.uses() if value in routes]
            if not used or (primitive.is_elementwise and node.output not in around.active):
                continue
            route, *other_routes = {routes[value] for value in used}
            is_merge = other_routes or any(v in others and v not in routes for v in node.inputs)
            if primitive in MOVES:
                route = route, primitive, node.inputs[1:], *node.attributes.items()
            elif not primitive.is_elementwise or is_merge or is_size(node):
                is_pooling = is_merge if primitive.is_elementwise else primitive in _POOLING
                (pooled if is_pooling else unpooled).update(used)
                continue
            routes[node.output] = route
            members.append(node)
        super().__init__(root, members, around)
        # The `_pooled` values go only into sums, or meet other kinks. Later code that is smooth in
        # x can then add to f''(0) only if the slope in |x| is zero.
        self._pooled = pooled - unpooled
        is_input = root.inputs[0] in current().root.inputs
        self._is_alone = is_input and root.primitive not in SIZES and not members
        self._of = f"the gradient of {described(root)} where that is zero"

    def terms(self, cotangent: Value, depth: int) -> tuple[Value, Terms]:
        """Return the cotangent for the `abs` or root, and terms that add its second derivative."""
        root, size = self.root, self.root.output
        is_kink = is_zero = el.equal(size, 0)
        if root.primitive is el.power:
            is_kink &= el.equal(root.inputs[1], 0.5)
        if self._is_alone:
            cotangent = unless_marked(cotangent, is_kink, self._of)
        point, terms = [stop_gradient(size)], Terms()
        (curvature,) = self.rates(point, self.cotangents, 0, move.filled(1, size.dtype, size.shape))
        if curvature is not None:
            curvature = el.where(is_kink & el.isfinite(curvature), curvature, 0)
            noise = ROUNDINGS * float(np.finfo(size.dtype).eps) * el.absolute(curvature)
            is_flat = el.absolute(cotangent) <= noise
            cotangent -= stop_gradient(el.where(is_flat, cotangent, 0))
            if root.primitive in SIZES:
                terms += [(x, el.mul_zero(curvature, x)) for x in root.inputs]
            else:
                factor = 0.5 * ARCS.get(root.primitive, 1)
                terms.append((root.inputs[0], el.where(is_flat, factor * curvature, 0)))
        masks = [self._may_curve(point, is_kink, is_pooled) for is_pooled in (True, False)]
        if depth >= HIGHEST_EXACT:
            masks[0] = is_kink
        if self._around.is_root_of_powers(root):  # only a square root has a known term
            is_other = is_zero & ~is_kink & (root.inputs[1] < 1)
            masks[1] = is_other if masks[1] is None else masks[1] | is_other
        return cotangent, terms + self._unknown_terms(cotangent, is_kink, masks)

    def _may_curve(self, point: list[Value], is_kink: Value, is_pooled: bool) -> Value | None:
        """Emit a mask of the zeros of `abs` or a root at which later, unseen code may curve."""
        seeds = {
            value: unlike_numbers(value, offset)
            for offset, (value, cotangent) in enumerate(self.cotangents.items())
            if (value in self._pooled and value not in self.seeded) == is_pooled
            and may_vary(cotangent)
        }
        slope = self.pull(point, seeds)[0] if seeds else None
        return None if slope is None else is_kink & el.not_equal(slope, 0)

    def _unknown_terms(self, cotangent: Value, is_kink: Value, masks: list[Value | None]) -> Terms:
        """Return zero gradient terms that raise if differentiated where one of `masks` holds."""
        root, around, graph = self.root, self._around, current().graph
        earlier, stirring = set(graph.nodes), Stirring(around)
        if root.primitive in SIZES:
            moved = stirring.of_factors(root.inputs, root.output)
        else:
            moved = None if root.primitive in ARCS else stirring.of_squares(root.inputs[0])
        nodes, terms = [node for node in graph.nodes if node not in earlier], Terms()
        x = next(value for value in root.inputs if value in around.active)
        if stirring.has_squares:  # then n is itself flat, and curves in a way that is not known
            has_slope = el.not_equal(cotangent, 0)
            is_unknown = is_kink & (has_slope | ~anywhere(has_slope))
            carrier = el.mul_zero(cotangent, root.output)
            terms.append((x, unknown_factor(carrier, is_unknown, of=self._of, moves="assumed")))
        if all(mask is None for mask in masks):
            return terms
        given = [current().literal(False, BOOL) if mask is None else mask for mask in masks]
        if moved is None or not around.after_sizes.isdisjoint(stirring.stand_ins):
            moves = "marked" if self._is_alone else "assumed"
            moved = move.expanded(x, root.output.shape)
            zero = unknown_curvature(cotangent, moved, *given, of=self._of, moves=moves)
            return [*terms, (x, zero)]
        zero = unknown_curvature(cotangent, moved, *given, of=self._of, moves="shown")
        found = around.backpropagate(nodes, [(moved, zero)], list(stirring.stand_ins.values()))
        pairs = zip(stirring.stand_ins, found, strict=True)
        return terms + [(value, each) for value, each in pairs if each is not None]
