"""The Python examples in the README and the manual run."""

import linecache
import re
import runpy
from pathlib import Path

import pytest

import pijit
from pijit._cli import _parser
from pijit._runtime import fixes, reports
from pijit._wrapper import Jitted

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# An example may be followed at once by a block with what it prints.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.S)
EXAMPLES = [
    pytest.param(code, output, id=f"{page.stem}-{number}")
    for page in PAGES
    if page.stem not in ("mpi", "gpu")  # test_mpi.py and test_cuda_outside.py run those
    for number, (code, output) in enumerate(EXAMPLE.findall(page.read_text("utf-8")))
]
COMMANDS = [
    line.partition("#")[0].split()
    for page in PAGES
    for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)
    for line in block.splitlines()
]


def untimed(text):
    """Return the words of some output, without the figures and the verdict's shares."""
    return re.sub(r"time: .*?\)\.|\d+%", "", " ".join(text.split())).split()


@pytest.mark.parametrize(("code", "output"), EXAMPLES)
def test_example(code, output, tmp_path, capsys):
    assert "assert " in code, "an example states what it gives"
    (script := tmp_path / "yours.py").write_text(code)
    linecache.clearcache()  # it holds earlier examples of that name
    scope = runpy.run_path(str(script))
    assert not output or untimed(capsys.readouterr().out) == untimed(output)
    jitted = (each for each in scope.values() if isinstance(each, Jitted))
    assert output or not any(pijit.stats(each).breaks for each in jitted), "it shows its breaks"


def test_the_manual_has_the_id_of_each_report():
    wording = Path(reports.__file__).read_text("utf-8")
    ids = {*fixes.BY_KIND, *re.findall(r'"(?:fallback|recompile)",\s+"([\w-]+)"', wording)}
    text = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("limits.md", "troubleshooting.md")
    )
    assert [each for each in ids if not re.search(rf"`\[?{each}\]?`", text)] == []


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8") if anchor else "", re.M)
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"


def test_the_commands_are_understood():
    for words in (each for each in COMMANDS if each[:1] == ["pijit"]):
        assert _parser().parse_args(words[1:]).command.__name__ == words[1]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.M)
    assert {words[1] for words in COMMANDS if words[:1] == ["make"]} <= {*targets}
