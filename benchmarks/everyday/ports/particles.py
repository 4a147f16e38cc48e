import math

import numpy as np

from ..programs.particles import STIFFNESS
from . import inline, njit


def convert(particles, box, dt, steps):
    names = "x", "y", "vx", "vy"
    return *(np.array([getattr(p, name) for p in particles]) for name in names), box, dt, steps


@inline
def wrapped(x, box):
    return x + box if x < 0 else x - box if x >= box else x


@inline
def nearest_image(d, box):
    return d - box if d > box / 2 else d + box if d < -box / 2 else d


@njit
def run(x, y, vx, vy, box, dt, steps):
    energies = np.empty((steps, 2))
    head, following = np.empty((box, box), np.int32), np.empty(len(x), np.int32)
    for step in range(steps):
        head[:] = -1
        for p in range(len(x)):
            i, j = int(x[p]), int(y[p])
            following[p], head[i, j] = head[i, j], p
        potential = kinetic = 0.0
        for p in range(len(x)):
            fx = fy = 0.0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    q = head[wrapped(int(x[p]) + di, box), wrapped(int(y[p]) + dj, box)]
                    while q >= 0:
                        dx, dy = nearest_image(x[p] - x[q], box), nearest_image(y[p] - y[q], box)
                        r2 = dx * dx + dy * dy
                        if r2 < 1 and q != p:
                            r = math.sqrt(r2)
                            push = STIFFNESS * (1 - r) / r
                            fx += push * dx
                            fy += push * dy
                            potential += STIFFNESS * (1 - r) ** 2 / 4
                        q = following[q]
            vx[p] += fx * dt
            vy[p] += fy * dt
        for p in range(len(x)):
            x[p] = wrapped(x[p] + vx[p] * dt, box)
            y[p] = wrapped(y[p] + vy[p] * dt, box)
            kinetic += vx[p] ** 2 + vy[p] ** 2
        energies[step, 0], energies[step, 1] = potential, kinetic / 2
    return energies
