"""Serves a driver with memory, launches and libraries, on the current device and stream."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pijit._support import devices
from pijit._support.errors import CompileError
from pijit.executor.backends.cuda import cublas
from pijit.executor.backends.cuda.clock import Clock
from pijit.executor.backends.cuda.handles import DeviceArray, Pointer
from pijit.executor.backends.cuda.interrupts import holding_ctrl_c
from pijit.executor.backends.cuda.replay import Launch, Launcher
from pijit.executor.backends.cuda.stored import Build
from pijit.ir.graph import PRIMITIVES
from pijit.ir.sizes import OPAQUE_FUNCTIONS, Shape
from pijit.ir.types import DTYPES

LAUNCHES_IN_A_RUN = 64  # of a loop, to the end of a trip
MOST_IDLE = 32 * 2**20  # bytes that a call keeps for reuse while it takes more

Caller = Callable[[int, Sequence[object]], Sequence[object]]  # performs a numbered Python call
Driver = Callable[..., tuple[object, ...]]


class CheckFailed(Exception):
    """A kernel has failed a check before anything outside the graph was changed."""


def _bits(scalar: np.generic) -> int:
    return int.from_bytes(scalar.tobytes(), "little", signed=True)


def _driver(source: str) -> Driver:
    scope: dict[str, Any] = {dtype.name: dtype.type for dtype in DTYPES} | {
        "np": np,
        "bits": _bits,
        "floordiv": OPAQUE_FUNCTIONS["floordiv"],
        "ops": {name: primitive.numpy for name, primitive in PRIMITIVES.items()},
    }
    exec(compile(source, "<pijit driver>", "exec"), scope)
    drive: Driver = scope["drive"]
    return drive


class Code:
    """A `Code` holds a graph's GPU kernels, loaded, and the Python that launches them."""

    def __init__(self, build: Build, has_pauses: bool) -> None:
        self._has_pauses = has_pauses
        cublas.bindings()  # while the graph can still stay on CuPy
        cupy = devices.cupy()
        module = cupy.cuda.Module()
        try:
            if build.kernels:
                module.load(build.code)
            kernels = {place: module.get_function(name) for place, name in build.kernels.items()}
        except cupy.cuda.driver.CUDADriverError as error:
            raise CompileError(f"the CUDA module cannot be loaded: {error}") from error
        self.launcher, self.places = Launcher(kernels), build.places
        self.constants = [cupy.array(each) for each in build.constants]
        if self.constants:  # a later call may come on another stream
            cupy.cuda.get_current_stream().synchronize()
        self._drive = _driver(build.driver)

    def run(
        self, inputs: Sequence[object], caller: Caller, clock: Clock | None
    ) -> tuple[object, ...]:
        """Launch the kernels and return the results, maybe unfinished, or raise `CheckFailed`."""
        with contextlib.closing(Run(self, caller, clock)) as run:
            if not self._has_pauses:
                return self._drive(run, *inputs)
            with holding_ctrl_c(run.interrupts):
                return self._drive(run, *inputs)


