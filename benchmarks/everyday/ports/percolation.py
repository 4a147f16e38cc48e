import numpy as np

from . import inline, njit


def convert(*args):
    return args


@inline
def find(parent, i):
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = np.int64(parent[i])
    return i


@inline
def union(parent, size, a, b):
    i, j = find(parent, a), find(parent, b)
    if i != j:
        if size[i] < size[j]:
            i, j = j, i
        parent[j] = i
        size[i] += size[j]


@njit
def threshold(n, order):
    top, bottom = n * n, n * n + 1
    parent, size = np.arange(n * n + 2).astype(np.uint32), np.ones(n * n + 2, np.uint32)
    is_open = np.zeros((n + 2, n + 2), np.bool_)
    for opened, site in enumerate(order):
        row, col = divmod(site, n)
        is_open[row + 1, col + 1] = True
        if row == 0:
            union(parent, size, site, top)
        if row == n - 1:
            union(parent, size, site, bottom)
        for dr, dc in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            if is_open[row + 1 + dr, col + 1 + dc]:
                union(parent, size, site, site + dr * n + dc)
        if find(parent, top) == find(parent, bottom):
            return (opened + 1) / n**2
    return 1.0


def run(n, trials, rng):
    """NumPy draws the permutations, since it does so faster than Numba."""
    estimates = [threshold(n, rng.permutation(n * n)) for _ in range(trials)]
    return np.mean(estimates), np.std(estimates)
