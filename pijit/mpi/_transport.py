"""These functions send all the messages of collectives, on plain arrays."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from pijit.executor.queues import RUN
from pijit.ir.types import Array
from pijit.mpi._blocks import Mesh, TensorMap, block_of, coordinates, shape_of
from pijit.mpi._channels import Channel, channel
from pijit.ops.primitives.collectives import TRANSPORT

LARGEST_PIECE = 2**30  # bytes; before MPI 4, counts and offsets are C ints


def pieces_of(x: Array) -> list[Array]:
    """Cut a contiguous array into views that each fit in one MPI message."""
    if x.nbytes < LARGEST_PIECE:
        return [x]
    flat, length = x.reshape(-1), LARGEST_PIECE // x.itemsize
    return [flat[start : start + length] for start in range(0, x.size + 1, length)]


def require_fit_thread() -> None:
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED and not MPI.Is_thread_main():
        raise RuntimeError(
            "MPI was started for its main thread alone, but a collective is called from another; "
            'set mpi4py.rc.thread_level = "multiple"'
        )


def _carries(send: Callable[..., Array]) -> Callable[..., Array]:
    """Register a function such as `_bcast` as the one that sends the collective of that name."""

    def transport(x: ArrayLike, comm: int, *numbers: int, ranks: int, **layout: object) -> object:
        require_fit_thread()
        RUN.drain()  # a hook of an earlier backward pass may have messages to send first
        RUN.raise_pending_error()  # if it failed, the other ranks still wait for those
        result = send(channel(int(comm)), np.asarray(x, order="C"), *map(int, numbers), **layout)
        return result if result.ndim else result[()]

    TRANSPORT[send.__name__.lstrip("_")] = transport
    return send


@_carries
def _allreduce(ranks: Channel, x: Array) -> Array:
    total = np.empty_like(x)
    for own, summed in zip(pieces_of(x), pieces_of(total), strict=True):
        ranks.whole().Allreduce(own, summed)
    return total


def _spread(comm: MPI.Intracomm, x: Array, root: int) -> None:
    for piece in pieces_of(x):
        comm.Bcast(piece, root)


def _sum_onto(comm: MPI.Intracomm, x: Array, total: Array, root: int) -> None:
    """Add up all ranks' `x` in the root's `total`."""
    own = pieces_of(x)
    sums = pieces_of(total) if comm.rank == root else [None] * len(own)
    for piece, summed in zip(own, sums, strict=True):
        comm.Reduce(piece, summed, root=root)


@_carries
def _bcast(ranks: Channel, x: Array, root: int) -> Array:
    comm = ranks.whole()
    _spread(comm, result := x.copy() if comm.rank == root else np.empty_like(x), root)
    return result


@_carries
def _reduce(ranks: Channel, x: Array, root: int) -> Array:
    _sum_onto(ranks.whole(), x, total := np.zeros_like(x), root)
    return total


@_carries
def _sendrecv(ranks: Channel, x: Array, dest: int, source: int) -> Array:
    """Send `x` to `dest` and return what `source` sends, raising if its size or dtype differs."""
    comm, result, status = ranks.whole(), np.zeros(x.shape, x.dtype), MPI.Status()
    tag = ord(x.dtype.kind) * 100 + x.itemsize
    for own, received in zip(pieces_of(x), pieces_of(result), strict=True):
        comm.Sendrecv(own, dest, tag, received, source, MPI.ANY_TAG, status)
        if source != MPI.PROC_NULL and (status.tag, status.count) != (tag, own.nbytes):
            raise ValueError(
                f"sendrecv() on rank {comm.rank} expects {x.nbytes} bytes, for {x.dtype} of shape "
                f"{x.shape}, but rank {source} sent "
                + ("fewer" if status.tag == tag else "another dtype")
            )
    return result


class _Partition(NamedTuple):
    """A partition lists the blocks into which one copy of an array is split among ranks."""

    blocks: list[tuple[slice, ...]]
    counts: list[int]
    is_flat: bool  # they lie one after the other in the array's memory

    def split(self, joined: Array) -> list[Array]:
        return np.split(joined.reshape(-1), np.cumsum(self.counts[:-1], dtype=int))


def _copy_held(mesh: Mesh, tensor_map: TensorMap, rank: int) -> int:
    """Return the number of the copy, of an array split over ranks, that `rank` has a part of."""
    number = 0
    for axis, place in enumerate(coordinates(mesh, rank)):
        number = number if axis in tensor_map else number * mesh[axis] + place
    return number


@functools.lru_cache(maxsize=256)
def _partition(shape: tuple[int, ...], mesh: Mesh, tensor_map: TensorMap) -> _Partition:
    ranks = (rank for rank in range(math.prod(mesh)) if not _copy_held(mesh, tensor_map, rank))
    blocks = [block_of(shape, mesh, tensor_map, rank) for rank in ranks]
    counts = [math.prod(shape_of(block)) for block in blocks]
    return _Partition(blocks, counts, all(axis is None for axis in tensor_map[1:]))


def _holders(ranks: Channel, mesh: Mesh, tensor_map: TensorMap) -> MPI.Intracomm:
    """Return the communicator of the ranks that share a copy of the array with this one."""
    copied = tuple(axis for axis, parts in enumerate(mesh) if parts > 1 and axis not in tensor_map)
    if not copied:
        return ranks.whole()
    return ranks.part((mesh, copied), _copy_held(mesh, tensor_map, ranks.whole().rank))


@_carries
def _allgather(ranks: Channel, x: Array, *shape: int, mesh: Mesh, tensor_map: TensorMap) -> Array:
    partition, holders = _partition(shape, mesh, tensor_map), _holders(ranks, mesh, tensor_map)
    received = np.empty(sum(partition.counts), x.dtype)
    if received.nbytes < LARGEST_PIECE:
        holders.Allgatherv(x, (received, partition.counts))
    else:
        parts = partition.split(received)
        parts[holders.rank][...] = x.reshape(-1)
        for holder, part in enumerate(parts):
            _spread(holders, part, holder)
    if partition.is_flat:
        return received.reshape(shape)
    whole = np.empty(shape, x.dtype)
    for block, part in zip(partition.blocks, partition.split(received), strict=True):
        whole[block] = part.reshape(shape_of(block))
    return whole


@_carries
def _reduce_scatter(ranks: Channel, x: Array, mesh: Mesh, tensor_map: TensorMap) -> Array:
    partition, holders = _partition(x.shape, mesh, tensor_map), _holders(ranks, mesh, tensor_map)
    blocks = partition.blocks
    joined = x if partition.is_flat else np.concatenate([x[block].ravel() for block in blocks])
    total = np.empty(shape_of(blocks[holders.rank]), x.dtype)
    if joined.nbytes < LARGEST_PIECE:
        holders.Reduce_scatter(joined, total, partition.counts)
    else:
        for holder, part in enumerate(partition.split(joined)):
            _sum_onto(holders, part, total, holder)
    return total
