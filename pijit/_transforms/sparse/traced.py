"""Adds a sparse Jacobian to the graph that is being traced.

The graph hands the facts of `bprop/labels.py` to a `Planner`, in a host call. The plan's colours
then become seeds, and its positions pick the entries from their products.
"""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit._support import settings
from pijit._support.errors import Unsupported
from pijit._transforms.sparse import patterns
from pijit._transforms.sparse.plans import Plan, has_forward_mode
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values
from pijit.bprop.labels import labelling
from pijit.bprop.linear import Linear
from pijit.bprop.sides import take_sides
from pijit.bprop.tangents import has_control
from pijit.executor.backends.numpy.code import NumpyCode
from pijit.executor.run.program import Context, NotCompiled, Program, Results
from pijit.ir.analysis import messages
from pijit.ir.builder import current
from pijit.ir.cloning import can_repeat, emit_copies
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import INT, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.control import in_a_loop
from pijit.ops.primitives.runtime import as_size
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.storage import Storage
from pijit.tracer.models import hosts
from pijit.tracer.models.gradients import Opened, TracedSweep
from pijit.tracer.models.registry import dotted_name
from pijit.tracer.state.pools import read_cells
from pijit.tracer.state.values import Array, Replay, Thing, Unopened

MOST_PLANS = 4  # that one graph keeps, for the latest facts
PATIENCE = 0.1  # seconds that the labels' loops may take on NumPy, in all calls
INDEX = np.dtype(np.int32)

hosts.register(dotted_name(Plan), "counts colours_of positions_in places_in", hosts.call)


class Planner:
    """A planner gives the plan for the facts of a call. It works only when they are new."""

    __name__ = "sparsity"

    def __init__(self, graph: Graph, backend: str | None, sources: int) -> None:
        self._numpy, self._program = NumpyCode(graph), Program(graph, Context("c", wait=True))
        self._patience = math.inf if settings.choose_backend(backend) == "numpy" else PATIENCE
        self._sources, self.can_push = sources, True
        self._known: list[tuple[Sequence[Any], Plan]] = []
        self._latest: tuple[Sequence[Any], Plan] | None = None  # by its links

    def __call__(self, *facts: Any) -> Plan:
        for known, plan in self._known:
            if _are_equal(known, facts):
                return plan
        plan = self._planned(facts)
        self._known = [(facts, plan), *self._known[: MOST_PLANS - 1]]
        return plan

    def _planned(self, facts: Sequence[Any]) -> Plan:
        found = self._labelled(facts[self._sources :])
        links = *facts[: self._sources], *found[1:]
        latest = self._latest
        if latest is None or not _are_equal(latest[0], links):
            users, used, *results = found[1:]
            widths, labels = facts[: self._sources], np.concatenate(results, axis=None)
            pattern = patterns.from_links(users, used, labels, sum(widths))
            latest = links, Plan(pattern, [*map(np.size, results)], widths, self.can_push)
        self._latest = latest
        return latest[1]

    def _labelled(self, facts: Sequence[Any]) -> Results:
        """Run the graph on NumPy, or compile it once its loops have taken too long there."""
        deadline = time.monotonic() + self._patience

        def poll(can_halt: bool) -> None:
            if time.monotonic() > deadline:
                raise NotCompiled("the labels take too long on NumPy")

        found = None
        with contextlib.suppress(NotCompiled):
            found = self._numpy.run(tuple(facts), {}, poll=poll)
        self._patience = deadline - time.monotonic()
        found = found or self._program.run(*facts)
        assert found is not None
        return found


def _are_equal(these: Sequence[Any], those: Sequence[Any]) -> bool:
    """Compare bits, since a zero's sign may decide a branch."""
    pairs = (map(np.asarray, pair) for pair in zip(these, those, strict=True))
    return all(
        np.array_equal(x, y)
        if x.dtype.kind in "biu"
        else (x.shape, x.tobytes()) == (y.shape, y.tobytes())
        for x, y in pairs
    )


