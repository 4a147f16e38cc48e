"""The walker takes a frame through its control-flow graph.

While conditions are known, there is one path. A run-time condition makes several, and the one at
the lowest-ranked block always goes first, in a branch, until it has caught up with the next. So
paths merge as early as they can, whatever `break`, `continue` and `return` do.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import BOOL, INT, Kind, type_of
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.bytecode.flow import RAISED, RETURNED
from pijit.tracer.bytecode.instructions import NULL, Block, Op
from pijit.tracer.control import raising, regions
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.locations import (
    At,
    OnStack,
    add_flags,
    moved,
    targets_of,
    with_known_flag,
)
from pijit.tracer.control.merging import State
from pijit.tracer.control.raising import Catcher, Class
from pijit.tracer.control.recycling import recycle
from pijit.tracer.control.roles import NamesAreSwapped, Roles
from pijit.tracer.control.stepping import Stepper
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.control.unrolling import Unroller
from pijit.tracer.deopt.failures import failure_of
from pijit.tracer.state.breaks import PathEnds, Suspended, TryAgain
from pijit.tracer.state.exceptions import handlers_of
from pijit.tracer.state.iterators import Counted, Feed, Stepped
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Array, Thing, Unread

_MOST_TRIPS = 2**40  # over a container that grows meanwhile
DEEPEST_RESUMED = 16  # branches that a generator may have been followed into


class _LengthChanges(Exception):
    """A loop may resize the container that it goes over, so it must measure that in each trip."""


class Walker:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._tracer, self._flow = frame, frame.tracer, frame.flow
        self._unroller = Unroller(frame)
        self._end = self._flow.ranks[RETURNED]
        self._caller_takes: Callable[[Class], bool] | None = None  # of what leaves the frame
        self._stepper: Stepper | None = None
        self._raising: State = {}  # the state at its end, if it may raise one

    def result(self, point: int | None = None) -> Thing:
        """Trace the frame from its start, or from that point, and return what it returns."""
        self._called(*((self._flow.entry,) if point is None else self._flow.points[point]))
        return self._frame.stack.pop()

    def _called(self, block: Block, start: int = 0) -> Block:
        """Resume the frame for an instruction of another, in which its exceptions are raised."""
        catcher = Catcher.current(self._tracer)
        self._caller_takes, self._raising = catcher.takes if catcher else None, {}
        block = self._resume(block, start)
        if state := self._raising:
            if At(RETURNED) not in state:
                raise raising.throw(state[OnStack(RAISED, 0)])
            has_returned = self._tracer.memory.value_of(state[At(RETURNED)])
            raising.raise_unless(self._tracer, has_returned, state[OnStack(RAISED, 0)])
        return block

    def generator(self) -> Iterator[Thing]:
        """Return an iterator that traces the frame up to each `yield` in turn."""
        if Cure.STEP_GENERATORS in self._tracer.strategy.cures:
            self._stepper = Stepper(self._frame, self._resume, self._push_items)
            return self._stepper.generator
        generator = self._items()
        self._tracer.generators[generator] = self._push_items
        return generator

    def _items(self) -> Iterator[Thing]:
        block, depth = self._flow.entry, len(self._tracer.builder.open_graphs)
        if self._frame.consume:
            raise Suspended("a generator is used after a loop over it")
        while (block := self._called(block)) is not RETURNED:
            yield self._frame.stack.pop()
            self._frame.stack.append(None)
            if len(self._tracer.builder.open_graphs) > depth + DEEPEST_RESUMED:
                raise Suspended("a generator is resumed in ever deeper branches")

    def _push_items(
        self, consume: Callable[[Thing], Thing], takes: Callable[[Class], bool]
    ) -> State:
        self._frame.consume, self._caller_takes = consume, takes
        self._resume(self._flow.entry)
        return self._raising

    def _suspends(self, block: Block) -> bool:
        is_yield = bool(block.instructions) and block.instructions[-1].op is Op.YIELD
        return is_yield and not self._frame.consume

    def _resume(self, block: Block, start: int = 0) -> Block:
        self._tracer.enter(self._frame)
        block = self._run(block, start)
        self._tracer.leave()
        return block

    def _run(self, block: Block, start: int = 0) -> Block:
        """Trace from an instruction to the end or to a `yield`, and return the block after it."""
        if start:
            outcome = self._run_block(block, self._end, start)
            block = outcome if isinstance(outcome, Block) else self._rejoined(outcome)
        while block is not RETURNED:
            if self._suspends(block):
                outcome = self._run_block(block, self._end)
                if isinstance(outcome, Block):
                    return outcome
            else:
                outcome = self._step(block, self._end)
            block = outcome if isinstance(outcome, Block) else self._rejoined(outcome)
        return block

    def _rejoined(self, state: State) -> Block:
        while len(targets := targets_of(state)) > 1 and {*targets} != {RETURNED, RAISED}:
            state = self._split(state, self._end)
        if RAISED in targets:
            self._raising, targets = state, [RETURNED]
        self._restore(state, targets[0])
        return targets[0]

    def _step(self, block: Block, limit: int) -> Block | State:
        """Trace a block or a loop, and after an edge to a handler perhaps more, up to `limit`."""
        if block in self._flow.latches:
            if self._is_pushed(block):
                return self._loop_over_generator(block)
            if self._unroller.stays_a_loop(block, self._iterator(block)):
                return self._loop_or_first_trip(block, limit)
        return self._run_block(block, limit)

    def _loop_or_first_trip(self, header: Block, limit: int) -> Block | State:
        """Trace a loop as a region. If that fails and unrolling may help, begin to unroll it."""
        tracer, frame, strategy = self._tracer, self._frame, self._tracer.strategy
        mark = tracer.mark()
        for part in ("variables", "settled", "stack"):
            tracer.transaction.replace(vars(frame), part, getattr(frame, part).copy())
        try:
            return self._loop(header)
        except Unsupported as error:
            failure = failure_of(tracer.exits, error)
            if strategy.must_unroll(header) or not strategy.may_unroll_for(failure):
                raise
        tracer.roll_back(mark)
        strategy.unrolled[header] = failure
        return self._step(header, limit)

    def _run_block(self, block: Block, limit: int, start: int = 0) -> Block | State:
        if not (block.handler or self._caller_takes):
            return self._instructions(block, start)

        def go_on(outcome: Block | State) -> State:
            if self._suspends(block):
                raise Suspended("an exception may keep a generator from its `yield`")
            state = self._snapshot(outcome) if isinstance(outcome, Block) else outcome
            return self._advance(state, min(limit, self._flow.ranks[block.handler or RAISED]))

        catcher = Catcher(self._tracer, self._takes, self._at_handler)
        return catcher.run(functools.partial(self._instructions, block, start), go_on, True)

    def _takes(self, kind: Class, handlers: list[Block] | None = None) -> bool:
        """Return whether a handler that can be traced may catch this class, here or in a caller."""
        uncaught = self._tracer.strategy.uncaught
        for handler in handlers_of(self._frame) if handlers is None else handlers:
            if (handler, None) in uncaught:
                return False
            if handler in self._flow.catching and (handler, kind) not in uncaught:
                return True
        # Python itself catches these, around a property or an iterator's method.
        is_hidden = issubclass(kind, AttributeError | StopIteration) and not self._frame.can_resume
        return self._caller_takes is not None and not is_hidden and self._caller_takes(kind)

    def _at_handler(self, exception: Thing) -> State:
        """Return the state that the frame goes on from if the present instruction raises."""
        frame, handler = self._frame, self._frame.block.handler or RAISED
        stack = [*frame.stack[: handler.depth], *[None] * handler.takes_offset, exception]
        return self._snapshot(handler, stack)

    def _instructions(self, block: Block, start: int) -> Block | State:
        outcome = self._frame.run_block(block, start)
        if isinstance(outcome, Block):
            return outcome
        condition = with_kind(outcome.condition, Kind.PYTHON)
        flags = {At(outcome.if_true): Array(condition)}
        flags[At(outcome.if_false)] = Array(with_kind(~condition, Kind.PYTHON))
        state = self._snapshot(outcome.if_true)
        self._frame.stack = self._frame.stack[: outcome.depth]
        state |= self._snapshot(outcome.if_false)
        return state | flags if outcome.if_true is not outcome.if_false else state

    def _advance(self, state: State, limit: int) -> State:
        """Trace on from `state` until every path reaches block number `limit` or a later one."""
        ranks = self._flow.ranks
        while min(ranks[block] for block in targets_of(state)) < limit:
            if len(targets := targets_of(state)) > 1:
                state = self._split(state, limit)
                continue
            self._restore(state, targets[0])
            outcome: Block | State = targets[0]
            while isinstance(outcome, Block) and ranks[outcome] < limit:
                if self._suspends(outcome):
                    raise Suspended("a `yield` lies in a run-time loop or branch")
                outcome = self._step(outcome, limit)
            state = self._snapshot(outcome) if isinstance(outcome, Block) else outcome
        return state

    def _split(self, state: State, limit: int) -> State:
        ranks = self._flow.ranks
        first, *others = sorted(targets_of(state), key=ranks.__getitem__)
        reached = [limit]

        def first_path() -> State:
            result = self._advance(self._only(state, [first]), min(limit, ranks[others[0]]))
            reached.extend(ranks[block] for block in targets_of(result))
            return result

        def other_paths() -> State:
            rest = self._only(state, others)
            return self._advance(rest, min(reached)) if reached[1:] else rest

        condition = self._tracer.memory.value_of(state[At(first)])
        sides = first_path, other_paths
        merged = regions.fork(self._tracer, condition, sides, add_flags, is_whole_frame=True)
        return with_known_flag(merged)

    def _only(self, state: State, blocks: list[Block]) -> State:
        live = frozenset[str]().union(*(self._flow.live[block] for block in blocks))
        keys = (key for key in state if key in live or getattr(key, "block", None) in blocks)
        return with_known_flag({key: state[key] for key in keys})

    def _snapshot(self, block: Block, stack: list[Thing] | None = None) -> State:
        frame = self._frame
        stack = stack or (frame.stack[-1:] if block is RETURNED else frame.stack)
        names = sorted(self._flow.live[block])
        state: State = {name: frame.variables.get(name, NULL) for name in names}
        state |= {OnStack(block, depth): thing for depth, thing in enumerate(stack)}
        return state | {At(block): True}

    def _restore(self, state: State, block: Block) -> None:
        frame = self._frame
        frame.variables = {name: state[name] for name in self._flow.live[block]}
        frame.stack = []
        while (key := OnStack(block, len(frame.stack))) in state:
            frame.stack.append(state[key])

    def _iterable(self, header: Block) -> Thing:
        is_for = header.instructions and header.instructions[0].op is Op.NEXT
        return self._frame.stack[self._frame.iterator_depth()] if is_for else None

    def _iterator(self, header: Block) -> Thing:
        """Return a loop's iterator, or None if its body ends it, as that of a `while` does."""
        return None if isinstance(iterator := self._iterable(header), Stepped) else iterator

    def _is_pushed(self, header: Block) -> bool:
        """Return whether a loop is traced within its generator, which is the cheaper way."""
        tracer, generator = self._tracer, self._iterable(header)
        if not isinstance(generator, Stepped):
            return tracer.can_push(generator)
        may_pause = self._stepper is not None and self._stepper.has_stepped
        is_new = tracer.memory.birthplace(generator) is tracer.builder.graph
        return is_new and generator in tracer.generators and not may_pause

    def _rest_of_trip(self, header: Block, start: int) -> State:
        """Go on from that instruction of a loop's header, until the loop is left or repeats."""
        latch = self._flow.latches[header]
        outcome = self._run_block(header, self._flow.ranks[latch], start)
        state = self._snapshot(outcome) if isinstance(outcome, Block) else outcome
        state = self._advance(state, self._flow.ranks[latch])
        return {moved(key, latch, header): thing for key, thing in state.items()}

    def _loop_over_generator(self, header: Block) -> State:
        """Trace a loop over a generator, by tracing the loop's body at each `yield`.

        This frame's variables lie in a dict meanwhile, so that the generator's regions carry them.
        """
        tracer, frame, home = self._tracer, self._frame, self._tracer.builder.graph
        generator, depth = self._iterable(header), frame.iterator_depth()
        exits, frame.block = self._flow.ways_out(header), header
        takes = functools.partial(self._takes, handlers=[*handlers_of(frame)])
        held = {At(block): False for block in exits} | self._snapshot(header)

        def consume(item: Thing) -> Thing:
            self._restore(held, header)
            frame.stack.append(item)
            tracer.enter(frame)
            state = {At(header): False} | self._rest_of_trip(header, start=1)
            tracer.leave()
            for key, thing in state.items():
                if key not in held or thing is not held[key]:  # a NULL on the stack counts too
                    tracer.transaction.assign(held, key, thing, home)
            return state[At(header)]

        tracer.memory.advance(generator)
        tracer.transaction.replace(vars(frame), "fed_loops", (*frame.fed_loops, header))
        ending = tracer.generators.pop(generator)(consume, takes)
        frame.fed_loops = frame.fed_loops[:-1]
        state = {k: regions.if_bound(x) if isinstance(k, OnStack) else x for k, x in held.items()}
        exits = [block for block in exits if held[At(block)] is not False]

        def finished() -> State:
            if held[At(header)] is False:
                return self._only(state, exits)
            return self._after_the_items(dict(state), header, depth, exits)

        def failed() -> State:
            self._restore(state, header)
            frame.block = header
            return self._at_handler(ending[OnStack(RAISED, 0)])

        if At(RETURNED) not in ending:
            return failed() if ending else finished()
        has_returned = tracer.memory.value_of(ending[At(RETURNED)])
        return regions.fork(tracer, has_returned, (finished, failed), add_flags)

    def _loop(self, header: Block) -> State:
        tracer, iterator = self._tracer, self._iterator(header)
        assert iterator is None or isinstance(iterator, Counted)
        if iterator is not None:
            tracer.memory.advance(iterator)
            depth = self._frame.iterator_depth()
            for name, value in {"is_looped": True, "position": 0, "has_item": False}.items():
                tracer.transaction.replace(vars(iterator), name, value)
        first = self._snapshot(header)
        first |= {key: tracer.reader.force(x) for key, x in first.items() if _is_unread_array(x)}
        exits: list[Block] = []
        has_a_trip = False  # that need not raise

        roles = Roles(tracer, first)

        def body(index: Size, state: State) -> State:
            nonlocal has_a_trip
            tracer.flags.begin_trip()
            state, has_a_trip = roles.for_each(state, functools.partial(iteration, index)), True
            exits.extend(b for b in targets_of(state) if b is not header and b not in exits)
            tracer.flags.end_trip(may_end_early=bool(exits))
            first.update({At(block): False for block in exits})
            return {At(block): False for block in [header, *exits]} | state

        def iteration(index: Size, state: State) -> State:
            self._restore(state, header)
            if iterator is not None:
                iterator.position, iterator.has_item = index, True
            tracer.exits.wants_pause = True
            recycle(tracer, end := self._rest_of_trip(header, start=0), state)
            return roles.packed(end)

        tracer.open_loops.append(header)
        tracer.has_looped = True
        was_unsteady = None

        def goes_on(index: Size, state: State) -> Thing:
            if iterator is None or iterator.extent is None or not iterator.is_unsteady:
                return state[At(header)]
            if not was_unsteady:
                raise _LengthChanges
            flag = tracer.memory.value_of(state[At(header)])
            return Array(flag & (size_value(index + 1) < size_value(iterator.extent.measure(flag))))

        while True:
            was_unsteady = iterator is not None and iterator.is_unsteady
            with contextlib.suppress(NamesAreSwapped, _LengthChanges):
                state = regions.repeat(tracer, _limit(iterator), first, body, goes_on)
                break
        state = roles.for_each(state, lambda unpacked: unpacked)
        tracer.open_loops.pop()
        if iterator is None:
            if not exits and tracer.exits.has_tries and not tracer.strategy.expects_errors:
                tracer.strategy.expects_errors = True  # a handler may be its way out
                raise TryAgain
            if not (exits or has_a_trip):
                raise PathEnds("a loop fails in its first trip")
            if not exits:
                raise Unsupported("statement", "a loop has no way out")
            return self._only(state, exits)
        iterator.is_spent = True
        end_progress(tracer, iterator.source)
        return self._after_the_items(state, header, depth, exits)

    def _after_the_items(
        self, state: State, header: Block, depth: int, exits: list[Block]
    ) -> State:
        """Return the state after a loop, sending to its exit the paths whose iterator ran out."""
        tracer, done = self._tracer, header.instructions[0].argument
        for above in range(depth, depth + 3):
            state.pop(OnStack(header, above), None)
        if done in exits:
            flags = (tracer.memory.value_of(state.pop(At(block))) for block in (header, done))
            state[At(done)] = Array(with_kind(next(flags) | next(flags), Kind.PYTHON))
        state = {moved(key, header, done): thing for key, thing in state.items()}
        return self._only(state, [*exits, done])


def _limit(iterator: Counted | None) -> Dim | None:
    if iterator is None or iterator.extent is None or not iterator.is_unsteady:
        return None if iterator is None else iterator.length
    length = size_value(iterator.extent.measure(current().literal(True, BOOL)))
    return as_size(el.where(length > 0, current().literal(_MOST_TRIPS, INT), 0), minimum=0)


def _is_unread_array(thing: Thing) -> bool:
    return isinstance(thing, Unread) and type_of(thing.real) is not None and np.ndim(thing.real) > 0


def end_progress(tracer: Tracer, source: Feed) -> None:
    """Close the progress bars in an iterator's source, after the loop over it."""
    if source[0] == "progress":
        tracer.call(tracer.call(getattr, (source[1], "close")))
    for part in source[1:] if source[0] != "items" else ():
        if type(part) is tuple:
            end_progress(tracer, part)
