"""The platform layer, and machines on which native code cannot be had."""

import os
import re
import shutil
import tempfile
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from processes import scripted_compiler, usual_compiler
from systems import IS_WINDOWS, needs_linux

import pijit
from pijit._runtime import tiers
from pijit._support import settings
from pijit._support.libraries import OWN_FOLDERS
from pijit._support.platforms import PLATFORM
from pijit.executor.backends.c import loader, toolchain
from pijit.executor.build import builds, cache
from pijit.executor.run.program import Program

if not IS_WINDOWS:
    from pijit._support.platforms import linux, macos

on_unix = pytest.mark.skipif(IS_WINDOWS, reason="imports the modules of Unix")
on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="is about Windows")
KERNEL = '#include "runtime.h"\ndouble pj_match(const pj_array *in) { return 0; }'


def test_no_other_code_tests_for_a_system():
    test = re.compile(
        r"sys\.platform *(==|!=|in|\.)|os\.name\b|hasattr\(os,|\b(_WIN32|__APPLE__)\b"
    )
    files = (file for folder in OWN_FOLDERS for file in folder.rglob("*.[pch]*"))
    sources = (file for file in files if file.suffix in (".py", ".c", ".h"))
    found = {file for file in sources if test.search(file.read_text("utf-8"))}
    outside = {file.name for file in found if file.parent.name != "platforms"}
    assert outside == {"platform.c", "platform.h", "target.h", "ucrt.h"}


def install(folder, *names):
    folder.mkdir(exist_ok=True)
    paths = [folder / (name + ".exe" * IS_WINDOWS) for name in names]
    for path in paths:
        path.touch(0o755)
    return list(map(str, paths))


