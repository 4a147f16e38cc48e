"""Dumps speak in the user's names and lines."""

import copy
import io
import itertools
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from dumped_programs import (
    HOSTILE,
    RELEASED_DUMP,
    after_a_break,
    damped,
    hostile,
    line_of,
    load,
    relax,
)
from processes import call

import pijit
from pijit.dump import FORMATS, STAGES, gathered, kernels, spelled, stored
from pijit.executor.backends.c import toolchain
from pijit.executor.build import jobs
from pijit.executor.build.orders import without_positions
from pijit.executor.layouts import Layout
from pijit.executor.nests import PASSES
from pijit.ir.serial import serialize
from pijit.ir.text_form import nodes_of

SCALE = 3


def layer(weights, batch):
    return np.tanh(batch @ weights).sum() * SCALE


def printing(x):
    print(id(x))


@pytest.fixture(scope="module")
def gradient():
    g = pijit.value_and_grad(relax, wait=True)
    g(np.ones(300), np.ones(300), 7)
    assert pijit.stats(g).native_calls == 1
    return g


def record(subject, **filters):
    (only,) = json.loads(pijit.dump(subject, "json", **filters))["subjects"]
    return only


def program(subject, **filters):
    ((only,),) = (variant["programs"] for variant in record(subject, **filters)["variants"])
    return only


def test_function_shows_guards_and_a_graph_for_each_variant():
    f = pijit.jit(layer, backend="numpy")
    assert pijit.dump(f).startswith("layer: 0 calls, 0 of them native\n")
    for dtype in ("f8", "f4"):
        f(np.ones((3, 2), dtype), np.ones((4, 3), dtype))
    text = pijit.dump(f)
    for part in ("2 calls", "variant 2", "SCALE == 3", "%weights", "%batch", "tanh", "on NumPy"):
        assert part in text
    assert f"test_dump.py:{layer.__code__.co_firstlineno + 1}" in text


