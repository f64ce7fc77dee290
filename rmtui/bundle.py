"""A bundle: the folder that `rmtui export` writes, described by its manifest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from rmtui.errors import InputError

FORMAT = 2
"""The newest that can be read. A bundle states the oldest that holds it: see `format_for`."""

MANIFEST = "manifest.json"
MODEL = "model.gguf"
PROJECTOR = "projector.gguf"
HEAD = "head.onnx"
ENCODER = "model.onnx"
IMAGE_ENCODER = "vision.onnx"
TOKENIZER = "tokenizer.json"
TEMPLATE = "chat_template.jinja"
RECIPE = "recipe.toml"
VERIFICATION = "verification.json"
REFERENCE = "reference"
_REFERENCE_FILES = ("[0-9a-f]" * 16 + ".json", "sample/pairs.jsonl", "sample/[01].png")

UNQUANTISED = ("f32", "f16", "bf16")

YARN_TRUNCATE = "rope.scaling.yarn_truncate"
"""A setting in a GGUF that llama.cpp ignores, and so does a reader of format 1."""

TOOL_CALLS = "tool calls"
"""Of the kinds of part that a chat template may leave out, the one that fails its item."""

BosPolicy = Literal["template", "add", "none"]


def format_for(head: Mapping[str, Any] | None) -> int:
    """A reader of format 1 would take every head's score from the last token."""
    head = head or {}
    return 1 if head.get("read_at", "last") == "last" and "prompts" not in head else 2


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def joint_hash(hashes: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(hashes)).encode()).hexdigest()


def holds_weights(name: str) -> bool:
    """Whether this file of a bundle depends on `--quant`."""
    return name in (MODEL, PROJECTOR) or name.startswith((ENCODER, IMAGE_ENCODER))


@dataclass(frozen=True)
class Manifest:
    name: str
    source: str
    family: str
    quant: str
    parameters: int
    context_length: int
    engine: Literal["gguf", "onnx", "two-tower", "server"] = "gguf"
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that can change a score."""
    special_tokens: dict[str, str] = field(default_factory=dict)
    """The chat template's variables, such as `bos_token`."""
    stop_tokens: list[int] = field(default_factory=list)
    bos: BosPolicy = "template"
    predicts_tokens: bool = True
    """False when the checkpoint has only a reward head where its output layer was."""
    vision: dict[str, Any] | None = None
    """`layout` names a module of `rmtui.kernels.layouts`; the rest are its settings."""
    head: dict[str, Any] | None = None
    """`outputs` names the head's outputs; `suffix` is a token appended before it is read.
    A `gated` head also reads the prompt's end, and its first output combines the others.
    `prompts` counts those that a recipe must give, at whose suffixes the head reads its states.
    `steps` names the layout of a process reward model. `read_at` is where the head's trainer read
    it, as in a recipe, and `padding` the id of the token that it skipped."""
    inputs: dict[str, str] = field(default_factory=dict)
    """What the export was given beside `source`, such as `head`, `head_row` and `adapter`."""
    training: dict[str, Any] | None = None
    """How `rmtui train` made the head or the adapter, with hashes of what it learnt from."""
    weights: dict[str, str] = field(default_factory=dict)
    """Hashes of the weights before any quantisation: of the `source`'s files, and by precision."""
    quantisation: dict[str, Any] | None = None
    """What the rounding was fitted to (`calibration`), and its `errors` by kind of scoring."""
    notes: list[str] = field(default_factory=list)
    made_by: str = ""
    format: int = 1

    @property
    def is_gated(self) -> bool:
        return bool((self.head or {}).get("gated"))

    @property
    def head_prompts(self) -> int:
        return int((self.head or {}).get("prompts", 0))

    @property
    def score_comes_first(self) -> bool:
        """Among the head's outputs, so that a recipe needs no `weights`."""
        return self.is_gated or bool(self.head_prompts)

    @property
    def own_weights(self) -> dict[str, str]:
        """The entry of `weights` that stands for this bundle's files as they are."""
        hashes = (hash for name, hash in self.files.items() if holds_weights(name))
        return {self.quant: joint_hash(hashes)}

    @property
    def lora(self) -> Mapping[str, Any]:
        """The settings of `rmtui train --lora`, if that made the bundle."""
        found: Mapping[str, Any] = (self.training or {}).get("lora", {})
        return found

    def save(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self), indent=2) + "\n", "utf-8")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    stand_ins: dict[str, Path] = field(default_factory=dict)
    """Files that lie elsewhere, as the unquantised model does while it is being exported."""

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        path = folder / MANIFEST
        if str(folder).startswith(("http:", "https:")):
            raise InputError(
                "This needs a bundle, and a server can only judge or rate. "
                "Make one with `rmtui export SOURCE --out DIR`, and give that DIR."
            )
        if not path.is_file():
            if folder.suffix == ".gguf" or any(folder.glob("*config.json")):
                cause = "has not been exported"
            else:
                cause = f"has no {MANIFEST}" if folder.exists() else "does not exist"
            raise InputError(
                f"{folder} is not a model bundle: it {cause}. "
                "Make one with `rmtui export SOURCE --out DIR`, and give that DIR."
            )
        try:
            stored = json.loads(path.read_text("utf-8-sig"))
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{folder} was made by a newer rmtui (bundle format {stored['format']}; this "
                    f"one reads up to {FORMAT}). Upgrade rmtui, or export to a new folder."
                )
            known = {f.name for f in fields(Manifest)}
            manifest = Manifest(**{key: stored[key] for key in stored.keys() & known})
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Export the model to a new folder."
            ) from error
        return cls(folder.resolve(), manifest)

    def has(self, name: str) -> bool:
        return name in self.manifest.files

    def path(self, name: str) -> Path:
        return self.stand_ins.get(name, self.folder / name)

    @property
    def size(self) -> int:
        return sum(self.path(name).stat().st_size for name in self.manifest.files)

    def own_files(self) -> list[Path]:
        """What rmtui wrote, as far as it is there. The manifest comes last."""
        # Listed from the folder, so that no name in a manifest can lead out of it.
        names = {*self.manifest.files, VERIFICATION}
        found = [path for path in self.folder.iterdir() if path.name in names]
        if not self.path(REFERENCE).is_symlink():
            found += [path for kept in _REFERENCE_FILES for path in self.path(REFERENCE).glob(kept)]
        return [
            *(path for path in found if path.is_file() or path.is_symlink()),
            self.path(MANIFEST),
        ]

    def remove_empty_folders(self) -> None:
        for folder in (self.path(REFERENCE) / "sample", self.path(REFERENCE), self.folder):
            with suppress(OSError):
                folder.rmdir()

    def verification(self) -> dict[str, Any] | None:
        """`passed` and `summary` of the last `rmtui verify`, if it was of these very files."""
        try:
            stored = json.loads(self.path(VERIFICATION).read_text("utf-8"))
            outcome = {key: stored[key] for key in ("passed", "summary")}
            return outcome if stored["files"] == self.manifest.files else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def check(self) -> None:
        """Make sure that the files are those that the manifest, and so each run, speaks of."""
        for name, expected in self.manifest.files.items():
            path = self.path(name)
            if not path.is_file() or file_hash(path) != expected:
                cause = "was changed, cut short or replaced" if path.exists() else "is missing"
                raise InputError(
                    f"{path} {cause} since it was exported. "
                    "Copy the whole bundle again, or repeat `rmtui export` with --force."
                )


