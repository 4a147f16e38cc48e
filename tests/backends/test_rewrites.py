"""Programs that a pass for speed could easily get wrong."""

import numpy as np
import pytest
from oracle import assert_same, call_compiled, captured, strictly
from scheduled import kernel_of, tasks

import pijit


def compiled(function, *args):
    return call_compiled(strictly(pijit.jit, function, "c"), "c", *args)


def test_a_loop_that_calls_grad_empties_the_tape_in_each_trip():
    def loss(w):
        h = w
        for _ in range(30):
            h = np.sin(h) * w + np.exp(-h * h)
        return h.sum()

    slope = pijit.grad(loss, backend="numpy")

    def train(w):
        for _ in range(20):
            w = w - 0.05 * slope(w)
        return w

    start = np.linspace(-0.5, 0.5, 6)
    assert_same(compiled(train, start), train(start), ulps=1000, scale=1)


def test_trips_that_meet_at_a_product_of_indices_stay_in_one_thread():
    def last_factors(x):
        last = np.zeros(6000)
        for i in range(100):
            for j in range(1, 60):
                last[i * j] = np.sin(x[i]) + np.cos(x[j])
        return last

    assert not tasks(kernel_of(captured(last_factors), np.ones(100)))


def test_an_index_that_comes_from_floats_is_checked_before_its_use():
    def look_up(x, table):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = table[np.where(x[i] > 0, 1, 10**15)]
        return out

    jitted, x, table = strictly(pijit.jit, look_up, "c"), np.ones(50), np.arange(5.0)
    assert_same(call_compiled(jitted, "c", x, table), x)
    with pytest.raises(IndexError):
        jitted(-x, table)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_division_that_a_branch_avoids_does_not_warn():
    def ratios(x, divisors):
        total, running = x[0], x[0]
        for i in range(len(x)):
            if divisors[i] != 0:
                total += x[i] / divisors[i]
            running = running + 1 if divisors[i] == 0 else running / divisors[i]
        return total, running

    def sum_of_ratios(x, divisors):
        total = 0.0
        for i in range(len(x)):
            if divisors[i] != 0:
                total += x[i] / divisors[i]
        return total

    args = np.arange(1.0, 51), np.arange(50.0)
    for function in (ratios, sum_of_ratios):
        assert_same(compiled(function, *args), function(*args))


def test_the_range_of_an_integer_rounds_with_it_into_a_float():
    def is_below(x):
        return np.float64(np.maximum(x[0], 0)) < 2.0**63

    assert not compiled(is_below, np.array([2**63 - 1]))
