"""A recipe is Python code that makes real objects from stand-ins and a graph's results."""

import functools
import gc
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pijit._support.codegen import tuple_text
from pijit._support.devices import copy_beside, is_on_device
from pijit._support.errors import Unsupported
from pijit._support.trees import MAPPINGS
from pijit.ir.graph import Position, Value
from pijit.ir.sizes import Size
from pijit.ir.types import Kind, type_of
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives.movement import transposed
from pijit.ops.primitives.runtime import size_value
from pijit.tracer.bytecode.instructions import NULL
from pijit.tracer.deopt import resumption
from pijit.tracer.deopt.pools import Pools, require_exact
from pijit.tracer.restated.array_likes import RestatedArray, unchanged
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.breaks import Aliased
from pijit.tracer.state.encoded import Encoded
from pijit.tracer.state.iterators import Counted
from pijit.tracer.state.kinds import class_of, is_atom, is_sequence
from pijit.tracer.state.memory_orders import number_among
from pijit.tracer.state.pool_names import Copied, Number
from pijit.tracer.state.pools import Column
from pijit.tracer.state.strides import in_order
from pijit.tracer.state.values import (
    PICKLED,
    Array,
    Cell,
    Either,
    Function,
    Growing,
    Instance,
    Intrinsic,
    Made,
    Method,
    Outside,
    Range,
    Record,
    Replay,
    Rows,
    Source,
    Sparse,
    Super,
    Target,
    Text,
    Thing,
    Unopened,
    Unread,
)
from pijit.tracer.trace import Trace

SlotText = tuple[list[str], Position | None]  # the statements, and where they seem to be

_MADE_WHOLE = (functools.partial, operator.itemgetter, operator.attrgetter)
_REDUCIBLE = {reversed, zip, enumerate, type(iter([])), type(iter(())), type(reversed([]))}
_DICT_VIEWS: dict[type, Target] = {
    type(iter(view({}))): view for view in (dict.keys, dict.values, dict.items)
}


