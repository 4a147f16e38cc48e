"""`collect` turns jitted functions and Tensors into records of the stages that are asked for."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from pijit._runtime.dispatch import Dispatcher
from pijit._runtime.reports import Report
from pijit._runtime.variants import Variant
from pijit._wrapper import dispatcher_of
from pijit.autograd.nodes import Slot, count_dependencies
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.tensor import Tensor
from pijit.dump import records, sources
from pijit.dump.kernels import kernels
from pijit.executor.queues import GENERATE, RUN
from pijit.executor.run.program import Program
from pijit.ir.analysis import every_node
from pijit.ir.text_form import (
    GraphRecord,
    NodeRecord,
    Place,
    ValueRecord,
    nodes_of,
    places_of,
    record_graph,
)
from pijit.ir.types import Type


class _Filter(NamedTuple):
    stages: Collection[str]
    functions: Collection[str] | None

    def admits(self, *names: str) -> bool:
        return self.functions is None or any(name in self.functions for name in names)


def collect(
    subjects: Iterable[object], functions: Collection[str] | None, stages: Collection[str]
) -> records.Document:
    """Gather what a dump shows. A name in `functions` picks a jitted or an inlined function."""
    chosen, whole = _Filter(stages, functions), _Filter(stages, None)
    found: list[records.Function | records.History] = []
    offered: set[str] = set()
    for subject in subjects:
        if isinstance(subject, Tensor):
            names = {node.name for node in count_dependencies([Slot(subject.grad_fn)])}
            found += [_history(subject, chosen)] if chosen.admits(*names) else []
        else:
            dispatcher = dispatcher_of(subject)
            aliases = getattr(subject, "__name__", ""), getattr(subject, "__qualname__", "")
            own = {dispatcher.name, *aliases} - {""}
            names = own | {function for _, _, function in _places(dispatcher)}
            if chosen.admits(*names):
                found.append(_function(subject, whole if chosen.admits(*own) else chosen))
        offered |= names
    if unknown := set(functions or ()) - offered:
        choices = ", ".join(sorted(offered)) or "none"
        raise ValueError(f"there is no function {min(unknown)!r} to dump; there are: {choices}")
    return records.Document(version=records.VERSION, stages=list(stages), subjects=found)


def _places(dispatcher: Dispatcher) -> set[Place]:
    graphs = (variant.runner.graph for variant in list(dispatcher.variants))
    positions = {node.position for graph in graphs for node in every_node(graph)}
    positions |= {dispatcher.home, *(report.position for report in list(dispatcher.reports))}
    return {place for position in positions for place in places_of(position)}


def _function(jitted: Any, chosen: _Filter) -> records.Function:
    dispatcher = dispatcher_of(jitted)
    codes = sources.traced_code(jitted.plain, dispatcher, _places(dispatcher))
    codes = [code for code in codes if chosen.admits(code.co_name)]
    reports = list(dispatcher.reports.items()) if "breaks" in chosen.stages else []
    return records.Function(
        kind="function",
        name=dispatcher.name,
        calls=dispatcher.context.calls,
        native_calls=dispatcher.context.native_calls,
        source=sources.excerpts(codes) if "source" in chosen.stages else [],
        bytecode=list(map(sources.bytecode, codes)) if "bytecode" in chosen.stages else [],
        breaks=[
            _break(report, count)
            for report, count in reports
            if chosen.admits(*(function for _, _, function in places_of(report.position)))
        ],
        variants=[_variant(variant, chosen) for variant in list(dispatcher.variants)],
    )


def _break(report: Report, count: int) -> records.Break:
    return records.Break(
        title=report.title,
        id=report.id,
        place=report.position[:3] if report.position else None,
        columns=report.columns,
        why=report.why,
        cost=report.cost,
        fix=report.fix,
        count=count,
    )


def _variant(variant: Variant, chosen: _Filter) -> records.Variant:
    return records.Variant(
        start=variant.start,
        guards=list(variant.guards.descriptions.values()) if "guards" in chosen.stages else [],
        programs=[_program(*each, chosen) for each in _programs(variant.runner)],
    )


def _programs(runner: Program | RecordedGraph) -> Iterator[tuple[str, bool, Program]]:
    """Yield the title of each program, whether it is a backward pass, and the program."""
    if not isinstance(runner, RecordedGraph):
        yield "forward", False, runner
        return
    if runner.program.layouts or not runner.derivatives:
        yield "forward", False, runner.program
    for wrt, derivative in list(runner.derivatives.items()):
        if derivative.seeded and not derivative.passes.backward:
            GENERATE.drain()  # its bprop graph is on the way
        passes, names = derivative.passes, ", ".join(str(runner.graph.inputs[n].name) for n in wrt)
        yield f"forward, saving for the gradient in {names}", False, passes.forward
        for program, _ in list(passes.backward.values()):
            yield "backward", True, program


def _program(title: str, is_backward: bool, program: Program, chosen: _Filter) -> records.Program:
    def is_shown(node: NodeRecord) -> bool:
        stage = "bprop" if is_backward or node["is_backward"] else "graph"
        return stage in chosen.stages and chosen.admits(*(name for _, _, name in node["places"]))

    graph = record_graph(program.graph)
    places = [place for node in nodes_of(graph) for place in node["places"]]
    if any(node["is_backward"] for node in nodes_of(graph)) and not is_backward:
        title += " and backward"
    graph = _keeping(graph, is_shown)
    is_wanted = graph["nodes"] or ("bprop" if is_backward else "graph") in chosen.stages
    return records.Program(
        title=title,
        is_backward=is_backward,
        is_native=program.is_native,
        graph=graph if is_wanted else None,
        kernels=kernels(program, places, chosen.stages),
    )


def _keeping(graph: GraphRecord, is_shown: Callable[[NodeRecord], bool]) -> GraphRecord:
    """Return a graph's record with only the nodes that `is_shown`, and the regions around them."""
    nodes = []
    for node in graph["nodes"]:
        regions = [_keeping(region, is_shown) for region in node["regions"]]
        if is_shown(node) or any(region["nodes"] for region in regions):
            nodes.append(node | {"regions": regions})
    return graph | {"nodes": nodes}


