"""Environment variables, and what happens when pijit itself is at fault."""

import os
import shlex
import sys
import warnings

BACKENDS = ("c", "numpy")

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
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def thread_count() -> int:
    text = os.environ.get("PIJIT_NUM_THREADS", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warn_once("threads", f"PIJIT_NUM_THREADS={text!r} is not a positive number; ignoring it")
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def warn(message: str) -> None:
    """Advice, which must not fail the call even where warnings are errors."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:
        print(message, file=sys.stderr)


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(f"pijit: {message}", RuntimeWarning, stacklevel=2)


def report_fault(topic: str, error: Exception, consequence: str) -> None:
    """A fault of pijit's own warns once and the caller falls back; strict mode raises it."""
    if strict():
        raise error
    warn_once(topic, f"{consequence}: {type(error).__name__}: {error}")