MARKS = {
    "source": "for _ in range(steps):",
    "bytecode": "FOR_ITER",
    "guards": "steps == 7",
    "graph": "region body(",
    "bprop": "region backward(",
    "passes": "after lowering:",
    "c": "C of forward and backward:",
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_can_be_shown_alone(gradient, stage):
    text = pijit.dump(gradient, stages=stage)
    expected = (
        {stage, "graph", "bprop"} if stage == "passes" else {stage}
    )  # it shows them rewritten
    assert {name for name, mark in MARKS.items() if mark in text} == expected & MARKS.keys()


def test_all_stages_are_shown_by_default(gradient):
    text = pijit.dump(gradient)
    assert text.startswith("value_and_grad(relax): 1 call")
    assert all(mark in text for mark in MARKS.values())
    assert all(f"after {name}:" in text for name in ("rewrites", *PASSES))


def test_c_is_what_the_worker_compiles(gradient, monkeypatch):
    sources = []
    monkeypatch.setattr(
        toolchain, "build_kernel", lambda _, text, *rest: sources.append(text) or b""
    )
    runner = gradient._dispatcher.variants[0].runner
    terms = SimpleNamespace(compilers=[("cc",)], time_limit=None, is_strict=True)
    jobs.kernel(terms, without_positions(serialize(runner.graph))[0], runner.layouts[0])
    (kernel,) = program(gradient)["kernels"]
    assert [kernel["c"]["lines"]] == [re.sub(r" /\*.*\*/", "", x).splitlines() for x in sources]
    graph, first, *_, last = [each["code"] for each in kernel["passes"] if each["code"]]
    assert last == kernel["c"] != first and (graph["language"], last["language"]) == ("graph", "c")


def test_c_is_linked_to_the_line_that_it_computes(gradient):
    code = program(gradient)["kernels"][0]["c"]
    linked = [
        line
        for origin in code["origins"]
        if line_of("np.cos") in (place[1] for place in origin["places"])
        for line in code["lines"][origin["start"] : origin["stop"]]
    ]
    assert any("cos(" in line for line in linked) and not any("tanh" in line for line in linked)


def test_the_changes_of_a_pass_lead_from_the_code_before_it(gradient):
    def bare(lines):
        return [re.sub(r"\d+", "", line.strip()) for line in lines if "pj_places" not in line]

    _, *passes = (each for each in program(gradient)["kernels"][0]["passes"] if each["code"])
    assert passes[0]["changes"] is None and passes[1:]
    for before, after in itertools.pairwise(passes):
        lines = after["code"]["lines"].copy()
        for change in reversed(after["changes"]):
            lines[change["start"] : change["stop"]] = change["removed"]
        assert bare(lines) == bare(before["code"]["lines"])
    assert re.search(r"\n +\+ +PJ_VECTOR_LOOP", pijit.dump(gradient, stages="passes"))


LOOPS = {
    "vectors": "out[i] = x[i] * 2",
    "a recurrence": "out[i] = out[i - 1] * 0.5 + np.exp(x[i])",
    "lanes": "y = x[i]\n        while y < 9: y = y * y + 1.5\n        out[i] = y",
    "a wavefront": "for j in range(1, 64): t[i, j] = max(t[i - 1, j], t[i, j - 1]) + x[i]",
}


@pytest.mark.parametrize("body", LOOPS.values(), ids=LOOPS)
def test_a_loop_keeps_its_line_whatever_a_pass_makes_of_it(body, tmp_path):
    source = f"import numpy as np\ndef f(x, out, t):\n    for i in range(1, 300):\n        {body}\n"
    f = pijit.jit(load(tmp_path / "loop.py", source), backend="numpy")
    f(np.ones(300), np.ones(300), np.ones((300, 64)))
    graph = f._dispatcher.variants[0].runner.graph
    code = kernels._kernel(graph, (Layout.C,) * len(graph.inputs), ["c"])["c"]
    assert 3 in [loop["places"][0][1] for loop in code["loops"]]


def test_a_file_name_stays_a_comment_in_the_c(tmp_path, unoptimised):
    scope = {}
    exec(compile("f = lambda x: x + 1", 'a*\n#error "*\\.py', "exec"), scope)
    f = pijit.jit(scope["f"], wait=True)
    f(np.ones(3))
    assert "/* a___error____.py:1 */" in pijit.dump(f, stages="c")


def test_profiled_calls_give_the_times_of_their_own_function():
    f, other = (pijit.jit(relax, backend="numpy") for _ in range(2))
    other(np.ones(3), np.ones(3), 7)
    with pijit.profile() as profile:
        f(np.ones(3), np.ones(3), 7)
    times = record(f)["times"]
    assert {(x["activity"], len(x["places"])) for x in record(other)["times"]} >= {("numpy", 0)}
    assert not any(x["places"] for x in record(other)["times"])
    in_graphs = sum(x["seconds"] for x in times if x["activity"] == "numpy")
    assert in_graphs == pytest.approx(profile.lines.total() / 1e9)
    chains = [[place[1] for place in each["places"]] for each in times]
    assert [line_of("np.tanh"), line_of("rate * damped")] in chains
    assert " ms  compiling" in pijit.dump(f, stages="time")


def test_the_time_after_a_break_is_on_its_line():
    f = pijit.jit(after_a_break, backend="numpy")
    for _ in range(3):
        f(np.ones(2))
    in_python = (x["places"] for x in record(f)["times"] if x["activity"] == "python")
    assert [line_of("os.times")] in [[place[1] for place in places] for places in in_python]


def fields(item, path=""):
    """The path and the type of each field that is not null, at any depth."""
    if isinstance(item, list):
        return {found for each in item for found in fields(each, path)}
    if isinstance(item, dict) and not path.endswith("attributes"):
        return {found for key, each in item.items() for found in fields(each, f"{path}.{key}")}
    return set() if item is None else {(path, type(item))}


def test_json_keeps_every_field_of_the_first_release(gradient, tmp_path):
    new = json.loads(spelled(gathered([hostile(tmp_path), gradient]), "json"))
    assert fields(json.loads(RELEASED_DUMP.read_text())) <= fields(new)
    assert stored.read(json.dumps(new)) == new


@pytest.mark.parametrize("format", FORMATS)
def test_a_dump_of_the_first_release_can_be_spelt_again(format):
    assert "grad(g)" in spelled(stored.read(RELEASED_DUMP.read_text()), format)


def test_each_layout_has_its_own_c():
    f = pijit.jit(lambda x: x + 1, wait=True)
    f(np.ones(3))
    f(np.ones(6)[::2])
    assert [kernel["layouts"] for kernel in program(f)["kernels"]] == [["c"], ["strided"]]


def test_fault_in_generating_c_leaves_the_other_stages(gradient, monkeypatch):
    monkeypatch.setattr(kernels, "print_kernel", lambda kernel: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pijit.dump(gradient)
    monkeypatch.delenv("PIJIT_STRICT")
    with pytest.warns(match="left out"):
        assert MARKS["bprop"] in pijit.dump(gradient)


def test_json_is_versioned_and_its_graphs_are_closed(gradient):
    document = json.loads(pijit.dump(gradient, "json"))
    assert document["version"] == 1 and document["stages"] == list(STAGES)
    graph = program(gradient)["graph"]
    nodes = list(nodes_of(graph))
    regions = [graph, *(region for node in nodes for region in node["regions"])]
    values = [*(x for each in regions for x in each["inputs"])]
    names = [x["name"] for x in values + [x for node in nodes for x in node["outputs"]]]
    assert len(set(names)) == len(names)
    assert {x for node in nodes for x in node["inputs"] if x.startswith("%")} <= set(names)
    assert sorted(node["id"] for node in nodes) == list(range(len(nodes)))
    loops = [(node["is_backward"], node["places"][0][1]) for node in nodes if node["op"] == "loop"]
    assert loops == [(False, line_of("range(steps)")), (True, line_of("range(steps)"))]


def test_a_read_comes_after_the_writes_of_both_sides_of_a_branch():
    def either(x, flag):
        if flag[0] > 0:
            x[0] = 1
        else:
            x[1] = 2
        return x.sum() * 2 + 1  # CPython would copy a shorter end into both sides

    f = pijit.jit(either, backend="numpy")
    f(np.ones(3), np.ones(1))
    nodes = list(nodes_of(program(f)["graph"]))
    writes = [node for node in nodes if node["op"] == "write"]
    assert [node["after"] for node in writes] == [[], []]
    assert [n["after"] for n in nodes if n["op"] == "read"][-1] == [n["id"] for n in writes]


def test_functions_pick_among_subjects(gradient):
    others = pijit.jit(layer), pijit.Tensor(1.0)
    assert spelled(gathered([gradient, *others]), "text") == "\n".join(
        map(pijit.dump, (gradient, *others))
    )
    for name in ("relax", "value_and_grad(relax)"):
        assert spelled(gathered([gradient, *others], [name]), "text") == pijit.dump(gradient)


def test_an_inlined_function_can_be_picked(gradient):
    assert [each["function"] for each in record(gradient)["source"]] == ["relax", "damped"]
    picked = record(gradient, functions=damped.__name__)
    assert [each["function"] for each in picked["source"] + picked["bytecode"]] == ["damped"] * 2
    nodes = list(nodes_of(picked["variants"][0]["programs"][0]["graph"]))
    assert {node["places"][0][2] for node in nodes if node["op"] != "loop"} == {"damped"}
    assert {"tanh", "mul_zero", "loop"} <= {node["op"] for node in nodes}


def test_source_has_each_traced_line_once(tmp_path):
    source = "def f(x): return sum(x * k for k in (1, 2))\n"
    first, second = (load(tmp_path / name, source) for name in ("a.py", "b.py"))
    f = pijit.jit(lambda x: first(x) + second(x), backend="numpy")
    f(np.ones(2))
    shown = [(Path(each["file"]).name, each["function"]) for each in record(f)["source"]]
    assert shown == [("test_dump.py", "<lambda>"), ("a.py", "f"), ("b.py", "f")]


def test_function_without_a_source_file_still_shows_its_bytecode():
    f = pijit.jit(eval("lambda x: x * 2"), backend="numpy")
    f(np.ones(2))
    assert record(f)["source"] == [] and "BINARY_OP" in pijit.dump(f)


def test_break_shows_its_place_reason_and_fix():
    f = pijit.jit(printing)
    f(np.ones(2))
    place = f"printing(), test_dump.py:{printing.__code__.co_firstlineno + 1}"
    for part in (place, "pijit has no definition of id()", "fix:"):
        assert part in pijit.dump(f, stages="breaks") and part not in pijit.dump(f, stages="graph")


def test_side_exits_are_shown():
    f = pijit.jit(lambda x, index: x[index], backend="numpy")
    for _ in range(2):
        with pytest.raises(IndexError):
            f(np.ones(2), np.array([5]))
    assert "[side-exit]" in pijit.dump(f)
    assert "seen: 2 times" in pijit.dump(f) and "seen: 2 times" in pijit.explain(f)


def test_function_of_tensors_shows_both_passes():
    f = pijit.jit(layer, wait=True)
    f(pijit.Tensor(np.ones((3, 2)), requires_grad=True), np.ones((4, 3)))
    text = pijit.dump(f)
    assert "the gradient in weights (native)" in text and "backward (native)" in text
    assert "C of backward:" in text and "layer_bprop" not in pijit.dump(f, stages="graph")


def test_bprop_graph_is_there_before_the_first_backward_pass():
    f = pijit.jit(layer, backend="numpy")
    f(pijit.Tensor(np.ones((3, 2)), requires_grad=True), np.ones((4, 3)))
    assert "layer_bprop" in pijit.dump(f, stages="bprop")


def test_tensor_shows_each_node_once_and_when_it_is_freed():
    w = y = pijit.Tensor(np.ones(2), requires_grad=True)
    for _ in range(50):
        y = y + y
    loss = y.sum()
    text = pijit.dump(loss)
    assert text.count("add(") == 50 and "freed" not in text
    assert all(line in text for line in str(loss.grad_fn).splitlines()[:-1])
    counts = [node["attributes"]["dependencies"] for node in record(loss)["graph"]["nodes"]]
    assert counts == ["2"] * 49 + ["1", "0"]
    assert pijit.dump(loss, "dot").count('label="add') == 50
    loss.backward()
    assert pijit.dump(loss).count("freed") == 51
    assert pijit.dump(w) == "Tensor float64[2], a leaf that needs a gradient\n"
    assert pijit.dump(w.detach()) == "Tensor float64[2], a leaf\n"


@pytest.mark.parametrize("format", FORMATS)
def test_file_is_a_path_or_a_stream(format, tmp_path):
    t, stream, path = pijit.Tensor(1.0), io.StringIO(), tmp_path / "dump"
    assert pijit.dump(t, format, stream) == stream.getvalue() != ""
    assert pijit.dump(t, format, str(path)) == path.read_text(encoding="utf-8")
    assert copy.deepcopy(pijit.dump(t, format)) == stream.getvalue()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_only_a_terminal_gets_colours(gradient, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    plain = pijit.dump(gradient, file=(terminal := Terminal()))
    first, *painted = terminal.getvalue().split("\x1b[")
    assert painted and first + "".join(part.partition("m")[2] for part in painted) == plain
    monkeypatch.setenv("NO_COLOR", "1")
    terminal = Terminal()
    assert pijit.dump(gradient, file=terminal) == terminal.getvalue()


def test_control_characters_never_reach_a_terminal(tmp_path):
    text = pijit.dump(hostile(tmp_path))
    assert "\x1b" not in text and f"# {HOSTILE}\\x1b[2J" in text


def drawn(subject):
    """The texts, nodes and edges that Graphviz draws."""
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    done = call("dot", "-Tsvg", input=pijit.dump(subject, "dot"), encoding="utf-8")
    assert done.stderr == ""
    root = ElementTree.fromstring(done.stdout)
    texts = [element.text for element in root.iterfind(".//{*}text")]
    return texts, *(len(root.findall(f".//*[@class='{kind}']")) for kind in ("node", "edge"))


def test_graphviz_draws_every_op(gradient):
    texts, _, _ = drawn(gradient)
    ops = [node["op"] for node in nodes_of(program(gradient)["graph"])]
    assert all(texts.count(op) == ops.count(op) for op in ops)


def test_graphviz_draws_a_shared_node_once():
    y = np.sin(pijit.Tensor(np.ones(2), requires_grad=True))
    texts, nodes, edges = drawn(np.exp(y) * y)
    assert (nodes, edges) == (5, 5)  # with the leaf and the result
    assert texts.count("sin") == 1 and "dependencies=2, state=live" in texts


def test_names_stay_text_in_dot(tmp_path):
    texts, _, _ = drawn(hostile(tmp_path))
    assert HOSTILE in texts and any(text.startswith("fix: ") for text in texts)


def test_bad_arguments(gradient):
    with pytest.raises(TypeError, match="not a jitted"):
        pijit.dump(layer)
    with pytest.raises(ValueError, match="format must be one of text, dot, json, html, not 'png'"):
        pijit.dump(gradient, format="png")
    with pytest.raises(ValueError, match=r"source, bytecode.* not 'asm'"):
        pijit.dump(gradient, stages=["c", "asm"])
    with pytest.raises(ValueError, match="no function 'relaks' to dump; there are: damped, relax"):
        pijit.dump(gradient, functions=["relaks"])
