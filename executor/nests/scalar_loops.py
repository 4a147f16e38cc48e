"""Turns the user's loops over single elements into nests, where their trips can overlap."""

from dataclasses import replace

from pijit.executor.nests import recurrences, wavefronts
from pijit.executor.nests.contraction import keep_in_registers
from pijit.executor.nests.dependence import accesses, outside_of
from pijit.executor.nests.edits import of_kind, substitute_in
from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Check,
    Element,
    Index,
    Literal,
    Loop,
    Repeat,
    Role,
    Scope,
    Statement,
    Store,
    apply,
    expressions,
    parts,
    polynomial,
    statements,
    walks_an_array,
)
from pijit.executor.nests.vectors import is_independent
from pijit.ir.sizes import Symbol, ceil_divide, substitute, upper_bound
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives import elementwise as el

SHORTEST = 8  # trips
BETWEEN_POLLS = 1 << 20  # trips, unless the size of an array limits them


def overlap_trips(body: list[Statement], scope: Scope) -> list[Statement]:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Repeat) and _is_on_scalars(statement):
            _inline_symbols(statement)
            inner = statement.bodies[0]
            shared = outside_of(statement, body, scope.shared)
            failures, nest = Element(Buffer(INT, 1)), None
            if len(inner) == 1 and isinstance(inner[0], Repeat):
                nest = _two_loops(statement, _as_nest(inner[0], shared, scope, failures), scope)
            elif loop := _as_nest(statement, shared, scope, failures):
                nest = _one_loop(loop, scope)
            if nest and failures.buffer in accesses([nest]):
                none = Literal(0, INT)
                check = Check(apply(el.equal, failures, none, dtype=BOOL))
                result += [Store(failures, none), nest, check]
                continue
            statement = nest or statement
        result.append(statement)
    return result


def _can_be_a_store(statement: Statement) -> bool:
    """Return whether this is a store, or a check of floats that can wait for the loop's end."""
    if isinstance(statement, Check):
        return any(part.dtype.kind == "f" for part in parts(statement.value))
    return isinstance(statement, Store)


def _may_guard_an_address(body: list[Statement]) -> bool:
    gathers = any(isinstance(part, Element) and part.indirect for part in expressions(body))
    return gathers and any(isinstance(each, Check) for each in body)


def _is_on_scalars(repeat: Repeat) -> bool:
    return all(
        _can_be_a_store(each)
        or (isinstance(each, Repeat) and each.is_counted and each.start == 0)
        or (isinstance(each, Bind) and polynomial(each.value) is not None)
        for each in statements([repeat])
    )


def _inline_symbols(repeat: Repeat) -> None:
    """Replace the symbols that a loop binds by their formulas, to show how addresses move."""
    (body,) = repeat.bodies
    for bind in of_kind(Bind, body):
        body.remove(bind)
        meaning = polynomial(bind.value)
        assert meaning is not None
        substitute_in(body, {bind.symbol: meaning})
        for buffer in accesses(body):
            buffer.size = substitute(buffer.size, {bind.symbol: meaning})
    for inner in of_kind(Repeat, body):
        _inline_symbols(inner)


def _as_nest(repeat: Repeat, shared: set[Buffer], scope: Scope, failures: Element) -> Loop | None:
    """Return a copy of the user's loop as a `Loop` of stores, or None if it does not suit one."""
    (body,) = repeat.bodies
    if not all(map(_can_be_a_store, body)) or _may_guard_an_address(body):
        return None
    counts = Literal(0, INT), Literal(1, INT)
    stores: list[Statement] = [
        Store(failures, apply(el.where, each.value, *counts), el.add)
        if isinstance(each, Check)
        else replace(each)
        for each in body
    ]
    shared = shared | {failures.buffer}
    loop = Loop(repeat.index, repeat.value.of, stores, position=repeat.position)
    loop.private = [b for b in accesses(stores) if b.role is Role.SCRATCH and b not in shared]
    keep_in_registers(loop)
    is_plain = all(buffer.role is Role.REGISTER for buffer in loop.private)
    return loop if is_plain and upper_bound(loop.extent, scope.largest) >= SHORTEST else None


def _one_loop(loop: Loop, scope: Scope) -> Statement | None:
    if not is_independent(loop):
        return recurrences.distributed(loop)
    is_short = upper_bound(loop.extent, scope.largest) <= BETWEEN_POLLS
    if is_short or walks_an_array(loop.body, loop.variable):
        return loop
    piece, count = Symbol(f"{loop.variable.name}_piece"), ceil_divide(loop.extent, BETWEEN_POLLS)
    loop.restrict_to_piece(piece, BETWEEN_POLLS)
    return Repeat(piece, Index(count), ([loop],))


def _two_loops(outer: Repeat, row: Loop | None, scope: Scope) -> Statement | None:
    if row is None or is_independent(row) or upper_bound(outer.value.of, scope.largest) < SHORTEST:
        return None
    return wavefronts.skewed(outer, row)
