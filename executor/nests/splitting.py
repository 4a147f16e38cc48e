"""Splits a loop where a test of its index flips, if one side then has much less to do.

So a triangle that is cut out of a square by a mask costs half of the square.
"""

from dataclasses import replace

import numpy as np

from pijit.executor.nests.dependence import accesses
from pijit.executor.nests.edits import of_kind, with_loops_replaced
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Element,
    Expression,
    Literal,
    Loop,
    Role,
    Statement,
    Store,
    copied,
    estimate,
    expressions,
    polynomial,
    work,
)
from pijit.ir.sizes import Dim, coefficient, larger, smaller, substitute
from pijit.ops.primitives import elementwise as el

SHORTEST, LIGHTEST = 16, 8  # trips, and work in each
_FOLDED = (el.add, el.subtract, el.multiply, el.negative)
# Each comparison is restated as `sign * (left - right) - margin >= 0`.
_ORDERINGS = {
    el.greater_equal: (1, 0),
    el.greater: (1, 1),
    el.less_equal: (-1, 0),
    el.less: (-1, 1),
}


def split(body: list[Statement]) -> list[Statement]:
    return with_loops_replaced(body, lambda loop: loop.is_innermost, _pieces)


def _pieces(loop: Loop) -> list[Loop]:
    whole = estimate(work(loop.body))
    if whole < LIGHTEST or loop.likely_extent < SHORTEST:
        return [loop]
    for gap in dict.fromkeys(map(_gap, expressions(loop.body))):
        slope = None if gap is None else coefficient(gap, loop.variable)
        if gap is None or slope not in (1, -1):
            continue
        before, after = (_given(loop, gap, holds) for holds in (slope == -1, slope == 1))
        if 2 * min(estimate(work(each.body)) for each in (before, after)) <= whole:
            first = substitute(gap, {loop.variable: loop.start})
            trips = -first if slope == 1 else first + 1
            before.extent = smaller(larger(trips, 0), loop.extent)
            after.start, after.extent = loop.start + before.extent, loop.extent - before.extent
            before.usual = after.usual = loop.likely_extent // 2
            return [each for each in (before, after) if each.body]
    return [loop]


def _gap(expression: Expression) -> Dim | None:
    """Return a size that is at least zero exactly where this comparison of integers holds."""
    if not isinstance(expression, Apply) or expression.primitive not in _ORDERINGS:
        return None
    left, right = map(polynomial, expression.operands)
    sign, margin = _ORDERINGS[expression.primitive]
    return None if left is None or right is None else sign * (left - right) - margin


def _given(loop: Loop, gap: Dim, holds: bool) -> Loop:
    """Return a copy of the loop, simplified for the trips in which `gap >= 0` equals `holds`."""
    piece, known = copied(loop, loop.variable.size), dict[Buffer, Expression]()
    registers = {buffer for buffer in piece.private if buffer.role is Role.REGISTER}

    def simpler(expression: Expression) -> Expression:
        if isinstance(expression, Element):
            return known.get(expression.buffer, expression)
        if not isinstance(expression, Apply):
            return expression
        if _gap(expression) == gap:
            return Literal(holds, expression.dtype)
        return _folded(replace(expression, operands=tuple(map(simpler, expression.operands))))

    stores = of_kind(Store, piece.body)
    for store in stores:
        store.value = simpler(store.value)
        known.pop(store.target.buffer, None)
        is_constant = isinstance(store.value, Literal) and not store.combine
        if is_constant and store.target.buffer in registers:
            known[store.target.buffer] = store.value
    piece.body = _without_idle_stores(stores, registers)
    touched = accesses(piece.body)
    piece.private = [buffer for buffer in piece.private if buffer in touched]
    return piece


def _is_zero(expression: Expression) -> bool:
    return isinstance(expression, Literal) and expression.value == 0


def _folded(step: Apply) -> Expression:
    first, *others = step.operands
    if step.primitive is el.where and isinstance(first, Literal):
        return others[not first.value]
    if step.primitive in el.CHAIN_PRODUCTS and any(map(_is_zero, step.operands)):
        return Literal(0, step.dtype)
    numbers = [each.dtype.type(each.value) for each in step.operands if isinstance(each, Literal)]
    if step.primitive in _FOLDED and len(numbers) == len(step.operands):
        with np.errstate(all="ignore"):
            return Literal(step.primitive.numpy(*numbers), step.dtype)
    return step


def _without_idle_stores(stores: list[Store], registers: set[Buffer]) -> list[Statement]:
    """Drop the stores that add zero, and those to a register that nothing reads afterwards."""
    kept: list[Statement] = []
    needed: set[Buffer] = set()
    for store in reversed(stores):
        adds_zero = store.combine is el.add and _is_zero(store.value) and not store.target.indirect
        if not adds_zero and store.target.buffer not in registers - needed:
            kept.insert(0, store)
            needed |= accesses([store]).keys()
    return kept
