"""A graph that can be run: on NumPy at once, and natively when the generate queue delivers."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit import _timeline
from pijit._errors import SideExit
from pijit._locks import ForkSafeLock
from pijit.executor import builds, float_events, observing
from pijit.executor.builds import Context as Context
from pijit.executor.c import loader
from pijit.executor.debugger import DEBUGGERS, Stepper
from pijit.executor.layouts import Layout, aligned, layout_of
from pijit.executor.numpy_backend import NumpyCode, can_warn, make_matcher
from pijit.executor.observing import Observer
from pijit.executor.profiler import Stopwatch, shares_of
from pijit.executor.queues import GENERATE
from pijit.ir.analysis import (
    all_nodes,
    exits_after_message,
    exits_after_outside_write,
    has_host_effects,
    messages,
    repeats,
)
from pijit.ir.graph import Graph, Node
from pijit.ir.types import Kind
from pijit.ops import journal
from pijit.ops.host import HOST

MOST_LAYOUTS = 8
RERUN_SHARE = 0.02
RERUN_CREDIT = 2.0  # seconds

Layouts = tuple[Layout, ...]
Results = tuple[Any, ...]  # whether the run was native, and then the outputs

_requesting = ForkSafeLock()


class NotCompiled(SideExit):
    """An automatic function's graph has no native code yet."""


class _NativeCodeIsReady(Exception):
    received: Sequence[object] = ()


def _noting(run: Callable[..., Any], *inputs: Any) -> Any:
    """A call that is to be done again takes along what its collectives received."""
    with journal.noting() as received:
        try:
            return run(*inputs)
        except (SideExit, _NativeCodeIsReady) as reason:
            reason.received = received
            raise


def ask_once(delivered: dict[Any, Any], key: Any, request: Callable[[Any], None]) -> None:
    """None stands for code that is not yet delivered."""
    with _requesting:  # a second thread that is to wait must find the request placed
        if key not in delivered:
            delivered[key] = None
            try:
                request(key)
            except KeyboardInterrupt:
                del delivered[key]  # so that the next call asks again
                raise


