"""Sizes, and the verifier, printer and serial form of graphs."""

import importlib
import itertools
import json
import operator
import random

import numpy as np
import pytest

from pijit.executor.nests.rules import RULES
from pijit.ir import sizes
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import PRIMITIVES, Graph, Position, Value
from pijit.ir.serial import deserialize, serialize
from pijit.ir.sizes import Condition, Symbol
from pijit.ir.text_form import graph_lines, record_graph
from pijit.ir.types import BOOL, FLOAT, Type
from pijit.ir.verifier import InvalidGraph, verify
from pijit.ops.numpy.registry import apply
from pijit.ops.primitives import control, host, runtime
from pijit.ops.primitives import elementwise as el

N, M, K = Symbol("n", 2), Symbol("m", 0), Symbol("k", None)
POINTS = [
    dict(zip((N, M, K), values, strict=True))
    for values in itertools.product((2, 3, 11), (0, 1, 7), (-5, 0, 4))
]


def print_graph(graph):
    return "\n".join(code + comment for code, comment, _ in graph_lines(record_graph(graph)))


def random_size(rng, depth):
    """A size, and a function that computes it with plain integers."""
    if depth == 0:
        leaf = rng.choice([N, M, K, -3, 1, 2, 4])
        return (leaf, lambda _: leaf) if type(leaf) is int else (leaf.size, lambda at: at[leaf])
    (a, f), (b, g) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(
        [
            *((op, op) for op in (operator.add, operator.sub, operator.mul)),
            (sizes.smaller, min),
            (sizes.larger, max),
            (lambda x, y: x // (y * y + 1),) * 2,
            (lambda x, y: (x * y) % 3,) * 2,
        ]
    )
    return symbolic(a, b), lambda at: plain(f(at), g(at))


@pytest.mark.parametrize("seed", range(10))
def test_sizes_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(30):
        size, compute = random_size(rng, 3)
        settled = {r: Condition(size, r, 0).settle() for r in sizes.RELATIONS}
        for point in POINTS:
            value = compute(point)
            names = {"floordiv": operator.floordiv} | {s.name: v for s, v in point.items()}
            assert sizes.substitute(size, point) == eval(sizes.render(size), names) == value
            assert sizes.lower_bound(size) <= value
            assert all(settled[r] in (None, sizes.RELATIONS[r](value, 0)) for r in settled)


def test_sizes_have_one_form():
    n, m = N.size, M.size
    assert (n + 1) * (m - 1) - n * m + n == m - 1
    assert (n * m + n) // (m + 1) == n
    assert n - n == 0 and type(n - n) is int
    assert sizes.smaller(n, 1) == 1 and sizes.larger(n * m, m) == n * m


def branching_graph():
    with Builder(Graph("f")).active() as builder:
        x = builder.add_input(Type(FLOAT, (builder.input_symbol(5, minimum=2),)), "x")
        flag = builder.add_input(Type(BOOL), "flag")
        builder.position = Position("/home/model.py", 7, "f")
        doubled, _unused = 2 * x, el.exp(x)
        with Builder(Graph("yes")).active() as yes:
            yes.graph.outputs = [el.sin(doubled)]
        regions = yes.graph, Graph("no", outputs=[x])
        builder.graph.outputs = [control.branch(flag, regions=regions)]
    return builder.graph


def test_regions_capture_outer_values():
    graph = pruned(branching_graph())
    verify(graph)
    assert [" ".join(line.split()) for line in print_graph(graph).splitlines()] == [
        "graph f(%x: f64[s0], %flag: b8[]):",
        "assume s0 >= 2",
        "%0: f64[s0] = multiply(2.0, %x) # model.py:7",
        "%1: f64[s0] = branch(%flag) # model.py:7",
        "region yes():",
        "%2: f64[s0] = sin(%0)",
        "return %2",
        "region no():",
        "return %x",
        "return %1",
    ]


def masked_graph():
    with Builder(Graph("g")).active() as builder:
        x = builder.add_input(Type(FLOAT, (builder.input_symbol(5, minimum=2), 3)), "x")
        kept = apply(operator.getitem, (x, x > 0), {})
        weights = apply(np.array, ([0.5, -0.0, np.nan],), {})
        builder.graph.outputs = [apply(np.max, (kept,), {}), x * weights]
    return builder.graph


def test_serial_form_keeps_everything():
    for graph in (branching_graph(), masked_graph()):
        text = json.dumps(serialize(graph))
        restored = deserialize(json.loads(text))
        verify(restored)
        assert print_graph(restored) == print_graph(graph)
        assert json.dumps(serialize(restored)) == text
    assert serialize(masked_graph()) == serialize(masked_graph())


def test_serial_form_of_another_version_is_refused():
    with pytest.raises(ValueError, match="format 99"):
        deserialize(serialize(masked_graph()) | {"version": 99})


def test_pruning_keeps_checks_and_what_they_need():
    graph = masked_graph()
    graph.outputs = []
    names = [node.primitive.name for node in pruned(graph).nodes]
    assert "measure" in names and names[-1] == "check" and "gather" not in names
    verify(pruned(graph))


def reorder(graph):
    graph.nodes.reverse()


def define_twice(graph):
    graph.nodes.append(graph.nodes[0])


def leak_from_a_region(graph):
    graph.outputs = graph.nodes[-1].regions[0].outputs


def change_a_type(graph):
    graph.nodes[0].outputs[0].type = Type(BOOL, graph.inputs[0].shape)


def mix_dtypes(graph):
    graph.nodes[0].inputs = tuple(graph.inputs)


def assume_the_unknown(graph):
    graph.assumptions.append(Condition(K.size, ">=", 0))


def return_a_stranger(graph):
    graph.outputs = [Value(Type(FLOAT))]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (reorder, "not defined"),
        (define_twice, "defined twice"),
        (leak_from_a_region, "not defined"),
        (change_a_type, "multiply gives"),
        (mix_dtypes, "multiply rejects"),
        (assume_the_unknown, "no input gives"),
        (return_a_stranger, "not defined"),
    ],
)
def test_verifier_finds(damage, message):
    graph = branching_graph()
    damage(graph)
    with pytest.raises(InvalidGraph, match=message):
        verify(graph)


def test_verifier_finds_an_unbound_size():
    graph = masked_graph()
    graph.nodes = [node for node in graph.nodes if node.primitive is not runtime.measure]
    with pytest.raises(InvalidGraph, match="d0, which nothing binds"):
        verify(graph)


def test_every_primitive_has_a_native_form():
    importlib.import_module("pijit.executor.backends.cuda.compiler")  # which has one of its own
    assert [p for p in PRIMITIVES.values() if not p.is_elementwise and p not in RULES] == [
        host.checkpoint
    ]


def test_an_assumption_names_only_sizes_that_are_known_on_entry():
    builder = Builder(Graph("f"))
    known, measured = builder.input_symbol(6, minimum=None), builder.run_time_symbol(minimum=0)
    assert builder.decide(measured + known, ">=", measured + 2)
    assert builder.decide(sizes.smaller(measured, known - 6), "==", 0) is None
    assert builder.root.assumptions == [Condition(known - 2, ">=", 0)]
