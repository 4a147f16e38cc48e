"""The most hydrogen bonds that a strand of RNA can form, by Nussinov's memoised recursion."""

import random

BONDS = {("G", "C"): 3, ("C", "G"): 3, ("A", "U"): 2, ("U", "A"): 2, ("G", "U"): 1, ("U", "G"): 1}
MIN_LOOP = 3


def best_fold(bases, i, j, memo):
    if j - i <= MIN_LOOP:
        return 0
    if (i, j) in memo:
        return memo[i, j]
    best = best_fold(bases, i, j - 1, memo)
    for k in range(i, j - MIN_LOOP):
        bonds = BONDS.get((bases[k], bases[j]), 0)
        if bonds:
            before = best_fold(bases, i, k - 1, memo)
            inside = best_fold(bases, k + 1, j - 1, memo)
            best = max(best, before + bonds + inside)
    memo[i, j] = best
    return best


def run(bases):
    return best_fold(bases, 0, len(bases) - 1, {})


def inputs(scale):
    random.seed(9)
    return (random.choices("ACGU", k=max(12, round(160 * scale ** (1 / 3)))),)
