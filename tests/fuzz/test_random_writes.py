"""Random programs with views and writes, to find faults in ordering, aliasing and adjoint buffers.

`PIJIT_TEST_PROGRAMS` scales how many each test runs, and `PIJIT_TEST_SEED` is the first seed.
"""

import math

import pytest
import write_checks
from oracle import BACKENDS
from seeds import FIRST, program_count

COUNT = program_count(3)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def runs(native_share):
    """The NumPy back end is cheap, so it gets more of the seeds."""
    counts = {"numpy": 2 * COUNT, "c": math.ceil(native_share * COUNT)}
    pairs = [(FIRST + n, backend) for backend in BACKENDS for n in range(counts[backend])]
    return pytest.mark.parametrize(("seed", "backend"), pairs)


@runs(native_share=0.75)
def test_values(seed, backend):
    write_checks.check_values(seed, backend)


@runs(native_share=0.25)
def test_grad(seed, backend):
    write_checks.check_grad(seed, backend)


@runs(native_share=0.125)
def test_backward_through_jit(seed, backend):
    write_checks.check_backward_through_jit(seed, backend)
