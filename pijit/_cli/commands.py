"""Each public function here is a command, and its docstring is that command's help.

Each imports the bulk of pijit only if it needs that, so that `run --auto` starts quickly.
"""

import atexit
import contextlib
import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import pijit
from pijit._cli.auto.allowance import budget_for
from pijit._cli.auto.rewrite import Rewriter
from pijit._cli.ledger import Ledger
from pijit._cli.sampling import Listener, Times, start_sampling
from pijit._cli.script import Script, UsageError
from pijit._cli.summary import summary
from pijit._runtime.budget import Budget
from pijit._runtime.observers import OBSERVERS
from pijit._support import settings
from pijit._support.settings import DUMP_FORMATS
from pijit.executor.build import cache as compile_cache

if TYPE_CHECKING:
    from pijit.dump.records import Document

Command = Callable[[Namespace], int]
_EXTENSIONS = {".htm": "html", ".gv": "dot"} | {f".{name}": name for name in DUMP_FORMATS}
_PICTURES = (".svg", ".png", ".pdf", ".jpg", ".jpeg")


def run(options: Namespace) -> int:
    """Run a script as Python would, then say what was compiled and where the time went."""
    script, times = _script(options), Times()
    trace = Path(options.profile).absolute() if options.profile else None
    if trace:
        _check_output(trace, script)
    ledger, rewriter = _start(script, options, None if options.quiet else times.sample)
    errors, process, began = _copy_of(2), os.getpid(), time.perf_counter()

    def summarise() -> None:
        if os.getpid() == process:
            seconds = time.perf_counter() - began
            with contextlib.suppress(OSError, ValueError, AttributeError):  # closed or replaced
                sys.stdout.flush()
            with contextlib.suppress(BrokenPipeError), errors:
                why = _why_nothing(rewriter)
                errors.write(summary(ledger.rows(), times, seconds, why, options.auto))
                errors.write(f"\n{profiled.summary()}" if profiled else "")

    if not options.quiet:
        atexit.register(summarise)  # after the script's threads and its own handlers
    with pijit.profile() if trace else contextlib.nullcontext() as profiled:
        ending = script.run(rewriter.rewritten if rewriter else None)
    if trace and profiled and os.getpid() == process:
        with _beside(ending):
            _save(trace, profiled.save)
    return _ended(ending)


def dump(options: Namespace) -> int:
    """Run a script, then show each stage of compiling its functions, and where their time went."""
    from pijit._cli.timing import Timer
    from pijit.dump import gathered, spelled, wants_colour

    script = _script(options)
    path = Path(options.output).absolute() if options.output else None
    format = options.format or _EXTENSIONS.get(path.suffix.lower() if path else "", "text")
    if path:
        _check_output(path, script)
        if not options.format and path.suffix.lower() in _PICTURES:
            raise UsageError(f"can't draw {path.name!r}: write a .dot file for Graphviz, or .html")
    else:  # standard output carries the dump alone
        stream = _copy_of(1, None if format == "text" else "utf-8")
        os.dup2(2, 1)

    def write(document: "Document") -> None:
        text = spelled(document, format, not path and wants_colour(stream))
        if path:
            _save(path, lambda file: file.write_text(text, "utf-8", "backslashreplace"))
            print(f"pijit dump: wrote {path}", file=sys.stderr)
        else:
            with contextlib.suppress(BrokenPipeError), stream:
                stream.write(text)

    if script.path.suffix == ".json" and not options.m:
        write(_stored_dump(script.path, options))
        return 0
    timer, process = Timer() if "time" in (options.stage or ["time"]) else None, os.getpid()
    ledger, rewriter = _start(script, options, timer.sample if timer else None)
    ending = script.run(rewriter.rewritten if rewriter else None)
    if os.getpid() == process:
        with _beside(ending):
            if not (functions := ledger.functions()):
                raise UsageError(f"nothing was compiled: {_why_nothing(rewriter)}")
            samples = timer.finished(functions) if timer else None
            try:
                document = gathered(functions, options.function, options.stage, samples)
            except ValueError as error:  # a name that is not there
                raise UsageError(str(error)) from None
            write(document)
    return _ended(ending)


def _lift(budget: Budget | None) -> None:
    """Let no trace be put off, since a short script would then end with no graph to show."""
    if budget:
        budget.charge(-math.inf)