@dataclass(frozen=True)
class SourceMatch:
    verdict: Literal["same", "likely", "unknown", "different"]
    """Hashes prove `same` and `different`. Without hashes to compare, as in an older bundle, it is
    `likely` if both name the same source, and else `unknown`."""
    reason: str


def compare_sources(first: Manifest, second: Manifest) -> SourceMatch:
    """Whether two bundles are one model, whatever their quantisation."""

    def disagree(a: Mapping[str, Any], b: Mapping[str, Any], keys: Iterable[str]) -> bool:
        return any(a.get(key) != b.get(key) for key in keys)

    files, visions = (first.files, second.files), (first.vision or {}, second.vision or {})
    heads = [each.head and {"read_at": "last", **each.head} for each in (first, second)]
    ours, theirs = (each.weights or each.own_weights for each in (first, second))
    comparable = ours.keys() & theirs.keys()
    proven = any(ours[form] == theirs[form] for form in comparable)
    differences = {
        "engines": first.engine != second.engine,
        "weights": not proven and (bool(comparable) or first.parameters != second.parameters),
        "reward heads": heads[0] != heads[1] or disagree(*files, [HEAD]),
        "chat templates": first.bos != second.bos or disagree(*files, [TEMPLATE]),
        # An adopted GGUF has no tokenizer file, and fewer image settings.
        "tokenizers": disagree(*files, {TOKENIZER} & first.files.keys() & second.files.keys()),
        "image settings": disagree(*visions, {"layout", *(visions[0].keys() & visions[1].keys())}),
        "adapters": not proven and ("adapter" in first.inputs) != ("adapter" in second.inputs),
    }
    if differing := [what for what, differs in differences.items() if differs]:
        return SourceMatch("different", f"Their {' and '.join(differing)} differ.")
    if proven:
        return SourceMatch("same", "Their weights have the same hash.")
    names = [
        " with ".join(filter(None, (each.source, each.inputs.get("adapter"))))
        for each in (first, second)
    ]
    if names[0] == names[1]:
        return SourceMatch("likely", f"Both were exported from {names[0]}.")
    return SourceMatch("unknown", f"One was exported from {names[0]}, the other from {names[1]}.")
