"""A number with a gradient may leave a differentiated function, but not return as a constant."""

import ast
import concurrent.futures
import configparser
import contextlib
import csv
import decimal
import gzip
import io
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
import threading
import time
import zlib

import numpy as np
import pytest
import scipy.io
import tqdm
from numpy.testing import assert_allclose
from systems import IS_WINDOWS

import pijit
from pijit import GradientError, Tensor

X = np.array([0.33, 0.74, 0.52])
MODULES = (ast, concurrent, csv, decimal, gzip, json, logging, math, multiprocessing, os, pathlib)
MODULES += (pickle, shelve, shutil, sqlite3, struct, subprocess, sys, tempfile, time, tqdm)
MODULES += (configparser, contextlib, io, scipy, threading, zlib)


def python(code):
    return [sys.executable, "-S", "-c", code]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", X)
    pathlib.Path("rate.txt").write_text("0.125")
    if not IS_WINDOWS:
        pathlib.Path("link.npy").symlink_to("state.npy")


def objective(code):
    """`code` gives `r`."""
    scope = {module.__name__: module for module in MODULES} | {"np": np, "python": python}
    scope |= {"Path": pathlib.Path, "pijit": pijit}
    if not IS_WINDOWS:
        scope["fork"] = multiprocessing.get_context("fork")
    elif "fork" in code or "link.npy" in code:
        pytest.skip("Windows has no fork, and links need a privilege")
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
with open("a", "w") as f: f.writelines(f"{y}\\n" for y in x) :: r = np.loadtxt("a")[0]
with open("a", "w") as f: csv.writer(f).writerows([str(y)] for y in x) :: r = np.loadtxt("a")[0]
with open("a", "w") as f, contextlib.redirect_stdout(f): print(x[0]) :: r = np.loadtxt("a")
with contextlib.redirect_stdout(f := io.StringIO()): print(x[0]) :: r = float(f.getvalue())
g = logging.Logger("g"); g.addHandler(logging.StreamHandler(f := io.StringIO())); g.info("%s", x[0]); r = float(f.getvalue())
scipy.io.savemat("a.mat", {"x": x}); r = scipy.io.loadmat("a")["x"][0, 0]
np.savetxt("a.txt.gz", x); r = np.loadtxt("a.txt")[0]
c = configparser.ConfigParser(); c["s"] = {"x": str(x[0])} :: with gzip.open("a.gz", "wt") as f: c.write(f) :: r = np.loadtxt("a.gz", skiprows=1, usecols=2)
c = configparser.ConfigParser(); c["s"] = {"x": str(x[0])} :: with open("a", "w") as f: c.write(f) :: c = configparser.ConfigParser(); c.read("a"); r = c.getfloat("s", "x")
np.savetxt("a", x[None], "%.3f", ""); r = float(Path("a").read_text()[5:10])
np.savetxt("a", x) :: with open("a") as f: r = [float(row[0]) for row in csv.reader(f)][0]
r = float(f"{x[0]:.6f}".rstrip("0"))
r = float(("%g %g" % (x[0] + 1.67, x[1])).split()[0])
r = np.frombuffer(zlib.decompress(zlib.compress(x.tobytes())))[0]
x.tofile("a"); r = np.empty(3) :: with open("a", "rb") as f: f.readinto(r) :: r = r[0]
with shelve.open("a") as db: db["x"] = x :: with shelve.open("a") as db: r = dict(db)["x"][0]
t = threading.Thread(target=np.save, args=("a", x)); t.start(); t.join(); r = np.load("a.npy")[0]
np.save("a", x); t = threading.Thread(target=shutil.copy, args=("a.npy", "b")); t.start(); t.join(); r = np.load("b")[0]
np.save("a", x) :: with concurrent.futures.ThreadPoolExecutor(1) as pool: r = pool.submit(np.load, "a.npy").result()[0]
np.save("a", x); np.save("b", np.load("a.npy") * 2); r = np.load("b.npy")[0]
""")  # noqa: E501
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
with open("a", "w") as f: f.writelines(f"{{y}} " for y in x) :: r = float(subprocess.check_output(["cut", "-c1-3", "a"]))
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


@each("""
print(x[0] * 2); r = float(input())
print(x[0] * 2); r = [float(line) for line in sys.stdin][0]
""")
def test_an_answer_to_what_was_printed_is_refused(code, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("7.5\n"))
    with pytest.raises(GradientError, match="text or bytes"):
        pijit.grad(objective(code), backend="numpy")(X)


def test_a_jitted_function_on_tensors_is_watched_too():
    f = objective('np.save("state", x); os.rename("state.npy", "b"); r = np.load("b")[0]')
    with pytest.raises(GradientError):
        pijit.jit(f, backend="numpy")(Tensor(X, requires_grad=True)).backward()


@pytest.mark.parametrize("transform", [pijit.hessian, lambda f: lambda x: pijit.jvp(f, (x,), (x,))])
def test_other_transforms_refuse_only_what_reaches_the_result(transform):
    code = 'np.save("state", x); y = np.load("state.npy"); r = x @ '
    assert_allclose(transform(objective(code + "x"))(X), transform(objective("r = x @ x"))(X))
    with pytest.raises(GradientError, match="text or bytes"):
        transform(objective(code + "y"))(X)


def test_what_is_read_back_and_kept_is_plain():
    kept = []

    def f(x):
        np.save("state", x)
        kept.extend([np.load("state.npy"), float(str(x[0]))])
        return x @ x, kept[0]

    gradient, aux = pijit.grad(f, has_aux=True, backend="numpy")(X)
    assert_allclose([gradient / 2, aux, kept[0]], [X] * 3)
    assert [*map(type, [aux, *kept])] == [np.ndarray, np.ndarray, float]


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
np.save("state", x); np.save("table", np.load("data.npy") / 8); r = np.load("table.npy") @ x
np.save("state", x); Path("a").write_text('{{"w": 0.125}}'); os.replace("a", "b"); r = json.loads(Path("b").read_text())["w"] * np.load("data.npy") @ x
time.sleep(0.03); np.save("state", x); subprocess.check_output(["echo", "a8f"]); r = np.load("data.npy") @ x / float("8")
Path("log").write_text(f"{{x[0]}}"); Path("log").read_text().splitlines(); {LOAD}
with open("log", "a") as f: print(x @ x, file=f) :: assert np.loadtxt("log").min() < 9; {LOAD}
np.save("state", x); t = threading.Thread(target=np.save, args=("b", np.load("data.npy"))); t.start(); t.join(); r = np.load("b.npy") @ x / 8
print(x); np.savetxt("a.gz", np.load("data.npy") / 8); r = np.loadtxt("a.gz") @ x
print(x) :: with fork.Pool(1) as pool: r = pool.map(np.abs, [np.load("data.npy")])[0] @ x / 8
np.save("state", x) :: with multiprocessing.pool.ThreadPool(1) as pool: r = pool.map(np.load("data.npy").__matmul__, [x])[0] / 8
""")  # noqa: E501
def test_logs_and_checkpoints_leave_other_data_readable(code):
    gradient = pijit.grad(objective(code), backend="numpy")
    for _ in range(2):
        assert_allclose(gradient(X), X / 8 + [1, 0, 0])


