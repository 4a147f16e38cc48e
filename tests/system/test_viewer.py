"""The HTML dump, driven in headless Chromium, or in Firefox by `make test-firefox`."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from dumped_programs import (
    HOSTILE,
    RELEASED_DUMP,
    SCRIPT,
    Body,
    after_a_break,
    hostile,
    line_of,
    load,
    relax,
    smooth,
    weigh,
)
from processes import python

import pijit
from pijit.dump import gathered, spelled, stored
from pijit.ir.text_form import nodes_of

PANES = ("forward", "backward")
OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
COMMANDS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox", "firefox-esr")}
OPTIONS = {"chromium": {"args": OFFLINE}, "firefox": {"channel": "moz-firefox"}}


@pytest.fixture(scope="module")
def window():
    """All tests share one page. It notes each error, and each request for something else."""
    name = os.environ.get("PIJIT_TEST_BROWSER", "chromium")
    path = next(filter(None, map(shutil.which, COMMANDS[name])), None)
    if not path and name == "chromium":
        pytest.skip("Chromium is not installed")
    assert path, f"{name} is not installed"
    api = pytest.importorskip("playwright.sync_api")
    environment = os.environ | {"LD_PRELOAD": ""}  # it hangs under a sanitizer
    with (
        api.sync_playwright() as driver,
        getattr(driver, name).launch(executable_path=path, env=environment, **OPTIONS[name]) as it,
    ):
        page, troubles = it.new_page(viewport={"width": 1400, "height": 900}), []
        for event in ("pageerror", "console"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda each: each.url.endswith("/dump.html") or troubles.append(each))
        yield page, troubles


@pytest.fixture
def show(window, tmp_path):
    """Opens some HTML as a file."""
    path, (page, troubles) = tmp_path / "dump.html", window
    troubles.clear()

    def show(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    assert not troubles


@pytest.fixture(scope="module")
def script_page(tmp_path_factory, runtime_entries):
    """What `pijit dump` writes for a script of which the cache holds nothing."""
    folder = tmp_path_factory.mktemp("script")
    (folder / "rod.py").write_text(SCRIPT)
    cache = {"PIJIT_CACHE_DIR": str(shutil.copytree(runtime_entries, folder / "cache"))}
    python("-m", "pijit", "dump", "-o", "rod.html", "rod.py", cwd=folder, environment=cache)
    return (folder / "rod.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def fused():
    f = pijit.jit(smooth, wait=True)
    with pijit.profile():
        f(np.ones(50))
    assert pijit.stats(f).native_calls == 1
    return f


@pytest.fixture(scope="module")
def gradient_page(gradient):
    return pijit.dump(gradient, "html")


@pytest.fixture(scope="module")
def gradient():
    g = pijit.value_and_grad(relax, wait=True)
    g(np.ones(300), np.ones(300), 7)
    assert pijit.stats(g).native_calls == 1
    return g


def together(*subjects):
    return spelled(gathered(subjects), "html")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def choose(page, menu, text):
    labels = texts(page, f"{menu} option")
    page.select_option(f"{menu} select", index=[text in each for each in labels].index(True))


def click_line(page, number):
    page.locator(f'#source [data-line="{number}"]').click()


def ids(page, selector):
    return set(page.locator(selector).evaluate_all("all => all.map(op => +op.dataset.id)"))


def lit_text(page, selector):
    return "\n".join(page.locator(f"{selector} .lit").all_text_contents())


def ops_of(function, line, pane):
    (subject,) = json.loads(pijit.dump(function, "json"))["subjects"]
    return {
        node["id"]
        for node in nodes_of(subject["variants"][0]["programs"][0]["graph"])
        if node["is_backward"] == (pane == "backward")
        if line in (place[1] for place in node["places"])
    }


def is_in_sight(page, pane, selector):
    outer = page.locator(f"{pane} .scroll").bounding_box()
    boxes = (each.bounding_box() for each in page.locator(f"{pane} {selector}").all())
    return any(0 <= box["y"] - outer["y"] < outer["height"] for box in boxes)


def test_clicking_a_line_lights_its_ops_their_gradients_and_their_c(show, gradient, gradient_page):
    page, line = show(gradient_page), line_of("np.cos")
    assert page.locator(".lit").count() == 0
    fill = "op => getComputedStyle(op.parentNode.querySelector('.box')).fill"
    cosine = page.locator("#forward .op", has_text="cos")
    before = cosine.evaluate(fill)
    click_line(page, line)
    assert cosine.evaluate(fill) != before
    for pane in PANES:
        assert ids(page, f"#{pane} .op.lit") == ops_of(gradient, line, pane) != set()
        assert is_in_sight(page, f"#{pane}", ".lit")
    assert "cos" in lit_text(page, "#forward") and "sin" in lit_text(page, "#backward")
    assert "cos(" in lit_text(page, "#code") and "tanh" not in lit_text(page, "#code")
    assert is_in_sight(page, "#code", ".lit")
    page.locator("#details button", has_text="Bytecode").click()
    assert "cos" in lit_text(page, "#details")

    page.locator("#code nav button", has_text="lowering").click()
    assert "cos(" in lit_text(page, "#code") and "PJ_VECTOR_LOOP" not in page.text_content("#code")
    page.locator("#code nav button", has_text="rewrites").click()
    page.click("#code .whole")
    assert "= cos(%" in lit_text(page, "#code") and "tanh" not in lit_text(page, "#code")
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0


def test_ops_and_c_lead_back_to_their_line(show, gradient_page):
    page = show(gradient_page)
    page.locator("#backward .op", has_text="sin").click()
    assert "np.cos(u)" in lit_text(page, "#source")
    assert f"gradient of dumped_programs.py:{line_of('np.cos')}" in page.text_content("#tooltip")
    page.keyboard.press("Escape")
    page.locator("#code .linked", has_text="cos(").first.click()
    assert "np.cos(u)" in lit_text(page, "#source")
    page.fill("#search", "tanh")
    assert "np.tanh(u)" in lit_text(page, "#source") and lit_text(page, "#forward") != ""


def test_loops_fold_and_open_again_for_a_click(show, gradient, gradient_page):
    page = show(gradient_page)
    loop = page.locator("#forward .loop")
    assert "for _ in range(steps)" in loop.text_content() and loop.locator(".op").count() > 0
    page.locator("#forward .loop > .head").click()
    assert loop.locator(".op").count() == 0
    click_line(page, line_of("np.tanh"))  # in a call, in the folded loop
    assert ids(page, "#forward .op.lit") == ops_of(gradient, line_of("np.tanh"), "forward")
    click_line(page, line_of("rate * damped"))
    assert "tanh" in lit_text(page, "#forward") and "tanh" in lit_text(page, "#code")


def test_graph_zooms_and_pans_and_a_drag_is_not_a_click(show, gradient_page):
    page = show(gradient_page)
    drawing, zoom_in = page.locator("#forward svg"), page.locator('#forward [title="Zoom in"]')
    width = drawing.bounding_box()["width"]
    zoom_in.click(click_count=3)
    assert drawing.bounding_box()["width"] > 2 * width
    op = page.locator("#forward .loop .op").first
    op.hover()
    before = op.bounding_box()
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] / 2, before["y"] - 60, steps=4)
    page.mouse.up()
    assert op.bounding_box()["y"] < before["y"] - 50 and page.locator(".lit").count() == 0
    page.locator('#forward [title="Show the whole graph"]').click()
    assert (
        drawing.bounding_box()["height"]
        <= page.locator("#forward .scroll").bounding_box()["height"]
    )


def test_panes_are_resized_and_arrow_keys_move_the_selection(show, gradient_page):
    page = show(gradient_page)
    edge = page.locator("main > .divider").bounding_box()["x"]
    page.mouse.move(edge, 300)
    page.mouse.down()
    page.mouse.move(edge - 150, 300, steps=3)
    page.mouse.up()
    assert page.locator("#source").bounding_box()["width"] == pytest.approx(edge - 150, abs=3)
    click_line(page, line_of("rate * damped"))
    page.keyboard.press("ArrowDown")
    assert "np.cos(u)" in lit_text(page, "#source")


def test_breaks_show_their_fixes_and_text_stays_text(show, tmp_path):
    f = hostile(tmp_path)
    page = show(pijit.dump(f, "html"))
    assert page.title() == f"{HOSTILE} · pijit" and page.text_content("h1") == HOSTILE
    assert f"# {HOSTILE}" in page.text_content("#source")
    assert '<b>"é&lt;.py' in page.text_content("#source h3")
    assert f"p[{HOSTILE!r}]" in page.text_content("#forward .pill")
    reports = json.loads(pijit.dump(f, "json"))["subjects"][0]["breaks"]
    first = next(each for each in reports if each["place"][1] == 3)
    assert first["fix"] in page.text_content('#source [data-line="3"] + .advice')
    underlined = page.evaluate("[...CSS.highlights.get('break')].map(String)")
    assert "y.tobytes" in underlined
    for tab in page.locator("#details nav button").all():
        tab.click()
        assert page.locator("img, #source h3 b").count() == 0
    click_line(page, 4)  # whose graph starts after the break
    assert "add" in lit_text(page, "#forward")


def test_a_break_that_follows_from_another_points_to_it(show):
    def halved(x):
        small = x.astype(np.float16)
        return np.tanh(small)

    jitted = pijit.jit(halved)
    jitted(np.ones(3))
    page = show(pijit.dump(jitted, "html", stages=["source", "breaks"]))
    cause = f"follows from test_viewer.py:{halved.__code__.co_firstlineno + 1}"
    for pane in ("#source", "#details"):
        assert cause in page.text_content(f"{pane} .sequel")
        assert page.locator(f"{pane} .sequel .fix").count() == 0


OVERLAPS = """svg => [...svg.querySelectorAll("g:has(> .card)")].flatMap((section) => {
  const boxes = [...section.querySelectorAll(":scope > g > .box")];
  const all = boxes.map((box) => box.getBoundingClientRect());
  return all.filter((a) => all.some((b) =>
    a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
}).length"""


def test_large_graph_starts_folded_and_can_show_everything(show, tmp_path):
    steps = "".join(f"    x = x + np.tanh(x * w + {n}.5) * np.sin(x)\n" for n in range(115))
    source = f"import numpy as np\ndef f(x, w):\n{steps}    return x.sum()\n"
    g = pijit.grad(load(tmp_path / "large.py", source), (0, 1), backend="numpy")
    g(np.ones(3), np.ones(3))
    page = show(pijit.dump(g, "html"))
    assert page.locator(".op, .head").count() < 200
    click_line(page, 70)
    for pane in PANES:
        assert is_in_sight(page, f"#{pane}", ".op.lit")
        page.locator(f"#{pane} button", has_text="unfold").click()
        assert ids(page, f"#{pane} .op.lit") == ops_of(g, 70, pane)
        assert page.locator(f"#{pane} svg").evaluate(OVERLAPS) == 0
    assert len(ids(page, ".op")) > 2000


def test_several_subjects_share_a_page(show, gradient):
    y = np.sin(pijit.Tensor(np.ones(2), requires_grad=True))
    page = show(together(gradient, y * y, pijit.Tensor(1.0), pijit.jit(relax)))
    page.select_option("#subject select", index=1)
    assert page.locator("#forward .op").all_text_contents() == ["sin ", "mul "]
    assert "dependencies: 2" in page.text_content("#forward") and page.is_hidden("#source")
    page.select_option("#subject select", index=2)
    assert "a leaf" in page.text_content("#facts")
    page.select_option("#subject select", index=3)
    assert page.is_visible("#source") and page.is_hidden("#forward")


@pytest.mark.parametrize(
    ("stage", "pane"), [("graph", "forward"), ("bprop", "backward"), ("c", "code")]
)
def test_a_stage_alone_has_the_page_to_itself(show, gradient, stage, pane):
    page = show(pijit.dump(gradient, "html", stages=stage))
    assert page.locator("section:visible").evaluate_all("all => all.map(x => x.id)") == [pane]


def test_dump_displays_inline_in_a_notebook(show, gradient):
    cell = pijit.dump(gradient)._repr_html_()
    page = show(f'<meta charset="utf-8"><h1>A notebook</h1>{cell}{cell}')
    first, second = (page.frame_locator("iframe").nth(number) for number in range(2))
    click_line(second, line_of("np.cos"))
    assert "cos" in lit_text(second, "#forward") and first.locator(".lit").count() == 0
    assert page.locator("h1").all_text_contents() == ["A notebook"]


def test_a_script_shows_its_c_although_the_cache_was_empty(show, script_page):
    page = show(script_page)
    choose(page, "#subject", "warmth")
    click_line(page, 10)
    assert "0.2 * " in lit_text(page, "#code") and "backward" in texts(page, "#code h3")
    assert page.locator('#source .native[data-line="10"]').count() == 1


def test_a_script_opens_on_where_its_time_went(show, script_page):
    page = show(script_page)
    choose(page, "#subject", "stalled")
    assert re.search(r"is in CPython at rod.py:1[456]", page.text_content("#verdict"))
    assert int(page.text_content('[data-line="21"] .share').rstrip("%")) > 50  # with its callee
    assert page.locator('[data-line="21"] .meter .python').bounding_box()["width"] > 200
    assert page.text_content('[data-line="20"] .tag') == "NumPy"
    page.click("#verdict .link")
    assert page.locator("#source .lit.python").count() == 1


def test_a_profiled_call_colours_its_lines_by_their_time(show, fused):
    page = show(pijit.dump(fused, "html"))
    assert "% native" in page.text_content("#verdict")
    assert page.locator(f'.native[data-line="{line_of("np.sqrt")}"] .meter .native').count() == 1
    page = show(pijit.dump(fused, "html", stages="source"))
    assert "3 lines native" in page.text_content("#verdict") and not texts(page, ".share")


def test_a_for_line_lights_its_loop_in_c(show, gradient_page):
    page = show(gradient_page)
    click_line(page, line_of("range(steps)"))
    assert lit_text(page, "#code").count("while (") == 2  # forward and backward
    assert is_in_sight(page, "#code", ".lit.within") and "tanh" not in lit_text(page, "#code")
    for other in ("start * 2", "rate * damped"):
        click_line(page, line_of(other))
        assert "while (" not in lit_text(page, "#code") != ""


def test_a_fused_line_lights_its_own_statements(show, fused):
    page = show(pijit.dump(fused, "html"))
    click_line(page, line_of("doubled = "))
    assert "* 2.5" in lit_text(page, "#code") and "sqrt" not in lit_text(page, "#code")
    click_line(page, line_of("left = "))  # a slice, which is only an address
    assert "= in0[i0];" in lit_text(page, "#code") and "2.5" not in lit_text(page, "#code")


@pytest.mark.parametrize("stage", ["c", "passes"])
def test_a_line_lights_its_c_without_the_graphs(show, gradient, stage):
    page = show(pijit.dump(gradient, "html", stages=["source", stage]))
    if stage == "passes":
        page.click("#code .whole")
    click_line(page, line_of("rate * damped"))  # which calls the function with the `tanh`
    assert "tanh" in lit_text(page, "#code") and "cos(" not in lit_text(page, "#code")


def test_variants_and_namesakes_are_named_by_what_differs(show):
    def scaled(k):
        return pijit.jit(lambda x: x * k, backend="numpy")

    double, triple, other = scaled(2), scaled(3), pijit.jit(lambda x: -x, backend="numpy")
    for f, x in [(double, np.ones(2, "f4")), (double, np.ones((2, 5)))]:
        f(x)
    for f in (double, triple, other):
        f(np.ones(2))
    page = show(together(double, triple, other))
    page.select_option("#subject select", index=0)
    assert texts(page, "#variant option") == [
        f"x is {each}" for each in ("float32[2]", "float64[2, 5]", "float64[2]")
    ]
    page.locator("#details button", has_text="Guards").click()
    choose(page, "#variant", "[2, 5]")
    assert "x is float64[2, 5]" in page.text_content("#details")
    labels = texts(page, "#subject option")
    assert len(set(labels)) == 3 and ".scaled" in labels[0] and "k == 3" in labels[1]


@pytest.mark.parametrize(
    ("text", "op", "line"),
    [
        ("RATE", "multiply", "rate * damped"),
        ("u", "cos", "np.cos"),
        ("steps", "for _", "def relax"),
    ],
)
def test_search_finds_names_in_either_case(show, gradient_page, text, op, line):
    page = show(gradient_page)
    page.fill("#search", text)
    assert op in lit_text(page, "#forward") and line in lit_text(page, "#source")
    page.fill("#search", "(*nothing")
    assert page.locator(".lit").count() == 0


def test_cards_speak_in_the_users_variables(show, fused):
    page = show(pijit.dump(fused, "html"))
    assert texts(page, ".variable:not(:empty)") == ["left ", "doubled "]
    assert "add left doubled" in texts(page, ".op")
    f = pijit.jit(after_a_break, backend="numpy")
    f(np.ones(2))
    page = show(html := pijit.dump(f, "html"))
    page.select_option("#variant select", index=len(texts(page, "#variant option")) - 1)
    assert "np.sin(x)" in texts(page, ".pill .name")
    assert not re.search(r"operand \d", html)


def test_a_pass_shows_what_it_changed(show, gradient_page):
    page = show(gradient_page)
    everything = page.locator("#code .line").count()
    tab = page.locator("#code nav button", has_text="vectors")
    tab.click()
    added = texts(page, "#code .line.added")
    assert (
        any("PJ_VECTOR_LOOP" in each for each in added) and f"+{len(added)}" in tab.text_content()
    )
    assert not any("tanh" in each for each in added)
    page.locator("#code .gap").first.click()
    assert page.locator("#code .line:not(.removed)").count() == everything
    assert "jamming" in page.get_attribute("#code nav > small", "title")


FOCUS_SHOWS = """() => {
  const it = document.activeElement, row = it.querySelector(":scope > .row");
  if (row) return getComputedStyle(row).stroke !== "none";
  const ring = it.matches(".scroll") && getComputedStyle(it.parentNode, "::after").borderTopStyle;
  return it !== document.body && (ring || getComputedStyle(it).outlineStyle) === "solid";
}"""


def test_the_keyboard_alone_keeps_a_visible_focus(show, gradient):
    page = show(together(gradient, gradient))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
            assert page.evaluate(FOCUS_SHOWS), key

    def tab_to(selector):
        while not page.locator(f"{selector}:focus").count():
            press("Tab")

    tab_to("#subject select")
    press("ArrowDown")
    assert page.evaluate("document.activeElement.selectedIndex") == 1
    tab_to("#source .scroll")
    press("ArrowDown", "ArrowDown")
    assert "start * 2" in lit_text(page, "#source")
    tab_to("#forward .count")
    press("Escape")
    tab_to("#forward .scroll")
    while not page.locator("#forward .loop > .head:focus").count():
        press("ArrowDown")
    press("Enter")
    assert page.get_attribute("#forward .loop > .head:focus", "aria-expanded") == "false"
    press("End", "Enter")
    assert "np.cos" in lit_text(page, "#source") and page.is_visible("#tooltip")
    tab_to("#code nav button")
    press("Home", "ArrowRight")
    assert page.text_content('#code [aria-pressed="true"]:focus') == "lowering"
    press("/")
    assert page.locator("#search:focus").input_value() == ""


def test_functions_containers_and_rules_are_named_groups(show):
    f = pijit.jit(weigh, backend="numpy")
    f([Body(float(n)) for n in range(20)], np.arange(12))
    sine = pijit.custom_jvp(np.sin, lambda x, out, tangents: np.cos(x) * tangents[0])
    sines = pijit.vmap(sine, backend="numpy")
    sines(pijit.Tensor(np.ones((20, 2)), requires_grad=True))
    page = show(together(f, sines))
    choose(page, "#subject", "weigh")
    assert "ƒ fib()" in texts(page, ".function > .head .name")
    assert any("Body.mass" in each for each in texts(page, ".piece > .head"))
    assert "on NumPy" in page.text_content("#forward .bar")
    choose(page, "#subject", "vmap")
    page.locator("#forward button", has_text="unfold").click()
    assert "∂ custom_jvp" in page.text_content("#forward .loop .rule > .head")


def test_a_dump_of_the_first_release_opens(show):
    page = show(spelled(stored.read(RELEASED_DUMP.read_text()), "html"))
    assert "id()" in page.text_content("#source .advice")
    choose(page, "#subject", "grad(g)")
    click_line(page, 9)
    assert "sin" in lit_text(page, "#backward") and "sin" in lit_text(page, "#code")
