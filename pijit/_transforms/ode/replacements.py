"""These stand in for `odeint` and `solve_ivp` in a trace. SciPy's own code gives the values.

`marching.py` gives those their derivatives. Outside a trace, `recorded.py` does it all.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any, NamedTuple

import numpy as np

from pijit._transforms.forward import jacobian
from pijit._transforms.ode import hosted, options, recorded, results
from pijit._transforms.ode.events import Event, differentiated
from pijit._transforms.ode.fields import Field, field_of, is_traced, may_be_active, vouch
from pijit._transforms.ode.marching import Solved, followed
from pijit._transforms.ode.steppers import IMPLICIT, can_be_stepped, stepped
from pijit._transforms.ode.system import Along, Floats
from pijit._transforms.overrides import stop_gradient
from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Fields, Given, Shaped, Site, callback, leave_to_cpython

_MOST_DENSE = 200  # states for which a Jacobian is formed, and kept for each step


class _Event(NamedTuple):
    function: Event  # with the extra arguments bound
    terminal: Any
    direction: Any


@calls.replaces("scipy.integrate", "odeint")
def _odeint(site: Site, given: Given) -> Any:
    if not is_traced():
        return recorded.odeint(site, given)
    func, args, is_time_first = given["func"], given.pop("args", ()), bool(given.get("tfirst"))
    if not isinstance(args, tuple) or given.get("printmessg") or given.get("ixpr"):
        leave_to_cpython("odeint() prints or raises")
    y0, t = _vector(np.atleast_1d(given["y0"])), _vector(given["t"])

    def ordered(a: Any, b: Any) -> tuple[Any, Any]:
        return (a, b) if is_time_first else (b, a)

    field = field_of(lambda t, y: func(*ordered(t, y), *args), 0.0, y0)
    p, samples = stop_gradient(field.p), ordered(0.0, y0)
    given["func"] = callback(lambda a, b: field.slope(*ordered(a, b), p), *samples)
    if callable(jac := given.get("Dfun")):
        given["Dfun"] = callback(lambda a, b: jac(a, b, *args), *samples)
    given["y0"], given["t"] = y0, t
    like = Shaped((len(t), len(y0)))
    report = _report(len(t) - 1) if given.get("full_output") else None
    if not (field.is_active or may_be_active(y0, t)):
        return calls.solved(site, given, (like, report) if report else like)
    _require_derivatives(field)
    likes = like, report, Shaped((None,)), np.False_, False
    found = calls.solved(hosted.site_of(site, "odeint"), given, likes)
    values, report, guide, is_stiff, has_succeeded = found
    vouch(has_succeeded)
    along = _along(site, given, field, t[0], y0, (t, values, guide), is_stiff)
    values = along(t, stop_gradient(values))
    return (values, report) if given.get("full_output") else values


def _report(count: int) -> Fields:
    floats = {name: Shaped((count,)) for name in ("hu", "tcur", "tolsf", "tsw")}
    counts = {name: Shaped((count,), np.intc) for name in ("nst", "nfe", "nje", "nqu", "mused")}
    return Fields("builtins:dict", floats | counts | {"message": str})


@calls.replaces("scipy.integrate", "solve_ivp")
def _solve_ivp(site: Site, given: Given) -> Any:
    if not is_traced():
        return recorded.solve_ivp(site, given)
    fun, args, t_eval = given.pop("fun"), given.pop("args", None), given.pop("t_eval", None)
    args, t_eval = () if args is None else tuple(args), None if t_eval is None else np.array(t_eval)
    t_span, y0 = _vector(given.pop("t_span")), _vector(given.pop("y0"))
    method, kind = results.method_of(given.pop("method", "RK45"))
    is_dense, is_vectorized = given.pop("dense_output", False), given.pop("vectorized", False)
    events, time = _events(given.pop("events", None), args), calls.constant(t_span[0])

    def own_slope(t: Any, y: Floats) -> Any:
        return np.ravel(fun(t, y[:, None], *args)) if is_vectorized else fun(t, y, *args)

    field = field_of(own_slope, time, y0)
    functions, p = [event.function for event in events or ()], stop_gradient(field.p)
    margins = [function(time, y0) for function in functions] if calls.is_differentiated() else []
    is_active = field.is_active or may_be_active(y0, t_span, t_eval, *margins)
    if is_followed := is_active or (is_dense and calls.is_differentiated()):
        _require_derivatives(field)

    def slope(t: Any, y: Floats) -> Floats:
        return field.slope(t, y, p)

    if callable(jac := given.get("jac")):
        given["jac"] = lambda t, y: stop_gradient(_matrix(jac(t, y, *args)))
    elif method in IMPLICIT and field.has_jacobian and _would_difference(given, len(y0)):
        given["jac"] = lambda t, y: jacobian(slope, 1)(t, y)
    problem = stop_gradient((t_span, y0, t_eval))
    if events is None and not is_dense and can_be_stepped(method, len(y0), given):
        items, guide = stepped(kind, slope, *problem, given)
        result = results.finished(items)
    else:
        arguments = given | {"method": method, "dense_output": is_dense}
        result, guide = _solved(site, arguments, slope, problem, events)
    along = None
    if is_followed:
        vouch(result.success)
        arrays = {name: result[name] for name in ("t", "y", "t_events", "y_events")}
        result = calls.amended(result, **stop_gradient(arrays))
        is_stiff = np.greater(result.njev, 0) if method == "LSODA" else method in IMPLICIT
        along = _along(site, given, field, t_span[0], y0, (result.t, result.y.T, guide), is_stiff)
        arrays = differentiated(site.label, result, along, t_span, t_eval, functions)
        result = calls.amended(result, **arrays)
    return results.completed(result, _dense(site, len(y0), along) if is_dense else None)


def _events(given: Any, args: tuple[Any, ...]) -> list[_Event] | None:
    def bound(event: Any) -> _Event:
        terminal, direction = getattr(event, "terminal", None), getattr(event, "direction", 0)
        return _Event(lambda t, y: event(t, y, *args), terminal, direction)

    return None if given is None else [bound(x) for x in ([given] if callable(given) else given)]


def _would_difference(given: Given, size: int) -> bool:
    """Return whether an implicit solver would find a small, dense Jacobian by differences."""
    return given.get("jac") is None and given.get("jac_sparsity") is None and size <= _MOST_DENSE


def _matrix(found: Any) -> Any:
    """Return a Jacobian as an array. A large sparse one cannot be, which is a break."""
    is_small = hasattr(found, "toarray") and found.shape[0] <= _MOST_DENSE
    return found.toarray() if is_small else np.asarray(found)


def _vector(given: Any) -> Any:
    found = np.asarray(given)
    if found.ndim != 1 or found.dtype.kind not in "biuf" or not len(found):
        leave_to_cpython("the state or the times of an ODE are no real vector")
    return found.astype(np.float64)


def _require_derivatives(field: Field) -> None:
    if field.obstacle:
        leave_to_cpython(field.obstacle)


def _solved(
    site: Site, given: Given, slope: Any, problem: tuple[Any, ...], events: Any
) -> tuple[Any, Floats]:
    """Call `solve_ivp` itself from the graph, and return its result and the times it visited."""
    t_span, y0, t_eval = problem
    samples = t_span[0], y0
    given = given | {"fun": callback(slope, *samples), "t_span": t_span, "y0": y0, "t_eval": t_eval}
    if callable(given.get("jac")):
        given["jac"] = callback(given["jac"], *samples)
    given["events"] = events and [
        (callback(event.function, *samples), event.terminal, event.direction) for event in events
    ]
    count = None if t_eval is None or events else len(t_eval)
    items = {
        "t": Shaped((count,), float if t_eval is None else t_eval.dtype),
        "y": Shaped((len(y0), count)),
        "t_events": events and [Shaped((None,)) for _ in events],
    }
    status = {"nfev": 0, "njev": 0, "nlu": 0, "status": 0, "message": str, "success": False}
    states = events and [Shaped((None, len(y0))) for _ in events]
    like = Fields(results.KIND, items | status), Shaped((None,)), states
    result, guide, states = calls.solved(hosted.site_of(site, "solve_ivp"), given, like)
    if count is None:  # the trace then knows that the lengths are equal
        result = calls.amended(result, y=result.y[:, : len(result.t)])
    return calls.amended(result, y_events=states), guide


def _along(
    site: Site, given: Given, field: Field, t0: Any, y0: Floats, found: Any, is_stiff: Any
) -> Along:
    if len(y0) > _MOST_DENSE:
        if is_stiff is True:
            leave_to_cpython("a stiff ODE has too many states for native derivatives")
        vouch(not is_stiff)
        is_stiff = False
    rtol, atol = [stop_gradient(np.asarray(each) * 1.0) for each in options.tolerances(site, given)]
    times, values, guide = stop_gradient(found)
    return followed(field, t0, y0, Solved(times, values, guide, is_stiff, rtol, atol))


def _dense(site: Site, size: int, along: Along | None) -> Any:
    """Return the dense output, as a function of the result's pickle and of some times."""

    def interpolated(pickled: Any, t: Any) -> Any:
        times = np.asarray(t) * 1.0
        arguments = {"pickled": pickled, "t": times}
        like = Shaped((size, *times.shape))
        values = calls.solved(hosted.site_of(site, "interpolated"), arguments, like)
        if along is None:
            return values
        rows = stop_gradient(values).reshape(size, -1).T
        return along(np.ravel(times), rows).T.reshape(values.shape)

    return interpolated
