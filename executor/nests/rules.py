"""How each primitive becomes formulas and loops."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from pijit.executor.layouts import Layout
from pijit.executor.nests.ir import (
    Apply,
    Bind,
    Buffer,
    Element,
    Expression,
    Index,
    Kernel,
    Literal,
    Loop,
    Matrix,
    Product,
    Statement,
    Store,
    addresses,
    apply,
    estimate,
    loop_variable,
    may_be_minus_zero,
    neutral,
    parts,
)
from pijit.executor.nests.lowering import (
    Formula,
    Indices,
    Lowering,
    all_indices,
    allocate,
    dense_strides,
    is_cheap_to_remake,
    is_short,
    natural_order,
    of_indices,
    place,
    reading,
    slope,
)
from pijit.executor.nests.multiply_adds import fusable_product
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.sizes import Dim, Shape, is_nonnegative, product
from pijit.ir.types import BOOL, FLOAT, INT, DType, Kind
from pijit.ops import buffers, overrides, runtime
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.ops import reductions as reduce

SMALLEST_BLAS_PRODUCT = 1000  # multiplications

Rule = Callable[[Lowering, Node], Formula | None]
RULES: dict[Primitive, Rule] = {}


def lower(graph: Graph, layouts: Sequence[Layout], can_swap: bool = False) -> Kernel:
    lowering = Lowering(graph, layouts, can_swap)
    lower_nodes(lowering, graph)
    lowering.kernel.outputs = [lowering.output(value) for value in graph.outputs]
    return lowering.kernel


def lower_nodes(lowering: Lowering, graph: Graph) -> None:
    for node in graph.nodes:
        lowering.position = node.position
        lowering.pass_uses(node.uses())
        rule = _elementwise if node.primitive.is_elementwise else RULES[node.primitive]
        if (formula := rule(lowering, node)) is not None:
            lowering.define(node.output, formula)


def lowers(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _combined(
    shape: Shape, operands: Sequence[Formula], cost: int, make: Callable[..., Expression]
) -> Formula:
    return Formula(
        shape,
        lambda indices: make(*(operand.at(indices) for operand in operands)),
        cost + sum(operand.cost for operand in operands),
        frozenset().union(*(operand.reads for operand in operands)),
    )


def converted(formula: Formula, dtype: DType) -> Formula:
    if formula.sample().dtype == dtype:
        return formula
    return _combined(formula.shape, [formula], 1, lambda x: apply(el.convert, x, dtype=dtype))


def _elementwise(lowering: Lowering, node: Node) -> Formula:
    primitive, result = node.primitive, node.output
    operands = [lowering.spread(value, result.shape) for value in node.inputs]
    if not primitive.cost:
        return operands[0]
    return _combined(
        result.shape,
        operands,
        primitive.cost,
        lambda *elements: Apply(primitive, elements, result.dtype, node.attributes),
    )


@lowers(move.broadcast)
def _broadcast(lowering: Lowering, node: Node) -> Formula:
    return lowering.spread(node.inputs[0], node.output.shape)


def _permuted(formula: Formula, axes: Sequence[int]) -> Formula:
    shape = tuple(formula.shape[axis] for axis in axes)
    return formula.viewed(shape, lambda at: [at[axes.index(a)] for a in range(len(axes))])


@lowers(move.transpose)
def _transpose(lowering: Lowering, node: Node) -> Formula:
    return _permuted(lowering.formula(node.inputs[0]), node.attributes["axes"])


def _boxed(formula: Formula, starts: Shape, steps: Shape, shape: Shape) -> Formula:
    boxes = list(zip(starts, steps, strict=True))
    return formula.viewed(
        shape, lambda at: [a + b * i for (a, b), i in zip(boxes, at, strict=True)]
    )


@lowers(move.window)
def _window(lowering: Lowering, node: Node) -> Formula:
    return _boxed(lowering.formula(node.inputs[0]), **node.attributes)


@lowers(buffers.strided)
def _strided(lowering: Lowering, node: Node) -> Formula:
    offset, strides = node.attributes["offset"], node.attributes["strides"]
    return lowering.formula(node.inputs[0]).viewed(
        node.output.shape, lambda at: [offset + sum(map(operator.mul, at, strides))]
    )


@lowers(move.reshape)
def _reshape(lowering: Lowering, node: Node) -> Formula:
    """Each run of old axes is merged into its last, which the new axes then split."""
    source, shape = lowering.formula(node.inputs[0]), node.output.shape
    if 0 in shape or 0 in source.shape:
        return Formula(shape, lambda _: Literal(0, node.output.dtype))
    groups = _matching_runs(source.shape, shape)
    offsets = addresses(parts(source.sample()))
    if any(
        slope(offset, outer) != slope(offset, inner) * source.shape[inner]
        for old, _ in groups
        for outer, inner in itertools.pairwise(old)
        for offset in offsets
    ):
        assert node.output.type.kind is not Kind.BUFFER, "a view of a buffer cannot be a copy"
        source = lowering.store(source, range(len(source.shape)))

    def old_indices(indices: Indices) -> Indices:
        result: list[Dim] = [0] * len(source.shape)
        for old, new in groups:
            strides = dense_strides(tuple(shape[axis] for axis in new))
            result[old[-1]] = sum(indices[a] * s for a, s in zip(new, strides, strict=True))
        return result

    return source.viewed(shape, old_indices)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Runs of axes, other than those of length 1, that hold the same elements in both shapes."""
    ends = {product(old[: a + 1]) for a in range(len(old))}
    ends &= {product(new[: a + 1]) for a in range(len(new))}
    ends -= {product(old), product(new)}

    def runs(shape: Shape) -> list[list[int]]:
        found: list[list[int]] = [[]]
        for axis, dim in enumerate(shape):
            if dim != 1:
                found[-1].append(axis)
                found += [[]] if product(shape[: axis + 1]) in ends else []
        return found

    return [pair for pair in zip(runs(old), runs(new), strict=True) if pair[0]]


