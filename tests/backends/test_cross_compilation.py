"""The runtime library and a sample of kernels, built by Zig for systems on which no test runs here.

Only the long run links, since Zig must first build each system's start-up code.
"""

import importlib.util
import random
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from oracle import captured
from processes import call
from seeds import IS_LONG, in_the_long_run

from pijit._wrapper import dispatcher_of
from pijit.executor.backends.c import toolchain
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.layouts import Layout
from pijit.executor.nests import schedule

ZIGLANG = importlib.util.find_spec("ziglang")
pytestmark = pytest.mark.skipif(not ZIGLANG, reason="needs the ziglang extra")

TARGETS = [
    "x86_64-windows-gnu",
    "aarch64-macos",
    "aarch64-linux-musl",
    in_the_long_run("x86_64-macos"),
]
# Each of these is a mistake on some system, though another lets it pass.
ERRORS = (
    "implicit-function-declaration int-conversion shift-count-overflow integer-overflow".split()
)


def arrays(x, whole):
    waves = np.exp(1j * x) / (x + 2j)
    wide = (whole << 40) + 3_000_000_000 + x.astype("u1")
    return np.tanh(x @ x).max(0), waves, wide, np.hypot(x, 2), scipy.special.gammaln(x)


def depth(n):
    return 0 if n < 1 else 1 + depth(n - 1)


def scalars(rng, own, n):
    total = 0.0
    for _ in range(n):
        total += rng.normal() + own.gauss(0, 1)
    return total + depth(n)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    samples = {
        arrays: (np.ones((300, 300)), np.arange(300)),
        scalars: (np.random.default_rng(0), random.Random(0), 300),
    }
    for function, args in samples.items():
        (jitted := captured(function))(*args)
        graph = dispatcher_of(jitted).variants[-1].runner.graph
        source = print_kernel(schedule(graph, [Layout.C] * len(graph.inputs), is_strict=True))
        (folder / f"{function.__name__}.c").write_text(source)
    return sorted(folder.iterdir())


def zig_for(target):
    return str(Path(ZIGLANG.origin).with_name("zig")), "cc", "-target", target


@pytest.mark.parametrize("target", TARGETS)
def test_everything_compiles(target, kernels, tmp_path):
    flags = ["-std=gnu11", "-O0", "-g0", "-fno-sanitize=all", "-fopenmp-simd"]
    flags += [f"-I{toolchain.HERE}", *(f"-Werror={each}" for each in ERRORS)]
    for source in [*kernels, *(toolchain.HERE / name for name in toolchain.RUNTIME_SOURCES)]:
        call(*zig_for(target), *flags, "-c", source, "-o", tmp_path / "object.o")


@pytest.mark.skipif(not IS_LONG, reason="make test-long runs it")
@pytest.mark.parametrize("target", TARGETS)
def test_everything_links(target, kernels, monkeypatch):
    zig = zig_for(target)
    monkeypatch.setattr(toolchain, "_tuning", lambda *_: [])  # which is for this processor
    libraries = [toolchain.build_kernel(zig, x.read_text(), 300, False) for x in kernels]
    libraries.append(toolchain.build_runtime(zig, 300))
    start = {"windows": b"MZ", "macos": b"\xcf\xfa\xed\xfe", "linux": b"\x7fELF"}
    assert all(each.startswith(start[target.split("-")[1]]) for each in libraries)
