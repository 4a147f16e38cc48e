"""Classic numerical kernels, written as plain NumPy and Python loops with no regard for pijit."""

from . import assorted, discrete, held_out, linalg, particles, signals, stencils
from .registry import KERNELS, Kernel

__all__ = [
    "KERNELS",
    "Kernel",
    "assorted",
    "discrete",
    "held_out",
    "linalg",
    "particles",
    "signals",
    "stencils",
]
