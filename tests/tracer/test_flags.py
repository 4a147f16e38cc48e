"""A loop sees what another thread or a signal handler sets, and keeps the work that it has done."""

import contextlib
import faulthandler
import inspect
import signal
import threading
import time
import tracemalloc
import types

import numpy as np
import pytest
from oracle import BACKENDS, call_compiled, strictly
from processes import run
from systems import ALARM, SPARE_SIGNAL, set_alarm

import pijit
from pijit._runtime import dispatch
from pijit._support import signals

FOREVER = 10**15
STOP, LIMIT = False, FOREVER


class Control:
    halted = False  # an instance gets its own only when it is set

    def __init__(self):
        self.stop, self.reason, self.count, self.level, self.limit = False, None, 0, 0.0, np.inf
        self.event, self.table, self.requests = threading.Event(), {"stop": False}, []
        self.cells, self.inner = np.zeros(2), types.SimpleNamespace(go=True)

    def set_everything(self):
        global STOP, LIMIT
        LIMIT = 0
        self.halted = self.stop = self.table["stop"] = STOP = True
        self.reason, self.count, self.level, self.limit = "asked", 1, 1.0, 0.0
        self.cells[0], self.inner = 1, types.SimpleNamespace(go=False)
        self.event.set()
        self.requests.append("stop")

    def check(self):
        if self.stop:
            raise InterruptedError


TESTS = [
    *("c.stop", "c.halted", "c.reason is not None", "c.count > 0", "c.level > 0.5", "STOP"),
    *("c.event.is_set()", "c.table.get('stop')", "c.requests", "cells[0]", "not c.inner.go"),
    "trips > c.limit",
]
FORMS = {
    "for": "for _ in range(FOREVER):\n  if {}: break\n  {step}",
    "while": "while x < 2 and not ({}):\n  {step}",
    "later": "done = False\n while x < 2 and not done:\n  {step}\n  if {}: done = True",
    "named": "for _ in range(FOREVER):\n  asked = {}\n  {step}\n  if asked: return trips",
    "inner": "for _ in range(9):\n  while x < 2 and not {}:\n   {step}",
    "outer": "while x < 2 and not {}:\n  k = 0\n  while k < 999 + x: k += 1\n  {step}; trips += k",
    "written": "for _ in range(FOREVER):\n  cells[1] = x\n  if {}: break\n  {step}",
    "continued": "while True:\n  {step}\n  if x > 0.5: continue\n  if {} or x > 2: break",
    "copied": "for _ in range(FOREVER):\n  asked = c.count\n  {step}\n  if asked: break",
    "computed": "done = False\n while not done:\n  {step}\n  done = c.count > 0 or x > 2",
    "reset": "c.stop = False\n for _ in range(FOREVER):\n  if {}: break\n  {step}",
    "found": "while not {}:\n  {step}\n  if x > 2: c.stop = True",
    "limited": "for _ in range(9):\n  while trips < c.limit:\n   {step}",
    "limited by a global": "for _ in range(9):\n  while trips < LIMIT:\n   {step}",
    "swapped": "u, v = np.ones(9), np.ones(9)\n for _ in range(FOREVER):\n  if {}: break\n"
    "  u[1:] = v[:-1]; u, v = v, u; {step}",
}
CASES = [("for", test) for test in TESTS] + [("while", "c.requests"), ("written", "cells[0]")]
CASES += [(form, "c.stop") for form in FORMS if form != "for"]