class Run:
    """A run holds one call's GPU memory, and queues its launches until their results are needed.

    Memory goes back to CuPy's pool only after they are sent, or another thread could use it first.
    """

    def __init__(self, code: Code, caller: Caller, clock: Clock | None) -> None:
        self._code, self._caller, self._clock, self._cupy = code, caller, clock, devices.cupy()
        self.interrupts: list[KeyboardInterrupt] = []  # which wait for the head of a loop
        self._waiting: list[Launch] = []
        self._blocks: dict[int, Pointer] = {}  # CuPy's pointers, by their addresses
        self._sizes: dict[int, int] = {}  # of those that were taken here
        self._idle: defaultdict[int, list[int]] = defaultdict(list)  # by size
        self._idle_bytes = self._failed = self._loops = 0
        self._is_confirmed = True

    def close(self) -> None:
        """Send the queued launches, even after an error, and release the GPU memory."""
        try:
            self._flush()
        finally:
            self._blocks.clear()

    def address_of(self, array: DeviceArray) -> int:
        self._blocks[array.data.ptr] = array.data
        return array.data.ptr

    def constant(self, number: int) -> int:
        return self.address_of(self._code.constants[number])

    def take(self, size: int) -> int:
        size = max(size, 1)
        if idle := self._idle[size]:
            self._idle_bytes -= size
            return idle.pop()
        if self._idle_bytes > MOST_IDLE:
            self._flush()
            for address in (each for addresses in self._idle.values() for each in addresses):
                del self._blocks[address]
            self._idle.clear()
            self._idle_bytes = 0
        block: Pointer = self._cupy.cuda.alloc(size)
        self._blocks[block.ptr], self._sizes[block.ptr] = block, size
        return block.ptr

    def give(self, address: int) -> None:
        self._idle[size := self._sizes[address]].append(address)
        self._idle_bytes += size

    def tape(self) -> "Tape":
        return Tape(self)

    def reserve(self, address: int, size: int, needed: int) -> tuple[int, int]:
        """Grow a list's GPU memory to at least `needed` bytes, and return its address and size."""
        if needed <= size:
            return address, size
        larger = self._blocks[self.take(2 * needed)]
        self._flush()
        stream = self._cupy.cuda.get_current_stream()
        larger.memset_async(0, 2 * needed, stream)
        larger.copy_from_device_async(self._blocks[address], size, stream)
        self.give(address)
        return larger.ptr, 2 * needed

    def array(
        self, address: int, kind: type, shape: Shape, skipped: int = 0, strides: Shape | None = None
    ) -> DeviceArray:
        if 0 in shape:
            array: DeviceArray = self._cupy.empty(shape, kind)
        else:
            array = self._cupy.ndarray(shape, kind, self._blocks[address] + skipped, strides)
        return array

    def launch(self, place: int, blocks: int, threads: int, arguments: tuple[int, ...]) -> None:
        if blocks > 0:
            self._is_confirmed = not self._failed
            self._gather(place, [(place, blocks, threads, arguments)])

    def product(
        self, place: int, kind: type, sizes: cublas.Sizes, *matrices: cublas.Matrix
    ) -> None:
        self._gather(place, cublas.gemms(kind, sizes, *matrices))

    def _gather(self, place: int, launches: Iterable[Launch]) -> None:
        self._waiting += launches
        if self._clock:
            with self._clock.timing(place):
                self._flush()

    def _flush(self) -> None:
        if self._waiting:
            launches, self._waiting = tuple(self._waiting), []
            self._code.launcher.launch(launches)

    def begin_loop(self) -> None:
        """Note that a loop begins. An outermost one first sends the launches that are queued."""
        if not self._loops:
            self._flush()
        self._loops += 1

    def end_trip(self) -> None:
        if len(self._waiting) >= LAUNCHES_IN_A_RUN:
            self._flush()

    def end_loop(self) -> None:
        self._loops -= 1
        if not self._loops:
            self._flush()

    def call(
        self, place: int, number: int, operands: Sequence[object], results: Sequence[DeviceArray]
    ) -> None:
        self.confirm()
        with self._clock.timing(place) if self._clock else contextlib.nullcontext():
            for result, found in zip(results, self._caller(number, operands), strict=True):
                result[...] = self._cupy.asarray(found)

    def watch_checks(self) -> int:
        """Allocate a flag that a kernel's failed check sets, and return its device address."""
        self._failed = self.take(4)
        self._blocks[self._failed].memset_async(0, 4, self._cupy.cuda.get_current_stream())
        return self._failed

    def require(self, holds: object) -> None:
        if not holds:
            raise CheckFailed

    def confirm(self) -> None:
        """Raise if a kernel has failed a check. Call this before any result leaves the GPU."""
        self._flush()
        if not self._is_confirmed:
            self._is_confirmed = True
            self.require(not self.array(self._failed, np.int32, ()).get())

    def fetch(self, address: int, kind: type, skipped: int) -> object:
        self.confirm()
        return self.array(address, kind, (), skipped).get()[()]


class Tape:
    """A tape is a stack of blocks of GPU memory. A popped block is valid until the next pop."""

    def __init__(self, run: Run) -> None:
        self._run, self._pieces, self._popped = run, list[int](), list[int]()

    def push(self, size: int) -> int:
        self._pieces.append(self._run.take(size))
        return self._pieces[-1]

    def pop(self) -> int:
        if self._popped:
            self._run.give(self._popped.pop())
        self._popped.append(self._pieces.pop())
        return self._popped[0]

    def clear(self) -> None:
        for address in self._pieces + self._popped:
            self._run.give(address)
