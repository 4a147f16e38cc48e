"""Answers for any Unix. Linux and macOS add to it."""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import shlex
import shutil
import signal
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from pijit._support.platforms.base import Platform

NICENESS = 8


class Posix(Platform):
    library_suffix = ".so"
    library_flags = ("-fPIC", "-pthread")
    how_to_get_a_compiler = "install GCC or Clang, or run `pip install ziglang`"
    _caches = "~/.cache"
    _usage_unit = 1024  # bytes

    def identity(self) -> str:
        system = os.uname()
        return repr((system.machine, self._c_library(), self._processor() or system.nodename))

    def _c_library(self) -> str:
        return os.uname().release

    def _processor(self) -> str:
        return ""

    def memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peak_memory(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * self._usage_unit

    def cache_folder(self) -> Path:
        usual = os.path.expanduser(self._caches)  # noqa: PTH111 - Path's may raise
        for base in (os.environ.get("XDG_CACHE_HOME", ""), usual):
            if Path(base).is_absolute():
                return Path(base, "pijit")
        return Path(tempfile.gettempdir(), f"pijit-cache-{os.getuid()}")  # a user with no home

    def is_private(self, status: os.stat_result) -> bool:
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return status.st_uid in (os.geteuid(), 0) and not is_shared

    def try_lock(self, file: IO[bytes]) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self, file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)

    def split_command(self, line: str) -> list[str]:
        return shlex.split(line)

    def join_command(self, words: Sequence[str]) -> str:
        return shlex.join(words)

    def find_compiler(self, name: str) -> str | None:
        found = shutil.which(name)
        return found and str(Path(found).absolute())

    def load_library(self, contents: bytes) -> ctypes.PyDLL:
        with tempfile.NamedTemporaryFile(prefix="pijit-", suffix=self.library_suffix) as file:
            if os.statvfs(file.name).f_flag & getattr(os, "ST_NOEXEC", 0):
                raise OSError(errno.EPERM, "the folder is mounted noexec", tempfile.gettempdir())
            file.write(contents)
            file.flush()
            return ctypes.PyDLL(file.name)

    def linked_function(self, library: str, name: str) -> int | None:
        function = getattr(ctypes.CDLL(library), name, None)
        return function and ctypes.cast(function, ctypes.c_void_p).value

    def around_forks(self, **hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def hand_down(self, files: Sequence[IO[bytes]]) -> tuple[list[int], dict[str, Any]]:
        descriptors = [file.fileno() for file in files]
        # The terminal's Ctrl-C goes to one process group, and the compilers join the worker's.
        return descriptors, {"pass_fds": descriptors, "process_group": 0}

    def inherited(self, number: int, mode: str) -> IO[bytes]:
        return os.fdopen(number, mode)

    def become_worker(self) -> None:
        with contextlib.suppress(PermissionError):  # as in some sandboxes
            os.nice(NICENESS)

    def kill_worker(self, process: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process, signal.SIGKILL)
