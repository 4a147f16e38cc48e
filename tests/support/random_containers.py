"""Random programs on lists, objects, dicts, sets and deques that refer to one another."""

import collections
import heapq
import linecache
import math
import random

import numpy as np


class Cell:
    def __init__(self, value, link=None):
        self.value, self.link, self.items = value, link, [value]

    def total(self, depth):
        if self.link is None or depth == 0:
            return self.value
        return self.value + 0.5 * self.link.total(depth - 1)


class Other(Cell):
    def total(self, depth):
        self.value = math.sin(self.value)
        return self.value


PARAMETERS = "x, k, a, grid, cells, table"
_START = [
    "b, c = [float(x[0]), 1.0], [0.5] * (k + 2)",
    "p, q = Cell(float(x[1])), cells[0]",
    "own, pairs, heap = [p, Cell(0.25, p)], [(0, 1.0)], [(1.0, 0)]",
    "d, groups, seen = {0: 0.5}, collections.defaultdict(list), set()",
    "queue, t, n = collections.deque([0.0]), 0.0, 1",
]
_NAMES = "t, n, b, c, p, q, own, pairs, heap, d, groups, sorted(seen), queue"
_TOTAL = (
    "t + sum(b) + sum(c) + sum(a) + p.value + sum(q.items) + sum(d.values()) + sum(queue)"
    " + sum([each.value for each in own]) + pairs[-1][1] + heap[0][0]"
)


def arguments(seed):
    """Fresh outside objects, of which some have two names."""
    choices = random.Random(seed)
    cells = [choices.choice([Cell, Cell, Other])(i / 7) for i in range(choices.choice([3, 15]))]
    for cell in cells:
        cell.link = choices.choice([None, *cells])
    grid = [[i + j / 4 for j in range(1 + i % 3)] for i in range(choices.choice([3, 14]))]
    a = choices.choice([[0.5, 1.5, 2.5], [0.5, 1, 2.5], grid[1], cells[1].items])
    return np.linspace(-1.1, 1.3, 7) + seed % 5 / 9, seed % 3 + 1, a, grid, cells, {1: 0.5, 4: 2.0}


