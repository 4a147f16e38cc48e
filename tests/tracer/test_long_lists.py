"""Lists of numbers that are too long to be traced item by item."""

import collections
import copy
import math

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, strictly

import pijit
from pijit._runtime import dispatch


def ways_to_pay(amount):
    ways = [1] + [0] * amount
    for coin in (1, 2, 5):
        for total in range(coin, amount + 1):
            ways[total] += ways[total - coin]
    return ways


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_table_made_by_repetition(backend):
    jitted = strictly(pijit.jit, ways_to_pay, backend)
    for amount in (200, 300, 400):
        assert call_compiled(jitted, backend, amount) == ways_to_pay(amount)


def sieve(count):
    flags = [True] * count
    for step in range(2, 9):
        flags[step * step :: step] = [False] * len(flags[step * step :: step])
    return flags


def late_change(count):
    table = [0] * count
    for i in range(count):
        if i == 5:
            return table
        table[i] = i


@pytest.mark.parametrize(
    "function",
    [sieve, late_change, lambda n: [[0.5] * n, n * [True]], lambda n: len([[0] * n][0])],
)
def test_a_repetition_is_handed_back_as_it_stands(function):
    jitted = pijit.jit(function, backend="numpy")
    for count in (200, 300, 0, -3, np.int64(150)):
        assert repr(jitted(count)) == repr(function(count))


def test_a_table_of_fixed_length_may_change_its_type():
    def function(x):
        table = [0] * 130
        for i in range(20):
            table[i] = x * i
        return table[7]

    assert strictly(pijit.jit, function, "numpy")(0.5) == 3.5


def running_total(items):
    for i in range(1, len(items)):
        items[i] += items[i - 1]
    return items[-1]


@pytest.mark.parametrize("kind", [int, float, np.float32])
def test_an_outside_list_is_one_input(kind):
    jitted = strictly(pijit.jit, running_total, "numpy")
    for start in range(3):
        given, plain = ([kind(start + n % 7) for n in range(4000)] for _ in range(2))
        assert_same([jitted(given), given], [running_total(plain), plain])
    assert pijit.stats(jitted).graphs == 1


@pytest.mark.parametrize("odd", [1.5, True, 2**70])
def test_an_outside_list_may_gain_another_type(odd):
    jitted, items = pijit.jit(running_total, backend="numpy"), list(range(130))
    jitted(copy.copy(items))
    items[100] = odd
    assert repr(jitted(copy.copy(items))) == repr(running_total(items))


def test_gradients_pass_through_a_repetition():
    def function(x):
        table = [x[0] * x[1]] * 200
        for i in range(1, 200):
            table[i] += np.sin(table[i - 1])
        return table[3] + table[-1]

    x = np.array([0.3, 0.7])
    assert_gradients(function, [x], [strictly(pijit.grad, function, "numpy")(x)])


def test_a_stop_that_keeps_missing_is_given_up_by_its_cost(monkeypatch):
    def function(rows, x):
        for i in range(len(rows)):
            id(x)
            x = np.sin(x) * np.cos(x) + rows[i][0]
        return x

    monkeypatch.setattr(dispatch, "MOST_RETRACING_SECONDS", 0)
    rows = [collections.OrderedDict({0: 0.5})] * 200  # which the heap cannot look into
    jitted, arguments = pijit.jit(function, backend="numpy"), (rows, np.ones(2000))
    with pytest.warns(RuntimeWarning, match="too-many-variants"):
        assert_same(jitted(*arguments), function(*arguments))
    assert pijit.stats(jitted).graphs < 12


def rolling_rows(x):
    above = [1.0] * len(x)
    for i in range(len(x)):
        row = [0.5] * len(x)
        for j in range(1, len(x)):
            row[j] = math.sin(above[j] * row[j - 1] + x[i] * x[j]) / 2
        above = row
    return above[-1] + above[1]


def growing_rows(x):
    above = [float(x[0])]
    for i in range(len(x)):
        row = [1.0]
        for each in above:
            row.append(math.sin(each * x[i] + row[-1]) / 2)
        if x[i] > -0.5:
            above = row
    return sum(above)


def swapped_rows(x):
    above, row = [1.0] * len(x), [0.5] * len(x)
    for i in range(len(x)):
        for j in range(1, len(x)):
            row[j] = math.sin(above[j] * row[j - 1] + x[i] * x[j]) / 2
        above, row = row, above
    return above[-1] + row[1]


@pytest.mark.parametrize("function", [rolling_rows, growing_rows, swapped_rows])
def test_a_row_is_carried_round_a_loop(function):
    x = np.sin(np.arange(130.0))
    value, gradient = strictly(pijit.value_and_grad, function, "numpy")(x)
    assert value == pytest.approx(function(x))
    assert_gradients(function, [x], [gradient])


def test_a_carried_row_outlives_a_trip_though_nothing_reads_it_afterwards():
    x = np.sin(np.arange(130.0))
    gradient = call_compiled(strictly(pijit.grad, rolling_rows, "c"), "c", x)
    assert_gradients(rolling_rows, [x], [gradient])


def test_a_carried_row_with_two_names_stays_one_list():
    def function(x):
        first = second = [0.0] * 200
        for i in range(len(x)):
            first[i] = float(x[i])
            if second[i] > 0.5:
                first = second = [second[i]] * 200
        return first, first is second

    x = np.sin(np.arange(150.0))
    assert pijit.jit(function, backend="numpy")(x) == function(x)


@pytest.mark.parametrize("length", [10, 150])
def test_outside_lists_may_swap_names(length):
    def function(a, b):
        for _ in range(5):
            for i in range(1, len(a)):
                a[i] += b[i - 1]
            a, b = b, a
        return a[4]

    given, plain = ([[1.0] * length, [2.0] * length] for _ in range(2))
    assert (pijit.jit(function, backend="numpy")(*given), given) == (function(*plain), plain)
