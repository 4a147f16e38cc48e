"""`--auto` guesses before the first trace which integers in a script's loops will vary."""

import numpy as np

from pijit.tracer.state.callers import SizeHistory


class History(SizeHistory):
    """This makes loop counters symbolic at once, as they change while their code is compiled."""

    def __init__(self, counters: set[str]) -> None:
        super().__init__()
        self._counters = counters

    def has_changed(self, place: tuple[str, int, int], value: int) -> bool:
        label, ndim, axis = place
        if label.startswith("operand "):  # a loop's item, or the first number or the rows left
            is_moving = label.endswith("[1]") and not axis if "." in label else not ndim
        else:
            is_moving = not ndim and label.rpartition(".")[2] in self._counters
        return is_moving or super().has_changed(place, value)


def observe(history: SizeHistory, variables: dict[str, object]) -> None:
    """Note the integers and array lengths of a call that CPython runs, to see which vary."""
    for name, value in variables.items():
        if type(value) is int:
            history.has_changed((name, 0, 0), value)
        elif type(value) is np.ndarray:
            for axis, length in enumerate(value.shape):
                history.has_changed((name, value.ndim, axis), length)
