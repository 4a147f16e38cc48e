"""SciPy solves sparse systems for these primitives. A matrix is its data, rows and columns.

A solution is differentiated by one more solve, with the adjoint matrix. A factorisation lies in the
run's store, and the graph has its ticket. One that the store has dropped is made again.
"""

import importlib
import json
from typing import Any

import numpy as np

from pijit._support import keeping
from pijit._support.errors import GradientError
from pijit.ir.graph import Node, Value
from pijit.ir.types import INT, Array, Kind, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import library
from pijit.ops.primitives.reductions import reduce_sum

NUMBER = Type(INT, (), Kind.SCALAR)
SINGULAR = np.int64(0)  # in place of a ticket


def solvers() -> Any:
    return importlib.import_module("scipy.sparse.linalg")


def _coordinates(data: Array, rows: Array, columns: Array, size: int) -> Any:
    sparse = importlib.import_module("scipy.sparse")
    return sparse.coo_array((data, (rows, columns)), shape=(size, size))


def assembled(data: Array, rows: Array, columns: Array, size: int, form: str = "csr") -> Any:
    """Return SciPy's square matrix of some entries, less the zeros that only a gradient needs."""
    index = np.int32 if max(size, len(data)) < 2**31 else INT
    matrix = _coordinates(data, rows.astype(index), columns.astype(index), size).asformat(form)
    matrix.eliminate_zeros()
    return matrix


def noise(size: int, seed: int) -> Array:
    return np.random.default_rng(seed).random(size)


