"""This module gathers the public names, and importing it loads the bulk of pijit."""

from pijit._jit import explain, jit, stats
from pijit._support.errors import CompileError, GradientError, GraphBreakError, PijitError
from pijit._transforms.batches import vmap
from pijit._transforms.checking import check_grads
from pijit._transforms.forward import hessian, jacobian, jvp
from pijit._transforms.implicit import implicit
from pijit._transforms.ode import replacements as _odes  # noqa: F401 - it registers itself
from pijit._transforms.overrides import checkpoint, custom_jvp, custom_vjp, stop_gradient
from pijit._transforms.reverse import grad, value_and_grad, vjp
from pijit._transforms.solvers import integrals, operators, optima, samples, zeros  # noqa: F401 - likewise
from pijit.autograd.modes import no_grad
from pijit.autograd.nodes import FunctionNode
from pijit.autograd.tensor import Tensor
from pijit.dump import dump
from pijit.executor.queues import wait
from pijit.executor.run.prefetch import prefetch
from pijit.executor.tools.debugger import debug
from pijit.executor.tools.profiler import profile

__all__ = [
    "CompileError",
    "FunctionNode",
    "GradientError",
    "GraphBreakError",
    "PijitError",
    "Tensor",
    "check_grads",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "dump",
    "explain",
    "grad",
    "hessian",
    "implicit",
    "jacobian",
    "jit",
    "jvp",
    "no_grad",
    "prefetch",
    "profile",
    "stats",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "wait",
]
