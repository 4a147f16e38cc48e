"""Notes each discrete choice, such as `y > 0`, that an ODE's right-hand side makes on floats.

All work on Tensors is either a graph, if only of one operation, or a call that pijit has no
definition of. This module watches both, so it sees an `if`, a mask and an index alike.
"""

import collections
import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import to_host
from pijit._support.errors import SideExit
from pijit._support.libraries import library_of
from pijit._transforms.ode import steps
from pijit.autograd.modes import ONLOOKER, setting
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.refusals import users_position
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.tensor import Tensor
from pijit.bprop.decisions import deciding
from pijit.executor.backends.numpy.code import NumpyCode
from pijit.ir.analysis import all_nodes, dependents, pruned
from pijit.ir.builder import Builder
from pijit.ir.cloning import Copies, emit_copies
from pijit.ir.graph import Graph, Node, Position, Value
from pijit.ir.text_form import places_of
from pijit.ir.types import FLOAT, INT, Array, Kind, Type
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_sum


class _Study:
    """A study finds the nodes of a recorded graph whose results may jump as its floats vary."""

    def __init__(self, recorded: RecordedGraph) -> None:
        self.graph, _ = _copied(recorded.graph)
        self._boxed = recorded.boxed
        self._noted: dict[tuple[tuple[int, ...], bool], set[Node]] = {}
        self._pickers: dict[tuple[Node, int], RecordedGraph] = {}

    @functools.cached_property
    def code(self) -> NumpyCode:
        return NumpyCode(self.graph, is_observed=True)

    def noted(self, inputs: tuple[int, ...], by_sign: bool) -> set[Node]:
        """Return the nodes that depend on these inputs and can jump, like `floor` or `<`.

        With `by_sign`, every elementwise node counts as one that can jump.
        """
        if (inputs, by_sign) not in self._noted:
            nodes, sources = self.graph.nodes, (self.graph.inputs[n] for n in inputs)
            moved = dependents(nodes, sources, lambda value: value.type.is_inexact)
            self._noted[inputs, by_sign] = {
                node
                for node in all_nodes(nodes)
                if (node.primitive.is_elementwise if by_sign else steps.is_step(node))
                and any(value in moved and value.type.is_inexact for value in deciding(node))
            }
        return self._noted[inputs, by_sign]

    def picker(self, node: Node, operand: int) -> RecordedGraph:
        """Return a graph that computes a weighted sum of some elements of a node's operand.

        Three extra inputs say which execution of the node is meant, and the range of elements.
        """
        if (node, operand) not in self._pickers:
            graph, copies = _copied(self.graph)
            with Builder(graph).active() as builder:
                integer = Type(INT, (), Kind.PYTHON)
                names = "turn", "start", "stop"
                turn, start, stop = (builder.add_input(integer, name) for name in names)
                with _inserting(builder, graph.nodes, 0):
                    count = buffers.allocate(builder.literal(0, INT))
                    found = buffers.allocate(builder.literal(0, FLOAT))
                copy = builder.producers[copies[node.outputs[0]]]
                regions = (region for each in all_nodes(graph.nodes) for region in each.regions)
                home = next((each for each in regions if copy in each.nodes), graph).nodes
                with _inserting(builder, home, home.index(copy)):
                    end = el.where(el.equal(buffers.read(count), turn), stop, start)
                    digest = _digest(copy.inputs[operand], start, end)
                    buffers.store(buffers.accumulate, found, digest)
                    buffers.store(buffers.accumulate, count, builder.literal(1, INT))
                graph.outputs = [buffers.read(found)]
            made = RecordedGraph(pruned(graph), self._boxed, Tensor._of, None, False)
            self._pickers[node, operand] = made
        return self._pickers[node, operand]


def _digest(array: Value, start: Value, stop: Value) -> Value:
    """Emit a checksum of `array.flat[start:stop]`: a sum with uneven weights, the first being 1."""
    flat, places = move.reshape(array, shape=(array.type.size,)), move.iota(length=array.type.size)
    flat = el.real_part(flat * (1 + 2j)) if flat.type.is_complex else flat
    weighted = el.cast(flat, FLOAT) * el.cos(el.cast(places - start, FLOAT))
    chosen = el.where((places >= start) & (places < stop), weighted, 0)
    return move.reshaped(reduce_sum(chosen, axes=(0,)), ())


def _copied(graph: Graph) -> tuple[Graph, Copies]:
    copies: Copies = {}
    copy = Graph(graph.name, list(graph.inputs), assumptions=graph.assumptions)
    with Builder(copy).active():
        emit_copies(graph.nodes, copies)
    return copy, copies


@contextlib.contextmanager
def _inserting(builder: Builder, nodes: list[Node], place: int) -> Iterator[None]:
    with builder.inside(added := Graph("added")):
        yield
    nodes[place:place] = added.nodes


_STUDIES: weakref.WeakKeyDictionary[RecordedGraph, _Study] = weakref.WeakKeyDictionary()