class Recipe:
    """This recipe runs when a graph ends, in the guards' scope, with the outputs in `out`."""

    def __init__(self, trace: Trace) -> None:
        self.statements: list[str] = []
        self.values: list[Value] = []
        self.write_backs: list[int] = []  # the places of those that only go into a Tensor
        self._reader, self._memory = trace.reader, trace.memory
        self._remade = trace.remade
        self.name: Callable[[object], str] = trace.reader.guards.namespace.name
        self._shared, self._heap = 0, trace.heap
        self.pools = Pools(self, trace.heap)
        self._variables: dict[int, tuple[Thing, str]] = {}

    def load(self, source: Source) -> str:
        return self._reader.guards.load(source)

    def _take(self, value: Value) -> str:
        self.values.append(value)
        return f"out[{len(self.values)}]"

    def _take_tag(self, tag: Value) -> str:
        """Return an expression for a tag as a Python int, which no back end leaves on a device."""
        return self._take(with_kind(tag, Kind.PYTHON))

    def take_contents(self, buffer: Value) -> str:
        return self._take(buffers.read(buffer))

    def call(self, function: Target, *arguments: str) -> str:
        return f"{self.name(function)}({', '.join(arguments)})"

    def expression(self, thing: Thing) -> str:
        """Return an expression for the real object. A stand-in gives one object in all its uses."""
        if id(thing) in self._remade:
            return self.expression(self._remade[id(thing)][1])
        if is_atom(thing):
            return self.name(thing)
        thing = self._reader.settled(thing)
        if id(thing) not in self._variables:
            self._define(thing, self._rebuild(thing))
            self._fill(thing, self._variables[id(thing)][1])
        return self._variables[id(thing)][1]

    def _define(self, thing: Thing, text: str) -> None:
        if id(thing) not in self._variables:  # else it was reached through its own cell
            variable = f"r{len(self._variables)}"
            self._variables[id(thing)] = thing, variable
            self.statements.append(f"{variable} = {text}")

    def _fill(self, thing: Thing, variable: str) -> None:
        """Store the parts that may lead back to an object, now that it has been made."""
        if isinstance(thing, Made) and thing.iterable is not None:
            self.store(setattr, variable, "iterable", thing.iterable)
        if isinstance(thing, Cell) and not thing.source:
            self.store(setattr, variable, "cell_contents", thing.content)
        if isinstance(thing, Instance) and issubclass(kind := thing.kind, Restated):
            fields = {name: x for name, x in thing.attributes.items() if name not in kind.hidden}
            require_exact(kind, fields.get(kind.exact_without or "") is None)
            filling = self.call(_fill_container, variable, self.name(kind), self.mapping(fields))
            self.statements.append(filling)
        elif isinstance(thing, Instance) and not _is_made_whole(thing):
            for name, value in thing.attributes.items():
                self.store(object.__setattr__, variable, name, value)

    def store(
        self, setter: Target, owner: str, key: Hashable, value: Thing, old: Thing = NULL
    ) -> None:
        """Add a statement that stores the value, unless it proves to be the `old` one."""
        values = self.expression(value), self.expression(old)
        arguments = self.name(setter), owner, self.name(key), *values
        self.statements.append(self.call(resumption.store, *arguments))
        self.touch(owner)

    def touch(self, owner: str) -> None:
        if self._reader.tensors.touch:
            self.statements.append(self.call(self._reader.tensors.touch, owner))

    def items(self, items: Iterable[Thing]) -> str:
        return tuple_text([self.expression(item) for item in items])

    def mapping(self, mapping: Mapping[Any, Thing]) -> str:
        pairs = (f"{self.name(key)}: {self.expression(item)}" for key, item in mapping.items())
        return f"{{{', '.join(pairs)}}}"

    def _rebuild(self, thing: Thing) -> str:
        match thing:
            case Unread(real=real, source=source) if _is_foreign_array(real):
                self._reader.guard_foreign_array(real, source)  # it may be why the graph ends
                return self.load(source)
            case Unread(source=source) | Outside(source=source) | Growing(source=source):
                return self.load(source)
            case Function(outside=Outside(source=source)) | Cell(source=Source() as source):
                return self.load(source)
            case Array():
                return self._array(thing)
            case Encoded(source=source):
                return (
                    self.load(source)
                    if source
                    else self.expression(thing.replay(self._memory.read))
                )
            case Either(tag, alternatives):
                return f"{self.items(alternatives)}[{self._take_tag(tag)}]"
            case Rows(pool) if pool.name not in self._heap.pools:
                items = self._own_list(thing)
                return items if pool.name.kind is list else f"tuple({items})"
            case Rows() | Record():
                return self.pools.member(thing)
            case Range(start, stop, step):
                return f"range{self.items([start, stop, step])}"
            case Size():
                return self._take(size_value(thing))
            case Replay(function, args, kwargs) | Text(Replay(function, args, kwargs)):
                return f"{self.name(function)}(*{self.items(args)}, **{self.mapping(kwargs)})"
            case Sparse(live=live) if live and thing.birthplace in self._reader.builder.open_graphs:
                return self.expression(live())
            case Intrinsic(replay=Replay() as replay):
                return self.expression(replay)
            case Unopened() if thing.birthplace in self._reader.builder.open_graphs:
                return self.expression(thing.replay)
            case slice():
                return f"slice{self.items([thing.start, thing.stop, thing.step])}"
            case Made(slot=slot):
                return f"invocation.made[{slot}]"
        if outside := self._reader.source_of(thing):
            return self.load(outside)
        return self._iterator(thing) if isinstance(thing, Iterator) else self._object(thing)

    def _object(self, thing: Thing) -> str:
        kind = type(thing)
        match thing:
            case Cell():
                return self.call(types.CellType)
            case Instance(functools.partial, parts):
                args, keywords = self.expression(parts["args"]), self.expression(parts["keywords"])
                return self.call(
                    functools.partial, self.expression(parts["func"]), f"*{args}", f"**{keywords}"
                )
            case Instance(kind, parts) if kind in _MADE_WHOLE:
                return self.name(kind) + self.items(parts.values())
            case Instance(kind, parts) if PICKLED in parts:
                if self._reader.boxed_inputs:  # the floats in the pickle would lose their gradients
                    raise Unsupported("result", f"a solver's {kind.__name__} is handed to CPython")
                items = self.mapping({name: x for name, x in parts.items() if name != PICKLED})
                return self.call(resumption.unpickled, self.expression(parts[PICKLED]), items)
            case Instance(kind, parts) if issubclass(kind, RestatedArray):
                tensors = self._reader.tensors
                if not kind.can_be_made_real or (self._reader.boxed_inputs and not tensors.mirror):
                    raise Unsupported("data-type", f"a {kind.home[1]} must be handed to CPython")
                mirror = self.name(tensors.mirror or unchanged)
                return self.call(_real_array_like, self.name(kind), self.mapping(parts), mirror)
            case Instance(kind):
                kind = getattr(kind, "stands_for", kind)
                return self.call(kind.__new__, self.name(kind))
            case Super(after, receiver):
                return f"super{self.items([after, receiver])}"
            case Method(Function(code), receiver) if issubclass(class_of(receiver), Restated):
                return f"getattr{self.items([receiver, code.co_name])}"
            case Method(function, receiver):
                return self.name(_bind) + self.items([function, receiver])
            case Function(code, scope, closure, defaults, keyword_defaults):
                parts = {"__defaults__": defaults, "__kwdefaults__": keyword_defaults}
                made = self.items(closure), self.mapping(parts | thing.attributes)
                return self.call(resumption.make_function, self.name(code), self.name(scope), *made)
        if type(thing) is tuple:
            return self.items(thing)
        if type(thing) is list or type(thing) is set or type(thing) is frozenset:
            return f"{kind.__name__}({self.items(thing)})"
        if is_sequence(thing):
            return f"tuple.__new__({self.expression(kind)}, {self.items(thing)})"
        if kind in MAPPINGS and isinstance(thing, dict):
            return self.call(kind, self.mapping(thing))
        raise Unsupported("result", f"a {class_of(thing).__name__} must be handed to CPython")

    def _array(self, array: Array) -> str:
        if array.source:
            return self.load(array.source)
        if array.reference is not None:
            return self.pools.member(array.reference)
        value = self._memory.read(array)  # this also finds out if a reshape was a copy
        if array.replay:
            return self.expression(array.replay)
        self._shared += array.is_shared
        if array.bases or array.may_be_outer or self._shared > 1:
            raise Aliased("an array that is handed back may share memory with another")
        own = self._in_its_order(array, value)
        if not array.aliases or array.alias_tag is None:
            return own
        choices = tuple_text([own, *map(self.expression, array.aliases)])
        return f"{choices}[{self._take_tag(array.alias_tag)}]"

    def _in_its_order(self, array: Array, value: Value) -> str:
        """Return an expression for the array in NumPy's layout. Graphs give only C order."""
        choice, usual = self._memory.orders.of(array), list(range(value.ndim))
        layouts = list(dict.fromkeys(choice.table.values()))
        orders = tuple(layout.order for layout in layouts)
        order = list(orders[0]) if len(set(orders)) == 1 else usual
        if array.buffer is None:
            taken = self._take(transposed(value, order))
        else:
            taken = self.take_contents(transposed(array.buffer, order))
        if len(set(orders)) > 1:
            tag = self._take_tag(number_among(choice, layouts))
            return self.call(in_order, taken, f"{orders}[{tag}]")
        return taken if order == usual else f"{taken}.transpose({list(map(order.index, usual))})"

    def _own_list(self, rows: Rows) -> str:
        if rows.repetition and rows.repetition[0] is self._reader.builder.graph:
            _, item, count = rows.repetition
            return f"([{self.expression(item)}] * {self.expression(count)})"
        column = self._heap.column(rows.pool)
        if len(column.options) != 1 or not isinstance(option := column.options[0], Number | Copied):
            return self.pools.own_list(rows.pool)
        column.is_consulted, (buffer,) = True, column.stores.values()
        in_use = buffers.some_rows(buffer, 0, rows.pool.table.length())
        if isinstance(option, Copied):
            return f"list({self.copies(column, in_use)})"
        taken = self.take_contents(in_use)
        return f"list({taken})" if issubclass(option.kind, np.generic) else f"{taken}.tolist()"

    def copies(self, column: Column, buffer: Value) -> str:
        """Return an expression for an array whose rows are the arrays that a list has collected."""
        self._shared += 1
        if column.has_outer_items or self._shared > 1:
            raise Unsupported("list", "a list that is handed back may share arrays with another")
        if len(orders := {layout.order for layout in column.layouts}) > 1:
            raise Unsupported("list", "the arrays of a list lie in different orders in memory")
        order = [0, *(axis + 1 for axis in next(iter(orders), range(buffer.ndim - 1)))]
        taken = self.take_contents(transposed(buffer, order))
        if order == sorted(order):
            return taken
        return f"{taken}.transpose({list(map(order.index, sorted(order)))})"

    def _iterator(self, iterator: Any) -> str:
        if isinstance(iterator, Counted):
            stop = iterator.extent.stop if iterator.extent else iterator.first + iterator.length
            if iterator.is_looped and not iterator.is_spent and stop is not None:
                parts = iterator.source, iterator.first + iterator.position, stop
                return self.name(resumption.Cursor.at) + self.items(parts)
            if iterator.is_new and iterator.replay and not iterator.is_looped:
                return self.expression(iterator.replay)
        elif (view := _DICT_VIEWS.get(type(iterator))) and (progress := _progress(iterator)):
            return self.name(_within_dict) + self.items([view, *progress])
        elif type(iterator) in _REDUCIBLE:
            function, args, *state = iterator.__reduce__()
            return self.name(_restored) + self.items([function, args, *state])
        raise Unsupported("iterator", "an iterator must be handed to CPython midway")


