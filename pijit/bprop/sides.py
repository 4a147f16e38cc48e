"""Gives a kink, such as `abs` at 0, the slope of the side that a nearby comparison selects.

At x = 0, `where(x >= 0, f(abs(x)), g(abs(x)))` is the formula for positive x, so `abs` must have
slope 1 there. A selection is a comparison, `sign`, `copysign`, `signbit` or `heaviside`. If one is
combined with a kink in the same x, that kink is replaced by a primitive of `one_sided.py`. The
result is the derivative from one side, which is the true one if the whole formula is smooth.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pijit._support.trees import walk
from pijit.bprop.adjoints import open_function
from pijit.bprop.pieces import Backpropagate, cone, described
from pijit.bprop.squares import MOVES, Surroundings
from pijit.ir.analysis import all_nodes, buffer_owners, written_buffers
from pijit.ir.builder import current
from pijit.ir.cloning import Copies
from pijit.ir.functions import reclose
from pijit.ir.graph import Effect, Graph, Node, Primitive, Value
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import expanded
from pijit.ops.primitives.one_sided import BY_SIGN_BIT, KINKS, ODD, compared
from pijit.ops.primitives.reductions import matmul

# Each treats a tie as it does `x > y` (1), or as it does `x < y` (-1).
COMPARISONS = {el.greater_equal: 1, el.less: 1, el.greater: -1, el.less_equal: -1}
_SIZES = {KINKS[el.absolute], KINKS[el.fabs]}
_SAME = {el.identity, el.item, el.positive, el.convert}
_CARRIERS = {*MOVES, buffers.allocate, buffers.read, buffers.write, buffers.accumulate}
_Flows = list[tuple[Value, Value]]  # (from, to): a value, and a variable that receives it
_SCALINGS = {*_SAME, el.negative, el.multiply, el.divide}


class Side(NamedTuple):
    """A side is `a > b` or `a < b` for the two values in `between`. A single value is against 0."""

    between: frozenset[Value | float]
    sign: int

    def times(self, sign: int) -> "Side":
        return Side(self.between, self.sign * sign)


def _number(x: Value) -> float | None:
    if (node := current().producers.get(x)) and node.primitive in _SAME:
        return _number(node.inputs[0])
    is_number = x.literal is not None and not x.shape and not x.type.is_complex
    return float(x.literal) if is_number else None


def unscaled(x: Value) -> tuple[Value, int]:
    """Strip constant factors from `x`, and give their sign: `-3 * y` gives `(y, -1)`."""
    sign = 1
    while (node := current().producers.get(x)) and node.primitive in _SCALINGS:
        inner, *others = node.inputs
        if node.primitive is el.multiply and _number(inner) is not None:
            inner, others = others[0], [inner]
        factor = _number(others[0]) if others else -1 if node.primitive is el.negative else 1
        if not factor or not inner.type.is_float:
            break
        x, sign = inner, sign if factor > 0 else -sign
    return x, sign


def _above(x: Value, y: Value | None = None) -> Side:
    """Return the `Side` that stands for `x > y`, or for `x > 0` if there is no `y`."""
    if y is not None and _number(x) == 0:
        return _above(y).times(-1)
    sign = 1
    if y is None or _number(y) == 0:
        x, sign = unscaled(x)
        node = current().producers.get(x)
        if node is None or node.primitive is not el.subtract:
            return Side(frozenset([x]), sign)
        return _above(*node.inputs).times(sign)
    (left, sign), (right, other_sign) = unscaled(x), unscaled(y)
    if left is right and sign != other_sign:
        return _above(x)
    ends = [v if (number := _number(v)) is None else number for v in (x, y)]
    return Side(frozenset(ends), 1 if hash(ends[0]) < hash(ends[1]) else -1)


def _of_the_whole(side: Side) -> Side:
    """Turn a `Side` such as `x[i] > 0` into `x > 0`, and return any other as it is."""
    whole = piece = next(iter(side.between))
    if len(side.between) > 1 or not isinstance(whole, Value):
        return side
    while (node := current().producers.get(whole)) and node.primitive in MOVES:
        whole = node.inputs[0]
    return side if whole is piece else _above(whole).times(side.sign)


def _operands_if(x: Value, primitive: Primitive) -> Sequence[Value]:
    node = current().producers.get(x)
    return node.inputs if node and node.primitive is primitive else ()


def _selected_by(node: Node) -> Side | None:
    """Return the `Side` that a comparison counts a tie with: `x >= 0` counts 0 with `x > 0`."""
    if node.primitive in COMPARISONS:
        x, y = node.inputs
        if _number(y) == 0 and (of_signbit := _operands_if(x, el.copysign)):
            side = _above(unscaled(of_signbit[1])[0])  # a difference is +0 at a tie
            return side if len(side.between) > 1 else side.times(BY_SIGN_BIT)
        return _above(x, y).times(COMPARISONS[node.primitive])
    if node.primitive is el.where and (step := _operands_if(node.inputs[2], el.maximum)):
        of_heaviside, at_zero = _operands_if(step[0], el.sign), _number(node.inputs[1])
        if of_heaviside and at_zero in (0, 1):
            return _above(*of_heaviside).times(1 if at_zero else -1)
    return None


def _sign_steps(x: Value) -> list[Node]:
    """If `x` is a multiple of `sign(y)` or `copysign(1, y)`, return the nodes that compute it."""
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


def kinks_among(around: Surroundings) -> dict[Node, Side]:
    """Map each kink to the `Side` where it picks its first operand: `a > b` for `maximum(a, b)`."""
    return {
        node: _above(*compared(node))
        for node in around.nodes
        if node.primitive in KINKS and not around.active.isdisjoint(compared(node))
        if not any(map(around.is_square, compared(node)))  # a square has only one side
    }


class Meetings:
    """A `Meetings` finds where a kink in x, like `abs(x)`, is combined with a test like `x >= 0`.

    Both are followed through elementwise nodes, indexing, memory, loops and called `functions`. A
    kink is also followed through a sum that keeps its axes, as that of a series does, but a penalty
    such as `sum(abs(x))` is combined with nothing.
    """

    def __init__(
        self, nodes: Sequence[Node], active: set[Value], functions: Mapping[Node, Graph]
    ) -> None:
        every = [*all_nodes([*nodes, *(n for each in functions.values() for n in each.nodes)])]
        signs = (_above(n.inputs[-1]) for n in every if n.primitive in (el.sign, el.copysign))
        selections = [*signs, *filter(None, map(_selected_by, every))]
        kinks = kinks_among(Surroundings(every, active)) if selections else {}
        self._named = {side.between for side in (*selections, *kinks.values())}
        kinks = {node: self._widened(side) for node, side in kinks.items()}
        told = {self._widened(side).between for side in selections}
        self.kinks = {node: side for node, side in kinks.items() if side.between in told}
        self._active, self._functions = active, functions
        self._owners = buffer_owners(every if self.kinks else ())
        self._quantities = {side.between for side in self.kinks.values()}
        self._kinked: dict[Value, set[Node]] = {}  # the kinks that each value follows from
        self._unmet: dict[Value, set[Node]] = {}  # those that met no selection yet
        self._selected: dict[Value, set[Side]] = {}
        self._origins: dict[Value, set[Value]] = defaultdict(set)  # what each value is made from
        self._terms: dict[Value, set[Value]] = defaultdict(set)  # the terms, if it is a sum
        self._carried: set[Value] = set()  # loop variables and the like, which copy an origin
        self._signs: dict[Hashable, set[int]] = defaultdict(set)  # selected, by tie
        self._first_signs: dict[Node, set[int]] = defaultdict(set)  # first met, by kink
        self._unrated: set[Node] = set()  # kinks whose sign a `copysign` needs and cannot find
        self.joints: set[Node] = set()  # the nodes in which a kink first meets a selection
        self.odd: dict[Node, dict[str, int]] = {}  # the nodes for sign(x) * f(abs(x))
        self._follow(nodes if self.kinks else ())

    def _widened(self, side: Side) -> Side:
        """Turn a `Side` of `x[i]` into that of `x`, if `x` too has a kink or is compared."""
        whole = _of_the_whole(side)
        return whole if whole.between in self._named else side

    def side_for(self, kink: Node) -> dict[str, object]:
        """Return the attributes that name the side whose slope a kink takes, or {} for neither.

        If comparisons disagree, like `x >= 0` and `x > 0`, each kink follows the first that it is
        combined with. If that does not settle every kink, a derivative at the tie raises.
        """
        own = self.kinks[kink]
        signs = self._signs[own.between]
        if kink in self._unrated:
            of = f"{described(kink)} at a tie, by steps to `copysign` that are not all elementwise"
            return {"side": None, "of": of, "moves": "shown"}
        if len(signs) > 1:
            alike = (node for node, side in self.kinks.items() if side.between == own.between)
            counts = {len(self._first_signs[node]) for node in alike}
            if counts not in ({0}, {1}):
                of = f"{described(kink)} at a tie that comparisons select from both sides"
                return {"side": None, "of": of, "moves": "shown"}
            signs = self._first_signs[kink]
        return {"side": min(signs) * own.sign} if signs else {}

    def _follow(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.primitive is control.branch:
                for region in node.regions:
                    self._follow(region.nodes)
                self._pass(node, [node.inputs[0], *(v for r in node.regions for v in r.outputs)])
            elif node.primitive is control.loop:
                (body,) = node.regions
                starts = [*zip(node.inputs[1:], body.inputs[1:], strict=True)]
                again = [*zip(body.outputs[1:], body.inputs[1:], strict=True)]
                self._repeat(body, starts, again)
                self._carry([*zip(body.inputs[1:], node.outputs[1:], strict=True)], set())
            elif function := self._functions.get(node):
                again = []
                for inner in (each for each in all_nodes(function.nodes) if each.recurs):
                    again += zip(inner.inputs, function.inputs, strict=False)
                    again += zip(function.outputs, inner.outputs, strict=True)
                self._repeat(function, [*zip(node.inputs, function.inputs, strict=False)], again)
                self._carry([*zip(function.outputs, node.outputs, strict=True)], set())
            elif not (node.recurs or node.function):
                self._pass(node, [self._owners.get(value, value) for value in node.inputs])

    def _repeat(self, region: Graph, starts: _Flows, again: _Flows) -> None:
        """Track kinks and selections through a loop's body or a function, until none is new.

        A value that the body computes differs from run to run, so its kinks are not carried over.
        """
        inner = list(all_nodes(region.nodes))
        own = {*region.inputs, *(value for node in inner for value in node.outputs)}
        written = {owner for node in region.nodes for owner in written_buffers(node, self._owners)}
        self._carry(starts, set())
        before, now = None, list[object]()
        while now != before:
            self._follow(region.nodes)
            self._carry([*again, *((buffer, buffer) for buffer in written)], own)
            ends = [*(end for _, end in again), *written]
            before, now = now, [(self._kinked[v], self._selected[v]) for v in ends]

    def _carry(self, flows: _Flows, own: set[Value]) -> None:
        """Pass kinks and selections along each (from, to) pair, except those on values in `own`."""
        for origin, end in flows:
            for table in (self._kinked, self._unmet):
                kinks = {*table.get(origin, ()), *table.get(end, ())}
                table[end] = {kink for kink in kinks if own.isdisjoint(self.kinks[kink].between)}
            sides = {*self._selected.get(origin, ()), *self._selected.get(end, ())}
            self._selected[end] = {side for side in sides if own.isdisjoint(side.between)}
            self._origins[end].add(origin)
            self._carried.add(end)

    def _pass(self, node: Node, operands: Sequence[Value]) -> None:
        kinked = {each for value in operands for each in self._kinked.get(value, ())}
        unmet = {each for value in operands for each in self._unmet.get(value, ())}
        selected = {each for value in operands for each in self._selected.get(value, ())}
        results = [self._owners[v] for v in node.buffers(Effect.WRITE)] or node.outputs
        is_pointwise = node.primitive.is_elementwise or node.primitive is control.branch
        carries = is_pointwise or node.primitive in _CARRIERS
        if not carries and any(value.type.is_inexact for value in node.outputs):
            axes = {1, *(dim for value in results for dim in value.shape)}
            kinked, selected = {k for k in kinked if axes.issuperset(k.output.shape)}, set()
            unmet &= kinked
        if node in self.kinks:
            kinked.add(node)
            unmet.add(node)
        elif not node.is_backward and (side := _selected_by(node)):
            side = self._widened(side)
            selected.update([side] if side.between in self._quantities else ())
        if kinked and node.primitive in ODD and not node.is_backward:
            unmet -= self._made_odd_by(node)
        self._selected.update(dict.fromkeys(results, selected))
        adds = node.primitive in (el.add, el.subtract) or not is_pointwise
        for value in filter(self._active.__contains__, results):
            self._kinked[value] = kinked
            self._unmet[value] = unmet - self._meet(node, kinked, unmet, selected)
            self._origins[value].update(operands)
            self._terms[value].update(operands if adds and node.primitive is not matmul else ())

    def _meet(self, node: Node, kinks: set[Node], unmet: set[Node], sides: set[Side]) -> set[Node]:
        """Record which `sides` are combined with which `kinks` in a node; return the newly met."""
        met = set()
        for kink in kinks if sides else ():
            between = self.kinks[kink].between
            signs = {side.sign for side in sides if side.between == between}
            self._signs[between] |= signs
            if signs and kink in unmet:
                self._first_signs[kink].update(signs if len(signs) == 1 else ())
                self.joints.add(node)
                met.add(kink)
        return met

    def _made_odd_by(self, node: Node) -> set[Node]:
        """If the node computes `sign(x) * f(abs(x))`, record that and return the `abs` nodes."""
        self.odd.pop(node, None)  # what an earlier pass over a loop has found
        for place in (1,) if node.primitive is el.copysign else (0, 1):
            signed, size = node.inputs[place], node.inputs[1 - place]
            if not self._kinked.get(size):
                continue
            if node.primitive is el.multiply:
                steps = _sign_steps(signed)
                if not steps or steps[0].is_backward:
                    continue
                signed = steps[0].inputs[-1]
            side = self._widened(_above(signed))
            kinks = {k for k in self._kinked[size] if self.kinks[k].between == side.between}
            way = self._way_back(size, kinks)
            if not kinks or self._is_shifted(
                [size, *(t for v in way for t in self._terms[v])], kinks
            ):
                continue
            makers = map(current().producers.get, way)
            is_direct = all(maker and maker.primitive.is_elementwise for maker in makers)
            self._unrated.update(() if is_direct or node.primitive is el.multiply else kinks)
            self.odd[node] = {"signed": place, "is_direct": is_direct}
            return self._meet(node, kinks, kinks, {side})
        return set()

    def _is_shifted(self, terms: list[Value], kinks: set[Node]) -> bool:
        """Return whether a sum has a term with a gradient that comes from none of the `kinks`."""
        found = walk(terms, lambda x: self._origins[x] if x in self._carried else ())
        return any(x in self._active and not self._follows(x, kinks) for x in found)

    def _follows(self, value: Value, kinks: set[Node]) -> bool:
        return not kinks.isdisjoint(self._kinked.get(value, ()))

    def _way_back(self, end: Value, kinks: set[Node]) -> set[Value]:
        """Return the values that are computed on the way from the `kinks` to `end`."""
        starts, origins = {kink.output for kink in kinks}, self._origins.__getitem__
        return set(walk([end], origins, lambda x: x not in starts and self._follows(x, kinks)))


def take_sides(nodes: Sequence[Node], active: set[Value]) -> None:
    """Replace, in place, each kink that a comparison selects from by its one-sided primitive."""
    functions: dict[Node, Graph] = {}
    calls = [node for node in all_nodes(nodes) if node.function]
    for call in calls:
        functions[call] = open_function(call, active)
        calls += (node for node in all_nodes(functions[call].nodes) if node.function)
    meetings = Meetings(nodes, active, functions)
    for node in meetings.kinks:
        if node not in meetings.odd and (attributes := meetings.side_for(node)):
            node.primitive, node.attributes = KINKS[node.primitive], attributes
    for node, form in meetings.odd.items():
        node.primitive, node.attributes = ODD[node.primitive], {**form}
    for call in reversed(calls if meetings.kinks else []):
        reclose(call, functions[call])


def restated(node: Node, backpropagate: Backpropagate) -> tuple[Value, list[Node]]:
    """Emit `sign(x) * f(abs(x))` again with a sign of ±1 at 0, so that its slope there is right.

    Return the new result, and the nodes that must be differentiated in place of `node`.
    """
    place = node.attributes["signed"]
    signed, size = node.inputs[place], node.inputs[1 - place]
    nodes = []
    if node.primitive is ODD[el.copysign]:
        is_tie = el.equal(signed, 0) & el.equal(size, 0)
        usual = el.sign(size) * el.copysign(1, signed)
        is_direct = node.attributes["is_direct"]  # if not, the kinks refuse any slope but zero
        at_tie = el.sign(_rate(size, signed, backpropagate)) if is_direct else 1
        signed = el.where(is_tie, at_tie, usual)
    elif steps := _sign_steps(signed):
        sign = steps[0].output
        copies = {sign: el.where(el.equal(steps[0].inputs[-1], 0) & el.equal(size, 0), 1, sign)}
        nodes = emit_again(steps[1:], copies)
        signed = copies[signed]
    result = el.multiply(signed, size, distinct=True)
    return result, [*nodes, current().producers[result]]


def emit_again(nodes: Iterable[Node], copies: Copies) -> list[Node]:
    """Emit copies of the elementwise nodes that depend on a value replaced in `copies`."""
    emitted = []
    for node in nodes:
        if any(value in copies for value in node.inputs):
            operands = (copies.get(value, value) for value in node.inputs)
            copies[node.output] = node.primitive(*operands, **node.attributes, distinct=True)
            emitted.append(current().producers[copies[node.output]])
    return emitted


def _rate(size: Value, signed: Value, backpropagate: Backpropagate) -> Value:
    """Emit the elementwise slope f' of `size = f(abs(signed))`."""
    producers, between = current().producers, _above(signed).between

    def is_the_size(node: Node) -> bool:
        return node.primitive in _SIZES and _above(*node.inputs).between == between

    steps, starts = cone([size], lambda n: n.primitive.is_elementwise and not is_the_size(n))
    sizes = (x for x in starts if x in producers and is_the_size(producers[x]))
    copies = {x: el.identity(expanded(x, size.shape), distinct=True) for x in sizes}
    sources = list(copies.values())
    nodes = emit_again([node for node in producers.values() if node in steps], copies)
    one = el.constant(1, size)
    rates = backpropagate(nodes, [(copies.get(size, size), one)], sources)
    return sum((rate for rate in rates if rate is not None), el.constant(0, size))
