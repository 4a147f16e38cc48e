"""Forecast next year's sunspot number with a gated recurrent network.

The network is a Python loop over three centuries, with its weights in a dict. One jitted function
does the whole training step: backpropagation through time, and Adam's update in place.

The data are the yearly numbers from 1700 to 2008 (SIDC and NOAA) that statsmodels bundles.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import sunspots
from tqdm import trange

import pijit

HIDDEN, RATE, DECAY, FIRST_TEST_YEAR = 12, 0.01, 2e-3, 1921


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def forecast(params, series):
    """For each year, the forecast of the next."""
    state, states = np.zeros(HIDDEN), []
    for value in series:
        update, reset = np.split(sigmoid(params["gates"] @ np.append(state, [value, 1])), 2)
        candidate = np.tanh(params["candidate"] @ np.append(reset * state, [value, 1]))
        state = (1 - update) * state + update * candidate
        states.append(state)
    return np.stack(states) @ params["readout"] + params["bias"]


def loss(params, series):
    error = forecast(params, series[:-1]) - series[1:]
    return np.mean(error**2) + DECAY * sum(np.sum(weights**2) for weights in params.values())


@pijit.jit
def train_step(params, means, squares, step, series):
    value, gradients = pijit.value_and_grad(loss)(params, series)
    for name, gradient in gradients.items():
        means[name] += 0.1 * (gradient - means[name])
        squares[name] += 0.001 * (gradient**2 - squares[name])
        scale = np.sqrt(squares[name] / (1 - 0.999**step)) + 1e-8
        params[name] -= RATE * means[name] / (1 - 0.9**step) / scale
    return value


def train(series, steps):
    rng = np.random.default_rng(0)
    shapes = {
        "gates": (2 * HIDDEN, HIDDEN + 2),
        "candidate": (HIDDEN, HIDDEN + 2),
        "readout": HIDDEN,
        "bias": 1,
    }
    params = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    means, squares = ({name: np.zeros(shape) for name, shape in shapes.items()} for _ in range(2))
    losses = []
    for step in (progress := trange(1, steps + 1, desc="training", unit="step")):
        losses.append(train_step(params, means, squares, step, series))
        if step % 50 == 0:
            progress.set_postfix(loss=f"{losses[-1]:.4f}")
    return params, losses


def plot(years, counts, predicted, losses, path):
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(11, 4), width_ratios=[3, 1], layout="constrained"
    )
    left.plot(years, counts, "k.", markersize=4, label="observed")
    left.plot(years[1:], predicted, linewidth=1, label="forecast a year before")
    left.axvspan(FIRST_TEST_YEAR, years[-1], color="orange", alpha=0.15, label="not trained on")
    left.set(xlabel="year", ylabel="sunspot number")
    left.legend(loc="upper left", ncols=3)
    right.loglog(np.arange(1, len(losses) + 1), losses)
    right.set(xlabel="step", ylabel="loss")
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--plot", default="sunspots.png")
    options = parser.parse_args(arguments)

    data = sunspots.load_pandas().data
    years, counts = data["YEAR"].to_numpy(), data["SUNACTIVITY"].to_numpy()
    is_known = years < FIRST_TEST_YEAR
    centre, spread = np.sqrt(counts[is_known]).mean(), np.sqrt(counts[is_known]).std()
    series = (np.sqrt(counts) - centre) / spread
    params, losses = train(series[is_known], options.steps)

    predicted = (centre + spread * forecast(params, series[:-1])) ** 2
    for name, guesses in (("network", predicted), ("same as last year", counts[:-1])):
        errors = (guesses - counts[1:])[~is_known[1:]]
        print(f"test error, {name}: {np.sqrt(np.mean(errors**2)):.1f}")
    plot(years, counts, predicted, losses, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
