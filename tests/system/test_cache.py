"""The compile cache. A second `jit` of a function knows only what a second process would."""

import errno
import hashlib
import os
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
from processes import eventually, is_running, run, usual_compiler, worker_of
from systems import IS_WINDOWS, needs_modes

import pijit
from pijit._support import settings
from pijit.executor.build import builds, cache, client, fingerprints

pytestmark = pytest.mark.usefixtures("loaded_runtime", "without_stored_traces")
X = np.arange(4.0)


def scaled(x):
    return x * 3 + 1


def compiles_and_hits(f, *args, expected):
    jitted = pijit.jit(f, wait=True)
    np.testing.assert_allclose(jitted(*args), expected)
    stats = pijit.stats(jitted)
    assert stats.native_calls == 1
    return stats.compiles, stats.cache_hits


MISS, HIT = (1, 0), (0, 1)


def outcome():
    return compiles_and_hits(scaled, X, expected=scaled(X))


def module(source, name, **names):
    made = types.ModuleType(name)
    vars(made).update(np=np, **names)
    exec(compile(source, f"{name}.py", "exec"), vars(made))
    return made


def test_first_call_is_native_without_waiting():
    assert outcome() == MISS
    again = pijit.jit(scaled)
    assert (again(X) == scaled(X)).all()
    stats = pijit.stats(again)
    assert (stats.native_calls, stats.compiles, stats.cache_hits) == (1, 0, 1)


def test_only_what_the_trace_depended_on_misses():
    def outcome_with(helper="return x * W", padding="", weights=X, axis=0, x=None):
        x = np.ones((4, 4)) if x is None else x
        helpers = module(f"{padding}def scale(x):\n    {helper}", "helpers", W=weights)
        source = f"{padding}def f(x):\n    return helpers.scale(x).sum(AXIS)"
        f = module(source, "model", helpers=helpers, AXIS=axis).f
        return compiles_and_hits(f, x, expected=f(x))

    assert outcome_with() == MISS
    assert outcome_with(weights=X + 5) == HIT
    assert outcome_with(padding="def unrelated():\n    return 1\n\n") == HIT
    assert outcome_with(helper="return x + W") == MISS
    assert outcome_with(axis=1) == MISS
    assert outcome_with(x=np.arange(16.0).reshape(4, 4).T) == MISS


def test_backward_graphs_are_cached_and_name_the_present_lines():
    def failure(padding):
        source = f"{padding}def f(w):\n    return np.spacing(w * 2).sum() + np.exp(w).sum()"
        f, w = pijit.jit(module(source, "model").f, wait=True), pijit.Tensor(X, requires_grad=True)
        with pytest.raises(pijit.GradientError) as caught:
            f(w).backward()
        stats = pijit.stats(f)
        return str(caught.value), (stats.background_bprops, stats.cache_hits)

    message, counts = failure("")
    assert "model.py:2" in message and counts == (1, 0)
    message, counts = failure("\n\n")
    assert "model.py:4" in message and counts[0] == 0 and counts[1] >= 2


def test_other_surroundings_miss(monkeypatch):
    assert outcome() == MISS
    other_command = [*usual_compiler(), "-g"]
    changes = [
        (builds, "own_code", lambda: "another pijit"),
        (fingerprints, "machine", lambda: "another processor"),
        (np, "__version__", "2.0.0"),
        (settings, "compiler_command", lambda: other_command),
    ]
    for change in changes:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert outcome() == MISS
    assert outcome() == HIT
    assert cache.info().entries == 4  # the worker stores nothing for another version of pijit


@pytest.mark.parametrize("edited", ["pijit/ops/a.py", "executor/c/b.h", "tracer/c.py"])
def test_any_edit_to_pijit_changes_its_hash(edited, tmp_path, monkeypatch):
    for name in ("pijit/ops/a.py", "executor/c/b.h", "tracer/c.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("1")
    monkeypatch.setattr(fingerprints, "OWN_FOLDERS", list(tmp_path.iterdir()))
    before = fingerprints.own_code()
    assert fingerprints.own_code() == before
    (tmp_path / edited).write_text("2")
    assert fingerprints.own_code() != before


def test_call_goes_on_where_the_source_of_pijit_cannot_be_read(monkeypatch, unwarned):
    monkeypatch.setenv("PIJIT_STRICT", "0")
    monkeypatch.setattr(builds, "own_code", fingerprints.own_code)
    monkeypatch.setattr(fingerprints, "OWN_FOLDERS", ["/nonexistent/pijit.zip"])
    with pytest.warns(RuntimeWarning, match="stays on NumPy"):
        assert (pijit.jit(scaled)(X) == scaled(X)).all()


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[:-100],
    "corrupt": lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
    "another version": lambda data: data.replace(b'"version": 1', b'"version": 2', 1),
    "another key": lambda data: data.replace(b'"key": "', b'"key": "0', 1),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_entry_is_rebuilt(damage, cache_folder):
    assert outcome() == MISS
    [entry] = cache_folder.iterdir()
    entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    assert [outcome(), outcome()] == [MISS, HIT]


@needs_modes
@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
def test_folder_that_others_can_write_to_is_not_used(mode, cache_folder, unwarned):
    assert outcome() == MISS
    assert cache_folder.stat().st_mode & 0o777 == 0o700
    cache_folder.chmod(mode)
    with pytest.warns(RuntimeWarning, match="other users can write") as caught:
        assert [outcome(), outcome()] == [MISS, MISS]
    assert len(caught) == 1 and "chmod" in cache.info().problem


@needs_modes
def test_entry_that_others_can_write_to_is_replaced(cache_folder):
    assert outcome() == MISS
    next(cache_folder.iterdir()).chmod(0o666)
    assert [outcome(), outcome()] == [MISS, HIT]


@pytest.mark.skipif(IS_WINDOWS or os.geteuid() != 0, reason="only root can give a folder away")
def test_folder_of_another_user_is_not_used(cache_folder, unwarned):
    assert outcome() == MISS
    os.chown(cache_folder, 12345, -1)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert outcome() == MISS


def test_folder_that_cannot_be_made_warns_once(tmp_path, monkeypatch, unwarned):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="cannot be written") as caught:
        assert [outcome(), outcome()] == [MISS, MISS]
    assert len(caught) == 1 and cache.clear().entries == 0


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS])
def test_full_or_read_only_folder_warns_once_and_still_serves(fault, monkeypatch, unwarned):
    """The work is done in this process, where the fault can be put in its way."""
    usual = Path.open

    def failing(path, mode="r", *arguments, **options):
        if mode != "xb":
            return usual(path, mode, *arguments, **options)
        if fault == errno.EROFS:
            raise OSError(fault, os.strerror(fault))
        usual(path, mode).close()
        return usual(Path("/dev/full"), "wb")

    def no_worker():
        raise OSError("there is none")

    assert outcome() == MISS
    monkeypatch.setattr(Path, "open", failing)
    monkeypatch.setattr(client, "_started", no_worker)
    monkeypatch.setattr(client, "_stop_worker", lambda: None)
    with pytest.warns(RuntimeWarning, match=os.strerror(fault)) as caught:
        for _ in range(2):
            assert compiles_and_hits(np.square, X, expected=X**2) == MISS
    assert len(caught) == 1 and outcome() == HIT
    assert len(list(cache.info().folder.iterdir())) == 1


