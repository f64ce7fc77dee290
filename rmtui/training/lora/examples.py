"""The training examples of each item: their batches, their critiques and their tokens.

The examples and their order follow from the seed alone. The tokens come from the scorer that a run
uses, so the model is trained on exactly what it will be asked.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from rmtui.analysis.preferences import merits, ordered_pairs
from rmtui.data.recipes.recipe import Recipe
from rmtui.errors import InputError
from rmtui.items import Item, Message
from rmtui.kernels.label_reading import LabelReading
from rmtui.kernels.requests import Request, Unit
from rmtui.kernels.template import closing_tag
from rmtui.scorers.head import StateReader, head_prompts
from rmtui.scorers.prompts import Shown, question, showings
from rmtui.scorers.spec import Setup
from rmtui.scorers.verdicts import find_answer
from rmtui.training.lora.job import LoraOptions

_NOUN = r"(?i:response|answer|assistant|output|option|model|candidate|caption)"
_PLACE = re.compile(
    rf"(?P<before>\b{_NOUN} ?[(#]?|\[\[)(?P<label>[AB12]|(?<=\()[ab])\b"
    rf"|\b(?P<ordinal>[Ff]irst|[Ss]econd)(?= (?:{_NOUN}|one)\b)"
    r"|(?<=\b[Tt]he )(?P<order>former|latter)\b"
)
_OPPOSITES = ("A B", "a b", "1 2", "first second", "First Second", "former latter")
_OTHER = {a: b for pair in map(str.split, _OPPOSITES) for a, b in (pair, pair[::-1])}
# These may name a place, or may not, so they can be neither swapped nor left.
_DOUBTFUL = re.compile(
    r"\bB\b|[a-z,] A\b|\bA\b(?! [a-z])|\bA (?:is|was|has|and|or|[a-z]{2,}[a-rtv-z]s)\b"
    r"|\b[Tt]he (?:first|second|last)(?: is| was| has|[.,;])"
)
_VERDICTS = (
    *("{}", "[[{}]]", "<answer>{}</answer>", "Grade: {}", "Score: {}", "Answer: {}", "Verdict: {}"),
    *("[RESULT] {}", "\\boxed{{{}}}", "Answer {} is better.", "Response {} is better."),
)
T = TypeVar("T")

GROUP_SIZE = 4
"""Up to this many examples on one image or prompt stay together, where they share their tokens."""
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 750, 3, 12
MARGIN_SHARE = 0.9
"""Of the loss on a judge's label. The rest keeps the labels likely and the position bias small."""


def stated_critique(item: Item, column: str | None) -> str | list[object] | None:
    """One text on the whole item, or one for each response in the file's order."""
    found = item.column(column) if column else item.column("critique") or item.column("critiques")
    sides = [item.column(f"{side}_critique") for side in ("chosen", "rejected")]
    if not column and any(sides) and len(item.responses) == 2:
        return [sides[n] for n in sorted((0, 1), key=item.source_positions.__getitem__)]
    if isinstance(found, list | tuple) and any(found):
        return list(found)
    return found.strip() or None if isinstance(found, str) else None


def _mirrored(text: str) -> str:
    def swap(found: re.Match[str]) -> str:
        word = found["label"] or found["ordinal"] or found["order"]
        return (found["before"] or "") + _OTHER[word]

    return _PLACE.sub(swap, text)


def critique_for(item: Item, shown: Sequence[int], recipe: Recipe, column: str | None) -> str:
    """Empty if the item has no critique, or if it may not hold in the order `shown`."""
    stated, places = stated_critique(item, column), [item.source_positions[n] for n in shown]
    if isinstance(stated, list):
        texts = [stated[n] for n in places] if len(stated) == len(item.responses) else []
        return "\n".join(
            f"Response {label}: {text.strip()}" if recipe.kind == "judge" else text.strip()
            for label, text in zip(recipe.labels, texts, strict=False)
            if isinstance(text, str) and text.strip()
        )
    if not stated or not len(shown) == len(item.responses) == 2:
        return ""
    # Learnt in one order alone, a critique would give away the winner's place.
    if _DOUBTFUL.search(_PLACE.sub("", stated)):
        return ""
    return stated if places[0] < places[1] else _mirrored(stated)


