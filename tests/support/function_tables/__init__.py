"""The expressions that `test_functions.py` checks, with one module for each topic.

A table has one expression a line, or several apart by semicolons, over the names of `inputs`.
A module gives the tables `DIFFERENTIABLE` and `DISCRETE`, and the expressions `BAD_INPUT`. It may
add names with `more_inputs(values)`, modules with `SCOPE`, and a table's own allowance for rounding
with `ULPS`. Its pattern `LEAVES_TENSORS` finds the calls that do not dispatch on Tensors. The
tables in its set `THOROUGH` get only the quickest checks by default.
"""

import importlib
import pkgutil

TOPICS = [
    importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)
]
