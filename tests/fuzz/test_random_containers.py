"""Random programs on containers and objects that share one another, against CPython.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import copy

import numpy as np
import pytest
from object_graphs import assert_alike, outcome
from oracle import BACKENDS, differences
from random_containers import arguments, random_program
from seeds import FIRST, program_count

import pijit

pytestmark = pytest.mark.parametrize("seed", range(FIRST, FIRST + program_count(1)))


def program_for(seed, is_smooth=False):
    function, source = random_program(seed, is_smooth)
    print(source)
    return function


@pytest.mark.parametrize("backend", BACKENDS)
def test_results_and_outside_objects(seed, backend, unoptimised, eager_collector):
    function, args = program_for(seed), arguments(seed)
    jitted = pijit.jit(function, wait=True, fullgraph=True, backend=backend)
    assert_alike(outcome(jitted, args), outcome(function, args))
    assert pijit.stats(jitted).graphs == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_gradients(seed, backend, unoptimised):
    function, (x, *others) = program_for(seed + 100, is_smooth=True), arguments(seed)
    gradient = pijit.grad(function, wait=True, fullgraph=True, backend=backend)
    expected = differences(lambda x: function(x, *copy.deepcopy(others)), x)
    np.testing.assert_allclose(gradient(x, *copy.deepcopy(others)), expected, 1e-5, 1e-5)


def test_second_derivatives(seed):
    function, (x, *others) = program_for(seed + 200, is_smooth=True), arguments(seed)
    gradient = pijit.grad(function, wait=True, backend="numpy")

    def slope(x, *others):
        return np.sum(gradient(x, *others) * np.arange(len(x)))

    found = pijit.grad(slope, wait=True, fullgraph=True, backend="numpy")(x, *copy.deepcopy(others))
    expected = differences(lambda x: slope(x, *copy.deepcopy(others)), x)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
