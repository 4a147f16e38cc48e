"""The densities, distribution functions and quantiles of SciPy's distributions of one variable.

Outside its support, or with bad parameters, a formula is given harmless arguments. So it neither
warns nor puts a NaN into the gradient.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from inspect import getattr_static
from typing import Any

import numpy as np
import scipy.stats

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Operand
from pijit.ops.numpy.broadcasting import broadcast_together
from pijit.ops.numpy.operands import with_kind
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import ordering
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.runtime import defer_unless, ensure
from pijit.ops.scipy.stats.formulas import DISTRIBUTIONS, METHODS, Family, double


def _bound(
    family: Family, first: str, args: tuple[Operand, ...], kwargs: dict[str, Operand]
) -> list[Value]:
    """Return a method's first argument, the shape parameters, `loc` and `scale`."""
    names = [first, *(family.real.shapes or "").replace(",", " ").split(), "loc", "scale"]
    taken = names[:-1] if family.is_discrete else names
    given = dict(zip(taken, args, strict=False))
    known = {"loc": 0.0, "scale": 1.0} | given | kwargs
    is_extra = len(args) > len(taken) or not set(kwargs) <= set(taken) - set(given)
    if is_extra or not set(names) <= set(known):
        raise WouldRaise(f"the arguments are {', '.join(taken)}")
    return broadcast_together(*(double(known[name]) for name in names))


@functools.cache
def _harmless_shapes(real: Any) -> tuple[float, ...]:
    candidates = itertools.product(np.array([1, 2, 0.5, 4]), repeat=real.numargs)
    return next(each for each in candidates if real._argcheck(*each))


@functools.cache
def _counts_among_shapes(real: Any) -> list[int]:
    """Return the places of the shape parameters that must be whole numbers."""
    given = np.array(_harmless_shapes(real), float)
    steps = enumerate(np.eye(len(given)) / 8)
    return [n for n, step in steps if not any(real._argcheck(*given + k * step) for k in (-1, 1))]


def _refusal(family: Family, method: str, operand: Value, is_armed: Value, case: str) -> Value:
    """Emit a zero whose gradient in `operand` raises where `is_armed` holds."""
    place = f" at {position}" if (position := current().position) else ""
    of = f"{family.real.name}.{method}(){place} {case}"
    return tripwire(double(operand), is_armed, of, "hold that argument with pijit.stop_gradient")


def _within(low: Value, high: Value) -> Value:
    """Return a point between two limits, which may be infinite."""
    start = el.maximum(low, el.minimum(high - 1, 0))
    return stop_gradient((start + el.minimum(high, start + 1)) / 2)


def _formula(family: Family, method: str, is_inside: Value, *operands: Value) -> Value:
    """Emit a formula, whose gradient raises where it singles out a value and `is_inside` holds."""
    found, case = family.formula(method, *operands), "for a value that SciPy's formula treats apart"
    for operand, is_tied in family.ties:
        found = found + _refusal(family, method, operand, is_tied & is_inside, case)
    return found


def _probability(
    family: Family, method: str, x: Value, parameters: list[Value], loc: Value, scale: Value
) -> Value:
    z, (low, high) = (x - loc) / scale, map(double, family.helper("_get_support", *parameters))
    is_density, is_log = method.endswith(("pdf", "pmf")), method.startswith("log")
    is_inside, point = (z > low) & (z < high), _within(low, high)
    if family.is_discrete:
        z, point = stop_gradient(z), el.floor(point)
        is_inside = (z >= low) & ((z <= high) if is_density else (z < high) & el.isfinite(z))
        is_taken = is_inside & el.equal(z, el.floor(z)) if is_density else is_inside
    else:
        is_taken = family.holds("_support_mask", z, *parameters) if is_density else is_inside
    found = _formula(family, method, is_inside, el.where(is_taken, z, point), *parameters)
    never, always = (-math.inf, 0) if is_log else (0, 1)
    if is_density:
        found = found - el.log(scale) if is_log else found / scale
    else:
        is_certain = (z >= high) if method.endswith("cdf") else (z < high)
        found = el.where(is_taken | ~is_certain, found, always)
        is_taken = is_taken | is_certain
    return el.where(el.isnan(z), math.nan, el.where(is_taken, found, never))


def _quantile(
    family: Family, method: str, q: Value, parameters: list[Value], loc: Value, scale: Value
) -> Value:
    low, high = map(double, family.helper("_get_support", *parameters))
    ends = low - 1 if family.is_discrete else low, high
    first, last = ends if method == "ppf" else ends[::-1]
    is_inside = (q > 0) & (q < 1)
    found = _formula(family, method, is_inside, el.where(is_inside, q, 0.5), *parameters)
    at_an_end = el.where(el.equal(q, 0), first, el.where(el.equal(q, 1), last, math.nan))
    found = el.where(is_inside, found, at_an_end)
    return (stop_gradient(found) if family.is_discrete else found) * scale + loc


def _method(real: Any, method: str, /, *args: Operand, **kwargs: Operand) -> Value:
    family, is_quantile = Family(real, []), method in ("ppf", "isf")
    first = "q" if is_quantile else "k" if family.is_discrete else "x"
    x, *parameters, loc, scale = _bound(family, first, args, kwargs)
    are_valid = family.holds("_argcheck", *parameters)
    if family.is_discrete and method == "logcdf":
        defer_unless(are_valid, "SciPy may give a number for bad parameters")
    pairs = zip(parameters, _harmless_shapes(real), strict=True)
    parameters = [el.where(are_valid, given, harmless) for given, harmless in pairs]
    for n in _counts_among_shapes(real):
        parameters[n] += _refusal(family, method, parameters[n], are_valid, "in a whole number")
    emit = _quantile if is_quantile else _probability
    found = emit(family, method, x, parameters, loc, el.where(scale > 0, scale, 1))
    return with_kind(el.where(are_valid & (scale > 0), found, math.nan), Kind.SCALAR)


def _inherited_methods() -> Iterator[tuple[Any, str]]:
    """Yield the distributions and methods for which SciPy does what this module does."""
    for name, real in vars(scipy.stats).items():
        for base in (
            each for each in DISTRIBUTIONS if isinstance(real, each) and real.name == name
        ):
            own = [each for each in METHODS if each in vars(base)]
            if all(getattr_static(real, each) is vars(base)[each] for each in own):
                yield from ((real, method) for method in own)


for _real, _name in _inherited_methods():
    implements(getattr(_real, _name))(functools.partial(_method, _real, _name))


@implements(scipy.stats.rankdata)
def rankdata(a: Operand, method: str = "average") -> Value:
    x = shapes.ravel(a)
    if method not in ("average", "min", "max") or x.type.is_complex:
        raise Unsupported("call-form", "rankdata() is compiled for 'average', 'min' and 'max'")
    ensure(el.equal(x, x), "a NaN is ranked")
    ranked = ordering.sort(x, axis=0, algorithm=None)
    low, high = (ordering.search(ranked, x, side=side) for side in ("left", "right"))
    ranks = {"min": 2 * low + 2, "max": 2 * high, "average": low + 1 + high}[method]
    return el.cast(
        el.cast(ranks, FLOAT) / 2, scipy.stats.rankdata(np.ones(1, x.dtype), method).dtype
    )
