"""Devices, streams, memory and modules."""

import ctypes
import functools
import subprocess
import tempfile
import threading
import time
import types
import weakref
from pathlib import Path

from cupy import _machine
from cupy._machine import Fault, counts, local
from cupy.cuda import nvrtc as nvrtc


class _CUDARuntimeError(RuntimeError):
    pass


class _CUDADriverError(RuntimeError):
    pass


runtime = types.SimpleNamespace(
    getDeviceCount=lambda: _machine.DEVICES,
    getDeviceProperties=lambda device: {"name": b"emulator"},
    CUDARuntimeError=_CUDARuntimeError,
)
driver = types.SimpleNamespace(CUDADriverError=_CUDADriverError)
memory = types.SimpleNamespace(OutOfMemoryError=_machine.OutOfMemoryError)


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = local.device if device is None else device

    def __enter__(self):
        self._before, local.device = local.device, self.id
        return self

    def __exit__(self, *_):
        local.device = self._before


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._has_time, self._clock, self._looks = not disable_timing, {}, 0

    def record(self, stream=None):
        timeline = (stream or get_current_stream())._timeline
        timeline.enqueue()
        self._clock, self._time = dict(timeline.clock), time.perf_counter()

    @property
    def done(self):
        """The device is slow: it is never done at the first look."""
        self._looks += 1
        if self._looks > 1:
            with _machine.lock:
                _machine.merge(_machine.host_clock, self._clock)
        return self._looks > 1

    def synchronize(self):
        with _machine.lock:
            counts["waits"] += 1
            _machine.merge(_machine.host_clock, self._clock)


def get_elapsed_time(start_event, end_event):
    for event in (start_event, end_event):
        known = _machine.host_clock
        if not event._has_time or any(known.get(s, 0) < t for s, t in event._clock.items()):
            raise _CUDARuntimeError("cudaErrorNotReady: device not ready")
    return 1e3 * (end_event._time - start_event._time)


_STREAMS = weakref.WeakValueDictionary()  # by their `ptr`


class Stream:
    """Even the default one is ordered with no other."""

    def __init__(self, null=False, non_blocking=False):
        self._timeline, self._is_null, self.device_id = _machine.Timeline(), null, local.device
        self.ptr = self._timeline.number
        _STREAMS[self.ptr] = self

    def _submit(self, kind, work):
        if self._timeline.captured is None:
            counts[kind] += 1
            work(self)
        else:
            self._timeline.captured.append(work)

    def __enter__(self):
        local.streams.append(self)
        return self

    def __exit__(self, *_):
        local.streams.pop()

    def synchronize(self):
        self._timeline.wait()

    def record(self, event=None):
        (event := event or Event(disable_timing=True)).record(self)
        return event

    def wait_event(self, event):
        with _machine.lock:
            _machine.merge(self._timeline.clock, event._clock)

    def begin_capture(self, mode=None):
        if self._is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._timeline.captured = []

    def end_capture(self):
        launches, self._timeline.captured = self._timeline.captured, None
        return Graph(launches)


_DEFAULT = Stream(null=True)


def get_current_stream():
    own = (each for each in reversed(local.streams) if each.device_id == local.device)
    return next(own, _DEFAULT)


def get_cublas_handle():
    return threading.get_ident() * _machine.DEVICES + local.device


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        counts["replays"] += 1
        for launch in self._launches:
            launch(stream or get_current_stream())


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class _Pooled:
    def __init__(self, size, pool):
        self._block = _machine.allocate(size, pool) if size else None
        self.ptr, self.size, self.device_id = self._block.address if size else 0, size, local.device

    def __del__(self, release=_machine.release):
        if getattr(self, "_block", None):
            release(self._block)


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr or not offset
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _copy(self, source, size, stream):
        if size:
            blocks = [_machine.block_at(source)], [_machine.block_at(self.ptr)]
            (stream or get_current_stream())._timeline.enqueue(*blocks)
            ctypes.memmove(self.ptr, source, size)

    def copy_from_device_async(self, src, size, stream=None):
        self._copy(src.ptr, size, stream)

    def copy_from_host_async(self, mem, size, stream=None):
        """Only from pinned memory, as from any other the copy would hold up the host."""
        counts["bytes up"] += size
        self._copy(mem, size, stream)

    def memset_async(self, value, size, stream=None):
        (stream or get_current_stream())._timeline.enqueue((), [_machine.block_at(self.ptr)])
        ctypes.memset(self.ptr, value, size)


def alloc(size):
    timeline = get_current_stream()._timeline
    if timeline.captured is not None:
        raise Fault("a graph would keep memory that goes back to the pool")
    return MemoryPointer(_Pooled(size, (local.device, timeline.number)), 0)


def alloc_pinned_memory(size):
    with _machine.lock:
        held = _Pooled(size, "pinned")
        held._block.require_order(_machine.host_clock, is_write=True)
    pointer = (ctypes.c_char * size).from_address(held.ptr)
    pointer.mem, pointer.ptr = held, held.ptr
    return pointer


def _loaded(library, mode=ctypes.DEFAULT_MODE):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(library)
        file.flush()
        return ctypes.CDLL(file.name, mode)


@functools.cache
def _scheduler():
    source = Path(_machine.__file__).with_name("scheduler.c")
    with tempfile.TemporaryDirectory() as folder:
        options = ["-O1", "-shared", "-fPIC", "-fcf-protection=none", "-o", f"{folder}/s.so"]
        subprocess.run(["gcc", *options, source], check=True)
        return _loaded(Path(folder, "s.so").read_bytes(), ctypes.RTLD_GLOBAL)


class Module:
    def load(self, cubin):
        _scheduler()
        try:
            self._library, self._device = _loaded(cubin), local.device
        except OSError as error:
            raise _CUDADriverError("CUDA_ERROR_INVALID_IMAGE") from error

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self._module, self._entry = module, getattr(module._library, f"{funcname}_entry")
        form = ctypes.c_char_p.in_dll(module._library, f"{funcname}_form").value.decode()
        threads, self._has_barriers, self._parameters = form.split(",")
        self._most_threads = int(threads)

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert all(type(each) is int and -(2**63) <= each < 2**63 for each in args)
        assert len(args) == len(self._parameters) and self._module._device == local.device
        assert 0 < block[0] <= self._most_threads and 0 < grid[0] < 2**31
        launch = functools.partial(self._run, *grid, *block, tuple(args))
        (stream or get_current_stream())._submit("launches", launch)

    def _run(self, blocks, threads, args, stream):
        pairs = list(zip(self._parameters, args, strict=True))
        used = ([_machine.block_at(x) for kind, x in pairs if kind == way and x] for way in "rw")
        words = (ctypes.c_longlong * len(args))(*args)
        with _machine.lock:
            stream._timeline.enqueue(*used)
            launch = _scheduler().emulator_launch
            if not launch(self._entry, words, blocks, threads, int(self._has_barriers)):
                raise Fault("the threads of a team do not all reach a barrier")
