"""The acceptance cases in `cases/`, through their own checkers."""

import subprocess
import sys
from pathlib import Path

import pytest
import run_gradients
import run_semantics

import pijit

CASES = Path(__file__).parents[1] / "cases"
SEMANTICS = run_semantics.discover(CASES / "semantics")
GRADIENTS = {f"{c.path.stem}.{c.name}": c for c in run_gradients.find_cases(CASES / "gradients")}


@pytest.mark.parametrize("name", SEMANTICS)
def test_semantics(name):
    assert run_semantics.check(SEMANTICS[name], pijit) is None


@pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient_to_second_order(name):
    run_gradients.run_case(pijit, GRADIENTS[name], second_order=True, announce=print)


@pytest.mark.parametrize(
    "only",
    ["background", "graphs", "safety", "tensors", "transforms"],
)
def test_engine(only):
    """In a process of their own, since some watch its peak memory."""
    command = [sys.executable, CASES / "run_gradients.py", CASES / "engine", "--only", only]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
