"""NumPy's functions, Python's operators and `math`, written in terms of the primitives.

A definition takes what the real function takes, with `Value`s for arrays and run-time scalars
and `Size`s for symbolic integers. It raises `WouldRaise` where the real one raises, and
`Unsupported` for a form that it does not cover.
"""

from pijit.ops.functions import (
    assignment,
    contractions,
    covariance,
    creation,
    decompositions,
    einsum,
    fourier,
    indexing,
    linalg,
    norms,
    products,
    scalars,
    shapes,
    statistics,
    ufuncs,
)
from pijit.ops.functions.registry import apply, as_callable, definition_of, name_of

__all__ = [
    "apply",
    "as_callable",
    "assignment",
    "contractions",
    "covariance",
    "creation",
    "decompositions",
    "definition_of",
    "einsum",
    "fourier",
    "indexing",
    "linalg",
    "name_of",
    "norms",
    "products",
    "scalars",
    "shapes",
    "statistics",
    "ufuncs",
]
