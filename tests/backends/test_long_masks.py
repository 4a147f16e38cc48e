"""A long mask's true places are found by a C routine, and need no check when they index."""

import numpy as np
from oracle import assert_same

import pijit


def picked(x, level):
    mask = x > level
    return np.flatnonzero(mask), x[mask], x[::2][mask[1::2]], x[mask][x[mask] > 0.9]


def row_sums(rows):
    totals = np.zeros(len(rows))
    for i in range(len(rows)):
        totals[i] = rows[i][rows[i] > 0.5][::2].sum()
    return totals


def test_every_density():
    jitted, x = pijit.jit(picked, wait=True), np.random.default_rng(0).random(1500)
    for level in (-1.0, 0.01, 0.5, 0.99, 2.0):
        assert_same(jitted(x, level), picked(x, level))
    assert pijit.stats(jitted).native_calls == 5
    assert "pj_true_places" in pijit.dump(jitted, stages=["c"])


def test_rows_on_threads():
    jitted, rows = pijit.jit(row_sums, wait=True), np.random.default_rng(0).random((200, 700))
    assert_same(jitted(rows), row_sums(rows), ulps=100)
    assert pijit.stats(jitted).native_calls == 1


def rewritten(x, y):
    own, mask = x * 2, x[:, :, 0] > 0.5
    own[x > 0.3] = np.sin(own[x > 0.3]) * y[x > 0.3]
    own[mask] += y[mask]
    y[x < 0.2] = own[x < 0.2]
    rows, columns = np.nonzero(mask)
    return np.sum(own**2) + np.sum(y[rows, columns] ** 2)


def test_assignment_under_masks_of_several_axes():
    x, y = np.random.default_rng(0).random((2, 30, 20, 3))
    jitted, mine, theirs = pijit.jit(rewritten, wait=True), y.copy("F"), y.copy()
    assert_same((jitted(x, mine), mine), (rewritten(x, theirs), theirs), ulps=100)
    assert pijit.stats(jitted).native_calls == 1
    assert "out of bounds" not in pijit.dump(jitted, stages=["graph"])
    pijit.check_grads(lambda y: rewritten(x, y.copy()), y)
