"""`read` opens a dump that was stored as JSON, by this release or an earlier one."""

import json
from typing import Any

from pijit.dump import records


def read(text: str | bytes) -> records.Document:
    """Return the dump with a default for each field that it predates, or raise `ValueError`."""
    try:
        document: Any = json.loads(text)
        if document["version"] != records.VERSION:
            raise ValueError(f"its version is {document['version']!r}, not {records.VERSION}")
        for subject in document["subjects"]:
            if subject["kind"] == "function":
                _complete(subject)
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a dump") from error
    result: records.Document = document
    return result


def _complete(function: dict[str, Any]) -> None:
    _default(function, label=function["name"], lines=[], times=[], is_sampled=False)
    for report in function["breaks"]:
        _default(report, is_sequel=False)
    for number, variant in enumerate(function["variants"], 1):
        _default(variant, label=f"from {variant['start']} #{number}")
        for kernel in (each for program in variant["programs"] for each in program["kernels"]):
            for each in kernel["passes"]:
                _default(each, changes=None)
            for code in filter(None, [kernel["c"], *(each["code"] for each in kernel["passes"])]):
                _default(code, loops=[])
                for origin in code["origins"]:
                    _default(origin, callers=[])


def _default(record: dict[str, Any], **fields: object) -> None:
    record.update(fields | record)
