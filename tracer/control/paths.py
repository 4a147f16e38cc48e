"""Takes a frame through its control-flow graph.

While conditions are known, there is one path. A run-time condition makes several, and the one at
the lowest-ranked block always goes first, in a branch, until it has caught up with the next. So
paths merge as early as they can, whatever `break`, `continue` and `return` do.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.graph import Graph
from pijit.ir.sizes import Size
from pijit.ir.types import Kind, type_of
from pijit.ops.numpy.operands import with_kind
from pijit.tracer.bytecode.flow import RETURNED
from pijit.tracer.bytecode.instructions import NULL, Block, Op
from pijit.tracer.control import regions
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.failures import failure_of
from pijit.tracer.state.iterators import LONGEST_UNROLLED, Counted
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.values import Array, Unread

ALWAYS_UNROLLED = 4  # iterations


class _At(NamedTuple):
    """In a state: whether the frame is at this block. Each block that it may be at has one."""

    block: Block


class _OnStack(NamedTuple):
    block: Block
    depth: int


def _targets(state: State) -> list[Block]:
    return [key.block for key in state if isinstance(key, _At)]


class _NamesAreSwapped(Exception):
    pass


@dataclass(eq=False)
class _Cast:
    """Which array each name stands for."""

    arrays: dict[Any, Array]


class _Roles:
    """Variables of a loop that trade written arrays among themselves, as in `u, v = v, u`.

    The loop carries only which way round they are, and has a copy of its body for each way.
    """

    def __init__(self, tracer: Tracer, first: State) -> None:
        self._tracer, self._first = tracer, first
        self._arrays = {key: x for key, x in first.items() if isinstance(x, Array) and x.held.shape}
        self._casts: list[_Cast] = []

    def packed(self, state: State) -> State:
        def is_known(thing: Any) -> bool:
            return any(thing is array for array in self._arrays.values())

        if not self._casts:
            moved = [
                k for k, x in self._arrays.items() if is_known(state.get(k)) and state[k] is not x
            ]
            if not any(owner_of(self._arrays[key]).buffer is not None for key in moved):
                return state
            self._casts.append(_Cast({key: self._first.pop(key) for key in moved}))
            self._first[_Cast] = self._casts[0]
            raise _NamesAreSwapped
        arrays = {key: state.pop(key, None) for key in self._casts[0].arrays}
        if not all(map(is_known, arrays.values())):
            raise Unsupported("merge", "arrays trade names in only some iterations of a loop")
        same = (c for c in self._casts if all(c.arrays[key] is x for key, x in arrays.items()))
        if (cast := next(same, None)) is None:
            self._casts.append(cast := _Cast(arrays))
        return state | {_Cast: cast}

    def for_each(self, state: State, use: Callable[[State], State]) -> State:
        if not self._casts:
            return use(state)
        rest = {key: thing for key, thing in state.items() if key is not _Cast}
        return regions.for_each_alternative(
            self._tracer, state[_Cast], lambda cast: use(rest | cast.arrays), _add_flags
        )


class Walker:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._tracer, self._flow = frame, frame.tracer, frame.flow
        self._unrolling: dict[Block, tuple[int, Graph]] = {}  # trips so far, and where they began

    def result(self, point: int | None = None) -> Any:
        """Trace the frame from its start, or from that point, and return what it returns."""
        self._resume(*((self._flow.entry,) if point is None else self._flow.points[point]))
        return self._frame.stack.pop()

    def generate(self) -> Iterator[Any]:
        block = self._flow.entry
        while (block := self._resume(block)) is not RETURNED:
            yield self._frame.stack.pop()
            self._frame.stack.append(None)

    def _resume(self, block: Block, start: int = 0) -> Block:
        self._tracer.enter(self._frame)
        block = self._run(block, start)
        self._tracer.leave()
        return block

    def _run(self, block: Block, start: int = 0) -> Block:
        """From an instruction to the end, or to the block after a `yield`."""
        if start:
            outcome = self._run_block(block, start)
            block = outcome if isinstance(outcome, Block) else self._rejoined(outcome)
        while block is not RETURNED:
            if block.instructions and block.instructions[-1].op is Op.YIELD:
                following = self._frame.run_block(block)
                assert isinstance(following, Block)
                return following
            outcome = self._step(block)
            block = outcome if isinstance(outcome, Block) else self._rejoined(outcome)
        return block

    def _rejoined(self, state: State) -> Block:
        while len(targets := _targets(state)) > 1:
            state = self._split(state, self._flow.ranks[RETURNED])
        self._restore(state, targets[0])
        return targets[0]

    def _step(self, block: Block) -> Block | State:
        if block in self._flow.latches and self._stays_a_loop(block):
            return self._loop_or_first_trip(block)
        return self._run_block(block)

    def _loop_or_first_trip(self, header: Block) -> Block | State:
        """Trace a whole loop. If only unrolling it can help, roll it back and begin that."""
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
        return self._step(header)

    def _run_block(self, block: Block, start: int = 0) -> Block | State:
        outcome = self._frame.run_block(block, start)
        if isinstance(outcome, Block):
            return outcome
        condition = with_kind(outcome.condition, Kind.PYTHON)
        flags = {_At(outcome.if_true): Array(condition)}
        flags[_At(outcome.if_false)] = Array(with_kind(~condition, Kind.PYTHON))
        state = self._snapshot(outcome.if_true) | self._snapshot(outcome.if_false)
        return state | flags if outcome.if_true is not outcome.if_false else state

    def _advance(self, state: State, limit: int) -> State:
        """Go on until every path has reached a block of at least this rank."""
        ranks = self._flow.ranks
        while min(ranks[block] for block in _targets(state)) < limit:
            if len(targets := _targets(state)) > 1:
                state = self._split(state, limit)
                continue
            self._restore(state, targets[0])
            outcome: Block | State = targets[0]
            while isinstance(outcome, Block) and ranks[outcome] < limit:
                if outcome.instructions and outcome.instructions[-1].op is Op.YIELD:
                    raise Unsupported("statement", "a `yield` depends on a run-time condition")
                outcome = self._step(outcome)
            state = self._snapshot(outcome) if isinstance(outcome, Block) else outcome
        return state

    def _split(self, state: State, limit: int) -> State:
        ranks = self._flow.ranks
        first, *others = sorted(_targets(state), key=ranks.__getitem__)
        reached = [limit]

        def first_path() -> State:
            result = self._advance(self._only(state, [first]), min(limit, ranks[others[0]]))
            reached.extend(ranks[block] for block in _targets(result))
            return result

        def other_paths() -> State:
            rest = self._only(state, others)
            return self._advance(rest, min(reached)) if reached[1:] else rest

        condition = self._tracer.memory.value_of(state[_At(first)])
        return _with_known_flag(
            regions.fork(self._tracer, condition, (first_path, other_paths), _add_flags)
        )

    def _only(self, state: State, blocks: list[Block]) -> State:
        live = frozenset[str]().union(*(self._flow.live[block] for block in blocks))
        return _with_known_flag(
            {
                key: thing
                for key, thing in state.items()
                if key in live or getattr(key, "block", None) in blocks
            }
        )

    def _snapshot(self, block: Block) -> State:
        frame = self._frame
        state: State = {
            name: frame.variables.get(name, NULL) for name in sorted(self._flow.live[block])
        }
        state |= {_OnStack(block, depth): thing for depth, thing in enumerate(frame.stack)}
        return state | {_At(block): True}

    def _restore(self, state: State, block: Block) -> None:
        frame = self._frame
        frame.variables = {name: state[name] for name in self._flow.live[block]}
        frame.stack = []
        while (key := _OnStack(block, len(frame.stack))) in state:
            frame.stack.append(state[key])

    def _iterator(self, header: Block) -> Any:
        is_for = header.instructions and header.instructions[0].op is Op.NEXT
        return self._frame.stack[self._frame.iterator_depth()] if is_for else None

    def _stays_a_loop(self, header: Block) -> bool:
        builder, iterator = self._tracer.builder, self._iterator(header)
        strategy = self._tracer.strategy
        must_unroll = header in self._flow.collecting or strategy.must_unroll(header)
        if header in strategy.broken_loops:  # its first iteration leads to the break
            return False
        if iterator is not None:
            if not isinstance(iterator, Counted) or not iterator.is_new:
                return False
            length = builder.hint(iterator.length) if must_unroll else iterator.length
            longest = LONGEST_UNROLLED if must_unroll else ALWAYS_UNROLLED
            return not isinstance(length, int) or length > longest
        is_back = self._frame.block is self._flow.latches[header]
        trips, place = (
            self._unrolling[header] if is_back and header in self._unrolling else (0, builder.graph)
        )
        self._unrolling[header] = trips + 1, place
        return not must_unroll or trips >= LONGEST_UNROLLED or place is not builder.graph

    def _loop(self, header: Block) -> State:
        tracer, latch, iterator = self._tracer, self._flow.latches[header], self._iterator(header)
        if iterator is not None:
            tracer.memory.advance(iterator)
            depth = self._frame.iterator_depth()
            for name, value in {"is_looped": True, "position": 0, "has_item": False}.items():
                tracer.transaction.replace(vars(iterator), name, value)
        first = {
            k: tracer.reader.force(x) if _is_unread_array(x) else x
            for k, x in self._snapshot(header).items()
        }
        exits: list[Block] = []

        roles = _Roles(tracer, first)

        def body(index: Size, state: State) -> State:
            tracer.flags.begin_trip()
            state = roles.for_each(state, functools.partial(iteration, index))
            exits.extend(b for b in _targets(state) if b is not header and b not in exits)
            tracer.flags.end_trip(may_end_early=bool(exits))
            first.update({_At(block): False for block in exits})
            return {_At(block): False for block in [header, *exits]} | state

        def iteration(index: Size, state: State) -> State:
            self._restore(state, header)
            if iterator is not None:
                iterator.position, iterator.has_item = index, True
            tracer.exits.wants_pause = True
            outcome = self._run_block(header)
            state = self._snapshot(outcome) if isinstance(outcome, Block) else outcome
            state = self._advance(state, self._flow.ranks[latch])
            return roles.packed({_moved(key, latch, header): thing for key, thing in state.items()})

        tracer.open_loops.append(header)
        tracer.has_looped = True
        limit = None if iterator is None else iterator.length
        while True:
            with contextlib.suppress(_NamesAreSwapped):
                state = regions.repeat(tracer, limit, first, body, lambda state: state[_At(header)])
                break
        state = roles.for_each(state, lambda unpacked: unpacked)
        tracer.open_loops.pop()
        if iterator is None:
            if not exits:
                raise Unsupported("statement", "a loop has no way out")
            return self._only(state, exits)
        # The paths that are still at the header have run out of items.
        iterator.is_spent, done = True, header.instructions[0].argument
        for above in (depth, depth + 1):
            state.pop(_OnStack(header, above), None)
        end_progress(tracer, iterator.source)
        if done in exits:
            flags = (tracer.memory.value_of(state.pop(_At(block))) for block in (header, done))
            state[_At(done)] = Array(with_kind(next(flags) | next(flags), Kind.PYTHON))
        state = {_moved(key, header, done): thing for key, thing in state.items()}
        return self._only(state, [*exits, done])


def _is_unread_array(thing: Any) -> bool:
    return isinstance(thing, Unread) and type_of(thing.real) is not None and np.ndim(thing.real) > 0


def _moved(key: Any, old: Block, new: Block) -> Any:
    return key._replace(block=new) if getattr(key, "block", None) is old else key


def _add_flags(states: list[State]) -> None:
    for block in [block for state in states for block in _targets(state)]:
        for state in states:
            state.setdefault(_At(block), False)


def _with_known_flag(state: State) -> State:
    targets = _targets(state)
    return state | {_At(targets[0]): True} if len(targets) == 1 else state


def end_progress(tracer: Tracer, source: tuple[Any, ...]) -> None:
    """After the loop over an iterator with this source."""
    if source[0] == "progress":
        tracer.call(tracer.call(getattr, (source[1], "close")))
    for part in source[1:]:
        if type(part) is tuple:
            end_progress(tracer, part)
