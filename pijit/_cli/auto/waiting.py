"""A script that waits for all threads or all children would wait for pijit's compiler too."""

import ast
from collections.abc import Iterator

_WAITS_FOR_EVERYONE = {"threading.enumerate", "threading.active_count", "os.wait"}


def waits_for_everyone(source: bytes | str) -> str | None:
    """Return the name, such as `os.wait`, by which a script waits for all threads or children."""
    text = source if isinstance(source, str) else source.decode("latin-1")
    if not any(all(part in text for part in name.split(".")) for name in _WAITS_FOR_EVERYONE):
        return None  # which spares most modules the parser
    return next((x for x in _dotted_names(ast.parse(source)) if x in _WAITS_FOR_EVERYONE), None)


def _dotted_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
