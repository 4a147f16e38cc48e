"""The reader takes in values from outside the traced code, and guards everything that it reads.

Arrays, floats and changing integers become graph inputs. Their dtypes and shapes are checked by the
graph's own entry, so the guards here cover only the Python structure around them.
"""

import builtins
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Container, Mapping, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pijit._support.classes import intercepts_attributes
from pijit._support.devices import is_array, is_on_device
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import MAPPINGS
from pijit.ir.builder import Builder
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import INT, Kind, Type, type_of
from pijit.ops.primitives import buffers
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.restated.array_likes import restatement_of
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state import encoded, overlaps
from pijit.tracer.state.callers import SizeHistory, Tensors, Wrapper
from pijit.tracer.state.guards import SAME_CODE, Guards, Identities, Load
from pijit.tracer.state.iterators import LARGEST_CONTAINER
from pijit.tracer.state.kinds import (
    is_atom,
    is_container,
    is_plain_key,
    is_sequence,
    is_switch,
    map_parts,
)
from pijit.tracer.state.overlaps import Span
from pijit.tracer.state.values import (
    Array,
    Cell,
    Function,
    Growing,
    Method,
    Outside,
    Replay,
    Sharing,
    Source,
    Target,
    Text,
    Thing,
    Unread,
    View,
)

LARGEST_SYMBOLIC_INT = 2**40
FAR_OFF = 10**8

_OWN_INLINED_MODULES = (
    "pijit._jit",
    "pijit._transforms.",
    "pijit.mpi.",
    "pijit.tracer.restated.",
    "pijit.tracer.models.polyfills",
    "pijit.tracer.models.scipy.",
    "pijit.tracer.models.splines",
)

_PLAIN_NUMBERS = (bool, int, float, np.float64)
_EMPTY_CELL = types.CellType()  # it equals only another empty one
C = TypeVar("C")
T = TypeVar("T", bound=Unread | Outside | Array | Growing)


class SharedReads(NamedTuple):
    """This counts how often the trace has read data that another thread could change."""

    total: int = 0
    switches: int = 0  # of those, the ones for which `is_switch` holds
    limits: int = 0  # the numbers among them that are attributes
    far_limits: int = 0  # the numbers that are huge or not positive, which a loop may never reach


