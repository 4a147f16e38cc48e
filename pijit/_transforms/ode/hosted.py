"""A running graph calls these functions, which call SciPy's solvers on native callbacks.

Each also gives the times that the solver visited, which guide the steps of `marching.py`.
"""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pijit._transforms.ode.options import has_succeeded
from pijit._transforms.ode.system import Floats
from pijit._transforms.solvers.calls import Site

Callback = Callable[..., Any]


def site_of(site: Site, name: str) -> Site:
    """Return the site at which the function of this name stands in for SciPy's."""
    return Site(f"{__name__}:{name}", site.name, site.label)


def odeint(func: Callback, t: Floats, **options: Any) -> tuple[object, ...]:
    """Return the values, the report, the guide, whether it was stiff, and whether it succeeded."""
    from scipy.integrate import odeint  # pijit does not depend on SciPy

    visited: list[float] = []
    watched = _noting(func, visited, 0 if options.get("tfirst") else 1)
    values, report = odeint(watched, t=t, **options | {"full_output": True})
    is_stiff = bool(np.any(report["nje"] > 0))
    return values, report, _guide(visited, t[0], t[-1]), is_stiff, has_succeeded(report)


def solve_ivp(fun: Callback, events: list[Any] | None, **options: Any) -> tuple[object, ...]:
    """Return the result, the guide, and the states of each event with two axes even if none.

    Each of the `events` is a function with its `terminal` and its `direction`.
    """
    from scipy.integrate import solve_ivp

    visited: list[float] = []
    for event, terminal, direction in events or ():
        vars(event).update(terminal=terminal, direction=direction)
    functions = events and [event for event, _, _ in events]
    result = solve_ivp(_noting(fun, visited, 0), events=functions, **options)
    if not len(result.t):
        raise ValueError("no output time was reached, so the result holds lists")
    (t0, end), size = options["t_span"], len(options["y0"])
    if result.status == 1:
        end = max((t for times in result.t_events for t in times), key=lambda t: abs(t - t0))
    states = [each.reshape(-1, size) for each in result.y_events or ()]
    return result, _guide(visited, t0, end), states


def raised_rtol(**tolerances: Any) -> Any:
    """Return the relative tolerance that SciPy takes for one that is too small, and warn."""
    from scipy.integrate._ivp.common import validate_tol

    return validate_tol(**tolerances)[0]


def interpolated(pickled: NDArray[np.uint8], t: Floats) -> Any:
    """Evaluate the dense output of a pickled result."""
    return _unpickled(pickled.tobytes()).sol(t)


_unpickled = functools.lru_cache(maxsize=4)(pickle.loads)


def _noting(function: Callback, visited: list[float], place: int) -> Callback:
    def noted(*arguments: Any) -> object:
        visited.append(arguments[place])
        return function(*arguments)

    return noted


def _guide(visited: list[float], start: float, end: float) -> Floats:
    """Return every other time that was visited, in order, from `start` to `end`."""
    times = np.unique(visited)
    inner = times[(times > min(start, end)) & (times < max(start, end))]
    return np.hstack([start, inner[:: 2 if start < end else -2], end])
