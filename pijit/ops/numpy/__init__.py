"""Definitions of NumPy's functions, Python's operators and `math`, in terms of the primitives.

A definition takes what the real function takes, in the forms that `arguments.py` lists. It emits
nodes, and returns values in place of arrays. It raises `WouldRaise` where the real one raises, and
`Unsupported` for a form that it does not cover. Importing this package registers them all. Start
with `registry.py`, then `operands.py`, and `products.py` as an example.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
