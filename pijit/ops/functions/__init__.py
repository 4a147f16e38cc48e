"""NumPy's functions, Python's operators and `math`, written in terms of the primitives.

A definition takes what the real function takes, with `Value`s for arrays and run-time scalars
and `Size`s for symbolic integers. It raises `WouldRaise` where the real one raises, and
`Unsupported` for a form that it does not cover.
"""

from pijit.ops.functions import (
    arranging,
    assignment,
    calculus,
    contractions,
    covariance,
    creation,
    decompositions,
    einsum,
    fourier,
    grids,
    indexing,
    linalg,
    norms,
    padding,
    pointwise,
    products,
    scalars,
    selecting,
    shapes,
    sorting,
    statistics,
    summaries,
    ufuncs,
)
from pijit.ops.functions.registry import apply, as_callable, definition_of, name_of

__all__ = [
    "apply",
    "arranging",
    "as_callable",
    "assignment",
    "calculus",
    "contractions",
    "covariance",
    "creation",
    "decompositions",
    "definition_of",
    "einsum",
    "fourier",
    "grids",
    "indexing",
    "linalg",
    "name_of",
    "norms",
    "padding",
    "pointwise",
    "products",
    "scalars",
    "selecting",
    "shapes",
    "sorting",
    "statistics",
    "summaries",
    "ufuncs",
]
