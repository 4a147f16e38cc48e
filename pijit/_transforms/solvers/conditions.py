"""A minimum gets its derivatives from the conditions that hold at it.

Its slope is zero, except in the unknowns that a bound holds, which equal that bound. With
constraints, the conditions are those of Karush, Kuhn and Tucker.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._transforms.reverse import vjp
from pijit._transforms.solvers import calls
from pijit._transforms.solvers.calls import Site, constant
from pijit._transforms.solvers.shared import TIGHT, slack_of, zero_of
from pijit.autograd.stand_ins import FOLLOWED_MODULES

FOLLOWED_MODULES.add(__name__)


class Constraint(NamedTuple):
    """This says that each number which a function gives lies between two limits."""

    function: Any
    low: Any
    high: Any


class Minimum(NamedTuple):
    """This is a solver's result, with how far each unknown has come from the start."""

    x: Any
    way: Any
    has_converged: Any


def at_minimum(
    site: Site, objective: Any, found: Minimum, bounds: Any, constraints: Sequence[Constraint] = ()
) -> Any:
    """Return the unknowns at a minimum, with their derivatives. `bounds` are a pair, or None."""
    found = Minimum(constant(found.x), constant(found.way), found.has_converged)
    if not constraints:
        return calls.traced_if_possible(_bounded, site, objective, found, bounds)
    limits = [] if bounds is None else [Constraint(lambda x: x, bounds[0], bounds[1])]
    return calls.traced_if_possible(_constrained, site, objective, found, [*constraints, *limits])


def _slope(objective: Any, x: Any) -> Any:
    height, pull_back = vjp(lambda x: np.sum(objective(x), dtype=float), x)
    # Reading the height ties the slope to what only moves a jump, so a minimum at one raises.
    return pull_back(1.0)[0] * np.where(np.isnan(height), np.nan, 1.0)


def _slack(found: Minimum, has_converged: Any) -> Any:
    return slack_of(np.max(np.abs(found.x)), has_converged, np.max(found.way))


def _is_near(objective: Any, found: Minimum, step: Any, slope: Any) -> Any:
    """Return whether Newton's step is short, and climbs no jump that has stopped the solver."""
    x, length = found.x, np.max(np.abs(step))
    is_short = length <= _slack(found, found.has_converged)
    moved = x - np.where(is_short, step, 0.0).reshape(np.shape(x))
    here, there = constant(np.sum(objective(x))), constant(np.sum(objective(moved)))
    # An inner solver's noise is told from a jump by how the objective curves over a few slacks.
    curving = np.abs(np.sum(slope * step)) * (4 * _slack(found, True)) ** 2
    return is_short & ~((there - here - TIGHT * np.abs(here)) * length**2 > curving)


def _bounded(site: Site, objective: Any, found: Minimum, bounds: Any) -> Any:
    x = found.x
    if bounds is None:
        return zero_of(
            site,
            lambda x: _slope(objective, x),
            x,
            lambda step, slope: _is_near(objective, found, step, slope),
        )
    low, high = constant(bounds[0]), constant(bounds[1])
    is_low = x - low <= high - x
    nearest = np.where(is_low, low, high)
    is_near = np.abs(x - nearest) <= slack_of(np.abs(x), found.has_converged, found.way)
    # Some methods stop short of a bound. The slope on the bound itself tells if that holds.
    push = constant(_slope(objective, np.where(is_near, nearest, x)[()]))
    is_low = np.where(low == high, push >= 0, is_low)
    is_held = is_near & np.where(is_low, push >= 0, push <= 0)
    edge = np.where(is_held, np.where(is_low, bounds[0], bounds[1]), 0.0)

    def residual(x: Any) -> Any:
        return np.where(is_held, x - edge, _slope(objective, np.where(is_held, edge, x)[()]))

    def accepts(step: Any, misfit: Any) -> Any:
        stays_inside = np.all(is_held | ((low <= x - step) & (x - step <= high)))
        is_short = np.max(np.abs(step)) <= _slack(found, found.has_converged)
        free = np.where(is_held | ~stays_inside, 0.0, step)
        return stays_inside & is_short & _is_near(objective, found, free, misfit)

    return zero_of(site, residual, x, accepts)


def _measured(constraints: Sequence[Constraint], x: Any) -> list[Any]:
    return [np.ravel(np.asarray(each.function(x), float)) for each in constraints]


def _normals(measure: Any, x: Any, count: int) -> Any:
    """Return the Jacobian of a function that gives `count` numbers, without its derivatives."""
    rows = np.zeros((count, x.size))
    for row in range(count):
        rows[row] = constant(vjp(measure, x)[1]((np.arange(count) == row) * 1.0)[0])
    return rows


def _inverse(normals: Any, is_chosen: Any) -> Any:
    return np.linalg.pinv(np.where(is_chosen[:, None], normals, 0.0))


def _constrained(
    site: Site, objective: Any, found: Minimum, constraints: Sequence[Constraint]
) -> Any:
    """Solve for the unknowns and a multiplier of each constraint, which is 0 unless that binds."""
    x, size = found.x, found.x.size
    pairs = [*zip(constraints, _measured(constraints, x), strict=True)]
    lows = np.concatenate([each.low + np.zeros(part.size) for each, part in pairs])
    highs = np.concatenate([each.high + np.zeros(part.size) for each, part in pairs])
    levels = constant(np.concatenate([part for _, part in pairs]))
    low, high = constant(lows), constant(highs)
    normals = _normals(lambda x: np.concatenate(_measured(constraints, x)), x, levels.size)
    lengths = np.linalg.norm(normals, axis=1)
    lengths = np.where(lengths > 0, lengths, 1.0)
    normals, is_low = normals / lengths[:, None], levels - low <= high - levels
    gaps = (levels - np.where(is_low, low, high)) / lengths  # in the units of the unknowns
    is_near = (low == high) | (np.abs(gaps) <= _slack(found, found.has_converged))
    sides = np.where(low == high, 0.0, np.where(is_low, -1.0, 1.0))  # the multipliers' signs
    # As with a bound, the slope on the constraints themselves tells which of them bind.
    inverse = _inverse(normals, is_near)
    push = constant(_slope(objective, x - inverse @ np.where(is_near, gaps, 0.0)))
    is_held = is_near & (sides * (push @ inverse) <= 0)
    multipliers = np.where(is_held, -push @ _inverse(normals, is_held), 0.0)
    edges = np.where(is_held, np.where(is_low, lows, highs), 0.0)

    def excess(x: Any) -> Any:
        return np.where(is_held, np.concatenate(_measured(constraints, x)) - edges, 0.0) / lengths

    def lagrangian(weights: Any) -> Any:
        return lambda x: np.sum(objective(x)) + np.sum(weights * excess(x))

    def residual(both: Any) -> Any:
        x, weights = both[:size], both[size:]
        slope = _slope(lagrangian(weights), x)
        return np.concatenate([slope, np.where(is_held, excess(x), weights)])

    def accepts(step: Any, misfit: Any) -> Any:
        reached = levels - lengths * (normals @ step[:size])
        binds = sides * (multipliers - step[size:]) >= 0
        fits = np.all(np.where(is_held, binds, (low <= reached) & (reached <= high)))
        return fits & _is_near(lagrangian(multipliers), found, step[:size], misfit[:size])

    return zero_of(site, residual, np.concatenate([x, multipliers]), accepts)[:size].copy()
