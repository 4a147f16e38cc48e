"""Measures SciPy's solvers under `jit` and `grad`, in calls of the plain function.

python benchmarks/derivatives/solvers.py [PATTERN]

Processor times are the medians of runs that take turns.
"""

import re
import statistics
import sys
from typing import Any

import numpy as np
from libraries import seconds
from scipy import integrate, optimize

import pijit

TURNS = 41
RANDOM = np.random.default_rng(0)
DAYS = np.linspace(0, 4, 200)
SIGNED = RANDOM.normal(0.2, 1, (200, 8))


def orbit(p: Any) -> Any:
    def kepler(anomaly: float, mean: float) -> Any:
        return anomaly - p[0] * np.sin(anomaly) - mean

    total = 0.0
    for day in DAYS:
        total += optimize.brentq(kepler, -1, 9, args=(p[1] * day,))
    return total


def bond_yield(p: Any) -> Any:
    def excess(rate: float) -> Any:
        worth = 100.0
        for _ in range(60):
            worth = (worth + p[0]) / (1 + rate)
        return worth - p[1]

    return optimize.brentq(excess, 0, 1)


def equilibrium(p: Any) -> Any:
    def balance(c: Any) -> Any:
        return [c[2] - p[0] * c[0] * c[1], c[0] + c[2] - 1, c[1] + c[2] - p[1]]

    return optimize.fsolve(balance, [0.3, 0.3, 0.3])[2]


def classifier(penalties: Any) -> Any:
    def loss(w: Any) -> Any:
        return np.mean(np.logaddexp(0, -SIGNED @ w)) + np.sum(penalties * w**2)

    return np.sum(optimize.minimize(loss, np.zeros(8)).x)


def decay_rate(counts: Any) -> Any:
    return optimize.curve_fit(lambda t, a, rate: a * np.exp(-rate * t), DAYS, counts)[0][1]


def distance(p: Any) -> Any:
    return integrate.quad(lambda z: (p[0] * (1 + z) ** 3 + 1 - p[0]) ** -0.5, 0, p[1])[0]


CASES = {
    "brentq, 200 in a loop": (orbit, np.array([0.6, 1.1])),
    "brentq, 60 coupons": (bond_yield, np.array([2.5, 96.0])),
    "fsolve, 3 unknowns": (equilibrium, np.array([5.0, 1.9])),
    "minimize, 8 unknowns": (classifier, np.full(8, 0.1)),
    "curve_fit, 200 samples": (decay_rate, 5 * np.exp(-DAYS) + RANDOM.normal(0, 0.1, 200)),
    "quad": (distance, np.array([0.3, 1100.0])),
    "simpson, 200 samples": (lambda y: integrate.simpson(y, x=DAYS), np.sin(DAYS)),
}


def main() -> None:
    print(f"{'':24} {'plain ms':>8} {'jit':>6} {'grad':>6}")
    for name, (function, argument) in CASES.items():
        if re.search("".join(sys.argv[1:2]), name):
            own = [each(function, wait=True, fullgraph=True) for each in (pijit.jit, pijit.grad)]
            turns = [[seconds(f, (argument,)) for f in (function, *own)] for _ in range(TURNS)]
            assert all(pijit.stats(each).native_calls == TURNS for each in own)
            plain, *others = map(statistics.median, zip(*turns, strict=True))
            ratios = (f"{each / plain:6.2f}" for each in others)
            print(f"{name:24} {1e3 * plain:8.3f}", *ratios, flush=True)


if __name__ == "__main__":
    main()
