"""A loop that makes objects frees, now and then, the rows that nothing refers to any more.

The roots are the outside members, and all references and lists that are in scope at the end of a
trip. That is more than the code can still use, but it needs no knowledge of where those are held.
Rows never move, so no reference changes.
"""

import functools
from collections.abc import Iterator

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, INT
from pijit.ops.numpy.indexing import flatnonzero
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.heaps import reached
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import size_value
from pijit.tracer.heap.storage import FIRST_CREDIT, LENGTH, START, Storage, store_of
from pijit.tracer.state.pool_names import Member
from pijit.tracer.state.pools import Column, Pool, read_cells, write_cells

Link = tuple[Column, int, Pool]  # an option of a column that refers to a pool


def collect_if_due(heap: Storage, grown: list[Pool]) -> None:
    """Emit a branch that frees the garbage of these pools, once one has used up its credit."""
    credits = (buffers.read(pool.spares.credit) < 0 for pool in grown if pool.spares)
    is_due = functools.reduce(el.bitwise_or, credits)
    with current().inside(collecting := Graph("then")):
        _Collection(heap, grown).emit()
    control.emit(control.branch, [is_due], collecting, Graph("else"))


def _links(heap: Storage, pool: Pool) -> Iterator[Link]:
    pool.is_boxed = True  # so a field that is added later has the loops traced again
    for column in (part for each in [*pool.columns.values()] for part in each.with_parts()):
        column.is_consulted = True
        for number, option in enumerate(column.options):
            if isinstance(option, Member) and not option.pool.is_single:
                yield column, number, heap.pool(option.pool)


class _Collection:
    """This lays the pools out as one directed graph, with a node for each row."""

    def __init__(self, heap: Storage, grown: list[Pool]) -> None:
        self._grown, scope = (
            grown,
            [x for graph in current().open_graphs for x in heap.scopes[graph]],
        )
        pools = dict.fromkeys([*heap.pools.values(), *(pool for pool, _ in scope)])
        links = {pool: [*_links(heap, pool)] for pool in pools}
        leading = [*grown]
        for target in leading:  # which grows meanwhile
            owners = (pool for pool in pools if any(link[2] is target for link in links[pool]))
            leading += [pool for pool in owners if pool not in leading]
        self._links = {pool: [x for x in links[pool] if x[2] in leading] for pool in leading}
        self._counts: dict[Pool, Dim] = {
            pool: 1 if pool.name.is_single else pool.table.length() for pool in leading
        }
        self._offsets = {pool: sum([*self._counts.values()][:n]) for n, pool in enumerate(leading)}
        self._roots = [(pool, row) for pool, row in dict.fromkeys(scope) if pool in self._links]

    def emit(self) -> None:
        parts, edges = list[tuple[Value, ...]](), size_value(0)
        for pool in self._links:
            roots, firsts, counts, targets = self._part(pool)
            parts.append((roots, firsts + edges, counts, targets))
            edges = edges + size_value(targets.shape[0])
        roots, firsts, counts, targets = (
            move.concatenate(*x, axis=0) for x in zip(*parts, strict=True)
        )
        marks = buffers.allocate(roots)
        for pool, row in self._roots:
            node = el.minimum(size_value(self._offsets[pool] + row), size_value(roots.shape[0] - 1))
            buffers.store(
                buffers.write, marks, move.filled(True, BOOL, (1,)), move.reshaped(node, (1,))
            )
        is_live = reached(buffers.read(marks), firsts, counts, targets)
        work = reduce_sum(el.where(is_live, counts + 1, 0), axes=(0,))
        credit = move.reshaped(work, ()) + size_value(roots.shape[0] // 2 + FIRST_CREDIT)
        for pool in self._grown:
            assert pool.spares
            rows = flatnonzero(~move.along(is_live, 0, self._offsets[pool], self._counts[pool]))
            pool.spares.table.make_room(rows.shape[0])
            pool.spares.table.set_length(rows.shape[0])
            write_cells(pool.spares.rows, 0, rows)
            buffers.store(buffers.write, pool.spares.credit, credit)

    def _part(self, pool: Pool) -> tuple[Value, Value, Value, Value]:
        """Return which rows are outside members, where their edges lie, and what those lead to."""
        count, width, length = self._counts[pool], len(self._links[pool]), pool.runs.length()
        rows, none = move.iota(length=count), move.filled(0, INT, (count,))
        roots = rows < (1 if pool.name.is_single else buffers.read(pool.outside))
        if not width:
            return roots, none, none, move.filled(0, INT, (0,))
        firsts, counts = rows, none + 1
        if pool.name.is_single:
            counts = none + size_value(length)
        elif pool.header:
            firsts, counts = (read_cells(pool.header[part], 0, count) for part in (START, LENGTH))
        columns = (move.reshaped(self._targets(x, length), (length, 1)) for x in self._links[pool])
        targets = move.reshaped(move.concatenate(*columns, axis=1), (length * width,))
        return roots, firsts * width, counts * width, targets

    def _targets(self, link: Link, length: Dim) -> Value:
        column, number, pool = link
        rows = read_cells(column.stores[store_of(Member(pool.name))], 0, length)
        nodes = rows + size_value(self._offsets[pool])
        if column.tags is None:
            return nodes
        return el.where(el.equal(read_cells(column.tags, 0, length), number), nodes, -1)
