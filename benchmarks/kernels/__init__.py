"""Classic numerical kernels, written as plain NumPy and Python loops with no regard for pijit."""

from . import discrete, linalg, particles, signals, stencils
from .registry import KERNELS, Kernel

__all__ = ["KERNELS", "Kernel", "discrete", "linalg", "particles", "signals", "stencils"]
