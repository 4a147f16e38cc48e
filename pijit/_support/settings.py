"""Environment variables, and what happens when pijit itself is at fault."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
import warnings
from pathlib import Path

BACKENDS = ("c", "numpy", "cuda")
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
    """Empty unless the user chose one."""
    return shlex.split(os.environ.get("CC", ""))


def compile_time_limit() -> float:
    text = os.environ.get("PIJIT_COMPILE_TIMEOUT", "")
    if re.fullmatch(r"\d{1,6}(\.\d*)?", text) and float(text) > 0:
        return float(text)
    if text:
        warn_once(
            "timeout", f"PIJIT_COMPILE_TIMEOUT={text!r} is not a time in seconds; ignoring it"
        )
    return 300.0


def cache_folder() -> Path:
    if chosen := os.environ.get("PIJIT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 - Path's may raise
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser(usual)):  # noqa: PTH111
        if Path(base).is_absolute():
            return Path(base, "pijit")
    return Path(tempfile.gettempdir(), f"pijit-cache-{os.getuid()}")  # a user with no home


def cache_size() -> int:
    size = _size("PIJIT_CACHE_SIZE", minimum=0)
    return 250 * 10**6 if size is None else size


def pool_size() -> int:
    size = _size("PIJIT_POOL_SIZE", minimum=0)
    return 10**9 if size is None else size


def thread_count() -> int:
    text = os.environ.get("PIJIT_NUM_THREADS", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warn_once("threads", f"PIJIT_NUM_THREADS={text!r} is not a positive number; ignoring it")
    return own_cores()


def own_cores() -> int:
    """Those that this process may use, or else its share of those of an MPI job on this host."""
    counts = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    ranks = next((int(text) for text in counts if text.isdecimal()), 1)
    if ranks <= 1:
        return _cores_of(0)
    # The launcher may use all the job's cores, also where it binds each rank to some of them.
    return max(min(_cores_of(0), _cores_of(os.getppid()) // ranks), 1)


def _cores_of(process: int) -> int:
    if hasattr(os, "sched_getaffinity"):
        with contextlib.suppress(OSError):  # it has ended
            return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def _size(name: str, minimum: int) -> int | None:
    text = os.environ.get(name, "")
    match = re.fullmatch(r"(\d{1,18}) ?([KMG]?)B?", text.upper())
    if match and int(match[1]) >= minimum:
        return int(match[1]) * {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}[match[2]]
    if text:
        warn_once(name, f"{name}={text!r} is not a size such as 300MB; ignoring it")
    return None


def memory_budget() -> int | None:
    return _size("PIJIT_MEMORY_BUDGET", minimum=1)


def default_memory_budget() -> int:
    """A quarter of the machine's memory."""
    known = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 if known else 2**32


def warn(message: str) -> None:
    """Advice, which must not fail the call even where warnings are errors."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:
        print(message, file=sys.stderr)


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warn(f"pijit: {message}")


def report_fault(topic: str, error: Exception, consequence: str) -> None:
    """A fault of pijit's own warns once and the caller falls back; strict mode raises it."""
    if strict():
        raise error
    warn_once(topic, f"{consequence}: {type(error).__name__}: {error}")
