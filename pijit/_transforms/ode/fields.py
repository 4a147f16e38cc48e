"""Traces an ODE's right-hand side once, as a closed graph that solvers copy wherever they call it.

The graph also tells whether `marching.py` can differentiate the ODE.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import walk
from pijit._transforms.ode import steps
from pijit._transforms.ode.system import Floats
from pijit.bprop.decisions import deciding, watching
from pijit.bprop.rules import pulled_back
from pijit.ir.analysis import all_nodes, dependents, every_node, influences
from pijit.ir.builder import Builder
from pijit.ir.cloning import copied
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import FLOAT, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import ordering, reductions
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.movement import along, reshaped
from pijit.ops.primitives.one_sided import KINKS
from pijit.ops.primitives.pass_through import custom_vjp, stop_gradient
from pijit.ops.primitives.runtime import ensure, require
from pijit.ops.primitives.solvers import UNREPORTED, SolverCall
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import overrides, solvers
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Array, Intrinsic, Source, Thing

Slope = Callable[[Any, Floats, Floats], Floats]

MOST_NODES = 3000  # of a right-hand side, of which the derivatives make a dozen copies
_KINKS = {*KINKS, ordering.sort, ordering.partition, reductions.reduce_max, reductions.reduce_min}
_KINKS |= {reductions.cummax, reductions.cummin}
_JUMPED: set[str] = set()  # the places of switches that a solve could not take for kinks


class Field(NamedTuple):
    """This is a traced right-hand side, `slope(t, y, p)`."""

    slope: Slope
    p: Floats  # all that it reads and that may have a gradient
    has_jacobian: bool  # forward mode can give it
    is_active: bool  # it reads something that may have a gradient
    has_curvature: bool  # a second derivative may be asked for
    is_rough: bool  # it may have a jump or a kink
    obstacle: str | None  # to native derivatives
    # If it has switches that can move, this gives its slope and a number for their decisions.
    watched: Callable[[Any, Floats, Floats], tuple[Floats, Any]] | None
    give_up: Callable[[], None]  # leaves the graph, and has later traces expect those to jump


def is_traced() -> bool:
    """Return whether this call is traced. Only then can the functions below be called."""
    return False


def field_of(function: Callable[[Any, Floats], object], t: Any, y: Floats) -> Field:
    """Trace a right-hand side for arguments like these."""
    raise NotImplementedError


def may_be_active(*things: object) -> bool:
    """Return whether a derivative may be asked for in some number or array among `things`."""
    raise NotImplementedError


def vouch(holds: Any) -> None:
    """Leave the graph unless this holds. CPython then makes the call, under the recorder."""
    raise NotImplementedError


handles(is_traced)(lambda tracer: True)


@handles(vouch)
def _vouch(tracer: Tracer, holds: Thing) -> None:
    ensure(
        tracer.memory.value_of(holds), "an ODE's solver fails, or its derivatives need more care"
    )


@handles(field_of)
def _field_of(tracer: Tracer, function: Thing, t: Thing, y: Thing) -> Field:
    value_of, position = tracer.memory.value_of, tracer.builder.position
    time, state = Value(value_of(t).type), Value(Type(FLOAT, value_of(y).shape))

    def evaluated() -> list[Value]:
        found = solvers.value_of(
            tracer, tracer.call(function, (Array(time), given := Array(state)))
        )
        if given.changed or found.type.is_complex or found.ndim > 1:
            raise Unsupported(
                "result", "a right-hand side changes its state, or gives no real vector"
            )
        require(found.type.size, "==", state.shape[0], "a right-hand side gives another length")
        return [reshaped(el.cast(found, FLOAT), state.shape)]

    graph, read = overrides.traced_apart(tracer, Graph("slope", [time, state]), evaluated)
    tracer.builder.position = position
    inputs = dict(zip(graph.inputs[2:], read, strict=True))
    moved = [x for x, outer in inputs.items() if _may_be_active(tracer, [outer])]
    active = [x for x in moved if x.type.is_float]
    parts = [reshaped(el.cast(inputs[x], FLOAT), (x.type.size,)) for x in active]
    starts = [0, *itertools.accumulate(x.type.size for x in active)]

    def inlined(closed: Graph, t: Thing, y: Thing, p: Thing) -> tuple[Array, ...]:
        packed = value_of(p)
        own = [along(packed, 0, at, x.type.size) for at, x in zip(starts, active, strict=False)]
        pairs = zip([*graph.inputs[:2], *active], [value_of(t), value_of(y), *own], strict=True)
        given = inputs | {x: _like(x, each) for x, each in pairs}
        copies = {x: given[first] for x, first in zip(closed.inputs, graph.inputs, strict=True)}
        body = copied(Graph("slope", [], closed.nodes, closed.outputs), copies)
        if modes := tracer.float_modes():  # so that the derivatives' own calls give no warnings
            for node in all_nodes(body.nodes):
                node.position = node.position and node.position._replace(modes=modes)
        tracer.builder.graph.nodes += body.nodes
        tracer.builder.adopt(body.nodes)
        return tuple(map(Array, body.outputs))

    has_jacobian, orders = _has_slopes(graph, [graph.inputs[1]]), overrides.orders_wanted(tracer)
    obstacle = _obstacle(graph, moved) if orders > 0 else None
    switches = _moving_switches(graph, moved, orders) if orders > 0 and not obstacle else []
    if switches:
        jump = switches[0] if orders > 1 else _evident_jump(graph, moved, switches)
        if jump := jump or _earlier_jump(tracer, switches):
            obstacle = f"a right-hand side may switch at {jump.position}, at a time that can move"
    if tracer.open_sweeps > 2:
        obstacle = "an ODE has native derivatives only to the second order"
    watcher = watching(graph, [x.output for x in switches]) if switches and not obstacle else None
    p: Any = tracer.call(np.concatenate, ([tracer.call(np.zeros, (0,)), *map(Array, parts)],))
    return Field(
        slope=cast(Any, Intrinsic(lambda *point: inlined(graph, *point)[0])),
        p=p,
        has_jacobian=has_jacobian,
        is_active=bool(moved) and orders > 0,
        has_curvature=orders > 1,
        is_rough=any(steps.is_step(x) or x.primitive in _KINKS for x in _varying_nodes(graph)),
        obstacle=obstacle,
        watched=cast(Any, watcher and Intrinsic(functools.partial(inlined, watcher))),
        give_up=cast(Any, Intrinsic(functools.partial(_give_up, switches))),
    )


def _give_up(switches: list[Node]) -> None:
    text = f"named('{__name__}:_JUMPED').update({_places_of(switches)!r})"
    (ticket,) = SolverCall(UNREPORTED).emit(text, [])
    ensure(el.equal(ticket, 0), "an ODE's derivatives need more care")  # no ticket is 0


def _places_of(switches: list[Node]) -> tuple[str, ...]:
    return tuple(sorted({f"{x.position.file}:{x.position.line}" for x in switches if x.position}))


def _have_jumped(places: tuple[str, ...]) -> bool:
    return _JUMPED.issuperset(places)


def _like(like: Value, value: Value) -> Value:
    return with_kind(reshaped(el.cast(value, like.dtype), like.shape), like.type.kind)


@handles(may_be_active)
def _any_may_be_active(tracer: Tracer, *things: Thing) -> bool:
    values = [tracer.memory.value_of(each) for each in things if each is not None]
    return overrides.orders_wanted(tracer) > 0 and _may_be_active(tracer, values)


def _may_be_active(tracer: Tracer, values: list[Value]) -> bool:
    """Return False if the values follow from constants and from plain inputs of the graph alone."""
    producers, root = tracer.builder.producers, tracer.builder.root
    plain = set(root.inputs) - {root.inputs[number] for number in tracer.reader.boxed_inputs}

    def before(value: Value) -> list[Value]:
        if (node := producers.get(value)) is None or node.primitive is stop_gradient:
            return []
        return [x for x in node.uses() if x.type.is_inexact]

    def is_source(value: Value) -> bool:
        if (node := producers.get(value)) is None:  # as what a loop carries is
            return value.literal is None and value not in plain
        is_pure = all(x.primitive.effect in (Effect.NONE, Effect.EXIT) for x in all_nodes([node]))
        return value in tracer.sweep_sources or not is_pure

    return any(map(is_source, walk([x for x in values if x.type.is_inexact], before)))


def _has_slopes(graph: Graph, moved: list[Value]) -> bool:
    """Return whether forward mode can differentiate a closed graph in some of its inputs."""
    if any(node.primitive is custom_vjp for node in every_node(graph)):
        return False
    order = [*moved, *(x for x in graph.inputs if x not in moved)]
    inputs = [Value(x.type) for x in (*graph.outputs, *order)]
    with Builder(trial := Graph("trial", inputs)).active() as builder:
        builder.is_backward, own = True, Graph("slope", order, graph.nodes, graph.outputs)
        pulled_back(own, inputs[1 : 1 + len(moved)], inputs[1 + len(moved) :], inputs[:1], 0)
    refusals = (node for node in every_node(trial) if node.primitive is no_derivative)
    return not any(node.inputs[0].type.is_inexact for node in refusals)  # others test the data


def _obstacle(graph: Graph, active: list[Value]) -> str | None:
    """Say what keeps a right-hand side from having native derivatives, apart from switches."""
    nodes = list(every_node(graph))
    if len(nodes) > MOST_NODES:
        return "a right-hand side is too long for native derivatives"
    if any(node.primitive.effect is Effect.CALL for node in nodes):
        return "a right-hand side is recursive"
    is_complex = any(each.type.is_complex for each in active)
    if is_complex or not _has_slopes(graph, [graph.inputs[1], *active]):
        return "a right-hand side has a complex parameter, or no forward mode"
    return None


def _moving_switches(graph: Graph, active: list[Value], orders: int) -> list[Node]:
    """Return the nodes that may jump at a time that can move. To the second order, kinks do."""
    t, y = graph.inputs[:2]
    moving, varying = (_influenced(graph, sources) for sources in ([y, *active], [t, y]))

    def can_move(node: Node) -> bool:
        floats = [x for x in deciding(node) if x.type.is_inexact]
        return not (moving.isdisjoint(floats) or varying.isdisjoint(floats))

    def only_guards(node: Node) -> bool:  # as the test for infinities after a sparse product does
        is_test = node.primitive is el.isfinite
        return is_test and _influenced(graph, [node.output]).isdisjoint(graph.outputs)

    nodes = itertools.filterfalse(only_guards, filter(can_move, every_node(graph)))
    return [x for x in nodes if steps.is_step(x) or (orders > 1 and x.primitive in _KINKS)]


def _evident_jump(graph: Graph, active: list[Value], switches: list[Node]) -> Node | None:
    """Return a switch that cannot be shown to be a kink, if there is one.

    What moves a kink also has a smooth part in the slope, as `x` has in `x if x > 0 else 0`.
    """
    smooth = influences(graph.nodes, graph.outputs, lambda x: x.type.is_inexact)
    abrupt = _influenced(graph, [x for x in (*graph.inputs[:2], *active) if x not in smooth])
    for node in switches:
        if not (abrupt.isdisjoint(deciding(node)) and steps.can_be_watched(node)):
            return node
    return None


def _earlier_jump(tracer: Tracer, switches: list[Node]) -> Node | None:
    """Return the first switch if a graph has been left because of these, and guard that."""
    found = _have_jumped(places := _places_of(switches))
    why = f"the switches of a right-hand side have {'' if found else 'not '}jumped"
    source = Source(repr(places), "the switches")
    tracer.reader.guards.require_answer(_have_jumped, source, gives=found, why=why)
    return switches[0] if found else None


def _varying_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that take a float which changes along a solution."""
    varying = {x for x in _influenced(graph, graph.inputs[:2]) if x.type.is_inexact}
    return [node for node in every_node(graph) if not varying.isdisjoint(node.inputs)]


def _influenced(graph: Graph, sources: list[Value]) -> set[Value]:
    """Return all that depends on the sources, be it by the choice of a branch or a loop's end."""
    found, count = set(sources), 0
    while count < len(found):
        count, found = len(found), dependents(graph.nodes, found, lambda value: True)
        for node in all_nodes(graph.nodes):
            if node.regions and not found.isdisjoint(node.inputs[:1]):
                found.update(x for inner in all_nodes([node]) for x in inner.outputs)
    return found
