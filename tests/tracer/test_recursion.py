"""Recursion as a function of the graph, judged by CPython and by finite differences."""

import copy
import sys
import threading
import tracemalloc
import types

import numpy as np
import pytest
from oracle import (
    BACKENDS,
    assert_close,
    assert_gradients,
    assert_same,
    call_compiled,
    captured,
    differences,
    strictly,
)

import pijit


def vector(length):
    return np.random.default_rng(length).normal(size=length)


def has_function(jitted):
    return "recur(" in pijit.dump(jitted, stages=["graph"])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def fft(x):
    n = len(x)
    if n == 1:
        return x
    even, odd = fft(x[0::2]), fft(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(n // 2) / n) * odd
    return np.concatenate([even + turned, even - turned])


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, split = a[high], low
    for i in range(low, high):
        if a[i] < pivot:
            a[i], a[split] = a[split], a[i]
            split += 1
    a[high], a[split] = a[split], a[high]
    quicksort(a, low, split - 1)
    quicksort(a, split + 1, high)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def euclid(a, b):
    if b == 0:
        return a, (1, 0)
    divisor, (x, y) = euclid(b, a % b)
    return divisor, (y, x - a // b * y)


def search(a, wanted, low, high):
    if low >= high:
        return None
    middle = (low + high) // 2
    if a[middle] == wanted:
        return middle
    if a[middle] < wanted:
        return search(a, wanted, middle + 1, high)
    return search(a, wanted, low, middle)


def queens(columns, row):
    if row == len(columns):
        return 1
    count = 0
    for column in range(len(columns)):
        for earlier in range(row):
            if abs(columns[earlier] - column) in (0, row - earlier):
                break
        else:
            columns[row] = column
            count += queens(columns, row + 1)
    return count


def counted_halvings(x, tally):
    tally.calls += 1
    return x if x < 1 else counted_halvings(x / 2, tally) + counted_halvings(x / 3, tally)


def breakpoints(width):
    points = [0.0]

    def refine(a, b):
        if abs(np.sin(b) - np.sin(a)) < 0.05:
            points.append(b)
        else:
            refine(a, (a + b) / 2)
            refine((a + b) / 2, b)

    refine(0.0, width)
    return np.array(points)


def steps(x, depth):
    return steps(x + 0.01 * np.sin(x), depth - 1) if depth else x


def solved(matrix, x):
    return x if np.linalg.norm(x) < 1e-3 else x + solved(matrix, np.linalg.solve(matrix, x))


VALUES = {
    "numbers": (fibonacci, 18),
    "halves of an array": (fft, vector(512) + 0j),
    "writes": (quicksort, vector(300), 0, 299),
    "two functions": (is_even, 301),
    "tuples": (euclid, np.int64(832040), np.int64(514229)),
    "none or a number": (search, np.arange(100.0), 37.5, 0, 100),
    "in a loop": (queens, np.zeros(6, int), 0),
    "a list": (breakpoints, 1.5),
    "two hundred deep": (steps, vector(5), 200),
    "a library call": (solved, 2 * np.eye(60) + 0.01, vector(60)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", VALUES)
def test_values_and_writes(name, backend):
    function, *args = VALUES[name]
    jitted, given, expected = (
        strictly(pijit.jit, function, backend),
        *map(copy.deepcopy, [args] * 2),
    )
    result, plain = call_compiled(jitted, backend, *given), function(*expected)
    if plain is None:
        assert result is None
    else:
        assert_same(result, plain, scale=100)
    assert_same(given, expected)
    assert has_function(jitted)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_attribute_is_carried_through_the_calls(backend):
    jitted = strictly(pijit.jit, counted_halvings, backend)
    own, plain = types.SimpleNamespace(calls=0), types.SimpleNamespace(calls=0)
    assert call_compiled(jitted, backend, 500.0, own) == counted_halvings(500.0, plain)
    assert own == plain


def simpson(p, a, b, whole):
    def rule(a, b):
        middle = np.exp(-p[0] * ((a + b) / 2) ** 2)
        return (b - a) / 6 * (np.exp(-p[0] * a * a) + 4 * middle + np.exp(-p[0] * b * b)) * p[1]

    left, right = rule(a, (a + b) / 2), rule((a + b) / 2, b)
    if abs(left + right - whole) < 1e-5:
        return left + right
    return simpson(p, a, (a + b) / 2, left) + simpson(p, (a + b) / 2, b, right)


def integral(p):
    return simpson(p, 0.0, 3 * p[2], 0.0)


def weighted_spectrum(x):
    return np.sum(np.abs(fft(np.tile(x, 32) * np.arange(256) + 0j)) * np.sin(np.arange(256)))


def weighted_order(x):
    a = np.sin(x)
    quicksort(a, 0, len(a) - 1)
    return np.sum(a * a * np.arange(len(a)))


def branching(x, level):
    if x[0] * level > 5:
        return np.cos(x)
    total = np.tanh(x)
    for k in range(int(level) % 3 + 1):
        total = total * np.sin(branching(np.abs(x) * 1.1 + 0.01 * k, level + 1) + x)
    branching(x, level + 2)  # whose result is dropped
    return total


def in_a_loop(x):
    total = 0.0
    for k in range(5):
        total += np.sum(branching(np.abs(x) + 0.7 + 0.1 * k, 1.0))
    return total


GRADIENTS = {
    "adaptive quadrature": (integral, np.array([1.3, 0.7, 0.9])),
    "halves of an array": (weighted_spectrum, vector(8)),
    "writes": (weighted_order, vector(12)),
    "in loops": (in_a_loop, vector(3)),
    "two hundred deep": (lambda x: np.sum(steps(x, 200) ** 2), vector(5)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name, backend):
    function, x = GRADIENTS[name]
    gradient = strictly(pijit.grad, function, backend)
    assert_gradients(function, [x], [call_compiled(gradient, backend, x)], tolerance=1e-5)
    assert has_function(gradient)


@pytest.mark.parametrize("name", GRADIENTS)
def test_forward_mode_and_second_derivatives(name, uncompiled):
    function, x = GRADIENTS[name]
    gradient = pijit.grad(function, fullgraph=True)
    assert_close(pijit.jvp(function, [x], [x])[1], gradient(x) @ x)
    assert_close(pijit.hessian(function, fullgraph=True)(x), differences(gradient, x), 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_backward_from_a_tensor(backend):
    jitted, x = strictly(pijit.jit, in_a_loop, backend), vector(3)
    for _ in range(2):  # the second time, the passes have been split
        jitted(tensor := pijit.Tensor(x, requires_grad=True)).backward()
        assert_gradients(in_a_loop, [x], [tensor.grad], tolerance=1e-5)
        pijit.wait()


def test_a_small_recursion_is_inlined():
    def legendre(n, x):
        if n < 2:
            return x**n
        return ((2 * n - 1) * x * legendre(n - 1, x) - (n - 1) * legendre(n - 2, x)) / n

    jitted = captured(legendre)
    assert_same(jitted(8, vector(4)), legendre(8, vector(4)))
    assert not has_function(jitted)


def test_a_recursion_over_objects_is_inlined_at_any_depth():
    def total(link, x):
        return x if link is None else total(link.rest, np.sin(x) + link.shift)

    chain = None
    for number in range(60):
        chain = types.SimpleNamespace(rest=chain, shift=float(number))
    assert_same(captured(total)(chain, vector(3)), total(chain, vector(3)))


@pytest.mark.filterwarnings("ignore:.*too-large")
def test_a_write_to_a_callers_own_array_is_not_lost():
    def shift(a, depth):
        a += 1
        if a[0] < depth:
            inner = a * 2
            shift(inner, depth)
            a[1] = inner[1]

    given, expected = np.ones(2), np.ones(2)
    pijit.jit(shift, backend="numpy")(given, 500.0)
    shift(expected, 500.0)
    assert_same(given, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_error_deep_inside_leaves_the_earlier_writes(backend):
    def walk(marks, place):
        marks[place] += 1
        if marks[place] < 5:
            walk(marks, place + 1)

    given = np.zeros(40)
    with pytest.raises(IndexError):
        strictly(pijit.jit, walk, backend)(given, 0)
    assert_same(given, np.ones(40))


def descend(x):
    return 0 if x < 0 else 1 + descend(x - 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_endless_recursion_raises_as_in_python(backend):
    jitted = strictly(pijit.jit, descend, backend)
    assert call_compiled(jitted, backend, 300.0) == 301
    with pytest.raises(RecursionError):
        jitted(np.inf)


def test_a_recursion_that_outgrows_the_machine_stack_is_left_to_cpython():
    jitted, results, limit = strictly(pijit.jit, descend, "c"), [], sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    threading.stack_size(1 << 20)
    try:
        jitted(10.0)
        thread = threading.Thread(target=lambda: results.append(jitted(100_000.0)))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(0)
        sys.setrecursionlimit(limit)
    assert results == [100_001]
    assert "side-exit" in pijit.explain(jitted)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_floating_point_error_that_is_set_to_raise_does_so(backend):
    def grow(x, n):
        return 1.0 if n < 0 else min(grow(x * x, n - 1), x)

    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        strictly(pijit.jit, grow, backend)(np.float64(2), 20.0)


def test_a_backward_pass_without_enough_stack_raises_a_recursion_error():
    def backward_below(levels):
        return backward_below(levels - 1) if levels else result.backward()

    depth = sys.getrecursionlimit() * 2 // 3
    result = captured(steps)(pijit.Tensor(np.array(1.0), requires_grad=True), depth)
    with pytest.raises(RecursionError):
        backward_below(depth)


def printing_after(n, log):
    print(result := fibonacci(n))
    return result


def writing_after(n, log):
    log[0] += fibonacci(n)


def printing_before(n, log):
    print(n)
    return fibonacci(n)


@pytest.mark.parametrize("function", [printing_after, writing_after, printing_before])
def test_a_first_call_with_effects_does_not_leave_a_recursion_on_numpy(function, capsys):
    jitted, log = pijit.jit(function, backend="c"), np.zeros(1)
    assert (jitted(32, log) or log[0]) == 2178309
    assert pijit.stats(jitted).native_calls == 1
    assert len(capsys.readouterr().out.split()) == (function is not writing_after)


def test_a_custom_rule_at_the_bottom_of_a_recursion_has_no_forward_mode(uncompiled):
    clipped = pijit.custom_vjp(lambda x: x, lambda x, out, dout: (np.clip(dout, -0.5, 0.5),))

    def down(x, depth):
        return down(x, depth - 1) if depth else clipped(x)

    def tall(x):
        return np.arange(1.0, 9.0) * down(x, 40)

    assert_same(pijit.jacobian(tall)(1.0), np.full(8, 0.5))
    with pytest.raises(pijit.GradientError, match="forward mode"):
        pijit.jit(lambda x: pijit.jvp(tall, [x], [x]))(1.0)


def test_a_memory_budget_counts_the_tape_of_a_recursion():
    def function(x):
        for _ in range(100):
            x = steps(x, 40)
        return np.sum(x)

    x, gradient = vector(200), pijit.grad(function, memory_budget=1 << 20, backend="numpy")
    gradient(x)
    tracemalloc.start()
    try:
        gradient(x)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
