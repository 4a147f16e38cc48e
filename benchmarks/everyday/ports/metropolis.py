import random

import numpy as np

from . import adopt_random_state, njit


def convert(n, beta, sweeps):
    adopt_random_state()
    return n, beta, sweeps


@njit
def run(n, beta, sweeps):
    spins = np.empty((n, n), np.int8)
    for i in range(n):
        for j in range(n):
            spins[i, j] = 2 * random.randrange(2) - 1
    chance = np.exp(-beta * np.arange(9))
    magnetisation = np.empty(sweeps)
    for sweep in range(sweeps):
        for _ in range(n * n):
            i = random.randrange(n)
            j = random.randrange(n)
            below = i + 1 if i + 1 < n else 0
            right = j + 1 if j + 1 < n else 0
            neighbours = spins[i - 1, j] + spins[below, j] + spins[i, j - 1] + spins[i, right]
            delta = 2 * spins[i, j] * neighbours
            if delta <= 0 or random.random() < chance[delta]:
                spins[i, j] = -spins[i, j]
        magnetisation[sweep] = abs(spins.sum()) / n**2
    return magnetisation.mean(), beta * n**2 * magnetisation.var()
