"""A piece of work for the worker, as plain data. Its hash is its key in the compile cache."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

Form = dict[str, Any]  # of a graph, as `serialize` gives it

_NODE = "<node>"
_MENTION = re.compile(rf"{_NODE}:(\d+)")


class Terms(NamedTuple):
    """What the process that orders has settled, so that the worker need not share its settings."""

    compiler: list[str]  # empty if there is none
    time_limit: float  # for one run of the compiler, in seconds
    own_code: str
    surroundings: str  # all else that a result depends on
    cache_folder: str | None
    cache_size: int
    is_strict: bool  # each pass is verified


class Order(NamedTuple):
    job: str
    arguments: list[Any]
    terms: Terms
    sequel: Any = None  # says what would be ordered next, if this process should end first

    @staticmethod
    def read(fields: list[Any]) -> "Order":
        job, arguments, terms, sequel = fields
        return Order(job, arguments, Terms(*terms), sequel)

    def key(self) -> str:
        text = json.dumps([self.job, self.arguments, self.terms.own_code, self.terms.surroundings])
        return hashlib.sha256(text.encode()).hexdigest()


def kernel_order(form: Form, layouts: Any, terms: Terms, is_exact: bool = False) -> Order:
    return Order("kernel", [without_positions(form)[0], list(map(int, layouts)), is_exact], terms)


def without_positions(form: Form) -> tuple[Form, list[Any]]:
    """Each node gets its number in place of its line, so that code which only moved still hits.

    Also gives the positions, by those numbers.
    """
    positions: list[Any] = []

    def numbered(node: Form) -> Form:
        positions.append(node["position"])
        return node | {"position": ["Position", _NODE, len(positions) - 1, "", None]}

    return form | {"graph": _with_nodes(form["graph"], numbered)}, positions


def with_positions(form: Form, positions: list[Any]) -> Form:
    """For a graph that was derived from a numbered one. Its messages may mention places too."""

    def described(mention: re.Match[str]) -> str:
        position = positions[int(mention[1])]
        return f"{PurePath(position[1]).name}:{position[2]}" if position else "?"

    def restored(node: Form) -> Form:
        attributes = {
            name: _MENTION.sub(described, item) if isinstance(item, str) else item
            for name, item in node["attributes"].items()
        }
        position = node["position"] and positions[node["position"][2]]
        return node | {"position": position, "attributes": attributes}

    return form | {"graph": _with_nodes(form["graph"], restored)}


def _with_nodes(graph: Form, change: Callable[[Form], Form]) -> Form:
    """Nodes are visited as `all_nodes` gives them, and then those of graphs among attributes."""
    nodes: list[Form] = []

    def copied(region: Form) -> Form:
        copies = []
        for node in map(change, region["nodes"]):
            nodes.append(node)
            node["regions"] = list(map(copied, node["regions"]))
            copies.append(node)
        return region | {"nodes": copies}

    result = copied(graph)
    for node in nodes:  # which grows meanwhile
        node["attributes"] = {
            name: copied(item) if isinstance(item, dict) else item
            for name, item in node["attributes"].items()
        }
    return result
