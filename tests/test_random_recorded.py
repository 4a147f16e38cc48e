"""The random programs with graph breaks put in, so that their gradients pass through the recorder.

`PIJIT_TEST_PROGRAMS` scales how many each test runs, and `PIJIT_TEST_SEED` is the first seed.
"""

import functools
import random
import re

import numpy as np
import pytest
import random_loops
import random_programs
import random_writes
from oracle import assert_same, scalar_of
from test_random_programs import COUNT, FIRST

import pijit


def with_breaks(source, seed):
    choices, lines = random.Random(seed), []
    share = choices.choice([0.1, 0.3, 1.0])
    for line in source.splitlines():
        indent = re.match(" *", line)[0]
        if indent and not line.lstrip().startswith(("else", "elif")) and choices.random() < share:
            lines.append(f"{indent}id(np)")
        lines.append(line)
    return "\n".join(lines)


class Case:
    """`objective` is a scalar function of `arguments()`, whose first `floats` are float arrays."""

    def __init__(self, family, seed, may_write_arguments):
        if family is random_loops:
            program, self.floats = family.generate(seed, differentiable=True), 3
            self.arguments = lambda: [x.copy() if np.ndim(x) else x for x in program.samples[0]]
        elif family is random_writes:
            outside = family.PARAMETERS[: family.FLOATS] if may_write_arguments else ()
            program = family.generate(seed, smooth=True, outside=outside)
            self.arguments, self.floats = program.samples[0].arguments, family.FLOATS
        else:
            program, self.floats = family.generate(seed, smooth=True), family.FLOATS
            self.arguments = lambda: list(program.samples[0])
        broken = program._replace(source=with_breaks(program.source, seed))
        print(broken.source)
        self.argnums = tuple(range(self.floats))
        self.objective, self.whole = (self._scalar(each.function()) for each in (broken, program))

    @staticmethod
    def _scalar(function):
        def objective(*args):
            results = function(*args)
            return scalar_of(*(results if type(results) is tuple else (results,)), args[0])

        return objective

    def expected(self, args):
        return pijit.value_and_grad(self.whole, self.argnums, backend="numpy")(*args)


def assert_close(actual, expected, tolerance=1e-8):
    for one, other in zip(actual, expected, strict=True):
        assert np.shape(one) == np.shape(other)
        scale = 1 + np.max(abs(other), initial=0)
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * scale)


def check_grad(family, seed):
    case = Case(family, seed, may_write_arguments=True)
    value, gradients = case.expected(plain_args := case.arguments())
    broken = pijit.value_and_grad(case.objective, case.argnums, backend="numpy")
    for _ in range(2):  # the first call finds the breaks
        result = broken(*(args := case.arguments()))
        assert_same(result, (value, gradients), ulps=1e6, scale=1.0)
        assert_same(args, plain_args, ulps=1e6, scale=1.0)


def check_second_order(family, seed):
    case = Case(family, seed, may_write_arguments=True)

    def steepness(objective):
        first = pijit.grad(objective, case.argnums, backend="numpy")

        def along(*args):
            return scalar_of(*first(*args))

        return pijit.grad(along, case.argnums, backend="numpy")(*case.arguments())

    assert_close(steepness(case.objective), steepness(case.whole))


def check_backward(family, seed, wrap):
    case = Case(family, seed, may_write_arguments=False)
    value, gradients = case.expected(case.arguments())
    function = wrap(case.objective)
    for _ in range(2):
        args = case.arguments()
        tensors = [pijit.Tensor(x, requires_grad=True) for x in args[: case.floats]]
        result = function(*tensors, *args[case.floats :])
        result.backward()
        found = [np.zeros(x.shape) if x.grad is None else x.grad for x in tensors]
        assert_close([result.item(), *found], [value, *gradients])
        pijit.wait()


def check_eager(family, seed):
    """With no recorder, only a Tensor can take a write."""
    case = Case(family, seed, may_write_arguments=True)
    value, gradients = case.expected(plain_args := case.arguments())
    args = case.arguments()
    leaves = [pijit.Tensor(x, requires_grad=True) for x in args[: case.floats]]
    copies = [x.copy() for x in leaves]
    try:
        result = case.objective(*copies, *args[case.floats :])
    except (pijit.GradientError, ValueError) as error:
        if "leave the gradient behind" not in f"{error} {error.__cause__}":
            raise
        return
    result.backward()
    found = [np.zeros(x.shape) if x.grad is None else x.grad for x in leaves]
    assert_close([result.item(), *found], [value, *gradients])
    assert_close([x.numpy() for x in copies], plain_args[: case.floats])


CHECKS = {
    "grad": check_grad,
    "second_order": check_second_order,
    "backward": functools.partial(check_backward, wrap=lambda f: pijit.jit(f, backend="numpy")),
    "eager": check_eager,
}
FAMILIES = {"pure": random_programs, "writes": random_writes, "loops": random_loops}


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT // 4)))
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("check", CHECKS)
def test_programs(check, family, seed):
    CHECKS[check](FAMILIES[family], seed)
