"""These rules say how each primitive becomes formulas and loops.

A graph enters `lower` in `table.py`, which is the place to start, and a kernel leaves it. The other
files enter their rules in that table when they are imported.
"""

from pijit.executor.nests.rules import reductions, views, writes  # noqa: F401 - for their rules
from pijit.executor.nests.rules.table import RULES, converted, in_memory, lower, lower_nodes, lowers

__all__ = ["RULES", "converted", "in_memory", "lower", "lower_nodes", "lowers"]
