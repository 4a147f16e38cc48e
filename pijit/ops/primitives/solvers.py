"""This primitive calls a solver that is written in Python, such as SciPy's `brentq`, on graphs.

The solver's callbacks are closed graphs, each with a program of its own, and what they read are
operands of the node. So the node is pure, and any pass may copy it. Its `text` is a Python
expression for the call, in which `v` are the operands and `g` the callbacks' graphs.
"""

import functools
import itertools
import pickle
import pkgutil
import threading
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pijit._support.codegen import Namespace, function_like, tuple_text
from pijit._support.company import is_from_a_signal
from pijit.ir.builder import current
from pijit.ir.functions import free_symbols
from pijit.ir.graph import Graph, Node, Position, Value
from pijit.ir.types import INT, Array, Kind, Type
from pijit.ops.primitives.library import library, no_derivative
from pijit.ops.primitives.runtime import size_value

# A program keeps those of its callbacks here for as long as it lives.
PROGRAMS: "weakref.WeakValueDictionary[Graph, Any]" = weakref.WeakValueDictionary()
UNREPORTED = "rare call"  # the name of one that is made only to warn or to leave the graph
ADVICE = "compute it from the solution, or leave it out with pijit.stop_gradient"

_tickets = itertools.count(1)
_latest = threading.local()  # the ticket and the result of this thread's latest call


class Field(NamedTuple):
    label: str  # in the user's words
    text: str  # an expression of the solver's `result`
    type: Type


class SolverCall:
    """This collects the operands and callbacks of a call, and gives expressions for them."""

    def __init__(self, name: str) -> None:
        self._name, self._operands, self._graphs = name, list[Value](), list[Graph]()

    def operand(self, value: Value) -> str:
        """Return an expression for a value, as an object that the solver may keep or change."""
        return (
            f"{'np.array' if value.type.kind is Kind.ARRAY else _class(value)}({self._at(value)})"
        )

    def _at(self, value: Value) -> str:
        if value not in self._operands:
            self._operands.append(value)
        return f"v[{self._operands.index(value) + 1}]"

    def callback(self, graph: Graph, last: Sequence[Value]) -> str:
        """Return an expression for a closed graph as a function, given its `last` inputs."""
        sizes = [symbol.size for symbol in free_symbols(graph)]
        inputs = [*graph.inputs, *(Value(Type(INT, (), Kind.PYTHON, size)) for size in sizes)]
        self._graphs.append(Graph(graph.name, inputs, graph.nodes, graph.outputs))
        fixed = (
            f"np.asarray({self._at(x)}, order='C')"
            if x.type.kind is Kind.ARRAY
            else self.operand(x)
            for x in (*last, *map(size_value, sizes))
        )
        return f"bound(g[{len(self._graphs) - 1}], {tuple_text(fixed)})"

    def emit(
        self,
        text: str,
        fields: Sequence[Field],
        ticket: Value | None = None,
        may_fail: bool = False,
    ) -> tuple[Value, ...]:
        """Emit a node that gives some fields of the call's result, and then a ticket.

        With the ticket, a later node takes more fields of the same result. If the call `may_fail`,
        any error makes the ticket 0.
        """
        texts = []
        for field in fields:
            shape = tuple_text(self._at(size_value(dim)) for dim in field.type.shape)
            texts.append(f"fitted({field.text}, np.{field.type.dtype.type.__name__}, {shape})")
        position = current().position
        attributes = {
            "name": self._name,
            "text": text,
            "fields": tuple_text(texts),
            "labels": tuple(field.label for field in fields),
            "types": tuple(field.type for field in fields),
            "callbacks": tuple(self._graphs),
            "place": position and Position(*position[:3]),
            "may_fail": may_fail,
        }
        first = current().literal(0, INT) if ticket is None else ticket
        return current().emit(solver_call, (first, *self._operands), attributes).outputs


def _class(value: Value) -> str:
    kind = value.type.python_class
    return kind.__name__ if value.type.kind is Kind.PYTHON else f"np.{kind.__name__}"


