"""Identifies what compiled code depends on beside its graph, without starting a process."""

import contextlib
import functools
import hashlib
import marshal
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pijit._support import settings
from pijit._support.libraries import OWN_FOLDERS
from pijit._support.platforms import PLATFORM
from pijit.executor.build import cache


def own_code() -> str:
    """Return a hash of all of pijit's source as it is on disk now, in a few milliseconds."""
    digest = hashlib.sha256()
    for file in _sources(*map(str, OWN_FOLDERS)):
        with open(file, "rb", buffering=0) as source:  # noqa: PTH123 - half of Path's cost
            contents = source.read()
        digest.update(f"{file.name} {len(contents)}\n".encode())
        digest.update(contents)
    return digest.hexdigest()


def remembered_code() -> str:
    """Return `own_code()`, from the cache if no file has been touched since, which is faster."""
    files = ((file.path, file.stat()) for file in _sources(*map(str, OWN_FOLDERS)))
    stamps = [(path, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in files]
    folder, key = cache.usable_folder(), hashlib.sha256(marshal.dumps(stamps, 2)).hexdigest()
    if folder and (found := cache.load(folder, key)):
        return found.decode()
    made = own_code()
    if folder:
        with contextlib.suppress(OSError):  # the worker warns of that
            cache.store(folder, key, made.encode(), settings.cache_size(), cache.SLACK)
    return made


def _sources(*folders: str) -> Iterator[os.DirEntry[str]]:
    for folder in folders:
        with os.scandir(folder) as listing:
            files = sorted(listing, key=lambda file: file.name)
        for file in files:
            if file.is_dir():
                yield from _sources(file.path) if file.name != "__pycache__" else ()
            elif file.name.endswith((".py", ".pyc", ".c", ".h", ".cu", ".cuh")) and file.is_file():
                yield file


def program(command: Sequence[str]) -> str:
    """Identify a command, whose first word is a path, and the version of the file there."""
    path = Path(command[0]).resolve()
    status = path.stat()
    return repr((list(command), str(path), status.st_size, status.st_mtime_ns))


@functools.cache
def machine() -> str:
    return repr((sys.version, sys.platform, PLATFORM.identity()))
