"""The `pijit` command takes its arguments here, and returns an exit status from `main`.

Start reading at `commands.py`. `run` and `dump` start a `script.py`, and note what it jits in a
`ledger.py`. `auto` finds the hot code of a script with no decorators.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from pijit._cli import commands
from pijit._cli.script import UsageError
from pijit._support.settings import DUMP_FORMATS, DUMP_STAGES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    options, unknown = _parser().parse_known_args(arguments)
    if unknown:
        options.parser.error(f"unknown option {unknown[0]}")
    try:
        return int(options.command(options))
    except UsageError as error:
        print(f"{options.parser.prog}: {error}", file=sys.stderr)
        return 2


def _without_command(options: argparse.Namespace) -> int:
    if not options.version:
        options.parser.error("a command is needed")
    from pijit._cli.checks import version_of

    print(f"pijit {version_of('pijit')}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pijit", description="Native speed and gradients for plain NumPy code.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    parser.set_defaults(parser=parser, command=_without_command)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add(command: commands.Command, usage: str | None = None) -> argparse.ArgumentParser:
        text = command.__doc__ or ""
        added = subparsers.add_parser(
            command.__name__, usage=usage, help=text, description=text, allow_abbrev=False
        )
        added.set_defaults(parser=added, command=command)
        return added

    usage = "%(prog)s [options] (SCRIPT | -m MODULE) [its arguments]"
    run, dump = add(commands.run, usage), add(commands.dump, usage)
    for each in (run, dump):
        each.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
        each.add_argument("-m", action="store_true", help="run a module, as python -m does")
        each.add_argument(
            "--auto", action="store_true", help="compile the script's hot code, with no decorators"
        )
    run.add_argument("-q", "--quiet", action="store_true", help="leave out the summary")
    run.add_argument(
        "--profile",
        metavar="FILE",
        help="also time each line of the compiled code, and save a Chrome trace",
    )
    dump.add_argument(
        "--format", choices=DUMP_FORMATS, help="by default that of FILE's extension, or else text"
    )
    dump.add_argument("-o", "--output", metavar="FILE", help="by default, standard output")
    dump.add_argument(
        "--function", action="append", metavar="NAME", help="only this one; may be repeated"
    )
    dump.add_argument(
        "--stage",
        action="append",
        choices=DUMP_STAGES,
        metavar="STAGE",
        help=f"only this one of {', '.join(DUMP_STAGES)}; may be repeated",
    )
    add(commands.cache).add_argument("action", choices=("info", "clear"))
    add(commands.doctor)
    return parser
