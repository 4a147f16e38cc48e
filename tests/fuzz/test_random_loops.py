"""Random programs with loops and branches, against CPython and finite differences.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import pytest
from loop_checks import check_backward, check_grad, check_second_order, check_values
from oracle import BACKENDS
from random_loops import generate
from seeds import FIRST, program_count

import pijit

COUNT = program_count(1)


# How many programs each check runs on each back end, in units of `COUNT`.
SHARES = {
    check_values: {"numpy": 20, "c": 2},
    check_grad: {"numpy": 4, "c": 1},
    check_second_order: {"numpy": 1, "c": 0.25},
    check_backward: {"numpy": 2, "c": 0.25},
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("check", SHARES)
def test_programs(check, backend):
    count, whole = max(1, int(COUNT * SHARES[check][backend])), 0
    for seed in range(FIRST, FIRST + count):
        program = generate(seed, differentiable=check is not check_values)
        try:
            stats = pijit.stats(check(program, backend))
        except Exception as error:
            if isinstance(error, pijit.GradientError) and "was not captured" in str(error):
                continue  # a refusal after a graph break, which counts against `whole`
            error.add_note(f"seed {seed}:\n{program.source}")
            raise
        is_native = stats.native_calls > stats.calls / 2
        whole += bool(stats.graphs) and not stats.breaks and is_native == (backend == "c")
    assert whole > count / 2, f"only {whole} of {count} programs were captured whole"
