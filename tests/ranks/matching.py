"""Ranks that run the same program in different ways must send the same messages."""

import os
import threading
import time
import types
import warnings
from unittest import mock

import numpy as np
from harness import (
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_is_gradient,
    data,
    raises,
    sent,
)
from oracle import slope_along

import pijit
from pijit import mpi
from pijit.executor.queues import GENERATE

ALL_PAIRINGS = "ALL_PAIRINGS" in os.environ
X = data(4)
ABOVE, BELOW = RANK + 1 if RANK + 1 < SIZE else None, RANK - 1 if RANK else None


def calm(x):
    pass


def breaking(x):
    time.sleep(0)


def leaving(x):
    """Python's integers outgrow native ones, so CPython takes over."""
    return (int(x[0] > -9) + 2**62) * 4


def plain_call(f, *args):
    return f(*args)


def program(x, disturb, call=plain_call):
    """Full of collectives that one rank, or every rank, has no use for."""
    mpi.allreduce(x)
    same = mpi.allreduce(x * x) + mpi.allreduce(x * x)
    u = np.zeros(6)
    u[1:-1] = mpi.bcast(x if RANK == 0 else np.zeros(4))
    for step in range(9):
        halo = mpi.sendrecv(u[-2], ABOVE, BELOW)
        if RANK:
            u[0] = halo
        u[1:-1] = call(relaxed, u, x)
        if step == 4:
            disturb(u)
    for _ in range(9):
        mpi.bcast(x)
    v = x
    while mpi.allreduce(v.sum()) > 0.5:
        v = v * 0.5
        if mpi.allreduce(int(v[0] > 0.2)):
            v = v * np.cos(mpi.sendrecv(v, NEXT, PREVIOUS))
    disturb(u)
    seen_by_one = mpi.allgather(u * v.sum())
    return np.sum(same * x) + (np.sum(seen_by_one**2) if RANK == SIZE - 1 else 0.0)


def relaxed(u, x):
    return np.sin(0.5 * (u[:-2] + u[2:]) + mpi.allreduce(x) * 0.1) * x


def undisturbed(x):
    return program(x, calm)


def assert_was_disturbed(f, disturb):
    assert bool(pijit.stats(f).breaks) == (disturb is breaking), pijit.explain(f)
    assert ("side-exit" in pijit.explain(f)) == (disturb is leaving), pijit.explain(f)


def way_of(transform, disturb, *args, of=program, **options):
    """A function of `x` that also checks that it ran as it was meant to."""
    options = {"backend": "numpy"} | options
    f = transform(lambda x: of(x, disturb, *args), **options)

    def run(x):
        result = f(x)
        assert_was_disturbed(f, disturb)
        if options["backend"] == "c":
            assert pijit.stats(f).compiles + pijit.stats(f).cache_hits
            assert pijit.stats(f).native_calls or disturb is leaving
        return result

    return run


def untraced(transform):
    def run(x):
        with mock.patch.dict(os.environ, PIJIT_DISABLE="1"):
            return transform(undisturbed)(x)

    return run


def in_all_ways(ways, x=X):
    """One rank takes each way, while the others take the first. Gives the result and the log.

    With ALL_PAIRINGS set, each rank takes each way, while its neighbours take others.
    """
    with sent() as expected_log:
        expected = ways[0](x)
    for turn in range(len(ways)):
        number = (turn + RANK) % len(ways) if ALL_PAIRINGS else turn * (turn % SIZE == RANK)
        with sent() as log:
            found = ways[number](x)
        assert log == expected_log, number
        assert_close(found, expected)
    return expected, expected_log


def numpy_ways(transform):
    return [way_of(transform, each) for each in (calm, breaking, leaving)]


def checkpointed(f, *args):
    return pijit.checkpoint(f)(*args)


def check_values():
    in_all_ways([undisturbed, *numpy_ways(pijit.jit)])


def whole_in_a_checkpoint(f, **options):
    return pijit.grad(pijit.checkpoint(f), **options)


def check_grad():
    ways = [
        untraced(pijit.grad),
        *numpy_ways(pijit.grad),
        way_of(pijit.grad, calm, checkpointed),
        way_of(whole_in_a_checkpoint, calm),
        way_of(pijit.grad, calm, memory_budget=300),
    ]
    gradient, log = in_all_ways(ways)
    assert_is_gradient(gradient, undisturbed, X)
    with sent() as forward:
        undisturbed(X)
    integers = forward.count(("allreduce", ())) // 2
    assert len(log) == 2 * len(forward) - integers


def on_tensors(f, **options):
    jitted = pijit.jit(f, **options)

    def gradient(x):
        t = pijit.Tensor(x, requires_grad=True)
        jitted(t).backward()
        return np.zeros_like(x) if t.grad is None else t.grad

    gradient._dispatcher = jitted._dispatcher
    return gradient


