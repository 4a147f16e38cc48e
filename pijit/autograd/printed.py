"""Remembers which values with gradients were printed or written out, in case they come back."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from pijit._support.trees import leaves
from pijit.autograd import openings
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import Slot
from pijit.autograd.shadows import Recording, recordings
from pijit.autograd.storage import Boxed

Text = TypeVar("Text", bound=str | bytes)


def noted(text: Text, source: object) -> Text:
    """Return `text`, after remembering that it shows the values of the Tensors in `source`."""
    tensors = [x for x in leaves(source) if isinstance(x, Boxed) and x._slot]
    for recording in note_leaving(tensors):
        recording.numerals.add(text, [x._data for x in tensors])
    return text


def note_leaving(values: Iterable[object]) -> list[Recording]:
    """Note that these Tensors are being printed or written; return the recorders concerned."""
    tensors = [x for x in values if isinstance(x, Boxed) and x._slot]
    concerned = recordings() if tensors and RECORDING.get() else []
    for recording in concerned:
        openings.listen()
        recording.outlets.begin()
        problem = "no gradient can be followed through text or bytes"
        node = dead_end("text", problem, [recording.departed, *tensors])
        recording.departed = tensors[0]._of(np.float64(0), Slot(node))
    return concerned
