"""Lowers reductions, scans and matrix products."""

import functools
from collections.abc import Sequence

import numpy as np

from pijit.executor.nests.ir import (
    Expression,
    Index,
    Literal,
    Loop,
    Matrix,
    Product,
    Statement,
    Store,
    apply,
    estimate,
    loop_variable,
    may_be_minus_zero,
    neutral,
)
from pijit.executor.nests.lowering import (
    Formula,
    Indices,
    Lowering,
    all_indices,
    allocate,
    is_cheap_to_remake,
    is_short,
    natural_order,
    of_indices,
    place,
)
from pijit.executor.nests.multiply_adds import fusable_product
from pijit.executor.nests.rules.table import (
    boxed,
    combined,
    converted,
    in_memory,
    lowers,
    strides_of,
)
from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.sizes import Shape, is_nonnegative, product
from pijit.ir.types import BOOL, FLOAT
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.filters import correlation

SMALLEST_BLAS_PRODUCT = 1000  # multiplications
MOST_UNROLLED_TAPS = 25
MOST_UNROLLED_ROWS, SHORTEST_LONG_ROW = 8, 4096


def _started(lowering: Lowering, start: Literal, shape: Shape, order: Sequence[int]) -> Formula:
    return lowering.store(Formula(shape, lambda _: start), order)


def _reduced(
    lowering: Lowering,
    source: Formula,
    axes: Sequence[int],
    combine: Primitive,
    is_careful: bool = False,
) -> Formula:
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(source.shape))
    lengths = tuple(dim if axis in axes else 1 for axis, dim in enumerate(source.shape))
    ones, term = (1,) * len(shape), source.sample()
    if is_short(product(lengths)) or _are_few_long_rows(source, axes):
        terms = [boxed(source, starts, ones, shape) for starts in all_indices(lengths)]
        if combine is el.add and may_be_minus_zero(term):
            terms.insert(0, Formula(shape, lambda _: Literal(0, term.dtype)))  # as NumPy starts
        fold = functools.partial(functools.reduce, functools.partial(apply, combine))
        return combined(shape, terms, len(terms) - 1, lambda *elements: fold(elements))
    total = _started(lowering, neutral(combine, term.dtype), shape, natural_order(source))
    spread = total.broadcast(source.shape)
    lowering.nest(
        source.shape,
        lambda at: [Store(place(spread, at), source.at(at), combine, None, is_careful)],
    )
    return total


def _are_few_long_rows(source: Formula, axes: Sequence[int]) -> bool:
    """Return whether a reduction should read its rows side by side, and store its result once."""
    count = product(source.shape[axis] for axis in axes)
    looped = [axis for axis in natural_order(source) if source.shape[axis] != 1]
    if not (isinstance(count, int) and 0 < count <= MOST_UNROLLED_ROWS and looped):
        return False
    return looped[0] in axes and estimate(product(source.shape)) >= count * SHORTEST_LONG_ROW


@lowers(reduce.reduce_sum, reduce.reduce_prod, reduce.reduce_max, reduce.reduce_min)
def _reduction(lowering: Lowering, node: Node) -> Formula:
    (x,), axes, combine = node.inputs, node.attributes["axes"], reduce.COMBINERS[node.primitive]
    source = lowering.formula(x)
    if combine in (el.maximum, el.minimum) and lowering.uses[x] > 1:
        source = lowering.stored(x)  # backward looks for the very number, so it is computed once
    wide = np.promote_types(x.dtype, FLOAT) if x.type.is_inexact else x.dtype
    if combine is el.add and wide != x.dtype and not is_short(product(x.shape[a] for a in axes)):
        return converted(_reduced(lowering, converted(source, wide), axes, combine), x.dtype)
    return _reduced(lowering, source, axes, combine, is_careful=combine is el.add)


@lowers(reduce.argmax, reduce.argmin)
def _arg_extreme(lowering: Lowering, node: Node) -> Formula:
    """Lower `argmax` or `argmin`, as the first position that holds the extreme or a NaN."""
    source, axis = lowering.stored(node.inputs[0]), node.attributes["axis"]
    combine = el.maximum if node.primitive is reduce.argmax else el.minimum
    best = lowering.store(_reduced(lowering, source, [axis], combine)).broadcast(source.shape)

    def candidate(x: Expression, extreme: Expression, index: Expression) -> Expression:
        tests = apply(el.equal, x, extreme, dtype=BOOL), apply(el.isnan, x, dtype=BOOL)
        return apply(el.where, apply(el.bitwise_or, *tests), index, Index(source.shape[axis]))

    operands = [source, best, of_indices(source.shape, lambda at: at[axis])]
    return _reduced(lowering, combined(source.shape, operands, 4, candidate), [axis], el.minimum)


@lowers(reduce.cumsum, reduce.cumprod, reduce.cummax, reduce.cummin, reduce.recurrence)
def _scan(lowering: Lowering, node: Node) -> Formula:
    shape, dtype, axis = node.output.shape, node.output.dtype, node.attributes["axis"]
    *gains, source = map(lowering.formula, node.inputs)
    combine, order = reduce.COMBINERS.get(node.primitive, el.add), natural_order(source)
    carry = _started(lowering, neutral(combine, dtype, -0.0), move.replaced(shape, axis, 1), order)
    carry, result = carry.broadcast(shape), allocate(dtype, shape, order)

    def step(at: Indices) -> list[Store]:
        before = apply(el.mul_zero, gains[0].at(at), carry.at(at)) if gains else carry.at(at)
        after = apply(combine, before, source.at(at))
        return [Store(place(carry, at), after), Store(place(result, at), carry.at(at))]

    lowering.nest(shape, step)
    return result


