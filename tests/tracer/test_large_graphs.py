"""Programs that are long once they are unrolled or inlined, and loops over generators."""

import numpy as np
import pytest
from behaviour import as_plain, opaque
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, captured, strictly

import pijit

X = np.random.default_rng(0).normal(size=1000)


def graph_of(jitted):
    return pijit.dump(jitted, stages=["graph"])


def through_layers(x, layers):
    for weights in layers.values():
        x = x + 0.01 * np.tanh(weights * x)
    return np.sum(x * x)


def test_a_long_gradient_is_compiled_as_a_few_shared_functions(unoptimised):
    layers = {f"layer{k}": X[k : k + 4].copy() for k in range(250)}
    gradient = strictly(pijit.grad, through_layers, "c")
    found = call_compiled(gradient, "c", X[:4], layers)
    assert_gradients(through_layers, [X[:4], layers], [found])
    code = pijit.dump(gradient, stages=["c"])
    assert 0 < code.count("PJ_NEST function") < code.count("PJ_TRY(function") / 3


def relaxed(u, order, steps):
    history = []
    for _ in steps:
        u[1:-1] = (u[:-2] + u[2:]) / 2 + np.sum(u[u > 0.1]) / 100
        for place in order:
            u[place] *= 0.99
        history.append(u[order[0]] / 2)
    return np.array(history)


def test_functions_that_are_cut_from_a_graph_write_loop_and_leave_it(unoptimised):
    jitted, steps = strictly(pijit.jit, relaxed, "c"), (None,) * 70
    given, expected = X[:40].copy(), X[:40].copy()
    order = np.arange(2, 8)
    found = call_compiled(jitted, "c", given[::2], order, steps)
    assert_same((found, given), (relaxed(expected[::2], order, steps), expected), scale=1)
    assert "PJ_NEST function" in pijit.dump(jitted, stages=["c"])
    for function, u in ((jitted, given), (relaxed, expected)):
        with pytest.raises(IndexError):
            function(u[::2], order * 4, steps)
    assert_same(given, expected, scale=1)


def with_displays(x):
    total = np.eye(3)
    for item in x:
        total = total @ np.array([[1, item, 0], [*[item] * 2, 1], [0, 0, 1]]) / 2
        total += sum([item * k for k in (1, 2)]) * (2 in {1, 2, 3, len(x)})
    return total


@pytest.mark.parametrize(
    "function",
    [
        with_displays,
        lambda x: np.polyval(x, x / 4),
        lambda x: np.diff(x, len(x) - 8),
        lambda x: np.concatenate(x.reshape(-1, 2, 2), axis=1),
        lambda x: np.concatenate(x.reshape(-1, 2), axis=None),
        lambda x: np.stack(x.reshape(-1, 2), -1, dtype=complex),
    ],
)
def test_a_graph_does_not_grow_with_a_length(function):
    lengths = set()
    for x in (X[:32], X[:128]):
        jitted = captured(function)
        assert_same(jitted(x), function(x))
        lengths.add(graph_of(jitted).count("\n"))
    assert len(lengths) == 1


def by_name(x):
    table = {f"x{i}": x[i] * i for i in range(300)}
    return table["x299"] + table["x7"] + len(table)


def as_pairs(x):
    pairs = []
    for i in range(200):
        pairs.append((i, x[i]))
    return pairs[150]


def many_short_fills(x):
    total = 0.0
    for shift in (0.0,) * 30:
        table = {}
        for i in range(6):
            table[i] = x[i] + shift
        total += table[5]
    return total


@pytest.mark.parametrize("function", [by_name, as_pairs, many_short_fills])
def test_a_loop_that_cannot_stay_one_is_unrolled(function):
    assert_same(captured(function)(X), function(X))


