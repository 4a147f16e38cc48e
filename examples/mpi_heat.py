"""The inverse problem of `conductivity.py`, with the plate's rows split over MPI ranks.

    mpiexec -n 2 python examples/mpi_heat.py

Each step swaps one row with each neighbour, and the backward pass swaps their gradients. Every rank
holds the whole unknown field and takes the same L-BFGS steps, but simulates only its own rows.
"""

import argparse

import numpy as np
from mpi4py import MPI

import pijit
from pijit import mpi

READINGS, SENSORS, NOISE, SMOOTHING = 10, 8, 0.002, 2.0
DURATION = 0.08
LIMIT = np.log(4.0)  # of the log conductivity, either way; it sets the stable time step

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
ABOVE = RANK - 1 if RANK > 0 else None
BELOW = RANK + 1 if RANK < RANKS - 1 else None
ROWS = mpi.Layout((RANKS,), (0, None))


def fill_halo(u):
    """Its first and last rows become the neighbours' nearest, or zeros at the plate's edges."""
    u[..., 0, :] = mpi.sendrecv(u[..., -2, :], BELOW, ABOVE)
    u[..., -1, :] = mpi.sendrecv(u[..., 1, :], ABOVE, BELOW)


def harmonic_mean(a, b):
    return 2 * a * b / (a + b)


def simulate(log_k, duration):
    """From the whole field to the readings in this rank's rows, by time, experiment and sensor."""
    n, own = len(log_k), ROWS.shard(log_k)
    steps = int(np.ceil(duration / READINGS * 4 * np.exp(LIMIT) * n**2))  # between two readings
    rate = duration / READINGS / steps * n**2
    k = np.zeros((len(own) + 2, n))
    k[1:-1] = np.exp(own)
    fill_halo(k)  # the zeros insulate the edges
    across_x = rate * harmonic_mean(k[1:], k[:-1])
    across_y = rate * harmonic_mean(k[1:-1, 1:], k[1:-1, :-1])
    padded, readings = np.zeros((4, len(own) + 2, n)), []
    u = padded[:, 1:-1]
    for _ in range(READINGS):
        for _ in range(steps):
            if ABOVE is None:
                u[0, 0, :] = 1.0
            if BELOW is None:
                u[1, -1, :] = 1.0
            u[2, :, 0] = u[3, :, -1] = 1.0
            fill_halo(padded)
            flux_x, flux_y = across_x * np.diff(padded, axis=1), across_y * np.diff(u, axis=2)
            u += np.diff(flux_x, axis=1)
            u[:, :, :-1] += flux_y
            u[:, :, 1:] -= flux_y
        readings.append(u[:, sensors(n, first_row(n)), sensors(n)].copy())
    return np.array(readings)


def first_row(n):
    return RANK * (n // RANKS) + min(RANK, n % RANKS)


def sensors(n, start=0):
    """Among the cells from `start` on."""
    spacing = max(n // SENSORS, 1)
    return slice((spacing // 2 - start) % spacing, None, spacing)


def own_misfit(flat, observed, n, duration):
    """The ranks' parts add up to the whole."""
    log_k = flat.reshape(n, n)
    roughness = sum(np.sqrt(np.diff(log_k, axis=axis) ** 2 + 1e-3).sum() for axis in (0, 1))
    errors = (simulate(log_k, duration) - observed) / NOISE
    return 0.5 * np.sum(errors**2) + SMOOTHING * roughness / RANKS


@pijit.jit
def objective(flat, observed, n, duration=DURATION):
    """Each rank has a copy of the field, so the field's gradient is the sum of theirs."""
    value, gradient = pijit.value_and_grad(own_misfit)(flat, observed, n, duration)
    return mpi.allreduce(value), mpi.allreduce(gradient)


def main():
    from conductivity import hidden_plate, plot
    from scipy.optimize import minimize
    from tqdm import tqdm

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=32, help="along each edge")
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--plot", default="mpi_heat.png")
    options = parser.parse_args()
    if options.cells < max(RANKS, 2):
        parser.error(f"--cells must be at least {max(RANKS, 2)}, so that each rank has a row")

    n, history = options.cells, []
    truth = hidden_plate(n)
    clean = simulate(truth, DURATION)
    observed = clean + NOISE * np.random.default_rng(RANK).normal(size=clean.shape)
    with tqdm(desc="L-BFGS", total=options.iterations, disable=RANK > 0) as progress:

        def report(intermediate_result):
            history.append(intermediate_result.fun)
            progress.set_postfix(misfit=f"{history[-1]:.0f}", refresh=False)
            progress.update()

        result = minimize(
            objective,
            np.zeros(n * n),
            (observed, n),
            "L-BFGS-B",
            jac=True,
            bounds=[(-LIMIT, LIMIT)] * n**2,
            callback=report,
            options={"maxiter": options.iterations},
        )
    found = result.x.reshape(n, n)
    squares = mpi.allreduce(np.sum((simulate(found, DURATION) - observed) ** 2))
    residual = np.sqrt(squares / mpi.allreduce(observed.size))
    if RANK == 0:
        print(f"residual: {residual:.4f}, with noise of {NOISE}")
        print(f"correlation with the hidden field: {np.corrcoef(truth.flat, found.flat)[0, 1]:.3f}")
        plot(truth, found, history, options.plot)
        print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
