"""How far pijit is from the least time that each program could take on this machine.

`python floors.py FILE` reads results that `run.py --json` saved.
"""

import json
import sys
import timeit
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import machine
import report
from programs import PROGRAMS, Args

FUNCTION, DIVISION = 20, 8  # flops, for exp, log or tanh, and for a quotient or a root
SINKHORN_ROUNDS = 173  # about as many as its inputs need


class Needs(NamedTuple):
    flops: float
    chain: float = 0  # operations of which each waits for the one before
    gradient_factor: float = 3  # backward takes two operations for each of forward's


def needs(name: str, args: Args) -> Needs:
    match name, args:
        case "mlp", (params, x, _):
            first, last = (2 * len(x) * w.size for w, _ in params)
            return Needs(first + last, gradient_factor=2 + last / (first + last))
        case "attention", (p, x, _, heads):
            tokens, (_, length, width) = x[..., 0].size, x.shape
            products = 2 * sum(w.size for w in p.values() if w.ndim == 2) + 4 * length * width
            return Needs(tokens * (products + FUNCTION * (heads * length + p["b_up"].size)))
        case "gmm", (logits, *_, x):
            return Needs(len(logits) * len(x) * (x.shape[1] * (x.shape[1] + 4) + FUNCTION))
        case "options", (spot, *_):
            return Needs(len(spot) * (4 * FUNCTION + 3 * DIVISION + 30), gradient_factor=1.5)
        case "lennard_jones", (pos, _):
            return Needs(len(pos) ** 2 / 2 * (26 + DIVISION), gradient_factor=1.6)
        case "rosenbrock", (x,):
            return Needs(8 * len(x), gradient_factor=2)
        case "heat", (kappa, *_, steps):
            return Needs(7 * kappa.size * steps)
        case "lstm", ((wx, wh, *_), xs, _):
            return Needs(len(xs) * (2 * (wx.size + wh.size) + 5 * wh.shape[1] * FUNCTION))
        case "ode", (*_, observed, _):
            return Needs(90 * len(observed), chain=12 * len(observed))
        case "garch", (_, returns):
            return Needs(len(returns) * (FUNCTION + DIVISION + 10), chain=3 * len(returns))
        case "sinkhorn", (x, y, *_):
            return Needs(len(x) * len(y) * (4 * SINKHORN_ROUNDS + FUNCTION + 10))
        case "softdtw", (x, y, _):
            return Needs(len(x) * len(y) * (4 * FUNCTION + 15), gradient_factor=1.3)
    raise ValueError(f"no count for {name}")


def _bytes(tree: object) -> int:
    if isinstance(tree, dict | list | tuple):
        return sum(map(_bytes, tree.values() if isinstance(tree, dict) else tree))
    return np.asarray(tree).nbytes


@numba.njit(fastmath={"contract"})
def _chain(x: float, steps: int) -> float:
    for _ in range(steps):
        x = 0.999 * x + 0.5
    return x


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    rates = {single: machine.gemm_gflop_per_s("df"[single]) for single in (False, True)}
    traffic = 2 * machine.copy_gb_per_s(results["machine"]["cores"])
    wait = min(timeit.repeat(lambda: _chain(1.0, 10**6), number=1, repeat=9)) / 10**6
    print(f"{rates[False]:.0f} and {rates[True]:.0f} Gflop/s in float64 and float32,", end=" ")
    print(f"{traffic:.0f} GB/s, {wait * 1e9:.1f} ns for a dependent operation\n")
    print("| program | bound by | value floor | pijit / floor | gradient floor | pijit / floor |")
    print("| --- | --- | --: | --: | --: | --: |")
    for name, program in PROGRAMS.items():
        args = program.make_inputs(0, results["scale"])
        flops, chain, factor = needs(name, args)
        arithmetic, read = flops / rates[program.single] / 1e9, _bytes(args) / traffic / 1e9
        written = _bytes([args[number] for number in program.argnums]) / traffic / 1e9
        value = {"flops": arithmetic, "bytes": read, "latency": chain * wait}
        floors = max(value.values()), max(factor * arithmetic, read + written, 2 * chain * wait)
        cells = [name, max(value, key=value.__getitem__)]
        for mode, floor in zip(("value", "grad"), floors, strict=True):
            row = report.best(results["rows"], name, "pijit", mode)
            cells += [f"{floor * 1e3:.2g}", f"{row['steady_s'] / floor:.1f}" if row else "-"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
