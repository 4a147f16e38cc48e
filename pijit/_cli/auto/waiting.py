"""A script that waits for all threads or all children would wait for pijit's compiler too."""

import ast
from collections.abc import Iterator

_WAITS_FOR_EVERYONE = {"threading.enumerate", "threading.active_count", "os.wait"}


def waits_for_everyone(module: ast.Module) -> str | None:
    """Return the name, such as `os.wait`, by which a script waits for all threads or children."""
    return next((name for name in _dotted_names(module) if name in _WAITS_FOR_EVERYONE), None)


def _dotted_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
