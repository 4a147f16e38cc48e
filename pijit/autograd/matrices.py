"""Gradients pass through the sparse matrices that CPython holds, which cannot hold a Tensor.

A `Held` passes for such a matrix. SciPy itself makes each result, with its warnings and errors. The
operation's definition then runs on the entries, as a small graph that is recorded.
"""

import contextlib
import copy
import functools
import operator
import sys
from typing import Any

import numpy as np

from pijit._support.errors import SideExit, Unsupported, WouldRaise
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import opaque, printed
from pijit.autograd.aliases import Arguments, Function, Keywords
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.holders import (
    Holding,
    bare,
    is_held,
    is_matrix,
    operand_in,
    places_in,
    tensors_in,
)
from pijit.autograd.matrix_graphs import MatrixGraph
from pijit.autograd.modes import RECORDING, WITHIN, Within, no_grad, setting
from pijit.autograd.nodes import Slot
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import ACTIVE, lift
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, unboxed
from pijit.ops.numpy.registry import name_of
from pijit.ops.sparse import indexing, table
from pijit.ops.sparse.entries import is_operator_class, is_sparse_class

ON_OPERATORS: dict[str | None, Function] = {}  # the solvers, by name, for a `LinearOperator`

_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul", "pow")
_OTHER_OPERATORS = "abs contains delitem eq ge getitem gt le lt ne neg setitem".split()
_IN_PLACE = {f"__i{name}__": f"__{name}__" for name in _ARITHMETIC}
_TIDYING = (".check_format", ".eliminate_zeros", ".prune", ".sort_indices", ".sum_duplicates")
_CHANGING_DICTS = (".pop", ".popitem", ".setdefault")
_KNOWN = {*table.OPERATIONS, *_CHANGING_DICTS, ".update", "spilu"}
_INDICES = ("col", "coords", "indices", "indptr", "offsets", "row")
_FLAT, _LISTED = ("coo", "csc", "csr"), ("dok", "lil")  # formats
_NUMBERS = (Tensor, np.ndarray, np.generic, int, float, complex)


