"""Answers for Windows."""

import contextlib
import ctypes
import math
import msvcrt
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import winreg
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from pathlib import Path
from typing import IO, Any

from pijit._support.platforms.base import Platform

assert sys.platform == "win32"  # so that a type checker elsewhere reads no further

BETWEEN_LOOKS = 0.05  # seconds, at Ctrl-C
BETWEEN_SWEEPS = 60  # seconds; by then a library that was written has been loaded

_kernel = ctypes.WinDLL("kernel32")  # not `ctypes.windll`, whose result types all code shares
_kernel.CreateJobObjectW.restype = _kernel.GetProcAddress.restype = c_void_p
_THIS_PROCESS = c_void_p(-1)
_PROCESSOR_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
_FEATURES = range(64)  # AVX and the like, which a virtual machine may hide
_TAKES_ESCAPES = 0x4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING
_DEFAULT_FOLDERS = 0x1000  # LOAD_LIBRARY_SEARCH_DEFAULT_DIRS: nothing else comes from TEMP
_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000  # of a job
_MOST_MODULES = 4096
_OWN_LIBRARY = re.compile(r"pijit-\w{8}\.dll")


# Windows' structs, with names for only the fields that are used.
class _MemoryStatus(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("total", c_uint64), ("rest", c_uint64 * 6))


class _MemoryCounters(ctypes.Structure):
    _fields_ = (("first", c_uint32 * 2), ("peak", c_size_t), ("rest", c_size_t * 7))


class _JobLimits(ctypes.Structure):
    _fields_ = (("times", c_uint64 * 2), ("flags", c_uint32), ("rest", c_uint64 * 15))


