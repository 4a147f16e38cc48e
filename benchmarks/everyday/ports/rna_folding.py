import numpy as np

from ..programs.rna_folding import BONDS, MIN_LOOP
from . import njit


def convert(bases):
    bonds = np.array([[BONDS.get((a, b), 0) for b in "ACGU"] for a in "ACGU"])
    return np.array(["ACGU".index(base) for base in bases], np.uint8), bonds


@njit
def run(bases, bonds):
    """Fill the table of `bases[i:j]` from the bottom up, as the recursion visits nearly all."""
    n = len(bases)
    table = np.zeros((n + 1, n + 1), np.int32)
    for j in range(n):
        for i in range(j - MIN_LOOP):
            best = table[i, j]
            for k in range(i, j - MIN_LOOP):
                pair = bonds[bases[k], bases[j]]
                if pair:
                    best = max(best, table[i, k] + pair + table[k + 1, j])
            table[i, j + 1] = best
    return table[0, n]
