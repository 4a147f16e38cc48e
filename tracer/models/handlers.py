"""These are the instructions that raise and handle exceptions, and the models that make them."""

import builtins
import types
from typing import NoReturn

from pijit._support.classes import class_attribute
from pijit._support.errors import Unsupported, WouldRaise
from pijit.tracer.bytecode.flow import ends_by_raising
from pijit.tracer.bytecode.instructions import Op
from pijit.tracer.control import raising, regions
from pijit.tracer.control.interpreter import Frame, handles
from pijit.tracer.control.raising import Catcher
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import registry
from pijit.tracer.models.attributes import of_class
from pijit.tracer.state.breaks import TryAgain
from pijit.tracer.state.exceptions import Handling, Raised, being_handled, classes_of
from pijit.tracer.state.values import Args, Instance, Kwargs, Symbolic, Thing

# These take any positional arguments, and make an exception of the very class that is called.
_PLAIN = [
    kind
    for kind in vars(builtins).values()
    if isinstance(kind, type)
    and issubclass(kind, BaseException)
    and not issubclass(kind, OSError | SyntaxError | UnicodeError | BaseExceptionGroup)
]
_SHOW_THE_OBJECT = ("__del__", "__bool__", "__len__", "__call__")


def make_exception(tracer: Tracer, kind: type[BaseException], args: Args, kwargs: Kwargs) -> Raised:
    """Trace the making of an exception that is about to be raised."""
    block = tracer.frames[-1].block if tracer.frames else None
    if not block or not (ends_by_raising(block) or block.instructions[-1].op is Op.RAISE):
        raise Unsupported("exception", f"a {kind.__name__} is made")
    catcher = Catcher.current(tracer)
    is_plain = any(kind.__new__ is each.__new__ for each in _PLAIN) and type(kind) is type
    is_plain &= not any(
        hasattr(class_attribute(kind, name), "__get__") for name in _SHOW_THE_OBJECT
    )
    if not (is_plain and catcher and catcher.catches(kind)):
        raise WouldRaise(f"a {kind.__name__} is raised")
    tracer.has_edges = True
    initialise = kind.__init__ if kind in _PLAIN else of_class(tracer, kind, "__init__")
    instance = tracer.memory.note(Instance(kind, {"args": args}))
    if tracer.call(initialise, (instance, *args), kwargs) is not None:
        raise WouldRaise("__init__() gives a result")
    return tracer.exception_of(kind)


def _initialise(tracer: Tracer, target: object, args: Args, kwargs: Kwargs) -> None:
    if kwargs or not (args and isinstance(instance := args[0], Instance)):
        raise Unsupported("exception", "an exception is initialised in an unusual way")
    tracer.memory.assign(instance, instance.attributes, "args", args[1:])


registry.register(_initialise, *{kind.__init__ for kind in _PLAIN})
registry.register(
    lambda tracer, target, args, kwargs: tracer.call(object.__setattr__, args, kwargs),
    *{BaseException.__setattr__} - {object.__setattr__},
)


@handles(Op.RAISE)
def raise_(frame: Frame, count: int) -> NoReturn:
    if count:
        exception, *cause = (_instance(frame, each) for each in frame.peek(count))
        is_known = all(each is None or classes_of(each) for each in cause)
        raise raising.throw(exception if is_known else None)
    if (handling := being_handled([frame])) is None and being_handled(frame.tracer.frames):
        raise Unsupported("exception", "a function raises again what its caller is handling")
    raise raising.throw(handling and handling.exception)


def _instance(frame: Frame, operand: Thing) -> Thing:
    """Return the exception that `raise` makes of its operand, which may be a class."""
    operand = frame.tracer.reader.force(operand)
    is_class = isinstance(operand, type) and issubclass(operand, BaseException)
    return frame.tracer.call(operand) if is_class else operand


@handles(Op.RERAISE)
def reraise(frame: Frame, _: None) -> NoReturn:
    """Pass an exception on. If nothing is left to catch it, its edge should not have been made."""
    tracer, exception, handling = frame.tracer, frame.stack[-1], being_handled([frame])
    catcher = Catcher.current(tracer)
    escaping = (each for each in classes_of(exception) if not (catcher and catcher.takes(each)))
    passed = {(handling.handler, kind) for kind in escaping if handling} - tracer.caught
    if not passed <= tracer.strategy.uncaught:
        tracer.strategy.uncaught |= passed
        raise TryAgain
    raise raising.throw(exception)


@handles(Op.BEGIN_HANDLING)
def begin_handling(frame: Frame, handler: Thing) -> None:
    frame.stack.insert(-1, Handling(handler, frame.stack[-1]))


@handles(Op.END_HANDLING)
def end_handling(frame: Frame, _: None) -> None:
    frame.stack.pop()


@handles(Op.MATCH_EXCEPTION)
def match_exception(frame: Frame, _: None) -> None:
    tracer = frame.tracer
    wanted = tracer.concrete(frame.stack[-1])
    wanted = wanted if type(wanted) is tuple else (wanted,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in wanted):
        raise WouldRaise("what is to be caught is no class of exceptions")

    def matches(raised: Raised) -> Thing:
        return _noted(frame, raised, any(each in raised.stands_for.__mro__ for each in wanted))

    sides = regions.for_each_alternative(tracer, frame.stack[-2], lambda each: {0: matches(each)})
    frame.replace(1, sides[0])


@handles(Op.EXIT_WITH_ERROR)
def exit_with_error(frame: Frame, depth: int) -> None:
    tracer, method = frame.tracer, frame.stack[-depth]

    def suppresses(raised: Raised) -> Thing:
        answer = tracer.call(method, (raised.stands_for, raised, _Traceback()))
        return _noted(frame, raised, tracer.call(bool, (answer,)))

    frame.replace(0, raising.for_each_alternative(tracer, frame.stack[-1], suppresses))


class _Traceback(Symbolic):
    stands_for = types.TracebackType


def _noted(frame: Frame, raised: Raised, is_caught: Thing) -> Thing:
    """Note whether the running handler may catch this class, and return that answer."""
    if is_caught is not False and (handling := being_handled([frame])):
        frame.tracer.caught.add((handling.handler, raised.stands_for))
    return is_caught
