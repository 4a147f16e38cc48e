"""The derivatives of eigenvalues and singular values, and of their vectors.

Each is linear in some fractions, whose numerators come from the vectors' cotangents and whose
denominators from the values. `bprop/spectral.py` does the dividing, since a denominator is zero
where values are repeated.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import COMPLEX
from pijit.ops.primitives import complexes
from pijit.ops.primitives import decompositions as dec
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked
from pijit.ops.primitives.linalg import solution
from pijit.ops.primitives.matrices import adjoint, chain
from pijit.ops.primitives.reductions import argmax, swap_last

Slopes = Sequence[Value | None]  # a cotangent for each factor; None stands for zero


class Fraction(NamedTuple):
    """A fraction is a matrix of numerators over `w[j] - w[i]`, `w[j] + w[i]` or `w[j]`."""

    over: str  # "gaps", "sums" or "values"
    numerators: Value


def denominators(over: str, values: Value) -> Value:
    own, other = mat.as_row(el.conjugated(values)), mat.as_column(el.conjugated(values))
    return own if over == "values" else own - other if over == "gaps" else own + other


class Spectrum(Protocol):
    """A spectrum is the derivative rule of `eig`, `eigh` or `svd`, whose results are *factors*."""

    place: int  # the index of the values among the factors

    def turned(self, factors: Sequence[Value], mixing: Value) -> list[Value]:
        """Return a decomposition's results with the vectors multiplied by the matrix `mixing`."""

    def fractions(self, factors: Sequence[Value], slopes: Slopes) -> list[Fraction]:
        """Return the gradient's terms that divide by eigenvalues or their gaps, gaps first."""

    def gradient(self, node: Node, slopes: Slopes, quotients: Sequence[Value]) -> Value: ...

    def columns(self, factors: Slopes, rank: Dim) -> list[Value]:
        """Return the arrays among `factors` that hold vectors, with one vector in each column."""


def _weighted(left: Value, weights: Value, right: Value) -> Value:
    return chain(left * mat.as_row(el.cast(weights, left.dtype)), right)


def _with_diagonal(values: Value | None, elsewhere: Value) -> Value:
    if values is None:
        return elsewhere
    spread = move.expanded(mat.as_row(el.cast(values, elsewhere.dtype)), elsewhere.shape)
    return mat.on_diagonal(spread, elsewhere)


def _skew(vectors: Value, cotangent: Value) -> Value:
    """Return the gradient in rotations of `vectors`: the skew part of `vectors* @ cotangent`."""
    overlap = chain(adjoint(vectors), cotangent)
    return 0.5 * (overlap - adjoint(overlap))


def _turning(vectors: Value, cotangent: Value) -> Value:
    """Return the derivative of the objective in the complex phase of each column of `vectors`."""
    return mat.column_sums(complexes.imag_part(el.conjugate(vectors) * cotangent))


class _Eigen:
    place = 0

    def turned(self, factors: Sequence[Value], mixing: Value) -> list[Value]:
        return [factors[0], *(chain(v, el.cast(mixing, v.dtype)) for v in factors[1:])]

    def columns(self, factors: Slopes, rank: Dim) -> list[Value]:
        return [each for each in factors[1:] if each is not None]


class _Hermitian(_Eigen):
    def fractions(self, factors: Sequence[Value], slopes: Slopes) -> list[Fraction]:
        pairs = zip(factors[1:], slopes[1:], strict=True)
        return [Fraction("gaps", _skew(v, of_v)) for v, of_v in pairs if of_v is not None]

    def gradient(self, node: Node, slopes: Slopes, quotients: Sequence[Value]) -> Value:
        if node.primitive is dec.eigvalsh:
            _, vectors = checked(dec.eigh, *node.inputs, **node.attributes)
        else:
            vectors = node.outputs[1]
        if quotients:
            whole = chain(vectors, _with_diagonal(slopes[0], quotients[0]), adjoint(vectors))
        else:
            assert slopes[0] is not None
            whole = _weighted(vectors, slopes[0], adjoint(vectors))
        if node.attributes["uplo"] == "L":
            gradient = mat.folded_down(whole)
        else:
            gradient = swap_last(mat.folded_down(swap_last(whole)))
        if quotients and vectors.type.is_complex and (of_vectors := slopes[1]) is not None:
            of = "the arbitrary phases of eigh()'s vectors"
            gradient += dec.unless_noise(_turning(vectors, of_vectors), of_vectors, of)
        return gradient


def _without_normalisation(vectors: Value, cotangent: Value) -> Value:
    """Pull a cotangent back through the way in which LAPACK normalises eigenvectors.

    LAPACK gives each vector a length of 1, and makes its largest element real.
    """
    real, imag = complexes.parts(vectors)
    largest = argmax(el.where(el.equal(imag, 0), el.absolute(real), 0), axis=vectors.ndim - 2)
    is_anchor = el.equal(mat.as_column(move.iota(length=vectors.shape[-2])), largest)
    anchors = mat.column_sums(el.where(is_anchor, real, 0))
    turn = _turning(vectors, cotangent) / anchors
    stretch = mat.column_sums(el.real_part(el.conjugate(vectors) * cotangent))
    turned_back = cotangent - complexes.make_complex(0, el.where(is_anchor, turn, 0))
    return turned_back - vectors * el.cast(stretch, COMPLEX)


