"""An attempt traces a call, or the rest of a frame, once with a given strategy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import is_array
from pijit._support.errors import Unsupported, WouldRaise
from pijit.bprop.budget import bounded
from pijit.ir.analysis import all_nodes, pruned
from pijit.ir.builder import Builder
from pijit.ir.functions import with_functions
from pijit.ir.graph import Graph
from pijit.ir.types import Kind
from pijit.ops.primitives.host import look
from pijit.tracer.bytecode.flow import flow_of
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.bytecode.listing import StackItem, listing_of
from pijit.tracer.control.interpreter import Frame
from pijit.tracer.control.paths import Walker
from pijit.tracer.deopt import checkpoints
from pijit.tracer.deopt.failures import failure_of
from pijit.tracer.deopt.recipes import Recipe
from pijit.tracer.deopt.resumption import Cursor, Outcome
from pijit.tracer.driver import float_errors, stores
from pijit.tracer.heap import entrance
from pijit.tracer.models import iteration, streams
from pijit.tracer.models.calls import PythonTracer
from pijit.tracer.state import overlaps
from pijit.tracer.state.breaks import Broken, Failure, TraceEnds, TryAgain
from pijit.tracer.state.callers import SizeHistory, Tensors
from pijit.tracer.state.exceptions import being_handled
from pijit.tracer.state.memory import Writes
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.strategy import Strategy
from pijit.tracer.state.values import Function, Source, Thing


class Names(NamedTuple):
    """This says what the user calls a function and its positional parameters."""

    function: str
    parameters: list[str]

    def source(self, position: int) -> Source:
        expression = f"args[{position}]"
        is_named = position < len(self.parameters)
        return Source(expression, self.parameters[position] if is_named else expression)


class Request(NamedTuple):
    """This says what to trace. From a point, `args` is the stack and `kwargs` the variables."""

    function: Any
    args: Sequence[object]
    kwargs: Mapping[str, object]
    point: int | None
    names: Names
    history: SizeHistory
    tensors: Tensors
    library: str | None
    is_outermost: bool  # its graph's result is that of the jitted function
    is_transform: bool  # so the Tensors that it reads seldom need a gradient of their own
    expects_errors: bool = False  # as in a `Strategy`
    steps: Iterator[int] | None = None  # counts the traced instructions; it may raise to stop


class Attempt:
    """An attempt ends with a `failure`, or else with a graph and the statements that follow it."""

    def __init__(self, request: Request, strategy: Strategy) -> None:
        self._request, self._strategy = request, strategy
        self._builder = Builder(Graph(request.names.function), prefix="d")
        self.reader = Reader(self._builder, request.history, request.tensors, strategy.spans)
        self.tracer = PythonTracer(self.reader, strategy)
        self.failure: Failure | None = None
        self.is_whole, self.fills_plain_arrays = True, False
        self.may_be_redone = False  # by CPython, after a host call
        self.epilogue: list[str] = []
        self.updated: list[str] = []  # as in a `Capture`
        self.write_backs: list[int] = []  # likewise
        self.copied_items = 0  # likewise
        self.graph = self._builder.root

    def run(self) -> None:
        try:
            with self._builder.active():
                self._finish(self._traced())
        except (Unsupported, WouldRaise, RecursionError) as error:
            self.failure = failure_of(self.tracer.exits, error)
            self._give_up_a_handler(self.failure)
            self.graph.nodes, self.graph.outputs = [], []
        finally:
            self.reader.release()
            self.tracer.heap.release()
            del self.tracer.strategy  # whose spans hold the caller's arrays

    def _give_up_a_handler(self, failure: Failure) -> None:
        """Trace again with no edges to the handler that has failed, unless a cure may help it."""
        handling, strategy = being_handled(self.tracer.frames), self._strategy
        if handling is None or strategy.has_own_cure(failure._replace(has_edges=False)):
            return
        if (handling.handler, None) not in strategy.uncaught:
            strategy.uncaught.add((handling.handler, None))
            raise TryAgain

    def _traced(self) -> Recipe:
        try:
            result = self._call() if self._request.point is None else self._resume()
        except TraceEnds:
            recipe = self.tracer.exits.recipe(Recipe, "return", "out[0]", has_failed=False)
            if recipe is None:
                raise Broken(next(reversed(self.tracer.exits.reached.values()))) from None
            self.is_whole = False
            return recipe
        recipe = Recipe(self.tracer)
        text = recipe.expression(result)
        self.tracer.effects.write(recipe)
        for call in self.tracer.errstates.waiting_calls():
            recipe.statements.append(f"{recipe.expression(call)}()")
        if not self._request.is_outermost:
            text = recipe.call(Outcome, "out[0]", "()", text)
        recipe.statements.append(f"return {text}")
        return recipe

    def _call(self) -> Thing:
        request, reader = self._request, self.reader
        reader.guards.require("len({0}) == {1}", Source("args", "args"), len(request.args))
        test = "list({0}) == {1}" if request.kwargs else "not {0}"
        reader.guards.require(test, Source("kwargs", "kwargs"), [*request.kwargs])
        args = (reader.unread(x, request.names.source(n)) for n, x in enumerate(request.args))
        return self.tracer.call(self._function(), tuple(args), self._named(), is_tail=True)

    def _function(self) -> Thing:
        return self.reader.unread(self._request.function, Source("function", self.graph.name))

    def _named(self) -> dict[str, Thing]:
        items = self._request.kwargs.items()
        return {key: self.reader.unread(x, Source(f"kwargs[{key!r}]", key)) for key, x in items}

    def _resume(self) -> Thing:
        request, reader, tracer = self._request, self.reader, self.tracer
        assert request.point is not None
        live = flow_of(request.function.__code__).live_before(request.point)
        bound = live & request.kwargs.keys()
        given_variables = Source("kwargs", "variables")
        for name in sorted(live):
            test = "{1} in {0}" if name in bound else "{1} not in {0}"
            reader.guards.require(test, given_variables, name)
        variables = {name: thing for name, thing in self._named().items() if name in bound}
        function = reader.force(self._function())
        assert isinstance(function, Function)
        frame = Frame(tracer, function, variables, can_resume=True)
        frame.inherits = given_variables
        given = enumerate(request.args)
        unit = listing_of(request.function.__code__).units[request.point]
        tracer.exits.began_in_try = tracer.exits.has_tries = unit.handler is not None
        for item in unit.stack or ():
            number, real = (0, NULL) if item is StackItem.NULL else next(given)
            source = Source(f"args[{number}]", f"operand {number}")
            if type(real) is Cursor:
                frame.stack.append(tracer.memory.note(iteration.from_cursor(tracer, real, source)))
            else:
                frame.stack.append(NULL if item is StackItem.NULL else reader.unread(real, source))
        return Walker(frame).result(request.point)

    def _finish(self, recipe: Recipe) -> None:
        """Complete the graph and its guards, or raise `TryAgain` if the strategy must change."""
        strategy, tracer = self._strategy, self.tracer
        self.graph.outputs, self.epilogue = recipe.values, recipe.statements
        self.write_backs = recipe.write_backs
        has_left = len(tracer.slots) or tracer.memory.has_written_outside
        if self.reader.boxed_inputs and not strategy.has_tensors and has_left:
            strategy.has_tensors, strategy.has_hosts = True, self._request.is_transform
            strategy.writes, strategy.spans = Writes.BY_COPY, []
            raise TryAgain
        self.copied_items = entrance.finish(tracer.heap)
        float_errors.raise_in_place(self.graph, self.reader.guards)
        self._give_checks_their_frames()
        if self.reader.boxed_inputs and not self._request.is_transform:
            tensors = [self.graph.inputs[number] for number in self.reader.boxed_inputs]
            bounded(list(self.graph.nodes), tensors, None)
        stores.spare_other_elements(self.graph, tracer.memory.marks)
        self._guard_writes()
        self.fills_plain_arrays = any(is_array(a.real) for a in tracer.memory.copied.values())
        self.reader.identities.guard()
        looks = {x.attributes["slot"] for x in all_nodes(self.graph.nodes) if x.primitive is look}
        if looks.isdisjoint(tracer.flags.waiting_slots):
            self.updated = [*dict.fromkeys(map(self.reader.guards.load, tracer.effects.updated))]
        self.graph = _all_pruned(self.graph)

    def _give_checks_their_frames(self) -> None:
        """Attach frames to the checks, and retry if a redo would repeat an effect."""
        strategy, tracer = self._strategy, self.tracer
        if not tracer.exits.wants_frames():
            return
        redone = checkpoints.attach(self.graph, tracer.exits.catching_loops)
        if redone.outside_writes:
            strategy.writes, strategy.spans = Writes.BY_COPY, []
            raise TryAgain
        if redone.host_calls and not streams.can_draw_again(tracer):
            strategy.has_hosts = False
            raise TryAgain
        self.may_be_redone = redone.host_calls

    def _guard_writes(self) -> None:
        reader, strategy = self.reader, self._strategy
        inputs = {id(array): array for array in reader.arrays.values()}.values()
        arrays = [array for array in inputs if array.held.type.kind is Kind.ARRAY]
        written = [array for array in arrays if array.buffer is not None]
        only_read = [array for array in arrays if array.buffer is None]
        if not reader.guard_spans():
            strategy.writes, strategy.spans = Writes.NEVER, []
            raise TryAgain
        if not written:
            return
        reals = [tuple(array.real for array in some) for some in (written, only_read)]
        spans = overlaps.groups(*([x for x in some if type(x) is np.ndarray] for some in reals))
        everything = reals[0] + reals[1]
        meet = (overlaps.meets_on_device(x, everything[n + 1 :]) for n, x in enumerate(reals[0]))
        if spans or any(meet) or not reader.tensors.are_apart(*reals):
            can_span = spans and strategy.writes is Writes.IN_PLACE and not strategy.spans
            if can_span and all(span.fits() for span in spans):
                strategy.spans = spans
            else:
                strategy.writes, strategy.spans = Writes.NEVER, []
            raise TryAgain
        sources = [[a.source for a in some if a.source] for some in (written, only_read)]
        for test in [overlaps.are_apart, *[reader.tensors.are_apart] * bool(reader.boxed_inputs)]:
            why = "no written array overlaps another"
            reader.guards.require_answer(test, *sources, gives=True, why=why)


def _all_pruned(graph: Graph) -> Graph:
    return with_functions(pruned(graph), _all_pruned)
