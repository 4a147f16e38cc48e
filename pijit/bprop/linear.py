"""Multiplies the Jacobian of some nodes by one vector or by many, from either side."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from pijit._support.errors import GradientError, Unsupported
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values
from pijit.bprop.lanes import lane_of, spread
from pijit.bprop.reverse import backpropagate
from pijit.bprop.sides import take_sides
from pijit.bprop.tangents import has_control, needed_values, push_forward
from pijit.ir.analysis import all_nodes, brought_forward, messages
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, can_repeat, emit_copies
from pijit.ir.graph import Effect, Node, Value
from pijit.ir.sizes import Dim, Size, ceil_divide
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.control import in_a_loop
from pijit.ops.primitives.pass_through import custom_vjp
from pijit.ops.primitives.runtime import size_value
from pijit.ops.primitives.spectra import SPECTRA

NO_FORWARD_MODE = (
    "a function that has a custom_vjp cannot be differentiated in forward mode; "
    "use grad or vjp, or give it a custom_jvp instead, which serves both modes"
)
VECTOR, FEWEST_LANES, MOST_LANES = 4, 8, 512
MOST_IN_LANES = 2**16  # elements of one value in all lanes, if there are more than the fewest
UNKNOWN_SIZE = 1000  # of a list, or of an array whose shape the data decide

Seeds = Sequence[Value | None]
Sweep = Callable[[Seeds], list[Value]]


class Linear:
    """A `Linear` multiplies vectors by the Jacobian of some nodes with respect to `sources`."""

    def __init__(self, nodes: Sequence[Node], sources: Sequence[Value], depth: int) -> None:
        """Prepare to differentiate `nodes`. The derivatives can be taken `depth` more times."""
        self._nodes, self._sources, self._home = nodes, sources, current().graph
        self._depth = depth

    def _here(
        self, results: Sequence[Value], seeds: Seeds = ()
    ) -> tuple[Sequence[Node], list[Value]]:
        """Return the nodes and their `results`, copied unless their loops can be changed here.

        The `seeds` must then come before them.
        """
        nodes, given = self._nodes, [seed for seed in seeds if seed is not None]
        if not has_control(nodes):
            return nodes, list(results)
        if current().graph is self._home:
            first = next(node for node in nodes if node.primitive is not control.stack)
            if brought_forward(self._home, given, first):
                return nodes, list(results)
        if not self._can_repeat():
            raise Unsupported("merge", "a function with loops and effects is pulled back in a loop")
        take_sides(nodes, active_values(nodes, self._sources))  # copies count as backward nodes
        copies: Copies = {}
        return emit_copies(nodes, copies), [copies.get(value, value) for value in results]

    def _can_repeat(self) -> bool:
        nodes = self._nodes
        return can_repeat(nodes) and not (recompute.outer_buffers(nodes) or messages(nodes))

    def pull(self, results: Sequence[Value], cotangents: Seeds) -> list[Value]:
        nodes, results = self._here(results)
        seeds = [(x, dx) for x, dx in zip(results, cotangents, strict=True) if dx is not None]
        return _with_zeros(backpropagate(nodes, seeds, self._sources, self._depth), self._sources)

    def _has_forward_mode(self, results: Sequence[Value], sources: Sequence[Value]) -> bool:
        """Return whether no `custom_vjp` lies between these sources and the results."""
        past = _past_custom_rules(self._nodes, sources)
        return not past or active_values(self._nodes, past).isdisjoint(results)

    def push(self, results: Sequence[Value], tangents: Seeds) -> list[Value]:
        seeds = {x: dx for x, dx in zip(self._sources, tangents, strict=True) if dx is not None}
        if not self._has_forward_mode(results, [*seeds]):
            raise GradientError(NO_FORWARD_MODE)
        nodes, results = self._here(results, tangents)
        return push_forward(nodes, seeds, results, self._depth)

    def jacobian(self, results: Sequence[Value]) -> list[list[Value]]:
        """Return the Jacobian of each result in each source, by its fewer rows or columns."""
        sources = self._sources
        rows, columns = (sum(v.type.size for v in each) for each in (results, sources))
        is_real = not any(source.type.is_complex for source in sources)
        is_tall = (current().hint(rows - columns + 1) or 0) > 0
        is_tall &= not messages(self._nodes)  # a column would move all ranks' inputs at once
        lanes = self._most_lanes(results)
        if is_tall and is_real and self._has_forward_mode(results, sources):
            found = _in_lanes(partial(self.push, results), sources, results, lanes)
            pairs = (zip(_blocks(each, sources), sources, strict=True) for each in found)
            return [[el.cast(block, source.dtype) for block, source in row] for row in pairs]
        found = _in_lanes(partial(self.pull, results), results, sources, lanes)
        by_source = [_blocks(each, results) for each in found]
        return [
            [move.rotated(blocks[n], x.ndim) for blocks, x in zip(by_source, sources, strict=True)]
            for n in range(len(results))
        ]

    def _most_lanes(self, results: Sequence[Value]) -> int:
        """Return how many seeds one sweep should carry, which its memory and caches limit."""
        nodes = self._nodes
        active = active_values(nodes, self._sources) & needed_values(nodes, results)
        live = [x for x in all_nodes(nodes) if not active.isdisjoint((*x.inputs, *x.outputs))]
        is_single = any(x.function or x.primitive in (*SPECTRA, custom_vjp) for x in live)
        is_single |= any(node.primitive is buffers.strided for node in current().root.nodes)
        if is_single or messages(nodes):
            return 1
        if has_control(nodes) and not self._can_repeat():
            return MOST_LANES
        if any(map(control.is_stack, active)):  # a tape, of which each lane needs its own
            return FEWEST_LANES
        sizes = (None if buffers.is_growing(x) else current().hint(x.type.size) for x in active)
        largest = max(UNKNOWN_SIZE if size is None else size for size in [1, *sizes])
        lanes = MOST_IN_LANES // largest // FEWEST_LANES * FEWEST_LANES
        return min(max(lanes, FEWEST_LANES), MOST_LANES)


def _in_lanes(
    sweep: Sweep, seeded: Sequence[Value], targets: Sequence[Value], most: int
) -> list[Value]:
    """Return what `targets` get from each element of the `seeded` values, along a last axis."""
    count = sum(value.type.size for value in seeded)
    # One sweep with twice the lanes is cheaper than two whose results are put together.
    if most > 1 and current().decide(2 * most, ">=", count) and current().decide(count, ">=", 1):
        is_padded = isinstance(count, int) and count > VECTOR and has_control(current().graph.nodes)
        found = _swept(
            sweep, seeded, 0, ceil_divide(count, VECTOR) * VECTOR if is_padded else count
        )
        return [move.along(x, x.ndim - 1, 0, count) for x in found]
    trips = ceil_divide(count, most)
    shapes = ((each.dtype, (trips * most, *each.shape)) for each in targets)
    tables = [buffers.allocate(move.filled(0, *each)) for each in shapes]

    def trip(index: Size) -> None:
        for table, x in zip(tables, _swept(sweep, seeded, index * most, most), strict=True):
            rows = buffers.some_rows(table, index * most, most)
            buffers.store(buffers.write, rows, move.rotated(x, x.ndim - 1))

    in_a_loop(trips, trip)
    return [move.rotated(move.along(buffers.read(x), 0, 0, count), 1) for x in tables]


def _swept(sweep: Sweep, seeded: Sequence[Value], first: Dim, lanes: Dim) -> list[Value]:
    """Sweep once, with the unit vectors of some elements, which are numbered through `seeded`."""
    numbers, seeds = move.iota(length=lanes) + size_value(first), {}
    for value, offset in zip(seeded, _offsets(seeded), strict=True):
        own = move.reshaped(move.iota(length=value.type.size), (*value.shape, 1))
        units = el.cast(el.equal(own + size_value(offset), numbers), value.dtype)
        seeds[el.identity(lane_of(units, 0), distinct=True)] = units
    found = sweep([*seeds])
    if lanes == 1:
        return [move.reshaped(x, (*x.shape, 1)) for x in found]
    return spread(seeds, lanes, found)


def _offsets(values: Sequence[Value]) -> list[Dim]:
    return [0, *itertools.accumulate(value.type.size for value in values[:-1])]


def _blocks(x: Value, values: Sequence[Value]) -> list[Value]:
    """Cut the last axis of `x` into a part for each value, and give each part that one's shape."""
    pairs = zip(_offsets(values), values, strict=True)
    parts = ((move.along(x, x.ndim - 1, at, value.type.size), value) for at, value in pairs)
    return [move.reshaped(part, (*x.shape[:-1], *value.shape)) for part, value in parts]


def _past_custom_rules(nodes: Sequence[Node], sources: Sequence[Value]) -> list[Value]:
    """Return the results of each `custom_vjp` that depends on `sources`, even within a call."""
    active, found = active_values(nodes, sources), list[Value]()
    for node in all_nodes(nodes):
        if node.primitive is custom_vjp and not active.isdisjoint(node.inputs[len(node.outputs) :]):
            found += node.outputs
        elif node.function and not active.isdisjoint(node.inputs):
            count, own = node.attributes["count"], node.function.inputs
            outer = (x for x, operand in zip(own, node.inputs, strict=False) if operand in active)
            if _past_custom_rules(node.function.nodes, [*own[:count], *outer]):
                found += [*node.outputs, *node.buffers(Effect.WRITE)]
    return found


def _with_zeros(found: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    pairs = zip(found, like, strict=True)
    return [move.filled(0, x.dtype, x.shape) if value is None else value for value, x in pairs]
