"""What MPI's standard demands: counts that fit an int, and a library's own communicators."""

import contextlib
from unittest import mock

import averaging
import numpy as np
import values
from harness import NEXT, PREVIOUS, RANK, SIZE, WORLD, assert_close, data, raises
from mpi4py import MPI

import pijit
from pijit import mpi
from pijit.mpi import _channels, _transport

PIECE = 32  # bytes
CALLS = "Allreduce Iallreduce Bcast Reduce Sendrecv Allgatherv Reduce_scatter".split()


class Narrow(MPI.Intracomm):
    """As a library whose counts end at `PIECE` bytes. Its duplicates are of its class."""


def narrowed(name):
    def call(self, *arguments, **options):
        buffers = (each[0] if type(each) is tuple else each for each in arguments)
        assert all(getattr(each, "nbytes", 0) <= PIECE for each in buffers), name
        return getattr(MPI.Intracomm, name)(self, *arguments, **options)

    return call


for name in CALLS:
    setattr(Narrow, name, narrowed(name))


@contextlib.contextmanager
def in_small_pieces():
    whole, part = _channels.Channel.whole, _channels.Channel.part
    with (
        mock.patch.object(_transport, "LARGEST_PIECE", PIECE),
        mock.patch.object(_channels.Channel, "whole", lambda self: Narrow(whole(self))),
        mock.patch.object(_channels.Channel, "part", lambda *given: Narrow(part(*given))),
    ):
        yield


def check_every_collective_goes_in_pieces():
    with in_small_pieces():
        values.check_values_are_numpys()
        values.check_gradients_of_each()
        for tensor_map in [(None, 0), (None, None)]:
            layout, whole = mpi.Layout((SIZE,), tensor_map), data(4, 7, rank=0)
            assert_close(layout.gather(layout.shard(whole), whole.shape), whole)
        w = pijit.Tensor(np.ones(11), True)
        with mpi.data_parallel([w, pijit.Tensor(1.0, True)], comm=Narrow(WORLD), bucket_bytes=8):
            np.sum(w * data(11)).backward()
            assert_close(w.grad, averaging.mean_of(lambda rank: data(11, rank=rank)))


def check_a_short_message_is_an_error():
    if RANK == 0:
        with raises(ValueError, "expects 24 bytes"):
            mpi.sendrecv(np.ones(3), None, 1)
    else:
        mpi.sendrecv(np.ones(2), 0 if RANK == 1 else None, None)


def check_a_message_that_ends_with_a_full_piece_is_not_taken_for_a_longer_one():
    with in_small_pieces():
        if RANK == 0:
            with raises(ValueError, "rank 1 sent fewer"):
                mpi.sendrecv(np.ones(9), None, 1)
        else:
            mpi.sendrecv(np.ones(8), 0 if RANK == 1 else None, None)


def check_bytes_are_not_taken_for_another_dtype():
    with raises(ValueError, "sent another dtype"):
        mpi.sendrecv(np.ones(2, ["i8", "u8", "f8"][RANK]), NEXT, PREVIOUS)


def check_no_message_meets_the_users():
    comm, received = WORLD.Dup(), np.zeros(3)
    for tag in (0, 32767):
        # Theirs is sent first and received last, and then the other way round.
        request = comm.Isend(own := -data(3), NEXT, tag)
        assert_close(mpi.sendrecv(data(3), NEXT, PREVIOUS, comm=comm), data(3, rank=PREVIOUS))
        comm.Recv(received, PREVIOUS, tag)
        request.Wait()
        request = comm.Irecv(received, MPI.ANY_SOURCE, MPI.ANY_TAG)
        assert_close(mpi.sendrecv(data(3), NEXT, PREVIOUS, comm=comm), data(3, rank=PREVIOUS))
        comm.Send(own, NEXT, tag)
        request.Wait()
        assert_close(received, -data(3, rank=PREVIOUS))
    comm.Free()


def check_a_freed_communicator_is_not_mistaken_for_its_successor():
    w, comm = pijit.Tensor(1.0, True), WORLD.Dup()
    total, before = mpi.allreduce(w, comm=comm), len(_channels._open)
    comm.Free()
    assert len(_channels._open) == before - 1
    successor = WORLD.Split(RANK)
    with raises(ValueError, "was freed"):
        total.backward()
    successor.Free()
