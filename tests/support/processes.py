"""Scripts in a process of their own, and stand-ins for the compiler."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time

import psutil
from systems import PATIENCE

from pijit._support.platforms import PLATFORM
from pijit.executor.backends.c import toolchain

PRELUDE = """
import os, signal, threading, warnings
from pathlib import Path
import numpy as np
import pijit

X = np.arange(4.0)

def children():
    import psutil
    return [each.pid for each in psutil.Process().children()]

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
    return python(
        "-W", "always", "-c", source, status=status, environment=environment, timeout=120 * PATIENCE
    )


@contextlib.contextmanager
def started(script):
    """Gives its process, which does not outlast the block, however that ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def worker_of(compiler):
    """The process number of the worker that has started this process, directly or not."""
    parents = psutil.Process(compiler).parents()
    return next(each.pid for each in parents if "build.worker" in " ".join(each.cmdline()))


def kill_descendant(pid):
    """Kill a process that this one has started, directly or not, and refuse any other."""
    process = psutil.Process(pid)
    assert psutil.Process() in process.parents(), f"this process has not started {pid}"
    process.kill()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60 * PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def usual_compiler():
    return list(toolchain.find_compilers()[0])


def scripted_compiler(folder, script):
    """A value for `CC` that runs a script with the `arguments`, and then the usual compiler."""
    path = folder / "compiler.py"
    start = "import os, subprocess, sys\narguments = sys.argv[1:]"
    end = f"sys.exit(subprocess.call({usual_compiler()!r} + arguments))"
    path.write_text("\n".join([start, textwrap.dedent(script), end]), "utf-8")
    return PLATFORM.join_command([sys.executable, "-S", str(path)])


class GatedCompiler:
    """It compiles once it is opened, and meanwhile waits in a child process."""

    def __init__(self, folder):
        self._gate, self.log = folder / "open", folder / "waiting"
        self.log.touch()
        wait = f"""if True:
            import os, time
            with open({str(self.log)!r}, "a") as log:
                print(os.getpid(), file=log)
            while not os.path.exists({str(self._gate)!r}):
                time.sleep(0.02)
        """
        script = f"subprocess.call([sys.executable, '-Sc', {wait!r}], stdin=subprocess.DEVNULL)"
        self.command = scripted_compiler(folder, script)

    def open(self):
        self._gate.touch()

    def waiters(self):
        return list(map(int, self.log.read_text().split()))
