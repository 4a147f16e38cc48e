"""Scripts in a process of their own, and stand-ins for the compiler."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")

PRELUDE = """
import os, signal, threading, warnings
from pathlib import Path
import numpy as np
import pijit

X = np.arange(4.0)

def children():
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"PPid:\\t{os.getpid()}\\n" in status.read_text():
                found.append(int(status.parent.name))
        except OSError:
            pass
    return found

def runs_natively(k, x=X):
    f = pijit.jit(lambda x: np.exp(x * 0) * x * k)
    assert (f(x) == x * k).all()
    pijit.wait()
    assert (f(x) == x * k).all()
    return pijit.stats(f).native_calls > 0

def backward_is_right():
    f = pijit.jit(lambda w: (w * w).sum())
    for _ in range(2):
        w = pijit.Tensor(np.ones(100_000), requires_grad=True)
        f(w).backward()
        assert (w.grad == 2).all()
        pijit.wait()
    return True
"""


def call(*command, status=0, environment=None, **options):
    """Run a command to its end, and check its exit status unless `status` is None.

    `environment` adds to this process's. The options are those of `subprocess.run`.
    """
    variables = os.environ | (environment or {})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, **options)
    assert status in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
    return done


def python(*arguments, **options):
    return call(sys.executable, *arguments, **options)


def run(script, status=0, **environment):
    """Run a script behind `PRELUDE`, with every warning shown."""
    source = PRELUDE + textwrap.dedent(script)
    return python("-W", "always", "-c", source, status=status, environment=environment, timeout=120)


@contextlib.contextmanager
def started(script):
    """Gives its process, which does not outlast the block, however that ends."""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def kill_group_leader(member):
    """Kill the child of this process that leads the group of `member`, and refuse any other."""
    leader = os.getpgid(member)
    is_own_child = f"PPid:\t{os.getpid()}\n" in Path(f"/proc/{leader}/status").read_text()
    assert is_own_child, f"process {member} is not in the group of a child of this process"
    os.kill(leader, signal.SIGKILL)


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


class GatedCompiler:
    """It runs `cc` once it is opened, and meanwhile waits in a child process."""

    def __init__(self, folder):
        self.path, self._gate, self._log = folder / "cc", folder / "open", folder / "waiting"
        self._log.touch()
        wait = f'echo $$ >> "{self._log}"; until [ -e "{self._gate}" ]; do sleep 0.02; done'
        self.path.write_text(f"#!/bin/sh\nsh -c '{wait}'\nexec cc \"$@\"\n")
        self.path.chmod(0o755)

    def open(self):
        self._gate.touch()

    def waiters(self):
        return list(map(int, self._log.read_text().split()))
