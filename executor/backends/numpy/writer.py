"""Writes a graph as Python statements.

Values are deleted when they are spent, and their memory is reused where NumPy allows.
"""

import itertools
from collections.abc import Iterable, Sequence

from pijit._support.codegen import Namespace, tuple_text
from pijit.executor.backends.numpy.float_events import unlogged
from pijit.ir.analysis import all_nodes, buffer_owners, every_node, written_buffers
from pijit.ir.functions import bindings
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Size, as_symbol, render
from pijit.ir.types import Kind
from pijit.ops.primitives import buffers, control, host, runtime
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move

_KEEPING = (control.push, control.call, control.recur, host.pause)
_WHOLE_VIEWS = (move.reshape, el.identity)
_SCALAR_FORMS = {
    **{el.add: "{0} + {1}", el.subtract: "{0} - {1}", el.negative: "-{0}"},
    **{el.multiply: "{0} * {1}", el.divide: "{0} / {1}", el.square: "{0} * {0}"},
    **{el.less: "{0} < {1}", el.less_equal: "{0} <= {1}", el.equal: "{0} == {1}"},
    **{el.greater: "{0} > {1}", el.greater_equal: "{0} >= {1}"},
    el.mul_zero: "{0} * {1} if {0} and {1} else {0}.dtype.type(0)",
}


def _takes_an_element(node: Node) -> bool:
    is_reshape = node.primitive is move.reshape
    return is_reshape and not node.output.shape and node.output.type.kind is Kind.SCALAR


def _may_keep(node: Node) -> bool:
    """Return whether the node may hold on to the memory of an array that it uses, or hand it on."""
    inner = list(all_nodes([node]))
    if any(each.primitive in _KEEPING for each in inner):
        return True
    made = (value for each in inner[1:] for value in each.outputs)
    may_be_a_view = any(value.type.kind is Kind.ARRAY and not value.shape for value in made)
    return bool(node.regions) and (may_be_a_view or any(value.shape for value in node.outputs))


def _shortcut(node: Node, operands: list[str], call: str) -> str:
    """Return Python's own syntax for a node if it has any, since that is quicker than `call`."""
    primitive = node.primitive
    if primitive is host.pause:
        return f"pause({node.attributes['slot']}, {tuple_text(operands[:-1])})"
    if primitive is runtime.check:
        return f"{operands[0]} or {call}"
    if primitive is el.identity:
        return operands[0]
    if primitive is move.window and set(node.attributes["steps"]) == {1}:
        boxes = zip(node.attributes["starts"], node.output.shape, strict=True)
        slices = (f"{render(start)}:{render(start + length)}" for start, length in boxes)
        return f"{operands[0]}[{', '.join(slices)}]"
    if _takes_an_element(node):
        return f"{operands[0]}.flat[0]"
    if primitive is move.reshape or (primitive is move.broadcast and node.output.type.size == 1):
        return f"{operands[0]}.reshape({tuple_text(map(render, node.output.shape))})"
    if primitive is control.pop:
        return f"{operands[0]}.pop()"
    if primitive in _SCALAR_FORMS and all(v.type.is_float and not v.shape for v in node.inputs):
        return _SCALAR_FORMS[primitive].format(*operands)
    return call


