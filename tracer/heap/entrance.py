"""Once a trace is over, this has its graph begin by taking in the census, and guards that."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from numpy.lib.array_utils import byte_bounds

from pijit._support.company import has_other_threads
from pijit.ir.graph import Graph, Node
from pijit.ir.sizes import Dim
from pijit.ir.types import INT, Kind, Type
from pijit.ops.primitives import buffers
from pijit.tracer.heap import census
from pijit.tracer.heap.census import Census, Misfit
from pijit.tracer.heap.moves import Heap
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.guards import Load
from pijit.tracer.state.kinds import real_class
from pijit.tracer.state.pool_names import ITEMS, TAGS, PoolName, label_of, position_of
from pijit.tracer.state.pools import Pool, Table, write_cells
from pijit.tracer.state.values import Source

SURVEY = Source("survey", "the outside objects")  # the guards' variable for the census
GROWTH, SMALL = 4, 4096  # a graph serves this many times the items that were traced, plus these


def outer_pools(heap: Heap) -> list[Pool]:
    """Return the pools that can have outside members."""
    options = (option for each in heap.pooling.options.values() for option in each)
    names = {getattr(option, "pool", None) for option in options}
    names |= {name for name, _ in heap.census.plan.roots}
    return [pool for name, pool in heap.pools.items() if name in names and heap.roots]


def outer_allocations(heap: Heap) -> dict[Node, None]:
    """Return the nodes that make the buffers into which the graph's start copies the census."""
    pools = outer_pools(heap)
    tables = (table for pool in pools for table, _, _ in _tables_of(pool))
    made = [x for table in tables for x in (table.used, *table.buffers)]
    made += [pool.outside for pool in pools]
    return dict.fromkeys(heap.reader.builder.producers[buffer] for buffer in made)


def changed_pools(heap: Heap) -> list[Pool]:
    """Return the pools with outside members that the trace may have changed so far."""
    return [
        pool for pool in outer_pools(heap) if heap.is_changed(pool) and not is_hidden(pool.name)
    ]


def is_hidden(name: PoolName) -> bool:
    """Return whether it is the pool of a hash table's own lists, which no real object shows."""
    owner, field, *_ = name.place if isinstance(name.place, tuple) else (None, None)
    return isinstance(owner, PoolName) and field in getattr(owner.kind, "hidden", ())


def finish(heap: Heap) -> int:
    """Complete the graph and the guards, and return how many items each call copies."""
    reader, pools = heap.reader, outer_pools(heap)
    if heap.pools and reader.is_resident and not heap.pooling.refusal:
        _refuse(heap, "the arrays are on a GPU")
    _guard_solitude(heap)
    if not heap.roots:
        reader.guards.steps.append(Load(SURVEY.expression, "None")) if heap.is_boxed else None
        return 0
    found = _full_census(heap, pools)
    plan = found.plan._replace(most_items=GROWTH * found.item_count + SMALL)
    roots, guards = [source for source, _ in heap.roots], reader.guards
    taking = guards.call(census.taken, reader.fixed(plan, ""), roots, label="")
    labels = ", ".join(dict.fromkeys(each.label for each in roots))
    guards.require("{0} is not None", taking, why=f"{labels} holds the same kinds of item")
    guards.steps.append(Load(SURVEY.expression, guards.load(taking)))
    _guard_other_names(heap, found)
    _guard_arrays(heap, found)
    _take_in(heap, found, pools)
    return found.item_count


def _refuse(heap: Heap, reason: str) -> None:
    heap.pooling.refusal = reason
    raise TryAgain


def _full_census(heap: Heap, pools: list[Pool]) -> Census:
    """Take the census as each call will, roots first, which may teach the plan something more."""
    plan = heap.census.plan
    columns = [x for pool in pools for column in pool.columns.values() for x in column.with_parts()]
    for column in (each for each in columns if each.tags is not None):
        options = plan.options.get(column.name, ())
        plan.tags[column.name] = [position_of(each, column.options) or 0 for each in options]
    trial = Census(plan, may_learn=True, has_records=heap.census.has_records)
    try:
        census.run(trial, [real for _, real in heap.roots], is_complete=False)
        if trial.lessons:
            raise TryAgain
        trial.finish()
    except Misfit as error:
        _refuse(heap, str(error))
    names = {column.name for column in columns}
    used = {name: [*each] for name, each in plan.options.items() if name in names}
    trial.plan = plan._replace(options=used, shapes=dict(plan.shapes))
    return trial


def _guard_other_names(heap: Heap, found: Census) -> None:
    """Guard that no object that may change is both in the heap and read by its source."""
    reader, pooling = heap.reader, heap.pooling
    changed = {real_class(pool.name.kind) for pool in changed_pools(heap)}
    used = {real_class(pool.name.kind) for pool in outer_pools(heap) if pool.columns or pool.header}
    used |= {name.kind for name in heap.pools if name.is_single}
    for kind in sorted(changed | (used & reader.identities.changed), key=repr):
        sources = reader.identities.sources.get(kind, {})
        both = [each[0] for key, each in sources.items() if key in found.rows]
        lessons = {each.label if kind in census.CONTAINERS else kind for each in both}
        if lessons - pooling.required:
            pooling.required |= lessons
            raise TryAgain
        if both:
            _refuse(heap, f"{both[0].label} has two names")
        if everything := [source for each in sources.values() for source in each]:
            why = f"no {kind.__name__} that changes has another name in a container"
            reader.guards.require_answer(_are_not_in, SURVEY, everything, gives=True, why=why)


