"""How long tracing takes, for programs of one size and of ten times that size.

python benchmarks/tracing.py
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pijit

Case = tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]  # transform, function, args
DEPTH, REPEATS = 10, 3


def nested_loops(scale: int) -> Case:
    """Return nests of ten loops, in a row. Each level's sum starts as an int, and so widens."""
    opening = [f"{' ' * n}s{n} = 0\n{' ' * n}for i{n} in range(trips[0]):" for n in range(1, 11)]
    closing = [f"{' ' * (n + 1)}s{n} += x[i{n}] * s{n + 1}" for n in range(DEPTH, 0, -1)]
    nest = "\n".join([*opening, *closing, " s11 = s1"])
    source = "\n".join(["def nests(x, trips):\n s11 = 1.0", *[nest] * scale, " return s11"])
    exec(source, scope := dict[str, Any]())
    return pijit.jit, scope["nests"], (np.ones(3), np.array([1]))


def fft(x: np.ndarray) -> np.ndarray:
    if len(x) == 1:
        return x
    even, odd = fft(x[0::2]), fft(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x)) * odd
    return np.concatenate([even + turned, even - turned])


def recursive_fft(scale: int) -> Case:
    return pijit.jit, fft, (np.ones(4096 << (scale - 1).bit_length(), complex),)


def through_layers(blocks: list[dict[str, np.ndarray]], x: np.ndarray) -> float:
    for block in blocks:
        for weights in block.values():
            x = x + 0.01 * np.tanh(weights @ x)
    return float(np.sum(x * x))


def many_parameters(scale: int) -> Case:
    blocks = [{f"layer{k}": np.eye(4) for k in range(1000)} for _ in range(scale)]
    return pijit.grad, through_layers, (blocks, np.ones(4))


def trace_times(make: Callable[[int], Case], scale: int) -> Iterator[float]:
    for _ in range(REPEATS):
        transform, function, args = make(scale)
        jitted = transform(function, backend="numpy", fullgraph=True)
        with pijit.profile() as profile:
            jitted(*args)
        yield (profile.times["trace"] + profile.times["bprop"]) / 1e9


if __name__ == "__main__":
    os.environ["PIJIT_CACHE_SIZE"] = "0"  # so that every run traces
    for name, make in {
        "ten nested loops": nested_loops,
        "recursive FFT of 4,096 points (65,536 at 10x)": recursive_fft,
        "gradient in 1,000 arrays": many_parameters,
    }.items():
        small, large = (min(trace_times(make, scale)) for scale in (1, 10))
        print(f"{name}: {small:.2f} s, and {large:.2f} s at 10x ({large / small:.1f} times)")
