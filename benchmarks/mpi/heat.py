"""The gradient of `examples/mpi_heat.py` on a large plate, with one thread a rank.

    python benchmarks/mpi/heat.py [--ranks 1 2] [--cells 512] [--steps 100]

It starts `mpiexec` itself, for each number of ranks in turn and for several rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

TIME_LIMIT = 300  # seconds, for one job


def as_a_rank(cells: int, steps: int, calls: int) -> None:
    """Prints the median time of a call, and the gradient's norm."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    import mpi_heat as heat

    import pijit

    duration = (steps - 0.5) / (4 * np.exp(heat.LIMIT) * cells**2)
    field = np.random.default_rng(0).normal(0, 0.3, cells**2)
    observed = heat.simulate(np.zeros((cells, cells)), duration)
    objective = pijit.jit(heat.objective.__wrapped__, wait=True, fullgraph=True)
    times = []
    for _ in range(2 + calls):
        heat.MPI.COMM_WORLD.Barrier()
        start = time.perf_counter()
        _, gradient = objective(field, observed, cells, duration)
        times.append(time.perf_counter() - start)
    assert pijit.stats(objective).native_calls == len(times)
    if heat.RANK == 0:
        print(statistics.median(times[2:]), np.linalg.norm(gradient))


def job(ranks: int) -> list[float]:
    done = subprocess.run(
        ["mpiexec", "-n", str(ranks), sys.executable, __file__, "--as-a-rank", *sys.argv[1:]],
        env=os.environ | {"PIJIT_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        timeout=TIME_LIMIT,
        check=True,
    )
    return list(map(float, done.stdout.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--cells", type=int, default=512, help="along each edge")
    parser.add_argument("--steps", type=int, default=40, help="a multiple of 10")
    parser.add_argument("--calls", type=int, default=5, help="in one job")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-a-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_a_rank:
        as_a_rank(options.cells, options.steps, options.calls)
        return
    results = np.array([list(map(job, options.ranks)) for _ in range(options.rounds)])
    times, norms = results[..., 0], results[..., 1]
    np.testing.assert_allclose(norms, norms[0, 0], rtol=1e-9)
    print("ranks  median ms  speed-up  in each round")
    for ranks, own in zip(options.ranks, times.T, strict=True):
        median, rounds = np.median(own), " ".join(f"{each:.2f}" for each in times[:, 0] / own)
        print(f"{ranks:5} {1000 * median:10.1f} {np.median(times[:, 0]) / median:9.2f}  {rounds}")


if __name__ == "__main__":
    main()
