"""Eigenvalues, singular values, QR and least squares, on stacks in double precision.

The attribute `is_tall` says that there are no fewer rows than columns. The derivatives of
eigenvalues, singular values and their vectors are in `spectra.py`.

Some results are a choice among many: the phase of a complex vector, or the basis that completes
a square factor. An objective that depends on the choice has no gradient, and the rules refuse it.
"""

import importlib

import numpy as np

from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import BOOL, COMPLEX, FLOAT, Array, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives.library import checked, fallible, no_derivative, placed
from pijit.ops.primitives.linalg import Cotangents, triangular_solution
from pijit.ops.primitives.matrices import adjoint, chain

# Less dependence on a choice than this may be rounding, which can come from float32.
RELATIVE_NOISE, ABSOLUTE_NOISE = 1e-4, 1e-9
# A pseudo-inverse may drop singular values up to this share of the smallest one that it keeps.
NEGLIGIBLE = 1e-6


def unless_noise(slopes: Value, cotangent: Value, of: str) -> Value:
    """Emit a zero that raises `GradientError` if `slopes` are more than rounding in `cotangent`."""
    noise = RELATIVE_NOISE * mat.largest_magnitudes(cotangent) + ABSOLUTE_NOISE
    advice = "use the factor so that the choice cancels, as in abs(v) or in a projector"
    is_refused = mat.magnitudes(slopes) > noise
    return no_derivative(is_refused, of=placed(of), dtype=cotangent.dtype, advice=advice)


def without_completion(square: Value, cotangent: Value, rank: Dim) -> Value:
    """Turn the cotangent of a square orthogonal factor into that of its first `rank` columns.

    This is possible because the span of the other columns follows from theirs.
    """
    if square.shape[-1] == rank:
        return cotangent
    basis, of_basis = (mat.columns_of(x, 0, rank) for x in (square, cotangent))
    rest, of_rest = (mat.columns_of(x, rank, square.shape[-1]) for x in (square, cotangent))
    return of_basis - chain(rest, chain(adjoint(of_rest), basis))


def refused_completion(square: Value, cotangent: Value, rank: Dim, of: str) -> list[Value]:
    """Emit zeros that raise if a gradient depends on the arbitrary last columns of Q or U."""
    if square.shape[-1] == rank:
        return []
    rest, of_rest = (mat.columns_of(x, rank, square.shape[-1]) for x in (square, cotangent))
    mixing = chain(adjoint(rest), of_rest)
    what = f"the arbitrary basis that completes {of}()'s factor"
    return [unless_noise(mixing - adjoint(mixing), cotangent, what)]


def _eigh_type(a: Type, *_: Type, **__: object) -> tuple[Type, ...]:
    return Type(FLOAT, a.shape[:-1]), Type(a.dtype, a.shape)


def _scipy_eigh(
    x: Array,
    *problem: Array,
    uplo: str,
    lower: bool,
    form: int,
    subset: tuple[int, int] | None,
    driver: str | None,
) -> tuple[Array, ...]:
    """Decompose `x` with the vectors that SciPy chooses, so that the rules of `eigh` serve it.

    `x` is the standard form of a generalised `problem`, if one is given, and all gradients go
    through `x`. That of a subset needs all the vectors, so the others are added around it.
    """
    import scipy.linalg

    options = {"lower": lower, "type": form, "subset_by_index": subset, "driver": driver}
    values, vectors = scipy.linalg.eigh(*problem or [x], **options)
    if problem:
        factor = np.linalg.cholesky(problem[1])
        vectors = np.linalg.solve(factor, vectors) if form == 3 else factor.conj().T @ vectors
    if not subset:
        return values, vectors
    rest = np.linalg.qr(vectors, "complete")[0][:, len(values) :]
    others, turned = np.linalg.eigh(rest.conj().T @ x @ rest)
    places = [subset[0]] * len(values)
    return np.insert(others, places, values), np.insert(rest @ turned, places, vectors, axis=1)


def _eig(a: Array, is_scipys: bool = False) -> tuple[Array, ...]:
    """Call NumPy's `eig` or SciPy's, whose LAPACK may choose other vectors for a repeated value."""
    found = importlib.import_module("scipy.linalg" if is_scipys else "numpy.linalg").eig(a)
    return tuple(part.astype(COMPLEX) for part in found)


