"""These tools make Python functions from generated text or code."""

import ast
import itertools
import re
import types
from collections.abc import Callable, Iterable
from typing import Any


class Namespace:
    """A namespace holds a generated function's globals. Objects enter by name, never by `repr`."""

    def __init__(self, **known: object) -> None:
        self._globals = known
        self._names: dict[int, str] = {}

    def name(self, thing: object) -> str:
        if id(thing) not in self._names:
            names = (f"k{number}" for number in itertools.count(len(self._names)))
            self._names[id(thing)] = name = next(x for x in names if x not in self._globals)
            self._globals[name] = thing
        return self._names[id(thing)]

    def named_in(self, statements: Iterable[str]) -> dict[str, object]:
        """Return the objects that these lines of generated code mention, by their names there."""
        names = set(re.findall(r"\bk\d+\b", "\n".join(statements)))
        return {name: self._globals[name] for name in sorted(names & self._globals.keys())}

    def objects(self) -> list[object]:
        return list(self._globals.values())

    def define(
        self,
        name: str,
        parameters: Iterable[str],
        body: Iterable[str],
        disguise: tuple[str, int, str] | None = None,
    ) -> Callable[..., Any]:
        """Compile a function from lines of text. The first line of `body` is line 2 of its code.

        A `disguise` gives the file, line and function name that logs and tracebacks show for it.
        """
        source = "\n    ".join([f"def {name}({', '.join(parameters)}):", *body])
        scope: dict[str, types.FunctionType] = {}
        if disguise is None:
            exec(compile(source, f"<pijit {name}>", "exec"), self._globals, scope)
            vars(scope[name])["source"] = source
            return scope[name]
        file, line, function = disguise
        tree = ast.parse(source)
        for node in ast.walk(tree):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        exec(compile(tree, file, "exec"), self._globals, scope)
        scope[name].__code__ = scope[name].__code__.replace(co_name=function, co_qualname=function)
        return scope[name]


def function_like(
    function: types.FunctionType,
    code: types.CodeType | None = None,
    scope: dict[str, Any] | None = None,
) -> types.FunctionType:
    """Return a function with other code or other globals, but the same closure and defaults."""
    scope = function.__globals__ if scope is None else scope
    parts = function.__name__, function.__defaults__, function.__closure__
    made = types.FunctionType(code or function.__code__, scope, *parts)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def tuple_text(items: Iterable[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items).removesuffix(" ") + ")"
