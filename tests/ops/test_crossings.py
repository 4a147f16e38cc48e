"""Writes in which NumPy reads what it has just written, or rounds after each element."""

import itertools

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly

import pijit

CROSSING = """
    a[::2] = a[:8]
    a[1:9] = a[::2]
    a[8:0:-1] = a[14::-2][None]
    np.copyto(a[::2], a[:8])
    m[:, 3] = m[1]
    m[::-1, 0] = m[2, ::-1]
    m.T[3] = m[1]
    a[odd] = a[:8]
    m[odd.reshape(4, 4)] = a[::-2]
""".strip().splitlines()
ONLY_ON_ARRAYS = """
    m[:2] = m[1], m[0]
    a[:2] = [a[1, ...], a[0, ...]]
    np.concatenate([a[6:], a[:6]], out=a)
    np.stack([m[3], m[0], m[1], m[2]], out=m)
    np.ptp(m, 0, out=m[0])
    odd[odd[::-1] | odd] = False; odd[1:4] = True; odd[odd[::-1]] = True; a[odd] = 0
    odd[:] = True; odd[odd[::-1]] = False; a[odd] = 0
""".strip().splitlines()
HARMLESS = """
    a[:8] = a[::2]; a[1:] = a[:-1]; a[::2] = a[1::2]; a[:8] = a[::-2]; a[:] = a[3:4]
    a[::2] += a[:8]
    m[0] = m[1]; m[:, 0] = m[:, -1]; m[2] = m[:, 2]; m[1, 2:] = m[2:, 1]; m[:, 3:] = m[1][:, None]
    m[0] = np.diag(m); m[[0, 1]] = m[1], m[0]; m[0] = [m[1, 0], 1, 2, 3]; odd[odd] = False
"""


def function_of(statements):
    lines = [line.strip() for line in statements.strip().splitlines()]
    body = ["a = x * 1", "m, odd = a.reshape(4, 4), np.arange(16) % 2 == 1", *lines, "return a"]
    exec("\n    ".join(["def case(x):", *body]), scope := {"np": np})
    return scope["case"]


X = np.random.default_rng(0).random(16)


@pytest.mark.parametrize("case", CROSSING + ONLY_ON_ARRAYS)
def test_a_source_that_crosses_its_target(case):
    function = function_of(case)
    assert_same(pijit.jit(function, wait=True, backend="numpy")(X), function(X), ulps=0)


@pytest.mark.parametrize("case", CROSSING)
def test_its_gradient(case):
    def objective(x, function=function_of(case)):  # noqa: B008
        return scalar_of(function(x))

    assert_gradients(objective, [X], [pijit.grad(objective, wait=True, backend="numpy")(X)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_harmless_overlaps_stay_in_the_graph(backend):
    function = function_of(HARMLESS)
    assert_same(call_compiled(strictly(pijit.jit, function, backend), backend, X), function(X))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_row_and_column_in_each_direction(backend, order):
    """The graph is left exactly where reading the source first would give something else."""

    def assign(m, i, j, up, down):
        m[::up, j] = m[i, ::down]

    jitted = pijit.jit(assign, wait=True, backend=backend)
    for flip, *numbers in itertools.product((1, -1), range(3), range(3), (1, -1), (1, -1)):
        found, expected, read_first = (
            np.array(X[:9].reshape(3, 3), order=order)[::flip] for _ in range(3)
        )
        i, j, up, down = map(np.int64, numbers)
        before = pijit.stats(jitted).native_calls
        jitted(found, i, j, up, down)
        assign(expected, i, j, up, down)
        read_first[::up, j] = read_first[i, ::down].copy()
        assert_same(found, expected, ulps=0)
        if backend == "c":
            is_native = pijit.stats(jitted).native_calls > before
            assert is_native == np.array_equal(expected, read_first)


def test_arguments_that_cross():
    def assign(target, source):
        target[:] = source

    jitted = pijit.jit(assign, wait=True, backend="numpy")
    for keys in itertools.permutations([slice(0, 8), slice(1, 9), slice(0, 16, 2)], 2):
        found, expected = X.copy(), X.copy()
        jitted(*(found[key] for key in keys))
        assign(*(expected[key] for key in keys))
        assert_same(found, expected, ulps=0)


JUST_OVER_HALF = 2.0**-24 + 2.0**-50  # of the gap above 1 in float32, to which it rounds as a half


def scattered(values, picks):
    single, grid, small = np.ones(3, np.float32), np.ones((3, 3), np.float32), np.ones(3, np.int8)
    np.add.at(single, picks, values)
    np.subtract.at(grid, (picks, picks), -JUST_OVER_HALF)
    np.add.at(grid, (slice(1, None), picks), values)
    np.multiply.at(grid, picks[:2], 1 + values[0])
    np.add.at(grid, picks, 0.5)
    np.add.at(small, picks, values - 0.5)
    np.maximum.at(small, picks, picks * 150)
    np.add.at(small, picks, 300)
    return single, grid, small


@pytest.mark.parametrize("backend", BACKENDS)
def test_at_computes_in_the_wider_dtype(backend):
    args = np.full(4, JUST_OVER_HALF), np.array([0, 2, 0, -1])
    found = call_compiled(strictly(pijit.jit, scattered, backend), backend, *args)
    assert_same(found, scattered(*args), ulps=0)
    assert found[0][0] > 1


def test_at_computes_in_the_wider_dtype_on_tensors():
    total = pijit.Tensor(np.ones(2, np.float32))
    values = pijit.Tensor(np.full(2, JUST_OVER_HALF), requires_grad=True)
    np.add.at(total, [0, 0], values)
    np.add.at(expected := np.ones(2, np.float32), [0, 0], values.numpy())
    assert_same(total.numpy(), expected, ulps=0)
    total.sum().backward()
    assert_same(values.grad, np.ones(2))
