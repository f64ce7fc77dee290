"""The form that starts a run."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from rmtui.errors import InputError
from rmtui.kernels.address import is_address, loopback
from rmtui.pages.printable import split_command
from rmtui.tui.screens.dialogs import Field, Form
from rmtui.tui.workspace import Workspace

_BASELINES = ("baseline:longer", "baseline:shorter", "baseline:random")
_MODEL_HINT = "a bundle, http://127.0.0.1:8080/v1 or baseline:longer"


def _path(typed: str) -> str:
    return os.path.expanduser(typed.strip("'\""))  # a file dropped on a terminal comes quoted


def run_form(workspace: Workspace, last: dict[str, str], started: Callable[[str], object]) -> Form:
    """`last` keeps what was typed, so that a run that is refused need not be typed again."""
    runs = workspace.runs

    def accept(values: Mapping[str, str]) -> None:
        last.update(values)
        data, model = _path(values["Data"]), _path(values["Model"])
        if not data or not os.path.exists(data):
            raise InputError(f"Data: {data!r} is not there. Name a file or a folder.")
        if not model:
            raise InputError("Model: name a bundle's folder, a server's address or a baseline.")
        if served := is_address(model):
            loopback(model)  # before an address that holds a key reaches a command line
        try:
            options = split_command(values["Options"])
        except ValueError as error:
            raise InputError(f"Options: {error}. Write them as for `rmtui run`.") from error
        name = values["Name"]
        if not name:
            label = "server" if served else Path(model.removeprefix("baseline:")).name
            name = stem = f"{label}-{Path(data).stem}"
            taken, count = {run.name for run in runs} | workspace.processes.running.keys(), 1
            while name in taken:
                name = f"{stem}-{(count := count + 1)}"
        required = [f"--model={model}", f"--name={name}", "--", data]
        workspace.processes.start(name, ["run", *options, *required])
        started(name)

    paths = [run.data_path for run in runs]
    models = [str(run.settings.get("scorer", {}).get("model", "")) for run in runs]
    fields = [
        Field("Data", last.get("Data", ""), "a file or a folder", paths),
        Field("Model", last.get("Model", ""), _MODEL_HINT, [*models, *_BASELINES]),
        Field("Name", last.get("Name", ""), "optional"),
        Field("Options", last.get("Options", ""), "such as --as rating --limit 100"),
    ]
    return Form("New run", fields, accept, "The right arrow completes a path of an earlier run.")
