"""The pairwise distances of `scipy.spatial`.

SciPy computes each value. The formulas that are differentiated loop over the points of one set, so
that no array has an entry for each pair and each coordinate.
"""

import math
from collections.abc import Callable

import scipy.spatial

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size, symbols_in
from pijit.ir.types import FLOAT, INT, Type
from pijit.ops.numpy import covariance, linalg, shapes, statistics
from pijit.ops.numpy.arguments import Flag, Int, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.delegation import Steps, as_real, constant_of, delegates
from pijit.ops.numpy.operands import as_array
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.control import in_a_loop
from pijit.ops.primitives.reductions import matmul, reduce_max, swap_last
from pijit.ops.primitives.runtime import as_size, require

# It takes one point as a column and some others as columns, and gives a row of numbers.
Measure = Callable[[Value, Value], Value]
# It applies a measure to all pairs, after mapping the columns of each set of points.
Pairing = Callable[[Measure, Callable[[Value], Value]], Value]

_ALIASES = {
    "braycurtis": "",
    "canberra": "",
    "chebyshev": "chebychev cheby cheb ch",
    "cityblock": "cblock cb c",
    "correlation": "co",
    "cosine": "cos",
    "euclidean": "euclid eu e",
    "mahalanobis": "mahal mah",
    "minkowski": "mi m pnorm",
    "seuclidean": "se s",
    "sqeuclidean": "sqe sqeuclid",
}
_METRICS = {alias: name for name, more in _ALIASES.items() for alias in [name, *more.split()]}
_POWERS = {"cityblock": 1, "euclidean": 2, "seuclidean": 2, "chebyshev": math.inf}


def _points(given: Operand) -> Value:
    x = as_array(given)
    require(x.ndim, "==", 2, "the points must be the rows of a matrix")
    return x


def _as_columns(x: Value) -> Value:
    """Return points as the columns of a matrix in C order, so that loops over them vectorise."""
    return buffers.read(buffers.allocate(swap_last(as_real(x))))


def _pair_count(count: Dim) -> Dim:
    return count * (count - 1) // 2


def _later_pairs(condensed: Value, count: Dim, row: Dim) -> Value:
    """Return the part of a condensed matrix that lies in one row, after the diagonal."""
    return move.along(condensed, 0, row * count - _pair_count(row + 1), count - row - 1)


def _after_diagonal(square: Value, row: Dim) -> Value:
    shape = 1, square.shape[1] - row - 1
    return move.window(square, starts=(row, row + 1), steps=(1, 1), shape=shape)


def _by_rows(like: Type, count: Dim, row: Callable[[Value, Size], tuple[Value, Value]]) -> Value:
    """Fill an array in a loop. `row` gives a view of it and the numbers for that, for each trip."""
    found = buffers.allocate(move.filled(0, like.dtype, like.shape))

    def trip(index: Size) -> None:
        view, numbers = row(found, index)
        buffers.store(buffers.accumulate, view, move.reshaped(numbers, view.shape))

    in_a_loop(count, trip)
    return buffers.read(found)


def _between(x: Value, y: Value) -> Pairing:
    def pairing(measure: Measure, mapped: Callable[[Value], Value]) -> Value:
        u, v = mapped(_as_columns(x)), mapped(_as_columns(y))
        return _by_rows(
            Type(FLOAT, (x.shape[0], y.shape[0])),
            x.shape[0],
            lambda found, i: (move.along(found, 0, i, 1), measure(move.along(u, 1, i, 1), v)),
        )

    return pairing


def _within(x: Value) -> Pairing:
    def pairing(measure: Measure, mapped: Callable[[Value], Value]) -> Value:
        # With two copies, a point's gradient and those of the later points cannot overlap.
        u, v, count = mapped(_as_columns(x)), mapped(_as_columns(x)), x.shape[0]

        # The loop counts a row's pairs. Loops fuse only over a length that is plainly not negative.
        def row(found: Value, length: Size) -> tuple[Value, Value]:
            i = count - 1 - length
            later = move.along(v, 1, i + 1, length)
            return _later_pairs(found, count, i), measure(move.along(u, 1, i, 1), later)

        return _by_rows(Type(FLOAT, (_pair_count(count),)), count, row)

    return pairing


