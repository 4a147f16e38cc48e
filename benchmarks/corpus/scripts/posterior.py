"""Fits a line with emcee, which calls back the script's own likelihood."""

import emcee
import numpy as np


def log_likelihood(theta: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
    slope, offset, log_sigma = theta
    if abs(log_sigma) > 5:
        return -np.inf
    residuals = (y - slope * x - offset) / np.exp(log_sigma)
    return -0.5 * np.sum(residuals**2) - len(x) * log_sigma


np.random.seed(0)
x = np.linspace(0, 10, 200)
y = 2 * x + 1 + np.random.randn(200)
sampler = emcee.EnsembleSampler(32, 3, log_likelihood, args=(x, y))
sampler.run_mcmc(np.random.randn(32, 3), 600)
print(sampler.get_chain(discard=300, flat=True).mean(axis=0).round(3))
