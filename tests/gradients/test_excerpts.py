"""Steps between breaks that touch a few rows of a large array."""

import json
import tracemalloc

import numpy as np
import pytest
from oracle import BACKENDS, assert_close, assert_same, slope_along

import pijit

X, DIRECTION = np.random.default_rng(0).uniform(0.5, 1, (2, 40_000))
CELLS = np.array([7, -3, 39_000, 8, 7, 20_000])


def cascade(x, after_step):
    level = x.copy()
    for stage in range(6):
        for k in range(3 * stage + 9, 3 * stage, -1):
            level[k] += 0.1 * level[k - 1] * x[-k]
        level[-5 - stage :: 2] *= level[stage]
        after_step()
    return level @ level


def scattered(x, after_step):
    grid = x.reshape(-1, 2) * 1
    for cell in CELLS // 2:
        grid[cell] = grid[cell, ::-1] * grid[cell - 1] + X[cell]
        after_step()
    return np.sum(grid * grid)


def plain_target(x, after_step):
    level = np.zeros(len(x))
    level[:] = x
    for stage in range(6):
        level[stage : 2 * stage] *= level[stage + 500]
        after_step()
    return level @ level


def opaque():
    json.dumps({})


@pytest.mark.parametrize(
    ("function", "backend"),
    [*((cascade, backend) for backend in BACKENDS), (scattered, "numpy"), (plain_target, "numpy")],
)
def test_a_step_copies_no_whole_array(function, backend):
    peaks = []

    def note_peak():
        now, peak = tracemalloc.get_traced_memory()
        peaks.append(peak - now)
        tracemalloc.reset_peak()

    both = pijit.value_and_grad(function, wait=True, backend=backend)
    both(X, note_peak)
    both(X, note_peak)
    tracemalloc.start()
    try:
        value, gradient = both(X, note_peak)
    finally:
        tracemalloc.stop()
    assert_same(value, function(X, opaque), ulps=1000)
    assert_close(gradient @ DIRECTION, slope_along(function, [X, opaque], 0, DIRECTION))
    assert max(peaks[-4:]) < X.nbytes / 4


def test_second_derivatives():
    gradient = pijit.grad(lambda x: cascade(x, opaque), backend="numpy")
    found = pijit.grad(lambda x: gradient(x) @ DIRECTION, backend="numpy")(X)
    step = 1e-5 * DIRECTION
    assert_close(found, (gradient(X + step) - gradient(X - step)) / 2e-5)


def test_a_bad_index_raises_after_the_earlier_writes():
    def shift(level, cell):
        level[0] *= 2
        level[cell] += level[1]

    jitted, level = pijit.jit(shift, backend="numpy"), pijit.Tensor(X, requires_grad=True) * 1
    jitted(level, CELLS[0])
    with pytest.raises(IndexError):
        jitted(level, np.int64(len(X)))
    assert_same(level.numpy()[[0, 7]], np.array([4 * X[0], X[7] + X[1]]))
