"""Seeded straight-line programs full of views and writes, as source text.

They grow as those of `random_programs` do and take the same arguments, which they may change.
`table` is a global array.
"""

import random
import re
import warnings
from typing import NamedTuple

import numpy as np
import random_programs as pure
from random_programs import FLOATS, LARGEST_VALUE, PARAMETERS

VIEWS = """
    {x}[{slices}]; {x}[{slices}]; {x}[{slices}]; {x}[{slices}, ...]; {x}.T; {x}.transpose({order})
    np.flip({x}, {axis}); np.expand_dims({x}, {axis}); {x}[None]; {x}[len({x}) // 2 :]
    {x}[..., {x}.shape[-1] // 2]; np.asarray({x}); {x}[picks[0] % len({x})]
"""
RESHAPES = "{x}.ravel(); {x}.reshape({x}.shape[::-1]); {x}.reshape(-1, {x}.shape[-1])"
FRESH = "{x}.copy(); {x}.flatten(); np.zeros_like({x}); np.ones({x}.shape); np.array({x})"

# {x} is written to. {op} is an assignment, and {update} one that reads its target.
SLICED = """
    {x}[{slices}] {op} {y}; {x}[{slices}] {op} {y}[{slices}]; {x}[{slices}] {op} {y}[{other}]
    {x}[{slices}] {op} {x}[{other}]; {x}[{slices}] {op} 0.25; {x}[{slices}] {op} np.sin({y})
    {x}[{slices}] {op} {y}.sum() / (1 + {y}.size); {x}[...] {op} {y} * {z}
    {x}[picks[0] % len({x})] {op} {y}[-1]; {x}[..., len({y}) % {x}.shape[-1]] {op} 0.5
"""
OVERLAPPING = """
    {x}[1:] {op} {x}[:-1]; {x}[:-1] {op} {x}[1:]; {x}[..., 1:] {op} np.sin({x}[..., :-1])
    {x}[...] {op} np.flip({x}, {axis}); {x}[...] {op} {x}.T; {x}[...] {op} {x}[0]
    {x}[1:-1] {op} 0.5 * ({x}[2:] + {x}[:-2]); {x}[...] {op} {x}.mean({axis}, keepdims=True)
    {x}[..., 1:-1] {op} {x}[..., 2:] - {x}[..., :-2]; {x}[0], {x}[-1] = {x}[-1], {x}[0]
    {x}[...] {op} np.roll({x}, {small}, {axis}); {x}[...] {op} {x}[..., -1:]
"""
WHOLE = """
    {x} {update} {y}; {x} {update} np.tanh({y}); {x} /= 1 + {y} * {y}; {x} {update} 0.75
    np.add({y}, {z}, out={x}); np.multiply({x}, {y}, {x}); np.sin({y}, out={x}); {x}.fill(0.5)
    np.sin({y}[{slices}], out={x}[{slices}]); np.copyto({x}, {y})
    np.cumsum({x}[1:], {axis}, out={x}[:-1])
    np.matmul({y}, {z}, out={x}); np.mean({y}, 0, out={x}); {x}.fill({y}.sum() / (1 + {y}.size))
"""
PICKED = """
    {x}[picks % len({x})] {op} {y}[picks[::-1] % len({y})]; {x}[picks % len({x})] {op} {y}
    {x}[..., picks % {x}.shape[-1]] {op} np.sin(picks); {x}[picks % len({x}), 1:] {op} {y}[0, 1:]
    {x}[picks % len({x}), picks[::-1] % {x}.shape[1]] {op} {y}[picks % len({y}), 0]
    {x}[picks % len({x}), :, -1] {op} 0.5; {x}[[0, -1, 0]] {op} {x}[[-1, 0, 0]]
    {x}[np.arange(len({x}))[::-1]] {op} {y}; np.add.at({x}, picks % len({x}), {y}[0] / len(picks))
    np.subtract.at({x}, (..., picks % {x}.shape[-1]), np.sin(picks) / len(picks))
    np.add.at({x}, np.arange(len({x})) // 2, {y})
"""
MASKED = """
    {x}[{key} > 0] {op} 0.5; {x}[{key} > 0] {op} {y}[{key} > 0]; {x}[..., {key} < 0] {op} -0.5
    {x}[{key} > 0] = {y}.sum() / (1 + {y}.size); {x}[..., {key} < 0] {op} {y}[..., {key} < 0]
"""
READING = [pure.ELEMENTWISE, pure.ELEMENTWISE, pure.REDUCING, pure.MOVING, pure.PRODUCTS]
FIELDS = ("slices", "other", "key", "axis", "axes", "order", "small", "op", "update")
TABLE = np.sin(np.arange(12.0)).reshape(3, 4)


