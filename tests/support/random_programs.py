"""Seeded straight-line array programs, as source text.

A program takes the arrays `PARAMETERS`, whose shapes are made of three sizes. It is grown by
trying random steps with NumPy on several samples, and keeping those that work on all of them.
Values stay moderate, and only `picks` and the keys decide masks and indices, so that neither
rounding nor a finite difference can send two correct runs different ways.
"""

import math
import random
import re
import warnings
from typing import NamedTuple

import numpy as np
from oracle import assert_close

PARAMETERS = ("a", "b", "c", "d", "e", "picks", "key_a", "key_c", "key_e")
FLOATS = 5  # the leading parameters, which may be differentiated
MOST_ELEMENTS = 600_000
LARGEST_VALUE = 50.0

SMALL = [(3, 4, 2), (5, 2, 3), (7, 9, 4), (17, 33, 5), (8, 16, 3), (4, 4, 4), (2, 67, 6)]
DEGENERATE = [(0, 3, 2), (4, 0, 2), (1, 5, 3), (6, 1, 1), (3, 4, 0), (1, 1, 1)]
LARGE = [(401, 263, 2), (35_003, 3, 2), (3, 35_003, 2), (64, 65, 31)]

# {x}, {y} and {z} are earlier values; {axis} and {axes} belong to {x}.
ELEMENTWISE = """
    {x} + {y}; {x} - {y}; {x} * {y}; {x} * {y} + {z}; {x} / (1 + {y} * {y}); np.tanh({x})
    np.sin({x}); np.exp(-({x} ** 2)); np.log(1 + {x} ** 2); np.sqrt(1 + {x} ** 2); 0.5 * {x} - 1
    np.logaddexp({x}, {y}); np.where({key} > 0, {x}, {y}); {x} * ({key} < 0.3)
"""
REDUCING = """
    {x}.sum({axes}) / (1 + {x}.size) ** 0.5; {x}.sum({axis}, keepdims=True); {x}.sum({axis})
    {x}.mean({axes}); {x} - {x}.mean({axis}, keepdims=True); {x}.var({axis}); np.mean({x} * {y})
    {x} / (1 + ({x} ** 2).sum({axes}, keepdims=True)); np.prod(1 + {x} / (1 + {x}.size), {axes})
    np.cumsum({x}, {axis}) / (1 + {x}.size) ** 0.5; np.cumprod(1 + {x} / (1 + {x}.size), {axis})
    np.cumsum({x}) / (1 + {x}.size)
"""
MOVING = """
    {x}[{slices}]; {x}[{slices}]; {x}.T; {x}.transpose({order}); {x}.ravel(); {x}.T.ravel()
    {x}.reshape({y}.shape); {x}.reshape({x}.shape[::-1]); {x}.reshape(-1, {x}.shape[-1])
    np.flip({x}, {axis}); np.roll({x}, {small}, {axis}); np.expand_dims({x}, {axis}); {x}.copy()
    np.concatenate([{x}, {y}], {axis}); np.concatenate([{x}, {y}, {x}], {axis}); np.triu({x})
    np.stack([{x}, {y}], {axis}); np.repeat({x}, 2, {axis}); np.broadcast_to({x}, {y}.shape)
    {x}[1:] - {x}[:-1]; {x}[..., 2:] + {x}[..., :-2] * {x}[..., 1:-1]; {x} + np.flip({x})
    {x} * {x}.T; np.diag({x})
"""
PICKING = """
    {x}[picks % len({x})]; {x}[..., picks % {x}.shape[-1]]; {x}[{key} > 0]; {x}[..., {key} < 0]
    {x}[picks % len({x}), picks[::-1] % {x}.shape[1]]; {x}[np.argmax({key}, -1) % len({x})]
    {x}[{key} > 0].sum() / (1 + {x}.size)
"""
PRODUCTS = """
    {x} @ {y} / (1 + {x}.shape[-1]) ** 0.5; {x} @ {y}.T / (1 + {x}.shape[-1]) ** 0.5
    {x}.T @ {y} / (1 + len({x})); np.multiply.outer({x}, {y})
"""
KINKED = """
    np.maximum({x}, {y}); abs({x}); np.clip({x}, -0.5, 0.4); {x}.max({axes}); {x}.min({axis})
    np.exp({x} - {x}.max({axis}, keepdims=True))
"""
SLICES = [":", ":", ":", "1:", ":-1", "::2", "::-1", "1::3", "-2::-2", ":2", "0", "-1"]
FIELDS = ("key", "axis", "axes", "order", "slices", "small")