@lowers(overrides.custom_vjp)
def _custom_vjp(lowering: Lowering, node: Node) -> None:
    for result, operand in zip(node.outputs, node.inputs, strict=False):
        lowering.define(result, lowering.formula(operand))


@lowers(move.iota)
def _iota(lowering: Lowering, node: Node) -> Formula:
    return of_indices(node.output.shape, lambda indices: indices[0])


@lowers(runtime.size)
def _size(lowering: Lowering, node: Node) -> Formula:
    return converted(of_indices((), lambda _: node.attributes["of"]), node.output.dtype)


@lowers(runtime.measure)
def _measure(lowering: Lowering, node: Node) -> Formula:
    symbol = node.binds()
    assert symbol
    lowering.body.append(Bind(symbol, lowering.formula(node.inputs[0]).sample()))
    return of_indices((), lambda _: symbol.size)


@lowers(move.concatenate)
def _concatenate(lowering: Lowering, node: Node) -> Formula:
    result, axis = allocate(node.output.dtype, node.output.shape), node.attributes["axis"]
    starts: Shape = (0,) * node.output.ndim
    for part in node.inputs:
        lowering.assign(
            _boxed(result, starts, (1,) * part.ndim, part.shape), lowering.formula(part)
        )
        starts = move.replaced(starts, axis, starts[axis] + part.shape[axis])
    return result


def _updatable(lowering: Lowering, node: Node) -> Formula:
    """The node's first operand in memory that the node may change."""
    total = node.inputs[0]
    lowering.updatable.add(node.output)
    if total in lowering.updatable and lowering.uses[total] == 1 and not lowering.is_used(total):
        return lowering.formula(total)
    return lowering.store(lowering.formula(total))


def _accumulate(lowering: Lowering, target: Formula, source: Formula) -> None:
    lowering.nest(source.shape, lambda at: [Store(place(target, at), source.at(at), el.add)])


@lowers(move.add_window)
def _add_window(lowering: Lowering, node: Node) -> Formula:
    total, update = _updatable(lowering, node), lowering.formula(node.inputs[1])
    _accumulate(lowering, _boxed(total, **node.attributes, shape=update.shape), update)
    return total


def _picked(lowering: Lowering, table: Formula, indices: Sequence[Value], shape: Shape) -> Formula:
    first, strides = place(table, [0] * len(table.shape)), _strides(table)
    count = len(indices)
    rank = len(shape) - (len(table.shape) - count)
    rows = [
        lowering.spread(index, shape[:rank]).viewed(shape, lambda at: at[:rank])
        for index in indices
    ]
    chosen = _combined(shape, rows, move.gather.cost, functools.partial(_weighted, strides))

    def at(where: Indices) -> Element:
        inner = sum(i * stride for i, stride in zip(where[rank:], strides[count:], strict=True))
        return Element(first.buffer, first.offset + inner, chosen.at(where))

    return Formula(shape, at, chosen.cost, chosen.reads | {first.buffer})


