"""Seeded functions of a few numbers and a short vector, whose trips can run as lanes.

A function takes two floats `a` and `b`, a vector `row` that it may write to, a vector `shared` and
a matrix `w`. Each division, root and logarithm is guarded by a branch, so CPython gives no warning,
and a lane that computed its untaken side would.
"""

import random

import numpy as np
from random_loops import Program, Writer

IN_AXES = 0, 0, 0, None, None
FORMS = {
    "number": "s; s; t; t; a; b; row[0]; row[-1]; v[1]; shared[2]",
    "scalar": """
        {number}; 0.5 * ({number} + {number}); np.sin({number} * {scalar}); np.tanh({scalar} + 0.2)
        ({scalar} if {test} else {scalar}); min({number}, 0.3173); abs({number} - 0.0413); 0.1 * c
        (np.sqrt(s) if s > 0 else {number}); (np.sin(np.log(t)) if t > 0 else 0.25); 0
        (np.cos(1 / b) if b != 0 else {number}); np.sin(v.sum()); np.cos(v @ shared)
    """,
    "test": """
        {number} > 0.0537; {number} < {number} + 0.0119; c > 2; flag; ({test} and {test})
        ({test} or {test}); (not {test}); v.max() > 0.5113; c % 2 == 0
    """,
    "assignment": """
        s = {scalar}; t = {scalar}; s, t = t, s; s = 0.5 * s + 0.4 * {scalar}; c += 1; flag = {test}
        v = np.sin(v + {scalar}); v = 0.5 * (v + row); v = np.tanh(w @ v); t += 0.1 * np.sin(s)
    """,
    "write": """
        row[1] = {scalar}; row[0] += 0.1 * np.sin({scalar}); row *= 0.9; row[:] = v[::-1]
        u[2] = {scalar}; u += 0.1 * np.sin(v); u[1:] = u[:-1]
    """,
    "loop": "{i} in range(6); {i} in range(len(row)); {e} in shared; {e} in row",
}
OPENING = "s, t, c, flag, v, u = a, 0.5 * b, 0, a > b, row * shared, np.zeros(len(row))"


class TripWriter(Writer):
    forms = FORMS

    def field(self, name):
        if name == "number" and self.names and self.choices.random() < 0.3:
            found = self.choices.choice(self.names)
            return found if found[0] == "e" else f"0.1 * {found}"
        return super().field(name)

    def repetition(self, kind, room, in_loop):
        if kind == "for":
            return super().repetition(kind, room, in_loop)
        self.count += 1
        left = f"left{self.count}"
        head = self.choices.choice([f"{left} > 0.1", f"{left} > 0.1 and {{test}}"])
        lines = [self.fill(f"{left} = 2 * abs(np.sin({{number}}))"), self.fill(f"while {head}:")]
        return [*lines, f"    {left} *= 0.61", *self.block(room - 1, True)]


def generate(seed, *, is_pure=False):
    """One that `is_pure` writes to no argument, and returns one float."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = TripWriter(choices, [], is_pure, may_raise=False)
    writer.results = "np.sin(s + 2 * t) + np.sin(u + v) @ row" if is_pure else "s, t, c, flag, v, u"
    lines = [*["row = row.copy()"] * is_pure, OPENING]
    lines += writer.repetition(choices.choice(["for", "while", "while"]), 2, False)
    lines += writer.statement(1, False)
    source = "\n    ".join(
        ["def program(a, b, row, shared, w):", *lines, f"return {writer.results}"]
    )

    def sample(count, length):
        shapes = count, count, (count, length), length, (length, length)
        a, b, *others = (numbers.uniform(-1, 1, shape) for shape in shapes)
        return [a, np.where(b > 0.7, 0, b), *others]

    length = choices.choice([3, 4, 6])
    return Program(source, [sample(count, length) for count in (choices.choice([32, 37]), 21)])
