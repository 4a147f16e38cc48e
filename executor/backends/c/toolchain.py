"""Finds and runs the C compiler."""

import functools
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pijit._support import settings
from pijit._support.errors import CompileError

HERE = Path(__file__).parent
RUNTIME_SOURCES = "entry.c memory.c threads.c streams.c product.c accelerate.c platform.c".split()

_SHARED = ["-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", f"-I{HERE}"]
if sys.platform == "darwin":
    _SHARED += ["-undefined", "dynamic_lookup"]
# Never -ffast-math: NaN, infinity and signed zero are kept. Without -fno-builtin, sin and cos
# would be merged into a call that has no vector form. With contraction, `r * r - x * x` would not
# be 0 where `x == r`.
_KERNEL = [
    *("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fwrapv", "-fno-builtin"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
]
_EXACT = ["-DPJ_EXACT"]  # `exp` and the like are the C library's, as in CPython
# Of each group, the first that the compiler accepts.
_OPTIONAL = [
    [["-march=native"], ["-mcpu=native"]],
    [["-mprefer-vector-width=512"]],  # the widest that the processor has
    # These passes of GCC turn selections into branches that it then fails to vectorise.
    [["-fno-thread-jumps", "-fno-tree-sink", "-fno-tree-pre", "-fpeel-loops"]],
    [["-fno-tree-slp-vectorize"]],  # packing a few scalars costs more in shuffles than it saves
    [["-fcx-fortran-rules"]],  # complex products and quotients as NumPy has them, without a call
]


def find_compiler() -> list[str]:
    """Return the command for `CC`, else `cc`, else the `ziglang` package, else an empty list."""
    chosen = settings.compiler_command()
    name, *options = chosen or ["cc"]
    if found := shutil.which(name):
        return [str(Path(found).absolute()), *options]
    package = None if chosen else importlib.util.find_spec("ziglang")
    zig = package and package.origin and shutil.which(Path(package.origin).with_name("zig"))
    return [str(zig), "cc"] if zig else []


def why_no_compiler() -> str:
    if chosen := settings.compiler_command():
        return f"no C compiler called {chosen[0]!r} was found (see CC)"
    return "no C compiler was found; install one as `cc`, or run `pip install ziglang`"


def build_runtime(compiler: Sequence[str], time_limit: float) -> bytes:
    sources = [str(HERE / name) for name in RUNTIME_SOURCES]
    flags = ["-O2", "-pthread", "-ffp-contract=fast", *_tuning(tuple(compiler), time_limit)]
    return _library(compiler, [*flags, *sources], "", time_limit)


@functools.lru_cache(maxsize=64)
def build_kernel(
    compiler: tuple[str, ...], source: str, time_limit: float, is_exact: bool
) -> bytes:
    arguments = [*_KERNEL, *_tuning(compiler, time_limit), *_EXACT * is_exact, "-x", "c", "-"]
    return _library(compiler, arguments, source, time_limit)


@functools.cache
def _tuning(compiler: tuple[str, ...], time_limit: float) -> list[str]:
    def accepts(flags: list[str]) -> bool:
        return _run([*compiler, *flags, "-E", "-x", "c", "-"], "", time_limit).returncode == 0

    if accepts(favourites := [flag for group in _OPTIONAL for flag in group[0]]):
        return favourites
    return [flag for group in _OPTIONAL for flag in next(filter(accepts, group), [])]


def _library(compiler: Sequence[str], arguments: list[str], source: str, limit: float) -> bytes:
    with tempfile.TemporaryDirectory(prefix="pijit-") as folder:
        library = Path(folder, "library.so")
        done = _run([*compiler, *_SHARED, *arguments, "-o", str(library), "-lm"], source, limit)
        if done.returncode or not library.exists():
            raise CompileError(f"{compiler[0]} ended with {done.returncode}: {done.stderr[-2000:]}")
        return library.read_bytes()


def _run(command: list[str], source: str, limit: float) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, input=source, capture_output=True, errors="replace", timeout=limit
        )
    except subprocess.TimeoutExpired as error:
        message = f"{command[0]} was stopped after {limit:g} s (see PIJIT_COMPILE_TIMEOUT)"
        raise CompileError(message) from error
    except OSError as error:
        raise CompileError(f"{command[0]} could not be run: {error}") from error