class Reader:
    def __init__(
        self,
        builder: Builder,
        history: SizeHistory,
        tensors: Tensors,
        spans: list[Span],
    ) -> None:
        self.builder, self.guards = builder, Guards()
        self.identities = Identities(self.guards)
        self.history, self.tensors = history, tensors
        self.input_variables: list[str] = []
        self.boxed_inputs: list[int] = []
        self.arrays: dict[Value, Array] = {}  # by their values on entry
        self.boxed_class: type | None = None
        self.is_resident = False  # an input is on a device
        self.keeps_history = True  # a transform clears it if no Tensor needs its results' history
        self.stored: dict[tuple[int, str], Thing] = {}  # globals and attributes, by owner's id
        self.shared_reads = SharedReads()
        self.moved: dict[int, tuple[Thing, Thing]] = {}  # by id, a thing and its form in the heap
        # A hook that may put an outside object into the heap, and returns its stand-in if so.
        self.pooled: Callable[[Any, Source], Thing] = lambda real, source: None
        self.sampled: Container[str] = ()  # the long lists that are read by single items
        self._read: dict[str, Thing] = {}
        self._labels_read: set[str] = set()
        self._unchanging: set[str] = set()  # the expressions of the items of tuples
        self._container_sources: dict[int, Source] = {}
        self._shared: dict[int, tuple[object, Source, Thing]] = {}  # mutable objects, by real id
        self._dims: dict[int, Size] = {}
        self._holders: list[Unread | Outside | Array | Growing] = []
        self._spans = {id(array): span for span in spans for array in span.arrays}
        self._spanned: dict[int, tuple[Array, list[Array]]] = {}

    def _holding(self, stand_in: T) -> T:
        self._holders.append(stand_in)
        return stand_in

    def unread(self, real: object, source: Source) -> Unread:
        return self._holding(Unread(real, source))

    def release(self) -> None:
        """Drop the caller's objects, which stand-ins that linger in cycles would keep alive."""
        for holder in self._holders:
            holder.real = None
        self._shared.clear()
        self._spans.clear()

    def force(self, thing: Thing) -> Thing:
        if type(thing) is Unread:
            thing = self.read(thing.real, thing.source)
        return self.settled(thing) if self.moved else thing

    def settled(self, thing: Thing) -> Thing:
        """Return what stands for a thing if it has moved into the heap, and else the thing."""
        while id(thing) in self.moved and (new := self.moved[id(thing)][1]) is not None:
            thing = new
        return thing

    def force_all(self, thing: Thing) -> Any:
        """Return the thing with every unread value in its containers read."""
        return map_parts(self.force_all, self.force(thing))

    def source_of(self, container: Thing) -> Source | None:
        return self._container_sources.get(id(container))

    def fixed(self, real: object, label: str) -> Source:
        """Return the source of an object whose identity is already guarded."""
        is_own = isinstance(real, type) and issubclass(real, Restated)
        return Source(self.guards.namespace.name(real), label, is_trusted=is_own)

    def read(self, real: Any, source: Source, changes: bool = False) -> Thing:
        """Guard a real object and return its stand-in. With `changes`, an int is symbolic."""
        is_own = source.expression.startswith(("args[", "kwargs[")) or "defaults__" in source.label
        if not (is_own or source.is_trusted or source.expression in self._unchanging):
            self.note_shared_read(real, is_attribute="." in source.label)
        self._labels_read.add(source.label)
        if source.expression not in self._read:
            found = self._integer(real, source, True) if changes else self._read_anew(real, source)
            self._read[source.expression] = found
        return self._read[source.expression]

    def changing_integer(self, real: int, source: Source) -> Dim:
        """Read an integer that is symbolic from the first trace on."""
        found = self.read(real, source, changes=True)
        assert isinstance(found, int | Size)
        return found

    def note_shared_read(self, real: Any, is_attribute: bool = False) -> None:
        if not callable(real) and type(real) is not types.ModuleType:
            is_number = type(real) in _PLAIN_NUMBERS
            is_far_off = is_number and not 0 < real < FAR_OFF
            counts = 1, is_switch(real), is_number and is_attribute, is_far_off
            self.shared_reads = SharedReads(*map(operator.add, self.shared_reads, counts))

    def read_stored(self, owner: object, name: str) -> Thing:
        """Return what the trace has assigned to a global or an attribute."""
        self.note_shared_read(stored := self.stored[id(owner), name])
        return stored

    def has_read(self, thing: Thing) -> bool:
        """Return whether the code has looked at an outside value, by whichever way to its place."""
        return isinstance(thing, Unread) and thing.source.label in self._labels_read

    def note_release(self, thing: Thing) -> None:
        """Refuse to overwrite an object with a finaliser, as the graph would free it late."""
        if not isinstance(thing, Unread | Outside) or type(thing.real) in _PLAIN_NUMBERS:
            return
        is_watched = _has_finaliser(thing.real)
        description = f"{thing.source.label} has {'a' if is_watched else 'no'} finaliser"
        self.guards.require_answer(_has_finaliser, thing.source, gives=is_watched, why=description)
        if is_watched:
            raise Unsupported("side-effect", f"{description}, and is let go of")

    def read_global(self, scope: dict[str, Any], name: str) -> Thing:
        if str(scope.get("__name__")).startswith(_OWN_INLINED_MODULES):
            real = scope[name] if name in scope else getattr(builtins, name)
            return self.read(real, self.fixed(real, name)._replace(is_trusted=True))
        self.identities.note_namespace(scope, self.fixed(scope, "globals()"))
        if (id(scope), name) in self.stored:
            return self.read_stored(scope, name)
        if name not in scope:
            self.guards.require("{1} not in {0}", self.fixed(scope, "globals()"), name)
            scope = scope.get("__builtins__", builtins)
            scope = scope if isinstance(scope, dict) else vars(scope)
        if name not in scope:
            raise WouldRaise(f"name {name!r} is not defined")
        return self.read(scope[name], self.guards.child(self.fixed(scope, ""), f"[{name!r}]", name))

    def constant(self, real: C, source: Source) -> C:
        if isinstance(real, range):
            self._require_same_text("{0}", real, source)
        elif type(real) in (int, str, bytes) or isinstance(real, np.dtype) or _is_bound(real):
            self.guards.require("type({0}) is {1}", source, type(real))
            self.guards.require("{0} == {1}", source, real)
        else:
            self.guards.require("{0} is {1}", source, real)
        return real

    def _require_same_text(self, expression: str, real: object, source: Source) -> None:
        """Guard by `repr`, since `==` takes 1 for 1.0 and one empty range for another."""
        self.guards.require(f"repr({expression}) == {{1}}", source, repr(real))

    def _read_anew(self, real: Any, source: Source) -> Thing:
        if self.tensors.lift and type(real) is np.ndarray:
            lifted = f"{self.guards.namespace.name(self.tensors.lift)}({self.guards.load(source)})"
            real, source = self.tensors.lift(real), Source(lifted, source.label)
        kind, data = type(real), self.tensors.unbox(real)
        if data is not None:
            if id(real) in self._shared:
                return self._changeable(real, source)
            self.identities.note(real, source)
            self.guards.require("type({0}) is {1}", source, kind)
            self.boxed_class = kind
            self.boxed_inputs.append(len(self.input_variables))
            array = self._array(data, source, Source(f"{self.guards.load(source)}._data", ""))
            array.real, self._shared[id(real)] = real, (real, source, array)
            return array
        if encoded.is_encodable(real):
            if kind in (*encoded.DATES, *encoded.TIMES):  # equal ones need not stay one object
                return encoded.from_outside(real, source, self.guards, self.unread)
            return self._changeable(real, source)
        if (pooled := self.pooled(real, source)) is not None:
            return pooled
        if intercepts_attributes(kind) or restatement_of(
            kind
        ):  # `isinstance` may run the former's code
            self.guards.require("type({0}) is {1}", source, kind)
            return self._outside(real, source)
        if kind is int:
            return self._integer(real, source)
        if id(real) in self._spans:
            return self._part_of_span(real, source)
        if kind is str and not source.is_trusted and self.history.is_unsettled(source.label, real):
            self.guards.require("type({0}) is {1}", source, str)
            return Text(Replay(str, (self._holding(Outside(real, source)),), {}))
        if kind is float or is_array(real) or isinstance(real, np.number | np.bool_ | complex):
            return self._array(real, source, source)
        if is_atom(real):
            return self.constant(real, source)
        self.guards.require("type({0}) is {1}", source, kind)
        if kind in (list, types.CellType, *MAPPINGS):
            return self._changeable(real, source)
        if is_container(real):
            return self._container(real, source)
        if kind is types.BuiltinMethodType and is_atom(method := _unbound(real)):
            self.guards.require("{0}.__name__ == {1}", source, real.__name__)
            return Method(method, self.part(real, source, "__self__"))
        if issubclass(kind, Wrapper):
            return self.read(real.plain, self.guards.child(source, ".plain", source.label))
        if kind is types.FunctionType:
            return self._function(real, source)
        if kind is types.MethodType:
            return Method(self.part(real, source, "__func__"), self.part(real, source, "__self__"))
        if type(real) is set or type(real) is frozenset:
            if set(map(type, real)) <= {int, str}:
                self._require_same_text("list({0})", list(real), source)  # as order may differ
                self._container_sources[id(real)] = source
                self.identities.note(real, source)
                return real
            self.guards.require("any(type(x) not in {1} for x in {0})", source, (int, str))
        return self._outside(real, source)

    def _outside(self, real: object, source: Source) -> Outside:
        self.identities.note(real, source)
        return self._holding(Outside(real, source))

    def _changeable(self, real: Any, source: Source) -> Thing:
        """Return the one stand-in of a mutable object, so that all its names see a change."""
        if id(real) in self._shared:
            _, first, stand_in = self._shared[id(real)]
            self.guards.require_identity(first, source, is_same=True)
            return stand_in
        self.identities.note(real, source)
        if isinstance(real, types.CellType):
            place = self.guards.child(source, ".cell_contents", source.label)
            if real == _EMPTY_CELL:
                self.guards.require("{0} == {1}", source, _EMPTY_CELL)
            content = NULL if real == _EMPTY_CELL else self.unread(real.cell_contents, place)
            stand_in = Cell(content, source)
        elif encoded.is_encodable(real):
            stand_in = encoded.from_outside(real, source, self.guards, self.unread)
        elif self._is_left_closed(real, source):
            stand_in = self._holding((Growing if type(real) is list else Outside)(real, source))
        else:
            stand_in = self._container(real, source)
        self._shared[id(real)] = real, source, stand_in
        return stand_in

    def _is_too_long(self, real: Sized, source: Source) -> bool:
        if is_too_long := len(real) > LARGEST_CONTAINER:
            self.guards.require("len({0}) > {1}", source, LARGEST_CONTAINER)
        return is_too_long

    def _is_left_closed(self, real: Sized, source: Source) -> bool:
        is_known = source.label in self.history.growing or source.label in self.sampled
        return is_known or self._is_too_long(real, source)

    def _part_of_span(self, real: NDArray[np.generic], source: Source) -> Array:
        span, size = self._spans[id(real)], real.itemsize
        layout = overlaps.layout_of(span.arrays)
        if id(span) not in self._spanned:
            whole = overlaps.covering(span.arrays, layout)
            place = Source(f"span{len(self._spanned)}", f"the memory of {source.label}")
            base = self._holding(self.add_input(Type(real.dtype, whole.shape), place))
            base.is_span, base.real, self._spanned[id(span)] = True, whole, (base, [])
            self.arrays[base.held] = base
        base, parts = self._spanned[id(span)]
        offset, *_ = layout[list(map(id, span.arrays)).index(id(real))]
        with self.builder.back_in(self.builder.root):
            strides = tuple(stride // size for stride in real.strides)
            held = buffers.strided(
                base.held, offset=offset // size, strides=strides, shape=real.shape
            )
        sharing = Sharing.ALWAYS if real.flags.writeable else Sharing.READ_ONLY
        view = View(base, (self.builder.producers[held],), sharing)
        array = Array(held, source, real, view=view, held_since=-1, birthplace=self.builder.root)
        parts.append(self._holding(array))
        return array

    def guard_spans(self) -> bool:
        """Guard the overlaps of arrays, and return whether every array of each span was read."""
        guards = self.guards
        for base, parts in self._spanned.values():
            assert base.source
            reals = [part.real for part in parts]
            if set(map(id, reals)) != set(map(id, self._spans[id(reals[0])].arrays)):
                return False
            sources = [part.source for part in parts if part.source]
            layout = self.fixed(overlaps.layout_of(reals), "")
            cover = guards.call(overlaps.covering, sources, layout, label="")
            why = f"{' and '.join(source.label for source in sources)} overlap as before"
            guards.require("{0} is not None", cover, why=why)
            guards.steps.append(Load(base.source.expression, guards.load(cover)))
        return True

    def part(self, real: object, source: Source, name: str) -> Thing:
        label = source.label if name in ("__func__", "__call__") else None
        return self.read(getattr(real, name), self.guards.child(source, f".{name}", label))

    def add_input(self, type_: Type, source: Source) -> Array:
        self.input_variables.append(self.guards.load(source))
        held = self.builder.add_input(type_, source.label)
        return Array(held, source, birthplace=self.builder.root)

    def guard_foreign_array(self, real: Any, source: Source) -> None:
        """Guard the type of an array that cannot be compiled, so others are traced anew."""
        self.guards.require("type({0}) is {1}", source, type(real))
        if type(real) is np.ndarray or is_on_device(real):
            self.guards.require("{0}.dtype.kind == {1}", source, real.dtype.kind)
            if real.dtype.kind in "biufc":
                self.guards.require("{0}.dtype == {1}", source, real.dtype)

    def _array(self, real: Any, source: Source, data_source: Source) -> Array:
        type_ = type_of(real)
        if type_ is None:
            self.boxed_inputs = [n for n in self.boxed_inputs if n < len(self.input_variables)]
            self.guard_foreign_array(real, data_source)
            what = f"array of {real.dtype}" if type(real) is np.ndarray else type(real).__name__
            raise Unsupported("data-type", f"{source.label} is of a type not compiled: {what}")
        if is_on_device(real):
            self.is_resident = True
            labelled = data_source._replace(label=source.label)
            self.guards.require("type({0}) is {1}", labelled, type(real))
        shape = tuple(
            self._dim(length, (source.label, len(type_.shape), axis))
            for axis, length in enumerate(np.shape(real))
        )
        array = self._holding(self.add_input(type_._replace(shape=shape), source))
        array.real, self.arrays[array.held] = real, array
        return array

    def _dim(self, length: int, place: tuple[str, int, int]) -> Dim:
        if length < 2 or not self.history.has_changed(place, length):
            return length
        if length not in self._dims:  # equal lengths are assumed to stay equal
            self._dims[length] = self.builder.input_symbol(length, minimum=2)
        return self._dims[length]

    def _integer(self, real: int, source: Source, changes: bool = False) -> Dim:
        changes |= self.history.has_changed((source.label, 0, 0), real)
        if not changes or abs(real) >= LARGEST_SYMBOLIC_INT:
            self.constant(real, source)
            return real
        symbol = self.builder.input_symbol(real, minimum=0 if real >= 0 else None)
        self.builder.decide(symbol, "<", LARGEST_SYMBOLIC_INT)
        self.builder.decide(symbol, ">=", -LARGEST_SYMBOLIC_INT)
        self.add_input(Type(INT, (), Kind.PYTHON, symbol), source)
        return symbol

    def _container(self, real: Any, source: Source) -> Thing:
        """Return a copy of a real container in which every item is still unread."""
        if isinstance(real, slice):
            return slice(*(self.part(real, source, name) for name in ("start", "stop", "step")))
        if self._is_too_long(real, source):
            return self._holding(Outside(real, source))
        if is_sequence(real):
            self.guards.require("len({0}) == {1}", source, len(real))
            steps = [f"[{index}]" for index in range(len(real))]
        else:
            steps = self._key_steps(real, source)
        if isinstance(real, tuple):
            self._unchanging.update(self.guards.child(source, step).expression for step in steps)
        remaining = iter(steps)
        copy: Thing = map_parts(
            lambda item: self.unread(item, self.guards.child(source, next(remaining))), real
        )
        if copy or type(copy) is not tuple:  # there is only one empty tuple
            self._container_sources[id(copy)] = source
        return copy

    def _key_steps(self, real: Mapping[object, object], source: Source) -> list[str]:
        assert type(real) in MAPPINGS
        keys = list(real)
        if all(type(key) is str for key in keys):
            self.guards.require("list({0}) == {1}", source, keys)
            return [f"[{key!r}]" for key in keys]
        self.guards.require("[type(key) for key in {0}] == {1}", source, list(map(type, keys)))
        if not all(map(is_plain_key, keys)):
            raise Unsupported("data-type", f"the keys of {source.label} are not constants")
        self.guards.require("list({0}) == {1}", source, keys)
        if not all(type(key) in (int, str) for key in keys):
            self._require_same_text("list({0})", keys, source)
        names = self.guards.namespace.name
        return [f"[{key!r}]" if type(key) in (int, str) else f"[{names(key)}]" for key in keys]

    def _function(self, real: types.FunctionType, source: Source) -> Thing:
        """Return a function's stand-in. Its identity is not guarded, so closures share a graph."""
        guards = self.guards
        guards.require(SAME_CODE, source, real.__code__)
        if real.__code__.co_names or types.CodeType in map(type, real.__code__.co_consts):
            guards.require("{0}.__globals__ is {1}", source, real.__globals__)
        cells = []
        for index, name in enumerate(real.__code__.co_freevars):
            assert real.__closure__
            place = guards.child(source, f".__closure__[{index}]", name)
            cell = self._changeable(real.__closure__[index], place)
            assert isinstance(cell, Cell)
            cells.append(cell)
        return Function(
            real.__code__,
            real.__globals__,
            tuple(cells),
            self.unread(real.__defaults__, guards.child(source, ".__defaults__")),
            self.unread(real.__kwdefaults__, guards.child(source, ".__kwdefaults__")),
            self._outside(real, source),
        )


def _has_finaliser(real: object) -> bool:
    """Return whether `__del__` or a weak reference would show when the object is freed."""
    is_referred_to = weakref.getweakrefcount(real) > 0 and not issubclass(type(real), type)
    return is_referred_to or hasattr(type(real), "__del__")


def _is_bound(real: object) -> bool:
    """Return whether it is a built-in bound method, which each lookup makes anew."""
    return isinstance(real, types.BuiltinMethodType) and not inspect.ismodule(real.__self__)


def _unbound(method: types.BuiltinMethodType) -> Target:
    return getattr(type(method.__self__), method.__name__, method)
