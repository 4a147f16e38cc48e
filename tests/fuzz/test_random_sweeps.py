"""Vectors, wavefronts, threads, tiles and the like, against CPython and finite differences.

`PIJIT_TEST_PROGRAMS` sets how many run, and `PIJIT_TEST_SEED` the first seed.
"""

import pytest
import random_grids
import random_sweeps
from loop_checks import assert_slopes
from oracle import call_compiled, strictly
from seeds import FIRST, program_count

import pijit

COUNT = program_count(2)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
@pytest.mark.parametrize("family", [random_sweeps, random_grids], ids=["elements", "arrays"])
def test_sweep(family, seed):
    function, source, samples = family.generate(seed)
    print(source)
    both = strictly(pijit.value_and_grad, function, "c", (0, 1, 2))
    jitted = strictly(pijit.jit, function, "c")
    for sample in samples:
        expected = pytest.approx(function(*sample), rel=1e-9, abs=1e-9)
        assert call_compiled(jitted, "c", *sample) == expected
    for sample in samples[: 1 + seed % 2]:
        value, gradients = call_compiled(both, "c", *sample)
        assert value == pytest.approx(function(*sample), rel=1e-9, abs=1e-9)
        assert_slopes(function, sample, gradients)
