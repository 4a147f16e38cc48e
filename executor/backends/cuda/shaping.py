"""Cuts fused loop nests into shapes that one GPU launch runs well.

These are loops around one flat body, or a *row nest*: parallel loops around several of those, as in
a softmax over rows.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pijit.executor.nests.dependence import accesses, carried, loops_in, only_combine
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Buffer,
    Choice,
    Element,
    Index,
    Literal,
    Loop,
    Product,
    Role,
    Statement,
    Store,
    apply,
    estimate,
    statements,
    work,
)
from pijit.ir.sizes import Dim, Symbol, symbols_in
from pijit.ir.types import BOOL, INT
from pijit.ops.primitives import elementwise as el

ENOUGH_ROWS = 256
BRIEF_ROW = 20_000  # work, which a block does in the time of a launch or two
MOST_COLUMNS, FEWEST_CONTENDERS = 4096, 256
LONGEST_SERIAL_SCATTER = 256


def band_of(nest: Statement) -> list[Loop]:
    """Return the outer loops of a nest, down to the first that holds more than another loop."""
    if not isinstance(nest, Loop):
        return []
    return [nest, *(band_of(nest.body[0]) if len(nest.body) == 1 and not nest.private else [])]


def around(
    loops: Sequence[Loop], body: Sequence[Statement], private: Sequence[Buffer] = ()
) -> Loop:
    """Return copies of `loops` nested around `body`. The innermost owns the `private` buffers."""
    outer, *inner = loops
    nest = Loop(outer.variable, outer.extent, [], is_vector=outer.is_vector)
    if inner:
        nest.body = [around(inner, body, private)]
    else:
        nest.body, nest.private = list(body), list(private)
    return nest


def trips(loops: Sequence[Loop]) -> int:
    return math.prod(estimate(loop.extent) for loop in loops)


def is_free(loop: Loop) -> bool:
    """Return whether the loop's trips may run at once, given atomic updates of their totals."""
    return loop.is_vector or None not in carried(loop).values()


def is_sweep(statement: Statement) -> bool:
    """Return whether a statement is loops around one flat body, whose trips may all run at once."""
    band = band_of(statement)
    return bool(band) and not loops_in(band[-1].body) and all(map(is_free, band))


def reduced_by(store: Store, loops: Sequence[Loop]) -> list[Loop]:
    """Return the loops that a store sums over: `j` for `total[i] += x[i, j]`."""
    if not store.combine or store.target.indirect:
        return []
    return [loop for loop in loops if loop.variable not in symbols_in(store.target.offset)]


def cut(body: Sequence[Statement]) -> list[Statement]:
    return [part for each in body for part in (_cut(each) if isinstance(each, Loop) else [each])]


def _cut(nest: Loop) -> list[Statement]:
    """Split a fused loop nest into simple ones, unless it runs better row by row, as a softmax."""
    band = band_of(nest)
    runs = itertools.groupby(band[-1].body, lambda each: isinstance(each, Store) or each)
    parts = [list(run) for _, run in runs]
    if len(parts) == 1 or _suits_rows(band):
        return _with_columns_apart(nest)
    return [each for part in parts for each in _cut(around(band, part))]


def _suits_rows(band: list[Loop]) -> bool:
    body = band[-1].body
    if any(isinstance(each, Product) for each in statements(body)):
        return False
    is_busy = trips(band) >= ENOUGH_ROWS or estimate(work(body)) <= BRIEF_ROW
    return is_busy and all(isinstance(each, Store) or is_sweep(each) for each in body)


def _leaves(nest: Loop, outer: tuple[Loop, ...] = ()) -> Iterator[tuple[tuple[Loop, ...], Store]]:
    for each in nest.body:
        if isinstance(each, Loop):
            yield from _leaves(each, (*outer, nest))
        elif isinstance(each, Store):
            yield (*outer, nest), each


def _with_columns_apart(nest: Loop) -> list[Statement]:
    """Move sums like `x.sum(axis=0)` into nests of their own, so that threads do not contend."""
    leaves, touched = list(_leaves(nest)), accesses([nest])
    ways = {
        (loops, tuple(reduced))
        for loops, store in leaves
        if 0 < len(reduced := reduced_by(store, loops)) < len(loops)
    }
    band, is_perfect = band_of(nest), is_sweep(nest)
    if not is_free(nest) or (len(ways) <= 1 and is_perfect):
        return [nest]
    columns: dict[tuple[tuple[Loop, ...], Symbol | None], list[Statement]] = {}
    for number, (loops, store) in enumerate(leaves):
        reduced, total = reduced_by(store, loops), store.target.buffer
        overwritten = {later.target.buffer for _, later in leaves[number + 1 :]} - {total}
        is_by_rows = is_perfect and loops[-1] in reduced  # which the mapping then follows
        if (
            trips([loop for loop in reduced if loop in band]) >= FEWEST_CONTENDERS
            and len(reduced) < len(loops)
            and not is_by_rows
            and estimate(total.size) <= MOST_COLUMNS
            and only_combine(touched[total])
            and overwritten.isdisjoint(accesses([store]))
        ):
            loops[-1].body.remove(store)
            columns.setdefault((loops, reduced[-1].variable), []).append(store)
    apart = [around(loops, stores) for (loops, _), stores in columns.items()]
    return [*_without_empty_loops([nest]), *apart]


def _without_empty_loops(body: list[Statement]) -> list[Statement]:
    for loop in of_kind(Loop, body):
        loop.body = _without_empty_loops(loop.body)
    return [each for each in body if not isinstance(each, Loop) or each.body]


def with_parallel_scatters(body: Sequence[Statement]) -> list[Statement]:
    return [part for each in body for part in _scatter(each)]


def _scatter(nest: Statement) -> list[Statement]:
    """Make a nest for `x[indices] = values` parallel, with the last of equal indices winning."""
    band = band_of(nest)
    stores = of_kind(Store, band[-1].body if band else ())
    targets = {each.target.buffer for each in stores}
    if (
        len(targets) != 1
        or len(stores) < len(band[-1].body)
        or any(each.combine or not each.target.indirect for each in stores)
        or (target := targets.pop()).role is Role.GROWING
        or trips(band) <= LONGEST_SERIAL_SCATTER
    ):
        return [nest]
    winners = replace(target, dtype=INT, role=Role.SCRATCH)
    point: Dim = 0
    for loop in band:
        point, loop.is_vector = point * loop.extent + loop.variable.size, True
    steps: list[list[Statement]] = [[], [], []]
    for number, store in enumerate(stores):
        winner = Element(winners, store.target.offset, store.target.indirect)
        turn = Index(point * len(stores) + number)
        steps[0].append(Store(winner, Literal(0, INT), position=store.position))
        steps[1].append(Store(winner, turn, el.maximum, store.position))
        steps[2].append(Choice(apply(el.equal, winner, turn, dtype=BOOL), ([store], [])))
    return [around(band, step) for step in steps]
