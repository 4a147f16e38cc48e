"""A long mask's true places are found by a C routine, also within a loop that threads share."""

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
