"""The Python examples in the README and the manual run."""

import re
from pathlib import Path

import pytest

from pijit._cli import _parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    if page.stem != "mpi"  # test_mpi.py runs those, on ranks
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code):
    assert "assert " in code, "an example states what it gives"
    exec(code, {"__name__": "example"})


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text() if anchor else "", re.M)
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"


def test_the_commands_in_the_readme_are_understood():
    commands = re.findall(r"^pijit ([^#\n]*)", (ROOT / "README.md").read_text(), re.M)
    assert commands
    for command in commands:
        assert _parser().parse_args(command.split()).command.__name__ == command.split()[0]
