"""Checks that a graph is well formed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pijit.ir.analysis import all_nodes
from pijit.ir.builder import result_types
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Shape, Symbol, symbols_in
from pijit.ir.types import DType, Type


class InvalidGraph(Exception):
    """A graph, or a kernel that was made from one, is not well formed."""


@contextmanager
def blaming(step: str) -> Iterator[None]:
    """Add the name of the compiler's `step` to any `InvalidGraph` that the block raises."""
    try:
        yield
    except InvalidGraph as error:
        raise InvalidGraph(f"after {step}, {error}") from error


def verify(graph: Graph) -> None:
    """Raise unless each value and symbol is defined once and before its uses, and types agree."""
    if unbound := symbols_in(tuple(graph.assumptions)) - graph.input_symbols().keys():
        raise InvalidGraph(f"an assumption is about {_names(unbound)}, which no input gives")
    _verify_region(graph, set(), set())


def _verify_region(graph: Graph, outer: set[Value], outer_symbols: set[Symbol]) -> None:
    defined, symbols = set(outer), outer_symbols | graph.input_symbols().keys()

    def define(value: Value) -> None:
        if value in defined or value.literal is not None:
            raise InvalidGraph(f"{value} is defined twice")
        defined.add(value)

    def use(value: Value, user: object) -> None:
        if value.literal is None and value not in defined:
            raise InvalidGraph(f"{user} uses {value}, which is not defined there")

    for value in graph.inputs:
        define(value)
    for node in graph.nodes:
        for value in node.inputs:
            use(value, node.primitive)
        if bound := node.binds():
            symbols.add(bound)
        mentioned = (*node.attributes.values(), *(value.type for value in node.outputs))
        if unbound := symbols_in(mentioned) - symbols:
            raise InvalidGraph(f"{node.primitive} uses {_names(unbound)}, which nothing binds")
        for region in node.regions:
            _verify_region(region, defined, symbols)
        if node.function:
            _verify_function(node.function, node.inputs)
        _verify_types(node)
        for value in node.outputs:
            define(value)
    for value in graph.outputs:
        use(value, f"the result of {graph.name}")


def _verify_function(function: Graph, operands: tuple[Value, ...]) -> None:
    _verify_region(function, set(), set())
    for node in (each for each in all_nodes(function.nodes) if each.recurs):
        own = [*function.inputs[: len(operands)], *function.outputs]
        if forms([*node.inputs, *node.outputs]) != forms(own):
            raise InvalidGraph(f"{function.name} calls itself with other types")


def forms(values: Iterable[Value | Type]) -> list[tuple[DType, Shape]]:
    return [(value.dtype, value.shape) for value in values]


def _verify_types(node: Node) -> None:
    # The rewrites number the calls to Python, which is nothing to the primitives.
    attributes = {name: item for name, item in node.attributes.items() if name != "call"}
    try:
        expected = result_types(node.primitive, node.inputs, attributes, node.regions)
    except (AssertionError, TypeError) as error:
        raise InvalidGraph(f"{node.primitive} rejects {node.inputs}: {error}") from error
    if forms(expected) != forms(node.outputs):
        raise InvalidGraph(f"{node.primitive} gives {expected}, not {node.outputs}")


def _names(symbols: set[Symbol]) -> str:
    return ", ".join(sorted(symbol.name for symbol in symbols))
