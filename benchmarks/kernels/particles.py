"""Particles, points and masked iteration."""

import math

import numpy as np

from .registry import Array, kernel


def _gravity(position: Array, mass: Array) -> Array:
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(offset**2, axis=-1) + 0.1) ** -1.5
    np.fill_diagonal(inverse_cube, 0.0)
    return np.sum(offset * (inverse_cube * mass)[:, :, None], axis=1)


@kernel(lambda rng, n: (*rng.normal(size=(2, n, 3)), rng.random(n) / n, 0.05, 8), 300, (0, 1, 2))
def nbody_leapfrog(position: Array, velocity: Array, mass: Array, dt: float, steps: int) -> Array:
    kinetic = []
    acceleration = _gravity(position, mass)
    for _ in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _gravity(position, mass)
        velocity += 0.5 * dt * acceleration
        kinetic.append(0.5 * np.sum(mass[:, None] * velocity**2))
    return np.array(kinetic)


@kernel(lambda rng, n: (1.2 * np.arange(n)[:, None] + 0.3 * rng.random((n, 3)), 8.0), 200, (0,))
def lennard_jones(position: Array, box: float) -> tuple[float, Array]:
    n = len(position)
    force = np.zeros((n, 3))
    energy = 0.0
    for i in range(n - 1):
        for j in range(i + 1, n):
            d = position[i] - position[j]
            d[1:] -= box * np.round(d[1:] / box)
            r2 = np.dot(d, d)
            if r2 > 16.0:
                continue
            s6 = 1 / r2**3
            energy += 4 * s6 * (s6 - 1)
            f = 24 * s6 * (2 * s6 - 1) / r2 * d
            force[i] += f
            force[j] -= f
    return energy, force


@kernel(lambda rng, n: (rng.random(n), rng.random(n), 16), 20000, (0, 1))
def cloud_in_cell(x: Array, charge: Array, cells: int) -> Array:
    density = np.zeros(cells)
    for position, q in zip(x, charge, strict=True):
        cell = int(position * cells)
        share = position * cells - cell
        density[cell] += q * (1 - share)
        density[(cell + 1) % cells] += q * share
    return density


@kernel(lambda rng, n: (6 * rng.random(n), 0.6), 10000, (0, 1))
def kepler_newton(mean_anomaly: Array, eccentricity: float) -> Array:
    result = np.empty_like(mean_anomaly)
    for i, m in enumerate(mean_anomaly):
        e, step = m, 1.0
        while abs(step) > 1e-12:
            step = (e - eccentricity * math.sin(e) - m) / (1 - eccentricity * math.cos(e))
            e -= step
        result[i] = e
    return result


@kernel(lambda rng, n: (0.5 + 50 * rng.random(n),), 200000, (0,))
def masked_cube_root(a: Array) -> Array:
    x = np.ones_like(a)
    active = np.ones(a.shape, dtype=bool)
    while active.any():
        x[active] = (2 * x[active] + a[active] / x[active] ** 2) / 3
        active = np.abs(x**3 - a) > 1e-11 * a
    return x


@kernel(lambda rng, n: (np.linspace(-2, 0.6, n), np.linspace(-1.1, 1.2, n), 30), 300)
def mandelbrot_masked(x: Array, y: Array, limit: int) -> Array:
    c = x[None, :] + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return counts


@kernel(lambda rng, n: (np.linspace(-2, 0.6, n), np.linspace(-1.1, 1.2, n // 4 + 4), 30), 200)
def mandelbrot_by_points(x: Array, y: Array, limit: int) -> Array:
    counts = np.zeros((len(y), len(x)), dtype=np.int32)
    for i in range(len(y)):
        for j in range(len(x)):
            re = im = 0.0
            count = 0
            while count < limit and re * re + im * im < 4:
                re, im = re * re - im * im + x[j], 2 * re * im + y[i]
                count += 1
            counts[i, j] = count
    return counts


@kernel(lambda rng, n: (rng.normal(size=(n, 2)), 5, 6), 20000, (0,))
def k_means(points: Array, k: int, steps: int) -> tuple[Array, Array]:
    centres = points[:k].copy()
    for _ in range(steps):
        labels = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for c in range(k):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.mean(axis=0)
    return centres, labels
