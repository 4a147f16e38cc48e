"""Calls on a GPU: the two stages, streams, errors, Tensors and tools."""

import gc
import json
import sys
import threading

import gpu
import numpy as np
import pytest
from behaviour import opaque
from oracle import assert_same

import pijit
from pijit.executor.backends.cuda import cublas
from pijit.executor.queues import GENERATE

X = np.linspace(0.1, 2, 1000)


def energy(x):
    return np.sum(np.sin(x) ** 2)


def pick(table, index, log):
    log[0] += 1
    picked = table[index].sum()
    log[1] += 1
    return picked


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])


@pytest.fixture
def held_compiles():
    """Nothing is built until this is set."""
    GENERATE.submit((gate := threading.Event()).wait)
    yield gate
    gate.set()


def test_cupy_runs_until_the_kernels_are_ready_and_the_cache_keeps_them(cupy, held_compiles):
    x, jitted = cupy.asarray(X), pijit.jit(energy)
    assert_same(gpu.down(jitted(x)), energy(X))
    assert not pijit.stats(jitted).native_calls
    held_compiles.set()
    pijit.wait()
    again = pijit.jit(energy)
    for function, compiles in [(jitted, 1), (again, 0)]:
        assert_same(gpu.down(function(x)), energy(X))
        stats = pijit.stats(function)
        assert (stats.native_calls, stats.compiles, stats.cache_hits) == (1, compiles, 1 - compiles)


def test_a_long_loop_that_has_changed_nothing_moves_over(cupy, held_compiles):
    def count(u):
        while u[0] < 20_000:  # which outlasts the compile, also on a busy machine
            u = u + 1
        return u

    jitted = pijit.jit(count)
    threading.Timer(0.1, held_compiles.set).start()
    assert jitted(cupy.zeros((3,))).tolist() == [20_000] * 3
    assert pijit.stats(jitted).native_calls or gpu.is_real()  # which may be done before NVRTC is


def test_a_long_loop_writes_and_prints_once(cupy, held_compiles, capsys):
    def count(u):
        print("start")
        while u[0] < 2000:
            u += 1

    u, jitted = cupy.zeros((3,)), pijit.jit(count)
    threading.Timer(0.1, held_compiles.set).start()
    jitted(u)
    assert u.tolist() == [2000] * 3 and capsys.readouterr().out == "start\n"


def test_one_function_serves_the_host_and_the_device(cupy):
    jitted = pijit.jit(energy, backend="numpy")
    for x in (X, cupy.asarray(X)) * 2:
        assert type(jitted(x)) is (np.float64 if x is X else cupy.ndarray)
    assert pijit.stats(jitted).graphs == 2


def test_the_option_copies_only_what_is_read_and_gives_numpys_types(machine):
    def function(x, unread, out):
        out[...] = x[:3] * len(unread)
        return x.sum(), float(x[0]), x[:2] * 2

    jitted, out = pijit.jit(function, backend="cuda", wait=True), np.zeros(6)
    assert_same(jitted(X, np.zeros(10**5), out[::2]), function(X, np.zeros(10**5), np.zeros(3)))
    assert_same(out, np.array([X[0], 0, X[1], 0, X[2], 0]) * 10**5)
    assert machine.counts["bytes up"] == X.nbytes + 3 * 8 and pijit.stats(jitted).native_calls


def test_a_loop_is_replayed_on_the_callers_stream_and_waits_for_nothing(cupy, machine):
    jitted, expected = pijit.jit(diffuse, wait=True), X.copy()
    with cupy.cuda.Stream(non_blocking=True):
        u = cupy.asarray(X)
        for _ in range(3):
            machine.counts.clear()
            jitted(u, 100)
            diffuse(expected, 100)
        assert +machine.counts == {"replays": 4}
    with pytest.raises(machine.Fault, match="another stream"):
        u.get()
    with cupy.cuda.Stream() as other, pytest.raises(machine.Fault):
        jitted(u, 100)
    machine.host_clock.update(machine.block_at(u.data.ptr).write)
    other.synchronize()
    assert_same(u.get(), expected, ulps=1000)


def test_a_loop_with_products_is_replayed_whole_and_so_is_its_gradient(cupy, machine):
    def recur(weights, state, steps):
        for _ in range(steps):
            state = np.tanh(state @ weights)
        return state.sum()

    weights, state = np.sin(X[:400]).reshape(20, 20) / 9, X[:160].reshape(8, 20)
    for transform in (pijit.jit, pijit.grad):
        made, counts = transform(recur, wait=True), []
        for steps in (200, 400):
            with cupy.cuda.Stream(non_blocking=True):
                arguments = gpu.up((weights, state, steps))
                for _ in range(4):
                    machine.counts.clear()
                    found = made(*arguments)
                counts.append(machine.counts["launches"] + machine.counts["products"])
                assert machine.counts["replays"] and not machine.counts["waits"]
                expected = transform(recur, backend="numpy")(weights, state, steps)
                assert_same(gpu.down(found), expected, ulps=1000, scale=1)
        assert max(counts) < 10, counts