def test_short_loops_around_a_long_one_do_not_multiply_it():
    def passes(x):
        total = 0.0
        for a in range(4):
            for b in range(4):
                for c in range(4):
                    for i in range(len(x)):
                        total += np.tanh(x[i] * a + b) * c + np.sin(x[i] - b) * np.cos(x[i] + c)
        return total

    jitted = captured(passes)
    assert_same(jitted(X[:100]), passes(X[:100]))
    assert graph_of(jitted).count("= tanh") <= 16


def test_a_loop_that_is_too_long_to_unroll_is_a_break():
    def fill(x):
        table = {}
        for i in range(4000):
            table[f"item {i}"] = np.sin(x[i % 7]) * 2 + np.cos(x[i % 5]) * 3
        return table["item 3999"]

    jitted = pijit.jit(fill, backend="numpy")
    assert_same(jitted(X), fill(X))
    assert "too-large" not in pijit.explain(jitted)
    assert pijit.stats(jitted).breaks


def running_means(x):
    total = 0.0
    for count, item in enumerate(x, 1):
        total += item
        yield total / count


def first_large(x):
    steps = 0
    for mean in running_means(x):
        if abs(mean) < 0.01:
            return mean * steps
        if steps > 900:
            break
        steps += 1
    else:
        return -1.0
    return np.float64(steps)


GENERATORS = {
    "sum": lambda x: sum(x[i] ** 2 for i in range(len(x))),
    "filter": lambda x: sum(item for item in x if item > 0),
    "max": lambda x: max(a * b for a, b in zip(x, x[::-1], strict=True)),
    "min of an array": lambda x: min(x) + min(x[:0], default=2.0),
    "any": lambda x: x[0] * any(item > 2.5 for item in x) + x[1] * all(item > -9 for item in x),
    "nested": lambda x: sum(sum(x[i] * x[j] for j in range(i)) for i in range(200)),
    "chained": lambda x: sum(map(np.tanh, (2 * mean for mean in running_means(x)))),
    "list": lambda x: np.array(list(running_means(x))) @ x,
    "own loop": first_large,
    "enumerate": lambda x: max(k * mean for k, mean in enumerate(running_means(x), 1)),
    "next": lambda x: x[next((i for i, item in enumerate(x) if item < -2), -1)],
}


@pytest.mark.parametrize("name", GENERATORS)
def test_a_loop_over_a_generator_stays_a_loop(name):
    function = GENERATORS[name]
    jitted = captured(function)
    for x in (X, np.abs(X), np.abs(X[:500])):
        assert_same(jitted(x), function(x), scale=1)
    assert len(graph_of(jitted).splitlines()) < 600


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_gradient_passes_through_generators(backend):
    def function(x):
        return GENERATORS["chained"](x) + GENERATORS["filter"](x) + first_large(x)

    gradient = strictly(pijit.grad, function, backend)
    assert_gradients(function, [X], [call_compiled(gradient, backend, X)])


def test_a_generator_goes_on_after_a_loop_that_left_it():
    def function(x):
        means = running_means(x)
        for mean in means:
            if mean < 0:
                break
        return next(means)

    assert_same(pijit.jit(function, backend="numpy")(X), function(X))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sum_that_may_be_of_nothing_is_differentiated_whole(dtype):
    def squares(x):
        return sum(item * item for item in x if item > 0)

    gradient, x = strictly(pijit.grad, squares, "numpy"), X.astype(dtype)
    assert_same(call_compiled(gradient, "numpy", x), 2 * np.maximum(x, 0))
    with pytest.raises(pijit.GradientError, match="one float"):
        gradient(-np.abs(x))


def test_next_raises_if_a_generator_has_no_item():
    assert not as_plain(lambda x: next(item for item in x if item > 9), X).breaks


def test_a_break_elsewhere_leaves_a_loop_over_a_generator_in_the_graph():
    def function(x):
        total = opaque(sum(item for item in x if item > 0))
        return np.sin(x * total)

    jitted = pijit.jit(function, backend="numpy")
    assert_same(jitted(X), function(X))
    assert "yield" not in pijit.explain(jitted)
    assert "loop(" in graph_of(jitted)
