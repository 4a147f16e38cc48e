"""Six yardstick programs on a GPU: pijit beside CuPy and JAX, each in a process of its own.

    python benchmarks/yardstick/on_gpu.py --scale 100

All inputs lie on the device, each call is waited for, and all products are in full precision.
CuPy runs the very same source, with `cupy` in place of `np`. It judges the values, and JAX the
gradients. The exit status says whether the goals were met.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from programs import PROGRAMS, SEEDS, Program
from systems import SYSTEMS, Runner
from trees import leaves, tree_map

NAMES = ("mlp", "attention", "gmm", "options", "lennard_jones", "heat")
MODES = {"pijit": ("value", "grad"), "cupy": ("value",), "jax": ("value", "grad")}
RUNS = [(system, mode) for system, modes in MODES.items() for mode in modes]
GOALS = (("value", "cupy", 3.0), ("value", "jax", None), ("grad", "jax", 1.0))
WARM_UP = 8


def on_cupy(system: str, program: Program, mode: str) -> tuple[Runner, str]:
    import cupy

    if system == "cupy":
        program.fn.__globals__["np"] = cupy
    inner = SYSTEMS["pijit" if system == "pijit" else "numpy"].build(program, mode)

    def call(*args: Any) -> Any:
        result = inner.call(*args)
        cupy.cuda.get_current_stream().synchronize()
        return result

    def convert(args: Any) -> Any:
        return tree_map(lambda x: cupy.asarray(x) if isinstance(x, np.ndarray) else x, args)

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return Runner(call, convert, inner.wait, inner.stats), name


def on_jax(system: str, program: Program, mode: str) -> tuple[Runner, str]:
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    return SYSTEMS[system].build(program, mode), jax.devices()[0].device_kind


def fingerprint(result: Any) -> list[tuple[float, float]]:
    """Of each array, its product with a random one, and the size of the terms in that."""
    numbers, found = np.random.default_rng(0), []
    for leaf in leaves(result):
        array = leaf.get() if hasattr(leaf, "get") else np.asarray(leaf)
        terms = array * numbers.normal(size=array.shape)
        found.append((float(terms.sum()), float(np.linalg.norm(terms))))
    return found


def measure(system: str, program: Program, mode: str, scale: float, calls: int) -> dict[str, Any]:
    build: Callable[..., tuple[Runner, str]] = on_jax if system == "jax" else on_cupy
    runner, device = build(system, program, mode)
    inputs = [runner.convert(program.make_inputs(seed, scale)) for seed in SEEDS]
    runner.call(*inputs[0])
    if runner.wait:
        runner.wait()
    times = []
    for number in range(WARM_UP + calls):
        start = time.perf_counter()
        runner.call(*inputs[number % len(inputs)])
        times.append(time.perf_counter() - start)
    if runner.stats and runner.stats().native_calls < len(times):
        sys.exit(f"{program.name} did not run as kernels: {runner.stats()}")
    result = fingerprint(runner.call(*inputs[0]))
    return {"device": device, "ms": 1e3 * statistics.median(times[WARM_UP:]), "result": result}


def compare(name: str, options: argparse.Namespace) -> dict[tuple[str, str], dict[str, Any]]:
    found = {}
    for system, mode in RUNS:
        command = [sys.executable, __file__, "--only", name, "--measure", system, mode]
        command += [f"--scale={options.scale}", f"--calls={options.calls}"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        found[system, mode] = json.loads(done.stdout)
    for mode, peer, _ in GOALS:
        tolerance = 2e-3 if PROGRAMS[name].single else 1e-7
        pairs = zip(found["pijit", mode]["result"], found[peer, mode]["result"], strict=True)
        if not all(abs(ours - theirs) <= tolerance * size for (ours, _), (theirs, size) in pairs):
            sys.exit(f"{name}: pijit's {mode} differs from that of {peer}")
    print(f"{name:14}", *(f"{each['ms']:12.2f}" for each in found.values()), flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=100, help="multiplies the work (100)")
    parser.add_argument("--calls", type=int, default=30, help="that are timed (30)")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        (system, mode), program = options.measure, PROGRAMS[options.only[0]]
        print(json.dumps(measure(system, program, mode, options.scale, options.calls)))
        return 0
    print(f"{'median, in ms':14}", *(f"{f'{s} {mode}':>12}" for s, mode in RUNS))
    results = [compare(name, options) for name in options.only]
    devices = {each["device"] for result in results for each in result.values()}
    print("on", " and ".join(sorted(devices)))
    are_met = len(devices) == 1  # else JAX has fallen back to the processor
    for mode, peer, goal in GOALS:
        ratios = (each[peer, mode]["ms"] / each["pijit", mode]["ms"] for each in results)
        mean = statistics.geometric_mean(ratios)
        print(f"{mode}: {mean:.2f}x {peer}" + (f" (the goal is {goal}x)" if goal else ""))
        are_met &= mean >= (goal or 0)
    return int(not are_met)


if __name__ == "__main__":
    sys.exit(main())
