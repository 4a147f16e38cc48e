"""These helpers bind a solver's callbacks to their arguments, and differentiate its solution."""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._runtime.session import follow
from pijit._transforms.implicit import at_root
from pijit._transforms.linear_systems import Origin
from pijit._transforms.solvers.calls import (
    Given,
    Site,
    callback,
    constant,
    leave_to_cpython,
    solved,
)
from pijit.autograd.stand_ins import FOLLOWED_MODULES

FOLLOWED_MODULES.add(__name__)

RESULT = "scipy.optimize:OptimizeResult"
# How far a result may lie from the solution, relative to its size, if the solver says that it has
# converged and if not. The first may also be off by a share of the way that the solver has come.
LOOSE, TIGHT, OF_THE_WAY = 1e-3, 1e-6, 1e-4
LEAST_SLACK = 1.5e-8


def extra_arguments(given: Given) -> tuple[Any, ...]:
    """Take `args` out of a call. Most solvers put anything but a tuple into one."""
    args = given.pop("args", ())
    return args if isinstance(args, tuple) else (args,)


def bound(
    given: Given, name: str, args: Any, *samples: object, is_tuple: bool = False, kwargs: Any = ()
) -> Any:
    """If an argument is a function, make it a callback that adds `args`, and return it with those.

    Of a function that gives a tuple, only the first item is returned.
    """
    function: Any = given.get(name)
    if not callable(function):
        return None

    def whole(*own: object) -> Any:
        return function(*own, *args, **dict(kwargs))

    given[name] = callback(whole, *samples, is_tuple=is_tuple)
    return (lambda *own: whole(*own)[0]) if is_tuple else whole


def without_derivative(site: Site, given: Given, cause: str) -> Any:
    """Have CPython make a call, whose result names the cause if a gradient reaches it."""
    leave_to_cpython(f"{site.name}() is given {cause}")
    label = f"{site.label}, which is given {cause}"
    return solved(Site(site.solver, site.name, label), given, None)


def as_start(x0: Any) -> Any:
    """Return a first guess as the float64 array that a solver makes of it."""
    start = np.asarray(x0)
    if start.dtype.kind not in "iu" and start.dtype != np.float64:
        leave_to_cpython("the first guess is not of real numbers in double precision")
    return constant(start * 1.0)


def require_silence(options: Given | None) -> None:
    for name in ("disp", "iprint", "verbose"):
        if options and options.get(name):
            leave_to_cpython(f"a solver with `{name}` prints")


def slack_of(size: Any, has_converged: Any, way: Any = 0.0) -> Any:
    return np.where(has_converged, LOOSE * size + OF_THE_WAY * way, TIGHT * size) + LEAST_SLACK


def zero_of(
    site: Site, residual: Callable[[Any], Any], x: Any, accepts: Callable[[Any, Any], Any]
) -> Any:
    """Return `x` with the derivatives of a zero of `residual`, if it `accepts` Newton's step."""
    origin = Origin(site.label, lambda step, misfit: follow(accepts)(step, misfit))
    return at_root(residual, constant(x), (), {}, origin)
