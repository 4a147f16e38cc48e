"""Kernels that no pass was written or tuned for. They show what speed a new program can expect."""

import numpy as np

from .registry import Array, kernel


@kernel(lambda rng, n: (rng.normal(size=(100, n)), 100.0, 105.0, 0.2), 5000, (0,))
def asian_option(noise: Array, spot: float, strike: float, volatility: float) -> float:
    steps, paths = noise.shape
    dt = 1 / steps
    price, total = np.full(paths, spot), np.zeros(paths)
    for step in range(steps):
        price = price * np.exp(-0.5 * volatility**2 * dt + volatility * np.sqrt(dt) * noise[step])
        total += price
    return np.maximum(total / steps - strike, 0).mean()


@kernel(lambda rng, n: (rng.normal(size=(n, 2)).cumsum(axis=0), 0.1), 1000, (0,))
def kalman_tracker(positions: Array, dt: float) -> Array:
    move, look = np.eye(4), np.zeros((2, 4))
    move[0, 2] = move[1, 3] = dt
    look[0, 0] = look[1, 1] = 1
    state, spread, track = np.zeros(4), np.eye(4), np.empty((len(positions), 4))
    for t in range(len(positions)):
        state = move @ state
        spread = move @ spread @ move.T + 0.01 * np.eye(4)
        gain = spread @ look.T @ np.linalg.inv(look @ spread @ look.T + np.eye(2))
        state = state + gain @ (positions[t] - look @ state)
        spread = spread - gain @ look @ spread
        track[t] = state
    return track


@kernel(lambda rng, n: (rng.normal(size=(n, 12)),), 200, (0,))
def pairwise_distances(points: Array) -> Array:
    n, dimensions = points.shape
    distances = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            total = 0.0
            for k in range(dimensions):
                total += (points[i, k] - points[j, k]) ** 2
            distances[i, j] = distances[j, i] = np.sqrt(total)
    return distances


@kernel(lambda rng, n: (rng.choice([-1, 1], (n, n)), rng.random((5, n, n)), 0.44), 80)
def ising_metropolis(spins: Array, chances: Array, beta: float) -> None:
    n = len(spins)
    for chance in chances:
        for i in range(n):
            for j in range(n):
                near = spins[i - 1, j] + spins[(i + 1) % n, j]
                near += spins[i, j - 1] + spins[i, (j + 1) % n]
                change = 2 * spins[i, j] * near
                if change <= 0 or chance[i, j] < np.exp(-beta * change):
                    spins[i, j] = -spins[i, j]


def _planck(x: float) -> float:
    return x**3 / (np.exp(x) - 1)


@kernel(lambda rng, n: (0.01, 20.0, 2 * n), 20_000)
def simpson_rule(low: float, high: float, intervals: int) -> float:
    step = (high - low) / intervals
    total = _planck(low) + _planck(high)
    for i in range(1, intervals):
        total += (4 if i % 2 else 2) * _planck(low + i * step)
    return total * step / 3


@kernel(lambda rng, n: (rng.normal(size=n + 50).cumsum(), 50), 5000, (0,))
def rolling_z_score(series: Array, window: int) -> Array:
    scores = np.zeros(len(series))
    for t in range(window, len(series)):
        past = series[t - window : t]
        scores[t] = (series[t] - past.mean()) / past.std()
    return scores


@kernel(lambda rng, n: (rng.random((n, 3)), rng.random(n), 0.2), 600, (0, 1))
def smoothed_density(positions: Array, masses: Array, reach: float) -> Array:
    density = np.empty(len(masses))
    for i in range(len(masses)):
        squares = np.sum((positions - positions[i]) ** 2, axis=1)
        density[i] = np.sum(masses * np.where(squares < reach**2, (reach**2 - squares) ** 3, 0.0))
    return density * 315 / (64 * np.pi * reach**9)


@kernel(lambda rng, n: (rng.normal(size=(n, n, 8)), rng.normal(size=(4, 3, 3, 8))), 48, (0, 1))
def convolution_layer(image: Array, filters: Array) -> Array:
    count, side = filters.shape[:2]
    out = np.empty((image.shape[0] - side + 1, image.shape[1] - side + 1, count))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(count):
                out[i, j, k] = max(np.sum(image[i : i + side, j : j + side] * filters[k]), 0.0)
    return out


@kernel(lambda rng, n: (rng.random((n, n)), rng.random((n, 8)), rng.random((8, n))), 200, (0,))
def nonnegative_factors(data: Array, left: Array, right: Array) -> tuple[Array, Array]:
    for _ in range(20):
        right = right * (left.T @ data) / (left.T @ left @ right + 1e-9)
        left = left * (data @ right.T) / (left @ (right @ right.T) + 1e-9)
    return left, right


@kernel(
    lambda rng, n: (np.sort(rng.random(500)), rng.normal(size=500), rng.random(n)), 10_000, (1,)
)
def table_lookup(knots: Array, values: Array, queries: Array) -> Array:
    out = np.empty(len(queries))
    for q in range(len(queries)):
        low, high = 0, len(knots) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if knots[middle] > queries[q]:
                high = middle
            else:
                low = middle
        share = (queries[q] - knots[low]) / (knots[high] - knots[low])
        out[q] = values[low] + share * (values[high] - values[low])
    return out
