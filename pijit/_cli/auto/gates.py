"""The places in a function at which a running frame can be taken over."""

import operator
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from pijit.tracer.bytecode.flow import flow_of
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.deopt.resumption import Cursor

_RANGE_ITERATOR = type(iter(range(0)))
_ARRAY_ITERATOR = type(iter(np.empty(0)))
_LARGEST_BOUND = 2**40


class Gate(list[bool]):
    """Open while it is not empty, which CPython tests without a call. Code can hold it."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]


class _CountingGate(Gate):
    passes = 0

    def __bool__(self) -> bool:
        self.passes += 1
        return len(self) > 0


@dataclass(eq=False)
class Stretch:
    """A loop or a whole function."""

    gate: Gate
    entrance: int  # the point that has the gate
    points: set[int]
    lines: range
    samples: int = 0
    is_tried: bool = False
    trace_time: float = 0.1  # seconds that must be left for tracing before it is tried
    lap: float = 0.0  # seconds from one pass to the next in CPython, if that is known
    _counted_since: float = 0.0

    def begin_counting(self) -> None:
        self._counted_since, self.gate.__class__ = time.process_time(), _CountingGate

    def end_counting(self) -> None:
        if isinstance(gate := self.gate, _CountingGate):
            self.lap = (time.process_time() - self._counted_since) / (gate.passes + 1)
            gate.passes, self.gate.__class__ = 0, Gate


def stretches_of(code: CodeType) -> tuple[Stretch, list[Stretch]]:
    """The whole function, and its loops in the order in which to try them.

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
            if units[head := min(points)].name == "FOR_ITER" and head - 1 in starts:
                loops.append(stretch({head - 1, *points}))
    for loop in loops:  # two stretches that begin at one point share its gate
        loop.gate = next(x.gate for x in (whole, *loops) if x.entrance == loop.entrance)
    return whole, loops


def make_traceable(stack: list[Any]) -> None:
    """Put Cursors in place of the iterators of loops in progress, where nothing can notice."""
    for position in range(len(stack)):
        if found := _rest_of(stack, position, holders=1):
            stack[position] = Cursor.at(found[0], 0, found[1])


def make_quick(stack: list[Any]) -> None:
    """The opposite, for a loop that CPython goes on with, as its own iterators are much quicker."""
    for position in range(len(stack)):
        if type(stack[position]) is Cursor and not _is_shared(stack, position, holders=1):
            cursor = stack[position]
            stack[position] = _iterator_over(cursor.source, cursor.position, cursor.stop) or cursor


def _iterator_over(source: tuple[Any, ...], first: int, stop: int) -> Iterator[Any] | None:
    match source:
        case "range", start, step:
            return iter(range(start + first * step, start + stop * step, step))
        case "items", np.ndarray() as array:
            return iter(array[first:stop])
        case "zip", *parts:
            iterators = [_iterator_over(part, first, stop) for part in parts]
            return zip(*iterators, strict=False) if all(iterators) else None
    return None


def _rest_of(holder: Any, position: int, holders: int) -> tuple[tuple[Any, ...], int] | None:
    """The source and the number of the items that are left in `holder[position]`."""
    if _is_shared(holder, position, holders):
        return None
    iterator: Any = holder[position]
    kind: Any = type(iterator)
    if kind is _RANGE_ITERATOR:
        _, (numbers,), taken = iterator.__reduce__()
        rest = numbers[taken:]
        is_small = max(map(abs, (rest.start, rest.stop, rest.step))) < _LARGEST_BOUND
        return (("range", rest.start, rest.step), len(rest)) if is_small else None
    if kind is _ARRAY_ITERATOR:
        _, (array,), *taken = iterator.__reduce__()
        is_array = type(array) is np.ndarray
        return (("items", array[taken[0] :]), operator.length_hint(iterator)) if is_array else None
    if kind is enumerate:
        state = iterator.__reduce__()[1]
        inner = _rest_of(state, 0, holders=2)
        return inner and (("zip", ("range", state[1], 1), inner[0]), inner[1])
    if kind is zip:
        _, inners, *is_strict = iterator.__reduce__()  # the tuple that the zip itself holds
        parts = [_rest_of(inners, number, holders=1) for number in range(len(inners))]
        lengths = {part[1] for part in parts if part}
        if parts and all(parts) and (len(lengths) == 1 or not is_strict):
            return ("zip", *(part[0] for part in parts if part)), min(lengths)
    return None


def _is_shared(holder: Any, position: int, holders: int) -> bool:
    """Whether the code may have a name for the iterator, and take items from it itself."""
    return _references(holder, position) - _references([object()], 0) >= holders


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])
