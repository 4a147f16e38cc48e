"""Makes a nest with little arithmetic process several rows at once (unroll and jam).

A row that does one product an element waits on memory, or on its own running total. Rows that are
processed together share their loads and stores, and each has a total of its own.
"""

from pijit.executor.nests.dependence import carried, loops_in, private_in
from pijit.executor.nests.edits import of_kind, with_loops_replaced
from pijit.executor.nests.ir import (
    Element,
    Loop,
    Role,
    Statement,
    Store,
    copied,
    estimate,
    expressions,
    work,
)
from pijit.ir.sizes import symbols_in

ROWS = 4
SHORTEST = 12  # for both loops; below this the longer code gains nothing
HEAVIEST_ELEMENT, HEAVIEST_ROW = 10, 100  # work


def jam(body: list[Statement]) -> list[Statement]:
    return with_loops_replaced(body, _gains, _jammed)


def _gains(loop: Loop) -> bool:
    sweeps, stores = of_kind(Loop, loop.body), of_kind(Store, loop.body)
    if not sweeps or len(sweeps) + len(stores) < len(loop.body):
        return False
    return (
        all(each.is_innermost and estimate(work(each.body)) <= HEAVIEST_ELEMENT for each in sweeps)
        and estimate(work([*stores])) <= HEAVIEST_ROW
        and all(each.likely_extent >= SHORTEST for each in (loop, *sweeps))
        and all(buffer.role is Role.REGISTER for buffer in private_in([loop]))
        and all(_is_multiply_add(each, loop) for each in sweeps)
        and all(carried(loop).values())
    )


def _is_multiply_add(sweep: Loop, rows: Loop) -> bool:
    """Return whether the inner loop `sweep` accumulates, and walks an array that all rows share."""
    elements = of_kind(Element, expressions(sweep.body))
    variables = [symbols_in(each.offset) & {rows.variable, sweep.variable} for each in elements]
    return (
        {sweep.variable} in variables
        and any(isinstance(each, Store) and each.combine for each in sweep.body)
        and not any(each.indirect for each in elements)
        and rows.variable not in symbols_in((sweep.start, sweep.extent))
    )


def _jammed(loop: Loop) -> list[Loop]:
    first = loop.start + ROWS * loop.variable.size
    rows = [copied(loop, first + row) for row in range(ROWS)]
    private = [buffer for row in rows for buffer in row.private]
    together = Loop(loop.variable, loop.extent // ROWS, [], private=private, position=loop.position)
    together.usual = None if loop.usual is None else loop.usual // ROWS
    for original, *copies in zip(loop.body, *(row.body for row in rows), strict=True):
        if not isinstance(original, Loop):
            together.body += copies
            continue
        sweep = Loop(original.variable, original.extent, [], original.start, usual=original.usual)
        for each in loops_in(copies):
            sweep.body += each.body
            sweep.private += each.private
        if carried(sweep).keys() - carried(original).keys() - {*private}:
            return [loop]  # it would no longer run as vectors
        together.body.append(sweep)
    loop.start += ROWS * together.extent
    loop.extent, loop.usual = loop.extent - ROWS * together.extent, 1
    return [together] if loop.extent == 0 else [together, loop]
