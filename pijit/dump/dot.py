"""`as_dot` spells a dump's graphs and breaks in Graphviz's DOT language."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator

from pijit.dump import records
from pijit.dump.text import indented, printable
from pijit.ir.graph import Position
from pijit.ir.text_form import GraphRecord, NodeRecord, node_text

LONGEST_LINE = 60  # of a label
LONGEST_TEXT = 2000  # Graphviz refuses very long strings
FORWARD, BACKWARD, VALUE, BREAK = "#e3edff", "#ffe9dc", "#eceff3", "#fff3c4"
STYLE = (
    'graph [fontname="Helvetica", fontsize=11, labeljust=l, style=rounded, color="#9aa4b2",'
    " ranksep=0.3, nodesep=0.2]",
    'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", color="#9aa4b2",'
    " height=0.3]",
    'edge [color="#667085", arrowsize=0.6]',
)


def as_dot(document: records.Document) -> str:
    writer = _Writer()
    clusters = [line for subject in document["subjects"] for line in writer.subject(subject)]
    return "\n".join(["digraph pijit {", *indented([*STYLE, *clusters, *writer.edges]), "}\n"])


def _quoted(*lines: str) -> str:
    """Join lines into one quoted DOT string, with backslashes, quotes and `&` escaped."""
    texts = (printable(line)[:LONGEST_TEXT] for line in lines if line)
    escaped = (t.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for t in texts)
    return '"' + "\\n".join(escaped) + '"'


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 3]}..."


class _Writer:
    def __init__(self) -> None:
        self.edges: list[str] = []  # they come last, so that none draws a node into its cluster
        self._numbers = itertools.count()
        self._makers: dict[str | int, str] = {}  # of this graph, by a value's name or a node's id

    def subject(self, subject: records.Function | records.History) -> list[str]:
        if subject["kind"] == "tensor":
            graph = subject["graph"]
            lines = self._graph(graph, False) if graph else [self._box(VALUE, subject["name"])]
            return self._cluster(subject["name"], lines)
        lines = list(map(self._break, subject["breaks"]))
        for number, variant in enumerate(subject["variants"], 1):
            for program in variant["programs"]:
                if program["graph"]:
                    title = f"variant {number}, {variant['label']}: {program['title']}"
                    body = self._graph(program["graph"], program["is_backward"])
                    lines += self._cluster(title, body)
        return self._cluster(subject["label"], lines or [self._box(VALUE, "no graph")])

    def _cluster(self, title: str, lines: Iterable[str]) -> list[str]:
        body = indented([f"label={_quoted(title)}", *lines])
        return [f"subgraph cluster{next(self._numbers)} {{", *body, "}"]

    def _box(self, fill: str, *lines: str, name: str = "", more: str = "") -> str:
        name = name or f"n{next(self._numbers)}"
        return f'{name} [label={_quoted(*lines)}, fillcolor="{fill}"{more}]'

    def _break(self, each: records.Break) -> str:
        place = f" {Position(*each['place'])}" if each["place"] else ""
        remedy = each["cost"] if each["is_sequel"] else f"fix: {each['fix']}"
        advice = (f"why: {each['why']}"[:LONGEST_TEXT], remedy)
        lines = (line for text in advice for line in textwrap.wrap(text, LONGEST_LINE))
        heading = f"{each['title']} [{each['id']}]{place}"
        return self._box(BREAK, heading, *lines, more=", shape=note, style=filled")

    def _graph(self, graph: GraphRecord, is_backward: bool) -> list[str]:
        self._makers = {}
        return list(self._region(graph, is_backward, owner=None))

    def _region(self, graph: GraphRecord, is_backward: bool, owner: str | None) -> Iterator[str]:
        """Yield the DOT lines of a graph. A region's results get arrows to its node, `owner`."""
        for value in graph["inputs"]:
            self._makers[value["name"]] = name = f"n{next(self._numbers)}"
            yield self._box(VALUE, _short(value["name"]), value["type"], name=name)
        for node in graph["nodes"]:
            yield from self._node(node, is_backward)
        if graph["outputs"] and not owner:
            owner = f"n{next(self._numbers)}"
            yield self._box(VALUE, "return", name=owner)
        if owner:
            self._join(graph["outputs"], owner)

    def _node(self, node: NodeRecord, is_backward: bool) -> Iterator[str]:
        name = f"n{next(self._numbers)}"
        self._join(node["inputs"], name)
        self._join(node["after"], name, " [style=dashed]")
        literals = [each for each in node["inputs"] if each not in self._makers]
        attributes = (f"{key}={text}" for key, text in node["attributes"].items())
        place = str(Position(*node["places"][0])) if node["places"] else ""
        results = ", ".join(f"{each['name']} {each['type']}".strip() for each in node["outputs"])
        label = map(_short, (node["op"], ", ".join([*literals, *attributes]), results, place))
        fill = BACKWARD if is_backward or node["is_backward"] else FORWARD
        lines = [self._box(fill, *label, name=name, more=f", tooltip={_quoted(node_text(node))}")]
        for region in node["regions"]:
            body = self._region(region, is_backward, owner=name)
            lines += self._cluster(region["name"], body) if len(node["regions"]) > 1 else body
        self._makers |= {node["id"]: name} | {value["name"]: name for value in node["outputs"]}
        yield from self._cluster(f"{node['op']} {place}", lines) if node["regions"] else lines

    def _join(self, origins: Iterable[str | int], target: str, style: str = "") -> None:
        makers = dict.fromkeys(self._makers[each] for each in origins if each in self._makers)
        self.edges += [f"{maker} -> {target}{style}" for maker in makers]