def _stored_dump(path: Path, options: Namespace) -> "Document":
    from pijit.dump.stored import read

    if options.function or options.stage or options.auto:
        raise UsageError("a stored dump is shown whole, with no --function, --stage or --auto")
    try:
        return read(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"can't open {path.name!r}: {reason}") from None


def cache(options: Namespace) -> int:
    """Show or empty the compile cache."""
    from pijit._cli import checks

    clears = options.action == "clear"
    try:
        info = compile_cache.clear() if clears else compile_cache.info()
    except OSError as error:
        raise UsageError(f"can't {'clear' if clears else 'read'} the cache: {error}") from None
    size = checks.megabytes(info.size)
    if clears:
        print(f"removed {info.entries} entries, {size}, from {info.folder}")
        return 0
    limit = checks.megabytes(info.limit) if info.limit else "0, so the cache is switched off"
    print(f"folder:  {info.folder}\nentries: {info.entries}\nsize:    {size}\nlimit:   {limit}")
    if info.problem:
        print(f"it is not used: {info.problem}")
    return 0


def doctor(options: Namespace) -> int:
    """Check this machine, and give the remedy for whatever is missing."""
    from pijit._cli import checks

    verdicts = set()
    for finding in checks.findings():
        print(finding, flush=True)
        verdicts.add(finding.verdict)
    return int(checks.Verdict.PROBLEM in verdicts)


def _script(options: Namespace) -> Script:
    words = options.script[options.script[:1] == ["--"] :]
    if not words:
        options.parser.error(f"the name of a {'module' if options.m else 'script'} is needed")
    return Script(words[0], options.m, words[1:])


def _start(
    script: Script, options: Namespace, listener: Listener | None
) -> tuple[Ledger, Rewriter | None]:
    ledger = Ledger(keeps_functions=options.command is dump)
    is_auto = options.auto and not settings.disabled()
    budget = budget_for(script.path) if is_auto else None
    rewriter = Rewriter(script.folder, budget) if budget else None
    if options.command is dump:
        _lift(budget)
        OBSERVERS.append(lambda jitted: _lift(jitted._dispatcher.budget))
    if not rewriter or options.command is dump or options.profile:
        pijit._load()
    OBSERVERS.append(ledger.note)
    if rewriter:
        rewriter.install()
    script.load()  # which imports the packages around a module
    start_sampling(listener, rewriter.steering.sample if rewriter else None)
    return ledger, rewriter


def _why_nothing(rewriter: Rewriter | None) -> str:
    if settings.disabled():
        return "PIJIT_DISABLE is set"
    if rewriter is None:
        return "no jitted function was called; add @pijit.jit to one, or pass --auto"
    obstacle = rewriter.obstacle or rewriter.steering.loader.obstacle
    return obstacle or "no loop or function of the script ran for long enough"


@contextlib.contextmanager
def _beside(ending: BaseException | None) -> Iterator[None]:
    """Print a usage error instead of raising it, if the script has failed with `ending`."""
    try:
        yield
    except UsageError as error:
        if ending is None or (isinstance(ending, SystemExit) and not ending.code):
            raise
        print(f"pijit: {error}", file=sys.stderr)


def _copy_of(descriptor: int, encoding: str | None = None) -> TextIO:
    """Open a copy of a standard stream, since the script may close or redirect the original."""
    encoding = encoding or sys.stderr.encoding
    return os.fdopen(os.dup(descriptor), "w", encoding=encoding, errors="backslashreplace")


def _ended(ending: BaseException | None) -> int:
    """Return 0, or raise the script's exception again in silence, for Python to exit by it."""
    if ending is None:
        return 0
    sys.excepthook = lambda *_: None
    raise ending


def _check_output(path: Path, script: Script) -> None:
    if path.is_dir():
        raise UsageError(f"can't write to {str(path)!r}: it is a folder")
    if not path.parent.is_dir():
        raise UsageError(f"can't write to {str(path)!r}: its folder does not exist")
    if path.suffix == ".py" or path.resolve() == script.path.resolve():
        raise UsageError(f"won't write over Python source, {str(path)!r}")


def _save(path: Path, write: Callable[[Path], object]) -> None:
    try:
        write(path)
    except OSError as error:
        raise UsageError(f"can't write to {str(path)!r}: {error.strerror}") from None