class Windows(Platform):
    is_high_word_first = True
    errors_of_open_files = (PermissionError,)
    library_suffix = ".dll"
    # So that it needs no DLL from the compiler's folder. With `-static`, Zig would make an archive.
    library_flags = ("-static-libgcc", "-Wl,-Bstatic")
    how_to_get_a_compiler = "run `pip install ziglang`, or install MinGW-w64"
    _next_sweep = 0.0

    def identity(self) -> str:
        name = os.environ.get("COMPUTERNAME")
        with contextlib.suppress(OSError):
            key = winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROCESSOR_KEY)
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
        features = list(filter(_kernel.IsProcessorFeaturePresent, _FEATURES))
        return repr((name, os.environ.get("PROCESSOR_IDENTIFIER"), features))

    def cores(self, process: int = 0) -> int:
        """Return the cores of this process's affinity, which is that of its launcher too."""
        own, whole = c_size_t(), c_size_t()
        _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(whole))
        return own.value.bit_count() or super().cores(process)

    def memory(self) -> int:
        _kernel.GlobalMemoryStatusEx(byref(status := _MemoryStatus(sizeof(_MemoryStatus))))
        return int(status.total)

    def peak_memory(self) -> int:
        counters = _MemoryCounters()
        _kernel.K32GetProcessMemoryInfo(_THIS_PROCESS, byref(counters), sizeof(counters))
        return int(counters.peak)

    def shows_colour(self, terminal: IO[str]) -> bool:
        console, mode = c_void_p(msvcrt.get_osfhandle(terminal.fileno())), c_uint32()
        is_console = _kernel.GetConsoleMode(console, byref(mode))  # NUL too passes for a terminal
        return bool(is_console and _kernel.SetConsoleMode(console, mode.value | _TAKES_ESCAPES))

    def cache_folder(self) -> Path:
        bases = (Path(os.environ.get(name, "")) for name in ("XDG_CACHE_HOME", "LOCALAPPDATA"))
        return Path(next(filter(Path.is_absolute, bases), None) or tempfile.gettempdir(), "pijit")

    def is_private(self, status: os.stat_result) -> bool:
        return True  # access lists decide, and the default folder is in the user's own profile

    def last_change(self, status: os.stat_result) -> int:
        return max(status.st_ctime_ns, status.st_mtime_ns)  # the first is that of its creation

    def try_lock(self, file: IO[bytes]) -> bool:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(self, file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

    def split_command(self, line: str) -> list[str]:
        if os.path.isfile(line):  # noqa: PTH113 - Path's may raise
            return [line]  # with spaces, but no quotes
        words = shlex.shlex(line, posix=True)
        words.whitespace_split, words.quotes, words.escape, words.commenters = True, '"', "", ""
        return list(words)

    def join_command(self, words: Sequence[str]) -> str:
        return subprocess.list2cmdline(words)

    def find_compiler(self, name: str) -> str | None:
        """Look along PATH, and unlike `shutil.which` not in the current folder."""
        is_program = name.lower().endswith((".exe", ".bat", ".cmd"))
        file = Path(name if is_program else f"{name}.exe")
        folders = filter(None, os.get_exec_path()) if Path(name).name == name else [""]
        found = next(filter(os.path.isfile, (Path(each, file) for each in folders)), None)
        return found and str(found.absolute())

    def load_library(self, contents: bytes) -> ctypes.PyDLL:
        """Load a library from a file that stays, since a loaded one cannot be removed."""
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + BETWEEN_SWEEPS
            _remove_unloaded_libraries()
        descriptor, path = tempfile.mkstemp(self.library_suffix, "pijit-")
        with os.fdopen(descriptor, "wb") as file:
            file.write(contents)
        return ctypes.PyDLL(path, winmode=_DEFAULT_FOLDERS)

    def linked_function(self, library: str, name: str) -> int | None:
        """Look in all that is loaded, since a DLL does not pass on the names that it imports."""
        modules, size = (c_void_p * _MOST_MODULES)(), c_uint32()
        _kernel.K32EnumProcessModules(_THIS_PROCESS, modules, sizeof(modules), byref(size))
        loaded = map(c_void_p, modules[: size.value // sizeof(c_void_p)])
        return next(filter(None, (_kernel.GetProcAddress(x, name.encode()) for x in loaded)), None)

    def wait_for(
        self, condition: threading.Condition, is_met: Callable[[], bool], timeout: float | None
    ) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not condition.wait_for(is_met, min(BETWEEN_LOOKS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return False
        return True

    def around_forks(self, **hooks: Callable[[], object]) -> None:
        pass

    def hand_down(self, files: Sequence[IO[bytes]]) -> tuple[list[int], dict[str, Any]]:
        handles = [msvcrt.get_osfhandle(file.fileno()) for file in files]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return handles, {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            # A hidden console of its own gets no Ctrl-C, and spares each compiler a window.
            "creationflags": subprocess.CREATE_NO_WINDOW | subprocess.BELOW_NORMAL_PRIORITY_CLASS,
            "cwd": sys.base_prefix,  # while it lives, its folder cannot be removed
        }

    def inherited(self, number: int, mode: str) -> IO[bytes]:
        return os.fdopen(msvcrt.open_osfhandle(number, os.O_NOINHERIT), mode)

    def become_worker(self) -> None:
        """Enter a job that ends with this process, and that each compiler joins."""
        job = c_void_p(_kernel.CreateJobObjectW(None, None))
        limits = _JobLimits(flags=_KILL_ON_CLOSE)
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, byref(limits), sizeof(limits))
        _kernel.AssignProcessToJobObject(job, _THIS_PROCESS)

    def kill_worker(self, process: int) -> None:
        with contextlib.suppress(OSError):  # it has ended
            os.kill(process, signal.SIGTERM)


def _remove_unloaded_libraries() -> None:
    """Remove the files that any process has left. Windows refuses while one is still loaded."""
    with contextlib.suppress(OSError), os.scandir(tempfile.gettempdir()) as listing:
        for file in filter(lambda file: _OWN_LIBRARY.fullmatch(file.name), listing):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < time.time() - BETWEEN_SWEEPS:
                    Path(file).unlink()
