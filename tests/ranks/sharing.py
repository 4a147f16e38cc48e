"""What the ranks of one host share: the compile cache and the cores."""

import numpy as np
from harness import NEXT, PREVIOUS, RANK, SIZE, WORLD, assert_close, data
from processes import python
from threadpoolctl import threadpool_info

import pijit
from pijit import mpi
from pijit._support import settings
from pijit._support.platforms import PLATFORM


def compiles_in_all(f, *args):
    jitted = pijit.jit(f, wait=True, fullgraph=True)
    WORLD.Barrier()
    assert_close(jitted(*args), f(*args))
    assert pijit.stats(jitted).native_calls == 1
    return WORLD.allreduce(pijit.stats(jitted).compiles)


def check_equal_graphs_compile_once():
    assert compiles_in_all(lambda x: np.cos(mpi.sendrecv(x, NEXT, PREVIOUS)), data(5)) == 1


def check_unequal_graphs_are_kept_apart():
    rows = mpi.Layout((SIZE,), (0,))
    assert compiles_in_all(lambda x: rows.shard(x) * 2, data(2 * SIZE, rank=0)) == SIZE
    for comm, count in ((WORLD, 1), (WORLD.Split(RANK), 1), (WORLD, 0)):
        assert compiles_in_all(lambda x, comm: mpi.allreduce(x, comm=comm), data(5), comm) == count


def check_threads_keep_to_a_share_of_the_cores():
    share = max(PLATFORM.cores() // SIZE, 1)
    assert settings.thread_count() == share


def check_blas_keeps_the_threads_of_a_process_without_pijit():
    script = "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0]['num_threads'])"
    usual = int(python("-c", script).stdout)
    assert [pool["num_threads"] for pool in threadpool_info()] == [usual]
