"""Some loops end when another thread, or a signal handler, changes something outside.

A graph takes the outside as it was when the call began. So such a loop *looks* now and then: it
runs the guards again, and is left at its head if they find anything changed.
"""

import enum
import functools
import operator
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit._support.codegen import tuple_text
from pijit._support.company import has_other_threads, is_alone
from pijit._support.devices import is_array
from pijit._support.errors import Unsupported
from pijit._support.signals import Deferral, has_handlers
from pijit.ir.graph import Effect, Value
from pijit.ir.sizes import symbols_in
from pijit.ops.primitives import host
from pijit.ops.primitives.movement import window
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.bytecode.flow import only_raises
from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.deopt.exits import Exits
from pijit.tracer.deopt.recipes import SlotRecipe
from pijit.tracer.deopt.resumption import Invocation, is_unchanged
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.guards import MISS, PARAMETERS, Guards
from pijit.tracer.state.outside import SharedReads
from pijit.tracer.state.values import Array, Source
from pijit.tracer.trace import FrameState, Trace

BETWEEN_LOOKS, LONGEST_UNPUBLISHED = 0.01, 1.0  # seconds
LOOK_COST = 30  # the next look waits this many times as long as the last one took
LARGEST_FLAG_ARRAY = 4096  # elements; a look compares them with a copy from the start of the call
_REASON = "another thread or a signal handler may decide when a loop ends"


class _Sign(enum.IntEnum):
    """This ranks how strong the signs are that a loop waits for another thread."""

    NONE = 0
    CHANGES = enum.auto()  # it waits for nothing, but a signal handler should see what it changes
    READS = enum.auto()  # it may end early, and reads something that could be a flag
    RAISES = enum.auto()  # it reads a switch, and has a test that could only ever change to raise
    LEAVES = enum.auto()  # it has a way out that only a change outside could open


@dataclass
class _Trip:
    """This records what one trace of a loop's body has shown."""

    reads_before: SharedReads
    changes_before: int
    follows_a_switch: bool  # whose assignment to the outside still waits
    has_begun: bool = False  # an instruction has been traced, other than in an inner loop
    may_end_early: bool = False
    has_fixed_exit: bool = False  # a test that could end the loop, but is the same in every trip
    has_fixed_raise: bool = False
    tests_an_array: bool = False  # in such a test


