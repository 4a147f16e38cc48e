"""A `Program` runs a graph: on NumPy at once, and natively once the worker has compiled it."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support import keeping, timeline
from pijit._support.company import is_from_a_signal
from pijit._support.errors import PijitError, SideExit
from pijit._support.locks import ForkSafeLock
from pijit.executor import observing
from pijit.executor.backends.c import loader
from pijit.executor.backends.numpy import float_events
from pijit.executor.backends.numpy.code import NumpyCode, can_warn, make_matcher
from pijit.executor.backends.numpy.continuation import Continuation, Halt
from pijit.executor.build import builds
from pijit.executor.build.builds import Context as Context
from pijit.executor.layouts import Layout, aligned, layout_of
from pijit.executor.observing import Observer
from pijit.executor.queues import GENERATE, WAITS
from pijit.executor.tools.debugger import DEBUGGERS, Stepper
from pijit.executor.tools.profiler import Stopwatch, shares_of
from pijit.ir.analysis import (
    acts_before_a_call_ends,
    all_nodes,
    every_node,
    exits_after_message,
    has_host_effects,
    keeps_objects,
    may_run_long,
    messages,
)
from pijit.ir.graph import Graph, Node, Position
from pijit.ir.types import Kind
from pijit.ops.numpy.indexing import OUT_OF_BOUNDS
from pijit.ops.primitives import journal
from pijit.ops.primitives.guides import unguided
from pijit.ops.primitives.host import HOST
from pijit.ops.primitives.runtime import check
from pijit.ops.primitives.solvers import PROGRAMS

MOST_LAYOUTS = 8
RERUN_SHARE, MOST_RERUN_BYTES = 0.02, 2**20
RERUN_CREDIT, LONGEST_RERUN = 2.0, 0.02  # seconds

Layouts = tuple[Layout, ...]
Kernels = dict[Layouts, loader.Kernel | None]  # None while one is being built
Results = tuple[Any, ...]  # whether the run was native, and then the outputs

_requesting = ForkSafeLock()


class NotCompiled(SideExit):
    """A graph has no native code yet, and CPython is quicker than the NumPy back end."""


class NeverCompiled(NotCompiled):
    """Nor will it get any, since there is no compiler or the build has failed."""


class _Moves(Exception):
    """This exception ends a run on the NumPy back end, which `finish` completes in native code."""

    def __init__(self, finish: Callable[[], Results | None]) -> None:
        self.finish = finish


class _Overdue(Exception):
    """This exception cuts short a run that was made only for its warnings."""


def _stop_after(deadline: float, can_halt: bool) -> None:
    if time.monotonic() > deadline:
        raise _Overdue


def _noting(run: Callable[..., Any], *inputs: Any) -> Any:
    """Run a graph, and add what its collectives received to a `SideExit`, for the redo."""
    with journal.noting() as received:
        try:
            return run(*inputs)
        except SideExit as reason:
            reason.received = [*received, *reason.received]  # a continuation's come last
            raise


def ask_once(delivered: dict[Any, Any], key: Any, request: Callable[[Any], None]) -> None:
    """Call `request(key)` unless `delivered` has that key, and enter None to mark it asked."""
    with _requesting:  # a second thread that is to wait must find the request placed
        if key not in delivered:
            delivered[key] = None
            try:
                request(key)
            except KeyboardInterrupt:
                del delivered[key]  # so that the next call asks again
                raise


class Program:
    """A program runs a graph on the best back end that is ready, and asks for native code.

    `run(*inputs)` gives `Results`, or None if the graph was made for other types or sizes. It
    raises `SideExit` where CPython must redo the call.
    """

    def __init__(self, graph: Graph, context: Context) -> None:
        self.source = graph  # which can be differentiated
        self.graph = graph = unguided(graph)
        self.run: Callable[..., Results | None] = self.choose_and_run
        self.time_on_numpy = math.inf  # seconds, after which CPython waits for native code
        self.is_long = False  # a run takes CPython so long that it may wait for the compiler
        self.may_bet = True  # until native code has lost the bet of `rewrites/bets.py`
        self._context, self._waits = context, WAITS[0]
        self._written = [
            n for n, value in enumerate(graph.inputs) if value.type.kind is Kind.BUFFER
        ]
        self._has_effects = has_host_effects(graph.nodes) or bool(self._written)
        self._has_loops = may_run_long(graph)
        # Such a run could never move to native code, and on NumPy a recursion is very slow.
        self._would_be_stuck = (
            self._has_loops and not context.is_automatic and acts_before_a_call_ends(graph)
        )
        self._communicates = bool(messages(graph.nodes))
        self._must_note = self._communicates and exits_after_message(graph)
        self._keeps = keeps_objects(graph)
        self.matches = make_matcher(graph)
        self._kernels: Kernels = {}
        self._shares: dict[loader.Kernel, list[dict[Node, float]]] = {}  # of each one's places
        self._events: dict[int, list[float_events.Event]] = {}
        self._next_rerun = -math.inf
        self._exit: tuple[str, Position | None] | None = None  # the latest of native code
        self._build_seconds = 0.0  # from asking for the latest kernel to its arrival
        self._continuations: dict[Node, tuple[Continuation, Program]] = {}
        graphs = (each for node in every_node(graph) for each in node.callbacks)
        self.callbacks = [PROGRAMS.setdefault(x, Program(x, context)) for x in graphs]

    @functools.cached_property
    def _numpy(self) -> NumpyCode:
        return NumpyCode(self.graph)

    @functools.cached_property
    def _observed_numpy(self) -> NumpyCode:
        return NumpyCode(self.graph, is_observed=True)

    @functools.cached_property
    def _has_backward(self) -> bool:
        return any(node.is_backward for node in self.graph.nodes)

    @functools.cached_property
    def _has_backward_anywhere(self) -> bool:
        return any(node.is_backward for node in every_node(self.graph))

    @functools.cached_property
    def _has_slots(self) -> bool:
        return any("slot" in node.attributes for node in all_nodes(self.graph.nodes))

    @functools.cached_property
    def _listeners(self) -> float_events.Listeners:
        nodes = [node for node in every_node(self.graph) if not node.is_backward]
        warning = {node.modes for node in nodes if can_warn(node)}
        return float_events.Listeners(warning, warning | {n.modes for n in nodes if n.modes})

    def compile(self, layouts: Layouts) -> None:
        """Ask for native code, unless that was done before."""
        if self._context.backend == "c" and len(self._kernels) < MOST_LAYOUTS:
            ask_once(self._kernels, layouts, self._request)
        elif self._kernels and layouts not in self._kernels:
            why = f"its arrays have come in over {MOST_LAYOUTS} combinations of layouts in memory"
            self._context.obstacle = why, "pass them through np.ascontiguousarray"

    def _request(self, layouts: Layouts) -> None:
        for each in self.callbacks:  # first, so that they are ready when this graph is
            each.compile((Layout.C,) * len(each.graph.inputs))
        adopt = functools.partial(self._adopt, self._kernels, layouts, time.monotonic())
        builds.request_kernel(self.graph, layouts, self.may_bet, self._context, adopt)

    def _adopt(self, kernels: Kernels, layouts: Layouts, asked_at: float, library: bytes) -> None:
        self._build_seconds = time.monotonic() - asked_at
        runtime = loader.runtime()
        assert runtime
        kernels[layouts] = runtime.kernel(library, self.graph, layouts, self._irregular)

    @property
    def is_native(self) -> bool:
        return any(list(self._kernels.values()))  # a copy, as another thread may add one

    @property
    def is_exact(self) -> bool:
        return self._context.is_automatic

    @property
    def layouts(self) -> list[Layouts]:
        """Return each set of input layouts for which native code has been requested."""
        return list(self._kernels)

    def choose_and_run(self, *inputs: Any) -> Results | None:
        """Choose a back end and run the graph. `run` calls this until it has a faster entry."""
        if self._keeps and not keeping.is_open():
            return keeping.within(None, self.choose_and_run, *inputs)
        if not self._accepts(inputs):
            return None
        if DEBUGGERS.get():
            results = self._run_on_numpy(inputs, None, stepper := Stepper(self.graph))
            stepper.finish(results[1:])
            return results
        if not timeline.ACTIVE:
            return self._run_soonest(inputs, None)
        stopwatch = Stopwatch(self._context.times)
        with stopwatch.running(self.graph, self._has_backward):
            return self._run_soonest(inputs, stopwatch)

    def _accepts(self, inputs: tuple[Any, ...]) -> bool:
        return self.matches(*inputs)

    def _run_soonest(self, inputs: tuple[Any, ...], stopwatch: Stopwatch | None) -> Results | None:
        if self._context.backend != "c":
            return self._run_on_numpy(inputs, None, stopwatch)
        layouts = tuple(map(layout_of, inputs))
        self.compile(layouts)
        GENERATE.resume()
        # With effects it could not go back to CPython, should an untried compiler fail.
        is_rash = self.is_long and self._has_effects and not loader.runtime()
        waits = self._context.wait or self._would_be_stuck or is_rash
        if waits and not self._kernels.get(layouts):
            self._wait_for_code()
            GENERATE.raise_pending_error()
        if self._kernels.get(layouts):
            return self._run_natively(inputs, layouts, stopwatch)
        self._leave_if_hopeless(layouts)
        if self._context.is_automatic or not (self.time_on_numpy > 0 or self._context.wait):
            raise NotCompiled("the native code is not ready")
        began = time.perf_counter()
        try:
            return self._run_on_numpy(inputs, layouts, stopwatch)
        finally:
            self.time_on_numpy -= time.perf_counter() - began

    def _wait_for_code(self) -> None:
        began = time.perf_counter()
        GENERATE.drain()
        self._context.seconds_waited += time.perf_counter() - began

    def _leave_if_hopeless(self, layouts: Layouts) -> None:
        """Raise `NeverCompiled` if the build has come to nothing, and CPython is quicker."""
        if self.time_on_numpy < math.inf and GENERATE.is_idle and not self._kernels.get(layouts):
            raise NeverCompiled("there is no native code")

    def _run_natively(
        self, inputs: tuple[Any, ...], layouts: Layouts, stopwatch: Stopwatch | None
    ) -> Results | None:
        if not (kernel := self._kernels.get(layouts)):  # another thread has just lost the bet
            return self.choose_and_run(*inputs)
        entry = functools.partial(self._timed, kernel, stopwatch) if stopwatch else kernel.run
        entry = functools.partial(_noting, entry) if self._must_note else entry
        if not (stopwatch or self._keeps):
            observing.offer_shortcut(self, entry)
        results: Results | None = entry(*map(aligned, inputs))
        return results

    def _timed(self, kernel: loader.Kernel, stopwatch: Stopwatch, *inputs: Any) -> Any:
        if kernel not in self._shares:
            self._shares[kernel] = shares_of(self.graph, kernel.places())
        spent = np.zeros(len(self._shares[kernel]), np.int64)
        try:
            return kernel.run_timed(spent, *inputs)
        finally:
            stopwatch.add_places(self._shares[kernel], spent.tolist())

    def _run_on_numpy(
        self, inputs: tuple[Any, ...], awaited: Layouts | None, observer: Observer | None
    ) -> Results:
        """Run the graph on NumPy, moving to native code if it arrives for `awaited` layouts."""
        code = self._observed_numpy if observer else self._numpy
        events: dict[float_events.Event, None] = {}
        results: Results | None
        if self._has_loops or self._must_note:
            run = functools.partial(self._watched, code, events, observer, awaited)
            results = _noting(run, *inputs) if self._must_note else run(*inputs)
        else:
            results = code.run(inputs, events, observer)
        if events:
            float_events.issue(events, can_rerun=not self._has_effects)
        assert results is not None, "native code must take what the NumPy back end does"
        return results

    def _watched(
        self,
        code: NumpyCode,
        events: dict[float_events.Event, None],
        observer: Observer | None,
        awaited: Layouts | None,
        *inputs: Any,
    ) -> Results | None:
        """Run the graph on NumPy, polling for native code and saving the frames at a Ctrl-C."""
        latest: list[tuple[int, tuple[Any, ...]]] = []
        began = time.monotonic()
        stopwatch = observer if isinstance(observer, Stopwatch) else None

        def poll(can_halt: bool) -> None:
            nonlocal awaited
            if awaited is None:
                return
            is_early = not (can_halt or self._would_be_stuck)  # in a call, and before any effect
            can_restart = is_early or not self._has_effects  # nothing can tell that it has run
            if not self._kernels.get(awaited):
                if can_restart:
                    self._leave_if_hopeless(awaited)
                return
            if can_restart:
                events.clear()
                raise _Moves(functools.partial(self._run_natively, inputs, awaited, stopwatch))
            # A run waits for a second compile once it has itself taken about as long as that will.
            if can_halt and time.monotonic() - began > self._build_seconds / 2:
                awaited = None
                self._move_on_natively(code.halt(), stopwatch)

        def pause(slot: int, state: tuple[Any, ...]) -> None:
            latest[:] = [(slot, state)]

        try:
            return code.run(inputs, events, observer, poll, pause)
        except _Moves as move:
            finish = move.finish
        except BaseException as error:
            if latest and (isinstance(error, KeyboardInterrupt) or is_from_a_signal(error)):
                HOST.get().call(*latest[0])
            raise
        return finish()

    def _move_on_natively(self, halt: Halt, stopwatch: Stopwatch | None) -> None:
        """Compile the rest of the run and raise `_Moves`. If the compile fails, just return."""
        if halt.loop not in self._continuations:
            rest = Continuation(self.graph, halt.loop)
            self._continuations.setdefault(halt.loop, (rest, Program(rest.graph, self._context)))
        rest, program = self._continuations[halt.loop]
        inputs = tuple(rest.inputs_at(halt))
        program.compile(layouts := tuple(map(layout_of, inputs)))
        self._wait_for_code()
        if program._kernels.get(layouts):
            raise _Moves(functools.partial(program._run_natively, inputs, layouts, stopwatch))

    def _irregular(self, what: int, inputs: tuple[Any, ...], results: Results) -> Results | None:
        """Handle a native run's status: another layout, a side exit, no memory or float flags."""
        if what == loader.OTHER_LAYOUT:
            return self.choose_and_run(*inputs)
        if what == loader.LOST_BET:
            return self._without_a_bet(inputs)
        if what == loader.SIDE_EXIT:
            self._exit = self._exit_behind(inputs)
            raise SideExit(self._exit[0], position=self._exit[1])
        if what == loader.NO_MEMORY:
            raise MemoryError(f"unable to allocate an array in {self.graph.name}")
        if not (what := what & self._listeners.heard()):
            return results
        raising, muted = what & self._listeners.raising(), what & self._listeners.muted()
        if self._has_effects:  # the graph has checked each result, so these flags are spurious
            what -= raising
        elif self._has_loops or self._has_slots:
            what -= raising & muted & ~float_events.UNDERFLOW
        if what:
            events = self._events_behind(
                what, muted & ~raising, inputs, results, bool(what & raising)
            )
            float_events.issue(events, can_rerun=not self._has_effects)
        return results

    def _exit_behind(self, inputs: tuple[Any, ...]) -> tuple[str, Position | None]:
        """Return the reason and the position of the check that a native run has failed.

        Native code does not say which it was. So NumPy runs the graph again, if nothing can tell
        and for a small share of the time; else its last answer stands.
        """
        start = time.monotonic()
        is_large = sum(getattr(each, "nbytes", 0) for each in inputs) > MOST_RERUN_BYTES
        if self._has_effects or self._has_slots or is_large or start < self._next_rerun:
            return self._exit or self._possible_exits()
        try:
            self._numpy.run(inputs, {}, poll=functools.partial(_stop_after, start + LONGEST_RERUN))
        except SideExit as reason:
            return str(reason), reason.position
        except (_Overdue, PijitError):
            pass
        finally:
            self._note_rerun(start)
        return self._exit or self._possible_exits()

    def _possible_exits(self) -> tuple[str, Position | None]:
        """Return the likeliest checks, as one reason. A check with frames gives its own."""
        checks = [x for x in every_node(self.graph) if x.primitive is check and not x.calls_python]
        cases = dict.fromkeys((x.attributes["otherwise"], x.position) for x in checks)
        # A bad index would mostly have ended the call with CPython's own error.
        likely = [case for case in cases if case[0] != OUT_OF_BOUNDS][:3] or [*cases][:3]
        if len({str(position) for _, position in likely}) == 1:
            reasons = ", or ".join(reason for reason, _ in likely)
            return "probably " * (len(likely) < len(cases)) + reasons, likely[0][1]
        some = ", or ".join(f"{reason} at {position}" for reason, position in likely)
        return f"a check failed{f', such as that {some}' * bool(some)}", None

    def _note_rerun(self, start: float) -> None:
        earliest = max(self._next_rerun, start - RERUN_CREDIT)
        self._next_rerun = earliest + (time.monotonic() - start) / RERUN_SHARE

    def _without_a_bet(self, inputs: tuple[Any, ...]) -> Results | None:
        """Ask for code that makes no bet, and run the graph again."""
        if self.may_bet:
            self.may_bet, self._kernels = False, {}
        self.run = self.choose_and_run
        self.compile(tuple(map(layout_of, inputs)))
        if WAITS[0] > self._waits:  # after `wait()` a call is native
            GENERATE.drain()
        return self.choose_and_run(*inputs)

    def _events_behind(
        self, flags: int, muted: int, inputs: tuple[Any, ...], results: Results, must_be_exact: bool
    ) -> list[float_events.Event]:
        """Return the floating-point errors that NumPy would have met, given a native run's flags.

        Flags name no line, and vector code sets some that NumPy would not. So NumPy runs the graph
        again, for a small share of the time; else its last answer stands. Only that can tell
        whether a `muted` flag has come from a node that ignores it.
        """
        is_slow = self._has_loops and not must_be_exact  # far too slow to finish on NumPy
        is_suspect = muted and not all(np.isfinite(each).all() for each in results)
        if self._has_effects or self._has_slots or (is_slow and not is_suspect):
            if self._has_backward_anywhere:  # whose flags must not warn, and cannot be told apart
                return []
            made = [*results, *(inputs[number] for number in self._written)]
            given = [each for number, each in enumerate(inputs) if number not in self._written]
            return float_events.unplaced(
                flags & ~muted, self.graph.name, given, made, self._listeners.loudest()
            )
        start = time.monotonic()
        if must_be_exact or flags not in self._events or start >= self._next_rerun:
            events: dict[float_events.Event, None] = {}
            deadline = start + LONGEST_RERUN if is_slow else math.inf
            with contextlib.suppress(_Overdue):
                self._numpy.run(inputs, events, poll=functools.partial(_stop_after, deadline))
            self._events[flags] = list(events)
            self._note_rerun(start)
        return self._events[flags]


class BareProgram(Program):
    """This runs one eager operation on NumPy, with no check of types and NumPy's own warnings."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, Context("numpy"))

    def _accepts(self, inputs: tuple[Any, ...]) -> bool:
        return True

    def _run_on_numpy(
        self, inputs: tuple[Any, ...], awaited: Layouts | None, observer: Observer | None
    ) -> Results:
        if observer:
            return self._observed_numpy.bare(observer)(*inputs)
        if self._keeps:
            return self._numpy.bare(None)(*inputs)
        observing.offer_shortcut(self, code := self._numpy.bare(None))
        return code(*inputs)
