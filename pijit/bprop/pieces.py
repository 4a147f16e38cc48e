"""Defines pieces: copies of the nodes after one node, for rules where the chain rule is 0 / 0."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pijit._support.trees import walk
from pijit.bprop.adjoints import Adjoints
from pijit.bprop.squares import Surroundings
from pijit.ir.analysis import with_own_regions
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, emit_copies
from pijit.ir.graph import Effect, Node, Value
from pijit.ir.types import Kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.spectra import SPECTRA

Seeds = Iterable[tuple[Value, Value]]
ByValue = Mapping[Value, Value]
Backpropagate = Callable[[Sequence[Node], Seeds, Sequence[Value]], list[Value | None]]


def may_vary(value: Value) -> bool:
    """Return whether a value is computed from any float that is not a constant."""
    producers = current().producers
    floats = walk(
        [value],
        lambda x: producers[x].inputs if x in producers else (),
        lambda x: x.literal is None and x.type.is_inexact,
    )
    makers = map(producers.get, floats)
    return any(not n or n.regions or n.primitive.effect is not Effect.NONE for n in makers)


def can_run_again(node: Node) -> bool:
    """Return whether a copy of the node is safe to run and to differentiate at other values."""
    has_own_rule = node.primitive in SPECTRA or "rule" in node.attributes
    return not has_own_rule and node.primitive.effect not in (Effect.HOST, Effect.CALL)


def cone(ends: Iterable[Value], passes: Callable[[Node], bool]) -> tuple[set[Node], list[Value]]:
    """Walk back from `ends` through the nodes that `passes` accepts; return nodes and inputs."""
    nodes, starts, pending = set[Node](), list[Value](), list(ends)
    while pending:
        node = current().producers.get(value := pending.pop())
        if node is None or not passes(node):
            starts.append(value)
        elif node not in nodes:
            nodes.add(node)
            pending += node.uses()
    return nodes, [value for value in dict.fromkeys(starts) if value.literal is None]


def described(node: Node) -> str:
    """Return a node's name and source line for an error message, as in "eigh() at fit.py:12"."""
    name = node.primitive.name.removeprefix("scipy_")
    return f"{name}() at {node.position}" if node.position else f"{name}()"


class Reversal(Surroundings):
    """A reversal holds the nodes being differentiated, and lets a rule differentiate copies."""

    def __init__(
        self, nodes: Sequence[Node], active: set[Value], backpropagate: Backpropagate
    ) -> None:
        super().__init__(nodes, active)
        self.backpropagate = backpropagate  # passed in, since `reverse.py` imports the rules

    def pull_copies(
        self, nodes: Sequence[Node], copies: Copies, seeds: ByValue, sources: Sequence[Value]
    ) -> list[Value | None]:
        """Emit the nodes again with operands replaced by `copies`, and the `sources`' gradients."""
        again = emit_copies(nodes, copies)
        for node in again:
            node.groups = ()
        return self.backpropagate(again, [(copies[x], seed) for x, seed in seeds.items()], sources)


def _by_its_guide(node: Node) -> Node:
    """Return a node that follows its guide, since the library's result is for the true values."""
    return replace(node, inputs=node.inputs[1:] * 2) if node.primitive is guided else node


class Piece:
    """A piece is a copy of the nodes just after `root`, to be differentiated at other values.

    `cotangents` collects what the rest of the graph sends back to the piece's values.
    """

    def __init__(self, root: Node, nodes: Sequence[Node], around: Reversal) -> None:
        self.root, self.members, self._around = root, set(nodes), around
        self._nodes = [_by_its_guide(with_own_regions(node)) for node in nodes]  # before any tape
        made = (value for node in (root, *nodes) for value in node.outputs)
        self.values = dict.fromkeys(
            v for v in made if v.type.is_inexact and v.type.kind is not Kind.BUFFER
        )
        self.cotangents: dict[Value, Value] = {}
        self.seeded: set[Value] = set()  # the values whose cotangents the sweep was given

    def note(self, value: Value, contribution: Value) -> None:
        total = self.cotangents.get(value)
        self.cotangents[value] = contribution if total is None else total + contribution

    def pull(
        self, point: Sequence[Value], cotangents: ByValue, stand_ins: Copies | None = None
    ) -> list[Value | None]:
        """Emit the gradient in `root`'s results, supposing that those results were `point`.

        `cotangents` are for the piece's values. `stand_ins` replace its operands from elsewhere.
        """
        sources = [el.identity(x, distinct=True) for x in point]
        copies = dict(zip(self.root.outputs, sources, strict=False)) | (stand_ins or {})
        return self._around.pull_copies(self._nodes, copies, cotangents, sources)

    def rates(
        self, point: Sequence[Value], cotangents: ByValue, place: int, along: Value
    ) -> list[Value | None]:
        """Emit second derivatives: how `pull(point, ...)` changes as `point[place]` moves `along`.

        They are symmetric, so this is the gradient of the slope in the direction of the move.
        """
        graph, sources = current().graph, [el.identity(x, distinct=True) for x in point]
        earlier = set(graph.nodes)
        slope = self.pull(sources, cotangents)[place]
        nodes = [node for node in graph.nodes if node not in earlier]
        return self._around.backpropagate(nodes, [] if slope is None else [(slope, along)], sources)


class Watcher:
    """A watcher follows a sweep, and gives each piece the cotangents sent to it from outside."""

    def __init__(self, pieces: Iterable[Piece], adjoints: Adjoints) -> None:
        self._adjoints, self._pieces = adjoints, dict[Value, list[Piece]]()
        for piece in pieces:
            for value in piece.values:
                self._pieces.setdefault(value, []).append(piece)
                if adjoints.has(value):
                    piece.note(value, adjoints.narrow(value))
                    piece.seeded.add(value)

    @property
    def has_pieces(self) -> bool:
        return bool(self._pieces)

    @contextmanager
    def reversing(self, node: Node) -> Iterator[None]:
        """Wrap the pullback of `node`, and report what it adds to each piece's adjoints."""
        used = dict.fromkeys(node.uses()) if self._pieces else {}
        told = {v: [p for p in self._pieces.get(v, ()) if node not in p.members] for v in used}
        before = {value: self._adjoints.take(value) for value, pieces in told.items() if pieces}
        yield
        for value, total in before.items():
            for piece in told[value] if self._adjoints.has(value) else ():
                piece.note(value, self._adjoints.narrow(value))
            if total is not None:
                self._adjoints.add(value, total)
