"""Tracks what is known of the symbols at one node of a graph, and which views are in bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from pijit.ir.graph import Node, Value
from pijit.ir.sizes import (
    Dim,
    Symbol,
    as_symbol,
    coefficient,
    is_nonnegative,
    product,
    substitute,
    without_floor,
)
from pijit.ir.types import INT
from pijit.ops.primitives import movement as move

TYPICAL_LENGTH = 100


def typical_size(value: Value) -> int:
    """Return a number of elements to plan with, where some lengths may be unknown."""
    return math.prod(dim if isinstance(dim, int) else TYPICAL_LENGTH for dim in value.shape)


def size_of(value: Value) -> Dim | None:
    """Return the formula of symbols that an integer value equals, or None if that is unknown."""
    if value.literal is None:
        return value.type.equals
    is_modest = value.dtype == INT and not value.shape and abs(int(value.literal)) < 2**32
    return int(value.literal) if is_modest else None


@dataclass
class Bounds:
    limits: dict[Symbol, Dim | None] = field(default_factory=dict)  # of the open loops' indices
    meanings: dict[Symbol, Dim] = field(default_factory=dict)  # of measured symbols

    def inside(self, index: Value, limit: Value) -> Bounds:
        symbol, trips = as_symbol(index.type.equals), size_of(limit)
        assert symbol
        known = None if trips is None else without_floor(self.plain(trips))
        meanings = {each: dim for each, dim in self.meanings.items() if each != symbol}
        return Bounds(self.limits | {symbol: known}, meanings)

    def note(self, node: Node) -> None:
        if symbol := node.binds():
            self.meanings.pop(symbol, None)
            if (meaning := size_of(node.inputs[0])) is not None:
                self.meanings[symbol] = self.plain(meaning)

    def plain(self, dim: Dim) -> Dim:
        return substitute(dim, self.meanings)

    def is_never_negative(self, dim: Dim) -> bool:
        dim = self.plain(dim)
        for index, limit in reversed(self.limits.items()):
            slope = coefficient(dim, index)
            if slope is not None and is_nonnegative(slope):
                dim = substitute(dim, {index: 0})
            elif slope is not None and is_nonnegative(-slope) and limit is not None:
                dim = substitute(dim, {index: limit - 1})
            else:
                return False
        return is_nonnegative(dim)

    def is_safe_view(self, node: Node) -> bool:
        """Return whether the view stays within its operand, whatever checks come before it."""
        if node.primitive is move.reshape:
            return product(node.output.shape) == product(node.inputs[0].shape)
        if node.primitive is not move.window:
            return node.primitive in (move.transpose, move.broadcast)
        boxes = (node.attributes[name] for name in ("starts", "steps", "shape"))
        return all(
            (start, step, length) == (0, 1, dim)
            or all(
                self.is_never_negative(end) and self.is_never_negative(dim - 1 - end)
                for end in (start, start + step * (length - 1))
            )
            for start, step, length, dim in zip(*boxes, node.inputs[0].shape, strict=True)
        )