class Sample(NamedTuple):
    seed: int
    sizes: tuple[int, int, int]
    layouts: list[str]

    def arguments(self):
        """New arrays each time, with the same contents."""
        return pure.arguments_for(np.random.default_rng(self.seed), self.sizes, self.layouts)

    def like(self, args):
        """Copies of `args` in this sample's layouts."""
        floats = (pure.laid_out(x.copy(), y) for x, y in zip(args, self.layouts, strict=False))
        return [*floats, *args[FLOATS:]]


class Program(NamedTuple):
    source: str
    samples: list[Sample]

    def function(self):
        """With a `table` of its own."""
        scope = {"np": np, "table": TABLE.copy()}
        exec(self.source, scope)
        return scope["program"]


def _scope_after(lines, sample):
    scope = {"table": TABLE.copy(), **dict(zip(PARAMETERS, sample.arguments(), strict=True))}
    exec("\n".join(lines), {"np": np}, scope)
    return {"np": np, **scope}


def _wrote(form, line, target, scope):
    """Run a write, and say if it is any good here."""
    if not isinstance(scope[target], np.ndarray) or not scope[target].flags.writeable:
        return False
    words = set(re.findall(r"\w+", line)) - {"np"}
    shapes = [np.shape(scope[word]) for word in words if word in scope]
    sizes = [pure.broadcast_size([one, other]) for one in shapes for other in shapes]
    if "picks %" in form:
        sizes = [len(scope["picks"]) * np.prod(s) / max(min(s), 1) for s in shapes if s]
    if max(sizes, default=0) > pure.MOST_ELEMENTS:
        return False
    try:
        with warnings.catch_warnings(action="error"):
            exec(line, dict(scope))
    except (ArithmeticError, IndexError, TypeError, ValueError, Warning):
        return False
    return bool(np.all(abs(scope[target]) < LARGEST_VALUE))


def generate(seed, *, large=False, smooth=False, outside=(*PARAMETERS[:FLOATS], "table")):
    """It writes to no outside arrays but those named. With `smooth` it has no kinks."""
    choices = random.Random(seed)
    sizes, layouts = pure.sizes_and_layouts(choices, large)
    samples = [Sample(3 * seed + place, each, layouts) for place, each in enumerate(sizes)]
    scopes = [_scope_after([], sample) for sample in samples]
    reading = READING + ([] if smooth else [pure.KINKED])
    lines, length = [], choices.randint(5, 18)
    # Indices come before any write to an outside array, as a bad one could not be undone.
    local_steps = choices.choice([0, length // 2, length]) if outside else length
    while len(lines) < length:
        is_local = len(lines) < local_steps
        writes = [SLICED, SLICED, OVERLAPPING, WHOLE] + [PICKED, PICKED, MASKED] * is_local
        values = [VIEWS, VIEWS, VIEWS, FRESH, choices.choice(reading), choices.choice(reading)]
        values += [RESHAPES] * (choices.random() < 0.3) + [pure.PICKING] * is_local
        is_write = bool(lines) and choices.random() < 0.8
        form = pure.form_from(writes if is_write else values, choices)
        if not is_local and "picks" in form:
            continue
        target, line = pure.filled_in(form, choices, scopes[0], FIELDS, recency=0.5)
        if is_write and line.startswith("table "):  # `table += 1` would also bind a global
            line = line.replace("table", "table[...]", 1)
        if not is_write:
            if pure.assigned(name := f"v{len(lines):02}", form, line, scopes):
                lines.append(f"{name} = {line}")
            continue
        fixed = [name for name in (*PARAMETERS, "table") if is_local or name not in outside]
        if any(np.may_share_memory(s[target], s[name]) for s in scopes for name in fixed):
            continue
        for place, scope in enumerate(scopes):
            if not _wrote(form, line, target, scope):
                scopes[: place + 1] = (_scope_after(lines, each) for each in samples[: place + 1])
                break
        else:
            lines.append(line)
    names = [name for name in scopes[0] if name.startswith("v")]
    outputs = [name for name in names if choices.random() < 0.6] or names
    choices.shuffle(samples)
    return Program(pure.source_of(lines, outputs), samples)
