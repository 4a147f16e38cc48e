"""Reads the options and reports of `odeint` and `solve_ivp`, with SciPy's defaults."""

from typing import Any

from pijit._transforms.solvers.calls import Given, Site

_DEFAULTS = {"odeint": (1.49012e-8, 1.49012e-8), "solve_ivp": (1e-3, 1e-6)}


def tolerances(site: Site, given: Given) -> tuple[Any, Any]:
    """Return the relative and the absolute tolerance of a call."""
    rtol, atol, defaults = given.get("rtol"), given.get("atol"), _DEFAULTS[site.name]
    return defaults[0] if rtol is None else rtol, defaults[1] if atol is None else atol


def has_succeeded(report: dict[str, Any]) -> bool:
    """Return whether the full output of `odeint` tells of no failure."""
    return bool(report["message"].startswith(("Integration successful", "Nothing was done")))