def _weighted(strides: Sequence[Dim], *indices: Expression) -> Expression:
    terms = [apply(el.multiply, i, Index(s)) for i, s in zip(indices, strides, strict=False)]
    return functools.reduce(functools.partial(apply, el.add), terms)


def in_memory(lowering: Lowering, value: Value) -> Formula:
    formula = lowering.stored(value)
    return formula if formula.strided() else lowering.store(formula)


@lowers(move.gather)
def _gather(lowering: Lowering, node: Node) -> Formula:
    return _picked(
        lowering, in_memory(lowering, node.inputs[0]), node.inputs[1:], node.output.shape
    )


@lowers(move.add_at)
def _add_at(lowering: Lowering, node: Node) -> Formula:
    total, update = _updatable(lowering, node), lowering.formula(node.inputs[1])
    _accumulate(lowering, _picked(lowering, total, node.inputs[2:], update.shape), update)
    return total


@lowers(buffers.allocate)
def _allocate(lowering: Lowering, node: Node) -> Formula:
    return lowering.store(lowering.formula(node.inputs[0]), range(node.output.ndim))


@lowers(buffers.read)
def _read(lowering: Lowering, node: Node) -> Formula:
    return lowering.formula(node.inputs[0])


@lowers(buffers.write, buffers.accumulate)
def _write(lowering: Lowering, node: Node) -> None:
    view, value, *indices = node.inputs
    if 0 in view.shape or 0 in value.shape:
        return
    target = lowering.formula(view)
    buffer = place(target, [0] * view.ndim).buffer
    for index in indices:
        lowering.detach(index, buffer)
    if indices:
        target = _picked(lowering, target, indices, value.shape)
    combine = el.add if node.primitive is buffers.accumulate else None
    if not (combine or indices) and _rewritten_elsewhere(lowering, view, value):
        return
    lowering.overwrite(target, value, combine, is_picked=bool(indices))


@lowers(buffers.write_where)
def _write_where(lowering: Lowering, node: Node) -> None:
    view, value, mask = node.inputs
    if 0 not in view.shape:
        lowering.overwrite_where(lowering.formula(view), value, mask)


def _rewritten_elsewhere(lowering: Lowering, view: Value, value: Value) -> bool:
    """A stencil that replaces most of a buffer fills a new one, which then takes its place.

    Only the border is copied, and not the whole result.
    """
    window = lowering.windows.get(view)
    base = window.inputs[0] if window else view
    starts = window.attributes["starts"] if window else (0,) * view.ndim
    if window and set(window.attributes["steps"]) != {1}:
        return False
    old = lowering.formula(base)
    is_most = 4 * estimate(view.type.size) >= 3 * estimate(base.type.size)
    if not (is_most and lowering.gains_by_swap(old, lowering.formula(view), value)):
        return False
    new, ones = allocate(base.dtype, base.shape), (1,) * base.ndim
    lowering.assign(_boxed(new, starts, ones, view.shape), lowering.formula(value))
    for axis, (start, length) in enumerate(zip(starts, view.shape, strict=True)):
        for first, end in ((0, start), (start + length, base.shape[axis])):
            corner = (*starts[:axis], first, *[0] * (base.ndim - axis - 1))
            shape = (*view.shape[:axis], end - first, *base.shape[axis + 1 :])
            if end != first:
                lowering.assign(*(_boxed(each, corner, ones, shape) for each in (new, old)))
    lowering.swap(old, new)
    return True


