"""Random whole-array programs, large enough for tiles, swapped buffers and threads."""

import random

import numpy as np

# `h` and `g` are tall, `w` is square, and `u` and `v` are grids.
TALL_STEPS = [
    "h = np.tanh(h @ w)",
    "h = h @ w.T * 0.3 + g",
    "g = (h - h.mean(axis=0)) @ w / 3",
    "h = h / np.sqrt(1 + np.sum(g * g, axis=1, keepdims=True))",
    "w = w + h.T @ g / len(h)",
    "g = g + h[::-1] @ w * 0.1",
    "g = np.cumsum(h @ w, axis=0) / len(h) + g",
    "h = (np.stack([h, g]) @ np.stack([w, w.T])).mean(axis=0) / 3",
    "g = g / (2 + w[0, 0] ** 2) + 1 / (3 + h * h)",
    "total += np.sum((h @ w[:, :5]) ** 2) / len(h)",
]
GRID_STEPS = [
    "u[1:-1, 1:-1] = 0.3 * (u[2:, 1:-1] + u[:-2, 1:-1] + {0}[1:-1, 2:])",
    "u[1:] += 0.2 * np.sin(u[:-1] - {0}[1:])",
    "u[:, 2:-1] -= 0.1 * (u[:, 3:] * {0}[:, :-3] - u[:, 1:-2])",
    "u[...] = 0.5 * u[::-1] + 0.2 * {0}",
    "u[1:], v[:-1] = u[:-1] * 0.9, v[1:] * 0.5 + u[1:] * 0.2",
    "v = 0.6 * v[:, ::-1] + 0.1 * u",
    "edge *= 0.9",
    "if step % 2: u[2:, :-1] = 0.7 * u[1:-1, 1:]",
    "total += 0.01 * (edge.sum() + np.sum(u[1:] * {0}[:-1]))",
]


def _source(pick):
    tall = pick.choices(TALL_STEPS, k=pick.randint(2, 4))
    steps = [each.format(pick.choice("uv")) for each in pick.choices(GRID_STEPS, k=3)]
    lines = [
        "total, g, u, v = 0.0, np.cos(h), grid.copy(), grid * grid",
        "edge = u[1]",
        *tall,
        "for step in range(steps):",
        *(f"    {step}" for step in steps),
        "return total + np.sin(h + g).mean() + np.sum(np.cos(w)) + np.sum(np.sin(u + v)) / 100",
    ]
    return "\n    ".join(["def program(h, w, grid, steps):", *lines])


def generate(seed):
    """The function, its source, and inputs of two sizes."""
    source, scope = _source(random.Random(seed)), {"np": np}
    exec(source, scope)
    numbers = np.random.default_rng(seed)
    width = numbers.choice([9, 16, 23])
    samples = [
        (
            numbers.normal(size=(numbers.integers(*rows), width)),
            numbers.normal(size=(width, width)) / 2,
            numbers.normal(size=numbers.integers(*sides, 2)),
            steps,
        )
        for rows, sides, steps in [((1500, 2500), (40, 130), 9), ((2, 900), (4, 60), 10)]
    ]
    return scope["program"], source, samples
