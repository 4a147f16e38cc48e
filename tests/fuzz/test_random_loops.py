"""Random programs with loops and branches, against CPython and finite differences.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import copy
import os

import numpy as np
import pytest
from oracle import BACKENDS, assert_same, slope_along
from random_loops import FLOATS, generate

import pijit

FIRST = int(os.environ.get("PIJIT_TEST_SEED", "0"))
COUNT = int(os.environ.get("PIJIT_TEST_PROGRAMS", "1"))
ARGNUMS = tuple(range(FLOATS))


def outcome(function, sample):
    """The results or the type of the error, the arguments afterwards, and who shares memory."""
    args = copy.deepcopy(sample)
    try:
        results = function(*args)
    except (ArithmeticError, AssertionError, LookupError) as error:
        return type(error), args, []
    results = results if isinstance(results, tuple) else (results,)
    arrays = [each for each in (*results, *args) if isinstance(each, np.ndarray)]
    return results, args, [(a is b, np.shares_memory(a, b)) for a in arrays for b in arrays]


def check_values(program, backend):
    function = program.function()
    jitted = pijit.jit(function, wait=True, backend=backend)
    # All the calls come first: a later one must not disturb the results of an earlier one.
    outcomes = [outcome(jitted, sample) for sample in program.samples]
    for (results, args, sharing), sample in zip(outcomes, program.samples, strict=True):
        expected, expected_args, expected_sharing = outcome(function, sample)
        if isinstance(expected, type) or isinstance(results, type):
            assert results is expected, f"{results} is not {expected}"
        else:
            assert_same(results, expected, ulps=10**6, scale=1)
        assert_same(args, expected_args, ulps=10**6, scale=1)
        assert sharing == expected_sharing, "other arrays share memory"
    return jitted


def assert_slopes(function, sample, gradients):
    """As finite differences say, but for directions in which they disagree with each other."""
    numbers, judged = np.random.default_rng(0), 0
    for position, gradient in enumerate(gradients):
        assert np.shape(gradient) == np.shape(sample[position])
        direction = numbers.uniform(-1, 1, np.shape(gradient))
        coarse, fine = (slope_along(function, sample, position, direction, h) for h in (3e-6, 1e-6))
        allowed = 1e-5 * (1 + abs(fine))
        if abs(coarse - fine) < allowed / 10:
            slope, judged = np.sum(gradient * direction), judged + 1
            assert abs(slope - fine) < allowed, f"argument {position}: {slope} is not {fine}"
    return judged


def check_grad(program, backend):
    function, judged = program.function(), 0
    jitted = pijit.value_and_grad(function, ARGNUMS, wait=True, backend=backend)
    for sample in program.samples[:3]:
        value, gradients = jitted(*sample)
        assert value == pytest.approx(function(*sample), rel=1e-9, abs=1e-9)
        judged += assert_slopes(function, sample, gradients)
    assert judged
    return jitted


def check_second_order(program, backend):
    first, judged = pijit.grad(program.function(), (0, 2), backend="numpy"), 0

    def steepness(*args):
        by_x, by_m = first(*args)
        return np.sum(by_x * args[1]) + np.sum(by_m * np.cos(args[2]))

    jitted = pijit.grad(steepness, ARGNUMS, wait=True, backend=backend)
    for sample in program.samples[:2]:
        judged += assert_slopes(steepness, sample, jitted(*sample))
    assert judged
    return jitted


def check_backward(program, backend):
    function, judged = program.function(), 0
    jitted = pijit.jit(function, wait=True, backend=backend)
    for sample in program.samples[:3]:
        tensors = [pijit.Tensor(array.copy(), requires_grad=True) for array in sample[:3]]
        jitted(*tensors, *sample[3:]).backward()
        gradients = [np.zeros(x.shape) if x.grad is None else x.grad for x in tensors]
        judged += assert_slopes(function, sample, gradients)
        pijit.wait()  # later calls use the split forward and backward pair
    assert judged
    return jitted


# How many programs each check runs on each back end, in units of `COUNT`.
SHARES = {
    check_values: {"numpy": 20, "c": 2},
    check_grad: {"numpy": 4, "c": 1},
    check_second_order: {"numpy": 1, "c": 0.25},
    check_backward: {"numpy": 2, "c": 0.25},
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("check", SHARES)
def test_programs(check, backend):
    count, whole = max(1, int(COUNT * SHARES[check][backend])), 0
    for seed in range(FIRST, FIRST + count):
        program = generate(seed, differentiable=check is not check_values)
        try:
            stats = pijit.stats(check(program, backend))
        except Exception as error:
            if isinstance(error, pijit.GradientError) and "was not captured" in str(error):
                continue  # a refusal after a graph break, which counts against `whole`
            error.add_note(f"seed {seed}:\n{program.source}")
            raise
        is_native = stats.native_calls > stats.calls / 2
        whole += bool(stats.graphs) and not stats.breaks and is_native == (backend == "c")
    assert whole > count / 2, f"only {whole} of {count} programs were captured whole"
