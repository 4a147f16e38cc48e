"""Turns a generated entry, if it is plain enough, into the steps that `shortcut.c` follows.

A plain entry loads and compares outside values, runs one graph, and packs up its results.
"""

import ast
import enum
import struct
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple


class Step(enum.IntEnum):  # as in shortcut.c
    TYPE_IS, IS, IS_NOT, EQUALS, NOT_IN = range(5)
    ATTRIBUTE, ITEM, PART, CODE, GLOBALS, CALL, RUN, TUPLE, COUNT, RETURN = range(5, 15)


_TESTS: dict[type, Step] = {
    ast.Is: Step.IS,
    ast.IsNot: Step.IS_NOT,
    ast.Eq: Step.EQUALS,
    ast.NotIn: Step.NOT_IN,
}
_GIVING_NOTHING = (Step.TYPE_IS, *_TESTS.values(), Step.COUNT, Step.RETURN)
_OF_A_FUNCTION = {"__code__": Step.CODE, "__globals__": Step.GLOBALS}
# `locals` and the like would find no frame.
_BUILTINS = {each.__name__: each for each in (len, list, tuple, type)}


class NotPlain(Exception):
    """The entry does something that no step does."""


class _Register(NamedTuple):
    bank: int  # 0 for the constants, 1 for the arguments, and 2 for the results of steps
    number: int


