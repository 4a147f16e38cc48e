"""Running a graph on Tensors records one FunctionNode for the whole graph."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from pijit._support import keeping
from pijit._support.codegen import Namespace, tuple_text
from pijit._support.devices import as_array, is_on_device, to_host
from pijit._support.errors import GradientError
from pijit.autograd import turns
from pijit.autograd.aliases import Cotangents, Data, Function, Gradients, Pullback, Tangents
from pijit.autograd.modes import ONLOOKER, RECORDING, TRAIL, TRANSPOSING
from pijit.autograd.nodes import PUSHING, WATCHED, FunctionNode, Slot, has_second_order
from pijit.autograd.storage import Boxed, is_small_view
from pijit.bprop import split
from pijit.bprop.adjoints import active_values
from pijit.executor.build import builds
from pijit.executor.layouts import Layout, layout_of
from pijit.executor.queues import GENERATE
from pijit.executor.run.choice import program_for
from pijit.executor.run.program import BareProgram, Context, Layouts, Program, Results
from pijit.ir.analysis import all_nodes, dependents, keeps_objects, messages
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Array, Kind
from pijit.ops.primitives import journal
from pijit.ops.primitives.collectives import transposed_results
from pijit.ops.primitives.elementwise import item
from pijit.ops.primitives.pass_through import stop_gradient

Numbers = tuple[int, ...]


class RecordedGraph:
    """A `RecordedGraph` runs a graph on Tensors, and records the call as one FunctionNode.

    The inputs numbered in `boxed` are the Tensors. Outputs that depend on them become Tensors by
    `box(data, slot)`, with gradients only if `records` is set. With no `context` nothing is
    compiled: NumPy runs the graph, or CuPy if `is_resident`.
    """

    def __init__(
        self,
        graph: Graph,
        boxed: Sequence[int],
        box: Function,
        context: Context | None,
        is_resident: bool,
        records: bool = True,
    ) -> None:
        self._records = records
        self.graph, self.boxed, self.context = graph, boxed, context
        self.is_resident = is_resident
        self.program = _program(graph, context, is_resident)
        received = transposed_results(graph.nodes)
        self.takes_turn = bool(received)
        sources = [*(graph.inputs[n] for n in boxed), *received]
        self.boxed_outputs = _outputs_that_follow(graph, sources)
        self.derivatives: dict[Numbers, Derivative] = {}
        self.box = box
        # Within the graph `.item()` keeps its gradient, but a result of it is the Tensor's own.
        items = {node.output for node in graph.nodes if node.primitive is item}
        self._items = [n for n in self.boxed_outputs if graph.outputs[n] in items]

    @property
    def is_native(self) -> bool:
        return self.program.is_native

    def run(self, *inputs: Any) -> Results | None:
        if not self._records:
            return self._run_unrecorded(*inputs)
        if onlooker := ONLOOKER.get():
            onlooker.see_graph(self, inputs)
        if PUSHING and (trail := TRAIL.get()):
            trail.shorten()
        wrt = tuple([n for n in self.boxed if inputs[n]._slot]) if RECORDING.get() else ()
        is_due = self.takes_turn and (RECORDING.get() if self.boxed else turns.follows_all())
        if not (wrt or is_due):
            return self._run_unrecorded(*inputs) if self.boxed else self.program.run(*inputs)
        derivative = self.derivatives.get(wrt)
        if derivative is None:
            data = [x._data if n in self.boxed else x for n, x in enumerate(inputs)]
            if not self.program.matches(*data):
                return None
            derivative = self.derivatives[wrt] = Derivative(self, wrt, data)
        if not (derivative.seeded or is_due):
            return self._run_unrecorded(*inputs)
        is_exact = has_second_order([inputs[n]._slot for n in wrt] if WATCHED else ())
        return (derivative.recomputing if is_exact else derivative.passes).record(*inputs)

    @functools.cached_property
    def _run_unrecorded(self) -> Callable[..., Results | None]:
        return self.runner(Namespace(), self.program, (), [])

    def runner(
        self, namespace: Namespace, program: "Program | _Noting", seeded: Numbers, after: list[str]
    ) -> Callable[..., Results | None]:
        """Generate a fast function that runs `program` and makes Tensors of its results.

        `after` holds lines of Python that make the FunctionNode `node`. They can use the inputs
        `x0`, `x1`..., their data `d0`, `d1`... and the results `out`.
        """
        numbers, name = range(len(self.graph.inputs)), namespace.name
        results = ["out[0]"]
        for n in range(len(self.graph.outputs)):
            slot = f"{name(Slot)}(node, {n})" if n in seeded else "None"
            boxed = f"{name(self.box)}(out[{n + 1}], {slot})" + ".item()" * (n in self._items)
            results.append(boxed if n in self.boxed_outputs else f"out[{n + 1}]")
        body = [f"d{n} = x{n}" + "._data" * (n in self.boxed) for n in numbers]
        body += [f"out = {name(program)}.run({', '.join(f'd{n}' for n in numbers)})"]
        body += ["if out is None: return None", *after, f"return {tuple_text(results)}"]
        return namespace.define("record", [f"x{n}" for n in numbers], body)


def _program(graph: Graph, context: Context | None, is_resident: bool) -> Program:
    if context or is_resident:
        return program_for(graph, context or Context("numpy"), is_resident)
    return BareProgram(graph)


def _homeward(pullback: Pullback, data: Sequence[object]) -> Pullback:
    """Wrap a pullback that runs on a GPU, so that a Tensor on the host gets its gradient there."""
    on_host = {edge for edge, each in enumerate(data) if not is_on_device(each)}

    def pull_back(cotangents: Cotangents, records: bool) -> Gradients:
        pairs = pullback(cotangents, records)
        return [(edge, to_host(each) if edge in on_host else each) for edge, each in pairs]

    return pull_back if on_host else pullback


class _Noting:
    """A `_Noting` runs a program, and appends to its results what its MPI collectives received."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def run(self, *inputs: object) -> Results | None:
        with journal.noting() as received:
            results = self._program.run(*inputs)
        return results and (*results, received)


