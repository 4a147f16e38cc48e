"""The everyday programs give CPython's results. `benchmarks/` measures their speed."""

import random
import sys
from pathlib import Path

import pytest
from seeds import IS_LONG

import pijit

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from everyday import NAMES, program
from everyday.worker import TINY, same

# The others take ten seconds or more to trace.
QUICK = ["gillespie"]


@pytest.mark.parametrize("name", NAMES if IS_LONG else QUICK)
def test_results_and_draws(name, unoptimised):
    plain, inputs = program(name).run, program(name).inputs
    expected, state = plain(*inputs(TINY)), random.getstate()
    result = pijit.jit(plain, wait=True)(*inputs(TINY))
    assert type(result) is type(expected) and same(result, expected)
    assert random.getstate() == state
