"""What the tests of dumps and of the viewer look at."""

import runpy
from pathlib import Path

import numpy as np

import pijit

HOSTILE = '</script><img src=x onerror=document.title=1>"&lt;\\N{{data}}<!--é'


def damped(u):
    return np.tanh(u) / (1 + u * u)


def relax(rate, start, steps):
    u = start * 2
    for _ in range(steps):
        u = u + rate * damped(u)
    return np.cos(u).sum()


def line_of(text):
    lines = enumerate(Path(__file__).read_text(encoding="utf-8").splitlines(), 1)
    return next(number for number, line in lines if text in line)


def load(path, source):
    path.write_text(source, encoding="utf-8")
    return runpy.run_path(str(path))["f"]


def hostile(folder):
    """Markup in its name, its file's name, a key, a string and a comment. It has a break."""
    source = f"""\
def f(p):
    y = p[{HOSTILE!r}] * 2  # {HOSTILE}\x1b[2J
    é = y.tobytes()
    return y + len(é)
"""
    f = load(folder / '<b>"é&lt;.py', source)
    f.__name__ = HOSTILE
    jitted = pijit.jit(f, backend="numpy")
    jitted({HOSTILE: np.ones(2)})
    return jitted