def test_least_recently_used_entries_go_first(cache_folder):
    folder, keys = str(cache_folder), [f"{number:064x}" for number in range(4)]
    for age, key in zip([30, 20, 10], keys, strict=False):
        cache.store(folder, key, bytes(1000), 4000)
        path = cache_folder / f"{key}.entry"
        os.utime(path, (path.stat().st_mtime - age,) * 2)
    assert cache.load(folder, keys[0])
    cache.store(folder, keys[3], bytes(1000), 4000)
    assert [cache.load(folder, key) is not None for key in keys] == [True, False, True, True]
    cache.store(folder, keys[1], bytes(5000), 4000)
    assert cache.info().entries == 3


def test_size_is_bounded_by_the_setting(monkeypatch):
    assert outcome() == MISS
    limit = cache.info().size * 3 // 2
    monkeypatch.setenv("PIJIT_CACHE_SIZE", str(limit))
    assert compiles_and_hits(np.square, X, expected=X**2) == MISS
    found = cache.info()
    assert (found.entries, found.limit) == (1, limit) and outcome() == MISS


def test_size_zero_switches_it_off(cache_folder, monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_SIZE", "0")
    with warnings.catch_warnings(action="error"):
        assert [outcome(), outcome()] == [MISS, MISS]
    assert not cache_folder.exists()


def test_leftovers_of_killed_writers_are_removed_once_old(cache_folder):
    cache_folder.mkdir(0o700)
    old, new = (cache_folder / f"{'a' * 64}.{name}.unfinished" for name in ("old", "new"))
    old.touch(), new.touch()
    os.utime(old, (0, 0))
    assert outcome() == MISS
    assert new.exists() and not old.exists() and cache.info().entries == 1


def test_clear_removes_only_entries(cache_folder):
    assert outcome() == MISS
    (cache_folder / "notes.entry").write_text("the user's own")
    assert cache.clear().entries == 1
    assert [path.name for path in cache_folder.iterdir()] == ["notes.entry"]
    assert cache.info().size == 0 and outcome() == MISS


def test_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("PIJIT_CACHE_DIR")
    monkeypatch.setenv("LOCALAPPDATA" if IS_WINDOWS else "HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.info().folder == tmp_path / "xdg" / "pijit"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.info().folder.is_relative_to(tmp_path) and cache.info().folder.name == "pijit"


SHORT_SCRIPT = """
    f, g = pijit.jit(lambda w: np.exp(w).sum()), pijit.grad(lambda x: x @ x)
    w = pijit.Tensor(X, requires_grad=True)
    f(w).backward()
    assert np.allclose(w.grad, np.exp(X)) and (g(X) == 2 * X).all()
    stats = [pijit.stats(f), pijit.stats(g)]
"""


def test_short_script_fills_it_after_its_exit(gated_compiler):
    first = run(SHORT_SCRIPT + "    assert not any(each.native_calls for each in stats)")
    assert first.stderr == "" and eventually(gated_compiler.waiters)
    orphan = worker_of(gated_compiler.waiters()[0])
    gated_compiler.open()
    assert eventually(lambda: not is_running(orphan))
    second = """
    assert [(each.native_calls, each.cache_hits) for each in stats] == [(1, 3), (1, 1)]
    assert not children() and threading.active_count() == 1
    """
    run(SHORT_SCRIPT + second)


def test_small_entries_seldom_read_the_folder_but_keep_its_limit(cache_folder, monkeypatch):
    scans, trim = [], cache._trim
    monkeypatch.setattr(cache, "_trim", lambda *args: scans.append(trim(*args)))
    for number in range(1500):
        key = hashlib.sha256(bytes(number)).hexdigest()
        cache.store(str(cache_folder), key, bytes(300), 500_000, slack=0.01)
    assert 0 < len(scans) < 200 and cache.info().size < 1.05 * 500_000
