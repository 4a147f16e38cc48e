"""Checks an expression's value and derivatives, in the float arrays that it names."""

import re

import numpy as np
from oracle import assert_close, assert_gradients, assert_same, central_difference, scalar_of

import pijit


def function_and_arguments(expression, scope, arrays):
    names = [name for name in arrays if re.search(rf"(?<![.\w]){name}\b", expression)]
    return eval(f"lambda {', '.join(names)}: {expression}", scope), [arrays[n] for n in names]


def _objective(function):
    def objective(*args):
        found = function(*args)
        return scalar_of(np.where(np.isfinite(found), found, 0)), found

    return objective


def check_reverse(function, args, **options):
    """The value is the plain one, and its gradient agrees with differences."""
    objective, argnums = _objective(function), tuple(range(len(args)))
    both = pijit.value_and_grad(objective, argnums, has_aux=True, wait=True, **options)
    (_, found), gradients = both(*args)
    assert_same(found, function(*args), ulps=5000, scale=1)
    assert_gradients(lambda *args: objective(*args)[0], args, gradients)
    return pijit.stats(both)


def check_forward_and_second(function, args):
    """One trace gives the tangents of the value and of its gradient."""
    objective, argnums = _objective(function), tuple(range(len(args)))
    random = np.random.default_rng(1)
    directions = tuple(random.uniform(-1, 1, np.shape(x)) for x in args)
    gradient = pijit.grad(lambda *args: objective(*args)[0], argnums, backend="numpy")

    def first(*args):
        return objective(*args)[0], *gradient(*args)

    def moved(step):
        point = [x + step * dx for x, dx in zip(args, directions, strict=True)]
        return np.concatenate([*map(np.ravel, first(*point))])

    pushed = pijit.jit(
        lambda args, directions: pijit.jvp(first, args, directions)[1],
        backend="numpy",
        fullgraph=True,
    )
    found = np.concatenate([*map(np.ravel, pushed(tuple(args), directions))])
    assert_close(found, central_difference(moved), 2e-6)
