"""Random programs that threads run on their own parts of shared arrays, from the first call on.

`PIJIT_TEST_PROGRAMS` scales how many run, and `PIJIT_TEST_SEED` is the first seed.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same
from seeds import FIRST, program_count

import pijit

COUNT = program_count(1)
THREADS, SIZE = 3, 60
# Thread `me` owns its row, its entries, and the cells where `owner` is `me`.
STEPS = [
    "rows[me, i] += x",
    "rows[me, i:] = 0.5 * rows[me, i:] + x",
    "rows[me][picks[i]] -= x",
    "np.add.at(rows[me], picks[:3], x)",
    "rows[me, rows[me] > 2] = x",
    "if owner[i] == me: cells[i] += x",
    "if owner[i] == me and x > 0.5: cells[i] = cells[i] * 0.5 + 1",
    "if owner[picks[i]] == me: counts[picks[i]] += 1",
    "cells[(owner == me) & (picks == i)] = x",
    "for j in range(3 * (owner[i] == me)): counts[i] += j",
    "items[me] = items[me] + x",
    "table[me] = table[me] * 0.5 + x",
    "draws[me, i] = rng.random()",
    "adder[me, picks[i]] = x",
]


class Adder:
    """Its second write comes after a check that CPython cannot go on from."""

    def __init__(self, rows):
        self.rows = rows

    def __setitem__(self, key, value):
        self.rows[key[0], 0] += value
        self.rows[key] += value


def generate(seed):
    steps = random.Random(seed).sample(STEPS, 4)
    head = "def program(me, x, rows, cells, counts, items, table, draws, owner, picks, rng):"
    lines = ["adder = Adder(rows)", "for _ in range(4):", "  for i in range(len(cells)):"]
    lines += [f"    {step}" for step in ["x = 3.9 * x * (1 - x)", *steps]]
    exec(source := "\n  ".join([head, *lines]), scope := {"np": np, "Adder": Adder})
    return scope["program"], source


def shared_state():
    arrays = np.zeros((THREADS, SIZE)), np.zeros(SIZE), np.zeros(SIZE, int)
    return *arrays, [0.0] * THREADS, dict.fromkeys(range(THREADS), 0.0)


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 4 * COUNT))
@pytest.mark.usefixtures("numpy_first")
def test_no_thread_loses_a_write_or_repeats_a_draw(seed):
    function, source = generate(seed)
    print(source)
    numbers, jitted = np.random.default_rng(seed), pijit.jit(function)
    fixed = numbers.integers(0, THREADS, SIZE), numbers.integers(0, SIZE, SIZE), numbers
    state, drawn = shared_state(), []

    def work(me):
        """Goes on until some calls have been native, and returns how many it has made."""
        draws, calls, native = np.zeros((THREADS, SIZE)), 0, 0
        while native < 30 and calls < 1000:
            jitted(me, 0.3, *state, draws, *fixed)
            drawn.append(draws[me].copy())
            calls, native = calls + 1, pijit.stats(jitted).native_calls
            if calls % 10 == 0:
                pijit.wait()
        return calls

    with ThreadPoolExecutor(THREADS) as pool:
        made = list(pool.map(work, range(THREADS)))
    expected = shared_state()
    for me, calls in enumerate(made):
        for _ in range(calls):
            function(me, 0.3, *expected, np.zeros((THREADS, SIZE)), *fixed)
    assert_same(state[:3], expected[:3], ulps=0)
    assert state[3:] == expected[3:] and pijit.stats(jitted).native_calls >= 30
    assert np.unique(drawn).size in (1, np.size(drawn))
