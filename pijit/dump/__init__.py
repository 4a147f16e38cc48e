"""`dump` takes a jitted function or a Tensor, and gives text that shows what pijit made of it.

Start reading at `records.py`. `collect.py` fills those records, and each format spells them. The
modules load on first use, so that `import pijit` stays quick.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from pijit._support.platforms import PLATFORM
from pijit._support.settings import DUMP_FORMATS as FORMATS
from pijit._support.settings import DUMP_STAGES as STAGES
from pijit.dump.records import Document

if TYPE_CHECKING:
    from pijit._runtime.dispatch import Dispatcher
    from pijit.dump.lines import Samples

Names = str | Iterable[str] | None


def dump(
    f_or_tensor: object,
    format: str = "text",
    file: TextIO | str | os.PathLike[str] | None = None,
    *,
    functions: Names = None,
    stages: Names = None,
) -> str:
    """Show every stage of a jitted function, or the FunctionNodes behind a Tensor.

    `format` is "text", "dot", "json" or "html". The result is returned, and also written to `file`,
    a path or an open file; a terminal gets colours. In a notebook it displays as the HTML viewer.
    `functions` and `stages` keep only those that they name. The stages are "source", "bytecode",
    "guards", "graph", "bprop", "passes", "c", "breaks" and "time". Native code is timed line by
    line only in calls that were made under `profile()`.
    """
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    document = gathered([f_or_tensor], functions, stages)
    text = spelled(document, format)
    if isinstance(file, str | os.PathLike):
        Path(file).write_text(text, encoding="utf-8")
    elif file is not None:
        file.write(spelled(document, format, colour=True) if wants_colour(file) else text)
    else:
        text = _Displayed(text)
        text.document = document
    return text


class _Displayed(str):
    document: Document

    def _repr_html_(self) -> str:
        from pijit.dump.page import as_html, framed

        return framed(as_html(self.document))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Give IPython text to show, with real line ends in place of a string's escapes."""
        printer.text(str(self))


def wants_colour(file: TextIO) -> bool:
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    is_terminal = hasattr(file, "isatty") and file.isatty()
    return not is_refused and is_terminal and PLATFORM.shows_colour(file)


def gathered(
    subjects: Iterable[object],
    functions: Names = None,
    stages: Names = None,
    samples: "Mapping[Dispatcher, Samples] | None" = None,
) -> Document:
    """Dump several jitted functions and Tensors together. An unknown name raises `ValueError`."""
    from pijit.dump.collect import collect

    wanted = STAGES if stages is None else _listed(stages)
    for stage in wanted:
        if stage not in STAGES:
            raise ValueError(f"a stage must be one of {', '.join(STAGES)}, not {stage!r}")
    names = None if functions is None else _listed(functions)
    return collect(subjects, names, [stage for stage in STAGES if stage in wanted], samples or {})


def _listed(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def spelled(document: Document, format: str, colour: bool = False) -> str:
    from pijit.dump.dot import as_dot
    from pijit.dump.page import as_html
    from pijit.dump.text import as_text

    if format == "text":
        return as_text(document, colour)
    if format == "json":
        return json.dumps(document) + "\n"
    return as_dot(document) if format == "dot" else as_html(document)
