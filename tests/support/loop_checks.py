"""Judging the programs of `random_loops`, by CPython and by finite differences."""

import copy

import numpy as np
import pytest
from oracle import assert_same, slope_along
from random_loops import FLOATS

import pijit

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
