"""Fit a drug's absorption and saturable elimination to a table of blood samples.

The model is a call of SciPy's `solve_ivp`, and the samples are a DataFrame. pijit gives the
Jacobian that `least_squares` needs, and with it the confidence intervals of the parameters and
of each curve.

The samples are simulated from the parameters in TRUTH, so the fit can be judged.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from tqdm import tqdm

import pijit

TRUTH = {"absorption": 1.2, "volume": 30.0, "capacity": 25.0, "saturation": 4.0}
GUESS, UNITS = np.array([0.5, 50, 10, 10]), ["1/h", "L", "mg/h", "mg/L"]
DOSES, HOURS = np.array([100.0, 250, 500]), np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 18, 24])
NOISE = 0.08  # relative


def rates(t, y, absorption, volume, capacity, saturation):
    """The gut empties into the blood, which an enzyme clears at a limited rate."""
    gut, level = y
    cleared = capacity * level / (saturation + level)
    return [-absorption * gut, (absorption * gut - cleared) / volume]


def levels(logs, hours):
    """A row of concentrations for each dose, given log(parameters / GUESS)."""
    found, args = np.empty((len(DOSES), len(hours))), tuple(GUESS * np.exp(logs))
    for row, dose in enumerate(DOSES):
        run = solve_ivp(rates, (0, 24), [dose, 0], t_eval=hours, args=args, rtol=1e-7, atol=1e-9)
        found[row] = run.y[1]
    return found


def residuals(logs, samples):
    places = samples.group.to_numpy(), np.searchsorted(HOURS, samples.hour.to_numpy())
    predicted = levels(logs, HOURS)[places]
    return np.log(samples.level / predicted).to_numpy()


jacobian = pijit.jacobian(residuals, wait=True)


def simulate(subjects):
    rng, exact = np.random.default_rng(0), levels(np.log([*TRUTH.values()] / GUESS), HOURS)
    groups = np.arange(subjects) % len(DOSES)
    noisy = exact[groups] * rng.lognormal(0, NOISE, (subjects, len(HOURS)))
    columns = {"group": groups.repeat(len(HOURS)), "hour": np.tile(HOURS, subjects)}
    return pd.DataFrame(columns | {"level": noisy.ravel()})


def fit(samples):
    """The best `logs`, their covariance, and the quantile for 95%."""
    with tqdm(desc="fit", total=(most := 50), unit="step") as progress:

        def slopes(logs, samples):
            progress.update()
            return jacobian(logs, samples)

        best = least_squares(residuals, np.zeros(4), slopes, args=(samples,), max_nfev=most)
        progress.total = progress.n
    freedom = len(samples) - len(best.x)
    covariance = 2 * best.cost / freedom * np.linalg.inv(best.jac.T @ best.jac)
    return best.x, covariance, stats.t.ppf(0.975, freedom)


def plot(samples, logs, covariance, quantile, path):
    hours = np.linspace(0.1, 24, 200)
    curves, slopes = levels(logs, hours), pijit.jacobian(levels, wait=True)(logs, hours)
    margins = quantile * np.sqrt(np.sum(slopes @ covariance * slopes, axis=-1))
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for group, rows in samples.groupby("group"):
        curve, margin, colour = curves[group], margins[group], f"C{group}"
        axes.plot(rows.hour, rows.level, ".", color=colour)
        axes.plot(hours, curve, color=colour, label=f"{DOSES[group]:.0f} mg")
        axes.fill_between(hours, curve - margin, curve + margin, color=colour, alpha=0.25)
    axes.set(xlabel="hours after the dose", ylabel="concentration (mg/L)")
    axes.legend(title="fit, with its 95% interval")
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=6)
    parser.add_argument("--plot", default="pharmacokinetics.png")
    options = parser.parse_args(arguments)

    samples = simulate(options.subjects)
    logs, covariance, quantile = fit(samples)
    margins = quantile * np.sqrt(np.diag(covariance))
    rows = np.transpose(GUESS * np.exp([logs, logs - margins, logs + margins]))
    for (name, true), unit, (value, low, high) in zip(TRUTH.items(), UNITS, rows, strict=True):
        print(f"{name}: {value:.3g} {unit} (95%: {low:.3g} to {high:.3g}; true: {true:g})")
    plot(samples, logs, covariance, quantile, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
