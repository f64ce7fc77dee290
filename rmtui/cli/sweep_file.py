"""Reads a sweep from a TOML file.

The file is a command line written down, so it is parsed here, by the options' own declarations.
"""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rmtui.cli.options import READING, SCORER, shared
from rmtui.data.files.decoding import open_text
from rmtui.data.recipes.recipe import builtin_recipes
from rmtui.errors import InputError
from rmtui.experiments.sweep.models import Entry
from rmtui.kernels.address import is_address
from rmtui.scorers.baselines import PREFIX

_LONGEST = 1_000_000
_EXPORT = ("--quant", "--chat-template")
_OF_DATA = ("--name", "--data", *READING, "--format")
_OF_MODEL = ("--name", *(flag for flag in SCORER if flag != "--seed"), *_EXPORT)
_OF_SWEEP = tuple(dict.fromkeys(("--limit", "--seed", *_OF_DATA, *_OF_MODEL)))
_SEVERAL = ("--recipe", "--data")
_PATHS = ("model", "reference", "recipe", "chat-template", "image-root", "data")

Options = dict[str, Any]
"""Those that were given, by the names of a command's parameters."""


@dataclass(frozen=True)
class SweepFile:
    options: Options
    data: list[Options]
    models: list[Entry]


def _table_of(path: Path) -> dict[str, Any]:
    try:
        with open_text(path) as file:
            text = file.read(_LONGEST + 1)
        if len(text) > _LONGEST:
            raise InputError(f"{path} has over {_LONGEST:,} characters, so it is no sweep file.")
        return tomllib.loads(text)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        hint = " Put a path that has backslashes in 'single quotes'." * ("\\" in text)
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def _unknown(key: str, flags: Sequence[str]) -> str:
    known = [flag[2:] for flag in flags]
    if f"--{key}" in _OF_SWEEP:
        return f"`{key}` belongs at the top of the file, above the first [[table]]"
    near = difflib.get_close_matches(key.lower(), known, 1)
    return f"`{key}` is not a key; " + (f"try `{near[0]}`" if near else f"use {', '.join(known)}")


def _placed(key: str, text: str, folder: Path) -> str:
    if key not in _PATHS or (key == "recipe" and text in builtin_recipes()):
        return text
    if key == "model" and (text.startswith(PREFIX) or is_address(text)):
        return text
    return str(folder / Path(text).expanduser())


def _arguments(key: str, value: Any, option: click.Option, folder: Path) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError(f"`{key}` takes true or false")
        return [f"--{key}"] * value
    if isinstance(value, dict) and key in ("column", "label"):
        value = [
            f"{n}={','.join(map(str, v)) if isinstance(v, list) else v}" for n, v in value.items()
        ]
    values = value if isinstance(value, list) and option.multiple else [value]
    if not values or not all(str(each).strip() for each in values):
        raise ValueError(f"`{key}` is empty, so fill it in or take it out")
    if any(type(each) not in (str, int, float) for each in values):
        raise ValueError(f"`{key}` takes a number or quoted text{', or a list' * option.multiple}")
    return [f"--{key}={_placed(key, str(each), folder)}" for each in values]


def _options(table: Mapping[str, Any], flags: Sequence[str], folder: Path) -> Options:
    command = click.Command(None, add_help_option=False)
    for flag in flags:
        shared(flag, required=False, **{"multiple": True} if flag in _SEVERAL else {})(command)
    known = {each.opts[0][2:]: each for each in command.params if isinstance(each, click.Option)}
    found: Options = {}
    for written, value in table.items():
        if (key := written.replace("_", "-")) not in known:
            raise ValueError(_unknown(key, flags))
        if (name := str(known[key].name)) in found:
            raise ValueError(f"`{key}` is given twice")
        try:
            context = command.make_context(None, _arguments(key, value, known[key], folder))
        except click.BadParameter as error:
            raise ValueError(f"`{key}`: {error.message.rstrip('.')}") from None
        found[name] = context.params.get(name, context.meta.get(f"--{key}"))
    return found


def _tables(given: Any, key: str, flags: Sequence[str], folder: Path) -> list[Options]:
    """Text is short for a table that has only `key`."""
    if not given:
        raise ValueError(f'there is no `{key}`. Add a table [[{key}]], with {key} = "..." in it')
    found = []
    for number, each in enumerate(given if isinstance(given, list) else [given], 1):
        try:
            found.append(_options(each if isinstance(each, dict) else {key: each}, flags, folder))
            if key not in found[-1]:
                raise ValueError(f'it needs {key} = "..."')
        except ValueError as error:
            raise ValueError(f"[[{key}]] number {number}: {error}") from None
    return found


def _entry(options: Options) -> Entry:
    model, name, recipes = (
        options.pop("model"),
        options.pop("name", None),
        options.pop("recipe", ()),
    )
    export: Options = {
        key: options.pop(key) for key in ("quant", "chat_template") if key in options
    }
    return Entry(model, name, recipes, options, export)


def read_sweep_file(path: Path) -> SweepFile:
    if not path.is_file():
        raise InputError(f"The sweep file {path} does not exist.")
    table, folder = _table_of(path), path.parent.resolve()
    data, models = table.pop("data", None), table.pop("model", None)
    try:
        options = _options(table, _OF_SWEEP, folder)
        entries = list(map(_entry, _tables(models, "model", _OF_MODEL, folder)))
        return SweepFile(options, _tables(data, "data", _OF_DATA, folder), entries)
    except ValueError as error:
        raise InputError(f"In {path}: {error}. See docs/sweeps.md.") from None