def around_verdict(critique: str, label: str, recipe: Recipe, given: str) -> tuple[str, str]:
    """What a writing judge puts before its label and after it, having read `given`.

    A recipe has only a pattern, so this is the first usual form that its own parser reads.
    """
    wanted = label.strip().lower()
    agrees = find_answer(critique, True, recipe, given) in (None, wanted)
    for text in dict.fromkeys((critique if agrees else "", "")):
        for before, after in _forms(text, recipe, given):
            if find_answer(before + label + after, True, recipe, given) == wanted:
                return before, after
    raise InputError(
        f"The pattern of the recipe {recipe.name} finds no verdict in answers such as "
        f"{', '.join(form.format(label) for form in _VERDICTS[:4])}. Use another --recipe."
    )


def _forms(critique: str, recipe: Recipe, given: str) -> Iterator[tuple[str, str]]:
    opened = closing_tag(given)
    if (end := recipe.after or opened) and end not in critique:
        start = "<think>" if end == "</think>" and not opened else ""
        critique = "\n".join(filter(None, (start, critique, end)))
    for form in _VERDICTS:
        before, after = form.format("\0").split("\0")
        yield f"{critique}\n{before}".lstrip(), after
        yield before, f"{after} - {critique}"


@dataclass(frozen=True)
class Example:
    """The response at the first of `positions` is better than those at the others."""

    item: Item
    positions: tuple[int, ...]

    @property
    def narrowed(self) -> Item:
        """The item with only these responses."""
        item, kept = self.item, self.positions
        return replace(
            item,
            responses=tuple(item.responses[n] for n in kept),
            n_chosen=1,
            source_positions=tuple(item.source_positions[n] for n in kept),
            gold=item.gold and tuple(item.gold[n] for n in kept),
        )


def examples_of(item: Item, recipe: Recipe, seed: int) -> list[Example]:
    """The item's ordered pairs of responses, sampled down to as many as it has responses."""
    labels = merits(item)
    if recipe.shows_all:
        worse = [n for n, label in enumerate(labels) if label < max(labels)]
        return [Example(item, (n, *worse)) for n in range(len(labels)) if n not in worse]
    draw = np.random.default_rng([seed, item.row])
    pairs = draw.permutation(ordered_pairs(labels, draw))[: len(labels)]
    return [Example(item, tuple(pair)) for pair in pairs.tolist()]


def count_epochs(examples: int, options: LoraOptions) -> int:
    wanted = round(_STEPS * options.batch_size / examples)
    return options.epochs or min(max(wanted, _FEWEST_EPOCHS), _MOST_EPOCHS)


