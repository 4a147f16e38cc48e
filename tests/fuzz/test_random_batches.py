"""`vmap` of random programs, and of their gradients, against a loop in CPython.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import copy

import numpy as np
import pytest
import random_loops
import random_trips
from oracle import assert_close, assert_same
from seeds import FIRST, program_count

import pijit

COUNT = program_count(1)


def looped(function, in_axes):
    def call(*args):
        pairs = list(zip(args, in_axes, strict=True))
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = []
        for n in range(count):
            own = (x if axis is None else np.moveaxis(x, axis, 0)[n] for x, axis in pairs)
            results.append(copy.deepcopy(function(*own)))
        if isinstance(results[0], tuple):
            return tuple(map(np.stack, zip(*results, strict=True)))
        return np.stack(results)

    return call


def outcome(function, sample):
    args = copy.deepcopy(sample)
    try:
        return function(*args), args
    except (ArithmeticError, AssertionError, LookupError) as error:
        return type(error).__name__, args


def with_loops(seed, **options):
    """Return a program of `random_loops` with a batch of its arguments, and their axes."""
    program, numbers = random_loops.generate(seed, **options), np.random.default_rng(seed)
    axes = [0, *numbers.choice([None, 0, 1], 2), *numbers.choice([None, 0], 3)]
    rows = [random_loops.sample_of(numbers, 5) for _ in range(numbers.choice([2, 7]))]
    columns = zip(zip(*rows, strict=True), axes, strict=True)
    sample = [x[0] if axis is None else np.stack(x, axis) for x, axis in columns]
    return program._replace(samples=[sample]), axes


def with_trips(seed, differentiable=False):
    return random_trips.generate(seed, is_pure=differentiable), random_trips.IN_AXES


def seeds(share):
    return range(FIRST, FIRST + max(1, int(COUNT * share)))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    ("make", "backend", "share"),
    [(with_loops, "numpy", 3), (with_trips, "c", 2)],
)
def test_values_and_writes(make, backend, share, recwarn):
    whole = 0
    for seed in seeds(share):
        program, axes = make(seed)
        mapped = pijit.vmap(function := program.function(), axes, wait=True, backend=backend)
        for sample in program.samples[:COUNT]:
            found, expected = (outcome(f, sample) for f in (mapped, looped(function, axes)))
            try:
                assert_same(found, expected, ulps=10**6, scale=1)
                assert not recwarn
            except AssertionError as error:
                error.add_note(f"seed {seed}:\n{program.source}")
                raise
        whole += not pijit.stats(mapped).breaks
    assert whole >= len(seeds(share)) // 2


@pytest.mark.filterwarnings("ignore:pijit. the derivative is zero")
@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("make", [with_loops, with_trips])
def test_gradients_in_both_orders(make, seed):
    program, axes = make(seed, differentiable=True)
    function, sample = program.function(), program.samples[0]
    gradient = pijit.grad(function, backend="numpy")
    expected = looped(gradient, axes)(*sample)
    assert_close(pijit.vmap(gradient, axes, backend="numpy")(*sample), expected, 1e-9)
    total = pijit.grad(lambda *args: pijit.vmap(function, axes)(*args).sum(), backend="numpy")
    assert_close(total(*sample), expected, 1e-9)
