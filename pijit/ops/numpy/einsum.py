"""Einstein summation, as sums and matrix products of two operands at a time."""

import collections
import itertools
import math
import operator
import string
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, product
from pijit.ir.types import DType, Kind
from pijit.ops.numpy.arguments import DTypeArg
from pijit.ops.numpy.broadcasting import aligned, common_shape, conformed
from pijit.ops.numpy.operands import as_array, common_dtype, with_kind
from pijit.ops.numpy.options import as_dtype, one_or_many
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.runtime import defer_unless, static_int

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # as the interleaved form numbers them
GUESSED_LENGTH = 100  # assumed for an axis whose length depends on the data

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Labels = Sequence[int]  # the axes under an ellipsis count back from -1


class Term(NamedTuple):
    value: Value
    labels: Labels

    @property
    def dims(self) -> dict[int, Dim]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Labels) -> Value:
        """Transpose and reshape an `einsum` operand to have one axis for each group of labels."""
        order = [self.labels.index(x) for group in groups for x in group if x in self.labels]
        shape = tuple(product(self.dims.get(label, 1) for label in group) for group in groups)
        return move.reshaped(move.transposed(self.value, order), shape)

    def spread_over(self, labels: Labels) -> Value:
        return self.grouped(*([label] for label in labels))


def likely_size(dims: Iterable[Dim]) -> int:
    """Estimate the product of some lengths, only in order to choose the cheapest order of work."""
    hints = map(current().hint, dims)
    return math.prod(GUESSED_LENGTH if hint is None else hint for hint in hints)


def _diagonals(term: Term) -> Term:
    """Take the diagonal for each repeated label of an `einsum` operand, as "ii" asks for."""
    x, labels = term.value, list(term.labels)
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            side, order = x.shape[first], [axis for axis in range(x.ndim) if axis != second]
            x = conformed(x, move.replaced(x.shape, second, side))
            flat_shape = move.replaced(move.replaced(x.shape, second), first, side * side)
            order.insert(first + 1, second)
            flat = move.reshaped(move.transposed(x, order), flat_shape)
            del labels[second]
            return _diagonals(Term(move.along(flat, first, 0, side, side + 1), labels))
    return term


def _broadcast(terms: list[Term]) -> list[Term]:
    """Give each `einsum` label one length in all operands, and drop axes that only broadcast."""
    dims = {
        label: common_shape(*((term.dims[label],) for term in terms if label in term.labels))[0]
        for label in dict.fromkeys(label for term in terms for label in term.labels)
    }
    found = []
    for value, labels in terms:
        x = aligned(value, tuple(dims[label] for label in labels))
        kept = [label for label, dim in zip(labels, x.shape, strict=True) if dim == dims[label]]
        found.append(Term(move.reshaped(x, tuple(dims[label] for label in kept)), kept))
    return found


def _summed(term: Term, needed: Collection[int]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    kept = [label for label in term.labels if label in needed]
    total = reduce.reduce_sum(term.value, axes=axes)
    return Term(move.reshaped(total, tuple(term.dims[label] for label in kept)), kept)


def _product(a: Term, b: Term, needed: Collection[int]) -> Term:
    dims = a.dims | b.dims
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))
    if not inner or (batch and not rows and not columns):
        labels = list(dims)
        return _summed(Term(a.spread_over(labels) * b.spread_over(labels), labels), needed)
    leading, labels = [[label] for label in batch], [*batch, *rows, *columns]
    stack = reduce.matmul(a.grouped(*leading, rows, inner), b.grouped(*leading, inner, columns))
    return Term(move.reshaped(stack, tuple(dims[label] for label in labels)), labels)


def _needed_after(terms: list[Term], used: Collection[int], output: Labels) -> set[int]:
    return set(output).union(*(term.labels for n, term in enumerate(terms) if n not in used))


