"""Replaces SciPy's `odeint` in differentiated code, and gives its values gradients."""

import inspect
from collections.abc import Callable
from typing import Any

from pijit._transforms.ode.solving import Solve
from pijit.autograd import recorder
from pijit.autograd.modes import no_grad
from pijit.autograd.tensor import unboxed

_DEFAULTS = {"rtol": 1.49012e-8, "atol": 1.49012e-8, "ml": -1, "mu": -1}
_SUCCESSES = ("Integration successful", "Nothing was done")


def _odeint(solver: Callable[..., Any], /, *given: object, **named: object) -> object:
    options = inspect.signature(solver).bind(*given, **named).arguments
    func, y0, t = (options.pop(name) for name in ("func", "y0", "t"))
    args = options.pop("args", ())
    if not isinstance(args, tuple) or not callable(func):
        return solver(*unboxed(given), **unboxed(named))  # it raises
    options = unboxed(options)
    solve = Solve("odeint", func, args, bool(options.get("tfirst")))
    if callable(jacobian := options.get("Dfun")):  # it only steers, so it may read any Tensor
        options["Dfun"] = no_grad()(lambda *arguments: unboxed(jacobian(*arguments)))
    values, report = solver(
        solve.watched, unboxed(y0), unboxed(t), solve.args, **options | {"full_output": True}
    )
    chosen = {name: x for name, x in options.items() if x is not None}
    rtol, atol, lower, upper = (chosen.get(name, x) for name, x in _DEFAULTS.items())
    band = (max(lower, 0), max(upper, 0)) if max(lower, upper) >= 0 else None
    has_failed = not report["message"].startswith(_SUCCESSES)
    failure = f"the solver failed with {report['message']!r}" if has_failed else None
    values = solve.differentiable(values, y0, t, (rtol, atol), band, failure)
    return (values, report) if options.get("full_output") else values


recorder.REPLACED["scipy.integrate", "odeint"] = _odeint
