"""The examples' gradients are those of one process, which `test_mpi.py` has saved."""

import itertools
import os
from pathlib import Path

import numpy as np
from harness import RANK, SIZE, WORLD, assert_close, sent

import pijit
from pijit import mpi

# Each rank has a graph of its own, and compiling them all would take too long.
BACKEND = "c" if (SIZE, RANK) == (3, 1) else "numpy"


def assert_equal_to_rounding(found, expected):
    scale = np.abs(expected).max()
    assert_close(found / scale, expected / scale, tolerance=1e-12)


def check_the_training_examples_buckets():
    import mpi_training as training

    layers = training.make_layers(np.random.default_rng(0), training.WIDTHS)
    with mpi.data_parallel(layers, bucket_bytes=training.BUCKET_BYTES) as averaging:
        buckets = averaging._start()._buckets
    assert set(buckets[-1].slots) == {each._slot for each in layers[0]}  # the others leave sooner
    sizes = ", ".join(f"{bucket.buffer.nbytes:,}" for bucket in buckets)
    assert f"| {sizes} and 8 |" in (Path(__file__).parents[2] / "docs/mpi.md").read_text()


def check_the_heat_example():
    import mpi_heat as heat

    saved = np.load(os.environ["ONE_PROCESS"])
    field, observed = saved["field"], saved["observed"]
    n = len(field)
    rows = np.array_split(np.arange(n), SIZE)[RANK]
    own = observed[:, :, np.isin(np.arange(n)[heat.sensors(n)], rows)]
    objective = pijit.jit(heat.objective.__wrapped__, backend=BACKEND, wait=True, fullgraph=True)
    with sent() as log:
        value, gradient = objective(field.ravel(), own, n, float(saved["duration"]))
    assert_equal_to_rounding(value, saved["misfit"])
    assert_equal_to_rounding(gradient, saved["gradient"])
    assert pijit.stats(objective).native_calls == (BACKEND == "c")
    assert log.count(("sendrecv", (4, n))) == 4 * saved["steps"]  # as the manual says
    assert len(log) == 4 * saved["steps"] + 4 + 2


def check_the_training_example():
    import mpi_training as training

    def one_process(weights):
        (w1, b1), (w2, b2) = weights
        p = np.exp(np.tanh(images[batch] @ w1 + b1) @ w2 + b2)
        return -np.mean(np.log(p[np.arange(len(batch)), labels[batch]] / p.sum(axis=1)))

    rng = np.random.default_rng(0)
    images, labels, batch = rng.normal(size=(20, 6)), rng.integers(3, size=20), np.arange(3, 14)
    layers = training.make_layers(rng, [6, 5, 3])
    weights = [(w.numpy(), b.numpy()) for w, b in layers]
    expected = pijit.grad(one_process, backend="numpy")(weights)
    for name in ("hidden", "cross_entropy"):
        plain = getattr(training, name).__wrapped__
        setattr(training, name, pijit.jit(plain, backend=BACKEND, wait=True, fullgraph=True))
    with mpi.data_parallel(layers, bucket_bytes=200):
        training.own_loss(layers, images, labels, batch).backward()
        for weight, each in zip(
            *map(itertools.chain.from_iterable, (layers, expected)), strict=True
        ):
            assert_equal_to_rounding(weight.grad, each)
        loss = training.train_step(layers, images, labels, batch, 0.1)
    assert_close(loss, one_process(weights))
    assert len(set(WORLD.allgather(layers[0][0].numpy().tobytes()))) == 1
    assert pijit.stats(training.hidden).native_calls == 2 * (BACKEND == "c")
