"""`pijit.mpi`, under `mpiexec` on this host. Most checks are in `ranks/`, many to one job."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from processes import run

import pijit
from pijit._support import settings

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
TIME_LIMIT = 200
_OWN_CHOICES = ("PYTHONDONTWRITEBYTECODE", "_NUM_THREADS")
_OPEN_MPI = {  # which by default refuses root, as in a container, and more ranks than cores
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def launch(ranks, *arguments, **environment):
    """The launcher ends its ranks when it is terminated, but cannot if it is killed."""
    inherited = {k: v for k, v in os.environ.items() if not k.endswith(_OWN_CHOICES)}
    inherited["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # a rank that waits leaves its core to others
    inherited |= _OPEN_MPI
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, env=inherited | environment, text=True, **pipes) as job:
        try:
            output, errors = job.communicate(timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            job.terminate()
            pytest.fail(f"the job hangs: {job.communicate()}")
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def succeeds(ranks, *arguments, **environment):
    done = launch(ranks, *arguments, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def one_process(tmp_path, monkeypatch):
    """The gradient of `examples/conductivity.py`, which knows nothing of ranks."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    plate, n, steps = importlib.import_module("conductivity"), 17, 30
    monkeypatch.setattr(plate, "DURATION", (steps - 0.5) / (16 * n**2))
    field = np.random.default_rng(0).normal(0, 0.3, (n, n))
    observed = plate.simulate(plate.hidden_plate(n))
    misfit, gradient = pijit.value_and_grad(plate.misfit, backend="numpy")(
        field.ravel(), observed, n
    )
    inputs = {"field": field, "observed": observed, "duration": plate.DURATION, "steps": steps}
    np.savez(path := tmp_path / "one.npz", misfit=misfit, gradient=gradient, **inputs)
    return str(path)


CHECKS = {
    1: "values averaging",
    2: "values:numbers values:peers values:made_in values:complex matching averaging sharing",
    3: "values:numpys values:gradients_of_each values:layouts averaging",
    4: "values:layouts values:communicators",
}


@pytest.mark.parametrize("ranks", CHECKS)
def test_ranks_agree_with_each_other_and_with_one_process(ranks, one_process, cached_runtime):
    checks = *CHECKS[ranks].split(), "examples"
    output = succeeds(ranks, ROOT / "tests/ranks", *checks, ONE_PROCESS=one_process)
    assert output.endswith("passed check_the_heat_example\npassed check_the_training_example\n")


def test_large_messages_go_in_pieces_and_none_meets_the_users():
    output = succeeds(3, ROOT / "tests/ranks", "standard")
    assert output.count("passed") == 6


BESIDE_THREADS = """
    import threading, mpi4py
    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    import numpy as np, pijit
    from mpi4py import MPI
    from pijit import mpi
    level = MPI.Init_thread(MPI.THREAD_{level})

    def hook(gradient):
        print(level == MPI.THREAD_{level}, threading.current_thread().name)
        return mpi.allreduce(gradient)

    def elsewhere():
        try:
            print(mpi.allreduce(7))
        except RuntimeError as error:
            print(error)

    w = pijit.Tensor(np.ones(100_000), requires_grad=True)
    w.register_hook(hook)
    w.sum().backward()
    with mpi.data_parallel(w):
        w.sum().backward()
    assert (w.grad == 2).all()
    (thread := threading.Thread(target=elsewhere)).start()
    thread.join()
"""


@pytest.mark.parametrize(
    ("level", "thread", "answer"),
    [
        ("FUNNELED", "MainThread", "MPI was started for its main thread alone"),
        ("SERIALIZED", "MainThread", "7"),
        ("MULTIPLE", "pijit run queue", "7"),
    ],
)
def test_no_thread_calls_mpi_unless_its_level_allows(level, thread, answer):
    lines = succeeds(1, "-c", textwrap.dedent(BESIDE_THREADS.format(level=level))).splitlines()
    assert lines[:2] == [f"True {thread}"] * 2 and lines[2].startswith(answer)


def test_the_examples_and_the_manual_run(tmp_path):
    pages = re.findall(r"```python\n(.*?)```", (ROOT / "docs/mpi.md").read_text(), re.S)
    assert all("assert " in code for code in pages)
    script = f"""
        import sys
        sys.path.insert(0, {str(ROOT / "examples")!r})
        for code in {pages}:
            exec(code, {{}})
        runs = {{"mpi_heat": "--cells 6 --iterations 8", "mpi_training": "--steps 80"}}
        for name, options in runs.items():
            sys.argv[1:] = *options.split(), "--plot", f"{tmp_path}/{{name}}.png"
            __import__(name).main()
    """
    output = succeeds(2, "-c", textwrap.dedent(script), MPLBACKEND="agg", PIJIT_BACKEND="numpy")
    assert float(re.search(r"hidden field: (\S+)", output)[1]) > 0.9
    assert float(re.search(r"test accuracy: (\S+)%", output)[1]) > 85
    assert len(list(tmp_path.glob("mpi_*.png"))) == 2


FAILURES = {
    "in a jitted loop": (
        "IndexError: index 7 is out of bounds",
        """
        @pijit.jit(backend="numpy")
        def culprit(x, places):
            for place in places:
                x = x + mpi.allreduce(x)[place]
        culprit(np.ones(3), np.array([0, 7 * rank, 0]))
        """,
    ),
    "on the run queue": (
        "ZeroDivisionError",
        """
        def culprit(gradient):
            return gradient * (1 // (1 - rank))
        w = pijit.Tensor(1.0, requires_grad=True)
        w.register_hook(culprit)
        mpi.data_parallel(w)
        w.backward()
        mpi.allreduce(1)
        """,
    ),
    "in a pass that nobody waits for": (
        "ZeroDivisionError",
        """
        def culprit(gradient):
            return mpi.allreduce(gradient * (1 // (1 - rank)))
        w = pijit.Tensor(np.ones(40_000), requires_grad=True)
        w.register_hook(culprit)
        w.sum().backward()
        """,
    ),
}


@pytest.mark.parametrize("case", FAILURES)
def test_an_error_on_one_rank_ends_the_job(case):
    error, code = FAILURES[case]
    start = "import numpy as np, pijit; from pijit import mpi; from mpi4py import MPI\n"
    done = launch(2, "-c", f"{start}rank = MPI.COMM_WORLD.rank{textwrap.dedent(code)}")
    assert done.returncode and "rank 1 failed" in done.stderr
    assert error in done.stderr and "in culprit" in done.stderr


def test_mpi4py_is_needed_only_by_pijit_mpi():
    script = """
        import sys
        assert "mpi4py" not in sys.modules and not hasattr(pijit, "mpj")
        sys.modules["mpi4py"] = None
        pijit.mpi
    """
    assert 'pip install "pijit[mpi]"' in run(script, status=1).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("own", "launchers", "ranks", "threads"),
    [(16, 16, 4, 4), (2, 16, 4, 2), (4, 16, 4, 4), (8, 16, 4, 4), (2, 2, 4, 1), (8, 2, 1, 8)],
)
def test_threads_of_bound_and_unbound_ranks(own, launchers, ranks, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launchers if pid else own))
    monkeypatch.setattr("pijit._support.platforms.linux._core_limits", lambda pid: [])
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", str(ranks))
    monkeypatch.delenv("PIJIT_NUM_THREADS", raising=False)
    assert settings.thread_count() == threads
    monkeypatch.setenv("PIJIT_NUM_THREADS", "5")
    assert settings.thread_count() == 5
