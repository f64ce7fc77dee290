"""Every option that more than one command takes, declared once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

import click

from rmtui.analysis import rules
from rmtui.data.recipes import Kind
from rmtui.errors import InputError, LayoutError
from rmtui.pages import FIGURES, NO_PLOT
from rmtui.pages.printable import printable

if TYPE_CHECKING:
    from rmtui.data.dataset import Dataset
    from rmtui.data.plan import ReadOptions
    from rmtui.store.database import Store

F = TypeVar("F", bound=Callable[..., object])
C = TypeVar("C", bound=click.Command)

Heading = Literal[
    "Get started",
    "Prepare a model",
    "Prepare data",
    "Evaluate",
    "Read the results",
    "Test it further",
    "Put it to use",
    "Look after runs and this machine",
]

COUNT = click.IntRange(min=1)
SEVERAL = click.IntRange(min=2)
PATH = click.Path(path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def under(heading: Heading, place: int = 99) -> Callable[[C], C]:
    """Where `rmtui --help` lists the command. Without a place, it follows those that have one."""

    def decorate(command: C) -> C:
        vars(command).update(heading=heading, place=place)
        return command

    return decorate


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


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


def _columns(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> None:
    columns: dict[str, str] = {}
    for value in values:
        field, _equals, name = (part.strip() for part in value.partition("="))
        if not field or not name:
            raise click.BadParameter(f"write FIELD=NAME, as in prompt=question, not {value!r}.")
        if field in columns:
            raise click.BadParameter(f"{field} is given twice. For a list, write {field}=a,b.")
        columns[field] = name
    _remember(context, parameter, columns)


def _labels(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> None:
    labels: dict[str, str] = {}
    for given in values:
        value, _equals, meaning = (part.strip() for part in given.rpartition("="))
        if not value or not meaning:
            raise click.BadParameter(f"write VALUE=MEANING, as in 0=tie, not {given!r}.")
        if labels.setdefault(value, meaning) != meaning:
            raise click.BadParameter(f"{value} is given two meanings. Keep one.")
    _remember(context, parameter, labels)


def _fraction(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise click.BadParameter("give a fraction from 0 to 1, such as 0.8 for 80%.")
    return value


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        context.meta[parameter.opts[0]] = value


def checked_result_file(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """So that a file that is taken is found before any model time is spent."""
    if path:
        from rmtui.runs.saving import check_result_file

        check_result_file(path)
    return path


def _remember_page(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    if path:
        from rmtui.pages.writing import format_for, split_plot

        file, _ = split_plot(path)
        format_for(None, file)  # before any model time is spent
        checked_result_file(context, parameter, file)
    _remember(context, parameter, path)


def refuse_figure(path: Path | None) -> None:
    """Before the work on a result that will have no plot."""
    if path and path.suffix[1:].lower().partition(":")[0] in FIGURES:
        raise InputError(NO_PLOT)


def _remember_text(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    refuse_figure(path)
    _remember_page(context, parameter, path)


def given(flag: str) -> Any:
    """The value of an option such as `--db` or `--label`, which no command has to pass on."""
    return click.get_current_context().meta.get(flag)


def given_inputs() -> Iterator[Path]:
    """The paths that the command was given to read."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.type in (PATH, FILE) and (value := context.params.get(str(parameter.name))):
            yield from value if isinstance(value, tuple) else [value]


_SHARED: dict[str, Callable[..., Any]] = {}


def _declare(*names: str, key: str | None = None, **usual: Any) -> None:
    """`key` tells apart two meanings of one flag."""
    _SHARED[key or names[0]] = lambda **changes: click.option(*names, **usual | changes)


def shared(*flags: str, **changes: Any) -> Callable[[F], F]:
    """Give a command these options. `changes` are a default or a help text of its own."""

    def decorate(command: F) -> F:
        for flag in reversed(flags):
            command = _SHARED[flag](**changes)(command)
        return command

    return decorate


_REMEMBERED: dict[str, Any] = {"expose_value": False, "callback": _remember}
_declare(
    "--db",
    type=NEW_FILE,
    help="The store to use.  [default: results.duckdb in RMTUI_HOME]",
    **_REMEMBERED,
)
_declare("--json", "as_json", is_flag=True, help="Print JSON.", **_REMEMBERED)
_PAGE = "Also write the result to this .html, .md, .tex, .csv or .json file"
_declare(
    "--page",
    type=NEW_FILE,
    expose_value=False,
    callback=_remember_page,
    help=f"{_PAGE}, or its main plot to .svg, .pdf or .png. x.pdf:calibration picks another plot.",
)
_declare(
    "--page",
    key="--page TEXT",
    type=NEW_FILE,
    expose_value=False,
    callback=_remember_text,
    help=f"{_PAGE}.",
)
OUTPUT = ("--json", "--page")
"""For every command that ends in `show_result`."""
TEXT_OUTPUT = ("--json", "--page TEXT")
"""In its place, where the result never has a plot."""

