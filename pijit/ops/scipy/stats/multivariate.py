"""The densities of the multivariate normal and the Dirichlet distribution."""

import math
import sys

import scipy.stats

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import product
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy import decompositions, linalg, shapes
from pijit.ops.numpy.arguments import Flag, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.creation import eye
from pijit.ops.numpy.operands import with_kind
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.registry import followed_by, implements
from pijit.ops.numpy.statistics import all_, max_, sum_
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import special
from pijit.ops.primitives.library import results
from pijit.ops.primitives.linalg import cholesky
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.runtime import defer_unless, ensure, require
from pijit.ops.scipy.stats.formulas import double
from pijit.ops.scipy.stats.restated import LOG_TWO_PI

NEGLIGIBLE = 1e6 * sys.float_info.epsilon  # SciPy's bound for an eigenvalue, beside the largest
SMALLEST_EIGENVALUE = 1.001 * NEGLIGIBLE  # with a margin for rounding


def _squeezed(x: Value) -> Value:
    return with_kind(shapes.squeeze(x), Kind.SCALAR)


def _defer_if_nearly_singular(cov: Value) -> None:
    """Leave a covariance to SciPy if an eigenvalue may be small enough for it to refuse."""
    least = linalg.one_norms(mat.hermitian_of(cov)) * SMALLEST_EIGENVALUE
    _, is_definite = results(cholesky, special.without_slope(mat.on_diagonal(cov - least, cov)))
    defer_unless(is_definite, "the covariance may be nearly singular")


def _definite_logpdf(cov: Value, columns: Value) -> Value:
    factor = linalg.cholesky(cov)
    distances = sum_(el.square(linalg.solve(factor, columns)), 0)
    defer_unless(el.isfinite(distances), "a point or the mean is not finite")
    return -0.5 * distances - sum_(el.log(shapes.diagonal(factor)) + LOG_TWO_PI / 2)


def _singular_logpdf(cov: Value, columns: Value) -> Value:
    """Return the density within the range of a covariance, and minus infinity off it.

    The eigenvectors only give a fixed basis, so equal eigenvalues do no harm. In that basis a
    covariance of the same rank is `[I; K] @ A @ [I; K].T`, where A is definite.
    """
    values, basis = map(double, decompositions.eigh(stop_gradient(cov)))
    least = NEGLIGIBLE * max_(el.fabs(values))
    ensure(values >= -least, "the covariance is not positive semidefinite")
    is_kept, identity = values > least, eye(cov.shape[0])
    is_row, is_column = mat.as_column(is_kept), mat.as_row(is_kept)
    turned, along = (
        mat.chain(mat.adjoint(basis), cov, basis),
        mat.chain(mat.adjoint(basis), columns),
    )
    inner = el.where(is_row & is_column, turned, identity)
    tilt = linalg.solve(inner, el.where(is_row & ~is_column, turned, 0))
    stretch = shapes.diagonal(linalg.cholesky(identity + mat.chain(tilt, mat.adjoint(tilt))))
    constant = sum_(el.where(is_kept, -el.log(stretch), LOG_TWO_PI / 2))
    found = _definite_logpdf(inner, el.where(is_row, along, 0)) + constant
    is_near = el.sqrt(sum_(el.square(el.where(is_row, 0, along)), 0)) < 1e3 * least
    return el.where(is_near | all_(is_kept), found, -math.inf)


@implements(scipy.stats.multivariate_normal.logpdf)
def normal_logpdf(
    x: Operand, mean: Maybe = None, cov: Maybe = 1, allow_singular: Flag = False
) -> Value:
    points, spread = double(x), double(1 if cov is None else cov)
    if mean is None:
        centre = move.filled(0, FLOAT, spread.shape[:1] if spread.ndim == 2 else (1,))
    else:
        centre = double(mean)
    size = centre.type.size
    is_univariate = current().decide(size, "==", 1)
    if is_univariate is None:
        raise Unsupported("run-time-value", "the number of dimensions depends on the data")
    if is_univariate:
        centre, spread = shapes.reshape(centre, 1), shapes.reshape(spread, (1, 1))
    centre = conformed(centre, (size,))
    if spread.ndim < 2:
        spread = eye(size) * (conformed(spread, (size,)) if spread.shape else spread)
    spread = conformed(spread, (size, size))
    ensure(el.isfinite(spread), "the covariance is not finite")
    require(size, ">=", 1, "a distribution has no dimensions")
    if points.ndim < 2:
        points = shapes.reshape(points, (-1, 1) if is_univariate else (1, -1))
    deviations = shapes.broadcast_to(points, (*points.shape[:-1], size)) - centre
    rows = move.reshaped(deviations, (product(points.shape[:-1]), size))
    if as_flag(allow_singular):
        found = _singular_logpdf(mat.hermitian_of(spread), shapes.transpose(rows))
    else:
        _defer_if_nearly_singular(spread)
        found = _definite_logpdf(spread, shapes.transpose(rows))
    return _squeezed(move.reshaped(found, points.shape[:-1]))


@implements(scipy.stats.dirichlet.logpdf)
def dirichlet_logpdf(x: Operand, alpha: Operand) -> Value:
    points, weights = double(x), double(alpha)
    if weights.ndim != 1 or points.ndim not in (1, 2):
        raise WouldRaise("the parameters are a vector, and the points a vector or a matrix")
    (count,) = weights.shape
    if current().decide(points.shape[0], "==", count - 1):
        points = move.concatenate(points, 1 - sum_(points, 0, keepdims=True), axis=0)
    points = conformed(points, (count, *points.shape[1:]))
    powers = move.reshaped(weights - 1, (count, *[1] * (points.ndim - 1)))
    require(points.type.size, ">=", 1, "there are no points")
    ensure(weights > 0, "the parameters must be positive")
    ensure(el.where(powers < 0, points > 0, points >= 0) & (points <= 1), "a point is out of range")
    ensure(el.fabs(sum_(points, 0) - 1) <= 1e-9, "a point is off the simplex")
    normaliser = sum_(special.gammaln(weights)) - special.gammaln(sum_(weights))
    return _squeezed(sum_(special.xlogy(powers, points), 0) - normaliser)


implements(scipy.stats.multivariate_normal.pdf)(followed_by(el.exp, normal_logpdf))
implements(scipy.stats.dirichlet.pdf)(followed_by(el.exp, dirichlet_logpdf))
