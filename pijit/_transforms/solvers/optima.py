"""These stand in for the minimisers and the fits of `scipy.optimize`."""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any

import numpy as np

from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import (
    Fields,
    Given,
    Made,
    Shaped,
    Site,
    constant,
    replaces,
    solved,
)
from pijit._transforms.solvers.conditions import Constraint, Minimum, at_minimum
from pijit._transforms.solvers.shared import (
    RESULT,
    as_start,
    bound,
    extra_arguments,
    require_silence,
    without_derivative,
)

_UNBOUNDED = ("bfgs", "cg", "dogleg", "newton-cg", "trust-exact", "trust-krylov", "trust-ncg")
_CONSTRAINED = ("", "cobyla", "cobyqa", "slsqp", "trust-constr")  # the others only warn
_COUNTS = {"success": False, "nfev": 0, "message": str}


def _valued(own: Any, formula: Any) -> Any:
    """Return the solver's own value, with the derivatives of a formula that equals it."""
    change = np.where(np.isfinite(constant(formula)), formula, 0.0)
    return constant(own) + (change - constant(change))[()]


def _limits_of(thing: Any) -> Given:
    return {"lb": thing.lb, "ub": thing.ub, "keep_feasible": thing.keep_feasible}


def _bounds_in(given: Given) -> Any:
    """Return the bounds of a call, which gets a copy of them if they are a `Bounds`."""
    if hasattr(bounds := given.get("bounds"), "keep_feasible"):
        given["bounds"] = Made("scipy.optimize:Bounds", _limits_of(bounds))
    return given.get("bounds")


def _sides(bounds: Any, are_pairs: bool) -> Any:
    """Return the lower and the upper bounds, of a `Bounds`, of pairs, or of one pair of arrays."""
    if bounds is None:
        return None
    if isinstance(bounds, Made):
        bounds = bounds.parts["lb"], bounds.parts["ub"]
    elif are_pairs and isinstance(bounds, np.ndarray) and bounds.dtype != object:
        bounds = bounds.T
    elif are_pairs:
        lows = [-np.inf if low is None else low for low, _ in bounds]
        bounds = lows, [np.inf if high is None else high for _, high in bounds]
    return np.asarray(bounds[0], float), np.asarray(bounds[1], float)


def _constraint(own: Any, start: Any) -> tuple[Any, Constraint]:
    """Return what SciPy gets for one of the user's constraints, and what that means."""
    if isinstance(own, dict):
        parts = {**own}
        args, is_equation = parts.pop("args", ()), str(own.get("type")).lower() == "eq"
        function = bound(parts, "fun", args, start)
        bound(parts, "jac", args, start)
        return parts, Constraint(function, 0.0, 0.0 if is_equation else np.inf)
    if hasattr(own, "A"):
        made = Made("scipy.optimize:LinearConstraint", {"A": own.A, **_limits_of(own)})
        return made, Constraint(lambda x: own.A @ x, own.lb, own.ub)
    if not hasattr(own, "finite_diff_rel_step"):
        return own, Constraint(None, 0.0, 0.0)  # for SciPy to reject
    calls.leave_to_cpython("a NonlinearConstraint holds objects of SciPy's")
    parts = {**vars(own)}
    function = bound(parts, "fun", ())
    bound(parts, "jac", ())
    bound(parts, "hess", ())
    return Made("scipy.optimize:NonlinearConstraint", parts), Constraint(function, own.lb, own.ub)


def _constraints_in(given: Given, start: Any) -> list[Constraint]:
    """Return the constraints of a call, whose functions become callbacks there."""
    if not (own := given.get("constraints")):
        return []
    is_one = isinstance(own, dict) or hasattr(own, "keep_feasible")
    pairs = [_constraint(each, start) for each in ([own] if is_one else own)]
    given["constraints"] = [each for each, _ in pairs]
    return [each for _, each in pairs]


@replaces("scipy.optimize", "minimize")
def _minimize(site: Site, given: Given) -> Any:
    require_silence(given.get("options"))
    args, start = extra_arguments(given), np.atleast_1d(as_start(given["x0"]))
    objective = bound(given, "fun", args, start, is_tuple=given.get("jac") is True)
    bound(given, "jac", args, start)
    bound(given, "hess", args, start)
    bound(given, "hessp", args, start, start)
    bounds, constraints = _bounds_in(given), _constraints_in(given, start)
    if callable(method := given.get("method") or ""):
        return without_derivative(site, given, "a method of the user's")
    items = {"x": start, "fun": np.float64(0), "status": 0, **_COUNTS}
    found = solved(
        site, given, Fields(RESULT, items | ({} if method.lower() == "cobyla" else {"nit": 0}))
    )
    if not calls.is_differentiated(given):
        return found
    bounds = None if method.lower() in _UNBOUNDED else _sides(bounds, are_pairs=True)
    constraints = constraints if method.lower() in _CONSTRAINED else []
    minimum = Minimum(found.x, np.abs(found.x - start), found.success)
    x = at_minimum(site, objective, minimum, bounds, constraints)
    return calls.amended(found, x=x, fun=_valued(found.fun, np.sum(objective(x))))


