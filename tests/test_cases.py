"""The acceptance cases in `cases/`, through their own checkers."""

import subprocess
import sys
from pathlib import Path

import pytest
import run_gradients
import run_semantics

import pijit

CASES = Path(__file__).with_name("cases")
SEMANTICS = run_semantics.discover(CASES / "semantics")
GRADIENTS = {f"{c.path.stem}.{c.name}": c for c in run_gradients.find_cases(CASES / "gradients")}

NOT_CAPTURED = {
    "python.foreign_code_writes_to_a_live_array",
    "python.global_random_stream_is_shared",
    "python.prints_show_current_values_in_order",
    *(name for name in GRADIENTS if name.startswith(("breaks.", "library."))),
} - {
    "library.solve_with_vector_and_matrix",
    "library.gaussian_process_likelihood",
    "library.symmetric_eigenproblem_and_singular_values",
    "library.determinant_of_a_singular_matrix",
    "library.einsum_with_repeated_subscripts",
    "library.real_fft_of_even_and_odd_length",
}


def named(cases, compiled):
    return [name for name in cases if (name not in NOT_CAPTURED) == compiled]


@pytest.mark.parametrize("name", named(SEMANTICS, compiled=True))
def test_semantics(name):
    assert run_semantics.check(SEMANTICS[name], pijit) is None


@pytest.mark.parametrize("name", named(SEMANTICS, compiled=False))
def test_semantics_hold_where_the_function_is_not_captured(name):
    want = run_semantics.observe(SEMANTICS[name], lambda function: function)
    got = run_semantics.observe(SEMANTICS[name], pijit.jit)
    assert list(run_semantics.differences(want, got)) == []


@pytest.mark.filterwarnings("ignore:.* encountered in :RuntimeWarning")
@pytest.mark.parametrize("name", named(GRADIENTS, compiled=True))
def test_gradient_to_second_order(name):
    run_gradients.run_case(pijit, GRADIENTS[name], second_order=True, announce=print)


@pytest.mark.parametrize("name", named(GRADIENTS, compiled=False))
def test_gradient_is_right_or_refused_where_the_function_is_not_captured(name):
    case = GRADIENTS[name]
    problem = run_gradients.Problem(getattr(run_gradients.load_module(case.path), case.name))
    try:
        run_gradients.check_first_call(pijit, problem)
    except pijit.GradientError as error:
        assert "cannot differentiate" in str(error) or "follow" in str(error)


@pytest.mark.parametrize(
    "only",
    [
        "background",
        "graphs",
        "safety",
        "tensors",
        "argnums_and_has_aux,nested_grad_keeps_its_levels_apart,compiled_gradient_follows_new_data",
    ],
)
def test_engine(only):
    """In a process of their own, since some watch its peak memory."""
    command = [sys.executable, CASES / "run_gradients.py", CASES / "engine", "--only", only]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
