"""Generators that delegate, that are zipped, that hold a `try`, or that `next` advances."""

import contextlib
import math

import numpy as np
import pytest
from behaviour import assert_whole, judged, side_exits
from oracle import assert_close, differences

import pijit

DATA = np.sin(np.arange(1.0, 140.0))  # too long to be unrolled


def positives(xs):
    for x in xs:
        if x > 0:
            yield x


def orbit(x):
    while True:
        yield x
        x = np.cos(x)
        yield 0.5 * x


def cells(xs):
    yield 1.0
    for i in range(1, len(xs), 30):
        for k, x in enumerate(reversed(xs[:i])):
            if k % 7 == 0:
                yield x * k


def joined(xs):
    yield xs[0] ** 2
    yield from positives(xs)
    yield from xs[::2]
    yield from (0.5, xs[1])


def roots(xs, log):
    try:
        for x in xs:
            with contextlib.suppress(ValueError):
                yield math.sqrt(x)
    finally:
        log[0] += 1


def delegates(xs):
    total = 0.0
    for x in joined(xs):
        total = 0.9 * total + x
        if total > 9.0:
            break
    return total


def zips(xs):
    total = sum(a * b for a, b in zip(joined(xs), xs, strict=False))
    for i, a, b in zip(range(len(xs)), orbit(xs[0]), cells(xs), strict=False):
        total += np.sin(i + a * b)
    return total


def pairs_up(xs):
    items = positives(xs)
    return sum(a * np.cos(b) for a, b in zip(items, items, strict=False))


def steps(xs):
    points, found, total = orbit(xs[0]), positives(xs), 0.0
    for x in xs:
        total += next(points) * next(found, 0.25)
        if x > 0.5:
            total *= next(points)
    return total


def steps_until_it_ends(xs):
    items = cells(xs)
    total = next(items)
    while True:
        try:
            total = 0.9 * total + next(items)
        except StopIteration:
            return total


def resumes_a_loop(xs):
    items = (x * x for x in xs)
    total = next(x for x in items if x < 0.5)
    for i in range(len(xs) // 4):
        for x in items:
            total += x * i
            if x > 0.8:
                break
    return total + sum(items)


def steps_over_a_growing_list(xs):
    queue = [x for x in xs if x > 0.9]
    items, total = positives(queue), 0.0
    for x in xs:
        total = 0.9 * total + next(items, 0.25)
        if x > 0.3:
            queue.append(x * x)
    return total


def yields_in_a_try(xs):
    log = np.zeros(1)
    return sum(roots(xs, log)) + log[0]


def catches_from_a_generator(xs):
    total = 0.0
    for i in range(10):
        try:
            total += sum(math.log(x + 0.2 * i + 0.05) for x in xs)
            for x in (math.sqrt(each + 0.1 * i + 0.05) for each in xs[:3] - 1.5):
                total += x
        except ValueError:
            total += xs[i]
    return total


WHOLE = [
    *(delegates, zips, pairs_up, steps, steps_until_it_ends, resumes_a_loop, yields_in_a_try),
    *(catches_from_a_generator, steps_over_a_growing_list),
]


@pytest.mark.parametrize("function", WHOLE)
def test_the_loop_stays_a_loop_and_has_a_gradient(function):
    jitted = judged(function, DATA, calls=1)
    assert not (side_exits(jitted) or pijit.stats(jitted).breaks), pijit.explain(jitted)
    assert "loop(" in pijit.dump(jitted, stages=["graph"])
    direction = np.cos(np.arange(len(DATA)))
    slope = pijit.grad(function, backend="numpy", fullgraph=True)(DATA) @ direction
    assert_close(slope, differences(lambda h: function(DATA + h * direction), np.zeros(())), 1e-5)


def test_steps_run_natively():
    assert_whole(steps, DATA, backend="c")


def runs_out(xs):
    items = positives(xs)
    return [next(items) for _ in xs]


def drops_a_generator_in_its_try(xs):
    log = np.zeros(1)
    for x in roots(xs, log):
        if x > 0.9:
            break
    return log


def uses_what_it_returns(xs):
    def inner():
        yield from xs
        return 3.0

    def outer():
        yield (yield from inner())

    return sum(outer())


def shares_an_iterator(xs):
    source = iter(xs)
    items, total = positives(source), 0.0
    for _ in range(20):
        total += next(items) * next(source)
    return total


@pytest.mark.parametrize(
    "function", [runs_out, drops_a_generator_in_its_try, uses_what_it_returns, shares_an_iterator]
)
def test_the_rest_is_left_to_cpython(function):
    judged(function, DATA, calls=2)
