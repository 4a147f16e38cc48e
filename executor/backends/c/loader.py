"""Loads compiled libraries into this process."""

import contextlib
import ctypes
import functools
import itertools
import json
import random
import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p, c_size_t, c_ssize_t, c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from pijit._support import generators, settings
from pijit._support.errors import CompileError
from pijit._support.platforms import PLATFORM
from pijit.executor.blas import find_accelerate
from pijit.executor.layouts import Layout
from pijit.ir.analysis import python_calls
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import DTYPES, computed
from pijit.ops.primitives.host import HOST
from pijit.ops.primitives.runtime import check

# What an entry's callback is told. A positive number holds floating-point status flags.
OTHER_LAYOUT, SIDE_EXIT, NO_MEMORY, LOST_BET = -1, -2, -3, -5


def _address(library: ctypes.CDLL, name: str) -> int | None:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    except ValueError:
        return None


def _load(library: bytes) -> ctypes.PyDLL:
    try:
        return PLATFORM.load_library(library)
    except OSError as error:
        remedy = "set TMPDIR to a folder that you can write to, and that allows programs"
        raise CompileError(f"a compiled library cannot be loaded: {error}; {remedy}") from error


class PoolUse(NamedTuple):
    current: int
    recent_peak: int  # since the last look
    idle: int  # kept for reuse


class Kernel(NamedTuple):
    run: Callable[..., Any]  # a builtin function
    run_timed: Callable[..., Any]  # first takes an int64 array, for the nanoseconds at each place
    place_table: int  # the address of the JSON that `places` reads

    def places(self) -> list[list[list[int]]]:
        """Return (line, estimated work) pairs for each section that the profiler times."""
        places: list[list[list[int]]] = json.loads(ctypes.string_at(self.place_table))
        return places


class Runtime:
    """This wraps the library that all kernels share for entry, memory, threads and products."""

    def __init__(self, library: bytes) -> None:
        self._library = _load(library)
        self._library.pj_set_up_python.restype = c_char_p
        if missing := self._library.pj_set_up_python(c_void_p(ctypes.pythonapi._handle)):
            raise CompileError(f"this Python does not export {missing.decode()}")
        capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        numpy_api, sample = capsule_pointer(_multiarray_umath._ARRAY_API, None), np.empty((2, 3))
        samples = map(py_object, (sample, sample.dtype, np.int16(7)))
        if not self._library.pj_set_up_entry(c_void_p(numpy_api), *samples):
            raise CompileError("this Python or NumPy lays its objects out in an unknown way")
        self._library.pj_set_up_threads(settings.thread_count())
        if products := find_accelerate():
            self._library.pj_set_up_accelerate(*map(c_void_p, products))
        self._library.pj_set_up_pool(c_size_t(settings.pool_size()))
        self._set_up_streams()
        self._library.pj_make_entry.restype = py_object
        self._library.pj_make_shortcut.restype = py_object
        self._library.pj_keep_library.restype = py_object
        self._library.pj_swap_allocator.restype = py_object

    def _set_up_streams(self) -> None:
        """Let kernels draw random numbers themselves, if the generators' layouts are known."""
        if (spare := generators.spare_offset()) is None:
            return
        classes = random.Random, np.random.RandomState
        sizes = spare, np.random.BitGenerator.__basicsize__, random.Random.__mro__[1].__basicsize__
        samples = np.random.MT19937(0), np.random.PCG64(0)
        self._library.pj_set_up_streams(
            *map(py_object, (HOST, *classes)),
            *map(c_ssize_t, sizes),
            *(each.ctypes.bit_generator for each in samples),
            c_void_p(ctypes.CDLL(np.random._generator.__file__)._handle),
        )

    def kernel(
        self,
        contents: bytes,
        graph: Graph,
        layouts: Sequence[Layout],
        callback: Callable[..., object],
    ) -> Kernel:
        """Load a graph's library. It is unloaded when the last of the kernel's functions dies."""
        library = _load(contents)
        keeper = self._library.pj_keep_library(c_void_p(library._handle))
        addresses = _address(library, "pj_match"), _address(library, "pj_run")
        signature = _signature(graph.inputs, graph.outputs, layouts, addresses)
        functions = tuple(part for node in python_calls(graph) for part in _python_call(node))
        own = py_object((signature, callback, functions, keeper))
        make = self._library.pj_make_entry
        return Kernel(make(own, 0), make(own, 1), _address(library, "pj_places") or 0)

    def shortcut(
        self,
        steps: tuple[bytes, object],
        otherwise: Callable[..., Any],
        on_error: Callable[..., Any],
    ) -> Callable[..., Any]:
        """Return a builtin that follows the steps of `shortcuts.py`, or else calls `otherwise`."""
        own, module = py_object((*steps, otherwise, on_error)), py_object(otherwise.__module__)
        made: Callable[..., Any] = self._library.pj_make_shortcut(own, module)
        return made

    def pool_use(self) -> PoolUse:
        self._library.pj_pool_use(figures := (c_size_t * 3)())
        return PoolUse(*figures)

    @contextlib.contextmanager
    def pooling(self) -> Iterator[None]:
        """Make NumPy take this thread's new arrays from the pool."""
        before = self._library.pj_swap_allocator(None)
        try:
            yield
        finally:
            self._library.pj_swap_allocator(py_object(before))


_runtime: Runtime | None = None


def runtime() -> Runtime | None:
    return _runtime


def start_runtime(library: bytes) -> None:
    """Load the shared library for good, since arrays give their memory back to it."""
    global _runtime
    _runtime = _runtime or Runtime(library)


def _python_call(node: Node) -> tuple[bytes, Callable[..., object]]:
    function: Any = functools.partial(node.primitive.numpy, **node.attributes)
    # A check of its result raises in its place, where the user's handlers can see that.
    modes: Any = {name: "ignore" if mode == "raise" else mode for name, mode in node.modes}
    if modes and "slot" not in node.attributes:
        function = np.errstate(**modes)(function)
    if node.primitive is check:
        function = functools.partial(function, position=node.position)
    results = [Value(computed(value.dtype, value.shape)) for value in node.outputs]
    return _signature(node.inputs, results), function


def _signature(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    layouts: Sequence[Layout] = (),
    addresses: tuple[int | None, int | None] = (0, 0),
) -> bytes:
    """Pack the types of a function's inputs and outputs in the form that `entry.c` reads."""
    fields = [*addresses, len(inputs), len(outputs), sum(value.ndim for value in outputs)]
    padded = itertools.chain(layouts, itertools.repeat(Layout.C))
    for value, layout in zip([*inputs, *outputs], padded, strict=False):
        dtype = DTYPES[value.dtype]  # this very object lives as long as the process
        fields += [id(value.type.python_class), id(dtype), dtype.itemsize, value.ndim, layout]
    return struct.pack(f"{len(fields)}Q", *fields)
