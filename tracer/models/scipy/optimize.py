"""This restates how `scipy.optimize` makes a linear constraint, which there catches warnings."""

from typing import Any

import numpy as np
import scipy.optimize  # noqa: F401 - `restates_in` looks among the loaded modules

from pijit.tracer.models.registry import restates_in


@restates_in("scipy.optimize")("LinearConstraint.__init__")
def make_constraint(
    self: Any, A: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False
) -> None:
    is_sparse = hasattr(A, "tocsr")
    A = A if is_sparse else np.atleast_2d(np.asarray(A))
    if A.ndim != 2 or A.dtype.kind == "c":
        raise ValueError
    self.A, rows = A if is_sparse else A.astype(float), A.shape[:1]
    self.lb = np.broadcast_to(np.array(lb, float), rows)
    self.ub = np.broadcast_to(np.array(ub, float), rows)
    self.keep_feasible = np.broadcast_to(np.array(keep_feasible, bool), rows)