_declare("--yes", "-y", is_flag=True, help="Do not ask first.")
_declare("--name", metavar="RUN", help="The run's name.  [default: from the model and data]")
_declare("--force", is_flag=True, help="Replace the bundle in --out. Other files there stay.")
_declare("--out", key="--out DIR", required=True, type=PATH, metavar="DIR", help="A new folder.")
_declare("--data", type=PATH)

_declare(
    "--quant",
    metavar="Q",
    help="f32, f16, bf16, q8_0, q6_k, q4_k_m, q4_0, ...  [default: f16; a GGUF stays as it is]",
)
_declare(
    "--head", key="--head FILE", type=FILE, help="A reward head's weights, as .safetensors or .bin."
)
_declare("--adapter", type=FOLDER, help="A LoRA adapter to merge, with its head.")
_declare("--chat-template", type=FILE, help="A Jinja template to use in place of the model's.")

_declare(
    "--column",
    metavar="FIELD=NAME",
    multiple=True,
    expose_value=False,
    callback=_columns,
    help="Take FIELD from the column NAME, as in prompt=question. Repeatable.",
)
_declare(
    "--label",
    metavar="VALUE=MEANING",
    multiple=True,
    expose_value=False,
    callback=_labels,
    help="What a value of the label column means: a response's column, tie, good, bad or none. "
    "Repeatable.",
)
_declare(
    "--format",
    "data_format",
    metavar="NAME",
    help="Read DATA as this format, such as plain or trl.  [default: recognised from content]",
    **_REMEMBERED,
)
_declare(
    "--image-root",
    type=FOLDER,
    metavar="DIR",
    help="Another folder in which the data's images are.",
    **_REMEMBERED,
)
_declare(
    "--image-root",
    "roots",
    key="--image-root DIR...",
    multiple=True,
    type=FOLDER,
    metavar="DIR",
    help="Also copy images from this folder, and not only from the data's own.",
)
_declare(
    "--encoding",
    metavar="NAME",
    help="That of a text file which is not Unicode, such as cp1252.",
    **_REMEMBERED,
)
READING = ("--column", "--label", "--image-root", "--encoding")
_declare("--limit", type=COUNT, metavar="N", help="A seeded sample, across the subsets.")
_declare("--seed", type=int, default=0, metavar="S", help="For every random draw.")
_declare("--paraphrase-column", metavar="NAME", help="The column with reworded prompts.")

_declare(
    "--model",
    required=True,
    metavar="DIR",
    help="A bundle; a server on this machine, such as http://127.0.0.1:8080/v1; or "
    "baseline:longer, baseline:shorter or baseline:random.",
)
_declare("--served-model", metavar="NAME", help="Which model, if the server has several.")
_declare(
    "--as",
    "kind",
    type=choice(*get_args(Kind)),
    help="How the model scores.  [default: by its head if it has one, else judge]",
)
_declare("--policy", metavar="SOURCE", help="The chat model to train: a Hugging Face checkpoint.")
_declare("--reference", metavar="DIR", help="The reference bundle of an implicit reward.")
_declare("--recipe", metavar="NAME|FILE", help="The prompt and parser. See `rmtui recipes`.")
_declare(
    "--reduce",
    type=choice("min", "product", "mean", "last", "sum"),
    help="How the scores of steps, or an implicit reward's tokens, make a response's.  "
    "[default: min for steps]",
)
_declare("--generate", is_flag=True, help="Let the judge write its reasoning and verdict.")
_declare("--votes", type=COUNT, default=1, metavar="K", help="Written answers per order.")
_declare(
    "--temperature",
    type=click.FloatRange(0, 100),
    metavar="T",
    help="[default: the recipe's, else 0 for one vote and 0.7 for several]",
)
_declare("--top-p", type=click.FloatRange(0, 1, min_open=True), metavar="P")
_declare("--max-new-tokens", type=COUNT, metavar="N", help="The budget of a written answer.")
_declare(
    "--image-size",
    type=click.IntRange(min=16),
    metavar="PX",
    help="The longest edge given to the model's preprocessing.  [default: the checkpoint's]",
)
_declare("--no-images", is_flag=True, help="Give the model the text alone.")
_declare("--max-tokens", type=COUNT, metavar="N", help="Set longer items aside as too long.")
_declare(
    "--device",
    type=_Device(),
    default="auto",
    show_default=True,
    help="Where the model runs. vulkan:1 picks among cards. One that is not there is an error.",
)
_declare(
    "--arithmetic",
    type=click.Choice(["float16", "float32", "rounded"]),
    help="float16 uses a GPU's tensor cores, with float32 sums. rounded lets llama.cpp round "
    "activations to 8 bits, which moves quantised models' scores.  [default: float16 on a GPU, "
    "float32 on the CPU]",
)
MODEL_INPUT = ("--image-size", "--no-images", "--max-tokens", "--device")
MODEL_INPUT_NAMES = tuple(flag[2:].replace("-", "_") for flag in MODEL_INPUT)
SCORER = (
    *("--model", "--as", "--reference", "--recipe", "--generate", "--votes", "--temperature"),
    *("--top-p", "--max-new-tokens", "--seed", *MODEL_INPUT, "--arithmetic", "--reduce"),
    "--served-model",
)
"""Their values are the arguments of `ScorerSpec`."""

