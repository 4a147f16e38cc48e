"""Lists of floats that are long, or come in many lengths, are read as one array."""

import copy
import math

import numpy as np
import pytest
from oracle import assert_close

import pijit


def present_value(xs, other):
    value, discount = 0.0, 1.0
    for x in xs:
        discount /= 1.03
        value += discount * x
    return value


def roughness(xs, other):
    return sum((xs[i] - xs[i - 1]) ** 2 for i in range(1, len(xs)))


def as_an_array(xs, other):
    return np.sum(np.asarray(xs) ** 2) + xs[-1]


def zipped(xs, other):
    return sum([n * math.sin(a * b) for n, (a, b) in enumerate(zip(xs, other, strict=True))])


def changed(xs, other):
    xs[2] = xs[3] + 1.0
    return other[2]


def grown(xs, other):
    other.append(xs[0])
    return len(xs)


def chosen_and_changed(xs, other):
    chosen = xs if xs[0] > 1.5 else other
    chosen[1] = -1.0
    return chosen is xs


def handed_back(xs, other):
    return xs, xs[1:], (other if xs[0] > 1.5 else xs), list(xs), xs + other


def of_builtins(xs, other):
    first, *rest = xs
    return min(xs), sorted(xs)[1], xs == other, first in other, len(rest), tuple(xs), xs * 2


def past_the_end(xs, other):
    return sum(xs[i] for i in range(12))


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except (IndexError, TypeError, ValueError) as error:
        return str(error)
    parts = result if type(result) is tuple else ()
    return result, arguments, [[part is each for each in arguments] for part in parts]


def floats(length, kind=float):
    return [*map(kind, np.random.default_rng(length).uniform(1, 2, length))]


@pytest.mark.parametrize("function", [present_value, roughness, as_an_array, zipped])
def test_lengths_share_a_graph_with_its_gradient(function):
    jitted, gradient = pijit.jit(function, wait=True), pijit.grad(function, backend="numpy")
    for length in (10, 11, 30, 200):
        xs, other = floats(length), floats(length)[::-1]
        assert_close(jitted(xs, other), function(xs, other))
        found = gradient(xs, other)
        assert type(found) is list and {*map(type, found)} == {np.float64}
        step = np.random.default_rng(0).normal(size=length)
        ends = [function((np.array(xs) + h * step).tolist(), other) for h in (1e-6, -1e-6)]
        assert np.dot(found, step) == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-4)
    assert pijit.stats(jitted).native_calls == 4
    for each in (pijit.stats(jitted), pijit.stats(gradient)):
        assert each.graphs == 2 and not each.breaks


@pytest.mark.parametrize(
    "function",
    [present_value, changed, grown, chosen_and_changed, handed_back, of_builtins, past_the_end],
)
def test_such_a_list_stays_a_list(function):
    jitted = pijit.jit(function, backend="numpy")
    cases = [(floats(n), floats(n + 1)) for n in (12, 13, 14, 9, 150, 0)]
    cases += [
        (floats(15),) * 2,
        (floats(16, np.float64), floats(16)),
        ([*floats(16), 1], floats(9)),
    ]
    for case in cases:
        got, expected = (outcome(each, copy.deepcopy(case)) for each in (jitted, function))
        assert repr(got) == repr(expected)


@pytest.mark.parametrize(
    "expression",
    ["xs * n", "n * xs[1:]", "xs == t", "xs > t", "xs / t", "abs(xs)", "pow(xs, t)", "a + xs"],
)
def test_an_operator_does_not_take_such_a_list_for_an_array(expression):
    function = eval(f"lambda xs, n, t, a: {expression}")
    jitted = pijit.jit(function, backend="numpy")
    for n in (9, 10):
        arguments = floats(n), n, 1.5, np.ones(n)
        assert repr(outcome(jitted, arguments)) == repr(outcome(function, arguments))


@pytest.mark.parametrize("length", [3, 150])
def test_a_nan_is_found_by_its_identity(length):
    def search(xs, other):
        return xs[1] in other, (xs[0], xs[1]) == (other[0], other[1])

    jitted, xs = pijit.jit(search, backend="numpy"), [1.0, math.nan, *floats(length)]
    for case in (floats(length + 2),) * 2, (xs, xs[:]), (xs, [x + 0 for x in xs]):
        assert jitted(*case) == search(*case)


def test_a_long_list_is_not_copied_for_a_few_items():
    def latest(xs):
        return xs[-1] - xs[0] + len(xs)

    jitted = pijit.jit(latest, backend="numpy")
    for xs in floats(200), floats(6000), ["a", "b"] * 99 + floats(9):
        xs[0] = 1.0
        assert jitted(xs) == latest(xs)
    assert pijit.stats(jitted).graphs == 1 and not pijit.stats(jitted).breaks


def test_other_transforms_take_a_long_list():
    def cubes(xs):
        return np.sum(np.array(xs) ** 3)

    xs = floats(130)
    _, slope = pijit.jvp(cubes, (xs,), ([1.0] * 130,))
    assert_close(slope, 3 * np.sum(np.square(xs)))
    assert_close(pijit.jacobian(cubes, backend="numpy")(xs), [*3 * np.square(xs)])
    twice = pijit.grad(lambda xs: sum(pijit.grad(cubes)(xs)), backend="numpy")
    assert_close(twice(xs), [*6 * np.array(xs)])
