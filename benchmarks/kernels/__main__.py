"""Time each kernel on pijit beside plain NumPy. Run it from the `benchmarks` folder."""

import argparse
import statistics
import time

import pijit

from .registry import KERNELS, Function, Kernel


def seconds(function: Function, kernel: Kernel, scale: float) -> float:
    args = kernel.make_inputs(scale)  # fresh each time, because kernels write to them
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="all kernels by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the main axis")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest one is reported")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in KERNELS]:
        parser.error(f"no kernel {', '.join(unknown)}; choose from {', '.join(KERNELS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(f"{'kernel':22}{'first call s':>13}{'NumPy ms':>11}{'pijit ms':>11}{'speedup':>9} native")
    speedups = []
    for name in options.names or KERNELS:
        kernel = KERNELS[name]
        jitted = pijit.jit(kernel.function, wait=True)
        first = seconds(jitted, kernel, options.scale)
        rounds = [
            [seconds(function, kernel, options.scale) for function in (kernel.function, jitted)]
            for _ in range(options.repeats)
        ]
        plain, compiled = map(min, zip(*rounds, strict=True))
        stats = pijit.stats(jitted)
        native = "yes" if stats.native_calls == stats.calls else "no"
        speedups.append(plain / compiled)
        print(
            f"{name:22}{first:13.2f}{plain * 1e3:11.3f}{compiled * 1e3:11.3f}"
            f"{speedups[-1]:9.2f} {native}",
            flush=True,
        )
    print(f"{'geometric mean':57}{statistics.geometric_mean(speedups):9.2f}")


if __name__ == "__main__":
    main()
