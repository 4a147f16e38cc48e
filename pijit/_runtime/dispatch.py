"""What is known of one jitted function: where traces start, their guarded variants, and why."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from pijit._runtime import reports
from pijit._support import settings, timeline
from pijit._support.errors import GraphBreakError, SideExit
from pijit._support.locks import ForkSafeLock
from pijit._support.trees import MAPPINGS, SEQUENCES, is_named_tuple, items_of
from pijit.autograd import recorder, turns
from pijit.autograd.excerpts import ExcerptingGraph
from pijit.autograd.modes import NESTED, RECORDING
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, unboxed
from pijit.executor.backends.numpy.code import make_matcher
from pijit.executor.run.choice import program_for
from pijit.executor.run.program import Context, Program
from pijit.ir.analysis import has_host_effects, host_calls
from pijit.ir.graph import Graph, Position
from pijit.ops.primitives.collectives import transposed_results
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import can_be_split
from pijit.tracer.bytecode.flow import flow_of
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.driver.attempt import Names, Request
from pijit.tracer.driver.capture import Capture, capture
from pijit.tracer.state.breaks import Break, Site
from pijit.tracer.state.callers import SizeHistory
from pijit.tracer.state.guards import MISS, Guards

MOST_GRAPHS = 32  # from one point
MOST_VOID_TRACES = 8
# Of the processor. A stop in a loop may miss on each trip, and so trace many times in one call.
MOST_RETRACING_SECONDS, FREE_TRACES = 1.5, 2
MOST_DROPPED_STOPS = 32  # in one function
# Going from CPython to a graph and back costs as much as this many operations on small arrays. A
# point whose graphs save less is given up once it proves to be used often.
ROUND_TRIP, OFTEN = 12, 200
LONG_CALL = 0.0005  # seconds; beside this, looking for a graph costs little
VOID = object()  # no graph is worth running from here, so CPython goes on

Entry = Callable[[Any, Any, dict[str, Any]], Any]
_tracing = ForkSafeLock()


class Variant(NamedTuple):
    start: str
    guards: Guards
    runner: Program | RecordedGraph


@dataclass
class Options:
    names: Names
    library: str | None  # the installed package that the function is part of
    fullgraph: bool
    is_transform: bool


class Dispatcher:
    def __init__(
        self, function: Any, options: Options, context: Context, home: Position | None
    ) -> None:
        self.function, self.options, self.context, self.home = function, options, context, home
        self.name = options.names.function
        self.root = Point(self, options.names, home, is_outermost=True)
        self.capture: Callable[[Request, bool], Capture] = capture
        self.variants: list[Variant] = []
        self.breaks: dict[Break, None] = {}  # an ordered set
        self.reports: Counter[reports.Report] = Counter()
        self.plans: dict[tuple[CodeType, str, bool], Plan] = {}
        self.records = False  # Tensors have been seen in code that CPython runs
        self.takes_tensors = False  # and among its arguments
        self.open_calls = 0  # in all threads, of those that CPython takes part in
        self.idle_calls = 0  # since a graph last ran
        self.fault: tuple[Exception, Point] | None = None

    def plan(self, code: CodeType, is_recording: bool) -> "Plan":
        key = code, code.co_filename, is_recording  # equal code may come from two files
        return self.plans.get(key) or self.plans.setdefault(key, Plan(self, code, is_recording))

    def report(self, report: reports.Report) -> None:
        self.reports[report] += 1
        if self.reports[report] == 1 and settings.logs():
            print(report, file=sys.stderr)

    def note_break(self, why: Break) -> None:
        if why not in self.breaks:
            self.breaks[why] = None
            self.report(reports.of_break(why))

    def follow(self, site: Site, is_recording: bool) -> None:
        """Go on tracing after this site, also if CPython makes the calls that lead to it."""
        for depth, (code, unit) in enumerate(site, 1):
            self.plan(code, is_recording).extend(unit, is_call=depth < len(site))

    def settle_fault(self, is_excused: bool) -> None:
        """If the plain code raised too, the tracer merely tripped over the user's error first."""
        fault, self.fault = self.fault, None
        if fault and not is_excused:
            error, point = fault
            point.is_given_up = True
            self.note_break(
                Break("internal-error", f"the tracer failed with {error!r}", point.position)
            )
            settings.report_fault("trace", error, f"{self.name} could not be traced and runs plain")


