"""Seeded programs in the manner of `random_loops`, which raise errors and handle them."""

import copy
import random
import warnings

import numpy as np
from behaviour import assert_alike, observed
from random_loops import FORMS, Program, Writer, sample_of

import pijit

PRELUDE = """
import contextlib, math

class Refused(LookupError):
    def __init__(self, size):
        super().__init__(f"{size}")

class Tally:
    def __init__(self):
        self.count, self.level = 0, 0.5
    def __enter__(self):
        return self
    def __exit__(self, kind, error, trace):
        self.count += 1
        return kind is ZeroDivisionError

TALLY, TABLE = Tally(), {"gain": 0.9}
"""
_CLASSES = """
    ValueError; ValueError; ZeroDivisionError; IndexError; OverflowError; Refused; LookupError
    ArithmeticError; (ValueError, KeyError); (AssertionError, IndexError); Exception; Exception
"""
# No error is decided by rounding, and no slope is steep beside one.
SMOOTH = {
    "kind": _CLASSES,
    "risk": """
        {name} = math.log(2 * np.sign({leaf} + 0.3117) + np.sin({leaf})); {call}; {name} = {call}
        {name} = np.sin(math.exp(900 * ({integer} % 3 == 0) + {leaf})); d = 7 // int({integer} % 3)
        {name} = 0.5 * {leaf} + 0.3 / int({integer} % 2); {name} = {vector}[{integer} + 2]
        u[{integer} + 2] = {scalar}; assert {test}, "no"; {name} = math.sqrt({integer} % 3 - 0.5)
        t *= TABLE["gain"] if {test} else TABLE["loss"]; v = np.sin(v[picks + c % 2])
    """,
    "error": "ValueError; Refused(size); KeyError(c); ZeroDivisionError('none'); IndexError()",
    "passing": "raise; raise; raise {error}; raise {error} from error; raise {error} from None",
    "manager": "contextlib.suppress({kind}); np.errstate(all='ignore')",
}
EFFECTS = {
    "effect": "TALLY.count += 1; TALLY.level = {leaf}; print(c, d); x[{index}] = {leaf}",
    "look": "print(error); d = len(str(error)) % 11; flag = isinstance(error, LookupError)",
    "manager": SMOOTH["manager"] + "; TALLY",
    "risk": SMOOTH["risk"] + "s = math.tanh(math.gamma({integer} % 3))",
}


class _Handling(Writer):
    """Writes a function with `try` and `with`. Only if it `is_exposed` may an error end it."""

    def __init__(self, choices, helpers, is_pure, has_effects, is_exposed):
        super().__init__(choices, helpers, is_pure, may_raise=False)
        self.forms = FORMS | SMOOTH | (EFFECTS if has_effects else {})
        self.is_exposed, self.in_handler = is_exposed, False

    def statement(self, room, in_loop):
        luck = self.choices.random()
        if luck < 0.35 and room:
            return self.guarded(room, in_loop)
        if luck < 0.42 and "effect" in self.forms:
            return [self.field("effect")]
        if 0.42 < luck < 0.7 and self.is_exposed:
            return self.risky()
        helpers, self.helpers = self.helpers, self.helpers * self.is_exposed
        lines = super().statement(room, in_loop)
        self.helpers = helpers
        return lines

    def risky(self):
        if self.choices.random() < 0.75:
            return [self.field("risk")]
        raising = self.field("passing") if self.in_handler else self.fill("raise {error}")
        return [self.fill("if {test}:"), f"    {raising}"]

    def guarded(self, room, in_loop):
        outer = self.is_exposed, self.in_handler
        self.is_exposed, self.in_handler = True, False
        body = [*self.block(room - 1, in_loop), *("    " + line for line in self.risky())]
        self.is_exposed = outer[0]
        if self.choices.random() < 0.25:
            manager = self.field("manager") if outer[0] else "contextlib.suppress(Exception)"
            lines = [f"with {manager}:", *body]
        else:
            lines = ["try:", *body, *self.clauses(room, in_loop)]
        self.in_handler = outer[1]
        return lines

    def clauses(self, room, in_loop):
        kinds = [self.field("kind") for _ in range(self.choices.randint(0, 2))]
        lines = []
        for kind in kinds + ["Exception"] * (not self.is_exposed):
            self.in_handler = True
            lines += [f"except {kind} as error:", *self.block(room - 1, in_loop)]
            if "look" in self.forms and self.choices.random() < 0.15:
                lines += ["    " + self.field("look")]
        self.in_handler = False
        if lines and self.choices.random() < 0.3:
            lines += ["else:", *self.block(room - 1, in_loop)]
        if not lines or self.choices.random() < 0.3:
            lines += ["finally:", *self.block(0, False)]
        return lines


def generate(seed, *, differentiable=False):
    """A `differentiable` one returns a float, changes nothing outside, and does not raise."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    has_effects, parts = not differentiable, [PRELUDE]
    if has_helper := choices.random() < 0.4:
        parts.append(_Handling(choices, [], False, has_effects, True).function("helper", "s", 1))
    results = "s, t, c, d, flag, u, v, w"
    if differentiable:
        results = "np.sin(s + 2 * t) + np.sin(u + 2 * v + 3 * x - y) @ np.cos(w + 2 * m).sum(0)"
    is_exposed = has_effects and choices.random() < 0.2
    writer = _Handling(choices, ["helper"] * has_helper, differentiable, has_effects, is_exposed)
    source = ""
    while "try:" not in source and "with " not in source:
        source = writer.function("program", results, choices.randint(2, 3))
    return Program("\n".join([*parts, source]), [sample_of(numbers, n) for n in (5, 5, 6, 3)])


def _history(program, transform):
    function, seen = program.function(), []
    transformed = transform(function)
    for sample in program.samples:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            state = observed(transformed, copy.deepcopy(sample), "<string>")
        seen.append(copy.deepcopy([state, vars(function.__globals__["TALLY"]), np.geterr()]))
    return transformed, seen


def check_effects(program, backend):
    """Compare results, errors with their lines, arguments, output and objects with CPython's."""
    jitted, actual = _history(program, pijit.jit(wait=True, backend=backend))
    assert_alike(actual, _history(program, lambda function: function)[1], "calls")
    return jitted
