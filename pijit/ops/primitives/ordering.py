"""Library primitives that sort and search."""

import ast

import numpy as np

from pijit._support.encodings import assembled
from pijit.ir.graph import Contribution, Node, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import INT, Array, Type, computed
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.elementwise import cast
from pijit.ops.primitives.library import fallible, library, like_first


def on_axis(vector: Value, axis: int, rank: int) -> Value:
    return move.reshape(vector, shape=move.replaced((1,) * rank, axis, vector.shape[0]))


def indices_along(shape: Shape, axis: int, picks: Value) -> list[Value]:
    """Return the index arrays by which `np.take_along_axis` takes `picks` from an array."""
    return [
        picks if each == axis else on_axis(move.iota(length=dim), each, len(shape))
        for each, dim in enumerate(shape)
    ]


def stable_order(x: Value, axis: int) -> Value:
    return argsort(x, axis=axis, algorithm="stable")


def _permutation_vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
    """Pull a cotangent back through a sort or a partition, to where each element came from."""
    x, axis = node.inputs[0], node.attributes["axis"]
    if node.primitive is partition:
        ends = indices_along(x.shape, axis, stable_order(node.output, axis))
        cotangent = move.gather(cotangent, *ends)
    origins = indices_along(x.shape, axis, stable_order(x, axis))
    return lambda total: move.add_at(total, cotangent, *origins)


def _positions_type(x: Type, *_: Type, **__: object) -> Type:
    return Type(INT, x.shape)


def _how(node: Node) -> tuple[int, bool]:
    return node.attributes["axis"], node.attributes["algorithm"] in ("stable", "mergesort")


sort = library(
    "sort",
    like_first,
    lambda x, axis, algorithm: np.sort(x, axis, algorithm),
    _permutation_vjp,
    "pj_sort",
    _how,
)
argsort = library(
    "argsort",
    _positions_type,
    lambda x, axis, algorithm: np.argsort(x, axis, algorithm),
    None,
    "pj_argsort",
    _how,
)


def _argsort_encoded(*columns: Array, dtype: str, ndim: int, options: str) -> Array:
    real = assembled(np.ndarray, np.dtype(ast.literal_eval(dtype)), *columns)
    return np.argsort(real, **ast.literal_eval(options))


# It sorts dates or a structured array, given as plain columns, with NumPy's own order of ties.
argsort_encoded = library(
    "argsort_encoded",
    lambda first, *_, dtype, ndim, options: Type(INT, first.shape[:ndim]),
    _argsort_encoded,
)
partition = library("partition", like_first, np.partition, _permutation_vjp)
argpartition = library("argpartition", _positions_type, np.argpartition)
searchsorted = library(
    "searchsorted",
    lambda table, points, side: computed(INT, points.shape),
    np.searchsorted,
    routine="pj_search",
    constants=lambda node: (node.attributes["side"] == "right",),
)


def search(table: Value, points: Value, side: str) -> Value:
    """Emit `searchsorted`, whose operands have one dtype and at most one axis."""
    return move.reshaped(searchsorted(*searchable(table, points), side=side), points.shape)


def searchable(table: Value, points: Value) -> tuple[Value, Value]:
    dtype = np.promote_types(table.dtype, points.dtype)
    return cast(table, dtype), cast(flattened(points), dtype)


def flattened(points: Value) -> Value:
    """Return an array as a vector, and a scalar as it is."""
    return move.reshaped(points, (points.type.size,) if points.shape else ())


digitize = fallible(
    "digitize",
    lambda points, edges, right: (computed(INT, points.shape),),
    lambda points, edges, right: (np.digitize(points, edges, right),),
    routine="pj_digitize",
    constants=lambda node: (node.attributes["right"],),
)
