"""Logs and JSON get the numbers that Tensors stand for."""

from collections.abc import Callable
from typing import Any

from pijit._support.trees import leaves
from pijit.autograd import round_trips, texts
from pijit.autograd.shadows import LIFTING, lift
from pijit.autograd.tensor import is_tensor, unboxed


def show(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    texts.note_leaving(map(lift, leaves(args)))  # the logger makes the text
    return function(*unboxed(args), **unboxed(kwargs))


def serialise(function: Callable[..., Any], obj: Any, *args: Any, **kwargs: Any) -> Any:
    """`json.dump` or `json.dumps`, whose encoder takes only real floats."""
    outline = LIFTING.outline(obj)
    text = function(outline.mapped(is_tensor, unboxed), *args, **kwargs)
    if text is None:
        round_trips.note_written(function, args, outline.leaves(), [*args[:1], kwargs.get("fp")])
    return text and texts.noted(text, outline.leaves())
