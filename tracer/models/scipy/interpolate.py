"""This restates the compiled routines of `scipy.interpolate`, and the methods close around them."""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline, _ndbspline, _rgi, make_interp_spline
from scipy.linalg import solve_banded

from pijit.tracer.models import splines
from pijit.tracer.models.polyfills_numpy import decline, detached
from pijit.tracer.models.registry import restates_in, traced_for
from pijit.tracer.models.splines import Array, Basis, at, spread

_restates = restates_in("scipy.interpolate")
_restates_shared = restates_in("scipy._lib.array_api_compat.numpy")  # which caches its tests
_ALIASES = {"clamped": 1, "natural": 2}  # the derivative that each sets to zero
_GRID_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError


def _doubles(x: Any) -> Array:
    x = np.asarray(x)
    return np.asarray(x, complex if x.dtype.kind == "c" else float)


def _broadcast(parts: Any) -> list[Array]:
    """Return copies in doubles of one shape. Views of equal arrays could not be traced."""
    zeros = sum([np.zeros(np.shape(x)) for x in parts])
    return [np.asarray(x, float) + zeros for x in parts]


def _is_defined(points: Array, low: Any, high: Any, extrapolate: Any) -> Array:
    return points == points if extrapolate else (points >= low) & (points <= high)


@_restates("_interpolate._PPolyBase._ensure_c_contiguous")
def keep_layout(self: Any) -> None:
    """Do nothing, as the routines here take any layout."""


@_restates("_fitpack_impl.concat_1d")
def joined(xp: Any, *parts: Any) -> Array:
    return np.concatenate([np.atleast_1d(part) for part in parts])


@_restates_shared("sign")
def sign(x: Array, /) -> Array:
    return np.sign(x)


@_restates_shared("cumulative_sum")
def cumulative_sum(x: Array, /, *, axis: int) -> Array:
    return np.cumsum(x, axis)


@_restates("interp1d._call_linear_np")
def call_linear(self: Any, x_new: Array) -> Array:
    """Give the last point the slope of the last piece, where `np.interp` has that beyond it."""
    x, y = self.x, self.y
    found = np.interp(x_new, x, y)
    if len(x) < 2:
        return found
    is_sound = np.isfinite(y[-2:]).all() & np.isfinite(x[-2:]).all() & (x[-1] > x[-2])
    last = np.where(is_sound, x[-2:], np.arange(2.0))
    slope = np.diff(np.where(is_sound, y[-2:], 0.0))[0] / (last[1] - last[0])
    return found + slope * np.where(x_new == last[1], x_new - last[1], 0.0)


# Piecewise polynomials. Their coefficients have the axes: power, piece, and component.


@_restates("_ppoly.evaluate")
def evaluate(c: Array, x: Array, xp: Array, dx: int, extrapolate: bool, out: Array) -> None:
    _require(dx >= 0 and c.shape[1] == len(x) - 1)
    piece = splines.piece_of(x, xp) if x[-1] >= x[0] else splines.piece_of(-x, -xp)
    s = (xp - at(x, piece))[:, None]
    values = splines.polynomial([at(c[power], piece) for power in range(len(c))], s, dx)
    is_defined = _is_defined(xp, np.minimum(x[0], x[-1]), np.maximum(x[0], x[-1]), extrapolate)
    out[...] = np.where(is_defined[:, None], values, np.nan)


@_restates("_ppoly.integrate")
def integrate(c: Array, x: Array, a: Any, b: Any, extrapolate: bool, out: Array) -> None:
    _require(b >= a)
    sign, powers = np.where(x[-1] >= x[0], 1.0, -1.0), [c[power] for power in range(len(c))]
    start, stop = np.where(sign > 0, a, b), np.where(sign > 0, b, a)
    first, last = splines.piece_of(sign * x, sign * start), splines.piece_of(sign * x, sign * stop)
    pieces = np.arange(len(x) - 1)
    low = np.where(pieces == first, start, x[:-1]) - x[:-1]
    high = np.where(pieces == last, stop, x[1:]) - x[:-1]
    parts = splines.polynomial(powers, high[:, None], -1)
    parts = parts - splines.polynomial(powers, low[:, None], -1)
    total = sign * np.where(((pieces >= first) & (pieces <= last))[:, None], parts, 0).sum(0)
    is_within = (sign * start >= sign * x[0]) & (sign * stop <= sign * x[-1])
    out[...] = total if extrapolate else np.where(is_within, total, np.nan)


