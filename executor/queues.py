"""Holds two task queues, each with a thread: `GENERATE` for builds, `RUN` for backward passes."""

import atexit
import collections
import contextvars
import functools
import sys
import threading
import time
from collections.abc import Callable

from pijit._support import timeline
from pijit._support.platforms import PLATFORM
from pijit.executor import blas


class WorkQueue:
    def __init__(self, name: str, wait_phase: str) -> None:
        self._name, self._wait_phase = name, wait_phase
        self._tasks: collections.deque[Callable[[], None]] = collections.deque()
        self._errors: collections.deque[BaseException] = collections.deque()
        self._finished = 0
        self._forget_thread()
        PLATFORM.around_forks(after_in_child=self._forget_thread)

    def _forget_thread(self) -> None:
        """Reset the queue to having no thread, as at its creation and in a forked child."""
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._tasks.append(task)
            self._changed.notify_all()
        self.resume()

    def resume(self) -> None:
        if self._thread is None and self._tasks:
            with self._changed:
                if self._thread is None:
                    # A free-threaded Python would pass on this caller's context to all later tasks.
                    work = functools.partial(contextvars.Context().run, self._work)
                    self._thread = threading.Thread(target=work, name=self._name, daemon=True)
                    PLATFORM.start_thread(self._thread)

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for the tasks submitted so far. A task of this queue does not wait for itself."""
        if not self._tasks or threading.current_thread() is self._thread:
            return True
        self.resume()
        with timeline.span(self._wait_phase, self._name), self._changed:
            goal = self._finished + len(self._tasks)
            return PLATFORM.wait_for(self._changed, lambda: self._finished >= goal, timeout)

    def raise_pending_error(self) -> None:
        """Raise the oldest error of a task, once, unless this is the queue's own thread."""
        if self._errors and threading.current_thread() is not self._thread:
            with self._changed:
                if self._errors:
                    raise self._errors.popleft()  # a name for it would close a cycle

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tasks)
            try:
                self._tasks[0]()
            except BaseException as error:  # noqa: BLE001 - kept for raise_pending_error
                self._errors.append(error)
            with self._changed:
                self._tasks.popleft()
                self._finished += 1
                self._changed.notify_all()


def is_mpi_restricted() -> bool:
    """Return whether MPI is running, and forbids calls from a thread beside the program's own."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized():
        return False
    return bool(mpi.Query_thread() < mpi.THREAD_MULTIPLE)


class _RunQueue(WorkQueue):
    """This queue runs backward passes, in the caller's thread if BLAS or MPI forbid another."""

    def submit(self, task: Callable[[], None]) -> None:
        if is_mpi_restricted() or blas.forbids_background_calls():
            self.drain()
            task()
        else:
            super().submit(task)


GENERATE = WorkQueue("pijit generate queue", "compile wait")  # backward graphs and native code
RUN = _RunQueue("pijit run queue", "backward wait")  # backward passes and assignments to `.grad`
WAITS = [0]  # how often the user has waited, which lifts the budgets of traces that were put off

# A backward pass cannot be started again, nor be left running while Python shuts down.
atexit.register(RUN.drain)
PLATFORM.around_forks(before=RUN.drain)


def wait(timeout: float | None = None) -> None:
    """Block until the background queues are idle, and raise an error that is pending there.

    Raises `TimeoutError` if work is left after `timeout` seconds.
    """
    WAITS[0] += 1
    deadline = None if timeout is None else time.monotonic() + timeout
    # A backward pass may ask for code, and new graphs ask for their own.
    for queue in (RUN, GENERATE, GENERATE):
        if not queue.drain(None if deadline is None else deadline - time.monotonic()):
            raise TimeoutError(f"pijit's background work is not done after {timeout} s")
    RUN.raise_pending_error()
    GENERATE.raise_pending_error()
