"""Kernels from several fields that fit no other group."""

import math

import numpy as np

from .registry import Array, kernel


@kernel(lambda rng, n: (rng.normal(size=(n, n + 4)), rng.normal(size=(n + 4, n))), 120, (0, 1))
def matmul_by_elements(a: Array, b: Array) -> Array:
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@kernel(lambda rng, n: (rng.integers(0, 4, n), rng.integers(0, 4, n + 7), 2, -1), 400)
def smith_waterman(a: Array, b: Array, match: int, gap: int) -> int:
    score = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    best = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            diagonal = score[i - 1, j - 1] + (match if a[i - 1] == b[j - 1] else -1)
            score[i, j] = max(0, diagonal, score[i - 1, j] + gap, score[i, j - 1] + gap)
            best = max(best, score[i, j])
    return int(best)


@kernel(lambda rng, n: (rng.normal(size=n), np.linspace(-3, 3, 200), 0.3), 2000, (0, 2))
def kernel_density(samples: Array, grid: Array, width: float) -> Array:
    density = np.zeros(len(grid))
    for i in range(len(grid)):
        for sample in samples:
            density[i] += math.exp(-0.5 * ((grid[i] - sample) / width) ** 2)
    return density / (len(samples) * width * math.sqrt(2 * math.pi))


@kernel(lambda rng, n: (100.0, 95.0, 0.05, 0.2, n), 1000, (0, 1, 2, 3))
def american_put(spot: float, strike: float, rate: float, volatility: float, steps: int) -> float:
    up = np.exp(volatility * np.sqrt(1 / steps))
    growth = np.exp(rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** (2.0 * np.arange(steps + 1) - steps)
    values = np.maximum(strike - prices, 0.0)
    for _ in range(steps):
        prices = prices[1:] / up
        held = (p * values[1:] + (1 - p) * values[:-1]) / growth
        values = np.maximum(held, strike - prices)
    return values[0]


@kernel(lambda rng, n: (1 + 0.1 * rng.random((n, n)), 0.3 * rng.random((n, n)), 40), 128, (0, 1))
def gray_scott(u: Array, v: Array, steps: int) -> None:
    for _ in range(steps):
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        lu = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * uc
        lv = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * vc
        reaction = uc * vc * vc
        uc += 0.16 * lu - reaction + 0.035 * (1 - uc)
        vc += 0.08 * lv + reaction - 0.1 * vc


@kernel(
    lambda rng, n: (rng.random((8, 8)), rng.random((8, 5)), rng.integers(0, 5, n)), 5000, (0, 1)
)
def hidden_markov_forward(transition: Array, emission: Array, observed: Array) -> float:
    belief = np.ones(len(transition)) / len(transition)
    log_likelihood = 0.0
    for symbol in observed:
        belief = (belief @ transition) * emission[:, symbol]
        evidence = belief.sum()
        belief = belief / evidence
        log_likelihood += np.log(evidence)
    return log_likelihood


@kernel(lambda rng, n: (rng.integers(0, n, 8 * n), rng.integers(0, n, 8 * n), n, 20), 5000)
def page_rank(sources: Array, targets: Array, pages: int, rounds: int) -> Array:
    degree = np.zeros(pages)
    for source in sources:
        degree[source] += 1
    rank = np.full(pages, 1 / pages)
    for _ in range(rounds):
        following = np.full(pages, 0.15 / pages)
        for link in range(len(sources)):
            following[targets[link]] += 0.85 * rank[sources[link]] / degree[sources[link]]
        rank = following
    return rank


@kernel(lambda rng, n: (rng.random((n, n)) < 0.4, 20), 200)
def game_of_life(start: Array, generations: int) -> Array:
    cells = start.astype(np.uint8)
    for _ in range(generations):
        rows = cells[:-2] + cells[1:-1] + cells[2:]
        around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - cells[1:-1, 1:-1]
        cells[1:-1, 1:-1] = (around == 3) | ((around == 2) & (cells[1:-1, 1:-1] == 1))
    return cells


@kernel(lambda rng, n: (rng.normal(size=(n, 20)), rng.random(n) < 0.5, 0.05, 3), 3000, (0, 2))
def logistic_by_samples(features: Array, labels: Array, rate: float, epochs: int) -> Array:
    weights = np.zeros(features.shape[1])
    for _ in range(epochs):
        for i in range(len(features)):
            error = 1 / (1 + np.exp(-(features[i] @ weights))) - labels[i]
            weights -= rate * error * features[i]
    return weights


@kernel(lambda rng, n: (rng.random((n, n)),), 400, (0,))
def sobel_edges(image: Array) -> Array:
    edges = np.zeros_like(image)
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            across = down = 0.0
            for offset in range(-1, 2):
                weight = 2 - abs(offset)
                across += weight * (image[i + offset, j + 1] - image[i + offset, j - 1])
                down += weight * (image[i + 1, j + offset] - image[i - 1, j + offset])
            edges[i, j] = math.sqrt(across**2 + down**2)
    return edges
