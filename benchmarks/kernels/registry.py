"""The table of kernels, and what each says about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray
Random = np.random.Generator
Function = Callable[..., Any]
Maker = Callable[[Random, int], tuple[Any, ...]]


@dataclass(frozen=True)
class Kernel:
    function: Function
    maker: Maker
    size: int  # the length of the main axis at scale 1
    argnums: tuple[int, ...]  # the differentiable arguments

    @property
    def name(self) -> str:
        return self.function.__name__

    def make_inputs(self, scale: float = 1.0) -> tuple[Any, ...]:
        """Fresh arguments, the same each time, with the main axis `scale` times its usual size."""
        return self.maker(np.random.default_rng(0), max(5, round(self.size * scale)))


KERNELS: dict[str, Kernel] = {}


def kernel(maker: Maker, size: int, argnums: tuple[int, ...] = ()) -> Callable[..., Function]:
    """Register a function. `maker(rng, n)` gives its arguments for a main axis of length `n`."""

    def register(function: Function) -> Function:
        KERNELS[function.__name__] = Kernel(function, maker, size, argnums)
        return function

    return register
