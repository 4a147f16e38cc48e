"""Random programs, whose sparse Jacobians and Hessians must equal the dense ones on every call.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import time

import numpy as np
import pytest
import random_loops
import random_programs
import random_recursion
import random_writes
from numpy.testing import assert_allclose
from seeds import FIRST, program_count

import pijit

SEEDS = range(FIRST, FIRST + program_count(3))
MOST_DENSE_ENTRIES = 10**6


def assert_same(sparse, dense, source):
    if isinstance(dense, tuple):
        for pair in zip(sparse, dense, strict=True):
            assert_same(*pair, source)
    elif dense is not None:
        expected = np.reshape(dense, sparse.shape)
        assert_allclose(sparse.toarray(), expected, rtol=1e-7, atol=1e-9, err_msg=source)


def is_small(program, args):
    results = program.function()(*args)
    results = results if isinstance(results, tuple) else [results]
    return sum(map(np.size, results)) * sum(map(np.size, args)) <= MOST_DENSE_ENTRIES


def compare(transform, program, argnums, samples, wrap=None):
    """Each call gets other sizes, floats and indices, which the pattern must follow."""
    f = program.function()
    sparse = transform(wrap(f) if wrap else f, argnums, sparse=True, backend="numpy")
    dense = transform(program.function(), argnums, backend="numpy")
    for arguments in (each for each in samples if is_small(program, each())):
        assert_same(sparse(*arguments()), dense(*arguments()), program.source)
    if wrap is None:
        assert pijit.stats(sparse).breaks <= pijit.stats(dense).breaks, pijit.explain(sparse)


def copies(samples):
    return [lambda args=args: [x.copy() if np.ndim(x) else x for x in args] for args in samples]


def with_arrays_as_results(program):
    total = program.source.rsplit("return ", 1)[1].strip()
    return program._replace(source=program.source.replace(total, "s + p, u, v, w, x"))


def with_a_break(f):
    def broken(*args):
        time.sleep(0)
        return f(*args)

    return broken


@pytest.mark.parametrize("seed", SEEDS)
def test_array_programs(seed):
    program = random_programs.generate(seed)
    compare(pijit.jacobian, program, (0, 1), copies(program.samples))


@pytest.mark.parametrize("seed", SEEDS)
def test_writes(seed):
    program = random_writes.generate(seed)
    compare(pijit.jacobian, program, (0, 1), [each.arguments for each in program.samples])


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_and_branches(seed):
    program = with_arrays_as_results(random_loops.generate(seed, differentiable=True))
    compare(pijit.jacobian, program, (0, 2, 3), copies(program.samples[:4]))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_with_a_break(seed):
    program = random_programs.generate(seed)
    compare(pijit.jacobian, program, 0, copies(program.samples[:1] * 2), with_a_break)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_hessians(seed):
    program = random_loops.generate(seed, differentiable=True)
    compare(pijit.hessian, program, 0, copies(program.samples[:2]))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_recursion(seed):
    program = random_recursion.generate("recursion", seed, differentiable=True)
    compare(pijit.jacobian, with_arrays_as_results(program), 0, copies(program.samples[:2]))
