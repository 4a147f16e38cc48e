"""Many threads call one jitted function. On a free-threaded Python they truly run at once."""

import contextvars
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same
from processes import run

import pijit
from pijit._support.threads import PREFIX

THREADS = 8


def in_threads(work):
    """Return `work(number)` from each of the threads, which all start together."""
    start = threading.Barrier(THREADS)

    def started(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(started, range(THREADS)))


def smoothed(x, steps):
    for _ in range(steps):
        x = (x + x[::-1]) / 2 + 1
    return x, x[0]


def test_each_call_is_right_and_native_and_counted():
    jitted, calls = pijit.jit(smoothed, wait=True), 1500

    def work(number):
        small, large = np.arange(3.0 + number), np.arange(200_000.0 + number)  # for the pool
        for call in range(calls):
            x, steps = small if call % 300 else large, 2 + call % 3
            found, first = jitted(x, steps)
            assert first == (len(x) - 1) / 2 + steps and (found == first).all()

    in_threads(work)
    stats = pijit.stats(jitted)
    assert stats.calls == stats.native_calls == THREADS * calls


def test_calls_with_a_break_leave_none_open():
    def broken(x):
        y = x * 2
        sys._getframe()
        return y + 1

    jitted = pijit.jit(broken, wait=True)
    found = in_threads(lambda number: {jitted(np.full(3, number))[0] for _ in range(500)})
    assert found == [{2 * number + 1} for number in range(THREADS)]
    assert pijit.stats(jitted).breaks and not jitted._dispatcher.open_calls


def test_gradients_are_each_threads_own():
    def loss(w):
        return (w * w).sum()

    gradient, jitted = pijit.grad(loss, wait=True), pijit.jit(loss, wait=True)

    def work(number):
        for _ in range(100):
            w = pijit.Tensor(x := np.full(5, number + 1.0), requires_grad=True)
            jitted(w).backward()
            assert (gradient(x) == 2 * x).all() and (w.grad == 2 * x).all()

    in_threads(work)
    assert pijit.stats(gradient).native_calls == THREADS * 100


def test_threads_share_out_the_streams_of_several_of_pythons_generators():
    def drawn(a, b, c, count):
        found = np.empty((3, count))
        for n in range(count):
            found[0, n], found[1, n] = a.random(), b.random()
        for n in range(count):
            found[2, n] = c.random()
        return found

    jitted, generators = pijit.jit(drawn, wait=True), [random.Random(seed) for seed in range(3)]

    def work(number):
        order, version = np.roll(range(3), number), jitted if number else drawn
        own = [generators[each] for each in order]
        return np.hstack([version(*own, 2000) for _ in range(10)])[np.argsort(order)]

    found = np.hstack(in_threads(work))
    expected = drawn(*map(random.Random, range(3)), found.shape[1])
    np.testing.assert_array_equal(np.sort(found), np.sort(expected))
    assert pijit.stats(jitted).native_calls == (THREADS - 1) * 10


def test_a_queue_does_not_keep_the_modes_of_the_caller_that_started_it():
    # A queue's thread never ends, so later tests of this process would not be alone.
    run("""
        import contextvars
        from pijit.executor.queues import WorkQueue

        mode, queue, seen = contextvars.ContextVar("mode", default="usual"), WorkQueue("", ""), []
        mode.set("the first caller's")
        queue.submit(lambda: seen.append(mode.get()))
        queue.drain()
        assert seen == ["usual"]
    """)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="no thread inherits a context here")
def test_a_thread_inherits_all_but_pijits_modes_unless_it_is_given_a_context():
    script = """
        import contextvars
        from concurrent.futures import ThreadPoolExecutor

        own, w, seen = contextvars.ContextVar("own"), pijit.Tensor(X, requires_grad=True), []
        own.set("inherited")

        def look():
            return own.get(), (w * 2).requires_grad, type(pijit.jit(lambda x: x + 1)(X))

        with ThreadPoolExecutor(1) as pool, pijit.no_grad(), pijit.debug(before=seen.append):
            assert pool.submit(look).result() == ("inherited", True, np.ndarray) and not seen
            given = contextvars.copy_context()
            assert not pool.submit(given.run, look).result()[1] and seen
            thread = threading.Thread(target=lambda: seen.append(look()), context=given)
            thread.start()
            thread.join()
            assert not seen[-1][1]

        with ThreadPoolExecutor(1) as pool:
            slope = pijit.grad(lambda x: pool.submit(lambda x: x @ x, x).result())(X)
            assert (slope == 2 * X).all()
            kept = pool.submit(contextvars.copy_context).result()
            assert own in kept and not any("pijit" in variable.name for variable in kept)
    """
    run(script, PYTHON_THREAD_INHERIT_CONTEXT="1")


def test_the_name_of_each_context_variable_says_that_it_is_pijits():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("pijit.")]
    things = [thing for module in modules for thing in vars(module).values()]
    names = [thing.name for thing in things if type(thing) is contextvars.ContextVar]
    assert names and all(name.startswith(PREFIX) for name in names)


@pytest.mark.skipif(getattr(sys, "_is_gil_enabled", lambda: True)(), reason="this Python has a GIL")
def test_the_gil_stays_off(cached_runtime):
    assert run("import sys; assert runs_natively(2) and not sys._is_gil_enabled()").stderr == ""


def test_a_pool_that_began_under_a_transform_is_an_ordinary_one_afterwards(uncompiled):
    def cubed(x):
        return (x**3).sum()

    def later(x):
        pijit.jit(cubed)(w := pijit.Tensor(x, requires_grad=True)).backward()
        return [pijit.grad(cubed)(x), w.grad, pijit.jit(lambda x: 3 * x * x)(x)]

    with ThreadPoolExecutor(1) as pool:
        x = np.arange(3.0)
        first = pijit.grad(lambda x: pool.submit(cubed, x).result())(x)
        for found in [first, *pool.submit(later, x).result()]:
            assert_same(found, 3 * x * x)
