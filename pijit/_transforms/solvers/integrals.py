"""These stand in for the functions of `scipy.integrate` that integrate a callback."""

from __future__ import annotations  # which the tracer then need not evaluate

import sys
import warnings
from typing import Any

import numpy as np

from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Given, Site, replaces, solved
from pijit._transforms.solvers.shared import bound, extra_arguments, without_derivative
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Thing


@replaces("scipy.integrate", "quad")
def _quad(site: Site, given: Given) -> Any:
    if not callable(given["func"]):
        return without_derivative(site, given, "compiled code")
    integrand = bound(given, "func", extra_arguments(given), 0.0)
    if given.get("complex_func"):
        return without_derivative(site, given, "complex_func=True")
    if given.get("full_output"):
        calls.leave_to_cpython("the data decide how many results quad() gives")
        value, *rest = solved(site, given, None)
        has_converged = len(rest) == 2
    else:
        checked = Site("pijit._transforms.solvers.integrals:_checked_quad", site.name, site.label)
        value, error, has_converged = solved(checked, given, (0.0, 0.0, False))
        rest = [error]
    if calls.is_differentiated(given):
        weight = given.get("weight")
        points = () if weight or given.get("points") is None else given["points"]
        numbers = given["a"], given["b"], given["wvar"] if weight else (), points
        operands = *[np.ravel(np.asarray(each, float)) for each in numbers], has_converged
        options = site.label, weight, given.get("limit", 50)
        value = calls.untraced(value, site, given)
        value = calls.traced_if_possible(calls.integral, integrand, value, operands, *options)
    return value, *rest


def _checked_quad(**given: Any) -> tuple[float, float, bool]:
    """Return what `quad` does, and whether it has converged. Warn as it does if it has not."""
    integrate = sys.modules["scipy.integrate"]
    value, error, _, *problem = integrate.quad(**given | {"full_output": 1})
    if problem:
        warnings.warn(problem[0], integrate.IntegrationWarning, stacklevel=2)
    return value, error, not problem


@replaces("scipy.integrate", "fixed_quad")
def _fixed_quad(site: Site, given: Given) -> Any:
    a, b = given["a"], given["b"]
    places, weights = _gauss_legendre(given.get("n", 5))
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    heights = given["func"]((b - a) * (places + 1) / 2.0 + a, *given.get("args", ()))
    return (b - a) / 2.0 * np.sum(weights * heights, axis=-1), None


def _gauss_legendre(count: int) -> Any:
    return sys.modules["scipy.special"].roots_legendre(count)


@handles(_gauss_legendre)
def _gauss_legendre_traced(tracer: Tracer, count: Thing) -> Thing:
    found: Any = tracer.evaluate(_gauss_legendre, tracer.concrete(count))
    return tuple(map(tracer.as_array, found))
