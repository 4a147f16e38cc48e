"""The yardstick programs are right and native. `benchmarks/` measures their speed."""

import numpy as np
import pytest
from oracle import central_difference
from programs import PROGRAMS
from trees import leaves, tree_map

import pijit


def slope_of(program, args, directions):
    wide = tree_map(lambda a: a.astype(float) if np.result_type(a) == "f4" else a, args)

    def at(distance):
        moved = tree_map(lambda a: a.copy() if isinstance(a, np.ndarray) else a, wide)
        for array, d in zip(leaves([moved[i] for i in program.argnums]), directions, strict=True):
            array += distance * d
        return program.fn(*moved)

    return central_difference(at)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=lambda program: program.name)
def test_value_and_gradient(program):
    args = program.make_inputs(0, 0.25)
    value_only = pijit.jit(program.fn, wait=True, fullgraph=True)
    both = pijit.value_and_grad(program.fn, program.argnums, wait=True, fullgraph=True)
    value, gradients = both(*args)
    np.testing.assert_allclose([value, value_only(*args)], program.fn(*args), rtol=program.rtol)

    rng = np.random.default_rng(0)
    directions = [rng.normal(size=gradient.shape) for gradient in leaves(gradients)]
    slope = sum(np.vdot(g, d) for g, d in zip(leaves(gradients), directions, strict=True))
    expected = slope_of(program, args, directions)
    np.testing.assert_allclose(slope, expected, rtol=1e-3 if program.single else 1e-6)
    assert pijit.stats(both).native_calls == pijit.stats(value_only).native_calls == 1
