"""Converts graphs to plain JSON data and back. Equal graphs give equal data.

Equal types and positions share one list, which saves most of the memory and the time. So no part of
a serial form may be changed in place.
"""

import base64
import functools
from typing import Any

import numpy as np

from pijit.ir.graph import PRIMITIVES, Graph, Node, Position, Value
from pijit.ir.sizes import Condition, Opaque, Size, Symbol
from pijit.ir.types import DTYPES, Kind, Type

VERSION = 1

_RECORDS = {record.__name__: record for record in (Condition, Opaque, Position, Symbol, Type)}


def serialize(graph: Graph) -> dict[str, object]:
    return {"version": VERSION, "graph": _write_graph(graph, {})}


def deserialize(form: dict[str, Any]) -> Graph:
    if form.get("version") != VERSION:
        raise ValueError(f"graph format {form.get('version')!r} is not the supported {VERSION}")
    return _read_graph(form["graph"], [], {})


def _write_graph(graph: Graph, numbers: dict[Value, int]) -> dict[str, object]:
    def define(value: Value) -> object:
        numbers[value] = len(numbers)
        return [_write_shared(value.type), value.name]

    def use(value: Value) -> object:
        if value.literal is None:
            return numbers[value]
        return [_write_shared(value.type), base64.b64encode(value.literal.tobytes()).decode()]

    return {
        "name": graph.name,
        "inputs": [define(value) for value in graph.inputs],
        "assumptions": _write(tuple(graph.assumptions)),
        "nodes": [
            {
                "op": node.primitive.name,
                "inputs": [use(value) for value in node.inputs],
                "attributes": {name: _write(item) for name, item in node.attributes.items()},
                "regions": [_write_graph(region, numbers) for region in node.regions],
                "outputs": [define(value) for value in node.outputs],
                "position": _write_shared(node.position),
                "backward": node.is_backward,
                "groups": list(node.groups),
            }
            for node in graph.nodes
        ],
        "outputs": [use(value) for value in graph.outputs],
    }


def _read_graph(form: dict[str, Any], values: list[Value], known: dict[int, Any]) -> Graph:
    def shared(item: object) -> Any:
        return known[id(item)] if id(item) in known else known.setdefault(id(item), _read(item))

    def define(item: list[Any]) -> Value:
        values.append(Value(shared(item[0]), item[1]))
        return values[-1]

    def use(item: int | list[str]) -> Value:
        if isinstance(item, int):
            return values[item]
        type = shared(item[0])
        data = np.frombuffer(base64.b64decode(item[1]), type.dtype)
        return Value(type, literal=data.reshape(type.shape)[()])

    graph = Graph(form["name"], [define(item) for item in form["inputs"]])
    graph.assumptions = list(_read(form["assumptions"]))
    for node in form["nodes"]:
        graph.nodes.append(
            Node(
                PRIMITIVES[node["op"]],
                inputs=tuple(map(use, node["inputs"])),
                attributes={name: _read(item) for name, item in node["attributes"].items()},
                regions=tuple(_read_graph(region, values, known) for region in node["regions"]),
                outputs=tuple(map(define, node["outputs"])),
                position=shared(node["position"]),
                is_backward=node["backward"],
                groups=tuple(node["groups"]),
            )
        )
    graph.outputs = [use(item) for item in form["outputs"]]
    return graph


def _write(item: object) -> object:
    """Return an item as JSON data, in which all but a scalar or a graph is a tagged list."""
    if item is None or isinstance(item, int | str):
        return item
    if isinstance(item, tuple):
        return [type(item).__name__, *map(_write, item)]
    if isinstance(item, Size):
        return ["Size", *map(_write, sorted(item.terms.items(), key=repr))]
    if isinstance(item, Graph):  # a closed one
        return _write_graph(item, {})
    if isinstance(item, Kind):
        return ["Kind", item.value]
    if isinstance(item, np.dtype):
        return ["dtype", item.str]
    raise TypeError(f"{item!r} has no serial form")


_write_shared = functools.lru_cache(maxsize=2048)(_write)


def _read(item: object) -> Any:
    if isinstance(item, dict):
        return _read_graph(item, [], {})
    if not isinstance(item, list):
        return item
    tag, *parts = map(_read, item)
    match tag:
        case "tuple":
            return tuple(parts)
        case "Size":
            return Size(dict(parts))
        case "Kind":
            return Kind(parts[0])
        case "dtype":
            return DTYPES[np.dtype(parts[0])]
    return _RECORDS[tag](*parts)
