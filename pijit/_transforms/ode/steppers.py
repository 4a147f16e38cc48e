"""Steps SciPy's own solver classes in a trace, so that a whole solve is native.

Those classes are plain Python, which the tracer follows. Only the loop of `solve_ivp` around them
is restated here, for a call with no events and no dense output.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._transforms.ode import hosted
from pijit._transforms.ode.fields import vouch
from pijit._transforms.ode.system import Floats
from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Given, Site
from pijit.ops.primitives.solvers import UNREPORTED
from pijit.tracer.control.tracing import MOST_STEPS, Tracer
from pijit.tracer.models.registry import handles

_EXPLICIT, IMPLICIT = ("RK23", "RK45", "DOP853"), ("Radau", "BDF")
_OPTIONS = ("rtol", "atol", "max_step", "first_step")
_LEAST_RTOL = 100 * np.finfo(float).eps
MOST_IMPLICIT_STATES = 48  # beyond these, the time goes into LAPACK however the solver runs


def can_be_stepped(method: str, size: int, options: dict[str, Any]) -> bool:
    if method in IMPLICIT and callable(options.get("jac")) and size <= MOST_IMPLICIT_STATES:
        return _is_traced_once() and all([name in (*_OPTIONS, "jac") for name in options])
    return method in _EXPLICIT and all([name in _OPTIONS for name in options])


def _is_traced_once() -> bool:
    """Return whether the trace can afford an implicit solver, which takes a third of its limit."""
    raise NotImplementedError


@handles(_is_traced_once)
def _is_early_and_in_no_loop(tracer: Tracer) -> bool:
    builder = tracer.builder
    return tracer.steps < MOST_STEPS / 10 and builder.repeating.isdisjoint(builder.open_graphs)


@calls.replaces("scipy.integrate._ivp.common", "validate_tol")
def _checked_tolerances(site: Site, given: Given) -> Any:
    """Check a solver's tolerances, and have SciPy warn or raise only if there is a need to.

    Its traced warning would be a side effect, which no callback or graph on Tensors may have.
    """
    rtol, atol = given["rtol"], np.asarray(given["atol"])
    if np.any(rtol < _LEAST_RTOL) or np.any(atol < 0) or atol.shape not in ((), (given["n"],)):
        rare = hosted.site_of(Site(site.solver, UNREPORTED, site.label), "raised_rtol")
        rtol = calls.solved(rare, given, rtol * np.float64(1))
    return rtol, atol


def stepped(
    kind: Any,
    fun: Callable[[Any, Floats], Floats],
    t_span: Floats,
    y0: Floats,
    t_eval: Floats | None,
    options: dict[str, Any],
) -> tuple[dict[str, Any], Floats]:
    """Return the items of the result that vary, and the times at which the steps ended."""
    t0, end = t_span
    vouch(t0 != end)
    solver = kind(fun, t0, y0, end, **{"max_step": np.float64(np.inf)} | options)
    if "jac" in options:
        _invert_in_place_of_factorising(solver)
    # These get the types that they keep after a step, which spares the trace many variants.
    solver.h_abs = np.float64(solver.h_abs)
    solver.t_old, solver.y_old, solver.h_previous = t0, y0.copy(), np.float64(0)
    if kind.__name__ == "BDF":
        solver.order = np.int64(solver.order)
    ends, states, done, direction = [t0], [y0.copy()], 0, np.sign(end - t0)
    if t_eval is not None:
        vouch(np.greater(len(t_eval), 0))  # or else SciPy gives lists
        bounded = direction * np.concatenate([t_span[:1], t_eval, t_span[1:]])
        vouch(np.all(np.diff(bounded) >= 0) & np.all(np.diff(bounded[1:-1]) > 0))
        found = np.zeros((len(y0), len(t_eval)))
    while solver.status == "running":
        vouch(solver.step() is None)
        solver.t, solver.h_abs = np.float64(solver.t), np.float64(solver.h_abs)
        ends.append(solver.t)
        if t_eval is None:
            states.append(solver.y.copy())
        elif bounded[done + 1] <= direction * solver.t and done < len(t_eval):
            dense = solver.dense_output()
            while bounded[done + 1] <= direction * solver.t and done < len(t_eval):
                found[:, done] = dense(t_eval[done])
                done += 1
    guide = np.array(ends)
    items = (
        {"t": guide.copy(), "y": np.array(states).T}
        if t_eval is None
        else {"t": t_eval.copy(), "y": found}
    )
    return items | {"nfev": solver.nfev, "njev": solver.njev, "nlu": solver.nlu}, guide


def _invert_in_place_of_factorising(solver: Any) -> None:
    """Give an implicit solver inverses for its Newton iterations, which need no host calls."""

    def inverted(matrix: Floats) -> Any:
        solver.nlu += 1
        return np.linalg.inv(matrix)

    solver.lu, solver.solve_lu = inverted, np.matmul
