"""Guards check, on each call, what a trace took for granted. They are data, spelt on demand."""

import collections
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from pijit._support.codegen import Namespace, tuple_text
from pijit._support.errors import SideExit, Unsupported
from pijit.tracer.state.kinds import is_atom
from pijit.tracer.state.values import Source

MISS = object()
PARAMETERS = ("function", "args", "kwargs")
SAME_CODE = "{0}.__code__ is {1}"  # the test of a function

Entry = Callable[[Any, Any, dict[str, Any]], Any]  # generated code that takes the `PARAMETERS`


class Load(NamedTuple):
    """A load gives a variable to the value of a source, for the later steps to use."""

    variable: str
    expression: str


class Guard(NamedTuple):
    """A guard is a test of a value against a constant. In `test`, those are `{0}` and `{1}`."""

    subject: str  # an expression of the loaded variables
    test: str
    constant: str  # its name in the namespace, or else a second subject

    @property
    def condition(self) -> str:
        return self.test.format(self.subject, self.constant)


class Guards:
    """Guards reload the outside values, and return `MISS` when one has changed."""

    def __init__(self, **named: object) -> None:
        self.namespace = Namespace(MISS=MISS, **named)
        self.steps: list[Load | Guard] = []
        self.descriptions: dict[Guard, str] = {}  # in the user's words
        self._variables: dict[str, str] = {}

    def load(self, source: Source) -> str:
        if source.expression.isidentifier():
            return source.expression
        if source.expression not in self._variables:
            self._variables[source.expression] = variable = f"s{len(self._variables)}"
            self.steps.append(Load(variable, source.expression))
        return self._variables[source.expression]

    def is_local(self, variable: str) -> bool:
        return variable in PARAMETERS or variable.startswith("s")

    def child(self, parent: Source, step: str, label: str | None = None) -> Source:
        return Source(self.load(parent) + step, label or parent.label + step, parent.is_trusted)

    def call(self, function: object, *arguments: Source | Sequence[Source], label: str) -> Source:
        """Return the source of what a function gives for some values, or tuples of them."""
        texts = (
            self.load(each) if isinstance(each, Source) else tuple_text(map(self.load, each))
            for each in arguments
        )
        return Source(f"{self.namespace.name(function)}({', '.join(texts)})", label)

    def require(self, test: str, source: Source, expected: Any = None, why: str = "") -> None:
        """Add a guard. `why` describes it, if the test with the source's label would not."""
        if not source.is_trusted:
            guard = Guard(self.load(source), test, self.namespace.name(expected))
            self._add(guard, why or test.format(source.label, _describe(expected)))

    def require_answer(
        self, function: object, *arguments: Source | Sequence[Source], gives: object, why: str
    ) -> None:
        """Guard that a function gives an equal answer again."""
        subject = self.call(function, *arguments, label=why).expression
        self._add(Guard(subject, "{0} == {1}", self.namespace.name(gives)), why)

    def require_identity(self, first: Source, second: Source, is_same: bool) -> None:
        test = "{0} is {1}" if is_same else "{0} is not {1}"
        guard = Guard(self.load(first), test, self.load(second))
        self._add(guard, test.format(first.label, second.label))

    def _add(self, guard: Guard, description: str) -> None:
        if guard not in self.descriptions:
            self.steps.append(guard)
            self.descriptions[guard] = description

    def statements(self, failure: Callable[[Guard], str] = lambda guard: "MISS") -> list[str]:
        """Spell the steps in Python. A guard that fails returns what `failure` spells for it."""
        return [
            f"{step.variable} = {step.expression}"
            if isinstance(step, Load)
            else f"if not ({step.condition}): return {failure(step)}"
            for step in self.steps
        ]

    def function(self, *statements: str) -> Entry:
        """Generate a function that goes on to the statements if all guards hold."""
        body = [
            "try:",
            *(f"    {statement}" for statement in self.statements()),
            "except (AttributeError, LookupError, ValueError):",
            "    return MISS",
            *statements,
        ]
        entry: Entry = self.namespace.define("guards", PARAMETERS, body)
        return entry

    def first_failure(self, function: Any, args: Any, kwargs: Any) -> str | None:
        """Return the first guard that no longer holds, in the user's words."""
        body = self.statements(lambda guard: self.namespace.name(self.descriptions[guard]))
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
        self.sources: dict[type, dict[int, list[Source]]] = collections.defaultdict(dict)
        self._kinds: dict[str, type] = {}
        self.changed: set[type] = set()
        self._tables: dict[Hashable, tuple[int, Source]] = {}  # the id of each, and the way to it
        self._changed_tables: set[Hashable] = set()

    def note(self, real: Any, source: Source) -> None:
        self.sources[type(real)].setdefault(id(real), []).append(source)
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
        self.changed.add(type(real))

    def note_change_at(self, source: Source) -> None:
        self.changed.add(self._kinds[source.expression])
        self._changed_tables |= {source.expression} & self._tables.keys()

    def guard(self) -> None:
        for kind in (kind for kind in self.sources if kind in self.changed):
            groups = list(self.sources[kind].values())
            for first, *others in groups:
                for other in others:
                    self._guards.require_identity(first, other, is_same=True)
            if len(groups) > 1:
                firsts = [first for first, *_ in groups]
                why = f"{', '.join(first.label for first in firsts)} are different objects"
                self._guards.require_answer(_count_objects, firsts, gives=len(groups), why=why)
        if self._changed_tables and len(self._tables) > 1:
            self._guard_tables()

    def _guard_tables(self) -> None:
        """Guard that no changed dict is also a module's globals or an object's `__dict__`."""
        guards, tables = self._guards, self._tables
        changed = [tables[key] for key in tables if key in self._changed_tables]
        others = [tables[key] for key in tables if key not in self._changed_tables]
        is_apart = _are_apart(*([number for number, _ in some] for some in (changed, others)))
        sources = ([source for _, source in some] for some in (changed, others))
        why = "no changed dict holds globals or attributes too"
        guards.require_answer(_are_other_objects, *sources, gives=is_apart, why=why)
        if not is_apart:
            raise Unsupported("side-effect", "a changed dict holds globals or attributes too")


def _are_apart(changed: Sequence[int], others: Sequence[int]) -> bool:
    return len(unique := set(changed)) == len(changed) and unique.isdisjoint(others)


def _are_other_objects(changed: Sequence[object], others: Sequence[object]) -> bool:
    return _are_apart([*map(id, changed)], [*map(id, others)])


def _count_objects(objects: Sequence[object]) -> int:
    return len(set(map(id, objects)))
