"""The errors that users see. Each message names the cause and the fix."""

import shlex
from collections.abc import Sequence


class RmtuiError(Exception):
    """Base class: shown as one message, without a traceback."""


class InputError(RmtuiError):
    """A file, flag or model that cannot be used as given."""


class LayoutError(InputError):
    """Data that can be read only with more options, for which the message has whole commands.

    Each of `readings` is a condition in words, and the options to add to `command` if it holds.
    """

    def __init__(
        self,
        problem: str,
        command: Sequence[str] = (),
        readings: Sequence[tuple[str, Sequence[str]]] = (),
    ) -> None:
        super().__init__(problem)
        self.problem, self.command, self.readings = problem, command, readings

    def __str__(self) -> str:
        advice = (
            f"\nIf {condition}, run:\n  {shlex.join([*self.command, *options])}"
            for condition, options in (self.readings if self.command else ())
        )
        return self.problem + "".join(advice)


class EngineError(RmtuiError):
    """An inference engine failed or could not start."""


class AllocationError(EngineError):
    """An engine could not get the memory that it asked for."""


class ServerError(EngineError):
    """The server that runs the model failed."""


class GateError(RmtuiError):
    """A threshold or a verification that the user asked for was not met."""


class FetchError(InputError):
    """A model could not be fetched from the hub."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class StoreBusyError(InputError):
    """Another program holds the database file."""


def is_interruption(error: BaseException) -> bool:
    """DuckDB turns Ctrl-C into a RuntimeError, and does not always give it as the cause."""
    return isinstance(error.__cause__, KeyboardInterrupt) or str(error) == "Query interrupted"
