"""`profile()`. What is slow here sleeps, or does thousands of times the work of the rest."""

import json
import os
import threading
import time

import numpy as np
import pytest

import pijit
from pijit._support import timeline

pytestmark = pytest.mark.usefixtures("loaded_runtime")


def saved(profile, folder):
    profile.save(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())


def times_by_offset(trace, function):
    first = function.__code__.co_firstlineno
    lines = (each for each in trace["otherData"]["lines"] if each["file"] == __file__)
    return {each["line"] - first: (each["forward_ms"], each["backward_ms"]) for each in lines}


def loss(w, x):
    hidden = x @ w
    return hidden[0, 0] * 2


def test_timeline_of_a_training_loop(tmp_path):
    def batches():
        for _ in range(3):
            yield np.ones((200, 200))
            time.sleep(0.02)

    f, w = pijit.jit(loss, wait=True), pijit.Tensor(np.ones((200, 200)), requires_grad=True)
    with pijit.profile() as profile:
        for x in pijit.prefetch(batches(), depth=1):
            f(w, x).backward()
    trace = saved(profile, tmp_path)
    events = trace["traceEvents"]
    threads = {
        (e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"
    }
    places = {}
    for event in (each for each in events if each["ph"] == "X"):
        assert event["ts"] >= 0 and event["dur"] >= 0
        name = threads[event["pid"], event["tid"]] if event["pid"] == os.getpid() else "worker"
        places.setdefault(event["cat"], set()).add(name)
    here = {threading.current_thread().name}
    assert places["trace"] == places["forward"] == places["data wait"] == here
    assert places["bprop"] == places["optimise"] == places["compile"] == {"worker"}
    assert places["backward"] == {"pijit run queue"} and places["data load"] == {"pijit prefetch"}
    totals = trace["otherData"]
    assert totals["version"] == 1 and totals["phases"]["forward"]["count"] == 3
    assert totals["phases"]["data load"]["ms"] >= 60 and totals["pool_peak_bytes"] >= 320_000
    assert any(event["ph"] == "C" for event in events) and pijit.stats(f).native_calls == 3
    summary = profile.summary()
    assert all(text in summary for text in ["data wait", "hidden = x @ w", "MB"])


def uneven(x, small):
    cheap = small * 2
    for _ in range(40):
        x = np.tanh(x)
    return x[0] + cheap.sum()


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_time_goes_to_the_line_that_takes_it(backend, tmp_path):
    gradient, args = pijit.grad(uneven, backend=backend, wait=True), (np.ones(50_000), np.ones(2))
    expected = gradient(*args)
    with pijit.profile() as profile:
        np.testing.assert_array_equal(gradient(*args), expected)
    trace = saved(profile, tmp_path)
    times = times_by_offset(trace, uneven)
    assert max(times, key=lambda offset: sum(times[offset])) == 3 and min(times[3]) > 0
    assert sum(map(sum, times.values())) <= trace["otherData"]["phases"]["forward + backward"]["ms"]
    assert pijit.stats(gradient).native_calls == (2 if backend == "c" else 0)


def fused(x):
    costly = np.tanh(np.exp(x))
    return costly.sum()


def test_fused_loop_is_shared_among_its_lines(tmp_path):
    f = pijit.jit(fused, wait=True)
    with pijit.profile() as profile:
        f(np.ones(100_000))
    times = times_by_offset(saved(profile, tmp_path), fused)
    assert times[1][0] > 0 and times[2][0] > 0


def test_eager_operations_have_their_lines_in_both_passes(tmp_path):
    def eager(w):
        y = np.exp(w)
        return y.sum()

    w = pijit.Tensor(np.ones(100_000), requires_grad=True)
    eager(w).backward()
    pijit.wait()
    with pijit.profile() as profile:
        eager(w).backward()
    times = times_by_offset(saved(profile, tmp_path), eager)
    assert min(*times[1], *times[2]) > 0


def test_nothing_is_in_the_way_once_it_has_ended():
    f = pijit.jit(lambda x: x + 1, wait=True)
    f(np.ones(2))
    [variant] = f._dispatcher.variants
    entry = variant.runner.run
    with pijit.profile() as outer:
        f(np.ones(2))
        with pytest.raises(ZeroDivisionError), pijit.profile() as inner:
            f(np.ones(2))
            raise ZeroDivisionError
    f(np.ones(2))
    assert (outer.counts["forward"], inner.counts["forward"]) == (2, 1)
    assert variant.runner.run is entry and entry.__name__ == "native_graph"


def test_compile_that_is_still_running_is_cut_off(gated_compiler):
    with pijit.profile() as profile:
        pijit.jit(lambda x: x * 15)(np.ones(2))
        while not gated_compiler.waiters():
            time.sleep(0.01)
    summary = profile.summary()
    gated_compiler.open()
    pijit.wait()
    assert "generate queue" in summary and profile.summary() == summary


def test_long_profile_keeps_totals_and_bounds_its_spans(monkeypatch, tmp_path):
    monkeypatch.setattr(timeline, "MOST_SPANS", 5)
    f = pijit.jit(np.exp, backend="numpy")
    f(np.ones(2))
    with pijit.profile() as profile:
        [f(np.ones(2)) for _ in range(20)]
    totals = saved(profile, tmp_path)["otherData"]
    assert (totals["phases"]["forward"]["count"], totals["spans_left_out"]) == (20, 15)


def test_empty_profile(tmp_path):
    with pijit.profile() as profile:
        pass
    assert "ms in all" in profile.summary() and not saved(profile, tmp_path)["otherData"]["lines"]