def test_a_loop_that_cannot_be_captured_is_launched(cupy, machine, monkeypatch, unwarned):
    def refuse(stream):
        raise RuntimeError("cudaErrorStreamCaptureUnsupported")

    monkeypatch.setattr(cupy.cuda.Stream, "begin_capture", refuse)
    jitted, u, expected = pijit.jit(diffuse, wait=True), cupy.asarray(X), X.copy()
    machine.counts.clear()
    with pytest.warns(Warning, match="not replayed.*CaptureUnsupported"):
        jitted(u, 100)
    diffuse(expected, 100)
    assert machine.counts["launches"] and not machine.counts["replays"]
    assert_same(u.get(), expected, ulps=1000)


def test_without_the_bindings_of_cublas_a_graph_stays_on_cupy(cupy, monkeypatch, unwarned):
    monkeypatch.delenv("PIJIT_STRICT")
    monkeypatch.setitem(sys.modules, "nvmath.bindings.cublas", None)
    cublas.bindings.cache_clear()
    jitted = pijit.jit(energy, wait=True)
    with pytest.warns(Warning, match="stays on CuPy.*nvmath-python"):
        assert_same(gpu.resident(jitted)(X), energy(X))
    assert not pijit.stats(jitted).native_calls


def test_pythons_numbers_steer_the_driver_without_a_wait(cupy, machine):
    def function(x, steps, rate):
        states = []
        for step in range(steps):
            x = np.tanh(x * rate) if step % 2 else x + 1
            rate *= 0.9
            states.append(x)
        return np.stack(states).sum()

    x, gradient = cupy.asarray(X), pijit.grad(function, wait=True)
    found = gradient(x, 5, 0.5)
    assert machine.counts["launches"] and not machine.counts["waits"]
    assert_same(found.get(), pijit.grad(function, backend="numpy")(X, 5, 0.5), ulps=1000)


@pytest.mark.parametrize("backend", ["numpy", None])
def test_a_bad_index_raises_after_the_writes_before_it(cupy, backend):
    jitted = pijit.jit(pick, wait=True, backend=backend)
    table, log, index = cupy.asarray(X), cupy.zeros((2,)), np.arange(-500, 500)
    with pytest.raises(IndexError, match=r"out of bounds at test_cuda.py:\d+, in pick\(\)"):
        jitted(table, cupy.asarray(index * 10**9), log)
    assert log.tolist() == [1, 0]
    assert_same(gpu.down(jitted(table, cupy.asarray(index), log)), X[index].sum())
    assert log.tolist() == [2, 1] and pijit.stats(jitted).native_calls == (backend is None)


def test_other_errors_and_breaks_are_cpythons(cupy):
    def function(x, limit):
        x *= 2
        if x.max() > limit:
            raise ValueError("too large")
        return x + opaque(x.sum())

    jitted, x = pijit.jit(function, wait=True), cupy.asarray(X)
    assert_same(gpu.down(jitted(x, 5.0)), function(X.copy(), 5.0))
    with pytest.raises(ValueError, match="too large"):
        jitted(x, 5.0)
    assert_same(x.get(), 4 * X)


def test_a_singular_matrix_is_rejected_as_by_numpy(cupy):
    inverse = pijit.jit(np.linalg.inv, backend="cuda", wait=True)
    assert_same(inverse(np.eye(2) * 2), np.eye(2) / 2)
    with pytest.raises(np.linalg.LinAlgError):
        inverse(np.ones((2, 2)))


def test_arguments_that_overlap_are_written_as_numpy_would(cupy):
    def function(a, b):
        a += b * 2
        return b.sum()

    x, expected = cupy.asarray(X), X.copy()
    found = pijit.jit(function, wait=True)(x[1:], x[:-1])
    assert_same(gpu.down((found, x)), (function(expected[1:], expected[:-1]), expected))


