"""What reaches a run on a GPU from elsewhere, and what its code can find out about its arrays."""

import contextlib
import faulthandler
import signal
import threading
import types

import numpy as np
import pytest
from gpu import Meanwhile, driver_of

import pijit

pytestmark = pytest.mark.usefixtures("cupy")
stages = pytest.mark.parametrize("backend", ["numpy", None])


@stages
def test_a_bad_index_reaches_its_handler_after_the_changes_before_it(cupy, backend):
    def pick(x, index, counter):
        counter.calls += 1
        x[0] += 1
        try:
            return x[index].sum()
        except IndexError:
            counter.misses += 1
        return x[index].sum()

    jitted = pijit.jit(pick, wait=True, backend=backend)
    x, counter = cupy.zeros((3,)), types.SimpleNamespace(calls=0, misses=0)
    assert jitted(x, cupy.asarray([0, 1]), counter).item() == 1
    assert jitted(x, cupy.asarray([0, 3]), counter).item() == 4  # CPython goes on by CuPy's rules
    assert (counter.calls, counter.misses, x.tolist()) == (2, 1, [2, 0, 0])
    assert pijit.stats(jitted).native_calls or backend


def test_a_bad_index_loses_no_change_to_an_object(cupy):
    def pick(x, index, log):
        log.append("before")
        return x[index]

    with pytest.raises(IndexError, match="out of bounds"):
        pijit.jit(pick, wait=True)(cupy.zeros((3,)), cupy.asarray([0, 3]), log := [])
    assert log == ["before"]


QUESTIONS = [
    lambda x: isinstance(x * 2, np.ndarray),
    lambda x: isinstance(x.sum(), float),
    lambda x: type(x) is np.ndarray,
    lambda x: x.__class__ is np.ndarray,
    lambda x: hasattr(x, "get"),
    lambda x: getattr(x, "get", None) is None,
    lambda x: np.isscalar(x[0]),
]


@pytest.mark.parametrize("number", range(len(QUESTIONS)))
def test_code_can_tell_cupys_arrays_from_numpys(cupy, number):
    question = QUESTIONS[number]
    jitted = pijit.jit(question, backend="numpy")
    for x in (np.ones(3), cupy.ones((3,))):
        assert jitted(x) is question(x)


def test_a_question_with_one_answer_for_both_is_no_break(cupy):
    def function(x):
        return sum(x[i] for i in range(3)) * isinstance(x, list) + hasattr(x, "shape")

    assert pijit.jit(function, backend="numpy", fullgraph=True)(cupy.ones((3,))).item() == 1


@stages
def test_ctrl_c_reaches_the_handler_with_the_loops_variables(cupy, backend):
    def train(u):
        x, steps = u * 0, 0
        try:
            for _ in range(50):
                x, steps = x + 1, steps + 1
                for i in range(len(u)):
                    u[i] += 1
                if steps == 3:
                    print("three")
        except KeyboardInterrupt:
            return x, steps, "stopped"
        return x, steps, "done"

    jitted, before = pijit.jit(train, wait=True, backend=backend), signal.getsignal(signal.SIGINT)
    with contextlib.redirect_stdout(Meanwhile(lambda: signal.raise_signal(signal.SIGINT))):
        x, steps, ending = jitted(u := cupy.zeros((100,)))
    assert (x.get()[0], u.get()[0], steps, ending) == (3, 3, 3, "stopped")
    assert signal.getsignal(signal.SIGINT) is before and not pijit.stats(jitted).breaks
    assert backend or driver_of(jitted).count("while") == 1  # the inner loop is still a kernel


def test_ctrl_c_at_any_op_on_cupy_reaches_the_handler(cupy, monkeypatch):
    def train(x):
        try:
            for _ in range(50):
                x = np.sin(x + 1)
        except KeyboardInterrupt:
            return x
        return None

    usual, turns = cupy.sin, iter(range(50))
    interrupt = lambda: signal.raise_signal(signal.SIGINT)  # noqa: E731
    monkeypatch.setattr(cupy, "sin", lambda x: interrupt() if next(turns) == 1 else usual(x))
    found = pijit.jit(train, backend="numpy")(cupy.zeros((3,)))
    assert found.tolist() == [np.sin(1)] * 3


def only_reads(x, cells):
    while not cells[0]:
        x = 3.9 * x * (1 - x)


def also_writes(x, cells):
    for _ in range(10**15):
        cells[1] = x = 3.9 * x * (1 - x)
        if cells[0]:
            break


@pytest.mark.parametrize("place", ["host", "device", "device, every other"])
@pytest.mark.parametrize("function", [only_reads, also_writes])
def test_a_loop_sees_a_flag_in_an_array(cupy, function, place):
    cells = np.zeros(4) if place == "host" else cupy.zeros((4,))
    cells = cells[::2] if "other" in place else cells
    jitted, is_over = pijit.jit(function, backend="cuda", wait=True), threading.Event()

    def set_flag():
        """Only once the loop runs, as far as that can be seen."""
        while not (is_over.wait(0.05) or pijit.stats(jitted).graphs):
            pass
        pijit.wait()
        is_over.wait(0.2)
        cells[0] = 1

    (thread := threading.Thread(target=set_flag)).start()
    faulthandler.dump_traceback_later(120, exit=True)  # nothing else would end a kernel
    try:
        jitted(0.3, cells)
    finally:
        is_over.set()
        thread.join()
        faulthandler.cancel_dump_traceback_later()
    assert pijit.stats(jitted).graphs


def test_a_loop_that_sets_its_own_end_is_compiled(cupy):
    def advance(clock, u):
        while clock[0] < 3:
            clock[0] += 1
        while u[0] < 3:
            u += 1

    clock, u = cupy.zeros((2,)), cupy.zeros((2,))
    (jitted := pijit.jit(advance, wait=True))(clock, u)
    assert (clock.tolist(), u.tolist(), pijit.stats(jitted).native_calls) == ([3, 0], [3, 3], 1)
