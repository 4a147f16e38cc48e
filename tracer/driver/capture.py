"""Tracing as much of a call as can be traced: attempts, until one finds a way round each break."""

import itertools
import time
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from pijit._support.codegen import tuple_text
from pijit._support.company import claiming, has_other_threads
from pijit._support.signals import Deferral
from pijit.ir.analysis import may_run_long
from pijit.ir.graph import Graph
from pijit.tracer.bytecode.flow import compares_identities
from pijit.tracer.control.tracing import MOST_SECONDS
from pijit.tracer.deopt.recipes import Slots
from pijit.tracer.deopt.resumption import Invocation, Outcome
from pijit.tracer.driver.attempt import Attempt, Request
from pijit.tracer.driver.costs import ARRAY_OPERATION, ENTRY, GUARD, Costs, costs_of, total
from pijit.tracer.state.breaks import (
    FOLLOWS,
    Break,
    Failure,
    IdentityLost,
    Site,
    Suspended,
    TryAgain,
)
from pijit.tracer.state.guards import MISS, Entry, Guards
from pijit.tracer.state.memory import Writes
from pijit.tracer.state.strategy import OutOfTime, Strategy

MOST_BREAKS = 24


@dataclass
class Capture:
    """A capture is the result of a trace. A void one has no graph to run, only its guards."""

    graph: Graph
    guards: Guards
    input_variables: list[str]
    boxed_inputs: list[int]  # those that are Tensors
    is_resident: bool  # some are on a device
    keeps_history: bool  # a gradient may pass through the transform that it computes
    epilogue: list[str]
    slots: Slots
    breaks: list[Break]
    sites: list[Site]  # after which tracing should go on
    loop_sites: list[Site]  # at which a long call could move out of CPython; none if it could not
    is_whole: bool  # it always reaches the end, unless a check fails
    fills_plain_arrays: bool  # with values that may have a gradient
    write_backs: list[int]  # the outputs that only replace the contents of a Tensor
    may_be_redone: bool
    updated: list[str]  # the guards' variables for the objects that it reads and then changes
    defers_signals: bool  # a loop is left for their handlers, so that they see its changes
    is_void: bool
    work: Costs  # of one run of the graph, at the sizes of the traced call
    copied_items: int  # those of outside containers, which each call copies into the heap
    raises: bool  # it stopped at an error that reaches the caller
    has_tries: bool  # the user's code may catch what a failed check raises
    premises: list[Guards]  # those of the attempts that led to its breaks
    is_portable: bool  # a trace in another process would be the same, if all these guards hold

    def costs(self) -> Costs:
        statements = len(self.guards.steps) + len(self.epilogue)
        return total([ENTRY, GUARD.times(statements + self.copied_items), self.work])

    def entry(self, runner: Any, counters: Any, timesheet: Any) -> Entry:
        """Generate the function that makes a call, and gives a result, an `Outcome` or `MISS`.

        `runner.run(*inputs)` gives None for inputs of other types, or else whether it ran
        natively followed by the outputs. The `timesheet` is told of the runs while it asks.
        """
        name = self.guards.namespace.name
        start = f"began = {name(timesheet)}.is_timing and {name(perf_counter)}()"
        note = f"if began: {name(timesheet)}.note_run"
        run = f"out = {name(runner)}.run({', '.join(self.input_variables)})"
        lines = [start, run, f"{note}(began, out)"]
        if len(self.slots):
            arguments = f"{name(self.slots.function)}, locals().copy(), {self.may_be_redone}"
            lines = [
                f"invocation = {name(Invocation)}({arguments})",
                start,
                f"out = invocation.run({name(runner)}, {tuple_text(self.input_variables)})",
                f"{note}(began, out, invocation.seconds_in_python)",
                f"if type(out) is {name(Outcome)}: return out",
            ]
        lines.append("if out is None: return MISS")
        lines += [f"if out[0]: {name(next)}({name(counters.native_count)})"] if counters else []
        entry = self.guards.function(*lines, *self.epilogue)
        entry = self._one_thread_at_a_time(entry) if self.updated else entry
        return _deferring_signals(entry) if self.defers_signals else entry

    def _one_thread_at_a_time(self, entry: Entry) -> Entry:
        """Wrap the entry so that threads that update the same objects take turns.

        A graph that reads `done` at its start and stores `done + 1` at its end would lose a call.
        """
        load_owners = self.guards.function(f"return {tuple_text(self.updated)}")

        def enter(*call: Any) -> Any:
            if not has_other_threads():
                return entry(*call)
            if (owners := load_owners(*call)) is MISS:
                return MISS
            with claiming(owners):
                return entry(*call)

        return enter

    def inputs(self) -> Entry:
        """Generate a function that gives the graph's inputs for a call, or `MISS`."""
        return self.guards.function(f"return {tuple_text(self.input_variables)}")


