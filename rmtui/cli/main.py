"""The entry point: checks the arguments, and turns errors into messages and exit codes."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING

import click

from rmtui import __version__
from rmtui.cli.group import Commands
from rmtui.cli.options import shared
from rmtui.errors import EngineError, GateError, RmtuiError, ServerError, is_interruption

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


@click.group(
    cls=Commands,
    invoke_without_command=True,
    epilog="To begin, try `rmtui demo`. With your own model, go from `export` to `run`, whose "
    "report says what to do next. `rmtui COMMAND --help` explains a command.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@shared("--db")
@click.version_option(__version__, prog_name="rmtui")
@click.pass_context
def rmtui(context: click.Context) -> None:
    """Find out, offline, whether a reward model can be trusted.

    With no command, opens the terminal interface.
    """
    if context.invoked_subcommand is None:
        from rmtui.cli.browse import browse

        browse()


def _context(command: click.Command, parent: click.Context | None = None) -> click.Context:
    # With the command's settings, because click builds --help once, from the first context.
    return click.Context(command, parent, resilient_parsing=True, **command.context_settings)


def _values(context: click.Context, arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Each value of each option that takes one, for this command and then its subcommand."""
    command = context.command
    parser = command.make_parser(context)
    single = [
        option
        for option in command.params
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
    ]
    for option in map(copy, single):
        option.multiple = True
        option.add_to_parser(parser, context)
    found, rest, _ = parser.parse_args(list(arguments))
    for option in single:
        yield from ((option.opts[0], value) for value in found.get(str(option.name), ()))
    if (
        isinstance(command, click.Group)
        and rest
        and (inner := command.get_command(context, rest[0]))
    ):
        yield from _values(_context(inner, context), rest[1:])


def _refuse_repeats(arguments: list[str]) -> None:
    """Given two values for an option that takes one, click would keep the last in silence."""
    first: dict[str, str] = {}
    for flag, value in _values(_context(rmtui), arguments):
        if first.setdefault(flag, value) != value:
            raise click.UsageError(
                f"{flag} is given twice, as {first[flag]!r} and {value!r}, but takes one value. "
                "Leave one out, or run the command once for each."
            )


def run(arguments: list[str]) -> int:
    try:
        _refuse_repeats(arguments)
        code = rmtui.main(arguments, prog_name="rmtui", standalone_mode=False, obj=arguments) or 0
        sys.stdout.flush()  # here, where a full disk can still be reported
        return code
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 130
    except RuntimeError as error:
        if is_interruption(error):
            return 130
        raise
    except (RmtuiError, OSError) as error:
        from rmtui.cli.terminal import say

        say(f"Error: {error}", "red")
        # These two can come from anywhere, in a library's own words.
        if isinstance(error, OSError):
            say("Check the path, its permissions and the disk's free space, then try again.")
        elif isinstance(error, EngineError) and not (
            isinstance(error, ServerError) or "rmtui doctor" in str(error)
        ):
            say("If the cause is unclear, check the engines with `rmtui doctor --self-test`.")
        return 1 if isinstance(error, GateError) else 3 if isinstance(error, EngineError) else 2


class _Pipe(io.FileIO):
    """Output goes on when its reader, such as `head`, has left, so the exit code stays true."""

    def write(self, data: "ReadableBuffer") -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise
            return super().write(data)


class _Termination:
    """Ends a job as Ctrl-C does: what is finished is kept, and drafts are removed."""

    received = 0

    def __call__(self, number: int, _: object) -> None:
        if not self.received:  # `timeout` sends two, and the second would cut the tidying short
            self.received = number
            raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, termination := _Termination())
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        signal.signal(signal.SIGHUP, termination)
    try:
        code = _run_in_process()
    except BaseException:
        # The interruption may come at any line, and after a hang-up every message fails too.
        if not termination.received:
            raise
    sys.exit(128 + termination.received if termination.received else code)


def _run_in_process() -> int:
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        # A file or a pipe would get the ANSI code page, which lacks most of the world's letters.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        if not sys.stdout.isatty():
            pipe = io.BufferedWriter(_Pipe(sys.stdout.fileno(), "w", closefd=False))
            sys.stdout = io.TextIOWrapper(pipe, sys.stdout.encoding)
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    # Reports write the user's home as ~, which Windows's shells leave as it is.
    code = run([os.path.expanduser(w) if w.startswith("~\\") else w for w in sys.argv[1:]])
    gc.freeze()  # spares the search for cycles on the way out
    return code
