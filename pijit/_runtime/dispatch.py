"""What is known of one jitted function: where traces start, their guarded variants, and why."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from pijit._runtime import entries, reports, tiers, traces, variants
from pijit._runtime.budget import Budget
from pijit._runtime.catching import Catching
from pijit._runtime.entries import VOID
from pijit._runtime.findings import Findings
from pijit._runtime.gates import Gate
from pijit._runtime.variants import Variant
from pijit._support import settings, timeline
from pijit._support.company import is_from_a_signal
from pijit._support.errors import GraphBreakError, SideExit
from pijit._support.locks import ForkSafeLock
from pijit.autograd import recorder
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.tensor import Tensor
from pijit.executor.queues import WAITS
from pijit.executor.run.program import Context, NotCompiled
from pijit.ir.graph import Position
from pijit.ops.primitives import rounding
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import can_be_split
from pijit.tracer.bytecode.flow import flow_of
from pijit.tracer.bytecode.listing import listing_of
from pijit.tracer.driver.attempt import Names, Request
from pijit.tracer.driver.capture import Capture, capture
from pijit.tracer.driver.costs import Costs, total
from pijit.tracer.state.breaks import Break, Site
from pijit.tracer.state.callers import SizeHistory
from pijit.tracer.state.guards import MISS, Entry
from pijit.tracer.state.strategy import OutOfTime

FEW_GRAPHS, MOST_GRAPHS = 4, 32  # from one point
MOST_VOID_TRACES = 8
# Of the processor. A stop in a loop may miss on each trip, and so trace many times in one call.
MOST_RETRACING_SECONDS, FREE_TRACES = 1.5, 2
MOST_DROPPED_STOPS = 32  # in one function
OFTEN = 200  # visits, after which a point whose graphs save nothing is given up

_tracing = ForkSafeLock()


@dataclass
class Options:
    names: Names
    library: str | None  # the installed package that the function is part of
    fullgraph: bool
    is_transform: bool
    has_rival: bool  # CPython can run the function as quickly as the user's plain code would


class Dispatcher:
    """It holds one jitted function's points and plans, with its budget and its reports.

    It is part of cycles, so it must not hold the function, whose closure would then be freed late.
    """

    def __init__(self, options: Options, context: Context, home: Position | None) -> None:
        self.options, self.context, self.home = options, context, home
        self.name = options.names.function
        self.root = Point(self, options.names, home, is_outermost=True)
        has_choice = context.backend == "c" and not (context.wait or options.fullgraph)
        has_choice &= options.has_rival
        self.budget = Budget(tiers.CREDIT, tiers.SHARE) if has_choice else None
        self.referee = tiers.Referee(self.estimate)
        self.referee.is_watching = options.has_rival
        self.put_off_at: int | None = None  # the count of the user's waits, when work last was
        self.disturbances = 0  # traces, and work put off; a call with one is not typical
        self.long_call = Gate()  # opens in a call that CPython runs for want of a graph
        self.variants: list[Variant] = []
        self.breaks: dict[Break, None] = {}  # an ordered set
        self.findings = Findings(self.name, home, context)
        self.reports, self.timesheet = self.findings.reports, self.findings.timesheet
        self.plans: dict[tuple[CodeType, str, bool], Plan] = {}
        self.records = False  # Tensors have been seen in code that CPython runs
        self.takes_tensors = False  # and among its arguments
        self.catching = Catching(self._forget)
        # An item for each call that CPython takes part in, in all threads. A sum would need a lock.
        self.open_calls: list[None] = []
        self.fault: tuple[Exception, Point] | None = None

    @property
    def is_tiered(self) -> bool:
        """It is true if CPython may do for now what a graph could, which is too slow on Tensors."""
        return self.budget is not None and not (self.context.wait or self.records)

    @property
    def is_restless(self) -> bool:
        return self.is_tiered and bool(self.plans) and len(self.variants) >= tiers.RESTLESS_GRAPHS

    def waits_in_cpython(self) -> bool:
        """Return whether a call should run plain, as graphs between its breaks are not ready."""
        is_pending = not all(each.runner.is_native for each in self.variants)
        is_broken = self.is_tiered and bool(self.breaks)
        return is_pending and is_broken and self.referee.prefers_to_wait()

    def spending(self) -> contextlib.AbstractContextManager[None]:
        """Return a context whose work is charged to the budget, if there is one."""
        return self.budget.spending() if self.budget else contextlib.nullcontext()

    def put_off_tracing(self, seconds: float) -> None:
        """Close each stop that has no graph, since to go on from one costs a variant of its own."""
        for plan in list(self.plans.values()):
            for point in [each for each in plan.stops.values() if each.gate and not each.entries]:
                point.gate.close_for(seconds)

    def note_put_off(self) -> None:
        self.put_off_at, self.disturbances = WAITS[0], self.disturbances + 1

    def begin_call(self) -> bool:
        """Let the budget grow during a call, and return whether the call is urgent.

        It is if the user has waited since work was put off. It then does that work, and waits.
        """
        if self.budget:
            self.budget.start()
        if self.put_off_at in (None, WAITS[0]) or self.context.wait:
            return False
        self.put_off_at, self.context.wait = None, True
        for point in self._points():
            point.gate.open()
        return True

    def end_call(self, was_urgent: bool) -> None:
        self.context.wait &= not was_urgent
        if self.budget:
            self.budget.stop()

    def _points(self) -> Iterator["Point"]:
        yield self.root
        for plan in list(self.plans.values()):
            yield from (plan.entry, *plan.stops.values(), *plan.heads.values())

    def visits(self) -> int:
        """Return about how often the function has come to a point where a graph may start."""
        return self.context.calls + sum(x.visits for x in self._points() if x is not self.root)

    def estimate(self) -> Costs:
        """Return the costs of the graphs that have run, or a sure gain if they must be used."""
        if self.records or (self.variants and self.budget is None):
            return Costs(plain=math.inf)
        return total(point.costs.times(point.visits) for point in self._points() if point.visits)

    def plan(self, code: CodeType, is_recording: bool) -> "Plan":
        key = code, code.co_filename, is_recording  # equal code may come from two files
        return self.plans.get(key) or self.plans.setdefault(key, Plan(self, code, is_recording))

    def note_break(self, why: Break, is_void: bool, cause: reports.Report | None = None) -> None:
        """Report a break once. It `is_void` if CPython comes to it with no graph before."""
        if why not in self.breaks:
            self.breaks[why] = None
            self.findings.add_break(reports.of_break(why), why.about, is_void, cause)

    def follow(self, site: Site, is_recording: bool) -> None:
        """Go on tracing after this site, also if CPython makes the calls that lead to it."""
        for depth, (code, unit) in enumerate(site, 1):
            # Under `--auto`, a callee has gates of its own.
            is_call = depth < len(site) and not self.context.is_automatic
            self.plan(code, is_recording).extend(unit, is_call)

    def _forget(self) -> None:
        change = "a check has failed, and a `try` may catch it"
        self.findings.add(reports.of_recompile(self.home, change))
        for point in self._points():
            point.forget()

    def watch_loops(self, site: Site) -> None:
        """Let a long call stop in the first loops on the way to this site."""
        in_loops = (flow_of(code).loop_line(flow_of(code).points[at][0], code) for code, at in site)
        last = next((depth for depth, line in enumerate(in_loops) if line), 0)
        for depth, (code, unit) in enumerate(site[: last + 1]):
            plan = self.plan(code, is_recording=False)
            plan.add_heads()
            plan.calls |= {unit} if depth < last else set()
            plan.encoded = {}

    def settle_fault(self, is_excused: bool) -> None:
        """Report the tracer's latest fault, unless the plain code excused it by raising too."""
        fault, self.fault = self.fault, None
        if fault and not is_excused:
            error, point = fault
            point.is_given_up = True
            why = Break("internal-error", f"the tracer failed with {error!r}", point.position)
            self.note_break(why, is_void=True)
            settings.report_fault("trace", error, f"{self.name} could not be traced and runs plain")


