"""Random programs with breaks, host calls, side effects and errors, against CPython.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import pytest
from break_checks import check
from oracle import BACKENDS
from random_breaks import generate
from seeds import FIRST, program_count

COUNT = program_count(1)
SHARES = {"numpy": 8, "c": 0.5}  # in units of `COUNT`


@pytest.mark.filterwarnings("ignore:pijit. graph break .too-")
@pytest.mark.parametrize("backend", BACKENDS)
def test_programs(backend, brief_traces):
    count, compiled = max(1, int(COUNT * SHARES[backend])), 0
    for seed in range(FIRST, FIRST + count):
        program = generate(seed)
        try:
            stats = check(program, backend)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.source}")
            raise
        compiled += bool(stats.native_calls if backend == "c" else stats.graphs)
    assert compiled > count * 0.7, f"only {compiled} of {count} programs ran in graphs"
