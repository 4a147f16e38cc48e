"""Fit a local level model to the Nile's yearly flow, with SciPy's optimiser.

The likelihood is a Kalman filter in plain NumPy. pijit gives its gradient and its Hessian-vector
product, both as native code. Durbin and Koopman found the variances 15,099 and 1,469.1.
"""

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile

import pijit


def negative_log_likelihood(log_variances, flow):
    noise, drift = np.exp(log_variances)
    level, variance = flow[0], noise + drift  # a diffuse prior, after the first year
    total = 0.0
    for observed in flow[1:]:
        error, spread = observed - level, variance + noise
        total += 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)
        gain = variance / spread
        level += gain * error
        variance = variance * (1 - gain) + drift
    return total


def slope_along(log_variances, direction, flow):
    return pijit.grad(negative_log_likelihood)(log_variances, flow) @ direction


def main():
    flow = nile.load_pandas().data["volume"].to_numpy(float)
    objective = pijit.value_and_grad(negative_log_likelihood, wait=True)
    hessian_times = pijit.grad(slope_along, wait=True)
    start = np.log([flow.var(), flow.var()])
    fit = minimize(objective, start, (flow,), "trust-ncg", jac=True, hessp=hessian_times)
    noise, drift = np.exp(fit.x)
    print(f"{fit.message} ({fit.nit} iterations)")
    print(f"observation variance: {noise:.1f}")
    print(f"level variance: {drift:.1f}")
    for name, function in (("gradient", objective), ("Hessian-vector product", hessian_times)):
        stats = pijit.stats(function)
        print(f"{name}: {stats.native_calls} of {stats.calls} calls native")


if __name__ == "__main__":
    main()
