"""Tracks the files and buffers to which differentiated code has written values with gradients.

A file that such a value was written to is known by its inode, so other names lead to it too. Any
other file that has changed is judged by its contents if this process wrote it. If not, it may be
another program's answer.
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
import zlib
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pijit._support.contents import contents
from pijit._support.platforms import PLATFORM
from pijit.autograd.numerals import Numerals, is_text

_PRIVATE = (io.StringIO, io.BytesIO, bytearray)
_BUFFERS = (*_PRIVATE, mmap.mmap)
_NO_WRAPPERS = (list, tuple, dict, set, collections.deque, np.ndarray, np.generic, float)
_MOST_PARTS = 64  # of an object that may wrap a file
_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}  # by how their files begin
_HEAD = 4096  # bytes, which tell text from binary data
_SECOND = 10**9
_TICK = _SECOND // 50  # of the clock that stamps files


class Outlets:
    def __init__(self, numerals: Numerals) -> None:
        self.own: set[str] = set()  # the paths that this process has opened for writing
        self.may_have_spread = False  # whether a Tensor's value may have left this thread
        self.has_waited = False  # whether the call has slept, so another program could answer
        self._numerals = numerals
        self._since = 0  # when a Tensor first became text or was written, in nanoseconds
        self._written: dict[Hashable, object] = {}  # a buffer keeps its id taken
        self._clean: set[Hashable] = set()  # the versions of files whose contents are harmless

    def begin(self) -> None:
        self._since = self._since or time.time_ns()

    def have_any(self) -> bool:
        """Return whether a value with a gradient was written where another program can read."""
        is_out = any(type(x) not in _PRIVATE for x in self._written.copy().values())
        if is_out or self.may_have_spread:
            return True
        statuses = ((path, _status(path)) for path in self.own.copy())
        return any(status and self._shows_numerals(path, status) for path, status in statuses)

    def note_renamed(self, old: str, new: str | None) -> None:
        if new and old in self.own:
            self.own.add(new)

    def add(self, things: Iterable[object]) -> None:
        """Note that values with gradients went to these files, paths or wrappers of files."""
        for thing in things:
            path = path_of(thing)
            files = [path] if path else [x for x in files_in(thing) if allows(x, "writable")]
            self._written |= {_inode(status): None for status in map(_status, files) if status}
            self._written |= {id(x): x for x in files if issubclass(type(x), _BUFFERS)}

    def was_written(self, path: str) -> bool:
        status = _status(path)
        return status is not None and _inode(status) in self._written

    def covers(self, thing: object) -> bool:
        """Return whether reading this file or path may give back a value that has a gradient."""
        if not self._since:
            return False
        path = path_of(thing)
        files = [path] if path else [x for x in files_in(thing) if allows(x, "readable")]
        return any(map(self._covers_file, files))

    def _covers_file(self, file: object) -> bool:
        if (status := _status(file)) is None:
            return id(file) in self._written
        if _inode(status) in self._written:
            return True
        if not stat.S_ISREG(status.st_mode):
            return self.have_any()
        changed, lag = _last_change(status)
        if changed <= self._since - lag:
            return False
        path = file if type(file) is str else path_of(getattr(file, "name", None))
        if self.may_have_spread or (path and self._shows_numerals(path, status)):
            return True
        is_new = changed > self._since or self.has_waited
        return is_new and (not path or (path not in self.own and self.have_any()))

    def _shows_numerals(self, path: str, status: os.stat_result) -> bool:
        changed, lag = _last_change(status)
        version = _inode(status), changed, status.st_size
        if version in self._clean or not stat.S_ISREG(status.st_mode):
            return False
        is_settled = changed + lag < time.time_ns()
        data = contents_of(path, also_binary=bool(self._numerals.dumps))
        if data.startswith(tuple(_COMPRESSED)) or self._numerals.are_in(data):
            return True
        if is_settled:
            self._clean.add(version)
        return False


def contents_of(path: str, also_binary: bool = False) -> bytes:
    """Return the bytes of a regular file, unpacked if that can be done.

    Only the head of a binary file is read, unless `also_binary` is set.
    """
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                head = file.read(_HEAD)
                is_wanted = also_binary or is_text(head) or head.startswith(tuple(_COMPRESSED))
                return _unpacked(head + file.read()) if is_wanted else head
    return b""


def _unpacked(data: bytes) -> bytes:
    """Decompress gzip, bz2 or xz data if that module is loaded, or else return it unchanged."""
    for start, name in _COMPRESSED.items():
        if data.startswith(start) and (module := sys.modules.get(name)):
            own_error = zlib.error if name == "gzip" else getattr(module, "LZMAError", OSError)
            with contextlib.suppress(OSError, EOFError, ValueError, own_error):  # a partial file
                return bytes(module.decompress(data))
    return data


def _last_change(status: os.stat_result) -> tuple[int, int]:
    """Return when a file last changed, and by how much that stamp may be early, in nanoseconds."""
    changed = PLATFORM.last_change(status)
    return changed, _TICK if changed % _SECOND else 2 * _SECOND  # some keep whole seconds


def path_of(thing: Any) -> str | None:
    """Return `thing` as an absolute path, or None if it is neither text nor a path."""
    if issubclass(type(thing), str | bytes | os.PathLike):
        # The path may be half constructed or invalid, or the working directory may be gone.
        with contextlib.suppress(AttributeError, ValueError, OSError):
            return os.path.abspath(os.fsdecode(thing))  # noqa: PTH100 - links need not be followed
    return None


def allows(file: object, use: str) -> bool:
    """Return whether a file is "readable" or "writable". A buffer is both."""
    try:
        return not issubclass(type(file), io.IOBase) or bool(getattr(file, use)())
    except (ValueError, AttributeError):  # the file is closed, or half constructed
        return False


def files_in(thing: Any) -> list[object]:
    """Return the open files and buffers in `thing`, such as a logger, or none for the console."""
    parts: Iterable[object]
    if issubclass(type(thing), logging.Logger):
        parts = _streams_of(thing)
    elif issubclass(type(thing), _NO_WRAPPERS):
        parts = ()
    else:
        parts = itertools.islice(contents(thing), _MOST_PARTS)
    files = [x for x in parts if issubclass(type(x), (io.IOBase, *_BUFFERS))]
    return [] if any(map(_is_console, files)) else files


def _is_console(file: object) -> bool:
    if file is sys.__stdout__ or file is sys.__stderr__:
        return True
    is_standard = file is sys.stdout or file is sys.stderr
    return is_standard and not _status(path_of(getattr(file, "name", None)) or "")


def _streams_of(logger: logging.Logger | None) -> list[object]:
    streams = []
    while logger:
        streams += [x.stream for x in logger.handlers if isinstance(x, logging.StreamHandler)]
        logger = logger.parent if logger.propagate else None
    return [stream for stream in streams if not _is_console(stream)]


def _status(file: Any) -> os.stat_result | None:
    """Return `os.stat` of a path or an open file, if it is a regular file, a pipe or a socket."""
    try:
        if issubclass(type(file), _BUFFERS):
            return None
        status = os.stat(file.fileno() if isinstance(file, io.IOBase) else file)  # noqa: PTH116
    except (OSError, ValueError, AttributeError):  # the file is missing, closed or half made
        return None
    tests = stat.S_ISREG, stat.S_ISFIFO, stat.S_ISSOCK
    return status if any(test(status.st_mode) for test in tests) else None


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
