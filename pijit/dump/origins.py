"""`Origins` finds the user's lines behind each line of generated C.

The graph is numbered as it is for the worker, and the printer ends a statement with a comment that
holds its node's number. The loops around statements, and the nodes that got no statement of their
own, are credited here.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pijit.dump.records import Code, Origin
from pijit.executor.build.orders import without_positions
from pijit.ir.analysis import every_node
from pijit.ir.graph import Graph, Value
from pijit.ir.serial import deserialize, serialize
from pijit.ir.text_form import GraphRecord, Place, graph_lines, nodes_of, record_graph

Numbers = frozenset[int]  # of nodes

_COMMENT = re.compile(r" ?/\*((?: \w+:\d+)+) \*/$")
_NEST = re.compile(r"\b(?:nest|task)\d+(?=\(|_entry,)")
_LOOPS = "for (", "while ("


class Origins:
    def __init__(self, graph: Graph) -> None:
        form, positions = without_positions(serialize(graph))
        self.numbered = deserialize(form)
        self._places = list(map(_chain, positions))

    def of_graph(self, numbered: Graph) -> Code:
        record = record_graph(numbered)
        for node in nodes_of(record):
            node["places"] = node["places"] and self._places[node["places"][0][1]]
        return graph_code(record)

    def of_c(self, text: str, rewritten: Graph) -> Code:
        """Return a record of the C that was printed for `rewritten`, a form of `numbered`."""
        lines, numbers = _without_comments(text)
        guests = self._guests(rewritten, frozenset().union(*numbers))
        blocks = list(_blocks(lines))
        loops = [
            self._origin(first, last + 1, numbers[first])
            for first, last in blocks
            if numbers[first] and lines[first].lstrip().startswith(_LOOPS)
        ]
        _credit_the_rest(lines, numbers, blocks)
        origins: list[Origin] = []
        for start, own in enumerate(numbers):
            new = self._origin(start, start + 1, own, (x for n in own for x in guests.get(n, ())))
            if origins and origins[-1] | {"start": start, "stop": origins[-1]["stop"] + 1} == new:
                origins[-1]["stop"] += 1
            elif new["places"]:
                origins.append(new)
        return Code(language="c", lines=lines, origins=origins, loops=loops)

    def _origin(self, start: int, stop: int, own: Numbers, guests: Iterable[int] = ()) -> Origin:
        chains = [self._places[number] for number in (*sorted(own), *guests)]
        places = dict.fromkeys(place for chain in chains for place in chain[:1])
        callers = dict.fromkeys(place for chain in chains for place in chain[1:])
        return Origin(start=start, stop=stop, places=list(places), callers=list(callers))

    def _guests(self, graph: Graph, printed: Numbers) -> dict[int, list[int]]:
        """Map each printed node to those whose work its statements do too, as for a slice."""
        guests: dict[int, list[int]] = defaultdict(list)
        hosts_of: dict[Value, set[int]] = defaultdict(set)
        nodes = list(every_node(graph))
        for node in reversed(nodes):
            hosts = {host for value in node.outputs for host in hosts_of[value]}
            if node.position and node.position.line in printed:
                hosts = {node.position.line}
            elif node.position:
                for host in hosts:
                    guests[host].append(node.position.line)
            for value in node.inputs:
                hosts_of[value] |= hosts
        # Equal pieces of a long graph share one function, which has the numbers of the first.
        left = {node.position.line for node in nodes if node.position}
        for call in (node.position.line for node in nodes if node.function and node.position):
            later = range(call + 1, len(self._places))
            guests[call] += itertools.takewhile(lambda number: number not in left, later)
        return guests


def graph_code(graph: GraphRecord) -> Code:
    rows = list(graph_lines(graph))
    origins = [
        Origin(start=n, stop=n + 1, places=node["places"][:1], callers=node["places"][1:])
        for n, (_, _, node) in enumerate(rows)
        if node and node["places"]
    ]
    return Code(language="graph", lines=[code for code, _, _ in rows], origins=origins, loops=[])


def _chain(position: Any) -> list[Place]:
    """Return the line and the callers of a position in its serial form."""
    return [tuple(position[1:4]), *_chain(position[4])] if position else []


def _without_comments(text: str) -> tuple[list[str], list[Numbers]]:
    """Return the lines, and the numbers that each had. A comment alone speaks of the next line."""
    lines, numbers, own = [], [], Numbers()
    for line in text.splitlines():
        if found := _COMMENT.search(line):
            line = line[: found.start()]
            own = Numbers(int(word.rpartition(":")[2]) for word in found[1].split())
        if line or not found:
            lines.append(line)
            numbers.append(own)
            own = Numbers()
    return lines, numbers


def _blocks(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last line of each block, inner blocks first."""
    open_blocks: list[int] = []
    for number, line in enumerate(lines):
        if line.strip() in ("}", "};"):
            yield open_blocks.pop(), number
        elif line.endswith("{") and line.strip() != "} else {":
            open_blocks.append(number)


def _credit_the_rest(
    lines: list[str], numbers: list[Numbers], blocks: list[tuple[int, int]]
) -> None:
    """Credit a loop or a nest's call to what it runs, and other lines to the block around them."""
    nests: dict[str, Numbers] = {}
    for first, last in blocks:
        head, inner = lines[first].lstrip(), range(first + 1, last)
        nest = _NEST.search(head) if head.startswith("PJ_NEST") else None
        for number in (n for n in inner if not numbers[n]):
            called = _NEST.search(lines[number])
            numbers[number] = nests.get(called[0], Numbers()) if called else numbers[first]
        if not numbers[first] and (nest or head.startswith(_LOOPS)):
            numbers[first] = Numbers().union(*numbers[first:last])
        numbers[last] = numbers[first]
        if lines[first - 1].lstrip().startswith("PJ_VECTOR_LOOP"):
            numbers[first - 1] = numbers[first]
        if nest:
            nests[nest[0]] = numbers[first]
