"""Dumps speak in the user's names and lines."""

import io

import numpy as np
import pytest

import pijit

SCALE = 3


def layer(weights, batch):
    return np.tanh(batch @ weights).sum() * SCALE


def printing(x):
    print(id(x))


def test_function_shows_guards_and_a_graph_for_each_variant():
    f = pijit.jit(layer, backend="numpy")
    assert pijit.dump(f).startswith("layer: 0 calls, 0 of them native\n")
    for dtype in ("f8", "f4"):
        f(np.ones((3, 2), dtype), np.ones((4, 3), dtype))
    text = pijit.dump(f)
    for part in ("2 calls", "variant 2", "SCALE == 3", "weights", "batch", "tanh", "on NumPy"):
        assert part in text
    assert f"test_dump.py:{layer.__code__.co_firstlineno + 1}" in text


def test_break_shows_its_place_and_reason():
    f = pijit.jit(printing)
    f(np.ones(2))
    place = f"printing(), test_dump.py:{printing.__code__.co_firstlineno + 1}"
    assert place in pijit.dump(f) and "pijit has no definition of id()" in pijit.dump(f)


def test_function_of_tensors_shows_both_passes():
    f = pijit.jit(layer, wait=True)
    f(pijit.Tensor(np.ones((3, 2)), requires_grad=True), np.ones((4, 3)))
    text = pijit.dump(f)
    assert "the gradient in weights (native)" in text and "backward (native)" in text


def test_transform_is_named_after_its_function():
    g = pijit.grad(layer, backend="numpy")
    g(np.ones((3, 2)), np.ones((4, 3)))
    assert pijit.dump(g).startswith("grad(layer): 1 call")


def test_tensor_shows_each_node_once_and_when_it_is_freed():
    w = y = pijit.Tensor(np.ones(2), requires_grad=True)
    for _ in range(50):
        y = y + y
    loss = y.sum()
    assert pijit.dump(loss).count("add(") == 50 and "freed" not in pijit.dump(loss)
    loss.backward()
    assert pijit.dump(loss).count("freed") == 51
    assert pijit.dump(w) == "Tensor float64[2], a leaf that needs a gradient\n"
    assert pijit.dump(w.detach()) == "Tensor float64[2], a leaf\n"


def test_file_is_a_path_or_a_stream(tmp_path):
    t, stream, path = pijit.Tensor(1.0), io.StringIO(), tmp_path / "dump.txt"
    assert pijit.dump(t, file=stream) == stream.getvalue() != ""
    assert pijit.dump(t, file=str(path)) == path.read_text()


def test_bad_arguments():
    with pytest.raises(TypeError, match="not a jitted"):
        pijit.dump(layer)
    with pytest.raises(ValueError, match="format"):
        pijit.dump(pijit.Tensor(1.0), format="png")


def test_side_exits_are_shown():
    f = pijit.jit(lambda x, index: x[index], backend="numpy")
    for _ in range(2):
        with pytest.raises(IndexError):
            f(np.ones(2), np.array([5]))
    assert "[side-exit]" in pijit.dump(f) and "seen: 2 times" in pijit.explain(f)
