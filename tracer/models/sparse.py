"""These models trace SciPy's sparse matrices and their factorisations, by `pijit/ops/sparse`.

One from outside stays an `Outside`, whose arrays are read as graph inputs at each use. One that the
trace makes is a `Sparse`. If CPython needs that, SciPy itself makes it by the same calls, so it is
stored just as it would have been.
"""

import bisect
import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pijit._support import keeping
from pijit._support.errors import Unsupported
from pijit._support.trees import walk
from pijit.ir.graph import Effect, Value
from pijit.ir.sizes import Dim
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.registry import require_fit
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import as_size, require
from pijit.ops.sparse import indexing, solvers, table
from pijit.ops.sparse.building import stored_in
from pijit.ops.sparse.entries import (
    Factors,
    Legacy,
    Matrix,
    as_constant,
    as_matrix,
    is_factors_class,
    is_operator_class,
    is_sparse_class,
    merged,
)
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays
from pijit.tracer.models import polyfills_sparse as steps
from pijit.tracer.models.registry import Model
from pijit.tracer.state.callers import Holder
from pijit.tracer.state.kinds import class_of, is_container, leaves_of, map_parts
from pijit.tracer.state.memory_orders import one_of
from pijit.tracer.state.strides import Layout
from pijit.tracer.state.values import (
    Args,
    Array,
    Intrinsic,
    Kwargs,
    Method,
    Outside,
    Replay,
    Sparse,
    Target,
    Thing,
    Unopened,
)

ON_OPERATORS: dict[str, Model] = {}  # for the solvers, by name, when given a `LinearOperator`
_ORDERED = (".dot", ".toarray", "__matmul__", "__mul__")  # whose results may be in Fortran's order


def is_sparse(thing: Thing) -> bool:
    """Return whether the thing is a sparse matrix or a factorisation of one."""
    if not isinstance(thing, Outside):
        return isinstance(thing, Sparse | Unopened)
    kind = type(thing.real)
    return is_sparse_class(kind) or is_factors_class(kind) or issubclass(kind, Holder)


def _is_listed(thing: Thing) -> bool:
    return isinstance(thing, Sparse) and thing.stands_for.__name__.startswith("lil")


