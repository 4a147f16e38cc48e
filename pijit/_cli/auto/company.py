"""Threads and signal handlers, which could tell a running graph from the code it stands for."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in an enum, slowly
import ast
import signal
import threading
from collections.abc import Iterator

_SIGNALS = sorted(map(int, signal.valid_signals()))[:31]  # real-time signals are left out
_OWN_THREADS = ("pijit generate queue", "pijit run queue")
_WAITS_FOR_EVERYONE = {"threading.enumerate", "threading.active_count", "os.wait"}


def is_alone() -> bool:
    """Whether nothing can change or read the script's variables behind a running graph."""
    handlers = filter(callable, map(_signal.getsignal, _SIGNALS))
    return all(map(_is_harmless, threading.enumerate())) and all(
        handler is signal.default_int_handler for handler in handlers
    )


def _is_harmless(thread: threading.Thread) -> bool:
    is_known = thread.name in _OWN_THREADS or type(thread).__module__.startswith("tqdm.")
    return is_known or thread is threading.main_thread()


def waits_for_everyone(module: ast.Module) -> str | None:
    """Code that waits for all threads or all children would wait for the compiler's too."""
    return next((name for name in _dotted_names(module) if name in _WAITS_FOR_EVERYONE), None)


def _dotted_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
