"""Keeps the compile cache, a folder of checksummed files that many processes share.

An entry is one line of JSON (`version`, `key`, `sha256`) and then the data. It is renamed into
place when it is complete, and its time of modification is that of its last use. So reading needs no
lock. Building takes one, but only to spare others the same work.
"""

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pijit._support import settings
from pijit._support.platforms import PLATFORM

VERSION = 1
ABANDONED_AFTER = 3600  # seconds, for the unfinished file of a process that was killed
BETWEEN_TRIES = 0.01  # seconds
SLACK = 0.01  # the share by which the cache may be overfilled, where a program waits for a store

REMEDY = "set PIJIT_CACHE_DIR to a folder that you can write to"

_ENTRY, _UNFINISHED = ".entry", ".unfinished"
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}(\{_ENTRY}|\.\w+\{_UNFINISHED})")


class Info(NamedTuple):
    folder: Path
    entries: int
    size: int  # in bytes
    limit: int  # likewise; 0 if the cache is switched off
    problem: str | None  # why the folder is not used


def info() -> Info:
    folder = settings.cache_folder()
    sizes = [status.st_size for path, status in _files(folder) if path.suffix == _ENTRY]
    return Info(folder, len(sizes), sum(sizes), settings.cache_size(), _distrust(folder))


def clear() -> Info:
    """Remove the entries and nothing else, and return what there was."""
    before = info()
    for path, _ in _files(before.folder):
        _remove(path)
    return before


def usable_folder() -> str | None:
    if not settings.cache_size():
        return None
    folder = settings.cache_folder()
    if problem := _distrust(folder):
        settings.warn_once("cache folder", f"the compile cache is not used: {problem}")
        return None
    return str(folder)


def _distrust(folder: Path) -> str | None:
    try:
        is_safe = PLATFORM.is_private(folder.stat())  # entries are code that will run
    except OSError:
        return None  # it is made when there is something to store
    advice = "run `chmod go-w` on it, or set PIJIT_CACHE_DIR to a folder of your own"
    return None if is_safe else f"other users can write to {folder}; {advice}"


def _header(key: str, data: bytes) -> bytes:
    fields = {"version": VERSION, "key": key, "sha256": hashlib.sha256(data).hexdigest()}
    return json.dumps(fields).encode()


def load(folder: str, key: str) -> bytes | None:
    """Return an entry's data, or None unless it is there, whole, and of this version."""
    path = Path(folder, key + _ENTRY)
    try:
        with path.open("rb") as file:
            if not PLATFORM.is_private(os.fstat(file.fileno())):
                return None
            header, _, data = file.read().partition(b"\n")
    except OSError:
        return None
    if header != _header(key, data):
        return None
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return data


@contextlib.contextmanager
def claimed(folder: str, key: str, patience: float) -> Iterator[None]:
    """Hold an entry's lock, after waiting at most `patience` seconds for another builder.

    The system lifts the lock of one that dies. Where there are no locks, each builds for itself.
    """
    path = Path(folder, f"{key}.claim{_UNFINISHED}")
    try:
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):
                Path(folder).mkdir(0o700, parents=True, exist_ok=True)
                file, deadline = held.enter_context(path.open("ab")), time.monotonic() + patience
                while time.monotonic() < deadline:
                    if PLATFORM.try_lock(file):
                        held.callback(PLATFORM.unlock, file)  # a fork may share the file
                        break
                    time.sleep(BETWEEN_TRIES)
            yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def store(folder: str, key: str, data: bytes, limit: int, slack: float = 0.0) -> None:
    """Write an entry, and drop the least recently used beyond `limit` bytes, or raise OSError.

    Dropping reads the whole folder, so it is done about once for each `slack` share of the limit.
    """
    contents = _header(key, data) + b"\n" + data
    if len(contents) > limit:
        return
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    # `tempfile` would draw its name from `random.Random`, which a program's tests may mock.
    unfinished = Path(folder, f"{key}.{os.urandom(8).hex()}{_UNFINISHED}")
    try:
        with unfinished.open("xb") as file:
            file.write(contents)
        # The cache may have been cleared meanwhile, or another process may be reading the entry.
        with contextlib.suppress(FileNotFoundError, *PLATFORM.errors_of_open_files):
            unfinished.chmod(0o644)  # the folder decides who may read
            unfinished.replace(Path(folder, key + _ENTRY))
    finally:
        unfinished.unlink(missing_ok=True)
    if len(contents) >= slack * limit * int(key[:4], 16) / 16**4:  # the key serves as a die
        _trim(Path(folder), limit)


def _trim(folder: Path, limit: int) -> None:
    kept = 0
    for path, status in sorted(_files(folder), key=lambda file: -file[1].st_mtime_ns):
        if path.suffix == _ENTRY:
            kept += status.st_size
            is_due = kept > limit
        else:
            is_due = status.st_mtime < time.time() - ABANDONED_AFTER
        if is_due:
            _remove(path)


def _remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError, *PLATFORM.errors_of_open_files):
        path.unlink()


def _files(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    unlisted = FileNotFoundError, NotADirectoryError, PermissionError
    with contextlib.suppress(*unlisted), os.scandir(folder) as listing:
        for file in listing:
            if _OWN_NAME.fullmatch(file.name):
                with contextlib.suppress(FileNotFoundError):  # another process was quicker
                    found.append((Path(file.path), file.stat()))
    return found
