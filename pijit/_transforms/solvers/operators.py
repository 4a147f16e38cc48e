"""This stands in for `cg`, `gmres` and `bicgstab` where the matrix is a `LinearOperator`.

The solution is a root of the operator's product less the right-hand side.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any

import numpy as np

from pijit._transforms.implicit import at_root
from pijit._transforms.linear_systems import Origin
from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Given, Made, Site, solved


def _product(operator: Any, x: Any) -> Any:
    return operator.matvec(x) if hasattr(operator, "matvec") else np.ravel(np.asarray(operator @ x))


def _with_a_callback(operator: Any, like: Any) -> Made:
    matvec = calls.callback(lambda x: _product(operator, x), like)
    parts = {"shape": operator.shape, "matvec": matvec, "dtype": operator.dtype.str}
    return Made("scipy.sparse.linalg:LinearOperator", parts)


def _solution(site: Site, operator: Any, b: Any, x: Any, has_converged: Any) -> Any:
    origin = Origin(site.label, lambda step, misfit: np.bool_(has_converged), is_linear=True)
    return at_root(lambda x: _product(operator, x) - b, x, (), {}, origin)


@calls.replaces_on_operators
def _iterative(site: Site, given: Given) -> Any:
    operator, b = given["A"], np.ravel(np.asarray(given["b"]))
    like = np.zeros(b.size, np.result_type(operator.dtype, b.dtype, np.float32))
    given["A"] = _with_a_callback(operator, like)
    if given.get("M") is not None:
        given["M"] = _with_a_callback(given["M"], like)
    x, info = solved(site, given, (like, 0))
    if calls.is_differentiated(given):
        x = calls.traced_if_possible(_solution, site, operator, b, calls.constant(x), info == 0)
    return x, info