@replaces("scipy.optimize", "minimize_scalar")
def _minimize_scalar(site: Site, given: Given) -> Any:
    require_silence(given.get("options"))
    like = np.float64(0)
    objective = bound(given, "fun", extra_arguments(given), like)
    if callable(given.get("method")):
        return without_derivative(site, given, "a method of the user's")
    found = solved(site, given, Fields(RESULT, {"x": like, "fun": like, "nit": 0, **_COUNTS}))
    if not calls.is_differentiated(given):
        return found
    bounds = _sides(given.get("bounds"), are_pairs=False)
    ends = bounds or ((0, 1) if given.get("bracket") is None else given["bracket"])
    x = at_minimum(
        site, objective, Minimum(found.x, abs(ends[-1] - ends[0]), found.success), bounds
    )
    return calls.amended(found, x=x, fun=_valued(found.fun, objective(x)))


def _cost(residuals: Any, loss: Any, scale: Any) -> Any:
    """Return what `least_squares` minimises."""
    z = (np.ravel(residuals) / scale) ** 2
    if callable(loss):
        z = loss(z)[0]
    elif loss == "huber":
        z = np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1)
    elif loss == "soft_l1":
        z = 2 * (np.sqrt(1 + z) - 1)
    elif loss != "linear":
        z = np.log1p(z) if loss == "cauchy" else np.arctan(z)
    return np.sum(z) * scale**2 / 2


def _cost_in(given: Given) -> Any:
    """Return the cost of a fit as a function of its residuals, and make its loss a callback."""
    require_silence(given)
    loss, scale = given.get("loss", "linear"), given.get("f_scale", 1.0)
    if callable(loss) or given.get("jac") == "cs":
        calls.leave_to_cpython("a fit has a loss of the user's, or takes complex steps")
        bound(given, "loss", ())
    return lambda residuals: _cost(residuals, loss, scale)


@replaces("scipy.optimize", "least_squares")
def _least_squares(site: Site, given: Given) -> Any:
    cost, start = _cost_in(given), np.atleast_1d(as_start(given["x0"]))
    args, kwargs = given.pop("args", ()), given.pop("kwargs", None) or {}
    residuals = bound(given, "fun", args, start, kwargs=kwargs)
    bound(given, "jac", args, start, kwargs=kwargs)
    bounds = _bounds_in(given)
    count, number = calls.size_of(given["fun"]), np.float64(0)
    items = {"x": start, "fun": Shaped((count,)), "cost": number, "optimality": number}
    if given.get("jac_sparsity") is None:
        items = items | {"jac": Shaped((count, start.size))}
    found = solved(site, given, Fields(RESULT, {**items, "status": 0, **_COUNTS}))
    if not calls.is_differentiated(given):
        return found
    minimum = Minimum(found.x, np.abs(found.x - start), found.success)
    x = at_minimum(site, lambda x: cost(residuals(x)), minimum, _sides(bounds, are_pairs=False))
    fun = np.ravel(residuals(x))
    return calls.amended(
        found, x=x, fun=_valued(found.fun, fun), cost=_valued(found.cost, cost(fun))
    )


def _first_guess(count: int, bounds: Any) -> Any:
    """Return where `curve_fit` starts if it is not told."""
    if bounds is None:
        return np.ones(count)
    has_low, has_high = np.isfinite(bounds[0]), np.isfinite(bounds[1])
    low, high = np.where(has_low, bounds[0], 0.0), np.where(has_high, bounds[1], 2.0)
    guess = np.where(has_low, np.where(has_high, 0.5 * (low + high), low + 1), high - 1)
    return constant(guess) * np.ones(count)


def _whitened(misfit: Any, sigma: Any) -> Any:
    if sigma is None:
        return misfit
    sigma = np.asarray(sigma)
    is_matrix = sigma.ndim == 2 and sigma.size > 1
    return np.linalg.solve(np.linalg.cholesky(sigma), misfit) if is_matrix else misfit / sigma


@replaces("scipy.optimize", "curve_fit")
def _curve_fit(site: Site, given: Given) -> Any:
    cost, model, xdata = _cost_in(given), given["f"], given["xdata"]
    bounds = _sides(_bounds_in(given), are_pairs=False)
    if given.get("p0") is None:  # SciPy could not count the parameters of a callback
        given["p0"] = _first_guess(calls.count_of_arguments(model) - 1, bounds)
    start = np.atleast_1d(as_start(given["p0"]))
    if isinstance(xdata, (list, tuple, np.ndarray)):
        xdata = np.asarray(xdata, float)
    if given.get("nan_policy") == "omit":
        bound(given, "f", ())
        return without_derivative(site, given, 'nan_policy="omit"')
    if not isinstance(xdata, np.ndarray) and given.get("nan_policy") is None:
        given["xdata"] = 0.0  # SciPy only hands such an object on to the model
    handed = xdata if isinstance(xdata, np.ndarray) else given["xdata"]
    given["f"] = calls.callback(lambda _, *p: model(xdata, *p), handed, *start)
    if callable(jac := given.get("jac")):
        given["jac"] = calls.callback(lambda _, *p: jac(xdata, *p), handed, *start)
    like = start, Shaped((start.size, start.size))
    report = Fields("builtins:dict", {"nfev": 0}), str, 0
    x, *rest = solved(site, given, like + report if given.get("full_output") else like)
    if calls.is_differentiated(given):
        ydata, sigma = np.asarray(given["ydata"], float), given.get("sigma")

        def objective(p: Any) -> Any:
            return cost(_whitened(np.asarray(model(xdata, *p)) - ydata, sigma))

        x = at_minimum(site, objective, Minimum(x, np.abs(x - start), True), bounds)
        calls.call_once_more(objective, x)
    return x, *rest