@_restates("_ppoly.fix_continuity")
def fix_continuity(c: Array, x: Array, order: int) -> None:
    """Set the lowest coefficients, which are zero, so that derivatives up to `order` join."""
    widths = np.diff(x)[:-1, None]
    for derivative in [*range(order, -1, -1)]:
        row = len(c) - 1 - derivative
        higher = [c[power, :-1] for power in range(row)]
        rises = splines.polynomial([*higher, *[0.0] * (derivative + 1)], widths, derivative)
        c[row, 1:] = np.cumsum(rises, 0) / np.prod(np.arange(1.0, derivative + 1))


# B-splines


def _evaluated(spline: Any, x: Array, nu: int, extrapolate: Any) -> Array:
    """Evaluate a `BSpline`, with the axes of the points first."""
    t, k = spline.t, spline.k
    low, high = t[k], t[len(t) - k - 1]
    if extrapolate == "periodic":
        x, extrapolate = low + (x - low) % (high - low), False
    values = splines.combined(spline.c, [splines.basis(t, k, x, nu)])
    return np.where(spread(_is_defined(x, low, high, extrapolate), values), values, np.nan)


@_restates("BSpline.__call__")
def call_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
    _require(nu >= 0 and len(self.c) >= len(self.t) - self.k - 1)
    x = np.asarray(x, float)
    found = _evaluated(
        self, x.ravel(), nu, self.extrapolate if extrapolate is None else extrapolate
    )
    found = found.reshape(x.shape + found.shape[1:])
    axes = [*range(found.ndim)]
    moved = x.ndim + self.axis
    return found.transpose(axes[x.ndim : moved] + axes[: x.ndim] + axes[moved:])


