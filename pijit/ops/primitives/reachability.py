"""This primitive finds the nodes of a directed graph that some roots lead to."""

import numpy as np

from pijit.ir.types import Array
from pijit.ops.primitives.library import library, like_first


def _reached(roots: Array, firsts: Array, counts: Array, targets: Array) -> Array:
    reached, front = roots.copy(), np.flatnonzero(roots)
    while front.size:
        ends = counts[front].cumsum()
        edges = np.repeat(firsts[front] - ends + counts[front], counts[front]) + np.arange(ends[-1])
        found = np.unique(targets[edges])
        found = found[(found >= 0) & (found < len(roots))]
        reached[front := found[~reached[found]]] = True
    return reached


# Node n leads to `targets[firsts[n] : firsts[n] + counts[n]]`, except for those that do not exist.
reached = library("reached", like_first, _reached, routine="pj_reached")