def _best_pair(terms: list[Term], output: Labels) -> tuple[int, int]:
    """Pick the two `einsum` operands whose product most shrinks the data; outer products last."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b, needed = terms[pair[0]], terms[pair[1]], _needed_after(terms, pair, output)
        made = likely_size(dim for label, dim in (a.dims | b.dims).items() if label in needed)
        spent = likely_size(a.value.shape) + likely_size(b.value.shape)
        return set(a.labels).isdisjoint(b.labels), made - spent

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _is_elementwise(result: Value) -> bool:
    producer = current().producers.get(result)
    return producer is not None and producer.primitive is el.multiply


def contracted(terms: Iterable[Term], output: Labels, dtype: DType | None = None) -> Value:
    """Emit an `einsum`: multiply the terms, and sum over the labels that `output` lacks."""
    left = list(terms)
    dtype = common_dtype(*(term.value for term in left)) if dtype is None else dtype
    left = _broadcast([_diagonals(Term(el.cast(x, dtype), labels)) for x, labels in left])
    given, left = left, [_summed(x, _needed_after(left, [n], output)) for n, x in enumerate(left)]
    is_factored = len(left) > 2 or (len(left) == 2 and any(map(operator.is_not, left, given)))
    while len(left) > 1:
        first, second = pair = _best_pair(left, output)
        left[first] = _product(left[first], left[second], _needed_after(left, pair, output))
        del left[second]
    ((result, labels),) = left
    # A product taken out of a sum, or BLAS's scaling by a complex 1, changes where NaN arises.
    if result.type.is_complex and len(given) > 1:
        defer_unless(call_ufunc(np.isfinite, result), "a complex contraction is not finite")
    elif result.type.is_float and is_factored:
        defer_unless(~el.isinf(result), "a contraction in several steps is infinite")
    if result.type.is_float and len(given) > 1 and _is_elementwise(result):
        result += 0  # NumPy adds even a single product to a zero, so none is -0.0
    if not output:
        return with_kind(result, Kind.SCALAR)
    return move.transpose(result, axes=tuple(map(labels.index, output)))


def _spelled(numbers: object) -> str:
    labels = [each if each is ... else static_int(each) for each in one_or_many(numbers)]
    if any(each is not ... and not 0 <= each < len(LETTERS) for each in labels):
        raise WouldRaise("a subscript is out of range")
    return "".join("..." if each is ... else LETTERS[each] for each in labels)


def _as_text(arguments: tuple[object, ...]) -> tuple[str, tuple[object, ...]]:
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    inputs = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{_spelled(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


def _labels(subscripts: str, hidden: int) -> list[int]:
    """Turn subscripts like "i...j" into numbers, with negative ones for the `hidden` axes."""
    before, dots, after = (part.replace(" ", "") for part in subscripts.partition("..."))
    if not set(before + after) <= set(LETTERS):
        raise WouldRaise(f"invalid subscripts {subscripts!r}")
    middle = range(-hidden, 0) if dots else ()
    return [*map(LETTERS.index, before), *middle, *map(LETTERS.index, after)]


def _parsed(text: str, operands: list[Value]) -> tuple[list[Term], list[int]]:
    inputs, arrow, result = text.partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise WouldRaise("the subscripts are for another number of operands")
    pairs = zip(operands, inputs.split(","), strict=True)
    terms = [Term(x, _labels(each, x.ndim - len(_labels(each, 0)))) for x, each in pairs]
    if any(len(labels) != x.ndim for x, labels in terms):
        raise WouldRaise("the subscripts are for another number of axes")
    counts = collections.Counter(label for term in terms for label in term.labels)
    hidden = {label for label in counts if label < 0}
    if not arrow:
        return terms, sorted(label for label in counts if label < 0 or counts[label] == 1)
    output = _labels(result, len(hidden))
    if len(set(output)) < len(output) or not hidden <= set(output) <= set(counts):
        raise WouldRaise("the output's subscripts do not fit the operands'")
    return terms, output


@implements(np.einsum, may_alias=True)
def einsum(
    first: object,
    /,
    *rest: object,
    optimize: object = False,
    dtype: DTypeArg = None,
    casting: Casting = "safe",
) -> Value:
    # The order of the products is chosen here, whatever `optimize` asks for.
    text, operands = _as_text((first, *rest))
    terms, output = _parsed(text, list(map(as_array, operands)))
    if len(terms) == 1 and dtype is not None and set(output) == set(terms[0].labels):
        raise Unsupported("call-form", "einsum() is given a dtype for what may be a view")
    target = common_dtype(*(x for x, _ in terms)) if dtype is None else as_dtype(dtype)
    if not all(np.can_cast(x.dtype, target, casting) for x, _ in terms):
        raise WouldRaise(f"an operand cannot be cast to {target}")
    return contracted(terms, output, target)
