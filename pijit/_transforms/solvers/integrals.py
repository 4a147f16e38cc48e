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
        value, error, has_converged = solved(_at(site, "_checked_quad"), given, (0.0, 0.0, False))
        rest = [error]
    return _with_derivatives(site, given, integrand, value, has_converged), *rest


def _at(site: Site, name: str) -> Site:
    return Site(f"pijit._transforms.solvers.integrals:{name}", site.name, site.label)


def _with_derivatives(
    site: Site, given: Given, integrand: Any, value: Any, has_converged: Any
) -> Any:
    if not calls.is_differentiated(given):
        return value
    weight = given.get("weight")
    points = () if weight or given.get("points") is None else given["points"]
    numbers = given["a"], given["b"], given["wvar"] if weight else (), points
    operands = *[np.ravel(np.asarray(each, float)) for each in numbers], has_converged
    options = site.label, weight, int(given.get("limit", 50))
    value = calls.untraced(value, site, given)
    return calls.traced_if_possible(calls.integral, integrand, value, operands, *options)


def _checked_quad(level: int = 2, /, **given: Any) -> tuple[float, float, bool]:
    """Return what `quad` does, and whether it has converged. Warn as it does if it has not."""
    integrate = sys.modules["scipy.integrate"]
    value, error, _, *problem = integrate.quad(**given | {"full_output": 1})
    if problem and not given.get("full_output"):
        warnings.warn(problem[0], integrate.IntegrationWarning, stacklevel=level)
    return value, error, not problem


@replaces("scipy.integrate", "dblquad tplquad nquad")
def _nquad(site: Site, given: Given) -> Any:
    func, args, is_full = given["func"], given.get("args"), bool(given.get("full_output"))
    if not callable(func):
        return without_derivative(site, given, "compiled code")
    ranges, opts = (given["ranges"], given.get("opts")) if "ranges" in given else _levels(given)
    opts = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts

    def integrated(depth: int, outer: tuple[Any, ...]) -> Any:
        """Return the integral over so many variables, its error and the count of `func`'s calls."""
        if not depth:
            return func(*outer), 0.0, 1
        level = depth - len(ranges) - 1
        (a, b), options = [x(*outer) if callable(x) else x for x in (ranges[level], opts[level])]
        own = {"func": lambda x: integrated(depth - 1, (x, *outer)), "a": a, "b": b, **options}
        integrand, own["full_output"] = bound(own, "func", (), 0.0, is_tuple=True), is_full
        like = 0.0, 0.0, 0, False
        value, error, count, has_converged = solved(_at(site, "_checked_level"), own, like)
        return _with_derivatives(site, own, integrand, value, has_converged), error, count

    value, error, count = integrated(len(ranges), () if args is None else tuple(args))
    return (value, error, {"neval": count}) if is_full else (value, error)


def _levels(given: Given) -> tuple[list[Any], Given]:
    """Return the ranges and options for which `nquad` does as a call of `dblquad` or `tplquad`."""

    def limits(names: tuple[str, str], *outer: Any) -> list[Any]:
        return [given[x](*outer) if callable(given[x]) else given[x] for x in names]

    ranges = [lambda x, *_: limits(("gfun", "hfun"), x), (given["a"], given["b"])]
    if "qfun" in given:
        ranges = [lambda y, x, *_: limits(("qfun", "rfun"), x, y), *ranges]
    return ranges, {name: given[name] for name in ("epsabs", "epsrel") if name in given}


def _checked_level(func: Any, **given: Any) -> tuple[float, float, int, bool]:
    """Integrate one variable as `nquad` does, and gather the inner integrals' errors and counts."""
    worst = total = 0

    def inner(x: float) -> Any:
        nonlocal worst, total
        value, error, count = func(x)
        worst, total = max(worst, error), total + count
        return value

    if "points" in given:
        given["points"] = [x for x in given["points"] if given["a"] <= x <= given["b"]]
    value, error, has_converged = _checked_quad(3, func=inner, **given)
    return value, max(worst, error), total, has_converged


@replaces("scipy.integrate", "quad_vec")
def _quad_vec(site: Site, given: Given) -> Any:
    integrand = bound(given, "f", extra_arguments(given), 0.0)
    if given.get("workers", 1) != 1 or given.get("full_output"):
        calls.leave_to_cpython("quad_vec() is given `workers` or `full_output`")
    like = calls.like_result(given["f"]), 0.0, None, False
    value, error, report, has_converged = solved(_at(site, "_checked_quad_vec"), given, like)
    value = _with_derivatives(site, given, integrand, value, has_converged)
    return (value, error, report) if given.get("full_output") else (value, error)


def _checked_quad_vec(**given: Any) -> tuple[Any, float, Any, bool]:
    """Return the full output of `quad_vec`, and whether it has converged, if only to rounding."""
    value, error, report = sys.modules["scipy.integrate"].quad_vec(**given | {"full_output": True})
    return value, error, report, report.status in (0, 2)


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
