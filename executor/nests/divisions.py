"""Takes load off the divider, where a loop waits on it and some divisors stay the same.

A product with the reciprocal, corrected by its exact remainder, rounds just as the quotient does.
"""

from dataclasses import replace

from pijit.executor.nests.dependence import accesses, is_written, loops_in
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
    apply,
    estimate,
    expressions,
    work,
)
from pijit.ir.sizes import symbols_in
from pijit.ir.types import FLOAT
from pijit.ops import elementwise as el

SHORTEST = 48  # trips
DIVIDER_WORK = 20  # what the other units get done during one division

_scale_for = replace(el.fabs, name="scale_for", c="pj_scale_for({0})")
_by_reciprocal = replace(el.divide, name="by_reciprocal", c="pj_by_reciprocal({0}, {1}, {2})")


def relieve_divider(body: list[Statement]) -> list[Statement]:
    for parent in loops_in([each for each in body if isinstance(each, Loop)]):
        for loop in [each for each in parent.body if isinstance(each, Loop)]:
            if loop.is_vector and loop.likely_extent >= SHORTEST and _waits_on_divider(loop):
                _use_reciprocals(loop, parent)
    return body


def _waits_on_divider(loop: Loop) -> bool:
    steps = (part for part in expressions(loop.body) if isinstance(part, Apply))
    count = sum(step.primitive in (el.divide, el.sqrt) and step.dtype == FLOAT for step in steps)
    return count * DIVIDER_WORK >= estimate(work(loop.body))


def _use_reciprocals(loop: Loop, parent: Loop) -> None:
    touched = accesses(loop.body)

    def is_fixed(value: Expression) -> bool:
        if isinstance(value, Element) and not value.indirect:
            moves = loop.variable in symbols_in(value.offset)
            return not (moves or is_written(touched[value.buffer]))
        return isinstance(value, Literal)

    def beforehand(value: Expression) -> Element:
        parent.private.append(register := Buffer(FLOAT, 1, Role.REGISTER))
        parent.body.insert(parent.body.index(loop), Store(Element(register), value))
        return Element(register)

    def changed(value: Expression) -> Expression:
        if not isinstance(value, Apply):
            return value
        operands = tuple(map(changed, value.operands))
        if value.primitive is not el.divide or value.dtype != FLOAT or not is_fixed(operands[1]):
            return replace(value, operands=operands)
        scale = beforehand(apply(_scale_for, operands[1]))
        top = apply(el.multiply, operands[0], scale)
        bottom = beforehand(apply(el.multiply, operands[1], scale))
        return apply(_by_reciprocal, top, bottom, beforehand(apply(el.reciprocal, bottom)))

    for store in loop.body:
        assert isinstance(store, Store)
        store.value = changed(store.value)