class Steps:
    """This gathers the steps of one shortcut. `names` holds what the entry's free names mean."""

    def __init__(self, names: Mapping[str, object], calls: Iterator[int]) -> None:
        self._names, self._calls = {**_BUILTINS, **names}, calls
        self._constants: list[object] = []
        self._variables: dict[str, _Register] = {}
        self._functions: set[_Register] = set()  # known to hold a plain Python function
        self._steps: list[tuple[Step, Sequence[_Register]]] = []
        self._arguments, self._results = -1, 0
        self._outputs: _Register | None = None  # what the graph has given

    def require(self, owner: object, key: str | int, expected: object) -> None:
        """Add a guard that an attribute, or an item by its number, is still this object."""
        step = Step.ATTRIBUTE if isinstance(key, str) else Step.ITEM
        found = self._add(step, self._constant(owner), self._constant(key))
        self._add(Step.IS, found, self._constant(expected))

    def translate(self, source: str) -> tuple[bytes, tuple[object, ...]]:
        """Return the program and its constants, or raise `NotPlain`."""
        match ast.parse(source).body:
            case [ast.FunctionDef(body=[ast.Try(body=guards), *rest])]:
                for statement in (*guards, *rest):
                    self._statement(statement)
        if self._arguments < 0 or self._steps[-1][0] is not Step.RETURN:
            raise NotPlain
        starts = 0, len(self._constants), len(self._constants) + self._arguments
        numbers = [self._arguments, starts[2] + self._results]
        for step, operands in self._steps:
            numbers += [step, len(operands), *(starts[bank] + n for bank, n in operands)]
        return struct.pack(f"{len(numbers)}i", *numbers), tuple(self._constants)

    def _constant(self, thing: object) -> _Register:
        places = (n for n, each in enumerate(self._constants) if each is thing)
        if (number := next(places, len(self._constants))) == len(self._constants):
            self._constants.append(thing)
        return _Register(0, number)

    def _known(self, register: _Register) -> Any:
        """Return a constant's value, or None for any other register."""
        return None if register.bank else self._constants[register.number]

    def _add(self, step: Step, *operands: _Register) -> _Register:
        self._steps.append((step, operands))
        self._results += step not in _GIVING_NOTHING
        return _Register(2, self._results - 1)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.If(ast.UnaryOp(ast.Not(), test), [ast.Return(ast.Name("MISS"))]):
                self._guard(test)
            case ast.Assign([ast.Name("out")], ast.Call(run, inputs, [])) if not self._outputs:
                self._outputs = self._add(Step.RUN, *map(self._value, (run, *inputs)))
                self._variables["out"] = self._outputs
                self._add(Step.COUNT, self._constant(True), self._constant(self._calls))
            case ast.If(ast.Compare(ast.Name("out"), [ast.Is()], [ast.Constant(None)])):
                pass  # `RUN` has seen to that
            case ast.Assign([ast.Name("began")]) | ast.If(ast.Name("began")):
                pass  # a call that is timed takes no shortcut
            case ast.If(is_native, [ast.Expr(ast.Call(function, [count]))]) if (
                self._known(self._value(function)) is next
            ):
                self._add(Step.COUNT, self._value(is_native), self._value(count))
            case ast.Assign([ast.Name(name)], value):
                self._variables[name] = self._value(value)
            case ast.Return(ast.expr() as value) if self._outputs:
                self._add(Step.RETURN, self._value(value))
            case _:
                raise NotPlain

    def _guard(self, test: ast.expr) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), ast.Name("kwargs")):
                pass  # a call with keywords takes no shortcut
            case ast.Compare(ast.Call(ast.Name("len"), [ast.Name("args")]), [ast.Eq()], [count]):
                self._arguments = self._known(self._value(count))
            case ast.Compare(ast.Call(ast.Name("type"), [left]), [ast.Is()], [right]):
                subject, kind = self._value(left), self._value(right)
                self._add(Step.TYPE_IS, subject, kind)
                self._functions |= {subject} if self._known(kind) is types.FunctionType else set()
            case ast.Compare(left, [relation], [right]) if type(relation) in _TESTS:
                subject, other = self._value(left), self._value(right)
                if subject != other or type(relation) is not ast.Is:
                    self._add(_TESTS[type(relation)], subject, other)
            case _:
                self._add(Step.IS, self._value(test), self._constant(True))

    def _value(self, expression: ast.expr) -> _Register:
        match expression:
            case ast.Constant(value):
                return self._constant(value)
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.Name(name) if name in self._names:
                return self._constant(self._names[name])
            case ast.Subscript(ast.Name("args"), ast.Constant(int(n))) if 0 <= n < self._arguments:
                return _Register(1, n)
            case ast.Subscript(owner, key):
                return self._item(self._value(owner), self._value(key))
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Call(function, arguments, []):
                return self._add(Step.CALL, *map(self._value, (function, *arguments)))
            case ast.Tuple(items):
                return self._tuple([*map(self._value, items)])
            case ast.List(items):
                return self._call(list, self._tuple([*map(self._value, items)]))
            case ast.Dict(keys, values) if None not in keys:
                pairs = zip(filter(None, keys), values, strict=True)
                entries = [self._tuple([*map(self._value, pair)]) for pair in pairs]
                return self._call(dict, self._tuple(entries))
        raise NotPlain

    def _call(self, function: Callable[..., object], *arguments: _Register) -> _Register:
        return self._add(Step.CALL, self._constant(function), *arguments)

    def _tuple(self, items: Sequence[_Register]) -> _Register:
        return self._add(Step.TUPLE, self._constant(None), *items)

    def _item(self, owner: _Register, key: _Register) -> _Register:
        known, number = self._known(owner), self._known(key)
        if type(known) is tuple and type(number) is int and 0 <= number < len(known):
            return self._constant(known[number])
        is_output = owner == self._outputs and type(number) is int and number >= 0
        return self._add(Step.PART if is_output else Step.ITEM, owner, key)

    def _attribute(self, owner: _Register, name: str) -> _Register:
        known = self._known(owner)
        if type(known) is types.FunctionType and name in ("__globals__", "__closure__"):
            return self._constant(getattr(known, name))  # which cannot be assigned
        if owner in self._functions and name in _OF_A_FUNCTION:
            return self._add(_OF_A_FUNCTION[name], owner)
        if type(known) is types.ModuleType and name in vars(known) and name[0] != "_":
            self._add(Step.TYPE_IS, owner, self._constant(types.ModuleType))
            return self._add(Step.ITEM, self._constant(vars(known)), self._constant(name))
        return self._add(Step.ATTRIBUTE, owner, self._constant(name))