def _history(tensor: Tensor, chosen: _Filter) -> records.History:
    graph = None
    if tensor._slot and tensor.grad_fn and {"graph", "bprop"} & {*chosen.stages}:
        RUN.drain()  # a backward pass may be freeing them
        graph = _keeping(_function_nodes(tensor._slot), lambda node: chosen.admits(node["op"]))
    return records.History(
        kind="tensor",
        name=f"Tensor {tensor.dtype}{list(tensor.shape)}",
        is_leaf=tensor.grad_fn is None,
        requires_grad=tensor.requires_grad,
        graph=graph,
    )


def _function_nodes(root: Slot) -> GraphRecord:
    """Return a record of the FunctionNodes behind `root`, numbered as `grad_fn` prints them."""
    counts = count_dependencies([root])
    nodes = {
        node: NodeRecord(
            id=number,
            op=node.name,
            inputs=[],
            attributes={"dependencies": str(count), "state": "live" if node.pullback else "freed"},
            outputs=[],
            regions=[],
            places=[],
            is_backward=False,
            after=[],
        )
        for number, (node, count) in enumerate(counts.items())
    }
    leaves: dict[Slot, ValueRecord] = {}

    def use(slot: Slot) -> str:
        if slot.node is None:
            tensor = slot.tensor()
            type_ = "" if tensor is None else str(Type(tensor.dtype, tensor.shape))
            return leaves.setdefault(slot, {"name": f"leaf{len(leaves)}", "type": type_})["name"]
        maker = nodes[slot.node]
        value = ValueRecord(name=f"#{maker['id']}" + f".{slot.index}" * bool(slot.index), type="")
        if value not in maker["outputs"]:
            maker["outputs"].append(value)
        return value["name"]

    for node, record in nodes.items():
        record["inputs"] = list(map(use, node.edges))
    outputs = [use(root)]
    waiting, ready, order = dict(counts), list(counts)[:1], []
    while ready:  # in the order of a backward pass
        order.append(node := ready.pop())
        for earlier in filter(None, (slot.node for slot in node.edges)):
            waiting[earlier] -= 1
            ready += [] if waiting[earlier] else [earlier]
    return GraphRecord(
        name="history",
        inputs=list(leaves.values()),
        assumptions=[],
        nodes=[nodes[node] for node in reversed(order)],
        outputs=outputs,
    )
