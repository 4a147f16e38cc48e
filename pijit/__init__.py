"""Native speed and gradients for plain NumPy code.

The names in `__all__` are the public API. Every submodule is private.
"""

from pijit._errors import CompileError, GradientError, GraphBreakError, PijitError
from pijit._jit import explain, jit, stats
from pijit._transforms import grad, value_and_grad, vjp
from pijit.autograd.modes import no_grad
from pijit.autograd.nodes import FunctionNode
from pijit.autograd.tensor import Tensor
from pijit.dump import dump
from pijit.executor.queues import wait

__all__ = [
    "CompileError",
    "FunctionNode",
    "GradientError",
    "GraphBreakError",
    "PijitError",
    "Tensor",
    "dump",
    "explain",
    "grad",
    "jit",
    "no_grad",
    "stats",
    "value_and_grad",
    "vjp",
    "wait",
]