@contextlib.contextmanager
def soon(act, after=lambda: True):
    """Another thread acts once the compiler is done. A loop that misses it ends the tests."""
    global STOP, LIMIT

    def wait_and_act():
        time.sleep(0.1)
        while not after():
            time.sleep(0.01)
        pijit.wait()
        time.sleep(0.1)
        act()

    thread = threading.Thread(target=wait_and_act)
    faulthandler.dump_traceback_later(120, exit=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        faulthandler.cancel_dump_traceback_later()
        STOP, LIMIT = False, FOREVER


@pytest.mark.parametrize(("form", "test"), CASES)
def test_a_native_loop_sees_a_flag_and_keeps_its_work(form, test):
    body = FORMS[form].format(test, step="x, trips = 3.9 * x * (1 - x), trips + 1")
    exec(f"def search(x, c, cells):\n trips = 0\n {body}\n return trips", globals(), scope := {})
    jitted, control = pijit.jit(scope["search"], wait=True), Control()
    with soon(control.set_everything, lambda: pijit.stats(jitted).compiles):
        assert jitted(0.3, control, control.cells) > 1000
    assert pijit.stats(jitted).native_calls == 1
    assert pijit.stats(jitted).breaks == (form == "reset")  # so that the assignment is seen


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_flag_that_a_callee_raises_on(backend):
    def search(x, control):
        for _ in range(FOREVER):
            control.check()
            x = 3.9 * x * (1 - x)
        return x

    jitted, control = pijit.jit(search, wait=True, backend=backend), Control()
    with soon(control.set_everything, lambda: pijit.stats(jitted).graphs):  # noqa: SIM117
        with pytest.raises(InterruptedError):
            jitted(0.3, control)
    assert pijit.stats(jitted).graphs


@pytest.mark.parametrize("after_a_break", [False, True])
def test_an_error_from_a_signal_handler_is_not_lost_in_a_trace(monkeypatch, after_a_break):
    def expire(*_):
        raise TimeoutError

    def work(x):
        try:
            if after_a_break:
                hash(1)
            return np.sin(x) * len(x)
        except TimeoutError:
            return "late"

    def interrupted(request, *options):
        if after_a_break == (request.point is not None):
            monkeypatch.undo()  # the code after the handler is traced too
            signal.raise_signal(SPARE_SIGNAL)
        return capture(request, *options)

    capture, usual = dispatch.capture, signal.signal(SPARE_SIGNAL, expire)
    monkeypatch.setattr(dispatch, "capture", interrupted)
    jitted = pijit.jit(work, backend="numpy")
    try:
        with contextlib.nullcontext() if after_a_break else pytest.raises(TimeoutError):
            assert jitted(np.ones(3)) == "late"
    finally:
        signal.signal(SPARE_SIGNAL, usual)


def test_a_signal_handler_sets_the_flag():
    def search(x, control):
        while not control.stop and x < 2:
            x, control.count = 3.9 * x * (1 - x), control.count + 1

    jitted, control = pijit.jit(search, wait=True), Control()
    before = signal.signal(SPARE_SIGNAL, lambda *_: setattr(control, "stop", True))
    try:
        with soon(lambda: signal.raise_signal(SPARE_SIGNAL), lambda: pijit.stats(jitted).compiles):
            jitted(0.3, control)
    finally:
        signal.signal(SPARE_SIGNAL, before)
    assert control.count > 1000


def test_a_thread_that_waits_for_the_loops_own_changes_gets_to_see_them():
    def search(x, control):
        for _ in range(FOREVER):
            if control.stop:
                break
            x, control.count = 3.9 * x * (1 - x), control.count + 1

    jitted, control = pijit.jit(search, wait=True), Control()
    with soon(lambda: setattr(control, "stop", True), lambda: control.count):
        jitted(0.3, control)
    assert control.count > 1000 and pijit.stats(jitted).compiles


def test_a_thread_that_waits_for_the_loop_to_start_gets_to_stop_it():
    def serve(x, control):
        control.running = True
        while control.running and x < 2:
            x = 3.9 * x * (1 - x)
        return x

    (control := Control()).running = False
    with soon(lambda: setattr(control, "running", False), lambda: control.running):
        assert pijit.jit(serve, wait=True)(0.3, control) != 0.3
    assert not control.running


def growth(w, control, n):
    total = 0.0 * w
    for _ in range(n):
        if control.stop:
            break
        total = total + w
    return total


@pytest.mark.parametrize("on_tensors", [False, True])
def test_a_differentiated_loop_that_is_stopped_keeps_its_trips(on_tensors):
    control, w = Control(), pijit.Tensor(3.0, requires_grad=True)
    with soon(control.set_everything):
        if on_tensors:
            (value := pijit.jit(growth)(w, control, FOREVER)).backward()
            value, slope = value.item(), w.grad
        else:
            value, slope = pijit.value_and_grad(growth)(3.0, control, FOREVER)
    assert value == 3 * slope > 0


ALONE = """
import types
gradient = pijit.grad(growth, wait=True, fullgraph=True)
assert gradient(3.0, Control(), 9) == 9 and pijit.stats(gradient).native_calls == 1
"""


@pytest.mark.usefixtures("cached_runtime")
def test_such_a_loop_is_native_where_nothing_could_set_the_flag():
    run(inspect.getsource(Control) + inspect.getsource(growth) + ALONE)


def test_a_look_copies_no_large_array():
    def search(x, a):
        for _ in range(99):
            if a[0] < 0 or a.min() < 0:
                break
            x = 3.9 * x * (1 - x)
        return x

    jitted, a = strictly(pijit.jit, search, "c"), np.ones(2_000_000)
    call_compiled(jitted, "c", 0.3, a)
    tracemalloc.start()
    try:
        call_compiled(jitted, "c", 0.3, a)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 10
    finally:
        tracemalloc.stop()


def test_an_inner_loop_that_reads_only_a_constant_leaves_the_outer_one_its_threads(monkeypatch):
    monkeypatch.setattr("pijit.tracer.deopt.flags.is_alone", lambda: True)  # but for pytest

    def orbits(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            z = x[i]
            while z < FOREVER:
                z = z * z + 1
            out[i] = z
        return out

    call_compiled(jitted := strictly(pijit.jit, orbits, "c"), "c", np.ones(50_000))
    assert "task" in pijit.dump(jitted, stages=["c"])


def test_a_look_does_not_take_the_back_ends_errstate_for_a_change(monkeypatch):
    def search(x, control):
        for _ in range(9):
            if control.stop:
                break
            x = np.log(x + 2)
        return x

    monkeypatch.setattr("pijit.tracer.deopt.flags.BETWEEN_LOOKS", 0)
    (jitted := pijit.jit(search, backend="numpy"))(np.ones(3), Control())
    assert "side-exit" not in pijit.explain(jitted) and pijit.stats(jitted).graphs == 1


def test_a_loop_over_a_generator_sees_a_flag():
    def orbit(x):
        while True:
            yield (x := 3.9 * x * (1 - x))

    def search(x, control):
        for x in orbit(x):  # noqa: B020
            if control.stop or x > 2:
                return x

    jitted, control = pijit.jit(search), Control()
    with soon(control.set_everything):
        assert 0 < jitted(0.3, control) < 1


@contextlib.contextmanager
def alarm_after_work(seconds, handler):
    before = signal.signal(ALARM, handler)
    set_alarm(seconds)
    try:
        yield
        assert signal.getsignal(ALARM) is handler
    finally:
        set_alarm(0)
        signal.signal(ALARM, before)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_signal_handler_saves_a_whole_checkpoint(backend):
    def simulate(state, steps):
        try:
            for _ in range(steps):
                state.cells[0] += 1
                state.steps += 1
        except TimeoutError:
            return "stopped"

    def save(*_):
        saved.append((state.steps, state.cells[0]))
        set_alarm(0.1)
        if len(saved) == 3:
            raise TimeoutError

    saved, state = [], types.SimpleNamespace(steps=0, cells=np.zeros(1))
    jitted = pijit.jit(simulate, backend=backend, wait=True)
    with alarm_after_work(0, save):
        jitted(state, 10), jitted(state, 11), jitted(state, 12)
        set_alarm(0.1)
        assert jitted(state, FOREVER) == "stopped"
    assert all(33 < steps <= cell <= steps + 1 for steps, cell in saved)
    assert saved[-1] == (state.steps, state.cells[0]) and not pijit.stats(jitted).breaks


def test_a_timeout_ends_a_trip_that_never_comes_to_its_head(monkeypatch):
    def simulate(state, steps):
        for _ in range(steps):
            state.steps += 1
            x = 0.5
            for _ in range(steps):
                x = 3.9 * x * (1 - x)
            state.level = x

    def stop(*_):
        raise TimeoutError

    monkeypatch.setattr(signals, "LONGEST_DELAY", 0.05)
    jitted = pijit.jit(simulate, backend="numpy")
    with alarm_after_work(0.3, stop), pytest.raises(TimeoutError):
        jitted(types.SimpleNamespace(steps=0, level=0.0), FOREVER)
