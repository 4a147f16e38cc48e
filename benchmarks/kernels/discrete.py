"""Dynamic programming, histograms, sorting and checksums."""

import numpy as np

from .registry import Array, Random, kernel


def _bytes(rng: Random, n: int) -> tuple[Array]:
    return (rng.integers(0, 256, n, dtype=np.uint8),)


@kernel(lambda rng, n: (rng.integers(0, 4, n), rng.integers(0, 4, n + 2)), 200)
def edit_distance(a: Array, b: Array) -> int:
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return int(table[-1, -1])


@kernel(lambda rng, n: (rng.normal(size=n), rng.normal(size=n + 2)), 200, (0, 1))
def time_warping(x: Array, y: Array) -> float:
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            best = min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + best
    return cost[-1, -1]


@kernel(lambda rng, n: (rng.random(n), rng.integers(1, 9, n), 2 * n), 1000, (0,))
def knapsack(values: Array, weights: Array, capacity: int) -> float:
    best = np.zeros(capacity + 1)
    for value, weight in zip(values, weights, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[capacity]


@kernel(lambda rng, n: (0.01 + rng.random((n, n)),), 200, (0,))
def floyd_warshall(distance: Array) -> None:
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)


@kernel(
    lambda rng, n: (-rng.random((5, 5)), -3 * rng.random((5, 6)), rng.integers(0, 6, n)),
    5000,
    (0, 1),
)
def viterbi(transition: Array, emission: Array, observed: Array) -> tuple[float, Array]:
    n = len(observed)
    came_from = np.zeros((n, len(transition)), dtype=int)
    score = emission[:, observed[0]]
    for t in range(1, n):
        candidates = score[:, None] + transition
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[:, observed[t]]
    path = np.zeros(n, dtype=int)
    path[-1] = score.argmax()
    for t in range(n - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return score.max(), path


@kernel(lambda rng, n: (rng.normal(size=n), rng.random(n), -1.0, 1.5, 7), 30000, (1,))
def histogram(x: Array, weights: Array, low: float, high: float, bins: int) -> tuple[Array, Array]:
    counts, totals = np.zeros(bins, dtype=np.int64), np.zeros(bins)
    for i in range(x.size):
        if low <= x[i] < high:
            b = int((x[i] - low) / (high - low) * bins)
            counts[b] += 1
            totals[b] += weights[i]
    return counts, totals


@kernel(lambda rng, n: (rng.random((n, n)), 6), 400, (0,))
def radial_profile(image: Array, rings: int) -> Array:
    n = len(image)
    axis = np.arange(n) - n // 2
    radius = np.hypot(axis[:, None], axis) * rings / (n // 2 + 1)
    profile = np.zeros(rings)
    for ring in range(rings):
        inside = (radius >= ring) & (radius < ring + 1)
        profile[ring] = image[inside].sum() / max(inside.sum(), 1)
    return profile


@kernel(lambda rng, n: (rng.normal(size=n),), 500, (0,))
def insertion_sort(a: Array) -> None:
    for i in range(1, len(a)):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@kernel(lambda rng, n: (10 * n,), 100000)
def sieve(limit: int) -> Array:
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.nonzero(is_prime)[0]


@kernel(_bytes, 10000)
def crc32(data: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@kernel(_bytes, 50000)
def adler32(data: Array) -> int:
    a, b = 1, 0
    for i in range(len(data)):
        a = (a + int(data[i])) % 65521
        b = (b + a) % 65521
    return b << 16 | a


@kernel(_bytes, 50000)
def fnv1a_64(data: Array) -> int:
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = ((digest ^ int(byte)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return digest
