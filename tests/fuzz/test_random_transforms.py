"""Random programs with loops, on which every other transform must agree with `grad`.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_loops import FLOATS, generate
from seeds import FIRST, program_count

import pijit

COUNT = program_count(2)
ARGNUMS = tuple(range(FLOATS))


def gradient_of(f, **options):
    return pijit.grad(f, ARGNUMS, backend="numpy", **options)


def by_jvp(f):
    def slope(x, y, m, p, picks, n):
        return pijit.jvp(lambda *floats: f(*floats, picks, n), (x, y, m, p), (y, x, m.T, 0.5))[1]

    def expected(x, y, m, *rest):
        dx, dy, dm, dp = gradient(x, y, m, *rest)
        return [dx @ y + dy @ x + np.sum(dm * m.T) + 0.5 * dp]

    gradient, jitted = gradient_of(f), pijit.jit(slope, backend="numpy")
    return lambda *args: [jitted(*args)], expected


def by_jvp_on_tensors(f):
    def slope(x, y, m, p, picks, n):
        def broken(*floats):
            first = f(*floats, picks, n)
            id(first)
            return first

        return [pijit.jvp(broken, (x, y, m, p), (y, x, m.T, 0.5))[1]]

    return slope, by_jvp(f)[1]


def by_rows(f):
    return pijit.jacobian(f, ARGNUMS, backend="numpy"), gradient_of(f)


def by_columns(f):
    scales, gradient = np.arange(30.0), gradient_of(f)
    tall = pijit.jacobian(lambda *args: f(*args) * scales, (0, 3), backend="numpy")
    return tall, lambda *args: [np.multiply.outer(scales, g) for g in gradient(*args)[::3]]


def by_checkpoint(f):
    def twice(block):
        def total(x, y, m, p, picks, n):
            for _ in range(1 + n % 2):
                p = np.sin(block(x, y, m, p, picks, n))
            return p

        return gradient_of(total)

    return twice(pijit.checkpoint(f)), twice(f)


def by_budget(f):
    return gradient_of(f, memory_budget=200), gradient_of(f)


def by_hessian(f):
    def slope(x, y, *rest):
        return pijit.grad(f)(x, y, *rest) @ y

    hessian, product = pijit.hessian(f, backend="numpy"), pijit.grad(slope, backend="numpy")
    return lambda *args: [hessian(*args) @ args[1]], lambda *args: [product(*args)]


def by_descent(f):
    def descent(gradient):
        def steps(x, y, m, p, picks, n):
            for _ in range(1 + n % 3):
                dx, dy, dm, dp = gradient(x, y, m, p, picks, n)
                x, y, m = x - 0.01 * np.sin(dx), y - 0.01 * np.sin(dy), m - 0.01 * np.sin(dm)
            return x, y, m, dp

        return steps

    return pijit.jit(descent(pijit.grad(f, ARGNUMS)), backend="numpy"), descent(gradient_of(f))


PAIRS = [by_jvp, by_jvp_on_tensors, by_rows, by_columns, by_checkpoint, by_budget, by_hessian]
PAIRS += [by_descent]


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
@pytest.mark.parametrize("pair", PAIRS)
def test_agrees_with_grad(pair, seed):
    program = generate(seed, differentiable=True)
    found, expected = pair(program.function())
    for sample in program.samples[1:4]:
        for one, other in zip(found(*sample), expected(*sample), strict=True):
            assert_allclose(one, other, rtol=1e-8, atol=1e-9, err_msg=program.source)