def model_for(real: object) -> Model | None:
    """Return the model of a function or a class of `scipy.sparse`, if it has one."""
    is_method = is_factors_class(getattr(real, "__objclass__", None))
    name = f".{getattr(real, '__name__', '')}" if is_method else table.function_name(real)
    if name is None or name not in table.OPERATIONS:
        return None

    def model(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
        first = args[0] if args else kwargs.get("A")
        if name in ON_OPERATORS and is_operator_class(class_of(tracer.reader.force(first))):
            return ON_OPERATORS[name](tracer, target, args, kwargs)
        return _operation(tracer, name, args, kwargs)

    return model


def has_attribute(owner: Thing, name: str) -> bool:
    """Return whether `owner` is a sparse matrix whose attribute `name` has a model here."""
    if f".{name}" not in table.OPERATIONS or not is_sparse(owner):
        return False
    if is_factors_class(kind := class_of(owner)):
        return name in ("shape", "solve")
    is_plain = isinstance(owner, Outside) and name in ("shape", "ndim", "format")
    return issubclass(kind, Holder) or (hasattr(kind, name) and not is_plain)


def load_attribute(tracer: Tracer, owner: Thing, name: str) -> Thing:
    if name == "shape" and _is_listed(owner):
        return _shape_of(tracer, owner)
    if f".{name}" in table.PROPERTIES:
        return _operation(tracer, f".{name}", (owner,), {})
    if is_factors_class(kind := class_of(owner)):
        return Method(vars(kind)[name], owner)
    return Intrinsic(
        lambda *args, **kwargs: _operation(tracer, f".{name}", (owner, *args), kwargs),
        Replay(getattr, (owner, name), {}),
    )


def operate(tracer: Tracer, function: Target, *args: Thing) -> Thing:
    """Trace an operator or a subscript that has a sparse operand."""
    name = function.__name__.strip("_")
    if name in ("iadd", "isub") and not arrays.is_mutable(args[0]):
        if _is_listed(args[0]):
            _add_in_place(tracer, args[0], args[1], is_negated=name == "isub")
            return args[0]
        kind = args[0].real.__class__ if isinstance(args[0], Outside) else class_of(args[0])
        name = name if kind.__name__.startswith(("dok", "lil")) else name[1:]  # which only rebinds
    return _operation(tracer, f"__{name}__", args, {})


def _is_held(thing: Thing) -> bool:
    return issubclass(class_of(thing), Holder)


def _operation(tracer: Tracer, name: str, args: Args, kwargs: Kwargs) -> Thing:
    first: Thing = tracer.reader.force(args[0]) if args else None
    args, kwargs = tracer.reader.force_all((args, kwargs))
    if name in indexing.ASSIGNMENTS:
        _assign(tracer, name, args[0], args[1:], kwargs)
        return None
    if name == "__getitem__" and (block := _listed_block(tracer, *args)) is not None:
        return block
    given, named = (call := _Call(tracer, name)).opened((args, kwargs))
    found = table.apply(name, given, named)
    if given and found is given[0]:
        return first
    if not isinstance(found, Matrix | Factors):
        has_order = name in _ORDERED and isinstance(found, Value) and found.ndim == 2
        return _dense(tracer, found, has_order and table.sampled(name, *given).flags.fnc)
    made = call.stand_in(found, args, kwargs)
    return Method(vars(made.stands_for)["solve"], made) if name == "factorized" else made


def _dense(tracer: Tracer, found: Any, is_turned: bool) -> Thing:
    if isinstance(found, Legacy):
        return tracer.call(np.matrix, (Array(found.value),))
    if not isinstance(found, Value):
        plain: Thing = map_parts(lambda part: _dense(tracer, part, False), found)
        return plain
    order = range(found.ndim)[:: -1 if is_turned else 1]
    return Array(found, layout=one_of([Layout.dense(order)], None))


class _Call:
    """This reads the operands of one operation, and makes the stand-in for its result."""

    def __init__(self, tracer: Tracer, name: str) -> None:
        self._tracer, self._name = tracer, name
        self._arrays: list[tuple[Array, Value]] = []  # those that a view may share
        self._watched: list[tuple[Array, int]] = []
        self._copies: dict[int, Thing] = {}  # by id, the operands as they now are

    def opened(self, thing: Thing) -> Any:
        """Return the thing with graph values in place of arrays, and a `Matrix` for each matrix."""
        if is_sparse(thing):
            return self._matrix(thing)
        if is_container(thing):
            return map_parts(self.opened, thing)
        value = arrays.operands(self._tracer, thing, self._name.strip("._"))
        if isinstance(value, Value):
            self._copies[id(thing)] = Array(value)
            self._arrays += [(thing, value)] if arrays.is_mutable(thing) else []
            return as_constant(value) if value.ndim == 2 and self._is_constant(value) else value
        return value

    def _is_constant(self, x: Value) -> bool:
        """Return whether a value surely has no gradient, as it follows from plain inputs alone."""
        builder, boxed = self._tracer.builder, self._tracer.reader.boxed_inputs
        plain = {each for n, each in enumerate(builder.root.inputs) if n not in boxed}

        def sources(value: Value) -> list[Value]:
            node = builder.producers.get(value)
            return [each for each in node.inputs if each.type.is_inexact] if node else []

        def is_sure(value: Value) -> bool:
            if (node := builder.producers.get(value)) is None:
                return value.literal is not None or value in plain
            is_opaque = node.regions or node.function or node.primitive.effect is not Effect.NONE
            return not is_opaque and node.primitive is not el.identity  # as a transform's source is

        return all(map(is_sure, walk([x], sources)))

    def _frozen(self, thing: Thing) -> Any:
        """Return what makes the real operand as it now is, or raise `Unsupported`."""
        if id(thing) in self._copies:
            return self._copies[id(thing)]
        if isinstance(thing, Sparse):
            return thing.frozen() if thing.frozen else _unknown()
        if isinstance(thing, Unopened):
            function, args, _ = thing.replay
            return Replay(function, (*args[:-1], self._copies[id(thing.data)]), {})
        return map_parts(self._frozen, thing)

    def _replay(self, name: str, args: Args, kwargs: Kwargs) -> Replay:
        return Replay(self._tracer.reader.tensors.on_matrices, (name, args, kwargs), {})

    def _matrix(self, thing: Any) -> Matrix | Factors:
        if isinstance(thing, Outside):
            return self._held(thing) if _is_held(thing) else self._outside(thing)
        if thing.birthplace not in self._tracer.builder.open_graphs:
            raise Unsupported("merge", "a sparse matrix from a branch or loop is used after it")
        if isinstance(thing, Unopened):
            return Matrix(thing.stands_for, self.opened(thing.data), *thing.fetch())
        _require_unchanged(self._tracer, thing.watched)
        self._watched += thing.watched
        if _is_listed(thing):
            return self._listed(thing)
        data, (height, _, *rest) = self.opened(thing.parts[0]), thing.parts[3:]
        rows, columns = (
            conformed(self._tracer.memory.value_of(x), data.shape) for x in thing.parts[1:3]
        )
        found = Matrix(thing.stands_for, data, rows, columns, _shape_of(self._tracer, thing))
        found = replace(found, is_exact=thing.is_exact, ndim=1 if height is None else 2)
        return Factors(found, self.opened(rest[0]), self.opened(rest[1])) if rest else found

    def _listed(self, thing: Sparse) -> Matrix:
        tracer, shape = self._tracer, _shape_of(self._tracer, thing)
        entries, zero, _, _, zeros = thing.parts
        both = tracer.call_polyfill(steps.contents, entries, tracer.memory.value_of(zero).dtype)
        keys, data = map(tracer.memory.value_of, tracer.unpacked(both))
        keys, width = conformed(keys, data.shape), el.maximum(tracer.memory.value_of(shape[1]), 1)
        found = Matrix(thing.stands_for, data, keys // width, keys % width, shape)
        if thing.frozen and not tracer.builder.is_repeating:  # it has not been assigned to
            return found
        stored = Array(data), (Array(found.rows), Array(found.columns))
        whole = self._replay(thing.stands_for.__name__.replace("lil", "csr"), (stored, shape), {})
        in_turn = tuple(self._replay(name, (whole,), {}) for name in (".eliminate_zeros", ".tolil"))
        made = Replay(operator.getitem, (in_turn, 1), {})
        if thing.origin:
            kept = tracer.unpacked(tracer.call_polyfill(steps.contents, zeros, np.dtype(int)))
            made = Replay(_with_zeros, (made, thing.origin(), *kept), {})
        self._copies[id(thing)] = made
        return found

    def _outside(self, thing: Outside) -> Matrix | Factors:
        tracer, kind = self._tracer, type(thing.real)
        part = functools.partial(tracer.reader.part, thing.real, thing.source)
        shape = tracer.reader.force_all(part("shape"))
        if len(shape) != 2:
            raise Unsupported("data-type", "sparse arrays are compiled with two axes")
        if is_factors_class(kind):
            guards, dtype = tracer.reader.guards, solvers.dtype_of(thing.real)
            why = f"{thing.source.label} holds {dtype}"
            guards.require_answer(solvers.dtype_of, thing.source, gives=dtype, why=why)
            return solvers.from_outside(as_size(shape[0]), dtype, self._ticket(thing))
        # Its data may have been assigned.
        stored = stored_in(
            kind, lambda x: tracer.call(getattr, (thing, x)) if x == "data" else part(x)
        )
        stored = tracer.reader.force_all(stored)
        found: Matrix = table.apply(kind.__name__, (self.opened(stored), shape), {})
        self._copies[id(thing)] = self._replay(kind.__name__, (self._frozen(stored), shape), {})
        return found

    def _ticket(self, factors: Outside) -> Value:
        """Lend an outside factorisation to each run, for which the guards' variable keeps it."""
        reader = self._tracer.reader
        source = reader.guards.call(keeping.lent, factors.source, label=factors.source.label)
        return self._tracer.memory.value_of(reader.part(keeping.lent(None), source, "ticket"))

    def _held(self, thing: Outside) -> Matrix | Factors:
        tracer, is_usable = self._tracer, thing.real._is_usable()
        tracer.reader.guards.require("{0}._is_usable() is {1}", thing.source, is_usable)
        if not is_usable:
            raise Unsupported("data-type", "this sparse matrix is followed by the recorder alone")
        real, entries, shared = (
            tracer.reader.force_all(tracer.reader.part(thing.real, thing.source, name))
            for name in ("_real", "_entries", "_shared")
        )
        watched = [(each, 0) for each in shared if isinstance(each, Array)]
        _require_unchanged(tracer, watched)
        self._watched += watched
        data, *places = map(tracer.memory.value_of, entries)
        shape = tracer.reader.force_all(tracer.reader.part(real.real, real.source, "shape"))
        rows, columns = (conformed(each, data.shape) for each in places)
        found = Matrix(class_of(real), data, rows, columns, shape)
        return Factors(found, self._ticket(real), "{}") if is_factors_class(found.kind) else found

    def stand_in(self, found: Matrix | Factors, args: Args, kwargs: Kwargs) -> Sparse:
        tracer, name = self._tracer, "splu" if self._name == "factorized" else self._name
        matrix = found.matrix if isinstance(found, Factors) else found
        try:
            replay = self._replay(name, *self._frozen((args, kwargs)))
        except Unsupported:
            replay = None
        frozen = (lambda: replay) if replay else None
        if matrix.format in ("dok", "lil"):
            return _new_listed(tracer, merged(matrix) if matrix.count != 0 else matrix, frozen)
        made = Sparse(matrix.kind, (), matrix.is_exact, frozen, frozen)
        data = Array(matrix.data)
        if matrix.is_view and isinstance(found, Matrix):
            data = next((array for array, value in self._arrays if value is matrix.data), data)
            now = tracer.memory.now()
            made.watched = self._watched + [(x, now) for x, _ in self._arrays if x is not data]
            self._share(made, replay is not None, args, kwargs)
        height = matrix.shape[0] if matrix.ndim == 2 else None
        made.parts = data, Array(matrix.rows), Array(matrix.columns), height, matrix.shape[1]
        if isinstance(found, Factors):
            made.stands_for = solvers.factors_class()
            made.parts += Array(found.ticket), found.options
        return made

    def _share(self, view: Sparse, is_known: bool, args: Args, kwargs: Kwargs) -> None:
        """Have a view made from the very operands, or else from their contents when it is used."""
        tracer, name = self._tracer, self._name
        given = map_parts(_copied, (args, kwargs))

        def is_replaced() -> bool:
            outside = (x for x in leaves_of(given) if isinstance(x, Outside))
            return any((id(x.real), "data") in tracer.reader.stored for x in outside)

        def replay(is_frozen: bool) -> Replay:
            _require_unchanged(tracer, view.watched)
            if is_replaced() or not is_known:
                _unknown()
            if is_frozen:
                (call := _Call(tracer, name)).opened(given)
                return call._replay(name, *call._frozen(given))
            return self._replay(name, *given)

        view.frozen, view.live = (functools.partial(replay, each) for each in (True, False))


def _copied(thing: Thing) -> Any:
    return map_parts(_copied, thing)


def _unknown() -> Any:
    raise Unsupported("result", "a sparse matrix from a branch or loop must be handed to CPython")


def _require_unchanged(tracer: Tracer, watched: list[tuple[Array, int]]) -> None:
    if any(tracer.memory.has_changed_since(*each) for each in watched):
        raise Unsupported("array-write", "an array that a sparse matrix may share is changed")


def _shape_of(tracer: Tracer, thing: Any) -> tuple[Dim, Dim]:
    lengths = thing.parts[2:4] if _is_listed(thing) else thing.parts[3:5]
    lengths = [1 if each is None else each for each in lengths]
    height, width = (as_size(x, 0) for x in arrays.operands(tracer, lengths, "a sparse matrix"))
    return height, width


def _keys(rows: Value, columns: Value, width: Dim) -> Array:
    return Array(rows * width + columns)


def _with_zeros(made: Any, origin: Any, keys: Any, are_left: Any) -> Any:
    """Put back the zeros that a real LIL matrix was made with, unless they were assigned to."""
    real, first = (x._real if isinstance(x, Holder) else x for x in (made, origin))
    for row, column in (divmod(key, real.shape[1]) for key in keys[are_left != 0].tolist()):
        if column in first.rows[row]:
            place = bisect.bisect(real.rows[row], column)
            real.rows[row].insert(place, column)
            real.data[row].insert(place, real.dtype.type(0).item())
    return made


def _new_listed(
    tracer: Tracer, matrix: Matrix, frozen: Callable[[], Replay] | None = None
) -> Sparse:
    if matrix.format == "dok":
        raise Unsupported("data-type", "a DOK matrix is not compiled")
    entries, zero = tracer.memory.note(dict[Any, Any]()), matrix.data.dtype.type(0)
    origin, zeros = frozen if matrix.count != 0 else None, tracer.memory.note(dict[Any, Any]())
    made = Sparse(matrix.kind, (entries, zero, *matrix.shape, zeros), frozen=frozen, origin=origin)
    if matrix.count != 0:
        keys = _keys(matrix.rows, matrix.columns, matrix.shape[1])
        tracer.call_polyfill(steps.put, entries, keys, Array(matrix.data))
        if origin:
            tracer.call_polyfill(steps.note_zeros, zeros, keys, Array(matrix.data))

    def replay() -> Any:
        if tracer.builder.is_repeating:
            _unknown()  # each trip would go over all entries
        (call := _Call(tracer, "lil")).opened(made)
        return call._frozen(made)

    made.live = replay
    return made


def _assign(tracer: Tracer, name: str, owner: Any, args: Args, kwargs: Kwargs) -> None:
    if not _is_listed(owner):
        raise Unsupported("side-effect", "only a LIL matrix that the call has made is assigned to")
    (entries, zero, *_), shape = owner.parts, _shape_of(tracer, owner)
    given, named = _Call(tracer, name).opened((args, kwargs))
    require_fit(indexing.ASSIGNMENTS[name], indexing.ASSIGNMENTS[name], 2 + len(given), *named)
    dtype = tracer.memory.value_of(zero).dtype
    rows, columns, values = indexing.ASSIGNMENTS[name](shape, dtype, *given, **named)
    is_zero = name == "__setitem__" and type(given[1]) in (int, float) and not given[1]
    step = steps.clear if is_zero else steps.put
    owner.frozen, keys = None, _keys(rows, columns, shape[1])
    tracer.call_polyfill(step, entries, keys, Array(values))
    if owner.origin:
        tracer.call_polyfill(steps.note_assigned, owner.parts[4], keys)


def _listed_block(tracer: Tracer, owner: Any, key: Thing) -> Thing:
    """Look up an item or a block of a LIL matrix. Give None for a subscript of another form."""
    if not _is_listed(owner):
        return None
    (entries, zero, *_), shape = owner.parts, _shape_of(tracer, owner)
    at = indexing.places(shape, _Call(tracer, "__getitem__").opened(key))
    if at.shape and not indexing.is_small_block(at):
        return None
    found = tracer.call_polyfill(steps.get, entries, _keys(*at.flattened(), shape[1]), zero)
    if not at.shape:
        return tracer.call(operator.getitem, (found, 0))
    block = as_matrix(move.reshaped(tracer.memory.value_of(found), at.shape), keeps_zeros=True)
    return _new_listed(tracer, replace(block, kind=owner.stands_for))


def _add_in_place(tracer: Tracer, owner: Any, other: Thing, is_negated: bool) -> None:
    (entries, zero, *_), shape = owner.parts, _shape_of(tracer, owner)
    dtype, terms = tracer.memory.value_of(zero).dtype, as_matrix(_Call(tracer, "+=").opened(other))
    if not np.can_cast(terms.data.dtype, dtype) or dtype.kind == "b":
        raise Unsupported("data-type", "a LIL matrix is updated with another dtype")
    for mine, theirs in zip(shape, terms.shape, strict=True):
        require(mine, "==", theirs, "the sparse operands differ in shape")
    keys, values = _keys(terms.rows, terms.columns, shape[1]), el.cast(terms.data, dtype)
    owner.frozen = None
    if owner.origin:  # SciPy assigns the whole sum
        tracer.call(dict.clear, (owner.parts[4],))
    tracer.call_polyfill(steps.add, entries, keys, Array(-values if is_negated else values), zero)
