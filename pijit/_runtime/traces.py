"""The trace cache, which keeps captures beside their native code for a later process.

A key says only where a trace began, so a stored capture is a guess. It is used if its objects link,
and its guards hold, and so do those of the attempts that led to its breaks. A trace that ran out of
time leaves its guards too, so that a later process does not repeat it with as little.
"""

import contextlib
import dataclasses
import hashlib
import locale
import pickle
import sys
import traceback
import types
from typing import Any, NamedTuple

import numpy as np

from pijit._runtime import linking
from pijit._runtime.linking import Unlinked, linked
from pijit._support import settings
from pijit._support.codegen import tuple_text
from pijit._support.errors import SideExit
from pijit._support.float_modes import warning_filters
from pijit.autograd.storage import data_of
from pijit.executor.backends.numpy.code import make_matcher
from pijit.executor.build import builds, cache, fingerprints
from pijit.ir.serial import deserialize, serialize
from pijit.ops.numpy.registry import load_lazy_modules
from pijit.ops.primitives import collectives
from pijit.tracer.deopt.recipes import Slots
from pijit.tracer.driver.attempt import Request
from pijit.tracer.driver.capture import Capture
from pijit.tracer.state.breaks import Site
from pijit.tracer.state.guards import MISS, SAME_CODE, Guard, Guards, Load
from pijit.tracer.state.strategy import OutOfTime

MUCH_LONGER = 2  # times
_LIVE = ("graph", "guards", "slots", "premises")  # the fields of a capture that are not plain data
_written: set[str] = set()  # one capture for each key is enough, however many closures share it


class _StoredGuards(NamedTuple):
    steps: list[Load | Guard]
    descriptions: dict[Guard, str]
    named: dict[str, object]


class _Overrun(NamedTuple):
    seconds: float
    guards: _StoredGuards
    site: Site


class Shelf:
    """This is the place in the cache for one trace. `circumstances` tell it from the others."""

    def __init__(self, request: Request, *circumstances: object) -> None:
        self._call: tuple[Any, Any, Any] = request[:3]
        self._history = request.history
        # Ranks trace the same code differently, and the recorder's guards act on the arrays.
        is_apt = not (collectives.TRANSPORT or request.tensors.lift)
        self._folder, self._key = None, ""
        # The key needs pijit's source in files. If it is not, the order for code reports that.
        with contextlib.suppress(OSError):
            if is_apt and (folder := cache.usable_folder()):
                self._folder, self._key = folder, _key(request, circumstances)

    def load(self, seconds_left: float) -> Capture | None:
        """Return the stored capture if it fits the call, and take over its history of sizes.

        Raise `OutOfTime` if a trace of this call was cut short with about as much time.
        """
        if not self._folder or self._key in _written:
            return None
        data = cache.load(self._folder, self._key)
        with contextlib.suppress(Unlinked, SideExit):
            stored = pickle.loads(data) if data else None
            if type(stored) is not _Overrun:
                return self._linked(*stored) if stored else None
            if seconds_left < MUCH_LONGER * stored.seconds:
                _checked(stored.guards, self._call, codes := dict[bytes, types.CodeType](), [])
                site = tuple((linked(code, codes), at) for code, at in stored.site)
                raise OutOfTime(site, stored.seconds)
        return None

    def _linked(
        self, fields: dict[str, Any], form: Any, texts: list[_StoredGuards], slots: Any, sizes: Any
    ) -> Capture:
        (own, *premises), codes = texts, dict[bytes, types.CodeType]()
        inputs = _checked(own, self._call, codes, fields["input_variables"])
        for each in premises:
            _checked(each, self._call, codes, [])
        guards = _guards_of(own, {name: linked(each, codes) for name, each in own.named.items()})
        load_lazy_modules()  # which define primitives
        for name in ("sites", "loop_sites"):
            fields[name] = [tuple((linked(x, codes), at) for x, at in s) for s in fields[name]]
        captured = Capture(
            graph=deserialize(form),
            guards=guards,
            slots=Slots(guards.namespace.define, slots),
            premises=[],
            **fields,
        )
        if not make_matcher(captured.graph)(*map(data_of, inputs)):
            raise Unlinked
        self._history.adopt(*sizes)
        builds.FORMS[captured.graph] = form
        return captured

    def store(self, captured: Capture) -> None:
        """Keep a capture, unless it names an object that another process could not find."""
        is_apt = captured.is_portable and not (captured.raises or captured.is_resident)
        if any(why.kind == "too-large" for why in captured.breaks):  # perhaps for want of stack
            is_apt &= 4 * len(list(traceback.walk_stack(None))) < sys.getrecursionlimit()
        if not (self._folder and is_apt) or self._key in _written:
            return
        _written.add(self._key)
        names = (each.name for each in dataclasses.fields(captured) if each.name not in _LIVE)
        uses = [*captured.epilogue, *captured.input_variables, *captured.updated]
        uses += [each for statements, _ in captured.slots.texts for each in statements]
        # A graph may have no serial form, and the worker warns of a cache that cannot be written.
        with contextlib.suppress(Unlinked, TypeError, OSError):
            parts = (
                {name: getattr(captured, name) for name in names},
                builds.FORMS.setdefault(captured.graph, serialize(captured.graph)),
                [_text_of(captured.guards, uses), *(_text_of(x, []) for x in captured.premises)],
                captured.slots.texts,
                self._history.lessons(),
            )
            self._write(parts)

    def store_overrun(self, error: OutOfTime) -> None:
        if self._key not in _written:
            with contextlib.suppress(Unlinked, TypeError, OSError):
                self._write(_Overrun(error.seconds, _text_of(error.guards, []), error.site))

    def _write(self, entry: object) -> None:
        if self._folder:
            limit = settings.cache_size()
            cache.store(self._folder, self._key, linking.dumps(entry), limit, cache.SLACK)