class Plan:
    """Where one function's frames stop, in order to go on in a graph."""

    def __init__(self, dispatcher: Dispatcher, code: CodeType, is_recording: bool) -> None:
        self._dispatcher, self.code, self.is_recording = dispatcher, code, is_recording
        names = Names(code.co_name, list(code.co_varnames[: code.co_argcount]))
        self.entry = Point(dispatcher, names, self._position(code.co_firstlineno), self)
        self.stops: dict[int, Point] = {}
        self.calls: set[int] = set()  # those whose callees have plans too
        self.encoded: dict[Any, CodeType] = {}
        self.dropped: set[int] = set()

    def _position(self, line: int) -> Position:
        return Position(self.code.co_filename, line, self.code.co_name)

    def extend(self, unit: int, is_call: bool) -> None:
        if not can_be_split(self.code) or len(self.dropped) >= MOST_DROPPED_STOPS:
            return
        listing, flow = listing_of(self.code), flow_of(self.code)
        wanted = listing.points_after(unit, flow.points) | flow.loop_starts()
        new = wanted - self.dropped - self.stops.keys()
        if new or (is_call and unit not in self.calls):
            self.calls |= {unit} if is_call else set()
            self.add_stops(new)

    def add_stops(self, numbers: Iterable[int]) -> None:
        units, points = listing_of(self.code).units, {}
        for number in numbers:
            line = units[number].instrs[-1].lineno or self.code.co_firstlineno
            names = Names(f"{self.code.co_name}_from_{line}", [])
            points[number] = Point(self._dispatcher, names, self._position(line), self, number)
        self.stops, self.encoded = self.stops | points, {}

    def drop(self, number: int) -> None:
        self.dropped.add(number)
        self.stops = {each: point for each, point in self.stops.items() if each != number}
        self.encoded = {}


