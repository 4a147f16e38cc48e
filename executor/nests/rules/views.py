"""Lowers the primitives that only say where elements come from: views, gathers and sizes."""

import itertools
import operator

from pijit.bprop import rules
from pijit.bprop.integrals import integral
from pijit.executor.nests.ir import Bind, Literal, addresses, parts
from pijit.executor.nests.lowering import (
    Formula,
    Indices,
    Lowering,
    dense_strides,
    of_indices,
    slope,
)
from pijit.executor.nests.rules.table import boxed, converted, in_memory, lowers, picked
from pijit.ir.graph import Node
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import Kind
from pijit.ops.primitives import buffers, pass_through, runtime
from pijit.ops.primitives import movement as move


@lowers(move.broadcast)
def _broadcast(lowering: Lowering, node: Node) -> Formula:
    return lowering.spread(node.inputs[0], node.output.shape)


@lowers(move.transpose)
def _transpose(lowering: Lowering, node: Node) -> Formula:
    source, axes = lowering.formula(node.inputs[0]), node.attributes["axes"]
    shape = tuple(source.shape[axis] for axis in axes)
    return source.viewed(shape, lambda at: [at[axes.index(a)] for a in range(len(axes))])


@lowers(move.window)
def _window(lowering: Lowering, node: Node) -> Formula:
    return boxed(lowering.formula(node.inputs[0]), **node.attributes)


@lowers(buffers.strided)
def _strided(lowering: Lowering, node: Node) -> Formula:
    offset, strides = node.attributes["offset"], node.attributes["strides"]
    return lowering.formula(node.inputs[0]).viewed(
        node.output.shape, lambda at: [offset + sum(map(operator.mul, at, strides))]
    )


@lowers(move.reshape)
def _reshape(lowering: Lowering, node: Node) -> Formula:
    """Lower a reshape by mapping new indices to old ones, copying if the strides forbid that."""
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
    """Pair the groups of axes that a reshape turns into each other, ignoring axes of length 1."""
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


@lowers(pass_through.custom_vjp, rules.custom_jvp, rules.implicit, integral)
def _with_own_rule(lowering: Lowering, node: Node) -> None:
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


@lowers(move.gather)
def _gather(lowering: Lowering, node: Node) -> Formula:
    table, *indices = node.inputs
    return picked(lowering, in_memory(lowering, table), indices, node.output.shape)


@lowers(buffers.read)
def _read(lowering: Lowering, node: Node) -> Formula:
    return lowering.formula(node.inputs[0])
