"""Each of these checks gives one finding of `pijit doctor`."""

import enum
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pijit._jit import jit, stats
from pijit._support import devices, settings
from pijit._support.errors import CompileError, PijitError
from pijit._support.platforms import PLATFORM
from pijit.executor import blas
from pijit.executor.backends.c import toolchain
from pijit.executor.build import cache
from pijit.tracer.bytecode import cpython

TIME_LIMIT = 20  # seconds, for another program to say what it is
_RANK = """
from mpi4py import MPI
ranks, (name, version) = MPI.COMM_WORLD.allreduce(1), MPI.get_vendor()
if MPI.COMM_WORLD.rank == 0:
    print(ranks, "ranks on", name, ".".join(map(str, version)))
"""


class Verdict(enum.Enum):
    FINE = "ok"
    NOTE = "note"
    PROBLEM = "problem"  # code will not run at native speed


class Finding(NamedTuple):
    topic: str
    verdict: Verdict
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        line = f"{self.topic:9} {self.verdict.value:8} {self.text}"
        return f"{line}\n{'':18} remedy: {self.remedy}" if self.remedy else line


def findings() -> Iterator[Finding]:
    for check in (_python, _compiler, _native, _blas, _threads, _memory, _gpu, _mpi, _cache):
        with warnings.catch_warnings(record=True, action="always") as caught:
            finding = check()
        yield finding
        for warning in caught:
            yield Finding(finding.topic, Verdict.NOTE, str(warning.message).removeprefix("pijit: "))


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _python() -> Finding:
    versions = ", ".join(f"{name} {version_of(name)}" for name in ("pijit", "numpy", "bytecode"))
    python = f"{platform.python_implementation()} {platform.python_version()}"
    text = f"{python} on {platform.system()} {platform.machine()}; {versions}"
    if cpython.IS_SUPPORTED:
        return Finding("Python", Verdict.FINE, text)
    return Finding("Python", Verdict.PROBLEM, text, "use CPython 3.11 to 3.15")


def _compiler() -> Finding:
    try:
        commands = toolchain.find_compilers()
    except ValueError as error:
        return Finding("compiler", Verdict.PROBLEM, f"CC cannot be read: {error}", "correct it")
    if not commands:
        return _problem("compiler", toolchain.why_no_compiler())
    versions = (_output_of(*each, "--version") or ["it gives no version"] for each in commands)
    pairs = zip(map(PLATFORM.join_command, commands), versions, strict=True)
    text = "; if that fails, ".join(f"{command}: {lines[0]}" for command, lines in pairs)
    return Finding("compiler", Verdict.FINE, text)


def _problem(topic: str, message: str) -> Finding:
    """Make a finding of a message whose first line ends in a semicolon and a remedy."""
    first, *details = message.splitlines()
    text, remedy = first.rsplit("; ", 1) if "; " in first else (first, "")
    return Finding(topic, Verdict.PROBLEM, f"\n{'':19}".join([text, *details]), remedy)


def _native() -> Finding:
    if settings.disabled():
        return Finding("native", Verdict.PROBLEM, "PIJIT_DISABLE is set", "unset it")
    if (backend := os.environ.get("PIJIT_BACKEND") or "c") not in ("c", "cuda"):
        return Finding("native", Verdict.PROBLEM, f"PIJIT_BACKEND is {backend!r}", "unset it")
    problem, seconds = _trial("c")
    if not problem:
        text = f"a test function was compiled and run in {seconds:.1f} s"
        return Finding("native", Verdict.FINE, text)
    return _problem("native", problem)


def _trial(backend: str) -> tuple[str | None, float]:
    """Compile and run a function without the cache. Return what went wrong, and the time taken."""
    function, began = jit(lambda x: (x * x).sum(), wait=True, backend=backend), time.perf_counter()
    usual = os.environ.copy()
    os.environ.update(PIJIT_CACHE_SIZE="0", PIJIT_STRICT="1")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            is_right = function(np.arange(4.0)) == 14
        reason = str(caught[0].message).removeprefix("pijit: ") if caught else "it did not run"
    except (CompileError, ValueError) as error:
        is_right, reason = False, str(error)
    finally:
        os.environ.clear()
        os.environ.update(usual)
    has_run = is_right and stats(function).native_calls
    return None if has_run else reason.strip(), time.perf_counter() - began


