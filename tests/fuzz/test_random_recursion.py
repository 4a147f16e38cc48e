"""Random recursions and loops over generators, against CPython and finite differences.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import pytest
from loop_checks import check_backward, check_grad, check_second_order, check_values
from random_recursion import KINDS, generate
from seeds import FIRST, IS_LONG, program_count

import pijit

COUNT = program_count(1)

# How many programs each check runs on each back end, in units of `COUNT`.
SHARES = {(check_values, "numpy"): 5, (check_grad, "numpy"): 1, (check_values, "c"): 1}
if IS_LONG:
    SHARES |= {(check_grad, "c"): 1, (check_backward, "c"): 1, (check_second_order, "numpy"): 1}


@pytest.mark.parametrize(("check", "backend"), SHARES)
@pytest.mark.parametrize("kind", KINDS)
def test_programs(kind, check, backend, unoptimised, monkeypatch):
    monkeypatch.setattr("pijit.tracer.control.recursion.MOST_INLINED", 0)
    count, as_meant = COUNT * SHARES[check, backend], 0
    for seed in range(FIRST, FIRST + count):
        program = generate(kind, seed, differentiable=check is not check_values)
        try:
            jitted = check(program, backend)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.source}")
            raise
        is_inlined = kind == "recursion" and "recur(" not in pijit.dump(jitted, stages=["graph"])
        as_meant += not (is_inlined or pijit.stats(jitted).breaks)
    assert as_meant >= count // 2, f"only {as_meant} of {count} programs were captured as meant"
