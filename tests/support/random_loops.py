"""Seeded programs with loops, branches and writes, as source text.

A program takes two vectors `x` and `y`, a square matrix `m`, a Python float `p`, a vector of
indices `picks` and a Python int `n`. All the arrays have one length. Every statement keeps values
moderate, and floats are compared across an odd offset, so rounding does not decide a branch.
No row is assigned to a column that crosses it, since NumPy then reads what it has just written.
"""

import random
import re
from typing import NamedTuple

import numpy as np

FLOATS = 4  # the leading parameters, which may be differentiated
PARAMETERS = "x, y, m, p, picks, n"

# A field is filled from the table of its name, or else by the `Writer` method of its name.
FORMS = {
    "number": "s; s; t; t; p; {vector}[{index}]; {vector}[{index}]; {matrix}[{index}, {index}]",
    "scalar": """
        {number}; {number}; {leaf}; {leaf}; 0.5 * ({leaf} + {leaf}); 0.6 * {leaf} - 0.3 * {leaf}
        np.sin({leaf} * {leaf}); np.tanh({scalar} + 0.2); {leaf} / (1 + {number} ** 2); -{leaf}
        ({scalar} if {test} else {scalar}); min({leaf}, {leaf} + 0.0173); max({leaf}, 0.0371)
        max({leaf}, -0.1, {leaf} - 0.0219); np.sin({part}.sum()); 0.1 * ({integer} % 5); 0; 0.25
        np.sin({vector}[:{same}] @ {matrix}[{index}, :{same}]); np.cos({array}.sum()); {call}
        np.sin(np.dot({matrix}[{same}:, {index}], {vector}[{same}:])); abs({leaf} - 0.0413)
    """,
    "part": """
        {vector}[:{index}]; {vector}[{index}:]; {vector}[{index}:{index}]; {vector}[{index}::-1]
        {matrix}[{index}, {index} + 1:]; {matrix}[:{index}, {index}:]; {vector}[{index}::2]
    """,
    "array": """
        {row}; ({row} * 0.7); np.sin({row} + {leaf}); (0.5 * ({row} + {row})); {row}[::-1]
        np.tanh({matrix} @ {row}); np.sin({row} * {row}); ({row} if {test} else {row})
        np.where({row} > 0.0291, {row}, {leaf}); np.sin(np.cumsum({row})); {vector}[picks]
    """,
    "fresh": """
        np.sin({array} + {leaf}); 0.5 * (v + {array}); np.tanh({matrix} @ v); {array}.copy()
        np.cos(v[::-1] * {row})
    """,
    "row": "{vector}; {vector}; v; {matrix}[{index}]; {matrix}[:, {index}]",
    "vector": "x; y; u; u",
    "matrix": "m; w",
    "integer": """
        c; d; n; {index}; {index}; picks[{index}]; 2; (c + {index}); (d * 3 - {integer}) % 7
        min(c, {index}); max({integer}, d); ({integer} if {test} else {integer}); (c - n) // 2
        (c and d); (d or {index}); int({test}); size
    """,
    "test": """
        {leaf} > 0.0537; {leaf} < {leaf} + 0.0119; {number} > -0.2113; {integer} % 2 == 0; flag
        {integer} < {integer}; {integer} != {index}; ({test} and {test}); ({test} or {test})
        (not {test}); -0.4171 < {leaf} < 0.3319; picks[{index}]; ({part} > 0.5113).any(); c % 3
    """,
    "assignment": """
        {name} = {scalar}; {name} = {scalar}; {name} += 0.1 * np.sin({scalar}); s, t = t, s
        {name} -= 0.01 * {leaf}; {name} *= 0.9; s, t = {scalar}, s; c += 1; c, d = d, c
        d = {integer} % 11; c = {integer} % 13; flag = {test}; v = {fresh}; v = {fresh}
        s = 0.5 * s + 0.4 * {leaf}; t = 0.5 * t + 0.4 * {leaf}
    """,
    "write": """
        {vector}[{index}] = {scalar}; {vector}[{index}] = {scalar}; {vector}[:] = {array}
        {vector}[{index}] += 0.1 * np.sin({scalar}); {matrix}[{index}, {index}] = {scalar}
        {matrix}[{index}][{index}] *= np.cos({leaf}); {part} = {scalar}; {part} *= np.cos({leaf})
        {matrix}[{index}] = {fresh}; {matrix}[:, {index}] = {fresh}; {vector} *= np.cos({row})
        {matrix}[{index}] = {matrix}[{index}][::-1]; {matrix}[:, {index}] = {matrix}[:, {index}]
        {vector}[:{same}] = {row}[:{same}]; u[1:] = u[:-1]; {vector} += 0.1 * np.sin({array})
        {matrix}[{index}, {same}:] -= 0.1 * np.sin({leaf} * {row}[{same}:]); w[:] = {matrix}.T
        u[{same}], u[0] = u[0], u[{same}]; {vector}[{row} > 0.3117] = {leaf}; v *= 0.9
        v[{index}] = {scalar}; counts[{index}] += 1; counts[{index}] = {integer} % 5
        {vector}[1:-1] = 0.5 * ({row}[2:] + {row}[:-2]); {call}
    """,
    "range": """
        size; size; len(x); 1, size; size - 1, -1, -1; 0, size, 2; {bound}; {bound}, size; 2
        {bound} + 1; {bound}, {bound}; {bound}, -1, -2; 0, size, 1 + {integer} % 3; min(n, size)
    """,
    "loop": """
        {i} in range({range}); {i} in range({range}); {i} in range({range}); {e} in {row}
        {i} in reversed(range({range})); {i}, {e} in enumerate({row}); {i} in picks
        {e}, {i} in zip({row}, picks); {e} in reversed({vector}); {e} in {vector}[:{index}]
        {i}, ({e}, _) in enumerate(zip({row}, y[1:])); {i}, {e} in zip(range({range}), {row})
        {i}, {e} in enumerate({vector}[1:], 1); {r} in {matrix}; {i}, {r} in enumerate({matrix}.T)
    """,
    "failure": """
        assert {test} or {test} or {test}; u[{integer} + 1] = s; t = t + 0.01 * (3 // (c - 2))
    """,
}
OPENING = """
    size = len(x); s = {0|0.0|p|x[0]|1}; t = {0|0.5|y[-1]|p * 0.5}; c = {0|1|n}; d = {0|picks[0]}
    flag = {False|True|p > 0}; u = {np.zeros(size)|x * y|y.copy()|np.ones_like(x)}
    v = {np.zeros(size)|np.cos(x)}; w = {np.zeros((size, size))|m * 0.5|m.T.copy()}
    counts = np.zeros(size, np.int64)
"""
RESULTS = ["s", "t", "c", "d", "flag", "u", "v", "w", "counts", "x"]


