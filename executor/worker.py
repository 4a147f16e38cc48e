"""The generate queue's worker process, seen from the parent.

Heavy Python work in a thread would hold the GIL against the user's own code, so it goes to a
process. Only the generate queue's thread comes here.
"""

import json
import os
import socket
import subprocess
import sys
from typing import Any

from pijit._errors import CompileError

_PROGRAM = (
    "import os, sys; os.nice(8); sys.path[:] = sys.argv[1:]; "
    "from pijit.executor.jobs import serve; serve()"
)


class _Worker:
    def __init__(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable or os.name != "posix":
            raise OSError("there is no Python to start")
        self._socket, far_end = socket.socketpair()
        self._socket.settimeout(None)
        with far_end:
            # Its own process group keeps the terminal's Ctrl-C away from it.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,
            )

    def ask(self, request: str) -> str:
        self._socket.sendall(f"{request}\n".encode())
        pieces = [b""]
        while not pieces[-1].endswith(b"\n"):
            pieces.append(self._socket.recv(1 << 20))
            if not pieces[-1]:
                raise OSError("the worker process ended")
        return b"".join(pieces).decode()

    def stop(self) -> None:
        """In a forked child, which cannot wait for the process, this only lets go of it."""
        self._socket.close()
        if self._process.poll() is None:
            self._process.kill()
            self._process.wait()


_worker: _Worker | None = None


def _stop_worker() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker:
        worker.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_worker)


def _answer(request: str) -> str:
    global _worker
    for _ in range(2):  # one that died is replaced
        try:
            _worker = _worker or _Worker()
            return _worker.ask(request)
        except OSError:
            _stop_worker()
    from pijit.executor.jobs import answer  # only here does the parent need the whole compiler

    return answer(request)


def run_job(name: str, *arguments: Any) -> Any:
    """Run a function of `jobs.py` in the worker, or here if none can be started."""
    reply = json.loads(_answer(json.dumps([name, arguments])))
    if "error" in reply:
        error = CompileError(reply["error"])
        error.add_note(reply["traceback"])
        raise error
    return reply["result"]
