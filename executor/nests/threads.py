"""Splits large outermost loops, the user's included, into chunks for the thread pool.

The chunks depend on the sizes alone, and their partial results are combined in order. So a
result depends neither on timing nor on the number of threads.
"""

from collections.abc import Callable
from dataclasses import replace

from pijit.executor.nests.dependence import (
    Access,
    accesses,
    carried,
    is_written,
    only_combine,
    outside_of,
    stay_apart,
    written_in,
)
from pijit.executor.nests.edits import of_kind, rewrite_elements
from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Call,
    Element,
    Index,
    Loop,
    Move,
    Repeat,
    Reserve,
    Role,
    Scope,
    Statement,
    Store,
    Tasks,
    estimate,
    moves_rows,
    neutral,
    polynomial,
    statements,
    work,
)
from pijit.ir.graph import Primitive
from pijit.ir.sizes import (
    Dim,
    Symbol,
    ceil_divide,
    larger,
    smaller,
    substitute,
    symbols_in,
    upper_bound,
)

CHUNK_WORK = 50_000
MOST_CHUNKS = 64
PARTIAL_WORK = 30  # a chunk must do this much for each element of its partial results
FOLLOWING = 4  # times the work, for a loop that would else fetch its data from other cores
SMALLEST_SPREAD = 4096  # elements
CACHE_LINE = 16  # elements between partial results, so that threads share no line
FEW_TRIPS = 8  # of an inner loop whose length only its run shows

_SLOT = Symbol("slot")

Shared = dict[Buffer, Primitive | None]


def parallelise(body: list[Statement], scope: Scope) -> list[Statement]:
    result: list[Statement] = []
    spread = _spread_over_cores(body)
    for statement in body:
        if isinstance(statement, Loop) and not moves_rows(statement):
            follows = any(_sweeps(statement, buffer) for buffer in spread)
            total = work([statement]) * (FOLLOWING if follows else 1)
            result += _chunked(statement, carried(statement), total, scope)
        elif isinstance(statement, Repeat) and _may_be_shared(statement):
            shared = between_trips(statement, outside_of(statement, body, scope.shared))
            result += _chunked(statement, shared, _likely_work(statement), scope)
        else:
            result.append(statement)
    return result


def _spread_over_cores(body: list[Statement]) -> set[Buffer]:
    """Return the written buffers that large parallel loops leave spread over the cores' caches."""
    large = [each for each in of_kind(Loop, body) if estimate(work([each])) >= 2 * CHUNK_WORK]
    shared = (each for each in large if all(carried(each).values()))
    swept = {buffer for each in shared for buffer in accesses([each]) if _sweeps(each, buffer)}
    return swept & written_in(body) if swept else set()


def _sweeps(loop: Loop, buffer: Buffer) -> bool:
    return estimate(buffer.size) >= SMALLEST_SPREAD and buffer in accesses([loop])


def _may_be_shared(repeat: Repeat) -> bool:
    """Return whether threads should split the loop's trips, rather than each large nest in it."""
    inner = list(statements(repeat.bodies[0]))
    calls_python = any(each.slot is not None for each in of_kind(Call, inner))
    if not repeat.is_counted or calls_python or of_kind(Reserve, inner):
        return False
    largest = max((estimate(work([each])) for each in of_kind(Loop, inner)), default=0)
    return largest < 2 * CHUNK_WORK or estimate(repeat.value.of) >= MOST_CHUNKS


def between_trips(repeat: Repeat, outside: set[Buffer]) -> Shared:
    """Map each buffer that links a user's loop's trips to its accumulating operation, or None."""
    if repeat.links is not None:
        return repeat.links
    meanings: dict[Symbol, Dim] = {}
    unknown: set[Symbol] = set()
    for bind in of_kind(Bind, statements([repeat])):
        meaning = polynomial(bind.value)
        meaning = None if meaning is None else substitute(meaning, meanings)
        if meaning is None or meanings.setdefault(bind.symbol, meaning) != meaning:
            unknown.add(bind.symbol)

    def plain(access: Access) -> Access:
        meant = access.given(meanings)
        is_known = unknown.isdisjoint(symbols_in((access.offset, meant.offset, meant.inner)))
        return meant if is_known else meant._replace(offset=None)

    loop, moves = Loop(repeat.index, repeat.value.of, []), of_kind(Move, statements([repeat]))
    # A trip that takes a gradient empties its own tape.
    tapes = {x.stack for x in moves if x.is_push} & {x.stack for x in moves if not x.is_push}
    tapes |= {move.piece for move in moves if move.stack in tapes}
    scratch = Role.SCRATCH, Role.REGISTER, Role.SWAPPED
    return {
        buffer: only_combine(group)
        for buffer, group in accesses(repeat.bodies[0]).items()
        if is_written(group)
        and (buffer in outside or not (buffer.role in scratch or buffer in tapes))
        if not stay_apart(map(plain, group), loop)
    }


