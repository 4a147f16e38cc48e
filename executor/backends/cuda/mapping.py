"""Decides which GPU thread runs which iterations of a loop nest.

Parallel loops are flattened into *items*, in the order of memory. A *team* of neighbouring threads
does one item, and its lanes share the item's inner nests. If items are few, each inner nest is
also cut into *chunks* for several teams. A total gathers in a register for as long as it can, and
is then added by one lane, atomically if others may meet it there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pijit.executor.backends.cuda.placement import Placement, bound_in
from pijit.executor.backends.cuda.shaping import (
    around,
    band_of,
    is_free,
    is_sweep,
    reduced_by,
    trips,
)
from pijit.executor.nests.dependence import carried
from pijit.executor.nests.edits import of_kind, rewrite_elements
from pijit.executor.nests.ir import (
    Buffer,
    Check,
    Element,
    Loop,
    Repeat,
    Role,
    Statement,
    Store,
    statements,
)
from pijit.ir.sizes import (
    Dim,
    Symbol,
    ceil_divide,
    larger,
    product,
    smaller,
    symbols_in,
    upper_bound,
)

WARP, BLOCK, MOST_BLOCKS = 32, 256, 2048
LONG_ROW, FEW_ROWS = 4096, 1024
MOST_CHUNKS, SHORTEST_CHUNK = 4096, 16  # the latter in points for each lane
SHARED_MEMORY = 32_768  # bytes in a block

TEAM = Symbol("team")


class Sweep(NamedTuple):
    """A sweep is an inner loop nest that a team of threads shares, with the `totals` it sums."""

    loops: list[Loop]
    private: list[Buffer]
    body: list[Statement]
    totals: list[Store]


@dataclass
class Launch:
    loops: list[Loop]  # over the items; with none, it is one thread
    private: list[Buffer]  # to an item
    steps: list[Sweep | Statement]
    team: int = 1
    chunks: Dim = 1
    totals: list[Store] = field(default_factory=list)  # after the last item of a block
    atomic: set[Store] = field(default_factory=set)
    in_shared_memory: list[Buffer] = field(default_factory=list)  # also private to an item
    scratch: list[Buffer] = field(default_factory=list)  # with a slice for each team

    @property
    def items(self) -> Dim:
        return product(loop.extent for loop in self.loops)

    @property
    def threads(self) -> int:
        return BLOCK if self.loops else 1

    @property
    def blocks(self) -> Dim:
        return smaller(ceil_divide(self.items * self.chunks * self.team, BLOCK), MOST_BLOCKS)


def map_repeat(repeat: Repeat, placement: Placement) -> Launch:
    """Give each trip of one of the user's loops a thread of its own."""
    chain = placement.chain_from(repeat)
    loops = [Loop(each.index, larger(each.value.of, 0), []) for each in chain]
    body = [each for loop in chain for each in loop.bodies[0] if each not in chain]
    shared = {buffer for each in chain for buffer in placement.independent[each].totals}
    launch = Launch(loops, placement.independent[repeat].scratch, list(body))
    _gather_by_block(launch, body, shared)
    launch.atomic.update(_updates(body, shared))
    return launch


def map_nest(nest: Loop, placement: Placement) -> Launch:
    band = band_of(nest)
    body, private = band[-1].body, band[-1].private
    outer = _item_loops(band)
    inner = [loop for loop in band if loop not in outer]
    if not outer:
        return Launch([], [], [nest])
    anywhere = _carried_by(band)
    if inner:
        body, private = [around(inner, body, private)], []
    items = band_of(around(outer, body, private))[: len(outer)]
    between_items = anywhere & _carried_by(items)
    launch = Launch(outer, private, list(body))
    if is_sweep(nest) and inner:
        launch.team = _team_for(trips(inner), trips(outer)) if band[-1] in inner else 1
        launch.chunks = _chunks(launch, product(loop.extent for loop in inner))
        between_items = between_items if launch.chunks == 1 else anywhere
    sweeps = {each: band_of(each) for each in body if is_sweep(each)}
    if not inner and sweeps and all(isinstance(s, Store) or s in sweeps for s in body):
        launch.team = _team_for(max(map(trips, sweeps.values())), trips(outer))
    if inner and not is_sweep(nest):
        sweeps = {}
    between_lanes = {each: _carried_by(loops) for each, loops in sweeps.items()}
    _gather_by_block(launch, body, between_items)
    launch.steps = [
        _sweep(launch, sweeps[each], between_lanes[each]) if each in sweeps else each
        for each in body
    ]
    flushes = [total for sweep in of_kind(Sweep, launch.steps) for total in sweep.totals]
    launch.atomic.update(_updates([*body, *flushes], between_items))
    _house_private_arrays(launch, [*body, *flushes], placement)
    return launch


