"""Defines what pijit asks of an operating system."""

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any


class Platform(ABC):
    """A method that is written here serves every system that has no better answer."""

    # The machine.

    is_high_word_first = False  # in the 128 bits of NumPy's PCG64; as in target.h

    @abstractmethod
    def identity(self) -> str:
        """Name the C library and the processor's model, on which compiled code depends."""

    def cores(self, process: int = 0) -> int:
        """Return how many cores a process can keep busy; 0 stands for this one."""
        return os.cpu_count() or 1

    @abstractmethod
    def memory(self) -> int:
        """Return the bytes of real memory that this process may fill."""

    @abstractmethod
    def peak_memory(self) -> int:
        """Return the most bytes that this process has had resident."""

    def shows_colour(self, terminal: IO[str]) -> bool:
        """Prepare a terminal for ANSI colours, and return whether it takes them."""
        return True

    # Files.

    errors_of_open_files: tuple[type[OSError], ...] = ()  # on removing or replacing one

    @abstractmethod
    def cache_folder(self) -> Path:
        """Return the usual folder for this user's compile cache."""

    @abstractmethod
    def is_private(self, status: os.stat_result) -> bool:
        """Return whether no other user can write to a file, as far as its status tells."""

    def last_change(self, status: os.stat_result) -> int:
        """Return when a file last changed, in nanoseconds."""
        return status.st_ctime_ns

    @abstractmethod
    def try_lock(self, file: IO[bytes]) -> bool:
        """Lock a file, or return False if another has. Raise OSError if its disk has no locks."""

    @abstractmethod
    def unlock(self, file: IO[bytes]) -> None: ...

    # Compilers and libraries.

    library_suffix: str
    library_flags: tuple[str, ...]  # those that GCC and Clang need here, beside `-shared`
    how_to_get_a_compiler: str

    @abstractmethod
    def split_command(self, line: str) -> list[str]:
        """Split a command line as this system's shell does, or raise ValueError."""

    @abstractmethod
    def join_command(self, words: Sequence[str]) -> str: ...

    @abstractmethod
    def find_compiler(self, name: str) -> str | None:
        """Return the absolute path of the compiler with this name or path, if it is installed."""

    @abstractmethod
    def load_library(self, contents: bytes) -> ctypes.PyDLL:
        """Load a library from a private file in the temporary folder, or raise OSError."""

    @abstractmethod
    def linked_function(self, library: str, name: str) -> int | None:
        """Return the address of a function that the loaded library at this path can call."""

    # Threads and forks.

    def start_thread(self, thread: threading.Thread) -> None:
        """Start a thread, with a stack on which kernels can run and NumPy can be imported."""
        thread.start()

    def wait_for(
        self, condition: threading.Condition, is_met: Callable[[], bool], timeout: float | None
    ) -> bool:
        """Do as `condition.wait_for` does, but so that Ctrl-C ends the wait."""
        return condition.wait_for(is_met, timeout)

    @abstractmethod
    def around_forks(self, **hooks: Callable[[], object]) -> None:
        """Do as `os.register_at_fork` does, where there are forks."""

    # The worker process. It is deaf to Ctrl-C, has a low priority, and takes its compilers with it.

    @abstractmethod
    def hand_down(self, files: Sequence[IO[bytes]]) -> tuple[list[int], dict[str, Any]]:
        """Return the numbers by which a worker will know some files, and options for `Popen`."""

    @abstractmethod
    def inherited(self, number: int, mode: str) -> IO[bytes]:
        """Open, in the worker, a file that was handed down."""

    @abstractmethod
    def become_worker(self) -> None: ...

    @abstractmethod
    def kill_worker(self, process: int) -> None:
        """Kill a worker, which may be this process, and all that it has started."""