def _is_made_whole(instance: Instance) -> bool:
    return (
        issubclass(instance.kind, (*_MADE_WHOLE, RestatedArray)) or PICKLED in instance.attributes
    )


def _fill_container(real: object, kind: Any, fields: dict[str, object]) -> None:
    vars(restated := object.__new__(kind)).update(fields)
    restated.fill(real)


def _real_array_like(
    kind: type[RestatedArray], fields: dict[str, object], mirror: Target
) -> object:
    vars(array_like := object.__new__(kind)).update(fields)
    return array_like.to_real(mirror)


def _bind(function: Any, receiver: object) -> object:
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        is_own = issubclass(type(receiver), function.__objclass__)  # `__class__` may be a disguise
        return function.__get__(receiver) if is_own else getattr(receiver, function.__name__)
    return types.MethodType(function, receiver)


def _progress(iterator: Any) -> tuple[dict[object, Thing], int] | None:
    """Return an iterator's dict and how many items it has given, or None if it would raise."""
    try:
        _, (remaining,) = iterator.__reduce__()
    except RuntimeError:
        return None
    # `__reduce__` gives only a copy, which would miss what is changed later.
    mapping = next((each for each in gc.get_referents(iterator) if type(each) is dict), {})
    return mapping, len(mapping) - len(remaining)


