"""The recipe format, and its checks."""

from __future__ import annotations

import difflib
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args, get_type_hints

from rmtui.data.files.decoding import open_text
from rmtui.data.recipes import Kind
from rmtui.data.recipes.placeholders import column_of, other_braces
from rmtui.data.recipes.rubrics import read_criteria
from rmtui.errors import InputError
from rmtui.steps import REDUCTIONS

PARSER_KEYS = ("pattern", "pick", "after", "ties")
"""They only read written text, so they can change without running the model again."""


class Turn(TypedDict):
    role: str
    content: str


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md explains each key."""

    name: str
    kind: Kind
    description: str = ""
    bos: Literal["template", "add", "none", None] = None
    template_args: Mapping[str, Any] = field(default_factory=dict)
    system: str = ""
    empty_system: bool = False
    prompt: str = ""
    prompt_at: str = ""
    turns: list[Turn] = field(default_factory=list)
    entry: str = ""
    prefill: str = ""
    labels: list[str] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    generate: bool = False
    max_new_tokens: int = 512
    temperature: float | None = None
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    probabilities: bool = False
    pattern: str = ""
    pick: Literal["only", "first", "last"] = "only"
    after: str = ""
    ties: list[str] = field(default_factory=list)
    weights: Mapping[str, float] = field(default_factory=dict)
    absolute: bool = False
    suffix: str | None = None
    read_at: Literal["last", "before-padding", "eos", None] = None
    text: str = ""
    text_pair: str = ""
    criteria: list[Any] = field(default_factory=list)
    rubric_columns: list[str] = field(default_factory=list)
    reduce: Literal["sum", "mean", "min", "product", "last"] = "sum"
    chat: bool | None = None
    separator: str = ""
    split: str = ""
    min_pixels: int | None = None
    max_pixels: int | None = None

    @property
    def pixel_budget(self) -> dict[str, int]:
        """The bounds that replace those of the checkpoint's processor."""
        bounds = {"min_pixels": self.min_pixels, "max_pixels": self.max_pixels}
        return {key: bound for key, bound in bounds.items() if bound is not None}

    @property
    def uses_head(self) -> bool:
        return self.kind == "head" or bool(self.separator)

    @property
    def asking(self) -> str:
        """All the text into which an item is filled."""
        return "\n".join(turn["content"] for turn in self.turns) or self.prompt

    @property
    def awaits_prompt(self) -> bool:
        """It is a trained judge's, whose prompt the user has yet to add."""
        return bool(self.prompt_at) and not self.asking

    @property
    def writes_verdict(self) -> bool:
        """The score comes from the written text alone."""
        return self.generate and not self.probabilities

    @property
    def shows_all(self) -> bool:
        """A judge that sees all the responses at once, not two at a time."""
        return "{responses}" in self.asking

    @property
    def scores_images(self) -> bool:
        """A head whose prompt has no place for a response's text."""
        return self.kind == "head" and bool(self.prompt) and "{response}" not in self.prompt

    @property
    def has_rubric(self) -> bool:
        """A rater that is asked about one criterion at a time."""
        return bool(self.criteria or self.rubric_columns)

    @property
    def is_pairwise_classifier(self) -> bool:
        return "{response_a}" in self.text + self.text_pair

    @property
    def compares_pairs(self) -> bool:
        return self.is_pairwise_classifier or (self.kind == "judge" and not self.shows_all)

    def braces(self) -> list[str]:
        """The placeholders that are not rmtui's own where they stand, as they are written."""
        shown = ["response_a", "response_b"] if self.compares_pairs else ["response"]
        shown += ["criterion"] if self.has_rubric else []
        listed = ["responses", "labels"] if self.kind == "judge" and self.shows_all else shown
        if self.kind == "steps":
            asked = other_braces(f"{self.prompt}\n{self.entry}", ["prompt", "step", "number"])
            return [*other_braces(self.system), *asked, *other_braces(self.text, ["prompt"])]
        return [
            *other_braces(self.system),
            *other_braces(self.asking, ["images", "prompt", *listed]),
            *other_braces(self.entry if self.shows_all else "", ["label", "response"]),
            *other_braces(f"{self.text}\n{self.text_pair}", ["prompt", "sep", *shown]),
        ]

    @property
    def columns(self) -> list[str]:
        """Those of the data that the model is shown, beside the prompt and the responses."""
        return sorted(set(filter(None, map(column_of, self.braces()))))

    def as_toml(self) -> str:
        """The text of a file that holds it."""
        import tomlkit

        def spelt(value: Any) -> Any:
            # TOML drops a line break that opens a text, and may change a carriage return.
            if isinstance(value, str) and value.find("\n") > 0 and "\r" not in value:
                return tomlkit.string(value, multiline=True)
            return value

        return tomlkit.dumps({k: spelt(v) for k, v in self.stated().items() if k != "name"})

    def stated(self) -> dict[str, Any]:
        """The keys that differ from their defaults. A key added later thus changes no run's key."""
        defaults = asdict(Recipe("", self.kind))
        return {k: v for k, v in asdict(self).items() if v != defaults[k] or k == "kind"}


