"""`exchange` runs a collective on plain data, records it on Tensors, or adds it to a trace."""

import functools
from typing import Any

import numpy as np
from mpi4py import MPI

from pijit._support.devices import copy_beside, is_on_device, to_host
from pijit._support.errors import WouldRaise
from pijit.autograd import recorder, turns
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor
from pijit.ir.builder import Builder
from pijit.ir.graph import PRIMITIVES, Graph, Primitive, Value
from pijit.ir.sizes import Shape, Size
from pijit.ir.types import BOOL, INT, Kind, Type, type_of
from pijit.mpi import _transport as _transport  # it registers itself
from pijit.mpi._blocks import Split
from pijit.mpi._channels import number_of
from pijit.ops.primitives import collectives
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.attributes import load_attribute
from pijit.tracer.models.registry import handles
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Either, Outside, Source, Thing

Ints = tuple[int, ...]
_SUMS = ("allreduce", "reduce_scatter")


def _problem_with(name: str, type_: Type | None, what: str) -> str | None:
    if type_ is None:
        return f"{name}() takes a number, or an array or a Tensor of numbers, not {what}"
    if name in _SUMS and type_.dtype == BOOL:
        return f"{name}() adds numbers, not booleans; convert them to integers first"
    return None


def exchange(
    name: str, x: object, comm: MPI.Comm, peers: Ints, shape: Ints = (), layout: Split | None = None
) -> Any:
    """Run the collective `name` on `x`, recording it if a gradient may be needed."""
    x = recorder.lifted(x)
    data = data_of(x)
    what = f"an array of {data.dtype}" if type(data) is np.ndarray else f"a {type(data).__name__}"
    if problem := _problem_with(name, type_ := type_of(data), what):
        raise TypeError(problem)
    assert type_
    primitive, attributes = PRIMITIVES[name], _attributes(comm, shape, layout)
    numbers = number_of(comm), *map(int, shape if primitive is collectives.allgather else peers)
    if type(x) is not Tensor and not (type_.is_inexact and turns.follows_all()):
        result = primitive.numpy(to_host(x), *numbers, **attributes)
        return copy_beside(x, result) if is_on_device(x) else result
    graph = _recorded(primitive, type_, len(numbers), is_on_device(data), **attributes)
    results = graph.run(x if type(x) is Tensor else Tensor._of(x), *numbers)
    assert results
    return results[1]


def _attributes(comm: MPI.Comm, shape: Shape, layout: Split | None) -> dict[str, object]:
    blocks = {"mesh": layout[0], "tensor_map": layout[1], "shape": shape} if layout else {}
    return {"ranks": comm.size, **blocks}


@functools.lru_cache(maxsize=1024)
def _recorded(
    primitive: Primitive, type_: Type, count: int, is_resident: bool, **attributes: object
) -> RecordedGraph:
    with Builder(Graph(primitive.name)).active() as builder:
        types = [type_, *[Type(INT, (), Kind.PYTHON)] * count]
        inputs = [builder.add_input(each, f"x{number}") for number, each in enumerate(types)]
        builder.graph.outputs = [primitive(*inputs, **attributes)]
    return RecordedGraph(builder.graph, [0], Tensor._of, None, is_resident)


@handles(exchange)
def _exchange_traced(
    tracer: Tracer,
    name: str,
    x: Thing,
    comm: Outside,
    peers: Args,
    lengths: Args = (),
    layout: Thing = None,
) -> Thing:
    if isinstance(x, Either):
        again, rest = functools.partial(_exchange_traced, tracer, name), (peers, lengths, layout)
        return regions.for_each_alternative(tracer, x, lambda y: {0: again(y, comm, *rest)})[0]
    type_ = x.held.type if isinstance(x, Array) else Type(INT) if type(x) is Size else type_of(x)
    if problem := _problem_with(name, type_, "this"):
        raise WouldRaise(problem)
    tracer.concrete(load_attribute(tracer, comm, "size"))
    primitive = PRIMITIVES[name]
    shape = tuple(as_size(tracer.memory.value_of(each), 0) for each in lengths)
    numbers = [_number_of(tracer, comm), *(_peer(tracer, each) for each in peers)]
    numbers += map(size_value, shape) if primitive is collectives.allgather else ()
    attributes = _attributes(comm.real, shape, tracer.concrete(layout))
    result = primitive(tracer.memory.value_of(x), *numbers, **attributes)
    tracer.exits.has_acted = True
    return Array(result)


def _number_of(tracer: Tracer, comm: Outside) -> Value:
    guards = tracer.reader.guards
    source = Source(f"{guards.namespace.name(_as_input)}({guards.load(comm.source)})", "comm")
    return tracer.memory.value_of(tracer.reader.read(_as_input(comm.real), source))


def _as_input(comm: MPI.Comm) -> np.int64:
    return np.int64(number_of(comm))


def _peer(tracer: Tracer, peer: Any) -> Value:
    """Return a peer's rank as a graph value, never a literal, so all ranks get the same graph."""
    if not isinstance(peer, Array | Size):
        number = np.int64(peer)
        peer = tracer.reader.read(number, tracer.reader.fixed(number, "peer"))
    return el.cast(tracer.memory.value_of(peer), INT)


def as_shard(block: object, layout: Split) -> Any:
    """Return a copy of this rank's block of an array, which a dump labels with its layout."""
    return recorder.lifted(block).copy()


@handles(as_shard)
def _as_shard_traced(tracer: Tracer, block: Thing, layout: Thing) -> Array:
    mesh, tensor_map = tracer.concrete(layout)
    value = tracer.memory.value_of(block)
    return Array(collectives.shard(value, mesh=mesh, tensor_map=tensor_map, kind=value.type.kind))


def is_integer(number: object) -> bool:
    return _is_integer_class(type(data_of(number)))


def _is_integer_class(kind: type) -> bool:
    return issubclass(kind, int | np.integer) and kind is not bool


@handles(is_integer)
def _is_integer_traced(tracer: Tracer, x: Thing) -> Thing:
    return regions.for_each_alternative(tracer, x, lambda y: {0: _is_integer_class(class_of(y))})[0]


handles(MPI.Comm.Get_rank)(lambda tracer, comm: load_attribute(tracer, comm, "rank"))
handles(MPI.Comm.Get_size)(lambda tracer, comm: load_attribute(tracer, comm, "size"))
