"""A graph that runs on a GPU: on CuPy at once, and as kernels when the generate queue delivers."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit import _devices, _settings, _timeline
from pijit._errors import CompileError, SideExit
from pijit.executor import builds
from pijit.executor.cuda import forms
from pijit.executor.cuda.arguments import Arguments, Uses
from pijit.executor.cuda.clock import Clock
from pijit.executor.cuda.graphs import for_kernels, has_kernels
from pijit.executor.cuda.runtime import CheckFailed, Code
from pijit.executor.cuda.stage import Stage
from pijit.executor.cuda.stored import Build
from pijit.executor.debugger import DEBUGGERS
from pijit.executor.layouts import Layout
from pijit.executor.numpy_backend import make_matcher
from pijit.executor.profiler import Stopwatch, shares_of
from pijit.executor.program import Context, Layouts, NotCompiled, Program, Results, ask_once
from pijit.executor.queues import GENERATE
from pijit.ir.analysis import exits_after_message, exits_after_outside_write, python_calls
from pijit.ir.graph import Graph
from pijit.ops import journal
from pijit.ops.host import HOST


class _KernelsAreReady(Exception):
    pass


class DeviceProgram(Program):
    """Unless it `is_resident`, it takes and gives NumPy's arrays, and copies them both ways."""

    def __init__(self, graph: Graph, context: Context, is_resident: bool) -> None:
        super().__init__(graph, context)
        self.matches = make_matcher(graph, is_resident)
        self._is_resident, self._uses = is_resident, Uses.of(graph)
        self._builds: dict[int, Build | None] = {}  # by compute capability
        self._codes: dict[int, Code] = {}  # by device
        self._wants_kernels = context.backend != "numpy" and has_kernels(graph)
        if self._communicates:  # kernels that fail a check would have the messages sent again
            self._wants_kernels &= not exits_after_message(self.kernel_graph)

    @functools.cached_property
    def kernel_graph(self) -> Graph:
        return for_kernels(self.graph)

    @functools.cached_property
    def _stage(self) -> Stage:
        return Stage(self.graph)

    @functools.cached_property
    def _calls(self) -> list[Any]:
        return python_calls(self.kernel_graph)

    @functools.cached_property
    def _may_fail_after_writing(self) -> bool:
        return self._must_undo or exits_after_outside_write(self.kernel_graph)

    @property
    def is_native(self) -> bool:
        return any(self._builds.values())

    @property
    def layouts(self) -> list[Layouts]:
        return [(Layout.C,) * len(self.graph.inputs)] if self._builds else []

    def compile(self, layouts: Layouts = ()) -> None:
        """For the current device. One build serves all layouts."""
        if self._wants_kernels:
            ask_once(self._builds, _architecture(), self._request_build)

    def _request_build(self, architecture: int) -> None:
        adopt = functools.partial(self._adopt_build, architecture)
        builds.request_cuda(self.kernel_graph, architecture, self._context, adopt)

    def _adopt_build(self, architecture: int, stored: bytes) -> None:
        self._builds[architecture] = Build.from_bytes(stored)

    def choose_and_run(self, *inputs: Any) -> Results | None:
        if not self.matches(*inputs):
            return None
        if self._context.is_automatic:  # nobody asked, and a GPU rounds in its own way
            raise NotCompiled("the arrays are on a GPU")
        with self._device_of(inputs) as device:
            if DEBUGGERS.get() or not (self._is_resident or _are_floats_quiet()):
                return self._run_on_the_host(inputs)
            code = self._codes.get(device.id) or self._code_for(device.id)
            if not _timeline.ACTIVE:
                return self._run(inputs, code, None)
            with (stopwatch := Stopwatch()).running(self.graph, self._has_backward):
                results = self._run(inputs, code, clock := Clock())
                self._charge(clock, stopwatch)
                return results

    def _device_of(self, inputs: Sequence[Any]) -> Any:
        devices, strays = dict[int, str | None](), []
        for value, data in zip(self.graph.inputs, inputs, strict=True):
            if _devices.is_on_device(data):
                devices.setdefault(data.device.id, value.name)
        if self._context.backend != "cuda":
            read = (self.graph.inputs[n] for n in self._uses.read if type(inputs[n]) is np.ndarray)
            strays = [value.name for value in read if value.shape]
        if len(devices) > 1 or (devices and strays):
            places = [f"{name} is on GPU {device}" for device, name in devices.items()]
            problem = f"{self.graph.name}() is given arrays on different devices"
            if len(devices) > 1:
                raise ValueError(f"{problem}: {', '.join(places)}")
            raise TypeError(
                f"{problem}: {places[0]}, but {strays[0]} is a NumPy array; "
                'move it with cupy.asarray(), or pass backend="cuda" to have it copied in each call'
            )
        return _devices.cupy().cuda.Device(next(iter(devices), None))

    def _code_for(self, device: int) -> Code | None:
        if not self._wants_kernels:
            return None
        self.compile()
        GENERATE.resume()
        if self._context.wait and not self._builds.get(_architecture()):
            GENERATE.drain()
            GENERATE.raise_pending_error()
        if build := self._builds.get(_architecture()):
            try:
                self._codes[device] = Code(build)
            except CompileError as error:
                self._builds[_architecture()] = None
                _settings.report_fault("cuda", error, f"{self.graph.name} stays on CuPy")
        return self._codes.get(device)

    def _run(self, inputs: Sequence[Any], code: Code | None, clock: Clock | None) -> Results:
        arguments = Arguments(inputs, self._uses, self._is_resident)
        noting: contextlib.AbstractContextManager[list[object]]
        noting = journal.noting() if self._must_note else contextlib.nullcontext([])
        try:
            with noting as received, np.errstate(all="ignore"):  # as on the device
                is_native, outputs = self._outputs(arguments, code, clock)
        except SideExit as reason:
            reason.received = received
            if not reason.has_frames:
                arguments.undo_writes()
            raise
        finally:
            arguments.pass_on_writes()
        return is_native, *map(arguments.handed_out, self.graph.outputs, outputs)

    def _outputs(
        self, arguments: Arguments, code: Code | None, clock: Clock | None
    ) -> tuple[bool, Sequence[Any]]:
        """A long loop starts again as kernels. Kernels that fail a check start again on CuPy."""
        expects_kernels = not code and self._wants_kernels and self._has_loops
        expects_kernels &= not self._communicates
        if self._written and (expects_kernels or self._may_fail_after_writing):
            arguments.keep_originals()
        if self._acts:
            HOST.get().may_repeat = True
        if not code:
            with contextlib.suppress(_KernelsAreReady):
                poll = self._poll if expects_kernels else _go_on
                return False, self._stage.run(arguments, poll, clock)
            self._rewind(arguments)
            code = self._code_for(_devices.cupy().cuda.Device().id)
        if code:
            with contextlib.suppress(CheckFailed):
                return True, code.run(
                    arguments.values, functools.partial(self._call, arguments), clock
                )
            self._rewind(arguments)
        return False, self._stage.run(arguments, _go_on, clock)

    def _poll(self) -> None:
        if self.is_native and self._builds.get(_architecture()):
            raise _KernelsAreReady

    def _rewind(self, arguments: Arguments) -> None:
        arguments.undo_writes()
        if self._acts:
            HOST.get().rewind()

    def _call(self, arguments: Arguments, number: int, operands: Sequence[Any]) -> Any:
        node = self._calls[number]
        return arguments.perform(node, operands, node.attributes)

    def _charge(self, clock: Clock, stopwatch: Stopwatch) -> None:
        """Kernels are timed by their places, and CuPy's ops by their nodes."""
        times = clock.read(self.graph.name)
        if code := self._codes.get(_devices.cupy().cuda.Device().id):
            spent = [times.pop(place, 0) for place in range(len(code.places))]
            stopwatch.add_places(shares_of(self.kernel_graph, code.places), spent)
        for node, nanoseconds in times.items():
            stopwatch.times[node] += nanoseconds

    def _run_on_the_host(self, inputs: Sequence[Any]) -> Results | None:
        """For the debugger, and for NumPy's arrays under an `errstate` that raises."""
        arguments = Arguments(inputs, Uses([], []), self._is_resident)
        copies = [
            forms.downloaded(value, data) if _devices.is_on_device(data) else data
            for value, data in zip(self.graph.inputs, inputs, strict=True)
        ]
        try:
            results = super().choose_and_run(*copies)
        finally:
            for number in self._written:
                if inputs[number] is not copies[number]:
                    inputs[number][...] = forms.uploaded(copies[number])
        return results and (False, *map(arguments.handed_out, self.graph.outputs, results[1:]))


def _architecture() -> int:
    return int(_devices.cupy().cuda.Device().compute_capability)


def _are_floats_quiet() -> bool:
    return {"ignore", "warn"}.issuperset(np.geterr().values())


def _go_on() -> None:
    pass
