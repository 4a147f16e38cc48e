"""The primitives, each defined once, and NumPy's functions written in terms of them. Private."""

from pijit.ops import (
    buffers,
    complexes,
    control,
    convolution,
    elementwise,
    library,
    linalg,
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
    "elementwise",
    "library",
    "linalg",
    "movement",
    "ordering",
    "reductions",
    "runtime",
    "special",
    "ufunc_calls",
]
