"""`as_html` makes one page of the viewer's own files, with a dump's records as its data."""

import html
import json
import re
from importlib import resources

from pijit.dump import records
from pijit.dump.text import printable

SCRIPTS = "dagre.min dom outline layout drawing graphs listings times source code main".split()
NOTEBOOK_HEIGHT = 720  # pixels


def as_html(document: records.Document) -> str:
    names = ", ".join(dict.fromkeys(subject["name"] for subject in document["subjects"]))
    parts = {
        "title": html.escape(printable(names)),
        "licence": _read("dagre.LICENSE"),
        "style": _read("viewer.css"),
        # With no `<`, nothing in the data can end its element.
        "data": json.dumps(document, separators=(",", ":")).replace("<", "\\u003c"),
        "scripts": "\n".join(f"<script>\n{_read(name + '.js')}</script>" for name in SCRIPTS),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _read("page.html"))


def framed(page: str) -> str:
    """Put a page in an iframe, so that it and a notebook cannot disturb each other."""
    style = f"width:100%;height:{NOTEBOOK_HEIGHT}px;border:1px solid #8884;border-radius:8px"
    options = f'title="pijit dump" sandbox="allow-scripts" style="{style}"'
    return f'<iframe {options} srcdoc="{html.escape(page)}"></iframe>'


def _read(name: str) -> str:
    return resources.files("pijit.dump").joinpath("viewer", name).read_text(encoding="utf-8")
