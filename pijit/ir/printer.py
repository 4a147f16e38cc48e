"""Graphs as text."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pijit.ir.graph import Graph, Node, Value
from pijit.ir.types import short_name

COMMENT_COLUMN = 72


def print_graph(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, "graph"))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def graph(self, graph: Graph, keyword: str) -> Iterator[str]:
        yield f"{keyword} {graph.name}({self._define(graph.inputs)}):"
        for assumption in graph.assumptions:
            yield f"  assume {assumption.render()}"
        for node in graph.nodes:
            yield f"  {self._node(node)}"
            for region in (
                *node.regions,
                *(x for x in node.attributes.values() if isinstance(x, Graph)),
            ):
                yield from (f"    {line}" for line in self.graph(region, "region"))
        yield f"  return {', '.join(map(self._use, graph.outputs))}".rstrip()

    def _node(self, node: Node) -> str:
        attributes = [f"{name}={_attribute(item)}" for name, item in node.attributes.items()]
        text = f"{node.primitive}({', '.join([*map(self._use, node.inputs), *attributes])})"
        if node.outputs:
            text = f"{self._define(node.outputs)} = {text}"
        if node.position is None:
            return text
        return f"{text:{COMMENT_COLUMN}}  # {'gradient of ' * node.is_backward}{node.position}"

    def _define(self, values: Iterable[Value]) -> str:
        texts = []
        for value in values:
            name = f"%{value.name}"
            if value.name is None or name in self._names.values():
                name = f"%{next(self._numbers)}"
            self._names[value] = name
            texts.append(f"{name}: {value.type}")
        return ", ".join(texts)

    def _use(self, value: Value) -> str:
        if value.literal is None:
            return self._names[value]
        if value.shape:
            return " ".join(np.array2string(value.literal, separator=", ", threshold=8).split())
        return str(value.literal)


def _attribute(item: Any) -> str:
    if isinstance(item, Graph):
        return item.name
    return short_name(item) if isinstance(item, np.dtype) else repr(item)
