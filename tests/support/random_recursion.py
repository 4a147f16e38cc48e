"""Seeded programs in the manner of `random_loops`, whose helper recurs or is a generator."""

import random

import numpy as np
from random_loops import FORMS, Program, Writer, sample_of

# What a recursion passes on. It stays a function only if the arrays that it writes stay the same.
SAME = "x, y, m, {leaf}, picks, {less}"
OTHERS = [
    "{vector}, {fresh}, {matrix}, {scalar}, picks, {less}",
    "y, x, m.T, {leaf}, picks[::-1], {less}",
    "u[1:], x[:-1], w[1:, 1:], {leaf}, picks[1:] % (size - 1), {less}",
]
# What it returns, and how its caller takes that.
RETURNS = {
    "s": ["s = {}", "t = 0.5 * t + 0.4 * {}", "s = np.sin(t + {})", "{}", "u[0] += 0.1 * {}"],
    "np.sin(s + t), v": ["t, _ = {}", "s, _ = {}", "u[:2] = {}[1][:2]"],
    "np.cos(u + s)": ["s = {}[-1]", "u[-2:] *= {}[:2]"],
    "(None if c % 2 else t), c": ["d = {}[1] % 11", "s = {}[0] or 0.25"],
}
SOURCES = """
    helper(x, y, m, {leaf}, picks, n); helper(x, u, w, p, picks, n); helper(u, y, m, s, picks, 2)
    (np.sin(a + p) for a in helper(y, x, m, p, picks, n)); (a * x[0] for a in {row} if a > -0.3117)
    (x[a] * y[b] for a in range(size) for b in range(a)); map(np.cos, helper(x, y, m, t, picks, n))
"""
CONSUMERS = {
    "source": SOURCES,
    "loop": """
        {e} in {source}; {e} in {source}; _, {e} in enumerate({source}); {i} in range(size)
        {e}, {i} in zip({source}, picks); {i}, {e} in zip(range(size), {source})
    """,
    "consumer": """
        {name} = np.sin(sum({source})); {name} = max({source}, default=0.5)
        flag = any(a > 0.2113 for a in {source}); flag = all(a < 0.7113 for a in {source})
        {name} = next({source}, 0.25); d = len(list({source})) % 11
        {name} = np.sin(np.sum(np.array([a * 0.5 for a in {source}])))
    """,
}


class _Mixer(Writer):
    """Writes a function in which some statements are of another kind."""

    chance = 0.3

    def statement(self, room, in_loop):
        if self.choices.random() < self.chance and (lines := self.special(in_loop)):
            return lines
        return super().statement(room, in_loop)


class _Recursive(_Mixer):
    def __init__(self, choices, style, may_raise):
        super().__init__(choices, [], style == "copies", may_raise)
        self.forms = FORMS | {"less": "n - 1; n - 1; n - 1 - c % 2"}
        if style == "reads":  # so that it can be given any arrays without copying them
            own = FORMS["write"].replace("{vector}", "u").replace("{matrix}", "w")
            self.forms["write"] = own.replace("{part}", "u[{index}:]")
        self.arguments = [SAME] + OTHERS * (style != "writes")
        self.returned, self.calls_left = choices.choice(list(RETURNS)), 2

    def special(self, in_loop):
        if self.calls_left < 1 + in_loop:  # or the calls would be too many
            return []
        self.calls_left -= 1 + in_loop
        return [self.recursion(self.choices.choice(self.arguments))]

    def recursion(self, arguments):
        use = self.choices.choice(RETURNS[self.returned])
        return self.fill(use.format(f"helper({arguments})"))

    def source(self):
        lines = self.function("helper", self.returned, 1).splitlines()
        start = 1 + next(n for n, line in enumerate(lines) if "counts =" in line)
        base = self.choices.choice(["n <= 0", "n <= 0", "n <= 0 or (n < 3 and {test})"])
        first = [self.fill(f"if size < 3 or {base}:"), f"    return {self.returned}"]
        later = [line for _ in range(self.calls_left) for line in self.special(False)]
        place = self.choices.choice([start, -1])
        lines[place:place] = ["    " + line for line in later]
        lines[start:start] = ["    " + line for line in first]
        return "\n".join(lines)


class _Caller(_Mixer):
    def special(self, in_loop):
        return [self.fill(self.use)]


class _Generator(_Mixer):
    chance = 0.45

    def special(self, in_loop):
        forms = ["yield {scalar}", "yield {leaf}", "yield s", "yield from {vector}[:{index}]"]
        return [self.fill(self.choices.choice(forms))]


class _Consumer(_Mixer):
    forms, chance = FORMS | CONSUMERS, 0.15

    def special(self, in_loop):
        if self.choices.random() < 0.7:
            return [self.field("consumer")]
        steps = ["items = {source}", "for _ in range(size + n):", "    if {test}:"]
        return [*map(self.fill, [*steps, "        s = np.sin(s + next(items, 0.25))"])]


def _recursion(choices, results, is_pure, may_raise):
    helper = _Recursive(choices, choices.choice(["writes", "reads", "copies"]), may_raise)
    caller = _Caller(choices, [], is_pure, may_raise)
    use = choices.choice(RETURNS[helper.returned])
    caller.use, caller.chance = use.format("helper(x, y, m, {leaf}, picks, 2 + n % 2)"), 0.1
    *lines, last = caller.function("program", results, 1).splitlines()
    return "\n".join([helper.source(), *lines, "    " + caller.fill(caller.use), last])


def _generators(choices, results, is_pure, may_raise):
    helper = _Generator(choices, [], False, may_raise).function("helper", "", choices.randint(1, 2))
    *lines, last = helper.splitlines()
    helper = "\n".join([*lines, choices.choice(["    yield t", "    if False: yield"]), last, ""])
    consumer = _Consumer(choices, [], is_pure, may_raise)
    return helper + consumer.function("program", results, choices.randint(1, 2))


KINDS = {"recursion": _recursion, "generators": _generators}


def generate(kind, seed, *, differentiable=False):
    """A `differentiable` one returns a float, writes no argument, and does not raise."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    results = "s, t, c, d, flag, u, v, w"
    if differentiable:
        results = "np.sin(s + 2 * t) + np.sin(u + 2 * v + 3 * x - y) @ np.cos(w + 2 * m).sum(0)"
    may_raise = not differentiable and choices.random() < 0.15
    source = KINDS[kind](choices, results, differentiable, may_raise)
    return Program(source, [sample_of(numbers, size) for size in (5, 5, 6, 3)])
