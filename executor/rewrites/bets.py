"""Bets that a derivative never multiplies zero by an infinity or a NaN, and checks that at the end.

The chain rule's `mul_zero` tests both factors, which costs more than the product. A plain product
differs only by being NaN, or in the sign of a zero. So it serves wherever a NaN would reach the
graph's results or be dropped. If a result then has one, the graph is run again without the bet.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

from pijit.executor.rewrites.bounds import TYPICAL_LENGTH, size_of, typical_size
from pijit.ir.analysis import all_nodes, dependents, has_host_effects, influences, repeats
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import Kind
from pijit.ops.primitives import buffers, control, reductions, runtime
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import reshaped
from pijit.ops.primitives.pass_through import stop_gradient

FEWEST_PRODUCTS = 2000  # below which little is gained, and a lost bet costs a second compile
PRODUCTS_FOR_A_RESULT = 3  # that pay for looking at one element of the results

_CARRIERS = {el.add, el.subtract, el.negative, el.multiply, el.mul_zero, reductions.matmul}
_CARRIERS |= {buffers.allocate, buffers.read, buffers.write, buffers.accumulate, stop_gradient}
_CARRIERS |= {control.push, control.pop, control.branch, control.loop}


def with_a_bet(graph: Graph) -> Graph:
    """Return the graph with plain products and a last check, if that is safe and pays."""
    if has_host_effects(graph.nodes) or any(x.type.kind is Kind.BUFFER for x in graph.inputs):
        return graph  # it could not run again
    products = dict(_products(graph, 1))
    if sum(products.values()) < FEWEST_PRODUCTS:
        return graph
    examined = (value for node in all_nodes(graph.nodes) for value in _examined(node))
    exact = influences(graph.nodes, filter(_is_float, examined), _is_float)
    plain = [node for node in products if node.output not in exact]
    reached = dependents(graph.nodes, (node.output for node in plain), _is_float)
    results = [value for value in dict.fromkeys(graph.outputs) if value in reached]
    least = max(FEWEST_PRODUCTS, PRODUCTS_FOR_A_RESULT * sum(map(typical_size, results)))
    if not results or sum(map(products.__getitem__, plain)) < least:
        return graph
    for node in plain:
        node.primitive = el.mul_finite
    graph = replace(graph, nodes=list(graph.nodes))
    with Builder(graph).active() as builder:
        builder.is_backward, builder.position = True, plain[-1].position
        # A sum finds a NaN in vector lanes, within the loop that stores the result.
        totals = (reshaped(_total(x), ()) for x in results)
        holds = functools.reduce(el.bitwise_and, (el.equal(x, x) for x in totals))
        builder.emit(runtime.check, (holds,), {"otherwise": "a derivative is NaN", "is_bet": True})
    return graph


def _total(x: Value) -> Value:
    return reductions.reduce_sum(x, axes=tuple(range(x.ndim))) if x.shape else x


def _is_float(value: Value) -> bool:
    return value.type.is_inexact


def _products(region: Graph, trips: int) -> Iterator[tuple[Node, int]]:
    """Yield each of the chain rule's products, with about how many elements it makes in all."""
    for node in region.nodes:
        if node.primitive is el.mul_zero and node.is_backward and node.output.type.is_float:
            if all(value.literal is None for value in node.inputs):
                yield node, trips * typical_size(node.output)
        elif node.regions:
            for inner in node.regions:
                yield from _products(inner, trips * (_trips(node) if repeats(node) else 1))


def _trips(loop: Node) -> int:
    count, is_counted = size_of(loop.inputs[0]), loop.regions[0].outputs[0].literal is not None
    return count if isinstance(count, int) and is_counted else TYPICAL_LENGTH


def _examined(node: Node) -> tuple[Value, ...]:
    """Return the operands whose NaN might be lost, or whose zero's sign might matter."""
    primitive = node.primitive
    if not all(value.type.is_float for value in node.outputs) and not node.regions:
        return node.inputs
    if primitive is el.divide:
        return node.inputs[1:]
    return () if primitive.is_linear or primitive in _CARRIERS else node.inputs
