"""`kernels` shows a program after each pass, with the user's lines that its parts come from."""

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
from pijit.ir.serial import deserialize, serialize
from pijit.ir.text_form import Place, graph_lines, record_graph
from pijit.ops.primitives import rounding

ByLine = dict[int, list[Place]]
_ORIGIN = re.compile(r"\s*/\* ((?:\S+:\d+ )*)\*/")


def kernels(program: Program, places: Iterable[Place], stages: Collection[str]) -> list[Kernel]:
    """Return records of a program's passes and C code, which are generated again for the dump."""
    from pijit.executor.run.device_program import DeviceProgram  # not with every `import pijit`

    by_line: ByLine = defaultdict(list)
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


def _kernel(program: Program, layouts: Layouts, by_line: ByLine, stages: Collection[str]) -> Kernel:
    passes = [_rewrites(program.graph)] if "passes" in stages else []
    latest: Code | None = None
    for name, kernel in kernel_stages(_copy(program.graph), layouts):
        if "passes" in stages:
            earlier, latest = latest, _c_code(print_kernel(kernel), by_line)
            passes.append(Pass(name=name, code=None if latest == earlier else latest))
    c = (latest or _c_code(print_kernel(kernel), by_line)) if "c" in stages else None
    return Kernel(layouts=[layout.name.lower() for layout in layouts], passes=passes, c=c)


def _device_kernel(graph: Graph, by_line: ByLine, stages: Collection[str]) -> Kernel:
    from pijit.executor.backends.cuda.compiler import sources_of

    sources = sources_of(_copy(graph))
    code = _c_code(sources.cuda, by_line)
    code["language"] = "cuda"
    driver = Code(language="python", lines=sources.driver.splitlines(), origins=[])
    later = Pass(name="placement", code=driver), Pass(name="mapping", code=code)
    passes = [_rewrites(graph, is_cpu=False), *later] if "passes" in stages else []
    layouts = ["c"] * len(graph.inputs)
    return Kernel(layouts=layouts, passes=passes, c=code if "c" in stages else None)


def _copy(graph: Graph) -> Graph:
    return deserialize(serialize(graph))


def _rewrites(graph: Graph, is_cpu: bool = True) -> Pass:
    rows = list(graph_lines(record_graph(optimised(_copy(graph), is_cpu=is_cpu))))
    origins = [
        Origin(start=number, stop=number + 1, places=node["places"][:1])
        for number, (_, _, node) in enumerate(rows)
        if node and node["places"]
    ]
    lines = [code + note for code, note, _ in rows]
    return Pass(name="rewrites", code=Code(language="graph", lines=lines, origins=origins))


def _c_code(text: str, by_line: ByLine) -> Code:
    """Return a record of C code, with the user's lines that its comments name for each part."""
    lines = text.splitlines()
    comments = {n: found[1] for n, line in enumerate(lines) if (found := _ORIGIN.fullmatch(line))}
    ends = sorted({*comments, *(n for n, line in enumerate(lines) if line == "}"), len(lines)})
    origins = []
    for start, stop in itertools.pairwise(ends):
        words = comments.get(start, "").split()
        if places := [place for word in words for place in _meant(word, by_line)]:
            origins.append(Origin(start=start, stop=stop, places=places))
    return Code(language="c", lines=lines, origins=origins)


def _meant(word: str, by_line: ByLine) -> list[Place]:
    """Return the source lines that `file:line` in a C comment means; `_` matches any character."""
    name, _, line = word.rpartition(":")
    pattern = re.compile(re.escape(name).replace("_", "."), re.DOTALL)
    return [place for place in by_line[int(line)] if pattern.fullmatch(PurePath(place[0]).name)]