READS = {
    "frame": 'np.savetxt("a", x, header="a", comments=""); t = pd.read_csv("a"); c = t["a"]',
    "archive": 'np.savez("a", a=x); t = np.load("a.npz"); c = t.f.a',
    "map": 'np.save("a", x); c = np.load("a.npy", mmap_mode="r+"); t = {"a": c}',
}


def reading(way, code):
    pytest.importorskip("pandas")
    return f"import pandas as pd; {READS[way]} :: {code}"


@pytest.mark.parametrize("way", READS)
@each("""
r = c[0]
r = x @ c
r = (c * x).sum()
r = np.sum(c)
r = max(c)
r = np.asarray(c)[1]
r = math.exp(c.mean())
r = (lambda a: a[0])(**t)
r = float(str(c.tolist()).split()[1][:-1])
b = np.zeros(3); b[:] = c; r = b[0]
b = np.zeros(3); np.copyto(b, c); r = b[0]
b = np.zeros(3); np.add(c, 1, out=b); r = b[0]
r = pd.concat([pd.Series(c), pd.Series([1.0])]).values[0]
b = []; pd.Series(c).map(lambda y: b.append(y)); r = b[0]
b = pd.Series(np.zeros(3)); b.update(c); r = b.values[0]
r = pickle.loads(pickle.dumps(c))[0]
pd.Series(c).to_csv("b"); r = np.loadtxt("b", delimiter=",", skiprows=1)[0, 1]
with concurrent.futures.ThreadPoolExecutor(1) as pool: r = pool.submit(lambda: t["a"][0]).result()
""")
def test_a_gradient_into_an_object_that_was_read_back_is_refused(way, code):
    assert_refused(reading(way, code))


@pytest.mark.parametrize("way", READS)
@each("""
print(t, c, f"{c.min():.2f}", len(c), c.shape, [*t], bool(iter(t)), np.mean(c[c > c.min()]))
assert abs(c * 2 - 1).max() < 1 and max(c) == c[1] and np.allclose(c, [0.33, 0.74, 0.52])
pd.concat([t, t]).to_csv("b") if isinstance(t, pd.DataFrame) else np.save("b", c)
""")
def test_an_object_that_was_read_back_may_be_used_apart_from_the_result(way, code):
    f = objective(reading(way, f"{code}; r = x @ x"))
    assert_allclose(pijit.grad(f, backend="numpy")(X), 2 * X + [1, 0, 0])


def test_the_caller_gets_the_real_object_that_was_read_back():
    kept = []

    def f(x):
        np.save("state", x)
        kept.append(mapped := np.load("state.npy", mmap_mode="r+"))
        mapped[:] = np.full(3, 4.0)
        mapped += 1
        return x @ x, mapped

    results = pijit.grad(f, has_aux=True)(X)[1], pijit.jit(f)(Tensor(X, requires_grad=True))[1]
    assert {*map(type, [*results, *kept])} == {np.memmap}
    assert np.load("state.npy")[0] == 5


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
