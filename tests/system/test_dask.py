"""Jitted functions as tasks on Dask's local cluster."""

import numpy as np
from dask.base import tokenize
from dask.utils import funcname
from processes import python

import pijit

# Dask sends a script's functions by value, so each task has a jitted function of its own.
SCRIPT = """
import dask, numpy as np, pijit
from dask.distributed import Client, LocalCluster

@pijit.jit(wait=True)
def energy(x):
    return np.sum(np.sin(x) ** 2)

slope = pijit.grad(energy, wait=True)

def counted(f, x):
    return f(x), pijit.stats(f)

if __name__ == "__main__":
    xs = [np.full(3, float(n)) for n in range(4)]
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    local |= {"worker_dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **local)
    with cluster, Client(cluster) as client:
        tasks = [
            client.submit(counted, slope, x, workers=[worker])
            for x, worker in zip(xs, client.nthreads())
        ]
        (_, first), (_, second) = client.gather(tasks)
        assert (first.native_calls, second.native_calls) == (1, 1)
        assert (first.compiles + second.compiles, first.cache_hits + second.cache_hits) == (1, 1)
        assert np.allclose(client.gather(client.map(slope, xs)), np.sin(2 * np.array(xs)))
        values = dask.compute(*map(dask.delayed(energy), xs))
        assert np.allclose(values, np.sum(np.sin(xs) ** 2, axis=1))
"""


def test_workers_run_natively_and_share_the_cache(tmp_path, cached_runtime):
    (script := tmp_path / "tasks.py").write_text(SCRIPT)
    python(script, timeout=200)


def test_dask_names_and_hashes_a_jitted_function():
    def cube(x):
        return np.sum(x**3)

    jitted = pijit.jit(cube, backend="numpy")
    others = pijit.grad(cube, backend="numpy"), pijit.jit(np.sum, backend="numpy")
    before = tokenize(jitted, ensure_deterministic=True)
    assert jitted.func(np.ones(2)) == 2 and pijit.stats(jitted).calls == 1
    assert tokenize(jitted) == before and before not in map(tokenize, others)
    assert (funcname(jitted), funcname(others[0])) == ("cube", "grad(cube)")
