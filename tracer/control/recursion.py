"""A call of a Python function is inlined, unless it is part of a large recursion.

Such a recursion becomes a function of the graph. That is traced like a loop's body, again and again
until the types of its arguments and results settle. If it has no such form, its first level is
inlined, which may only set things up. If the rest has none either, all of it is inlined.
"""

import sys
from functools import partial

from pijit._support.errors import Unsupported
from pijit._support.libraries import library_of
from pijit.ir.analysis import all_nodes
from pijit.ir.graph import Graph, Value
from pijit.ir.types import INT, Kind, Type
from pijit.ops.primitives import control, host
from pijit.ops.primitives.runtime import ensure, size_value
from pijit.tracer.control import regions
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.merging import Merger, State
from pijit.tracer.control.paths import Walker
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.breaks import Aliased, PathEnds, TryAgain
from pijit.tracer.state.exceptions import is_in_try
from pijit.tracer.state.kinds import leaves_of
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.values import Array, Function, Kwargs, Thing
from pijit.tracer.trace import FrameState

# Up to these, inlining pays: equal calls share their nodes, and all of them fuse.
DEEPEST_INLINED, MOST_INLINED, MOST_INLINED_VALUES = 30, 400, 1000
MOST_REENTRIES = 2000  # of a recursion that can only be inlined
_RESULT = "result"


class _DoesNotRecur(Exception):
    """A call of a recursive function has ended without calling itself."""


def call(tracer: Tracer, function: Function, variables: Kwargs, can_resume: bool) -> Thing:
    """Trace a call of a function that is no generator, and return its result."""
    code, strategy, opened = function.code, tracer.strategy, tracer.open_functions
    if any(each.function.code is code for each in opened):
        return opened[-1].call_itself(function, variables)
    frames = tracer.frames[opened[-1].outer_frames if opened else 0 :]
    levels = [frame for frame in frames if frame.function.code is code]
    is_inlined = code in strategy.inlined or Cure.UNROLL_ALL in strategy.cures
    if levels and library_of(code.co_filename) != "pijit":
        levels[0].reentries += 1
        if is_inlined and levels[0].reentries > MOST_REENTRIES:
            raise Unsupported("too-large", f"over {MOST_REENTRIES} recursive calls are inlined")
        if not is_inlined and code not in strategy.recursive and _is_large(tracer, levels):
            strategy.recursive.add(code)
            raise TryAgain
    if code in strategy.recursive and not is_inlined and (levels or code not in strategy.peeled):
        mark = tracer.mark()
        try:
            return _Recursion(tracer, function).first_call(dict(variables.items()))
        except _DoesNotRecur:  # for these arguments, which a loop around it may yet widen
            tracer.roll_back(mark)
        except Unsupported as error:
            tracer.roll_back(mark)
            if levels:
                strategy.inlined[code] = str(error)
            strategy.peeled.add(code)
    return Walker(Frame(tracer, function, variables, can_resume)).result()


def _is_large(tracer: Tracer, levels: list[FrameState]) -> bool:
    """Return whether a recursion is too large to inline, or has a depth that the data decide."""
    first, builder = levels[0], tracer.builder
    if len({*(level.home for level in levels), builder.graph}) > 2:
        return True
    is_wide = len(builder.producers) - first.values_before > MOST_INLINED_VALUES
    return is_wide or len(levels) > DEEPEST_INLINED or first.reentries > MOST_INLINED