def _deferring_signals(entry: Entry) -> Entry:
    """Wrap an entry so that signal handlers run only once the graph has stored its changes."""

    def enter(*call: Any) -> Any:
        deferral, result = Deferral(), None
        try:
            deferral.begin()
            result = entry(*call)
        finally:
            try:
                deferral.end()
            except BaseException as error:
                if type(result) is not Outcome or not result.places:
                    raise
                result.places[-1].error = error  # for the user's own `except` to see
        return result

    return enter


def capture(request: Request, must_be_whole: bool) -> Capture:
    """Trace a call, up to its end or to the breaks that it meets."""
    strategy = Strategy(request.library, steps=request.steps or itertools.count())
    strategy.expects_errors = request.expects_errors
    if request.tensors.lift:
        strategy.has_tensors, strategy.has_hosts, strategy.writes = True, False, Writes.BY_COPY
    attempt, failed = _last_attempt(request, strategy, must_be_whole)
    failures = [each.failure for each in failed if each.failure]
    reached = attempt.tracer.exits.reached
    is_partial = bool(failures) or not request.is_outermost
    has_rival = is_partial or not request.is_transform  # a whole derivative has no plain form
    work = costs_of(attempt.graph.nodes if has_rival else (), attempt.reader.builder.hint)
    is_trivial = is_partial and work.plain < ARRAY_OPERATION and not may_run_long(attempt.graph)
    is_void = attempt.failure is not None or is_trivial or _copies_would_show(attempt, failures)
    # A failure that follows from a break is not one of its own.
    breaks = [*reached.values()] if attempt.failure is None else [failures[0].why]
    sites = [*reached, *(each.chain for each in failures if each.why in breaks)]
    reader, loops = attempt.reader, attempt.tracer.exits.loop_sites.values()
    return Capture(
        attempt.graph,
        reader.guards,
        reader.input_variables,
        reader.boxed_inputs,
        reader.is_resident,
        reader.keeps_history,
        attempt.epilogue,
        attempt.tracer.slots,
        [why for why in dict.fromkeys(breaks) if why.kind != FOLLOWS],
        sites,
        loop_sites=[x for x in loops if x] if all(loops) and not strategy.recursive else [],
        is_whole=attempt.is_whole,
        fills_plain_arrays=attempt.fills_plain_arrays,
        write_backs=attempt.write_backs,
        may_be_redone=attempt.may_be_redone,
        updated=attempt.updated,
        defers_signals=attempt.tracer.flags.defers_signals and attempt.failure is None,
        is_void=is_void,
        work=work,
        copied_items=attempt.copied_items,
        raises=bool(failures) and failures[0].raises,
        has_tries=attempt.tracer.exits.has_tries,
        premises=[each.reader.guards for each in failed if each is not attempt],
        is_portable=all(each.tracer.is_portable for each in (attempt, *failed))
        and time.thread_time() - strategy.started < MOST_SECONDS,
    )


def _copies_would_show(attempt: Attempt, failures: list[Failure]) -> bool:
    """Return whether CPython, after a break, may apply `is` to copies of numbers or tuples."""
    if any(each.error is IdentityLost for each in failures):
        return True
    frames = (code for site in attempt.tracer.exits.reached for code, _ in site)
    makes_floats = any(x.type.python_class is float for x in attempt.graph.outputs)
    has_copies = makes_floats or bool(attempt.tracer.heap.pools)
    return has_copies and any(map(compares_identities, frames))


def _last_attempt(
    request: Request, strategy: Strategy, must_be_whole: bool
) -> tuple[Attempt, list[Attempt]]:
    """Trace until an attempt succeeds, and also return the attempts that needed a break.

    A failure is first met with cures. If none leads to success, it gets a break, and they are
    dropped again.
    """
    failed: list[Attempt] = []
    uncured: Attempt | None = None
    copying: Attempt | None = None  # it succeeded, but copies a long list for a few items
    while True:
        attempt = Attempt(request, strategy)
        try:
            attempt.run()
        except TryAgain:
            continue
        except OutOfTime as error:
            error.site, error.guards = attempt.tracer.exits.site(), attempt.reader.guards
            error.seconds = time.thread_time() - strategy.started
            raise
        if attempt.failure is None and (unsure := attempt.tracer.heap.unsure):
            strategy.pooling.sampled.update(unsure.values())
            copying = attempt
            continue
        if attempt.failure is None:
            return attempt, failed
        if copying:
            return copying, failed
        if uncured is None or _has_got_past(uncured, attempt.failure):
            uncured = attempt
        if strategy.add_a_cure(attempt.failure, attempt.tracer.has_looped):
            continue
        attempt, uncured = uncured, None
        assert attempt.failure
        failed.append(attempt)
        if must_be_whole or len(failed) == MOST_BREAKS or not strategy.add_a_break(attempt.failure):
            return attempt, failed


def _has_got_past(earlier: Attempt, failure: Failure) -> bool:
    """Return whether `earlier` failed on a generator or an edge, and `failure` did not."""
    assert earlier.failure
    if earlier.failure.has_edges and not failure.has_edges and failure.why != earlier.failure.why:
        return True
    return earlier.failure.error is Suspended and not failure.concerns_generator
