"""Differentiates an integral under its sign, and in its limits, by Leibniz's rule.

The derivative in a value that the integrand reads is such an integral again, which QUADPACK adapts
to anew, so all orders and both modes follow. That misses the effect of a jump that moves with the
value, so the integrand's decisions are searched for one, and it is refused.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pijit._support.codegen import tuple_text
from pijit.bprop.reverse import backpropagate
from pijit.ir.analysis import all_nodes, dependents, pruned
from pijit.ir.builder import Builder, current
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import BOOL, COMPLEX, FLOAT, Kind, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.pass_through import custom_vjp, inlined, stop_gradient
from pijit.ops.primitives.quadrature import MOST_CUTS
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import check
from pijit.ops.primitives.solvers import Field, SolverCall, solver_call
from pijit.ops.primitives.tripwires import anywhere, refusal

_LOWER, _UPPER, _WEIGHT, _POINTS, _HAS_CONVERGED, _READ = range(1, 7)  # the places of operands
_STEPPED = (el.ceil, el.floor, el.floor_divide, el.rint, el.sign, el.trunc)
# These jump where the function of their operands does.
_WRAPPED: dict[Primitive, Callable[[Value, Value], Value]] = {
    el.remainder: lambda x, y: el.floor(x / y),
    el.fmod: lambda x, y: el.trunc(x / y),
    el.copysign: lambda x, y: el.sign(y),
    el.arctan2: lambda y, x: el.sign(y),
}
_SPLIT = "split the integral there, as its limits have derivatives"


def _leibniz_rule(node: Node, operand: int, cotangent: Value) -> Value | None:
    if operand in (0, _POINTS):
        return None
    problem = "because it has not converged", "raise `limit`, or give it the difficult `points`"
    zero = _refusing(node, operand, cotangent, ~node.inputs[_HAS_CONVERGED], *problem)
    if operand >= _READ:
        found = _under_the_sign(node, operand, cotangent)
    elif node.attributes["weight"]:
        problem = "in its limits or `wvar`, as it has a weight", "put the weight in the integrand"
        return _refusing(node, operand, cotangent, current().literal(True, BOOL), *problem)
    else:
        found = _at_a_limit(node, operand, cotangent)
    return found + zero


def _refusing(
    node: Node, operand: int, cotangent: Value, is_refused: Value, reason: str, advice: str
) -> Value:
    """Emit a zero for an operand's gradient that raises if it `is_refused`, in either mode."""
    of, like = f"{node.attributes['label']}, {reason}", node.inputs[operand]
    zero = refusal(is_refused & anywhere(el.not_equal(cotangent, 0)), of, FLOAT, advice=advice)
    zero += _total(tripwire(_real(cotangent), is_refused, of))
    return move.expanded(el.cast(zero, like.dtype), like.shape)


def _real(x: Value) -> Value:
    return el.cast(el.real_part(x) if x.type.is_complex else x, FLOAT)


def _total(x: Value) -> Value:
    return move.reshaped(reduce_sum(x, axes=tuple(range(x.ndim))), ()) if x.shape else x


def _at_a_limit(node: Node, operand: int, cotangent: Value) -> Value:
    """Emit the integrand just inside a limit, where it may jump or be 0 / 0."""
    call, operands, rule = SolverCall("quad"), node.inputs, node.attributes["rule"]
    given = (call.operand(operands[n]) for n in (operand, _LOWER + _UPPER - operand, 0))
    arguments = repr(node.attributes["label"]), call.callback(rule, operands[_READ:]), *given
    fields = _fields(Type(FLOAT, (), Kind.SCALAR), Type(BOOL, (), Kind.SCALAR))
    place, is_singular, _ = call.emit(_named("inside") + tuple_text(arguments), fields)
    limit = move.reshaped(operands[operand], ())
    is_finite = el.isfinite(limit)
    place = stop_gradient(place) + el.where(is_finite, limit - stop_gradient(limit), 0)
    _, (height,) = inlined(rule, [with_kind(place, Kind.PYTHON), *operands[_READ:]])
    found = el.where(is_finite, _total(_real(el.mul_zero(cotangent, el.conjugated(height)))), 0)
    found = move.reshaped(found if operand == _UPPER else -found, (1,))
    problem = "in a limit at which the integrand is singular", "change the variable to fix it"
    return found + _refusing(node, operand, cotangent, is_singular, *problem)


def _named(function: str) -> str:
    return f"named('pijit.ops.primitives.quadrature:{function}')"


def _fields(*types: Type) -> list[Field]:
    return [Field("", f"result[{number}]", each) for number, each in enumerate(types)]


def _under_the_sign(node: Node, operand: int, cotangent: Value) -> Value:
    attributes, operands, moved = node.attributes, [*node.inputs], node.inputs[operand]
    rule, place = attributes["rule"], operand - _READ + 1
    has_jump = current().literal(False, BOOL)
    if decisions := _moving_decisions(rule, place):
        call, text = _call("flips", _watching(rule, decisions), operands, attributes)
        fields = _fields(Type(BOOL, (), Kind.SCALAR), Type(FLOAT, (MOST_CUTS,)))
        has_jump, cuts, _ = call.emit(f"{text})", fields)
        # The slope jumps at a kink, which QUADPACK could miss.
        operands[_POINTS] = move.concatenate(operands[_POINTS], stop_gradient(cuts), axis=0)
    problem = "because its integrand jumps at a place that moves", _SPLIT
    zero = _refusing(node, operand, cotangent, has_jump, *problem)
    if (slope := _slope(rule, place, cotangent.type, attributes["depth"])) is None:
        return zero
    call, text = _call("integrated", slope, [*operands, cotangent], attributes)
    like = move.filled(0, slope.outputs[0].dtype, moved.shape)
    text += f", {call.operand(like)})"
    found, _ = call.emit(text, [Field("", "result", like.type)])
    again = integral(stop_gradient(found), *operands[1:], cotangent, **attributes | {"rule": slope})
    return el.cast(again, moved.dtype) + zero


def _call(
    name: str, integrand: Graph, operands: list[Value], attributes: dict[str, Any]
) -> tuple[SolverCall, str]:
    """Begin a call of a function of `quadrature.py`, with an integrand and its interval."""
    call = SolverCall("quad")
    options = [repr(attributes[each]) for each in ("weight", "limit")]
    interval = tuple_text([*map(call.operand, operands[_LOWER:_HAS_CONVERGED]), *options])
    function = call.callback(integrand, operands[_READ:])
    return call, f"{_named(name)}({attributes['label']!r}, {function}, {_named('pieces')}{interval}"


def _slope(rule: Graph, place: int, weights: Type, depth: int) -> Graph | None:
    """Return the graph of an integrand's gradient in one input, or None if that is zero.

    It takes the cotangent as one more input, and gives double precision.
    """
    inputs = [*(Value(each.type) for each in rule.inputs), Value(weights._replace(equals=None))]
    with Builder(Graph("slope", inputs)).active() as builder:
        builder.is_backward = True
        own = el.identity(inputs[place], distinct=True)
        nodes, (height,) = inlined(rule, [*inputs[:place], own, *inputs[place + 1 : -1]])
        (found,) = backpropagate(nodes, [(height, inputs[-1])], [own], depth)
        if found is None:
            return None
        builder.graph.outputs = [el.cast(found, COMPLEX if own.type.is_complex else FLOAT)]
    return pruned(builder.graph)


def _moving_decisions(rule: Graph, place: int) -> list[Value]:
    """Return the discrete choices that follow from both the variable and the given input."""
    copies: Copies = {}
    bare = copied(rule, copies, lambda node, _: None if node.primitive is check else node)
    used = {value for node in all_nodes(pruned(bare).nodes) for value in node.outputs}
    of_x, of_own = (dependents(rule.nodes, [rule.inputs[n]], lambda _: True) for n in (0, place))
    choices = (node.outputs[0] for node in all_nodes(rule.nodes) if _decides(node))
    return [x for x in choices if x in of_x and x in of_own and copies[x] in used]


def _decides(node: Node) -> bool:
    if node.regions or node.primitive is solver_call or not node.outputs:
        return False
    is_stepped = (
        node.primitive in (*_STEPPED, *_WRAPPED) or node.attributes.get("name") == "heaviside"
    )
    is_discrete = is_stepped or bool(node.function) or not node.outputs[0].type.is_inexact
    return is_discrete and any(x.type.is_inexact for x in node.inputs)


def _watching(rule: Graph, decisions: list[Value]) -> Graph:
    """Return the integrand with one more result, a number that changes whenever a decision does."""
    copies: Copies = {}
    graph = copied(rule, copies)
    watched = {copies[value]: number for number, value in enumerate(decisions)}
    with Builder(graph).active() as builder:
        builder.is_backward, nodes, graph.nodes = True, graph.nodes, []
        total = buffers.allocate(builder.literal(0, FLOAT))
        graph.nodes += nodes

        def visit(node: Node) -> None:
            for region in node.regions:
                builder.emit_again(region, visit)
            builder.graph.nodes.append(node)
            if node.outputs and node.outputs[0] in watched:
                choice = _choice_of(node)
                places = el.cast(move.iota(length=choice.type.size), FLOAT)
                weights = el.sin(places * 1.3 + (watched[node.outputs[0]] + 1))
                part = _total(weights * move.reshaped(_real(choice), places.shape))
                buffers.store(buffers.accumulate, total, part)

        builder.emit_again(graph, visit)
        graph.outputs = [*graph.outputs, buffers.read(total)]
    return pruned(graph)


def _choice_of(node: Node) -> Value:
    """Return a value that is constant while a decision is. That of a call is never constant."""
    return _WRAPPED[node.primitive](*node.inputs) if node.primitive in _WRAPPED else node.outputs[0]


# Its first operand is the integral of the closed graph `rule` over that graph's first input. Then
# come the limits, `quad`'s `wvar` and `points`, all as vectors; whether it has converged; and the
# rule's other inputs. `depth` is as for `backpropagate`.
integral = replace(custom_vjp, name="integral", vjp=_leibniz_rule)
