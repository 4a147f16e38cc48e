"""`scipy.linalg`. Its `overwrite_` options only permit a write, so they are ignored.

Start with `systems.py`, which also has the checks that the others share.
"""

from pijit.ops.scipy.linalg import decompositions, equations, special_matrices, systems, wrappers

__all__ = ["decompositions", "equations", "special_matrices", "systems", "wrappers"]
