"""What the tests of dumps and of the viewer look at."""

import os
import runpy
from pathlib import Path

import numpy as np

import pijit

HOSTILE = '</script><img src=x onerror=document.title=1>"&lt;\\N{{data}}<!--é'

RELEASED_DUMP = Path(__file__).parents[1] / "released" / "dump.json"  # by the first release

# The README's example, and a function that spends its time in CPython.
SCRIPT = """\
import time
import numpy as np
import pijit

@pijit.jit
def warmth(conductivity):
    u = np.zeros(52)
    u[0] = 1.0
    for _ in range(500):
        u[1:-1] += 0.2 * np.diff(conductivity * np.diff(u))
    return u.mean()

def dawdle():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        pass

@pijit.jit(backend="numpy")
def stalled(x):
    y = np.exp(x)
    dawdle()
    return y.sum()

stalled(np.ones(3))
warmth(pijit.Tensor(np.ones(51), requires_grad=True)).backward()
"""


def damped(u):
    return np.tanh(u) / (1 + u * u)


def relax(rate, start, steps):
    u = start * 2
    for _ in range(steps):
        u = u + rate * damped(u)
    return np.cos(u).sum()


def smooth(signal):
    left = signal[:-1]
    doubled = signal[1:] * 2.5
    return np.sqrt(left + doubled)


def after_a_break(x):
    return (np.sin(x) + float(os.times()[0])).sum()


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


class Body:
    def __init__(self, mass):
        self.mass = mass


def weigh(bodies, picks):
    weight = 0.0
    for pick in picks:
        weight += bodies[pick].mass * fib(pick)
    return weight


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
