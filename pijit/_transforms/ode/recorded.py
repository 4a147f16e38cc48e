"""Calls `odeint` and `solve_ivp` under the recorder, and makes Tensors of their results.

This serves the calls that a trace does not take, as when a right-hand side has a jump that moves.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._runtime.session import follow
from pijit._transforms.ode import options
from pijit._transforms.ode.binding import Convention
from pijit._transforms.ode.events import differentiated
from pijit._transforms.ode.solving import Solve, steering, vector
from pijit._transforms.ode.system import Along, Floats
from pijit._transforms.solvers.calls import Given, Site
from pijit.autograd import recorder
from pijit.autograd.modes import RECORDING, is_nested
from pijit.autograd.refusals import refusal
from pijit.autograd.tensor import needs_gradient, unboxed


def odeint(site: Site, given: Given) -> object:
    solver, rest = pkgutil.resolve_name(site.solver), dict(given)
    func, y0, t, args = (rest.pop(name, ()) for name in ("func", "y0", "t", "args"))
    if not isinstance(args, tuple):
        return solver(**unboxed(given))  # it raises
    rest = unboxed(rest)
    solve = Solve(site.label, func, args, Convention(bool(rest.get("tfirst"))))
    if callable(jacobian := rest.get("Dfun")):
        rest["Dfun"] = steering(jacobian)
    values, report = solver(
        solve.watched, unboxed(y0), unboxed(t), solve.args, **rest | {"full_output": True}
    )
    if values.size and solve.has_gradient(y0, t):
        times, tolerances = vector(t), options.tolerances(site, rest)
        failure = None if options.has_succeeded(report) else report["message"]
        band = _band(rest.get("ml"), rest.get("mu"))
        along = solve.finished(y0, unboxed(times)[[0, -1]], values, tolerances, band, failure)
        values = along(times, values)
    return (values, report) if rest.get("full_output") else values


def solve_ivp(site: Site, given: Given) -> object:
    solver, rest = pkgutil.resolve_name(site.solver), dict(given)
    fun, args, events = (rest.pop(name, None) for name in ("fun", "args", "events"))
    t_span, y0, t_eval = (recorder.lifted(rest.pop(x, None)) for x in ("t_span", "y0", "t_eval"))
    if not (args is None or np.iterable(args)):
        return solver(**unboxed(given))  # it raises
    args, rest = () if args is None else tuple(args), unboxed(rest)
    solve = Solve(site.label, fun, args, Convention(True, bool(rest.get("vectorized"))))
    if callable(jacobian := rest.get("jac")):
        rest["jac"] = steering(jacobian)
    if events is not None:
        events = [events] if callable(events) else list(events)
        rest["events"] = list(map(steering, events))
    start, span = unboxed(y0), unboxed(t_span)
    result = solver(solve.watched, span, start, t_eval=unboxed(t_eval), args=solve.args, **rest)
    bound = [functools.partial(_called, event, args) for event in events or ()]
    found = zip(bound, result.t_events or (), result.y_events or (), strict=True)
    margins = [event(times[0], states[0].copy()) for event, times, states in found if len(times)]
    has_gradient = solve.has_gradient(y0, t_span, t_eval, margins)
    if not (np.size(start) and (has_gradient or result.sol)):
        return result
    states = [start, np.transpose(result.y), *(result.y_events or ())]
    seen = np.vstack([np.reshape(each, (-1, np.size(start))) for each in states])
    tolerances, band = options.tolerances(site, rest), _band(rest.get("lband"), rest.get("uband"))
    failure = None if result.success else result.message
    in_order, t_span = solve.finished(y0, span, seen, tolerances, band, failure), vector(t_span)
    along = functools.partial(_in_any_order, in_order, t_span[:1], np.ravel(start))
    if has_gradient:
        times = None if t_eval is None else vector(t_eval)
        result.update(differentiated(site.label, result, along, t_span, times, bound))
        recorder.touch(result)
    if sol := result.sol:
        sol.__class__ = _dense_class(sol.__class__)
        sol.along, sol.label, sol.was_nested = along, site.label, is_nested()
    return result


def _band(lower: int | None, upper: int | None) -> tuple[int, int] | None:
    below, above = (-1 if each is None else each for each in (lower, upper))
    return (max(below, 0), max(above, 0)) if max(below, above) >= 0 else None


def _called(event: Callable[..., object], args: tuple[object, ...], t: object, y: Floats) -> object:
    return recorder.lifted(follow(event)(t, y, *args))


def _in_any_order(in_order: Along, t0: Floats, y0: Floats, times: Floats, values: Floats) -> Floats:
    order = np.argsort(np.abs(unboxed(times) - unboxed(t0)))
    found = in_order(np.hstack([t0, times[order]]), np.vstack([y0, values[order]]))
    return found[1 + np.argsort(order)]


@functools.cache
def _dense_class(plain: Any) -> type:
    """Return a subclass of SciPy's `OdeSolution` whose values have derivatives."""

    class OdeSolution(plain):  # type: ignore[misc]
        def __call__(self, t: object) -> Any:
            times = unboxed(t := recorder.lifted(t))
            values = super().__call__(times)
            if not (values.size and (is_nested() if self.was_nested else RECORDING.get())):
                return values
            found = self.along(vector(t), np.atleast_2d(values.T))
            if needs_gradient(found) and (np.min(times) < self.t_min or np.max(times) > self.t_max):
                raise refusal(
                    f"the dense output of {self.label} has no gradient beyond its span; "
                    "widen t_span"
                )
            return found.T.reshape(values.shape)

    return OdeSolution
