"""A run on the NumPy back end can move to native code at the head of any loop, in any trip."""

import contextlib
import io
import itertools
import random

import numpy as np
import pytest
from behaviour import assert_alike
from loop_checks import ARGNUMS, outcome
from oracle import assert_same
from random_loops import generate
from seeds import FIRST, program_count

import pijit
from pijit.executor.backends.numpy.code import NumpyCode
from pijit.executor.backends.numpy.continuation import Continuation
from pijit.executor.run.program import Context, Program
from pijit.ir.verifier import verify

COUNT = program_count(1)


class Moved(Exception):
    pass


@contextlib.contextmanager
def moving_at(trip, backend):
    """Within it, each run on NumPy is finished by its continuation from that loop head on."""
    plain_run, moves = NumpyCode.run, []

    def run(code, inputs, events, observer=None, poll=None, pause=lambda slot, state: None):
        heads = itertools.count()

        def move(can_halt):
            if can_halt and next(heads) == trip:
                raise Moved(code.halt())

        try:
            return plain_run(code, inputs, events, observer, move, pause)
        except Moved as moved:
            (halt,) = moved.args
        rest = Continuation(code.graph, halt.loop)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(NumpyCode, "run", plain_run)
            moves.append(program := Program(rest.graph, Context(backend, wait=True)))
            verify(rest.graph)
            results = program.run(*rest.inputs_at(halt))
        assert results[0] == (backend == "c")
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NumpyCode, "run", run)
        yield moves


def trips(seed, backend):
    return random.Random(seed).sample(range(14), 5) if backend == "numpy" else [2 + seed % 5]


SHARES = [("numpy", 6), ("c", 3)]


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("backend", "share"), SHARES)
def test_values_and_writes(backend, share):
    moved = 0
    for seed in range(FIRST, FIRST + COUNT * share):
        program = generate(seed)
        print(seed, program.source)
        jitted = pijit.jit(program.function(), backend="numpy")
        for trip, sample in zip(trips(seed, backend), program.samples[::-1], strict=False):
            expected = outcome(program.function(), sample)
            with moving_at(trip, backend) as moves:
                results, args, sharing = outcome(jitted, sample)
            assert_same(args, expected[1], ulps=10**6, scale=1)
            if results is not expected[0]:
                assert_same(results, expected[0], ulps=10**6, scale=1)
            assert sharing == expected[2]
            moved += len(moves)
    assert moved


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("backend", "share"), SHARES)
def test_gradients_with_their_tapes(backend, share):
    moved = 0
    for seed in range(FIRST, FIRST + COUNT * share):
        program = generate(seed, differentiable=True)
        print(seed, program.source)
        both = pijit.value_and_grad(program.function(), ARGNUMS, backend="numpy")
        expected = both(*program.samples[0])
        for trip in trips(seed, backend):
            with moving_at(trip, backend) as moves:
                assert_same(both(*program.samples[0]), expected, ulps=10**6, scale=1)
            moved += len(moves)
    assert moved


@pytest.mark.parametrize("trip", [3, 9])
def test_lists_that_grow_and_pieces_of_tape_that_differ_in_shape(trip):
    def loss(x, rng):
        states = []
        for i in range(1, 7):
            print(i)
            states.append(np.sum(np.exp(x[:i] * rng.random()) ** 2))
        return np.sum(np.sin(np.array(states)))

    both, histories = pijit.value_and_grad(loss, backend="numpy", fullgraph=True), []
    for head in (None, trip):
        rng = np.random.default_rng(0)
        with moving_at(head, "c") as moves, contextlib.redirect_stdout(io.StringIO()) as output:
            histories.append([both(np.linspace(0, 1, 8), rng), output.getvalue(), rng.random()])
    assert_alike(*histories)
    assert len(moves) == 1


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_the_tape_of_a_recursion_moves_with_the_run(backend, unoptimised):
    def halved(x):
        return x if np.sum(x * x) < 0.1 else np.tanh(halved(np.sin(x) / 2)) * np.exp(x)

    def loss(x):
        for _ in range(6):
            x = np.cos(halved(x))
        return np.sum(halved(x))

    both, x = pijit.value_and_grad(loss, backend="numpy", fullgraph=True), np.linspace(1, 2, 3)
    for trip in (2, 8):
        expected = both(x)
        with moving_at(trip, backend) as moves:
            assert_same(both(x), expected, scale=1)
        assert moves


def test_a_long_first_call_moves_from_within_nested_loops():
    def count(cells, rounds):
        for outer in range(5):
            done = 0
            while done < rounds:
                cells[outer] += 1
                done += 1
        return done

    jitted, cells = pijit.jit(count), np.zeros(5)
    assert jitted(cells, 10**8) == 10**8  # hours on the NumPy back end
    assert cells.tolist() == [1e8] * 5 and pijit.stats(jitted).native_calls == 1
