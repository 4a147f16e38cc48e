"""The tests' own guards, which keep them from harming the machine."""

import mmap
import os

import pytest
from memory_cap import ALLOWANCE
from processes import is_running, kill_descendant, run, started
from systems import needs_linux


@needs_linux
def test_memory_is_capped_here_and_in_children():
    """Pages that are never touched cost nothing, so this is harmless even without the cap."""
    with pytest.raises(OSError, match="Cannot allocate memory"):
        [mmap.mmap(-1, ALLOWANCE // 4, mmap.MAP_PRIVATE) for _ in range(8)]
    script = f"import mmap; [mmap.mmap(-1, {ALLOWANCE // 4}, mmap.MAP_PRIVATE) for _ in range(8)]"
    assert "Cannot allocate memory" in run(script, status=1).stderr


def test_only_a_descendant_is_killed(monkeypatch):
    killed = []
    monkeypatch.setattr("psutil.Process.kill", lambda process: killed.append(process))
    with pytest.raises(AssertionError):
        kill_descendant(os.getpid())
    assert not killed


def test_a_started_script_ends_with_a_failing_test():
    with pytest.raises(ZeroDivisionError), started("import time; time.sleep(400)") as process:
        raise ZeroDivisionError
    assert not is_running(process.pid)
