"""These primitives decide, from the numbers, the derivative at nearly equal eigenvalues.

The vectors of a repeated value are one basis among many. The code that uses them is pulled back
with arbitrary cotangents at a few *probes*, which show whether it depends on the choice:

- *turned*: the vectors of each cluster are mixed;
- *swapped*: those mixed vectors change places;
- *shifted*: the values move a little, and move apart by far less.

These primitives run only when some values are near each other, so NumPy computes them.
"""

import functools
from typing import NamedTuple

import numpy as np

from pijit.ir.types import BOOL, FLOAT, Array, DType, Kind, Type
from pijit.ops.primitives.library import library, like_first

ROUNDING = 64 * np.finfo(FLOAT).eps  # LAPACK's error in a value, relative to the largest
SHIFT, SPLIT = 1e-3, 1e-6  # how far the shifted probe moves the values, and parts them


def nearness(precision: DType, order: int = 1) -> float:
    """Return the relative gap of eigenvalues below which a derivative of this order is noise."""
    return float(np.finfo(precision).eps ** (1 / (order + 1)))


def _arbitrary(like: Array, seed: int) -> Array:
    real, imag = np.random.default_rng(seed).normal(size=(2, *like.shape))
    return np.array(real + 1j * imag if like.dtype.kind == "c" else real, like.dtype)


def _nudged(x: Array, seed: int) -> Array:
    return np.array(x + SHIFT * _arbitrary(x, seed) * np.where(x == 0, 1, x), x.dtype)


arbitrary = library("arbitrary", like_first, _arbitrary)
nudged = library("nudged", like_first, _nudged)


def _largest(x: Array) -> Array:
    """Return the largest magnitude along the last axis, shaped to broadcast over matrices."""
    return np.asarray(abs(x).max(-1, initial=0))[..., None, None]


def _of_pairs(x: Array) -> Array:
    """Return a matrix whose element (i, j) is the larger of |x[i]| and |x[j]|."""
    return np.asarray(np.maximum(abs(x)[..., :, None], abs(x)[..., None, :]))


def _apart(x: Array) -> Array:
    return np.asarray(abs(x[..., :, None] - x[..., None, :]))


def _clusters(values: Array, precision: DType) -> Array:
    """Return a mask of the pairs of eigenvalues that a chain of nearly equal ones joins."""
    reach = np.maximum(nearness(precision) * _of_pairs(values), ROUNDING * _largest(values))
    are_alike, count = _apart(values) <= reach, values.shape[-1]
    labels = np.broadcast_to(np.arange(count), values.shape)
    while True:
        least = np.minimum(labels, np.where(are_alike, labels[..., None, :], count).min(-1))
        if np.array_equal(least, labels):
            return np.asarray(_apart(labels) == 0)
        labels = np.take_along_axis(least, least, -1)


def _successors(are_tied: Array) -> Array:
    """Return for each eigenvalue the index of the next one in its cluster, wrapping around."""
    later = np.triu(are_tied, 1)
    return np.asarray(np.where(later.any(-1), later.argmax(-1), are_tied.argmax(-1)))


def _probes(values: Array, precision: DType) -> tuple[Array, Array, Array]:
    are_tied, count = _clusters(values, precision), values.shape[-1]
    normal = np.random.default_rng(0).uniform(1, 2, count)
    mirrors = are_tied * np.outer(normal, normal) / (are_tied @ normal**2)[..., None]
    turn = 2 * mirrors - np.eye(count)
    swap = np.take_along_axis(turn, _successors(are_tied)[..., None, :], -1)
    moves = (SHIFT + SPLIT * np.arange(count) / count) * np.maximum(_largest(values)[..., 0], 1)
    return turn, swap, values + moves


def _probes_type(values: Type, precision: DType) -> tuple[Type, ...]:
    mixing = Type(FLOAT, (*values.shape, values.shape[-1]))
    return mixing, mixing, Type(values.dtype, values.shape)


# This gives the matrices that turn and that swap the vectors, and then the shifted values.
probes = library("probes", _probes_type, _probes)


class _Reading(NamedTuple):
    """A reading holds the cotangents of a decomposition, for its real vectors or mixed ones."""

    slopes: Array  # the cotangent of the values
    sizes: Array  # the size of the cotangent of each value's vectors
    numerators: Array


