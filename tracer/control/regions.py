"""Code that runs only sometimes, or many times, is traced into the regions of a node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import BOOL, FLOAT, INT, DType, Kind, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import ensure, size_value
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.control.merging import Merger, State
from pijit.tracer.control.recycling import recycle
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap import garbage
from pijit.tracer.state.breaks import Aliased, PathEnds
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.transaction import Entry
from pijit.tracer.state.values import Array, Either, Thing
from pijit.tracer.trace import Mark

# The NumPy back end writes Python, which allows 20 nested loops and 100 levels of indentation.
DEEPEST_LOOP, DEEPEST_REGION = 18, 40


@contextmanager
def inside(tracer: Tracer, region: Graph) -> Iterator[None]:
    if len(tracer.builder.open_graphs) > DEEPEST_REGION:
        raise Unsupported("too-large", f"branches and loops nest over {DEEPEST_REGION} deep")
    if len(tracer.open_loops) > DEEPEST_LOOP:
        raise Unsupported("too-large", f"loops nest over {DEEPEST_LOOP} deep")
    try:
        with tracer.builder.inside(region):
            yield
    except Unsupported:
        tracer.failed_in_region = True
        raise


def or_exit(tracer: Tracer, trace: Callable[[], State]) -> State | None:
    """Call `trace` for a region's code, and return its state with the dict entries it assigned.

    If the code is certain to raise, it becomes a side exit and there is no state.
    """
    mark = tracer.mark()
    try:
        with tracer.transaction.assignments() as assigned:
            state = trace()
    except WouldRaise as error:
        end_path(tracer, error, mark)
        return None
    return state | assigned


def end_path(tracer: Tracer, error: WouldRaise, mark: Mark) -> None:
    """Emit the side exit for an error that is certain, and leave the calls made since the mark."""
    if not isinstance(error, PathEnds):
        ensure(tracer.builder.literal(False, BOOL), str(error))
    tracer.unwind(mark)


def fork(
    tracer: Tracer,
    condition: Value,
    sides: tuple[Callable[[], State], Callable[[], State]],
    reconcile: Callable[[list[State]], None] = lambda states: None,
    is_whole_frame: bool = False,
) -> State:
    """Trace both sides of a run-time condition into a branch, and return their merged state.

    `reconcile` sees the sides' states first. With `is_whole_frame`, the innermost frame holds
    nothing afterwards but what those states do.
    """
    position, breaks = tracer.builder.position, tracer.exits.breaks_passed
    traced: dict[Graph, State | None] = {}
    for region, side in zip((Graph("then"), Graph("else")), sides, strict=True):
        with inside(tracer, region):
            traced[region] = or_exit(tracer, side)
    tracer.builder.position = position
    if not any(state is not None for state in traced.values()):
        tracer.exits.refuse_if_broken_since(breaks)
        raise WouldRaise("both sides of a branch raise")
    return join(tracer, condition, traced, reconcile, is_whole_frame)


def join(
    tracer: Tracer,
    condition: Value,
    sides: dict[Graph, State | None],
    reconcile: Callable[[list[State]], None],
    is_whole_frame: bool,
) -> State:
    """Emit a branch whose sides have been traced to these states, and return the merged state."""
    merger, regions, states = Merger(tracer), [*sides], [*sides.values()]
    survivors = [state for state in states if state is not None]
    reconcile(survivors)
    unchanged = entries_before(tracer, *survivors)
    for survivor in survivors:
        survivor.update(unchanged | survivor)
    if is_whole_frame and survivors[1:]:
        for region, own, other in zip(regions, survivors, reversed(survivors), strict=True):
            with inside(tracer, region):
                recycle(tracer, own, other)
    while True:
        merger.has_pooled = False
        for region, state in zip(regions, states, strict=True):
            with inside(tracer, region):
                merger.admit(state or {})
        if not merger.has_pooled:
            break
    for region, state in zip(regions, states, strict=True):
        with inside(tracer, region):
            region.outputs = merger.flatten(state or {})
    outputs = control.emit(control.branch, [condition], *regions)
    return with_entries_put(tracer, merger.rebuild(outputs))


def entries_before(tracer: Tracer, *states: State) -> State:
    """Map the dict entries that these states assign to their values before the regions."""
    entries = (key for state in states for key in state if isinstance(key, Entry))
    return {entry: tracer.transaction.at(entry) for entry in entries}


def with_entries_put(tracer: Tracer, state: State) -> State:
    """Store the state's dict entries back in their dicts, and return the rest of the state."""
    for entry in [key for key in state if isinstance(key, Entry)]:
        tracer.transaction.put(entry, state.pop(entry))
    return state


