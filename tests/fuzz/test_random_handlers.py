"""Random programs that raise errors and handle them, against CPython and finite differences.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import pytest
from behaviour import side_exits
from loop_checks import check_backward, check_grad, check_second_order
from random_handlers import check_effects, generate
from seeds import FIRST, IS_LONG, program_count

import pijit

COUNT = program_count(1)

# How many programs each check runs on each back end, in units of `COUNT`.
SHARES = {(check_effects, "numpy"): 4, (check_grad, "numpy"): 2, (check_effects, "c"): 1}
if IS_LONG:
    SHARES |= {(check_grad, "c"): 1, (check_backward, "c"): 1, (check_second_order, "numpy"): 1}


@pytest.mark.parametrize(("check", "backend"), SHARES)
def test_programs(check, backend, unoptimised):
    count, whole = COUNT * SHARES[check, backend], 0
    for seed in range(FIRST, FIRST + count):
        program = generate(seed, differentiable=check is not check_effects)
        try:
            jitted = check(program, backend)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.source}")
            raise
        is_left = check is check_grad and side_exits(jitted)
        whole += not (is_left or pijit.stats(jitted).breaks)
    assert whole >= count // 2, f"only {whole} of {count} programs were captured whole"
