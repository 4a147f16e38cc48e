"""A number with a gradient may leave a differentiated function, but not return as a constant."""

import ast
import concurrent.futures
import csv
import decimal
import gzip
import json
import logging
import math
import multiprocessing
import multiprocessing.pool
import os
import pathlib
import pickle
import shelve
import shutil
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
import tqdm
from numpy.testing import assert_allclose

import pijit
from pijit import GradientError, Tensor

X = np.array([0.33, 0.74, 0.52])
MODULES = (ast, concurrent, csv, decimal, gzip, json, logging, math, multiprocessing, os, pathlib)
MODULES += (pickle, shelve, shutil, sqlite3, struct, subprocess, sys, tempfile, time, tqdm)


def python(code):
    return [sys.executable, "-S", "-c", code]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", X)
    pathlib.Path("rate.txt").write_text("0.125")
    pathlib.Path("link.npy").symlink_to("state.npy")


def objective(code):
    """`code` gives `r`."""
    scope = {module.__name__: module for module in MODULES} | {"np": np, "python": python}
    scope |= {"Path": pathlib.Path, "pijit": pijit, "fork": multiprocessing.get_context("fork")}
    exec("\n    ".join(["def f(x):", *code.split(" :: "), "return r + x[0]"]), scope)
    return scope["f"]


def each(codes):
    return pytest.mark.parametrize("code", codes.strip().split("\n"))


def assert_refused(code):
    objective(code)(X)  # the program itself is sound
    with pytest.raises(GradientError):
        pijit.grad(objective(code), backend="numpy")(X)


@each("""
np.save("state", x); os.replace("state.npy", "other"); r = np.load("other")[0]
np.save("state", x); shutil.copy("state.npy", "other"); r = np.load("other")[0]
np.save("state", x); r = np.load("link.npy")[0]
np.save("state", x); r = np.load("link.npy", mmap_mode="r")[0]
np.save("state", x); Path("b").write_bytes(Path("state.npy").read_bytes()); r = np.load("b")[0]
np.savez("state", x=x); Path("state.npz").rename("b"); r = np.load(Path("b"))["x"][0]
np.savetxt("a", x); os.rename("a", "b"); r = np.genfromtxt("b")[0]
np.savetxt("a", x) :: with open("a") as file: r = float(file.readline())
np.savetxt("a", x) :: with open("a") as file: r = sum(float(line) for line in file)
np.savetxt("a", x); r = np.array(Path("a").read_text().split()).astype(float)[0]
np.savetxt("a", x); r = float(decimal.Decimal(Path("a").read_text().split()[0]))
np.savetxt("a", x); r = ast.literal_eval(Path("a").read_text().split()[0])
np.savetxt("a", x); r = eval(Path("a").read_text().split()[0])
np.savetxt("a.gz", x) :: with gzip.open("a.gz") as file: r = float(file.readline())
x.tofile("a"); os.rename("a", "b"); r = np.fromfile("b")[0]
x.tofile("a"); r = struct.unpack("3d", Path("a").read_bytes())[0]
Path("a").write_text(f"{x[0]:.0f}"); r = float(Path("a").read_text())
with open("a", "wb") as f: pickle.dump(x, f) :: with open("a", "rb") as f: r = pickle.load(f)[0]
with open("a", "w") as f: json.dump(x.tolist(), f) :: with open("a") as f: r = json.load(f)[0]
r = json.loads(json.dumps({"x": float(x[0])}))["x"]
with open("a", "w") as f: csv.writer(f).writerow(x) :: r = np.loadtxt("a", delimiter=",")[0]
with open("a", "w") as f: print(x[0], file=f) :: os.rename("a", "b"); r = np.loadtxt("b")
with tempfile.TemporaryFile() as f: np.save(f, x); f.seek(0); r = np.load(f)[0]
with tempfile.NamedTemporaryFile() as f: pickle.dump(x, f); f.seek(0); r = pickle.load(f)[0]
with open("a", "w+b") as f: pickle.dump(x, f); f.seek(0); r = pickle.Unpickler(f).load()[0]
with shelve.open("a") as db: db["x"] = x :: with shelve.open("a") as db: r = db["x"][0]
struct.pack_into("d", b := bytearray(8), 0, x[0]); r = struct.unpack("d", b)[0]
""")
def test_numbers_from_files_are_refused(code):
    assert_refused(code)