class _General(_Eigen):
    def fractions(self, factors: Sequence[Value], slopes: Slopes) -> list[Fraction]:
        vectors, of_vectors = factors[1], slopes[1]
        if of_vectors is None or vectors.shape[-1] == 0:
            return []
        free = _without_normalisation(vectors, of_vectors)
        return [Fraction("gaps", chain(adjoint(vectors), free))]

    def gradient(self, node: Node, slopes: Slopes, quotients: Sequence[Value]) -> Value:
        back = adjoint(node.outputs[1])
        inner = _with_diagonal(slopes[0], quotients[0] if quotients else mat.zeros_like(back))
        gradient = solution(back, chain(inner, back))
        return gradient if node.inputs[0].type.is_complex else el.real_part(gradient)


class _Singular:
    def __init__(self, place: int) -> None:
        self.place = place

    def turned(self, factors: Sequence[Value], mixing: Value) -> list[Value]:
        def mixed(x: Value) -> Value:
            rank, width = mixing.shape[-1], x.shape[-1]
            first = chain(mat.columns_of(x, 0, rank), el.cast(mixing, x.dtype))
            return (
                first if rank == width else mat.side_by_side(first, mat.columns_of(x, rank, width))
            )

        if len(factors) == 1:
            return list(factors)
        return [mixed(factors[0]), factors[1], swap_last(mixed(swap_last(factors[2])))]

    def columns(self, factors: Slopes, rank: Dim) -> list[Value]:
        sides = _sides(factors)
        return [mat.columns_of(x, 0, rank) for x in sides if x is not None]

    def fractions(self, factors: Sequence[Value], slopes: Slopes) -> list[Fraction]:
        rank = factors[self.place].shape[-1]
        turns: list[tuple[int, Value]] = []
        outside: list[Fraction] = []
        for sign, whole, of_whole in zip((1, -1), _sides(factors), _sides(slopes), strict=True):
            if whole is None or of_whole is None:
                continue
            x, of_x = mat.columns_of(whole, 0, rank), dec.without_completion(whole, of_whole, rank)
            turns.append((sign, _skew(x, of_x)))
            if x.shape[-2] != rank:
                outside.append(Fraction("values", of_x - chain(x, chain(adjoint(x), of_x))))
        if not turns:
            return []
        together, against = [x for _, x in turns], [x if sign > 0 else -x for sign, x in turns]
        return [Fraction("gaps", _total(together)), Fraction("sums", _total(against)), *outside]

    def gradient(self, node: Node, slopes: Slopes, quotients: Sequence[Value]) -> Value:
        factors, of_values = node.outputs[:-1], slopes[self.place]
        if node.primitive is dec.svdvals:
            factors = checked(dec.svd, *node.inputs, **node.attributes, is_full=False)
        rank = factors[1].shape[-1]
        u, v = self.columns(factors, rank)
        if not quotients:
            assert of_values is not None
            return _weighted(u, of_values, adjoint(v))
        over_gaps, over_sums, *outside = quotients
        inner = _with_diagonal(of_values, over_gaps) + over_sums
        terms, turnings = [chain(u, inner, adjoint(v))], []
        for x, whole, of_whole in zip((u, v), _sides(factors), _sides(slopes), strict=True):
            if whole is None or of_whole is None:
                continue
            if x.shape[-2] != rank:
                part = outside.pop(0)
                terms.append(chain(part, adjoint(v)) if x is u else chain(u, adjoint(part)))
            terms += dec.refused_completion(whole, of_whole, rank, "svd")
            if x.type.is_complex:
                of_x = mat.columns_of(of_whole, 0, rank)
                turnings.append((_turning(x, of_x), of_x))
        if turnings:
            turning = _total([x for x, _ in turnings])
            of = "the arbitrary phases of svd()'s vectors"
            terms.append(dec.unless_noise(turning, turnings[0][1], of))
        return _total(terms)


def _sides(factors: Slopes) -> tuple[Value | None, Value | None]:
    """Return the left and the right singular vectors, both as columns."""
    if len(factors) == 1:
        return None, None
    return factors[0], None if factors[2] is None else adjoint(factors[2])


def _total(terms: Sequence[Value]) -> Value:
    return sum(terms[1:], terms[0])


SPECTRA: dict[Primitive, Spectrum] = {
    **dict.fromkeys((dec.eigh, dec.scipy_eigh, dec.eigvalsh), _Hermitian()),
    dec.eig: _General(),
    **dict.fromkeys((dec.svd, dec.scipy_svd), _Singular(place=1)),
    dec.svdvals: _Singular(place=0),
}
