"""Seeded programs of `+`, `-`, `*`, `/` and `sqrt`, on numbers that make rounding show.

A program takes two arrays `x` and `y`, and Python floats `p` and `q`. Its values are used twice,
cancelled, floored and compared, on whole arrays and in loops.
"""

import random

import numpy as np

EXPRESSIONS = [
    *("{0} * {1} + {2}", "{0} - {1} * {2}", "{0} * {0} - {1} * {1}", "{0} * {1} - {1} * {0}"),
    *("({0} + {1}) + {2}", "{0} + ({1} - {2})", "{0} / {1}", "{0} / 3", "{0} / 0.1 * {1}"),
    *("np.sqrt({0} * {0} - {1} * {1})", "1 / np.sqrt(abs({0}))", "{0} * 0.1 * 10 - {1}"),
    *("np.floor({0} * {1} - {2})", "np.where({0} * {1} == {2} * {1}, {0}, {1} / {2})", "-{0} + 0"),
]
STEPS = [
    "total = total + {scalar}",
    "total -= {scalar}",
    "out[i] = {scalar}",
    "out[i % 3] += {scalar}",
    "if {scalar} > q: total += {scalar}",
    "best = max(best, {scalar})",
    "best = min(best, {scalar})",
    "total = 0.5 * total + {scalar}",
    "for j in range(i): total += x[j] * y[i] - p",
]
ODD = [0.0, -0.0, 0.1, 0.3, 1 / 3, 3.0, 1e-310, 3e-300, 1e-20, 1e30, np.inf, np.nan]


def _expression(choices, leaves, depth):
    if not depth:
        return choices.choice(leaves)
    parts = [f"({_expression(choices, leaves, choices.randrange(depth))})" for _ in range(3)]
    return choices.choice(EXPRESSIONS).format(*parts)


def _source(choices):
    lines, arrays = [], ["x", "y", "(x * p)", "y[::-1]"]
    for name in "abc":
        lines.append(f"{name} = {_expression(choices, arrays, 2)}")
        arrays.append(name)
    lines += ["grid = np.linspace(-p, p, len(x)) * a - np.arange(len(x)) * q"]
    lines += [f"pairs = {choices.choice(arrays)}[:, None] - b[None, :] * q"]
    lines += ["out, total, best = x.copy(), x[0], -y[0]", "for i in range(len(x)):"]
    scalars = ["x[i]", "y[i]", "(x[i] * p)", "(y[i - 1] + q)", "y[0]"]
    for step in choices.sample(STEPS, 3):
        while "{scalar}" in step:
            step = step.replace(
                "{scalar}", _expression(choices, scalars, choices.choice([1, 2])), 1
            )
        lines.append(f"    {step}")
    lines += ["return a, b, c, grid, pairs, out, total, best"]
    return "\n    ".join(["def program(x, y, p, q):", *lines])


def _sample(numbers, dtype, odd_share):
    x, y = numbers.uniform(-2, 2, (2, 75))
    for array in (x, y):
        is_odd = numbers.random(len(array)) < odd_share
        array[is_odd] = numbers.choice(ODD, is_odd.sum())
    y[::4] = x[::4]
    return x.astype(dtype), y.astype(dtype), *map(float, numbers.uniform(0.1, 2, 2))


def generate(seed):
    """Return the function, its source, and arguments of which the later ones are degenerate."""
    source, numbers, scope = _source(random.Random(seed)), np.random.default_rng(seed), {"np": np}
    exec(source, scope)
    dtype = np.float32 if seed % 3 == 2 else np.float64
    return scope["program"], source, [_sample(numbers, dtype, share) for share in (0, 0, 0.1, 0.9)]
