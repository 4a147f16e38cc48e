"""Gillespie's direct method, on a gene that its own protein's dimer represses."""

import random

GENE, BOUND, RNA, PROTEIN, DIMER = range(5)

# Each has a rate, its reactants, and the changes that it makes.
REACTIONS = [
    (2.0, [GENE], [(RNA, 1)]),
    (0.2, [RNA], [(RNA, -1)]),
    (1.5, [RNA], [(PROTEIN, 1)]),
    (0.1, [PROTEIN], [(PROTEIN, -1)]),
    (0.005, [PROTEIN, PROTEIN], [(PROTEIN, -2), (DIMER, 1)]),
    (0.4, [DIMER], [(PROTEIN, 2), (DIMER, -1)]),
    (0.05, [GENE, DIMER], [(GENE, -1), (DIMER, -1), (BOUND, 1)]),
    (0.5, [BOUND], [(GENE, 1), (DIMER, 1), (BOUND, -1)]),
]


def propensity(rate, reactants, counts):
    if len(reactants) == 2 and reactants[0] == reactants[1]:
        n = counts[reactants[0]]
        return rate * n * (n - 1) / 2
    for species in reactants:
        rate *= counts[species]
    return rate


def run(reactions, initial, t_end, dt):
    counts = list(initial)
    t = 0.0
    samples = []
    while t < t_end:
        rates = [propensity(rate, reactants, counts) for rate, reactants, _ in reactions]
        total = sum(rates)
        if total == 0:
            break
        t += random.expovariate(total)
        while len(samples) * dt < min(t, t_end):
            samples.append(counts[:])
        threshold = random.random() * total
        cumulative = 0.0
        for rate, (_, _, changes) in zip(rates, reactions):
            cumulative += rate
            if threshold < cumulative:
                for species, change in changes:
                    counts[species] += change
                break
    return t, samples


def inputs(scale):
    random.seed(1)
    return REACTIONS, [1, 0, 0, 0, 0], 3000.0 * scale, 5.0
