"""Kills, crashes, hangs, Ctrl-C, `fork` and exits in the middle of background work."""

import importlib.util
import signal
import threading

import numpy as np
import pytest
from processes import eventually, is_running, kill_descendant, run, scripted_compiler, worker_of
from systems import KILLED, PATIENCE, needs_fork, signal_main_thread

import pijit

pytestmark = pytest.mark.usefixtures("loaded_runtime")
X = np.arange(4.0)
BRIEF = str(PATIENCE)  # seconds, in which a compiler can start
LARGE = 100_000  # elements; such a backward pass goes to the run queue


def turns_native(f, expected):
    pijit.wait()
    before = pijit.stats(f).native_calls
    return (f(X) == expected).all() and pijit.stats(f).native_calls == before + 1


def all_end(processes):
    return bool(processes) and eventually(lambda: not any(map(is_running, processes)))


def interrupt_when(condition):
    def interrupt():
        if eventually(condition):  # else it would hit a later test
            signal_main_thread(signal.SIGINT)

    threading.Thread(target=interrupt).start()


@pytest.mark.usefixtures("without_stored_traces")
def test_worker_is_killed_in_a_compile(gated_compiler, cache_folder):
    f = pijit.jit(lambda x: x * 11)
    assert (f(X) == X * 11).all() and eventually(gated_compiler.waiters)
    waiters = gated_compiler.waiters()
    kill_descendant(worker_of(waiters[0]))
    assert all_end(waiters)
    gated_compiler.open()
    assert turns_native(f, X * 11)
    assert [path.suffix for path in cache_folder.iterdir()] == [".entry"]


@pytest.mark.usefixtures("without_stored_traces")
def test_compiler_crashes_after_writing_half(tmp_path, cache_folder, monkeypatch, unwarned):
    script = """
        if "-o" in arguments:
            with open(arguments[arguments.index("-o") + 1], "w") as library:
                library.write("half")
        os._exit(3)
    """
    monkeypatch.setenv("CC", scripted_compiler(tmp_path, script))
    monkeypatch.setenv("PIJIT_STRICT", "0")
    f = pijit.jit(lambda x: x * 12, wait=True)
    with pytest.warns(RuntimeWarning, match="ended with 3; set CC"):
        assert (f(X) == X * 12).all()
    assert pijit.stats(f).native_calls == 0 and not list(cache_folder.glob("*"))


@pytest.mark.usefixtures("without_stored_traces")
def test_compiler_hangs(gated_compiler, cache_folder, monkeypatch):
    monkeypatch.setenv("PIJIT_COMPILE_TIMEOUT", BRIEF)
    f = pijit.jit(lambda x: x * 13)
    assert (f(X) == X * 13).all()
    with pytest.raises(pijit.CompileError, match="PIJIT_COMPILE_TIMEOUT"):
        pijit.wait()
    assert (f(X) == X * 13).all() and all_end(gated_compiler.waiters())
    assert not list(cache_folder.glob("*"))
    monkeypatch.delenv("PIJIT_COMPILE_TIMEOUT")
    gated_compiler.open()
    g = pijit.jit(lambda x: x * 13)
    assert (g(X) == X * 13).all() and turns_native(g, X * 13)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("os.kill(os.getpid(), 9)", KILLED)])
def test_hung_compiler_does_not_outlive_the_program_for_long(ending, status, gated_compiler):
    script = f"""
        pijit.jit(np.exp)(X)
        while not Path({str(gated_compiler.log)!r}).read_text():
            threading.Event().wait(0.01)
        print(*children(), flush=True)
        {ending}
    """
    worker = int(run(script, status, PIJIT_COMPILE_TIMEOUT=BRIEF).stdout)
    assert all_end([worker]) and all_end(gated_compiler.waiters())


def test_ctrl_c_while_waiting_for_a_compile(gated_compiler):
    f = pijit.jit(lambda x: x * 14, wait=True)
    with pytest.raises(KeyboardInterrupt):
        interrupt_when(gated_compiler.waiters)
        f(X)
    gated_compiler.open()
    assert turns_native(f, X * 14)


def test_ctrl_c_while_waiting_for_a_backward_pass():
    w, started, gate = pijit.Tensor(np.ones(LARGE), True), threading.Event(), threading.Event()
    w.register_hook(lambda g: started.set() or g * gate.wait(60))
    loss = (w * 2).sum()
    with pytest.raises(KeyboardInterrupt):
        interrupt_when(started.is_set)
        loss.backward()
        pijit.wait()
    gate.set()
    assert (w.grad == 2).all()


def test_ctrl_c_inside_a_backward_pass_writes_no_gradient():
    a, b = pijit.Tensor(X, True), pijit.Tensor(X, True)
    handle = (middle := b * 3).register_hook(lambda g: signal.raise_signal(signal.SIGINT))
    loss = (a + middle).sum()
    with pytest.raises(KeyboardInterrupt):
        loss.backward(retain_graph=True)
    assert a.grad is None and b.grad is None
    handle.remove()
    loss.backward()
    assert (a.grad == 1).all() and (b.grad == 3).all()


@needs_fork
def test_fork_and_exit_in_a_backward_pass():
    done = run(f"""
        import time
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork beside threads
        w, started = pijit.Tensor(np.ones({LARGE}), True), threading.Event()
        w.register_hook(lambda g: (started.set(), time.sleep(0.1), print("pass", flush=True))[2])
        (w * 2).sum().backward()
        started.wait()
        child = os.fork()
        signal.alarm(60)
        assert (w.grad == 2).all()
        assert not child or os.waitpid(child, 0)[1] == 0
        (w * 2).sum().backward()
    """)
    assert done.stdout.split() == ["pass"] * 3 and done.stderr == ""


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the ziglang extra")
def test_ziglang_builds_native_code(tmp_path):
    script = "assert runs_natively(2, np.ones(1_000_000)) and backward_is_right()"
    folder = str(tmp_path)
    assert run(script, PATH=folder, CC="", ZIG_GLOBAL_CACHE_DIR=folder).stderr == ""