@lowers(reduce.matmul)
def _matmul(lowering: Lowering, node: Node) -> Formula:
    left, right = node.inputs
    *batch, rows, columns = shape = node.output.shape
    depth = left.shape[-1]
    is_worth_blas = estimate(rows * columns * depth) >= SMALLEST_BLAS_PRODUCT
    is_worth_blas &= rows != 1 and columns != 1 and not is_short(depth)
    if left.type.is_float and is_worth_blas:
        return _blas_product(lowering, node)
    whole, end = (*batch, rows, depth, columns), len(shape)
    a = lowering.spread(left, (*batch, rows, depth)) if columns == 1 else lowering.stored(left)
    b = lowering.spread(right, (*batch, depth, columns)) if rows == 1 else lowering.stored(right)
    a = a.broadcast((*batch, rows, depth)).viewed(whole, lambda at: at[:-1])
    b = b.broadcast((*batch, depth, columns)).viewed(whole, lambda at: [*at[:-3], *at[-2:]])
    terms = combined(whole, [a, b], 1, functools.partial(apply, fusable_product))
    total = _reduced(lowering, terms, [end - 1], el.add)
    return total.viewed(shape, lambda at: [*at[:-1], 0, at[-1]])


@lowers(correlation)
def _correlation(lowering: Lowering, node: Node) -> Formula:
    """Lower a correlation so that the longer of a tap's index and the result's runs innermost."""
    x, kernel = map(lowering.stored, node.inputs)
    shape, rank = node.output.shape, node.output.ndim
    if product(kernel.shape) in range(1, MOST_UNROLLED_TAPS + 1):
        return _unrolled_correlation(x, kernel, shape)
    lengths = *shape, *kernel.shape
    pairs = [sorted((k, rank + k), key=lambda at: estimate(lengths[at])) for k in range(rank)]
    order = [*(pair[1] for pair in pairs[:-1]), *(pair[0] for pair in pairs), pairs[-1][1]]
    whole = tuple(lengths[each] for each in order)
    places, taps = ([order.index(start + k) for k in range(rank)] for start in (0, rank))
    x = x.viewed(whole, lambda at: [at[i] + at[k] for i, k in zip(places, taps, strict=True)])
    kernel = kernel.viewed(whole, lambda at: [at[k] for k in taps])
    terms = combined(whole, [x, kernel], 1, functools.partial(apply, fusable_product))
    return _reduced(lowering, terms, taps, el.add).viewed(
        shape, lambda at: [at[each] if each < rank else 0 for each in order]
    )


def _unrolled_correlation(x: Formula, kernel: Formula, shape: Shape) -> Formula:
    ones = (1,) * len(shape)
    factors = [
        (boxed(x, tap, ones, shape), boxed(kernel, tap, (0,) * len(shape), shape))
        for tap in all_indices(kernel.shape)
    ]
    terms = [combined(shape, each, 1, functools.partial(apply, el.multiply)) for each in factors]
    fold = functools.partial(functools.reduce, functools.partial(apply, el.add))
    return combined(shape, terms, len(terms) - 1, lambda *elements: fold(elements))


def _blas_product(lowering: Lowering, node: Node) -> Formula:
    batch = node.output.shape[:-2]
    result = allocate(node.output.dtype, node.output.shape)
    looped = [axis for axis, dim in enumerate(batch) if dim != 1]
    at = [loop_variable(looped.index(a)).size if a in looped else 0 for a in range(len(batch))]

    def matrix(formula: Formula) -> Matrix:
        first = place(formula.broadcast((*batch, *formula.shape[-2:])), [*at, 0, 0])
        (rows, columns), (down, across) = formula.shape[-2:], strides_of(formula)[-2:]
        return Matrix(first, rows, columns, down, across)

    left, right = (_blas_operand(lowering, value) for value in node.inputs)
    nest: Statement = Product(matrix(result), matrix(left), matrix(right), lowering.position)
    for depth, axis in reversed(list(enumerate(looped))):
        nest = Loop(loop_variable(depth), batch[axis], [nest])
    lowering.body.append(nest)
    return result


def _blas_operand(lowering: Lowering, value: Value) -> Formula:
    """Return a matrix stored by rows or by columns as BLAS needs, copying it if it is not."""
    formula = lowering.formula(value)
    # A copy for each use can live in the cache, where one that all share would not.
    formula = lowering.store(formula) if is_cheap_to_remake(formula) else in_memory(lowering, value)
    (rows, columns), (down, across) = value.shape[-2:], strides_of(formula)[-2:]
    by_rows = across == 1 and is_nonnegative(down - columns)
    by_columns = down == 1 and is_nonnegative(across - rows)
    return formula if by_rows or by_columns else lowering.store(formula, range(value.ndim))
