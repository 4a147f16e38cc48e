"""A function is a graph that a `call` node runs, and that uses nothing but its inputs.

A function is built *open*, as a region that uses outer values and symbols freely. Closing it gives
it an input for each of those. So a call's operands are its `count` arguments and then those values,
and its attribute `sizes` has the sizes. A `recur` node calls the function that it lies in, with new
arguments and the rest as it was.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pijit.ir.analysis import all_nodes
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Symbol, as_symbol, in_order_of_age, symbols_in
from pijit.ir.types import INT, Kind, Type


def closed(region: Graph) -> tuple[Graph, list[Value]]:
    """Return a copy of a region with an input for each outer value it uses, and those values.

    It takes views of outer buffers by itself, so that no two of its inputs share memory.
    """
    views: dict[Node, None] = {}

    def take(value: Value) -> None:
        step = current().producers.get(value)
        if value.type.kind is Kind.BUFFER and step and step.primitive.is_view:
            take(step.inputs[0])
            views[step] = None

    for value in region.captures():
        take(value)
    region = replace(region, nodes=[*views, *region.nodes])
    outer = list(dict.fromkeys(region.captures()))
    function = copied(replace(region, inputs=[*region.inputs, *outer]), {})
    for node in (each for each in all_nodes(function.nodes) if each.recurs):
        node.inputs = (*node.inputs[: len(region.inputs)], *function.inputs[len(region.inputs) :])
    return function, outer


def call_parts(
    region: Graph, arguments: Sequence[Value]
) -> tuple[tuple[Value, ...], dict[str, Any]]:
    """Make a region a function, and return the operands and attributes of a node that calls it."""
    function, outer = closed(region)
    sizes = tuple(symbol.size for symbol in free_symbols(function))
    function.inputs += [Value(Type(INT, (), Kind.PYTHON, size)) for size in sizes]
    return (*arguments, *outer), {"function": function, "count": len(arguments), "sizes": sizes}


def opened(call: Node) -> Graph:
    """Return a copy of the function that a node calls, as a region that uses outer values."""
    assert call.function
    count, inputs = call.attributes["count"], call.function.inputs
    copies: Copies = dict(zip(inputs[count:], call.inputs[count:], strict=False))
    region = copied(replace(call.function, inputs=inputs[:count]), copies)
    current().adopt(region.nodes)
    return region


def reclose(call: Node, region: Graph) -> None:
    """Make a `call` node run `region`, an edited result of `opened`, in place of its function."""
    call.inputs, call.attributes = call_parts(region, call.inputs[: len(region.inputs)])


def bindings(function: Graph, sizes: Sequence[Dim]) -> dict[Symbol, Dim]:
    """Return what each of a function's own symbols stands for in a call with these sizes."""
    inputs = function.inputs[len(function.inputs) - len(sizes) :]
    symbols = filter(None, (as_symbol(value.type.equals) for value in inputs))
    return dict(zip(symbols, sizes, strict=True))


def free_symbols(graph: Graph) -> list[Symbol]:
    """Return the symbols that a graph mentions without binding them, in order of appearance."""
    free: dict[Symbol, None] = {}
    bound: set[Symbol | None] = set()

    def mention(*things: object) -> None:
        free.update(dict.fromkeys(in_order_of_age(symbols_in(things).difference(bound))))

    mention(*(value.type for value in graph.inputs))
    for node in all_nodes(graph.nodes):
        bound.add(node.binds())
        bound.update(as_symbol(v.type.equals) for region in node.regions for v in region.inputs[:1])
        mention(*(value.type for value in node.outputs), *node.attributes.values())
    return list(free)


def with_functions(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Rewrite each function that a graph calls, just once if several nodes call it."""
    done: dict[Graph, Graph] = {}
    for node in all_nodes(graph.nodes):
        if function := node.function:
            if function not in done:
                done[function] = rewrite(function)
            node.attributes = node.attributes | {"function": done[function]}
    return graph
