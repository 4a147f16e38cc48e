"""The user's own arithmetic rounds as in NumPy and CPython, bit for bit.

`PIJIT_TEST_PROGRAMS` scales how many random programs run, and `PIJIT_TEST_SEED` is the first seed.
"""

import numpy as np
import pytest
from oracle import BACKENDS, assert_same, call_compiled, strictly
from random_arithmetic import generate
from seeds import FIRST, program_count

import pijit

COUNT = program_count(1)


def assert_bitwise(function, backend, *samples):
    jitted = strictly(pijit.jit, function, backend)
    with np.errstate(all="ignore"):
        for args in samples:
            actual = call_compiled(jitted, backend, *args)
            assert_same(actual, function(*args), ulps=0, signed_zeros=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 6 * COUNT))
def test_programs(seed, backend):
    function, source, samples = generate(seed)
    print(source)
    assert_bitwise(function, backend, *samples)


def test_a_sum_in_a_loop_keeps_its_order_where_threads_and_vectors_would_pay():
    def energy(x):
        total, cells = 0.0, np.zeros(2)
        for i in range(len(x)):
            for j in range(len(x)):
                total += np.sqrt(abs(x[i] / x[j])) / (1 + x[j] * x[j]) / 7
                cells[1] += x[i] * x[j]
        return total, cells

    assert_bitwise(energy, "c", [np.random.default_rng(0).normal(size=300)])


def test_a_running_extreme_keeps_the_first_of_two_zeros():
    def extremes(x):
        high, low, size = -1.0, 1.0, -0.0
        for each in x:
            high, low, size = max(high, each), min(low, each), max(size, abs(each))
        return float(high), float(low), float(size)

    zeros = np.where(np.arange(5000) == 0, 0.0, -0.0)
    assert_bitwise(extremes, "c", [zeros], [-zeros])


def test_pythons_sum_of_its_own_floats():
    def total(x):
        return sum([x, 0.1, 0.1, 0.1, 1e99, x, -1e99]), sum(x * n for n in range(10))

    assert_bitwise(total, "c", [0.1], [1e-3])


def test_pythons_sum_of_its_own_complex_numbers():
    def total(x, n):
        z, large = complex(x, -3 * x), 1e99 + 1e99j
        return (
            sum([z, large, z, -large]),
            sum([x, 1e99, x, -1e99, z, large, x, 1, True, np.float64(x), -large]),
            sum([large, z, -large, np.complex128(z), large, z, -large]),
            sum([z, complex(np.inf, 1e99), z, -1e99j]),
            sum((z * k for k in range(n)), 0.1j),
        )

    assert_bitwise(total, "c", [0.1, 30], [1e-3, 70])


def test_a_python_complex_takes_numpys_float64_for_a_float():
    def mixed(z, x):
        return z + x, z - x, z * x, z / x, z == x, x + z, z * x * np.ones(2, np.complex64)

    assert_bitwise(mixed, "c", [1 + 3j, np.float64(2)])


def test_a_quotient_of_large_python_ints_is_rounded_once():
    def quotient(n):
        return int(n[0]) / int(n[1])

    jitted, n = strictly(pijit.jit, quotient, "c"), np.array([2**53 + 1, 3])
    assert call_compiled(jitted, "c", np.array([1, 3])) == 1 / 3
    assert jitted(n) == quotient(n) != float(n[0]) / 3


def test_a_gradient_sees_the_branch_and_the_ties_of_the_forward_pass():
    def pair_sum(x, scale):
        y = x * scale
        d = y[:, None] - y[None, :]
        return np.sum(np.where(d != 0, 1 / np.where(d != 0, d * d, 1.0), 0.0))

    x = np.linspace(0.1, 7.0, 40)
    for function in (pair_sum, pijit.checkpoint(pair_sum)):
        slope = call_compiled(strictly(pijit.grad, function, "c", 1), "c", x, 1.1)
        assert slope == pytest.approx(-2 * pair_sum(x, 1.1) / 1.1)
