"""Finds the ranges of whole numbers, and the comparisons that they settle.

That removes the overflow checks of counters, and many checks and wrap-arounds of indices.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pijit.ir.analysis import repeats
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.sizes import Atom, Dim, Symbol, as_symbol, terms_of
from pijit.ir.types import FLOAT
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import runtime

EXACT = 2**52  # floats hold such numbers too
# A number that starts within EXACT and takes steps of at most STEP would need years to get here.
CREEPING, STEP = 2**61, 16
LONGEST_AXIS = 2**48
PATIENCE = 2  # rounds of a loop, before a bound that still moves is given up


class Range(NamedTuple):
    low: int
    high: int

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


ANY = Range(-(2**63), 2**63 - 1)


def _kept(low: int, high: int) -> Range:
    return Range(low, high) if low >= -EXACT and high <= EXACT else ANY


def _add(a: Range, b: Range) -> Range:
    a, b = sorted((a, b), key=lambda each: max(-each.low, each.high), reverse=True)
    low = a.low if a.low == -CREEPING and b.low >= -STEP else a.low + b.low
    high = a.high if a.high == CREEPING and b.high <= STEP else a.high + b.high
    is_sound = (low == -CREEPING == a.low or abs(low) <= EXACT) and (
        high == CREEPING == a.high or abs(high) <= EXACT
    )
    return Range(low, high) if is_sound else ANY


def _rounded(a: Range) -> Range:
    return Range(int(float(a.low)), int(float(a.high)))


def _negative(a: Range) -> Range:
    return ANY if a.low < -CREEPING else Range(-a.high, -a.low)


def _at_corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    corners = list(itertools.starmap(function, itertools.product(a, b)))
    return _kept(min(corners), max(corners))


def _absolute(a: Range) -> Range:
    return ANY if a.low < -CREEPING else Range(0, max(-a.low, a.high))


def _masked(a: Range, b: Range) -> Range:
    highs = [each.high for each in (a, b) if each.low >= 0]
    return _kept(0, min(highs)) if highs else ANY


def _merged_bits(a: Range, b: Range) -> Range:
    both = a | b
    return _kept(0, 2 ** both.high.bit_length() - 1) if both.low >= 0 else ANY


def _shrunk(a: Range, by: Range, least: int) -> Range:
    return a | Range(0, 0) if by.low >= least else ANY


_RULES: dict[Primitive, Callable[..., Range]] = {
    el.add: _add,
    el.subtract: lambda a, b: _add(a, _negative(b)),
    el.negative: _negative,
    el.multiply: functools.partial(_at_corners, operator.mul),
    el.absolute: _absolute,
    el.fabs: _absolute,
    el.remainder: lambda a, b: _kept(0, b.high - 1) if b.low > 0 else ANY,
    el.floor_divide: functools.partial(_shrunk, least=1),
    el.right_shift: functools.partial(_shrunk, least=0),
    el.bitwise_and: _masked,
    el.bitwise_or: _merged_bits,
    el.bitwise_xor: _merged_bits,
    el.minimum: lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    el.maximum: lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    **dict.fromkeys((el.convert, el.identity, el.item, runtime.measure), lambda a: a),
}
_ON_SIZES = {"min": el.minimum, "max": el.maximum, "floordiv": el.floor_divide}
# To restate each as `less`: whether its operands are swapped, and whether it is negated.
_ORDERINGS = {
    el.less: (False, False),
    el.greater: (True, False),
    el.greater_equal: (False, True),
    el.less_equal: (True, True),
}


def settled_comparisons(graph: Graph) -> dict[Value, bool]:
    return {value: truth for value, truth in _Ranges(graph).truths.items() if truth is not None}


def largest_values(graph: Graph) -> dict[Symbol, int]:
    """Return an upper bound for each symbol that the graph binds."""
    return _Ranges(graph).largest


class _Ranges:
    def __init__(self, graph: Graph) -> None:
        self.truths: dict[Value, bool | None] = {}
        self.largest: dict[Symbol, int] = {}
        self._values: dict[Value, Range | None] = {}  # None: it may not be a whole number
        self._symbols: dict[Symbol, Range] = {}
        for symbol, (_, axis) in graph.input_symbols().items():
            low, high = ANY if axis is None else (0, LONGEST_AXIS)
            for left, relation, right in graph.assumptions:
                if as_symbol(left) == symbol and isinstance(right, int):
                    low = max(low, right) if relation == ">=" else low
                    high = min(high, right) if relation == "<" else high
            self._symbols[symbol] = Range(low, high)
        self._visit(graph)

    def _bind(self, symbol: Symbol | None, found: Range) -> None:
        if symbol:
            self._symbols[symbol] = found
            self.largest[symbol] = max(self.largest.get(symbol, 0), found.high)

    def _of(self, value: Value) -> Range | None:
        if value.shape or value.dtype.kind == "c":
            return None
        if value.literal is not None:
            is_whole = float(value.literal).is_integer()
            return Range(int(value.literal), int(value.literal)) if is_whole else None
        if value not in self._values:
            equals = value.type.equals
            return _of_dtype(value) if equals is None else self._of_size(equals)
        return self._values[value]

    def _of_size(self, dim: Dim) -> Range:
        total = Range(0, 0)
        for monomial, factor in terms_of(dim).items():
            parts = [*map(self._of_atom, monomial), *[Range(factor, factor)] * (abs(factor) != 1)]
            term = functools.reduce(_RULES[el.multiply], parts) if parts else Range(1, 1)
            total = _add(total, _negative(term) if factor == -1 else term)
        return total

    def _of_atom(self, atom: Atom) -> Range:
        if isinstance(atom, Symbol):
            return self._symbols.get(atom, ANY)
        return _RULES[_ON_SIZES[atom.function]](self._of_size(atom.left), self._of_size(atom.right))

    def _visit(self, graph: Graph) -> None:
        for node in graph.nodes:
            if repeats(node):
                self._visit_loop(node)
            elif node.regions:
                for region in node.regions:
                    self._visit(region)
                for place, result in enumerate(node.outputs):
                    sides = (self._of(region.outputs[place]) for region in node.regions)
                    self._values[result] = _joined(*sides)
            elif len(node.outputs) == 1 and not node.output.shape:
                self._visit_scalar(node)

    def _visit_scalar(self, node: Node) -> None:
        primitive, result, operands = node.primitive, node.output, list(map(self._of, node.inputs))
        found, widest = None, _of_dtype(result)
        if primitive is runtime.size:
            found = self._of_size(node.attributes["of"])
        elif primitive is el.where:
            truth = self.truths.get(node.inputs[0])
            found = _joined(*operands[1:]) if truth is None else operands[2 - truth]
        elif primitive in _ORDERINGS:
            self.truths[result] = _compared(primitive, *operands)
        elif primitive in _RULES and all(operands):
            found = _RULES[primitive](*operands)
        if widest is None:  # only a double rounds so little that a bound of EXACT stays one
            found = _rounded(found) if found and found != ANY and result.dtype == FLOAT else None
        elif found is None or found == ANY or found | widest != widest:
            found = widest
        self._values[result] = found
        self._bind(node.binds(), found or ANY)

    def _visit_loop(self, node: Node) -> None:
        (body,) = node.regions
        index, *carried = body.inputs
        limit = (self._of(node.inputs[0]) or ANY).high
        self._values[index] = trips = Range(0, max(limit - 1, 0) if limit <= EXACT else CREEPING)
        self._bind(as_symbol(index.type.equals), trips)
        for value, start in zip(carried, map(self._of, node.inputs[1:]), strict=True):
            start = start if value.dtype.kind in "iu" else None
            self._values[value] = _joined(self._values.get(value, start), start)
        for round_ in itertools.count():
            self._visit(body)
            before = [self._values[value] for value in carried]
            for value, old, new in zip(carried, before, body.outputs[1:], strict=True):
                both = _joined(old, self._of(new))
                if old and both and round_ >= PATIENCE:
                    both = _widened(old, both, value)
                self._values[value] = both
            if before == [self._values[value] for value in carried]:
                break
        self._values.update(zip(node.outputs[1:], before, strict=True))


def _of_dtype(value: Value) -> Range | None:
    if value.dtype.kind == "b":
        return Range(0, 1)
    if value.dtype.kind not in "iu":
        return None
    return Range(int(np.iinfo(value.dtype).min), int(np.iinfo(value.dtype).max))


def _joined(a: Range | None, b: Range | None) -> Range | None:
    return a | b if a and b else None


def _widened(old: Range, new: Range, value: Value) -> Range | None:
    widest = _of_dtype(value)
    low = old.low if new.low == old.low else min(new.low, -CREEPING)
    high = old.high if new.high == old.high else max(new.high, CREEPING)
    fits = widest and Range(low, high) | widest == widest
    return Range(low, high) if fits else widest


def _compared(primitive: Primitive, a: Range | None, b: Range | None) -> bool | None:
    is_swapped, is_negated = _ORDERINGS[primitive]
    a, b = (b, a) if is_swapped else (a, b)
    if a is None or b is None or (a.high >= b.low and a.low < b.high):
        return None
    return (a.high < b.low) != is_negated
