"""Starts the worker process, sends it orders, and replaces it if it dies.

Heavy Python work in a thread would hold the GIL against the user's own code, so it goes to a
process. Only the thread of the `GENERATE` queue talks to that process.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile

from pijit._support import timeline
from pijit._support.libraries import OWN_FOLDERS
from pijit._support.locks import ForkSafeLock
from pijit.executor.build.orders import Order, Reply, packed
from pijit.executor.queues import RUN

# The worker imports this very copy of pijit, whatever the path says by now. `pijit/__init__.py` is
# not run, since it needs neither the tracer nor the front door.
_FOLDERS = [OWN_FOLDERS[0], *(folder.parent for folder in OWN_FOLDERS[1:2])]
_PROGRAM = """
import os, sys, types
os.nice(8)
pijit = sys.modules["pijit"] = types.ModuleType("pijit")
end = sys.argv.index("--")
will, pijit.__path__, sys.path[:] = sys.argv[1], sys.argv[2:end], sys.argv[end + 1 :]
from pijit.executor.build.worker import serve
serve(int(will))
"""


def _may_hide_standard_modules(folder: str) -> bool:
    return "-packages" in folder or not folder.startswith(sysconfig.get_path("stdlib"))


class _Connection:
    def __init__(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable or os.name != "posix":
            raise OSError("there is no Python to start")
        with contextlib.ExitStack() as on_failure:
            # Unlike the socket, a file takes any amount without a wait for the worker.
            self.will = on_failure.enter_context(tempfile.TemporaryFile(buffering=0))
            self._socket, far_end = socket.socketpair()
            on_failure.enter_context(self._socket).settimeout(None)
            path = sorted(map(str, sys.path), key=_may_hide_standard_modules)
            arguments = map(str, [self.will.fileno(), *_FOLDERS, "--", *path])
            with far_end:
                # Its own process group keeps the terminal's Ctrl-C away from it.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *arguments],
                    stdin=far_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[self.will.fileno()],
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    process_group=0,
                )
            self._files = on_failure.pop_all()

    def ask(self, request: bytes) -> tuple[list[Reply], list[timeline.Span]]:
        """Send a request, and return the replies and the spans of the worker's time."""
        self._socket.sendall(request)
        pieces = [b""]
        while not pieces[-1].endswith(b"\n"):
            pieces.append(self._socket.recv(1 << 20))
            if not pieces[-1]:
                self._kill()
                raise OSError("the worker process ended")
        replies, spans = json.loads(b"".join(pieces))
        return replies, [timeline.Span(*fields) for fields in spans]

    def _kill(self) -> None:
        """Kill the worker and the compilers that it started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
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
