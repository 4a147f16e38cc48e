"""Judging the programs of `random_breaks`, by all that CPython does when it runs them."""

import copy
import random

import numpy as np
from behaviour import assert_alike, observed

import pijit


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
