"""`collect` turns jitted functions and Tensors into records of the stages that are asked for."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pijit._runtime.dispatch import Dispatcher
from pijit._runtime.explanation import ranked
from pijit._runtime.findings import Findings
from pijit._runtime.reports import Report
from pijit._runtime.variants import Variant
from pijit._wrapper import dispatcher_of
from pijit.autograd.nodes import Slot, count_dependencies
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.tensor import Tensor
from pijit.dump import labels, lines, records, sources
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
    subjects: Iterable[object],
    functions: Collection[str] | None,
    stages: Collection[str],
    samples: Mapping[Dispatcher, lines.Samples],
) -> records.Document:
    """Gather what a dump shows. A name in `functions` picks a jitted or an inlined function."""
    if {"bprop", "passes", "c"} & {*stages}:
        for queue in (RUN, GENERATE, GENERATE):  # a backward graph arrives, and then asks for code
            queue.drain()
    chosen, whole = _Filter(stages, functions), _Filter(stages, None)
    found: list[records.Function | records.History] = []
    offered: set[str] = set()
    facts: list[list[str]] = []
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
                kept = whole if chosen.admits(*own) else chosen
                found.append(_function(subject, kept, samples.get(dispatcher)))
                facts.append(_facts(dispatcher, aliases[1]))
        offered |= names
    if unknown := set(functions or ()) - offered:
        choices = ", ".join(sorted(offered)) or "none"
        raise ValueError(f"there is no function {min(unknown)!r} to dump; there are: {choices}")
    named = [each for each in found if each["kind"] == "function"]
    for each, label in zip(
        named, labels.told_apart([x["name"] for x in named], facts), strict=True
    ):
        each["label"] = label
    return records.Document(version=records.VERSION, stages=list(stages), subjects=found)


def _places(dispatcher: Dispatcher) -> set[Place]:
    graphs = (variant.runner.graph for variant in list(dispatcher.variants))
    positions = {node.position for graph in graphs for node in every_node(graph)}
    positions |= {dispatcher.home, *(report.position for report in list(dispatcher.reports))}
    return {place for position in positions for place in places_of(position)}


def _facts(dispatcher: Dispatcher, qualified_name: str) -> list[str]:
    """Return what may tell a function from others of its name, the most telling first."""
    owner = qualified_name.replace(".<locals>", "").rpartition(".")[0]
    conditions = (x for variant in list(dispatcher.variants) for x in labels.conditions(variant))
    return [*[f"in {owner}"] * bool(owner), f"at {dispatcher.home}", *conditions]


def _function(jitted: Any, chosen: _Filter, samples: lines.Samples | None) -> records.Function:
    dispatcher, stages = dispatcher_of(jitted), chosen.stages
    codes = sources.traced_code(jitted.plain, dispatcher, _places(dispatcher))
    codes = [code for code in codes if chosen.admits(code.co_name)]
    source = sources.excerpts(codes) if "source" in stages else []
    times = lines.times(dispatcher, samples) if "time" in stages else []
    variants = list(dispatcher.variants)
    programs = [each[1:] for variant in variants for each in _programs(variant.runner)]
    return records.Function(
        kind="function",
        name=dispatcher.name,
        label=dispatcher.name,
        calls=dispatcher.context.calls,
        native_calls=dispatcher.context.native_calls,
        source=source,
        bytecode=list(map(sources.bytecode, codes)) if "bytecode" in stages else [],
        breaks=list(_breaks(dispatcher.findings, chosen)) if "breaks" in stages else [],
        variants=_variants(variants, chosen),
        lines=lines.lines(dispatcher, programs, source, times) if source else [],
        times=times,
        is_sampled=samples is not None,
    )


def _breaks(findings: Findings, chosen: _Filter) -> Iterator[records.Break]:
    """Yield the reports as `explain` ranks them, each before those that only follow from it."""

    def is_shown(report: Report) -> bool:
        names = (function for _, _, function in places_of(report.position))
        return chosen.admits(*names) and not report.is_passing

    for item in ranked(findings):
        if has_cause := is_shown(item.report):
            yield _break(item.costed(), item.count, is_sequel=False)
        cost = f"it only follows from {item.report.position}, and is counted there"
        for sequel in filter(is_shown, item.folded):
            yield _break(sequel._replace(cost=cost), findings.reports[sequel], has_cause)


def _break(report: Report, count: int, is_sequel: bool) -> records.Break:
    return records.Break(
        title=report.title,
        id=report.id,
        place=report.position[:3] if report.position else None,
        columns=report.columns,
        why=report.why,
        cost=report.cost,
        fix=report.fix,
        count=count,
        is_sequel=is_sequel,
    )


def _variants(variants: list[Variant], chosen: _Filter) -> list[records.Variant]:
    has_stops = len({variant.start for variant in variants}) > 1
    starts = [f"from {variant.start}" * has_stops for variant in variants]
    facts = [[*_roles(variant), *labels.conditions(variant)] for variant in variants]
    found = map(_variant, variants, labels.told_apart(starts, facts), [chosen] * len(variants))
    return list(map(labels.reworded, variants, found))


def _roles(variant: Variant) -> list[str]:
    runner = variant.runner
    boxed = runner.boxed if isinstance(runner, RecordedGraph) else ()
    return [f"{runner.graph.inputs[number].name} is a Tensor" for number in boxed]


def _variant(variant: Variant, label: str, chosen: _Filter) -> records.Variant:
    programs = list(_programs(variant.runner))
    callbacks = dict.fromkeys(each for _, _, program in programs for each in program.callbacks)
    return records.Variant(
        start=variant.start,
        label=label or f"from {variant.start}",
        guards=labels.conditions(variant) if "guards" in chosen.stages else [],
        programs=[
            *(_program(*each, chosen) for each in programs),
            *(_callback(each, chosen) for each in callbacks),
        ],
    )


def _callback(program: Program, chosen: _Filter) -> records.Program:
    """Return a record of the code that a solver calls. Its graph is shown in the solver's node."""
    names = (place[2] for node in program.graph.nodes for place in places_of(node.position)[:1])
    return records.Program(
        title=f"callback {next(names, '')}".rstrip(),
        is_backward=False,
        is_native=program.is_native,
        graph=None,
        kernels=kernels(program, chosen.stages),
    )


