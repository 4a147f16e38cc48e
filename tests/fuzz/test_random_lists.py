"""Random programs whose lists are made, swapped and changed in loops and branches.

`PIJIT_TEST_PROGRAMS` sets how many run, and `PIJIT_TEST_SEED` the first seed.
"""

import math
import random

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients
from seeds import FIRST, program_count

import pijit

COUNT = program_count(1)
NAMES, LONG = "pqc", 140
OPENING = ["s = 0.1", f"p = [0.5] * {LONG}", f"q = [float(x[0])] * {LONG}", "c = [0.1, 0.2, 0.3]"]
RESULTS = ["s", "s + p[1]", "s + p[-1] * q[0] + c[2]", "s + sum(p) / 99"]


def indented(lines):
    return [f"    {line}" for line in lines]


class Writer(random.Random):
    def name(self):
        return self.choice(NAMES)

    def number(self, i):
        item = f"{self.name()}[{self.choice([f'{i} % 3', '-1', 'len(p) % 2'])}]"
        return self.choice([item, item, item, f"float(x[{i}])", "s", "0.3"])

    def value(self, i):
        return f"math.sin({self.number(i)} * {self.number(i)} + 0.4 * {self.number(i)} + x[{i}])"

    def new_list(self, i):
        value, old = self.value(i), self.name()
        made = [f"[{value}] * {LONG}", f"[0.25] * {LONG}", f"[0.5] + [{value}] * {LONG}"]
        copied = [f"{old}[:]", f"list({old})", f"{old}[::-1]", f"[math.cos(e) for e in {old}]"]
        return self.choice([*made, *copied, f"[0.1, 0.2, {value}]"])

    def statement(self, depth, i):
        a, b = self.sample(NAMES, 2)
        if depth < 2 and self.random() < 0.3:
            if self.random() < 0.5:
                return [f"if x[{i}] > 0.1:", *indented(self.block(depth + 1, i))]
            j = f"j{depth}"
            return [f"for {j} in range({i} % 4):", *indented(self.block(depth + 1, j))]
        new, value = self.new_list(i), self.value(i)
        forms = f"""{a} = {new}; {a} = {new}; {a}, {b} = {b}, {a}; {a}, {b} = {b}, {new}; {a} = {b};
            {a}[{i} % 3] = {value}; {a}[{i} % 3] = {value}; {a}.append({value});
            s = 0.9 * s + {value}; s = 0.9 * s + {value}"""
        return [self.choice(forms.split(";")).strip()]

    def block(self, depth, i):
        return [line for _ in range(self.randint(1, 3)) for line in self.statement(depth, i)]

    def program(self):
        loop = ["for i in range(len(x)):", *indented(self.block(0, "i") + self.block(0, "i"))]
        body = [*OPENING, *loop, f"return {self.choice(RESULTS)} + x[0]"]
        return "\n".join(["def f(x):", *indented(body)])


def check(function, backend):
    x, jitted = np.sin(2 * np.arange(9.0) + 1), pijit.jit(function, wait=True, backend=backend)
    assert jitted(x) == pytest.approx(function(x), abs=1e-9)
    assert_gradients(function, [x], [pijit.grad(function, wait=True, backend=backend)(x)])
    return pijit.stats(jitted)


@pytest.mark.filterwarnings("ignore:.*too-large")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_agrees_with_cpython(seed, backend):
    source, scope = Writer(seed).program(), {"math": math}
    print(source)
    exec(source, scope)
    check(scope["f"], backend)


def test_only_the_list_that_a_name_holds_is_carried():
    def function(x):
        s, p, q = 0.1, [0.5] * LONG, [0.1, 0.2, 0.3]
        for i in range(len(x)):
            s += math.sin(q[i % 3] * x[i])
            for _ in range(i % 4):
                p, q = [math.sin(s)] * LONG, p
            p = list(q)
            p[0] = float(x[i])
        return s

    assert not check(function, "numpy").breaks
