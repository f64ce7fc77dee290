"""Scores, outcomes and responses as styled text. No meaning rests on colour alone."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from rich.style import Style
from rich.text import Text

from rmtui.items import Content, Image, Item, Message, Reading, text_of
from rmtui.pages.printable import printable
from rmtui.pages.styled import FAINT, plain
from rmtui.steps import THRESHOLD, given_steps, labels_of
from rmtui.store.runs import Run

if TYPE_CHECKING:
    from rmtui.analysis.intervals import Estimate

REVIEW_STYLES = {"right": "green", "wrong": "red", "ambiguous": "yellow", "labelled": "blue"}
REVIEW_WORDS = {name: name for name in REVIEW_STYLES} | {"right": "confirmed", "wrong": "flipped"}
"""What became of the label. "Right" and "wrong" would read as verdicts on the model."""


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if value == round(value) and abs(value) < 1e7:
        return f"{value:{sign}.0f}"
    return f"{value:{sign}.2f}" if 0.01 <= abs(value) < 1e5 else f"{value:{sign}.1e}"


def interval(found: "Estimate") -> Text:
    return plain(f"{100 * found.low:.1f}\u2013{found.high:.1%}", FAINT)


def labels_note(run: Run) -> list[Text]:
    """Which labels a run's figures follow, unless there is no choice."""
    reviews = run.reviews
    counts = ", ".join(f"{count:,} {name}" for name, count in reviews.counts.items() if count)
    if not reviews.applied:
        words = f"On the data's labels. L applies the reviews: {counts}."
        return [plain(words, "magenta")] if counts else []
    words = f"On the corrected labels: {counts or 'none of its items is reviewed'}."
    if run.rules != run.usual_rules:
        words += f" The plain rules stand in for the {run.rules} rules."
    return [plain(words, "magenta")]


def flowed(parts: Iterable[Text], width: int) -> list[Text]:
    """Lines that break between two parts, and never within one."""
    lines: list[Text] = []
    for part in parts:
        if lines and lines[-1].cell_len + 2 + part.cell_len <= width:
            lines[-1].append("  ").append_text(part)
        else:
            lines.append(part)
    return lines


def outcome(status: str, credit: float | None) -> Text:
    if status != "ok":
        return plain(f"! {status.replace('_', ' ')}", "yellow")
    if credit is None:
        return plain("no winner", FAINT)
    if credit == 1:
        return plain("✓ right", "green")
    return plain("= tie", "yellow") if credit else plain("✗ wrong", "red")


def _spelled(content: Content, gallery: Sequence[Image]) -> str:
    """Printable text, with each image as its number."""
    return "".join(
        printable(part) if isinstance(part, str) else f"⟨image {gallery.index(part) + 1}⟩ "
        for part in content
    )


def _body(message: Message, gallery: Sequence[Image]) -> Text:
    lines = []
    if message.reasoning:
        lines.append(plain(f"reasoning: {message.reasoning}", f"italic {FAINT}"))
    if any(message.content):
        lines.append(Text(_spelled(message.content, gallery)))
    for call in message.tool_calls:
        name = plain(f"→ {call.name} ", "bold magenta")
        lines.append(Text.assemble(name, plain(call.arguments)))
    return Text("\n").join(lines)


def turns(messages: Sequence[Message], usual: str, gallery: Sequence[Image]) -> Text:
    """Each message after its speaker, unless there is only one, of the `usual` speaker."""
    if [message.speaker for message in messages] == [usual]:
        return _body(messages[0], gallery)
    return Text("\n\n").join(
        Text.assemble(plain(f"{m.speaker}: ", "bold blue"), _body(m, gallery)) for m in messages
    )


def conversation(item: Item, gallery: Sequence[Image]) -> Text:
    """The prompt, and the names of its tools."""
    match item.prompt:
        case []:
            text = plain("(The conversations differ from their first message on.)", FAINT)
        case [Message("user", [Image(), *words]) as only] if len(gallery) == 1:
            text = turns([replace(only, content=tuple(words))], "user", gallery)
        case messages:
            text = turns(messages, "user", gallery)
    if not item.tools:
        return text
    names = ", ".join(map(_name_of, item.tools))
    return Text.assemble(text, "\n\n", plain("tools: ", "bold blue"), plain(names, FAINT))


def _name_of(definition: str) -> str:
    match json.loads(definition):
        case {"function": {"name": name}} | {"name": name} | {"type": name}:
            return str(name)
    return definition


