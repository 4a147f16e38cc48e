"""Answers for Linux, with glibc or musl, and within the limits of a container."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pijit._support.platforms.posix import Posix

PROCESSES, GROUPS = Path("/proc"), Path("/sys/fs/cgroup")
STACK_BYTES = 8 << 20
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name", "flags"),
    *("CPU implementer", "CPU part", "Features", "cpu", "isa"),
)


class Linux(Posix):
    def _c_library(self) -> str:
        return _glibc() or super()._c_library()

    def _processor(self) -> str:
        try:
            with (PROCESSES / "cpuinfo").open(errors="replace") as file:
                first = file.read(8192).partition("\n\n")[0].splitlines()
        except OSError:
            return ""
        return "\n".join(line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS)

    def cores(self, process: int = 0) -> int:
        try:
            allowed = len(os.sched_getaffinity(process))
        except OSError:  # it has ended
            allowed = super().cores(process)
        return min([allowed, *_core_limits(process)])

    def memory(self) -> int:
        return min([super().memory(), *_memory_limits()])

    def start_thread(self, thread: threading.Thread) -> None:
        if _glibc():
            return thread.start()
        chosen = threading.stack_size(STACK_BYTES)  # musl's default is 128 kB
        try:
            thread.start()
        finally:
            threading.stack_size(chosen)


def _glibc() -> str | None:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):  # musl may know the name, but has no answer
        return None


@functools.cache
def _core_limits(process: int) -> list[int]:
    """Return the quotas of processor time that hold for a process, in cores, rounded up."""
    quotas = (
        _numbers(folder / "cpu.max")
        or _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for folder in _groups(process, "cpu")
    )
    return [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]


@functools.cache
def _memory_limits() -> list[int]:
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    files = (folder / name for folder in _groups(0, "memory") for name in names)
    return [limit for file in files for limit in _numbers(file)]


def _groups(process: int, controller: str) -> Iterator[Path]:
    """Yield the folders of a process's control group and of those above it, in version 1 or 2.

    A container may see its own group as the root, and then the folders below that are missing.
    """
    for line in _text(PROCESSES / str(process or "self") / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = GROUPS / (controllers and controller), PurePosixPath(name.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """Return the positive numbers in a file. No limit is written as `max` or as -1."""
    return [int(word) for word in _text(file).split() if word.isdecimal() and int(word)]


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
