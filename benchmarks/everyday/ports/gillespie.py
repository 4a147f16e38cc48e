import random

import numpy as np

from . import adopt_random_state, njit


def convert(reactions, initial, t_end, dt):
    adopt_random_state()
    constants = np.array([rate for rate, _, _ in reactions])
    reactants = np.array([[*species, -1][:2] for _, species, _ in reactions])
    changes = np.zeros((len(reactions), len(initial)), np.int64)
    for row, (_, _, pairs) in zip(changes, reactions, strict=True):
        for species, change in pairs:
            row[species] = change
    return constants, reactants, changes, np.array(initial), t_end, dt


@njit
def run(constants, reactants, changes, counts, t_end, dt):
    samples = np.empty((int(t_end / dt) + 1, len(counts)), np.int64)
    rates = np.empty(len(constants))
    t, taken = 0.0, 0
    while t < t_end:
        total = 0.0
        for k in range(len(rates)):
            a, b = reactants[k, 0], reactants[k, 1]
            rate = constants[k] * counts[a]
            if b == a:
                rate = rate * (counts[a] - 1) / 2
            elif b >= 0:
                rate *= counts[b]
            rates[k] = rate
            total += rate
        if total == 0:
            break
        t += random.expovariate(total)
        while taken * dt < min(t, t_end):
            for species in range(len(counts)):
                samples[taken, species] = counts[species]
            taken += 1
        threshold = random.random() * total
        cumulative = 0.0
        for k in range(len(rates)):
            cumulative += rates[k]
            if threshold < cumulative:
                for species in range(len(counts)):
                    counts[species] += changes[k, species]
                break
    return t, samples[:taken]
