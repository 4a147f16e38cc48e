"""pijit gives plain NumPy code native speed and gradients.

`jit` traces a function's bytecode into a graph, and compiles that to C or CUDA in the background.
`grad` and the other transforms differentiate a function, and a `Tensor` records calls for
`backward()`. `explain`, `dump` and `profile` show what was done. The names in `__all__` are the
public API, and every submodule but `mpi` is private. Start reading the source at `_jit.py`.
"""

import importlib as _importlib
import typing as _typing
from pathlib import Path as _Path

# Python that is started in a clone imports this copy, whose other two packages lie beside it.
if not _Path(__file__).with_name("tracer").is_dir():
    __path__.append(str(_Path(__file__).parents[1]))

from pijit._jit import explain, jit, stats
from pijit._support.errors import CompileError, GradientError, GraphBreakError, PijitError
from pijit._transforms import odeint as _odeint  # noqa: F401 - it registers itself
from pijit._transforms.forward import hessian, jacobian, jvp
from pijit._transforms.overrides import checkpoint, custom_vjp, stop_gradient
from pijit._transforms.reverse import grad, value_and_grad, vjp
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
    "checkpoint",
    "custom_vjp",
    "debug",
    "dump",
    "explain",
    "grad",
    "hessian",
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
    "wait",
]

if _typing.TYPE_CHECKING:
    from pijit import mpi as mpi
else:

    def __getattr__(name: str) -> object:
        """Import `pijit.mpi` on its first use, since importing it starts MPI."""
        if name == "mpi":
            return _importlib.import_module("pijit.mpi")
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")
