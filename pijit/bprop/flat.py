"""Warns of a result that its inputs reach only through comparisons or integers.

Its derivative as a program is zero, which is seldom what a bisection or a search is meant to give.
"""

from collections.abc import Sequence
from contextvars import ContextVar

from pijit._support.settings import warn_once
from pijit.bprop.adjoints import active_values
from pijit.ir.analysis import all_nodes, pruned
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Effect, Graph, Node, Position, Value
from pijit.ops.primitives import elementwise as el

ROUNDING = (el.ceil, el.floor, el.floor_divide, el.rint, el.sign, el.trunc)
# This is cleared while pijit takes derivatives for a purpose of its own.
IS_ASKED_FOR = ContextVar("pijit asked for", default=True)


def first_cut(nodes: Sequence[Node], active: set[Value]) -> Node | None:
    """Return the first node that makes only bools or whole numbers of an active value.

    Nodes that take a derivative have none, since a slope may well be constant in parts.
    """
    for node in () if any(node.is_backward for node in all_nodes(nodes)) else all_nodes(nodes):
        is_discrete = node.outputs and not any(value.type.is_inexact for value in node.outputs)
        is_discrete = is_discrete or node.primitive in ROUNDING
        if is_discrete and not (node.regions or active.isdisjoint(node.inputs)):
            return node
    return None


def warn_if_flat(nodes: Sequence[Node], sources: Sequence[Value], results: Sequence[Value]) -> bool:
    """Warn if the results follow from the sources but have no slope; return whether they do so."""
    active = active_values(nodes, sources)
    if not active.isdisjoint(results):
        return False
    copies: Copies = {}
    graph = copied(Graph("flat", nodes=list(nodes), outputs=list(results)), copies, _if_it_computes)
    if cut := first_cut(pruned(graph).nodes, {copies.get(value, value) for value in active}):
        warn(cut.position)
    return cut is not None


def _if_it_computes(node: Node, copies: Copies) -> Node | None:
    return None if node.primitive.effect in (Effect.EXIT, Effect.HOST) else node


def warn(position: Position | None) -> None:
    if position and IS_ASKED_FOR.get():
        warn_once(
            f"flat at {position.file}:{position.line}",
            "the derivative is zero, because the input reaches the result only through comparisons "
            f"or integers, as at {position}. If the result solves an equation, differentiate that "
            "with pijit.implicit. If zero is meant, compare pijit.stop_gradient() of the input.",
        )
