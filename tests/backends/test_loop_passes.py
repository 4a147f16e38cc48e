"""Each pass for speed applies where it should, and leaves the results as they were."""

import subprocess

import numpy as np
import pytest
from oracle import assert_close, assert_same, call_compiled, captured, strictly
from processes import started
from scheduled import kernel_of, scratch_sizes, tasks, vector_loops

import pijit
from pijit.executor.nests.ir import Check, Choice, Product, Repeat, Swap, statements

RANDOM = np.random.default_rng(0)


def found(kind, body):
    return [each for each in statements(body) if isinstance(each, kind)]


def with_gradient(function):
    return pijit.value_and_grad(function, backend="numpy", fullgraph=True)


def test_a_chain_over_many_rows_goes_tile_by_tile():
    def loss(w, x):
        return np.sum(np.tanh((x * x) @ w) ** 2)

    kernel = kernel_of(with_gradient(loss), np.ones((16, 16)), np.ones((100_000, 16)))
    assert [product.adds for product in found(Product, tasks(kernel))] == [False, True]
    assert max(scratch_sizes(kernel)) < 20_000


def diffuse(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 2:])
    return np.sum(u * u)


def test_a_stencil_in_place_swaps_buffers_and_its_adjoint_gathers():
    assert len(found(Swap, kernel_of(captured(diffuse), np.ones((50, 50)), 30).body)) == 1
    _, backward = found(Repeat, kernel_of(with_gradient(diffuse), np.ones((50, 50)), 30).body)
    assert len(vector_loops(backward.bodies[0])) == 2


def conduct(k):
    u = np.linspace(1, 0, len(k) + 1) ** 4
    for _ in range(30):
        u[1:-1] += 0.2 * np.diff(k * np.diff(u))
    return np.sum(u * u)


def conduct_and_look(k):
    u, seen = np.linspace(1, 0, len(k) + 1) ** 4, 0.0
    for step in range(30):
        old = u[1:-1].copy()
        u[step] += k[step] * u[step + 1]
        u[1:-1] *= 0.9
        seen += np.sum(np.diff(u, 2) ** 2) + np.sum(u[2:] * u[:-2])
        u[1:-1] = old + 0.2 * np.diff(k * np.diff(u))
    return seen


def test_the_adjoint_of_differences_gathers_and_clears_nothing():
    _, backward = found(Repeat, kernel_of(with_gradient(conduct), np.ones(100)).body)
    assert len(vector_loops(backward.bodies[0])) == 3


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("function", [conduct, conduct_and_look])
def test_gathered_adjoints_keep_their_values(function):
    k, native = RANDOM.random(100), strictly(pijit.value_and_grad, function, "c")
    assert_close(call_compiled(native, "c", k), with_gradient(function)(k))


def test_a_sum_of_a_few_long_rows_is_one_sweep_that_rounds_as_numpys():
    def total(x):
        return np.sum(x * x, axis=0)

    x = RANDOM.normal(size=(7, 5000))
    assert len(vector_loops(kernel_of(captured(total), x).body)) == 1
    assert np.array_equal(call_compiled(strictly(pijit.jit, total, "c"), "c", x), total(x))


def test_a_loops_thin_products_become_large_ones():
    def recur(w, xs):
        h = np.zeros(40)
        for x in xs:
            h = np.tanh(w @ x + h)
        return h.sum()

    kernel = kernel_of(with_gradient(recur), np.ones((40, 20)), np.ones((100, 20)))
    assert len(found(Product, kernel.body)) == 2
    assert not found(Product, found(Repeat, kernel.body))


def test_a_table_is_swept_along_diagonals_with_no_check_or_branch():
    def warp(x, y):
        table = np.zeros((len(x) + 1, len(y) + 1))
        for i in range(len(x)):
            for j in range(len(y)):
                low = min(table[i, j], table[i, j + 1], table[i + 1, j])
                table[i + 1, j + 1] = np.log(np.exp(low) + np.exp(x[i] - y[j]) + np.tanh(low))
        return table

    kernel = kernel_of(captured(warp), np.ones(99), np.ones(80))
    assert vector_loops(found(Repeat, kernel.body)) and not found(Check | Choice, kernel.body)


def test_what_a_recurrence_does_not_wait_for_runs_as_vectors():
    def likelihood(returns):
        variance, total = 1.0, 0.0
        for r in returns:
            total += np.log(variance) + np.exp(-variance) / variance
            variance = 0.1 + 0.9 * variance + np.tanh(r) ** 2
        return total

    assert len(vector_loops(kernel_of(captured(likelihood), np.ones(1000)).body)) == 2


def test_butterflies_of_a_run_time_width_need_no_copy():
    def hadamard(x):
        half = 1
        while half < x.size:
            pairs = x.reshape(-1, 2, half)
            pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
            half *= 2

    assert set(scratch_sizes(kernel_of(captured(hadamard), np.ones(1 << 16)))) == {1}


@pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")
def test_a_quotient_by_a_fixed_divisor_is_numpys_to_the_bit():
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 3.0, 49.0, 0.1, np.nextafter(2, 0)]
    divisors = np.array([*special, 5e-324, -1e-310, 1.7e308, *RANDOM.lognormal(0, 9, 300)])
    x = np.array([*special, *np.arange(500), *RANDOM.normal(size=3000), *divisors[13:]])

    def quotients(x, divisors):
        return x / divisors[:, None]

    actual = call_compiled(strictly(pijit.jit, quotients, "c"), "c", x, divisors)
    assert_same(actual, quotients(x, divisors), ulps=0, signed_zeros=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thin_products_of_every_shape_and_layout(dtype):
    def products(a, b):
        return a @ b, a.T.copy().T @ b, a @ b.T.copy().T, a[:, 1:] @ b[1:]

    jitted = strictly(pijit.jit, products, "c")
    for rows, depth, columns in [(12, 5, 3), (13, 2, 9), (50, 700, 16), (31, 9, 17), (777, 30, 32)]:
        a, b = (RANDOM.normal(size=s).astype(dtype) for s in [(rows, depth), (depth, columns)])
        assert_same(call_compiled(jitted, "c", a, b), products(a, b), scale=depth)


ENDLESS_ROWS = """
import numpy as np, pijit

def orbits(x, steps):
    out = np.zeros(len(x))
    for i in range(len(x)):
        z, step = x[i], 0
        while step < steps and z < 9:
            z, step = 3.9 * z * (1 - z), step + 1
        out[i] = z
    return out

jitted, x = pijit.jit(orbits, wait=True), np.linspace(0.1, 0.9, 100_000)
jitted(x, 2), jitted(x, 3)
try:
    print(flush=True)
    jitted(x, 10**15)
except KeyboardInterrupt:
    print(np.allclose(jitted(x, 1), 3.9 * x * (1 - x)), pijit.stats(jitted).native_calls)
"""


# It comes when the input ends, and so also if the tests' process is killed.
CTRL_C_ON_REQUEST = """
import _thread, os, signal, numpy
signal.signal(2, signal.default_int_handler)
_thread.start_new_thread(lambda: (os.read(0, 1), signal.raise_signal(2)), ())
"""


@pytest.mark.usefixtures("cached_runtime")
def test_ctrl_c_stops_a_users_loop_in_all_threads(monkeypatch):
    scope = {}
    exec(ENDLESS_ROWS.split("jitted")[0], scope)
    assert tasks(kernel_of(captured(scope["orbits"]), np.full(5000, 9.0), 500))
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")
    with started(CTRL_C_ON_REQUEST + ENDLESS_ROWS) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        assert process.communicate(timeout=60)[0].split() == [b"True", b"3"]
