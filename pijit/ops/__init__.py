"""The primitives, each defined once, and NumPy's functions written in terms of them. Private."""

from pijit.ops import (
    buffers,
    complexes,
    control,
    convolution,
    decompositions,
    elementwise,
    fourier,
    library,
    linalg,
    matrix_equations,
    movement,
    ordering,
    reductions,
    runtime,
    special,
    ufunc_calls,
)

__all__ = [
    "buffers",
    "complexes",
    "control",
    "convolution",
    "decompositions",
    "elementwise",
    "fourier",
    "library",
    "linalg",
    "matrix_equations",
    "movement",
    "ordering",
    "reductions",
    "runtime",
    "special",
    "ufunc_calls",
]