_COMMON = (
    *("kind", "description", "bos", "template_args"),
    *("system", "empty_system", "min_pixels", "max_pixels"),
)
_ASKING = ("prompt", "prompt_at", "turns", "prefill", "labels", "pattern", "pick", "after")
_WRITING = (
    *("generate", "max_new_tokens", "temperature", "top_p"),
    *("top_k", "repetition_penalty", "probabilities"),
)
_WITHOUT_PROMPT = ("chat", "read_at", "text", "text_pair")
_KEYS_OF_KIND = {
    "judge": (*_COMMON, *_ASKING, *_WRITING, "entry", "ties"),
    "rating": (*_COMMON, *_ASKING, *_WRITING, "values", "criteria", "rubric_columns"),
    "head": (
        *(*_COMMON, "prompt", "prompt_at", "weights", "absolute", "suffix", "read_at"),
        *("chat", "text", "text_pair"),
    ),
    "implicit": (*_COMMON, "reduce"),
    "steps": (
        *(*_COMMON, "split", "reduce", "prompt", "entry", "prefill", "labels"),
        *("separator", "chat", "text", "weights"),
    ),
}
REDUCTIONS_OF_KIND = {"implicit": ("sum", "mean"), "steps": tuple(REDUCTIONS)}
_TYPE_WORDS = {
    "`str`": "quoted text",
    "`bool`": "true or false",
    "`int`": "a whole number",
    "`float`": "a number",
    "`object`": "a table",
    "`array`": "a list",
}


def builtin_recipes() -> dict[str, str]:
    files = resources.files("rmtui.data.recipes").iterdir()
    found = {f.name[:-5]: f.read_text("utf-8") for f in files if f.name.endswith(".toml")}
    return dict(sorted(found.items()))


def load_recipe(name: str | Path) -> Recipe:
    """A built-in recipe by its name, a file, or its keys as a JSON object."""
    if isinstance(name, str) and name.startswith('{"'):
        return parse_recipe(name, "given as JSON", json.loads)
    builtin, path = builtin_recipes(), Path(name).expanduser()
    if isinstance(name, str) and name in builtin:
        text = builtin[name]
    elif path.is_file():
        text = _read(path)
    else:
        raise InputError(
            f"The recipe {name} is neither a file nor one of: {', '.join(builtin)}. "
            "`rmtui recipes NAME` prints one to start from."
        )
    return parse_recipe(text, name)


def parse_recipe(
    text: str, name: str | Path, loads: Callable[[str], Any] = tomllib.loads
) -> Recipe:
    try:
        table = loads(text)
        stem = Path(name).stem if loads is tomllib.loads else str(table.pop("name", "recipe"))
        _check_keys(table)
        # Not msgspec's copy, which turns 1 into 1.0 and so would change a scorer's identity.
        recipe = Recipe(stem, **table)
        _check_meaning(recipe)
        if "criteria" in table and not read_criteria(recipe.criteria):
            raise ValueError("`criteria` is empty, so add a criterion or take the key out")
    except (ValueError, re.error) as error:
        raise InputError(f"In the recipe {name}: {error}. See docs/recipes.md.") from error
    return recipe


def _read(path: Path) -> str:
    with suppress(UnicodeError), open_text(path) as file:
        return file.read()
    raise InputError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.")


def _check_keys(table: Mapping[str, Any]) -> None:
    import msgspec  # a report needs a recipe's class, but not its checks

    types = get_type_hints(Recipe)
    del types["name"]  # the file's
    for key, value in {"kind": None, **table}.items():
        if key not in types:
            near = difflib.get_close_matches(key.lower(), types, 1)
            raise ValueError(f"`{key}` is not a key" + (f"; try `{near[0]}`" if near else ""))
        try:
            msgspec.convert(value, types[key])
        except msgspec.ValidationError as error:
            raise ValueError(_type_problem(key, types[key], str(error))) from None
        kinds = [kind for kind, keys in _KEYS_OF_KIND.items() if key in keys]
        if table["kind"] not in kinds:
            raise ValueError(f"`{key}` belongs in a {' or '.join(kinds)} recipe")
        if key == "reduce" and value not in (ways := REDUCTIONS_OF_KIND[table["kind"]]):
            raise ValueError(f"`reduce` must be one of: {', '.join(ways)}")