def _together(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Twins have the same text and other images. In one step, what they say of the text cancels."""
    texts = [example.narrowed.without_images().hash for example in examples]
    clusters, groups = defaultdict(set), defaultdict(list)
    for text, example in zip(texts, examples, strict=True):
        clusters[text].add(example.item.cluster)
    for text, example in zip(texts, examples, strict=True):
        groups[text if len(clusters[text]) > 1 else example.item.cluster].append(example)
    return groups


def make_batches(examples: Sequence[Example], options: LoraOptions) -> list[Sequence[Example]]:
    """The batch of every step. Each epoch has equally many."""
    clusters = _together(examples)
    draw = np.random.default_rng(options.seed)

    def shuffled(members: Sequence[T]) -> list[T]:
        return [members[n] for n in draw.permutation(len(members))]

    batches = []
    for _ in range(count_epochs(len(examples), options)):
        runs = [run for group in clusters.values() for run in _cut(shuffled(group), GROUP_SIZE)]
        batches += _cut([example for run in shuffled(runs) for example in run], options.batch_size)
    return batches


def _cut(examples: Sequence[Example], size: int) -> list[Sequence[Example]]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


@dataclass(frozen=True)
class ModelInput:
    """Requests whose loss is taken together: one with target tokens, a judge's two orders, or a
    head's chosen and rejected response."""

    requests: tuple[Request, ...]
    weights: tuple[float, ...] = ()
    """The weight of each target token in the loss."""
    has_critique: bool = False
    has_margin: bool = False
    """Each request's first target is the right label, and its last target the wrong one."""
    omitted: frozenset[str] = frozenset()
    """The kinds of the item's parts that the chat template left out."""


class Preprocessor:
    """`graded` means that the items' gold is on the recipe's scale, so it gives the labels."""

    def __init__(self, setup: Setup, critique_column: str | None, *, graded: bool) -> None:
        self._setup, self._recipe = setup, setup.recipe
        self._column, self._graded = critique_column, graded
        # It only plans, so its engine never loads the model.
        self._scorer = StateReader(replace(setup, spec=replace(setup.spec, device="cpu")))

    def tokenize(self, example: Example) -> list[ModelInput]:
        """Each order of the responses, weighted so that the example counts once."""
        item = example.narrowed
        if self._recipe.kind == "head":
            prompts = head_prompts(self._scorer, item)
            omitted = frozenset(kind for prompt in prompts for kind in prompt.omitted)
            requests = tuple(Request(prompt.units, hidden=True) for prompt in prompts)
            return [ModelInput(requests, omitted=omitted)]
        orders, inputs = showings(item, self._recipe), []
        for shown in orders:
            whole = [example.positions[n] for n in shown]
            critique = critique_for(example.item, whole, self._recipe, self._column)
            if any(control in critique for control in self._scorer.chat.tokenizer.specials):
                critique = ""
            found = self._answer(item, shown, critique)
            inputs.append(replace(found, weights=tuple(w / len(orders) for w in found.weights)))
        if not all(each.has_margin for each in inputs):
            return inputs
        one, other = inputs
        has_critique = one.has_critique or other.has_critique
        return [
            ModelInput(
                one.requests + other.requests, one.weights + other.weights, has_critique, True
            )
        ]

    def _right_label(self, item: Item, shown: Shown) -> int:
        """The number of the label to answer with. The item's first response is its best."""
        if self._recipe.kind == "judge":
            return shown.index(0)
        values = self._recipe.values or [1, 0]
        if self._graded and item.gold:
            return values.index(item.gold[shown[0]])
        return values.index(min(values) if shown[0] else max(values))

    def _answer(self, item: Item, shown: Shown, critique: str) -> ModelInput:
        """The label's tokens weigh 1 each, and all other tokens of the answer 1 together."""
        recipe, right = self._recipe, self._right_label(item, shown)
        labels = recipe.labels[: len(shown) if recipe.kind == "judge" else None]
        render = partial(self._scorer.render, question(item, recipe, shown))
        # A label that is read at once must come first. Its critique then follows it.
        before, after, opening = "", f" - {critique}" if critique else "", None
        if recipe.generate:
            prompt = render(recipe.prefill.rstrip(" "))
            before, after = around_verdict(critique, labels[right], recipe, prompt.text)
            opening = prompt.units
        answers = [render(recipe.prefill + before + n).units for n in labels]
        answer, stem = answers[right], LabelReading(answers).stem
        # Where digits are single tokens, only the next one tells "1" from "10".
        end = len(answer) + (sum(other[: len(answer)] == answer for other in answers) > 1)
        units = answer
        if after:
            units = render(recipe.prefill + before + labels[right] + after).units
        if after or opening or end > len(answer):
            units += self._stop_token()
        opening = opening or stem
        if units[: len(opening)] != opening:
            raise InputError("The answer merges with the end of the recipe's `prefill`. Change it.")
        targets = range(len(opening), len(units))
        decides = [len(stem) <= n < end for n in targets]
        weights = tuple(1.0 if each else 1 / decides.count(False) for each in decides)
        used = bool(critique) and critique in before + after
        tokens = tuple((n - 1, unit) for n in targets if isinstance(unit := units[n], int))
        firsts = [other[len(stem)] for other in answers]
        has_margin = (
            recipe.kind == "judge" and not recipe.generate and len(set(firsts)) == len(firsts) == 2
        )
        if has_margin and isinstance(wrong := firsts[1 - right], int):
            tokens += ((len(stem) - 1, wrong),)
            weights = (1 - MARGIN_SHARE, *weights[1:], 0.0)
        return ModelInput((Request(units[:-1], tokens),), weights, used, has_margin)

    def _stop_token(self) -> tuple[Unit, ...]:
        """The token with which the chat template ends an answer."""
        stops = self._setup.bundle.manifest.stop_tokens
        talk = self._scorer.render([Message("user", ("?",)), Message("assistant", ("!",))])
        return tuple([*stops, *(unit for unit in talk.units if unit in stops)][-1:])