class _Lifetimes:
    """This knows when the values of one region are last used, and whose memory they are in."""

    def __init__(self, graph: Graph, memory_of: dict[Value, Value]) -> None:
        self.owners: dict[Value, Value] = {}  # the computed array that a value is, or is a view of
        self.whole: set[Value] = set()  # values that are all of their owner
        self.last_use: dict[Value, int] = {}
        self.last_read: dict[Value, int] = {}  # of an owner, through any view
        self.borrowed: set[Value] = set()  # reads that need no copy
        for node in graph.nodes:
            self._find_owners(node)
        end = len(graph.nodes)
        for step, node in enumerate(graph.nodes):
            # A region may write before it reads, so what it uses must outlast it.
            until = end + 1 if _may_keep(node) else step + bool(node.regions)
            for value in node.uses():
                self.last_use[value] = step
                owner = self.owners.get(value, value)
                kept = end + 1 if node.regions and not value.shape else until
                self.last_read[owner] = max(kept, self.last_read.get(owner, 0))
        for value in graph.outputs:
            owner = self.owners.get(value, value)
            self.last_use[value], self.last_read[owner] = (
                end,
                max(end, self.last_read.get(owner, 0)),
            )
        self._find_borrowed(graph, memory_of)

    def _find_owners(self, node: Node) -> None:
        if node.regions or node.primitive in (control.pop, control.call, control.recur):
            return  # the results may be anything that came before
        for value in node.outputs:
            if not node.primitive.is_view or _takes_an_element(node):
                self.owners[value] = value
                self.whole.add(value)
            elif node.inputs[0] in self.owners:
                self.owners[value] = self.owners[node.inputs[0]]
                if node.primitive in _WHOLE_VIEWS and node.inputs[0] in self.whole:
                    self.whole.add(value)

    def _find_borrowed(self, graph: Graph, memory_of: dict[Value, Value]) -> None:
        next_write: dict[Value, int] = {}
        for step, node in reversed(list(enumerate(graph.nodes))):
            next_write.update(dict.fromkeys(written_buffers(node, memory_of), step))
            if node.primitive is buffers.read:
                deadline = next_write.get(memory_of[node.inputs[0]], len(graph.nodes) - 1)
                if self.last_read.get(node.output, 0) <= deadline:
                    self.borrowed.add(node.output)

    def spent_operand(self, node: Node, step: int) -> Value | None:
        if not node.primitive.takes_out or not node.output.shape:
            return None
        for value in node.inputs if node.primitive.is_elementwise else node.inputs[:1]:
            sharing = {other for other in node.inputs if self.owners.get(other) is value}
            is_spent = sharing == {value} and self.last_read[value] == step
            fits = (value.dtype, value.shape) == (node.output.dtype, node.output.shape)
            if is_spent and fits and value not in self.borrowed:
                return value
        return None

    def claim(self, value: Value) -> bool:
        """Reserve a result's memory, and return whether it can be handed out without a copy."""
        return value in self.whole and self.last_read.pop(self.owners[value], None) is not None


