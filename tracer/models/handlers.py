"""The real callables that the tracer answers for itself."""

from collections.abc import Callable
from typing import Any

# Each takes the tracer and then the real function's arguments.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(*targets: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(targets, handler))
        return handler

    return register
