"""Design a heat sink with finite elements, by differentiating SciPy's sparse solver.

A plate is heated evenly and cooled at a short stretch of one edge. Some of it may be made of a good
conductor. Where should that go, to keep the plate coolest? The model blurs the design, assembles a
sparse matrix and calls `spsolve`, all in plain SciPy. Its gradient reuses the factorisation.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve
from tqdm import trange

import pijit

PENALTY, POOREST, VOLUME, BLUR, MOVE = 3, 1e-3, 0.35, 0.8, 0.15
ELEMENT = np.array([np.roll([4, -1, -2, -1], k) for k in range(4)]) / 6  # of a bilinear square


def mesh(n):
    """The place of each element's 16 entries in the matrix, and the nodes that are not cooled."""
    nodes = np.arange((n + 1) ** 2).reshape(n + 1, n + 1)
    corners = nodes[:-1, :-1].reshape(-1, 1) + np.array([0, 1, n + 2, n + 1])
    rows, columns = np.repeat(corners, 4, axis=1).ravel(), np.tile(corners, 4).ravel()
    cooled = nodes[0, abs(np.arange(n + 1) - n / 2) <= max(n / 20, 1)]
    return rows, columns, np.setdiff1d(nodes, cooled)


def temperatures(design, rows, columns, free):
    conductivity = POOREST + (1 - POOREST) * gaussian_filter(design, BLUR) ** PENALTY
    entries, size = np.outer(conductivity, ELEMENT).ravel(), (len(design) + 1) ** 2
    matrix = coo_array((entries, (rows, columns)), shape=(size, size)).tocsc()
    u = np.zeros(size)
    u[free] = spsolve(matrix[free, :][:, free], np.full(len(free), 1 / size))
    return u


def mean_temperature(design, *grid):
    return temperatures(design, *grid).mean()


objective = pijit.value_and_grad(mean_temperature)


def improved(design, gradient):
    """Move the conductor to where it helps most, and keep its volume."""
    benefit = np.maximum(-gradient, 0) / np.max(-gradient)

    def moved(log_price):
        wanted = design * np.sqrt(benefit / np.exp(log_price))
        return np.clip(np.clip(wanted, design - MOVE, design + MOVE), 1e-3, 1)

    return moved(brentq(lambda log_price: moved(log_price).mean() - VOLUME, -40, 40))


def gradient_error(design, grid):
    """The relative difference from a central difference, along a random direction."""
    step = 1e-4 * design * np.random.default_rng(0).random(design.shape)
    change = mean_temperature(design + step, *grid) - mean_temperature(design - step, *grid)
    return abs(2 * np.sum(objective(design, *grid)[1] * step) / change - 1)


def plot(design, u, history, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    left.imshow(gaussian_filter(design, BLUR), cmap="gray_r", origin="lower")
    left.set(title="conductor, cooled from below", xticks=[], yticks=[])
    figure.colorbar(middle.imshow(u.reshape(len(design) + 1, -1), cmap="inferno", origin="lower"))
    middle.set(title="temperature", xticks=[], yticks=[])
    right.semilogy(history)
    right.set(xlabel="design", ylabel="mean temperature")
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=100, help="along each edge")
    parser.add_argument("--designs", type=int, default=80)
    parser.add_argument("--plot", default="heat_sink.png")
    options = parser.parse_args(arguments)

    grid = mesh(options.elements)
    design, history = np.full((options.elements, options.elements), VOLUME), []
    for _ in (progress := trange(options.designs, desc="designing", unit="design")):
        value, gradient = objective(design, *grid)
        design = improved(design, gradient)
        history.append(value)
        progress.set_postfix(temperature=f"{value:.3f}")
    print(f"mean temperature: from {history[0]:.3f} to {history[-1]:.3f}")
    print(f"relative difference from finite differences: {gradient_error(design, grid):.1e}")
    plot(design, temperatures(design, *grid), history, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
