"""Loops that outlast the compiler, their memory, or the user's patience."""

import os
import sys
import warnings

import numpy as np
import pytest
from oracle import slope_along
from processes import python

import pijit


def test_a_long_first_call_moves_to_native_code_and_writes_once():
    def count(cells, steps):
        for step in range(steps):
            cells[step % 3] += 1

    jitted, cells = pijit.jit(count), np.zeros(3)
    jitted(cells, 300_000_000)  # hours on the NumPy back end
    assert cells.tolist() == [1e8] * 3 and pijit.stats(jitted).native_calls == 1


@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.maximum, np.minimum])
def test_ufunc_at_applies_repeated_indices_in_turn(ufunc):
    def scatter(values, index):
        out = np.full(4, 0.5)
        ufunc.at(out, index, values)
        return out @ np.arange(1.0, 5.0)

    rng = np.random.default_rng(0)
    values, index, direction = rng.uniform(0.2, 2, 9), rng.integers(-4, 4, 9), rng.normal(size=9)
    value, gradient = pijit.value_and_grad(scatter, wait=True, fullgraph=True)(values, index)
    slope = slope_along(scatter, [values, index], 0, direction)
    assert value == pytest.approx(scatter(values, index))
    assert gradient @ direction == pytest.approx(slope, rel=1e-6)


TAPE_TOO_LARGE = """
import resource, numpy as np, pijit

def relax(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x.sum()

gradient, x = pijit.grad(relax, wait=True), np.ones(5_000_000)
gradient(x, 5), gradient(x, 6)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, -1))
try:
    gradient(x, 900)
except MemoryError:
    print("refused", np.allclose(gradient(x, 1), np.cos(x)), pijit.stats(gradient).native_calls)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory as Linux does")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="a sanitizer needs the address space")
def test_a_tape_that_does_not_fit_raises_and_the_next_call_works():
    output = python("-c", TAPE_TOO_LARGE).stdout
    assert output == "refused True 3\n"


def test_a_list_of_python_ints_must_fit_the_dtype_it_is_cast_to():
    def count(length):
        numbers = []
        for number in range(length):
            numbers.append(number)
        return np.array(numbers, np.int8)

    jitted = pijit.jit(count, wait=True, fullgraph=True)
    assert jitted(128).tolist() == list(range(128)) and pijit.stats(jitted).native_calls == 1
    with pytest.raises(OverflowError):
        jitted(130)


def test_a_native_loop_warns_of_a_new_nan_but_not_of_comparing_one():
    def total_of_roots(x):
        total = np.float64(0)
        for each in x:
            if each < 5:
                total += np.sqrt(each)
        return total

    jitted = pijit.jit(total_of_roots, wait=True, fullgraph=True)
    with warnings.catch_warnings(action="error"):
        assert jitted(np.array([np.nan, 1, 1, 1, 1, 1])) == 5
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert np.isnan(jitted(np.full(6, -1.0)))
    assert pijit.stats(jitted).native_calls == 2