class Plan:
    """A plan holds the points at which one function's frames stop, to go on in a graph."""

    def __init__(self, dispatcher: Dispatcher, code: CodeType, is_recording: bool) -> None:
        self._dispatcher, self.code, self.is_recording = dispatcher, code, is_recording
        names = Names(code.co_name, list(code.co_varnames[: code.co_argcount]))
        self.entry = Point(dispatcher, names, self._position(code.co_firstlineno), self)
        self.stops: dict[int, Point] = {}
        self.calls: set[int] = set()  # those whose callees have plans too
        self.encoded: dict[Any, CodeType] = {}
        self.dropped: set[int] = set()
        self.heads: dict[int, Point] = {}  # the stops that only a long call takes
        self.cold: set[int] = set()  # the points that are to get no stops
        self.history_at: Callable[[int], SizeHistory] = lambda _: SizeHistory()

    def _position(self, line: int) -> Position:
        return Position(self.code.co_filename, line, self.code.co_name)

    def extend(self, unit: int, is_call: bool) -> None:
        if not can_be_split(self.code) or len(self.dropped) >= MOST_DROPPED_STOPS:
            return
        listing, flow = listing_of(self.code), flow_of(self.code)
        wanted = listing.points_after(unit, flow.points) | flow.loop_starts()
        new = wanted - self.dropped - self.cold - self.stops.keys()
        if new or (is_call and unit not in self.calls):
            self.calls |= {unit} if is_call else set()
            self._add_stops(new)

    def add_ways_back(self, unit: int) -> None:
        """Let a frame that a failed check has left at this unit go on in a graph, a trip later."""
        if new := flow_of(self.code).ways_back(unit) - self.dropped - self.stops.keys():
            self._add_stops(new)

    def _add_stops(self, numbers: set[int]) -> None:
        self.stops, self.encoded = self.stops | self.points({n: Gate([True]) for n in numbers}), {}

    def add_heads(self) -> None:
        """Let a long call stop at the head of each loop."""
        if can_be_split(self.code) and not (self.heads or self.dropped):
            gates = dict.fromkeys(flow_of(self.code).heads(), self._dispatcher.long_call)
            self.heads = self.points(gates)

    def points(self, gates: Mapping[int, Gate]) -> dict[int, "Point"]:
        units, points = listing_of(self.code).units, {}
        for number, gate in gates.items():
            line = units[number].instrs[-1].lineno or self.code.co_firstlineno
            names = Names(f"{self.code.co_name}_from_{line}", [])
            point = Point(self._dispatcher, names, self._position(line), self, number)
            points[number], point.gate, point.history = point, gate, self.history_at(number)
        return points

    def drop(self, number: int) -> None:
        self.dropped.add(number)
        for point in filter(None, (self.stops.get(number), self.heads.get(number))):
            if point.gate is not self._dispatcher.long_call:
                point.gate.close_for_good()
        if number in self.heads or self.is_recording:
            self.encoded = {}  # as those have other gates, or none
        self.stops = {each: point for each, point in self.stops.items() if each != number}
        self.heads = {each: point for each, point in self.heads.items() if each != number}

    def is_deserted(self, number: int) -> bool:
        """Return whether a point has been dropped, with all others in the loops around it."""
        stops = [n for n, point in self.heads.items() if point.gate] + list(self.stops)
        return number in self.dropped and not flow_of(self.code).share_a_loop(number, stops)