def _programs(runner: Program | RecordedGraph) -> Iterator[tuple[str, bool, Program]]:
    """Yield the title of each program, whether it is a backward pass, and the program."""
    if not isinstance(runner, RecordedGraph):
        yield "forward", False, runner
        return
    if runner.program.layouts or not runner.derivatives:
        yield "forward", False, runner.program
    for wrt, derivative in list(runner.derivatives.items()):
        passes, names = derivative.passes, ", ".join(str(runner.graph.inputs[n].name) for n in wrt)
        yield f"forward, saving for the gradient in {names}", False, passes.forward
        for program, _ in list(passes.backward.values()):
            yield "backward", True, program


def _program(title: str, is_backward: bool, program: Program, chosen: _Filter) -> records.Program:
    def is_shown(node: NodeRecord) -> bool:
        stage = "bprop" if is_backward or node["is_backward"] else "graph"
        return stage in chosen.stages and chosen.admits(*(name for _, _, name in node["places"]))

    graph = record_graph(program.graph)
    if any(node["is_backward"] for node in nodes_of(graph)) and not is_backward:
        title += " and backward"
    graph = _keeping(graph, is_shown)
    is_wanted = graph["nodes"] or ("bprop" if is_backward else "graph") in chosen.stages
    return records.Program(
        title=title,
        is_backward=is_backward,
        is_native=program.is_native,
        graph=graph if is_wanted else None,
        kernels=kernels(program, chosen.stages),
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