def _within_dict(
    view: Callable[..., Iterable[object]], mapping: dict[object, object], taken: int
) -> object:
    iterator = iter(view(mapping))
    next(itertools.islice(iterator, taken, taken), None)
    return iterator


def _restored(function: Any, args: tuple[object, ...], *state: object) -> object:
    iterator = function(*args)
    if state:
        iterator.__setstate__(*state)
    return iterator


class SlotRecipe(Recipe):
    """This recipe runs in mid-graph, as a function of the `invocation` and a node's operands."""

    def load(self, source: Source) -> str:
        variable = super().load(source)
        is_local = self._reader.guards.is_local(variable)
        return f"invocation.found[{variable!r}]" if is_local else variable

    def _take(self, value: Value) -> str:
        """Return an expression for a copy of an operand, which may lie in the graph's memory."""
        self.values.append(value)
        is_array = value.type.python_class is np.ndarray
        operand = f"operands[{len(self.values) - 1}]"
        if is_array:
            return self.call(copy_beside, operand, operand)
        return self.call(value.type.python_class, operand)

    def take_contents(self, buffer: Value) -> str:
        return self._take(buffer)


class Slots:
    """This holds the code of a graph's slots. Most never run, so each is compiled on first use."""

    def __init__(self, define: Callable[..., Target], texts: Iterable[SlotText] = ()) -> None:
        self._define = define
        self.texts = list(texts)
        self._functions: dict[int, Target] = {}

    def __len__(self) -> int:
        return len(self.texts)

    def add(self, recipe: SlotRecipe, position: Position | None = None) -> int:
        self.texts.append((recipe.statements, position))
        return len(self.texts) - 1

    def function(self, slot: int) -> Target:
        if slot not in self._functions:
            statements, position = self.texts[slot]
            parameters, disguise = ["invocation", "operands"], position and position[:3]
            self._functions[slot] = self._define("slot", parameters, statements, disguise)
        return self._functions[slot]


def _is_foreign_array(real: object) -> bool:
    return (issubclass(type(real), np.ndarray) or is_on_device(real)) and type_of(real) is None
