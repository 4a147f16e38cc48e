"""Defines the nodes of `custom_jvp` and `implicit`, whose derivatives come from graphs they hold.

Both pass on results that were computed from stopped arguments. Their graphs are closed, and run
only as the copies that a derivative emits.
"""

from collections.abc import Sequence

from pijit.bprop.reverse import backpropagate
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder, current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import BOOL
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import expanded, filled, reshaped
from pijit.ops.primitives.pass_through import inlined, stop_gradient, with_own_rule
from pijit.ops.primitives.reductions import reduce_sum

Gradients = Sequence[Value | None]  # None stands for zero


def pulled_back(
    graph: Graph, moved: Sequence[Value], fixed: Sequence[Value], cotangents: Gradients, depth: int
) -> list[Value]:
    """Emit a closed graph on the operands `moved` and `fixed`, and the former's gradients."""
    pairs = zip(moved, _gradients(graph, moved, fixed, cotangents, depth), strict=True)
    return [filled(0, x.dtype, x.shape) if dx is None else dx for x, dx in pairs]


def _gradients(
    graph: Graph, moved: Sequence[Value], fixed: Sequence[Value], cotangents: Gradients, depth: int
) -> Gradients:
    own = [el.identity(x, distinct=True) for x in moved]
    nodes, results = inlined(graph, [*own, *fixed])
    seeds = [(x, dx) for x, dx in zip(results, cotangents, strict=True) if dx is not None]
    floats = [x for x in own if x.type.is_inexact]
    found = dict(zip(floats, backpropagate(nodes, seeds, floats, depth), strict=True))
    return [found.get(x) for x in own]


def _transposed_rule(node: Node, cotangents: Gradients) -> Gradients:
    operands = node.inputs[len(node.outputs) :]
    zeros = [filled(0, x.dtype, x.shape) for x in operands[: node.attributes["arity"]]]
    return pulled_back(node.attributes["rule"], zeros, [*node.outputs, *operands], cotangents, 0)


# Its `rule` takes the arguments' tangents, the results and the other operands, and gives the
# results' tangents.
custom_jvp = with_own_rule("custom_jvp", _transposed_rule)


def adjoint_equation(residual: Graph, depth: int) -> Graph:
    """Return the residual of `J.T @ y = b`, where J is a residual's Jacobian in its first input.

    It takes `y`, `b` and then that residual's inputs.
    """
    x, *rest = residual.inputs
    inputs = [Value(each.type) for each in (x, x, x, *rest)]
    with Builder(Graph("adjoint", inputs)).active() as builder:
        builder.is_backward = True
        (product,) = pulled_back(residual, inputs[2:3], inputs[3:], inputs[:1], depth)
        builder.graph.outputs = [product - inputs[1]]
    return pruned(builder.graph)


def _implicit_function_theorem(node: Node, cotangents: Gradients) -> Gradients:
    """Solve the adjoint equation, and pull its solution back through the residual.

    That solution is an `implicit` node again, with the same solver, so all orders follow.
    """
    attributes, (cotangent,) = node.attributes, cotangents
    residual, solver, depth = (attributes[name] for name in ("rule", "solver", "depth"))
    assert cotangent is not None
    point, is_transposed = [node.output, *node.inputs[1:]], not attributes["is_transposed"]
    given = [cotangent, *point[2 - len(solver.inputs) :]]
    stopped = [stop_gradient(x, kind=x.type.kind) if x.type.is_inexact else x for x in given]
    _, (solved,) = inlined(solver, [current().literal(is_transposed, BOOL), *stopped])
    changes = {"rule": adjoint_equation(residual, depth), "is_transposed": is_transposed}
    changes["arity"] = len(point) + 1
    weights = implicit(solved, cotangent, *point, **attributes | changes)
    # This zero has the solver run, and refuse, where an operand moves the residual only by jumps.
    zero = el.mul_zero(reshaped(reduce_sum(weights, axes=(0,)), ()), 0)
    found = _gradients(residual, point, [], [-weights], depth)
    return [
        expanded(el.cast(zero, x.dtype), x.shape) if dx is None and x.type.is_inexact else dx
        for x, dx in zip(point[1:], found[1:], strict=True)
    ]


# Its first operand is a real vector at which the residual `rule`, given all operands, is zero. The
# `solver` takes a flag, a vector and the last operands. It solves with the residual's Jacobian if
# the flag equals `is_transposed`, and else with its transpose. `depth` is as for `backpropagate`.
implicit = with_own_rule("implicit", _implicit_function_theorem)
