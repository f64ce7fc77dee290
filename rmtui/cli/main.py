"""The entry point: finds the commands, and turns errors into messages and exit codes."""

import gc
import io
import os
import pkgutil
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from rmtui import __version__
from rmtui.cli import commands
from rmtui.cli.completion import add_completion
from rmtui.cli.jobs import add_summary, write_jobs
from rmtui.cli.options import add_db_option, shared
from rmtui.cli.repeats import refuse_repeats
from rmtui.errors import EngineError, GateError, RmtuiError, is_interruption

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Commands(click.Group):
    """Loads a command's file only when it is asked for. `import_.py` is `rmtui import`."""

    @staticmethod
    def _modules() -> dict[str, str]:
        found = pkgutil.iter_modules(commands.__path__)
        return {module.name.rstrip("_"): module.name for module in found}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = self._modules().get(cmd_name)
        if module is None:
            return None
        command: click.Command = import_module(f"{commands.__name__}.{module}").command
        add_db_option(command)
        add_completion(command)
        add_summary(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        write_jobs({n: each.get_short_help_str() for n, each in found.items() if each}, formatter)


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


def exit_code(error: Exception) -> int:
    if isinstance(error, GateError):
        return 1
    return 3 if isinstance(error, EngineError) else 2


def run(arguments: list[str]) -> int:
    try:
        refuse_repeats(rmtui, arguments)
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
        elif isinstance(error, EngineError) and "rmtui doctor" not in str(error):
            say("If the cause is unclear, check the engines with `rmtui doctor --self-test`.")
        return exit_code(error)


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
    code = run(sys.argv[1:])
    gc.freeze()  # spares the search for cycles on the way out
    return code
