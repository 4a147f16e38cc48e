"""Writing Python functions as text."""

from collections.abc import Callable, Iterable
from typing import Any


class Namespace:
    """The globals of a generated function. Objects enter by name, never by their `repr`."""

    def __init__(self, **known: Any) -> None:
        self._globals = known
        self._names: dict[int, str] = {}

    def name(self, thing: Any) -> str:
        if id(thing) not in self._names:
            self._names[id(thing)] = name = f"k{len(self._names)}"
            self._globals[name] = thing
        return self._names[id(thing)]

    def define(
        self, name: str, parameters: Iterable[str], body: Iterable[str]
    ) -> Callable[..., Any]:
        """Make a function. The first line of `body` is line 2 of its code."""
        source = "\n    ".join([f"def {name}({', '.join(parameters)}):", *body])
        scope: dict[str, Callable[..., Any]] = {}
        exec(compile(source, f"<pijit {name}>", "exec"), self._globals, scope)
        return scope[name]


def tuple_text(items: Iterable[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items).removesuffix(" ") + ")"
