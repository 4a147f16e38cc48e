"""Structured arrays and their records give exactly NumPy's results, types and aliasing."""

import numpy as np
import pytest
from behaviour import opaque
from exactness import cases, check_case, exactly
from oracle import BACKENDS, assert_close, assert_gradients, differences, strictly

import pijit

FIELDS = [
    ("id", "i1"),
    ("x", "f8"),
    ("at", [("day", "M8[D]"), ("w", "f4")]),
    ("v", "f8", (3,)),
    ("name", "U3"),
    ("z", "c16"),
    ("ok", "?"),
]
PAIR = np.dtype([("n", "i4"), ("x", "f8")])


def table(align=False, length=6):
    made = np.zeros(length, np.dtype(FIELDS, align=align))
    made["id"], made["x"] = np.arange(length) % 4, np.cos(np.arange(length))
    made["at"]["day"], made["at"]["w"] = np.arange(length)[::-1] * 40, 0.5
    made["v"], made["z"] = np.arange(3 * length).reshape(-1, 3), 1j + np.arange(length)
    made["name"], made["ok"] = np.resize(["ab", "c", "déf"], length), made["x"] > 0
    return made


def pairs(length=6):
    return np.array([(n % 3, n / 4) for n in range(length)], PAIR)


WHOLE = cases("""
a["x"], a["v"], a["at"], a["at"]["day"], a["name"], a[["x", "id"]], a["z"] * 2, len(a),
    a.shape, a.dtype.names
a[1], a[-1]["x"], a[2]["v"], a[2]["at"]["day"], a[0]["name"], a[1][1], len(a[0]), a[3, ...],
    a[3, ...]["x"]
a[1:5:2], a[::-1]["v"][0], a[a["x"] > 0], a[[3, 0]], a[a["id"]]["at"], a[None][0, 1],
    a[..., 1:]["v"]
a["name"] == "ab", a[2]["name"] != "déf", a["name"][1:] == a["name"][0], a[a["name"] != "c"]["x"]
a["x"] = 2 ;; a["v"][:, 0] += a["x"] ;; a["at"]["day"] += 1 ;; a["name"][0] = "long" ;;
    a["id"] *= 2 ;; 0
r = a[1] ;; r["x"] = 5 ;; r["v"][1] = 7 ;; r["at"]["w"] += 1 ;; a["id"][1] = 9 ;; r[4] = "q" ;;
    r["id"], r
r = a[0] ;; old, name, c = r["x"], r["name"], r.copy() ;; a[0] = a[1] ;; c["id"] = 3 ;;
    old, name, r, c
a[0], a[1] = a[1], a[0] ;; a[2] = (1, 2.5, ("2020-01-01", 3), [1, 2, 3], "é", 1j, True) ;;
    a[3:5] = a[:2] ;; 0
a[a["ok"]] = a[1] ;; a[1:] = a[:-1] ;; p[:] = 1.5 ;; p[[0, 2]] = [(1, 2), (3, a[0]["x"])] ;; 0
p[["n", "x"]] = p[["x", "n"]] ;; a[["id", "x"]] = p ;; p[1:3].fill((4, 5)) ;; 0
a.copy(), np.array(a), np.concatenate([a, a[:2]]), np.append(p, p[0]), np.roll(a, 1),
    np.repeat(p, 2)
np.where(a["ok"], a, a[::-1]), np.delete(a, 0), np.stack([p, p]), a.take([1, 1]), np.asarray(a) is a
np.sort(a, order="id"), np.argsort(p, order=["n"]), np.sort(p), a[np.argsort(a["x"])],
    p.sort(order="n")
np.zeros(2, a.dtype), np.ones((2, 1), PAIR), np.zeros_like(a), np.full(2, p[1]),
    np.zeros(1, "i2, f4")
np.array([(1, a[0]["x"]), (2, 3)], dtype=[("n", "i2"), ("x", "f4")]), np.array([p[1], p[0]]),
    np.array((1, 2), PAIR)
p.astype([("k", "f4"), ("y", "i8")]), p[1].item(), p.size, a.itemsize, a.nbytes, a.ndim
n, x = p[4] ;; n, x, [each["x"] for each in p[:3]], print(a[0], p), f"{p[1]}"
b = np.zeros((2, 3), a.dtype) ;; b[1] = a[:3] ;; b[0, 1]["v"] = 2 ;; b["x"][:, 0] = 1 ;;
    b, b[:, 1], b[1, 2]
r.x, r[1].x, r.at.day, r[2].at.w, r[1:], r[r.ok], r.copy(), r[0], r["v"], np.zeros_like(r), r.shape
r.x = 3 ;; r[1].id = 7 ;; r.v[0] += 1 ;; r.x *= r.id ;; r[2].at.w = 4 ;; 0
b = np.recarray(2, dtype=PAIR) ;; b.n, b.x = 1, p["x"][:2] ;; b, np.rec.fromarrays([p["x"],
    a["id"]], names="u,k")
e["x"], e["v"] * 2, e["at"]["day"], e, e.copy()
e["x"] += 1 ;; e["v"][0] = 3 ;; e["at"]["w"] = 2 ;; 0
""")
LEFT_TO_NUMPY = cases("""
a["nothing"]
a[6]
a[0, 0]
a[0][9]
a["x"][0] = 1 ;; a[0]["id"] = 300 ;; 0
p[0] = (1, 2, 3) ;; 0
p[0] = (7, "text") ;; 0
p[:] = (1, p["x"][::-1]) ;; 0
p[0][True]
e[["id", "x"]] = 1, 2 ;; 0
a + a
a == a, p[0] == p[1]
a.reshape(2, 3), p.tolist(), p.view(np.recarray), a.T
r.nothing
b = np.zeros(4, PAIR) ;; b["x"].ravel()[0] = 1 ;; b
b = np.zeros(4, PAIR) ;; b["x"].reshape(2, 2)[0] = 1 ;; b
b = np.zeros(4, PAIR) ;; x, r = b["x"], b[1] ;; opaque(1) ;; x[1] = 2 ;; r["n"] = 3 ;; b, x, r
a["x"][0] = 2 ;; q = a[1] ;; opaque(1) ;; q["x"] = 4 ;; a["x"].sum()
""")