class Step(NamedTuple):
    """A step is one execution of a node that can jump, like `floor`; `turn` counts executions."""

    study: _Study
    inputs: Sequence[Tensor]
    node: Node
    turn: int
    operands: steps.Arrays
    signed: int | None = None  # the operand whose signs are the levels, if that is what is noted

    def digest(self, operand: int, start: int, stop: int) -> object:
        """Return a Tensor with a weighted sum of elements `start` to `stop` of one operand."""
        results = self.study.picker(self.node, operand).run(*self.inputs, self.turn, start, stop)
        assert results
        return results[1]


class Decision(NamedTuple):
    position: Position | None
    levels: Array
    has_gradient: bool  # whether an operand needs a gradient
    step: Step | None  # None for a call that pijit has no definition of
    arguments: Sequence[Tensor] = ()  # of such a call

    def digests(self) -> list[object]:
        """Return a weighted sum, with its gradient, of each float operand of the comparison."""
        if self.step:
            floats = ((n, x) for n, x in enumerate(self.step.operands) if x.dtype.kind in "fc")
            return [self.step.digest(n, 0, x.size) for n, x in floats]
        return [
            np.real(np.ravel(x) @ np.exp(1j * np.arange(1, x.size + 1))) for x in self.arguments
        ]


class Decisions:
    """`Decisions` collects the outcome of each comparison or rounding made within `noting()`.

    With `by_sign`, the sign of every operand is collected instead. That finds the cause of a jump
    that no comparison makes, as in `x / abs(x)`.
    """

    def __init__(self, by_sign: bool = False) -> None:
        self.by_sign = by_sign
        self.made: dict[tuple[object, ...], Decision] = {}
        self._turns: collections.Counter[object] = collections.Counter()

    def noting(self) -> contextlib.AbstractContextManager[None]:
        return setting(ONLOOKER, self)

    def add(self, decision: Decision) -> None:
        place = decision.position, decision.step and decision.step.node
        self._turns[place] += 1
        self.made[*place, self._turns[place]] = decision

    def see_graph(self, recorded: RecordedGraph, inputs: Sequence[Tensor]) -> None:
        if recorded not in _STUDIES:
            _STUDIES[recorded] = _Study(recorded)
        study = _STUDIES[recorded]
        if not (noted := study.noted(tuple(recorded.boxed), self.by_sign)):
            return
        inputs = list(map(_snapshot, inputs))
        if recorded.program.matches(*(data := tuple(map(data_of, inputs)))):
            active = tuple(n for n in recorded.boxed if inputs[n].requires_grad)
            moved, turns = study.noted(active, self.by_sign), dict.fromkeys(noted, 0)
            with contextlib.suppress(SideExit):  # the real run leaves there too
                study.code.run(data, {}, _Observer(self, study, inputs, turns, moved))

    def see_call(self, operands: Sequence[Tensor], result: object) -> None:
        floats = [_snapshot(each) for each in operands if each.dtype.kind in "fc"]
        if floats and not self.by_sign:
            has_gradient = any(each.requires_grad for each in floats)
            self.add(Decision(users_position(), np.array(result), has_gradient, None, floats))

    def agree_with(self, other: "Decisions") -> bool:
        return self.made.keys() == other.made.keys() and not any(self.differences(other))

    def differences(self, other: "Decisions") -> Iterator[tuple[Decision, Decision]]:
        """Yield the pairs of comparisons that came out one way here and another way in `other`."""
        for key, own in self.made.items():
            theirs = other.made.get(key)
            if theirs and not _are_equal(own.levels, theirs.levels):
                yield own, theirs


@dataclasses.dataclass
class _Observer:
    _decisions: Decisions
    _study: _Study
    _inputs: Sequence[Tensor]
    _turns: dict[Node, int]  # how often each noted node has run
    _moved: set[Node]  # those that depend on a Tensor that needs a gradient
    _operands: steps.Arrays = ()

    def before(self, node: Node, inputs: tuple[object, ...]) -> None:
        if node in self._turns:
            self._operands = list(map(np.array, inputs))

    def after(self, node: Node, outputs: tuple[object, ...]) -> None:
        if node not in self._turns:
            return
        step = Step(self._study, self._inputs, node, self._turns[node], self._operands)
        self._turns[node] += 1
        if self._decisions.by_sign:
            reals = ((n, x) for n, x in enumerate(step.operands) if x.dtype.kind == "f")
            found = [(np.signbit(x), step._replace(signed=n)) for n, x in reals]
        else:
            found = [(steps.levels_of(node, step.operands, outputs[0]), step)]
        position = _users_line(node.position) or users_position()
        for levels, each in found:
            self._decisions.add(Decision(position, levels, node in self._moved, each))


def _are_equal(one: Array, other: Array) -> bool:
    """Return whether two arrays are equal, counting NaNs as equal. Equal bytes settle it fast."""
    return one.tobytes() == other.tobytes() or np.array_equal(one, other, equal_nan=True)


def _snapshot(thing: object) -> Any:
    """Copy an argument to the host, so that later writes miss it. A Tensor keeps its gradient."""
    data = to_host(plain_copy(thing))
    return Tensor._of(data, thing._slot) if type(thing) is Tensor else data


def _users_line(position: Position | None) -> Position | None:
    """Return the innermost line of a call chain that is the user's, or else is not pijit's."""
    chain = (Position(*place) for place in places_of(position))
    others = (each for each in chain if library_of(each.file) != "pijit")
    return min(others, key=lambda each: library_of(each.file) is not None, default=None)
