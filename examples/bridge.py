"""Design the stiffest beam for its weight, by differentiating an iterative solver.

The displacements come from conjugate gradients, in a `while` loop that runs until it converges.
pijit differentiates through all of its iterations. The result is checked against the adjoint
formula that one would otherwise derive by hand.

This is topology optimisation with penalised densities (Bendsøe and Sigmund), in plane stress. By
symmetry only the right half of the beam is modelled.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq
from tqdm import trange

import pijit

POISSON, PENALTY, SOFTEST, VOLUME, TOLERANCE = 0.3, 3, 1e-3, 0.45, 1e-8
CORNERS = [(0, 0), (1, 0), (1, 1), (0, 1)]


def element_stiffness():
    """Of a bilinear unit square, by Gauss quadrature."""
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs, total = 2 * np.array(CORNERS) - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = by_x
        strain[1, 1::2] = strain[2, ::2] = by_y
        total += strain.T @ material @ strain / 4
    return total / (1 - POISSON**2)


STIFFNESS = element_stiffness()


def at_corners(u):
    """From two numbers at each node to eight for each element."""
    nx, ny = u.shape[0] - 1, u.shape[1] - 1
    return np.concatenate([u[i : i + nx, j : j + ny] for i, j in CORNERS], axis=2)


def assembled(parts):
    nx, ny, _ = parts.shape
    total = np.zeros((nx + 1, ny + 1, 2))
    for corner, (i, j) in enumerate(CORNERS):
        total[i : i + nx, j : j + ny] += parts[:, :, 2 * corner : 2 * corner + 2]
    return total


def solve(modulus, load, is_free):
    """Conjugate gradients with a diagonal preconditioner. No matrix is ever formed."""
    diagonal = assembled(modulus[:, :, None] * np.diag(STIFFNESS))
    u, residual = np.zeros_like(load), load
    direction = residual / diagonal
    size, iterations = np.sum(residual * direction), 0
    while np.linalg.norm(residual) > TOLERANCE:
        force = is_free * assembled(modulus[:, :, None] * (at_corners(direction) @ STIFFNESS))
        step = size / np.sum(direction * force)
        u = u + step * direction
        residual = residual - step * force
        previous, size = size, np.sum(residual**2 / diagonal)
        direction = residual / diagonal + size / previous * direction
        iterations += 1
    return u, iterations


def compliance(density, load, is_free):
    u, iterations = solve(SOFTEST + (1 - SOFTEST) * density**PENALTY, load, is_free)
    return np.sum(load * u), (u, iterations)


objective = pijit.value_and_grad(compliance, has_aux=True)


def adjoint_gradient(density, u):
    energy = np.einsum("xyi,ij,xyj->xy", at_corners(u), STIFFNESS, at_corners(u))
    return -PENALTY * (1 - SOFTEST) * density ** (PENALTY - 1) * energy


def blurred(field):
    """It keeps the design from turning into a chessboard."""
    padded = np.pad(field, 1, mode="edge")
    sides = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
    return (3 * field + sides) / 7


def improved(density, gradient):
    """Move material to where it helps most, and keep the volume."""
    benefit = np.maximum(-blurred(density * gradient) / density, 0)

    def moved(log_price):
        wanted = density * np.sqrt(benefit / np.exp(log_price))
        return np.clip(np.clip(wanted, density - 0.2, density + 0.2), 1e-3, 1)

    return moved(brentq(lambda log_price: moved(log_price).mean() - VOLUME, -40, 40))


def plot(density, history, path):
    figure, (top, bottom) = plt.subplots(2, figsize=(9, 4.5), layout="constrained")
    top.imshow(np.vstack([density[::-1], density]).T, cmap="gray_r", origin="lower")
    top.set_title("Loaded in the middle, and supported at both ends")
    top.set_axis_off()
    bottom.plot(history)
    bottom.set(xlabel="design", ylabel="compliance")
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=24, help="in elements")
    parser.add_argument("--designs", type=int, default=60)
    parser.add_argument("--plot", default="bridge.png")
    options = parser.parse_args(arguments)

    nx, ny = 3 * options.height, options.height
    load, is_free = np.zeros((nx + 1, ny + 1, 2)), np.ones((nx + 1, ny + 1, 2))
    load[0, -1, 1] = -1
    is_free[0, :, 0] = is_free[-1, 0, 1] = 0
    density, history, worst = np.full((nx, ny), VOLUME), [], 0.0
    for _ in (progress := trange(options.designs, desc="designing", unit="design")):
        (value, (u, iterations)), gradient = objective(density, load, is_free)
        by_hand = adjoint_gradient(density, u)
        worst = max(worst, np.linalg.norm(gradient - by_hand) / np.linalg.norm(by_hand))
        density = improved(density, gradient)
        history.append(value)
        progress.set_postfix(compliance=f"{value:.1f}", iterations=iterations)
    print(f"compliance: from {history[0]:.1f} to {history[-1]:.1f}")
    print(f"largest relative difference from the adjoint formula: {worst:.1e}")
    plot(density, history, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