@_restates("BSpline.integrate")
def integrate_spline(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    low, high = self.t[self.k], self.t[len(self.t) - self.k - 1]
    ends, periods = np.array([a, b], float), np.zeros(2)
    if extrapolate == "periodic":
        periods = np.floor((ends - low) / (high - low))
        ends = ends - periods * (high - low)
    elif not extrapolate:
        ends = _confined(ends, low, high)
        if self.c.ndim == 1:  # for which SciPy has a routine that is more accurate
            return np.asarray(_area_within(self, ends))
    points = np.concatenate([ends, np.array([low, high])])
    areas = _evaluated(self.antiderivative(), points, 0, True)
    return np.asarray(areas[1] - areas[0] + (periods[1] - periods[0]) * (areas[3] - areas[2]))


def _area_within(spline: Any, ends: Array) -> Any:
    """Integrate each B-spline apart, so that the areas far from the interval do not cancel."""
    t, k = spline.t, spline.k
    count = len(t) - k - 1
    first, weights = splines.basis(np.concatenate([t[:1], t, t[-1:]]), k + 1, ends)
    numbers = np.arange(1, count + 1)[:, None] - first
    reached = sum([np.where(numbers <= n, weights[n], 0.0) for n in range(len(weights))])
    reached = np.where(numbers <= 0, 1.0, reached)  # the share of each one's area, at either end
    areas = spline.c[:count] * (t[k + 1 :] - t[:count]) / (k + 1)
    return np.sum(areas * (reached[:, 1] - reached[:, 0]))


def _confined(x: Array, low: Any, high: Any) -> Array:
    """Clip, such that a point on a limit keeps its whole slope."""
    return np.where(x < low, low, np.where(x > high, high, x))


def _solved(rows: Array, columns: Array, entries: Array, y: Array, width: int) -> Array:
    """Solve a system whose entries lie at most `width` off the diagonal."""
    band = np.zeros((2 * width + 1, len(y)))
    _require(np.all(np.abs(rows - columns) <= width))
    np.add.at(band, (width + rows - columns, columns), entries)
    flat = y.reshape(len(y), -1)
    return solve_banded((width, width), band, flat, check_finite=False).reshape(y.shape)


def _fitted(bases: list[Basis], y: Array, k: int) -> Array:
    """Return the coefficients for which the bases, one after another, give the values `y`."""
    firsts = np.concatenate([first for first, _ in bases])
    entries = np.concatenate([np.stack(weights, 1) for _, weights in bases])
    return _solved(np.arange(len(y))[:, None], firsts[:, None] + np.arange(k + 1), entries, y, k)


def _fitted_periodic(x: Array, y: Array, t: Array, k: int) -> Array:
    """Number the unknowns from both ends in turn, which makes the cyclic system a banded one."""
    count, (first, weights) = len(x) - 1, splines.basis(t, k, x[:-1])
    numbers = np.arange(count)
    places = np.minimum(2 * numbers, 2 * (count - numbers) - 1)
    order = np.where(numbers % 2 == 0, numbers // 2, count - 1 - numbers // 2)
    columns = np.take(places, first[:, None] + np.arange(k + 1), mode="wrap")
    found = _solved(places[:, None], columns, np.stack(weights, 1), at(y, order), 2 * k + 1)
    return at(found, np.take(places, np.arange(count + k), mode="wrap"))


def _conditions(given: Any, y: Array) -> list[tuple[int, Array]]:
    """Return the orders of the derivatives that are set at one end, each with a row of values."""
    if isinstance(given, str):
        _require(given in _ALIASES)
        return [(_ALIASES[given], np.zeros_like(y[:1]))]
    rows = (1, *y.shape[1:])
    return [(order, np.reshape(np.asarray(value, y.dtype), rows)) for order, value in given or ()]


@_restates("make_interp_spline")
def interpolating_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    x, y = _doubles(x), _doubles(y)
    y, axis = np.moveaxis(y, axis, 0), axis % y.ndim
    _require(x.ndim == 1 and x.dtype.kind == "f" and len(x) == len(y) and k >= 0)
    _require(not np.any(x[1:] <= x[:-1]))
    _require(not check_finite or (np.isfinite(x).all() and np.isfinite(y).all()))
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if is_periodic or bc_type is None or (isinstance(bc_type, str) and bc_type == "not-a-knot"):
        bc_type = None, None
    left, right = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_free = left is None and right is None
    if is_periodic:
        _require(t is None and np.all(np.abs(y[0] - y[-1]) <= 1e-15 + 1e-5 * np.abs(y[-1])))
    if k == 0 or (k == 1 and t is None):
        _require(is_free and t is None)
        t, c = np.concatenate([x[:k], x, x[-1:]]), np.ascontiguousarray(y)
        return BSpline.construct_fast(t, c, k, axis=axis)
    if is_periodic:
        t = splines.periodic_knots(x, k)
        return BSpline.construct_fast(t, _fitted_periodic(x, y, t, k), k, "periodic", axis)
    if t is None:
        t = splines.not_a_knot(x, k) if is_free else splines.clamped(x, x[1:-1], k)
    t, before, after = _doubles(t), _conditions(left, y), _conditions(right, y)
    _require(t.ndim == 1 and len(t) == len(x) + len(before) + len(after) + k + 1 and len(x) > 1)
    _require(len(t) > 2 * k + 1 and all(0 <= order <= k for order, _ in before + after))
    _require(np.all(t[1:] >= t[:-1]) & np.isfinite(t).all() & (x[0] >= t[k]) & (x[-1] <= t[-k - 1]))
    bases = [splines.basis(t, k, x[:1], order) for order, _ in before]
    bases += [splines.basis(t, k, x), *[splines.basis(t, k, x[-1:], order) for order, _ in after]]
    values = np.concatenate([*[row for _, row in before], y, *[row for _, row in after]])
    _require(not check_finite or np.isfinite(values).all())
    return BSpline.construct_fast(t, np.ascontiguousarray(_fitted(bases, values, k)), k, axis=axis)


def _on_a_grid(grid: Any, values: Array, degrees: Any) -> tuple[list[Array], Array]:
    """Return the knots and the coefficients of the product of splines through some values."""
    knots: list[Array] = []
    for axis, (x, k) in [*enumerate(zip(grid, degrees, strict=True))]:
        spline = make_interp_spline(x, values, k, axis=axis, check_finite=False)
        knots, values = [*knots, spline.t], np.moveaxis(spline.c, 0, axis)
    return knots, values


@_restates("RectBivariateSpline.__init__")
def fit_surface(
    self: Any,
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    maxit: int = 20,
) -> None:
    if not (type(bbox) in (list, tuple) and all(x is None for x in bbox)) or s is None or s != 0:
        decline("RectBivariateSpline() is followed only with s=0 and no bbox")
    x, y, z = np.asarray(x, float).ravel(), np.asarray(y, float).ravel(), _doubles(z)
    _require(len(bbox) == 4 and z.ndim == 2 and z.dtype.kind == "f" and maxit > 0)
    _require(1 <= kx <= 5 and 1 <= ky <= 5 and len(x) > kx and len(y) > ky)
    _require(np.all(x[1:] > x[:-1]) & np.all(y[1:] > y[:-1]))
    (tx, ty), c = _on_a_grid((x, y), z, (kx, ky))
    self.fp, self.tck, self.degrees = 0.0, (tx, ty, c.flatten()), (kx, ky)


def _surface_basis(t: Array, k: int, x: Array, order: int) -> Basis:
    _require(0 <= order < k)
    return splines.basis(t, k, _confined(x.ravel(), t[k], t[len(t) - k - 1]), order)


@_restates("_fitpack2._BivariateSplineBase.__call__")
def call_surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    x, y, (tx, ty, c), (kx, ky) = np.asarray(x, float), np.asarray(y, float), self.tck, self.degrees
    c = c.reshape(len(tx) - kx - 1, len(ty) - ky - 1)
    if not grid:
        x, y = _broadcast((x, y))
        bases = [_surface_basis(tx, kx, x, dx), _surface_basis(ty, ky, y, dy)]
        return splines.combined(c, bases).reshape(x.shape)
    if x.size != max(x.shape, default=1) or y.size != max(y.shape, default=1):
        decline("a surface on a grid is followed only for vectors")
    _require(np.all(np.diff(x.ravel()) >= 0) & np.all(np.diff(y.ravel()) >= 0))
    rows = splines.combined(c, [_surface_basis(tx, kx, x, dx)])
    first, weights = _surface_basis(ty, ky, y, dy)
    columns = [np.take(rows, first + n, 1, mode="clip") * weights[n] for n in range(len(weights))]
    return sum(columns[1:], columns[0])


# Regular grids


@_restates("_rgi._ndim_coords_from_arrays")
def as_points(points: Any, ndim: int | None = None) -> Array:
    if isinstance(points, tuple) and len(points) == 1:
        points = points[0]
    if isinstance(points, tuple):
        return np.stack(_broadcast(points), -1)
    points = np.asarray(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


def ascending(points: Any) -> tuple[tuple[Array, ...], tuple[()]]:
    """Leave the graph for an axis that descends, since SciPy then reverses views of its data."""
    grid = [np.asarray(x, float) for x in points]
    _require(all(np.all(x[1:] > x[:-1]) for x in grid))
    return tuple([np.ascontiguousarray(x) for x in grid]), ()


if hasattr(_rgi, "_check_points"):
    traced_for(_rgi._check_points)(ascending)


def _cell_basis(knots: Array, x: Array) -> Basis:
    if len(knots) < 2:
        decline("a grid is followed only with two points or more on each axis")
    cell = splines.piece_of(knots, x)
    share = (x - at(knots, cell)) / (at(knots, cell + 1) - at(knots, cell))
    return cell, [1 - share, share]


def _nearest(values: Array, bases: list[Basis]) -> Array:
    places = [np.where(weights[1] <= 0.5, cell, cell + 1) for cell, weights in bases]
    return values[tuple(places)]


@_restates("RegularGridInterpolator._construct_spline")
def fit_grid(self: Any, method: str, solver: Any = None, **options: Any) -> Any:
    """Keep the coefficients of SciPy's iterative solver, with the derivatives of the exact ones."""
    grid, k = [detached(x) for x in self.grid], _GRID_DEGREES[method]
    options = options if solver is None else {"solver": solver, **options}
    spline = _ndbspline.make_ndbspl(grid, detached(self.values), k, **options)
    _, exact = _on_a_grid(self.grid, self.values, [k] * len(grid))
    setattr(spline, "_c" if hasattr(spline, "_c") else "c", spline.c + (exact - detached(exact)))
    return spline


@_restates("RegularGridInterpolator.__call__")
def call_grid(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
    method, grid, values = self.method if method is None else method, self.grid, self.values
    xi = np.asarray(as_points(xi, len(grid)), float)
    _require(xi.shape[-1] == len(grid) and (nu is None or method in _GRID_DEGREES))
    points = xi.reshape(-1, len(grid))
    axes = [(grid[axis], points[:, axis]) for axis in range(len(grid))]
    is_outside, is_nan = False, False
    for knots, x in axes:
        is_outside, is_nan = is_outside | (x < knots[0]) | (x > knots[-1]), is_nan | (x != x)
    _require(not self.bounds_error or not np.any(is_outside | is_nan))
    if method in ("linear", "nearest"):
        bases = [_cell_basis(knots, x) for knots, x in axes]
        found = splines.combined(values, bases) if method == "linear" else _nearest(values, bases)
    elif method in _GRID_DEGREES:
        k, orders = _GRID_DEGREES[method], [0] * len(grid) if nu is None else [*nu]
        _require(len(orders) == len(grid) and min(orders) >= 0)
        spline = self._spline if method == self.method else self._construct_spline(method)
        pairs = zip(axes, orders, strict=True)
        bases = [splines.basis(splines.not_a_knot(t, k), k, x, order) for (t, x), order in pairs]
        found = splines.combined(spline.c, bases)
    else:
        _require(method in self._SPLINE_METHODS)
        self._validate_grid_dimensions(grid, method)
        found = self._evaluate_spline(points, method)
    if not self.bounds_error and self.fill_value is not None:
        found = np.where(spread(is_outside, found), np.asarray(self.fill_value, found.dtype), found)
    found = np.where(spread(is_nan, found), np.nan, found)
    return found.reshape(xi.shape[:-1] + values.shape[len(grid) :])
