"""This decides whether a loop is traced trip by trip, and takes that back if it proves heavy."""

import gc
import math
import operator
from typing import Any, NamedTuple

from pijit._support.errors import Unsupported
from pijit.ir.analysis import all_nodes, repeats
from pijit.ir.graph import Graph
from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.tracing import MOST_STEPS
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.iterators import LONGEST_UNROLLED, Counted
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Symbolic, Thing

ALWAYS_UNROLLED = 4  # trips
# An unrolled loop beyond any of these stays a loop if it can:
HEAVY = 3000  # instructions
MOST_HEAP_USES = 60  # loads and stores of items and fields, which never fuse
MOST_NESTED = 12  # trips, if each may leave the loop, so that the next lies in a branch
MOST_MOVED = 12  # items that it collects, if they are then moved into the heap
# Instructions. A loop that would pass the first is better left to CPython than unrolled.
LARGEST_UNROLLING, ENOUGH_TO_JUDGE = 50_000, 2000
LARGEST_USE_OF_THE_HEAP = 1500  # likewise, in loads and stores
_OVER_STRINGS = {type(iter("a")), type(iter("é"))}


class _Progress(NamedTuple):
    trips: int
    region: Graph  # that the loop began in
    steps_before: int
    heap_uses_before: int
    nodes_before: int  # in that region


class Unroller:
    """An unroller watches the loops of one frame."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._tracer, self._flow = frame, frame.tracer, frame.flow
        self._progress: dict[Block, _Progress] = {}

    def stays_a_loop(self, header: Block, iterator: Thing) -> bool:
        """Return whether the rest of a loop is traced as a region. It is asked before each trip."""
        tracer, strategy = self._tracer, self._tracer.strategy
        if header in strategy.broken_loops:  # its first iteration leads to the break
            return False
        so_far = self._progress.get(header)
        if so_far is None or self._frame.block is not self._flow.latches[header]:
            region = tracer.builder.graph
            so_far = _Progress(0, region, tracer.steps, tracer.heap.uses, len(region.nodes))
        self._progress[header] = so_far._replace(trips=so_far.trips + 1)
        collects = header in self._flow.collecting and not self._frame.consume
        if header in strategy.rolled and collects:
            strategy.hopeful.add(Cure.KEEP_LISTS)
        is_heavy = so_far.trips == 1 and self._is_heavy(so_far, iterator)
        if is_heavy and (keys := self._keys_to_roll(header, iterator)):
            strategy.rolled |= keys
            raise TryAgain
        if so_far.trips == MOST_MOVED and collects:
            self._note_collected(self._keys_to_roll(header, iterator))
        collects &= header not in strategy.rolled or tracer.heap.keeps_lists
        prefers_trips = collects or strategy.must_unroll(header)
        if iterator is None:
            is_short = so_far.trips < LONGEST_UNROLLED and so_far.region is tracer.builder.graph
            return not (prefers_trips and is_short)
        if not isinstance(iterator, Counted) or not iterator.is_new:
            self._limit(header, so_far, iterator)
            return False
        if header in strategy.unrolled and iterator.can_be_listed():
            return False
        length = tracer.builder.hint(iterator.length) if prefers_trips else iterator.length
        longest = 1 if header in strategy.rolled else ALWAYS_UNROLLED
        longest = LONGEST_UNROLLED if prefers_trips else longest
        return not isinstance(length, int) or length > longest

    def _keys_to_roll(self, header: Block, iterator: Thing) -> set[Any]:
        """Return what the strategy must note to keep a loop one, or nothing if it cannot."""
        tracer, strategy = self._tracer, self._tracer.strategy
        is_counted = isinstance(iterator, Counted) and header not in self._flow.yielding
        key = header if is_counted else tracer.rollable.get(id(iterator), (None,))[0]
        is_settled = key in strategy.rolled or strategy.must_unroll(header)
        return set() if key is None or is_settled or tracer.heap.keeps_lists else {key, header}

    def _is_heavy(self, so_far: _Progress, iterator: Thing) -> bool:
        """Judge a loop by its first trip."""
        tracer = self._tracer
        if id(iterator) in tracer.rollable:
            trips = tracer.rollable[id(iterator)][2]
        else:
            trips = 1 + (operator.length_hint(iterator) if isinstance(iterator, Counted) else 0)
        steps, uses = tracer.steps - so_far.steps_before, tracer.heap.uses - so_far.heap_uses_before
        if trips > MOST_NESTED and tracer.builder.graph is not so_far.region:
            return True
        # Short loops around a graph's loop would multiply it, and gain nothing by being unrolled.
        nodes = all_nodes(so_far.region.nodes[so_far.nodes_before :])
        is_long = trips * steps > HEAVY and (
            trips > ALWAYS_UNROLLED or (trips > 1 and any(map(repeats, nodes)))
        )
        return is_long or (trips - 1) * uses > MOST_HEAP_USES

    def _note_collected(self, keys: set[Any]) -> None:
        for thing in (*self._frame.stack, *self._frame.variables.values()) if keys else ():
            if type(thing) is list and len(thing) == MOST_MOVED:
                self._tracer.heap.collected[id(thing)] = thing, keys

    def _limit(self, header: Block, so_far: _Progress, iterator: Thing) -> None:
        """Give up as soon as the trips so far show that all of them would take too long."""
        tracer = self._tracer
        spent, uses = tracer.steps - so_far.steps_before, tracer.heap.uses - so_far.heap_uses_before
        most = LARGEST_UNROLLING if header in tracer.strategy.unrolled else MOST_STEPS
        if spent > ENOUGH_TO_JUDGE and (letters := _letters_left(iterator)):
            around = (each for each in self._frame.stack if each is not iterator)
            growth = (1 + letters / so_far.trips) * math.prod(1 + _letters_left(x) for x in around)
            if spent * growth > most or uses * growth > LARGEST_USE_OF_THE_HEAP:
                raise Unsupported("long-loop", "a loop over a string is too long to unroll")
        if uses > LARGEST_USE_OF_THE_HEAP:
            raise Unsupported("long-loop", "a loop over many objects cannot stay a loop")
        can_judge = spent > ENOUGH_TO_JUDGE and not isinstance(iterator, Symbolic)
        if can_judge and spent + spent / so_far.trips * operator.length_hint(iterator) > most:
            raise Unsupported("too-large", f"a loop unrolls to over {most} instructions")


def _letters_left(iterator: object) -> int:
    """Return how many trips are left of a loop over strings, or 0 for any other loop."""
    if type(iterator) in _OVER_STRINGS:
        return operator.length_hint(iterator)
    if type(iterator) not in (enumerate, zip):
        return 0
    inner = gc.get_referents(iterator)[0]  # as these two do not tell their length
    return min(map(_letters_left, inner if type(iterator) is zip else [inner]), default=0)
