"""This traces `implicit`: the solver on stopped arguments, and the node that holds the residual."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pijit._support.errors import Unsupported
from pijit.bprop import rules
from pijit.bprop.adjoints import active_values
from pijit.bprop.sides import take_sides
from pijit.ir.analysis import all_nodes, pruned
from pijit.ir.functions import free_symbols
from pijit.ir.graph import Graph, Value
from pijit.ir.types import BOOL, FLOAT, Kind, Type
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.pass_through import inlined, stop_gradient
from pijit.ops.primitives.runtime import check
from pijit.ops.primitives.tripwires import refusal
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import overrides
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Either, Intrinsic, Kwargs, Target, Thing


def solved(
    at_root: Target,
    may_reach_tensors: Callable[[], bool],
    tracer: Tracer,
    solve: Thing,
    residual: Thing,
    args: Args,
    kwargs: Kwargs,
) -> Thing:
    if overrides.orders_wanted(tracer) <= 0:
        is_near = may_reach_tensors()  # which the residual may read by itself
        why = f"{'some' if is_near else 'no'} Tensors are in use"
        tracer.reader.guards.require_answer(may_reach_tensors, gives=is_near, why=why)
        if not is_near:
            return tracer.call(solve, args, kwargs)
    out = overrides.called_on_copies(tracer, solve, TracedTrees(tracer).outline(args), kwargs)
    x = out.mapped(lambda leaf: isinstance(leaf, Either), lambda x: _as_one(tracer, x))
    return tracer.call_polyfill(at_root, residual, x, args, kwargs)


def _as_one(tracer: Tracer, either: Either) -> Thing:
    """Return as a float a number that may still be the solver's first guess, such as 0."""
    is_float = any(issubclass(class_of(each), float) for each in either.alternatives)
    number = regions.as_one_number(tracer, either, FLOAT) if is_float else None
    return either if number is None else number


def floats_of(tracer: Tracer, tree: Thing) -> list[Array]:
    outline = TracedTrees(tracer).outline(tree)
    values = overrides.floats_in(tracer, outline)
    if any(not isinstance(x, Array) and outline.trees.holds_floats(x) for x in outline.leaves()):
        raise Unsupported("call-form", "implicit() is given floats inside an object")
    return [Array(with_kind(value, Kind.ARRAY)) for value in values]


def with_arrays(tracer: Tracer, tree: Thing, arrays: list[Array]) -> Any:
    outline = TracedTrees(tracer).outline(tree)
    pairs = zip(arrays, overrides.floats_in(tracer, outline), strict=True)
    values = [with_kind(tracer.memory.read(new), old.type.kind) for new, old in pairs]
    return overrides.with_floats(outline, values)


def root(tracer: Tracer, equations: Thing, solution: Array, solver: Thing) -> Array:
    value_of, x = tracer.memory.value_of, stop_gradient(tracer.memory.read(solution))
    graph = Graph("residual", [Value(x.type)])

    def evaluated() -> list[Value]:
        found = value_of(tracer.call(equations, (Array(graph.inputs[0]),)))
        take_sides(graph.nodes, active_values(graph.nodes, [*graph.inputs, *graph.captures()]))
        return [conformed(found, x.shape)]

    unsure = 2 * (overrides.orders_wanted(tracer) <= 0)  # it may yet read a Tensor
    tracer.open_sweeps += unsure
    residual, read = overrides.traced_apart(tracer, graph, evaluated)
    tracer.open_sweeps -= unsure
    if (orders := overrides.orders_wanted(tracer)) <= 0:
        return solution
    inlined(pruned(replace(residual, outputs=[])), [x, *read])  # a backward pass cannot be left
    solving, constants = _traced_solver(tracer, solver, residual)
    residual.inputs += [Value(each.type) for each in constants]
    sizes = tuple(dict.fromkeys(s.size for g in (residual, solving) for s in free_symbols(g)))
    operands = (x, *read, *constants)
    attributes = {"count": 1, "arity": len(operands) - 1, "sizes": sizes, "depth": orders - 1}
    return Array(
        rules.implicit(*operands, **attributes, rule=residual, solver=solving, is_transposed=False)
    )


def _traced_solver(tracer: Tracer, solver: Thing, residual: Graph) -> tuple[Graph, list[Value]]:
    """Trace the linear solver for a residual's Jacobian; return it closed, and what it reads."""
    value_of, adjoint = tracer.memory.value_of, rules.adjoint_equation(residual, 0)
    flag, b = Value(Type(BOOL, (), Kind.PYTHON)), Value(residual.inputs[0].type)
    x, *rest = (Value(each.type) for each in residual.inputs)

    def product(point: Value, vector: Array, is_transposed: Thing) -> Thing:
        given = conformed(value_of(vector), x.shape)

        def pushed() -> Array:
            zero = filled(0, x.dtype, x.shape)
            return Array(rules.pulled_back(adjoint, [zero], [zero, point, *rest], [given], 0)[0])

        def pulled() -> Array:
            return Array(rules.pulled_back(residual, [point], rest, [given], 0)[0])

        return tracer.call_polyfill(_either, is_transposed, Intrinsic(pulled), Intrinsic(pushed))

    def linearised(at: Array) -> tuple[Array, Intrinsic]:
        point = conformed(value_of(at), x.shape)
        _, (value,) = inlined(residual, [point, *rest])
        return Array(value), Intrinsic(lambda *operands: product(point, *operands))

    def solution() -> list[Value]:
        solve = tracer.call(solver, (Intrinsic(linearised), Array(x)))
        found = conformed(value_of(tracer.call(solve, (Array(b), Array(flag)))), x.shape)
        # The solver's own checks cannot fail, and would keep an unused copy from being pruned.
        for each in (graph, *(inner for node in all_nodes(graph.nodes) for inner in node.regions)):
            each.nodes = [n for n in each.nodes if n.is_backward or n.primitive is not check]
        return [found]

    graph = Graph("solver", [flag, b, x, *rest])
    return overrides.traced_apart(tracer, graph, solution)


def _either(is_first: bool, first: Callable[[], object], second: Callable[[], object]) -> object:
    return first() if is_first else second()


def refuse_if(
    tracer: Tracer, condition: Thing, reason: str, advice: str, label: Thing = None
) -> Array:
    place = f" at {tracer.builder.position}" if tracer.builder.position else ""
    of = f"{tracer.concrete(label) or f'implicit(){place}'}, {reason}"
    return Array(refusal(tracer.memory.value_of(condition), of, FLOAT, advice=advice))