def _key(request: Request, circumstances: tuple[object, ...]) -> str:
    arguments = enumerate(request.args), request.kwargs.items()
    kinds = [(name, _kind_of(x, request.is_outermost)) for some in arguments for name, x in some]
    versions = np.__version__, getattr(sys.modules.get("scipy"), "__version__", None)
    budgets = settings.memory_budget(), settings.default_memory_budget()
    # A call on constants is made while tracing, and its result or its error may depend on these.
    errors = [each for each in warning_filters() if each[0] == "error"]
    digits = sys.get_int_max_str_digits(), locale.setlocale(locale.LC_NUMERIC)
    switches = errors, digits, np.get_printoptions()["legacy"], sys.getrecursionlimit()
    start = (
        request.point,
        request.names,
        request.library,
        request.is_outermost,
        request.expects_errors,
    )
    facts = (
        builds.own_code(),
        fingerprints.machine(),
        versions,
        budgets,
        switches,
        start,
        kinds,
        circumstances,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _kind_of(argument: object, in_detail: bool) -> object:
    """Describe an argument, so that the usual kinds of call each have a place of their own."""
    if type(argument) is np.ndarray:
        return argument.dtype.str, argument.shape if in_detail else argument.ndim
    is_option = type(argument) is bool or (type(argument) is int and abs(argument) < 2**63)
    return argument if is_option and in_detail else type(argument).__name__


def _text_of(guards: Guards, uses: list[str]) -> _StoredGuards:
    named = guards.namespace.named_in([*guards.statements(), *uses])
    named = {name: linking.storable(each) for name, each in named.items()}
    return _StoredGuards(guards.steps, guards.descriptions, named)


def _guards_of(text: _StoredGuards, named: dict[str, object]) -> Guards:
    guards = Guards(**named)
    guards.steps, guards.descriptions = text.steps, text.descriptions
    return guards


def _checked(
    text: _StoredGuards, call: Any, codes: dict[bytes, types.CodeType], variables: list[str]
) -> Any:
    """Run stored guards, and return the values of some variables, or raise `Unlinked`.

    A function's code is tested by its fingerprint, and entered in `codes` with the code within it.
    """
    tested: dict[bytes, types.CodeType] = {}

    def has_code(function: types.FunctionType, name: linking.CodeName) -> bool:
        code = function.__code__
        codes.update({linking.code_fingerprint(each): each for each in linking.with_nested(code)})
        is_alike = linking.code_fingerprint(code) == name.fingerprint
        return is_alike and tested.setdefault(name.fingerprint, code) is code

    guards = _guards_of(text, text.named | {"has_code": has_code})
    guards.steps = [
        each._replace(test="has_code({0}, {1})")
        if isinstance(each, Guard) and each.test == SAME_CODE
        else each
        for each in text.steps
    ]
    if (found := guards.function(f"return {tuple_text(variables)}")(*call)) is MISS:
        raise Unlinked
    codes.update(tested)
    return found