def blocks(sweep: TracedSweep, things: Sequence[object], backend: str | None) -> list[Unopened]:
    """Return a matrix for each result and source."""
    tracer, nodes, sources, results, _ = call = sweep.opened(things)
    if messages(nodes):
        raise Unsupported("call-form", "a sparse Jacobian needs one process")
    contents = _first_contents(tracer.heap, nodes)
    graph, facts = labelling(nodes, sources, results, contents)
    planner = Planner(graph, backend, len(sources))
    given = (*(each.type.size for each in sources), *map(Array, facts))
    plan = hosts.call(tracer, planner, given, {}, gives=Plan)
    ask = functools.partial(_asked, tracer, plan)
    counts = ask(Plan.counts, (2 + len(results) * len(sources),))
    pushes, pulls, *entries = (
        as_size(move.reshaped(move.along(counts, 0, k, 1), ()), minimum=0)
        for k in range(2 + len(results) * len(sources))
    )
    height, width = (sum(each.type.size for each in side) for side in (results, sources))
    dtype = np.result_type(*(each.dtype for each in (*results, *sources)))
    table = buffers.allocate(move.filled(0, dtype, (pushes * height + pulls * width,)))
    part, colours = buffers.some_rows(table, 0, pushes * height), ask(Plan.colours_of, (width,), 0)
    push = functools.partial(_product, Linear.push, call, contents)
    planner.can_push = has_forward_mode(lambda: _fill(part, pushes, colours, sources, push))
    part = buffers.some_rows(table, pushes * height, pulls * width)
    pull = functools.partial(_product, Linear.pull, call, contents)
    _fill(part, pulls, ask(Plan.colours_of, (height,), 1), results, pull)
    matrices, products, kind = [], buffers.read(table), patterns.scipy_sparse().csr_array
    for number, (result, source) in enumerate(itertools.product(results, sources)):
        found = move.gather(products, ask(Plan.positions_in, (entries[number],), number))
        data, shape = sweep.release(Array(el.cast(found, source.dtype))), (result, source)
        places = functools.partial(_places, tracer, plan, number, data, shape)
        replay = Replay(Plan.matrix, (plan, number, data), {})
        matrices.append(Unopened(kind, replay, data, places, current().graph))
    return matrices


def _asked(
    tracer: Tracer, plan: Thing, method: Callable[..., Any], shape: tuple[Dim, ...], *args: int
) -> Value:
    found = hosts.call(tracer, method, (plan, *args), {}, gives=Type(INDEX, shape))
    assert isinstance(found, Array)
    return el.cast(found.held, INT)


def _places(
    tracer: Tracer, plan: Thing, number: int, data: Array, sides: tuple[Value, Value]
) -> tuple[Value, Value, tuple[Dim, Dim]]:
    both = _asked(tracer, plan, Plan.places_in, (2, *data.held.shape), number)
    rows, columns = (move.reshaped(move.along(both, 0, k, 1), data.held.shape) for k in (0, 1))
    return rows, columns, (sides[0].type.size, sides[1].type.size)


def _fill(
    table: Value,
    count: Dim,
    colours: Value,
    seeded: Sequence[Value],
    multiply: Callable[[list[Value]], list[Value]],
) -> None:
    """Emit a product for each colour, and write them one after another into the table."""

    def trip(colour: Size) -> None:
        parts = _parted(el.equal(colours, colour), 0, seeded)
        found = multiply([el.cast(x, like.dtype) for x, like in zip(parts, seeded, strict=True)])
        places = _parted(table, colour * sum(each.type.size for each in found), found)
        for place, each in zip(places, found, strict=True):
            buffers.store(buffers.write, place, el.cast(each, table.dtype))

    in_a_loop(count, trip)


def _parted(vector: Value, start: Dim, like: Sequence[Value]) -> Iterator[Value]:
    for value in like:
        yield move.reshaped(move.along(vector, 0, start, value.type.size), value.shape)
        start += value.type.size


def _product(
    multiply: Callable[[Linear, Sequence[Value], list[Value]], list[Value]],
    call: Opened,
    contents: dict[Value, Value],
    seeds: list[Value],
) -> list[Value]:
    """Emit a push or a pull. Loops must run again for it, on buffers of their own."""
    _, nodes, sources, results, depth = call
    if has_control(nodes):
        if not can_repeat(nodes):
            raise Unsupported("merge", "a function with loops and draws has a sparse Jacobian")
        take_sides(nodes, active_values(nodes, sources))  # copies count as backward nodes
        copies = recompute.refilled(nodes, contents)
        nodes = emit_copies((x for x in nodes if contents.keys().isdisjoint(x.outputs)), copies)
        results = [copies.get(value, value) for value in results]
    return multiply(Linear(nodes, sources, depth), results, seeds)


def _first_contents(heap: Storage, nodes: Sequence[Node]) -> dict[Value, Value]:
    """Read the earlier buffers as they are before the nodes run.

    Those of the heap count as earlier, since outside objects come into them at the graph's start.
    """
    builder, contents = current(), dict[Value, Value]()
    graph = builder.graph.nodes

    @contextlib.contextmanager
    def after(buffer: Value) -> Iterator[None]:
        with builder.inside(reads := Graph("reads")):
            yield
        maker = builder.producers.get(buffer)
        place = max(graph.index(nodes[0]), graph.index(maker) + 1 if maker in graph else 0)
        graph[place:place] = reads.nodes

    for pool in heap.pools.values() if nodes else ():
        with after(pool.outside):
            contents[pool.outside] = buffers.read(pool.outside)
            for table in dict.fromkeys([pool.table, pool.runs]):
                contents[table.used], length = buffers.read(table.used), table.length()
                plain = (x for x in table.buffers if None not in map(builder.hint, x.shape))
                contents |= {x: read_cells(x, 0, length) for x in plain}
    for buffer in map(buffers.base_of, recompute.outer_buffers(nodes)):
        if buffer not in contents:
            if buffers.is_growing(buffer) or control.is_stack(buffer):
                raise Unsupported("list", "a sparse Jacobian uses an earlier list or tape")
            with after(buffer):
                contents[buffer] = buffers.read(buffer)
    return contents