class Flags:
    """This finds the loops that another thread may end, and has them retraced with a look."""

    def __init__(self, trace: Trace, exits: Exits) -> None:
        self._trace, self._reader, self._exits = trace, trace.reader, exits
        self._signs: dict[Block, _Sign] = {}  # by the loop's header
        self.waiting_slots: set[int] = set()  # those of the looks of loops that may be waiting
        self.defers_signals = False
        self._trips: dict[Block, _Trip] = {}
        self._lookout = _Lookout(trace.reader.guards, trace.reader.input_variables)

    def begin_trip(self) -> None:
        effects = self._exits.effects
        trip = _Trip(self._reader.shared_reads, effects.count, effects.has_set_a_switch)
        self._trips[self._trace.open_loops[-1]] = trip

    def end_trip(self, may_end_early: bool) -> None:
        self._trips[self._trace.open_loops[-1]].may_end_early = may_end_early

    def look_if_needed(self) -> None:
        """Emit a look at the start of a trip, if another thread may be what ends the loop."""
        *outer, header = self._trace.open_loops
        self._trips[header].has_begun = True
        loops = [header, *(each for each in outer if not self._trips[each].has_begun)]
        sign = max(self._signs.get(each, _Sign.NONE) for each in loops)
        has_frames = self._exits.can_leave()
        # A redo would lose the trips made so far, which matters unless it ends in an error.
        if sign is not _Sign.RAISES and not (sign and has_frames):
            return
        patience = None
        if has_frames and self._trips[header].follows_a_switch:
            patience = 0.0
        elif has_frames and self._exits.effects:
            patience = LONGEST_UNPUBLISHED
        recipe = SlotRecipe(self._trace)
        looking = recipe.call(self._lookout.is_all_as_it_was, "invocation", str(patience))
        tests = [
            f"not {recipe.call(_has_signals, 'invocation')}",
            *[looking] * (sign > _Sign.CHANGES),
        ]
        recipe.statements.append(f"return {' and '.join(tests)}")
        is_as_it_was = host.look(slot=(slot := self._exits.slots.add(recipe)))
        self.waiting_slots |= {slot} if sign > _Sign.CHANGES else set()
        self.defers_signals |= has_frames and self._exits.effects.are_in_objects()
        if has_frames and self._exits.leave_unless(is_as_it_was, _REASON):
            return
        if sign is _Sign.RAISES:
            ensure(is_as_it_was, _REASON)
        elif sign is _Sign.LEAVES:
            self.require_solitude()

    def note_branch(
        self, frame: FrameState, truth: bool | Array, sides: tuple[Block, Block]
    ) -> None:
        """Note whether a test could leave the loop for a reason outside the trace."""
        header = self._trace.open_loops[-1]
        trip, untaken = self._trips[header], [sides[truth]] if isinstance(truth, bool) else sides
        raising = [
            side for side in untaken if only_raises(side) or frame.flow.catches(side, header)
        ]
        ways = (side for side in untaken if side not in raising)
        leaves = any(frame.flow.leaves(way, h) for way in ways for h in (header, *frame.fed_loops))
        if not (leaves or raising):
            return
        arrays = [] if isinstance(truth, bool) else self._arrays_that_alone_decide(truth.held)
        if arrays is not None:
            trip.has_fixed_exit |= leaves
            trip.has_fixed_raise |= bool(raising)
            if leaves and arrays:
                trip.tests_an_array = True
                self._lookout.watch(arrays)

    def must_trace_again(self) -> bool:
        """Return whether the loop just traced needs a look that it lacks, and so a new trace."""
        header, strategy = self._trace.open_loops[-1], self._trace.strategy
        trip, now = self._trips[header], self._reader.shared_reads
        reads, switches, limits, far_limits = map(operator.gt, now, trip.reads_before)
        sign = _Sign.NONE
        if trip.has_fixed_exit and (reads or trip.tests_an_array):
            sign = _Sign.LEAVES
            if trip.follows_a_switch and not strategy.sets_switches_at_once:
                strategy.sets_switches_at_once = True
                raise TryAgain
            if (switches or trip.tests_an_array) and not self._can_leave_the_loop():
                self.require_solitude()
        elif trip.has_fixed_raise and switches:
            sign = _Sign.RAISES
        elif trip.may_end_early and reads:
            # A look in an inner loop costs the outer one its threads, so it takes a likelier flag.
            is_likely = switches or limits or len(self._trace.open_loops) == 1
            sign = _Sign.READS if is_likely or (far_limits and not self._is_alone()) else sign
        changes = self._exits.effects.count > trip.changes_before
        if not sign and changes and self._can_leave_the_loop() and self._has_handlers():
            sign = _Sign.CHANGES
        known = self._signs.get(header, _Sign.NONE)
        self._signs[header] = max(sign, known)
        return sign > known and (sign is _Sign.RAISES or self._can_leave_the_loop())

    def _can_leave_the_loop(self) -> bool:
        trace = self._trace
        return not trace.strategy.has_tensors and all(frame.can_resume for frame in trace.frames)

    def require_solitude(self) -> None:
        """Refuse the loop if another thread or a signal handler could change a flag."""
        if not self._is_alone():
            raise Unsupported("side-effect", _REASON)

    def _is_alone(self) -> bool:
        guards, found = self._reader.guards, is_alone()
        description = f"there is {'no' if found else 'a'} second thread or signal handler"
        guards.require_answer(is_alone, gives=found, why=description)
        return found

    def _has_handlers(self) -> bool:
        guards, found = self._reader.guards, has_handlers()
        description = f"there is {'a' if found else 'no'} signal handler"
        guards.require_answer(has_handlers, gives=found, why=description)
        return found

    def _arrays_that_alone_decide(self, value: Value) -> list[Source] | None:
        """Return the outside arrays behind the value, or None if it may differ between trips."""
        builder, pending, seen = self._trace.builder, [value], {value}
        sources = []
        while pending:
            value = pending.pop()
            if (part := self._outside_part(value)) is not None:
                sources += part
            elif (node := builder.producers.get(value)) is not None:
                is_pure = node.primitive.effect is Effect.NONE and not node.regions
                if not is_pure or node.symbols() - builder.hints.keys():
                    return None
                pending += [each for each in node.inputs if each not in seen]
                seen.update(node.inputs)
            elif value.literal is None and value not in builder.root.inputs:
                return None
        return sources

    def _outside_part(self, value: Value) -> list[Source] | None:
        """Return the sources of a graph input or a fixed slice of one, or None for other values."""
        node, key = self._trace.builder.producers.get(value), ""
        if node and node.primitive is window and node.inputs[0] in self._reader.arrays:
            starts, steps, shape = (node.attributes[name] for name in ("starts", "steps", "shape"))
            if not symbols_in((starts, shape)) and set(steps) == {1}:
                slices = (f"{a}:{a + n}" for a, n in zip(starts, shape, strict=True))
                value, key = node.inputs[0], f"[{', '.join(slices)}]"
        if (array := self._reader.arrays.get(value)) is None:
            return None
        if array.source is None or not is_array(array.real):
            return []
        return [self._reader.guards.child(array.source, key) if key else array.source]


