"""This module handles calls that give work to threads and processes, where no recorder runs."""

import functools
import operator
import re
import threading

from pijit.autograd import disguises, shadows
from pijit.autograd.aliases import Function
from pijit.autograd.modes import WITHIN, Within, setting
from pijit.autograd.refusals import expect_from_threads, refusal
from pijit.autograd.round_trips import Call
from pijit.autograd.tensor import Tensor
from pijit.ops.numpy.registry import name_of

LIBRARIES = ("threading.py", "concurrent", "multiprocessing", "joblib")
_TAKES_A_TASK = re.compile("submit|map|apply|delayed")


def call(target: Function, /, *args: object, **kwargs: object) -> object:
    """Make a call such as `pool.submit(f, x)`, but raise if a gradient would be lost there."""
    if shadows.hidden_in(target, args, kwargs):
        raise refusal(
            "no gradient can be followed into another thread through a plain array "
            "that it was stored in; give the thread a copy of that array"
        )
    about = Call(target, args)
    leaves_the_process = about.is_channel and about.package != "joblib"  # joblib would pickle
    is_given_gradients = leaves_the_process or WITHIN.get() is Within.JIT
    for thing in shadows.reachable(target, args, kwargs) if is_given_gradients else ():
        if type(thing) is Tensor and thing._slot:
            if leaves_the_process:  # the other one could answer through shared memory
                raise refusal(
                    f"no gradient can be followed into the other process of {name_of(target)}(); "
                    "use threads, or give it pijit.stop_gradient of the values"
                )
            expect_from_threads(thing._slot)
    if WITHIN.get() is Within.TRANSFORM and not leaves_the_process:
        if isinstance(about.receiver, threading.Thread) and about.name == "start":
            _run_in_disguise(about.receiver)
        elif _TAKES_A_TASK.search(about.name) and args and callable(args[0]):
            args = (_Task(args[0]), *args[1:])
    return target(*args, **kwargs)


def _run_in_disguise(thread: threading.Thread) -> None:
    task = _Task(thread.run)

    def run() -> None:
        del vars(thread)["run"]
        task()

    vars(thread)["run"] = run


class _Task:
    """A task wraps a function for another thread, so that Tensors pose as arrays there too."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        is_involved = disguises.are_within_reach(self._function, args, kwargs)
        with setting(WITHIN, Within.TRANSFORM if is_involved else WITHIN.get()):
            return disguises.unfollowed(self._function)(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle a task as the function that it wraps, which is all another process needs."""
        return operator.getitem, ([self._function], 0)
