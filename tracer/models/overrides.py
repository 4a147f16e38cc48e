"""This traces `stop_gradient`, `custom_vjp` and `checkpoint`."""

from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.nested import Outline
from pijit.ir.analysis import has_host_effects, messages
from pijit.ir.functions import closed, free_symbols
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Kind
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.pass_through import custom_vjp, stop_gradient
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.state.kinds import is_atom
from pijit.tracer.state.values import Args, Array, Either, Kwargs, Reference, Replay, Result, Thing


def _is_inexact(leaf: Thing) -> TypeGuard[Array]:
    if isinstance(leaf, Either | Reference):
        raise Unsupported("merge", "a value whose gradient is overridden varies in type or length")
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


def with_rule(tracer: Tracer, f: Thing, bprop: Thing, args: Args, kwargs: Kwargs) -> Any:
    reader, memory, trees = tracer.reader, tracer.memory, TracedTrees(tracer)
    given = trees.outline(args)
    if reader.tensors.lift:  # the recorder knows whether it runs in forward mode
        raise Unsupported("opaque-call", "a function with a custom_vjp is called")
    # A rule may call its own function, which needs a rule only for a higher derivative.
    if tracer.open_sweeps + bool(reader.boxed_inputs) <= 0:
        return tracer.call(f, args, kwargs)
    inputs = [memory.read(leaf) for leaf in given.leaves() if _is_inexact(leaf)]
    copies = {x: _stopped(tracer, x.thing) for x in given.ends() if isinstance(x.thing, Array)}
    passed = given.replacing(copies)
    sent = len(messages(tracer.builder.graph.nodes))
    out = trees.outline(tracer.call(f, passed, kwargs))
    if len(messages(tracer.builder.graph.nodes)) > sent:
        raise Unsupported("side-effect", "a function with a custom_vjp communicates")
    if any(
        copy.changed if isinstance(copy, Array) else not part.holds(trees.parts(copy), copies)
        for part, copy in copies.items()
    ):
        raise Unsupported("array-write", "a function with a custom_vjp writes to its argument")
    results = [memory.read(leaf) for leaf in out.leaves() if _is_inexact(leaf)]
    if not inputs or not results:
        return out.thing
    rule, others = _traced_rule(tracer, bprop, (given, kwargs), inputs, out, results)
    sizes = tuple(symbol.size for symbol in free_symbols(rule))
    attributes = {"count": len(results), "rule": rule, "sizes": sizes, "distinct": True}
    node = tracer.builder.emit(custom_vjp, (*results, *inputs, *others), attributes)
    return _with_values(out, node.outputs)


def copy_of(leaf: Thing, value: Value) -> Array:
    """Return an array with this value that lies in memory as a copy of the leaf would."""
    return Array(value, origin=Result(Replay(np.copy, (leaf,), {})) if value.shape else None)


def _with_values(tree: Outline, values: Iterable[Value]) -> Any:
    remaining = iter(values)
    return tree.mapped(_is_inexact, lambda leaf: copy_of(leaf, next(remaining)))


def _traced_rule(
    tracer: Tracer,
    bprop: Thing,
    call: tuple[Outline, Kwargs],
    inputs: list[Value],
    out: Outline,
    results: list[Value],
) -> tuple[Graph, list[Value]]:
    """Trace a `custom_vjp` rule, and return its closed graph and the other values it reads."""
    (args, kwargs), rule = call, Graph("rule")
    outs, douts, given = ([Value(v.type) for v in each] for each in (results, results, inputs))
    tracer.open_sweeps -= 1
    try:
        with tracer.builder.inside(rule), tracer.transaction.assignments() as changed:
            each = iter(douts)
            dout = [Array(next(each)) if _is_inexact(x) else None for x in out.leaves()]
            passed = (*_with_values(args, given), _with_values(out, outs), out.with_leaves(dout))
            gradients = tracer.call(bprop, passed, kwargs)
            if gradients is None:
                raise ValueError("expected a tuple of gradients")
            pairs = zip(args.leaves(), args.leaves_of(gradients), strict=True)
            rule.outputs = [_like(tracer, dx, x.held) for x, dx in pairs if _is_inexact(x)]
    except (WouldRaise, ValueError) as error:  # it matters only if the gradient is needed
        raise Unsupported("opaque-call", f"a custom_vjp rule does not fit: {error}") from error
    tracer.open_sweeps += 1
    rule.inputs = [*outs, *douts, *given]
    rule, others = closed(rule)
    if changed or has_host_effects(rule.nodes) or any(v.type.kind is Kind.BUFFER for v in others):
        raise Unsupported("side-effect", "a custom_vjp rule has effects, or reads a written array")
    return rule, others


def _like(tracer: Tracer, gradient: Thing, primal: Value) -> Value:
    if gradient is None:
        return filled(0, primal.dtype, primal.shape)
    return conformed(el.cast(tracer.memory.value_of(gradient), primal.dtype), primal.shape)
