"""Turns a graph into kernels and their driver. NVRTC needs no GPU, so the worker opens none."""

import re
from pathlib import Path

from pijit._support import devices, timeline
from pijit._support.errors import CompileError
from pijit.executor.backends.cuda.driver import DriverPrinter
from pijit.executor.backends.cuda.graphs import delegated
from pijit.executor.backends.cuda.interrupts import has_pauses, pausing_only_in
from pijit.executor.backends.cuda.placement import Placement
from pijit.executor.backends.cuda.shaping import cut, with_parallel_scatters
from pijit.executor.backends.cuda.stored import Build
from pijit.executor.layouts import Layout
from pijit.executor.nests import Target, schedule
from pijit.executor.nests.contraction import collapse, contract
from pijit.executor.nests.fusion import fuse
from pijit.executor.nests.ir import Kernel, Scope, Statement
from pijit.executor.nests.rules import RULES, lowers
from pijit.ir.graph import Graph
from pijit.ops.primitives.host import host

HERE = Path(__file__).parent
OLDEST = 70  # compute capability; before it, the teams of one warp could not go their own ways
# Never --use_fast_math: NaN, infinity, signed zero and subnormals are kept. NVRTC must not fuse a
# product with a sum on its own, or they would round otherwise than in NumPy.
OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--disable-warnings",
    "--fmad=false",
)

lowers(delegated)(RULES[host])


def sources_of(graph: Graph, is_strict: bool = False) -> Build:
    """Return a graph's CUDA kernels, and the Python that launches them, as source text."""
    if has_pauses(graph):  # a pause must not keep a loop from being a kernel
        plain = _scheduled(pausing_only_in(graph, ()), is_strict)
        graph = pausing_only_in(graph, Placement(plain).driven_loops(plain.body))
    return DriverPrinter(_scheduled(graph, is_strict)).sources()


def _scheduled(graph: Graph, is_strict: bool) -> Kernel:
    return schedule(graph, [Layout.C] * len(graph.inputs), is_strict, _DEVICE)


def _shaped(body: list[Statement], scope: Scope) -> list[Statement]:
    return with_parallel_scatters(collapse(contract(cut(fuse(body)), scope.shared)))


_DEVICE = Target({"the passes for CUDA": _shaped}, is_cpu=False)


def build(graph: Graph, architecture: int, is_strict: bool = False) -> Build:
    with timeline.span("optimise", graph.name):
        sources = sources_of(graph, is_strict)
    with timeline.span("compile", graph.name):
        code = _compiled(sources.cuda, architecture) if sources.kernels else b""
    return sources._replace(code=code)


def _with_headers(source: str) -> str:
    def contents(include: re.Match[str]) -> str:
        return _with_headers((HERE / include[1]).read_text())

    return re.sub(r'^#include "(.*)"$', contents, source, flags=re.M)


def _compiled(source: str, architecture: int) -> bytes:
    """Return machine code, or PTX for CUDA to finish if NVRTC does not know this GPU."""
    nvrtc = devices.cupy().cuda.nvrtc
    known = [each for each in nvrtc.getSupportedArchs() if OLDEST <= each <= architecture]
    if not known:
        raise CompileError(f"a GPU of compute capability {architecture / 10} is too old")
    is_known = architecture in known
    target = f"--gpu-architecture={'sm' if is_known else 'compute'}_{max(known)}"
    program = nvrtc.createProgram(_with_headers(source), "pijit.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*OPTIONS, target))
        code: bytes = (nvrtc.getCUBIN if is_known else nvrtc.getPTX)(program)
    except nvrtc.NVRTCError as error:
        raise CompileError(f"NVRTC failed: {nvrtc.getProgramLog(program)[-2000:]}") from error
    finally:
        nvrtc.destroyProgram(program)
    return code
