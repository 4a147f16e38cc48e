"""Recover a plate's hidden conductivity from a few thermometers, through a heat simulator.

Each edge of the plate is heated in turn, and noisy temperatures are read on a coarse grid. The
simulator is an ordinary time loop that updates its array in place. pijit differentiates it in every
cell's conductivity at once, and L-BFGS does the rest.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

import pijit

DURATION, READINGS, SENSORS, NOISE = 0.08, 10, 8, 0.002
LIMIT = np.log(4.0)  # of the log conductivity, either way; it sets the stable time step
SMOOTHING = 2.0


def simulate(log_k):
    """Finite volumes on the unit square. Gives readings by time, experiment and sensor."""
    n, k = len(log_k), np.exp(log_k)
    steps = int(np.ceil(DURATION / READINGS * 4 * np.exp(LIMIT) * n**2))  # between two readings
    rate = DURATION / READINGS / steps * n**2
    across_x = rate * 2 / (1 / k[1:, :] + 1 / k[:-1, :])  # harmonic means at the faces
    across_y = rate * 2 / (1 / k[:, 1:] + 1 / k[:, :-1])
    u, readings = np.zeros((4, n, n)), []
    for _ in range(READINGS):
        for _ in range(steps):
            u[0, 0, :] = u[1, -1, :] = u[2, :, 0] = u[3, :, -1] = 1.0
            flux_x, flux_y = across_x * np.diff(u, axis=1), across_y * np.diff(u, axis=2)
            u[:, :-1, :] += flux_x
            u[:, 1:, :] -= flux_x
            u[:, :, :-1] += flux_y
            u[:, :, 1:] -= flux_y
        readings.append(u[:, sensors(n), sensors(n)].copy())
    return np.array(readings)


def sensors(n):
    spacing = max(n // SENSORS, 1)
    return slice(spacing // 2, None, spacing)


def misfit(flat, observed, n):
    log_k = flat.reshape(n, n)
    roughness = sum(np.sqrt(np.diff(log_k, axis=axis) ** 2 + 1e-3).sum() for axis in (0, 1))
    return 0.5 * np.sum(((simulate(log_k) - observed) / NOISE) ** 2) + SMOOTHING * roughness


objective = pijit.value_and_grad(misfit)


def hidden_plate(n):
    """A conducting disc and an insulating bar."""
    x, y = (np.mgrid[:n, :n] + 0.5) / n
    disc = np.hypot(x - 0.33, y - 0.35) < 0.18
    bar = (abs(x - 0.72) < 0.08) & (abs(y - 0.58) < 0.27)
    return np.log(3.0) * disc - np.log(3.0) * bar


def plot(truth, found, history, path):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    for each, field, title in zip(axes, (truth, found), ("hidden", "recovered"), strict=False):
        image = each.imshow(field, cmap="RdBu_r", vmin=-LIMIT, vmax=LIMIT)
        each.set(title=title, xticks=[], yticks=[])
    places = np.arange(len(truth))[sensors(len(truth))]
    axes[0].plot(*np.meshgrid(places, places), "k.", markersize=3)
    figure.colorbar(image, ax=axes[1], label="log conductivity")
    axes[2].semilogy(history)
    axes[2].set(xlabel="iteration", ylabel="misfit")
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=32, help="along each edge")
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--plot", default="conductivity.png")
    options = parser.parse_args(arguments)

    n, history = options.cells, []
    truth = hidden_plate(n)
    clean = simulate(truth)
    observed = clean + NOISE * np.random.default_rng(0).normal(size=clean.shape)
    with tqdm(desc="L-BFGS", total=options.iterations) as progress:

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
    residual = np.sqrt(np.mean((simulate(found) - observed) ** 2))
    print(f"residual: {residual:.4f}, with noise of {NOISE}")
    print(f"correlation with the hidden field: {np.corrcoef(truth.flat, found.flat)[0, 1]:.3f}")
    plot(truth, found, history, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
