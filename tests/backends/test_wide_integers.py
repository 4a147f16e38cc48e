"""Constants at and beyond the ends of 64 bits, which each C compiler reads in its own way."""

import re

import numpy as np
import pytest
from oracle import assert_same, call_compiled, strictly

import pijit
from pijit._wrapper import dispatcher_of
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.layouts import Layout
from pijit.executor.nests import schedule

LARGEST = np.uint64(2**64 - 1)


def comparisons(x, n):
    edges = n < 2**63, n >= -(2**63), n > -(2**63), n - 9 > -(10**30), len(x) < 10**30
    beyond = n < 2**64 + 5, n == 2**64 + 7, min(n, 2**64 + 1), max(n, -(2**63))
    return x + 1, edges, beyond


def slices(x, n):
    bounds = x[: 2**63], x[: 2**64 + 2], x[-(2**63) :], x[-(2**64) - 2 :], x[2**64 + 1 :]
    steps = x[:: 2**64 + 1], x[:: -(2**63)], x[:: 2**40][:: 2**40]
    return [each + n for each in (*bounds, *steps, x[x > 1][-(10**30) : 10**30])]


def factors(x, n):
    return x + len(x) // 9 * 2**39 * 2**39 * 2


def literals(x, n):
    whole = x.astype(np.int64) + n
    unsigned = x.astype(np.uint64) * LARGEST, x.astype(np.uint32) * (2**32 - 1)
    narrow = whole.astype(np.int32) + -(2**31), whole.astype(np.uint16) * 65535
    return whole + -(2**63), whole << 62, whole.max(initial=-(2**63)), unsigned, narrow


def endless_loops(x, n):
    total = 0.0
    for _ in range(max(n - 7, 0)):
        for i in range(10**11):
            for j in range(10**11):
                total = total / 2 + i * 0.5 + j
    return x + total


PROGRAMS = [comparisons, slices, factors, literals, endless_loops]
# The second call makes the length and the integer symbolic.
ARGUMENTS = [(np.arange(float(length)), n) for length, n in [(3, 3), (4, 4), (7, 7), (5, -5)]]


@pytest.mark.parametrize("function", PROGRAMS)
def test_every_constant_has_a_standard_type(function):
    jitted = strictly(pijit.jit, function, "numpy")
    for args in ARGUMENTS:
        jitted(*args)
    for variant in dispatcher_of(jitted).variants:
        graph = variant.runner.graph
        source = print_kernel(schedule(graph, [Layout.C] * len(graph.inputs)))
        code = source.partition("pj_places")[0]  # the rest is a string
        for digits, suffix in re.findall(r"(?<![\w.])(\d+)(U?)L*\b(?!\.)", code):
            assert int(digits) < (2**64 if suffix else 2**63)


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize("function", PROGRAMS)
def test_native_code_agrees_with_python(function):
    jitted = strictly(pijit.jit, function, "c")
    for args in ARGUMENTS:
        assert_same(call_compiled(jitted, "c", *args), function(*args))


def test_a_size_beyond_a_word_is_left_to_numpy():
    jitted = pijit.jit(lambda x: np.roll(x + 1, 2**64 + 1), wait=True)
    for x, _ in ARGUMENTS:
        assert_same(jitted(x), np.roll(x + 1, 2**64 + 1))
    assert pijit.stats(jitted).breaks


def test_a_product_of_quotients_that_wraps_to_zero_is_too_large_to_allocate():
    cube = pijit.jit(lambda n: np.ones((n // 3,) * 3) * np.arange(n // 3), wait=True)
    assert cube(6).size == 8 and cube(9).size == 27
    with pytest.raises((MemoryError, ValueError)):
        cube(3 << 22)
    assert cube(12).sum() == 96 and pijit.stats(cube).native_calls == 3


@pytest.mark.filterwarnings("ignore:pijit")
@pytest.mark.parametrize("step", [2**60, -(2**60)])
def test_arange_rounds_a_wide_span_as_numpy_does(step):
    def points(margin):
        return np.arange(-margin * np.sign(step).item(), 4 * step, step)

    for function in (points, lambda margin: np.arange(-margin, 2**62, 2**60)):
        jitted = pijit.jit(function, wait=True, backend="numpy")
        for margin in (5, 6, 7, 2**20):
            assert jitted(margin).tolist() == function(margin).tolist()