class _Writer:
    def __init__(self, seed, is_smooth):
        self._random, self._is_smooth = random.Random(seed), is_smooth
        self.lines, self._loops = [], []

    def _pick(self, *choices):
        chosen = self._random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def integer(self):
        known = ["n", "k", "2", *self._loops, *self._loops, f"len({self.items(1)})"]
        return self._pick(*known, lambda: f"({self._pick(*known)} * 3 + {self._pick(*known)})")

    def _in(self, name):
        return f"{name}[{self.integer()} % len({name})]"

    def cell(self, depth=0):
        choices = ["p", "q", lambda: self._in("own"), lambda: self._in("cells")]
        return self._pick(*choices, *[lambda: f"({self.cell(1)}.link or p)"] * (not depth))

    def items(self, depth=0):
        deeper = [lambda: self._in("grid"), lambda: f"{self.cell(1)}.items"]
        return self._pick("a", "b", "c", *(deeper if not depth else ()))

    def number(self, depth=0):
        choices = [
            *("t", "0.75", lambda: f"float({self._in('x')})", lambda: f"float({self._in('x')})"),
            lambda: f"{self.items()}[{self._pick('0', '-1')}]",
            lambda: self._in(self._pick("a", "b", "c")),
            lambda: f"{self.cell()}.value",
            lambda: f"{self._pick('d', 'table')}.get({self.integer()} % 5, 0.25)",
            lambda: f"{self._in('pairs')}[1]",
        ]
        deeper = [
            lambda: f"math.sin({self.number(1)} * {self.number(1)})",
            lambda: f"({self.number(1)} - {self.number(1)}) / 2",
            lambda: f"{self.cell()}.total(n % 4)",
            lambda: f"math.tanh(sum({self.items()}))",
            lambda: f"max({self.items()})",
        ]
        return self._pick(*choices, *(() if depth else deeper))

    def test(self):
        choices = [
            lambda: f"{self.integer()} % 2",
            lambda: f"{self._in('x')} > 0.05",
            lambda: f"{self.cell()} is {self.cell()}",
            lambda: f"{self.items()} is {self.items()}",
            lambda: f"{self.cell()}.link is None",
            lambda: f"{self.integer()} % 5 in {self._pick('seen', 'd', 'table', 'groups')}",
        ]
        return self._pick(*choices)

    def simple(self):
        number, cell, items, key = self.number, self.cell, self.items, self.integer
        table, own = self._pick("d", "d", "table"), self._pick("b", "c")
        return self._pick(
            lambda: f"t = math.sin(t + {number()})",
            lambda: f"t = math.sin(t + {number()})",
            lambda: f"n = ({key()} + 1) % 7",
            lambda: f"{items()}.append({number()})",
            lambda: f"{items()}[-1] = {number()}",
            lambda: f"{self._in(own)} += {number()}",
            lambda: f"{items()}.insert({key()}, {number()})",
            lambda: f"{items()}.{self._pick('reverse', 'sort')}()",
            lambda: f"{own}.extend({items()}[:2])",
            lambda: f"if len({own}) > 1: t += {own}.pop({self._pick('', '0')})",
            lambda: f"{own} = {self._pick(items, lambda: items() + '[-3:]', f'[{number()}, t]')}",
            "b, c = c, b",
            lambda: f"{self._in('grid')} = {items()}",
            lambda: f"{cell()}.items = {items()}",
            lambda: f"{cell()}.value = {number()}",
            lambda: f"{cell()}.value += {number()}",
            lambda: f"{cell()}.link = {self._pick(cell, 'None', f'Cell({number()})')}",
            lambda: f"{self._pick('p', 'q')} = {self._pick(cell, f'Cell({number()}, {cell()})')}",
            lambda: (
                f"{self._pick('own', 'cells')}.append({self._pick(cell, f'Other({number()})')})"
            ),
            lambda: f"pairs.append(({key()}, {number()}))",
            lambda: f"{table}[{key()} % 5] = {number()}",
            lambda: f"t += {table}.pop({key()} % 5, 0.5)",
            lambda: f"groups[{key()} % 3].append({number()})",
            lambda: f"seen.{self._pick('add', 'add', 'discard')}({key()} % 5)",
            lambda: f"queue.{self._pick('append', 'appendleft')}({number()})",
            "if len(queue) > 1: t += queue.popleft()",
            lambda: f"heapq.heappush(heap, ({number()}, {key()}))",
            "if len(heap) > 1: t += heapq.heappop(heap)[0]",
        )

    def _risky(self):
        return self._pick(
            lambda: f"t += {self.items()}[{self.integer()}]",
            lambda: f"t += {self._pick('d', 'table')}[{self.integer()} % 5]",
            lambda: f"t += {self.cell()}.link.value",
        )

    def block(self, depth):
        for _ in range(self._random.randint(1, 3) + 2 * (depth == 1)):
            self._statement(depth)

    def _statement(self, depth):
        def line(text, deeper=0):
            self.lines.append("    " * (depth + deeper) + text)

        kind = self._random.choice("sssssffiioet" if depth < 3 else "s")
        if kind == "f":
            line(f"for i{depth} in range({self._pick('k + 3', '6', 'len(x)')}):")
            self._loops.append(f"i{depth}")
            self.block(depth + 1)
            self._loops.pop()
        elif kind == "i":
            for opening in [f"if {self.test()}:", "else:"][: self._random.randint(1, 2)]:
                line(opening)
                self.block(depth + 1)
        elif kind == "o":
            line(f"for q in {self._pick('own', 'cells')}[:4]:")
            self.block(depth + 1)
        elif kind == "t":
            line("try:")
            line(self._risky(), 1)
            line("except (LookupError, AttributeError):")
            line(self.simple(), 1)
        else:
            is_risky = kind == "e" and not self._is_smooth and self._random.random() < 0.3
            line(self._risky() if is_risky else self.simple())


def random_program(seed, is_smooth=False):
    """A function of the `arguments`, and its text. A smooth one gives a float, and never raises."""
    writer = _Writer(seed, is_smooth)
    writer.block(1)
    lines = [f"def program({PARAMETERS}):", *(f"    {line}" for line in _START), *writer.lines]
    source = "\n".join([*lines, f"    return {_TOTAL if is_smooth else _NAMES}\n"])
    name = f"<containers {seed} {is_smooth}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {"collections": collections, "heapq": heapq, "math": math, "Cell": Cell, "Other": Other}
    exec(compile(source, name, "exec"), scope)
    return scope["program"], source