def given():
    return {"a": table(), "p": pairs(), "r": table().view(np.recarray), "e": table()[2]}


@pytest.mark.parametrize("body", WHOLE)
def test_a_step_is_captured(body):
    check_case(body, given, {"PAIR": PAIR})


@pytest.mark.parametrize("body", LEFT_TO_NUMPY)
def test_errors_and_the_rest_are_numpys_own(body):
    check_case(body, given, {"PAIR": PAIR}, is_whole=False)


def test_results_share_memory_as_numpys_do():
    def parts(given):
        made = np.zeros(3, PAIR)
        return made, made["x"], made[1], made[1:], given, given[2], given["n"][1:]

    made, x, record, rest, given, third, later = strictly(pijit.jit, parts, "numpy")(own := pairs())
    made[1], own[2] = (4, 5), (8, 9)
    assert (x[1], record["n"], rest[0]["x"], third["x"], later[1]) == (5, 4, 5, 9, 8)
    assert given is own


@pytest.mark.parametrize(("backend", "align"), [("numpy", False), ("c", False), ("c", True)])
def test_a_loop_reads_writes_and_keeps_records(backend, align):
    def step(bodies, dt):
        best, log = bodies[0], np.zeros(len(bodies), PAIR)
        for n, body in enumerate(bodies):
            body["v"] *= 0.5
            body["z"] += dt
            if body["name"] == "ab" or body["at"]["day"] > best["at"]["day"]:
                body["x"] += dt * body["v"][1]
            if body["x"] > best["x"]:
                best = body
            log[n] = body["id"], best["x"]
        best["id"] = -1
        return best, log

    exactly(step, table(align, 20), 0.25, backend=backend)


def test_a_loop_rebinds_a_table_and_stops_at_an_error_with_its_writes_standing():
    def thin(rows):
        while len(rows) > 2:
            rows = rows[rows["x"] > rows["x"].min()]
        return rows

    def count(rows):
        for n in range(9):
            rows[n]["x"] += 1
            rows[n]["n"] = n

    exactly(thin, pairs())
    exactly(count, pairs(), is_whole=False)


def test_arguments_that_share_memory_see_each_others_writes():
    def spread(one, other, x):
        one["x"][1] = 7
        x[2] += other[1]["x"]
        return other["x"].sum()

    exactly(spread, make=lambda: (rows := pairs(), rows, np.ones(3)))
    exactly(spread, make=lambda: (rows := pairs(), rows[:], rows["x"]), is_whole=False)


def test_other_fields_and_lengths_are_told_apart():
    total = pijit.jit(lambda rows: rows["x"].sum() + len(rows), wait=True, backend="numpy")
    with_objects = np.array([(None, 2.0)], [("any", object), ("x", "f4")])
    renamed = pairs().astype([("n", "i4"), ("x", "f8")])
    for rows in (pairs(), pairs(7), pairs(9), table(), with_objects, renamed, renamed):
        assert repr(total(rows)) == repr(rows["x"].sum() + len(rows))
        renamed.dtype.names = ("x", "n") if rows is renamed else ("n", "x")
    assert pijit.stats(total).graphs == 5 and not pijit.stats(total).breaks


def energy(x, rows, pause=lambda value: None):
    state = np.zeros(len(x), [("q", "f8"), ("v", "f8", (2,)), ("n", "i4")])
    state["q"] = x * rows["x"]
    for n, body in enumerate(state):
        body["v"] = np.sin(body["q"]), x[n]
        body["q"] += state[n - 1]["v"].sum()
    pause(1.0)
    rows["x"][0] = state[2]["q"]
    kept = np.sort(state, order="q")[1:]
    return np.sum(kept["q"] * kept["v"][:, 0]) * rows[0]["x"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_gradients_flow_through_fields(backend):
    x = np.linspace(0.3, 1.4, 6)
    gradient = strictly(pijit.grad, energy, backend)(x, pairs())
    assert_gradients(lambda x: energy(x, pairs()), [x], [gradient])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: energy(x, pairs(), opaque),
        lambda x: (
            pijit.jit(lambda x: np.array([(1, x[0])], PAIR), wait=True)(x)["x"].sum() + opaque(1)
        ),
        lambda x: pijit.stop_gradient(np.array([(1, x[0])], PAIR))["x"][0] * 0 + x[1],
    ],
)
def test_a_gradient_through_a_table_that_cpython_holds_is_right_or_refused(function):
    x = np.linspace(0.3, 1.4, 6)
    try:
        gradient = pijit.grad(function, wait=True, backend="numpy")(x)
    except pijit.GradientError:
        return
    assert_close(gradient, differences(function, x), 1e-6)


def test_a_list_holds_records_as_views():
    def promote(rows):
        chosen = [row for row in rows if row["n"] > 0]
        chosen.sort(key=lambda row: -row["x"])
        chosen[0]["n"] += 5
        return chosen, np.array(chosen)

    exactly(promote, pairs(200))
