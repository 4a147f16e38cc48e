"""A program after each pass, and the user's lines that its parts come from."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import PurePath

from pijit._support import settings
from pijit.dump.records import Code, Kernel, Origin, Pass
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.nests import stages as kernel_stages
from pijit.executor.rewrites import optimised
from pijit.executor.run.program import Layouts, Program
from pijit.ir.graph import Graph
from pijit.ir.printer import Place, graph_lines, record_graph
from pijit.ir.serial import deserialize, serialize
from pijit.ops.primitives import rounding

_ORIGIN = re.compile(r"\s*/\* ((?:\S+:\d+ )*)\*/")


def kernels(program: Program, places: Iterable[Place], stages: Collection[str]) -> list[Kernel]:
    """They are generated again, as the worker did, because it keeps only the library."""
    from pijit.executor.run.device_program import DeviceProgram  # not with every `import pijit`

    by_line: dict[int, list[Place]] = defaultdict(list)
    for place in dict.fromkeys(places):
        by_line[place[1]].append(place)
    found = []
    for layouts in program.layouts if "passes" in stages or "c" in stages else ():
        try:
            with rounding.exact(program.is_exact):
                if isinstance(program, DeviceProgram):
                    found.append(_device_kernel(program.kernel_graph, by_line, stages))
                else:
                    found.append(_kernel(program, layouts, by_line, stages))
        except Exception as error:  # noqa: BLE001 - the other stages help to find such a fault
            settings.report_fault("dump", error, f"the C of {program.graph.name} is left out")
    return found


def _kernel(
    program: Program, layouts: Layouts, by_line: dict[int, list[Place]], stages: Collection[str]
) -> Kernel:
    serial = serialize(program.graph)
    passes: list[Pass] = []
    if "passes" in stages:
        passes.append(Pass(name="rewrites", code=_graph_code(optimised(deserialize(serial)))))
    latest: Code | None = None
    for name, kernel in kernel_stages(deserialize(serial), layouts):
        if "passes" in stages:
            earlier, latest = latest, _c_code(print_kernel(kernel), by_line)
            passes.append(Pass(name=name, code=None if latest == earlier else latest))
    c = (latest or _c_code(print_kernel(kernel), by_line)) if "c" in stages else None
    return Kernel(layouts=[layout.name.lower() for layout in layouts], passes=passes, c=c)


def _device_kernel(
    graph: Graph, by_line: dict[int, list[Place]], stages: Collection[str]
) -> Kernel:
    from pijit.executor.backends.cuda.compiler import sources_of

    serial = serialize(graph)
    sources = sources_of(deserialize(serial))
    code = _c_code(sources.cuda, by_line)
    code["language"] = "cuda"
    driver = Code(language="python", lines=sources.driver.splitlines(), origins=[])
    passes = [
        Pass(name="rewrites", code=_graph_code(optimised(deserialize(serial), may_call=False))),
        Pass(name="placement", code=driver),
        Pass(name="mapping", code=code),
    ]
    return Kernel(
        layouts=["c"] * len(graph.inputs),
        passes=passes if "passes" in stages else [],
        c=code if "c" in stages else None,
    )


def _graph_code(graph: Graph) -> Code:
    rows = list(graph_lines(record_graph(graph)))
    origins = [
        Origin(start=number, stop=number + 1, places=node["places"][:1])
        for number, (_, _, node) in enumerate(rows)
        if node and node["places"]
    ]
    return Code(language="graph", lines=[code + note for code, note, _ in rows], origins=origins)


def _c_code(text: str, by_line: dict[int, list[Place]]) -> Code:
    """A comment that names lines holds until the next one, or the end of its C function."""
    lines = text.splitlines()
    comments = {n: found[1] for n, line in enumerate(lines) if (found := _ORIGIN.fullmatch(line))}
    ends = sorted({*comments, *(n for n, line in enumerate(lines) if line == "}"), len(lines)})
    origins = []
    for start, stop in itertools.pairwise(ends):
        words = comments.get(start, "").split()
        if places := [place for word in words for place in _meant(word, by_line)]:
            origins.append(Origin(start=start, stop=stop, places=places))
    return Code(language="c", lines=lines, origins=origins)


def _meant(word: str, by_line: dict[int, list[Place]]) -> list[Place]:
    """In a comment, `_` stands for any character of a file's name that is not safe there."""
    name, _, line = word.rpartition(":")
    pattern = re.compile(re.escape(name).replace("_", "."), re.DOTALL)
    return [place for place in by_line[int(line)] if pattern.fullmatch(PurePath(place[0]).name)]
