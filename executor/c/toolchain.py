"""Running the C compiler."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pijit._errors import CompileError

HERE = Path(__file__).parent
RUNTIME_SOURCES = ("entry.c", "memory.c", "threads.c", "blas.c")
TIME_LIMIT = 600  # seconds

_SHARED = ["-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", f"-I{HERE}"]
if sys.platform == "darwin":
    _SHARED += ["-undefined", "dynamic_lookup"]
# Never -ffast-math: NaN, infinity and signed zero are kept. Without -fno-builtin, sin and cos
# would be merged into a call that has no vector form.
_KERNEL = [
    *("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fwrapv", "-fno-builtin"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"),
]
# Of each group, the first that the compiler accepts.
_OPTIONAL = [
    [["-march=native"], ["-mcpu=native"]],
    # These passes of GCC turn selections into branches that it then fails to vectorise.
    [["-fno-thread-jumps", "-fno-tree-sink", "-fno-tree-pre", "-fpeel-loops"]],
    [["-fcx-fortran-rules"]],  # complex products and quotients as NumPy has them, without a call
]


def build_runtime(compiler: Sequence[str]) -> bytes:
    sources = [str(HERE / name) for name in RUNTIME_SOURCES]
    return _library(compiler, ["-O2", "-pthread", *sources], "")


@functools.lru_cache(maxsize=64)
def build_kernel(compiler: tuple[str, ...], source: str) -> bytes:
    return _library(compiler, [*_KERNEL, *_tuning(compiler), "-x", "c", "-"], source)


@functools.cache
def _tuning(compiler: tuple[str, ...]) -> list[str]:
    def accepts(flags: list[str]) -> bool:
        return _run([*compiler, *flags, "-E", "-x", "c", "-"], "").returncode == 0

    return [flag for group in _OPTIONAL for flag in next(filter(accepts, group), [])]


def _library(compiler: Sequence[str], arguments: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="pijit-") as folder:
        library = Path(folder, "library.so")
        done = _run([*compiler, *_SHARED, *arguments, "-o", str(library), "-lm"], source)
        if done.returncode or not library.exists():
            raise CompileError(f"{compiler[0]} ended with {done.returncode}: {done.stderr[-2000:]}")
        return library.read_bytes()


def _run(command: list[str], source: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, input=source, capture_output=True, errors="replace", timeout=TIME_LIMIT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(f"{command[0]} could not be run to its end: {error}") from error
