"""These stand in for the minimisers and the fits of `scipy.optimize`.

At a minimum the slope is zero, except in the unknowns that a bound holds, which equal that bound.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any

import numpy as np

from pijit._transforms.reverse import vjp
from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Fields, Given, Shaped, Site, constant, replaces, solved
from pijit._transforms.solvers.shared import (
    RESULT,
    as_start,
    bound,
    extra_arguments,
    require_silence,
    slack_of,
    without_derivative,
    zero_of,
)

_UNBOUNDED = ("bfgs", "cg", "dogleg", "newton-cg", "trust-exact", "trust-krylov", "trust-ncg")
_COUNTS = {"success": False, "nfev": 0, "message": str}


def _minimum(site: Site, objective: Any, x: Any, way: Any, has_converged: Any, bounds: Any) -> Any:
    """Return the minimum `x` with its derivatives. `way` is how far each unknown has come."""

    def slope(x: Any) -> Any:
        height, pull_back = vjp(lambda x: np.sum(objective(x), dtype=float), x)
        # Reading the height ties the slope to what only moves a jump, so a minimum at one raises.
        return pull_back(1.0)[0] * np.where(np.isnan(height), np.nan, 1.0)

    slack = slack_of(np.max(np.abs(x)), has_converged, np.max(way))
    if bounds is None:
        return zero_of(site, slope, x, lambda step: np.max(np.abs(step)) <= slack)
    low, high = constant(bounds[0]), constant(bounds[1])
    is_low = x - low <= high - x
    nearest = np.where(is_low, low, high)
    is_near = np.abs(x - nearest) <= slack_of(np.abs(x), has_converged, way)
    # Some methods stop short of a bound. The slope on the bound itself tells if that holds.
    push = constant(slope(np.where(is_near, nearest, x)[()]))
    is_low = np.where(low == high, push >= 0, is_low)
    is_held = is_near & np.where(is_low, push >= 0, push <= 0)
    edge = np.where(is_held, np.where(is_low, bounds[0], bounds[1]), 0.0)

    def residual(x: Any) -> Any:
        return np.where(is_held, x - edge, slope(np.where(is_held, edge, x)[()]))

    def accepts(step: Any) -> Any:
        stays_inside = (low <= x - step) & (x - step <= high)
        return np.all(np.abs(step) <= slack) & np.all(is_held | stays_inside)

    return zero_of(site, residual, x, accepts)


def at_minimum(site: Site, objective: Any, x: Any, way: Any, is_ok: Any, bounds: Any) -> Any:
    """Return a solver's result `x` with the derivatives that `_minimum` gives it."""
    arguments = site, objective, constant(x), constant(way), is_ok, bounds
    return calls.traced_if_possible(_minimum, *arguments)


def _valued(own: Any, formula: Any) -> Any:
    """Return the solver's own value, with the derivatives of a formula that equals it."""
    change = np.where(np.isfinite(constant(formula)), formula, 0.0)
    return constant(own) + (change - constant(change))[()]


def _sides(bounds: Any, are_pairs: bool) -> Any:
    """Return the lower and the upper bounds, of a `Bounds`, of pairs, or of one pair of arrays."""
    if bounds is None:
        return None
    if hasattr(bounds, "keep_feasible"):
        bounds = bounds.lb, bounds.ub
    elif are_pairs and isinstance(bounds, np.ndarray) and bounds.dtype != object:
        bounds = bounds.T
    elif are_pairs:
        lows = [-np.inf if low is None else low for low, _ in bounds]
        bounds = lows, [np.inf if high is None else high for _, high in bounds]
    return np.asarray(bounds[0], float), np.asarray(bounds[1], float)


@replaces("scipy.optimize", "minimize")
def _minimize(site: Site, given: Given) -> Any:
    require_silence(given.get("options"))
    args, start = extra_arguments(given), np.atleast_1d(as_start(given["x0"]))
    objective = bound(given, "fun", args, start, is_tuple=given.get("jac") is True)
    bound(given, "jac", args, start)
    bound(given, "hess", args, start)
    bound(given, "hessp", args, start, start)
    if given.get("constraints") or callable(method := given.get("method") or ""):
        option = "constraints" if given.get("constraints") else "a method of the user's"
        return without_derivative(site, given, option)
    items = {"x": start, "fun": np.float64(0), "status": 0, **_COUNTS}
    found = solved(
        site, given, Fields(RESULT, items | ({} if method.lower() == "cobyla" else {"nit": 0}))
    )
    if not calls.is_differentiated(given):
        return found
    ignores_bounds = method.lower() in _UNBOUNDED
    bounds = None if ignores_bounds else _sides(given.get("bounds"), are_pairs=True)
    x = at_minimum(site, objective, found.x, np.abs(found.x - start), found.success, bounds)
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
    x = at_minimum(site, objective, found.x, abs(ends[-1] - ends[0]), found.success, bounds)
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
    count, number = calls.size_of(given["fun"]), np.float64(0)
    items = {"x": start, "fun": Shaped((count,)), "cost": number, "optimality": number}
    if given.get("jac_sparsity") is None:
        items = items | {"jac": Shaped((count, start.size))}
    found = solved(site, given, Fields(RESULT, {**items, "status": 0, **_COUNTS}))
    if not calls.is_differentiated(given):
        return found
    bounds, way = _sides(given.get("bounds"), are_pairs=False), np.abs(found.x - start)
    x = at_minimum(site, lambda x: cost(residuals(x)), found.x, way, found.success, bounds)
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
    bounds = _sides(given.get("bounds"), are_pairs=False)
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

        x = at_minimum(site, objective, x, np.abs(x - start), True, bounds)
        calls.call_once_more(objective, x)
    return x, *rest
