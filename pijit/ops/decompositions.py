"""Eigenvalues, singular values, QR and least squares, on stacks in double precision.

The attribute `is_tall` says that there are no fewer rows than columns.

Some results are a choice among many: the phase of a complex vector, or the basis that completes
a square factor. An objective that depends on the choice has no gradient, and the rules refuse it.
"""

from typing import Any

import numpy as np

from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, COMPLEX, FLOAT, Type, computed
from pijit.ops import complexes
from pijit.ops import elementwise as el
from pijit.ops import matrices as mat
from pijit.ops import movement as move
from pijit.ops.library import checked, fallible, no_derivative
from pijit.ops.linalg import Cotangents, solution, triangular_solution
from pijit.ops.matrices import adjoint, chain
from pijit.ops.reductions import argmax, swap_last

# Less dependence on a choice than this may be rounding, which can come from float32.
RELATIVE_NOISE, ABSOLUTE_NOISE = 1e-4, 1e-9
# Of the smallest singular value that a pseudo-inverse keeps, the share that it may take for 0.
NEGLIGIBLE = 1e-6


def _refusal(is_refused: Value, like: Value, of: str) -> Value:
    """A zero to add to the gradient, which raises when it is computed if it must."""
    return no_derivative(is_refused, of=of, dtype=like.dtype)


def _exceeds_noise(slopes: Value, cotangent: Value) -> Value:
    noise = RELATIVE_NOISE * mat.largest_magnitudes(cotangent) + ABSOLUTE_NOISE
    return mat.magnitudes(slopes) > noise


def _turning(vectors: Value, cotangent: Value) -> Value:
    """The objective's slope in the phase of each column."""
    return mat.column_sums(complexes.imag_part(el.conjugate(vectors) * cotangent))


def _without_completion(square: Value, cotangent: Value, rank: Dim, of: str) -> Value:
    """The cotangent of the first columns alone. The span of the others follows from theirs."""
    if square.shape[-1] == rank:
        return cotangent
    basis, of_basis = (mat.columns_of(x, 0, rank) for x in (square, cotangent))
    rest, of_rest = (mat.columns_of(x, rank, square.shape[-1]) for x in (square, cotangent))
    mixing = chain(adjoint(rest), of_rest)
    is_chosen = _exceeds_noise(mixing - adjoint(mixing), cotangent)
    refusal = _refusal(is_chosen, square, f"the arbitrary basis that completes {of}()'s factor")
    return of_basis - chain(rest, chain(adjoint(of_rest), basis)) + refusal


def _over_gaps(x: Value, values: Value) -> Value:
    """x[i, j] / (values[j] - values[i]) off the diagonal. A zero stays zero over no gap."""
    gaps = mat.as_row(values) - mat.as_column(values)
    is_diagonal = el.equal(mat.heights(*x.shape[-2:]), 0)
    weights = el.where(is_diagonal, 0, 1 / el.where(is_diagonal, 1, gaps))
    return el.mul_zero(x, el.cast(weights, x.dtype))


def _diagonal(values: Value, elsewhere: Value) -> Value:
    spread = move.expanded(mat.as_row(el.cast(values, elsewhere.dtype)), elsewhere.shape)
    return mat.on_diagonal(spread, elsewhere)


def _weighted(left: Value, weights: Value, right: Value) -> Value:
    return chain(left * mat.as_row(el.cast(weights, left.dtype)), right)


def _in_triangle(gradient: Value, uplo: str) -> Value:
    if uplo == "L":
        return mat.folded_down(gradient)
    return swap_last(mat.folded_down(swap_last(gradient)))


def _eigh_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (values, vectors, _), (of_values, of_vectors, _) = node.outputs, cotangents
    if of_vectors is None:
        return _in_triangle(_weighted(vectors, of_values, adjoint(vectors)), **node.attributes)
    inner = _over_gaps(chain(adjoint(vectors), of_vectors), values)
    inner = inner if of_values is None else _diagonal(of_values, inner)
    gradient = _in_triangle(chain(vectors, inner, adjoint(vectors)), **node.attributes)
    if vectors.type.is_complex:
        is_chosen = _exceeds_noise(_turning(vectors, of_vectors), of_vectors)
        gradient += _refusal(is_chosen, vectors, "the arbitrary phases of eigh()'s vectors")
    return gradient


def _eigvalsh_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    _, vectors = checked(eigh, *node.inputs, **node.attributes)
    return _in_triangle(_weighted(vectors, cotangents[0], adjoint(vectors)), **node.attributes)


eigh = fallible(
    "eigh",
    lambda a, uplo: (Type(FLOAT, a.shape[:-1]), Type(a.dtype, a.shape)),
    lambda a, uplo: np.linalg.eigh(a, uplo),
    _eigh_vjp,
)
eigvalsh = fallible(
    "eigvalsh",
    lambda a, uplo: (Type(FLOAT, a.shape[:-1]),),
    lambda a, uplo: (np.linalg.eigvalsh(a, uplo),),
    _eigvalsh_vjp,
)


