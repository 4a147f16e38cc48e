"""What a training loop gains from `prefetch` and from background backward passes.

PIJIT_NUM_THREADS=1 python benchmarks/runtime/overlap.py

The other work is made to take as long as the part that it can overlap with, so the best possible
ratio is 0.5. It either waits, as for a disk, or computes in NumPy on the second core.
"""

import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import pijit

STEPS, ROUNDS = 30, 5
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(256, 256)).astype("f"), RNG.normal(size=(256, 10)).astype("f")
WEIGHTS = [RNG.normal(size=shape).astype("f") / 20 for shape in [(256, 512), (512, 512), (512, 10)]]


def loss(weights: list[Any], x: np.ndarray, y: np.ndarray) -> Any:
    for w in weights[:-1]:
        x = np.tanh(x @ w)
    return np.mean((x @ weights[-1] - y) ** 2)


def seconds(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=21))


def chores(duration: float) -> dict[str, Callable[[], object]]:
    sample = RNG.normal(size=1_000_000)
    share = duration / seconds(lambda: np.sin(sample))
    data = np.resize(sample, round(len(sample) * share))
    return {"waiting": lambda: time.sleep(duration), "computing": lambda: np.sin(data)}


def compare(name: str, serial: Callable[[], object], overlapped: Callable[[], object]) -> None:
    """They take turns, so that a busy spell slows both alike."""
    times = [[timeit.timeit(run, number=1) for run in (serial, overlapped)] for _ in range(ROUNDS)]
    before, after = (1e3 * statistics.median(each) / STEPS for each in zip(*times, strict=True))
    print(f"{name}: {before:.1f} ms a step in turn, {after:.1f} overlapped: {after / before:.2f}x")


def with_prefetch() -> None:
    gradient, weights = pijit.grad(loss, wait=True), [w.copy() for w in WEIGHTS]

    def train(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        for x, y in batches:
            for w, slope in zip(weights, gradient(weights, x, y), strict=True):
                w -= 0.01 * slope

    def load(chore: Callable[[], object]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for _ in range(STEPS):
            chore()
            yield X, Y

    train([(X, Y)])
    for name, chore in chores(seconds(lambda: train([(X, Y)]))).items():
        compare(
            f"prefetch, {name}",
            lambda chore=chore: train(load(chore)),
            lambda chore=chore: train(pijit.prefetch(load(chore))),
        )


def with_background_backward() -> None:
    forward = pijit.jit(loss, wait=True)
    weights = [pijit.Tensor(w, requires_grad=True) for w in WEIGHTS]

    def train(chore: Callable[[], object], waits: bool) -> None:
        for _ in range(STEPS):
            forward(weights, X, Y).backward()
            if waits:
                pijit.wait()
            chore()
            with pijit.no_grad():
                for w in weights:
                    w -= 0.01 * w.grad
                    w.grad = None

    train(lambda: None, waits=True)
    kept = forward(weights, X, Y)
    backward = seconds(lambda: (kept.backward(retain_graph=True), pijit.wait()))
    ahead = seconds(lambda: forward(weights, X, Y))
    best = (ahead + backward) / (ahead + 2 * backward)
    print(f"forward {1e3 * ahead:.1f} ms, backward {1e3 * backward:.1f} ms; at best {best:.2f}x")
    for w in weights:
        w.grad = None
    for name, chore in chores(backward).items():
        compare(
            f"background backward, {name}",
            lambda chore=chore: train(chore, waits=True),
            lambda chore=chore: train(chore, waits=False),
        )


if __name__ == "__main__":
    with_prefetch()
    with_background_backward()