class Point:
    """A place that traces start from: a function's entry, or a stop in its middle."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        names: Names,
        position: Position | None,
        plan: Plan | None = None,
        number: int | None = None,
        is_outermost: bool = False,
    ) -> None:
        self._dispatcher, self._names, self.position = dispatcher, names, position
        self._plan, self._number, self._is_outermost = plan, number, is_outermost
        self.entries: list[Entry] = []
        self.is_given_up = False
        self.history = SizeHistory()
        self._latest: Variant | None = None
        self._misses = self._voids = self._graphs = self._errors = self._visits = 0
        self._gain = 0.0
        self._trace_seconds: list[float] = []
        self._shelved: list[Entry] = []

    def enter(self, function: Any, args: Any, kwargs: dict[str, Any], seen: int = 0) -> Any:
        """An `Outcome`, `VOID`, or the jitted function's result. `seen` entries have missed."""
        if self._shelved and Tensor not in map(type, (*args, *kwargs.values())):
            return self._run_plain(function, args, kwargs)
        self._unshelve()
        self._visits += 1
        if self._visits == OFTEN and self._plan and self._gain < ROUND_TRIP:
            self.is_given_up, self._misses = True, sys.maxsize
            self.entries.clear()
        while True:
            untried = self.entries[seen:]
            for entry in untried:
                if (result := entry(function, args, kwargs)) is not MISS:
                    if result is not VOID:
                        self._dispatcher.idle_calls = 0
                    return result
            seen += len(untried)
            if self.is_given_up or settings.disabled():
                return self._stay_in_cpython()
            with _tracing:
                if len(self.entries) == seen:  # else another thread has traced meanwhile
                    with timeline.span("trace", self._names.function):
                        new = self._trace(function, args, kwargs)
                    break
        result = new(function, args, kwargs) if new else VOID
        return VOID if result is MISS else result

    def _note_idle_call(self) -> None:
        """Short calls in which no graph runs stop paying for guards, until one is long."""
        dispatcher = self._dispatcher
        dispatcher.idle_calls += 1
        needs_entries = self._graphs or dispatcher.records or dispatcher.options.is_transform
        if dispatcher.idle_calls >= OFTEN and not needs_entries:
            with _tracing:
                self._shelved += self.entries
                self.entries.clear()

    def _run_plain(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if time.perf_counter() - start > LONG_CALL:
            self._unshelve()
        return result

    def _unshelve(self) -> None:
        if self._shelved:
            with _tracing:
                self.entries += self._shelved
                self._shelved, self._dispatcher.idle_calls = [], 0

    def _stay_in_cpython(self) -> Any:
        """Guards that mostly miss only cost time."""
        self._misses += 1
        if 4 * self._misses > self._dispatcher.context.calls:
            self.entries.clear()
            if self._plan and self._number in self._plan.stops:
                self._plan.drop(self._number)
        return VOID

    def _give_up(self, why: Break) -> None:
        self._dispatcher.note_break(why)
        if self._dispatcher.options.fullgraph:
            raise GraphBreakError(str(reports.of_break(why)))
        self.is_given_up = True
        if not self._dispatcher.context.is_automatic:
            settings.warn(str(reports.of_break(why)))

    def _trace(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Entry | None:
        dispatcher, options = self._dispatcher, self._dispatcher.options
        self._misses += 1
        if not cpython.IS_SUPPORTED:
            self.is_given_up, reason = True, "this Python's bytecode is unknown"
            dispatcher.note_break(Break("python-version", reason, self.position))
            settings.warn_once("python", f"{reason}; nothing is compiled")
            return None
        is_costly = sum(self._trace_seconds[FREE_TRACES:]) > MOST_RETRACING_SECONDS
        if self._graphs >= MOST_GRAPHS or (is_costly and self._number is not None):
            reason = f"the guards of {self._graphs} graphs all miss"
            self._give_up(Break("too-many-variants", reason, self.position))
            self._stay_in_cpython()
            return None
        is_recording = bool(self._plan and self._plan.is_recording)
        request = Request(
            *(function, args, kwargs, self._number, self._names, self.history),
            *(recorder.tensors(is_recording), options.library, self._is_outermost),
            is_transform=options.is_transform and self._is_outermost,
        )
        start = time.thread_time()
        try:
            captured = dispatcher.capture(request, options.fullgraph)
        except Exception as error:  # noqa: BLE001 - reported by settle_fault
            dispatcher.fault = error, self
            return None
        self._trace_seconds.append(time.thread_time() - start)
        return self._adopt(captured, is_recording, (function, args, kwargs))

    def _adopt(self, captured: Capture, is_recording: bool, call: Any) -> Entry | None:
        dispatcher = self._dispatcher
        breaks = [] if captured.raises else captured.breaks
        if breaks and breaks[0].kind in reports.GIVING_UP:
            self._give_up(breaks[0])
            return None
        for why in breaks:
            dispatcher.note_break(why)
        if breaks and dispatcher.options.fullgraph:
            raise GraphBreakError(str(reports.of_break(breaks[0])))
        is_partial = captured.is_void or not captured.is_whole or not self._is_outermost
        is_partial |= captured.fills_plain_arrays and not dispatcher.options.is_transform
        if captured.boxed_inputs and is_partial and not is_recording:
            dispatcher.records = True  # and this part is traced again, for the recorder
            return self._add_void(captured)
        for site in [] if captured.raises else captured.sites:
            dispatcher.follow(site, is_recording)
        return self._add_void(captured) if captured.is_void else self._add_variant(captured, call)

    def _add_void(self, captured: Capture) -> Entry | None:
        if self._plan and self._number is not None and not (self.entries or captured.raises):
            self._plan.drop(self._number)
            return None
        load, matches = captured.inputs(), make_matcher(captured.graph, captured.is_resident)

        def entry(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            inputs = load(function, args, kwargs)
            if inputs is MISS or not matches(*map(data_of, inputs)):
                return MISS
            if self._is_outermost:
                self._note_idle_call()
            return VOID

        self._errors += captured.raises
        self._voids += not captured.raises
        if not captured.raises or self._errors <= MOST_VOID_TRACES:
            self.entries.append(entry)
        self.is_given_up = self._voids >= MOST_VOID_TRACES
        return None

    def _add_variant(self, captured: Capture, call: Any) -> Entry:
        dispatcher, context = self._dispatcher, self._dispatcher.context
        runner: Program | RecordedGraph
        is_transform = dispatcher.options.is_transform and self._is_outermost
        takes_turn = bool(transposed_results(captured.graph.nodes))
        if captured.boxed_inputs or (takes_turn and self._plan and self._plan.is_recording):
            runner = ExcerptingGraph(
                captured.graph,
                captured.boxed_inputs,
                Tensor._of,
                context,
                captured.is_resident,
                records=captured.keeps_history or not is_transform,
                write_backs=captured.write_backs,
            )
        else:
            runner = program_for(captured.graph, context, captured.is_resident)
        counters = context if self._is_outermost and captured.is_whole else None
        entry = captured.entry(runner, counters)
        if is_transform and captured.boxed_inputs:
            entry = _with_plain_results(entry, captured)
        elif takes_turn:
            entry = _following_collectives(entry, captured, isinstance(runner, RecordedGraph))
        if self._latest:
            change = _what_changed(self._latest, captured.graph, call)
            dispatcher.report(reports.of_recompile(self.position, change))
        for node in host_calls(captured.graph):
            dispatcher.report(reports.of_host_call(node))
        start = "the call" if self._is_outermost else str(self.position)
        self._latest, self._graphs = Variant(start, captured.guards, runner), self._graphs + 1
        self._gain = max(self._gain, captured.gain)
        dispatcher.variants.append(self._latest)
        self.entries.append(entry)
        return entry


def _what_changed(earlier: Variant, graph: Graph, call: Any) -> str:
    if failure := earlier.guards.first_failure(*call):
        return f"the last graph needs `{failure}`, which no longer holds"
    for old, new in zip(earlier.runner.graph.inputs, graph.inputs, strict=False):
        if old.name == new.name and str(old.type) != str(new.type):
            return f"{new.name} was {old.type} and is now {new.type}"
    assumed = ", ".join(each.render() for each in earlier.runner.graph.assumptions)
    return f"the last graph assumes that {assumed or 'its sizes stay as they were'}"


def has_tensors(args: Any, kwargs: dict[str, Any]) -> bool:
    """The arguments may nest deeper than Python recurses, or hold themselves."""
    pending, seen = [*args, *kwargs.values()], set()
    while pending:
        kind = type(thing := pending.pop())
        if kind is Tensor:
            return True
        if (kind in SEQUENCES + MAPPINGS or is_named_tuple(kind)) and id(thing) not in seen:
            seen.add(id(thing))
            pending += items_of(thing)
    return False


def _following_collectives(entry: Entry, captured: Capture, is_recorded: bool) -> Entry:
    """Leaves a call to the recorder if the graph would not transpose them as other ranks do."""
    load, matches = captured.inputs(), make_matcher(captured.graph)

    def enter(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A recorded backward pass takes what its collectives received as constants.
        is_unfit = NESTED.get() if is_recorded else turns.follows_all() or has_tensors(args, kwargs)
        if not (is_unfit and RECORDING.get()):
            return entry(function, args, kwargs)
        inputs = load(function, args, kwargs)
        if inputs is MISS or not matches(*map(data_of, inputs) if is_recorded else inputs):
            return MISS
        raise SideExit("the gradient of its collectives is left to the recorder")

    return enter


def _with_plain_results(entry: Entry, captured: Capture) -> Entry:
    """The entry of a transform that reads Tensors. It records only if one of them needs that."""

    def unrecorded(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return unboxed(entry(function, args, kwargs))

    if not captured.keeps_history:
        return unrecorded
    if not (captured.fills_plain_arrays or has_host_effects(captured.graph.nodes)):
        return entry
    load, matches = captured.inputs(), make_matcher(captured.graph, captured.is_resident)

    def left_to_the_recorder(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = load(function, args, kwargs)
        if inputs is MISS or not matches(*map(data_of, inputs)):
            return MISS
        raise SideExit("a gradient that acts on the outside is differentiated through Tensors")

    return left_to_the_recorder
