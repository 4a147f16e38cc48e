"""Loops that end when another thread, or a signal handler, changes something outside.

A graph takes the outside as it was when the call began. So such a loop *looks* now and then: it
runs the guards again, and is left at its head if they find anything changed.
"""

import enum
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._codegen import tuple_text
from pijit._devices import is_array
from pijit.ir.graph import Effect, Value
from pijit.ops import host
from pijit.ops.runtime import ensure
from pijit.tracer.exits import Exits
from pijit.tracer.flow import only_raises
from pijit.tracer.guards import MISS, PARAMETERS, Guards
from pijit.tracer.instructions import Block
from pijit.tracer.recipes import SlotRecipe
from pijit.tracer.resumption import Invocation, is_unchanged
from pijit.tracer.trace import FrameState, Trace
from pijit.tracer.values import Array, Source

BETWEEN_LOOKS, LONGEST_UNPUBLISHED = 0.01, 1.0  # seconds
_REASON = "another thread or a signal handler may decide when a loop ends"


class _Sign(enum.IntEnum):
    """How plainly a loop waits for the outside."""

    LIMIT = enum.auto()  # an outside number takes part in the test that ends it
    SWITCH = enum.auto()  # it reads a bool or None, and has a test that ends it
    FLAG = enum.auto()  # the outside alone decides such a test


class Flags:
    """Finds the loops that must look. Each is then traced again, with a look at its head."""

    def __init__(self, trace: Trace, exits: Exits) -> None:
        self._exits = exits
        self._trace, self._reader = trace, trace.reader
        self._signs: dict[Block, _Sign] = {}  # by the loop's header
        self._switches_before: dict[Block, int] = {}  # that were read before its body began
        self._past_head: set[Block] = set()  # the loops whose trip has had an instruction
        self._lookout = _Lookout(trace.reader.guards, trace.reader.input_variables)

    def progress(self) -> int:
        """Return a number that grows whenever a loop proves to need more of a look."""
        return sum(self._signs.values())

    def begin_trip(self) -> None:
        header = self._trace.open_loops[-1]
        self._switches_before[header] = self._reader.shared_reads.switches
        self._past_head.discard(header)

    def look_if_needed(self) -> None:
        """Emit a look before a trip's first instruction, with which outer loops may begin too."""
        trace, (*outer, header) = self._trace, self._trace.open_loops
        self._past_head.add(header)
        loops = [header, *(each for each in outer if each not in self._past_head)]
        sign = max((self._signs[each] for each in loops if each in self._signs), default=None)
        has_frames = self._exits.can_leave()
        if sign is None or (sign is _Sign.LIMIT and not has_frames):
            return
        publishes = sign is _Sign.FLAG and has_frames and bool(self._exits.effects)
        recipe = SlotRecipe(trace)
        looking = recipe.call(self._lookout.is_all_as_it_was, "invocation", str(publishes))
        recipe.statements.append(f"return {looking}")
        is_as_it_was = host.look(slot=self._exits.slots.add(recipe))
        if not (has_frames and self._exits.leave_unless(is_as_it_was, _REASON)):
            ensure(is_as_it_was, _REASON)

    def end_trip(self, may_end_early: bool) -> None:
        if may_end_early and self._has_read_a_switch():
            self._note(_Sign.SWITCH)

    def note_branch(
        self, frame: FrameState, truth: bool | Array, sides: tuple[Block, Block]
    ) -> None:
        """Consider a test within a loop. Its `sides` are where it leads if true and if false."""
        reads, before = self._reader.shared_reads, frame.reads_before_line
        sides_to_come = [sides[truth]] if isinstance(truth, bool) else sides
        raising = [side for side in sides_to_come if only_raises(side)]
        header = self._trace.open_loops[-1]
        leaves = any(
            frame.flow.leaves(side, header) for side in sides_to_come if side not in raising
        )
        if not leaves and not (raising and reads.switches > before.switches):
            return
        is_shared = reads.total > before.total
        if isinstance(truth, bool):
            if is_shared or self._has_read_a_switch():
                self._note(_Sign.FLAG)
        elif (arrays := self._arrays_that_alone_decide(truth.held)) is not None:
            self._lookout.watch(arrays)
            if is_shared or arrays:
                self._note(_Sign.FLAG)
        elif is_shared and len(self._trace.open_loops) == 1:  # an inner one would lose its threads
            self._note(_Sign.LIMIT)

    def _has_read_a_switch(self) -> bool:
        before = self._switches_before[self._trace.open_loops[-1]]
        return self._reader.shared_reads.switches > before

    def _note(self, sign: _Sign) -> None:
        header = self._trace.open_loops[-1]
        self._signs[header] = max(sign, self._signs.get(header, sign))

    def _arrays_that_alone_decide(self, value: Value) -> list[Source] | None:
        """Return the outside arrays behind the value, or None if it may differ between trips."""
        builder, pending, seen = self._trace.builder, [value], {value}
        sources = []
        while pending:
            value = pending.pop()
            if (array := self._reader.arrays.get(value)) is not None:
                sources += [array.source] if array.source and is_array(array.real) else []
            elif (node := builder.producers.get(value)) is not None:
                is_pure = node.primitive.effect is Effect.NONE and not node.regions
                if not is_pure or node.symbols() - builder.hints.keys():
                    return None
                pending += [each for each in node.inputs if each not in seen]
                seen.update(node.inputs)
            elif value.literal is None and value not in builder.root.inputs:
                return None
        return sources


class _Lookout:
    """The running graph's side of a look. It holds nothing of the trace but its guards."""

    def __init__(self, guards: Guards, inputs: list[str]) -> None:
        self._guards, self._inputs, self._contents = guards, inputs, list[str]()

    def watch(self, arrays: list[Source]) -> None:
        for array in arrays:
            contents = self._guards.load(self._guards.child(array, ".tobytes()"))
            self._contents += [contents] * (contents not in self._contents)

    @functools.cached_property
    def _reload(self) -> Callable[..., Any]:
        variables = tuple_text([*self._inputs, *self._contents])
        reload: Callable[..., Any] = self._guards.function(f"return {variables}")
        return reload

    def is_all_as_it_was(self, invocation: Invocation, publishes: bool) -> bool:
        """If it `publishes`, the graph holds changes that the other thread may be waiting for."""
        now, looks = time.monotonic(), invocation.looks
        if not looks or now - looks[-1] < BETWEEN_LOOKS:
            looks[:] = looks or [now, now]
            return True
        looks[-1], found = now, invocation.found
        values = invocation.callers_context.run(self._reload, *(found[name] for name in PARAMETERS))
        before = (found[name] for name in (*self._inputs, *self._contents))
        invocation.is_outdated = values is MISS or not all(map(_is_same, values, before))
        if publishes and now - looks[0] > LONGEST_UNPUBLISHED:
            invocation.is_outdated |= _has_company()
        return not invocation.is_outdated


def _is_same(new: Any, old: Any) -> bool:
    """Some guards make an array anew, as a view or from a list."""
    if new is old or type(new) is not type(old) or type(new) not in (np.ndarray, bytes):
        return is_unchanged(new, old)
    if type(new) is bytes:
        return bool(new == old)
    return bool(
        new.__array_interface__ == old.__array_interface__ or new.tobytes() == old.tobytes()
    )


def _has_company() -> bool:
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return any(not thread.name.startswith("pijit ") for thread in others)
