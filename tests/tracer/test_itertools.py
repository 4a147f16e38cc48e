"""Loops over `itertools` stay loops, whatever their lengths, and give CPython's items."""

import itertools as it
import math
import operator
import statistics

import numpy as np
import pytest
from object_graphs import assert_alike, assert_captured, outcome
from oracle import assert_gradients

import pijit

X = np.random.default_rng(0).normal(size=150)
SECOND = operator.itemgetter(1)


def positive(x):
    """A list whose length the data decide."""
    return [float(v) for v in x if v > 0]


def few(x):
    return 2 + int(x[0] > 0) + int(x[2] > 0)


CASES = {
    "product": lambda x: list(it.product(range(few(x)), range(2, 30, 3))),
    "product of lists": lambda x: list(it.product(positive(x), "ab", x[:5])),
    "product of many": lambda x: list(it.product((-1, 1), repeat=7)),
    "product of few": lambda x: [x[i] * j for i, j in it.product(range(3), (0.5, 2))],
    "product of none": lambda x: list(it.product(range(few(x) - 9), x)),
    "combinations": lambda x: list(it.combinations(range(few(x) + 3), 3)),
    "combinations of rows": lambda x: sum(a @ b for a, b in it.combinations(x.reshape(-1, 3), 2)),
    "combinations of a list": lambda x: list(it.combinations(positive(x), 2)),
    "too long a combination": lambda x: list(it.combinations(range(few(x)), 5)),
    "long combinations": lambda x: list(it.combinations(range(few(x) + 5), 5)),
    "long with replacement": lambda x: list(it.combinations_with_replacement(x[: few(x)], 4)),
    "with replacement": lambda x: list(it.combinations_with_replacement(range(few(x)), 3)),
    "permutations": lambda x: list(it.permutations(range(5))),
    "short permutations": lambda x: list(it.permutations(x[: few(x) + 1], 3)),
    "accumulate": lambda x: list(it.accumulate(positive(x))),
    "accumulate from": lambda x: list(it.accumulate(x, max, initial=0)),
    "chain": lambda x: list(it.chain(positive(x), range(few(x)), (None,))),
    "flatten": lambda x: list(it.chain.from_iterable([[n] * (n % 3) for n in range(9 * few(x))])),
    "count": lambda x: next(n for n in it.count(3, 2) if x[n] > 1.5),
    "count beside": lambda x: list(zip(it.count(0.5), x, strict=False)),
    "cycle": lambda x: [v * sign for v, sign in zip(x, it.cycle((1, -1, 0)), strict=False)],
    "cycle of a list": lambda x: list(it.islice(it.cycle(positive(x)), 200)),
    "repeat": lambda x: list(it.repeat(x[0], few(x))),
    "repeat for ever": lambda x: list(map(pow, x, it.repeat(2))),
    "islice": lambda x: list(it.islice(x, few(x), 140, few(x))),
    "islice to the end": lambda x: list(it.islice(positive(x), 5, None)),
    "pairwise": lambda x: [b - a for a, b in it.pairwise(positive(x))],
    "pairwise rows": lambda x: sum(a @ b for a, b in it.pairwise(x.reshape(-1, 1))),
    "starmap": lambda x: list(it.starmap(operator.mul, enumerate(x))),
    "takewhile": lambda x: list(it.takewhile(lambda v: v > -2, x)),
    "dropwhile": lambda x: list(it.dropwhile(lambda v: v > -2, x)),
    "filterfalse": lambda x: list(it.filterfalse(lambda v: v > 0, x)),
    "compress": lambda x: list(it.compress(range(len(x)), x > 0)),
    "zip_longest": lambda x: list(it.zip_longest(positive(x), x, fillvalue=0)),
    "zip_longest of generators": lambda x: list(it.zip_longest((v for v in x if v > 0), x)),
    "itemgetter": lambda x: (max(enumerate(x), key=SECOND), operator.itemgetter(2, few(x))(x)),
    "attrgetter": lambda x: operator.attrgetter("T.shape", "size")(x),
    "a range's item": lambda x: (range(3, 40, 4)[few(x)], range(few(x), -9, -2)[-2]),
    "fsum and dist": lambda x: (math.fsum(positive(x)), math.dist(positive(x), positive(2 * x))),
    "mean of ints": lambda x: [statistics.mean(range(few(x) + n)) for n in (0, 1)],
    "fmean": lambda x: statistics.fmean(positive(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_items_are_cpythons(name):
    assert_captured(CASES[name], X)


def ties(x):
    counter, found = it.count(), []
    for v in x:
        if v > 0:
            found.append((v, next(counter)))
    return found


def rest_after_a_slice(x):
    items = (v for v in x if v > 0)
    return list(it.islice(items, 1, 6, 3)), list(items)


def changed_meanwhile(x):
    items, total = positive(x), 0.0
    for a, b in it.combinations(items, 2):
        items[-1] += 1
        total += a * b
    for a, b in it.product(x, repeat=2):
        x[-1] = a
        total += b
    return total


def early_exit(x):
    for i, j in it.combinations(range(len(x)), 2):
        if x[i] * x[j] > 0.5:
            break
        x[j] += 0.01
    assert i < 9
    return i, j, next(it.product((1, 2, 3, 4), repeat=3))


def as_constants(x):
    return {f"{i}{j}": x[i] for i, j in it.product(range(6), range(6))}


@pytest.mark.parametrize(
    "function", [ties, rest_after_a_slice, changed_meanwhile, early_exit, as_constants]
)
def test_an_iterator_takes_its_items_when_cpythons_does(function):
    assert_captured(function, X[:40])


def pair_energy(x):
    total = 0.0
    for i, j in it.combinations(range(len(x)), 2):
        total += np.exp(-((x[i] - x[j]) ** 2))
    return total + sum(it.accumulate(x, operator.mul)) + statistics.mean(x**2)


def test_gradients_pass():
    gradient = pijit.grad(pair_energy, wait=True, fullgraph=True, backend="numpy")
    assert_gradients(pair_energy, [X[:10]], [gradient(X[:10])])


@pytest.mark.parametrize(
    "data", [X, [1e16, 1.0, -1e16, 0.1], [1.0, 1 + 2**-52, 2.0, 1e-300], [0.1] * 7, [1, 2.5, True]]
)
def test_the_mean_is_rounded_once(data):
    result = assert_captured(lambda data: statistics.mean(data), data)(data)
    assert result == statistics.mean(data)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: list(it.islice(x, -few(x))),
        lambda x: list(it.islice(x, 0, 4, few(x) - 4)),
        lambda x: list(it.islice(x, 2.0)),
        lambda x: list(it.combinations(x, -1)),
        lambda x: list(it.combinations(x)),
        lambda x: list(it.product(x, 3)),
        lambda x: it.takewhile(None, 3),
        lambda x: it.repeat(1, "2"),
        lambda x: range(few(x))[7],
        lambda x: range(2**70, 2**71)[few(x)],
        lambda x: statistics.mean(v for v in x if v > 9),
        lambda x: statistics.mean(np.arange(4)),
        lambda x: operator.attrgetter(1),
        lambda x: repr(operator.itemgetter(few(x), "a")),
        lambda x: type(it.chain(x)),
    ],
)
def test_errors_and_odd_cases_are_cpythons(function):
    assert_alike(outcome(pijit.jit(function, wait=True), [X]), outcome(function, [X]))


@pytest.mark.parametrize("make", [it.count, lambda: it.product(range(9), repeat=2)])
def test_an_iterator_that_is_returned_is_the_real_one(make):
    assert type(pijit.jit(lambda x: (x + 1, make()), wait=True)(X)[1]) is type(make())
