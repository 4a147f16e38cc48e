"""A variant is a graph together with its guards. This module makes its runner and its entry."""

import math
from types import CodeType
from typing import Any, NamedTuple

from pijit._runtime import entries, reports
from pijit._runtime.tiers import Toll
from pijit._runtime.timesheet import Timesheet
from pijit.autograd.excerpts import ExcerptingGraph
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.tensor import Tensor
from pijit.executor.run.choice import program_for
from pijit.executor.run.program import Context, Program
from pijit.ir.analysis import all_nodes, host_calls, repeats
from pijit.ir.graph import Graph
from pijit.ops.primitives.collectives import transposed_results
from pijit.ops.primitives.solvers import UNREPORTED
from pijit.tracer.driver.capture import Capture
from pijit.tracer.driver.costs import Costs, total
from pijit.tracer.state.guards import Entry, Guards

Runner = Program | RecordedGraph
ROUND_TRIP = Costs(0.0, 2.5e-6, 2.5e-6)  # from CPython to a graph and back, beside its guards


class Variant(NamedTuple):
    start: str
    guards: Guards
    runner: Runner
    stop: tuple[CodeType, int] | None  # the code and the point, unless it starts with a call

    def misfit(self, graph: Graph, call: Any) -> str:
        """Say why a call needed another graph than this one."""
        if failure := self.guards.first_failure(*call):
            return f"the last graph needs `{reports.shortened(failure)}`, which no longer holds"
        for old, new in zip(self.runner.graph.inputs, graph.inputs, strict=False):
            if old.name == new.name and str(old.type) != str(new.type):
                return f"{new.name} was {old.type} and is now {new.type}"
        assumed = reports.shortened(", ".join(x.render() for x in self.runner.graph.assumptions))
        return f"the last graph assumes that {assumed or 'its sizes stay as they were'}"


def host_call_reports(graph: Graph) -> list[reports.Report]:
    loops = filter(repeats, all_nodes(graph.nodes))
    repeated = {node for loop in loops for node in all_nodes(loop.regions[0].nodes)}
    calls = (node for node in host_calls(graph) if node.attributes.get("name") != UNREPORTED)
    return [reports.of_host_call(node, node in repeated) for node in calls]


def costs_of(captured: Capture, runner: Runner, is_whole_call: bool) -> Costs:
    if isinstance(runner, RecordedGraph):
        return Costs(plain=math.inf)
    return total([captured.costs(), *[ROUND_TRIP] * (not is_whole_call)])


def runner_for(
    captured: Capture, context: Context, is_transform: bool, is_recording: bool
) -> Runner:
    if not (captured.boxed_inputs or (is_recording and transposed_results(captured.graph.nodes))):
        return program_for(captured.graph, context, captured.is_resident)
    return ExcerptingGraph(
        *(captured.graph, captured.boxed_inputs, Tensor._of, context, captured.is_resident),
        records=captured.keeps_history or not is_transform,
        write_backs=captured.write_backs,
    )


def entry_for(
    captured: Capture,
    runner: Runner,
    counters: Context | None,
    timesheet: Timesheet,
    is_transform: bool,
    toll: Toll | None,
) -> Entry:
    entry = captured.entry(toll or runner, counters, timesheet)
    entry = toll.around(entry) if toll else entry
    if is_transform and captured.boxed_inputs:
        return entries.with_plain_results(entry, captured)
    if transposed_results(captured.graph.nodes):
        return entries.following_collectives(entry, captured, isinstance(runner, RecordedGraph))
    return entry