def _distances(
    pairing: Pairing, points: Value, metric: str, p: Operand, w: Maybe, V: Maybe, VI: Maybe
) -> Steps:
    """Yield the formula for a metric, if it has one. `points` are those of all sets."""
    name, features = (
        _METRICS.get(metric.lower() if isinstance(metric, str) else ""),
        points.shape[1],
    )
    if name is None or points.type.is_complex:
        return
    require(features, ">=", 1, "the points have no coordinates")
    if name == "seuclidean":
        w = 1 / as_real(statistics.var(as_real(points), 0, ddof=1) if V is None else V)
    weights = None if w is None else mat.as_column(conformed(as_real(w), (features,)))

    def total(terms: Value) -> Value:
        return mat.column_sums(terms if weights is None else weights * terms)

    def over_pairs(measure: Measure) -> Value:
        return pairing(measure, lambda x: x)

    def largest(u: Value, v: Value) -> Value:
        gaps = el.absolute(u - v)
        return reduce_max(gaps if weights is None else el.where(weights > 0, gaps, 0), axes=(0,))

    def direction(x: Value) -> Value:
        if name == "correlation":
            x -= total(x) / total(move.filled(1, FLOAT, (features, 1)))
        return x / el.sqrt(total(el.square(x)))

    def share(u: Value, v: Value) -> Value:
        size = el.absolute(u) + el.absolute(v)
        return total(el.absolute(u - v) / el.where(size > 0, size, 1))

    power = constant_of(p) if name == "minkowski" else _POWERS.get(name)
    if power == 2 or name == "sqeuclidean":
        squares = over_pairs(lambda u, v: total(el.square(u - v)))
        yield el.sqrt(squares) if power else squares
    elif power in (1, math.inf):
        yield over_pairs(largest if power > 1 else lambda u, v: total(el.absolute(u - v)))
    elif name == "minkowski":
        given = conformed(as_real(p), ())
        finite = given if power else el.where(el.isinf(given), 1, given)
        powers = over_pairs(lambda u, v: total(el.power(el.absolute(u - v), finite)))
        found = el.power(powers, 1 / finite)
        yield found if power else el.where(el.isinf(given), over_pairs(largest), found)
    elif name == "mahalanobis":
        form = linalg.inv(_covariance(points)) if VI is None else as_real(VI)
        form = conformed(form, (features, features))
        yield el.sqrt(over_pairs(lambda u, v: mat.column_sums((u - v) * matmul(form, u - v))))
    elif name == "canberra":
        yield over_pairs(share)
    elif name == "braycurtis":
        yield over_pairs(lambda u, v: total(el.absolute(u - v)) / total(el.absolute(u + v)))
    else:
        yield 1 - pairing(lambda u, v: total(u * v), direction)


def _covariance(points: Value) -> Value:
    return move.reshaped(covariance.cov(swap_last(as_real(points))), (points.shape[1],) * 2)


@delegates(scipy.spatial.distance.cdist, is_in_c_order=True)
def cdist(
    XA: Operand,
    XB: Operand,
    metric: str = "euclidean",
    *,
    p: Operand = 2,
    w: Maybe = None,
    V: Maybe = None,
    VI: Maybe = None,
) -> Steps:
    x, y = _points(XA), _points(XB)
    yield Type(FLOAT, (x.shape[0], y.shape[0]))
    y = conformed(y, (y.shape[0], x.shape[1]))
    yield from _distances(_between(x, y), shapes.concatenate([x, y]), metric, p, w, V, VI)


@delegates(scipy.spatial.distance.pdist)
def pdist(
    X: Operand,
    metric: str = "euclidean",
    *,
    p: Operand = 2,
    w: Maybe = None,
    V: Maybe = None,
    VI: Maybe = None,
) -> Steps:
    x = _points(X)
    yield Type(FLOAT, (_pair_count(x.shape[0]),))
    yield from _distances(_within(x), x, metric, p, w, V, VI)


@delegates(scipy.spatial.distance_matrix)
def distance_matrix(x: Operand, y: Operand, p: Operand = 2, threshold: Int = 1000000) -> Steps:
    return cdist(x, y, "minkowski", p=p)


def _side(pairs: Dim) -> Dim:
    """Return how many points have this many pairs."""
    if isinstance(pairs, int):
        return math.isqrt(2 * pairs) + 1
    known = (each.size for each in symbols_in(pairs) if _pair_count(each.size) == pairs)
    found = next(known, None)
    return (
        as_size(el.cast(el.sqrt(as_real(2 * pairs)), INT) + 1, minimum=1)
        if found is None
        else found
    )


@delegates(scipy.spatial.distance.squareform, is_in_c_order=True)
def squareform(X: Operand, force: str = "no", checks: Flag = True) -> Steps:
    x = as_array(X)
    if x.ndim not in (1, 2) or not isinstance(force, str):
        raise WouldRaise("squareform() takes a vector or a matrix")
    count = x.shape[0] if x.ndim == 2 else _side(x.shape[0])
    if x.ndim == 2:
        yield (like := Type(x.dtype, (_pair_count(count),)))
        x = conformed(x, (count, count))
        yield _by_rows(
            like, count, lambda out, i: (_later_pairs(out, count, i), _after_diagonal(x, i))
        )
    else:
        yield (like := Type(x.dtype, (count, count)))
        upper = _by_rows(
            like, count, lambda out, i: (_after_diagonal(out, i), _later_pairs(x, count, i))
        )
        yield upper + swap_last(upper)
