"""The statements that check, on each call, what a trace took for granted."""

import collections
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pijit._support.codegen import Namespace, tuple_text
from pijit._support.errors import SideExit, Unsupported
from pijit.tracer.state.kinds import is_atom
from pijit.tracer.state.values import Source

MISS = object()
PARAMETERS = ("function", "args", "kwargs")

Entry = Callable[[Any, Any, dict[str, Any]], Any]  # generated code that takes the `PARAMETERS`


class Guards:
    """Guards reload the outside values, and return `MISS` when one has changed."""

    def __init__(self, **named: object) -> None:
        self.namespace = Namespace(MISS=MISS, **named)
        self.statements: list[str] = []
        self.descriptions: dict[str, str] = {}  # of those statements that test something
        self.functions: dict[str, str] = {}  # the variable whose code each such statement tests
        self._variables: dict[str, str] = {}

    def load(self, source: Source) -> str:
        if source.expression.isidentifier():
            return source.expression
        if source.expression not in self._variables:
            self._variables[source.expression] = variable = f"s{len(self._variables)}"
            self.statements.append(f"{variable} = {source.expression}")
        return self._variables[source.expression]

    def is_local(self, variable: str) -> bool:
        return variable in PARAMETERS or variable.startswith("s")

    def child(self, parent: Source, step: str, label: str | None = None) -> Source:
        return Source(self.load(parent) + step, label or parent.label + step, parent.is_trusted)

    def require(self, test: str, source: Source, expected: Any = None) -> None:
        """Add a guard. In `test`, `{0}` is the value and `{1}` is what is expected."""
        if not source.is_trusted:
            condition = test.format(self.load(source), self.namespace.name(expected))
            self.require_text(condition, test.format(source.label, _describe(expected)))

    def require_code(self, source: Source, code: types.CodeType) -> None:
        count = len(self.descriptions)
        self.require("{0}.__code__ is {1}", source, code)
        if len(self.descriptions) > count:
            self.functions[self.statements[-1]] = self.load(source)

    def require_text(self, condition: str, description: str) -> None:
        statement = f"if not ({condition}): return MISS"
        if statement not in self.descriptions:
            self.statements.append(statement)
            self.descriptions[statement] = description

    def require_identity(self, first: Source, second: Source, is_same: bool) -> None:
        relation = "is" if is_same else "is not"
        self.require_text(
            f"{self.load(first)} {relation} {self.load(second)}",
            f"{first.label} {relation} {second.label}",
        )

    def function(self, *statements: str) -> Entry:
        """Generate a function that goes on to the statements if all guards hold."""
        body = [
            "try:",
            *(f"    {statement}" for statement in self.statements),
            "except (AttributeError, LookupError, ValueError):",
            "    return MISS",
            *statements,
        ]
        entry: Entry = self.namespace.define("guards", PARAMETERS, body)
        return entry

    def first_failure(self, function: Any, args: Any, kwargs: Any) -> str | None:
        """Return the first guard that no longer holds, in the user's words."""
        body = [
            each.replace("return MISS", f"return {self.namespace.name(self.descriptions[each])}")
            if each in self.descriptions
            else each
            for each in self.statements
        ]
        try:
            failure: str | None = self.namespace.define("why", PARAMETERS, body)(
                function, args, kwargs
            )
        except (AttributeError, LookupError, ValueError, SideExit) as error:
            return f"{error} is there"
        return failure


def _describe(thing: Any) -> str:
    if isinstance(thing, types.CodeType):
        return f"<code of {thing.co_qualname}>"
    if isinstance(thing, dict):
        return f"<globals of {thing.get('__name__')}>"
    if type(thing) is int and thing.bit_length() > 128:  # `repr` refuses the longest
        return f"<an int of {thing.bit_length()} bits>"
    name = getattr(thing, "__name__", None) if is_atom(thing) else None
    return name if isinstance(name, str) else repr(thing)


class Identities:
    """This guards which outside objects are one and the same, if one of them is changed."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._sources: dict[type, dict[int, list[Source]]] = collections.defaultdict(dict)
        self._kinds: dict[str, type] = {}
        self._changed: set[type] = set()
        self._tables: dict[Hashable, tuple[int, Source]] = {}  # the id of each, and the way to it
        self._changed_tables: set[Hashable] = set()

    def note(self, real: Any, source: Source) -> None:
        self._sources[type(real)].setdefault(id(real), []).append(source)
        self._kinds[source.expression] = type(real)
        if type(real) is dict:
            self._tables[source.expression] = id(real), source

    def note_namespace(self, owner: Any, source: Source, is_changed: bool = False) -> None:
        """Note the dict of an object whose attributes are used, or of a module's globals."""
        if type(owner) is not dict and not type(owner).__dictoffset__:
            return
        table = owner if type(owner) is dict else vars(owner)
        if table is not owner:
            source = Source(f"vars({self._guards.load(source)})", f"vars({source.label})")
        self._tables.setdefault(id(owner), (id(table), source))
        self._changed_tables |= {id(owner)} if is_changed else set()

    def note_change(self, real: Any) -> None:
        self._changed.add(type(real))

    def note_change_at(self, source: Source) -> None:
        self._changed.add(self._kinds[source.expression])
        self._changed_tables |= {source.expression} & self._tables.keys()

    def guard(self) -> None:
        for kind in (kind for kind in self._sources if kind in self._changed):
            groups = list(self._sources[kind].values())
            for first, *others in groups:
                for other in others:
                    self._guards.require_identity(first, other, is_same=True)
            if len(groups) > 1:
                identities = ", ".join(f"id({self._guards.load(first)})" for first, *_ in groups)
                labels = ", ".join(first.label for first, *_ in groups)
                condition = f"len({{{identities}}}) == {len(groups)}"
                self._guards.require_text(condition, f"{labels} are different objects")
        if self._changed_tables and len(self._tables) > 1:
            self._guard_tables()

    def _guard_tables(self) -> None:
        """Guard that no changed dict is also a module's globals or an object's `__dict__`."""
        guards, tables = self._guards, self._tables
        changed = [tables[key] for key in tables if key in self._changed_tables]
        others = [tables[key] for key in tables if key not in self._changed_tables]
        is_apart = _are_apart(*([number for number, _ in some] for some in (changed, others)))
        texts = (tuple_text(f"id({guards.load(x)})" for _, x in some) for some in (changed, others))
        condition = f"{guards.namespace.name(_are_apart)}({', '.join(texts)}) is {is_apart}"
        guards.require_text(condition, "no changed dict holds globals or attributes too")
        if not is_apart:
            raise Unsupported("side-effect", "a changed dict holds globals or attributes too")


def _are_apart(changed: Sequence[int], others: Sequence[int]) -> bool:
    return len(unique := set(changed)) == len(changed) and unique.isdisjoint(others)
