"""Reading values from outside the traced code, with a guard on everything that is read.

Arrays, floats and changing integers become graph inputs. Their dtypes and shapes are checked by
the graph's own entry, so the guards here cover only the Python structure around them.
"""

import builtins
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._codegen import Namespace
from pijit._errors import Unsupported, WouldRaise
from pijit._trees import MAPPINGS
from pijit.ir.builder import Builder
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import INT, Kind, Type, type_of
from pijit.tracer.instructions import NULL
from pijit.tracer.values import (
    Array,
    Cell,
    Function,
    Method,
    Outside,
    Rows,
    Source,
    Unread,
    is_atom,
    is_container,
    is_sequence,
    map_parts,
)

LARGEST_CONTAINER = 5000
LARGEST_SYMBOLIC_INT = 2**40
STANDS_FOR = "__pijit_function__"  # on a jitted function: `(its own code, the plain function)`

_OWN_INLINED_MODULES = ("pijit._jit", "pijit._transforms", "pijit.tracer.polyfills")

Unbox = Callable[[Any], Any]  # the data inside a Tensor, or None for anything else


class SizeHistory:
    """The sizes and integers that earlier traces met. One that has changed becomes symbolic."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int, int], int | None] = {}

    def has_changed(self, place: tuple[str, int, int], value: int) -> bool:
        if self._first.setdefault(place, value) != value:
            self._first[place] = None
        return self._first[place] is None


class Guards:
    """Python statements that reload the values and return `MISS` when one has changed."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.statements: list[str] = []
        self.descriptions: list[str] = []
        self._variables: dict[str, str] = {}

    def load(self, source: Source) -> str:
        if source.expression.isidentifier():
            return source.expression
        if source.expression not in self._variables:
            self._variables[source.expression] = variable = f"s{len(self._variables)}"
            self.statements.append(f"{variable} = {source.expression}")
        return self._variables[source.expression]

    def child(self, parent: Source, step: str, label: str | None = None) -> Source:
        return Source(self.load(parent) + step, label or parent.label + step, parent.is_trusted)

    def require(self, test: str, source: Source, expected: Any = None) -> None:
        """In `test`, `{0}` is the value and `{1}` is what is expected."""
        if source.is_trusted:
            return
        statement = (
            f"if not ({test.format(self.load(source), self.namespace.name(expected))}): return MISS"
        )
        if statement not in self.statements:
            self.statements.append(statement)
            self.descriptions.append(test.format(source.label, _describe(expected)))


def _describe(thing: Any) -> str:
    if isinstance(thing, types.CodeType):
        return f"<code of {thing.co_qualname}>"
    if isinstance(thing, dict):
        return f"<globals of {thing.get('__name__')}>"
    name = getattr(thing, "__name__", None) if is_atom(thing) else None
    return name if isinstance(name, str) else repr(thing)