class _Lookout:
    """This does the looks of a running graph. It holds nothing of the trace but its guards."""

    def __init__(self, guards: Guards, inputs: list[str]) -> None:
        self._guards, self._inputs, self._contents = guards, inputs, list[str]()

    def watch(self, arrays: list[Source]) -> None:
        for array in arrays:
            taking = f"{self._guards.namespace.name(_contents)}({self._guards.load(array)})"
            contents = self._guards.load(Source(taking, array.label))
            self._contents += [contents] * (contents not in self._contents)

    @functools.cached_property
    def _variables(self) -> list[str]:
        """List the guards' variables that a look compares. Constant inputs cannot change."""
        return [*filter(self._guards.is_local, self._inputs), *self._contents]

    @functools.cached_property
    def _reload(self) -> Callable[..., Iterable[object]]:
        reload: Callable[..., Iterable[object]] = self._guards.function(
            f"return {tuple_text(self._variables)}"
        )
        return reload

    def is_all_as_it_was(self, invocation: Invocation, patience: float | None) -> bool:
        """Return whether the outside is unchanged, and False after `patience` seconds.

        That limit holds only beside other threads, which may be waiting for the graph's changes.
        """
        now, looks = time.monotonic(), invocation.looks
        if not looks or now - looks[-1] < BETWEEN_LOOKS:
            looks[:] = looks or [now, now]
            return True
        looks[-1], found = now, invocation.found
        values = invocation.callers_context.run(self._reload, *(found[name] for name in PARAMETERS))
        before = (found[name] for name in self._variables)
        invocation.is_outdated = values is MISS or not all(map(_is_same, values, before))
        looks[-1] += LOOK_COST * (time.monotonic() - now)  # a census can take long
        if patience is not None and now - looks[0] > patience:
            invocation.is_outdated |= has_other_threads()
        return not invocation.is_outdated


def _has_signals(invocation: Invocation) -> bool:
    invocation.is_outdated = Deferral.has_signals()
    return invocation.is_outdated


def _is_same(new: Any, old: Any) -> bool:
    """Return whether a reloaded value is unchanged. Guards make some arrays anew each time."""
    if new is old or type(new) is not type(old) or type(new) not in (np.ndarray, bytes):
        return is_unchanged(new, old)
    if type(new) is bytes:
        return bool(new == old)
    is_one_view = new.__array_interface__ == old.__array_interface__
    return bool(is_one_view or new.tobytes() == old.tobytes())


def _contents(array: Any) -> bytes:
    return bytes(array.tobytes()) if array.size <= LARGEST_FLAG_ARRAY else b""