def _replaying(received: list[Array], rule: Function, *args: object) -> Any:
    with journal.replaying(received):
        return rule(*args)


def _unpinned(array: Array) -> Array:
    return array.copy() if is_small_view(array) else array


def _outputs_that_follow(graph: Graph, sources: Iterable[Value]) -> list[int]:
    stops = (node for node in all_nodes(graph.nodes) if node.primitive is stop_gradient)
    plain = {node.output for node in stops if "unboxes" in node.attributes}
    following = dependents(graph.nodes, sources, lambda value: value not in plain)
    return [
        number
        for number, value in enumerate(graph.outputs)
        if value in following and (value.type.is_inexact or value.type.kind is not Kind.PYTHON)
    ]


class Derivative:
    """A derivative holds a graph's forward and backward programs for the inputs numbered `wrt`.

    Backward recomputes everything from the inputs, until the worker has chosen what to save.
    """

    def __init__(self, recorded: RecordedGraph, wrt: Numbers, data: Sequence[object]) -> None:
        graph, context = recorded.graph, recorded.context
        active = active_values(graph.nodes, (graph.inputs[number] for number in wrt))
        self.recorded, self.wrt = recorded, wrt
        self.seeded = tuple(n for n in recorded.boxed_outputs if graph.outputs[n] in active)
        if context is None:
            saved = split.values_worth_saving(graph, wrt, self.seeded)
            # Python's numbers cost nothing to keep, and `eager_call_behind` wants them.
            numbers = {n for n, x in enumerate(graph.inputs) if x.type.kind is Kind.PYTHON}
            saved = saved._replace(inputs=tuple(sorted({*saved.inputs, *numbers.difference(wrt)})))
            self.passes = Passes(self, saved, None)
            return
        self.passes = Passes(self, split.Saved.all_inputs(graph), replace(context, backend="numpy"))
        if self.seeded or recorded.takes_turn:
            layouts = tuple(map(layout_of, data))
            adopt = functools.partial(self._adopt_split, layouts)
            forward = None if recorded.is_resident else (recorded.boxed_outputs, layouts)
            builds.request_split(graph, wrt, self.seeded, forward, context, adopt)
        if context.wait:
            GENERATE.drain()

    @functools.cached_property
    def recomputing(self) -> "Passes":
        """Return a forward and backward pair that saves only inputs, as second derivatives need."""
        recorded = self.recorded
        return Passes(self, split.Saved.all_inputs(recorded.graph), recorded.context, is_exact=True)

    def edges_of(self, output: int) -> list[int]:
        value = self.recorded.graph.outputs[output]
        return [edge for edge, active in enumerate(self._active_by_edge) if value in active]

    @functools.cached_property
    def _active_by_edge(self) -> list[set[Value]]:
        graph = self.recorded.graph
        return [active_values(graph.nodes, [graph.inputs[n]]) & {*graph.outputs} for n in self.wrt]

    def _adopt_split(self, layouts: Layouts, saved: split.Saved, backward: split.Derived) -> None:
        passes = Passes(self, saved, self.recorded.context)
        program = passes.adopt(self.seeded, backward)
        passes.forward.compile(layouts)
        program.compile((Layout.C,) * len(program.graph.inputs))
        self.passes = passes