class _Evidence:
    """An `_Evidence` compares gradients for several choices of eigenvectors, pair by pair."""

    def __init__(
        self,
        values: Array,
        denominators: Array,
        readings: list[_Reading],
        over: str,
        precision: DType,
    ) -> None:
        self.actual, self.turned, self.shifted = readings
        self.values, self.over, self.precision = values, over, precision
        self.tiny, self.scale = nearness(precision), _largest(values)
        self.gaps = np.broadcast_to(abs(denominators), self.actual.numerators.shape)
        self.is_lost = self.gaps <= ROUNDING * self.scale
        self.is_tied = _clusters(values, precision) if over == "gaps" else self.is_lost
        self.is_blind = not (self.actual.slopes.any() or self.actual.sizes.any())  # as in jvp
        self.is_idle = (self.either(self.actual.sizes) == 0) & ~self.differ(self.actual.slopes)

    def is_near(self, order: int) -> Array:
        is_near: Array = self.gaps <= nearness(self.precision, order) * np.maximum(self.scale, 1)
        return is_near & ~np.eye(is_near.shape[-1], dtype=bool) if self.over == "gaps" else is_near

    def either(self, x: Array) -> Array:
        """Return for each pair (i, j) of eigenvalues the larger of `|x[i]|` and `|x[j]|`."""
        return abs(x)[..., None, :] if self.over == "values" else _of_pairs(x)

    def differ(self, slopes: Array) -> Array:
        """Mask the pairs of eigenvalues whose cotangents differ by more than rounding."""
        change = _apart(slopes) if self.over == "gaps" else self.either(slopes)
        return change > self.tiny * _largest(slopes)

    def noise(self, reading: _Reading, order: int = 1) -> Array:
        sizes = self.either(reading.sizes) + self.tiny * _largest(reading.sizes)
        return np.asarray(10 * nearness(self.precision, order) * sizes)

    def is_flat(self, reading: _Reading) -> Array:
        return np.asarray(abs(reading.numerators) <= self.noise(reading))

    def cancels(self, reading: _Reading, order: int = 1) -> Array:
        """Mask the pairs of eigenvalues for which the gradient's numerator is lost in rounding."""
        change = np.maximum(abs(reading.numerators), self.gaps * self.either(reading.slopes))
        return np.asarray(change <= self.noise(reading, order))

    @functools.cached_property
    def is_open(self) -> Array:
        """Mask the pairs of eigenvalues whose gradient term would be infinite if they met."""
        turned, shifted = self.turned, self.shifted
        explained = (self.gaps + ROUNDING * self.scale) * _largest(turned.slopes)
        is_open: Array = ~(abs(turned.numerators) <= 10 * self.noise(turned) + 100 * explained)
        if self.over == "gaps":  # a factor such as log(w) may be zero just here
            is_plain = abs(shifted.numerators) > 20 * SHIFT * self.either(shifted.sizes)
            is_open |= is_plain & self.is_tied & (self.gaps <= SPLIT * self.scale)
        return is_open

    @functools.cached_property
    def is_coupled(self) -> Array:
        """Mask the pairs of eigenvalues whose gradient term has a nonzero limit as they meet."""
        noise = 1e4 * self.tiny**2 * _largest(self.shifted.sizes)
        is_weighted = self.differ(self.turned.slopes) & (self.either(self.turned.sizes) > 0)
        return np.asarray(~(abs(self.shifted.numerators) <= noise) | is_weighted)

    def are_singled_out(self, swapped: Array) -> Array:
        """Mask the equal eigenvalues that are told apart, as by `w[-1]` or by `maximum(w, 0)`."""
        if self.over != "gaps":
            return np.zeros(self.gaps.shape, bool)
        slopes, is_tied = self.turned.slopes, self.is_tied
        change = abs(swapped - np.take_along_axis(slopes, _successors(is_tied), -1))
        noise = 100 * self.tiny * abs(slopes) + 10 * SHIFT * abs(self.shifted.slopes - slopes)
        allowed = np.where(is_tied, noise[..., None, :], 0).max(-1)
        is_changed = change > allowed + self.tiny * _largest(slopes)[..., 0]
        return is_tied & self.is_near(1) & (_of_pairs(is_changed.astype(int)) > 0)