@lowers(move.nonzero)
def _nonzero(lowering: Lowering, node: Node) -> Formula:
    """Every position is written at the cursor, which only true entries move: no branch."""
    mask, shape = lowering.formula(node.inputs[0]), node.output.shape
    positions, cursor = Buffer(INT, shape[0] + 1), Element(Buffer(INT, 1))
    lowering.body.append(Store(cursor, Literal(0, INT)))

    def step(at: Indices) -> list[Store]:
        moved = apply(el.add, cursor, apply(el.convert, mask.at(at), dtype=INT))
        return [Store(Element(positions, 0, cursor), Index(at[0])), Store(cursor, moved)]

    lowering.nest(mask.shape, step)
    return reading(positions, shape, [1])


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
    if is_short(product(lengths)):
        terms = [_boxed(source, starts, ones, shape) for starts in all_indices(lengths)]
        if combine is el.add and may_be_minus_zero(term):
            terms.insert(0, Formula(shape, lambda _: Literal(0, term.dtype)))  # as NumPy starts
        fold = functools.partial(functools.reduce, functools.partial(apply, combine))
        return _combined(shape, terms, len(terms) - 1, lambda *elements: fold(elements))
    total = _started(lowering, neutral(combine, term.dtype), shape, natural_order(source))
    spread = total.broadcast(source.shape)
    lowering.nest(
        source.shape,
        lambda at: [Store(place(spread, at), source.at(at), combine, None, is_careful)],
    )
    return total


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
    """The least position that holds the extreme, or a NaN."""
    source, axis = lowering.stored(node.inputs[0]), node.attributes["axis"]
    combine = el.maximum if node.primitive is reduce.argmax else el.minimum
    best = lowering.store(_reduced(lowering, source, [axis], combine)).broadcast(source.shape)

    def candidate(x: Expression, extreme: Expression, index: Expression) -> Expression:
        tests = apply(el.equal, x, extreme, dtype=BOOL), apply(el.isnan, x, dtype=BOOL)
        return apply(el.where, apply(el.bitwise_or, *tests), index, Index(source.shape[axis]))

    operands = [source, best, of_indices(source.shape, lambda at: at[axis])]
    return _reduced(lowering, _combined(source.shape, operands, 4, candidate), [axis], el.minimum)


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
    factors = [
        lowering.spread(left, (*batch, rows, depth)) if columns == 1 else lowering.stored(left),
        lowering.spread(right, (*batch, depth, columns)) if rows == 1 else lowering.stored(right),
    ]
    a = factors[0].broadcast((*batch, rows, depth)).viewed(whole, lambda at: at[:-1])
    b = (
        factors[1]
        .broadcast((*batch, depth, columns))
        .viewed(whole, lambda at: [*at[:-3], *at[-2:]])
    )
    terms = _combined(whole, [a, b], 1, functools.partial(apply, fusable_product))
    total = _reduced(lowering, terms, [end - 1], el.add)
    return total.viewed(shape, lambda at: [*at[:-1], 0, at[-1]])


def _blas_product(lowering: Lowering, node: Node) -> Formula:
    batch = node.output.shape[:-2]
    result = allocate(node.output.dtype, node.output.shape)
    looped = [axis for axis, dim in enumerate(batch) if dim != 1]
    at = [loop_variable(looped.index(a)).size if a in looped else 0 for a in range(len(batch))]

    def matrix(formula: Formula) -> Matrix:
        first = place(formula.broadcast((*batch, *formula.shape[-2:])), [*at, 0, 0])
        (rows, columns), (down, across) = formula.shape[-2:], _strides(formula)[-2:]
        return Matrix(first, rows, columns, down, across)

    left, right = (_blas_operand(lowering, value) for value in node.inputs)
    nest: Statement = Product(matrix(result), matrix(left), matrix(right), lowering.position)
    for depth, axis in reversed(list(enumerate(looped))):
        nest = Loop(loop_variable(depth), batch[axis], [nest])
    lowering.body.append(nest)
    return result


def _blas_operand(lowering: Lowering, value: Value) -> Formula:
    """BLAS needs one axis contiguous, and its runs in rising order without overlap."""
    formula = lowering.formula(value)
    # A copy for each use can live in the cache, where one that all share would not.
    formula = lowering.store(formula) if is_cheap_to_remake(formula) else in_memory(lowering, value)
    (rows, columns), (down, across) = value.shape[-2:], _strides(formula)[-2:]
    by_rows = across == 1 and is_nonnegative(down - columns)
    by_columns = down == 1 and is_nonnegative(across - rows)
    return formula if by_rows or by_columns else lowering.store(formula, range(value.ndim))


def _strides(formula: Formula) -> list[Dim]:
    strided = formula.strided()
    assert strided
    return strided[1]