def _without_normalisation(vectors: Value, cotangent: Value) -> Value:
    """LAPACK gives each vector a length of 1, and makes its largest element real."""
    real, imag = complexes.parts(vectors)
    largest = argmax(el.where(el.equal(imag, 0), el.absolute(real), 0), axis=vectors.ndim - 2)
    is_anchor = el.equal(mat.as_column(move.iota(length=vectors.shape[-2])), largest)
    turn = _turning(vectors, cotangent) / mat.column_sums(el.where(is_anchor, real, 0))
    stretch = mat.column_sums(el.real_part(el.conjugate(vectors) * cotangent))
    turned_back = cotangent - complexes.make_complex(0, el.where(is_anchor, turn, 0))
    return turned_back - vectors * el.cast(stretch, COMPLEX)


def _eig_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (values, vectors, _), (of_values, of_vectors, _) = node.outputs, cotangents
    back, inner = adjoint(vectors), mat.zeros_like(vectors)
    if of_vectors is not None and vectors.shape[-1] != 0:
        inner = chain(back, _without_normalisation(vectors, of_vectors))
        inner = _over_gaps(inner, el.conjugate(values))
    inner = inner if of_values is None else _diagonal(of_values, inner)
    gradient = solution(back, chain(inner, back))
    return gradient if node.inputs[0].type.is_complex else el.real_part(gradient)


eig = fallible(
    "eig",
    lambda a: (Type(COMPLEX, a.shape[:-1]), Type(COMPLEX, a.shape)),
    lambda a: tuple(part.astype(COMPLEX) for part in np.linalg.eig(a)),
    _eig_vjp,
)


def _svd_type(a: Type, is_tall: bool, is_full: bool = False) -> tuple[Type, ...]:
    *batch, rows, columns = a.shape
    rank = columns if is_tall else rows
    return (
        Type(a.dtype, (*batch, rows, rows if is_full else rank)),
        Type(FLOAT, (*batch, rank)),
        Type(a.dtype, (*batch, columns if is_full else rank, columns)),
    )


def _through_vectors(u: Value, values: Value, of_u: Value) -> Value:
    """The part of the gradient that comes through the left vectors, times the right ones."""
    row = mat.as_row(el.cast(values, u.dtype))
    overlap = chain(adjoint(u), of_u)
    mixing = _over_gaps(overlap, el.square(values))
    inner = (mixing + adjoint(mixing)) * row
    if u.type.is_complex:  # a pair of vectors shares one phase, so each brings half
        turning = complexes.make_complex(0, 0.5 * _turning(u, of_u))
        inner = mat.on_diagonal(move.expanded(el.mul_zero(turning, 1 / row), inner.shape), inner)
    if u.shape[-2] == u.shape[-1]:
        return chain(u, inner)
    return chain(u, inner) + el.mul_zero(of_u - chain(u, overlap), 1 / row)


def _svd_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (u, values, vh, _), (of_u, of_values, of_vh, _) = node.outputs, cotangents
    rank, v = values.shape[-1], adjoint(vh)
    of_u = None if of_u is None else _without_completion(u, of_u, rank, "svd")
    of_v = None if of_vh is None else _without_completion(v, adjoint(of_vh), rank, "svd")
    u, v = (mat.columns_of(x, 0, rank) for x in (u, v))
    terms = [] if of_values is None else [_weighted(u, of_values, adjoint(v))]
    if of_u is not None:
        terms.append(chain(_through_vectors(u, values, of_u), adjoint(v)))
    if of_v is not None:
        terms.append(chain(u, adjoint(_through_vectors(v, values, of_v))))
    used = [(x, of_x) for x, of_x in ((u, of_u), (v, of_v)) if of_x is not None]
    if used and u.type.is_complex:
        first, *others = (_turning(*pair) for pair in used)
        is_chosen = _exceeds_noise(sum(others, first), used[0][1])
        terms.append(_refusal(is_chosen, u, "the arbitrary phases of svd()'s vectors"))
    return sum(terms[1:], terms[0])


def _svdvals_gradient(a: Value, cotangent: Value, is_tall: bool) -> Value:
    u, _, vh = checked(svd, a, is_tall=is_tall, is_full=False)
    return _weighted(u, cotangent, vh)


svd = fallible("svd", _svd_type, lambda a, is_tall, is_full: np.linalg.svd(a, is_full), _svd_vjp)
svdvals = fallible(
    "svdvals",
    lambda a, is_tall: _svd_type(a, is_tall)[1:2],
    lambda a, is_tall: (np.linalg.svdvals(a),),
    lambda node, operand, of: _svdvals_gradient(node.inputs[0], of[0], **node.attributes),
)


def _qr_type(a: Type, is_tall: bool, is_full: bool) -> tuple[Type, ...]:
    q = _svd_type(a, is_tall, is_full)[0]
    return q, Type(a.dtype, (*a.shape[:-2], q.shape[-1], a.shape[-1]))


