"""Random programs, to find faults in fusion, contraction, threading and memory reuse.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly
from random_programs import FLOATS, LARGEST_VALUE, assert_rounded_alike, generate
from seeds import FIRST, program_count

import pijit

COUNT = program_count(2)

pytestmark = [
    pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT)),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def program_for(seed, **options):
    program = generate(seed, large=seed % 3 == 0, **options)
    print(program.source, [sample[FLOATS - 1].shape for sample in program.samples], sep="\n")
    return program.function(), program.samples


def test_values(seed):
    function, samples = program_for(seed)
    before = [[array.copy() for array in sample] for sample in samples]
    for backend in BACKENDS:
        jitted = strictly(pijit.jit, function, backend)
        # All the calls come first: a later one must not disturb the results of an earlier one.
        results = [call_compiled(jitted, backend, *sample) for sample in samples]
        for result, sample in zip(results, before, strict=True):
            assert_same(result, function(*sample), ulps=1000, scale=LARGEST_VALUE)
    assert_same(samples, before, ulps=0)


def test_grad(seed):
    function, samples = program_for(seed + 1_000_002, smooth=True)

    def objective(*args):
        return scalar_of(*function(*args))

    argnums = tuple(range(FLOATS))
    reference, native = (strictly(pijit.value_and_grad, objective, b, argnums) for b in BACKENDS)
    for sample in samples:
        value, gradients = call_compiled(reference, "numpy", *sample)
        assert value == pytest.approx(objective(*sample), rel=1e-9, abs=1e-9)
        assert_matches_differences(function, sample, gradients)
        assert_rounded_alike(call_compiled(native, "c", *sample), (value, gradients))


def test_backward_through_jit(seed):
    function, samples = program_for(seed + 2_000_001, smooth=True)
    jitted = {backend: strictly(pijit.jit, function, backend) for backend in BACKENDS}

    def gradients_by(backend, sample):
        tensors = [pijit.Tensor(array, requires_grad=True) for array in sample[:FLOATS]]
        total = scalar_of(*call_compiled(jitted[backend], backend, *tensors, *sample[FLOATS:]))
        total.backward()
        return [np.zeros(x.shape) if x.grad is None else x.grad for x in tensors]

    for sample in samples:
        gradients = gradients_by("numpy", sample)
        assert_matches_differences(function, sample, gradients)
        for _ in range(2):  # before and after the split forward and backward pair is built
            assert_rounded_alike(gradients_by("c", sample), gradients)
            pijit.wait()


def assert_matches_differences(function, sample, gradients):
    assert_gradients(lambda *args: scalar_of(*function(*args)), sample, gradients, tolerance=1e-5)
