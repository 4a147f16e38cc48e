"""Definitions of `scipy.sparse`, which is never imported here.

They take a `Matrix` for each sparse operand, and graph values for the rest. A matrix is a list of
entries that keeps the zeros which SciPy would drop, since those may have gradients. The tracer and
the recorder find an operation by its name in `table.py`. Start with `entries.py`.
"""

from pijit.ops.sparse import arithmetic as arithmetic  # their operations register themselves
from pijit.ops.sparse import building as building
from pijit.ops.sparse import conversions as conversions
from pijit.ops.sparse import indexing as indexing
from pijit.ops.sparse import solvers as solvers
from pijit.ops.sparse import vectors as vectors