_declare(
    "--head",
    type=choice("linear", "mlp"),
    default="linear",
    show_default=True,
    help="One linear layer, or one hidden layer before it.",
)
_declare(
    "--folds",
    type=SEVERAL,
    default=5,
    show_default=True,
    metavar="K",
    help="Parts to hold out in turn, split by image or prompt.",
)

_declare(
    "--rules",
    metavar="NAME",
    help=f"{', '.join(rules.NAMES[:-1])} or {rules.NAMES[-1]}.  "
    "[default: those of the data's benchmark]",
)
_declare("--reviews", is_flag=True, help="Use the reviewers' labels, and no benchmark's rules.")
_declare(
    "--out",
    type=NEW_FILE,
    help="Write to this file, in the format of its suffix unless --format is given.",
)
_declare(
    "--fail-under",
    type=float,
    callback=_fraction,
    metavar="X",
    help="Exit with 1 if the headline is under X, a fraction.",
)
_declare(
    "--baseline",
    metavar="RUN",
    help="Exit with 1 if significantly worse than this run, overall or in any group.",
)
_declare(
    "--max-drop",
    type=float,
    callback=_fraction,
    metavar="X",
    help="With --baseline: fail if the headline is lower by more than X, by chance or not.",
)
GATES = ("--fail-under", "--baseline", "--max-drop")

_declare(
    "--reviewer",
    metavar="NAME",
    help="Whose reviews these are.  [default: RMTUI_REVIEWER, else the login name]",
)
_declare(
    "--images",
    type=choice("auto", "kitty", "sixel", "blocks"),
    help="How to draw images.  [default: RMTUI_IMAGES, else auto]",
)


def data_arguments(command: F) -> F:
    """Gives a command the parameter `data`, and the options that `read_data` follows."""
    command = shared(*READING, "--format")(command)
    return click.argument("data", nargs=-1, required=True, type=PATH)(command)


def read_options(*, mapped: bool = True) -> ReadOptions:
    """Data that is not `mapped` is read without `--column`, `--label` and `--format`."""
    from rmtui.data.plan import ReadOptions

    root, encoding = given("--image-root"), given("--encoding")
    if not mapped:
        return ReadOptions({}, {}, None, root, encoding)
    columns, labels = given("--column") or {}, given("--label") or {}
    return ReadOptions(columns, labels, given("--format"), root, encoding)


@contextmanager
def advising() -> Iterator[None]:
    """Advice on how to read the data completes the command that the user gave."""
    try:
        yield
    except LayoutError as error:
        error.command = ["rmtui", *click.get_current_context().obj]
        raise


def read_data(data: Sequence[Path], *, mapped: bool = True) -> Dataset:
    from rmtui.data.reading import load_dataset
    from rmtui.places import extracted_images_folder

    options = read_options(mapped=mapped)
    with advising() if mapped else nullcontext():
        return _noted(load_dataset(data, options, image_folder=extracted_images_folder()))


def read_prompts(data: Sequence[Path]) -> Dataset:
    from rmtui.data.every_row import load_prompts

    with advising():
        return _noted(load_prompts(data, read_options()))


def _noted(dataset: Dataset) -> Dataset:
    """Tell the user what the reader had to decide."""
    for note in dataset.notes:
        click.secho(printable(f"Note: {note}"), fg="yellow", err=True)
    return dataset


def check_gates(baseline: str | None, max_drop: float | None) -> None:
    if max_drop is not None and baseline is None:
        raise click.UsageError("--max-drop needs --baseline RUN to measure the drop from.")


def listing_group(name: str, help: str, listing: click.Command) -> click.Group:
    """A group that runs its subcommand `listing` when it is given none."""

    @click.group(name, help=help, commands=[listing], invoke_without_command=True)
    @shared(*TEXT_OUTPUT)
    @click.pass_context
    def group(context: click.Context) -> None:
        if context.invoked_subcommand is None:
            context.invoke(listing)

    return group


def current_store(context: click.Context | None = None) -> Store:
    from rmtui.reports.stores import open_store

    return open_store((context or click.get_current_context()).meta.get("--db") or None)
