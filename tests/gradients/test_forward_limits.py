"""Forward mode in loops whose rules take limits: at repeated eigenvalues, and at a polar origin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import call_compiled, strictly

import pijit

WEIGHTS = np.cos(np.arange(9.0) ** 2).reshape(3, 3)
POINTS = [np.zeros(2), np.array([0.3, 0.4])]
MATRICES = [2 * np.eye(3), np.diag([2.0, 2, 3]), WEIGHTS @ WEIGHTS.T / 4 + np.eye(3)]
TRIPS = 150


def turned(x, y):
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    return np.sin(radius) * np.cos(angle + 0.1), np.sin(radius) * np.sin(angle + 0.1)


def root(a):
    w, v = np.linalg.eigh((a + a.T) / 2)
    return (v * w**0.995) @ v.T


def spiral(p):
    x, y = p
    for _ in range(TRIPS):
        x, y = turned(x, y)
    return x + 2 * y


def spiral_in_place(p):
    u, path = p.copy(), np.zeros((TRIPS, 2))
    for i in range(TRIPS):
        u[0], u[1] = turned(u[0], u[1])
        path[i] = u * (1 + u)
        path[i // 2, 1] = 0.5
    return path.sum() + 2 * u[1]


def roots_in_place(a):
    a, seen = a.copy(), []
    for i in range(TRIPS):
        if i % 3:
            a[:] = root(a)
        seen.append(a[0, 1] * a[1, 1])
    return np.sum(WEIGHTS * a) + sum(seen)


def meeting_a_written_array(a):
    gains = np.ones(3)
    for i in range(TRIPS):
        w, v = np.linalg.eigh((a + a.T) / 2)
        gains[i % 3] = np.cos(a[0, 0])
        a = (v * w ** (0.99 - 0.001 * gains.sum())) @ v.T
    return np.sum(WEIGHTS * a)


def tangent_of(function, backend):
    return strictly(pijit.jit, lambda x, d: pijit.jvp(function, (x,), (d,))[1], backend)


@pytest.mark.parametrize(
    ("function", "points", "backend"),
    [
        (spiral, POINTS, "numpy"),
        (spiral_in_place, POINTS, "c"),
        (roots_in_place, MATRICES, "numpy"),
        (meeting_a_written_array, MATRICES, "numpy"),
    ],
)
def test_a_trip_takes_its_limits_without_a_tape(function, points, backend, unoptimised):
    tangent = tangent_of(function, backend)
    for x in points:
        along = np.sin(np.arange(1.0, x.size + 1)).reshape(x.shape)
        expected = (function(x + 1e-6 * along) - function(x - 1e-6 * along)) / 2e-6
        assert_allclose(call_compiled(tangent, backend, x, along), expected, rtol=1e-6)
    has_tape = "push(" in pijit.dump(tangent, stages=["graph"])
    assert has_tape == (function is meeting_a_written_array)


def test_a_jacobian_through_such_trips_is_right_at_the_origin():
    def ends(p):
        return np.arange(1, 4) * spiral_in_place(p)

    expected = [(ends(step) - ends(-step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert_allclose(strictly(pijit.jacobian, ends, "numpy")(POINTS[0]).T, expected, rtol=1e-6)


def test_a_trip_that_depends_on_the_choice_of_vectors_is_refused():
    def corners(a):
        total = 0.0
        for i in range(TRIPS):
            total += np.linalg.eigh((a + a.T) * (1 + i))[1][0, 0] ** 2
        return total

    with pytest.raises(pijit.GradientError, match="repeated"):
        tangent_of(corners, "numpy")(MATRICES[0], WEIGHTS)