class Point:
    """A point is where traces start from: a function's entry, or a stop in its middle."""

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
        self._usual: Entry | None = None  # the latest that ran a graph, which is tried first
        self.is_given_up = False
        self.history = SizeHistory()
        self._latest: Variant | None = None
        self.gate, self.costs = Gate([True]), Costs()  # those of its most valuable graph
        self._misses = self._voids = self._graphs = self._errors = self.visits = 0
        self._wanted = tiers.SHORTEST_TRACE  # seconds that the budget must hold for a trace
        self._trace_seconds: list[float] = []
        self._pause = tiers.FIRST_PAUSE
        self._cause: reports.Report | None = None  # the break that has led to traces from here

    def enter(self, function: Any, args: Any, kwargs: dict[str, Any], seen: int = 0) -> Any:
        """Return an `Outcome`, `VOID`, or the jitted function's result, tracing if need be.

        The first `seen` entries have missed already. `NotCompiled` asks CPython to go on for now.
        """
        self.visits += 1
        if self.visits == OFTEN and self._plan and self.costs.plain <= self.costs.native:
            self._abandon()
        try:
            if (usual := self._usual) and (result := usual(function, args, kwargs)) is not MISS:
                return result
            for entry in self.entries[seen:]:
                if entry is not usual and (result := entry(function, args, kwargs)) is not MISS:
                    self._usual = None if result is VOID or self._is_outermost else entry
                    return result
                seen += 1
            return self._trace_and_run(function, args, kwargs, seen)
        except NotCompiled as reason:
            self.visits -= 1
            if self._number is not None:
                self.gate.close_for(self.delay())
                if isinstance(reason, tiers.NotTraced):
                    self._dispatcher.put_off_tracing(self.delay())
            raise
        except SideExit as reason:
            if not self._dispatcher.catching.tries_again(reason):
                raise
        return self.enter(function, args, kwargs)

    def _abandon(self) -> None:
        if self.entries:
            self._report(reports.of_slow_stretch(self.position))
        self.is_given_up, self._misses = True, sys.maxsize
        self.forget()

    def _report(self, report: reports.Report) -> None:
        self._dispatcher.findings.add(report, self._cause)

    def delay(self) -> float:
        """Return the seconds after which a visit may find a graph, or a budget to make one."""
        budget = self._dispatcher.budget
        wait = (self._wanted - budget.left) / budget.share if budget else 0
        return max(wait, tiers.UNTIL_NEXT_LOOK)

    def back_off(self, wasted: float) -> None:
        """Close the gate after a failure that has `wasted` some seconds, for longer each time."""
        self._pause = max(self._pause * tiers.PAUSE_GROWTH, wasted / tiers.MOST_WASTE)
        self.visits -= 1
        self.gate.close_for(self._pause)
        if self._pause > tiers.LONGEST_PAUSE and self._plan and self._number is not None:
            self._plan.drop(self._number)  # as even a closed gate slows a tight loop

    def _trace_and_run(self, function: Any, args: Any, kwargs: dict[str, Any], seen: int) -> Any:
        if self.is_given_up or settings.disabled():
            return self._stay_in_cpython()
        with _tracing:
            if is_first := len(self.entries) <= seen:  # else another thread has traced meanwhile
                with (
                    timeline.span("trace", self._names.function),
                    self._dispatcher.spending(),
                    self._dispatcher.timesheet.tracing(),
                ):
                    new = self._trace(function, args, kwargs)
        if not is_first:
            self.visits -= 1
            return self.enter(function, args, kwargs, seen)
        result = new(function, args, kwargs) if new else VOID
        return VOID if result is MISS else result

    def forget(self) -> None:
        self.entries.clear()
        self._usual = self._latest = None

    def _stay_in_cpython(self) -> Any:
        """Count a miss and return `VOID`. Guards that mostly miss only cost time, so they go."""
        self._misses += 1
        if 4 * self._misses > self._dispatcher.context.calls:
            self.forget()
            if self._plan and self._number is not None:
                self._plan.drop(self._number)
        return VOID

    def _give_up(self, why: Break) -> None:
        cause = self._cause if why.kind == "too-many-variants" else None
        self._dispatcher.note_break(why, is_void=True, cause=cause)
        if self._dispatcher.options.fullgraph:
            raise GraphBreakError(str(reports.of_break(why)))
        self.is_given_up = True
        if not self._dispatcher.context.is_automatic:
            report = reports.of_break(why)
            settings.warn(
                str(
                    report._replace(fix=f"mend this first: {reports.in_a_line(cause)}")
                    if cause
                    else report
                )
            )

    def _trace(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Entry | None:
        dispatcher, options = self._dispatcher, self._dispatcher.options
        # Without a trace it is not known whether the code meets Tensors, and needs the recorder.
        is_free = dispatcher.is_tiered and not (Tensor._are_in_use or recorder.is_active())
        budget = dispatcher.budget if is_free or dispatcher.context.is_automatic else None
        if budget and budget.left < self._wanted:
            raise tiers.NotTraced("tracing must wait for its budget")
        self._misses += 1
        if self._plan and not self._cause:
            self._cause = dispatcher.findings.cause_of(self.position)
        dispatcher.findings.note_values([*args, *kwargs.values()], self._cause)
        if not cpython.IS_SUPPORTED:
            self.is_given_up, reason = True, "this Python's bytecode is unknown"
            dispatcher.note_break(Break("python-version", reason, self.position), is_void=True)
            settings.warn_once("python", f"{reason}; nothing is compiled")
            return None
        is_costly = sum(self._trace_seconds[FREE_TRACES:]) > MOST_RETRACING_SECONDS
        if dispatcher.context.is_automatic:
            is_costly |= self._graphs >= max(tiers.UNPROVEN_GRAPHS, self.visits / tiers.VISITS_EACH)
        if self._graphs >= MOST_GRAPHS or (is_costly and self._number is not None):
            failure = self._latest and self._latest.guards.first_failure(function, args, kwargs)
            reason = f"the guards of {self._graphs} graphs all miss"
            reason += f", the last one's at `{reports.shortened(failure)}`" if failure else ""
            self._give_up(Break("too-many-variants", reason, self.position))
            self._stay_in_cpython()
            return None
        is_recording = bool(self._plan and self._plan.is_recording)
        request = Request(
            *(function, args, kwargs, self._number, self._names, self.history),
            *(recorder.tensors(is_recording), options.library, self._is_outermost),
            is_transform=options.is_transform and self._is_outermost,
            expects_errors=dispatcher.catching.expects_errors,
        )
        start = time.thread_time()
        try:
            captured = self._captured(request, budget)
        except OutOfTime as error:
            self._wanted = tiers.REGROWTH * max(error.seconds, self._wanted)
            self._report(reports.of_postponement(self.position))
            dispatcher.watch_loops(() if dispatcher.context.is_automatic else error.site)
            captured = None
        except Exception as error:  # settle_fault reports it
            if is_from_a_signal(error):
                raise
            dispatcher.fault = error, self
            return None
        if captured is None:  # raised only here, so as not to hold on to the trace
            raise tiers.NotTraced("tracing ran out of time")
        self._trace_seconds.append(time.thread_time() - start)
        self._wanted = tiers.SHORTEST_TRACE
        dispatcher.disturbances += 1
        if not options.is_transform:
            dispatcher.referee.reopen()
            dispatcher.findings.speed = None
        if (dispatcher.is_tiered or dispatcher.context.is_automatic) and not captured.boxed_inputs:
            captured = tiers.unless_hopeless(captured)
        if budget and captured.is_void and not dispatcher.context.is_automatic:
            budget.charge(tiers.FINE * self._trace_seconds[-1])
        return self._adopt(captured, is_recording, (function, args, kwargs))

    def _captured(self, request: Request, budget: Budget | None) -> Capture:
        """Return a capture for the call: an earlier process's if that fits, or else a new one."""
        options, is_exact = self._dispatcher.options, self._dispatcher.context.is_automatic
        stored = traces.Shelf(request, self.position, options, is_exact, len(self._trace_seconds))
        if (captured := stored.load(budget.left if budget else math.inf)) is None:
            try:
                with rounding.exact(is_exact):
                    steps = tiers.steps(budget) if budget else None
                    captured = capture(request._replace(steps=steps), options.fullgraph)
            except OutOfTime as error:
                stored.store_overrun(error)
                raise
            if not (options.fullgraph and captured.breaks):  # an error is not to be remembered
                stored.store(captured)
        return captured

    def _adopt(self, captured: Capture, is_recording: bool, call: Any) -> Entry | None:
        dispatcher = self._dispatcher
        dispatcher.catching.has_tries |= captured.has_tries
        breaks = [] if captured.raises else captured.breaks
        if breaks and breaks[0].kind in reports.GIVING_UP:
            self._give_up(breaks[0])
            return None
        for why in breaks:
            dispatcher.note_break(why, captured.is_void)
        for why in captured.breaks[: captured.raises]:
            dispatcher.findings.add(reports.of_expected_error(why))
        if breaks and dispatcher.options.fullgraph:
            raise GraphBreakError(str(reports.of_break(breaks[0])))
        is_partial = captured.is_void or not captured.is_whole or not self._is_outermost
        is_partial |= captured.fills_plain_arrays and not dispatcher.options.is_transform
        if captured.boxed_inputs and is_partial and not is_recording:
            # This part is traced again, for the recorder. Under `--auto`, Tensors do without it.
            dispatcher.records = not dispatcher.context.is_automatic
            return self._add_void(captured)
        for site in [] if captured.raises else captured.sites:
            dispatcher.follow(site, is_recording)
        return self._add_void(captured) if captured.is_void else self._add_variant(captured, call)

    def _add_void(self, captured: Capture) -> Entry | None:
        if self._plan and self._number is not None and not (self.entries or captured.raises):
            self._plan.drop(self._number)
            return None
        self._errors += captured.raises
        self._voids += not captured.raises
        if not captured.raises or self._errors <= MOST_VOID_TRACES:
            self.entries.append(entries.void(captured))
        self.is_given_up = self._voids >= MOST_VOID_TRACES
        return None

    def _add_variant(self, captured: Capture, call: Any) -> Entry:
        dispatcher, context = self._dispatcher, self._dispatcher.context
        is_transform = dispatcher.options.is_transform and self._is_outermost
        is_recording = bool(self._plan and self._plan.is_recording)
        runner = variants.runner_for(captured, context, is_transform, is_recording)
        is_all = self._is_outermost and captured.is_whole  # of the call
        costs = variants.costs_of(captured, runner, is_all)
        if dispatcher.budget and not isinstance(runner, RecordedGraph):
            sites = captured.loop_sites if self._is_outermost else []
            runner.time_on_numpy = tiers.time_on_numpy(costs, bool(sites))
            runner.is_long = tiers.is_slow_on_numpy(costs) and costs.plain > tiers.LONG_RUN
            for site in (
                sites if runner.time_on_numpy < math.inf and not context.is_automatic else ()
            ):
                dispatcher.watch_loops(site)
        dispatcher.referee.note_graph(captured)
        items = captured.copied_items + len(captured.guards.steps)
        dispatcher.findings.most_items = max(dispatcher.findings.most_items, items)
        pays_toll = captured.copied_items and self._plan and dispatcher.budget
        toll = tiers.Toll(runner, self._abandon) if pays_toll else None
        counters = context if is_all else None
        entry = variants.entry_for(
            captured, runner, counters, dispatcher.timesheet, is_transform, toll
        )
        if self._latest:
            change = self._latest.misfit(captured.graph, call)
            self._report(reports.of_recompile(self.position, change, self._graphs >= FEW_GRAPHS))
        for report in variants.host_call_reports(captured.graph):
            dispatcher.findings.add(report)
        start = "the call" if self._is_outermost else str(self.position)
        stop = (self._plan.code, self._number) if self._plan and self._number is not None else None
        self._latest, self._graphs = Variant(start, captured.guards, runner, stop), self._graphs + 1
        self.costs = max(costs, self.costs, key=lambda each: each.plain / (each.native or math.inf))
        dispatcher.variants.append(self._latest)
        self.entries.append(entry)
        return entry
