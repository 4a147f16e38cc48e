"""Copies the batches of `prefetch` to the GPU, while the consumer goes on with its work.

Arrays go through pinned memory and a stream of their own. An array of a batch that no graph has
read in the first few batches, such as unused labels, is no longer copied. It is still a device
array, which the GPU reads from the pinned memory should anything want it after all.
"""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from pijit._support import devices
from pijit.executor.backends.cuda.handles import Event, Pointer, Stream

TRIAL_BATCHES = 2  # this many are copied whole, to see which arrays graphs read
MOST_IN_FLIGHT = 64  # blocks that wait for the device to be done with them

T = TypeVar("T")
Placer = Callable[[np.ndarray], object]  # returns a copy of an array, or None to decline

_NOTES: dict[int, Callable[[], None]] = {}  # by the address of an array that a queue has made


def note_reads(arrays: Iterable[Any]) -> None:
    """Tell `prefetch` that a graph reads these arrays, so it goes on copying them to the GPU."""
    for array in arrays if _NOTES else ():
        if devices.is_on_device(array) and (note := _NOTES.get(array.data.mem.ptr)):
            note()


class _Lease:
    """A lease lives as long as a prefetched array or a view of it, and then frees its memory."""


class DeviceQueue(Generic[T]):
    def __init__(self, own_copy: Callable[[T, Placer], T]) -> None:
        """Make a queue that copies each batch by `own_copy(batch, function_for_each_array)`."""
        devices.require_gpu()
        self._cupy, self._own_copy = devices.cupy(), own_copy
        self._device = self._cupy.cuda.Device().id
        self._stream = self._cupy.cuda.Stream(non_blocking=True)
        self._numbers = itertools.count()
        self._places_read: set[int] = set()
        self._batches_read: set[int] = set()
        # A pool would hand a block out again while another stream is still using it.
        self._in_flight: collections.deque[tuple[Event, object]] = collections.deque()
        weakref.finalize(self, _await_all, self._in_flight).atexit = False

    def send(self, batch: T) -> Callable[[], T]:
        """Start copying a batch. Return the function by which the consumer's thread takes it."""
        cuda, number = self._cupy.cuda, next(self._numbers)
        places, readers = itertools.count(), list[Stream]()
        with cuda.Device(self._device):
            flight = self._in_flight
            while flight and (len(flight) > MOST_IN_FLIGHT or flight[0][0].done):
                flight[0][0].synchronize()
                flight.popleft()
            batch = self._own_copy(batch, lambda x: self._array(x, number, next(places), readers))
            return functools.partial(self._receive, batch, self._event(self._stream), readers)

    def _receive(self, batch: T, arrived: Event, readers: list[Stream]) -> T:
        """Return the batch, after making the current CUDA stream wait until it has `arrived`."""
        with self._cupy.cuda.Device(self._device):
            readers.append(stream := self._cupy.cuda.get_current_stream())
            stream.wait_event(arrived)
        return batch

    def _event(self, stream: Stream) -> Event:
        with self._cupy.cuda.Device(self._device):
            return stream.record(self._cupy.cuda.Event(disable_timing=True))

    def _array(self, source: np.ndarray, number: int, place: int, readers: list[Stream]) -> object:
        cupy, cuda = self._cupy, self._cupy.cuda
        if source.dtype.kind not in "biufc" or np.ma.isMaskedArray(source):
            return None
        dtype = source.dtype.newbyteorder("=")
        if not source.size:
            return cupy.empty(source.shape, dtype)
        pinned = block = cuda.alloc_pinned_memory(source.nbytes)
        np.ndarray(source.shape, dtype, pinned)[...] = source
        if place in self._places_read or len(self._batches_read) < TRIAL_BATCHES:
            with self._stream:  # no other stream uses its part of the pool
                block = cuda.alloc(source.nbytes)
            block.copy_from_host_async(pinned.ptr, source.nbytes, self._stream)
            self._in_flight.append((self._event(self._stream), pinned))
        _NOTES[block.ptr] = lambda: self._note_read(number, place)
        weakref.finalize(lease := _Lease(), self._retire, block, readers).atexit = False
        memory = cuda.UnownedMemory(block.ptr, source.nbytes, lease, self._device)
        return cupy.ndarray(source.shape, dtype, cuda.MemoryPointer(memory, 0))

    def _note_read(self, number: int, place: int) -> None:
        self._places_read.add(place)
        if len(self._batches_read) < TRIAL_BATCHES:
            self._batches_read.add(number)

    def _retire(self, block: Pointer, readers: list[Stream]) -> None:
        del _NOTES[block.ptr]
        self._in_flight.extend((self._event(stream), block) for stream in readers or [self._stream])


def _await_all(in_flight: Iterable[tuple[Event, object]]) -> None:
    for event, _ in in_flight:
        event.synchronize()
