"""These stand in for the root finders of `scipy.optimize`."""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any

import numpy as np

from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Fields, Given, Shaped, Site, replaces, solved
from pijit._transforms.solvers.conditions import Minimum, at_minimum
from pijit._transforms.solvers.shared import (
    RESULT,
    as_start,
    bound,
    extra_arguments,
    require_silence,
    slack_of,
    zero_of,
)

_ON_FLOATS = ("bisect", "brenth", "brentq", "ridder")  # the others use NumPy's scalars
_BRACKETING = (*_ON_FLOATS, "toms748")


def _differentiated(
    site: Site, given: Given, function: Any, x: Any, has_converged: Any, start: Any = None
) -> Any:
    if not calls.is_differentiated(given):
        return x
    width = None
    if site.name in _BRACKETING or given.get("bracket") is not None:
        width = (given.get("xtol") or 0.0) + (given.get("rtol") or 0.0) * np.abs(calls.constant(x))
    x = calls.traced_if_possible(_zero, site, function, x, has_converged, start, width)
    calls.call_once_more(function, x)
    return x


def _zero(site: Site, function: Any, x: Any, has_converged: Any, start: Any, width: Any) -> Any:
    """Return the root with its derivatives. `width` is that of the last bracket, if any."""
    x = calls.constant(x)
    way = 0.0 if start is None else np.max(np.abs(x - start))
    slack = slack_of(np.max(np.abs(x)), has_converged if width is None else False, way)
    if width is not None:  # a longer step than that stems from a jump
        slack = slack + 2 * width
    return zero_of(
        site,
        lambda x: np.asarray(function(x)) * 1.0,
        x,
        lambda step, _: np.max(np.abs(step)) <= slack,
    )


def _report(root: object) -> Fields:
    counts = {"iterations": 0, "function_calls": 0}
    items = {"root": root, "converged": False, **counts, "flag": str, "method": str}
    return Fields("scipy.optimize:RootResults", items)


def _scalar_zero(site: Site, given: Given, function: Any, like: Any) -> Any:
    if not given.get("full_output"):
        x = solved(site, given, like)
        return _differentiated(site, given, function, x, bool(given.get("disp", True)))
    x, report = solved(site, given, (like, _report(like)))
    x = _differentiated(site, given, function, x, report.converged)
    return x, calls.amended(report, root=x)


@replaces("scipy.optimize", "bisect brenth brentq ridder toms748")
def _bracketed(site: Site, given: Given) -> Any:
    like = 0.0 if site.name in _ON_FLOATS else np.float64(0)
    return _scalar_zero(site, given, bound(given, "f", extra_arguments(given), like), like)


@replaces("scipy.optimize", "newton")
def _newton(site: Site, given: Given) -> Any:
    args, like = given.pop("args", ()), np.asarray(given["x0"])[()] * 1.0
    function, *_ = [bound(given, name, args, like) for name in ("func", "fprime", "fprime2")]
    if like.size <= 1:
        return _scalar_zero(site, given, function, like)
    if not given.get("full_output"):
        return _differentiated(site, given, function, solved(site, given, like), False)
    calls.leave_to_cpython("newton() makes a class for its full output")
    found = solved(site, given, None)
    return found._replace(root=_differentiated(site, given, function, found.root, False))


@replaces("scipy.optimize", "root_scalar")
def _root_scalar(site: Site, given: Given) -> Any:
    method = given.get("method") or ("newton" if given.get("bracket") is None else "brentq")
    like = 0.0 if method.lower() in _ON_FLOATS else np.float64(0)
    args, slopes = extra_arguments(given), [given.get("fprime"), given.get("fprime2")]
    has_slopes = any([not callable(each) and bool(each) for each in slopes])
    function = bound(given, "f", args, like, is_tuple=has_slopes)
    bound(given, "fprime", args, like)
    bound(given, "fprime2", args, like)
    report = solved(site, given, _report(like))
    root = _differentiated(site, given, function, report.root, report.converged)
    return calls.amended(report, root=root)


@replaces("scipy.optimize", "fixed_point")
def _fixed_point(site: Site, given: Given) -> Any:
    start = as_start(given["x0"])
    step, args = given["func"], given.pop("args", ())
    given["func"] = calls.callback(lambda x: step(x, *args), start, is_converted=False)
    x = solved(site, given, start if given.get("method") == "iteration" else np.asarray(start))
    return _differentiated(site, given, lambda x: step(x, *args) - x, x, True)


@replaces("scipy.optimize", "fsolve")
def _fsolve(site: Site, given: Given) -> Any:
    args, start = extra_arguments(given), np.ravel(as_start(given["x0"]))
    function = bound(given, "func", args, start)
    bound(given, "fprime", args, start)
    if not given.get("full_output"):  # only a warning then tells of a failure
        return _differentiated(site, given, function, solved(site, given, start), False)
    report = Fields("builtins:dict", {"nfev": 0, "fvec": start})
    x, report, status, message = solved(site, given, (start, report, 0, str))
    return _differentiated(site, given, function, x, status == 1), report, status, message


@replaces("scipy.optimize", "root")
def _root(site: Site, given: Given) -> Any:
    require_silence(given.get("options"))
    args, start, jac = extra_arguments(given), as_start(given["x0"]), given.get("jac")
    is_minpack = given.get("method", "hybr").lower() in ("hybr", "lm")
    start = np.ravel(start) if is_minpack else np.asarray(start)
    has_jac = is_minpack and not callable(jac) and bool(jac)
    function = bound(given, "fun", args, start, is_tuple=has_jac)
    bound(given, "jac", args, start)
    items: Given = {"x": start, "success": False, "nfev": 0, "message": str}
    if is_minpack:
        items = items | {"status": 0, "fun": Shaped((calls.size_of(given["fun"]),))}
    found = solved(site, given, Fields(RESULT, items))
    x = calls.constant(found.x)
    if not (is_minpack and calls.is_differentiated(given) and np.size(function(x)) > x.size):
        x = _differentiated(site, given, function, found.x, found.success, start)
    else:  # "lm" fits surplus equations by least squares
        minimum = Minimum(x, np.abs(x - start), found.success)
        x = at_minimum(site, lambda x: np.ravel(function(x)) ** 2, minimum, None)
        calls.call_once_more(function, x)
    return calls.amended(found, x=x)
