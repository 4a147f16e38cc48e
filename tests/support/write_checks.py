"""Judging a seed's programs of `random_writes`, by NumPy and by finite differences."""

import itertools

import numpy as np
import pytest
from oracle import assert_gradients, assert_same, call_compiled, scalar_of, strictly
from random_programs import FLOATS, LARGEST_VALUE, PARAMETERS, assert_rounded_alike
from random_writes import generate

import pijit

# The breaks of docs/limits.md that these programs can meet.
BREAKS = ("a step that can fail follows a write", "a write may or may not reach a reshaped array")
ATTEMPTS = 12


def check_first_captured(check, seed, backend, **options):
    """Check the seed's programs in turn, until one is captured for all of its samples."""
    for attempt in range(ATTEMPTS):
        program = generate(seed * ATTEMPTS + attempt, large=seed % 3 == 0, **options)
        print(program.source, *program.samples, sep="\n")
        try:
            check(program, "numpy")
        except pijit.GraphBreakError as error:
            if not any(reason in str(error) for reason in BREAKS):
                raise
        else:
            if backend != "numpy":
                check(program, backend)
            return
    pytest.fail("no program was captured")


def owners(args):
    """With the gaps between the elements of a strided array."""
    return [array if array.base is None else array.base for array in args]


def sharing(results, args):
    arrays = [x for x in (*results, *args) if isinstance(x, np.ndarray)]
    return [np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2)]


def check_values(seed, backend):
    def check(program, backend):
        function, plain = program.function(), program.function()
        jitted, calls = strictly(pijit.jit, function, backend), []
        tables = function.__globals__["table"], plain.__globals__["table"]
        for sample in program.samples:
            args, plain_args = sample.arguments(), sample.arguments()
            results = call_compiled(jitted, backend, *args)
            calls.append((results, args, plain(*plain_args), plain_args))
        # All the calls come first: a later one must not disturb the results of an earlier one.
        for results, args, expected, plain_args in calls:
            assert_same(
                (results, owners(args), tables[0]),
                (expected, owners(plain_args), tables[1]),
                ulps=1000,
                scale=LARGEST_VALUE,
            )
            if "reshape" not in program.source and "ravel" not in program.source:
                assert sharing(results, args) == sharing(expected, plain_args)

    check_first_captured(check, seed, backend)


def check_grad(seed, backend):
    def check(program, backend):
        function = program.function()

        def objective(*args):
            return scalar_of(*function(*args), *(x.copy() for x in args[:FLOATS]))

        compiled = strictly(pijit.value_and_grad, objective, backend, tuple(range(FLOATS)))
        for sample in program.samples:
            args, plain_args = sample.arguments(), sample.arguments()
            value, gradients = call_compiled(compiled, backend, *args)
            assert value == pytest.approx(objective(*plain_args), rel=1e-9, abs=1e-9)
            assert_rounded_alike(args, plain_args)
            assert_matches_differences(objective, sample, gradients)

    check_first_captured(check, seed + 1_000_002, backend, smooth=True, outside=PARAMETERS[:FLOATS])


def check_backward_through_jit(seed, backend):
    def check(program, backend):
        function = program.function()
        jitted = strictly(pijit.jit, function, backend)
        # Twice: before and after the split forward and backward pair is built.
        for sample, _ in itertools.product(program.samples, range(2)):
            args = sample.arguments()
            tensors = [pijit.Tensor(array, requires_grad=True) for array in args[:FLOATS]]
            results = call_compiled(jitted, backend, *tensors, *args[FLOATS:])
            scalar_of(*results, tensors[2]).backward()
            gradients = [np.zeros(x.shape) if x.grad is None else x.grad for x in tensors]
            assert_matches_differences(lambda *x: scalar_of(*function(*x), x[2]), sample, gradients)
            assert_same(args, sample.arguments(), ulps=0)
            pijit.wait()

    check_first_captured(check, seed + 2_000_001, backend, smooth=True, outside=())


def assert_matches_differences(objective, sample, gradients):
    def on_copies(*args):
        return objective(*sample.like(args))

    assert_gradients(on_copies, sample.arguments(), gradients, tolerance=1e-5)
