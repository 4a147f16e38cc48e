"""Deep nests of loops and branches compile, and a level more does not double the tracing."""

import types

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, strictly

import pijit
from pijit.tracer.control.tracing import Tracer

X = np.linspace(0.1, 0.9, 5)
LEVELS = {
    "a total": "for i{d} in range(n):",
    "a counter": "i{d} = -1\nwhile i{d} < n - 1:\n i{d} += 1",
    "an int that becomes a float": "t{d} = 0\nfor i{d} in range(n):\n t{d} += x[i{d}]; s += t{d}",
    "an array": "a{d} = np.zeros(5)\nfor i{d} in range(n):\n a{d}[i{d}] = s; s += a{d}[0] / 9e3",
    "a way out": "for i{d} in range(n):\n if s > 99: break",
    "an attribute": "for i{d} in range(n):\n o.total += x[i{d}]",
    "a vector": "for i{d} in range(n):\n x = np.cos(x)",
    "a pair": "p{d} = 0.0, 1\nfor i{d} in range(n):\n p{d} = p{d}[0] + x[0], 2; s += p{d}[0]",
    "a return": "for i{d} in range(n):\n if s > 99: return False, 'too large'",
}


def defined(lines):
    scope = {"np": np, "types": types}
    exec("\n".join(lines), scope)
    return scope["f"]


def nest(level, depth):
    lines = ["def f(x, n, o):", " s = 0.0"]
    for d in range(depth):
        lines += [" " * (d + 1) + line for line in LEVELS[level].format(d=d).split("\n")]
    return defined([*lines, " " * (depth + 1) + "s += x[0] * i0", " return s + o.total"])


def arguments():
    return X, np.int64(2), types.SimpleNamespace(total=0.0)


@pytest.mark.parametrize("level", LEVELS)
def test_twice_the_depth_is_far_from_the_square_of_the_work(level, monkeypatch):
    steps, step = [], Tracer.step

    def counted(tracer):
        steps[-1] += 1
        step(tracer)

    monkeypatch.setattr(Tracer, "step", counted)
    for depth in (5, 10):
        steps.append(0)
        function = nest(level, depth)
        found = call_compiled(strictly(pijit.jit, function, "numpy"), "numpy", *arguments())
        assert_same(found, function(*arguments()), ulps=0)
    assert steps[1] < 5 * steps[0]


def first_over(x, limit):
    total = 0.0
    for value in x:
        total += value * value
        if limit is not None and total > limit:
            break
    else:
        total += 100
    return total


def meets_another_loop_in_later_trips(x):
    total, is_later = 0.0, False
    for value in x:
        for limit in (None, 0.3):
            if is_later or limit:
                total += first_over(x * value, limit)
        is_later = True
    return total


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_drops_a_way_out_that_an_earlier_trace_had_there(backend):
    function = meets_another_loop_in_later_trips
    assert_same(call_compiled(strictly(pijit.jit, function, backend), backend, X), function(X))
    gradient = call_compiled(strictly(pijit.grad, function, backend), backend, X)
    assert_gradients(function, [X], [gradient])


@pytest.mark.parametrize("backend", BACKENDS)
def test_branches_nest_35_deep(backend):
    tests = [f"{' ' * n}if x[0] > {n / 40}:\n{' ' * n} s += x[1] * {n}" for n in range(1, 36)]
    function = defined(["def f(x):", " s = x[2]", *tests, " return s * s"])
    jitted, gradient = (strictly(each, function, backend) for each in (pijit.jit, pijit.grad))
    for x in (X + 0.01, X[::-1] + 0.01):
        assert_same(call_compiled(jitted, backend, x), function(x), ulps=0)
        assert_gradients(function, [x], [call_compiled(gradient, backend, x)])
