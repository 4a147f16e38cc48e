"""Random element-by-element loops over a table, long enough for every loop pass to take part."""

import random

import numpy as np

STEPS = [
    "0.5 * {} + 0.3 * {}",
    "np.tanh({} - {})",
    "min({}, {})",
    "max({}, 0.7 * {})",
    "np.exp(-{} ** 2) * np.sin({})",
    "np.log(2 + {} ** 2) / (2 + np.cos({}))",
    "({} if k[i] > 1 else 0.5 * {})",
    "0.1 * (i - j) / n * {} + 0.2 * {}",
]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.leaves = ["x[i]", "y[j]", "a[i, j]", "x[i - 1]"]

    def cell(self):
        down, across = self.random.choices(["", "", " - 1", " - 1", " + 1", " - 2", " + 2"], k=2)
        return f"t[i{down}, j{across}]"

    def value(self, depth):
        if depth == 0:
            leaf = self.random.choice(self.leaves)
            return self.cell() if leaf == "t" else leaf
        operands = (f"({self.value(self.random.randrange(depth))})" for _ in range(2))
        return self.random.choice(STEPS).format(*operands)

    def statement(self, kind):
        value = self.value(self.random.randint(1, 3))
        return {
            "cell": f"t[i, j] = {value}",
            "neighbour": f"{self.cell()} += 0.1 * ({value})",
            "row": f"rows[i] += 0.1 * ({value})",
            "column": f"columns[j] = {value}",
            "sum": f"total += {value}",
            "some": f"if a[i, j] > 0: total -= {value}; count += 1",
            "peak": f"peak = max(peak, {value})",
            "state": f"state = 0.5 * state + {value}; t[i, j] = np.log(1 + state**2)",
        }[kind]

    def loop(self, name, length):
        spans = ["2, {0} - 2", "2, {0} - 2", "{0} - 3, 1, -1", "2, {0} - 2, 2"]
        spans += ["i, m - 2"] * (name == "j")
        return f"for {name} in range({self.random.choice(spans).format(length)}):"

    def source(self):
        pick = self.random
        self.leaves += pick.choice([[], ["t"] * 4, ["t"] * 4, ["t", "columns[j - 1]"]])
        kinds = pick.sample(
            ["cell", "cell", "neighbour", "row", "column", "sum", "sum", "some", "peak", "state"],
            pick.randint(1, 3),
        )
        lines = [
            "n, m = a.shape",
            "t, rows, columns = a * 0.5, np.zeros(n), y * 0.3",
            f"total, count, peak, state = {pick.choice(['0', '0.0', '1.5'])}, 0, -1.0, x[0]",
            self.loop("i", "n"),
            *["    state = x[i]"] * (pick.random() < 0.2),
            f"    {self.loop('j', 'm')}",
            *(f"        {self.statement(kind)}" for kind in kinds),
            *["    rows[i] *= state"] * (pick.random() < 0.2),
            "weights = np.cos(np.arange(m))",
            "return np.sin(t @ weights + rows).sum() + columns @ weights + total + peak + count",
        ]
        return "\n    ".join(["def sweep(a, x, y, k):", *lines])


def generate(seed):
    """The function, its source, and inputs of two sizes: one static, and one that is not."""
    source, scope = _Writer(seed).source(), {"np": np}
    exec(source, scope)
    numbers = np.random.default_rng(seed)
    shapes = [numbers.integers(14, 45, 2), (41, 141)]
    samples = [
        (
            numbers.normal(size=(n, m)),
            numbers.normal(size=n),
            numbers.normal(size=m),
            numbers.integers(0, 4, n),
        )
        for n, m in shapes
    ]
    return scope["sweep"], source, samples
