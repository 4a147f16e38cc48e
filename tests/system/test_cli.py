"""The command line, with Python itself as the judge of how a script is run."""

import importlib.util
import json
import os
import re
import sys

import pytest
from dumped_programs import RELEASED_DUMP
from processes import python
from systems import needs_modes

from pijit._cli import commands, main

SURROUNDINGS = """\
import atexit, pickle, sys, threading, time
import queue  # pijit imports the library's; the one beside the script must win
class Own: pass
print(__name__, __file__, sys.argv, sys.path[0], __package__, __spec__ and __spec__.name, __doc__)
print(sorted(globals()), type(__builtins__), queue.__file__)
print(pickle.loads(pickle.dumps(Own)) is Own)
threading.Thread(target=lambda: (time.sleep(0.05), print("late"))).start()
atexit.register(print, "last", file=sys.stderr)
sys.exit(int(sys.argv[1]))
"""

RAISES = """\
import json
import numpy as np
import pijit

def main():
    @pijit.jit(backend="numpy")
    def größe(x):
        return json.dumps(float(np.sum(x * x)))  # <b>é
    print("é", größe(np.ones(3)))
    größe(None)

main()
"""

# It goes on until the loop has turned native, which makes a call many times quicker.
HOT = """\
import marshal, time
import helper

def main():
    began, slowest = time.monotonic(), 0
    while time.monotonic() < began + 200:
        start = time.thread_time()
        result = helper.logistic(0.3, 300_000)
        taken = time.thread_time() - start
        slowest = max(slowest, taken)
        if taken < slowest / 8:
            return result

{}
print(result, type(main), bool(marshal.dumps(main.__code__)))
"""

# NumPy imports both of these names, and only once `main` is hot.
BESIDE_OWN_MODULES = """\
import numbers, sys
assert "numpy" not in sys.modules
result = main()
import platform, numbers as again
assert numbers is again and numbers.IS_OWN and platform.IS_OWN
"""

IN_A_THREAD = """\
from concurrent.futures import ThreadPoolExecutor
from pijit import dump
assert callable(dump)
result = ThreadPoolExecutor().submit(main).result()
"""

LOGISTIC = """\
def logistic(x, steps):
    for _ in range(steps):
        x = 3.9 * x - 3.9 * x * x
    return x
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pijit(*arguments, **options):
    return python("-m", "pijit", *arguments, status=None, **options)


@pytest.mark.parametrize(
    ("words", "flags"),
    [(["früh/app.py"], ["--auto"]), (["-m", "früh"], [])],
    ids=["script", "package"],
)
def test_a_script_sees_what_python_shows_it(folder, words, flags):
    (folder / "früh").mkdir()
    for name in ("app.py", "__main__.py"):
        (folder / "früh" / name).write_text(SURROUNDINGS)
    (folder / "früh" / "queue.py").touch()
    words = [*words, "7", "--auto", "--", "-h"]
    expected, actual = python(*words, status=None), pijit("run", *flags, *words)
    assert (actual.returncode, actual.stdout) == (7, expected.stdout)
    assert actual.stderr.startswith("last\npijit: the script took")
    assert "nothing was compiled" in actual.stderr


def test_a_script_that_raises_keeps_its_traceback_and_gets_its_summary(folder):
    source = f"# coding: latin-1\n{RAISES}".replace("\n", "\r\n")
    (folder / "app.py").write_bytes(source.encode("latin-1"))
    done = pijit("run", "--profile", "trace.json", "app.py")
    traceback, summary = done.stderr.split("pijit: the script took")
    assert (done.returncode, done.stdout) == (1, "é 3.0\n")
    assert traceback == python("app.py", status=None).stderr and "TypeError" in traceback
    assert re.search(r"größe +app.py:7 +2 +0 +0 +0 +1\n", summary)
    assert "app.py:9: graph break [opaque-call]" in summary and "forward ms" in summary
    assert "fix:" in summary.partition("The change that would gain most")[2]
    assert json.loads((folder / "trace.json").read_text())["traceEvents"]


def test_the_summary_names_pijits_own_functions_after_the_users_call(folder):
    (folder / "app.py").write_text("import pijit\npijit.check_grads(lambda x: x * x, 2.0)\n")
    table = pijit("run", "app.py").stderr.split("\n\n")[1]
    assert re.search(r"check_grads +app\.py:2 ", table)
    assert set(re.findall(r"\w+\.py", table)) == {"app.py"}


def test_a_script_that_raises_gets_its_dump_apart_from_its_output(folder):
    (folder / "app.py").write_text(RAISES, encoding="utf-8-sig")
    done = pijit("dump", "--format", "json", "--stage", "source", "--stage", "breaks", "app.py")
    dumped = json.loads(done.stdout)
    (function,) = dumped["subjects"]
    assert done.returncode == 1 and done.stderr.startswith("é 3.0\nTraceback")
    assert (function["name"], dumped["stages"]) == ("größe", ["source", "breaks"])
    assert "# <b>é" in str(function["source"]) and function["breaks"]


def test_the_output_files_name_chooses_the_format(folder):
    source = "import os, pijit\nos.chdir('/')\nprint(pijit.grad(abs, backend='numpy')(-2.0))\n"
    done = pijit("dump", "-o", "graph.dot", "-", input=source)
    assert (done.returncode, done.stdout) == (0, "-1.0\n")
    assert "digraph" in (folder / "graph.dot").read_text()


def test_a_stored_dump_is_shown_in_another_format(folder):
    assert "C of forward and backward" in pijit("dump", str(RELEASED_DUMP)).stdout
    (folder / "other.json").write_text("[1]")
    done = pijit("dump", "other.json")
    assert done.returncode == 2 and "can't open 'other.json': it is not a dump" in done.stderr


def test_a_dump_under_auto_has_the_c_of_a_brief_loop(folder, cached_runtime):
    (folder / "app.py").write_text(f"{LOGISTIC}\nlogistic(0.3, 6_000_000)\n")
    assert "while (" in pijit("dump", "--auto", "--stage", "c", "--stage", "time", "app.py").stdout


@pytest.mark.parametrize("call", [BESIDE_OWN_MODULES, IN_A_THREAD], ids=["own modules", "thread"])
def test_auto_compiles_a_hot_loop_and_keeps_its_result(folder, call, cached_runtime):
    (folder / "app.py").write_text(HOT.format(call))
    for name in ("numbers.py", "platform.py") * (call is BESIDE_OWN_MODULES):
        (folder / name).write_text("IS_OWN = True")
    (folder / "helper.py").write_text(LOGISTIC)
    exec(LOGISTIC, plain := {})
    done = pijit("run", "--auto", "app.py")
    assert done.stdout == f"{plain['logistic'](0.3, 300_000)} <class 'function'> True\n"
    assert re.search(r"\n  (main|logistic) +\w+.py:\d +\d+ +[1-9]", done.stderr), done.stderr
    assert call is IN_A_THREAD or re.search(r"% +CPython +logistic +helper.py:\d", done.stderr)


def test_the_time_of_a_first_native_call_is_told_apart(cached_runtime):
    script = f"""{LOGISTIC}
