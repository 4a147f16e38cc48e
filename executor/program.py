"""A graph that can be run: on NumPy at once, and natively when the generate queue delivers."""

import base64
import contextlib
import functools
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit import _settings
from pijit._errors import CompileError, SideExit
from pijit.executor import float_events
from pijit.executor.c import loader
from pijit.executor.layouts import Layout, aligned, layout_of
from pijit.executor.numpy_backend import NumpyCode, can_warn, make_matcher
from pijit.executor.queues import GENERATE
from pijit.executor.worker import run_job
from pijit.ir.analysis import all_nodes, exits_after_outside_write, has_host_effects, repeats
from pijit.ir.graph import Graph
from pijit.ir.serial import serialize
from pijit.ir.types import Kind
from pijit.ops.host import HOST

MOST_LAYOUTS = 8
RERUN_SHARE = 0.02
RERUN_CREDIT = 2.0  # seconds

Layouts = tuple[Layout, ...]
Results = tuple[Any, ...]  # whether the run was native, and then the outputs


@dataclass(slots=True)
class Context:
    """The options and counters that all programs of one jitted function share."""

    backend: str
    wait: bool = False
    calls: int = 0
    native_calls: int = 0
    compiles: int = 0
    background_bprops: int = 0


class _NativeCodeIsReady(Exception):
    pass


class Program:
    """`run(*inputs)` gives `Results`, or None if the graph was made for other types or sizes.

    It raises `SideExit` where CPython must redo the call.
    """

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph = graph
        self.run: Callable[..., Results | None] = self._choose_and_run
        self._context = context
        self._written = [
            n for n, value in enumerate(graph.inputs) if value.type.kind is Kind.BUFFER
        ]
        self._acts = has_host_effects(graph.nodes)
        self._has_effects = self._acts or bool(self._written)
        self._must_undo = bool(self._written) and exits_after_outside_write(graph)
        self._has_loops = any(map(repeats, all_nodes(graph.nodes)))
        self._has_slots = any("slot" in node.attributes for node in all_nodes(graph.nodes))
        self.matches = make_matcher(graph)
        self._entries: dict[Layouts, Callable[..., Results | None] | None] = {}
        self._events: dict[int, list[float_events.Event]] = {}
        self._next_rerun = -math.inf

    @functools.cached_property
    def _numpy(self) -> NumpyCode:
        return NumpyCode(self.graph)

    @functools.cached_property
    def _can_warn(self) -> bool:
        return any(map(can_warn, all_nodes(self.graph.nodes)))

    def compile(self, layouts: Layouts) -> None:
        """Ask for native code, unless that was done before."""
        if self._context.backend != "c" or len(self._entries) >= MOST_LAYOUTS:
            return
        if layouts not in self._entries:
            self._entries[layouts] = None
            GENERATE.submit(functools.partial(self._build, layouts))

    @property
    def is_native(self) -> bool:
        return any(self._entries.values())

    @property
    def layouts(self) -> list[Layouts]:
        """Those for which native code was asked."""
        return list(self._entries)

    def _choose_and_run(self, *inputs: Any) -> Results | None:
        if not self.matches(*inputs):
            return None
        if self._context.backend != "c":
            return self._run_on_numpy(inputs, None)
        layouts = tuple(map(layout_of, inputs))
        self.compile(layouts)
        GENERATE.resume()
        if self._context.wait and not self._entries.get(layouts):
            GENERATE.drain()
            GENERATE.raise_pending_error()
        if not self._entries.get(layouts):
            # A long loop starts again natively, which is sooner than going on.
            with contextlib.suppress(_NativeCodeIsReady):
                return self._run_on_numpy(inputs, functools.partial(self._entries.get, layouts))
        entry = self._entries[layouts]
        assert entry
        self.run = entry
        return entry(*map(aligned, inputs))

    def _run_on_numpy(self, inputs: tuple[Any, ...], is_ready: Callable[[], Any] | None) -> Results:
        run: Callable[..., Any] = functools.partial(self._watched, is_ready)
        if self._must_undo or (self._written and self._has_loops and is_ready):
            run = functools.partial(self._undoing, run)
        results: Results
        results, events = (
            run(*inputs) if self._has_loops or self._must_undo else self._numpy.run(inputs)
        )
        if events:
            float_events.issue(events, can_rerun=not self._has_effects)
        return results

    def _watched(self, is_ready: Callable[[], Any] | None, *inputs: Any) -> Any:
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
            return self._numpy.run(inputs, poll, pause)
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

    def _build(self, layouts: Layouts) -> None:
        compiler = _settings.compiler_command()
        runtime = _runtime(tuple(compiler))
        if runtime is None:
            return
        try:
            self._context.compiles += 1
            has_blas = loader.find_blas() is not None
            library = run_job("build_kernel", compiler, serialize(self.graph), layouts, has_blas)
            entry = runtime.entry(base64.b64decode(library), self.graph, layouts, self._irregular)
        except CompileError as error:
            _settings.report_fault("compile", error, f"{self.graph.name} stays on NumPy")
            return
        self._entries[layouts] = (
            functools.partial(self._undoing, entry) if self._must_undo else entry
        )

    def _irregular(self, what: int, inputs: tuple[Any, ...], results: Results) -> Results | None:
        """Native code calls this for all that is rare."""
        if what == loader.OTHER_LAYOUT:
            return self._choose_and_run(*inputs)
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
            is_forward = not any(node.is_backward for node in self.graph.nodes)
            made = [*results, *(inputs[number] for number in self._written)]
            given = [each for number, each in enumerate(inputs) if number not in self._written]
            return float_events.unplaced(flags, self.graph.name, given, made) if is_forward else []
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
        self.run = self._numpy.bare


_loaded: list[loader.Runtime] = []


@functools.cache
def _runtime(compiler: tuple[str, ...]) -> loader.Runtime | None:
    """One serves the process, whichever compiler built it. None if this compiler is of no use."""
    try:
        if shutil.which(compiler[0]) is None:
            raise CompileError(f"no C compiler called {compiler[0]!r} was found (see CC)")
        if not _loaded:
            _loaded.append(loader.Runtime(base64.b64decode(run_job("build_runtime", compiler))))
    except CompileError as error:
        _settings.warn_once("compiler", f"everything runs on the NumPy back end: {error}")
        return None
    return _loaded[0]
