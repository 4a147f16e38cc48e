"""Runs a graph on a GPU: on CuPy at once, and as kernels once the worker has built them."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._support import devices, float_modes, settings, timeline
from pijit._support.errors import CompileError, SideExit
from pijit.executor.backends.cuda import forms
from pijit.executor.backends.cuda.clock import Clock
from pijit.executor.backends.cuda.exits import outside_changes
from pijit.executor.backends.cuda.graphs import for_kernels, has_kernels
from pijit.executor.backends.cuda.interrupts import has_pauses
from pijit.executor.backends.cuda.launching import CheckFailed, Code
from pijit.executor.backends.cuda.mirrors import Mirror
from pijit.executor.backends.cuda.spin_loops import polled_inputs
from pijit.executor.backends.cuda.stage import Stage, spent_after
from pijit.executor.backends.cuda.stored import Build
from pijit.executor.backends.cuda.transfers import Arguments, Uses, is_used_in_place
from pijit.executor.backends.numpy.code import make_matcher
from pijit.executor.build import builds
from pijit.executor.layouts import Layout
from pijit.executor.queues import GENERATE
from pijit.executor.run.program import Context, Layouts, NotCompiled, Program, Results, ask_once
from pijit.executor.tools.debugger import DEBUGGERS
from pijit.executor.tools.profiler import Stopwatch, shares_of
from pijit.ir.analysis import all_nodes, every_node, python_calls
from pijit.ir.graph import Graph, Node, Value
from pijit.ops.primitives import journal

Poll = Callable[[], None]
Runner = Callable[[Arguments, Clock | None], Results]


class _KernelsAreReady(Exception):
    pass


class DeviceProgram(Program):
    """This program runs a graph on a GPU, copying arrays there and back unless `is_resident`."""

    def __init__(self, graph: Graph, context: Context, is_resident: bool) -> None:
        super().__init__(graph, context)
        graph = self.graph  # which has lost its guides
        self.matches = make_matcher(graph, is_resident)
        self._is_resident, self._uses = is_resident, Uses.of(graph)
        self._builds: dict[int, Build | None] = {}  # by compute capability
        self._codes: dict[int, Code] = {}  # by device
        self._polled = polled_inputs(graph) if self._written and self._has_loops else []
        self._wants_kernels = context.backend != "numpy" and has_kernels(graph) and not self._polled

    @functools.cached_property
    def kernel_graph(self) -> Graph:
        return for_kernels(self.graph, self._is_resident)

    @functools.cached_property
    def _spent(self) -> dict[Node, list[Value]]:
        return spent_after(self.graph)

    @functools.cached_property
    def _calls(self) -> list[Node]:
        return python_calls(self.kernel_graph)

    @functools.cached_property
    def _may_start_again(self) -> bool:
        """Return whether a long loop may move from CuPy to kernels by restarting the graph."""
        changes = outside_changes(self.graph, self._is_resident)
        return self._wants_kernels and not any(map(changes, self.graph.nodes))

    @functools.cached_property
    def _suits_cupy(self) -> bool:
        """Return whether to run op by op on the device, not the host, until there are kernels.

        A caller with NumPy's arrays is better off on the host if CuPy's results would differ, or if
        a loop could never move to the kernels.
        """
        if self._is_resident:
            return True
        values = (v for node in all_nodes(self.graph.nodes) for v in node.inputs + node.outputs)
        is_stuck = self._wants_kernels and self._has_loops and not self._may_start_again
        is_stuck |= any(node.function for node in all_nodes(self.graph.nodes))
        return not (is_stuck or self._polled or any(map(forms.is_single, values)))

    @property
    def is_native(self) -> bool:
        return any(self._builds.values())

    @property
    def layouts(self) -> list[Layouts]:
        return [(Layout.C,) * len(self.graph.inputs)] if self._builds else []

    def compile(self, layouts: Layouts = ()) -> None:
        """Ask for kernels for the current device. One build serves all layouts."""
        if self._wants_kernels:
            ask_once(self._builds, _architecture(), self._request_build)

    def _request_build(self, architecture: int) -> None:
        def adopt(stored: bytes) -> None:
            self._builds[architecture] = Build.from_bytes(stored)

        builds.request_cuda(self.kernel_graph, architecture, self._context, adopt)

    @functools.cached_property
    def _modes(self) -> set[float_modes.Modes]:
        return {node.modes for node in every_node(self.graph)}

    def choose_and_run(self, *inputs: object) -> Results | None:
        if not self.matches(*inputs):
            return None
        if self._context.is_automatic:  # nobody asked, and a GPU rounds in its own way
            raise NotCompiled("the arrays are on a GPU")
        with devices.cupy().cuda.Device(self._device_of(inputs)) as device:
            # A GPU would not notice a floating-point event that is set to raise.
            may_raise = not self._is_resident and any(map(float_modes.raising_under, self._modes))
            if DEBUGGERS.get() or may_raise:
                return self._run_on_the_host(inputs)
            if self._is_resident and not all(is_used_in_place(inputs[n]) for n in self._polled):
                raise SideExit("a loop may wait for an element of an array that must be copied")
            try:
                return self._run_on_the_device(inputs, device.id)
            except CheckFailed:
                return self._run_op_by_op(inputs, _go_on)

    def _run_on_the_device(self, inputs: Sequence[object], device: int) -> Results | None:
        if not self._code_for(device):
            with contextlib.suppress(_KernelsAreReady):
                return self._run_op_by_op(inputs, self._poll if self._may_start_again else _go_on)
        if code := self._code_for(device):
            return self._run(inputs, functools.partial(self._launch, code))
        return self._run_op_by_op(inputs, _go_on)

    def _run_op_by_op(self, inputs: Sequence[object], poll: Poll) -> Results | None:
        if not self._suits_cupy:
            return self._run_on_the_host(inputs)
        return self._run(inputs, functools.partial(self._step_through, poll))

    def _step_through(self, poll: Poll, arguments: Arguments, clock: Clock | None) -> Results:
        return False, *Stage(self._spent, arguments, poll, clock).run(self.graph)

    def _launch(self, code: Code, arguments: Arguments, clock: Clock | None) -> Results:
        return True, *code.run(arguments.values, functools.partial(self._call, arguments), clock)

    def _device_of(self, inputs: Sequence[Any]) -> int | None:
        """Return the number of the GPU that holds the inputs, if any. Raise if they are mixed."""
        gpus, strays = dict[int, str | None](), []
        for value, data in zip(self.graph.inputs, inputs, strict=True):
            if devices.is_on_device(data):
                gpus.setdefault(data.device.id, value.name)
        if self._context.backend != "cuda":
            read = (self.graph.inputs[n] for n in self._uses.read if type(inputs[n]) is np.ndarray)
            strays = [value.name for value in read if value.shape]
        if len(gpus) > 1 or (gpus and strays):
            places = [f"{name} is on GPU {device}" for device, name in gpus.items()]
            problem = f"{self.graph.name}() is given arrays on different devices"
            if len(gpus) > 1:
                raise ValueError(f"{problem}: {', '.join(places)}")
            raise TypeError(
                f"{problem}: {places[0]}, but {strays[0]} is a NumPy array; "
                'move it with cupy.asarray(), or pass backend="cuda" to have it copied in each call'
            )
        return next(iter(gpus), None)

    def _code_for(self, device: int) -> Code | None:
        if device in self._codes or not self._wants_kernels:
            return self._codes.get(device)
        self.compile()
        GENERATE.resume()
        if self._context.wait and not self._builds.get(_architecture()):
            GENERATE.drain()
            GENERATE.raise_pending_error()
        if build := self._builds.get(_architecture()):
            try:
                self._codes[device] = Code(build, has_pauses(self.graph))
            except CompileError as error:
                self._builds[_architecture()] = None
                settings.report_fault("cuda", error, f"{self.graph.name} stays on CuPy")
        return self._codes.get(device)

    def _run(self, inputs: Sequence[object], runner: Runner) -> Results:
        if not timeline.ACTIVE:
            return self._run_and_hand_out(inputs, runner, None)
        with (stopwatch := Stopwatch(self._context.times)).running(self.graph, self._has_backward):
            results = self._run_and_hand_out(inputs, runner, clock := Clock())
            self._charge(clock, stopwatch)
            return results

    def _run_and_hand_out(
        self, inputs: Sequence[object], runner: Runner, clock: Clock | None
    ) -> Results:
        arguments = Arguments(inputs, self._uses, self._is_resident)
        noting: contextlib.AbstractContextManager[list[object]]
        noting = journal.noting() if self._must_note else contextlib.nullcontext([])
        is_redone = False
        try:
            with noting as received, np.errstate(all="ignore"):  # as on the device
                is_native, *outputs = runner(arguments, clock)
        except (CheckFailed, _KernelsAreReady):
            is_redone = True
            raise
        except SideExit as reason:
            reason.received, is_redone = received, not reason.has_frames
            raise
        finally:
            if not is_redone:
                arguments.pass_on_writes()
        return is_native, *map(arguments.handed_out, self.graph.outputs, outputs)

    def _poll(self) -> None:
        if self.is_native and self._builds.get(_architecture()):
            raise _KernelsAreReady

    def _call(
        self, arguments: Arguments, number: int, operands: Sequence[object]
    ) -> Sequence[object]:
        node = self._calls[number]
        return arguments.perform(node, operands, node.attributes)

    def _charge(self, clock: Clock, stopwatch: Stopwatch) -> None:
        """Add the GPU times that `clock` measured to the profiler's stopwatch, node by node."""
        times = clock.read(self.graph.name)
        if code := self._codes.get(devices.cupy().cuda.Device().id):
            spent = [times.pop(place, 0) for place in range(len(code.places))]
            stopwatch.add_places(shares_of(self.kernel_graph, code.places), spent)
        for node in (each for each in times if isinstance(each, Node)):
            stopwatch.times[node] += times[node]

    def _run_on_the_host(self, inputs: Sequence[Any]) -> Results | None:
        """Run on the NumPy back end, for the debugger or where CuPy would act differently."""
        arguments = Arguments(inputs, Uses([], []), self._is_resident)
        on_device = (n for n in self._uses.written if devices.is_on_device(inputs[n]))
        mirrors = {number: Mirror(inputs[number], devices.to_host) for number in on_device}
        copies = [
            forms.downloaded(value, data) if devices.is_on_device(data) else data
            for value, data in zip(self.graph.inputs, inputs, strict=True)
        ]
        for number, mirror in mirrors.items():
            copies[number] = mirror.values
        try:
            results = super().choose_and_run(*copies)
        finally:
            for mirror in mirrors.values():
                mirror.pass_on()
        return results and (False, *map(arguments.handed_out, self.graph.outputs, results[1:]))


def _architecture() -> int:
    return int(devices.cupy().cuda.Device().compute_capability)


def _go_on() -> None:
    pass
