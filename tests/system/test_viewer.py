"""The HTML dump, driven in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from dumped_programs import HOSTILE, hostile, line_of, load, relax

import pijit
from pijit.dump import render
from pijit.ir.text_form import nodes_of

PANES = ("forward", "backward")
OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not path:
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    environment = os.environ | {"LD_PRELOAD": ""}  # it hangs under a sanitizer
    with (
        api.sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=OFFLINE, env=environment) as browser,
    ):
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens some HTML as a file. The page must ask for nothing else, and raise no error."""
    path, troubles = tmp_path / "dump.html", []
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))

    def show(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not troubles


@pytest.fixture(scope="module")
def gradient():
    g = pijit.value_and_grad(relax, wait=True)
    g(np.ones(300), np.ones(300), 7)
    assert pijit.stats(g).native_calls == 1
    return g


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


def test_clicking_a_line_lights_its_ops_their_gradients_and_their_c(show, gradient):
    page, line = show(pijit.dump(gradient, "html")), line_of("np.cos")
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
    assert is_in_sight(page, "#code", ".lit") and "cos" in lit_text(page, "#details")

    page.locator("#code nav button", has_text="lowering").click()
    assert "cos(" in lit_text(page, "#code") and "omp" not in page.text_content("#code")
    page.locator("#code nav button", has_text="rewrites").click()
    assert "= cos(%" in lit_text(page, "#code") and "tanh" not in lit_text(page, "#code")
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0


def test_ops_and_c_lead_back_to_their_line(show, gradient):
    page = show(pijit.dump(gradient, "html"))
    page.locator("#backward .op", has_text="sin").click()
    assert "np.cos(u)" in lit_text(page, "#source")
    assert f"gradient of dumped_programs.py:{line_of('np.cos')}" in page.text_content("#tooltip")
    page.keyboard.press("Escape")
    page.locator("#code .linked", has_text="cos(").first.click()
    assert "np.cos(u)" in lit_text(page, "#source")
    page.fill("#search", "tanh")
    assert "np.tanh(u)" in lit_text(page, "#source") and lit_text(page, "#forward") != ""


def test_loops_fold_and_open_again_for_a_click(show, gradient):
    page = show(pijit.dump(gradient, "html"))
    loop = page.locator("#forward .loop")
    assert "for _ in range(steps)" in loop.text_content() and loop.locator(".op").count() > 0
    page.locator("#forward .loop > .head").click()
    assert loop.locator(".op").count() == 0
    click_line(page, line_of("np.tanh"))  # in a call, in the folded loop
    assert ids(page, "#forward .op.lit") == ops_of(gradient, line_of("np.tanh"), "forward")
    click_line(page, line_of("rate * damped"))
    assert "tanh" in lit_text(page, "#forward") and "tanh" in lit_text(page, "#code")


def test_graph_zooms_and_pans_and_a_drag_is_not_a_click(show, gradient):
    page = show(pijit.dump(gradient, "html"))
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


def test_panes_are_resized_and_arrow_keys_move_the_selection(show, gradient):
    page = show(pijit.dump(gradient, "html"))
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
    assert f"%p[{HOSTILE!r}]" in page.text_content("#forward .pill")
    first = json.loads(pijit.dump(f, "json"))["subjects"][0]["breaks"][0]
    assert first["fix"] in page.text_content('#source [data-line="3"] + .advice')
    underlined = page.evaluate("[...CSS.highlights.get('break')].map(String)")
    assert underlined[0] == "y.tobytes"
    for tab in page.locator("#details nav button").all():
        tab.click()
        assert page.locator("img, #source h3 b").count() == 0
    click_line(page, 4)  # whose graph starts after the break
    assert "add" in lit_text(page, "#forward")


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
    page = show(render([gradient, y * y, pijit.Tensor(1.0), pijit.jit(relax)], "html"))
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
