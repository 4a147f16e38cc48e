"""`kernels` shows a program after each pass, with what that pass has changed."""

from collections.abc import Collection

from pijit._support import settings
from pijit.dump.changes import changes
from pijit.dump.origins import Origins, graph_code
from pijit.dump.records import Code, Kernel, Pass
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.nests import CPU
from pijit.executor.nests import stages as kernel_stages
from pijit.executor.rewrites import optimised
from pijit.executor.run.program import Layouts, Program
from pijit.ir.graph import Graph
from pijit.ir.text_form import record_graph
from pijit.ops.primitives import rounding


def kernels(program: Program, stages: Collection[str]) -> list[Kernel]:
    """Return records of a program's passes and C code, which are generated again for the dump."""
    from pijit.executor.run.device_program import DeviceProgram  # not with every `import pijit`

    found = []
    for layouts in program.layouts if "passes" in stages or "c" in stages else ():
        try:
            with rounding.exact(program.is_exact):
                if isinstance(program, DeviceProgram):
                    found.append(_device_kernel(program.kernel_graph, stages))
                else:
                    found.append(_kernel(program.graph, layouts, stages, program.may_bet))
        except Exception as error:  # noqa: BLE001 - the other stages help to find such a fault
            settings.report_fault("dump", error, f"the C of {program.graph.name} is left out")
    return found


def _kernel(
    graph: Graph, layouts: Layouts, stages: Collection[str], may_bet: bool = True
) -> Kernel:
    target = CPU._replace(may_bet=may_bet)
    origins, passes = Origins(graph), list[Pass]()
    latest: Code | None = None
    text = ""
    for name, kernel in kernel_stages(origins.numbered, layouts, target=target):
        if "passes" in stages:
            passes = passes or [_rewrites(graph, origins.of_graph(kernel.graph))]
            earlier_text, text = text, print_kernel(kernel)
            if text == earlier_text:
                passes.append(Pass(name=name, code=None, changes=[]))
                continue
            earlier, latest = latest, origins.of_c(text, kernel.graph)
            made = changes(earlier, latest) if earlier else None
            passes.append(Pass(name=name, code=latest, changes=made))
    c = (latest or origins.of_c(print_kernel(kernel), kernel.graph)) if "c" in stages else None
    return Kernel(layouts=[layout.name.lower() for layout in layouts], passes=passes, c=c)


def _device_kernel(graph: Graph, stages: Collection[str]) -> Kernel:
    from pijit.executor.backends.cuda.compiler import sources_of

    origins = Origins(graph)
    sources, rewritten = sources_of(origins.numbered), optimised(origins.numbered, is_cpu=False)
    code = origins.of_c(sources.cuda, rewritten)
    code["language"] = "cuda"
    driver = Code(language="python", lines=sources.driver.splitlines(), origins=[], loops=[])
    passes = [
        _rewrites(graph, origins.of_graph(rewritten)),
        Pass(name="placement", code=driver, changes=None),
        Pass(name="mapping", code=code, changes=None),
    ]
    return Kernel(
        layouts=["c"] * len(graph.inputs),
        passes=passes if "passes" in stages else [],
        c=code if "c" in stages else None,
    )


def _rewrites(traced: Graph, code: Code) -> Pass:
    return Pass(name="rewrites", code=code, changes=changes(graph_code(record_graph(traced)), code))
