"""The random programs with graph breaks put in, so that their gradients pass through the recorder.

`PIJIT_TEST_PROGRAMS` scales how many each test runs, and `PIJIT_TEST_SEED` is the first seed.
"""

import random
import re

import numpy as np
import pytest
import random_loops
import random_programs
import random_writes
from oracle import assert_close, assert_same, scalar_of
from seeds import FIRST, program_count

import pijit

COUNT = program_count(4)
CLOSENESS = {"tolerance": 1e-8, "scale": lambda top: 1 + top, "same": [np.shape]}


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

    def __init__(self, family, seed):
        if family is random_loops:
            program, self.floats = family.generate(seed, differentiable=True), 3
            self.arguments = lambda: [x.copy() if np.ndim(x) else x for x in program.samples[0]]
        elif family is random_writes:
            program = family.generate(seed, smooth=True, outside=family.PARAMETERS[: family.FLOATS])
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


def check_grad(family, seed):
    case = Case(family, seed)
    value, gradients = case.expected(plain_args := case.arguments())
    broken = pijit.value_and_grad(case.objective, case.argnums, backend="numpy")
    for _ in range(2):  # the first call finds the breaks
        result = broken(*(args := case.arguments()))
        assert_same(result, (value, gradients), ulps=1e6, scale=1.0)
        assert_same(args, plain_args, ulps=1e6, scale=1.0)


def check_second_order(family, seed):
    case = Case(family, seed)

    def steepness(objective):
        first = pijit.grad(objective, case.argnums, backend="numpy")

        def along(*args):
            return scalar_of(*first(*args))

        return pijit.grad(along, case.argnums, backend="numpy")(*case.arguments())

    assert_close(steepness(case.objective), steepness(case.whole), **CLOSENESS)


def check_on_tensors(case, function):
    def arguments():
        """In the layout of a Tensor, which decides whether a reshape is a view."""
        return [x.copy() if np.ndim(x) else x for x in case.arguments()]

    value, gradients = case.expected(plain_args := arguments())
    args = arguments()
    leaves = [pijit.Tensor(x, requires_grad=True) for x in args[: case.floats]]
    copies = [x.copy() for x in leaves]
    result = function(*copies, *args[case.floats :])
    result.backward()
    found = [np.zeros(x.shape) if x.grad is None else x.grad for x in leaves]
    assert_close([result.item(), *found], [value, *gradients], **CLOSENESS)
    assert_close([x.numpy() for x in copies], plain_args[: case.floats], **CLOSENESS)


def check_backward(family, seed):
    case = Case(family, seed)
    jitted = pijit.jit(case.objective, backend="numpy")
    for _ in range(2):
        check_on_tensors(case, jitted)


def check_eager(family, seed):
    case = Case(family, seed)
    try:
        check_on_tensors(case, case.objective)
    except (pijit.GradientError, ValueError) as error:
        # With no recorder, a plain array cannot take a value that has a gradient.
        if "leave the gradient behind" not in f"{error} {error.__cause__}":
            raise


CHECKS = {
    "grad": check_grad,
    "second_order": check_second_order,
    "backward": check_backward,
    "eager": check_eager,
}
FAMILIES = {"pure": random_programs, "writes": random_writes, "loops": random_loops}


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT // 4)))
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("check", CHECKS)
def test_programs(check, family, seed):
    CHECKS[check](FAMILIES[family], seed)
