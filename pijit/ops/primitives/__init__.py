"""This package defines what nodes do: each primitive's types, NumPy form and derivative.

Calling a primitive takes values that are already cast and aligned, adds a node to the graph being
built, and returns its result. Start with `elementwise.py` and `movement.py`, then `library.py`.
Importing this package defines them all, so that a serialised graph finds each by its name.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
