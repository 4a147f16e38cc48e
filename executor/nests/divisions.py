"""Takes load off the divider, where a loop waits on it and some divisors stay the same.

A product with the reciprocal, corrected by its exact remainder, rounds just as the quotient does.
"""

from dataclasses import replace

from pijit.executor.nests.dependence import accesses, is_written, loops_in
from pijit.executor.nests.ir import (
    Apply,
    Element,
    Expression,
    Literal,
    Loop,
    Statement,
    Store,
    estimate,
    expressions,
    work,
)
from pijit.ir.sizes import symbols_in
from pijit.ir.types import FLOAT
from pijit.ops import elementwise as el

SHORTEST = 48  # trips
DIVIDER_WORK = 20  # what the other units get done during one division

_by_reciprocal = replace(el.divide, name="by_reciprocal", c="pj_by_reciprocal({0}, {1})")


def relieve_divider(body: list[Statement]) -> list[Statement]:
    for loop in loops_in([each for each in body if isinstance(each, Loop)]):
        if loop.is_vector and loop.likely_extent >= SHORTEST and _waits_on_divider(loop):
            _use_reciprocals(loop)
    return body


def _waits_on_divider(loop: Loop) -> bool:
    steps = (part for part in expressions(loop.body) if isinstance(part, Apply))
    count = sum(step.primitive in (el.divide, el.sqrt) and step.dtype == FLOAT for step in steps)
    return count * DIVIDER_WORK >= estimate(work(loop.body))


def _use_reciprocals(loop: Loop) -> None:
    touched = accesses(loop.body)

    def is_fixed(value: Expression) -> bool:
        if isinstance(value, Element) and not value.indirect:
            moves = loop.variable in symbols_in(value.offset)
            return not (moves or is_written(touched[value.buffer]))
        return isinstance(value, Literal)

    def changed(value: Expression) -> Expression:
        if not isinstance(value, Apply):
            return value
        is_due = value.primitive is el.divide and value.dtype == FLOAT
        primitive = _by_reciprocal if is_due and is_fixed(value.operands[1]) else value.primitive
        return replace(value, primitive=primitive, operands=tuple(map(changed, value.operands)))

    for store in loop.body:
        assert isinstance(store, Store)
        store.value = changed(store.value)
