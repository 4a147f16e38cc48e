"""Integrates an ODE in plain NumPy, so that the tracer can give its solution native derivatives.

A first march chooses the steps, and a second takes them again. Only the second is differentiated.
Forward mode on it solves the sensitivity equations, and reverse mode solves the adjoint along the
stored states. SciPy's own steps would not do, as they resolve the state and not its derivatives.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from typing import Any, NamedTuple

import numpy as np

from pijit._transforms.forward import jacobian, jvp
from pijit._transforms.ode import tableaux
from pijit._transforms.ode.fields import Field, Slope, vouch
from pijit._transforms.ode.flips import Point, surveyed
from pijit._transforms.ode.nudges import shares
from pijit._transforms.ode.system import Along, Floats
from pijit._transforms.overrides import stop_gradient
from pijit._transforms.reverse import grad

_TIGHTEST, _LOOSEST = 1e-11, 1e-6  # the relative tolerance is the user's, kept within these
_TINY = 1e-150
_FEWEST_STEPS = 32  # a state at rest gives no hint of the times at which parameters act
_SPARE_TRIALS, _TRIALS_FOR_EACH_STEP = 50_000, 200  # of the user's solver
_TRIALS_IN_A_ROUND, _MOST_ROUNDS = 400, 200  # the march gives up if its pace would need more
_ITERATIONS = 3  # of Newton's method, for an implicit stage
_MOST_SAMPLES = 16
_STEEP, _MOST_HALVINGS = 3, 50  # a bend that outlasts 3 halvings of a step needs shorter steps
_SHEER = 1e-8  # a bend within this share of the time is a jump, which the recorder must locate
_SUSPECT, _STRICTEST, _STRICTER = 10, 1e-12, 1e-5  # an error, and the tolerance near a switch
_FAINT = 1e-3  # a jump that counts as none, beside one whose effect is the tolerance
_NUDGE = 1e-4
_AROUND = np.array([-100.0, 0, 1, 100])  # in units of a bend's width


class Solved(NamedTuple):
    """This holds what a solver has found out about an ODE, and how accurately it was asked to."""

    times: Floats
    values: Floats  # a row for each of the times
    guide: Floats  # the times at which its steps ended, from the start on
    is_stiff: Any  # a `bool` if that is known before the solve, and else a `np.bool_`
    rtol: Any
    atol: Any


class _Trial(NamedTuple):
    """This is the ODE on which the steps are chosen, with a move `dp` of its parameters."""

    slope: Slope
    y: Floats
    p: Floats
    dp: Floats
    floor: Floats  # the size below which a state's error counts as absolute


def followed(field: Field, t0: Any, y0: Floats, solved: Solved) -> Along:
    """Return a function that gives a solver's values their derivatives in `p`, `t0` and `y0`."""
    (times, values, guide, is_stiff, rtol, atol), p = solved, field.p
    origin, direction = guide[0], np.where(guide[-1] < guide[0], -1.0, 1.0)
    first, last = np.minimum(origin, guide[-1]), np.maximum(origin, guide[-1])

    def time(lapse: Any) -> Any:
        """Undo any rounding past the ends, where a table may end too."""
        t = origin + direction * lapse
        plain = stop_gradient(t)
        return t + (np.minimum(np.maximum(plain, first), last) - plain)

    def slope(lapse: Any, y: Floats, p: Floats) -> Floats:
        return direction * field.slope(time(lapse), y, p)

    def survey(start: Point, end: Point, least: Floats) -> tuple[bool, bool]:
        if (watched := field.watched) is None:
            return False, False
        return surveyed(lambda lapse, y: watched(time(lapse), y, fixed), start, end, least)

    with np.errstate(all="ignore"):
        start, fixed = stop_gradient((y0, p))
        peak = np.maximum(np.max(np.abs(values), initial=0.0), np.max(np.abs(start)))
        # A solution that is small throughout would drown in the absolute tolerance.
        floor = np.minimum(atol / rtol, np.where(peak > 0, peak, 1.0)) + _TINY + 0.0 * start
        tolerance = np.minimum(np.maximum(np.min(rtol), _TIGHTEST), _LOOSEST)
        tolerance = tolerance * (tolerance / _LOOSEST) ** 0.2  # the errors of more steps add up
        paces = direction * (guide - origin)
        moves = _moves(slope, fixed, direction * (times - origin), values, floor, paces[-1])
        trial = _Trial(slope, start, fixed, moves, floor)
        trial = _with_tangent(trial, peak) if field.has_curvature else trial
        mesh, matrices, is_done = _mesh(trial, paces, tolerance, is_stiff, field.is_rough, survey)
        if not is_done:
            field.give_up()
        matrices = matrices[:, : len(y0), : len(y0)]
        knots = mesh + np.where(mesh == 0, direction * (t0 - origin), 0.0)
        states, rates = np.zeros((len(mesh), len(y0))), np.zeros((len(mesh), len(y0)))
        y, rate = y0, slope(knots[0], y0, p)
        states[0], rates[0] = y, rate
        for k in range(len(mesh) - 1):
            h = knots[k + 1] - knots[k]
            inverse = _inverse(matrices[k * is_stiff], mesh[k + 1] - mesh[k], is_stiff)
            y, rise, _, _ = _step(slope, p, knots[k], y, rate, h, inverse, is_stiff)
            rate = rise / h
            states[k + 1], rates[k + 1] = y, rate
        peaks = np.max(np.abs(stop_gradient(states)), axis=0)
        allowed = 0.01 * peaks + 100 * (rtol * peaks + atol)

    def along(times: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            lapses = direction * (times - origin)
            plain, found = stop_gradient(lapses), np.zeros((len(times), len(y0)))
            vouch(np.all((plain >= 0) & (plain <= mesh[-1])))
            for row, k in enumerate(np.searchsorted(mesh, plain, "right") - 1):
                inverse = _inverse(matrices[k * is_stiff], plain[row] - mesh[k], is_stiff)
                h = lapses[row] - knots[k]
                found[row] = _step(slope, p, knots[k], states[k], rates[k], h, inverse, is_stiff)[0]
            vouch(np.all(np.abs(found - values) <= allowed))
            return values + (found - stop_gradient(found))

    return along


def _inverse(matrix: Floats, h: Any, is_stiff: Any) -> Floats:
    """Return the matrix of a Newton iteration on an implicit stage, given the Jacobian."""
    if is_stiff:
        return np.linalg.inv(np.eye(len(matrix)) - tableaux.DIAGONAL * h * matrix)
    return matrix.copy()


def _step(
    slope: Slope, p: Floats, t: Any, y: Floats, rate: Floats, h: Any, inverse: Floats, is_stiff: Any
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the state after a step, `h` times its slope, its error, and Newton's changes.

    `rate` is the slope before it. Newton's iterations converge for the derivatives as they do for
    the state, so `inverse` needs none.
    """
    method = 1 if is_stiff else 0
    count = tableaux.STAGES[method]
    rises = np.zeros((tableaux.MOST_STAGES, len(y)))
    changes = np.zeros((_ITERATIONS, tableaux.MOST_STAGES, len(y)))
    rise, move = h * rate, np.zeros(len(y))
    rises[0] = rise
    for stage in range(1, count):
        base = tableaux.WEIGHTS[method, stage] @ rises
        move = tableaux.GUESSES[stage] @ rises if is_stiff else base
        for iteration in range(_ITERATIONS if is_stiff else 1):
            rise = h * slope(t + tableaux.NODES[method, stage] * h, y + move, p)
            if is_stiff:
                change = inverse @ (base + tableaux.DIAGONAL * rise - move)
                move, changes[iteration, stage] = move + change, change
                rise = (move - base) / tableaux.DIAGONAL
        rises[stage] = rise
    error = tableaux.ERRORS[method] @ rises
    return y + move, rise, inverse @ error if is_stiff else error, changes


def _moves(
    slope: Slope, p: Floats, times: Floats, values: Floats, floor: Floats, span: Any
) -> Floats:
    """Return a move of all parameters at once, in which each has a share that shows in the state.

    That is about the parameter's own size. A small one may move up to 1 if it has little effect.
    """
    if not len(p):
        return p
    effects = np.ones(len(p))
    for row in range(0, len(times), 1 + len(times) // _MOST_SAMPLES):
        t, y = times[row], values[row]
        weights = span * shares(len(y)) / (np.abs(y) + floor)
        found = grad(lambda p: np.sum(weights * slope(t, y, p)))(p)  # noqa: B023
        effects = np.fmax(effects, np.abs(found))
    return shares(len(p), len(floor)) * np.fmax(np.abs(p), 1 / effects)


def _with_tangent(trial: _Trial, peak: Any) -> _Trial:
    """Return the ODE that also carries a tangent, whose own tangent is a second derivative."""
    slope, y, p, dp, floor = trial

    def both(t: Any, pair: Floats, p: Floats) -> Floats:
        state, tangent = pair[: len(y)], pair[len(y) :]
        return np.concatenate(jvp(lambda y, p: slope(t, y, p), (state, p), (tangent, dp)))

    dy = shares(len(y), 1) * (np.abs(y) + floor)
    return _Trial(both, np.concatenate([y, dy]), p, dp, np.concatenate([floor, floor + peak]))


def _mesh(
    trial: _Trial, guide: Floats, tolerance: Any, is_stiff: Any, is_rough: bool, survey: Any
) -> tuple[Floats, Floats, Any]:
    """Return steps that resolve the state and one tangent, their Jacobians if stiff, and success.

    The tangent moves all inputs, so it shows what any derivative needs. No step passes more than a
    few of those in `guide`, so none skips a pulse that the user's solver has found.
    """
    (slope, y, p, dp, floor), t, span = trial, np.float64(0), guide[-1]
    dy = shares(len(y)) * (np.abs(y) + floor)
    rate, drate = jvp(lambda y, p: slope(t, y, p), (y, p), (dy, dp))
    matrices: list[Floats] = []
    mesh, h, passed, is_new = [t], guide[1], 0, True
    size = 0 if isinstance(is_stiff, bool) and not is_stiff else len(y)
    matrix = np.zeros((size, size))
    finest, mark = np.maximum(tolerance / 100, _TIGHTEST), t
    strictness, wary_until = np.maximum(_STRICTEST / tolerance, _STRICTER), t
    for count in range(1, _SPARE_TRIALS + _TRIALS_FOR_EACH_STEP * len(guide)):
        if is_new:
            if is_stiff:
                matrix = jacobian(lambda y: slope(t, y, p))(y)  # noqa: B023
            if is_stiff or not matrices:
                matrices.append(matrix.copy())
            is_new = False
        if t >= span:
            break
        while guide[passed] <= t:
            passed += 1
        if count % _TRIALS_IN_A_ROUND == 0:
            if _MOST_ROUNDS * (t - mark) < guide[passed] - t:  # as on a stiff system at rest
                break
            mark = t
        furthest = guide[min(passed + 3, len(guide) - 1)]
        end = np.minimum(t + np.minimum(h, span / _FEWEST_STEPS), furthest)
        h = end - t
        if not h > 1e-15 * t + _TINY:
            break
        inverse = _inverse(matrix, h, is_stiff)
        (new, rise, errors, changes), (dnew, drise, derrors, dchanges) = jvp(
            lambda y, rate, p: _step(slope, p, t, y, rate, h, inverse, is_stiff),  # noqa: B023
            (y, rate, p),
            (dy, drate, dp),
        )
        units = np.maximum(np.abs(y), np.abs(new)) + floor
        # A tangent that outgrows the state often shrinks again, as after a relaxation, and its
        # error does not. So it is allowed less than its share.
        sizes = np.maximum(np.abs(dy), np.abs(dnew))
        allowed = tolerance * (units + np.sqrt(sizes * units)) + finest * sizes
        error = np.max(np.maximum(np.abs(errors) / (tolerance * units), np.abs(derrors) / allowed))
        if is_stiff:
            shifts = np.maximum(np.abs(changes) / (tolerance * units), np.abs(dchanges) / allowed)
            error = np.maximum(error, _next_change(shifts))
        is_suspect = error > _SUSPECT
        if is_rough:  # the estimate of a step's error can be far too low across a switch
            wary_until = end if is_suspect else wary_until
            error = error / strictness if t < wary_until else error
        if error <= 1 or is_suspect:
            ends, least = ((t, y, dy), (end, new, dnew)), tolerance * units / span
            steepness, place = _steepness(slope, p, dp, ends, least, inverse, is_stiff)
            if steepness > 0 and h * 0.5**steepness < _SHEER * end:
                if not _is_kink(slope, p, ends, least, place, 0.5**steepness):
                    break
                steepness = 0
            error = np.float64(np.inf) if steepness >= _STEEP else error
        if error <= 1:
            has_jump, flips_twice = survey((t, y), (end, new), _FAINT * tolerance * units / span)
            if has_jump:
                break
            error = np.float64(np.inf) if flips_twice else error
        if error <= 1:
            t, y, dy, rate, drate, is_new = end, new, dnew, rise / h, drise / h, True
            mesh.append(t)
        h = h * np.fmin(np.fmax(0.85 * error**-0.2, 0.2), 5.0)
    return np.array(mesh), np.array(matrices), (t >= span) & (not is_new)


def _next_change(sizes: Floats) -> Any:
    """Return about the most that one more of Newton's iterations would change in any stage."""
    before, last = np.max(sizes[-2], axis=1), np.max(sizes[-1], axis=1)
    return np.max(last * np.fmin(last / before, 1.0))


def _steepness(
    slope: Slope, p: Floats, dp: Floats, ends: Any, least: Floats, inverse: Floats, is_stiff: Any
) -> tuple[Any, Any]:
    """Return how many halvings of a step a bend that the inputs move outlasts, and where it starts.

    The state can be accurate across such a jump, as that of `arctan(1 / x)`, and its derivatives
    still miss it. The step is halved towards the jump, once as it is and once with inputs nudged.
    """
    (start, y, dy), (stop, new, dnew) = ends
    places, depth, slopes = np.full(2, -1.0), 0, np.zeros((5, len(y)))
    for trial in range(2):
        nudge = trial * _NUDGE
        first, last, moved = y + nudge * dy, new + nudge * dnew, p + nudge * dp
        low, width, is_steep = 0.0, 1.0, np.ones(len(y), bool)
        for level in range(_MOST_HALVINGS):
            for point in range(5):
                share = low + width * point / 4
                found = slope(start + share * (stop - start), first + share * (last - first), moved)
                slopes[point] = inverse @ found if is_stiff else found
            # The bend of a smooth slope falls to a quarter in each half, and that of a jump stays.
            bend = np.abs(slopes[0] - 2 * slopes[2] + slopes[4])
            bar = np.maximum(0.6 * bend, least + 1e-9 * np.abs(slopes[2]))
            left = is_steep & (np.abs(slopes[0] - 2 * slopes[1] + slopes[2]) > bar)
            right = is_steep & (np.abs(slopes[2] - 2 * slopes[3] + slopes[4]) > bar)
            width /= 2
            if left.any():
                is_steep = left
            elif right.any():
                low, is_steep = low + width, right
            else:
                break
            places[trial], depth = low, level + 1 if trial == 0 else depth
        if depth == 0:
            break
    return depth if places[0] != places[1] else 0, places[0]


def _is_kink(slope: Slope, p: Floats, ends: Any, least: Floats, low: Any, width: Any) -> Any:
    """Return whether the slope changes no faster in a tiny part of a step than well beside it.

    A kink close to the end of a step outlasts as many halvings as a small jump does.
    """
    (start, y, _), (stop, new, _) = ends
    slopes = np.zeros((4, len(y)))
    for point in range(len(_AROUND)):
        share = low + width * _AROUND[point]
        slopes[point] = slope(start + share * (stop - start), y + share * (new - y), p)
    before, within, after = np.abs(np.diff(slopes, axis=0))
    return np.all(within <= 3 * (before + after) / _AROUND[-1] + least + 1e-9 * np.abs(slopes[1]))
