"""The acceptance cases in `cases/`, through their own checkers."""

import os

import pytest
import run_gradients
import run_semantics
from acceptance import CASES, GRADIENTS, SEMANTICS
from processes import python

import pijit


@pytest.mark.parametrize("name", SEMANTICS)
def test_semantics(name):
    assert run_semantics.check(SEMANTICS[name], pijit) is None


@pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    """The quick run takes one case in three to second order, and the long run all."""
    is_thorough = bool(os.environ.get("PIJIT_TEST_LONG")) or [*GRADIENTS].index(name) % 3 == 0
    run_gradients.run_case(pijit, GRADIENTS[name], second_order=is_thorough, announce=print)


@pytest.mark.parametrize(
    "only",
    ["background", "graphs", "safety", "tensors", "transforms"],
)
def test_engine(only):
    """In a process of their own, since some watch its peak memory."""
    python(CASES / "run_gradients.py", CASES / "engine", "--only", only)