eigh = fallible("eigh", _eigh_type, lambda a, uplo: np.linalg.eigh(a, uplo))
# SciPy's algorithm gives other signs than NumPy's, and other vectors for a repeated value.
scipy_eigh = fallible("scipy_eigh", _eigh_type, _scipy_eigh)
eigvalsh = fallible(
    "eigvalsh",
    lambda a, uplo: _eigh_type(a)[:1],
    lambda a, uplo: (np.linalg.eigvalsh(a, uplo),),
)
eig = fallible(
    "eig",
    lambda a, is_scipys=False: (Type(COMPLEX, a.shape[:-1]), Type(COMPLEX, a.shape)),
    _eig,
)


def _svd_type(a: Type, is_tall: bool, is_full: bool = False) -> tuple[Type, ...]:
    *batch, rows, columns = a.shape
    rank = columns if is_tall else rows
    return (
        Type(a.dtype, (*batch, rows, rows if is_full else rank)),
        Type(FLOAT, (*batch, rank)),
        Type(a.dtype, (*batch, columns if is_full else rank, columns)),
    )


def _scipy_svd(a: Array, is_tall: bool, is_full: bool, driver: str) -> tuple[Array, ...]:
    import scipy.linalg

    return tuple(scipy.linalg.svd(a, is_full, lapack_driver=driver))


svd = fallible("svd", _svd_type, lambda a, is_tall, is_full: np.linalg.svd(a, is_full))
scipy_svd = fallible("scipy_svd", lambda a, driver, **x: _svd_type(a, **x), _scipy_svd)
svdvals = fallible(
    "svdvals",
    lambda a, is_tall: _svd_type(a, is_tall)[1:2],
    lambda a, is_tall: (np.linalg.svdvals(a),),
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
    if of_q is not None:
        of_q = sum(refused_completion(q, of_q, rank, "qr"), without_completion(q, of_q, rank))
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


def _pinv(a: Array, cutoff: Array, is_tall: bool) -> tuple[Array, Array]:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    is_kept = s > cutoff[..., None] * s[..., :1]
    reciprocals = np.divide(1, s, out=np.zeros_like(s), where=is_kept)
    share = np.where(is_kept, 0, s).max(-1, initial=0) * reciprocals.max(-1, initial=0)
    return vh.mT.conj() @ (reciprocals[..., None] * u.mT.conj()), share > NEGLIGIBLE


def _tall_pinv_gradient(a: Value, p: Value, cotangent: Value) -> Value:
    """Return the gradient in a tall `a` of `p = pinv(a)`, by Golub and Pereyra's formula."""
    back, flipped = adjoint(p), adjoint(cotangent)
    left, right = chain(flipped, chain(p, back)), chain(back, chain(p, flipped))
    outside = left - chain(a, chain(p, left)) + right - chain(right, chain(p, a))
    return outside - chain(back, chain(cotangent, back))


def _pinv_gradient(a: Value, cutoff: Value, cotangent: Value, is_tall: bool) -> Value:
    p, is_truncated = checked(pinv, a, cutoff, is_tall=is_tall)
    is_refused = mat.as_factor(is_truncated) & el.not_equal(cotangent, 0)
    of = placed("a pseudo-inverse") + ", which drops sizeable singular values"
    advice = "lower its cutoff, or solve a regularised system instead"
    refusal = no_derivative(is_refused, of=of, dtype=a.dtype, advice=advice)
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


def _lstsq(a: Array, b: Array, cutoff: float, is_tall: bool) -> tuple[Array, np.int32]:
    x, _, rank, _ = np.linalg.lstsq(a, b, cutoff)
    return x, rank


def _lstsq_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value | None:
    (a, b, cutoff), of_x = node.inputs, cotangents[0]
    if operand == 1:
        return chain(adjoint(checked(pinv, a, cutoff, **node.attributes)[0]), of_x)
    if operand == 0:
        return _pinv_gradient(a, cutoff, chain(of_x, adjoint(b)), **node.attributes)
    return None


lstsq = fallible(
    "lstsq",
    lambda a, b, cutoff, is_tall: (
        Type(a.dtype, (a.shape[1], b.shape[1])),
        computed(np.dtype(np.int32), ()),
    ),
    _lstsq,
    _lstsq_vjp,
)
