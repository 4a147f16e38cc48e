"""Data parallelism: backward passes that average some gradients over the ranks as they go."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import numpy as np
from mpi4py import MPI

from pijit._support import timeline
from pijit._support.devices import is_on_device
from pijit._support.trees import leaves
from pijit.autograd import engine
from pijit.autograd.nodes import Slot
from pijit.autograd.tensor import Tensor
from pijit.executor.queues import RUN, is_mpi_restricted
from pijit.ir.types import Array
from pijit.mpi import _job
from pijit.mpi._calls import is_integer
from pijit.mpi._collectives import Comm, group_of
from pijit.mpi._transport import pieces_of, require_fit_thread

_averaged: set[int] = set()  # the ids of Tensors, which their `Averaging` keeps alive


def data_parallel(
    tensors: Iterable[object], *, comm: Comm = None, bucket_bytes: int = 4_000_000
) -> "Averaging":
    """From now on each `backward()` averages these Tensors' gradients over the ranks.

    They may be nested in lists, tuples and dicts, and are best listed in the order of their use.
    Every rank must call this, and then `backward()` equally often. `.remove()` ends it.
    """
    is_tree = isinstance(tensors, Tensor | list | tuple | dict)
    weights = leaves(tensors if is_tree or not isinstance(tensors, Iterable) else list(tensors))
    for weight in weights:
        if type(weight) is not Tensor:
            raise TypeError(f"data_parallel() takes Tensors, not {type(weight).__name__}")
        if is_on_device(weight._data):
            raise TypeError("data_parallel() takes Tensors on the host, not on a GPU")
        if not weight.is_leaf or weight.dtype.char not in "fdFD":
            raise ValueError("data_parallel() takes leaves of float32, float64 or complex numbers")
        if id(weight) in _averaged:
            raise ValueError("a Tensor is averaged already, by an earlier data_parallel()")
    if not is_integer(bucket_bytes) or bucket_bytes < 1:
        raise ValueError(f"bucket_bytes must be a positive integer, not {bucket_bytes!r}")
    weights = list({id(weight): weight for weight in weights}.values())  # some may be tied
    group = group_of(comm)
    require_fit_thread()
    RUN.drain()
    _require_agreement(group, weights, bucket_bytes)
    return Averaging(_in_buckets(weights[::-1], bucket_bytes), group.Dup())


def _require_agreement(comm: MPI.Intracomm, weights: Sequence[Tensor], bucket_bytes: int) -> None:
    own = [f"{len(weights)} Tensors", f"bucket_bytes={bucket_bytes}"]
    own += [f"{each.dtype}{list(each.shape)} as Tensor {n}" for n, each in enumerate(weights)]
    first, *others = comm.allgather(own)
    for rank, other in enumerate(others, 1):
        for expected, found in zip(first, other, strict=True):
            if expected != found:
                raise ValueError(
                    f"data_parallel() is given {expected} on rank 0, but {found} on rank {rank}"
                )


def _in_buckets(weights: Sequence[Tensor], bucket_bytes: int) -> list[list[Tensor]]:
    """Group consecutive Tensors of one dtype into messages of about `bucket_bytes` each."""
    buckets: list[list[Tensor]] = []
    room = 0
    for weight in weights:
        size = weight._data.nbytes
        if size > room or not buckets or weight.dtype != buckets[-1][0].dtype:
            buckets.append([])
            room = bucket_bytes
        buckets[-1].append(weight)
        room -= size
    return buckets


class Averaging(AbstractContextManager["Averaging"]):
    """`data_parallel` returns this handle. Leaving its `with` block stops the averaging."""

    def __init__(self, buckets: list[list[Tensor]], comm: MPI.Intracomm) -> None:
        self._buckets, self._comm = buckets, comm  # on its own `comm`, no message is the caller's
        self._may_overlap = not is_mpi_restricted()
        _averaged.update(id(weight) for bucket in buckets for weight in bucket)
        engine.REDUCTIONS.append(self._start)

    def _start(self) -> "_Average":
        require_fit_thread()
        return _Average([_Bucket(each) for each in self._buckets], self._comm, self._may_overlap)

    def remove(self) -> None:
        """Stop averaging later backward passes. Every rank must call this."""
        if self._start in engine.REDUCTIONS:
            engine.REDUCTIONS.remove(self._start)
            _averaged.difference_update(id(each) for bucket in self._buckets for each in bucket)
            RUN.drain()
            self._comm.Free()

    def __exit__(self, *error: object) -> None:
        self.remove()


class _Bucket:
    """A bucket is one MPI message: some gradients end to end, then how many ranks had each."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        ends = np.cumsum([weight._data.size for weight in weights])
        self.buffer = np.zeros(ends[-1] + len(weights), weights[0].dtype)
        *pieces, users = np.split(self.buffer, ends)
        self.slots = {  # a frozen Tensor keeps its place, since another rank may need that
            weight._slot: (piece.reshape(weight.shape), count)
            for weight, piece, count in zip(weights, pieces, users[:, None], strict=True)
            if weight._slot
        }
        self.missing = len(self.slots)


class _Average:
    """An `_Average` averages one backward pass's gradients over the ranks, bucket by bucket."""

    def __init__(self, buckets: list[_Bucket], comm: MPI.Intracomm, may_overlap: bool) -> None:
        self._buckets, self._comm, self.may_overlap = buckets, comm, may_overlap
        self._homes = {slot: bucket for bucket in buckets for slot in bucket.slots}
        self._requests: list[MPI.Request] = []
        self._sent = 0  # buckets
        self.slots: Sequence[Slot] = list(self._homes)

    def put(self, slot: Slot, gradient: Array | None) -> None:
        piece, count = self._homes[slot].slots[slot]
        if gradient is not None:
            piece[...], count[...] = gradient, 1
        self._homes[slot].missing -= 1

    def progress(self) -> None:
        for bucket in self._buckets[self._sent :]:
            if bucket.missing:
                break
            pieces = pieces_of(bucket.buffer)
            self._requests += [self._comm.Iallreduce(MPI.IN_PLACE, piece) for piece in pieces]
            self._sent += 1
        MPI.Request.Testall(self._requests)  # most libraries move data only within their calls

    def results(self) -> dict[Slot, Array]:
        with timeline.span("backward", "averaging over ranks"):
            MPI.Request.Waitall(self._requests)
        places = (place for bucket in self._buckets for place in bucket.slots.items())
        with np.errstate(all="ignore"):
            return {slot: np.asarray(x / self._comm.size) for slot, (x, count) in places if count}

    def abandon(self, error: BaseException) -> None:
        _job.end_with(error)