class Program(NamedTuple):
    source: str
    samples: list[list]  # argument lists of differing data and sizes

    def function(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["program"]


def split(forms):
    return [form.strip() for form in forms.strip().replace("\n", ";").split(";")]


class Writer:
    """Writes one function. `names` holds the loop variables in scope, by their first letter."""

    forms = FORMS

    def __init__(self, choices, helpers, is_pure, may_raise):
        self.choices, self.helpers = choices, helpers
        self.is_pure, self.may_raise = is_pure, may_raise
        self.names, self.count, self.depth, self.results = [], 0, 0, "s"

    def fill(self, form, **fixed):
        if "{same}" in form:
            fixed["same"] = self.index()
        self.depth += 1
        text = re.sub(r"{(\w+)}", lambda found: fixed.get(found[1]) or self.field(found[1]), form)
        self.depth -= 1
        return text

    def field(self, name):
        if name not in self.forms:
            return getattr(self, name)()
        forms = split(self.forms[name])
        if name == "row":
            forms += self.in_scope("r") * 3
        if self.depth > 2:
            forms = [form for form in forms if not re.search("{(scalar|test|integer|call)}", form)]
        return self.fill(self.choices.choice(forms))

    def in_scope(self, letter):
        return [name for name in self.names if name[0] == letter]

    def name(self):
        return self.choices.choice("st")

    def bound(self):
        return self.choices.choice([*self.in_scope("i") * 3, "picks[0]", "n % size"])

    def index(self):
        others = ["0", "-1", "c % size", "picks[-1]"]
        forms = ["{}"] * 6 + ["{} - 1", "size - 1 - {}", "picks[{}]", "({} + 1) % size"]
        if self.in_scope("i") and self.choices.random() < 0.85:
            return self.choices.choice(forms).format(self.choices.choice(self.in_scope("i")))
        return self.choices.choice(others)

    def leaf(self):
        return self.choices.choice([*self.in_scope("e"), self.field("number")])

    def call(self):
        if not self.helpers:
            return self.leaf()
        helper = self.choices.choice(self.helpers)
        return self.fill(helper + "({vector}, {vector}, {matrix}, {leaf}, picks, {index} % size)")

    def block(self, room, in_loop):
        count = self.choices.randint(1, 3)
        return ["    " + line for _ in range(count) for line in self.statement(room, in_loop)]

    def statement(self, room, in_loop):
        kinds = ["assignment"] * 5 + ["write"] * 4
        kinds += ["for", "for", "for", "while", "if", "if", "if"] if room else []
        kinds += ["jump", "jump"] if in_loop else []
        kinds += ["failure"] if self.may_raise else []
        kind = self.choices.choice(kinds)
        if kind in ("for", "while"):
            return self.repetition(kind, room, in_loop)
        if kind == "if":
            lines = [self.fill("if {test}:"), *self.block(room - 1, in_loop)]
            for head, chance in (("elif {test}:", 0.2), ("else:", 0.5)):
                if self.choices.random() < chance:
                    lines += [self.fill(head), *self.block(room - 1, in_loop)]
            return lines
        if kind == "jump":
            jumps = ["break", "break", "continue", "continue", f"return {self.results}"]
            jump = self.choices.choice(jumps + ["raise KeyError('no')"] * self.may_raise)
            before = self.statement(0, False) if self.choices.random() < 0.4 else []
            return [self.fill("if {test}:"), *("    " + line for line in [*before, jump])]
        return [self.field(kind)]

    def repetition(self, kind, room, in_loop):
        self.count += 1
        names, outer = {letter: f"{letter}{self.count}" for letter in "ier"}, list(self.names)
        if kind == "for":
            form = self.choices.choice(split(self.forms["loop"]))
            lines = [self.fill(f"for {form}:", **names)]
            self.names += [name for letter, name in names.items() if f"{{{letter}}}" in form]
        else:
            heads = [
                "{i} = size; while {i} > 0:;    {i} -= 1",
                "{i} = -1; while {i} < size - 1 and {test}:;    {i} += 1",
                "{i} = 0; while True:;    {i} += 1 + c % 2;    if {i} >= size:;        break",
            ]
            lines = self.fill(self.choices.choice(heads), **names).replace("; w", ";w").split(";")
            self.names.append(names["i"])
        lines += self.block(room - 1, True)
        self.names = outer
        if self.choices.random() < 0.15:
            lines += ["else:", *self.block(room - 1, in_loop)]
        return lines

    def function(self, name, results, room):
        def pick(found):
            return self.choices.choice(found[1].split("|"))

        self.results = results
        lines = ["x, y, m = x.copy(), y.copy(), m.copy()"] if self.is_pure else []
        lines += split(re.sub("{(.*?)}", pick, OPENING))
        lines += self.repetition(self.choices.choice(["for", "for", "while"]), room, False)
        for _ in range(self.choices.randint(0, room - 1)):
            lines += self.statement(room - 1, False)
        return "\n    ".join([f"def {name}({PARAMETERS}):", *lines, f"return {results}\n"])


def sample_of(numbers, size):
    x, y, m = (numbers.uniform(-1, 1, shape) for shape in (size, size, (size, size)))
    picks = numbers.integers(0, size, size)
    return [x, y, m, float(numbers.uniform(-1, 1)), picks, int(numbers.integers(0, 8))]


def generate(seed, *, differentiable=False):
    """A `differentiable` one returns floats alone, writes no argument, and does not raise."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    may_raise = not differentiable and choices.random() < 0.15
    functions, helpers = [], []
    if choices.random() < 0.25:
        functions.append(Writer(choices, [], False, may_raise).function("helper", "s", 1))
        helpers.append("helper")
    if differentiable:
        results = "np.sin(s + 2 * t) + np.sin(u + 2 * v + 3 * x - y) @ np.cos(w + 2 * m).sum(0)"
    else:
        results = ", ".join(name for name in RESULTS if choices.random() < 0.8) or "s"
    writer = Writer(choices, helpers, differentiable, may_raise)
    functions.append(writer.function("program", results, choices.choice([1, 2, 2, 3])))
    first, second = choices.sample([5, 6, 7, 9], 2)
    sizes = [first, first, second, choices.choice([2, 3, 8]), second]
    return Program("\n".join(functions), [sample_of(numbers, size) for size in sizes])
