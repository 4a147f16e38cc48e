"""Random programs with breaks, host calls, side effects and errors, against CPython.

`PIJIT_TEST_PROGRAMS` sets how many each test runs, and `PIJIT_TEST_SEED` the first seed.
"""

import copy
import os
import random

import numpy as np
import pytest
from behaviour import assert_alike, observed
from oracle import BACKENDS
from random_breaks import generate

import pijit

FIRST = int(os.environ.get("PIJIT_TEST_SEED", "0"))
COUNT = int(os.environ.get("PIJIT_TEST_PROGRAMS", "2"))
SHARES = {"numpy": 8, "c": 0.5}  # in units of `COUNT`


def history(program, transform):
    """The transformed function, and all that can be seen after each of its calls."""
    scope, seen = program.module(), []
    function = transform(scope["main"])
    box, rng = scope["Box"](0.75), np.random.default_rng(0)
    np.random.seed(0)
    random.seed(0)
    for sample in program.samples:
        args = (*copy.deepcopy(sample), box, [0.5], {"hits": 0, "level": 0.5}, rng)
        state = observed(function, args, "<program>")
        result = state["result"]
        things = (*(result if type(result) is tuple else ()), *args, box.array)
        arrays = [each for each in things if isinstance(each, np.ndarray)]
        state |= {
            "arguments": args[:-1],
            "globals": [scope["COUNT"], scope["LEVEL"], scope["SEEN"], scope["counter"](0)],
            "draws": [rng.random(), np.random.rand(), random.random()],
            "sharing": [(a is b, np.shares_memory(a, b)) for a in arrays for b in arrays],
        }
        seen.append(copy.deepcopy(state))
    return function, seen


def check(program, backend):
    _, expected = history(program, lambda function: function)
    jitted, actual = history(program, pijit.jit(wait=True, backend=backend))
    assert_alike(actual, expected, "calls")
    return pijit.stats(jitted)


@pytest.mark.filterwarnings("ignore:pijit. graph break .too-")
@pytest.mark.parametrize("backend", BACKENDS)
def test_programs(backend):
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
