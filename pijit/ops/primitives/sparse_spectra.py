"""ARPACK finds some eigenpairs of a real symmetric sparse pencil for these primitives.

Their operands begin with the entries of the matrix and of the mass matrix. Only a simple eigenvalue
has a derivative. Its twin may lie outside the pairs that were asked for, so a second run from
another start tells: it gives another vector for a repeated one.
"""

import json
from typing import Any

import numpy as np

from pijit._support.errors import GradientError
from pijit.ir.graph import Node, Value
from pijit.ir.types import BOOL, Array, Kind, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import library, like_first, missing, results
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.sparse_systems import assembled, at_entries, noise, solvers

PENCIL = 6  # operands


def _pencil(operands: tuple[Array, ...], size: int) -> list[Any]:
    return [assembled(operands[k], operands[k + 1], operands[k + 2], size) for k in (0, 3)]


def _run(pencil: list[Any], sigma: Array, start: Array, tol: float, options: str) -> Any:
    """Return SciPy's result, or None if it has none. `options` has True for `M` and `sigma`."""
    named = json.loads(options)
    named["M"], named["sigma"] = named["M"] and pencil[1], named["sigma"] and float(sigma)
    try:
        return solvers().eigsh(pencil[0], v0=start.astype(pencil[0].dtype), tol=tol, **named)
    except (RuntimeError, ValueError):
        return None


def _pairs_type(*operands: Type, count: int, columns: int, **_: object) -> tuple[Type, ...]:
    dtype, (size,) = operands[0].dtype, operands[-1].shape
    return Type(dtype, (count,)), Type(dtype, (size, columns)), Type(BOOL, (), Kind.SCALAR)


def _lanczos(*operands: Array, count: int, columns: int, options: str) -> tuple[object, ...]:
    sigma, tol, start = operands[PENCIL:]
    # SciPy would draw a start, but a run that is made again must give the same signs.
    start = start if start.any() else noise(len(start), 0) - 0.5
    found = _run(_pencil(operands, len(start)), sigma, start, float(tol), options)
    values, vectors = np.zeros(count), np.zeros((len(start), columns))
    if found is not None:
        values, vectors = found if columns else (found, vectors)
    dtype = operands[0].dtype
    return values.astype(dtype), np.array(vectors, dtype, order="C"), np.bool_(found is not None)


lanczos = library("lanczos", _pairs_type, _lanczos)


def _survey(*operands: Array, options: str) -> tuple[Array, Array]:
    sigma, tol, values, vectors = operands[PENCIL:]
    size, eps = len(vectors), float(np.finfo(values.dtype).eps)
    matrix, mass = pencil = _pencil(operands, size)
    runs = [vectors] if vectors.size else []
    for seed in range(1 + len(runs), 3):
        found = _run(pencil, sigma, noise(size, seed) - 0.5, 0.0, options)
        if found is None or abs(matrix - matrix.T).max() > eps**0.5 * abs(matrix).max():
            return np.zeros((size, len(values)), values.dtype), np.zeros(len(values), BOOL)
        runs.append(found[1][:, np.abs(values[:, None] - found[0]).argmin(axis=1)])
    overlaps = np.abs(np.sum(runs[0] * (mass @ runs[1]), axis=0))
    return np.array(runs[0], order="C"), 1 - overlaps < max(1e-10, 100 * eps, float(tol))


def _survey_type(*operands: Type, options: str) -> tuple[Type, Type]:
    values, vectors = operands[-2:]
    return Type(values.dtype, (vectors.shape[0], *values.shape)), Type(BOOL, values.shape)


# It gives the vectors of some eigenvalues, and which of those are simple.
survey = library("survey", _survey_type, _survey)


def _if_simple(weights: Array, is_simple: Array, call: str) -> Array:
    if weights[..., ~is_simple].any():
        raise GradientError(
            f"pijit cannot differentiate {call}, because an eigenvalue is repeated or has not "
            "converged, or the matrix is not symmetric; use eigh() of the dense matrix"
        )
    return weights.copy()


def _self_adjoint(node: Node, operand: int, cotangent: Value) -> Value:
    if operand:
        return missing(node, operand, cotangent)
    return node.primitive(cotangent, *node.inputs[1:], **node.attributes)


if_simple = library("if_simple", like_first, _if_simple, _self_adjoint)


def _resolve(pushes: Array, values: Array, vectors: Array, *entries: Array, name: str) -> Array:
    """Solve with each shifted pencil, away from its eigenvector, by Nelson's method."""
    (matrix, mass), found = _pencil(entries, len(vectors)), np.zeros(pushes.shape, pushes.dtype)
    for k in np.flatnonzero(pushes.any(axis=0)):
        vector, push = vectors[:, k], pushes[:, k]
        rest = np.delete(np.arange(len(vector)), np.abs(vector).argmax())
        factors = solvers().splu((matrix - values[k] * mass)[rest][:, rest].tocsc())
        found[rest, k] = factors.solve((push - (vector @ push) * (mass @ vector))[rest])
        found[:, k] -= (found[:, k] @ (mass @ vector)) * vector
    return found


resolve = library("resolve", like_first, _resolve, _self_adjoint)


def _eigenpairs_vjp(node: Node, operand: int, cotangents: tuple[Value | None, ...]) -> Value | None:
    if operand not in (0, 3):
        return None
    (values, vectors), (of_values, of_vectors) = node.outputs, cotangents
    stopped = [stop_gradient(x) if x.type.is_inexact else x for x in node.inputs]
    found, is_simple = results(survey, *stopped, options=node.attributes["options"])
    if vectors.shape != found.shape:
        values, vectors = results(eigenpairs, *node.inputs[:-1], found, **node.attributes)
    call, left = node.attributes["call"], move.filled(0, vectors.dtype, vectors.shape)
    if of_values is not None:
        left = vectors * if_simple(of_values, is_simple, call=call)
    if of_vectors is not None:
        of_vectors = if_simple(of_vectors, is_simple, call=call)
        name = "the derivative of the eigenvectors of eigsh"
        left = left - resolve(of_vectors, values, vectors, *node.inputs[:PENCIL], name=name)
    if operand:
        left = -left * values
        if of_vectors is not None:
            left = left - 0.5 * vectors * reduce_sum(of_vectors * vectors, axes=(0,))
    rows, columns = node.inputs[operand + 1 : operand + 3]
    both = at_entries(left, vectors, rows, columns) + at_entries(left, vectors, columns, rows)
    return el.multiply(both, 0.5)


# It passes on its last two operands, which are eigenpairs of the pencil, with their derivatives.
eigenpairs = library(
    "eigenpairs",
    lambda *operands, **_: tuple(map(like_first, operands[-2:])),
    lambda *operands, **_: (operands[-2].copy(), operands[-1].copy()),
    _eigenpairs_vjp,
)