def marked(words: Text, spans: list[tuple[int, int]], colour: str) -> Text:
    text = words.copy() if words.plain.strip() else plain("(empty)", FAINT)
    for start, end in spans:
        text.stylize(f"bold underline {colour}", start, end)
    return text


def token_rewards(reading: Reading | None) -> list[tuple[str, float]]:
    """Each token with its log-probability under the policy, less that under the reference."""
    if reading is None or not (reading.tokens and reading.policy_logprobs):
        return []
    reference = reading.reference_logprobs or [0.0] * len(reading.tokens)
    columns = zip(reading.tokens, reading.policy_logprobs, reference, strict=False)
    return [(token, policy - base) for token, policy, base in columns]


def heat(value: float, scale: float) -> Style:
    """Green and bold for a value of `scale`, red and underlined for its opposite."""
    return _HEAT[value > 0][max(1, round(4 * abs(value) / (scale or 1)))]


def coloured(rewards: list[tuple[str, float]], scale: float) -> Text:
    text = Text()
    for token, reward in rewards:
        text.append(printable(token), heat(reward, scale) if 8 * abs(reward) > scale else None)
    return text


def stepped(item: Item, position: int, reading: Reading | None) -> Text | None:
    """Each step with its score and its label, or None if the steps have neither."""
    labels = labels_of(item)
    scores: Sequence[float] = (reading and reading.step_scores) or ()
    given = given_steps(item.responses[position]) if labels else None
    if not (steps := (reading and reading.steps) or list(map(text_of, given or ()))):
        return None
    lines = []
    for step, words in enumerate(steps):
        line = plain(f"{step + 1:>2} ", FAINT)
        colour = ""
        if scores:
            valid = scores[step] >= THRESHOLD
            colour = "green" if valid else "red"
            style = _HEAT[valid][min(4, round(4 * abs(scores[step] - THRESHOLD) / THRESHOLD))]
            line.append(f"{'✓' if valid else '✗'} {scores[step]:.2f}", style).append(" ")
        if labels and labels[step : step + 1] == [False]:
            line.append("▶ labelled wrong", "bold reverse red").append(" ")
        lines.append(line.append_text(plain(words, colour)))
    return Text("\n").join(lines)


def _heat(full: tuple[int, int, int], level: int, *, gain: bool) -> Style:
    # Black on a pale ground reads the same in both themes.
    red, green, blue = (round(240 + (value - 240) * level / 4) for value in full)
    ground = f"rgb({red},{green},{blue})"
    return Style(color="#000000", bgcolor=ground, bold=gain, underline=not gain)


_HEAT = {
    gain: [_heat(full, level, gain=gain) for level in range(5)]
    for gain, full in ((True, (60, 190, 100)), (False, (245, 95, 95)))
}


Spans = list[tuple[int, int]]

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_MOST_PAIRS = 400_000
"""Aligning takes time in proportion to the product of the lengths."""
_LEAST_SHARED = 0.3


def differing_spans(left: str, right: str) -> tuple[Spans, Spans]:
    """Character ranges in each text. Texts that share little get none: all would be marked."""
    found = list(_WORD.finditer(left)), list(_WORD.finditer(right))
    a, b = ([match[0] for match in side] for side in found)
    shortest = min(len(a), len(b))
    start = next((n for n in range(shortest) if a[n] != b[n]), shortest)
    end = next((n for n in range(shortest - start) if a[~n] != b[~n]), shortest - start)
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    if len(a) * len(b) <= _MOST_PAIRS:
        blocks = SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
        shared = (
            {block.a + n for block in blocks for n in range(block.size)},
            {block.b + n for block in blocks for n in range(block.size)},
        )
    else:
        shared = _in_shared_phrases(a, b), _in_shared_phrases(b, a)
    if start + end + min(map(len, shared)) < _LEAST_SHARED * shortest and shortest > 12:
        return [], []

    def spans(words: list[re.Match[str]], same: set[int]) -> Spans:
        merged: Spans = []
        for n, word in enumerate(words[start : len(words) - end]):
            if n not in same:
                joined = n > 0 and n - 1 not in same
                merged.append((merged.pop()[0] if joined else word.start(), word.end()))
        return merged

    return spans(found[0], shared[0]), spans(found[1], shared[1])


def _in_shared_phrases(words: list[str], other: list[str]) -> set[int]:
    """Places within a phrase of three words that the other text has too, wherever."""
    phrases = set(zip(other, other[1:], other[2:], strict=False))
    numbered = enumerate(zip(words, words[1:], words[2:], strict=False))
    return {n + k for n, phrase in numbered if phrase in phrases for k in range(3)}