def _carried_by(loops: list[Loop]) -> set[Buffer]:
    return {buffer for loop in loops for buffer in carried(loop)}


def _item_loops(band: list[Loop]) -> list[Loop]:
    body = band[-1].body
    if not all(map(is_free, band)):
        return [loop for loop in band if _is_free_outermost(loop, band)]
    stores = of_kind(Store, body)
    ways = [reduced_by(store, band) for store in stores if len(stores) == len(body)]
    ways = [way for way in ways if 0 < len(way) < len(band)]
    # Along the innermost loop, neighbouring threads would meet in the same element.
    chief = max(ways, key=lambda way: (band[-1] in way, trips(way)), default=[])
    return [loop for loop in band if loop not in chief]


def _is_free_outermost(loop: Loop, band: list[Loop]) -> bool:
    order = [loop, *(each for each in band if each is not loop)]
    return is_free(around(order, band[-1].body, band[-1].private))


def _team_for(points: int, items: int) -> int:
    if points >= LONG_ROW or (points >= 2 * BLOCK and items < FEW_ROWS):
        return BLOCK
    return min(1 << max((points - 1).bit_length() - 1, 0), WARP)


def _chunks(launch: Launch, points: Dim) -> Dim:
    room = MOST_BLOCKS * BLOCK // launch.team // larger(launch.items, 1)
    return larger(smaller(smaller(room, points // (launch.team * SHORTEST_CHUNK)), MOST_CHUNKS), 1)


def _updates(body: list[Statement], buffers: set[Buffer]) -> list[Store]:
    stores = of_kind(Store, statements(body))
    return [store for store in stores if store.combine and store.target.buffer in buffers]


def _gathered(body: list[Statement], buffers: set[Buffer], varying: set[Symbol]) -> list[Store]:
    """Make `total[k] += x` with a fixed k add into a register; return the stores that flush it."""
    totals: dict[tuple[Buffer, Dim], Store] = {}
    for store in _updates(body, buffers):
        target = store.target
        if not target.indirect and varying.isdisjoint(symbols_in(target.offset)):
            fresh = replace(store, value=Element(Buffer(target.dtype, 1, Role.REGISTER)))
            total = totals.setdefault((target.buffer, target.offset), fresh)
            assert isinstance(total.value, Element)
            store.target = total.value
    return list(totals.values())


def _gather_by_block(launch: Launch, body: list[Statement], shared: set[Buffer]) -> None:
    """Make each CUDA block sum its part of the `shared` totals, and add that atomically once.

    An array element is left out if a check, a branch or a loop may be what keeps its index valid.
    """
    varying = {loop.variable for loop in launch.loops} | bound_in(body)
    is_guarded = any(isinstance(each, Check) for each in statements(body))
    certain = [each for each in body if isinstance(each, Store | Loop) and not is_guarded]
    launch.totals = _gathered([*certain], shared, varying)
    launch.totals += _gathered(body, {buffer for buffer in shared if buffer.size == 1}, varying)
    launch.atomic.update(launch.totals)


def _sweep(launch: Launch, loops: Sequence[Loop], between_lanes: set[Buffer]) -> Sweep:
    body = loops[-1].body
    totals = _gathered(body, between_lanes, {loop.variable for loop in loops})
    launch.atomic.update(_updates(body, between_lanes) if launch.team > 1 else ())
    return Sweep(list(loops), loops[-1].private, body, totals)


def _house_private_arrays(launch: Launch, body: list[Statement], placement: Placement) -> None:
    """Put each private array of a launch in thread-local, shared or else global memory."""
    teams, room = BLOCK // launch.team, float(SHARED_MEMORY)
    kept = []
    for buffer in launch.private:
        size = upper_bound(buffer.size, placement.largest) * buffer.dtype.itemsize * teams
        if buffer.role is Role.REGISTER or (launch.team == 1 and placement.fits_a_thread(buffer)):
            kept.append(buffer)
        elif launch.team > 1 and size <= room:
            launch.in_shared_memory.append(buffer)
            room -= size
        else:
            launch.scratch.append(buffer)

    def in_its_slice(element: Element) -> Element:
        return replace(element, offset=element.offset + TEAM.size * element.buffer.size)

    rewrite_elements(body, launch.scratch, in_its_slice)
    launch.private = kept
    for buffer in launch.scratch:
        buffer.size *= smaller(launch.items, MOST_BLOCKS * teams)
