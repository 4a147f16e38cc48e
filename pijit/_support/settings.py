"""These functions read pijit's environment variables, and report its own faults."""

import os
import re
import sys
import traceback
import warnings
from pathlib import Path

from pijit._support.libraries import library_of
from pijit._support.platforms import PLATFORM

BACKENDS = ("c", "numpy", "cuda")
DUMP_FORMATS = ("text", "dot", "json", "html")
DUMP_STAGES = ("source", "bytecode", "guards", "graph", "bprop", "passes", "c", "breaks", "time")
# How many ranks run on this host, as the launchers of MPICH, Open MPI and MVAPICH tell them.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")

_warned: set[str] = set()


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() not in ("", "0", "false", "no")


def disabled() -> bool:
    return _is_set("PIJIT_DISABLE")


def strict() -> bool:
    return _is_set("PIJIT_STRICT")


def logs() -> bool:
    return _is_set("PIJIT_LOG")


def choose_backend(requested: str | None) -> str:
    backend = requested or os.environ.get("PIJIT_BACKEND") or "c"
    if backend not in BACKENDS:
        origin = "backend" if requested else "PIJIT_BACKEND"
        raise ValueError(f"{origin} must be one of {', '.join(BACKENDS)}, not {backend!r}")
    return backend


def compiler_command() -> list[str]:
    return PLATFORM.split_command(os.environ.get("CC", ""))


def compile_time_limit() -> float:
    text = os.environ.get("PIJIT_COMPILE_TIMEOUT", "")
    if re.fullmatch(r"\d{1,6}(\.\d*)?", text) and float(text) > 0:
        return float(text)
    _ignore("PIJIT_COMPILE_TIMEOUT", "a time in seconds")
    return 300.0


def cache_folder() -> Path:
    if chosen := os.environ.get("PIJIT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 - Path's may raise
    return PLATFORM.cache_folder()


def cache_size() -> int:
    return _size("PIJIT_CACHE_SIZE", default=250 * 10**6)


def pool_size() -> int:
    return _size("PIJIT_POOL_SIZE", default=10**9)


def thread_count() -> int:
    """Return `PIJIT_NUM_THREADS`, or else this process's share of the cores of its MPI job."""
    text = os.environ.get("PIJIT_NUM_THREADS", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    _ignore("PIJIT_NUM_THREADS", "a positive number")
    counts = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    ranks = next((int(text) for text in counts if text.isdecimal()), 1)
    own = PLATFORM.cores()
    # The launcher may use all the job's cores, also where it binds each rank to some of them.
    return own if ranks <= 1 else max(min(own, PLATFORM.cores(os.getppid()) // ranks), 1)


def _size(name: str, default: int, minimum: int = 0) -> int:
    match = re.fullmatch(r"(\d{1,18}) ?([KMG]?)B?", os.environ.get(name, "").upper())
    if match and int(match[1]) >= minimum:
        return int(match[1]) * {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}[match[2]]
    _ignore(name, "a size such as 300MB")
    return default


def _ignore(name: str, expected: str) -> None:
    if text := os.environ.get(name):
        warn_once(name, f"{name}={text!r} is not {expected}; ignoring it")


def memory_budget() -> int | None:
    return _size("PIJIT_MEMORY_BUDGET", default=0, minimum=1) or None


def default_memory_budget() -> int:
    """Return a quarter of the machine's memory, or of the container's."""
    return PLATFORM.memory() // 4


def warn(message: str) -> None:
    """Warn at the caller's line, or print the advice where a warning would fail the call."""
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((n for n, file in enumerate(frames, 1) if library_of(file) is None), 2)
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=level)
    except RuntimeWarning:
        print(message, file=sys.stderr)


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warn(f"pijit: {message}")


def report_fault(topic: str, error: Exception, consequence: str) -> None:
    """Warn once of a bug in pijit and its `consequence`, or raise it under `PIJIT_STRICT=1`."""
    if strict():
        raise error
    warn_once(topic, f"{consequence}: {type(error).__name__}: {error}")
