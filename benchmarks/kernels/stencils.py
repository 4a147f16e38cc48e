"""Stencils, in-place sweeps and fluid solvers."""

import numpy as np

from .registry import Array, kernel


@kernel(lambda rng, n: (rng.random(n), rng.random(n), n // 20 + 6), 4000, (0, 1))
def jacobi_1d(a: Array, b: Array, steps: int) -> None:
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3


@kernel(lambda rng, n: (rng.random((n, n + 1)), rng.random((n, n + 1)), n), 200, (0, 1))
def wave_2d(u0: Array, speed: Array, steps: int) -> Array:
    previous, u, following = u0.copy(), u0.copy(), u0.copy()
    for _ in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        following[1:-1, 1:-1] = (
            2 * u[1:-1, 1:-1] - previous[1:-1, 1:-1] + 0.25 * speed[1:-1, 1:-1] ** 2 * laplacian
        )
        previous, u, following = u, following, previous
    return u


@kernel(lambda rng, n: (rng.random((n, n // 4 + 4, n // 4 + 5)), 0.1, 10), 160, (0, 1))
def heat_3d(u: Array, alpha: float, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1, 1:-1] += alpha * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * u[1:-1, 1:-1, 1:-1]
        )


@kernel(lambda rng, n: (*rng.random((3, n, n + 2)), rng.random(n)), 200, (0, 1, 2, 3))
def fdtd_2d(ex: Array, ey: Array, hz: Array, source: Array) -> None:
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@kernel(lambda rng, n: (rng.normal(size=n), 0.05, n), 1000, (0, 1))
def burgers_upwind(u: Array, courant: float, steps: int) -> Array:
    for _ in range(steps):
        left, right = np.roll(u, 1), np.roll(u, -1)
        slope = np.where(u > 0, u - left, right - u)
        u = u - courant * u * slope + 0.1 * (left - 2 * u + right)
    return u


@kernel(lambda rng, n: (1 + 0.2 * rng.random(n), 0.1 * rng.random(n), 4.0), 20000, (0, 1))
def shallow_water(h: Array, hu: Array, end: float) -> tuple[Array, Array]:
    """Lax-Friedrichs between reflecting walls, with the time step set by the fastest wave."""
    q = np.stack([h, hu])
    t = 0.0
    while t < end:
        velocity = q[1] / q[0]
        dt = min(0.9 / np.max(np.abs(velocity) + np.sqrt(9.81 * q[0])), end - t)
        flux = np.array([q[1], q[1] * velocity + 0.5 * 9.81 * q[0] ** 2])
        q[:, 1:-1] = 0.5 * (q[:, 2:] + q[:, :-2]) - 0.5 * dt * (flux[:, 2:] - flux[:, :-2])
        q[0, 0], q[0, -1] = q[0, 1], q[0, -2]
        q[1, 0], q[1, -1] = -q[1, 1], -q[1, -2]
        t += dt
    return q[0], q[1]


def _relax_pressure(p: Array, divergence: Array, sweeps: int) -> None:
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (
            old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - divergence
        )
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@kernel(lambda rng, n: (*(0.1 * rng.random((3, n, n))), 0.1, 6, 8), 200, (0, 1, 2, 3))
def lid_driven_cavity(u: Array, v: Array, p: Array, nu: float, steps: int, sweeps: int) -> None:
    dt = 0.1
    for _ in range(steps):
        divergence = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dt)
        _relax_pressure(p, divergence, sweeps)
        un, vn = u.copy(), v.copy()
        pushes = (p[1:-1, 2:] - p[1:-1, :-2]) / 2, (p[2:, 1:-1] - p[:-2, 1:-1]) / 2
        for new, old, push in zip((u, v), (un, vn), pushes, strict=True):
            centre = old[1:-1, 1:-1]
            west, south = old[1:-1, :-2], old[:-2, 1:-1]
            carried = un[1:-1, 1:-1] * (centre - west) + vn[1:-1, 1:-1] * (centre - south)
            diffused = old[1:-1, 2:] + west + old[2:, 1:-1] + south - 4 * centre
            new[1:-1, 1:-1] = centre + dt * (nu * diffused - carried - push)
            new[0, :] = new[-1, :] = new[:, 0] = new[:, -1] = 0
        u[-1, :] = 1


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


@kernel(lambda rng, n: (1 + 0.1 * rng.random((9, n, n // 2 + 3)), 1.2, 6), 300, (0, 1))
def lattice_boltzmann(f: Array, omega: float, steps: int) -> Array:
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f * CX[:, None, None]).sum(axis=0) / rho
        uy = (f * CY[:, None, None]).sum(axis=0) / rho
        for k in range(9):
            cu = 3 * (CX[k] * ux + CY[k] * uy)
            equilibrium = WEIGHTS[k] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            f[k] += omega * (equilibrium - f[k])
            f[k] = np.roll(np.roll(f[k], CX[k], axis=0), CY[k], axis=1)
    return f.sum(axis=0)


@kernel(lambda rng, n: (rng.random((n, n)), rng.random((n, n)), 5), 150, (0, 1))
def gauss_seidel(u: Array, f: Array, sweeps: int) -> None:
    rows, columns = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])


@kernel(lambda rng, n: (rng.random((n, n)), 1.4, 1e-3), 200, (0, 1))
def red_black_sor(u: Array, omega: float, tolerance: float) -> int:
    for sweep in range(200):
        change = 0.0
        for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
            mean = 0.25 * (
                u[i - 1 : -2 : 2, j:-1:2]
                + u[i + 1 :: 2, j:-1:2]
                + u[i:-1:2, j - 1 : -2 : 2]
                + u[i:-1:2, j + 1 :: 2]
            )
            step = omega * (mean - u[i:-1:2, j:-1:2])
            u[i:-1:2, j:-1:2] += step
            change = max(change, np.abs(step).max())
        if change < tolerance:
            return sweep + 1
    return -1


def _implicit_half_step(u: Array, r: float) -> None:
    n = u.shape[0]
    rhs = u[:, 1:-1] + r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    upper = np.zeros(n)
    for i in range(1, n - 1):
        pivot = 1 + 2 * r - r * upper[i - 1]
        upper[i] = r / pivot
        rhs[i] = (rhs[i] + r * rhs[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] = rhs[i] + upper[i] * u[i + 1, 1:-1]


@kernel(lambda rng, n: (rng.random((n, n + 3)), 0.4, 5), 300, (0, 1))
def adi(u: Array, r: float, steps: int) -> None:
    for _ in range(steps):
        _implicit_half_step(u, r)
        _implicit_half_step(u.T, r)
