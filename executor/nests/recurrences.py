"""Moves the costly steps that no later trip needs out of a recurrence, to run as vectors.

The loop goes in blocks. What needs no earlier trip comes first, then the recurrence, and last what
no later trip needs. Of a sum of floats only the terms come there, and are then added in order.
Short arrays carry the values from one part to the next.
"""

from dataclasses import replace

from pijit.executor.nests.dependence import accesses, carried, written_in
from pijit.executor.nests.edits import of_kind, substitute_in
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Element,
    Expression,
    Index,
    Loop,
    Repeat,
    Role,
    Statement,
    Store,
    addresses,
    cost_of,
    expressions,
    parts,
)
from pijit.ir.sizes import Symbol, ceil_divide, smaller, symbols_in
from pijit.ir.types import BOOL
from pijit.ops.primitives import elementwise as el

BLOCK = 128
LIGHTEST = el.INLINED  # the cost of what is worth taking out


def distributed(loop: Loop) -> Repeat | None:
    """Split a loop into its recurrence and the work that can run as vectors, or return None."""
    if any(isinstance(part, Element) and part.indirect for part in expressions(loop.body)):
        return None
    parted = _Parts(loop, of_kind(Store, loop.body))
    if not parted.early and not parted.late:
        return None
    block, nests = Symbol(f"{loop.variable.name}_block"), list[Statement]()
    extent = BLOCK if loop.extent == BLOCK else smaller(BLOCK, loop.extent - BLOCK * block.size)
    places = {loop.variable: BLOCK * block.size + parted.slot.size}
    for part in filter(None, (parted.early, parted.middle, parted.late, parted.sums)):
        body: list[Statement] = [*part]
        substitute_in(body, places)
        private = [buffer for buffer in accesses(body) if buffer.role is Role.REGISTER]
        nests.append(Loop(parted.slot, extent, body, private=private, usual=BLOCK))
    return Repeat(block, Index(ceil_divide(loop.extent, BLOCK)), (nests,), position=loop.position)


def _reads(expression: Expression) -> set[Buffer]:
    return {part.buffer for part in parts(expression) if isinstance(part, Element)}


class _Parts:
    def __init__(self, loop: Loop, stores: list[Store]) -> None:
        self.slot, self._index = Symbol(f"{loop.variable.name}_slot"), loop.variable
        self.early, self.middle, self.late = list[Store](), list[Store](), list[Store]()
        self._changing = written_in(loop.body)
        self.sums: list[Store] = []
        late = _unawaited(loop, stores)
        self._own = {store.target.buffer for store in late}
        for store in stores:
            if store not in late:
                self.middle.append(replace(store, value=self._found_earlier(store.value, store)))
            elif step := _step_of_a_sum(store):
                term = self._kept_for_later(step.operands[1], store)
                operands = step.operands[0], self._carried_by(self.late, term, store)
                self.sums.append(replace(store, value=replace(step, operands=operands)))
            else:
                self.late.append(replace(store, value=self._kept_for_later(store.value, store)))

    def _carried_by(self, part: list[Store], value: Expression, like: Store) -> Element:
        element = Element(Buffer(value.dtype, BLOCK), self.slot.size)
        part.append(Store(element, value, position=like.position))
        return element

    def _found_earlier(self, value: Expression, store: Store) -> Expression:
        if not isinstance(value, Apply) or cost_of(value) < LIGHTEST:
            return value
        if self._changing.isdisjoint(_reads(value)) and value.dtype != BOOL and self._varies(value):
            return self._carried_by(self.early, value, store)
        return replace(value, operands=tuple(self._found_earlier(x, store) for x in value.operands))

    def _varies(self, value: Expression) -> bool:
        return self._index in symbols_in(tuple(addresses(parts(value))))

    def _kept_for_later(self, value: Expression, store: Store) -> Expression:
        if isinstance(value, Apply):
            operands = tuple(self._kept_for_later(x, store) for x in value.operands)
            return replace(value, operands=operands)
        if not isinstance(value, Element) or (self._changing - self._own).isdisjoint(_reads(value)):
            return value
        for earlier in reversed(self.middle):
            match earlier:
                case Store(target) if target.buffer is value.buffer:
                    break
                case Store(target, Element(value.buffer, value.offset, None)) if (
                    target.offset == self.slot.size
                ):
                    return target
        return self._carried_by(self.middle, value, store)


def _step_of_a_sum(store: Store) -> Apply | None:
    """Return `total + term`, if the store assigns that to a single `total`."""
    total = store.target
    match store.value:
        case Apply(el.add | el.subtract, (Element(total.buffer, 0, None), term)) as step:
            is_sum = total.offset == 0 and not store.combine and total.buffer not in _reads(term)
            return step if is_sum else None
    return None


def _unawaited(loop: Loop, stores: list[Store]) -> list[Store]:
    """Return the loop's stores that no later trip needs, if they are worth a loop of their own."""
    touched, dependent = accesses(loop.body), carried(loop)
    targets = [store.target.buffer for store in stores]

    def can_wait(store: Store) -> bool:
        buffer = store.target.buffer
        if _step_of_a_sum(store):
            return all(buffer not in _reads(other.value) for other in stores if other is not store)
        is_alone = buffer in loop.private or len(touched[buffer]) == 1
        return is_alone and (
            buffer not in dependent or bool(store.combine and store.target.offset == 0)
        )

    late = [each for each in stores if targets.count(each.target.buffer) == 1 and can_wait(each)]
    while True:
        needed = set().union(*(_reads(store.value) for store in stores if store not in late))
        if not (awaited := [store for store in late if store.target.buffer in needed]):
            break
        late = [store for store in late if store not in awaited]
    steps = (part for store in late for part in parts(store.value) if isinstance(part, Apply))
    has_dear_step = any(step.primitive.cost >= el.DIVISION for step in steps)
    is_heavy = sum(cost_of(store.value) for store in late) >= 2 * LIGHTEST
    return late if has_dear_step and is_heavy else []
