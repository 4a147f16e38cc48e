"""Time each kernel on pijit beside NumPy and Numba. Run it from the `benchmarks` folder."""

import argparse
import inspect
import statistics
import time

import pijit

from .registry import KERNELS, Function, Kernel


def seconds(function: Function, kernel: Kernel, scale: float) -> float:
    args = kernel.make_inputs(scale)  # fresh each time, because kernels write to them
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def by_numba(kernel: Kernel) -> list[Function]:
    """The same source under `njit`, if Numba compiles it."""
    import numba.extending

    scope = kernel.function.__globals__
    for helper in map(scope.get, kernel.function.__code__.co_names):
        if inspect.isfunction(helper):
            numba.extending.register_jitable(helper)
    function = numba.njit(kernel.function)
    try:
        function(*kernel.make_inputs(0.1))
    except (numba.core.errors.NumbaError, AssertionError, NotImplementedError):  # its refusals
        return []
    return [function]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="all kernels by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the main axis")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest one is reported")
    parser.add_argument("--numba", action="store_true", help="also compare with numba.njit")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in KERNELS]:
        parser.error(f"no kernel {', '.join(unknown)}; choose from {', '.join(KERNELS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    titles = ("first call s", "pijit ms", "x NumPy", "x Numba")
    print(f"{'kernel':22}", *(f"{title:>12}" for title in titles), "native")
    speedups: list[list[float]] = [[], []]
    for name in options.names or KERNELS:
        kernel = KERNELS[name]
        jitted = pijit.jit(kernel.function, wait=True)
        first = seconds(jitted, kernel, options.scale)
        functions = [jitted, kernel.function, *(by_numba(kernel) if options.numba else ())]
        rounds = [
            [seconds(function, kernel, options.scale) for function in functions]
            for _ in range(options.repeats)
        ]
        own, *peers = map(min, zip(*rounds, strict=True))
        for found, peer in zip(speedups, peers, strict=False):
            found.append(peer / own)
        ratios = "".join(f"{peer / own:13.2f}" for peer in peers)
        stats = pijit.stats(jitted)
        native = "yes" if stats.native_calls == stats.calls else "no"
        print(f"{name:22}{first:13.2f}{own * 1e3:13.3f}{ratios:26} {native}", flush=True)
    means = "".join(f"{statistics.geometric_mean(found):13.2f}" for found in speedups if found)
    print(f"{'geometric mean':48}{means}")


if __name__ == "__main__":
    main()
