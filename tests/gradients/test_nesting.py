"""Each pair of transforms gives the same around a solver or a rule as around the plain formula."""

import itertools

import numpy as np
import pytest
from oracle import assert_close
from seeds import IS_LONG

import pijit

X = np.array([0.4, 0.9, 1.3])

pytestmark = pytest.mark.usefixtures("uncompiled")


def formula(p):
    return np.sqrt(p * np.roll(p, 1) + 1)


def by_newton(p):
    x = np.ones(len(p))
    for _ in range(9):
        x = (x + (p * np.roll(p, 1) + 1) / x) / 2
    return x


def by_newton_with_a_break(p):
    id(p)
    return by_newton(p)


def residual(x, p):
    return x * x - p * np.roll(p, 1) - 1


def rule(p, out, tangents):
    (dp,) = tangents
    return (dp * np.roll(p, 1) + p * np.roll(dp, 1)) / (2 * out)


FUNCTIONS = {
    "implicit": pijit.implicit(by_newton, residual),
    "implicit with a break": pijit.implicit(by_newton_with_a_break, residual),
    "custom_jvp": pijit.custom_jvp(by_newton, rule),
    "custom_jvp with a break": pijit.custom_jvp(by_newton_with_a_break, rule),
}
# Each gives another function from three floats to three.
TRANSFORMS = {
    "vmap": lambda f: lambda x: pijit.vmap(f)(np.stack([x, x * x])).sum(0),
    "jvp": lambda f: lambda x: pijit.jvp(f, (x,), (X * x,))[1],
    "grad": lambda f: pijit.grad(lambda x: np.sum(f(x) ** 3)),
    "jacobian": lambda f: lambda x: pijit.jacobian(f)(x) @ X,
    "sparse": lambda f: lambda x: pijit.jacobian(f, sparse=True)(x) @ X,
}
CASES = [*itertools.product(FUNCTIONS, TRANSFORMS, TRANSFORMS)]


@pytest.mark.parametrize(("name", "outer", "inner"), CASES[:: 1 if IS_LONG else 9])
def test_a_pair_of_transforms(name, outer, inner):
    def nested(f):
        return TRANSFORMS[outer](TRANSFORMS[inner](f))

    dense = (TRANSFORMS[each.replace("sparse", "jacobian")] for each in (outer, inner))
    assert_close(nested(FUNCTIONS[name])(X), next(dense)(next(dense)(formula))(X), tolerance=1e-9)