def test_mixed_devices_are_an_error_before_any_work(cupy):
    jitted, log = pijit.jit(pick), cupy.zeros((2,))
    with pytest.raises(
        TypeError, match=r"pick\(\).* (log|table) is on GPU 0, but index is a NumPy"
    ):
        jitted(cupy.asarray(X), np.arange(3), log)
    assert log.tolist() == [0, 0] and not pijit.stats(jitted).compiles
    copying = pijit.jit(lambda x, y: x + y, backend="cuda")
    assert_same(copying(cupy.asarray(X), X).get(), 2 * X)


def test_a_call_runs_on_the_device_of_its_arrays(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        far = cupy.asarray(X)
    jitted = pijit.jit(lambda x, y: x * y, wait=True)
    for x in (far, cupy.asarray(X)):
        assert jitted(x, x).device.id == x.device.id
    with pytest.raises(ValueError, match="x is on GPU 1, y is on GPU 0"):
        jitted(far, cupy.asarray(X))


@pytest.mark.parametrize("backend", ["numpy", None])
def test_the_call_after_running_out_of_memory_works(cupy, machine, monkeypatch, backend):
    jitted = pijit.jit(lambda x: np.sort(np.exp(x) * x[:20, None]), wait=True, backend=backend)
    x = cupy.asarray(X)
    gc.collect()
    machine.collect()
    before = machine.in_use
    monkeypatch.setattr(machine, "limit", before + 30 * X.nbytes)
    with pytest.raises(MemoryError) as failure:
        jitted(x)
    monkeypatch.setattr(machine, "limit", None)
    del failure
    machine.collect()
    assert machine.in_use == before
    assert_same(jitted(x).get(), np.exp(X) * X[:20, None])


@gpu.needs_hardware
def test_the_device_itself_runs_out_of_memory(cupy):
    jitted = pijit.jit(lambda x: x[:, None] * x, wait=True)
    with pytest.raises(MemoryError):
        jitted(cupy.ones((10**6,)))
    assert jitted(cupy.ones((2,))).tolist() == [[1, 1], [1, 1]]


def test_a_module_that_does_not_load_leaves_the_graph_on_cupy(cupy, machine, monkeypatch, unwarned):
    monkeypatch.delenv("PIJIT_STRICT")
    load = cupy.cuda.Module.load
    monkeypatch.setattr(cupy.cuda.Module, "load", lambda self, code: load(self, b"damaged"))
    with pytest.warns(RuntimeWarning, match="energy stays on CuPy"):
        assert_same(gpu.resident(pijit.jit(energy, wait=True))(X), energy(X))


def trained(place, **options):
    """Eager ops, a jitted call, views, a hook and updates, on Tensors that `place` places."""
    numbers = np.random.default_rng(0)
    w = pijit.Tensor(place(numbers.normal(size=(4, 3))), requires_grad=True)
    rate = pijit.Tensor(0.5, requires_grad=True)
    x, rows = place(numbers.normal(size=(5, 4))), place(np.array([0, 2, 2]))
    layer = pijit.jit(lambda x, w, rate: np.tanh(x @ w) * rate, **options)
    w.register_hook(lambda gradient: 2 * gradient)
    for _ in range(3):
        h = layer(x, w, rate)
        h[1] = w.T[0, 1:] * 3
        ((x[:, :3] * h)[rows] ** 2).sum().backward()
        with pijit.no_grad():
            w -= 0.01 * w.grad
        pijit.wait()
    return w, rate, layer


def test_tensors_and_their_gradients_stay_on_the_device(cupy):
    expected, expected_rate, _ = trained(np.asarray, backend="numpy")
    with cupy.cuda.Stream(non_blocking=True):
        w, rate, layer = trained(cupy.asarray, wait=True)
        assert_same((w.numpy(), w.grad.get()), (expected.numpy(), expected.grad), ulps=1000)
        assert_same(rate.grad, expected_rate.grad, ulps=1000)
        assert "device=cuda:0" in repr(w) and w[0, 0].item() == w.numpy()[0, 0]
        w.grad = np.ones((4, 3))
        assert type(w.grad) is cupy.ndarray and pijit.stats(layer).native_calls == 3
        with pytest.raises(IndexError):
            w[cupy.asarray([4])]


def test_a_broadcast_tensor_adds_up_its_gradient_after_a_write_to_its_base(cupy):
    leaf = pijit.Tensor(cupy.arange(3.0), requires_grad=True)
    rows = np.broadcast_to(base := leaf * 1, (4, 3))
    base[0] = 5.0
    rows.sum().backward()
    assert leaf.grad.tolist() == [0, 4, 4]


def test_a_write_to_a_tensor_leaves_the_views_that_backward_holds(cupy):
    for length in (4, 4000):
        leaf = pijit.Tensor(cupy.arange(float(length)), requires_grad=True)
        view = (base := leaf * 1)[1:3]
        base[0] = 5.0  # which makes the view anew, from its address
        loss = (view * view).sum()
        base[...] = 0.0
        loss.backward()
        assert leaf.grad[:4].tolist() == [0, 2, 4, 0]


def test_a_write_to_a_tensor_that_nothing_holds_is_in_place(cupy):
    base = pijit.Tensor(cupy.arange(4000.0), requires_grad=True) * 1
    view, address = base[1:3], base._data.data.ptr
    for _ in range(2):
        base[0] = (view * view).sum()
    assert base._data.data.ptr == address


def test_the_gradient_of_complex_numbers_at_repeated_indices(cupy):
    def gradient(place):
        z = pijit.Tensor(place(np.exp(1j * X[:3])), requires_grad=True)
        (z[place(np.array([0, 2, 0]))] * 1j).real.sum().backward()
        return z.grad

    assert_same(gradient(cupy.asarray).get(), gradient(np.asarray))


def test_a_training_step_waits_for_nothing(cupy, machine):
    w, loss = pijit.Tensor(cupy.asarray(np.ones(50_000)), True), pijit.jit(energy, wait=True)
    loss(w).backward()
    with pijit.no_grad():
        w -= 0.1 * w.grad
    assert machine.counts["launches"] and not machine.counts["waits"]
    assert_same(w.numpy(), np.full(50_000, 1 - 0.1 * np.sin(2)))


def test_a_gradient_across_a_break_is_right_or_refused(cupy):
    def across(x, scale):
        y = np.exp(x) * scale
        opaque(pijit.stop_gradient(y)[0])
        return (y[::2] ** 2).sum()

    def lost(x, out):
        opaque(1)
        out[0] = x.sum()
        return out.sum()

    found = pijit.grad(across, (0, 1), backend="numpy")(cupy.asarray(X), 0.5)
    assert_same((found[0].get(), found[1]), pijit.grad(across, (0, 1), backend="numpy")(X, 0.5))
    with pytest.raises(pijit.GradientError, match="plain CuPy array"):
        pijit.grad(lost, backend="numpy")(cupy.asarray(X), cupy.zeros((2,)))
    with pytest.raises(pijit.GradientError, match="cannot differentiate"):
        np.i0(pijit.Tensor(cupy.asarray(X), True)).sum().backward()


def test_other_transforms(cupy):
    x, staged = X[:4], pijit.jit(energy, backend="numpy")
    for transform in (
        pijit.hessian(energy, backend="numpy"),
        lambda x: pijit.vjp(staged, x)[1](2.0),
    ):
        assert_same(gpu.resident(transform)(x), transform(x))


@pytest.mark.parametrize("backend", ["numpy", None])
def test_the_profile_has_device_time_by_line(cupy, tmp_path, backend):
    gradient, x = pijit.grad(energy, wait=True, backend=backend), cupy.asarray(X)
    with pijit.profile() as profile:
        gradient(x)
    profile.save(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    totals = trace["otherData"]
    (line,) = (each for each in totals["lines"] if each["file"] == __file__)
    assert line["line"] == energy.__code__.co_firstlineno + 1 and line["backward_ms"] > 0
    by_line = sum(each["forward_ms"] + each["backward_ms"] for each in totals["lines"])
    assert by_line == pytest.approx(totals["phases"]["device"]["ms"], rel=0.01)
    assert {"name": "GPU 0"} in [event.get("args") for event in trace["traceEvents"]]


def test_dumps_have_the_cuda_and_its_driver(cupy):
    jitted = pijit.jit(energy, wait=True)
    jitted(cupy.asarray(X))
    text = pijit.dump(jitted, stages=["passes", "c"])
    assert "CUDA of forward" in text and "PJ_KERNEL(256)" in text and "run.launch(" in text
    (subject,) = json.loads(pijit.dump(jitted, "json"))["subjects"]
    code = subject["variants"][0]["programs"][0]["kernels"][0]["c"]
    assert code["language"] == "cuda" and code["origins"][0]["places"][0][0] == __file__


def test_the_debugger_finds_a_nan(cupy):
    u, jitted = cupy.asarray(X), pijit.jit(lambda x: np.log(x - 1), backend="numpy")
    with pijit.debug():
        pijit.jit(diffuse, backend="numpy")(u, 1)
        assert_same(jitted(cupy.asarray(X + 1)).get(), np.log(X + 1 - 1))
        with pytest.raises(FloatingPointError, match="log made a NaN"):
            jitted(u)
    diffuse(expected := X.copy(), 1)
    assert_same(u.get(), expected)
