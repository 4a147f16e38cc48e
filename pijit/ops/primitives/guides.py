"""These primitives give a library's own result the derivative of an equal formula, its *guide*.

Differentiation follows the guide. A graph that is to run first loses its guides, so only those
parts of them are computed that a derivative reads.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pijit.ir.analysis import every_node, pruned
from pijit.ir.functions import with_functions
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import BOOL, Array, Type, computed
from pijit.ops.primitives.library import library, no_derivative

Form = tuple[Any, ...]  # an argument: a tag, and then its constant or the forms of its items

LARGEST_COPIED = 1000  # elements; compiled code may want coefficients writable and in C order
_REJECTIONS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError, Warning)


def _argument(form: Form, operands: Iterator[Array]) -> Any:
    tag, *parts = form
    if tag == "constant":
        return parts[0]
    if tag in ("list", "tuple"):
        items = [_argument(part, operands) for part in parts]
        return items if tag == "list" else tuple(items)
    x = np.asarray(next(operands))
    if tag == "number":
        return x.item()
    return x[()] if tag == "scalar" else x.copy() if x.size <= LARGEST_COPIED else x


def _call(
    *operands: Array, name: str, count: int, given: Form, named: tuple[tuple[str, Form], ...]
) -> tuple[object, ...]:
    rulers, rest = operands[:count], iter(operands[count:])
    args, kwargs = _argument(given, rest), {key: _argument(form, rest) for key, form in named}
    try:
        found = pkgutil.resolve_name(name)(*args, **kwargs)
    except _REJECTIONS:
        found = ()
    found = [*map(np.asarray, found if isinstance(found, tuple) else [found])]
    if [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape[1:]) for x in rulers]:
        return *(x[()] for x in found), np.True_
    return *(np.zeros(x.shape[1:], x.dtype)[()] for x in rulers), np.False_


def _types(*operands: Type, count: int, **_: object) -> tuple[Type, ...]:
    return *(computed(x.dtype, x.shape[1:]) for x in operands[:count]), computed(BOOL, ())


def _refuse(node: Node, operand: int, cotangents: tuple[Value | None, ...]) -> Value:
    """Serve a call that has no guide, naming it with the options that are words."""
    words = [repr(form[1]) for form in node.attributes["given"][1:] if _is_word(form)]
    words += [f"{key}={form[1]!r}" for key, form in node.attributes["named"] if _is_word(form)]
    name, place = node.attributes["name"].rpartition(":")[2], node.position
    of = f"{name}(){' with ' * bool(words)}{', '.join(words)}{f' at {place}' if place else ''}"
    given = (each for each in cotangents if each is not None)
    return no_derivative(*given, of=of, dtype=node.inputs[operand].dtype)


def _is_word(form: Form) -> bool:
    return form[0] == "constant" and isinstance(form[1], str)


# It calls the function `name` with arguments that are made from its later operands. The first
# `count` are empty stacks of the expected results. A last result says whether the call gave such.
delegate = library("delegate", _types, _call, _refuse)

# Its operands are a result and the guide, which has the same type and about the same value.
guided = Primitive(
    "guided",
    lambda result, guide: result,
    lambda result, guide: result.copy(),
    lambda node, operand, cotangent: cotangent if operand else None,
    "{0}",
    cost=0,
)


def unguided(graph: Graph) -> Graph:
    """Return the graph as it is to run. It can no longer be differentiated where it had guides."""
    if not any(node.primitive is guided for node in every_node(graph)):
        return graph
    return with_functions(pruned(_without_guides(graph, {}, {})), unguided)


def _without_guides(region: Graph, same: dict[Value, Value], equal: dict[Value, Value]) -> Graph:
    """Return a region whose nodes read results directly. Derivatives read them for guides too."""
    guides = {node.inputs[0]: node.inputs[1] for node in region.nodes if node.primitive is guided}
    equal, nodes = dict(equal), []
    for node in region.nodes:
        inputs = tuple(same.get(x, x) for x in node.inputs)
        if node.primitive is guided:
            same[node.output] = inputs[0]
            continue
        inputs = tuple(equal.get(x, x) for x in inputs) if node.is_backward else inputs
        regions = tuple(_without_guides(inner, same, equal) for inner in node.regions)
        nodes.append(replace(node, inputs=inputs, regions=regions))
        equal |= {guides[x]: x for x in node.outputs if x in guides}
    return replace(region, nodes=nodes, outputs=[same.get(x, x) for x in region.outputs])
