"""This module differentiates `eig`, `eigh` and `svd`, also at repeated eigenvalues.

The usual gradient divides by the gaps `w[j] - w[i]` between eigenvalues. For a smooth objective
each numerator vanishes with its gap, and l'Hôpital's rule gives the quotient: how fast the
numerator grows as the two move apart. To find that, the code after the decomposition is
differentiated again. All of this sits in branches that run only when eigenvalues are close.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from pijit.bprop.pieces import described
from pijit.bprop.spectral_pieces import SpectralPiece
from pijit.ir.builder import current, result_types
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import BOOL, FLOAT
from pijit.ops.primitives import clusters, control
from pijit.ops.primitives import decompositions as dec
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.jordan import are_defective, completed_basis
from pijit.ops.primitives.library import no_derivative, results
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.spectra import SPECTRA, Fraction, Slopes, denominators
from pijit.ops.primitives.tripwires import anywhere, only_if

CANCELLED = 100  # a numerator under this times `nearness` times its terms may be rounding error
_ADVICE = (
    "use them only in a function such as V f(w) V.T, in one graph with the decomposition, "
    "which means under jit and with no break between. Or perturb the matrix so that the values part"
)


def with_vectors(node: Node, graph: Graph, active: set[Value]) -> Node:
    """Replace an `eigvalsh` or `svdvals` node by `eigh` or `svd`, and return the new node.

    The eigenvalues' gradient is made of the eigenvectors, so a second derivative needs both.
    """
    if node.primitive not in (dec.eigvalsh, dec.svdvals) or node.inputs[0] not in active:
        return node
    producers = current().producers
    if node in graph.nodes:  # or else an earlier sweep has replaced it
        primitive = dec.eigh if node.primitive is dec.eigvalsh else dec.svd
        attributes = node.attributes | ({} if primitive is dec.eigh else {"is_full": False})
        outputs = [Value(each) for each in result_types(primitive, node.inputs, attributes, ())]
        outputs[SPECTRA[primitive].place], outputs[-1] = node.outputs
        whole = replace(node, primitive=primitive, attributes=attributes, outputs=tuple(outputs))
        graph.nodes[graph.nodes.index(node)] = whole
        producers.update(dict.fromkeys(outputs, whole))
    active.update(producers[node.outputs[0]].outputs[:-1])
    return producers[node.outputs[0]]


def _with_a_basis(node: Node, is_defective: Value) -> Node:
    """Return an `eig` node whose eigenvectors are completed to a basis if `is_defective` holds."""
    values, vectors, flag = node.outputs
    with current().inside(taken := Graph("then")):
        taken.outputs = [results(completed_basis, *node.inputs, values, vectors)[0]]
    (basis,) = control.emit(control.branch, [is_defective], taken, Graph("else", outputs=[vectors]))
    return replace(node, outputs=(values, basis, flag))


def _any_of(masks: Sequence[Value]) -> Value:
    return functools.reduce(el.bitwise_or, map(anywhere, masks))


class Rule:
    """A rule emits the gradient of one `eig`, `eigh` or `svd`, differentiable if `is_nested`."""

    def __init__(self, piece: SpectralPiece, slopes: Slopes, is_nested: bool) -> None:
        self._piece, self._slopes, self._is_nested = piece, slopes, is_nested
        self._node, self._spectrum = piece.root, SPECTRA[piece.root.primitive]
        self._factors = piece.root.outputs[:-1]
        self._values = self._factors[self._spectrum.place]
        self._fractions = self._spectrum.fractions(self._factors, slopes)
        self._overs = [fraction.over for fraction in self._fractions] or ["gaps"]
        self._of = (
            f"{described(piece.root)} where values are repeated, or nearly: the result may depend "
            "on the choice among their vectors or among the values"
        )

    def gradient(self) -> Value:
        is_crowded = _any_of([self._are_near(over, least_scale=1) for over in self._overs])
        if not self._is_nested:
            (is_crowded,) = only_if(is_crowded, lambda: [self._needs_probes()])
        node = self._node
        if node.primitive is dec.eig:
            is_defective = anywhere(are_defective(self._factors[1]))
            is_crowded |= is_defective
            node = node if self._fractions else _with_a_basis(node, is_defective)
        zero, is_final, *masks = only_if(is_crowded, self._judge)
        limits = only_if(is_crowded, self._limits) if self._fractions else ()
        quotients = [
            self._quotient(*each) for each in zip(self._fractions, masks, limits, strict=False)
        ]
        gradient = self._spectrum.gradient(node, self._slopes, quotients) + zero
        return gradient + tripwire(gradient, is_final, f"the gradient of {self._of}")

    def _needs_probes(self) -> Value:
        """Emit whether close eigenvalues can spoil the usual formula for the gradient.

        Small, distinct ones can if a numerator is lost in rounding, as it is for `exp(w)`. If the
        eigenvectors are unused, only equal eigenvalues with unequal cotangents can.
        """
        readings = self._reading(self._factors, self._slopes)
        if not self._fractions:
            slopes = readings[0][0]
            gaps = denominators("gaps", self._values)
            differ = el.not_equal(mat.as_row(slopes), mat.as_column(slopes)) | self._is_blind()
            return anywhere(el.equal(gaps, 0) & ~mat.diagonal_mask(gaps) & differ)
        masks = []
        for over, (_, sizes, numerators) in zip(self._overs, readings, strict=True):
            noise = CANCELLED * clusters.nearness(self._piece.precision)
            largest = mat.largest_magnitudes(mat.as_row(sizes))
            cancels = ~(el.cast(mat.magnitudes(numerators), FLOAT) > noise * largest)
            masks += [self._are_near(over, 0), self._are_near(over, 1) & cancels]
        return _any_of(masks)

    def _is_blind(self) -> Value:
        """Emit whether the decomposition's cotangents are all zero, as they are under `jvp`."""
        return ~_any_of([el.not_equal(slope, 0) for slope in self._slopes if slope is not None])

    def _are_near(self, over: str, least_scale: int) -> Value:
        scale = el.maximum(mat.largest_magnitudes(mat.as_row(self._values)), least_scale)
        gaps = mat.magnitudes(denominators(over, self._values))
        are_near = gaps <= clusters.nearness(self._piece.precision, 1 + self._is_nested) * scale
        return are_near & ~mat.diagonal_mask(gaps) if over == "gaps" else are_near

    def _quotient(self, fraction: Fraction, takes_limit: Value, limit: Value) -> Value:
        over, numerators = fraction
        is_void = takes_limit | mat.diagonal_mask(numerators) if over == "gaps" else takes_limit
        below = el.where(is_void, 1, denominators(over, self._values))
        return el.where(is_void, limit, numerators / el.cast(below, numerators.dtype))

    def _like_actual(self, slopes: Slopes) -> Slopes:
        """Make a list of cotangents None at just the factors that the objective does not use."""
        return [
            None if actual is None else mat.zeros_like(actual) if found is None else found
            for actual, found in zip(self._slopes, slopes, strict=True)
        ]

    def _limits(self) -> list[Value]:
        """Emit the limits of the gradient's 0 / 0 terms at equal eigenvalues (l'Hôpital's rule)."""
        values, place = self._values, self._spectrum.place
        speeds = el.cast(move.iota(length=values.shape[-1]) + 1, values.dtype)
        rates = self._piece.rates(self._factors, self._piece.cotangents, place, speeds)
        limits = []
        for over, numerators in self._spectrum.fractions(self._factors, self._like_actual(rates)):
            below = el.cast(
                denominators(over, move.expanded(speeds, values.shape)), numerators.dtype
            )
            is_void = el.equal(below, 0)  # on the diagonal
            limits.append(el.where(is_void, 0, numerators / el.where(is_void, 1, below)))
        # A limit that is not zero holds only at this point, so its derivatives are refused.
        return list(map(stop_gradient, limits)) if self._is_nested else limits

    def _reading(self, factors: Sequence[Value], slopes: Slopes) -> list[list[Value]]:
        """Emit what `clusters.py` judges: the cotangents' sizes, and the gradient's numerators."""
        values, slopes = self._values, self._like_actual(slopes)
        sizes = move.filled(0, FLOAT, values.shape)
        for each in self._spectrum.columns(slopes, values.shape[-1]):
            sizes += move.reshaped(mat.column_lengths(each), values.shape)
        of_values = slopes[self._spectrum.place]
        if (
            self._node.primitive is dec.eig
            and factors is not self._factors
            and of_values is not None
            and (self._fractions or self._is_nested)
        ):
            # In V f(w) inv(V), all of the vectors' cotangent cancels, so it shows no scale.
            sizes += mat.magnitudes(of_values * factors[0])
        numerators = [each.numerators for each in self._spectrum.fractions(factors, slopes)]
        return [
            [mat.zeros_like(values) if of_values is None else of_values, sizes, each]
            for each in numerators or [mat.zeros_like(denominators("gaps", values))]
        ]

    def _may_part(self, must_stay: Value) -> Value:
        """Emit whether a change of the inputs can separate the equal eigenvalues in `must_stay`."""
        origin, node = self._piece.origin, self._node
        if not origin.nodes:
            return anywhere(must_stay)

        def test() -> list[Value]:
            is_general = node.primitive is dec.eig
            dtype = self._values.dtype if is_general else node.inputs[0].dtype
            inner = clusters.parting(must_stay, dtype=dtype, is_hermitian=not is_general)
            cotangent = self._spectrum.gradient(node, [None] * 3, [inner, mat.zeros_like(inner)])
            return [origin.feels(cotangent, self._piece.precision)]

        return only_if(anywhere(must_stay), test)[0]

    def _judge(self) -> list[Value]:
        """Emit tests of whether the gradient depends on the basis chosen for a repeated eigenvalue.

        Return a zero that raises if it does, a flag that forbids a second derivative, and for each
        division by eigenvalue gaps a mask of where l'Hôpital's limit replaces the quotient.
        """
        piece, spectrum, values = self._piece, self._spectrum, self._values
        cotangents = {
            value: clusters.arbitrary(mat.zeros_like(value), seed=seed)
            for seed, value in enumerate(piece.cotangents)
        }
        turn, swap, moved = results(clusters.probes, values, precision=piece.precision)
        first, second = (spectrum.turned(self._factors, mixing) for mixing in (swap, turn))
        third = [moved if x is values else x for x in second]
        # A parameter that is zero, as in exp(t * w), hides a coupling from first derivatives alone.
        others = enumerate(piece.parameters() if self._is_nested else (), len(cotangents))
        nudged = {value: clusters.nudged(value, seed=seed) for seed, value in others}
        swapped, turned, shifted = (
            self._reading(point, piece.pull(point, cotangents, stand_ins))
            for point, stand_ins in ((first, {}), (second, {}), (third, nudged))
        )
        actual = self._reading(self._factors, self._slopes)
        vectors = spectrum.columns(self._factors, values.shape[-1]) or [mat.as_row(values)]
        is_refused = is_final = current().literal(False, BOOL)
        masks = []
        for over, *readings in zip(self._overs, actual, turned, shifted, strict=True):
            mask, must_stay, now, later = results(
                clusters.judgement,
                *(values, denominators(over, values), vectors[0], swapped[0][0]),
                *(part for reading in readings for part in reading),
                over=over,
                precision=piece.precision,
                is_whole=piece.is_whole,
                is_nested=self._is_nested,
            )
            masks.append(mask)
            is_refused, is_final = is_refused | now, is_final | later
            if over == "gaps":
                may_part = self._may_part(must_stay)
                is_refused |= may_part & ~self._is_blind()
                is_final |= may_part
        if self._node.primitive is dec.eig:
            is_used = mat.as_row(el.not_equal(shifted[0][0], 0)) | bool(self._fractions)
            _, are_lacking = results(completed_basis, *self._node.inputs, *self._factors)
            is_lacking = anywhere(mat.as_row(are_lacking) & is_used)
            is_refused, is_final = is_refused | is_lacking, is_final | is_lacking
        zero = no_derivative(
            is_refused, of=self._of, dtype=self._node.inputs[0].dtype, advice=_ADVICE
        )
        return [zero, is_final, *masks]