def _bound(graph: Graph, fixed: tuple[object, ...]) -> Callable[..., object]:
    program, place = PROGRAMS[graph], 1 if len(graph.outputs) == 1 else slice(1, None)

    def callback(*given: object) -> object:
        found = program.run(*given, *fixed)
        found = found or program.run(*map(_converted, given, graph.inputs), *fixed)
        if not found:
            raise TypeError("a callback is given other types than it was traced for")
        return found[place]

    return callback


def _quickened(function: Any) -> Any:
    """Return a copy of a solver whose test for NaN is a comparison, or the solver if it has none.

    SciPy's own test, after each call of the function, takes most of a bracketing solver's time.
    """
    scope = getattr(function, "__globals__", {})
    if "_wrap_nan_raise" in scope:
        return function_like(function, scope=scope | {"_wrap_nan_raise": _failing_at_nan})
    if solvers := scope.get("optzeros"):  # among which `root_scalar` chooses
        copies = {name: _quickened(each) for name, each in vars(solvers).items()}
        return function_like(function, scope=scope | {"optzeros": SimpleNamespace(**copies)})
    return function


def _failing_at_nan(function: Callable[[float], Any]) -> Callable[[float], Any]:
    def tested(x: float) -> Any:
        if (height := function(x)) != height:
            raise FloatingPointError  # so that CPython makes the call, and SciPy says its own words
        return height

    return tested


def _converted(given: Any, like: Value) -> object:
    """Return an integer as a float, or a float as another class, as solvers vary in these."""
    array = np.asarray(given).astype(like.dtype, casting="safe")
    is_number = like.type.kind is not Kind.ARRAY and array.size == 1
    return like.type.python_class(array.item()) if is_number else array


def _fitted(found: Any, kind: type[np.generic], shape: tuple[int, ...]) -> object:
    if type(found) is float and kind is np.float64 and not shape:
        return kind(found)
    array = np.asarray(found).astype(kind, "C", "safe")
    if array.shape != shape:
        raise ValueError("a solver's result has an unforeseen shape")
    return array[()]


def _pickled(thing: object) -> Array:
    return np.frombuffer(pickle.dumps(thing, pickle.HIGHEST_PROTOCOL), np.uint8)


@functools.lru_cache(maxsize=1024)
def compiled(text: str, parameters: str, place: tuple[Any, ...] | None) -> Callable[..., Any]:
    """Return a function for an expression, whose warnings seem to come from the user's `place`."""
    namespace = Namespace(
        np=np,
        named=functools.cache(pkgutil.resolve_name),
        quickened=functools.cache(lambda name: _quickened(pkgutil.resolve_name(name))),
        bound=_bound,
        fitted=_fitted,
        pickled=_pickled,
    )
    return namespace.define("solver", [parameters], [f"return {text}"], place and place[:3])


def _run(
    *operands: Any,
    text: str,
    fields: str,
    labels: tuple[str, ...],
    callbacks: tuple[Graph, ...],
    place: tuple[Any, ...] | None,
    may_fail: bool,
    **_: object,
) -> object:
    try:
        if not operands[0] or operands[0] != getattr(_latest, "ticket", 0):
            _latest.result = compiled(text, "v, g", place)(operands, callbacks)
            _latest.ticket = np.int64(next(_tickets))
        found = *compiled(fields, "v, result", None)(operands, _latest.result), _latest.ticket
    except Exception as error:  # CPython makes the call again, and so raises it in its place
        if not may_fail or is_from_a_signal(error):
            raise
        found = *(False for _ in labels), np.int64(0)
    return found if labels else found[0]


def _refused(node: Node, operand: int, cotangents: tuple[Value | None, ...]) -> Value:
    place, dtype = f" at {node.position}" if node.position else "", node.inputs[operand].dtype
    total, *others = (
        no_derivative(
            each, of=f"{label} of {node.attributes['name']}(){place}", advice=ADVICE, dtype=dtype
        )
        for label, each in zip(node.attributes["labels"], cotangents, strict=False)
        if each is not None
    )
    return sum(others, total)


solver_call = library(
    "solver_call", lambda *_, types, **__: (*types, Type(INT, (), Kind.SCALAR)), _run, _refused
)
