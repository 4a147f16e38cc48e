"""The parts of CuPy's objects that this back end uses, since CuPy is imported only on demand."""

from typing import Protocol, Self

import numpy as np


class Event(Protocol):
    done: bool

    def synchronize(self) -> None: ...


class Stream(Protocol):
    ptr: int

    def record(self, event: Event) -> Event: ...


class Pointer(Protocol):
    ptr: int

    def __add__(self, offset: int) -> Self: ...
    def memset_async(self, value: int, size: int, stream: Stream) -> None: ...
    def copy_from_device_async(self, source: Self, size: int, stream: Stream) -> None: ...


class DeviceArray(Protocol):
    data: Pointer

    def get(self) -> np.ndarray: ...
    def __setitem__(self, key: object, value: object) -> None: ...
