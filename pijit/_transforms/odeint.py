"""`scipy.integrate.odeint` in differentiated code. SciPy gives the values, and `ode` the rest."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pijit._transforms.ode.solving import Solve
from pijit.autograd import recorder
from pijit.autograd.modes import no_grad
from pijit.autograd.tensor import unboxed

_DEFAULT_TOLERANCE = 1.49012e-8
_SUCCESSES = ("Integration successful", "Nothing was done")


def _without_gradient(jacobian: Callable[..., Any], *arguments: Any) -> Any:
    """The user's Jacobian only steers the solver, so it may read any Tensor."""
    with no_grad():
        return unboxed(jacobian(*arguments))


def _odeint(solver: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    options = inspect.signature(solver).bind(*given, **named).arguments
    func, y0, t = (options.pop(name) for name in ("func", "y0", "t"))
    args = options.pop("args", ())
    if not isinstance(args, tuple) or not callable(func):
        return solver(*unboxed(given), **unboxed(named))  # it raises
    options = unboxed(options)
    solve = Solve("odeint", func, args, bool(options.get("tfirst")))
    if callable(jacobian := options.get("Dfun")):
        options["Dfun"] = functools.partial(_without_gradient, jacobian)
    values, report = solver(
        solve.watched, unboxed(y0), unboxed(t), solve.args, **options | {"full_output": True}
    )
    rtol, atol = (
        _DEFAULT_TOLERANCE if options.get(name) is None else options[name]
        for name in ("rtol", "atol")
    )
    lower, upper = (-1 if options.get(name) is None else options[name] for name in ("ml", "mu"))
    band = (max(lower, 0), max(upper, 0)) if max(lower, upper) >= 0 else None
    has_failed = not report["message"].startswith(_SUCCESSES)
    failure = f"the solver failed with {report['message']!r}" if has_failed else None
    values = solve.differentiable(values, y0, t, (rtol, atol), band, failure)
    return (values, report) if options.get("full_output") else values


recorder.REPLACED["scipy.integrate", "odeint"] = _odeint