def _distinct(keys: Array) -> tuple[Array, Array, np.int64]:
    order = np.argsort(keys, kind="stable")  # which is quick on runs that are sorted already
    keys, is_new = keys[order], np.ones(len(order), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    slots, firsts, count = np.empty_like(order), np.zeros_like(order), np.count_nonzero(is_new)
    np.cumsum(is_new, out=keys)
    keys -= 1
    slots[order], firsts[:count] = keys, order[is_new]
    return slots, firsts, np.int64(count)


# It numbers the distinct keys. It gives each key's number, a position of each, and their count.
distinct = library(
    "distinct", lambda keys: (Type(INT, keys.shape), Type(INT, keys.shape), NUMBER), _distinct
)


def _factors(
    data: Array, rows: Array, columns: Array, size: int, options: str
) -> keeping.Kept | None:
    try:
        found = solvers().splu(assembled(data, rows, columns, size, "csc"), **json.loads(options))
    except RuntimeError:
        return None
    return keeping.Kept(found, 20_000 + 2 * data.itemsize * found.nnz)


def _factorise(data: Array, rows: Array, columns: Array, size: int, options: str) -> np.int64:
    kept = _factors(data, rows, columns, int(size), options)
    if kept is None:
        return SINGULAR
    keeping.store().add(int(kept.ticket), kept)
    return kept.ticket


factorise = library("factorise", lambda *_, **__: NUMBER, _factorise)
factorise.keeps = True


def _is_regular(factors: Any, data: Array, rows: Array, columns: Array) -> bool:
    """Return whether the solution for a random vector is more than amplified rounding."""
    size = factors.shape[0]
    sizes = _coordinates(np.abs(data), rows, columns, size)
    scales = sizes @ np.ones(size)
    found = factors.solve((scales * noise(size, 0)).astype(data.dtype))
    return bool(np.all(np.finfo(data.dtype).eps * (sizes @ np.abs(found)) <= 0.03 * scales))


def _substitute(
    data: Array,
    b: Array,
    rows: Array,
    columns: Array,
    ticket: int,
    *,
    options: str,
    call: str,
    is_adjoint: bool,
    is_derivative: bool,
) -> object:
    if is_derivative and not b.any():
        return np.zeros(b.shape, b.dtype)
    store = keeping.store()
    kept = store.find(int(ticket))
    if ticket and not kept:
        kept = _factors(data, rows, columns, len(b), options)
        if kept:
            store.add(int(ticket), kept)
    if is_derivative and not (kept and kept.is_checked):
        if not kept or (len(data) and not _is_regular(kept.content, data, rows, columns)):
            raise GradientError(
                f"pijit cannot differentiate {call}, because the matrix is singular; "
                "add equations that fix the solution"
            )
        kept.is_checked = True
    if not kept:
        return np.full(b.shape, np.nan, b.dtype)
    return np.ascontiguousarray(kept.content.solve(b, "H" if is_adjoint else "N"))


def at_entries(left: Value, right: Value, rows: Value, columns: Value) -> Value:
    """Return some entries of the product of `left` and the adjoint of `right`."""
    terms = el.scale(move.gather(left, rows), el.conjugated(move.gather(right, columns)))
    return move.reshaped(reduce_sum(terms, axes=(1,)), rows.shape) if left.ndim > 1 else terms


def _solution_vjp(node: Node, operand: int, cotangent: Value) -> Value | None:
    if operand > 1:
        return None
    data, _, rows, columns, *rest = node.inputs
    is_adjoint = node.attributes["is_adjoint"]
    changes = {"is_adjoint": not is_adjoint, "is_derivative": True}
    back = node.primitive(data, cotangent, rows, columns, *rest, **node.attributes | changes)
    if operand:
        return back
    if is_adjoint:
        return -el.conjugated(at_entries(back, node.output, columns, rows))
    return -at_entries(back, node.output, rows, columns)


def _like_b(data: Type, b: Type, *_: Type, **__: object) -> Type:
    return Type(b.dtype, b.shape)


substitute = library("substitute", _like_b, _substitute, _solution_vjp)
substitute.keeps = True


def _iterate(
    data: Array,
    b: Array,
    rows: Array,
    columns: Array,
    x0: Array,
    rtol: float,
    atol: float,
    *steering: Array,  # the entries of a preconditioner, if there is one
    method: str,
    options: str,
) -> tuple[Array, np.int64]:
    inverse = assembled(steering[0], steering[1], steering[2], len(b)) if steering else None
    limits = {"rtol": float(rtol), "atol": float(atol), **json.loads(options)}
    matrix = assembled(data, rows, columns, len(b))
    x, info = getattr(solvers(), method)(matrix, b, x0, M=inverse, **limits)
    return np.array(x, b.dtype), np.int64(info)


# It gives what SciPy's iterative `method` does, and `converged` then gives that a derivative.
iterate = library("iterate", lambda *types, **_: (_like_b(*types), NUMBER), _iterate)


def _converged(
    data: Array,
    b: Array,
    rows: Array,
    columns: Array,
    x: Array,
    info: int,
    rtol: float,
    *preconditioner: Array,
    method: str,
    options: str,
    call: str,
    is_adjoint: bool,
    is_derivative: bool,
) -> object:
    if not is_derivative or not (scale := np.abs(b).max(initial=0)):
        return np.zeros_like(x) if is_derivative else x.copy()
    problem = f"pijit cannot differentiate {call}, because"
    if info:
        raise GradientError(f"{problem} it did not converge; raise maxiter, or precondition it")
    if not np.isfinite(scale):
        return np.full_like(x, np.nan)
    entries = [data, rows, columns, *preconditioner]
    for k in range(0, len(entries), 3) if is_adjoint else ():
        entries[k : k + 3] = entries[k].conj(), entries[k + 2], entries[k + 1]
    goal, b = max(min(rtol, 1e-6), float(np.finfo(b.dtype).eps) ** (2 / 3)), b / scale
    given: Any = entries[0], b, *entries[1:3], np.zeros_like(b), goal, 0.0, *entries[3:]
    with np.errstate(all="ignore"):
        found, _ = _iterate(*given, method=method, options=options)
        left = assembled(entries[0], entries[1], entries[2], len(b)) @ found - b
    if not np.linalg.norm(left) <= max(100 * goal, 1e-6) * np.linalg.norm(b):
        raise GradientError(f"{problem} the matrix is singular, or too ill-conditioned for it")
    return found * scale


converged = library("converged", _like_b, _converged, _solution_vjp)