class Reader:
    def __init__(
        self, builder: Builder, guards: Guards, history: SizeHistory, unbox: Unbox
    ) -> None:
        self.builder, self.guards = builder, guards
        self.input_variables: list[str] = []
        self.boxed_inputs: list[int] = []
        self.arrays: dict[Value, Array] = {}  # by their values on entry
        self.boxed_class: type | None = None
        self._history, self._unbox = history, unbox
        self._read: dict[str, Any] = {}
        self._container_sources: dict[int, Source] = {}
        self._dims: dict[int, Size] = {}

    def force(self, thing: Any) -> Any:
        if type(thing) is list and thing and isinstance(thing[0], Rows):
            return thing[0]
        return self.read(thing.real, thing.source) if isinstance(thing, Unread) else thing

    def force_all(self, thing: Any) -> Any:
        """With everything in its containers read."""
        return map_parts(self.force_all, self.force(thing))

    def source_of(self, container: Any) -> Source | None:
        return self._container_sources.get(id(container))

    def fixed(self, real: Any, label: str) -> Source:
        """The source of an object whose identity is already guarded."""
        return Source(self.guards.namespace.name(real), label)

    def read(self, real: Any, source: Source) -> Any:
        if source.expression not in self._read:
            self._read[source.expression] = self._read_anew(real, source)
        return self._read[source.expression]

    def read_global(self, scope: dict[str, Any], name: str) -> Any:
        if scope.get("__name__") in _OWN_INLINED_MODULES:
            real = scope[name] if name in scope else getattr(builtins, name)
            return self.read(real, self.fixed(real, name)._replace(is_trusted=True))
        if name not in scope:
            self.guards.require("{1} not in {0}", self.fixed(scope, "globals()"), name)
            scope = vars(builtins)
        if name not in scope:
            raise WouldRaise(f"name {name!r} is not defined")
        return self.read(scope[name], self.guards.child(self.fixed(scope, ""), f"[{name!r}]", name))

    def constant(self, real: Any, source: Source) -> Any:
        if isinstance(real, range):
            self._require_same_text("{0}", real, source)
        elif type(real) in (int, str, bytes) or isinstance(real, np.dtype) or _is_bound(real):
            self.guards.require("type({0}) is {1}", source, type(real))
            self.guards.require("{0} == {1}", source, real)
        else:
            self.guards.require("{0} is {1}", source, real)
        return real

    def _require_same_text(self, expression: str, real: Any, source: Source) -> None:
        """Where `==` is too lenient: it takes 1 for 1.0, and one empty range for another."""
        self.guards.require(f"repr({expression}) == {{1}}", source, repr(real))

    def _read_anew(self, real: Any, source: Source) -> Any:
        kind, data = type(real), self._unbox(real)
        if data is not None:
            self.guards.require("type({0}) is {1}", source, kind)
            self.boxed_class = kind
            self.boxed_inputs.append(len(self.input_variables))
            return self._array(data, source, Source(f"{self.guards.load(source)}._data", ""))
        if kind is int:
            return self._integer(real, source)
        if kind is float or isinstance(real, np.ndarray | np.number | np.bool_ | complex):
            return self._array(real, source, source)
        if is_atom(real):
            return self.constant(real, source)
        self.guards.require("type({0}) is {1}", source, kind)
        if is_container(real):
            return self._container(real, source)
        if kind is types.FunctionType:
            return self._function(real, source)
        if kind is types.MethodType:
            return Method(self.part(real, source, "__func__"), self.part(real, source, "__self__"))
        if kind in (set, frozenset) and all(type(item) in (int, str) for item in real):
            # As a list, since equal sets may iterate in different orders.
            self._require_same_text("list({0})", list(real), source)
            self._container_sources[id(real)] = source
            return real
        return Outside(real, source)

    def part(self, real: Any, source: Source, name: str) -> Any:
        label = source.label if name in ("__func__", "__call__") else None
        return self.read(getattr(real, name), self.guards.child(source, f".{name}", label))

    def _add_input(self, type_: Type, source: Source) -> Array:
        self.input_variables.append(self.guards.load(source))
        return Array(
            self.builder.add_input(type_, source.label), source, birthplace=self.builder.root
        )

    def _array(self, real: Any, source: Source, data_source: Source) -> Array:
        type_ = type_of(real)
        if type_ is None:
            self.boxed_inputs = [n for n in self.boxed_inputs if n < len(self.input_variables)]
            self.guards.require("type({0}) is {1}", data_source, type(real))
            what = type(real).__name__
            if type(real) is np.ndarray:
                self.guards.require("{0}.dtype == {1}", data_source, real.dtype)
                what = f"array of {real.dtype}"
            raise Unsupported("data-type", f"{source.label} is of a type not compiled: {what}")
        shape = tuple(
            self._dim(length, (source.label, len(type_.shape), axis))
            for axis, length in enumerate(np.shape(real))
        )
        array = self._add_input(type_._replace(shape=shape), source)
        array.real, self.arrays[array.held] = real if source is data_source else None, array
        return array

    def _dim(self, length: int, place: tuple[str, int, int]) -> Dim:
        if length < 2 or not self._history.has_changed(place, length):
            return length
        if length not in self._dims:  # equal lengths are assumed to stay equal
            self._dims[length] = self.builder.input_symbol(length, minimum=2)
        return self._dims[length]

    def _integer(self, real: int, source: Source) -> Dim:
        changes = self._history.has_changed((source.label, 0, 0), real)
        if not changes or abs(real) >= LARGEST_SYMBOLIC_INT:
            self.constant(real, source)
            return real
        symbol = self.builder.input_symbol(real, minimum=0 if real >= 0 else None)
        self.builder.decide(symbol, "<", LARGEST_SYMBOLIC_INT)
        self.builder.decide(symbol, ">=", -LARGEST_SYMBOLIC_INT)
        self._add_input(Type(INT, (), Kind.PYTHON, symbol), source)
        return symbol

    def _container(self, real: Any, source: Source) -> Any:
        """A copy that holds unread items."""
        if isinstance(real, slice):
            return slice(*(self.part(real, source, name) for name in ("start", "stop", "step")))
        if len(real) > LARGEST_CONTAINER:
            self.guards.require("len({0}) > {1}", source, LARGEST_CONTAINER)
            raise Unsupported("too-large", f"{source.label} has over {LARGEST_CONTAINER} items")
        if is_sequence(real):
            self.guards.require("len({0}) == {1}", source, len(real))
            steps = [f"[{index}]" for index in range(len(real))]
        else:
            steps = self._key_steps(real, source)
        remaining = iter(steps)
        copy = map_parts(
            lambda item: Unread(item, self.guards.child(source, next(remaining))), real
        )
        if copy or type(copy) is not tuple:  # there is only one empty tuple
            self._container_sources[id(copy)] = source
        return copy

    def _key_steps(self, real: Any, source: Source) -> list[str]:
        assert type(real) in MAPPINGS
        keys = list(real)
        if all(type(key) is str for key in keys):
            self.guards.require("list({0}) == {1}", source, keys)
            return [f"[{key!r}]" for key in keys]
        self.guards.require("[type(key) for key in {0}] == {1}", source, list(map(type, keys)))
        if not all(map(_is_plain_key, keys)):
            raise Unsupported("data-type", f"the keys of {source.label} are not constants")
        self.guards.require("list({0}) == {1}", source, keys)
        if not all(type(key) in (int, str) for key in keys):
            self._require_same_text("list({0})", keys, source)
        names = self.guards.namespace.name
        return [f"[{key!r}]" if type(key) in (int, str) else f"[{names(key)}]" for key in keys]

    def _function(self, real: types.FunctionType, source: Source) -> Any:
        """Guarded by its code and by what it reads, so that equal closures share a graph."""
        guards = self.guards
        guards.require("{0}.__code__ is {1}", source, real.__code__)
        own_code, plain = getattr(real, STANDS_FOR, (None, None))
        if own_code is real.__code__:
            return self.read(plain, guards.child(source, f".{STANDS_FOR}[1]", source.label))
        if real.__code__.co_names or any(map(_is_code, real.__code__.co_consts)):
            guards.require("{0}.__globals__ is {1}", source, real.__globals__)
        cells = []
        for index, name in enumerate(real.__code__.co_freevars):
            assert real.__closure__
            place = guards.child(source, f".__closure__[{index}].cell_contents", name)
            cells.append(Cell(_content(real.__closure__[index], place), is_outside=True))
        return Function(
            real.__code__,
            real.__globals__,
            tuple(cells),
            Unread(real.__defaults__, guards.child(source, ".__defaults__")),
            Unread(real.__kwdefaults__, guards.child(source, ".__kwdefaults__")),
            Outside(real, source),
        )


def _is_bound(real: Any) -> bool:
    """Such a method is made anew each time that it is looked up."""
    return isinstance(real, types.BuiltinMethodType) and not inspect.ismodule(real.__self__)


def _is_code(constant: Any) -> bool:
    return isinstance(constant, types.CodeType)


def _is_plain_key(key: Any) -> bool:
    return all(map(_is_plain_key, key)) if type(key) is tuple else is_atom(key)


def _content(cell: types.CellType, source: Source) -> Any:
    try:
        return Unread(cell.cell_contents, source)
    except ValueError:
        return NULL
