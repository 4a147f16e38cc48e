"""The expressions of `function_tables`, their inputs, and the functions that compute them."""

import cmath
import math
import operator
import re

import numpy as np
from function_tables import TOPICS

from pijit.ops.numpy import registry
from pijit.ops.primitives import elementwise


def inputs(rows=3, columns=4):
    random = np.random.default_rng(rows)

    def floats(*shape):
        return random.uniform(0.1, 0.9, shape)

    def integers(dtype, high=9):
        return random.integers(0, high, (rows, columns)).astype(dtype)

    values = {
        "A": floats(rows, columns),
        "B": floats(rows, columns),
        "F": np.asfortranarray(floats(rows, columns)),
        "S": floats(2 * rows, 3 * columns)[::-2, 1::3],
        "T": floats(2, rows, columns),
        "Q": floats(columns, columns),
        "G": floats(20 * rows + 7, 20 * columns + 3),
        "H": floats(20 * columns + 3, 45),
        "E": floats(0, columns),
        "v": floats(columns),
        "u": floats(rows),
        "z": np.array(0.7),
        "s": np.float64(0.6),
        "p": 0.3,
        "A4": floats(rows, columns).astype(np.float32),
        "s4": np.float32(0.4),
        "I": integers(np.int64) - 3,
        "I1": integers(np.int8, 127),
        "U1": integers(np.uint8, 256),
        "U4": integers(np.uint32, 3),
        "M": integers(int, 2) > 0,
        "m": np.arange(rows) != 1,
        "j": random.integers(-3, 3, rows + 2),
        "k": np.int32(2),
        "n": rows - 1,
    }
    for topic in TOPICS:
        values |= getattr(topic, "more_inputs", lambda values: {})(values)
    return values


def lines(text):
    return [expression.strip() for expression in re.split("[;\n]", text) if expression.strip()]


DIFFERENTIABLE = {name: text for each in TOPICS for name, text in each.DIFFERENTIABLE.items()}
DISCRETE = {name: text for each in TOPICS for name, text in each.DISCRETE.items()}
TABLES = {name: lines(text) for name, text in (DIFFERENTIABLE | DISCRETE).items()}
UFUNCS = [*elementwise.UFUNCS, np.deg2rad, np.radians, np.rad2deg, np.degrees, np.matmul]
TABLES["complex"] = [
    *("np.angle(A + 1j * B)", "complex(p, s)", "np.complex64(p)", "np.complex128(s)"),
    *(f"cmath.{name}(p + 2j)" for name in "cos cosh exp log sin sinh sqrt tan tanh".split()),
]
TABLES["outer"] = [
    f"np.{f.__name__}.outer(U4[0], j + 3)" for f in UFUNCS if f.outer in registry.DEFINITIONS
]


def function_of(expressions, values):
    """A function that returns all the expressions, and its arguments, float64 ones first."""
    words = set(re.findall(r"(?<![.\w])\w+", " ".join(expressions)))
    names = sorted(words & set(values), key=lambda name: (not is_double(values[name]), name))
    source = f"lambda {', '.join(names)}: ({', '.join(expressions)},)"
    scope = {"np": np, "math": math, "cmath": cmath, "operator": operator}
    scope |= {name: x for each in TOPICS for name, x in getattr(each, "SCOPE", {}).items()}
    return eval(source, scope), [values[name] for name in names]


def is_double(value):
    return np.result_type(value) == np.float64


def check_together(check, expressions):
    """One compile serves a whole table. Only after a failure is each line tried alone."""
    try:
        check(expressions)
    except Exception as error:
        failures = []
        for expression in expressions:
            try:
                check([expression])
            except Exception as own:  # noqa: BLE001 - reported below
                failures.append(f"{expression}: {own!r:.400}")
        raise AssertionError("\n".join(failures) or f"only together: {error!r}") from error