class Writer:
    """This writes a graph as the body of a Python function of `v0`, `v1` and so on.

    Each trip of a loop calls `poll`, and may call `pause`.

    `poll` is told whether the run could go on from there, which within a function it cannot. If it
    `is_observed`, each op is reported to `observer`, and no value's memory is reused.
    """

    def __init__(
        self, graph: Graph, namespace: Namespace, lines: Iterable[str], is_observed: bool
    ) -> None:
        self._is_observed = is_observed
        self.lines = list(lines)
        self.nodes_by_line: dict[int, Node] = {}
        self.namespace, self._depth, self._numbers = namespace, 0, itertools.count()
        self._memory_of = buffer_owners(every_node(graph))
        self._recursing: tuple[str, list[str]] | None = None  # the name and sizes of the function
        self.names: dict[Value, str] = {}
        for value, name in zip(graph.inputs, self._define(graph.inputs), strict=True):
            if value.type.kind is Kind.PYTHON:
                self._line(f"{name} = {namespace.name(value.dtype.type)}({name})")
        lifetimes = self._nodes(graph)
        results = [self._result(value, lifetimes) for value in graph.outputs]
        self._line(f"return {tuple_text(['False', *results])}")

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def _define(self, values: Sequence[Value]) -> list[str]:
        self.names.update({value: f"v{next(self._numbers)}" for value in values})
        return [self.names[value] for value in values]

    def _use(self, value: Value) -> str:
        return self.names[value] if value.literal is None else self.namespace.name(value.literal)

    def _assign(self, names: Sequence[str], values: Sequence[Value]) -> None:
        self._line(f"{tuple_text(names)} = {tuple_text(map(self._use, values))}")

    def _nodes(self, graph: Graph) -> _Lifetimes:
        lifetimes = _Lifetimes(graph, self._memory_of)
        own = {value for node in graph.nodes for value in node.outputs}
        for step, node in enumerate(graph.nodes):
            if node.primitive is control.loop:
                self._loop(node)
            elif node.primitive is control.branch:
                self._branch(node)
            elif node.primitive.effect is Effect.CALL:
                self._call_of_function(node)
            else:
                self._call(node, lifetimes, step)
            done = [
                v for v in node.inputs if v in own and v.shape and lifetimes.last_use[v] == step
            ]
            if done:
                self._line(f"del {', '.join(dict.fromkeys(map(self._use, done)))}")
        return lifetimes

    def _branch(self, node: Node) -> None:
        results = self._define(node.outputs)
        for opening, region in zip(
            (f"if {self._use(node.inputs[0])}:", "else:"), node.regions, strict=True
        ):
            self._line(opening)
            self._depth += 1
            self._nodes(region)
            self._assign(results, region.outputs)
            self._depth -= 1

    def _loop(self, node: Node) -> None:
        (body,), limit = node.regions, self._use(node.inputs[0])
        index, *carried = self._define(body.inputs)
        self.names.update(zip(node.outputs, [index, *carried], strict=True))
        self._assign(carried, node.inputs[1:])
        self._line(f"{index} = np.int64(0)")
        self._line(f"while {index} < {limit}:")
        self._depth += 1
        self._line(f"poll({not self._recursing})")
        self.nodes_by_line[len(self.lines) + 1] = node
        if symbol := as_symbol(body.inputs[0].type.equals):
            self._line(f"{symbol.name} = int({index})")
        self._nodes(body)
        self._assign(["go_on", *carried], body.outputs)
        self._line(f"{index} = {index} + 1")
        self._line("if not go_on: break")
        self._depth -= 1

    def _call_of_function(self, node: Node) -> None:
        operands = list(map(self._use, node.inputs))
        if node.function:
            name, sizes = self._function(node.function, node), map(render, node.attributes["sizes"])
            passed = [name, name, *operands, *sizes]
            call = self.namespace.name(node.primitive.numpy) + tuple_text(passed)
        else:
            assert self._recursing
            name, own_sizes = self._recursing
            call = name + tuple_text([name, *operands, *own_sizes])
        self._line(f"{tuple_text(self._define(node.outputs))} = {call}")

    def _function(self, function: Graph, call: Node) -> str:
        """Write the definition of a function, and return its name.

        It is passed to itself, since in its own closure it would keep the run's arrays in a cycle.
        """
        sizes = [symbol.name for symbol in bindings(function, call.attributes["sizes"])]
        name, outer = f"f{next(self._numbers)}", self._recursing
        parameters = self._define(function.inputs[: len(call.inputs)])
        self._line(f"def {name}{tuple_text([name, *parameters, *sizes])}:")
        self._recursing, self._depth = (name, sizes), self._depth + 1
        self._line("poll(False)")
        self._nodes(function)
        self._line(f"return {tuple_text(map(self._use, function.outputs))}")
        self._recursing, self._depth = outer, self._depth - 1
        return name

    def _attribute(self, item: object) -> str:
        if isinstance(item, tuple):
            return tuple_text(map(self._attribute, item))
        return render(item) if isinstance(item, int | Size) else self.namespace.name(item)

    def _call(self, node: Node, lifetimes: _Lifetimes, step: int) -> None:
        if symbol := node.binds():
            self._line(f"{symbol.name} = int({self._use(node.inputs[0])})")
        operands = list(map(self._use, node.inputs))
        named = [f"{name}={self._attribute(item)}" for name, item in node.attributes.items()]
        if not self._is_observed and (spent := lifetimes.spent_operand(node, step)) is not None:
            named.append(f"out={self._use(spent)}")
        function = node.primitive.numpy
        function = unlogged(function, node.modes) if node.callbacks else function
        call = f"{self.namespace.name(function)}({', '.join(operands + named)})"
        call = _shortcut(node, operands + named, call)
        if not self._is_observed and not lifetimes.borrowed.isdisjoint(node.outputs):
            call = operands[0]
        results = self._define(node.outputs)
        self._report("before", node, operands)
        self._line(f"{', '.join(results)} = {call}" if results else call)
        self.nodes_by_line[len(self.lines) + 1] = node
        self._report("after", node, results)

    def _report(self, moment: str, node: Node, names: list[str]) -> None:
        if self._is_observed and node.primitive.effect is not Effect.EXIT:
            self._line(f"observer.{moment}({self.namespace.name(node)}, {tuple_text(names)})")

    def _result(self, value: Value, lifetimes: _Lifetimes) -> str:
        if value.type.kind is not Kind.ARRAY:
            return f"{self.namespace.name(value.type.python_class)}({self._use(value)})"
        return (
            f"np.{'asarray' if lifetimes.claim(value) else 'array'}({self._use(value)}, order='C')"
        )
