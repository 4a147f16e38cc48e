"""Merges loops that share data, from the outermost level inwards.

A row-wise chain such as a softmax becomes one loop over rows with short loops inside, and an
elementwise objective becomes one loop with its gradient.
"""

import graphlib
import heapq

from pijit.executor.nests.dependence import accesses, carried, is_written, stay_apart
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Bind,
    Call,
    Check,
    Control,
    Invoke,
    Loop,
    Role,
    Statement,
    expressions,
    inside,
)

LARGEST_BODY = 1500  # expression parts; C compilers slow down sharply on huge loops
NEAREST_CANDIDATES = 40


class _Group:
    """A group is a statement that loops may be fused into, with the groups that it depends on."""

    def __init__(self, statement: Statement, rank: int) -> None:
        self.statement, self.rank = statement, rank
        self.touched = accesses(inside(statement))  # as the loop's body sees them
        self.weight = len(list(expressions(inside(statement))))
        self.is_sequential = isinstance(statement, Loop) and _is_sequential(statement)
        self.needs: set[_Group] = set()  # directly or not


def _is_sequential(loop: Loop) -> bool:
    """Return whether the loop is a recurrence or a scatter, which would slow a fused loop."""
    touched = accesses(loop.body)
    return any(
        combine is None or any(access.offset is None for access in touched[buffer])
        for buffer, combine in carried(loop).items()
    )


def fuse(body: list[Statement]) -> list[Statement]:
    if not any(isinstance(statement, Loop) for statement in body):
        return body
    groups: list[_Group] = []
    for rank, statement in enumerate(body):
        new = _Group(statement, rank)
        for earlier in groups:
            if earlier not in new.needs and _must_follow(new, earlier):
                new.needs |= earlier.needs | {earlier}
        groups.append(new)
        while partner := _find_partner(new, groups, groups[::-1], shares_writes=True):
            new = _merge(partner, new, groups)
    # Loops that only read the same data merge last, or a producer could lose its consumer.
    for group in [each for each in groups if isinstance(each.statement, Loop)]:
        before = [each for each in groups if each.rank < group.rank]
        before.sort(key=lambda each: -each.rank)
        while group in groups and (partner := _find_partner(group, groups, before)):
            before.remove(partner)
            group = _merge(partner, group, groups)
    fused = [group.statement for group in _in_order(groups)]
    for loop in of_kind(Loop, fused):
        loop.body = fuse(loop.body)
    return fused


def _is_barrier(statement: Statement) -> bool:
    is_ordered = isinstance(statement, Call) and statement.is_ordered
    return is_ordered or isinstance(statement, Check | Bind | Control)


def _must_follow(later: _Group, earlier: _Group) -> bool:
    if isinstance(later.statement, Invoke):
        return True
    writes_outside = (b.role is Role.INPUT and is_written(a) for b, a in earlier.touched.items())
    if _is_barrier(earlier.statement) or (_is_barrier(later.statement) and any(writes_outside)):
        return True
    return any(
        is_written(later.touched[buffer]) or is_written(earlier.touched[buffer])
        for buffer in later.touched.keys() & earlier.touched.keys()
    )


def _find_partner(
    new: _Group, groups: list[_Group], nearest: list[_Group], shares_writes: bool = False
) -> _Group | None:
    loop = new.statement
    if not isinstance(loop, Loop) or new.is_sequential:
        return None
    candidates = [
        other
        for other in nearest[:NEAREST_CANDIDATES]
        if other is not new
        and (not shares_writes or other in new.needs or new in other.needs)
        and isinstance(other.statement, Loop)
        and other.statement.extent == loop.extent
        and not other.is_sequential
        and other.weight + new.weight <= LARGEST_BODY
    ]
    return next((other for other in candidates if _can_merge(other, new, loop, groups)), None)


def _can_merge(a: _Group, b: _Group, loop: Loop, groups: list[_Group]) -> bool:
    shared = {
        buffer: a.touched[buffer] | b.touched[buffer]
        for buffer in a.touched.keys() & b.touched.keys()
    }
    for first, last in ((a, b), (b, a)):
        if any(first in between.needs and between in last.needs for between in groups):
            return False
    if not all(stay_apart(group, loop) for group in shared.values() if is_written(group)):
        return False
    return any(is_written(group) or stay_apart(group, loop) for group in shared.values())


def _merge(a: _Group, b: _Group, groups: list[_Group]) -> _Group:
    first, second = (b, a) if b in a.needs else (a, b)
    assert isinstance(first.statement, Loop) and isinstance(second.statement, Loop)
    first.statement.body += second.statement.body
    for buffer, group in second.touched.items():
        first.touched[buffer] = first.touched.get(buffer, set()) | group
    first.weight += second.weight
    first.needs = (first.needs | second.needs) - {first}
    groups.remove(first)
    groups.remove(second)
    for other in groups:
        if first in other.needs or second in other.needs:
            other.needs = (other.needs - {second}) | first.needs | {first}
    groups.append(first)
    return first


def _in_order(groups: list[_Group]) -> list[_Group]:
    """Sort the groups as near to the order of the source as their dependences allow."""
    sorter = graphlib.TopologicalSorter({group: group.needs for group in groups})
    sorter.prepare()
    ready: list[tuple[int, _Group]] = []
    ordered = []
    while sorter.is_active():
        for group in sorter.get_ready():
            heapq.heappush(ready, (group.rank, group))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered
