"""Differentiates an integral under its sign, and in its limits, by Leibniz's rule.

The derivative in a value that the integrand reads is such an integral again, which QUADPACK adapts
to anew, so all orders and both modes follow. That misses the effect of a jump that moves with the
value, so the integrand's decisions are searched for one, and it is refused.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pijit._support.codegen import tuple_text
from pijit.bprop.decisions import WRAPPED, deciding, watching
from pijit.bprop.flat import ROUNDING
from pijit.bprop.reverse import backpropagate
from pijit.ir.analysis import all_nodes, dependents, pruned
from pijit.ir.builder import Builder, current
from pijit.ir.cloning import Copies, copied, emit_copies
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import BOOL, COMPLEX, FLOAT, Kind, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.pass_through import custom_vjp, inlined, stop_gradient
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import check
from pijit.ops.primitives.solvers import Field, SolverCall, solver_call
from pijit.ops.primitives.tripwires import anywhere, refusal

_LOWER, _UPPER, _WEIGHT, _POINTS, _HAS_CONVERGED, _READ = range(1, 7)  # the places of operands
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
    zero += _total(tripwire(_real(cotangent), is_refused, of, advice))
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
    opened, samples = _with_inner_integrands(rule)
    decisions = _moving_decisions(opened, place, samples)
    has_jump = current().literal(is_hidden := _may_be_skipped(opened, decisions, samples), BOOL)
    if decisions and not is_hidden:
        call, text = _call("jumps", watching(opened, decisions), operands, attributes)
        has_jump, _ = call.emit(f"{text})", _fields(Type(BOOL, (), Kind.SCALAR)))
    problem = "because its integrand jumps at a place that moves", _SPLIT
    zero = _refusing(node, operand, cotangent, has_jump, *problem)
    if (slope := _slope(rule, place, cotangent.type, attributes["depth"])) is None:
        return zero
    call, text = _call("integrated", slope, [*operands, cotangent], attributes)
    like = move.filled(0, slope.outputs[0].dtype, moved.shape)
    mark = (marker := _marker(slope)) and call.callback(marker, [*operands[_READ:], cotangent])
    text += f", {call.operand(like)}, {mark})"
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
    return _without_idle_calls(builder.graph)


def _used(graph: Graph) -> set[Value]:
    """Return the values that a graph's results need, and not only its checks."""
    copies: Copies = {}
    bare = copied(graph, copies, lambda node, _: None if node.primitive is check else node)
    used = {value for node in all_nodes(pruned(bare).nodes) for value in node.outputs}
    return {value for value, copy in copies.items() if copy in used}


def _without_idle_calls(graph: Graph) -> Graph:
    """Return the graph pruned, also of slow calls to SciPy whose results it would only check."""
    used, calls = _used(graph), (x for x in all_nodes(graph.nodes) if x.primitive is solver_call)
    idle = [x for node in calls if used.isdisjoint(node.outputs) for x in node.outputs]
    reached = dependents(graph.nodes, idle, lambda _: True)
    checks = (node for node in all_nodes(graph.nodes) if node.primitive is check)
    dropped = {node for node in checks if node.inputs[0] in reached}
    return pruned(copied(graph, {}, lambda node, _: None if node in dropped else node))


def _marker(rule: Graph) -> Graph | None:
    """Return a graph whose result changes with an integrand's decisions, if any of them can."""
    opened, samples = _with_inner_integrands(rule)
    calls = {x for node in all_nodes(opened.nodes) if node.function for x in node.outputs}
    if not (decisions := {*_moving_decisions(opened, 0, samples)} - calls):
        return None
    graph = watching(opened, decisions)
    graph.outputs = graph.outputs[-1:]
    return _without_idle_calls(graph)


def _with_inner_integrands(rule: Graph) -> tuple[Graph, dict[Value, list[Node]]]:
    """Return a copy of an integrand that also evaluates that of each integral in it, at one sample.

    This shows their decisions on the outer variable. Each sample is mapped to its nodes.
    """
    graph, samples = copied(rule, {}), dict[Value, list[Node]]()
    with Builder(graph).active() as builder:
        builder.is_backward = True

        def visit(node: Node) -> None:
            for region in node.regions:
                builder.emit_again(region, visit)
            builder.graph.nodes.append(node)
            if node.primitive is integral:
                inner, deeper = _with_inner_integrands(node.attributes["rule"])
                sample = _between(*(move.reshaped(node.inputs[n], ()) for n in (_LOWER, _UPPER)))
                copies = dict(zip(inner.inputs, [sample, *node.inputs[_READ:]], strict=True))
                samples[sample] = emit_copies(inner.nodes, copies)
                samples.update((copies[each], []) for each in deeper)

        builder.emit_again(graph, visit)
    return graph, samples


def _between(a: Value, b: Value) -> Value:
    """Emit a place within an interval, which may be infinite, that is unlikely to be special."""
    low, high = el.minimum(a, b), el.maximum(a, b)
    low = el.where(el.isfinite(low), low, el.minimum(high, 0) - 1)
    high = el.where(el.isfinite(high), high, low + 1)
    return el.identity(with_kind(low + 0.4142 * (high - low), Kind.PYTHON), distinct=True)


def _moving_decisions(rule: Graph, place: int, samples: dict[Value, list[Node]]) -> list[Value]:
    """Return the discrete choices that follow from both the variable and the given input.

    An inner integral looks after those that follow from its own variable too.
    """
    sampled = (x for nodes in samples.values() for node in all_nodes(nodes) for x in node.outputs)
    used = {*_used(rule), *sampled}
    of_x, of_own = (dependents(rule.nodes, [rule.inputs[n]], lambda _: True) for n in (0, place))
    of_x -= dependents(rule.nodes, samples, lambda _: True)
    moving = (node for node in all_nodes(rule.nodes) if not of_own.isdisjoint(deciding(node)))
    choices = (node.outputs[0] for node in moving if _decides(node))
    return [x for x in choices if x in of_x and x in used]


def _may_be_skipped(rule: Graph, decisions: list[Value], samples: Iterable[Value]) -> bool:
    """Return whether an inner variable decides if one of these decisions is made at all."""
    inner = dependents(rule.nodes, samples, lambda _: True)
    forks = [x for x in all_nodes(rule.nodes) if x.regions and not inner.isdisjoint(x.inputs[:1])]
    return any(value in decisions for node in all_nodes(forks) for value in node.outputs)


def _decides(node: Node) -> bool:
    if node.regions or node.primitive is solver_call or not node.outputs:
        return False
    is_stepped = (
        node.primitive in (*ROUNDING, *WRAPPED) or node.attributes.get("name") == "heaviside"
    )
    is_discrete = is_stepped or bool(node.function) or not node.outputs[0].type.is_inexact
    return is_discrete and any(x.type.is_inexact for x in node.inputs)


# Its first operand is the integral of the closed graph `rule` over that graph's first input. Then
# come the limits, `quad`'s `wvar` and `points`, all as vectors; whether it has converged; and the
# rule's other inputs. `depth` is as for `backpropagate`.
integral = replace(custom_vjp, name="integral", vjp=_leibniz_rule)
