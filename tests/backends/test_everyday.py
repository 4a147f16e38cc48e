"""The everyday programs give CPython's results. `benchmarks/` measures their speed."""

import os
import random
import sys
from pathlib import Path

import pytest

import pijit

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from everyday import NAMES, program
from everyday.worker import TINY, same

WAIT = bool(os.environ.get("PIJIT_TEST_LONG"))  # to trace and compile them all takes minutes


@pytest.mark.parametrize("name", NAMES)
def test_results_and_draws(name):
    plain, inputs = program(name).run, program(name).inputs
    expected, state = plain(*inputs(TINY)), random.getstate()
    result = pijit.jit(plain, wait=WAIT)(*inputs(TINY))
    assert type(result) is type(expected) and same(result, expected)
    assert random.getstate() == state
