"""Fit a local level model to the Nile's yearly flow, with SciPy's optimiser.

The likelihood is a Kalman filter in plain NumPy. pijit gives its gradient, and the Hessian that
yields the standard errors. Durbin and Koopman found the variances 15,099 and 1,469.1.

The data are the flows at Aswan from 1871 to 1970 (Cobb, 1978) that statsmodels bundles.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile
from tqdm import tqdm

import pijit


def kalman_filter(log_variances, flow):
    """The negative log likelihood, and the level with its variance after each year."""
    noise, drift = np.exp(log_variances)
    levels, variances = np.empty(len(flow)), np.empty(len(flow))
    levels[0], variances[0] = flow[0], noise  # from a diffuse prior
    total = 0.0
    for year in range(1, len(flow)):
        prior = variances[year - 1] + drift
        error, spread = flow[year] - levels[year - 1], prior + noise
        total += 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)
        levels[year] = levels[year - 1] + prior / spread * error
        variances[year] = prior * noise / spread
    return total, levels, variances


def negative_log_likelihood(log_variances, flow):
    return kalman_filter(log_variances, flow)[0]


objective = pijit.value_and_grad(negative_log_likelihood)
curvature = pijit.hessian(negative_log_likelihood)


def fit(flow, start):
    return minimize(objective, start, (flow,), "trust-exact", jac=True, hess=curvature).x


def bootstrap(log_variances, flow, count):
    """Fits to series that the fitted model generates."""
    rng, deviations = np.random.default_rng(0), np.exp(log_variances / 2)
    fits = []
    for _ in tqdm(range(count), "bootstrap", unit="fit"):
        noise, drift = deviations[:, None] * rng.normal(size=(2, len(flow)))
        fits.append(fit(flow[0] + np.cumsum(drift) + noise, log_variances))
    return np.exp(fits)


def plot(years, flow, log_variances, fits, path):
    _, levels, variances = kalman_filter(log_variances, flow)
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(10, 4), width_ratios=[2, 1], layout="constrained"
    )
    band = 1.645 * np.sqrt(variances)
    left.plot(years, flow, "k.", label="observed")
    left.plot(years, levels, label="filtered level")
    left.fill_between(years, levels - band, levels + band, alpha=0.2, label="90% interval")
    left.set(xlabel="year", ylabel="flow at Aswan ($10^8$ m³)")
    left.legend()
    right.plot(*fits.T, ".", alpha=0.3, label="bootstrap")
    right.plot(*np.exp(log_variances), "r+", markersize=14, label="estimate")
    right.set(xlabel="observation variance", ylabel="level variance")
    right.legend()
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--plot", default="nile.png")
    options = parser.parse_args(arguments)

    data = nile.load_pandas().data
    years, flow = data["year"].to_numpy(), data["volume"].to_numpy(float, copy=True)
    best = fit(flow, np.log([flow.var(), flow.var()]))
    errors = np.exp(best) * np.sqrt(np.diag(np.linalg.inv(curvature(best, flow))))
    fits = bootstrap(best, flow, options.resamples)
    for row in zip(("observation", "level"), np.exp(best), errors, fits.std(axis=0), strict=True):
        print("{} variance: {:.1f} ± {:.0f} (bootstrap: ± {:.0f})".format(*row))
    plot(years, flow, best, fits, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
