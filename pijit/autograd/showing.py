"""Logs and JSON get the numbers that Tensors stand for."""

from pijit._support.trees import leaves
from pijit.autograd import round_trips, texts
from pijit.autograd.aliases import Function
from pijit.autograd.shadows import LIFTING, lift
from pijit.autograd.tensor import is_tensor, unboxed


def show(function: Function, /, *args: object, **kwargs: object) -> object:
    texts.note_leaving(map(lift, leaves(args)))  # the logger makes the text
    return function(*unboxed(args), **unboxed(kwargs))


def serialise(function: Function, obj: object, *args: object, **kwargs: object) -> object:
    """Call `json.dump` or `json.dumps` with real floats, since their encoder takes no others."""
    outline = LIFTING.outline(obj)
    text = function(outline.mapped(is_tensor, unboxed), *args, **kwargs)
    if text is None:
        round_trips.note_written(function, args, outline.leaves(), [*args[:1], kwargs.get("fp")])
    return text and texts.noted(text, outline.leaves())
