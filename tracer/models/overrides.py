"""This traces `stop_gradient`, `custom_vjp`, `custom_jvp` and `checkpoint`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.nested import Outline
from pijit.bprop.adjoints import active_values
from pijit.bprop.rules import custom_jvp
from pijit.ir.analysis import (
    all_nodes,
    buffer_owners,
    dependents,
    has_host_effects,
    messages,
    pruned,
    written_buffers,
)
from pijit.ir.builder import current
from pijit.ir.cloning import copied, without_slots
from pijit.ir.functions import closed, free_symbols
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import Kind
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.primitives import buffers, complexes, ordering, reductions
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.pass_through import custom_vjp, stop_gradient
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.restated.array_likes import RestatedArray
from pijit.tracer.state.kinds import class_of, is_atom
from pijit.tracer.state.values import (
    Args,
    Array,
    Either,
    Function,
    Instance,
    Kwargs,
    Method,
    Reference,
    Replay,
    Result,
    Thing,
)

_INDIFFERENT = {el.negative, el.positive, el.conjugate, el.isnan, el.isinf, el.isfinite}
_INDIFFERENT |= {complexes.imag_part, guided, stop_gradient}
_BENDING = (reductions.reduce_max, reductions.reduce_min, reductions.reduce_prod, ordering.sort)


def _is_inexact(leaf: Thing) -> TypeGuard[Array]:
    if isinstance(leaf, Either | Reference):
        raise Unsupported("merge", "a value whose gradient is overridden varies in type or length")
    if isinstance(leaf, Instance) and issubclass(leaf.kind, RestatedArray):
        raise Unsupported("data-type", f"the gradient of a {leaf.kind.home[1]} is overridden")
    return isinstance(leaf, Array) and leaf.held.type.is_inexact


def stopped(tracer: Tracer, x: Thing) -> Any:
    outline = TracedTrees(tracer).outline(x)
    for leaf in outline.leaves():
        is_object = not (isinstance(leaf, Array | Either) or is_atom(leaf))
        if is_object and outline.trees.holds_floats(leaf):  # CPython sees if they have gradients
            raise Unsupported("call-form", "stop_gradient() is given floats inside an object")
    return outline.with_leaves([_stopped(tracer, leaf) for leaf in outline.leaves()])


def _stopped(tracer: Tracer, leaf: Thing) -> Thing:
    if isinstance(leaf, Either):
        return regions.for_each_alternative(tracer, leaf, lambda x: {0: stopped(tracer, x)})[0]
    if not (_is_inexact(leaf) or isinstance(leaf, Array)):
        return leaf
    return copy_of(leaf, stop_gradient(value := tracer.memory.value_of(leaf), kind=value.type.kind))


def recomputed(tracer: Tracer, f: Thing, args: Args, kwargs: Kwargs) -> Thing:
    nodes = tracer.builder.graph.nodes
    last = nodes[-1] if nodes else None
    result = tracer.call(f, args, kwargs)
    group = tracer.builder.new_group()
    for node in nodes[nodes.index(last) + 1 if last else 0 :]:
        node.groups = (group, *node.groups)
    return result


def orders_wanted(tracer: Tracer) -> int:
    """Return how often a call at this point may be differentiated.

    A graph on Tensors may be twice: by a pullback of `vjp`, and by `backward()` through that.
    """
    orders = tracer.open_sweeps + 2 * bool(tracer.reader.boxed_inputs)
    tracer.has_left_out_rules |= orders <= 0
    return orders


def with_vjp(tracer: Tracer, f: Thing, bprop: Thing, args: Args, kwargs: Kwargs) -> Any:
    given = TracedTrees(tracer).outline(args)
    if tracer.reader.tensors.lift:  # the recorder knows whether it runs in forward mode
        raise Unsupported("opaque-call", "a function with a custom_vjp is called")
    # A rule may call its own function, which needs a rule only for a higher derivative.
    if orders_wanted(tracer) <= bool(tracer.reader.boxed_inputs):
        return tracer.call(f, args, kwargs)

    def apply(inputs: Args, out: Outline, cotangents: list[Value]) -> list[Value]:
        tracer.open_sweeps -= 1
        gradients = tracer.call(bprop, (*inputs, out.thing, _nested(out, cotangents)), kwargs)
        tracer.open_sweeps += 1
        if gradients is None:
            raise ValueError("expected a tuple of gradients")
        return _fitted(tracer, gradients, given)

    return _with_rule(tracer, custom_vjp, f, apply, given, kwargs)


def with_jvp(tracer: Tracer, f: Thing, rule: Thing, args: Args, kwargs: Kwargs) -> Any:
    given, code = TracedTrees(tracer).outline(args), _code_of(tracer, rule)
    if tracer.reader.tensors.lift and code in tracer.open_rules:  # the order is not known
        raise Unsupported("opaque-call", "a custom_jvp rule calls its own function")
    if orders_wanted(tracer) <= tracer.open_rules.count(code):
        return tracer.call(f, args, kwargs)

    def apply(inputs: Args, out: Outline, tangents: list[Value]) -> list[Value]:
        tracer.open_rules.append(code)
        try:
            found = tracer.call(rule, (*inputs, out.thing, _nested(given, tangents)), kwargs)
        finally:
            tracer.open_rules.pop()
        fitted, moved = _fitted(tracer, found, out), active_values(current().graph.nodes, tangents)
        if found is None or not all(value in moved or _is_zero(value) for value in fitted):
            raise ValueError("its result does not follow from the tangents")
        needed = pruned(replace(current().graph, outputs=fitted)).nodes
        varying = dependents(needed, tangents, lambda value: value.type.is_inexact)
        if not all(_looks_linear(node, varying) for node in all_nodes(needed)):
            raise ValueError("it may not be linear in the tangents")
        return fitted

    return _with_rule(tracer, custom_jvp, f, apply, given, kwargs)


def _code_of(tracer: Tracer, function: Thing) -> object:
    """Return what tells a rule from others, and is the same for all closures of one function."""
    function = tracer.reader.force(function)
    function = function.function if isinstance(function, Method) else function
    return function.code if isinstance(function, Function) else class_of(function)


def _is_zero(value: Value) -> bool:
    """Return whether a value is a constant of zeros, or a linear function of such."""
    if (node := current().producers.get(value)) and node.primitive is el.multiply:
        return any(map(_is_zero, node.inputs))
    if node and node.primitive.is_linear:
        floats = [each for each in node.inputs if each.type.is_inexact]
        return all(map(_is_zero, floats or node.inputs))
    return value.literal is not None and not value.literal.any()


def _looks_linear(node: Node, moved: set[Value]) -> bool:
    """Return False if a node bends or compares the `moved` values. CPython then tests the rule."""
    primitive, are_moved = node.primitive, [value in moved for value in node.inputs]
    if not any(are_moved) or primitive.is_linear or primitive in _INDIFFERENT:
        return True
    if primitive in (el.add, el.subtract, complexes.make_complex):
        return all(value in moved or _is_zero(value) for value in node.inputs)
    if primitive in (el.multiply, el.mul_zero, reductions.matmul, el.divide):
        return not (are_moved[1] if primitive is el.divide else all(are_moved))
    return not (primitive.is_elementwise or primitive in _BENDING)


def _with_rule(
    tracer: Tracer,
    primitive: Primitive,
    f: Thing,
    apply: Callable[[Args, Outline, list[Value]], list[Value]],
    given: Outline,
    kwargs: Kwargs,
) -> Any:
    """Trace a call, and emit the node that holds its rule.

    `apply` traces the rule on the arguments, the result, and the tangents or the cotangents.
    """
    inputs = floats_in(tracer, given)
    out = called_on_copies(tracer, f, given, kwargs)
    results = floats_in(tracer, out)
    if not inputs or not results:
        return out.thing
    linear = results if primitive is custom_vjp else inputs
    seeds, outs, own = ([Value(v.type) for v in each] for each in (linear, results, inputs))

    def applied() -> list[Value]:
        return apply(with_floats(given, own), out.trees.outline(with_floats(out, outs)), seeds)

    rule, others = traced_apart(tracer, Graph("rule", [*seeds, *outs, *own]), applied)
    sizes = tuple(symbol.size for symbol in free_symbols(rule))
    attributes = {"count": len(results), "arity": len(inputs), "rule": rule, "sizes": sizes}
    operands = (*results, *inputs, *others)
    node = tracer.builder.emit(primitive, operands, attributes | {"distinct": True})
    return with_floats(out, node.outputs)


def called_on_copies(tracer: Tracer, f: Thing, given: Outline, kwargs: Kwargs) -> Outline:
    """Trace a function that has a rule, on copies of its arguments that no gradient reaches."""
    trees = given.trees
    copies = {x: _stopped(tracer, x.thing) for x in given.ends() if isinstance(x.thing, Array)}
    passed = given.replacing(copies)
    sent = len(messages(tracer.builder.graph.nodes))
    out = trees.outline(tracer.call(f, passed, kwargs))
    if len(messages(tracer.builder.graph.nodes)) > sent:
        raise Unsupported("side-effect", "a function with a rule of its own communicates")
    if any(
        copy.changed if isinstance(copy, Array) else not part.holds(trees.parts(copy), copies)
        for part, copy in copies.items()
    ):
        raise Unsupported("array-write", "a function with a rule of its own writes to its argument")
    return out


def traced_apart(
    tracer: Tracer, graph: Graph, trace: Callable[[], list[Value]]
) -> tuple[Graph, list[Value]]:
    """Fill a graph with what `trace` emits and gives; return it closed, and the values it reads."""
    try:
        with (
            tracer.heap.out_of_reach(),
            tracer.builder.inside(graph),
            tracer.transaction.assignments() as changed,
        ):
            graph.outputs = trace()
    except (WouldRaise, ValueError) as error:  # it matters only if the gradient is needed
        raise Unsupported("opaque-call", f"a {graph.name} does not fit: {error}") from error
    whole, _ = closed(graph)
    owners = buffer_owners(whole.nodes)
    written = {owner for node in whole.nodes for owner in written_buffers(node, owners)}
    if changed or has_host_effects(whole.nodes) or not written.isdisjoint(whole.inputs):
        raise Unsupported("side-effect", f"a {graph.name} changes something outside itself")
    bare = copied(graph, {}, without_slots)
    count, (graph, others) = len(graph.inputs), closed(pruned(bare))
    for number, other in enumerate(others):
        if other.type.kind is Kind.BUFFER:  # the graph gets what it holds now
            if buffers.is_growing(other):
                raise Unsupported("list", f"a {graph.name} reads a container that changes")
            others[number] = buffers.read(other)
            buffer, contents = graph.inputs[count + number], Value(others[number].type)
            graph.inputs[count + number] = contents
            graph.nodes.insert(0, Node(buffers.allocate, (contents,), {}, (buffer,)))
    return graph, others


def copy_of(leaf: Thing, value: Value) -> Array:
    """Return an array with this value that lies in memory as a copy of the leaf would."""
    return Array(value, origin=Result(Replay(np.copy, (leaf,), {})) if value.shape else None)


def floats_in(tracer: Tracer, tree: Outline) -> list[Value]:
    return [tracer.memory.value_of(leaf) for leaf in tree.leaves() if _is_inexact(leaf)]


def with_floats(tree: Outline, values: Iterable[Value]) -> Any:
    remaining = iter(values)
    return tree.mapped(_is_inexact, lambda leaf: copy_of(leaf, next(remaining)))


def _nested(tree: Outline, values: Iterable[Value]) -> Any:
    """Return derivatives nested like a tree, with None for each leaf that is no float."""
    each = iter(values)

    def derivative(leaf: Thing) -> Thing:
        if isinstance(leaf, float | complex):  # a constant, which has no value in the graph
            return type(leaf)(0)
        return Array(next(each)) if _is_inexact(leaf) else None

    return tree.with_leaves([*map(derivative, tree.leaves())])


def _fitted(tracer: Tracer, derivatives: Thing, tree: Outline) -> list[Value]:
    """Return a rule's derivatives for the floats of a tree, in their dtypes."""
    pairs = zip(tree.leaves(), tree.leaves_of(derivatives), strict=True)
    return [_like(tracer, dx, x.held) for x, dx in pairs if _is_inexact(x)]


def _like(tracer: Tracer, gradient: Thing, primal: Value) -> Value:
    if gradient is None:
        return filled(0, primal.dtype, primal.shape)
    return conformed(el.cast(tracer.memory.value_of(gradient), primal.dtype), primal.shape)
