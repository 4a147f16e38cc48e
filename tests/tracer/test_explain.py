"""`explain`, `fullgraph` and `PIJIT_LOG` say what was not compiled, where, and what to do."""

import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from behaviour import opaque, vector

import pijit
from pijit import tracer
from pijit._runtime import fixes

jit = pijit.jit(backend="numpy")


def hashing(x):
    for _ in range(6):
        x = np.sin(x) + np.cos(x)
        x = x * (zlib.crc32(b"seed") % 3)
    return x


def line_of(function, offset):
    return f"{Path(__file__).name}:{function.__code__.co_firstlineno + offset}"


def explained(function, *calls):
    jitted = jit(function)
    for args in calls:
        jitted(*args)
    return " ".join(pijit.explain(jitted).split())


def test_a_whole_function_has_nothing_to_explain():
    jitted = pijit.jit(lambda x: np.exp(x).sum(), wait=True)
    for _ in range(3):
        jitted(np.ones(10**5))
    heading, time = pijit.explain(jitted).splitlines()[:2]
    assert heading.endswith("3 calls, 3 of them native; no break, fallback or recompile")
    assert int(re.match(r"  time: (\d+)% in native code", time)[1]) > 50


def test_a_break_has_an_id_a_line_a_cost_and_a_fix():
    text = explained(hashing, [vector()], [vector()])
    assert text.count("graph break") == 1
    for part in ("[opaque-call] in hashing()", line_of(hashing, 3), "why:", "crc32", "fix:"):
        assert part in text
    assert f"the loop at line {hashing.__code__.co_firstlineno + 1}" in text


def test_the_step_that_breaks_is_underlined():
    jitted = jit(hashing)
    jitted(vector())
    line, marks = re.search(r"(.*)\n( *\^+)\n", pijit.explain(jitted)).groups()
    assert line[marks.index("^") : len(marks)] == 'zlib.crc32(b"seed")'


def test_a_break_inside_a_library_is_reported_at_the_users_line():
    text = explained(lambda x: np.sin(x) * opaque(x[0]), [vector()])
    assert "in opaque()" in text and "behaviour.py" in text


def test_a_host_call_is_a_fallback():
    def drawing(x):
        return x + np.random.vonmises(0, 1)

    text = explained(drawing, [vector()])
    assert "fallback [host-call]" in text and line_of(drawing, 1) in text


def test_a_side_exit_is_a_fallback():
    def power(n):
        result = 1
        for _ in range(n):
            result *= 7
        return result

    assert re.search(r"fallback \[side-exit\].*seen: 2 times", explained(power, [40], [40]))


def test_a_recompile_names_what_changed():
    def choosing(x, mode):
        return x + 1 if mode == "up" else x - 1

    text = explained(choosing, [vector(), "up"], [vector(), "down"], [np.arange(8), "down"])
    assert text.count("recompile [guard-miss]") == 2
    assert "`mode == 'up'`" in text and "x was f" in text


def test_fullgraph_raises_each_time_and_before_anything_is_done(capsys):
    def noisy(x):
        print("begun")
        x += 1
        return hashing(x)

    jitted, x = pijit.jit(noisy, fullgraph=True, backend="numpy"), np.zeros(3)
    for _ in range(2):
        with pytest.raises(pijit.GraphBreakError, match=line_of(hashing, 3)):
            jitted(x)
    assert not x.any() and not capsys.readouterr().out


def test_fullgraph_lets_the_users_own_error_through():
    with pytest.raises(ValueError, match="broadcast"):
        pijit.jit(lambda x: x + x[1:], fullgraph=True, backend="numpy")(vector())


@pytest.mark.parametrize("setting", ["1", "0"])
def test_the_log_has_each_report_once(setting, monkeypatch, capsys):
    monkeypatch.setenv("PIJIT_LOG", setting)
    explained(hashing, [vector()], [vector()])
    assert capsys.readouterr().err.count("graph break [opaque-call]") == int(setting)


def test_only_a_jitted_function_can_be_explained():
    with pytest.raises(TypeError, match="not a jitted"):
        pijit.explain(hashing)


def test_every_kind_of_break_has_a_fix():
    folders = Path(tracer.__file__).parent, Path(pijit.__file__).parent
    sources = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    kinds = set(re.findall(r'(?:Unsupported|Break)\(\s*"([\w-]+)",', sources))
    assert kinds and kinds <= fixes.BY_KIND.keys()
