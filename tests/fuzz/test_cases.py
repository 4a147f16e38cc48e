"""The acceptance cases in `cases/`, through their own checkers."""

import pytest
import run_gradients
import run_semantics
from acceptance import CASES, GRADIENTS, SEMANTICS
from processes import python
from seeds import one_in

import pijit


@pytest.mark.parametrize("name", SEMANTICS)
def test_semantics(name):
    assert run_semantics.check(SEMANTICS[name], pijit) is None


@pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", one_in(8, GRADIENTS))
def test_gradient_to_second_order(name):
    run_gradients.run_case(pijit, GRADIENTS[name], second_order=True, announce=print)


@pytest.mark.parametrize(
    "only",
    ["background", "graphs", "safety", "tensors", "transforms"],
)
def test_engine(only):
    """In a process of their own, since some watch its peak memory."""
    python(CASES / "run_gradients.py", CASES / "engine", "--only", only)
