"""Gives the columns of a pattern few *colours*, so that no row has two entries of one colour."""

import itertools

import numpy as np

from pijit._transforms.sparse.patterns import Pattern, rows_of
from pijit.ir.types import Array

SAMPLE = 256  # rows, on which a periodic colouring is tried first
LONGEST_PERIOD = 32


def coloured(pattern: Pattern) -> Array:
    found = _periodic(pattern) if pattern.shape[0] > SAMPLE else None
    return _greedy(pattern) if found is None else found


def _periodic(pattern: Pattern) -> Array | None:
    """Return colours that repeat along a grid, if they need at most one more than any others must.

    The columns are cut into lines, and each line's colours are those of the last one, shifted. The
    distances within a long row are tried as the length of a line.
    """
    lengths = np.diff(pattern.indptr)
    if not 0 < (fewest := int(lengths.max())) <= LONGEST_PERIOD:
        return None
    longest = np.flatnonzero(lengths == fewest)
    own = pattern[longest[len(longest) // 2, None]].indices
    sample = pattern[:: pattern.shape[0] // SAMPLE | 1]
    tests = [(rows_of(each).astype(np.int64), each.indices) for each in (sample, pattern)]
    lines = np.unique(np.maximum(own - own[fewest // 2], 1)).tolist()
    for count in (fewest, fewest + 1):
        for shift, line in itertools.product(range(count), lines):
            places = (rows * count + _repeating(x, line, shift, count) for rows, x in tests)
            if all(np.bincount(each).max(initial=0) <= 1 for each in places):
                return _repeating(np.arange(pattern.shape[1], dtype=np.int32), line, shift, count)
    return None


def _repeating(columns: Array, line: int, shift: int, count: int) -> Array:
    return np.asarray((columns + columns // line % count * shift) % count)


def _greedy(pattern: Pattern) -> Array:
    """Give each column the first colour that no earlier one with a row in common has."""
    taken, colours = [0] * pattern.shape[0], []  # for each row, a bit for each colour in it
    rows = (by_columns := pattern.tocsc()).indices.tolist()
    for start, stop in itertools.pairwise(by_columns.indptr.tolist()):
        own, met = rows[start:stop], 0
        for row in own:
            met |= taken[row]
        free = ~met & (met + 1)
        for row in own:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.int32)
