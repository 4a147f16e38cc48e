"""Loops that write single elements of an array, and bind its name to a new one now and then."""

import re
import types

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, captured, strictly

import pijit

X = np.random.default_rng(0).uniform(-1, 1, 23)


def own(x):
    dose = x.copy()
    for step in range(len(x)):
        dose[step] += dose[step - 1] * x[step]
        dose = np.sin(dose) if step % 7 == 6 else dose
    return dose


def argument(x):
    for step in range(len(x)):
        if x[step] > 0.6:
            x = 0.5 * x
        elif x[step] < -0.8:
            x = x * x
        x[step] += x[step - 1] / 2
    return x


def attribute(x):
    tank = types.SimpleNamespace(level=2 * x)
    for step in range(len(x)):
        tank.level[step] *= tank.level[step - 1]
        if step % 9 == 8:
            tank.level = tank.level[::-1] + 1
    return tank.level


def inner_loop(x):
    dose = x.copy()
    for step in range(len(x)):
        dose[step] += dose[step - 1]
        while dose[step] > 1:
            dose = 0.8 * dose
    return dose


def first_is_kept(x):
    first = dose = x.copy()
    for step in range(len(x)):
        dose[step] += dose[step - 1]
        if step % 7 == 6:
            dose = 0.5 * dose
    return first * dose


UNSEEN = [own, argument, attribute, inner_loop, first_is_kept]


def whole_arrays_of_a_trip(jitted):
    """Return the lines of the outermost loop's own nodes that make an array as long as `X`."""
    graph = pijit.dump(jitted, stages=["graph"])
    body = graph.partition("region body")[2].partition(f"\n{' ' * 10}return")[0]
    return re.findall(rf"^ {{10}}%.*f64\[{len(X)}\].* = (?!read).*", body, re.MULTILINE)


@pytest.mark.parametrize("function", UNSEEN)
def test_a_trip_copies_no_array(function):
    jitted, given, expected = captured(function), X.copy(), X.copy()
    assert_same((jitted(given), given), (function(expected), expected))
    assert not whole_arrays_of_a_trip(jitted)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gradients(backend):
    def total(x):
        return sum(function(x.copy()) @ X for function in UNSEEN)

    found = call_compiled(strictly(pijit.grad, total, backend), backend, X)
    assert_gradients(total, [X], [found])


def last_is_kept(x):
    dose, last = x.copy(), x
    for step in range(len(x)):
        dose[step] += last[step - 1]
        if step % 7 == 6:
            last, dose = dose, 0.5 * dose
    return dose, last


def view_is_kept(x):
    dose = x.copy()
    tail = dose[1:]
    for step in range(len(x)):
        dose[step] += tail[0]
        if step % 7 == 6:
            dose = 0.5 * dose
    return dose, tail


def new_one_has_two_names(x):
    dose, best = x.copy(), x
    for step in range(len(x)):
        dose[step] += best[step - 1]
        if step % 7 == 6:
            best = dose = 0.5 * dose
    return dose, best, dose is best


def kept_in_a_list(x):
    dose, history = x.copy(), []
    for step in range(len(x)):
        dose[step] += 1
        if step % 7 == 6:
            history.append(dose)
            dose = 0.5 * dose
    return dose, np.array(history)


def kept_by_the_caller(x):
    def settled(dose, step):
        if step % 7 == 6:
            dose = 0.5 * dose
        return dose

    dose, total = x.copy(), 0.0
    for step in range(len(x)):
        dose[step] += 1
        total += settled(dose, step)[0] - dose[0]
    return total


def kept_in_a_closure(x):
    dose = first = x.copy()
    peek = lambda: first[0]  # noqa: E731
    for step in range(len(x)):
        dose[step] += peek()
        if step % 7 == 6:
            dose = 0.5 * dose
    return dose


def order_changes(x):
    grid = np.outer(x[:3], x[3:6])
    for step in range(len(x)):
        grid[step % 3, 0] += 1
        if step % 7 == 6:
            grid = 0.5 * grid.T
    return grid, grid.ravel("K")


@pytest.mark.parametrize(
    "function",
    [
        *(last_is_kept, view_is_kept, new_one_has_two_names, kept_in_a_list),
        *(kept_by_the_caller, kept_in_a_closure, order_changes),
    ],
)
def test_an_array_with_another_name_is_left_alone(function):
    assert_same(pijit.jit(function, backend="numpy")(X), function(X))