def by_vjp(x):
    return pijit.vjp(pijit.jit(undisturbed, backend="numpy"), x)[1](1.0)[0]


def check_tensors():
    ways = [way_of(pijit.grad, calm), *numpy_ways(on_tensors), by_vjp]
    in_all_ways([*ways, way_of(on_tensors, calm, checkpointed)])


def check_native_beside_numpy():
    native = {"backend": "c", "wait": True}
    ways = [
        way_of(pijit.grad, calm, of=smooth),
        way_of(pijit.grad, calm, of=smooth, memory_budget=200, **native),
        way_of(on_tensors, calm, of=smooth, **native),
        way_of(pijit.grad, leaving, of=smooth, **native),
    ]
    in_all_ways(ways)


def check_a_budget_cuts_a_loop_of_collectives():
    def long(x):
        for _ in range(60):
            x = np.sin(x + mpi.sendrecv(x, NEXT, PREVIOUS))
        return x.sum()

    def counting_sines(**options):
        def run(x):
            with pijit.debug(after=lambda event: ops.append(event.op)):
                return pijit.grad(long, backend="numpy", **options)(x)

        return run

    ops = []
    in_all_ways([pijit.grad(long, backend="numpy"), counting_sines(memory_budget=600)])
    if ops or RANK == 1 % SIZE:
        assert ops.count("sendrecv") == 120 and ops.count("sin") >= 120


def check_native_code_arrives_in_mid_call():
    def long(x, out):
        for _ in range(30):
            out += np.sin(mpi.allreduce(x) + mpi.sendrecv(out, NEXT, PREVIOUS))

    def deliver(count):
        if count == 21 and RANK == 0:
            gate.set()
            pijit.wait()

    gate, expected, found = threading.Event(), np.zeros(4), np.zeros(4)
    long(X, expected)
    GENERATE.submit(gate.wait)
    f = pijit.jit(long, backend="numpy" if RANK else "c")
    try:
        with sent(deliver) as log:
            f(X, found)
    finally:
        gate.set()
    assert len(log) == 60 and pijit.stats(f).native_calls == (RANK == 0)
    assert_close(found, expected)


def check_native_float_warnings_send_nothing_again():
    def overflowing(x):
        return mpi.allreduce(np.minimum(np.exp(x * 1e4), 1.0))

    f = pijit.jit(overflowing, wait=True)
    with sent() as log, warnings.catch_warnings(record=True, action="always") as caught:
        assert_close(f(X * (RANK == 0)), np.full(4, float(SIZE)))
        with np.errstate(all="raise"):
            f(X * 0)
    assert len(log) == 2 and len(caught) == (RANK == 0) and pijit.stats(f).native_calls


def smooth(x, disturb):
    u = mpi.bcast(x if RANK == 0 else np.zeros(4))
    for _ in range(9):
        u = np.sin(u * x + mpi.sendrecv(u, ABOVE, BELOW))
    disturb(u)
    return np.sum(u * mpi.allreduce(u)) if RANK == SIZE - 1 else np.sum(x) + mpi.allreduce(u)[0]


def check_forward_mode():
    def way(disturb):
        def run(x):
            with mock.patch.dict(os.environ, PIJIT_BACKEND="numpy"):
                return pijit.jvp(lambda x: smooth(x, disturb), [x], [direction])[1]

        return run

    direction = data(4, seed=3)
    tangent, _ = in_all_ways([way(each) for each in (calm, breaking, leaving)])
    assert_close(tangent, slope_along(smooth, [X, calm], 0, direction), tolerance=1e-6)


def check_second_order():
    def way(inner, outer, transform=pijit.grad, **options):
        def slope(x):
            gradient = pijit.grad(lambda x: smooth(x, inner), **options)(x)
            outer(gradient)
            return np.sum(gradient**2)

        return transform(slope, backend="numpy")

    ways = [way(calm, calm), way(breaking, calm), way(calm, breaking), way(leaving, calm)]
    ways += [way(calm, calm, on_tensors), way(breaking, calm, on_tensors)]
    curvature, _ = in_all_ways([*ways, way(calm, calm, memory_budget=200)])
    first = pijit.grad(lambda x: smooth(x, calm), backend="numpy")
    assert_is_gradient(curvature, lambda x: np.sum(first(x) ** 2), X)


def check_jacobians():
    def way(disturb):
        def tall(x):
            y = mpi.allgather(np.outer(x, np.arange(3.0)).ravel()) ** 2
            disturb(y)
            return y

        return pijit.jacobian(tall, backend="numpy")

    found, _ = in_all_ways([way(calm), way(breaking)], X[:2])
    own = np.kron(np.diag(2 * X[:2]), np.arange(3.0)[:, None] ** 2)
    assert_close(found, SIZE * np.kron(np.arange(SIZE)[:, None] == RANK, own))


