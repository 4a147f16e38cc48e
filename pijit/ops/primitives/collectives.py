"""Primitives that exchange arrays with other ranks. Each is linear, and has another as transpose.

The ranks stay matched because a backward pass transposes every collective of floats, even where
this rank has no use for the result: another one may have.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NoReturn

from pijit.ir.analysis import messages
from pijit.ir.graph import Effect, Node, Primitive, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import Array, Type, computed
from pijit.ops.primitives import journal
from pijit.ops.primitives.elementwise import marker
from pijit.ops.primitives.library import LIBRARY_COST
from pijit.ops.primitives.runtime import size_value

# The function that sends each primitive, by name. `pijit.mpi` fills it, as only it needs mpi4py.
TRANSPORT: dict[str, Callable[..., object]] = {}


_primitive = functools.partial(
    Primitive, cost=LIBRARY_COST, effect=Effect.HOST, is_call=True, communicates=True
)


def _result_type(x: Type, *_: Type, shape: Shape | None = None, **__: object) -> Type:
    return computed(x.dtype, x.shape if shape is None else shape)


def _collective(name: str, transpose: Callable[..., Value]) -> Primitive:
    """Make an MPI primitive whose gradient is `transpose(cotangent, *operands, **attributes)`."""

    def communicate(*operands: Array, shape: object = None, **attributes: object) -> object:
        return journal.received(lambda: TRANSPORT[name](*operands, **attributes))

    def vjp(node: Node, _: int, cotangent: Value) -> Value:
        return transpose(cotangent, *node.inputs, **node.attributes)

    return _primitive(name, _result_type, communicate, vjp)


def _gathered(dy: Value, x: Value, comm: Value, **attributes: object) -> Value:
    return allgather(dy, comm, *map(size_value, x.shape), **attributes | {"shape": x.shape})


def _scattered(dy: Value, x: Value, comm: Value, *_: Value, **attributes: object) -> Value:
    return reduce_scatter(dy, comm, **attributes | {"shape": x.shape})


# After the data come a communicator's number and the peers. They are operands, so that ranks which
# differ only in those can share their code. The attribute `ranks` is the communicator's size.
allreduce: Primitive = _collective("allreduce", lambda dy, x, comm, **kw: allreduce(dy, comm, **kw))
bcast: Primitive = _collective("bcast", lambda dy, x, *to, **kw: reduce(dy, *to, **kw))
reduce: Primitive = _collective("reduce", lambda dy, x, *to, **kw: bcast(dy, *to, **kw))
sendrecv: Primitive = _collective(
    "sendrecv", lambda dy, x, comm, dest, source, **kw: sendrecv(dy, comm, source, dest, **kw)
)
# These go between a whole array and its blocks under `mesh` and `tensor_map`. `shape` is that of
# the result, which `allgather` also takes as operands.
allgather = _collective("allgather", _scattered)
reduce_scatter = _collective("reduce_scatter", _gathered)


def _out_of_step() -> NoReturn:
    raise AssertionError("a backward pass repeats a collective that its forward pass did not make")


# `replay` gives a collective's noted result again, when a backward graph recomputes forward.
replay = _primitive("replay", computed, lambda **_: journal.received(_out_of_step))


def is_transposed(node: Node) -> bool:
    primitive = node.primitive
    return primitive.communicates and primitive is not replay and node.output.type.is_inexact


def transposed_results(nodes: Iterable[Node]) -> list[Value]:
    """Return the results of the MPI collectives among these nodes that carry floats.

    Each may depend on another rank's inputs, so it has a gradient whatever this rank gave.
    """
    return [node.output for node in messages(nodes) if is_transposed(node)]


# A rank's block of an array. It sends nothing, and only shows the layout in dumps.
shard = marker("shard", lambda node, _, cotangent: cotangent)