class Passes:
    """`Passes` pairs a forward program with the backward programs that take the values it saves.

    With `is_exact` all inputs are saved, so the backward pass can be differentiated in them, and
    forward mode can start from them.
    """

    def __init__(
        self,
        derivative: Derivative,
        saved: split.Saved,
        context: Context | None,
        is_exact: bool = False,
    ) -> None:
        recorded = derivative.recorded
        self._graph, self._wrt, self._saved = recorded.graph, derivative.wrt, saved
        self._context, self._recorded, self._is_exact = context, recorded, is_exact
        self._recorded_backward: dict[tuple[Numbers, Numbers], RecordedGraph] = {}
        self._pushing: dict[tuple[Numbers, Numbers], tuple[Program, Numbers]] = {}
        forward, places = split.saving_forward(self._graph, saved, recorded.boxed_outputs)
        self.forward = _program(forward, context, recorded.is_resident)
        self.backward: dict[Numbers, tuple[Program, list[int]]] = {}  # by the outputs seeded
        self.record = self._recorder(derivative, places)

    def _recorder(self, derivative: Derivative, places: list[int]) -> Callable[..., Results | None]:
        namespace, graph, boxed = Namespace(), self._graph, self._recorded.boxed
        name = namespace.name
        # The user may change an outside array before backward reads it, so that is copied.
        kept = [
            (f"{name(_unpinned)}(d{n})" if n in boxed else f"d{n}.copy()")
            if graph.inputs[n].type.python_class is np.ndarray
            else f"d{n}"
            for n in self._saved.inputs
        ]
        kept += [f"out[{1 + place}]" for place in places]
        sizes = [f"d{n}.size" for n, value in enumerate(graph.inputs) if value.shape]
        sizes += [f"out[{n + 1}].size" for n, value in enumerate(graph.outputs) if value.shape]
        partial = name(functools.partial)
        rules = [f"{partial}({name(self._pull_back)}, kept, edges)"]
        rules += [f"{partial}({name(self._push)}, kept)"] * self._is_exact
        forward: Program | _Noting = self.forward
        if messages(graph.nodes):
            forward = _Noting(self.forward)
            rules = [f"{partial}({name(_replaying)}, out[-1], {rule})" for rule in rules]
        if self._recorded.is_resident:
            rules[0] = f"{name(_homeward)}({rules[0]}, {tuple_text(f'd{n}' for n in self._wrt)})"
        if keeps := keeps_objects(graph):
            within = f"{name(keeping.within)}, {name(keeping.store)}()"
            rules = [f"{partial}({within}, {rule})" for rule in rules]
        rules.insert(1, " + ".join(sizes) or "0")
        after = [
            f"kept, edges = [{', '.join(kept)}], {tuple_text(f'x{n}._slot' for n in self._wrt)}",
            f"node = {name(FunctionNode)}({name(graph.name)}, edges, {', '.join(rules)})",
        ]
        after += [f"node.uses = {name(derivative.edges_of)}"] * bool(self._context)
        after += [f"{name(turns.enlist)}(node)"] * self._recorded.takes_turn
        record = self._recorded.runner(namespace, forward, derivative.seeded, after)
        return functools.partial(keeping.within, None, record) if keeps else record

    def adopt(self, seeded: Numbers, backward: split.Derived) -> Program:
        program = _program(backward.graph, self._context, self._recorded.is_resident)
        self.backward[seeded] = program, [self._wrt.index(number) for number in backward.reached]
        return program

    def _pull_back(
        self, saved: list[Data], slots: tuple[Slot, ...], cotangents: Cotangents, records: bool
    ) -> Gradients:
        seeded = tuple(cotangents) if len(cotangents) == 1 else tuple(sorted(cotangents))
        if seeded not in self.backward:
            depth = int(self._is_exact)
            self.adopt(seeded, split.backward(self._graph, self._wrt, seeded, self._saved, depth))
        program, edges = self.backward[seeded]
        inputs = [*saved, *map(cotangents.get, seeded)]
        results = self._record_backward(seeded, inputs, slots) if records else program.run(*inputs)
        assert results is not None, f"{program.graph.name} was given other types than it expects"
        return zip(edges, results[1:], strict=False)

    def _push(self, saved: list[Data], tangents: Tangents, wanted: Numbers) -> dict[int, Boxed]:
        moved = tuple(n for n, dx in zip(self._wrt, tangents, strict=True) if dx is not None)
        if (moved, wanted) not in self._pushing:
            graph, reached = split.forward(self._graph, moved, wanted)
            program = _program(graph, self._context, self._recorded.is_resident)
            self._pushing[moved, wanted] = program, reached
        program, reached = self._pushing[moved, wanted]
        results = program.run(*saved, *(as_array(dx._data) for dx in tangents if dx is not None))
        assert results is not None, f"{program.graph.name} was given other types than it expects"
        return {
            n: self._recorded.box(as_array(x)) for n, x in zip(reached, results[1:], strict=True)
        }

    def _record_backward(
        self, seeded: Numbers, inputs: list[Any], slots: Sequence[Slot]
    ) -> Results | None:
        box, context = self._recorded.box, self._recorded.context
        follows_inputs = self._is_exact and not TRANSPOSING.get()
        for number, slot in zip(self._wrt, slots, strict=True) if follows_inputs else ():
            inputs[number] = box(inputs[number], slot)
        if not self._is_exact and any(slot.is_trainable for slot in slots):
            self._box_to_refuse(inputs, slots)
        for number in range(-len(seeded), 0):
            given = inputs[number]
            is_boxed = isinstance(given, Boxed)
            inputs[number] = (
                box(as_array(given._data), given._slot) if is_boxed else as_array(given)
            )
        key = seeded, tuple(n for n, each in enumerate(inputs) if isinstance(each, Boxed))
        if key not in self._recorded_backward:
            graph = self.backward[seeded][0].source
            self._recorded_backward[key] = RecordedGraph(
                graph, key[1], box, context, self._recorded.is_resident
            )
        return self._recorded_backward[key].run(*inputs)

    def _box_to_refuse(self, inputs: list[object], slots: Sequence[Slot]) -> None:
        """Turn the values saved for backward into Tensors that raise for a second derivative.

        Those values depend on the inputs, but the forward pass did not record how.
        """
        node = FunctionNode("unfollowed", tuple(slots), _refuse_again, 0, _refuse_again)
        varying = [number in self._wrt for number in self._saved.inputs]
        varying += [value.type.is_inexact for value in self._saved.values(self._graph)]
        for number in itertools.compress(itertools.count(), varying):
            inputs[number] = self._recorded.box(inputs[number], Slot(node, number))


def eager_call_behind(slot: Slot) -> tuple[RecordedGraph, list[object]] | None:
    """Return the elementwise NumPy call that made a Tensor, and its inputs, if still known.

    `slot` is that Tensor's. An input that has a gradient is likewise given by its slot.
    """
    pullback = slot.node and slot.node.pullback
    if not isinstance(pullback, functools.partial):
        return None
    passes = getattr(pullback.func, "__self__", None)
    if not isinstance(passes, Passes) or passes._context:
        return None
    kept, edges = pullback.args
    inputs = dict(zip(passes._saved.inputs, kept, strict=False))
    inputs.update(zip(passes._wrt, edges, strict=True))
    is_elementwise = all(node.primitive.is_elementwise for node in passes._graph.nodes)
    if not is_elementwise or len(inputs) < len(passes._graph.inputs):
        return None
    return passes._recorded, [inputs[number] for number in sorted(inputs)]


def _refuse_again(*_: object) -> NoReturn:
    raise GradientError(
        "a gradient in weights passed through a Tensor that was made from them before the call, "
        "so it cannot be differentiated again; make that Tensor inside the function"
    )