def _judge(
    values: Array,
    denominators: Array,
    vectors: Array,
    swapped: Array,
    *parts: Array,
    over: str,
    precision: DType,
    is_whole: bool,
    is_nested: bool,
) -> tuple[Array, Array, np.bool_, np.bool_]:
    readings = [_Reading(*parts[start : start + 3]) for start in (0, 3, 6)]
    seen = _Evidence(values, denominators, readings, over, precision)
    actual, turned, gaps, is_tied = seen.actual, seen.turned, seen.gaps, seen.is_tied
    is_open, is_closed = seen.is_near(1) & seen.is_open, seen.is_near(1) & ~seen.is_open
    is_singled_out = seen.are_singled_out(swapped)

    at_a_kink = is_singled_out & (gaps > 0) & ~seen.is_flat(turned)
    takes_limit = is_closed & (is_tied | seen.cancels(turned)) & ~at_a_kink
    is_split = is_singled_out & (gaps == 0)
    is_refused = is_split & takes_limit & seen.is_coupled
    is_parted = is_split & (seen.differ(actual.slopes) | seen.is_blind)

    # Only the actual cotangents reflect code that was not probed. Vectors along the axes can
    # make those zero by chance, as for one element of a logarithm at the identity.
    is_loose, may_be_aligned = seen.differ(turned.slopes), gaps == 0
    if over == "gaps":
        is_loose = np.where(is_tied, is_singled_out, is_loose)
        may_be_aligned &= abs(vectors).mT @ abs(vectors) == 0
    is_unused = seen.is_idle & ~may_be_aligned & (not seen.is_blind)
    is_close = is_tied | (gaps <= seen.tiny * seen.scale)
    is_doubtful = is_open & (is_tied | (seen.cancels(actual) & (is_close | (not seen.is_blind))))
    is_dropped = is_doubtful & is_close & seen.is_flat(actual)
    is_refused |= is_open & seen.is_lost & (bool(is_whole) | ~is_dropped)
    is_refused |= is_doubtful & is_loose & ~is_unused

    is_final = is_refused | (is_doubtful & seen.is_blind)
    if is_nested:
        is_final |= (takes_limit & seen.is_coupled) | (is_dropped & ~seen.is_idle)
        is_zero, is_inexact = _for_second_order(seen, is_loose)
        takes_limit, is_final = takes_limit | is_zero, is_final | is_inexact
    must_stay = is_parted
    if over == "gaps":  # with the rest of their clusters
        must_stay = is_tied & (is_tied & is_parted.any(-1)[..., None, :]).any(-1)[..., None]
    return takes_limit | is_dropped, must_stay, is_refused.any(), is_final.any()


def _for_second_order(seen: _Evidence, is_loose: Array) -> tuple[Array, Array]:
    """Mask the eigenvalue pairs whose gradient term is always zero, and those where it is noisy.

    A second derivative divides by the square of the gap between two eigenvalues, so it is spoiled
    by wider gaps than the gradient is.
    """
    actual, turned, reach = seen.actual, seen.turned, nearness(seen.precision, 2)
    is_near, is_alike = seen.is_near(2), seen.gaps <= reach * seen.either(seen.values)
    is_zero = is_near & ~seen.is_open & seen.is_flat(turned) & ~seen.is_coupled
    is_coarse = ~seen.is_open & seen.is_coupled & (is_alike | seen.cancels(turned, 2))
    is_relative = seen.gaps <= reach * seen.scale
    is_seen = (is_alike & is_loose) | (
        seen.cancels(actual, 2) & (is_relative | (not seen.is_blind))
    )
    is_coarse |= seen.is_open & is_seen & ~(seen.is_idle & (not seen.is_blind))
    if seen.over == "gaps":  # the curvature of code that is out of sight may couple the values
        sizes = seen.either(actual.slopes)
        is_level = seen.is_tied | (_apart(actual.slopes) < 10 * seen.tiny * sizes)
        is_unused = (sizes == 0) & (seen.gaps > 0) & (not seen.is_blind)
        is_coarse |= seen.is_near(1) & is_loose & is_level & ~is_unused
    return is_zero, is_near & is_coarse


def _judgement_type(*operands: Type, **_: object) -> tuple[Type, ...]:
    flag = Type(BOOL, (), Kind.SCALAR)
    mask = Type(BOOL, operands[-1].shape)
    return mask, mask, flag, flag


# The results are a mask of where a limit replaces the quotient, a mask of eigenvalues that must
# stay equal, whether the gradient raises, and whether its derivatives do. The operands are those of
# `_judge`. `is_whole` says that no later code can cancel a dependence on the basis.
judgement = library("judgement", _judgement_type, _judge)


def _parting(are_tied: Array, dtype: DType, is_hermitian: bool) -> Array:
    blocks = are_tied * _arbitrary(np.empty(are_tied.shape, dtype), seed=1)
    blocks = blocks + blocks.conj().mT if is_hermitian else blocks
    totals = (are_tied * blocks.diagonal(0, -2, -1)[..., None, :]).sum(-1)
    means = totals / np.maximum(are_tied.sum(-1), 1)
    return np.array(blocks - means[..., None] * np.eye(are_tied.shape[-1]), dtype)


# This gives a random matrix that separates equal eigenvalues: a block of trace 0 for each cluster.
parting = library("parting", lambda mask, dtype, is_hermitian: Type(dtype, mask.shape), _parting)
