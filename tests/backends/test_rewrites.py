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


def test_a_complex_divisor_with_one_part_does_not_warn(recwarn):
    def twiddled(x):
        y, (rows, columns) = x.copy(), np.mgrid[0:4, 0 : len(x)]
        for stage in range(7):
            done, left = 4**stage, 4 ** (6 - stage)
            factors = np.exp(-2j * np.pi * rows[:, :done] * columns[:, :done] / 4 ** (stage + 1))
            y *= np.repeat(factors.reshape(4, done, 1), left, axis=2).reshape(-1)
        return y

    x = np.ones(4**7, complex)
    assert_same(compiled(twiddled, x), twiddled(x), scale=10)
    assert not recwarn


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_complex_quotients_of_special_parts():
    def divide(a, b):
        return a[:, None] / b

    parts = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in parts for y in parts])
    assert_same(compiled(divide, z, z).view(float), divide(z, z).view(float), signed_zeros=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.complex128, bool])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_sum_under_a_mask_leaves_out_the_rest(dtype):
    def sums(x, mask):
        return x[mask].sum(), x[0][mask[0]].sum(), x[mask[:, 0]].sum(axis=0), x[mask].mean()

    x = np.arange(120).reshape(10, 12).astype(dtype)
    mask = np.arange(120).reshape(10, 12) % 7 < 3
    if x.dtype.kind in "fc":
        x[1, :2] = np.nan, np.inf
    assert_same(compiled(sums, x, mask), sums(x, mask))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_products_as_real_ones(dtype):
    def products(a, b):
        return a @ b, a.real @ b, np.stack([a, 2 * a]) @ b.conj(), a @ b[:, 0]

    parts = np.random.default_rng(0).integers(-9, 9, (2, 33, 14))
    z = (parts[0] + 1j * parts[1]).astype(dtype)
    assert_same(compiled(products, z[:13], z[13:].T), products(z[:13], z[13:].T), ulps=0)


def test_the_range_of_an_integer_rounds_with_it_into_a_float():
    def is_below(x):
        return np.float64(np.maximum(x[0], 0)) < 2.0**63

    assert not compiled(is_below, np.array([2**63 - 1]))
