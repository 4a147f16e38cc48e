"""Seeded programs that mix array work with the rest of Python, as source text.

A program is a module whose `main` takes two vectors `x` and `y`, a vector of indices `picks`, an
int `n`, an object `box`, a list `log`, a dict `table` and a generator `rng`. Every statement keeps
floats moderate and compares them across an odd offset, so rounding does not decide a branch.
"""

import random
import re
from typing import NamedTuple

import numpy as np

PARAMETERS = "x, y, picks, n, box, log, table, rng"
PRELUDE = """\
import contextlib, json, random
import numpy as np

COUNT, LEVEL, SEEN = 0, 0.5, []

class Box:
    def __init__(self, value):
        self.value, self.count, self.array, self.depth = value, 0, np.linspace(0, 1, 6), 0
    def bump(self, amount):
        self.count += 1
        self.value = 0.5 * self.value + 0.4 * amount
        return self.value
    @property
    def half(self):
        return self.value / 2
    def __enter__(self):
        self.depth += 1
        return self
    def __exit__(self, kind, error, traceback):
        self.depth -= 1
        self.count += 2
        return kind is IndexError

def make_counter():
    total = 0
    def counter(step):
        nonlocal total
        total += step
        return total
    return counter

counter = make_counter()

def opaque(value):
    return json.loads(json.dumps(float(value)))

def meddle(box, array):
    exec("box.count += 1; array[0] *= 0.5; globals()['COUNT'] += 1", globals(), locals())

def peek(box, log, table):
    SEEN.append(eval("COUNT, box.count, len(log), table['hits']", globals(), locals()))
"""
OPENING = """\
global COUNT, LEVEL
s, t, c, big, u, own, mine = 0.25, x[0], 1, 3, np.cos(y), [], Box(0.125)
def nudge(amount):
    nonlocal t
    t = 0.5 * t + 0.3 * amount
    return t\
"""

# A field is filled from the table of its name, or else by the `_Writer` method of its name.
FORMS = {
    "vector": "x; y; u; u; box.array",
    "object": "box; box; mine",
    "leaf": """
        s; s; t; {vector}[{index}]; {vector}[{index}]; {object}.value; {object}.half; LEVEL
        table['level']; 0.3
    """,
    "scalar": """
        {leaf}; np.sin({leaf} + {leaf}); 0.5 * ({leaf} - {leaf}); np.tanh({vector}.sum()); {call}
        np.cos({vector} @ {vector}); ({leaf} if {test} else {leaf}); 0.1 * ({integer} % 5)
        np.sin({leaf} * {leaf}); 0.5 * {leaf} + 0.4 * {rare}
    """,
    "rare": """
        opaque({leaf}); opaque({leaf}); nudge({leaf}); {object}.bump({leaf}); rng.random()
        np.random.uniform(-1, 1); random.random(); np.sin(rng.normal({leaf})); {call}
        np.sin(sum([{leaf} * k for k in range(3)])); max(opaque(k) for k in {vector}[:2])
    """,
    "array": """
        np.sin({vector} + {leaf}); 0.5 * ({vector} + {vector}[::-1]); np.cos({vector} * {vector})
        np.tanh({vector} + rng.normal(size=6)); np.sin({vector} * {rare}) * 0.5 + 0.1
    """,
    "integer": """
        c; n; {index}; COUNT; {object}.count; table['hits']; len(log); len(own); big % 7
        picks[{index}]; counter(1); int(rng.integers(4))
    """,
    "test": """
        {leaf} > 0.2537; {leaf} < {leaf} + 0.0119; {integer} % 2 == 0; {integer} % 3 == 1
        {index} == 2; ({test} and {test}); ({test} or {test}); {rare} > 0.3113
    """,
    "work": """
        s = {scalar}; t = {scalar}; s = 0.5 * s + 0.4 * {scalar}; s, t = t, s; c += 1; u = {array}
        u = {array}; {vector}[{index}] = {scalar}; {vector}[{index}] = {scalar}; {vector} *= 0.9
        {vector}[1:] = 0.5 * ({vector}[1:] + {vector}[:-1]); {vector}[:] = {array}
        c = int({integer}) % 11
    """,
    "effect": """
        COUNT += 1; LEVEL = {scalar}; {object}.value = {scalar}; {object}.count += 1; counter(2)
        {object}.bump({scalar}); box.array = {array}; log.append({scalar}); own.append({scalar})
        table['hits'] += 1; table['level'] = {scalar}; table[c % 3] = {leaf}; nudge({scalar})
        log.append((c, {leaf})); log[0] = {leaf}; table.pop(1, None); box.extra = {integer}
        log.append({array}); rng.shuffle({vector})
    """,
    "show": """
        print('at', {integer}); print(f"{{{leaf} + 7:.4f}}", c, sep='|'); print(big, end=' ')
        print('%d: %.3f' % ({integer}, {scalar} + 7)); print(({vector} + 7).round(3))
    """,
    "opaque": """
        s = opaque({scalar}); meddle({object}, {vector}); peek(box, log, table); id(u)
        u = {array} * opaque({leaf}); t = np.sin({leaf} + opaque({leaf}) * {leaf})
    """,
    "risk": """
        s = {vector}[picks[{index}]]; {vector}[picks[{index}]] = {scalar}; t = {vector}[c]
        big = big * 1000003 % 10**30 + c; big *= 40009; c = 12 // (n - c) % 5; s = np.sin(late)
        late = {leaf}; assert {integer} % 7 != 6, c; u = np.sin({vector}[picks])
    """,
}
FORMS = {name: re.split(r"; |\s*\n\s*", text.strip()) for name, text in FORMS.items()}
LOOPS = (
    "for {i} in range(n):",
    "for {i} in range(6):",
    "for {i} in range(5, 0, -2):",
    "for {i}, s in enumerate({vector}):",
    "for {i}, t in zip(range(n), {vector}):",
    "for {i}, (s, t) in enumerate(zip({vector}, {vector}[1:])):",
    "for {i} in (0, 3):",
    "for {i} in reversed(range(n)):",
)
CONTEXTS = (
    "box",
    "mine as entered",
    "contextlib.suppress(IndexError)",
    "np.errstate(all='ignore')",
)
CAUGHT = ("IndexError", "(LookupError, ArithmeticError)", "Exception")