def test_the_systems_compilers_come_before_ziglang(tmp_path, monkeypatch):
    (zig,), (gcc, clang) = install(tmp_path / "ziglang", "zig"), install(tmp_path, "gcc", "clang")
    (tmp_path / "ziglang" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert toolchain.find_compilers() == ((gcc,), (clang,), (zig, "cc"))
    monkeypatch.setenv("PATH", str(tmp_path / "ziglang"))
    monkeypatch.chdir(tmp_path)
    assert toolchain.find_compilers() == ((zig, "cc"),)
    monkeypatch.setenv("CC", "missing")
    assert toolchain.find_compilers() == ()


def test_cc_may_have_spaces_and_options(tmp_path, monkeypatch):
    (gcc,) = install(tmp_path / "O'Neill's tools", "gcc")
    monkeypatch.setenv("CC", PLATFORM.join_command([gcc, "-Ia b", "-g"]))
    assert toolchain.find_compilers() == ((gcc, "-Ia b", "-g"),)


@pytest.mark.usefixtures("loaded_runtime")
def test_a_compiler_that_fails_gives_way_to_the_next(tmp_path, monkeypatch):
    broken = PLATFORM.split_command(scripted_compiler(tmp_path, "sys.exit(1)"))
    compilers = tuple(broken), tuple(usual_compiler())
    monkeypatch.setattr(toolchain, "find_compilers", lambda: compilers)
    jitted = pijit.jit(lambda x: x + 1, wait=True)
    assert jitted(np.ones(1)) == 2 and pijit.stats(jitted).native_calls == 1


def test_folders_may_have_any_name(tmp_path, monkeypatch):
    """The compiler is told none of them, as MinGW could not open it."""
    folder = tmp_path / "名 é"
    shutil.copytree(toolchain.HERE, folder)
    script = "assert all(each.isascii() for each in [*arguments, os.environ.get('TMP', '')])"
    compiler = tuple(PLATFORM.split_command(scripted_compiler(tmp_path, script)))
    monkeypatch.setattr(toolchain, "HERE", folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    cache.store(str(folder), "0" * 64, toolchain.build_kernel(compiler, KERNEL, 100, False), 10**7)
    assert loader._load(cache.load(str(folder), "0" * 64)).pj_match


def test_an_entry_that_is_being_read_is_no_obstacle(cache_folder):
    cache.store(folder := str(cache_folder), key := "0" * 64, b"same", 1000)
    with next(cache_folder.iterdir()).open("rb"):
        cache.store(folder, key, b"same", 1000)
        assert cache.load(folder, key) == b"same" and cache.clear().entries == 1
    assert not list(cache_folder.glob("*.unfinished"))


def test_a_lock_keeps_others_out(tmp_path):
    with (tmp_path / "lock").open("ab") as one, (tmp_path / "lock").open("ab") as other:
        assert PLATFORM.try_lock(one) and not PLATFORM.try_lock(other)
        PLATFORM.unlock(one)
        assert PLATFORM.try_lock(other)


@on_windows
def test_libraries_are_removed_once_unloaded(tmp_path, monkeypatch):
    library = toolchain.build_kernel(tuple(usual_compiler()), KERNEL, 100, False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loaded = Path(PLATFORM.load_library(library)._name)
    old, new, foreign = (tmp_path / f"pijit-{x}.dll" for x in ("a" * 8, "b" * 8, "notes"))
    for path in (old, new, foreign):
        path.touch()
    monkeypatch.setattr("time.time", lambda: new.stat().st_mtime + 30)
    for path in (old, foreign):
        os.utime(path, (0, 0))
    monkeypatch.setattr(PLATFORM, "_next_sweep", 0)
    PLATFORM.load_library(library)
    assert [path.exists() for path in (loaded, old, new, foreign)] == [True, False, True, True]


@on_unix
def test_apples_stub_is_no_compiler_without_the_tools(tmp_path, monkeypatch):
    (stub,), (other,) = install(tmp_path / "stubs", "cc"), install(tmp_path / "brew", "cc")
    monkeypatch.setattr(macos, "STUBS", (tmp_path / "stubs").resolve())
    monkeypatch.setattr(macos, "TOOLS", [tmp_path / "tools"])
    monkeypatch.delenv("DEVELOPER_DIR", raising=False)
    find = macos.MacOS().find_compiler
    assert (find(stub), find(other)) == (None, other)
    (tmp_path / "tools").mkdir()
    assert find(stub) == stub


@needs_linux
def test_musl_has_an_identity_and_large_stacks(monkeypatch):
    def confstr(name):
        raise OSError(22, "Invalid argument")

    usual, sizes = PLATFORM.identity(), []
    monkeypatch.setattr(os, "confstr", confstr)
    assert os.uname().release in PLATFORM.identity() != usual
    PLATFORM.start_thread(types.SimpleNamespace(start=lambda: sizes.append(threading.stack_size())))
    assert sizes == [linux.STACK_BYTES] and threading.stack_size() == 0


CONTAINERS = {
    "version 2": (
        "0::/pod/app",
        {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}
        | {"pod/memory.max": "max", "pod/app/memory.max": "4000000"},
    ),
    "version 1, with its own group as the root": (
        "4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n0::/",
        {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "50000"}
        | {"cpu/docker/cpu.cfs_quota_us": "-1", "cpu/docker/cpu.cfs_period_us": "50000"}
        | {"memory/memory.limit_in_bytes": "4000000"},
    ),
}


@needs_linux
@pytest.mark.parametrize("container", CONTAINERS)
def test_threads_and_memory_keep_to_a_containers_limits(container, tmp_path, monkeypatch):
    groups, limits = CONTAINERS[container]
    for name, text in (limits | {"self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name in ("PROCESSES", "GROUPS"):
        monkeypatch.setattr(linux, name, tmp_path)
    for name in ("_core_limits", "_memory_limits"):
        monkeypatch.setattr(linux, name, getattr(linux, name).__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.delenv("PIJIT_NUM_THREADS", raising=False)
    assert (settings.thread_count(), settings.default_memory_budget()) == (3, 1_000_000)


@needs_linux
def test_a_temporary_folder_that_allows_no_programs_is_named(monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: types.SimpleNamespace(f_flag=os.ST_NOEXEC))
    with pytest.raises(pijit.CompileError, match=r"mounted noexec: .*; set TMPDIR"):
        loader._load(b"")


def orbit(x, steps):
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


def smooth(x):
    for n in range(1, len(x)):
        x[n] += 0.5 * x[n - 1]


@pytest.fixture
def failing_compiler(tmp_path, monkeypatch, unwarned):
    monkeypatch.setenv("CC", scripted_compiler(tmp_path, "sys.exit(1)"))
    monkeypatch.setattr(loader, "_runtime", None)
    monkeypatch.setattr(builds, "_useless_compilers", set())
    with pytest.warns(RuntimeWarning, match="no native code.*set CC") as caught:
        yield
    assert len(caught) == 1


@pytest.mark.usefixtures("failing_compiler")
def test_loops_go_back_to_cpython_when_the_compiler_fails(monkeypatch):
    """Each would take many times as long if it finished on the NumPy back end."""
    finished, run = [], Program._run_on_numpy
    monkeypatch.setattr(Program, "_run_on_numpy", lambda *x: finished.append(run(*x)))
    monkeypatch.setattr(tiers, "LONG_RUN", 1e-3)
    expected, x = np.ones(200_000), np.ones(200_000)
    smooth(expected), pijit.jit(smooth)(x)
    jitted = pijit.jit(orbit)
    for _ in range(2):
        assert jitted(0.3, 200_000) == orbit(0.3, 200_000)
        pijit.wait()
    assert (x == expected).all() and not finished


@pytest.mark.usefixtures("failing_compiler")
def test_a_long_run_leaves_numpy_when_its_build_fails(monkeypatch):
    def until_failure(program, inputs, awaited, observer):
        pijit.wait()
        finished.append(run(program, inputs, awaited, observer))

    finished, run = [], Program._run_on_numpy
    monkeypatch.setattr(Program, "_run_on_numpy", until_failure)
    monkeypatch.setattr(tiers, "LONG_RUN", 1e-3)
    assert pijit.jit(orbit)(0.3, 200_000) == orbit(0.3, 200_000) and not finished
