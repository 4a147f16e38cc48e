import itertools
import re
import shlex
import shutil

import gpu
import numpy as np
import pytest
from memory_cap import cap_memory
from processes import GatedCompiler, run, usual_compiler
from seeds import IS_LONG, in_the_long_run
from systems import IS_EMULATED, IS_WINDOWS

import pijit
from pijit._runtime import tiers, traces
from pijit._support.platforms import PLATFORM

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--portable", action="store_true", help="leave out MPI, CUDA and the viewer")


def pytest_ignore_collect(collection_path, config):
    is_special = re.match(r"test_(mpi|cuda|viewer)", collection_path.name)
    return True if is_special and config.getoption("--portable") else None


def pytest_configure():
    cap_memory()


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """No test touches the user's compile cache, and nor does a fixture of wider scope."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIJIT_CACHE_DIR", str(folder / "shared"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # so that scripts start quickly
        yield folder


@pytest.fixture(autouse=True)
def cache_folder(caches, monkeypatch):
    """Each test starts with an empty one, so that none depends on which ran before."""
    folder = caches / str(next(_numbers))
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(folder))
    monkeypatch.delenv("PIJIT_CACHE_SIZE", raising=False)
    traces._written.clear()
    return folder


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """A fault of pijit's own raises, and background errors stay with the test that caused them."""
    monkeypatch.setenv("PIJIT_STRICT", "1")
    for name in ("PIJIT_DISABLE", "PIJIT_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    yield
    pijit.wait()


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """No trace is put off, and no function is timed out of its graphs, on a slow machine."""
    monkeypatch.setattr(tiers, "CREDIT", 1000)
    monkeypatch.setattr(tiers, "ENOUGH_TIME", np.inf)


@pytest.fixture
def refereed(unhurried, monkeypatch):
    monkeypatch.setattr(tiers, "ENOUGH_TIME", 0.005)


@pytest.fixture
def numpy_first(monkeypatch):
    """A graph runs on the NumPy back end until it is compiled, even where CPython is quicker."""
    monkeypatch.setattr(tiers, "SLOW_ON_NUMPY", np.inf)
    monkeypatch.setattr(tiers, "unless_hopeless", lambda captured: captured)


@pytest.fixture
def without_stored_traces(monkeypatch):
    """Whatever the cache holds has then come from the worker."""
    monkeypatch.setattr(traces.Shelf, "store", lambda shelf, captured: None)


@pytest.fixture(scope="session")
def runtime_entries(caches):
    run("runs_natively(1234)", PIJIT_CACHE_DIR=str(caches / "runtime"))
    return caches / "runtime"


@pytest.fixture
def cached_runtime(runtime_entries, cache_folder):
    """So that a script need not build the runtime library."""
    shutil.copytree(runtime_entries, cache_folder, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def loaded_runtime():
    pijit.jit(np.negative, backend="c", wait=True)(np.ones(1))


@pytest.fixture(scope="session")
def cupy():
    return gpu.chosen_cupy()


@pytest.fixture
def machine(cupy):
    """The emulator's counts and limits, which a real GPU does not have."""
    if gpu.is_real():
        pytest.skip("looks inside the emulator")
    cupy._machine.counts.clear()
    return cupy._machine


@pytest.fixture(params=["usual", "clang"])
def each_compiler(request, loaded_runtime, monkeypatch):
    if request.param == "clang":
        if IS_EMULATED or IS_WINDOWS or not shutil.which("clang"):
            pytest.skip("needs a Clang that is sure to build for this Python")
        monkeypatch.setenv("CC", "clang")


@pytest.fixture
def gated_compiler(tmp_path, monkeypatch):
    compiler = GatedCompiler(tmp_path)
    monkeypatch.setenv("CC", compiler.command)
    yield compiler
    compiler.open()


@pytest.fixture
def unoptimised(loaded_runtime, monkeypatch):
    """For huge programs whose point is the lowering. `make test-long` optimises them too."""
    if not (IS_LONG or IS_WINDOWS):  # which has no `sh`
        compiler = shlex.join(usual_compiler())
        monkeypatch.setenv("CC", shlex.join(["sh", "-c", f'exec {compiler} "$@" -O0', "cc"]))


@pytest.fixture
def without_libmvec(loaded_runtime, monkeypatch):
    """As under Clang, and under GCC with any C library but glibc."""
    monkeypatch.setenv("CC", PLATFORM.join_command([*usual_compiler(), "-DPJ_NO_VECTOR_LIBM"]))


@pytest.fixture
def unwarned(monkeypatch):
    """As in a process that has not yet given the warnings that come only once."""
    monkeypatch.setattr("pijit._support.settings._warned", set())


@pytest.fixture
def uncompiled(strict, monkeypatch):
    """For ODEs, whose derivatives follow the environment and would take long to compile."""
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")


@pytest.fixture
def recorded_odes(monkeypatch):
    """No right-hand side gets native derivatives, so each solve runs under the recorder."""
    monkeypatch.setattr("pijit._transforms.ode.fields.MOST_NODES", -1)


@pytest.fixture(params=["recorded", in_the_long_run("traced")])
def ode_engine(request):
    if request.param == "recorded":
        request.getfixturevalue("recorded_odes")
    return request.param


@pytest.fixture(params=["sensitivities", "adjoint"])
def ode_method(request, ode_engine, monkeypatch):
    if request.param == "adjoint":
        if ode_engine == "traced":
            pytest.skip("only the recorder chooses between two methods")
        monkeypatch.setattr("pijit._transforms.ode.solution.MOST_FORWARD_STATES", 0)


@pytest.fixture
def eager_collector(monkeypatch):
    """The heap looks for garbage as early as it can."""
    for module in ("storage", "garbage"):
        monkeypatch.setattr(f"pijit.tracer.heap.{module}.FIRST_CREDIT", 0)


@pytest.fixture
def brief_traces(monkeypatch):
    """A rare random program would take most of the time. `make test-long` waits for it."""
    if not IS_LONG:
        monkeypatch.setattr("pijit.tracer.control.tracing.MOST_SECONDS", 1)