import pijit
pijit.jit(logistic, wait=True)(0.3, 200_000_000)
"""
    assert re.search(r"% +native code +<module>", pijit("run", "-", input=script).stderr)


def test_ctrl_c_ends_it_as_it_ends_python():
    done = pijit("run", "-q", "-", input="raise KeyboardInterrupt")
    expected = python("-c", "raise KeyboardInterrupt", status=None).returncode
    assert done.returncode == expected and done.stderr.endswith("\nKeyboardInterrupt\n")


def test_a_syntax_error_gets_pythons_message_alone(folder):
    (folder / "app.py").write_text("print('é' +)\n", encoding="utf-8")
    done = pijit("run", "--auto", "app.py")
    assert (done.returncode, done.stderr) == (1, python("app.py", status=None).stderr)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "a command is needed"),
        (["runn"], "invalid choice: 'runn'"),
        (["run"], "the name of a script is needed"),
        (["run", "--atuo", "app.py"], "unknown option --atuo"),
        (["run", "absent.py"], "can't open 'absent.py': No such file"),
        (["run", "."], "can't find a __main__ module"),
        (["run", "-m", "absent.inner"], "no module named 'absent.inner'"),
        (["run", "-m", "app.py"], "takes the name of a module"),
        (["dump", "--format", "pdf", "app.py"], "invalid choice: 'pdf'"),
        (["dump", "--stage", "all", "app.py"], "invalid choice: 'all'"),
        (["dump", "-o", "absent/out.html", "app.py"], "its folder does not exist"),
        (["dump", "-o", "app.py", "out.html"], "won't write over Python source"),
        (["dump", "-o", "out.svg", "app.py"], "write a .dot file"),
        (["cache", "purge"], "invalid choice: 'purge'"),
    ],
)
def test_bad_input_gets_one_line(words, message, capfd, monkeypatch):
    monkeypatch.setattr(commands, "OBSERVERS", [])
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(words))
    output, errors = capfd.readouterr()
    assert (ending.value.code, output, errors.count("\n")) == (2, "", 1) and message in errors


def test_the_cache_is_shown_and_cleared(cache_folder, capsys):
    cache_folder.mkdir(0o700)
    (cache_folder / f"{'0' * 64}.entry").write_bytes(b"x" * 200_000)
    (cache_folder / "notes.txt").touch()
    assert [main(["cache", action]) for action in ("info", "clear", "info")] == [0, 0, 0]
    told = re.findall(r"entries: \d|removed \d|0\.2 MB", capsys.readouterr().out)
    assert told == ["entries: 1", "0.2 MB", "removed 1", "0.2 MB", "entries: 0"]
    assert os.listdir(cache_folder) == ["notes.txt"]  # noqa: PTH208


def verdicts(text):
    return dict(re.findall(r"^(\w+) +(\w+)", text, re.M))


def test_the_doctor_finds_a_sound_machine_sound(capsys):
    assert main(["doctor"]) == 0
    found = verdicts(text := capsys.readouterr().out)
    assert list(found) == "Python compiler native BLAS threads memory GPU MPI cache".split()
    assert found["native"] == "ok"
    assert "ran 2 ranks" in text or not importlib.util.find_spec("mpi4py")


@needs_modes
def test_the_doctor_gives_remedies(cache_folder):
    cache_folder.mkdir()
    cache_folder.chmod(0o777)
    done = pijit("doctor", environment={"CC": "no-such-cc", "PIJIT_NUM_THREADS": "a"})
    problems = [topic for topic, verdict in verdicts(done.stdout).items() if verdict == "problem"]
    assert (done.returncode, problems, done.stderr) == (1, ["compiler", "native", "cache"], "")
    assert verdicts(done.stdout)["threads"] == "note"
    assert "remedy: correct CC" in done.stdout and "remedy: run `chmod go-w`" in done.stdout