SQUARE = "python('import sys; print(round(float({}) ** 2))')"
CHILD = f"p = subprocess.Popen({SQUARE.format('input()')}, stdin=-1, stdout=-1, text=True)"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@each(f"""
r = float(subprocess.check_output([*{SQUARE.format("sys.argv[1]")}, str(x[0])]))
r = float(subprocess.run({SQUARE.format("input()")}, input=b"%r" % float(x[0]), stdout=-1).stdout)
{CHILD}; r = float(p.communicate(f"{{x[0]}}")[0])
{CHILD} :: with p: print(x[0], file=p.stdin, flush=True); r = [float(s) for s in p.stdout][0]
np.savetxt("a", x) :: with os.popen("cat a") as pipe: r = float(pipe.readline())
np.save("state", x); os.system("cp state.npy b"); r = np.load("b")[0]
a, b = os.pipe(); os.write(b, x.tobytes()); r = np.frombuffer(os.read(a, 24))[0]
a, b = os.pipe(); os.write(b, x * 2); r = np.frombuffer(os.read(a, 24))[0]
a, b = multiprocessing.Pipe(); a.send(x); r = b.recv()[0]
q = fork.Queue(); q.put(x); r = q.get(timeout=9)[0]
with fork.Pool(1) as pool: r = pool.map(np.sum, [x])[0]
with fork.Pool(1) as pool: r = pool.map(float, [str(x[0])])[0]
with fork.Pool(1) as pool: r = [y for y in pool.imap(float, [str(x[0])])][0]
with concurrent.futures.ProcessPoolExecutor(1, fork) as pool: r = pool.submit(np.sum, x).result()
v = fork.RawValue("d"); p = fork.Process(target=lambda: setattr(v, "value", x[0])); p.start(); p.join(); r = v.value
s = fork.RawArray("d", 3); np.frombuffer(s)[:] = x; r = s[0]
r = sqlite3.connect(":memory:").execute(f"select 2 * {{x[0]}}").fetchone()[0]
""")  # noqa: E501
def test_numbers_from_other_processes_are_refused(code):
    assert_refused(code)


def test_an_answer_that_another_program_leaves_in_a_file_is_refused():
    answering = "import os; input(); os.link('rate.txt', 'answer')"
    with subprocess.Popen(python(answering), stdin=subprocess.PIPE) as child:

        def f(x):
            np.save("state", x)
            time.sleep(0.03)
            child.stdin.write(b"\n")
            child.stdin.close()
            while not os.path.exists("answer"):  # noqa: PTH110
                time.sleep(0.001)
            return np.loadtxt("answer") * x[0]

        with pytest.raises(GradientError):
            pijit.grad(f, backend="numpy")(X)


def test_a_jitted_function_on_tensors_is_watched_too():
    f = objective('np.save("state", x); os.rename("state.npy", "b"); r = np.load("b")[0]')
    with pytest.raises(GradientError):
        pijit.jit(f, backend="numpy")(Tensor(X, requires_grad=True))


LOAD = 'r = np.load("data.npy") @ x * float(Path("rate.txt").read_text())'


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@each(f"""
np.save("state", x); np.savez(f"loss_{{x @ x:.3f}}", x=x); {LOAD}
np.save("state", x); os.path.getmtime("state.npy"); Path("state.npy").stat(); {LOAD}
with open("log", "a") as f: f.write(f"{{x[0]}}") :: with open("log", "a") as f: print(x, file=f) :: {LOAD}
with open("log", "w") as f: json.dump({{"x": x.tolist(), "y": x[0]}}, f) :: {LOAD}
with open("log", "w") as f: csv.writer(f).writerow(x) :: {LOAD}
with open("state", "wb") as f: pickle.dump({{"x": x}}, f) :: {LOAD}
for y in (bar := tqdm.tqdm([0.5], file=open("log", "w"))): bar.set_description(f"{{x[0]}}"); bar.set_postfix(x=x[0]) :: bar.fp.close(); {LOAD}
record = dict(label=f"{{x[0]}}", rate=0.125); r = record.get("rate") * np.load("data.npy") @ x
time.sleep(0.03); np.save("state", x); os.replace("state.npy", "best.npy"); {LOAD}
print(x); logging.warning("%s", x); r = np.load("data.npy") @ x * float(subprocess.check_output(["cat", "rate.txt"]))
np.save("state", pijit.stop_gradient(x)); r = np.load("state.npy") @ x / 8
print(x) :: with fork.Pool(1) as pool: r = pool.map(np.abs, [np.load("data.npy")])[0] @ x / 8
np.save("state", x) :: with multiprocessing.pool.ThreadPool(1) as pool: r = pool.map(np.load("data.npy").__matmul__, [x])[0] / 8
""")  # noqa: E501
def test_logs_and_checkpoints_leave_other_data_readable(code):
    gradient = pijit.grad(objective(code), backend="numpy")
    for _ in range(2):
        assert_allclose(gradient(X), X / 8 + [1, 0, 0])


def test_what_is_logged_is_the_plain_numbers_and_does_not_return():
    logger = logging.Logger("fit")
    logger.addHandler(handler := logging.FileHandler("log"))

    def f(x, reads):
        logger.info("%.1f", x[0])
        pathlib.Path("state").write_text(json.dumps({"x": x.tolist(), "y": x[0]}))
        return x[0] * (np.loadtxt("log")[0] if reads else 2.0)

    gradient = pijit.grad(f, backend="numpy")
    assert_allclose(gradient(X, False), [2, 0, 0])
    assert json.loads(pathlib.Path("state").read_text()) == {"x": [*X], "y": X[0]}
    with pytest.raises(GradientError):
        gradient(X, True)
    handler.close()
    assert pathlib.Path("log").read_text() == "0.3\n0.3\n"
