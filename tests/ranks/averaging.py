"""`data_parallel`."""

import threading

import numpy as np
from harness import RANK, SIZE, WORLD, assert_close, data, raises

import pijit
from pijit import mpi
from pijit.mpi._averaging import _Average


def mean_of(f):
    return sum(map(f, range(SIZE))) / SIZE


def check_unused_frozen_and_mixed_weights():
    weights = {
        "all": pijit.Tensor(np.ones(3), True),
        "last": pijit.Tensor(np.ones((2, 2), np.float32), True),
        "none": pijit.Tensor(1.0, True),
        "frozen on one": pijit.Tensor(1.0, RANK != 1),
    }
    weights["all"].register_hook(lambda gradient: gradient**2)
    with mpi.data_parallel([weights, weights["all"]], bucket_bytes=16):
        for _ in range(2):
            loss = np.sum(weights["all"] * data(3)) + 3 * weights["frozen on one"]
            (loss + weights["last"].sum() if RANK == SIZE - 1 else loss).backward()
        assert_close(weights["all"].grad, 2 * mean_of(lambda rank: data(3, rank=rank) ** 2))
        assert_close(weights["last"].grad, np.full((2, 2), 2 / SIZE, np.float32), tolerance=1e-6)
        assert weights["none"].grad is None
        if RANK != 1:
            assert_close(weights["frozen on one"].grad, 6 * mean_of(lambda rank: rank != 1))
    weights["all"].grad = None
    np.sum(weights["all"] * data(3)).backward()
    assert_close(weights["all"].grad, data(3) ** 2)


def check_a_rank_that_uses_no_weight():
    w, other = pijit.Tensor(2.0, True), pijit.Tensor(1.0, True)
    with mpi.data_parallel(w):
        (other * 2 if RANK else w).backward()
        assert_close(w.grad, 1 / SIZE)


def check_buckets_leave_while_backward_goes_on():
    layers = [pijit.Tensor(np.ones(4), True) for _ in range(3)]
    started, release, seen = [], threading.Event(), []

    def look(gradient):
        seen.append((len(started[-1]._requests), threading.current_thread().name))
        assert release.wait(60)

    x = first = layers[0] * data(4)
    for layer in layers[1:]:
        x = x * layer
    first.register_hook(look)
    usual = _Average.__init__
    _Average.__init__ = lambda self, *args: started.append(self) or usual(self, *args)
    with mpi.data_parallel(layers, bucket_bytes=32):
        x.sum().backward()
        _Average.__init__ = usual
        assert WORLD.allreduce(1) == SIZE  # the pass is still held
        release.set()
        assert_close(layers[0].grad, mean_of(lambda rank: data(4, rank=rank)))
    assert seen == [(2, "pijit run queue")]


def check_averaging_beside_collectives():
    w = pijit.Tensor(np.ones(3), True)
    with mpi.data_parallel([w]):
        np.sum(mpi.allreduce(w * data(3))).backward()
        assert_close(w.grad, SIZE * mean_of(lambda rank: data(3, rank=rank)))


def check_what_data_parallel_refuses():
    w = pijit.Tensor(np.ones(3), True)
    with raises(TypeError, "not ndarray"):
        mpi.data_parallel([np.ones(3)])
    with raises(ValueError, "leaves"):
        mpi.data_parallel([w * 2])
    with raises(ValueError, "bucket_bytes"):
        mpi.data_parallel([w], bucket_bytes=0)
    with mpi.data_parallel(iter([w])), raises(ValueError, "already"):
        mpi.data_parallel([w])
    if SIZE > 1:
        with raises(ValueError, "float64[1] as Tensor 0 on rank 0, but float64[2]"):
            mpi.data_parallel([pijit.Tensor(np.ones(RANK + 1), True)])
        with raises(ValueError, "1 Tensors on rank 0, but 0 Tensors on rank 1"):
            mpi.data_parallel([w][RANK:])
