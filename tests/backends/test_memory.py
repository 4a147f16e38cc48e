"""The pool, and what is given back when arrays and functions are dropped."""

import functools
import gc
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest
from processes import run

import pijit
from pijit.executor.backends.c import loader
from pijit.executor.queues import RUN

pytestmark = pytest.mark.usefixtures("loaded_runtime")
MB = 2**20


@pytest.fixture
def in_use():
    """Bytes of the pool, beyond those at the start."""
    gc.collect()
    start = loader.runtime().pool_use().current
    return lambda: loader.runtime().pool_use().current - start


def test_output_holds_its_block_until_the_last_view_is_dropped(in_use):
    f = pijit.jit(lambda x: x + 1, wait=True)
    view = f(np.zeros(MB // 8))[:3]
    address = view.ctypes.data
    assert in_use() == MB
    del view
    assert in_use() == 0
    assert f(np.zeros(MB // 8)).ctypes.data == address


def test_tape_counts_towards_the_peak_and_is_released(in_use):
    def iterate(x):
        for _ in range(500):
            x = np.tanh(x)
        return x.sum()

    gradient = pijit.grad(iterate, wait=True)
    with pijit.profile() as profile:
        gradient(np.ones(1000))
    assert profile.pool_peak - profile.pool_now >= 500 * 8000 and in_use() == 0


def test_batch_is_in_the_pool_until_its_last_reader_is_done(in_use):
    [batch] = pijit.prefetch([np.ones(MB // 8)])
    view = batch[::2]
    del batch
    assert in_use() == MB and (view == 1).all()
    del view
    assert in_use() == 0


def test_later_batches_do_not_disturb_pending_backward_passes(in_use):
    w, gate = pijit.Tensor(np.ones(MB // 8), requires_grad=True), threading.Event()
    f = pijit.jit(lambda w, x: (w * x).sum(), wait=True)
    f(w, np.zeros(MB // 8)).backward()
    pijit.wait()
    RUN.submit(functools.partial(gate.wait, 60))
    for batch in pijit.prefetch(np.full(MB // 8, 10.0**n) for n in range(6)):
        f(w, batch).backward()
    gate.set()
    assert (w.grad == 111_111).all()
    del batch, w
    pijit.wait()
    assert in_use() == 0


def test_changing_shapes_do_not_pile_up(cached_runtime):
    script = """
        from pijit.executor.backends.c import loader
        assert runs_natively(1234)
        for batch in pijit.prefetch(np.ones(5000 * n) for n in range(1, 100)):
            pass
        del batch
        print(*loader.runtime().pool_use())
    """
    current, peak, idle = map(int, run(script).stdout.split())
    assert current == 0 and 2 * MB < idle <= 3 * peak <= 60 * MB
    assert int(run(script, PIJIT_POOL_SIZE="2MB").stdout.split()[2]) <= 2 * 10**6


def libraries():
    return {
        each.path
        for each in psutil.Process().memory_maps()
        if Path(each.path).name.startswith("pijit-")
    }


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not list what is mapped")
def test_dropped_function_unloads_its_code():
    gc.collect()
    before = libraries()
    f, g = (pijit.jit(lambda w: (w * w).sum(), wait=True) for _ in range(2))
    result = f(np.ones(3))
    g(pijit.Tensor(np.ones(3), requires_grad=True)).backward()
    assert len(libraries() - before) == 3
    dropped = weakref.ref(f)
    del f, g
    gc.collect()
    assert dropped() is None and libraries() <= before and result == 3


def test_dropped_function_lets_go_of_its_source():
    scope = {}
    exec("def f(x): return x * 2", scope)
    code = weakref.ref(scope["f"].__code__)
    assert pijit.jit(scope.pop("f"), backend="numpy")(np.ones(1)) == 2
    gc.collect()
    assert code() is None


def test_finaliser_may_call_a_function_that_is_dropped_with_it():
    results = []

    class Model:
        def __init__(self):
            self.step, self.cycle = pijit.jit(lambda x: x + 1, wait=True), self
            self.step(np.zeros(1))

        def __del__(self):
            results.append((self.step(np.ones(1))[0], pijit.stats(self.step).native_calls))

    Model()
    gc.collect()
    assert results == [(2, 2)]


def test_long_lists_grow_without_leaving_their_earlier_blocks_behind():
    output = run(
        """
        from pijit.executor.backends.c import loader

        def chain(n):
            squares, halves = [], []
            for i in range(n):
                squares.append(i * i)
                halves.append(squares[i // 2] * 0.5)
            return sum(squares), sum(halves)

        jitted = pijit.jit(chain, wait=True, fullgraph=True)
        for n in (300, 400, 900_000, 300_000, 1_000_000):
            assert jitted(n) == chain(n)
            if n == 900_000:
                print(loader.runtime().pool_use().idle / (16 * n))
        assert pijit.stats(jitted).native_calls == 5 and not loader.runtime().pool_use().current
        """
    )
    assert float(output.stdout) < 1.5
