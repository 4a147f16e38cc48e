"""Gives a counted loop one piece of tape for all its trips, which then need not run in order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pijit.executor.nests.dependence import accesses
from pijit.executor.nests.edits import of_kind, rewrite_elements
from pijit.executor.nests.ir import Bind, Buffer, Control, Move, Repeat, Role, Statement
from pijit.ir.sizes import Dim, symbols_in

LONGEST_TAPE = 2**34  # elements; a longer loop is meant to be left early


class _Site(NamedTuple):
    move: Move
    around: list[tuple[list[Statement], Control]]  # from the outside in, each in its body


def join_tapes(body: list[Statement]) -> None:
    by_stack = defaultdict(list)
    for site in _sites(body, []):
        by_stack[site.move.stack].append(site)
    skipped: dict[Buffer, Dim] = defaultdict(int)  # of each piece, by the trips before this one
    for sites in by_stack.values():
        if [site.move.is_push for site in sites] == [True, False]:
            while _are_in_twin_loops(*sites):
                for site in sites:
                    skipped[site.move.piece] += _leave_loop(site)
    if skipped:
        rewrite_elements(body, skipped, lambda x: replace(x, offset=x.offset + skipped[x.buffer]))


def without_stacks(body: list[Statement]) -> list[Statement]:
    """Turn each piece that this body both pushes and pops into plain scratch.

    A stack costs the C compiler far more time than an array does.
    """
    latest: dict[Buffer, Statement] = {}  # the last use of each buffer so far
    pushed: dict[Buffer, Buffer] = {}  # for a piece that is popped
    for each in body if of_kind(Move, body) else ():
        if isinstance(each, Move) and not each.is_push:
            push = latest.get(each.stack)
            if isinstance(push, Move) and push.is_push and push.piece.size == each.piece.size:
                push.piece.role, push.piece.stack = Role.SCRATCH, None
                pushed[each.piece] = push.piece
        latest.update(dict.fromkeys(accesses([each]), each))
    if pushed:
        rewrite_elements(body, pushed, lambda x: replace(x, buffer=pushed[x.buffer]))
    gone = {*pushed, *pushed.values()}
    return [each for each in body if not (isinstance(each, Move) and each.piece in gone)]


def _sites(body: list[Statement], around: list[tuple[list[Statement], Control]]) -> Iterator[_Site]:
    for statement in body:
        if isinstance(statement, Move):
            yield _Site(statement, list(around))
        elif isinstance(statement, Control):
            for inner in statement.bodies:
                yield from _sites(inner, [*around, (body, statement)])


def _are_in_twin_loops(push: _Site, pop: _Site) -> bool:
    """Return whether the push and the pop are in two loops with the same number of trips.

    One loop around both, such as one that calls `grad`, empties the stack in each trip.
    """
    is_as_long = (limit := _limit(push)) is not None and limit == _limit(pop)
    return is_as_long and push.around[-1][1] is not pop.around[-1][1]


def _limit(site: _Site) -> Dim | None:
    """Return the trip count of the loop around a push or a pop, if all trips move equally much."""
    loop = site.around[-1][1] if site.around else None
    if not isinstance(loop, Repeat) or not loop.is_counted:
        return None
    own = {loop.index, *(each.symbol for each in of_kind(Bind, loop.bodies[0]))}
    size = site.move.piece.size * loop.value.of
    is_possible = not isinstance(size, int) or size < LONGEST_TAPE
    return loop.value.of if is_possible and own.isdisjoint(symbols_in(size)) else None


def _leave_loop(site: _Site) -> Dim:
    """Make a push or a pop serve all trips from before its loop, and return one trip's offset."""
    move, (body, loop) = site.move, site.around.pop()
    assert isinstance(loop, Repeat)
    trips, piece = loop.value.of, move.piece
    skipped = piece.size * (loop.index.size if move.is_push else trips - 1 - loop.index.size)
    loop.bodies[0].remove(move)
    piece.size *= trips
    body.insert(body.index(loop), move)
    return skipped
