"""What the collectives and layouts give, and what they refuse."""

import functools
import math

import numpy as np
from harness import (
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_is_gradient,
    data,
    raises,
    sent,
)
from mpi4py import MPI

import pijit
from pijit import mpi

on_numpy = functools.partial(pijit.jit, backend="numpy", fullgraph=True)


def all_five(x):
    above = RANK + 1 if RANK + 1 < SIZE else None
    return (
        mpi.allreduce(x),
        mpi.allgather(x),
        mpi.allgather(x.T, -1),
        mpi.reduce_scatter(x),
        mpi.reduce_scatter(x[:, ::2], axis=1),
        mpi.bcast(x, SIZE - 1),
        mpi.sendrecv(x, NEXT, PREVIOUS),
        mpi.sendrecv(x, above, RANK - 1 if RANK else MPI.PROC_NULL),
        mpi.allreduce(x[0, 0]),
        mpi.allgather(x[0, 0]),
    )


def check_values_are_numpys():
    for dtype in (np.float64, np.float32, np.complex128, np.int32):
        xs = [(9 * data(5, 3, rank=rank)).astype(dtype) for rank in range(SIZE)]
        total = np.sum(xs, axis=0, dtype=dtype)
        expected = (
            total,
            np.concatenate(xs),
            np.concatenate(xs).T,
            np.array_split(total, SIZE)[RANK],
            np.array_split(total[:, ::2], SIZE, axis=1)[RANK],
            xs[-1],
            xs[PREVIOUS],
            xs[RANK - 1] if RANK else np.zeros_like(total),
            total[0, 0],
            np.array([x[0, 0] for x in xs]),
        )
        for f in (all_five, on_numpy(all_five)):
            for found, each in zip(f(xs[RANK]), expected, strict=True):
                assert type(found) is type(each)
                assert_close(found, each, tolerance=1e-6 if dtype is np.float32 else 1e-13)


def check_gradients_of_each():
    def weighed(x):
        return sum([np.sum(np.sin(each + RANK)) for each in all_five(x)])

    x = data(5, 3)
    assert_is_gradient(pijit.grad(weighed, backend="numpy", fullgraph=True)(x), weighed, x)
    t = pijit.Tensor(x, requires_grad=True)
    weighed(t).backward()
    assert_is_gradient(t.grad, weighed, x)


def check_python_numbers_and_varying_types():
    def counted(x):
        total = 0
        for each in x:
            total += each
        return mpi.allreduce(total), mpi.allreduce(len(x)), mpi.bcast(RANK == 0)

    expected = sum(data(9, rank=rank).sum() for rank in range(SIZE)), np.int64(9 * SIZE), np.True_
    for f in (counted, on_numpy(counted)):
        for found, each in zip(f(data(9)), expected, strict=True):
            assert_close(found, each)


