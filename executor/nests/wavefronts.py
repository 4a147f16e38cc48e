"""Computes a table along diagonals, when each element needs earlier ones in its row and column.

A strip of rows advances together, each a little behind the one above. The elements of one step are
independent, so their long chains of operations overlap, or share vectors.
"""

import itertools
from typing import NamedTuple

from pijit.executor.nests.dependence import Access, accesses, is_written, only_combine
from pijit.executor.nests.edits import substitute_in
from pijit.executor.nests.ir import Index, Loop, Repeat, estimate, work
from pijit.ir.sizes import (
    Dim,
    Symbol,
    ceil_divide,
    coefficient,
    is_nonnegative,
    larger,
    smaller,
    substitute,
    symbols_in,
)

LIGHT_ROWS, HEAVY_ROWS = 8, 32
LIGHTEST_VECTOR = 40  # work; below this, gathering the elements costs more than vectors gain
LAGS = (1, 2, 3)


class _Walk(NamedTuple):
    down: Dim
    across: int
    first: Dim
    writes: bool


def skewed(outer: Repeat, row: Loop) -> Repeat | None:
    """Return the two loops as strips of rows, or None if no lag keeps their order of accesses."""
    if outer.index in symbols_in(row.extent):
        return None
    is_heavy = estimate(work(row.body)) >= LIGHTEST_VECTOR
    rows, groups = HEAVY_ROWS if is_heavy else LIGHT_ROWS, []
    for buffer, group in accesses(row.body).items():
        if is_written(group) and buffer not in row.private:
            walks = [walk for each in group if (walk := _walk(each, outer.index, row.variable))]
            if len(walks) < len(group) or len({walk[:2] for walk in walks}) > 1:
                return None
            is_total = walks[0][:2] == (0, 0) and only_combine(group)
            groups += [] if is_total else [walks]
    pairs = [(a, b) for walks in groups for a in walks for b in walks if a.writes or b.writes]
    for lag in LAGS:
        cases = itertools.product(pairs, range(1, rows))
        if all(_stays_later(*pair, below, lag, row.extent) for pair, below in cases):
            return _strips(outer, row, rows, lag, is_heavy)
    return None


def _walk(access: Access, down: Symbol, across: Symbol) -> _Walk | None:
    if access.offset is None:
        return None
    steps = coefficient(access.offset, down), coefficient(access.offset, across)
    if steps[0] is None or not isinstance(steps[1], int):
        return None
    return _Walk(steps[0], steps[1], substitute(access.offset, {down: 0, across: 0}), access.writes)


def _stays_later(a: _Walk, b: _Walk, below: int, lag: int, columns: Dim) -> bool:
    """Return whether access `b`, `below` rows down and lagging, reaches `a`'s elements after it."""
    gap, step = a.first - b.first - a.down * below, abs(a.across)
    if step == 0:
        return is_nonnegative(gap - 1) or is_nonnegative(-gap - 1)
    ahead = gap if a.across > 0 else -gap  # `step` times the difference in columns
    is_out_of_step = isinstance(gap, int) and gap % step != 0
    never_meet = is_out_of_step or is_nonnegative(-ahead - step * columns)
    return never_meet or is_nonnegative(ahead + step * lag * below - 1)


def _strips(outer: Repeat, row: Loop, rows: int, lag: int, is_vector: bool) -> Repeat:
    strip, step, lane = (Symbol(f"{outer.index.name}_{name}") for name in ("strip", "step", "lane"))
    height = smaller(rows, outer.value.of - rows * strip.size)
    top = larger(ceil_divide(step.size - row.extent + 1, lag), 0)
    count = smaller(height, step.size // lag + 1) - top
    own = top + lane.size
    places = {outer.index: rows * strip.size + own, row.variable: step.size - lag * own}
    substitute_in(row.body, places)
    lanes = Loop(lane, count, row.body, is_vector=is_vector, private=row.private, usual=rows)
    steps = Loop(step, row.extent + lag * (height - 1), [lanes], usual=row.extent)
    steps.position, strips = row.position, Index(ceil_divide(outer.value.of, rows))
    return Repeat(strip, strips, ([steps],), position=outer.position)
