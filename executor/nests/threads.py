"""Splits large outermost loops into chunks for the thread pool.

The chunks depend on the sizes alone, and their partial results are combined in order. So a
result depends neither on timing nor on the number of threads.
"""

from dataclasses import replace
from typing import Any

from pijit.executor.nests.dependence import carried
from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Element,
    Index,
    Loop,
    Mode,
    Role,
    Statement,
    Store,
    neutral,
    rewrite,
    work,
)
from pijit.ir.graph import Primitive
from pijit.ir.sizes import Dim, Symbol, ceil_divide, larger, smaller

CHUNK_WORK = 50_000
MOST_CHUNKS = 64
PARTIAL_WORK = 30  # a chunk must do this much for each element of its partial results
CACHE_LINE = 16  # elements between partial results, so that threads share no line

_CHUNK, _SLOT = Symbol("chunk"), Symbol("slot")


def parallelise(body: list[Statement]) -> list[Statement]:
    result: list[Statement] = []
    for number, statement in enumerate(body):
        result += _chunked(statement, number) if isinstance(statement, Loop) else [statement]
    return result


def _chunked(loop: Loop, number: int) -> list[Statement]:
    shared = carried(loop)
    totals = {
        buffer: combine
        for buffer, combine in shared.items()
        if combine and buffer.role in (Role.SCRATCH, Role.OUTPUT)
    }
    least_work = CHUNK_WORK + PARTIAL_WORK * sum(buffer.size for buffer in totals)
    wanted = smaller(smaller(work([loop]) // least_work, MOST_CHUNKS), loop.extent)
    if len(totals) < len(shared) or (isinstance(wanted, int) and wanted < 2):
        return [loop]
    setup: list[Statement] = []

    def named(dim: Dim, name: str) -> Dim:
        if isinstance(dim, int):
            return dim
        symbol = Symbol(f"{name}{number}")
        setup.append(Bind(symbol, Index(dim)))
        return symbol.size

    # An odd count would leave one of two threads idle at the end.
    wanted = 1 << wanted.bit_length() - 1 if isinstance(wanted, int) else larger(wanted // 2 * 2, 1)
    length = named(larger(ceil_divide(loop.extent, wanted), 1), "length")
    chunks = named(ceil_divide(loop.extent, length), "chunks")
    loop.restrict_to_piece(_CHUNK, length)
    task = Loop(_CHUNK, chunks, [loop], mode=Mode.THREADS)
    merges = [_privatise(task, loop, buffer, combine) for buffer, combine in totals.items()]
    return [*setup, task, *merges]


def _privatise(task: Loop, loop: Loop, total: Buffer, combine: Primitive) -> Loop:
    """Give each chunk its own copy of a total. Gives the loop that combines them."""
    pitch = total.size + CACHE_LINE
    partials = Buffer(total.dtype, task.extent * pitch)

    def change(leaf: Any) -> Any:
        if isinstance(leaf, Element) and leaf.buffer is total:
            return replace(leaf, buffer=partials, offset=leaf.offset + _CHUNK.size * pitch)
        return leaf

    def each_slot(make: Any) -> list[Statement]:
        return [make(0)] if total.size == 1 else [Loop(_SLOT, total.size, [make(_SLOT.size)])]

    def partial(slot: Dim) -> Element:
        return Element(partials, _CHUNK.size * pitch + slot)

    rewrite([loop], change)
    task.body[:0] = each_slot(lambda slot: Store(partial(slot), neutral(combine, total.dtype)))
    merge = each_slot(lambda slot: Store(Element(total, slot), partial(slot), combine))
    return Loop(_CHUNK, task.extent, merge)
