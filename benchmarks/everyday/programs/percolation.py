"""The threshold of site percolation, by opening sites at random until a cluster spans the grid."""

import numpy as np


class UnionFind:
    def __init__(self, n):
        self.parent = list(range(n))
        self.size = [1] * n

    def find(self, i):
        while self.parent[i] != i:
            self.parent[i] = self.parent[self.parent[i]]
            i = self.parent[i]
        return i

    def union(self, i, j):
        i, j = self.find(i), self.find(j)
        if i == j:
            return
        if self.size[i] < self.size[j]:
            i, j = j, i
        self.parent[j] = i
        self.size[i] += self.size[j]


def threshold(n, rng):
    top, bottom = n * n, n * n + 1
    clusters = UnionFind(n * n + 2)
    is_open = [[False] * n for _ in range(n)]
    for opened, site in enumerate(rng.permutation(n * n).tolist(), start=1):
        row, col = divmod(site, n)
        is_open[row][col] = True
        if row == 0:
            clusters.union(site, top)
        if row == n - 1:
            clusters.union(site, bottom)
        for r, c in ((row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)):
            if 0 <= r < n and 0 <= c < n and is_open[r][c]:
                clusters.union(site, r * n + c)
        if clusters.find(top) == clusters.find(bottom):
            return opened / n**2
    return 1.0


def run(n, trials, rng):
    estimates = [threshold(n, rng) for _ in range(trials)]
    return np.mean(estimates), np.std(estimates)


def inputs(scale):
    return max(5, round(100 * scale**0.5)), 20, np.random.default_rng(8)
