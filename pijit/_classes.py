"""Looking into a class without running any of its code."""

from typing import Any

ABSENT = object()


def class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)