def _type_problem(key: str, wanted: object, complaint: str) -> str:
    """msgspec's complaint in the words of someone who writes TOML."""
    if choices := [choice for choice in get_args(wanted) if isinstance(choice, str)]:
        return f"`{key}` must be one of: {', '.join(choices)}"
    complaint, inside, _ = complaint.replace(" | null", "").partition(" - at ")
    for name, words in _TYPE_WORDS.items():
        complaint = complaint.replace(name, words)
    return f"{'an entry of ' if inside else ''}`{key}`: {complaint.lower()}"


def _require(text: str, where: str, *names: str) -> None:
    for name in names:
        if f"{{{name}}}" not in text:
            raise ValueError(f"{where} must contain {{{name}}}")


def _check_steps(recipe: Recipe) -> None:
    """What it leaves out comes from the model's layout."""
    of_head = recipe.separator or recipe.text or recipe.weights or recipe.chat is not None
    if of_head and (recipe.prompt or recipe.entry or recipe.prefill or recipe.labels):
        raise ValueError(
            "give a head's keys (`separator`, `chat`, `text`, `weights`) or a judge's (`prompt`, "
            "`entry`, `prefill`, `labels`), not both"
        )
    for key, names in {"prompt": ["prompt", "step"], "entry": ["step"], "text": ["prompt"]}.items():
        if text := getattr(recipe, key):
            _require(text, f"`{key}`", *names)
    if recipe.labels and len(set(filter(str.strip, recipe.labels))) < max(2, len(recipe.labels)):
        raise ValueError("`labels` must hold different answers, the one for a valid step first")
    if re.compile(recipe.split).groups:
        raise ValueError("`split` must have no (group); write (?:group) in its place")


def _check_question(recipe: Recipe) -> None:
    if recipe.prompt and recipe.turns:
        raise ValueError("give `prompt` or `turns`, not both")
    where = "`turns`" if recipe.turns else "`prompt`"
    if recipe.has_rubric:
        _require(recipe.asking, f"with a rubric, {where}", "criterion")
    if recipe.kind == "rating":
        _require(recipe.asking, where, "response")
    elif recipe.shows_all:
        _require(recipe.entry, "`entry`", "label", "response")
    else:
        _require(recipe.asking, where, "response_a", "response_b")


def _check_meaning(recipe: Recipe) -> None:
    for key, text in (("prefill", recipe.prefill), ("suffix", recipe.suffix or "")):
        if found := other_braces(text):
            raise ValueError(f"nothing is filled in `{key}`, so take {found[0]} out of it")
    if (bounds := [1, *recipe.pixel_budget.values()]) != sorted(bounds):
        raise ValueError("it needs 1 <= min_pixels <= max_pixels")
    if recipe.kind == "steps":
        _check_steps(recipe)
    elif recipe.text or recipe.text_pair:
        if recipe.chat is not None:
            raise ValueError("`text` and `text_pair` are the whole input, so take `chat` out")
        needed = ["response_a", "response_b"] if recipe.is_pairwise_classifier else ["response"]
        _require(recipe.text + recipe.text_pair, "`text` or `text_pair`", *needed)
    if recipe.kind == "head" and recipe.prompt and recipe.stated().keys() & _WITHOUT_PROMPT:
        raise ValueError(f"a head's `prompt` goes with none of: {', '.join(_WITHOUT_PROMPT)}")
    if recipe.kind not in ("judge", "rating"):
        return
    if not recipe.awaits_prompt:
        _check_question(recipe)
    labels = [label.strip().lower() for label in recipe.labels]
    if len(labels) < 2 or len(set(labels)) < len(labels) or not all(labels):
        raise ValueError("`labels` must hold at least two different answers")
    if recipe.values and len(recipe.values) != len(labels):
        raise ValueError("`values` must hold one number per label")
    if len(labels) > 2 and not (recipe.values or recipe.shows_all):
        raise ValueError("more than two `labels` need `values` (rating) or {responses} (judge)")
    if recipe.generate and not recipe.pattern:
        raise ValueError("`generate` needs a `pattern` that finds the verdict")
    if recipe.pattern and re.compile(recipe.pattern).groups != 1:
        raise ValueError("`pattern` must have exactly one (group), around the label")
    if recipe.max_new_tokens < 1 or not 0 < recipe.top_p <= 1 or (recipe.temperature or 0) < 0:
        raise ValueError("it needs max_new_tokens >= 1, 0 < top_p <= 1 and temperature >= 0")
    if recipe.top_k < 0 or not recipe.repetition_penalty > 0:
        raise ValueError("it needs top_k >= 0 and repetition_penalty > 0")
    if recipe.probabilities and not recipe.generate:
        raise ValueError("`probabilities` are read in a written answer, so add `generate = true`")
