"""This holds what one trace knows so far: the outside, the memory, and the calls that it is in."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from pijit._support.float_modes import Modes
from pijit.ir.graph import Position
from pijit.tracer.bytecode.decoder import free_variable
from pijit.tracer.bytecode.flow import flow_of
from pijit.tracer.bytecode.instructions import Block
from pijit.tracer.heap.moves import Heap
from pijit.tracer.state.errstates import Errstates
from pijit.tracer.state.exceptions import Raised
from pijit.tracer.state.memory import Memory
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.strategy import Strategy
from pijit.tracer.state.values import Args, Cell, Function, Replay, Source, Thing


class FrameState:
    """This is one call that is being traced, with all that CPython needs to go on with it."""

    def __init__(
        self, trace: "Trace", function: Function, variables: dict[str, Thing], can_resume: bool
    ) -> None:
        self.function, self.variables, self._force = function, variables, trace.reader.force
        self.can_resume = can_resume  # CPython could go on with it, and return to its caller's call
        self.settled = dict(variables)  # those that no region assigns, even if they are dead
        self.inherits: Source | None = None  # the variables of the real frame that it goes on from
        self.home, self.values_before = trace.builder.graph, len(trace.builder.producers)
        self.reentries = 0  # the calls of its own function that have been made within it
        names = map(free_variable, function.code.co_freevars)
        variables.update(zip(names, function.closure, strict=True))
        # Of a generator: it takes each item in place of a `yield`, and says whether to go on.
        self.consume: Callable[[Thing], Thing] | None = None
        self.fed_loops: tuple[Block, ...] = ()  # its loops whose trips such a generator is making
        self.stack: list[Thing] = []
        self.unit = 0
        self.stack_before: Args = ()  # the unit
        self.idle_call: list[Thing] = []  # the operands of its present call, with nothing in them
        self.flow = flow_of(function.code)
        self.block, self.line = self.flow.entry, function.code.co_firstlineno

    def cell(self, name: str) -> Cell:
        cell = self._force(self.variables[name])
        assert isinstance(cell, Cell)
        return cell


class Mark(NamedTuple):
    """A mark is a moment in a trace that it can return to."""

    changes: int
    frames: int
    loops: int
    sweeps: int
    position: Position | None


class Trace:
    def __init__(self, reader: Reader, strategy: Strategy) -> None:
        self.reader, self.builder, self.strategy = reader, reader.builder, strategy
        self.memory = Memory(reader, self.held, strategy.writes)
        self.transaction, self.errstates = self.memory.transaction, Errstates(reader)
        self.heap = Heap(self.memory, strategy, self._site)
        self.has_looped = self.has_edges = self.failed_in_region = False
        self.caught: set[tuple[object, type]] = set()  # handlers, each with a class that it takes
        self._exceptions: dict[type[BaseException], Raised] = {}
        self.open_sweeps = 0  # differentiated calls
        self.open_loops: list[Block] = []  # the headers of those being traced as loops
        self.remade: dict[
            int, tuple[Thing, Replay]
        ] = {}  # by id, classes that each call makes anew
        self.frames: list[FrameState] = []
        self._callers: list[Position | None] = []

    def held(self) -> list[Thing]:
        """Return all the things in the traced frames' variables and stacks."""
        return [x for frame in self.frames for x in (*frame.variables.values(), *frame.stack)]

    def float_modes(self) -> Modes:
        """Return what the traced code has set for floating-point errors, where it now is."""
        return self.errstates.modes(f.stack for f in self.frames) if self.errstates.are_used else ()

    def exception_of(self, kind: type[BaseException]) -> Raised:
        return self._exceptions.setdefault(kind, Raised(kind))

    def _site(self) -> Hashable:
        return tuple((frame.function.code, frame.unit) for frame in self.frames)

    def enter(self, frame: FrameState) -> None:
        self.frames.append(frame)
        self._callers.append(self.builder.position)

    def leave(self) -> None:
        self.frames.pop()
        self.builder.position = self._callers.pop()

    def mark(self) -> Mark:
        counts = len(self.frames), len(self.open_loops), self.open_sweeps
        return Mark(self.transaction.mark(), *counts, self.builder.position)

    def unwind(self, mark: Mark) -> None:
        """Leave the calls and loops that an exception has cut short since the mark."""
        del self.frames[mark.frames :], self._callers[mark.frames :], self.open_loops[mark.loops :]
        self.open_sweeps, self.builder.position = mark.sweeps, mark.position

    def roll_back(self, mark: Mark) -> None:
        """Forget a region that was begun after the mark, and has failed."""
        self.unwind(mark)
        self.transaction.roll_back(mark.changes)
        self.failed_in_region = False
