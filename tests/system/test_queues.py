"""The background queues, the worker process, the compiler's failures and the environment."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import eventually, is_running, run, scripted_compiler
from systems import KILLED, needs_fork

import pijit

pytestmark = pytest.mark.usefixtures("cached_runtime")


def test_one_worker_starts_on_first_use():
    done = run("""
        f = pijit.jit(lambda x: x + 1)
        pijit.jit(np.exp, backend="numpy")(X)
        pijit.wait()
        assert not children() and threading.active_count() == 1
        assert runs_natively(2)
        [worker] = children()
        assert runs_natively(3) and children() == [worker]
    """)
    assert done.stderr == ""


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("os.kill(os.getpid(), 9)", KILLED)])
def test_worker_ends_with_its_parent(ending, status):
    worker = int(run(f"runs_natively(2); print(*children(), flush=True); {ending}", status).stdout)
    assert eventually(lambda: not is_running(worker))


def test_killed_worker_is_replaced():
    run("""
        assert runs_natively(2)
        [first] = children()
        os.kill(first, 9)
        assert runs_natively(3)
        [second] = children()
        assert second != first
    """)


def test_work_is_done_in_process_where_no_worker_can_start():
    run("""
        import sys
        sys.executable = "/nonexistent"
        assert runs_natively(2) and not children()
    """)


def test_exit_with_work_pending_is_quiet():
    done = run("""
        w = pijit.Tensor(np.ones(100_000), requires_grad=True)
        pijit.jit(lambda w: np.tanh(w).sum())(w).backward()
    """)
    assert done.stderr == ""


@pytest.mark.parametrize("compiler", ["is missing", "fails"])
def test_no_compiler_warns_once(compiler, tmp_path):
    command = scripted_compiler(tmp_path, "sys.exit(1)") if compiler == "fails" else "/nonexistent"
    script = "assert not runs_natively(2) and not runs_natively(3) and backward_is_right()"
    stderr = run(script, CC=command).stderr
    assert stderr.count("RuntimeWarning: pijit") == 1 and ", or unset it" in stderr


@pytest.fixture
def fails_on_kernels(tmp_path):
    """Kernels come on standard input, and the runtime in files."""
    return scripted_compiler(tmp_path, 'if "-" in arguments: sys.exit("no kernels")')


def test_failed_compile_warns_once(fails_on_kernels):
    script = "assert not runs_natively(2) and not runs_natively(3) and backward_is_right()"
    stderr = run(script, CC=fails_on_kernels, PIJIT_STRICT="0").stderr
    assert stderr.count("RuntimeWarning: pijit") == 1 and "no kernels" in stderr


def test_failed_compile_raises_once_under_strict(fails_on_kernels, monkeypatch):
    monkeypatch.setenv("CC", fails_on_kernels)
    f = pijit.jit(lambda x: x + 1)
    assert f(np.ones(1)) == 2
    with pytest.raises(pijit.CompileError, match="no kernels"):
        pijit.wait()
    assert f(np.ones(1)) == 2
    pijit.wait()
    with pytest.raises(pijit.CompileError):
        pijit.jit(lambda x: x + 2, wait=True)(np.ones(1))


def test_calls_do_not_wait_for_the_compiler(gated_compiler):
    f, w = pijit.jit(lambda w: (w * w).sum()), pijit.Tensor([3.0], requires_grad=True)
    try:
        f(w).backward()
        assert w.grad == 6
        with pytest.raises(TimeoutError):
            pijit.wait(timeout=0.01)
    finally:
        gated_compiler.open()
    pijit.wait()
    f(w).backward()
    assert w.grad == 12 and pijit.stats(f).native_calls == 1


@needs_fork
@pytest.mark.parametrize("before", ["pijit.wait()", "pass"], ids=["idle", "compiling"])
def test_forked_child_and_its_parent_both_go_on(before):
    run(
        f"""
        big = np.ones(1_000_000)
        old = pijit.jit(lambda x: np.tanh(x).sum(), wait=True)
        total = old(big)
        assert backward_is_right()
        pending = pijit.jit(lambda x: x - 1)
        pending(X)
        {before}
        child = os.fork()
        signal.alarm(100)
        assert old(big) == total and runs_natively(5, big) and backward_is_right()
        assert (pending(X) == X - 1).all() and pijit.stats(pending).native_calls == 1
        assert not child or os.waitpid(child, 0)[1] == 0
        """,
        PIJIT_NUM_THREADS="2",
    )


def test_threads_share_a_function_while_it_compiles():
    def f(x):
        return np.tanh(x * x).sum()

    both, start = pijit.value_and_grad(f), threading.Barrier(8)

    def work(seed):
        x = np.random.default_rng(seed).normal(size=60_000 + seed % 3)
        start.wait()
        for step in range(10):
            value, gradient = both(x)
            assert value == pytest.approx(f(x))
            np.testing.assert_allclose(gradient, 2 * x / np.cosh(x * x) ** 2, atol=1e-12)
            if step == 4:
                pijit.wait()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    stats = pijit.stats(both)
    assert stats.graphs == stats.compiles == 2 and stats.native_calls >= 40


def test_backward_returns_before_its_work_is_done():
    w, gate = pijit.Tensor(np.ones(100_000), requires_grad=True), threading.Event()
    handle = w.register_hook(lambda g: g * gate.wait(60))
    (w * 2).sum().backward()
    handle.remove()
    w.grad = None
    (w * 3).sum().backward()
    with pytest.raises(TimeoutError):
        pijit.wait(timeout=0)
    gate.set()
    assert (w.grad == 3).all()


def logarithm(x):
    return np.log(x) + 1


@pytest.fixture(scope="module", params=["numpy", "c"])
def jitted_logarithm(request):
    return pijit.jit(logarithm, backend=request.param, wait=True, fullgraph=True)


def warnings_of(f, x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(np.array(x))
    return [(each.category, str(each.message), each.filename, each.lineno) for each in caught]


@pytest.mark.parametrize("x", [[1.0, 2.0], [0.0, 1.0], [-1.0, 1.0], [0.0, -1.0], [np.nan, np.inf]])
def test_floating_point_warnings_are_numpys(jitted_logarithm, x):
    for _ in range(2):
        assert warnings_of(jitted_logarithm, x) == warnings_of(logarithm, x)


def test_errstate_is_honoured(jitted_logarithm):
    zero, events = np.array([0.0, 1.0]), []
    with np.errstate(divide="ignore"):
        assert warnings_of(jitted_logarithm, zero) == []
    with np.errstate(divide="call", call=lambda kind, flag: events.append(kind)):
        np.testing.assert_array_equal(jitted_logarithm(zero), [-np.inf, 1])
    assert events == ["divide by zero"]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted_logarithm(zero)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        jitted_logarithm(zero)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_backward_never_warns(backend):
    with np.errstate(all="raise"):
        gradient = pijit.grad(lambda x: np.sqrt(x).sum(), backend=backend, wait=True)(np.zeros(2))
    assert (gradient == np.inf).all()


def test_disable_runs_plain_and_still_differentiates(monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    f = pijit.jit(lambda x: x @ x, fullgraph=True, wait=True)
    g = pijit.grad(f)
    assert f(np.ones(2)) == 2 and (g(np.ones(2)) == 2).all()
    assert pijit.stats(f).graphs == pijit.stats(g).graphs == 0


def test_backend_variable_is_the_default_only(monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    for backend, compiles in [(None, 0), ("c", 1)]:
        f = pijit.jit(np.exp, backend=backend, wait=True)
        assert f(np.zeros(1)) == 1
        assert (pijit.stats(f).graphs, pijit.stats(f).compiles) == (1, compiles)
    monkeypatch.setenv("PIJIT_BACKEND", "fortran")
    with pytest.raises(ValueError, match="PIJIT_BACKEND"):
        pijit.jit(np.exp)


@pytest.mark.parametrize("count", [1, 3])
def test_thread_count(count):
    script = """
        import psutil
        assert runs_natively(2)
        before = psutil.Process().num_threads()
        assert runs_natively(3, np.ones(2_000_000))
        print(psutil.Process().num_threads() - before)
    """
    assert int(run(script, PIJIT_NUM_THREADS=str(count)).stdout) == count - 1


def test_bad_thread_count_warns():
    assert "PIJIT_NUM_THREADS" in run("assert runs_natively(2)", PIJIT_NUM_THREADS="many").stderr
