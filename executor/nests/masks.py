"""Restates a loop's body for several trips at once, with masks in place of its branches.

An idle lane stores nothing that outlives its region. It computes with ones in place of the floats
from outside the region, so that it raises no floating-point flag and meets no subnormal number.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from pijit.executor.nests.dependence import accesses, private_in, written_in
from pijit.executor.nests.edits import of_kind, rewrite_elements, substitute_in
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Check,
    Choice,
    Element,
    Expression,
    Index,
    Literal,
    Loop,
    Repeat,
    Role,
    Statement,
    Store,
    apply,
    converted,
    estimate,
    expressions,
    neutral,
    only_if,
    statements,
)
from pijit.executor.rewrites.bounds import Bounds
from pijit.ir.sizes import Dim, Symbol, ceil_divide, exact_quotient, smaller, symbols_in
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.buffers import ENDLESS_ROWS

WIDTH = 16  # trips; several vectors' worth, so that their chains of operations overlap

_ZERO, _ONE = Literal(0, INT), Literal(1, INT)
_ON_BITS = {el.add: el.maximum, el.multiply: el.minimum}  # for booleans that are kept as ints


class _Mask(NamedTuple):
    is_on: Element
    local: set[Buffer]  # those that only this region uses, which idle lanes may store into too
    filled: set[Buffer]  # those of them that idle lanes always do store into


def in_lanes(repeat: Repeat, own: set[Buffer], totals: Container[Buffer]) -> Repeat:
    """Return a loop over blocks of trips. Each lane gets a copy of the `own` buffers.

    The trips must share nothing but the `totals`, and their inner loops must have equal limits.
    """
    return _Masker(repeat, own, totals).blocks()


class _Masker:
    def __init__(self, repeat: Repeat, own: set[Buffer], totals: Container[Buffer]) -> None:
        self._repeat, self._totals = repeat, totals
        self._own = _one_for_each_element(repeat, own)
        self._uses = _uses(repeat.bodies[0])
        self._private = private_in([repeat])
        inner = list(statements([repeat]))
        limits = {each.index: each.value.of for each in of_kind(Repeat, inner)}
        self._bounds = Bounds({**limits})
        self._block, self._lane = (Symbol(f"{repeat.index.name}_{x}") for x in ("block", "lane"))
        self._body: list[Statement] = []
        self._loaded: dict[tuple[Buffer, Dim], Element] | None = {}  # guarded, in this region
        self._runs: list[Loop] = []  # the loops over lanes
        self._open: Loop | None = None
        self._failures: Element | None = None  # counts the checks that are not yet settled

    def blocks(self) -> Repeat:
        body, trips = self._region(self._repeat.bodies[0], None), self._repeat.value.of
        substitute_in(body, {self._repeat.index: WIDTH * self._block.size + self._lane.size})
        self._place_own_buffers()
        return Repeat(self._block, Index(ceil_divide(trips, WIDTH)), (body,))

    def _region(self, body: list[Statement], mask: _Mask | None) -> list[Statement]:
        outer, self._body, self._loaded = self._body, [], {}
        for statement in body:
            self._emit(statement, mask)
        self._settle_checks()
        inner, self._body = self._body, outer
        return inner

    def _emit(self, statement: Statement, mask: _Mask | None) -> None:
        elements = of_kind(Element, expressions([statement]))
        if not (isinstance(statement, Store | Check) and all(map(self._is_inside, elements))):
            self._settle_checks()  # they may guard an address, or the end of a loop
        if not isinstance(statement, Store | Check):
            self._loaded = None
        match statement:
            case Store():
                store = self._masked(statement, mask)
                known = (self._loaded or {}).items()
                self._loaded = {key: x for key, x in known if key[0] is not store.target.buffer}
                is_guarded = isinstance(store.value, Apply) and store.value.primitive is only_if
                if self._open and _gathers(store) != _gathers(self._open.body[-1]):
                    self._open = None
                self._add(store, is_apart=is_guarded)  # since it may keep its loop scalar
            case Loop():
                for loop in of_kind(Loop, statements([statement])):
                    body = loop.body
                    loop.body = [self._masked(x, mask) if isinstance(x, Store) else x for x in body]
                self._add(statement, is_apart=True)
            case Check(holds):
                self._failures = self._failures or self._counter()
                self._count(self._failures, _both(mask, _negated(self._guarded(holds, mask))))
            case Choice(condition, sides):
                holds = self._kept(self._guarded(condition, mask))
                flags = [self._kept(_both(mask, each)) for each in (holds, _negated(holds))]
                tests = [
                    self._any(flag) if side else None
                    for flag, side in zip(flags, sides, strict=True)
                ]
                for flag, test, side in zip(flags, tests, sides, strict=True):
                    if test:
                        inner = self._region(side, self._mask(flag, side))
                        self._body.append(Choice(test, (inner, [])))
            case Repeat(go_on=None):
                inner = self._region(statement.bodies[0], mask)
                self._body.append(replace(statement, bodies=(inner,)))
            case Repeat():
                self._emit_open_loop(statement, mask)
        if not isinstance(statement, Store | Check):
            self._loaded = {}

    def _emit_open_loop(self, repeat: Repeat, mask: _Mask | None) -> None:
        assert repeat.go_on
        is_alive = self._kept(mask.is_on if mask else Literal(True, BOOL))
        inner, go_on = self._mask(is_alive, repeat.bodies[0]), Element(Buffer(BOOL, 1))
        outer, self._body, self._loaded = self._body, [], {}
        for statement in repeat.bodies[0]:
            self._emit(statement, inner)
        self._add(Store(is_alive, _both(inner, repeat.go_on)))
        is_any_alive = self._any(is_alive)
        self._settle_checks()
        self._body.append(Store(go_on, is_any_alive))
        outer.append(replace(repeat, bodies=(self._body,), go_on=go_on))
        self._body = outer

    def _mask(self, is_on: Element, region: list[Statement]) -> _Mask:
        local = {x for x, count in _uses(region).items() if count == self._uses[x]} & self._own
        local |= self._private
        nested = [each for each in region if isinstance(each, Choice | Repeat)]
        return _Mask(is_on, local, local - written_in([*nested]))

    def _is_in_a_run(self) -> bool:
        """Return whether the body ends in a loop over lanes that may take more stores."""
        return bool(self._body) and self._body[-1] is self._open

    def _add(self, statement: Store | Loop, is_apart: bool = False) -> None:
        """Append to the present loop over lanes. One that `is_apart` gets a loop of its own."""
        if is_apart or not self._is_in_a_run():
            trips = self._repeat.value.of
            rest = trips - WIDTH * self._block.size
            extent = smaller(WIDTH, rest) if exact_quotient(trips, WIDTH) is None else WIDTH
            self._runs.append(Loop(self._lane, extent, [], usual=WIDTH))
            self._body.append(self._runs[-1])
            self._open = None if is_apart else self._runs[-1]
        self._runs[-1].body.append(statement)

    def _kept(self, value: Expression) -> Element:
        self._own.add(buffer := Buffer(value.dtype, 1))
        self._add(Store(Element(buffer), value))
        return Element(buffer)

    def _counter(self) -> Element:
        """Return a total over the lanes, which starts at 0 before the present loop over them."""
        total = Element(Buffer(INT, 1))
        self._body.insert(len(self._body) - self._is_in_a_run(), Store(total, _ZERO))
        return total

    def _count(self, total: Element, holds: Expression) -> None:
        self._add(Store(total, apply(el.where, holds, _ONE, _ZERO), el.add))

    def _any(self, flag: Element) -> Expression:
        self._count(total := self._counter(), flag)
        return apply(el.not_equal, total, _ZERO, dtype=BOOL)

    def _settle_checks(self) -> None:
        if self._failures:
            self._body.append(Check(apply(el.equal, self._failures, _ZERO, dtype=BOOL)))
            self._failures = None

    def _is_inside(self, element: Element) -> bool:
        """Return whether an element lies in its buffer in every trip, whatever guards it."""
        ends = element.offset, element.buffer.size - 1 - element.offset
        grows = estimate(element.buffer.size) >= ENDLESS_ROWS
        return not (grows or element.indirect) and all(map(self._bounds.is_never_negative, ends))

    def _varies(self, element: Element) -> bool:
        return self._repeat.index in symbols_in(element.offset)

    def _masked(self, store: Store, mask: _Mask | None) -> Store:
        target, value, combine = store.target, store.value, store.combine
        is_own = target.buffer in self._own or target.buffer in self._private
        is_conditional = isinstance(value, Apply) and value.primitive is only_if
        if is_own and isinstance(value, Apply) and is_conditional:
            value, is_conditional = replace(value, primitive=el.where), False
        if mask is None or target.buffer in mask.local:
            return replace(store, value=self._guarded(value, mask))
        if isinstance(value, Apply) and is_conditional:
            holds, new = (self._guarded(each, mask) for each in value.operands[:2])
            return replace(store, value=apply(only_if, _both(mask, holds), new, target))
        is_shared_total = target.buffer in self._totals and not self._varies(target)
        if combine and (is_shared_total or (is_own and not self._varies(target))):
            idle = neutral(combine, target.dtype, -0.0)
            return replace(
                store, value=apply(el.where, mask.is_on, self._guarded(value, mask), idle)
            )
        new = self._guarded(apply(combine, target, value) if combine else value, mask)
        how = el.where if is_own and not self._varies(target) else only_if
        return replace(store, value=apply(how, mask.is_on, new, target), combine=None)

    def _guarded(self, value: Expression, mask: _Mask | None) -> Expression:
        """Return the expression in a form that is harmless in idle lanes."""
        if mask is None or isinstance(value, Literal | Index):
            return value
        if isinstance(value, Apply):
            operands = tuple(self._guarded(each, mask) for each in value.operands)
            if value.primitive.cost >= el.DIVISION:
                operands = tuple(_or_one(mask, each) for each in operands)
            return replace(value, operands=operands)
        if self._varies(value) and not self._is_inside(value):
            value = Element(
                value.buffer, 0, apply(el.where, mask.is_on, Index(value.offset), _ZERO)
            )
        if value.buffer in mask.filled or value.dtype.kind != "f":
            return value
        if self._loaded is None or value.indirect:
            return _or_one(mask, value)
        if (key := (value.buffer, value.offset)) not in self._loaded:
            self._loaded[key] = self._kept(_or_one(mask, value))
        return self._loaded[key]

    def _place_own_buffers(self) -> None:
        """Make each a register if one loop over lanes has it alone, and else an array of lanes."""
        homes = Counter(buffer for run in self._runs for buffer in accesses([run]))
        places: dict[Buffer, Buffer] = {}
        for run in self._runs:
            for buffer in (x for x in accesses([run]) if x in self._own and x not in places):
                if homes[buffer] == 1 and buffer.size == 1:
                    places[buffer] = Buffer(buffer.dtype, 1, Role.REGISTER)
                    run.private.append(places[buffer])
                else:  # bytes among the doubles would hinder vectorising
                    dtype = INT if buffer.dtype == BOOL else buffer.dtype
                    places[buffer] = Buffer(dtype, buffer.size * WIDTH)

        swept = accesses([run for run in self._runs if not run.is_innermost])

        def placed(element: Element) -> Element:
            if (buffer := places[element.buffer]).role is Role.REGISTER:
                return Element(buffer)
            step, lane_step = (1, element.buffer.size) if element.buffer in swept else (WIDTH, 1)
            indirect = element.indirect and apply(el.multiply, element.indirect, Index(step))
            return Element(buffer, element.offset * step + self._lane.size * lane_step, indirect)

        for store in of_kind(Store, statements([*self._runs])):
            if store.target.buffer in places:
                if store.combine and store.target.dtype == BOOL:
                    store.combine = _ON_BITS.get(store.combine, store.combine)
                store.target = placed(store.target)
            rewrite_elements([store], places, lambda each: converted(placed(each), each.dtype))
            store.value = _with_plain_logic(converted(store.value, store.target.dtype))


def _with_plain_logic(value: Expression) -> Expression:
    """Restate choices between booleans, and their conversions, in forms that GCC vectorises."""
    if not isinstance(value, Apply):
        return value
    first, *others = operands = tuple(map(_with_plain_logic, value.operands))
    if value.primitive is el.where and value.dtype == BOOL:
        sides = zip((first, _negated(first)), others, strict=True)
        return apply(el.bitwise_or, *(apply(el.bitwise_and, *side) for side in sides))
    if value.primitive is el.convert and value.dtype == BOOL:
        return apply(el.not_equal, first, Literal(0, first.dtype), dtype=BOOL)
    if value.primitive is el.convert and first.dtype == BOOL:
        return apply(el.where, first, Literal(1, value.dtype), Literal(0, value.dtype))
    return replace(value, operands=operands)


def _one_for_each_element(repeat: Repeat, own: set[Buffer]) -> set[Buffer]:
    """Split the buffers whose addresses are all constant into single elements; return them all."""
    touched = accesses([repeat])
    fixed = {x for x in own if x.size != 1 and all(type(a.offset) is int for a in touched[x])}
    singles: dict[object, Buffer] = {}

    def single(element: Element) -> Element:
        key = element.buffer, element.offset
        return Element(singles.setdefault(key, Buffer(element.dtype, 1)))

    rewrite_elements(repeat.bodies[0], fixed, single)
    return own - fixed | set(singles.values())


def _gathers(statement: Statement) -> bool:
    """Return whether a statement only copies from an index in the data, which stays scalar."""
    value = statement.value if isinstance(statement, Store) else None
    return isinstance(value, Element) and value.indirect is not None


def _uses(body: list[Statement]) -> Counter[Buffer]:
    return Counter(each.buffer for each in of_kind(Element, expressions(body)))


def _negated(holds: Expression) -> Expression:
    return apply(el.invert, holds)


def _both(mask: _Mask | None, holds: Expression) -> Expression:
    return apply(el.bitwise_and, mask.is_on, holds) if mask else holds


def _or_one(mask: _Mask, value: Expression) -> Expression:
    is_done = isinstance(value, Apply) and value.operands[:1] == (mask.is_on,)
    if value.dtype.kind != "f" or isinstance(value, Literal) or is_done:
        return value
    return apply(el.where, mask.is_on, value, Literal(1, value.dtype))