def repeat(
    tracer: Tracer,
    limit: Dim | None,
    first: State,
    body: Callable[[Size, State], State],
    goes_on: Callable[[Size, State], Thing],
) -> State:
    """Emit a loop and return the state after it. The body is traced until its types settle."""
    builder, memory = tracer.builder, tracer.memory
    position, start = builder.position, memory.now()
    merger = Merger(tracer)
    lesson = tracer.lesson.of_inner_loop(tracer.open_loops[-1], tracer.frames[:-1])
    entries = lesson.entries(tracer.transaction)
    merger.admit(first | entries)
    guessed = lesson.prepare(merger, first | entries)

    def iteration(index: Size, carried: list[Value]) -> State:
        outer, tracer.lesson = tracer.lesson, lesson
        lesson.begin_trip()
        try:
            return body(index, with_entries_put(tracer, merger.rebuild(carried)))
        finally:
            tracer.lesson = outer

    while True:
        merger.has_widened, promotions = False, len(memory.promoted)
        needs, breaks = tracer.needs_at_loop_heads(), tracer.exits.breaks_passed
        region = Graph("body")
        with inside(tracer, region):
            index = builder.loop_index(limit)
            region.inputs = [Value(Type(INT, (), Kind.PYTHON, index)), *map(Value, merger.types())]
            state = or_exit(tracer, partial(iteration, index, region.inputs[1:]))
            builder.position = position
            if state is None:
                tracer.exits.refuse_if_broken_since(breaks)
            else:
                entries |= entries_before(tracer, state)
            merger.admit(state or {})
            merger.admit(first | entries)  # the body may have added to it
            for key in guessed.difference(state or (), first):  # this time, it has no such way out
                del merger.forms[key]
                merger.has_widened = True
            guessed.clear()
            outer_promoted = any(merger.is_outside(array) for array in memory.promoted[promotions:])
            if merger.has_widened or outer_promoted or needs != tracer.needs_at_loop_heads():
                continue
            if tracer.flags.must_trace_again():
                continue
            with tracer.transaction.assignments():  # as they stand at the end of the trip
                with_entries_put(tracer, dict(state or {}))
                flag = tracer.memory.value_of(state is not None and goes_on(index, state))
            region.outputs = [flag, *merger.flatten(state or {}, unset=region.inputs[1:])]
            _collect_garbage(tracer, region)
        break
    lesson.learn(merger, first)
    if any(memory.has_changed_since(array, start) for array in merger.outer_arrays()):
        raise Aliased("an array is written in a loop that also gives it another name")
    trips = size_value(control.ENDLESS if limit is None else limit)
    outputs = control.emit(control.loop, [trips, *merger.flatten(first | entries)], region)
    return with_entries_put(tracer, merger.rebuild(outputs[1:]))


def _collect_garbage(tracer: Tracer, body: Graph) -> None:
    """Free unused rows after a trip, unless a recursion's callers or a tape may still need them."""
    grown = tracer.heap.grown[body]
    if tracer.open_functions or tracer.open_sweeps:
        tracer.heap.note_growth(grown, tracer.builder.open_graphs[:-1])
    elif grown:
        garbage.collect_if_due(tracer.heap, [*grown])


def for_each_alternative(
    tracer: Tracer,
    thing: Thing,
    use: Callable[[Any], State],
    reconcile: Callable[[list[State]], None] = lambda states: None,
) -> State:
    """Trace `use` on each alternative in a branch, and return the merged state."""
    if not isinstance(thing, Either):
        return use(thing)

    def from_number(number: int) -> State:
        chosen = partial(use, thing.alternatives[number])
        if number == len(thing.alternatives) - 1:
            return chosen()
        sides = chosen, partial(from_number, number + 1)
        return fork(tracer, el.equal(thing.tag, number), sides, reconcile)

    return from_number(0)


def bound(either: Thing, name: str) -> Thing:
    """Return the value of a variable, after a side exit for the case that it has none."""
    if either is NULL:
        raise WouldRaise(f"{name} is not bound")
    return narrowed(either, lambda each: each is not NULL, f"{name} is not bound")


def if_bound(either: Thing) -> Thing:
    """Return the value of a variable, for a use that is reached only if it has one."""
    return narrowed(either, lambda each: each is not NULL)


def narrowed(thing: Thing, fits: Callable[[Thing], bool], otherwise: str | None = None) -> Thing:
    """Drop the alternatives that fail `fits`. With a reason `otherwise`, they take a side exit."""
    if not isinstance(thing, Either) or all(map(fits, thing.alternatives)):
        return thing
    tag, rest = thing.tag, list(filter(fits, thing.alternatives))
    for number in (n for n, each in enumerate(thing.alternatives) if not fits(each)):
        if otherwise:
            ensure(el.not_equal(thing.tag, number), otherwise)
        tag = el.where(thing.tag > number, tag - 1, tag)
    return rest[0] if len(rest) == 1 else Either(tag, rest)


def as_one_number(tracer: Tracer, either: Either, dtype: DType) -> Array | None:
    """Return a number of varying type as one of this dtype, or None if it may not fit."""
    fitting = (int, float, np.int64) if dtype == FLOAT else (int, np.signedinteger)
    if not all(issubclass(class_of(each), fitting) for each in either.alternatives):
        return None
    if either.number is not None:
        return Array(with_kind(el.cast(either.number, dtype), Kind.SCALAR))
    numbers = (tracer.memory.value_of(each) for each in either.alternatives)
    total, *others = (el.cast(number, dtype) for number in numbers)
    for number, other in enumerate(others, 1):
        total = el.where(el.equal(either.tag, number), other, total)
    return Array(with_kind(total, Kind.SCALAR))