def check_a_rank_that_reads_no_tensor():
    def way(disturb):
        def loss(w):
            y = mpi.bcast(w if RANK == 0 else np.zeros(4))
            disturb(y)
            return np.sum(y**2)

        return on_tensors(loss, backend="numpy")

    found, _ = in_all_ways([way(calm), way(breaking)])
    assert_close(found, 2 * SIZE * X * (RANK == 0))


def check_tensors_in_a_closure():
    w = pijit.Tensor(X, requires_grad=True)

    def way(disturb):
        def loss(scale):
            y = w * scale
            disturb(y)
            return np.sum(y * mpi.bcast(y if RANK == 0 else np.zeros(4)))

        def by_backward(x):
            w.grad = None
            pijit.jit(loss, backend="numpy")(2.0).backward()
            return w.grad

        return by_backward, lambda x: pijit.grad(loss, None, weights=w, backend="numpy")(2.0)

    found, _ = in_all_ways([*way(calm), *way(breaking)])
    assert_is_gradient(found, lambda x: np.sum(4 * x * mpi.bcast(x)), X)


def check_plain_calls_record_nothing():
    f = pijit.jit(lambda x: smooth(x, breaking), backend="numpy")
    f(t := pijit.Tensor(X, requires_grad=True)).backward()
    assert type(f(X)) is np.float64
    with pijit.no_grad():
        f(t)
    with sent() as log:
        (t * 2).sum().backward()
    assert not log


def check_a_reported_loss_and_a_retained_graph():
    w = pijit.Tensor(X, requires_grad=True)
    for _ in range(2):
        loss = np.sum(mpi.allreduce(w) ** 2)
        loss.backward()
        mpi.allreduce(loss)
    assert_close(w.grad, 4 * SIZE * WORLD.allreduce(X))
    w.grad, first, second = None, mpi.allreduce(w).sum(), mpi.sendrecv(w, ABOVE, BELOW).sum()
    first.backward(retain_graph=True)
    second.backward()
    assert_close(w.grad, np.full(4, SIZE + (ABOVE is not None), float))
    with raises(pijit.GradientError, "retain_graph=True"):
        first.backward()


def check_backward_beside_the_callers_collectives():
    def slow(gradient):
        time.sleep(0.05 * (RANK == 0))
        return mpi.allreduce(gradient)

    w = pijit.Tensor(np.ones(40_000), requires_grad=True)  # enough for the run queue
    w.register_hook(slow)
    for loss in (lambda: np.sum(w * 2), lambda: np.sum(mpi.bcast(w))):
        loss().backward()
        assert mpi.allreduce(1.0) == SIZE
    assert_close(w.grad, np.full(w.shape, 3.0 * SIZE))


def check_nothing_is_sent_after_a_failed_pass():
    w = pijit.Tensor(np.ones(40_000), requires_grad=True)  # enough for the run queue
    w.register_hook(lambda gradient: 1 // 0)
    np.sum(w * 2).backward()
    with raises(ZeroDivisionError, "by zero"):
        mpi.allreduce(1.0)


def check_tensors_that_a_communicating_function_reaches():
    w = pijit.Tensor(X, requires_grad=True)

    def loss(x, scale=w):
        return np.sum(mpi.allreduce(x * scale) ** 2) / SIZE

    ones, total = np.ones(4), mpi.allreduce(X)
    for f in (loss, lambda x: (id(x), loss(x))[1]):
        gradient, w.grad = pijit.grad(f, backend="numpy"), None
        with pijit.no_grad():
            assert_close(gradient(ones), 2 * total * X)
        gradient(ones).sum().backward()
        assert_close(w.grad, 4 * total)
    module = types.ModuleType("settings")
    module.w = w
    with raises(pijit.GradientError, "as an argument"):
        pijit.grad(lambda x: np.sum(mpi.allreduce(x * module.w)), backend="numpy")(ones)


def check_custom_rules():
    total = pijit.custom_vjp(mpi.allreduce, lambda x, out, dout: (mpi.allreduce(dout),))
    copied = pijit.custom_vjp(lambda x: x * 1, lambda x, out, dout: (mpi.allreduce(dout),))

    def loss(x):
        unused_by_others = total(x if RANK == 0 else np.zeros(4))
        return np.sum(copied(x)) + (np.sum(unused_by_others**2) if RANK == SIZE - 1 else 0.0)

    with sent() as log:
        assert_close(pijit.grad(loss, backend="numpy")(X), SIZE + 2 * X * (RANK == 0))
    assert len(log) == 3
    w = pijit.Tensor(X, requires_grad=True)
    hiding = pijit.custom_vjp(lambda x: x * mpi.allreduce(w), lambda x, out, dout: (dout,))
    with raises(pijit.GradientError, "as arguments"):
        hiding(w)
