"""Starts the worker process, sends it orders, and replaces it if it dies.

Heavy Python work in a thread would hold the GIL against the user's own code, so it goes to a
process. Only the thread of the `GENERATE` queue talks to that process.
"""

import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import IO

from pijit._support import timeline
from pijit._support.libraries import OWN_FOLDERS
from pijit._support.locks import ForkSafeLock
from pijit._support.platforms import PLATFORM
from pijit.executor.build.orders import Order, Reply, packed
from pijit.executor.queues import RUN

# The worker imports this very copy of pijit, whatever the path says by now. `pijit/__init__.py` is
# not run, since it needs neither the tracer nor the front door.
_FOLDERS = [OWN_FOLDERS[0], *(folder.parent for folder in OWN_FOLDERS[1:2])]
_PROGRAM = """
import sys, types
pijit = sys.modules["pijit"] = types.ModuleType("pijit")
end = sys.argv.index("--")
files, pijit.__path__, sys.path[:] = sys.argv[1:4], sys.argv[4:end], sys.argv[end + 1 :]
from pijit._support.platforms import PLATFORM
PLATFORM.become_worker()
from pijit.executor.build.worker import serve
serve(*map(int, files))
"""
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "MKL")}


def _may_hide_standard_modules(folder: str) -> bool:
    return "-packages" in folder or not folder.startswith(sysconfig.get_path("stdlib"))


def _pipe(reading: contextlib.ExitStack, writing: contextlib.ExitStack) -> list[IO[bytes]]:
    """Return the ends of a new pipe, each closed by its stack. A fork finds nothing buffered."""
    ends = zip((reading, writing), os.pipe(), ("rb", "wb"), strict=True)
    return [stack.enter_context(os.fdopen(end, mode, 0)) for stack, end, mode in ends]


class _Connection:
    def __init__(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("there is no Python to start")
        with contextlib.ExitStack() as near, contextlib.ExitStack() as far:
            # Unlike a pipe, a file takes any amount without a wait for the worker.
            self.will = near.enter_context(tempfile.TemporaryFile(buffering=0))
            requests, self._requests = _pipe(far, near)
            self._replies, replies = _pipe(near, far)
            numbers, options = PLATFORM.hand_down([requests, replies, self.will])
            path = sorted(map(str, sys.path), key=_may_hide_standard_modules)
            arguments = map(str, [*numbers, *_FOLDERS, "--", *(Path(x).absolute() for x in path)])
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD,
                **options,
            )
            self._files = near.pop_all()

    def ask(self, request: bytes) -> tuple[list[Reply], list[timeline.Span]]:
        """Send a request, and return the replies and the spans of the worker's time."""
        while request:
            request = request[self._requests.write(request) :]
        pieces = [b""]
        while not pieces[-1].endswith(b"\n"):
            pieces.append(self._replies.read(1 << 16))
            if not pieces[-1]:
                self._kill()
                raise OSError("the worker process ended")
        replies, spans = json.loads(b"".join(pieces))
        return replies, [timeline.Span(*fields) for fields in spans]

    def _kill(self) -> None:
        PLATFORM.kill_worker(self._process.pid)
        self._process.wait()

    def stop(self) -> None:
        """End the worker. A forked child, which cannot wait for it, only lets go of it."""
        self._files.close()
        if self._process.poll() is None:
            self._kill()


_connection: _Connection | None = None
_lock = ForkSafeLock()


def _started() -> _Connection:
    global _connection
    with _lock:
        _connection = _connection or _Connection()
        return _connection


def _stop_worker() -> None:
    global _connection
    stopped, _connection = _connection, None
    if stopped:
        stopped.stop()


def _before_fork() -> None:
    """Before a fork, finish backward passes and lock out the start of a worker process."""
    RUN.drain()  # first, as a backward pass may be waiting for the worker
    _lock.__enter__()


PLATFORM.around_forks(
    before=_before_fork, after_in_parent=_lock.__exit__, after_in_child=_stop_worker
)


def fulfil(orders: list[Order]) -> list[Reply]:
    """Have the orders done side by side in the worker, or here if none can be started."""
    for _ in range(2):  # one that died is replaced
        try:
            replies, spans = _started().ask(packed(orders))
        except OSError:
            _stop_worker()
            continue
        for each in list(timeline.ACTIVE):
            for span in spans:
                each.add(span)
        if any(reply.get("is_stuck") for reply in replies):
            _stop_worker()  # and with it all that the compiler started
        return replies
    from pijit.executor.build import worker

    return worker.fulfil(orders, orders[0].terms.own_code)


def start() -> None:
    """Start the worker now, since a background thread would often have to wait for the GIL."""
    with contextlib.suppress(OSError):  # `fulfil` deals with that
        _started()


def bequeath(orders: list[Order]) -> None:
    """Leave work for the worker to do when this process has ended."""
    with contextlib.suppress(OSError):  # then a later run does it
        _started().will.write(packed(orders))