class Program(NamedTuple):
    source: str
    samples: list[list[np.ndarray]]  # argument lists of differing sizes

    def function(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["program"]


def laid_out(array, layout):
    if layout == "strided":
        spaced = np.full([2 * size for size in array.shape], np.nan)
        view = spaced[(slice(None, None, -2),) + (slice(None, None, 2),) * (array.ndim - 1)]
        view[...] = array
        return view
    return np.asarray(array, order=layout)


def arguments_for(numbers, sizes, layouts):
    n, m, k = sizes
    shapes = [(n, m), (n, m), (m,), (m, k), (k, n, m)]
    arrays = [numbers.uniform(-1, 1, shape) for shape in shapes]
    keys = [numbers.uniform(-1, 1, shape) for shape in shapes[::2]]
    return [*map(laid_out, arrays, layouts), numbers.integers(0, 1000, n + 1), *keys]


def sizes_and_layouts(choices, large):
    """The sizes of three samples, and the layout of each float parameter in all of them."""
    sizes = [*choices.sample(SMALL, 2), choices.choice(LARGE if large else DEGENERATE + SMALL)]
    return sizes, [choices.choice(["C", "C", "F", "strided"]) for _ in range(FLOATS)]


def form_from(families, choices):
    forms = choices.choice(families).strip().replace("\n", ";").split(";")
    return choices.choice(forms).strip()


def filled_in(form, choices, scope, fields, recency):
    """The name that was chosen for {x}, and the form with that and its other `fields` filled in.

    `recency` is the chance that an operand is drawn from the last three values.
    """
    names = [name for name in scope if name not in ("np", *PARAMETERS[FLOATS:])]
    x, y, z = (choices.choice(names[-3:] if choices.random() < recency else names) for _ in "xyz")
    axes = list(range(np.ndim(scope[x])))
    draws = {
        "key": lambda: choices.choice(PARAMETERS[FLOATS + 1 :]),
        "axis": lambda: choices.choice(axes or [None]),
        "axes": lambda: tuple(choices.sample(axes, choices.randint(min(1, len(axes)), len(axes)))),
        "order": lambda: tuple(choices.sample(axes, len(axes))),
        "slices": lambda: ", ".join(choices.choice(SLICES) for _ in axes) or "()",
        "other": lambda: draws["slices"](),
        "small": lambda: choices.randint(-3, 3),
        "op": lambda: choices.choice(["=", "=", "=", "+=", "-=", "*="]),
        "update": lambda: choices.choice(["+=", "-=", "*="]),
    }
    return x, form.format(x=x, y=y, z=z, **{field: draws[field]() for field in fields})


def _largest_size(form, expression, scope):
    """How many elements a step may make, judged without computing it."""
    words = re.findall(r"\w+", expression)
    shapes = [np.shape(scope[word]) for word in words if word in scope and word != "np"]
    first = shapes[0]
    if "outer" in form or (len(first) == 1 and ("diag" in form or "triu" in form)):
        return math.prod(first) * math.prod(shapes[-1])
    if "@" in form:
        left = first[::-1] if "{x}.T" in form else first
        right = shapes[1][::-1] if "{y}.T" in form else shapes[1]
        batch = broadcast_size([left[:-2], right[:-2]])
        return batch * math.prod(left[-2:-1]) * math.prod(right[1:][-1:])
    if "picks" in form or "argmax" in form:
        count = math.prod(shapes[1] if "picks" in form else shapes[1][:-1])
        return count * math.prod(first[:-1] if "..." in form else first[1:])
    if form == "{x} * {x}.T":
        shapes.append(first[::-1])
    return max(broadcast_size(shapes[:count]) for count in (2, 3))


def broadcast_size(shapes):
    try:
        return np.prod(np.broadcast_shapes(*shapes), dtype=float)
    except ValueError:
        return 0


def _tried(form, expression, scope):
    """The step's value, or None if it is no good here."""
    if _largest_size(form, expression, scope) > MOST_ELEMENTS:
        return None
    try:
        with warnings.catch_warnings(action="error"):
            value = eval(expression, dict(scope))
    except (ArithmeticError, IndexError, TypeError, ValueError, RuntimeWarning):
        return None
    is_moderate = value.size <= MOST_ELEMENTS and np.all(abs(value) < LARGEST_VALUE)
    return value if is_moderate and value.ndim <= 4 else None


def assigned(name, form, expression, scopes):
    """Bind the step's value in every scope if it is good in all of them, and say whether it was."""
    values = []
    for scope in scopes:
        if (value := _tried(form, expression, scope)) is None:
            return False
        values.append(value)
    for scope, value in zip(scopes, values, strict=True):
        scope[name] = value
    return True


def source_of(lines, outputs):
    head = f"def program({', '.join(PARAMETERS)}):"
    return "\n    ".join([head, *lines, f"return {', '.join(outputs)},"])


def generate(seed, *, large=False, smooth=False):
    """With `smooth` it has no kinks, at which finite differences would mislead."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes, layouts = sizes_and_layouts(choices, large)
    samples = [arguments_for(numbers, each, layouts) for each in sizes]
    scopes = [{"np": np, **dict(zip(PARAMETERS, sample, strict=True))} for sample in samples]
    families = [ELEMENTWISE, ELEMENTWISE, REDUCING, MOVING, MOVING, PICKING, PRODUCTS, PRODUCTS]
    families += [] if smooth else [KINKED]
    steps, length = {}, choices.randint(4, 16)
    while len(steps) < length:
        name, form = f"v{len(steps):02}", form_from(families, choices)
        _, expression = filled_in(form, choices, scopes[0], FIELDS, recency=0.6)
        if assigned(name, form, expression, scopes):
            steps[name] = expression
    used = " ".join(steps.values())
    outputs = [name for name in steps if name not in used or choices.random() < 0.15]
    lines = [f"{name} = {expression}" for name, expression in steps.items()]
    choices.shuffle(samples)
    return Program(source_of(lines, outputs), samples)


def assert_rounded_alike(actual, expected):
    """Two back ends' results of one program have the same types, and differ only by rounding."""
    tolerance, same = 10**7 * np.finfo(float).eps, (type, np.result_type, np.shape)
    assert_close(
        actual, expected, tolerance, scale=lambda top: 1 + top, is_relative=True, same=same
    )
