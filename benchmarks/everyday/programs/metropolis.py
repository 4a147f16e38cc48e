"""Metropolis sampling of the Ising model on a periodic square lattice."""

import math
import random


def sweep(spins, beta):
    n = len(spins)
    for _ in range(n * n):
        i = random.randrange(n)
        j = random.randrange(n)
        neighbours = spins[i - 1][j] + spins[(i + 1) % n][j]
        neighbours += spins[i][j - 1] + spins[i][(j + 1) % n]
        delta = 2 * spins[i][j] * neighbours
        if delta <= 0 or random.random() < math.exp(-beta * delta):
            spins[i][j] = -spins[i][j]


def run(n, beta, sweeps):
    spins = [[random.choice([-1, 1]) for _ in range(n)] for _ in range(n)]
    magnetisation = []
    for _ in range(sweeps):
        sweep(spins, beta)
        magnetisation.append(abs(sum(sum(row) for row in spins)) / n**2)
    mean = sum(magnetisation) / sweeps
    variance = sum((m - mean) ** 2 for m in magnetisation) / sweeps
    return mean, beta * n**2 * variance


def inputs(scale):
    random.seed(2)
    return 32, 0.42, max(2, round(160 * scale))
