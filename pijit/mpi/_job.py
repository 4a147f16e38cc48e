"""An uncaught error on one rank ends the whole job."""

import atexit
import sys
import time
from types import TracebackType

from mpi4py import MPI

from pijit.executor.queues import RUN

LAST_WORDS = 0.2  # seconds for the launcher to pass the output on, which an abort cuts short


def join() -> None:
    show = sys.excepthook

    def show_and_abort(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """Print an uncaught error and abort the job, whose other ranks would wait for ever."""
        if not _has_company():
            show(kind, error, trace)
            return
        try:
            print(f"pijit: rank {MPI.COMM_WORLD.rank} failed, which ends the job", file=sys.stderr)
            show(kind, error, trace)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(LAST_WORDS)
        finally:
            MPI.COMM_WORLD.Abort(1)

    sys.excepthook = show_and_abort
    atexit.register(_end_if_backward_failed)


def _end_if_backward_failed() -> None:
    """End the job at exit if a background backward pass failed, as other ranks may wait for it."""
    RUN.drain()
    try:
        RUN.raise_pending_error()
    except Exception as error:  # noqa: BLE001 - it is shown, and ends the job
        end_with(error)


def end_with(error: BaseException) -> None:
    """Show an error from the background that leaves other ranks waiting, and abort the job."""
    if _has_company():
        sys.excepthook(type(error), error, error.__traceback__)
        MPI.COMM_WORLD.Abort(1)  # if another hook has replaced ours


def _has_company() -> bool:
    return MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1
