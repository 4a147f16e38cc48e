"""The CuPy that tests use: the real one where there is a GPU, and else `cuda_emulator/`.

On the emulator they take a sample of their programs, or all with `PIJIT_TEST_CUDA=all`.
"""

import ctypes
import functools
import importlib
import importlib.util
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import pijit
from pijit._support.trees import leaves, map_leaves
from pijit._wrapper import dispatcher_of
from pijit.executor.backends.cuda import compiler
from pijit.executor.build import client

EMULATOR = Path(__file__).with_name("cuda_emulator")


@functools.cache
def is_real():
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    has_failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not has_failed and count.value > 0 and importlib.util.find_spec("cupy") is not None


needs_hardware = pytest.mark.skipif(not is_real(), reason="needs an NVIDIA GPU and CuPy")


def chosen_cupy():
    if not is_real():
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("needs an NVIDIA GPU, or Linux and g++ for the emulator")
        emulated = {folder.name for folder in EMULATOR.iterdir()}
        for name in [name for name in sys.modules if name.split(".")[0] in emulated]:
            del sys.modules[name]
        sys.path.insert(0, str(EMULATOR))
        pijit.wait()
        client._stop_worker()  # the next one gets the new path
    return importlib.import_module("cupy")


def sample(everything, few):
    return everything if is_real() or os.environ.get("PIJIT_TEST_CUDA") == "all" else few


def up(tree):
    cupy = sys.modules["cupy"]
    return map_leaves(lambda x: cupy.asarray(x) if type(x) is np.ndarray else x, tree)


def down(tree):
    """An array without axes stands for a scalar. Nothing else may be NumPy's."""
    assert not any(isinstance(leaf, np.ndarray | np.generic) for leaf in leaves(tree)), tree
    return map_leaves(lambda x: x.get()[()] if hasattr(x, "get") else x, tree)


def resident(function):
    """Calls it on device copies of NumPy's arrays, and brings its writes and results back."""

    def call(*args):
        copies = up(args)
        try:
            return down(function(*copies))
        finally:
            for array, copy in zip(leaves(args), leaves(copies), strict=True):
                if array is not copy and array.flags.writeable:
                    array[...] = copy.get()

    return call


def on_both_stages(transform, function, *args, **options):
    """The results on CuPy and as kernels, each checked to have run there and in one graph."""
    results = []
    for backend in ("numpy", None):
        made = transform(function, **options, wait=True, fullgraph=True, backend=backend)
        results.append(resident(made)(*map_leaves(_copied, args)))
        assert pijit.stats(made).native_calls == (backend is None), pijit.explain(made)
    return results


def _copied(leaf):
    return leaf.copy() if type(leaf) is np.ndarray else leaf


class Meanwhile(io.StringIO):
    """Stands for another thread, which acts at the first `print`."""

    def __init__(self, action):
        super().__init__()
        self._actions = [action]

    def write(self, text):
        while self._actions:
            self._actions.pop()()
        return super().write(text)


def driver_of(jitted):
    return compiler.sources_of(dispatcher_of(jitted).variants[0].runner.kernel_graph).driver