def _blas() -> Finding:
    built: Any = np.show_config("dicts")
    library = built.get("Build Dependencies", {}).get("blas", {})
    name = f"{library.get('name', 'unknown')} {library.get('version', '')}".strip()
    use = "calls it too" if blas.find_accelerate() else "has its own matrix products"
    if blas.forbids_background_calls():
        use += "; `backward()` stays in the caller's thread, as this build needs"
    return Finding("BLAS", Verdict.FINE, f"NumPy's {name}; native code {use}")


def _threads() -> Finding:
    count, cores = settings.thread_count(), os.cpu_count() or 1
    text = f"{count} for native code, on a machine with {cores} logical core{'s' * (cores > 1)}"
    if (chosen := os.environ.get("PIJIT_NUM_THREADS")) and chosen.strip() != str(count):
        text += f"; PIJIT_NUM_THREADS={chosen!r} is not used"
        return Finding("threads", Verdict.NOTE, text, "set it to a positive number, or unset it")
    if (usable := PLATFORM.cores()) < cores:
        text += f", of which this process may use {usable}"
    if count > usable:
        return Finding("threads", Verdict.NOTE, text, "lower PIJIT_NUM_THREADS, or unset it")
    return Finding("threads", Verdict.FINE, text)


def _memory() -> Finding:
    budget = settings.memory_budget() or settings.default_memory_budget()
    text = f"this process may use {megabytes(PLATFORM.memory())}, and a tape {megabytes(budget)}"
    return Finding("memory", Verdict.FINE, text)


def _gpu() -> Finding:
    names = _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    cupy = f"cupy is {'' if importlib.util.find_spec('cupy') else 'not '}installed"
    found = f"{', '.join(names) or 'no NVIDIA GPU is found'}; {cupy}"
    if not names:
        return Finding("GPU", Verdict.NOTE, found)
    try:
        problem, seconds = _trial("cuda")
    except (PijitError, RuntimeError) as error:  # no CuPy, no NVRTC, or too old a driver
        problem, seconds = str(error).partition(";")[0], 0
    if problem:
        return Finding("GPU", Verdict.NOTE, f"{found}; {problem}", devices.HOW_TO_INSTALL)
    text = f"{found}; a test function was compiled and run there in {seconds:.1f} s"
    return Finding("GPU", Verdict.FINE, text)


def _mpi() -> Finding:
    """Start two ranks and see that they meet, which they do not under another MPI's launcher."""
    remedy = 'run `pip install "pijit[mpi]"`, or `"pijit[mpich]"` to get an MPI library too'
    if not importlib.util.find_spec("mpi4py"):
        return Finding("MPI", Verdict.NOTE, "mpi4py is not installed; pijit.mpi needs it", remedy)
    beside_python = shutil.which("mpiexec", path=Path(sys.executable).parent)
    launcher = beside_python or shutil.which("mpiexec") or shutil.which("mpirun")
    if not launcher:
        return Finding("MPI", Verdict.NOTE, "no mpiexec is found", remedy)
    answers = _output_of(launcher, "-n", "2", sys.executable, "-c", _RANK)
    if len(answers) == 1 and answers[0].startswith("2 "):
        return Finding("MPI", Verdict.FINE, f"{launcher} ran {answers[0]}")
    text = f"{launcher} {'starts ranks that do not meet' if answers else 'cannot run two ranks'}"
    return Finding("MPI", Verdict.NOTE, text, "use the mpiexec of the MPI that mpi4py loads")


def _cache() -> Finding:
    try:
        info = cache.info()
        if not info.limit:
            return Finding("cache", Verdict.NOTE, "it is switched off", "unset PIJIT_CACHE_SIZE")
        if info.problem:
            return _problem("cache", info.problem)
        nearest = next(each for each in (info.folder, *info.folder.parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        text = f"{settings.cache_folder()} cannot be used: {error.strerror}"
        return Finding("cache", Verdict.PROBLEM, text, cache.REMEDY)
    sizes = f"{megabytes(info.size)} of {megabytes(info.limit)}"
    return Finding("cache", Verdict.FINE, f"{info.folder}: {info.entries} entries, {sizes}")


def version_of(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "of unknown version"


def _output_of(*command: str) -> list[str]:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=TIME_LIMIT, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.strip().splitlines()