def _are_not_in(found: Census, objects: Sequence[object]) -> bool:
    return found.rows.keys().isdisjoint(map(id, objects))


def _guard_arrays(heap: Heap, found: Census) -> None:
    reader, pools = heap.reader, tuple(x.name for x in changed_pools(heap) if x.name.is_array)
    if not any(pool.name.is_array for pool in outer_pools(heap)):
        return
    if reader.tensors.lift:
        _refuse(heap, "its arrays may have gradients")
    inputs = [x for x in reader.arrays.values() if x.source and x.held.type.kind is Kind.ARRAY]
    sides = [x for x in inputs if x.buffer is not None], [x for x in inputs if x.buffer is None]
    if pools or sides[0]:
        if not _are_apart(found, pools, *([each.real for each in side] for side in sides)):
            _refuse(heap, "an array in it is written, and overlaps another or is read-only")
        sources = ([each.source for each in side if each.source] for side in sides)
        written, others = sources
        arguments = SURVEY, reader.fixed(pools, ""), written, others
        why = "no written array in a container overlaps another"
        reader.guards.require_answer(_are_apart, *arguments, gives=True, why=why)


def _are_apart(
    found: Census, pools: Sequence[PoolName], written: Sequence[Any], others: Sequence[Any]
) -> bool:
    """Return whether each written array, in these pools or not, is writable and overlaps none."""
    own = [array for pool in pools for array in found.members[pool]]
    rest = [
        x
        for pool, some in found.members.items()
        if pool.is_array and pool not in pools
        for x in some
    ]
    written = [getattr(each, "_data", each) for each in written]
    others = [getattr(each, "_data", each) for each in others]
    if not all(array.flags.writeable for array in own):
        return False
    return _are_clear_of(own, [*rest, *written, *others], True) and _are_clear_of(
        written, rest, False
    )


def _are_clear_of(arrays: list[Any], others: list[Any], each_other: bool) -> bool:
    everything = arrays + others
    if all(array.base is None for array in everything):
        return set(map(id, arrays)).isdisjoint(map(id, others))
    ends = [0, 0]  # how far the arrays so far reach, on either side
    spans = ((*byte_bounds(x), place < len(arrays)) for place, x in enumerate(everything) if x.size)
    for low, high, is_own in sorted(spans):
        if low < ends[not is_own] or (each_other and is_own and low < ends[True]):
            return False
        ends[is_own] = max(ends[is_own], high)
    return True


def _guard_solitude(heap: Heap) -> None:
    """Guard that no other thread could use a container whose items are taken out or move."""
    if any(map(_has_shifts, changed_pools(heap))):
        heap.pooling.is_solitude_asked = True
        if has_other_threads():
            _refuse(heap, "another thread may use it while items are taken out")
    if heap.pooling.is_solitude_asked:
        why = f"there is {'a' if has_other_threads() else 'no'} second thread"
        heap.reader.guards.require_answer(has_other_threads, gives=has_other_threads(), why=why)


def _has_shifts(pool: Pool) -> bool:
    if issubclass(kind := pool.name.kind, Restated):
        column = pool.columns.get(kind.shifts_with)
        return column is not None and column.is_written
    owner = pool.name.place[0] if isinstance(pool.name.place, tuple) else None
    return pool.has_shifts and not issubclass(getattr(owner, "kind", object), Restated)


def _take_in(heap: Heap, found: Census, pools: list[Pool]) -> None:
    """Emit, at the graph's start, the copying of the census's arrays into the buffers."""
    builder, reader, guards = heap.reader.builder, heap.reader, heap.reader.guards
    names, entrance = found.plan.inputs, Graph("entrance")
    inputs = guards.call(_inputs, SURVEY, label="")

    @functools.cache
    def take(name: Hashable, type_: Type) -> Any:
        names.append(name)
        source = guards.child(inputs, f"[{len(names) - 1}]", label_of(name))
        return reader.add_input(type_, source).held

    def count(name: Hashable) -> Dim:
        symbol = builder.input_symbol(int(found.input(name)), minimum=0)
        take(name, Type(INT, (), Kind.PYTHON, symbol))
        return symbol

    with builder.inside(entrance):
        for pool in pools:
            for table, name, contents in _tables_of(pool):
                table.extend(length := count(name))
                for key, buffer in contents:
                    write_cells(buffer, 0, take(key, Type(buffer.dtype, (length,))))
            buffers.store(buffers.write, pool.outside, buffers.read(pool.table.used))
    made = outer_allocations(heap)
    rest = [node for node in builder.root.nodes if node not in made]
    builder.root.nodes[:] = [*made, *entrance.nodes, *rest]


def _tables_of(pool: Pool) -> Iterator[tuple[Table, Hashable, list[tuple[Hashable, Any]]]]:
    """Yield each table with the census's name for its length, and those for its buffers."""
    name, contents = pool.name, list[tuple[Hashable, Any]]()
    for column in (part for each in pool.columns.values() for part in each.with_parts()):
        contents += [
            ((column.name, store.dtype), x) for store, x in column.stores.items() if not store.shape
        ]
        contents += [((column.name, TAGS), column.tags)] * (column.tags is not None)
    contents += [((name, ITEMS), pool.runs.buffers[0])] if name.is_array else []
    if pool.header:
        yield pool.table, (name, "count"), [((name, n), x) for n, x in enumerate(pool.header)]
    yield pool.runs, (name, "runs" if pool.header or name.is_single else "count"), contents


def _inputs(found: Census) -> list[object]:
    return [*map(found.input, found.plan.inputs)]
