"""What the tables of `scipy.linalg` cannot show: loops, forward mode, repeats and refusals."""

import numpy as np
import pytest
import scipy.linalg as sla
from oracle import assert_close, assert_same, call_compiled, differences, strictly
from seeds import in_the_long_run

import pijit
from pijit import GradientError

P = np.array([0.9, 1.3, 0.6])
EYE, FIRST, SLOW = np.eye(2), np.diag([1.0, 0.0]), np.diag([-1.0, -1e-9])
CHAIN = 2 * np.eye(3) - np.eye(3, k=1) - np.eye(3, k=-1)


def design(p):
    total = 0.0
    for step in range(int(3 * p[1])):
        a, b = CHAIN * p / (4 + step), p[:, None]
        cost = sla.solve_discrete_are(a, b, np.diag(p), p[0]) + sla.solve_continuous_are(
            a, b, np.diag(p), p[1]
        )
        values, modes = sla.eigh(CHAIN + sla.solve_discrete_lyapunov(a, cost), np.diag(p))
        found = sla.lu_solve(sla.lu_factor(sla.blas.dgemm(p[2], a, CHAIN)), values)
        total += np.log(sla.norm(found)) + modes[0, 1] ** 2
    return total


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("backend", ["numpy", in_the_long_run("c")])
def test_a_loop_is_native_in_both_modes(backend):
    expected = differences(design, P, 1e-5)
    assert_close(call_compiled(strictly(pijit.grad, design, backend), backend, P), expected, 1e-5)
    along = strictly(pijit.jit, lambda p: pijit.jvp(design, (p,), (P,))[1], backend)
    assert_close(call_compiled(along, backend, P), expected @ P, 1e-5)


@pytest.mark.parametrize("subset", [None, (1, 2)])
def test_a_generalised_problem_has_scipys_vectors_at_repeated_values(subset):
    def modes(a, b):
        return sla.eigh(a, b, subset_by_index=subset)

    a = np.diag([1.0, 1.0, 2.0, 0.5]) + 1
    b = np.eye(4) + 1
    assert_close(strictly(pijit.jit, modes, "numpy")(a, b), modes(a, b))


def test_a_function_of_a_generalised_problem_has_a_gradient_at_repeated_values():
    def f(p):
        values, modes = sla.eigh(CHAIN + np.diag(p - P), CHAIN)
        alone = sla.eigvalsh(CHAIN * p / P, CHAIN)
        return ((modes * np.exp(values)) @ modes.T)[0, 1] + np.sum(alone**3)

    assert_close(pijit.grad(f, backend="numpy")(P), differences(f, P), 1e-6)


SINGULAR = {
    "singular": lambda p: sla.solve_sylvester(p[0] * EYE, -p[0] * EYE, 0 * EYE).sum(),
    "edge of stability": lambda p: sla.solve_continuous_are(SLOW, EYE, p[0] * FIRST, EYE).sum(),
    "lstsq|flags": lambda p: sla.lstsq(np.outer(p, p), p)[0][0],  # older SciPy is followed in
    "dpotrf": lambda p: sla.lapack.dpotrf(-np.diag(p))[0][0, 0],
}


@pytest.mark.parametrize("cause", SINGULAR)
def test_a_singular_problem_has_a_value_but_no_gradient(cause):
    f = SINGULAR[cause]
    assert_close(pijit.jit(f, backend="numpy")(P), f(P))
    with pytest.raises(GradientError, match=cause):
        pijit.grad(f, backend="numpy")(P)
    with pytest.raises(GradientError, match=cause):
        pijit.jit(lambda p: pijit.jvp(f, (p,), (P,)), backend="numpy")(P)


@pytest.mark.parametrize("lower", [False, True, 1])
def test_the_flag_of_cho_factor_is_scipys_and_serves_wherever_it_was_made(lower):
    def solved(a, outer):
        for _ in range(2):
            c, flag = inner = sla.cho_factor(a, lower)
        halfway = sla.solve_triangular(c, P, lower=flag)
        return flag, halfway, sla.cho_solve(inner, P), sla.cho_solve(outer, P)

    jitted = strictly(pijit.jit, solved, "numpy")
    for side in (False, True):
        outer = sla.cho_factor(CHAIN, side)[0], np.array(side)
        assert_same(call_compiled(jitted, "numpy", CHAIN, outer), solved(CHAIN, outer), ulps=16)