class Program:
    """`run(*inputs)` gives `Results`, or None if the graph was made for other types or sizes.

    It raises `SideExit` where CPython must redo the call.
    """

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph = graph
        self.run: Callable[..., Results | None] = self.choose_and_run
        self._context = context
        self._written = [
            n for n, value in enumerate(graph.inputs) if value.type.kind is Kind.BUFFER
        ]
        self._has_effects = has_host_effects(graph.nodes) or bool(self._written)
        self._must_undo = bool(self._written) and exits_after_outside_write(graph)
        self._has_loops = any(map(repeats, all_nodes(graph.nodes)))
        self._has_slots = any("slot" in node.attributes for node in all_nodes(graph.nodes))
        self._acts = self._has_slots and has_host_effects(graph.nodes)
        self._communicates = bool(messages(graph.nodes))
        self._must_note = self._communicates and exits_after_message(graph)
        self.matches = make_matcher(graph)
        self._kernels: dict[Layouts, loader.Kernel | None] = {}
        self._shares: dict[Layouts, list[dict[Node, float]]] = {}  # of each kernel's places
        self._events: dict[int, list[float_events.Event]] = {}
        self._next_rerun = -math.inf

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
    def _can_warn(self) -> bool:
        return any(map(can_warn, all_nodes(self.graph.nodes)))

    def compile(self, layouts: Layouts) -> None:
        """Ask for native code, unless that was done before."""
        if self._context.backend == "c" and len(self._kernels) < MOST_LAYOUTS:
            ask_once(self._kernels, layouts, self._request)

    def _request(self, layouts: Layouts) -> None:
        adopt = functools.partial(self._adopt, layouts)
        builds.request_kernel(self.graph, layouts, self._context, adopt)

    def _adopt(self, layouts: Layouts, library: bytes) -> None:
        runtime = loader.runtime()
        assert runtime
        self._kernels[layouts] = runtime.kernel(library, self.graph, layouts, self._irregular)

    @property
    def is_native(self) -> bool:
        return any(self._kernels.values())

    @property
    def is_exact(self) -> bool:
        return self._context.is_automatic

    @property
    def layouts(self) -> list[Layouts]:
        """Those for which native code was asked."""
        return list(self._kernels)

    def choose_and_run(self, *inputs: Any) -> Results | None:
        """What `run` is until there is a shortcut, and while a tool is in use."""
        if not self._accepts(inputs):
            return None
        if DEBUGGERS.get():
            results = self._run_on_numpy(inputs, None, stepper := Stepper(self.graph))
            stepper.finish(results[1:])
            return results
        if not _timeline.ACTIVE:
            return self._run_soonest(inputs, None)
        stopwatch = Stopwatch()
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
        if self._context.wait and not self._kernels.get(layouts):
            GENERATE.drain()
            GENERATE.raise_pending_error()
        # With no code on its way, a journal would grow for nothing.
        may_restart = not (self._communicates and GENERATE.is_idle)
        if not self._kernels.get(layouts):
            if self._context.is_automatic:
                raise NotCompiled("the native code is not ready")
            is_ready = functools.partial(self._kernels.get, layouts) if may_restart else None
            try:
                return self._run_on_numpy(inputs, is_ready, stopwatch)
            except _NativeCodeIsReady as restart:  # for a long loop, sooner than going on
                received = restart.received
            with journal.replaying(received):
                return self._run_natively(inputs, layouts, stopwatch)
        return self._run_natively(inputs, layouts, stopwatch)

    def _run_natively(
        self, inputs: tuple[Any, ...], layouts: Layouts, stopwatch: Stopwatch | None
    ) -> Results | None:
        kernel = self._kernels[layouts]
        assert kernel
        entry = (
            functools.partial(self._timed, kernel, layouts, stopwatch) if stopwatch else kernel.run
        )
        entry = functools.partial(self._undoing, entry) if self._must_undo else entry
        entry = functools.partial(_noting, entry) if self._must_note else entry
        if not stopwatch:
            observing.offer_shortcut(self, entry)
        results: Results | None = entry(*map(aligned, inputs))
        return results

    def _timed(
        self, kernel: loader.Kernel, layouts: Layouts, stopwatch: Stopwatch, *inputs: Any
    ) -> Any:
        if layouts not in self._shares:
            self._shares[layouts] = shares_of(self.graph, kernel.places())
        spent = np.zeros(len(self._shares[layouts]), np.int64)
        try:
            return kernel.run_timed(spent, *inputs)
        finally:
            stopwatch.add_places(self._shares[layouts], spent.tolist())

    def _run_on_numpy(
        self, inputs: tuple[Any, ...], is_ready: Callable[[], Any] | None, observer: Observer | None
    ) -> Results:
        code = self._observed_numpy if observer else self._numpy
        run: Callable[..., Any] = functools.partial(self._watched, code, observer, is_ready)
        if self._must_undo or (self._written and self._has_loops and is_ready):
            run = functools.partial(self._undoing, run)
        if self._must_note or (self._communicates and self._has_loops and is_ready):
            run = functools.partial(_noting, run)
        results: Results
        is_plain = not (self._has_loops or self._must_undo or self._must_note)
        results, events = code.run(inputs, observer) if is_plain else run(*inputs)
        if events:
            float_events.issue(events, can_rerun=not self._has_effects)
        return results

    def _watched(
        self,
        code: NumpyCode,
        observer: Observer | None,
        is_ready: Callable[[], Any] | None,
        *inputs: Any,
    ) -> Any:
        """A run that ends early if native code arrives, and can say where Ctrl-C found it."""
        latest: list[tuple[int, tuple[Any, ...]]] = []

        def poll() -> None:
            if is_ready and is_ready():
                if self._acts:
                    HOST.get().rewind()
                raise _NativeCodeIsReady

        def pause(slot: int, state: tuple[Any, ...]) -> None:
            latest[:] = [(slot, state)]

        if self._acts and is_ready:
            HOST.get().may_repeat = True
        try:
            return code.run(inputs, observer, poll, pause)
        except KeyboardInterrupt:
            for slot, state in latest:
                HOST.get().call(slot, state)
            raise

    def _undoing(self, run: Callable[..., Any], *inputs: Any) -> Any:
        """A call that is to be done again must first take back what it wrote."""
        arrays = [inputs[number] for number in self._written if type(inputs[number]) is np.ndarray]
        before = [array.copy(order="K") for array in arrays]
        try:
            return run(*inputs)
        except (SideExit, _NativeCodeIsReady) as reason:
            if isinstance(reason, SideExit) and reason.has_frames:
                raise
            for array, old in zip(arrays, before, strict=True):
                array[...] = old
            raise

    def _irregular(self, what: int, inputs: tuple[Any, ...], results: Results) -> Results | None:
        """Native code calls this for all that is rare."""
        if what == loader.OTHER_LAYOUT:
            return self.choose_and_run(*inputs)
        if what == loader.SIDE_EXIT:
            raise SideExit("a check failed")
        if what == loader.NO_MEMORY:
            raise MemoryError(f"unable to allocate an array in {self.graph.name}")
        modes = float_events.modes_of(what) - {"ignore"}
        if modes and self._can_warn:
            events = self._events_behind(what, inputs, results, must_be_exact=modes != {"warn"})
            float_events.issue(events, can_rerun=not self._has_effects)
        return results

    def _events_behind(
        self, flags: int, inputs: tuple[Any, ...], results: Results, must_be_exact: bool
    ) -> list[float_events.Event]:
        """Flags cannot say which line set them, and vector code sets some that NumPy would not.

        So NumPy runs the graph again, for a small share of the time; else its last answer stands.
        """
        if (
            self._has_effects or self._has_slots or (self._has_loops and not must_be_exact)
        ):  # no way, or far too slow
            if self._has_backward:
                return []
            made = [*results, *(inputs[number] for number in self._written)]
            given = [each for number, each in enumerate(inputs) if number not in self._written]
            return float_events.unplaced(flags, self.graph.name, given, made)
        start = time.monotonic()
        if must_be_exact or flags not in self._events or start >= self._next_rerun:
            self._events[flags] = self._numpy.run(inputs)[1]
            earliest = max(self._next_rerun, start - RERUN_CREDIT)
            self._next_rerun = earliest + (time.monotonic() - start) / RERUN_SHARE
        return self._events[flags]


class BareProgram(Program):
    """For one eager operation, whose types are known to match. NumPy warns for itself."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, Context("numpy"))

    def _accepts(self, inputs: tuple[Any, ...]) -> bool:
        return True

    def _run_on_numpy(
        self, inputs: tuple[Any, ...], is_ready: Callable[[], Any] | None, observer: Observer | None
    ) -> Results:
        if observer:
            return self._observed_numpy.bare(observer)(*inputs)
        observing.offer_shortcut(self, code := self._numpy.bare(None))
        return code(*inputs)
