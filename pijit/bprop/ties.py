"""Gives second derivatives of a smooth function made of kinks, like `max(a, b) * min(a, b)`.

At a = b each operand gets half the slope. That gives the right gradient, but can lose curvature.
The elementwise nodes around the kink are differentiated twice to find it, in a branch that runs
only at a tie. A true kink, such as that of a ReLU, is left as it is.
"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pijit.bprop.kinks import ROUNDINGS, Terms
from pijit.bprop.pieces import ByValue, Piece, Reversal, cone
from pijit.bprop.sides import Side, emit_again, kinks_among, unscaled
from pijit.bprop.squares import PICKS, is_curved, is_size
from pijit.ir.analysis import dependents
from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.one_sided import KINKS, compared
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.tripwires import anywhere, only_if

DIRECTIONS = 12  # random ones; an operand only touches a kink if it curves one way in all


def _along(nodes: Iterable[Node], speeds: ByValue, seeds: ByValue, around: Reversal) -> list[Value]:
    """Emit the elementwise first and second derivatives of nodes, as inputs move at `speeds`."""
    graph, like = current().graph, next(iter(speeds.values()))
    start = len(graph.nodes)
    time = el.identity(zeros := move.filled(0, like.dtype, like.shape), distinct=True)
    copies = {x: x + el.cast(time * speed, x.dtype) for x, speed in speeds.items()}
    emit_again(nodes, copies)
    pairs, found = [(copies[x], seed) for x, seed in seeds.items() if x in copies], []
    for _ in range(2):
        (derivative,) = around.backpropagate(graph.nodes[start:], pairs, [time])
        found.append(zeros if derivative is None else derivative)
        pairs = [(found[-1], el.constant(1, like))]
    return found


def _are_close(x: Value, y: Value, scale: Value) -> Value:
    return el.absolute(x - y) <= ROUNDINGS * float(np.finfo(x.dtype).eps) * scale


def where_it_touches(kink: Node, cotangent: Value, around: Reversal) -> Terms:
    """Return gradient terms for a kink that is touched but not crossed, as in `abs(1 - cos(x))`."""
    if kink.primitive not in KINKS:
        return []
    operands, shape, dtype = compared(kink), kink.output.shape, kink.output.dtype
    steps, starts = cone(operands, lambda node: _is_smooth(node, around))
    sources = [x for x in starts if x in around.active]
    if not any(is_curved(node, around.active) for node in steps):
        return []
    is_tie = el.equal(operands[0], operands[1] if operands[1:] else 0)

    def sides() -> list[Value]:
        drawn = np.random.default_rng(0).normal(size=(len(sources), DIRECTIONS, *[1] * len(shape)))
        speeds = (move.expanded(current().literal(x, dtype), (DIRECTIONS, *shape)) for x in drawn)
        moves = dict(zip(sources, speeds, strict=True))
        seeds = {x: el.constant(sign, x) for x, sign in zip(operands, (1, -1), strict=False)}
        nodes = [node for node in around.nodes if node in steps]
        slope, curvature = _along(nodes, moves, seeds, around)
        is_flat = _are_close(slope * slope, el.constant(0, slope), curvature * curvature)
        votes = reduce_sum(el.where(is_flat, el.sign(curvature), 0), axes=(0,))
        return [stop_gradient(move.reshaped(el.trunc(votes / DIRECTIONS), shape))]

    (side,) = only_if(anywhere(is_tie), sides)
    gain = el.mul_zero(el.where(is_tie & el.isfinite(cotangent), side, 0), cotangent)
    if len(operands) == 2:
        half = 0.5 if kink.primitive in (el.maximum, el.fmax) else -0.5
        return [(operands[0], half * gain), (operands[1], -half * gain)]
    is_signed = kink.primitive is el.copysign
    return [(operands[0], gain * el.copysign(1, kink.inputs[1]) if is_signed else gain)]


def _is_smooth(node: Node, around: Reversal) -> bool:
    if not node.primitive.is_elementwise or node.output not in around.active:
        return False
    is_kink = is_size(node) or node.primitive in (*PICKS, *KINKS.values())
    is_real = not any(value.type.is_complex for value in node.inputs)
    return node.output in around.producers and is_real and not is_kink


def tie_pieces(around: Reversal) -> Iterator["TiePiece"]:
    """Yield a piece wherever maxima and minima of the same values may form a smooth function.

    A maximum that is the only path from its operand to the result, as in a ReLU, cannot.
    """
    active, groups = around.active, dict[frozenset[Value | float], dict[Node, Side]]()
    for node, side in kinks_among(around).items():
        groups.setdefault(side.between, {})[node] = side
    steps = [n for n in around.nodes if n.primitive.is_elementwise and n.output in active]
    made = {node.output: place for place, node in enumerate(steps)}
    uses = collections.defaultdict[Value | float, list[Value]](list)  # of each value, in any scale
    for x in (x for node in steps for x in node.inputs if x in active):
        uses[unscaled(x)[0]].append(x)
    for between, kinks in groups.items():
        picks = {node: side for node, side in kinks.items() if node.primitive in PICKS}
        ends = [x for x in between if isinstance(x, Value) and x in active]
        ends = ends if len(between) > 1 else uses[next(iter(between))][:1]
        signs = sum(node.primitive is el.copysign for node in picks)  # each has two ways in itself
        if not (picks and ends) or signs + sum(len(uses[unscaled(x)[0]]) for x in ends) <= len(
            ends
        ):
            continue
        moved = max(ends, key=lambda x: made.get(x, -1))  # the other does not follow from this
        other = 0 if len(between) == 1 else next(x for x in between if x is not moved)
        moving = dependents(steps, [moved], active.__contains__)
        picked = dependents(steps, (node.output for node in picks), active.__contains__)
        sized = dependents(steps, (n.output for n in kinks.keys() - picks), active.__contains__)
        later = [node for node in steps if node.output in picked]
        curved = {node.output for node in later if is_curved(node, active)}
        ways = sum(x in moving and x not in picked for node in later for x in node.inputs)
        if ways + signs > 1 and curved and curved.isdisjoint(sized):  # `kinks.py` has the others
            members = [node for node in steps if not moving.isdisjoint(node.inputs)]
            yield TiePiece(picks, members, picked, (moved, other), around)


class TiePiece(Piece):
    """A tie piece holds the elementwise nodes around maxima, as in `max(a, b) * min(a, b)`.

    If slope and curvature are the same for a > b as for a < b, they also hold at a = b.
    """

    def __init__(
        self,
        picks: dict[Node, Side],
        members: list[Node],
        picked: set[Value],
        ends: tuple[Value, Value | float],
        around: Reversal,
    ) -> None:
        """Make a piece for the tie `ends[0] == ends[1]`, whose maxima and minima are `picks`."""
        super().__init__(next(iter(picks)), members, around)
        self.values = {value: None for value in self.values if value in picked}
        self._picks, self._steps, (self._moved, self._other) = picks, members, ends

    def terms(self) -> Terms:
        """Return gradient terms that are zero, but restore the second derivative at the tie."""
        if not self.cotangents:
            return []
        gap = self._moved - self._other
        is_tie = el.equal(gap, 0)
        (term,) = only_if(anywhere(is_tie), lambda: [el.where(is_tie, self._lost(gap), 0)])
        ends = (self._moved, term), (self._other, -term)
        return [(end, each) for end, each in ends if isinstance(end, Value)]

    def _lost(self, gap: Value) -> Value:
        speeds = {self._moved: move.filled(1, gap.dtype, gap.shape)}
        (shared, _), (up, above), (down, below) = (
            _along(self._on_side(sign), speeds, self.cotangents, self._around)
            for sign in (0, 1, -1)
        )
        scale = el.absolute(up) + el.absolute(above)
        is_smooth = _are_close(up, down, scale) & _are_close(above, below, scale)
        return el.where(is_smooth & el.isfinite(scale), (up + down) / 2 - shared, 0)

    def _on_side(self, sign: int) -> Iterator[Node]:
        for node in self._steps:
            if sign and node in self._picks:
                side = sign * self._picks[node].sign
                yield replace(node, primitive=KINKS[node.primitive], attributes={"side": side})
            else:
                yield node
