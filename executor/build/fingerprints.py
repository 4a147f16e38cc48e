"""Identifies what compiled code depends on beside its graph, without starting a process."""

import contextlib
import ctypes
import functools
import hashlib
import marshal
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pijit._support import settings
from pijit._support.libraries import OWN_FOLDERS
from pijit.executor.build import cache

_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name", "flags"),
    *("CPU implementer", "CPU part", "Features", "cpu", "isa"),
)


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
    has_glibc = "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ())
    system = os.confstr("CS_GNU_LIBC_VERSION") if has_glibc else platform.release()
    return repr((sys.version, sys.platform, platform.machine(), system, _processor()))


def _processor() -> str:
    """Identify the processor's model, for which code is built, or else this host."""
    if sys.platform == "darwin":
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        ask = ctypes.CDLL(None).sysctlbyname
        ask(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0))
        return name.value.decode() or platform.node()
    try:
        with Path("/proc/cpuinfo").open(errors="replace") as file:
            first = file.read(8192).partition("\n\n")[0].splitlines()
    except OSError:
        return platform.node()
    lines = [line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS]
    return "\n".join(lines) or platform.node()
