"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rmtui.errors import InputError

if TYPE_CHECKING:
    from rmtui.store.database import Store


def _remember_db(context: click.Context, _: click.Parameter, value: Path | None) -> None:
    if value is not None:
        context.meta["db"] = value


db_option = click.option(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    expose_value=False,
    callback=_remember_db,
    help="The store to use.  [default: results.duckdb in RMTUI_HOME]",
)


class _Device(click.Choice[str]):
    """A kind of device, which a card's number may follow."""

    def __init__(self) -> None:
        super().__init__(["auto", "cuda", "metal", "vulkan", "cpu"], case_sensitive=False)

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from rmtui.kernels.devices import parse_device

        try:
            kind, _ = parse_device(value)
        except InputError as error:
            self.fail(str(error), param, ctx)
        super().convert(kind, param, ctx)
        return value.lower()


device_option = click.option(
    "--device",
    type=_Device(),
    default="auto",
    show_default=True,
    help="Where the model runs. vulkan:1 picks among cards. One that is not there is an error.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_db_option(command: click.Command) -> None:
    """Let `--db` stand before or after any command or subcommand."""
    if not any(parameter.name == "db" for parameter in command.params):
        db_option(command)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_db_option(subcommand)


def store_of(context: click.Context) -> Store:
    from rmtui.places import default_store
    from rmtui.store.database import Store

    return Store(context.meta.get("db") or default_store())


def current_store() -> Store:
    return store_of(click.get_current_context())