class _Recursion:
    """This traces a recursive function once. Entries that it assigns go in and out by value."""

    def __init__(self, tracer: Tracer, function: Function) -> None:
        self.function, self.outer_frames = function, len(tracer.frames)
        self._tracer, self._sweeps, self._modes = tracer, tracer.open_sweeps, tracer.float_modes()
        self._arguments, self._results = Merger(tracer, by_reference=True), Merger(tracer)
        self._entries: State = {}  # as they are before the first call
        self._depth = Value(Type(INT, (), Kind.PYTHON))  # in frames, as Python would count them
        self._has_recurred = self._lacks_results = False

    def first_call(self, variables: State) -> Thing:
        tracer, memory = self._tracer, self._tracer.memory
        if is_in_try(tracer.frames):
            raise Unsupported("statement", "it lies in a `try`, which Ctrl-C would skip")
        start = memory.now()
        tracer.has_looped = True
        tracer.open_functions.append(self)
        try:
            body = None
            while body is None:
                switches = tracer.reader.shared_reads.switches
                body = self._body(variables)
        finally:
            tracer.open_functions.pop()
        others = (x for x in all_nodes(body.nodes) if x.primitive not in (host.pause, host.draw))
        if any("slot" in node.attributes or node.primitive.communicates for node in others):
            raise Unsupported("host-call", "it prints or makes another host call")
        if not self._has_recurred:
            raise _DoesNotRecur
        outer = (*self._arguments.outer_arrays(), *self._results.outer_arrays())
        if any(memory.has_changed_since(array, start) for array in outer):
            raise Aliased("it writes to an array that it also gives another name")
        if tracer.reader.shared_reads.switches > switches:  # it could not look at a flag
            tracer.flags.require_solitude()
        limit = sys.getrecursionlimit()
        why = f"the recursion limit is {limit}"
        tracer.reader.guards.require_answer(sys.getrecursionlimit, gives=limit, why=why)
        arguments = self._arguments.flatten(variables | self._entries)
        outputs = control.emit_call(body, [size_value(self.outer_frames), *arguments])
        tracer.heap.regrow()
        tracer.heap.note_growth(tracer.heap.grown[body], tracer.builder.open_graphs)
        return self._returned(outputs)

    def _body(self, first: State) -> Graph | None:
        """Trace the function once, and return it unless it must be traced again."""
        tracer, arguments, results = self._tracer, self._arguments, self._results
        self._admit(first | self._entries)
        promotions, entries = len(tracer.memory.promoted), len(self._entries)
        arguments.has_widened = results.has_widened = self._lacks_results = False
        body = Graph(self.function.code.co_name, [self._depth, *map(Value, arguments.types())])
        with regions.inside(tracer, body):
            tracer.builder.repeating.add(body)
            ensure(self._depth < sys.getrecursionlimit(), control.TOO_DEEP)
            state = regions.or_exit(tracer, partial(self._run, body.inputs[1:]))
            if state is None:
                if not arguments.has_widened:
                    raise Unsupported("statement", "it has no way out")
                return None
            self._entries |= regions.entries_before(tracer, state)
            results.admit(state)
            has_changed = arguments.has_widened or results.has_widened or self._lacks_results
            has_changed |= any(map(results.is_outside, tracer.memory.promoted[promotions:]))
            if has_changed or len(self._entries) > entries:
                return None
            body.outputs = results.flatten(state)
        return body

    def _run(self, inputs: list[Value]) -> State:
        tracer = self._tracer
        given = regions.with_entries_put(tracer, self._arguments.rebuild(inputs))
        variables = {str(name): thing for name, thing in given.items()}
        if not tracer.open_sweeps:
            tracer.exits.save_at_ctrl_c()
        frame = Frame(tracer, self.function, variables, can_resume=False)
        return {_RESULT: Walker(frame).result()}

    def _admit(self, arguments: State) -> None:
        self._arguments.admit(arguments)
        if not self._arguments.pass_by_value():
            raise Unsupported("merge", "it passes on objects that differ in each call")

    def call_itself(self, function: Function, variables: dict[str, Thing]) -> Thing:
        tracer = self._tracer
        if function is not self.function or tracer.open_sweeps != self._sweeps:
            raise Unsupported(
                "statement", "it is entangled with another recursion, or with a gradient"
            )
        if tracer.float_modes() != self._modes:
            raise Unsupported("statement", "its levels differ in their np.errstate")
        arguments = regions.entries_before(tracer, self._entries) | variables
        self._admit(arguments)
        self._has_recurred = True
        if not self._results.forms:
            self._lacks_results = True
            raise PathEnds("its results are not known yet")
        depth = self._depth + (len(tracer.frames) - self.outer_frames)
        values = [depth, *self._arguments.flatten(arguments)]
        outputs = control.emit_recur(values, self._results.types())
        tracer.memory.latest_call = tracer.memory.now()
        if self._results.has_shared_arrays():  # it may have returned a copy of what it was given
            for array in leaves_of(arguments):
                if isinstance(array, Array) and not self._results.is_outside(owner_of(array)):
                    owner_of(array).is_shared = True
        return self._returned(outputs)

    def _returned(self, outputs: tuple[Value, ...]) -> Thing:
        return regions.with_entries_put(self._tracer, self._results.rebuild(outputs))[_RESULT]
