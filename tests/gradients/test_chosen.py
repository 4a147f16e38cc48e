"""A backward pass leaves out the items that are not chosen, and the tape that is not needed."""

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, differences

import pijit
from pijit.bprop import budget
from pijit.ir.analysis import all_nodes, pruned

RANDOM = np.random.default_rng(0)
TABLE, POINTS = RANDOM.normal(size=(300, 40)), RANDOM.normal(size=(90, 2))
P = np.array([0.3, 0.2, 0.1])


def errors(p):
    return np.sin(TABLE - p[0] * TABLE[0] - p[1]) * np.exp(-p[2] * TABLE**2)


def distances(p):
    return np.sum(np.tanh((POINTS * p[:2])[:, None] - POINTS[None, :70] * p[2] - 1) ** 2, axis=-1)


CHOICES = {
    "least row": lambda p: np.min(np.sum(errors(p), axis=1)),
    "largest of each column": lambda p: np.sum(np.max(errors(p).T, axis=1) ** 2),
    "nearest neighbours": lambda p: np.mean(np.min(distances(p), axis=1)),
    "ties": lambda p: np.max(np.exp(np.round(TABLE) * p[0] + p[1])),
    "index by argmin": lambda p: (rows := errors(p).sum(axis=1))[np.argmin(rows)],
    "index array": lambda p: np.sum(errors(p)[np.array([[3], [7], [3]]), np.array([0, 5])]),
    "slice": lambda p: np.sum(errors(p)[5:1:-2, ::9]),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_backward_pass_has_no_arithmetic_on_the_other_items(name):
    gradient = pijit.grad(CHOICES[name], wait=True, fullgraph=True, backend="numpy")
    assert_gradients(CHOICES[name], [P], [gradient(P)])
    graph = pruned(gradient._dispatcher.variants[0].runner.graph)
    made = (x for node in all_nodes(graph.nodes) if node.is_backward for x in node.outputs)
    large = [x for x in made if isinstance(x.type.size, int) and x.type.size > 6000]
    assert [x for x in large if x.type.is_float and not _is_moved(x, graph)] == []


def _is_moved(value, graph):
    return any(value in node.outputs and node.primitive.is_view for node in graph.nodes)


@pytest.mark.parametrize("backend", BACKENDS)
def test_second_derivatives_in_a_loop(backend, unoptimised):
    def total(p):
        return sum(np.min(distances(p + step / 9), axis=0) @ POINTS[:70, 0] for step in range(5))

    expected = differences(pijit.grad(total, backend="numpy"), P)
    found = pijit.hessian(total, wait=True, fullgraph=True, backend=backend)(P)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_independent_trips_need_no_tape(monkeypatch):
    def pairs(p):
        total = 0.0
        for i in range(len(p)):
            for j in range(i):
                total += np.exp(-((p[i, 0] - p[j, 0]) ** 2) * np.tanh(p[i, 1] + p[j, 1]))
        return total

    monkeypatch.setattr(budget, "LARGEST_NEEDLESS_TAPE", 1000)
    gradient, points = pijit.grad(pairs, wait=True, fullgraph=True), np.tanh(TABLE[:, :2])
    assert_gradients(pairs, [points[:12]], [gradient(points[:12])])
    with pijit.profile() as profile:
        gradient(np.tile(points, (4, 1)))  # with 720,000 pairs
    assert profile.pool_peak - profile.pool_now < 2**20 and pijit.stats(gradient).native_calls == 2
