"""The files and buffers that may hold values with gradients, which a recorded call has written.

They are known by their inodes, so other names lead to them too. Any file that has changed since
the first write may hold a copy, or another program's answer.
"""

import collections
import contextlib
import io
import itertools
import logging
import mmap
import os
import stat
import sys
import time
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from pijit._contents import contents

_BUFFERS = (io.StringIO, io.BytesIO, bytearray, mmap.mmap)
_NO_WRAPPERS = (list, tuple, dict, set, collections.deque, np.ndarray, np.generic, float)
_MOST_PARTS = 64  # of an object that may wrap a file
_ADDED_SUFFIXES = ("", ".npy", ".npz")
_SECOND = 10**9
_TICK = _SECOND // 50  # of the clock that stamps files


class Outlets:
    def __init__(self) -> None:
        self.since: int | None = None  # when such a value first left the call, in nanoseconds
        self.may_have_spread = False  # files have been copied, or another process has had time to
        self._written: dict[Hashable, object] = {}  # a buffer keeps its id taken

    def open(self) -> None:
        """A value with a gradient has left the call."""
        self.since = self.since or time.time_ns()

    def add(self, things: Iterable[Any]) -> None:
        """Such values were written to the files among these."""
        found: dict[Hashable, object] = {}
        for thing in things:
            if name := _name_in(thing):
                named = (_status(name + suffix) for suffix in _ADDED_SUFFIXES)
                found |= {_inode(status): None for status in named if status}
            else:
                files = files_in(thing)
                found |= {_inode(status): None for status in map(_status, files) if status}
                found |= {id(file): file for file in files if issubclass(type(file), _BUFFERS)}
        if found:
            self._written |= found
            self.open()

    def covers(self, thing: Any) -> bool:
        """Whether it is, wraps or names a file that may hold such values."""
        if self.since is None:
            return False
        name = _name_in(thing)
        return any(map(self._covers_file, [name] if name else files_in(thing)))

    def _covers_file(self, file: Any) -> bool:
        if (status := _status(file)) is None:
            return id(file) in self._written
        if _inode(status) in self._written or not stat.S_ISREG(status.st_mode):
            return True
        assert self.since
        changed = max(status.st_ctime_ns, status.st_mtime_ns if os.name == "nt" else 0)
        lag = _TICK if changed % _SECOND else 2 * _SECOND  # some file systems keep whole seconds
        return changed > self.since - lag * self.may_have_spread


def _name_in(thing: Any) -> str | None:
    if issubclass(type(thing), str | os.PathLike):
        with contextlib.suppress(AttributeError):  # a path that is still being made
            return os.fsdecode(thing)
    return None


def files_in(thing: Any) -> list[Any]:
    """The open files and buffers that it is or wraps, or none if it shows things on the console."""
    parts: Iterable[Any]
    if issubclass(type(thing), logging.Logger):
        parts = _streams_of(thing)
    elif issubclass(type(thing), _NO_WRAPPERS):
        parts = ()
    else:
        parts = itertools.islice(contents(thing), _MOST_PARTS)
    files = [x for x in parts if issubclass(type(x), (io.IOBase, *_BUFFERS))]
    standard = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    return [] if any(file is x for file in files for x in standard) else files


def _streams_of(logger: logging.Logger | None) -> list[Any]:
    streams = []
    while logger:
        streams += [x.stream for x in logger.handlers if isinstance(x, logging.FileHandler)]
        logger = logger.parent if logger.propagate else None
    return streams


def _status(file: Any) -> os.stat_result | None:
    """Of a regular file, a pipe or a socket, by its name or as an open file."""
    try:
        if issubclass(type(file), _BUFFERS):
            return None
        status = os.stat(file.fileno() if isinstance(file, io.IOBase) else file)  # noqa: PTH116
    except (OSError, ValueError, AttributeError):  # it names nothing, is closed or is half made
        return None
    tests = stat.S_ISREG, stat.S_ISFIFO, stat.S_ISSOCK
    return status if any(test(status.st_mode) for test in tests) else None


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
