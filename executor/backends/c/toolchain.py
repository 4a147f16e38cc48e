"""Finds and runs the C compiler."""

import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from pijit._support import settings
from pijit._support.errors import CompileError
from pijit._support.platforms import PLATFORM

HERE = Path(__file__).parent
RUNTIME_SOURCES = [  # the slowest to compile first
    f"{name}.c"
    for name in "product streams entry memory threads shortcut platform accelerate".split()
]
Command = tuple[str, ...]
_REMEDY = "set CC to a working GCC or Clang, or unset it and run `pip install ziglang`"

_SHARED = ["-std=gnu11", "-pipe", "-w", "-g0"]  # Zig would spend a quarter of its time on `-g`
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


def find_compilers() -> tuple[Command, ...]:
    """Return the command of `CC`, or else those of the system's compilers and of `ziglang`."""
    if chosen := settings.compiler_command():
        found = PLATFORM.find_compiler(chosen[0])
        return ((found, *chosen[1:]),) if found else ()
    paths = filter(None, map(PLATFORM.find_compiler, ("cc", "gcc", "clang")))
    distinct: dict[Path, Command] = {}
    for path in paths:
        distinct.setdefault(Path(path).resolve(), (path,))
    package = importlib.util.find_spec("ziglang")
    folder = package and package.origin and Path(package.origin).parent
    zig = folder and PLATFORM.find_compiler(str(folder / "zig"))
    return (*distinct.values(), *([(zig, "cc")] if zig else []))


def why_no_compiler() -> str:
    if chosen := settings.compiler_command():
        return f"CC names {chosen[0]!r}, which is not found; correct CC, or unset it"
    return f"no C compiler is found; {PLATFORM.how_to_get_a_compiler}"


def with_any(compilers: Sequence[Command], build: Callable[[Command], bytes]) -> bytes:
    """Return what the first compiler that works builds, or raise the error of the first of all."""
    errors = []
    for compiler in compilers:
        try:
            return build(compiler)
        except CompileError as error:
            if is_stuck(error):
                raise
            errors.append(error)
    raise errors[0]


def is_stuck(error: Exception) -> bool:
    """Return whether a compiler ran out of time. What it started may then still be running."""
    return isinstance(error.__cause__, subprocess.TimeoutExpired)


def build_runtime(compiler: Sequence[str], time_limit: float) -> bytes:
    flags = ["-O2", "-ffp-contract=fast", *_tuning(tuple(compiler), time_limit)]
    flags += ["-DPJ_FREE_THREADED"] * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return _library(compiler, flags, "", time_limit, RUNTIME_SOURCES)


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


def _library(
    compiler: Sequence[str],
    arguments: list[str],
    source: str,
    limit: float,
    parts: Sequence[str] = (),
) -> bytes:
    """Build a library from the source on standard input, or from files compiled side by side."""
    with tempfile.TemporaryDirectory(prefix="pijit-", ignore_cleanup_errors=True) as name:
        sources, results, inside = HERE, Path(name), None
        if not f"{HERE}{name}".isascii():  # MinGW cannot open such paths, so it is given none
            for file in HERE.glob("*.[ch]"):
                shutil.copyfile(file, Path(name, file.name))
            sources, results, inside = Path(), Path(), name
        command = [*compiler, *_SHARED, *PLATFORM.library_flags, f"-I{sources}", *arguments]

        def make(output: str, *rest: str) -> str:
            done = _run([*command, *rest, "-o", str(results / output)], source, limit, inside)
            if done.returncode or not Path(name, output).exists():
                problem = f"{compiler[0]} ended with {done.returncode}; {_REMEDY}"
                raise CompileError(f"{problem}\n{done.stderr[-2000:]}".strip())
            return str(results / output)

        objects = (
            _side_by_side(lambda x: make(f"{x}.o", "-c", str(sources / x)), parts) if parts else []
        )
        make(library := f"library{PLATFORM.library_suffix}", *objects, "-shared", "-lm")
        return Path(name, library).read_bytes()


def _side_by_side(task: Callable[[str], str], items: Sequence[str]) -> list[str]:
    from concurrent.futures import ThreadPoolExecutor  # which a warm start must not wait for

    with ThreadPoolExecutor(PLATFORM.cores()) as pool:
        return [*pool.map(task, items)]


def _run(
    command: list[str], source: str, limit: float, inside: str | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a compiler, which stays within the folder `inside` if one is given.

    It gets files for streams, since on Windows a wait for a pipe can outlast the time limit.
    """
    variables = os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), ".") if inside else None
    try:
        with _file_of(source) as given, _file_of("") as output, _file_of("") as errors:
            streams: dict[str, Any] = {"stdin": given, "stdout": output, "stderr": errors}
            status = subprocess.call(command, timeout=limit, cwd=inside, env=variables, **streams)
            return subprocess.CompletedProcess(command, status, *map(_text_of, (output, errors)))
    except subprocess.TimeoutExpired as error:
        message = f"{command[0]} was stopped after {limit:g} s; raise PIJIT_COMPILE_TIMEOUT"
        raise CompileError(message) from error
    except OSError as error:
        raise CompileError(f"{command[0]} could not be run: {error}; {_REMEDY}") from error


@contextlib.contextmanager
def _file_of(text: str) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        yield file


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