def _likely_work(repeat: Repeat) -> Dim:
    """Estimate the loop's work, in terms of the sizes that are known before it."""
    guesses: dict[Symbol, Dim] = {}
    for each in statements([repeat]):
        if isinstance(each, Repeat):
            guesses[each.index] = substitute(each.value.of, guesses) // 2 if each.is_counted else 1
        elif isinstance(each, Bind):
            meaning = polynomial(each.value)
            guesses[each.symbol] = FEW_TRIPS if meaning is None else substitute(meaning, guesses)
    return larger(substitute(work([repeat], FEW_TRIPS), guesses), 0)


def _chunked(loop: Loop | Repeat, shared: Shared, total_work: Dim, scope: Scope) -> list[Statement]:
    totals = {
        buffer: combine
        for buffer, combine in shared.items()
        if combine and buffer.role in (Role.SCRATCH, Role.OUTPUT)
    }
    extent = loop.extent if isinstance(loop, Loop) else loop.value.of
    least_work = CHUNK_WORK + PARTIAL_WORK * sum(buffer.size for buffer in totals)
    wanted = smaller(smaller(total_work // least_work, MOST_CHUNKS), extent)
    if len(totals) < len(shared) or upper_bound(wanted, scope.largest) < 2:
        return [loop]
    setup: list[Statement] = []
    chunk = Symbol(f"chunk{len(scope.largest)}")
    scope.largest[chunk] = MOST_CHUNKS

    def named(dim: Dim, name: str) -> Dim:
        if isinstance(dim, int):
            return dim
        setup.append(Bind(symbol := Symbol(f"{chunk.name}_{name}"), Index(dim)))
        return symbol.size

    # An odd count would leave one of two threads idle at the end.
    wanted = 1 << wanted.bit_length() - 1 if isinstance(wanted, int) else wanted // 2 * 2
    wanted = named(larger(wanted, 1), "wanted")
    length = named(larger(ceil_divide(extent, wanted), 1), "length")
    if isinstance(extent, int) and isinstance(length, int) and extent <= MOST_CHUNKS // 4:
        length -= length > 1 and extent % (2 * length) != 0 and extent % (2 * length - 2) == 0
    count = named(ceil_divide(extent, length), "count")
    scope.largest.update(dict.fromkeys(symbols_in(count), MOST_CHUNKS))
    if isinstance(loop, Loop):
        loop.restrict_to_piece(chunk, length)
    else:
        loop.start = chunk.size * length
        loop.value = Index(smaller(loop.start + length, extent))
    tasks = Tasks(chunk, Index(count), ([loop],), total_work)
    return [*setup, tasks, *(_privatise(tasks, *total) for total in totals.items())]


def _privatise(tasks: Tasks, total: Buffer, combine: Primitive) -> Loop:
    """Give each chunk its own copy of a total, and return the loop that combines the copies."""
    pitch, chunk, (body,) = total.size + CACHE_LINE, tasks.index.size, tasks.bodies
    own, partials = replace(total, role=Role.SCRATCH), Buffer(total.dtype, tasks.value.of * pitch)

    def each_slot(make: Callable[[Dim], Store]) -> list[Statement]:
        return [make(0)] if total.size == 1 else [Loop(_SLOT, total.size, [make(_SLOT.size)])]

    def partial(slot: Dim) -> Element:
        return Element(partials, chunk * pitch + slot)

    rewrite_elements(body, {total}, lambda element: replace(element, buffer=own))
    body[:0] = each_slot(lambda slot: Store(Element(own, slot), neutral(combine, total.dtype)))
    body += each_slot(lambda slot: Store(partial(slot), Element(own, slot)))
    merge = each_slot(lambda slot: Store(Element(total, slot), partial(slot), combine))
    return Loop(tasks.index, tasks.value.of, merge)
