"""Defines orders for the worker, and its replies, as plain data."""

import base64
import hashlib
import pickle
import re
import types
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypedDict

Form = dict[str, Any]  # of a graph, as `serialize` gives it
Positions = list[list[object] | None]  # each in its serial form

_NODE = "<node>"
_MENTION = re.compile(rf"{_NODE}:(\d+)")


class Terms(NamedTuple):
    """These are the ordering process's settings, which the worker uses in place of its own."""

    compilers: tuple[tuple[str, ...], ...]  # the commands to try, in turn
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
    # From a split's unchanging outputs and layouts, the worker can order its kernels by itself.
    sequel: tuple[Sequence[int], Sequence[int]] | None = None

    def key(self) -> str:
        """Return the hash under which the compile cache keeps the result."""
        digest = hashlib.sha256()
        pickler = pickle.Pickler(types.SimpleNamespace(write=digest.update), protocol=4)
        pickler.fast = True  # so that equal data give equal bytes, whatever parts they share
        pickler.dump([self.job, self.arguments, self.terms.own_code, self.terms.surroundings])
        return digest.hexdigest()


class Reply(TypedDict, total=False):
    result: str  # in base 64
    was_cached: bool
    cache_error: str
    error: str
    traceback: str
    is_stuck: bool  # the compiler ran out of time, and may still be running


def packed(orders: list[Order]) -> bytes:
    """Return orders as one line. A pickle keeps what a graph's nodes share, unlike JSON."""
    return base64.b64encode(pickle.dumps(orders)) + b"\n"


def unpacked(line: bytes) -> list[Order]:
    orders: list[Order] = pickle.loads(base64.b64decode(line)) if line else []
    return orders


def kernel_order(
    form: Form, layouts: Iterable[int], terms: Terms, is_exact: bool = False, may_bet: bool = True
) -> Order:
    arguments = [without_positions(form)[0], list(map(int, layouts)), is_exact, may_bet]
    return Order("kernel", arguments, terms)


def without_positions(form: Form) -> tuple[Form, Positions]:
    """Split a serial graph into itself without line numbers, which spoil caching, and those."""
    positions: Positions = []

    def numbered(node: Form) -> Form:
        positions.append(node["position"])
        return node | {"position": ["Position", _NODE, len(positions) - 1, "", None]}

    return form | {"graph": _with_nodes(form["graph"], numbered)}, positions


def with_positions(form: Form, positions: Positions) -> Form:
    """Put back the source lines that `without_positions` took, in a serial graph derived since."""

    def described(mention: re.Match[str]) -> str:
        position = positions[int(mention[1])]
        return f"{PurePath(str(position[1])).name}:{position[2]}" if position else "?"

    def restored(node: Form) -> Form:
        attributes = {
            name: _MENTION.sub(described, item) if isinstance(item, str) else item
            for name, item in node["attributes"].items()
        }
        position = node["position"] and positions[node["position"][2]]
        return node | {"position": position, "attributes": attributes}

    return form | {"graph": _with_nodes(form["graph"], restored)}


def _with_nodes(graph: Form, change: Callable[[Form], Form]) -> Form:
    """Return a serial graph with `change` applied to every node, custom rules' nodes last."""
    nodes: list[Form] = []

    def copied(region: Form) -> Form:
        copies = []
        for node in map(change, region["nodes"]):
            nodes.append(node)
            node["regions"] = list(map(copied, node["regions"]))
            copy_attribute(node, "function")
            copies.append(node)
        return region | {"nodes": copies}

    def copy_attribute(node: Form, name: str) -> None:
        if name in node["attributes"]:
            node["attributes"] = node["attributes"] | {name: copied(node["attributes"][name])}

    result = copied(graph)
    for node in nodes:  # which grows meanwhile
        copy_attribute(node, "rule")
        copy_attribute(node, "solver")
        tag, *callbacks = node["attributes"].get("callbacks", [None])
        if callbacks:
            node["attributes"] = node["attributes"] | {"callbacks": [tag, *map(copied, callbacks)]}
    return result
