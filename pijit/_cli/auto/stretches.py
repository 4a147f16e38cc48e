"""This module finds the stretches of a function in which a running frame can be taken over."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType

from pijit._runtime.gates import Gate
from pijit.tracer.bytecode.flow import RAISED, flow_of
from pijit.tracer.bytecode.listing import listing_of

ASSIGNED: set[str] = set()  # the attributes, globals and cells that any function assigns


class _CallingGate(Gate):
    """This gate calls a function the next time that a frame passes it, in that frame's thread."""

    def __bool__(self) -> bool:
        self.__class__ = Gate  # type: ignore[assignment]
        vars(self)["call"]()
        return False


class _CountingGate(Gate):
    passes = 0

    def __bool__(self) -> bool:
        self.passes += 1
        return len(self) > 0


@dataclass(eq=False)
class Stretch:
    """A stretch is a loop or a whole function, with the gate at its entrance."""

    gate: Gate
    entrance: int  # the point that has the gate
    points: set[int]
    lines: range
    is_counted: bool = False  # it is a `for` at its head, and ends only with its iterator
    samples: int = 0
    is_tried: bool = False
    is_closed: bool = False  # for good
    lap: float = 0.0  # seconds from one pass to the next in CPython, if that is known
    _counted_since: float = 0.0

    def close(self) -> None:
        self.is_tried = self.is_closed = True
        self.gate.close_for_good()

    def call_at_gate(self, call: Callable[[], None]) -> None:
        vars(self.gate)["call"], self.gate.__class__ = call, _CallingGate

    def begin_counting(self) -> None:
        self._counted_since, self.gate.__class__ = time.process_time(), _CountingGate

    def end_counting(self) -> None:
        if isinstance(gate := self.gate, _CountingGate):
            self.lap = (time.process_time() - self._counted_since) / (gate.passes + 1)
            gate.passes, self.gate.__class__ = 0, Gate


def counters(code: CodeType, stretch: Stretch) -> set[str]:
    """Return the local variables that a stretch assigns."""
    units = [listing_of(code).units[point] for point in stretch.points]
    return {getattr(x.argument, "name", x.argument) for x in units if x.name == "STORE_FAST"}


def stretches_of(code: CodeType) -> tuple[Stretch, list[Stretch]]:
    """Return the whole function, and its loops in the order in which to try them.

    Outer ones come first. A `for` is entered at its head. If its iterator cannot be taken up there,
    a second gate before the loop serves the later calls.
    """
    flow, units = flow_of(code), listing_of(code).units

    def stretch(points: set[int]) -> Stretch:
        lines = [line for point in points if (line := units[point].instrs[-1].lineno)] or [0]
        return Stretch(Gate(), min(points), points, range(min(lines), max(lines) + 1))

    whole, loops, starts = stretch(set(flow.points)), [], flow.loop_starts()
    for header, latch in reversed(flow.latches.items()):
        ranks = range(flow.ranks[header], flow.ranks[latch])
        points = {point for point, (block, _) in flow.points.items() if flow.ranks[block] in ranks}
        if points and header not in flow.collecting:
            loops.append(stretch(points))
            is_for = units[head := min(points)].name == "FOR_ITER"
            loops[-1].is_counted = is_for and {*flow.ways_out(header)} <= {RAISED}
            if is_for and head - 1 in starts:
                loops.append(stretch({head - 1, *points}))
    for loop in loops:  # two stretches that begin at one point share its gate
        loop.gate = next(x.gate for x in (whole, *loops) if x.entrance == loop.entrance)
    return whole, loops