class Program(NamedTuple):
    source: str  # it follows the prelude
    samples: list[tuple]  # of `x`, `y`, `picks` and `n`

    def module(self):
        scope = {"__name__": "program"}
        exec(compile(PRELUDE + self.source, "<program>", "exec"), scope)
        return scope


class _Writer:
    def __init__(self, choices, helpers):
        self.choices, self.helpers = choices, helpers
        self.indices = []
        # A program with only a few kinds of statement gets further before CPython takes over.
        self.kinds = ["work"] * 4 + choices.choices(["effect", "show", "opaque", "risk"], k=3)

    def fill(self, form):
        return form.format_map(self)

    def __getitem__(self, field):
        if field in FORMS:
            return self.fill(self.choices.choice(FORMS[field]))
        return getattr(self, field)()

    def index(self):
        return self.choices.choice([*self.indices * 3, "0", "-1", "c % 6"])

    def call(self):
        if not self.helpers:
            return self["leaf"]
        vectors = self.fill("{vector}, {vector}")
        return f"{self.choices.choice(self.helpers)}({PARAMETERS.replace('x, y', vectors)})"

    def block(self, depth, least=1):
        count = self.choices.randint(least, least + 2)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def statement(self, depth):
        if depth and self.choices.random() < 0.45:
            compound = [self.loop] * 4 + [self.branch] * 2 + [self.attempt, self.context]
            return self.choices.choice(compound)(depth - 1)
        return [self[self.choices.choice(self.kinds)]]

    def loop(self, depth):
        name = f"i{len(self.indices)}"
        head = [self.fill(self.choices.choice(LOOPS).replace("{i}", name))]
        if self.choices.random() < 0.25:
            test = self.choices.choice(["", " and {leaf} < 0.8713"])
            head = [f"{name} = -1", self.fill(f"while {name} < n - 1{test}:"), f"    {name} += 1"]
        self.indices.append(name)
        body = self.block(depth, least=2)
        self.indices.pop()
        return head + body + self.sometimes("else:", 0.1)

    def sometimes(self, head, chance):
        return [head, *self.block(0)] if self.choices.random() < chance else []

    def jump(self):
        jumps = ["return s", "raise KeyError(c)", *["break", "continue"] * 2 * bool(self.indices)]
        return [f"    {self.choices.choice(jumps)}"] * (self.choices.random() < 0.25)

    def branch(self, depth):
        head = self.fill("if {test}:")
        return [head, *self.block(depth), *self.jump(), *self.sometimes("else:", 0.4)]

    def attempt(self, depth):
        lines = ["try:", *self.block(depth), f"    {self['risk']}"]
        if self.choices.random() < 0.3:
            return [*lines, "finally:", *self.block(0)]
        lines += [f"except {self.choices.choice(CAUGHT)} as error:", "    print(repr(error))"]
        lines += self.block(0) + self.jump()
        return lines + self.sometimes("else:", 0.2) + self.sometimes("finally:", 0.3)

    def context(self, depth):
        return [f"with {self.choices.choice(CONTEXTS)}:", *self.block(depth), *self.jump()]

    def function(self, name, depth, result):
        opening = [f"    {line}" for line in OPENING.splitlines()]
        body = [*opening, *self.block(depth, least=depth), f"    return {result}"]
        return "\n".join([f"def {name}({PARAMETERS}):", *body, ""])


def generate(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    helpers, parts = [], []
    for number in range(choices.randint(0, 2)):
        parts.append(_Writer(choices, helpers[:]).function(f"helper{number}", 1, "np.sin(s + t)"))
        helpers.append(f"helper{number}")
    parts.append(_Writer(choices, helpers).function("main", 3, "s, t, c, big, u, own, mine, x"))
    samples = []
    for number in range(5):
        picks = numbers.integers(0, 8 if number % 2 else 6, 6)
        samples.append((*numbers.uniform(-1, 1, (2, 6)), picks, int(numbers.integers(2, 7))))
    return Program("\n".join(parts), samples)
