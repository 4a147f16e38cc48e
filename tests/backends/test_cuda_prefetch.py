"""The device queue. The emulator raises if a stream uses memory that another may still be using."""

import gpu
import numpy as np
import pytest

import pijit

COUNT = 12


def batches():
    """It fills the same buffers again and again."""
    x, extra = np.zeros((50, 4), np.float32), np.zeros(1000, ">i8")
    for number in range(COUNT):
        x[...], extra[...] = number, -number
        yield {"x": x[:, ::2], "extra": extra, "names": np.array(["a"]), "none": x[:0], "n": number}


def test_batches_arrive_on_the_consumers_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        sums = []
        for batch in pijit.prefetch(batches(), device="cuda"):
            assert batch["names"].tolist() == ["a"] and batch["none"].shape == (0, 4)
            sums.append((batch["x"].sum() + batch["extra"][5], batch["n"]))
        assert gpu.down(sums) == [(99 * number, number) for number in range(COUNT)]


def test_an_array_that_no_graph_reads_is_not_copied_and_yet_valid(cupy, machine):
    total = pijit.jit(lambda batch: batch["x"].sum() * len(batch["extra"]), backend="numpy")
    results = [(total(x), x["extra"]) for x in pijit.prefetch(batches(), depth=1, device="cuda")]
    assert machine.counts["bytes up"] < COUNT * 500 + 4 * 8000
    for number, (found, extra) in enumerate(gpu.down(results)):
        assert found == 10**5 * number and extra.tolist() == [-number] * 1000


def test_it_is_copied_again_once_a_graph_reads_it(cupy, machine):
    total = pijit.jit(lambda x: x.sum(), backend="numpy")
    for batch in pijit.prefetch(batches(), depth=1, device="cuda"):
        if batch["n"] == 6:
            machine.counts.clear()
        assert total(batch["x"] if batch["n"] < 6 else batch["extra"][:1]).item() in (
            100 * batch["n"],
            -batch["n"],
        )
    assert machine.counts["bytes up"] >= 3 * 8000


def test_a_sources_error_follows_its_batches(cupy):
    def failing():
        yield np.ones(3)
        raise KeyError("gone")

    queue = pijit.prefetch(failing(), device="cuda")
    assert next(queue).tolist() == [1, 1, 1]
    with pytest.raises(KeyError):
        next(queue)