def check_other_communicators():
    def scaled(x, comm):
        return np.sum(mpi.allreduce(x, comm=comm) ** 2) * (comm.Get_rank() + comm.Get_size())

    jitted, gradient = on_numpy(scaled), pijit.grad(scaled, backend="numpy", fullgraph=True)
    for colour in (RANK % 2, RANK // 2):  # the second may get the freed one's number
        comm = WORLD.Split(colour)
        total = comm.allreduce(data(3))
        assert_close(jitted(data(3), comm), np.sum(total**2) * (comm.rank + comm.size))
        assert_close(gradient(data(3), comm), 2 * total * comm.allreduce(comm.rank + comm.size))
        comm.Free()


def check_peers_and_sizes_that_change():
    def around(x):
        total = np.zeros_like(x)
        for step in range(SIZE + 9):
            total += step * mpi.sendrecv(x, (RANK + step) % SIZE, (RANK - step) % SIZE)
        return np.sum(mpi.reduce_scatter(mpi.allgather(total) ** 2))

    gradient = pijit.grad(around, backend="numpy", fullgraph=True)
    for length in (2, 3, 4, 5):
        assert_is_gradient(gradient(data(length)), around, data(length))
    assert pijit.stats(gradient).graphs == 2


def layouts():
    if SIZE % 2:
        return [((SIZE,), each) for each in ((0, None), (None, None))]
    return [((2, SIZE // 2), each) for each in ((1, 0), (None, 0))]


def check_layouts():
    for mesh, tensor_map in layouts():
        layout, whole = mpi.Layout(mesh, tensor_map), data(5, 3, rank=0)
        block, place = whole, np.unravel_index(RANK, mesh)
        for axis, split in enumerate(tensor_map):
            if split is not None:
                block = np.array_split(block, mesh[split], axis)[place[split]]
        assert_close(layout.shard(whole), block)
        assert not np.shares_memory(layout.shard(whole), whole)
        assert layout.slice_shape(whole.shape) == block.shape
        assert_close(layout.gather(block), whole)

        def there_and_back(x, layout=layout):
            local = np.sin(layout.shard(x))
            return np.sum(layout.gather(local) ** 2 * (RANK + 1) + layout.gather(local, x.shape))

        gradient = pijit.grad(there_and_back, backend="numpy", fullgraph=True)
        assert_is_gradient(found := gradient(data(5, 3)), there_and_back, data(5, 3))
        t = pijit.Tensor(data(5, 3), requires_grad=True)
        there_and_back(t).backward()
        assert_close(t.grad, found)
        lines = pijit.dump(gradient).splitlines()
        for name in ("shard(", "allgather(", "reduce_scatter("):
            assert any(name in x and f"mesh={mesh}, tensor_map={tensor_map}" in x for x in lines)


def check_a_layout_made_in_jitted_code():
    f = on_numpy(lambda x: mpi.Layout((SIZE,), (0,)).shard(x))
    for length in (7, 8, 9, 2):
        assert_close(f(np.arange(length)), np.array_split(np.arange(length), SIZE)[RANK])


def check_bad_input_sends_nothing():
    rows, x = mpi.Layout((SIZE,), (0, None)), np.ones((4, 3))
    cases = [
        (ValueError, f"does not fit {SIZE} ranks", lambda x: mpi.Layout((SIZE + 1,), (0,))),
        (ValueError, "does not fit", lambda x: mpi.Layout((-1, -SIZE), (0,))),
        (ValueError, "names axis 1", lambda x: mpi.Layout((SIZE,), (1,))),
        (ValueError, "None keeps an axis whole", lambda x: mpi.Layout((SIZE,), (0, -1))),
        (ValueError, "twice", lambda x: mpi.Layout((SIZE,), (0, 0))),
        (TypeError, "tuple of integers", lambda x: mpi.Layout(SIZE, (0,))),
        (TypeError, "tuple of mesh axes", lambda x: mpi.Layout((SIZE,), ("x",))),
        (ValueError, "is for 2 axes", lambda x: rows.shard(x[0])),
        (ValueError, "is for 2 axes", lambda x: rows.gather(x[0])),
        (ValueError, "not (4, 3)", lambda x: rows.gather(x, (40, 3))),
        (ValueError, "not the shape", lambda x: rows.slice_shape((-1, 3))),
        (ValueError, f"root is {SIZE}", lambda x: mpi.bcast(x, SIZE)),
        (ValueError, f"source is {SIZE}", lambda x: mpi.sendrecv(x, 0, SIZE)),
        (TypeError, "dest must be an integer", lambda x: mpi.sendrecv(x, 0.0, 0)),
        (np.exceptions.AxisError, "axis 2", lambda x: mpi.allgather(x, 2)),
        (np.exceptions.AxisError, "axis 0", lambda x: mpi.reduce_scatter(x.sum())),
        (TypeError, "not a list", lambda x: mpi.allreduce([x, x])),
        (TypeError, "array of float16", lambda x: mpi.allreduce(x.astype(np.float16))),
        (TypeError, "not booleans", lambda x: mpi.allreduce(x > 0)),
        (TypeError, "intracommunicator", lambda x: mpi.allreduce(x, comm=0)),
    ]
    with sent() as log:
        for kind, words, f in cases:
            for form in (f, pijit.jit(f, backend="numpy")):
                with raises(kind, words):
                    form(x)
    assert not log


def check_complex_gradients():
    def norm(z):
        return np.sum(np.abs(mpi.allreduce(z) * (1 + 2j)) ** 2)

    z = data(3) + 1j * data(3, seed=1)
    assert_close(pijit.grad(norm, backend="numpy")(z), 10 * SIZE * WORLD.allreduce(z))
    assert math.isclose(norm(z), 5 * np.sum(np.abs(WORLD.allreduce(z)) ** 2))
