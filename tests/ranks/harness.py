"""For the scripts that `test_mpi.py` starts. A failed check ends the job, as any error does."""

import contextlib
import functools

import numpy as np
import oracle
from mpi4py import MPI

from pijit.ops.primitives.collectives import TRANSPORT

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE

assert_close = functools.partial(
    oracle.assert_close,
    tolerance=1e-11,
    scale=lambda top: 1,
    is_relative=True,
    same=(np.shape, np.result_type),
)


def data(*shape, rank=RANK, seed=0):
    """Any rank can make any other's."""
    return np.random.default_rng([seed, rank]).uniform(0.2, 1.0, shape)


@contextlib.contextmanager
def sent(on_each=lambda count: None):
    """Gives the name and the shape of every collective that reaches MPI."""
    log, usual = [], TRANSPORT.copy()

    def logging(name):
        def send(x, *numbers, **attributes):
            log.append((name, np.shape(x)))
            on_each(len(log))
            return usual[name](x, *numbers, **attributes)

        return send

    TRANSPORT.update({name: logging(name) for name in usual})
    try:
        yield log
    finally:
        TRANSPORT.update(usual)


def assert_is_gradient(gradient, f, x):
    """Of the sum of all ranks' `f`, by central differences along a line in each rank's `x`."""
    for mover in range(SIZE):
        direction = (data(*x.shape, seed=7) - 0.5) * (mover == RANK)
        change = WORLD.allreduce(oracle.slope_along(f, [x], 0, direction))
        if mover == RANK:
            np.testing.assert_allclose(np.sum(gradient * direction), change, rtol=1e-6, atol=1e-7)


@contextlib.contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