class Held(Holding):
    """This passes for a sparse matrix or a factorisation, and has its entries as a Tensor."""

    __array_ufunc__ = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(found := getattr(self._real, name)):
            return lambda *args, **kwargs: call(f".{name}", (self, *args), kwargs)
        if name == "data" and self._entries:
            return _stored_data(self)
        if name in _INDICES and self._entries:
            self._expose()
        return call(f".{name}", (self,), {}) if _has_floats(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        elif not self._entries or name.startswith("has_"):
            setattr(self._real, name, value)
        elif name == "data" and self.format in _FLAT and np.shape(value) == bare(self).data.shape:
            self._adopt(operand_in(value))
        else:
            raise refusal(f".{name} of a sparse matrix with a gradient is assigned; make a new one")

    def __copy__(self, memo: object = None) -> Any:
        return call(".copy", (self,), {})

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._entries:
            raise refusal(
                "no gradient can be followed through a sparse matrix that is pickled; "
                "use its .copy()"
            )
        return self._real.__reduce_ex__(protocol)

    def __len__(self) -> int:
        return len(self._real)

    def __bool__(self) -> bool:
        return bool(self._real)

    def __repr__(self) -> str:
        return repr(self._real)

    def __str__(self) -> str:
        text: str = printed.noted(str(self._real), self._entries[:1])
        return text


def _operator(name: str, is_reflected: bool = False) -> Function:
    return lambda *args: call(f"__{name}__", args[::-1] if is_reflected else args, {})


for _name in (*_ARITHMETIC, *(f"i{each}" for each in _ARITHMETIC), *_OTHER_OPERATORS):
    setattr(Held, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(Held, f"__r{_name}__", _operator(_name, is_reflected=True))


def _has_floats(thing: Any) -> bool:
    return (
        isinstance(thing, float | complex)
        or getattr(getattr(thing, "dtype", 0), "kind", "i") in "fcO"
    )


def operated(function: Function, operands: list[object]) -> object:
    """Apply an operator to matrices that have gradients or meet them, or give `NotImplemented`."""
    name, is_subscript = function.__name__, function in (operator.getitem, operator.setitem)
    if function in (getattr, setattr) or not any(
        map(is_matrix, operands[: 1 if is_subscript else 2])
    ):
        return NotImplemented
    are_numbers = all(is_matrix(x) or isinstance(x, _NUMBERS) for x in operands)
    if (are_numbers or is_subscript) and tensors_in(leaves(operands)):
        return call(f"__{name.strip('_')}__", tuple(operands), {})
    return NotImplemented


def called(function: Any, args: Arguments, kwargs: Keywords) -> object:
    """Call a library's function that makes or takes such a matrix, or give `NotImplemented`."""
    if "scipy.sparse" not in sys.modules:
        return NotImplemented
    name, given = table.function_name(function), leaves((args, kwargs))
    if name == "LinearOperator":  # which tries its function out, for the dtype
        with no_grad():
            return function(*args, **kwargs)
    if name in ON_OPERATORS and is_operator_class(type(args[0] if args else kwargs.get("A"))):
        return ON_OPERATORS[name](function, *args, **kwargs)
    if args and is_matrix(args[0]) and getattr(type(args[0]), name_of(function), None) is function:
        name = name_of(function)
        name = name if name[0] == "_" and hasattr(operator, name) else f".{name}"
    has_held = any(map(is_held, given))
    if name in _KNOWN and (has_held or _names_a_list(name, *given) or tensors_in(given)):
        return call(str(name), args, kwargs)
    if not has_held:
        return NotImplemented
    if function in (abs, np.absolute) and not kwargs:
        return call("__abs__", args, {})
    args, kwargs = map_leaves(bare, (args, kwargs))
    return opaque.call(Tensor, function, args, kwargs, tensors_in(given))


def _names_a_list(*things: object) -> bool:
    return any(form in x for x in things if type(x) is str for form in _LISTED)


def call(name: str, args: Arguments, kwargs: Keywords) -> Any:
    """Do an operation of `pijit/ops/sparse/table.py`, and record it if it meets a gradient."""
    args, kwargs = map_leaves(lift, (args, kwargs))
    tensors = tensors_in(leaves((args, kwargs)))
    if name in (*indexing.ASSIGNMENTS, *_IN_PLACE) and (tensors or is_held(args[0])):
        return _changed(name, args, kwargs, tensors)
    if name == "factorized" and tensors:
        return call("splu", args, kwargs).solve
    real = _by_scipy(name, args, kwargs, tensors)
    if args and is_matrix(args[0]) and real is bare(args[0]):
        return args[0]
    if name in ("splu", "spilu") and tensors:
        matrix = call("coo_array", (args[0] if args else kwargs["A"],), {"copy": True})
        factors = Held(real, matrix._entries if is_held(matrix) else ())
        factors._is_approximate = name == "spilu"
        return factors
    if not tensors or name in _TIDYING or (is_matrix(real) and not _has_floats(real)):
        return _assignable(real, args)
    with contextlib.suppress(Unsupported, WouldRaise, SideExit):
        return MatrixGraph().result(Held, name, args, kwargs, real)
    if real is None or name in _CHANGING_DICTS:
        raise refusal(
            f"no gradient can be followed through {name}() of a sparse matrix; "
            "call it on .toarray(), or on a matrix of pijit.stop_gradient() of the data"
        )

    def made() -> object:
        return real

    made.__name__ = f"this sparse {name.strip('._')}"
    return opaque.call(Tensor, made, (), {}, tensors)


def _assignable(real: Any, operands: Arguments) -> object:
    """Wrap a result with no gradient, if it is a LIL or DOK matrix that may yet be given one."""
    is_listed = is_sparse_class(type(real)) and real.format in _LISTED
    if not (is_listed and ACTIVE.get() and WITHIN.get() is Within.TRANSFORM):
        return real
    held = Held(real)
    for each in filter(is_matrix, operands):
        if not _lists_in(real).isdisjoint(_lists_in(bare(each))):
            held._has_views = True
            if is_held(each):
                each._has_views = True
    return held


def _lists_in(real: object) -> set[int]:
    """Return the ids of the containers in which a LIL or DOK matrix has its entries."""
    parts = getattr(real, "__dict__", {})
    return {*map(id, parts.get("rows", ())), *(id(x) for x in parts.values() if type(x) is dict)}


def _by_scipy(name: str, args: Arguments, kwargs: Keywords, tensors: list[Tensor]) -> Any:
    args, kwargs = unboxed(map_leaves(bare, (args, kwargs)))
    if not (tensors and name in table.AT_RESULTS and args and is_sparse_class(type(args[0]))):
        return table.real_call(name, args, kwargs)
    if callback := kwargs.get("callback"):
        kwargs["callback"] = functools.partial(_report, callback, name, tensors)
    with no_grad():  # a preconditioner only steers, so it may read any Tensor
        return table.real_call(name, args, kwargs)


def _report(callback: Function, name: str, tensors: list[Tensor], iterate: Any) -> object:
    problem = f"pijit cannot differentiate what {name}() gives its callback; use its result"
    with setting(RECORDING, True):
        boxed = Tensor._of(copy.copy(iterate), Slot(dead_end(name, problem, tensors), 0))
        return (active.callee(callback) if (active := ACTIVE.get()) else callback)(boxed)


def _changed(name: str, args: Arguments, kwargs: Keywords, tensors: list[Tensor]) -> object:
    """Do an assignment, or an operator like `+=`, which for some formats only rebinds."""
    owner: Any = args[0]
    form = getattr(owner, "format", "") if is_matrix(owner) else ""
    if name in _IN_PLACE and not is_matrix(owner):
        return call(_IN_PLACE[name], args, kwargs)
    if name in ("__iadd__", "__isub__") and form not in _LISTED:
        return call(_IN_PLACE[name], args, kwargs)
    is_followed = is_held(owner) and not (owner._shared or owner._has_views)
    if (not is_followed) if tensors else owner._entries:
        raise refusal(
            "this sparse matrix may keep values where no gradient can follow them; "
            "build a new one, or assign to a LIL matrix that the differentiated function makes"
        )
    before = call(".copy", (owner,), {}) if tensors else None
    real = _by_scipy(name, args, kwargs, tensors)
    if real is not None and real is not owner._real:
        return call(_IN_PLACE[name], args, kwargs)
    if tensors:
        _follow_change(owner, name, (before, *args[1:]), kwargs)
    return None if real is None else owner


def _follow_change(owner: Held, name: str, args: Arguments, kwargs: Keywords) -> None:
    """Renew the entries of a matrix that SciPy has changed. `args` has a copy from before that."""
    if name in _IN_PLACE:
        before, other = args
        if name in ("__iadd__", "__isub__") and not is_matrix(other) and np.ndim(data_of(other)):
            other = call("coo_array", (other,), {})
        name, args = "coo_array", (call(_IN_PLACE[name], (before, other), {}), None, owner.dtype)
    try:
        after = MatrixGraph().result(Held, name, args, kwargs, owner._real)
    except (Unsupported, WouldRaise, SideExit):
        raise refusal(
            "no gradient can follow this assignment to a sparse matrix; "
            "gather the rows, columns and values, and make a coo_array of them"
        ) from None
    owner._note_change()
    owner._entries = after._entries if is_held(after) else ()


def _stored_data(held: Held) -> Any:
    """Return `.data` of a matrix, in SciPy's order."""
    real, (data, *places) = bare(held), held._entries
    if held._data is not None and np.array_equal(data_of(held._data), real.data, equal_nan=True):
        return held._data
    if real.format not in _FLAT:
        raise refusal(f"no gradient can follow .data of a {type(real).__name__}; use tocsr()")
    stored, width = places_in(real), real.shape[-1]
    if all(map(np.array_equal, (real.data, *stored), (data_of(data), *places))):
        held._data = data.copy()
    elif all(len(np.unique(x * width + y)) == len(real.data) for x, y in (stored, places)):
        held._data = MatrixGraph().looked_up(held, *stored)
    else:
        raise refusal(
            "no gradient can follow .data of a matrix that has dropped zeros; "
            "compute with the matrix itself, or with the values that it was built from"
        )
    held._watch(held._data)
    return held._data
