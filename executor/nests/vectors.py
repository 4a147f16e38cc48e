"""Keeps running totals in registers, and marks the innermost loops that may run as vectors.

A long `np.sum` of floats runs in blocks whose totals are added with compensation, so its error does
not grow with its length.
"""

from collections import Counter
from dataclasses import replace

from pijit.executor.nests.dependence import accesses, carried, only_combine, private_in
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    LANES,
    Buffer,
    Element,
    Expression,
    Loop,
    Role,
    Scope,
    Statement,
    Store,
    apply,
    neutral,
)
from pijit.ir.graph import Primitive
from pijit.ir.sizes import Dim, Symbol, ceil_divide, symbols_in, upper_bound
from pijit.ir.types import BOOL, FLOAT
from pijit.ops.primitives import elementwise as el

SUM_BLOCK = 32  # terms for each lane of a vector
USUAL_LANES = 4
PLAIN_TERMS = 16  # that are added up without compensation

_BLOCK = Symbol("block")


def vectorise(body: list[Statement], scope: Scope) -> list[Statement]:
    """Return the body with its running totals in registers and its vector loops marked."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Loop):
            statement = Loop(Symbol("once"), 1, [statement])
            _vectorise_body(statement, scope)
        result.append(statement)
    return result


def _vectorise_body(parent: Loop, scope: Scope) -> None:
    body, parent.body = parent.body, []
    for statement in body:
        if not isinstance(statement, Loop):
            parent.body.append(statement)
            continue
        loop = _in_blocks(statement, scope)
        if not loop.is_innermost:
            _vectorise_body(loop, scope)
        is_long = upper_bound(loop.extent, scope.largest) > PLAIN_TERMS
        parent.body += _with_totals_in_registers(loop, parent, is_long)
        registers = {register for register, _ in loop.reductions}
        if loop.is_innermost and carried(loop).keys() <= registers:
            loop.is_vector = True


def _running_totals(loop: Loop) -> list[Store]:
    """Return the loop's own stores that accumulate into the same element in every trip."""
    touched = accesses(loop.body)
    private = private_in([loop])
    return [
        store
        for store in of_kind(Store, loop.body)
        if store.target.buffer not in private
        and only_combine(touched[store.target.buffer])
        and not store.target.indirect
        and loop.variable not in symbols_in(store.target.offset)
    ]


def is_independent(loop: Loop) -> bool:
    """Return whether the loop's trips share nothing but running totals."""
    totals = _running_totals(loop)
    others = {store.target.buffer for store in of_kind(Store, loop.body) if store not in totals}
    return carried(loop).keys() <= {store.target.buffer for store in totals} - others


def _is_careful_sum(store: Store) -> bool:
    return store.is_careful and store.target.dtype == FLOAT


def _in_blocks(loop: Loop, scope: Scope) -> Loop:
    """Return a loop over blocks for an innermost loop with a long sum, and any other as it is."""
    if not loop.is_innermost or _BLOCK in symbols_in(loop.start):
        return loop
    sums = (store.target for store in _running_totals(loop) if _is_careful_sum(store))
    terms = max(Counter((total.buffer, total.offset) for total in sums).values(), default=0)
    each_lane = max(SUM_BLOCK // max(terms, 1) // 4, 2) * 4
    if not terms or upper_bound(loop.extent, scope.largest) <= each_lane:
        return loop
    length, usual = each_lane * LANES.size, each_lane * USUAL_LANES
    blocks = Loop(_BLOCK, ceil_divide(loop.extent, length), [loop])
    blocks.usual = ceil_divide(loop.extent if loop.usual is None else loop.usual, usual)
    loop.restrict_to_piece(_BLOCK, length)
    loop.usual = usual
    return blocks


def _with_totals_in_registers(loop: Loop, parent: Loop, is_long: bool) -> list[Statement]:
    before: list[Statement] = []
    after: list[Statement] = []

    def register(owner: Loop, like: Element, start: Primitive | None) -> Element:
        owner.private.append(Buffer(like.dtype, 1, Role.REGISTER))
        if start:
            before.append(Store(Element(owner.private[-1]), neutral(start, like.dtype)))
        return Element(owner.private[-1])

    totals: dict[tuple[Buffer, Dim], tuple[Element, Element | None]] = {}
    for store in _running_totals(loop):
        target, combine = store.target, store.combine
        assert combine
        key = target.buffer, target.offset
        if key not in totals:
            total = register(parent, target, combine)
            compensate = _is_careful_sum(store) and is_long and not loop.is_innermost
            error = register(parent, target, el.add) if compensate else None
            totals[key] = total, error
            loop.reductions.append((total.buffer, combine))
            after.append(replace(store, value=_corrected(total, error) if error else total))
        store.target, error = totals[key]
        if error:
            place = loop.body.index(store)
            term = register(loop, target, None)
            loop.body[place:place] = [
                Store(term, store.value),
                Store(error, _rounding_error(store.target, term), el.add),
            ]
            store.value = term
    return [*before, loop, *after]


def _rounding_error(a: Expression, b: Expression) -> Expression:
    """Return what `a + b` loses to rounding, by Knuth's two-sum."""
    total = apply(el.add, a, b)
    b_kept = apply(el.subtract, total, a)
    a_kept = apply(el.subtract, total, b_kept)
    return apply(el.add, apply(el.subtract, a, a_kept), apply(el.subtract, b, b_kept))


def _corrected(total: Expression, error: Expression) -> Expression:
    is_usable = apply(el.isfinite, error, dtype=BOOL)
    return apply(el.where, is_usable, apply(el.add, total, error), total)