def _tall_qr_gradient(q: Value, r: Value, of_q: Value, of_r: Value) -> Value:
    mixing = mat.hermitian_of(chain(r, adjoint(of_r)) - chain(adjoint(of_q), q))
    return adjoint(triangular_solution(r, adjoint(of_q + chain(q, mixing)), lower=False))


def _qr_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (a,), (q, r, _), (of_q, of_r, _) = node.inputs, node.outputs, cotangents
    rows, columns = a.shape[-2:]
    rank = columns if node.attributes["is_tall"] else rows
    of_q = None if of_q is None else _without_completion(q, of_q, rank, "qr")
    q, r = mat.columns_of(q, 0, rank), mat.rows_of(r, 0, rank)
    of_q = mat.zeros_like(q) if of_q is None else of_q
    of_r = mat.zeros_like(r) if of_r is None else mat.upper_part(mat.rows_of(of_r, 0, rank))
    if rank == columns:
        return _tall_qr_gradient(q, r, of_q, of_r)
    # The square on the left settles q, and the rest of r is the rest of `a` in that basis.
    rest, of_rest = (mat.columns_of(x, rank, columns) for x in (a, of_r))
    r, of_r = (mat.columns_of(x, 0, rank) for x in (r, of_r))
    of_square = _tall_qr_gradient(q, r, of_q + chain(rest, adjoint(of_rest)), of_r)
    return mat.side_by_side(of_square, chain(q, of_rest))


qr = fallible(
    "qr",
    _qr_type,
    lambda a, is_tall, is_full: np.linalg.qr(a, "complete" if is_full else "reduced"),
    _qr_vjp,
)


def _pinv(a: Any, cutoff: Any, is_tall: bool) -> tuple[Any, Any]:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    is_kept = s > cutoff[..., None] * s[..., :1]
    reciprocals = np.divide(1, s, out=np.zeros_like(s), where=is_kept)
    share = np.where(is_kept, 0, s).max(-1, initial=0) * reciprocals.max(-1, initial=0)
    return vh.mT.conj() @ (reciprocals[..., None] * u.mT.conj()), share > NEGLIGIBLE


def _tall_pinv_gradient(a: Value, p: Value, cotangent: Value) -> Value:
    """Golub and Pereyra's formula for a constant rank, in an order that makes no large square."""
    back, flipped = adjoint(p), adjoint(cotangent)
    left, right = chain(flipped, chain(p, back)), chain(back, chain(p, flipped))
    outside = left - chain(a, chain(p, left)) + right - chain(right, chain(p, a))
    return outside - chain(back, chain(cotangent, back))


def _pinv_gradient(a: Value, cutoff: Value, cotangent: Value, is_tall: bool) -> Value:
    p, is_truncated = checked(pinv, a, cutoff, is_tall=is_tall)
    is_refused = mat.as_factor(is_truncated) & el.not_equal(cotangent, 0)
    refusal = _refusal(is_refused, a, "a pseudo-inverse that drops sizeable singular values")
    if is_tall:
        return _tall_pinv_gradient(a, p, cotangent) + refusal
    return adjoint(_tall_pinv_gradient(adjoint(a), adjoint(p), adjoint(cotangent))) + refusal


def _pinv_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value | None:
    a, cutoff = node.inputs
    return None if operand else _pinv_gradient(a, cutoff, cotangents[0], **node.attributes)


# The second result says whether what it took for zero was more than negligible.
pinv = fallible(
    "pinv",
    lambda a, cutoff, is_tall: (
        Type(a.dtype, (*a.shape[:-2], a.shape[-1], a.shape[-2])),
        computed(BOOL, a.shape[:-2]),
    ),
    _pinv,
    _pinv_vjp,
)


def _lstsq(a: Any, b: Any, cutoff: Any, is_tall: bool) -> tuple[Any, ...]:
    x, _, rank, values = np.linalg.lstsq(a, b, cutoff)
    return x, rank, values


def _lstsq_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value | None:
    (a, b, cutoff), (of_x, _, of_values, _) = node.inputs, cotangents
    terms = []
    if operand == 1 and of_x is not None:
        terms.append(chain(adjoint(checked(pinv, a, cutoff, **node.attributes)[0]), of_x))
    if operand == 0 and of_x is not None:
        terms.append(_pinv_gradient(a, cutoff, chain(of_x, adjoint(b)), **node.attributes))
    if operand == 0 and of_values is not None:
        terms.append(_svdvals_gradient(a, of_values, **node.attributes))
    return sum(terms[1:], terms[0]) if terms else None


lstsq = fallible(
    "lstsq",
    lambda a, b, cutoff, is_tall: (
        Type(a.dtype, (a.shape[1], b.shape[1])),
        computed(np.dtype(np.int32), ()),
        _svd_type(a, is_tall)[1],
    ),
    _lstsq,
    _lstsq_vjp,
)
