"""The primitives, each defined once, and NumPy's functions written in terms of them. Private."""

from pijit.ops import (
    buffers,
    complexes,
    control,
    decompositions,
    elementwise,
    fourier,
    library,
    linalg,
    matrix_equations,
    movement,
    reductions,
    runtime,
)

__all__ = [
    "buffers",
    "complexes",
    "control",
    "decompositions",
    "elementwise",
    "fourier",
    "library",
    "linalg",
    "matrix_equations",
    "movement",
    "reductions",
    "runtime",
]
