"""What is written of the scored rows: all of them, the best responses, pairs, or disputes.

Where responses are picked anew, only those of a row's other fields are kept that stay true.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rmtui.data.every_row import RowReader
from rmtui.data.files.record import Record
from rmtui.data.files.row_files import Structure
from rmtui.data.files.shelf import Shelf
from rmtui.data.files.table_rows import field_key
from rmtui.data.files.typed_rows import DecodedRow
from rmtui.data.writing import training_row
from rmtui.errors import InputError
from rmtui.items import Content, Item
from rmtui.runs.scoring.outcomes import Outcome

Row = dict[str, Any]
Outcomes = Iterable[tuple[Record, Outcome]]

REWRITTEN = ("prompt", "chosen", "rejected", "completion", "images", "tools")
"""In best responses and pairs."""
_SIDE = re.compile("chosen|rejected", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_MARK = re.compile(r"[a-z]|\d+|left|right|first|second")
_JUDGEMENT = re.compile(
    r"(margin|winner|loser|score|rating|grade|reward|rank|ranking|label|vote|verdict|preference"
    r"|preferred|better|worse|best|worst|judge?ment|critique|rationale|model|generator|length"
    r"|strength|confidence|response|completion)s?"
)
_OF_THE_PROMPT = re.compile("reference|rubric|criteria|ground_truth|reward_model|tags", re.I)


class _Scored(NamedTuple):
    item: Item
    scores: Sequence[float]
    """In the item's order."""
    fields: Row


class _Candidate(NamedTuple):
    score: float
    response: Content
    row: _Scored


@dataclass
class RowFilter:
    """`folder` is the output's. With `as_text`, a table's cells stay as they were.

    A row's own field is renamed if it is among those that will be `added`. Parquet's columns that
    keep their type are `typed`, and their values stay as they were stored.
    """

    data: RowReader
    margin: float
    folder: Path
    as_text: bool
    added: Collection[str]
    typed: Collection[str]
    remarks: Counter[str] = field(default_factory=Counter)
    """What the user should know, with the number of rows that it concerns."""

    def all(self, outcomes: Outcomes) -> Iterator[Row]:
        for record, outcome in outcomes:
            reason = {"score_error": outcome.reason} if outcome.scores is None else {}
            steps = {"step_scores": outcome.step_scores} if "step_scores" in self.added else {}
            yield self._fields(record) | {"scores": outcome.scores} | steps | reason

    def best(self, outcomes: Outcomes) -> Iterator[Row]:
        for rivals in self._by_prompt(outcomes):
            best = max(rivals, key=lambda one: one.score)
            if any(one.score == best.score and one.response != best.response for one in rivals):
                self.remarks["Several responses have the top score, and the first was kept"] += 1
            yield self._for_training(completion=best)

    def pairs(self, outcomes: Outcomes) -> Iterator[Row]:
        for rivals in self._by_prompt(outcomes):
            best, worst = (pick(rivals, key=lambda one: one.score) for pick in (max, min))
            if len(rivals) == 1:
                self.remarks["No pair, because the prompt has one response"] += 1
            elif best.score - worst.score <= self.margin:
                self.remarks[f"No pair, because no score leads by more than {self.margin:g}"] += 1
            else:
                yield self._for_training(chosen=best, rejected=worst)

    def disputed(self, outcomes: Outcomes) -> Iterator[Row]:
        with closing(Shelf[Row]()) as shelf:
            places = []
            for item, scores, fields in self._scored(outcomes):
                if not 0 < item.n_chosen < len(scores):
                    self.remarks["No label prefers one response to another"] += 1
                    continue
                margin = max(scores[: item.n_chosen]) - max(scores[item.n_chosen :])
                if -margin > self.margin:
                    found = {"score_margin": margin, "source_row": item.row}
                    places.append((margin, shelf.put(fields | found)))
            yield from (shelf[place] for _, place in sorted(places))

    def _fields(self, record: Record) -> Row:
        fields = self._cells(record) if record.structured else dict(record.fields)
        if isinstance(record.fields, DecodedRow):
            fields |= {n: value for n, value in record.fields.stored.items() if n in self.typed}
        for name in [name for name in fields if field_key(name) in self.added]:
            names = (f"{name}_before{n if n > 1 else ''}" for n in count(1))
            other = next(free for free in names if free not in fields)
            fields = {other if key == name else key: value for key, value in fields.items()}
            self.remarks[f'The field "{name}" was there already, and is now "{other}"'] += 1
        return fields

    def _cells(self, record: Record) -> Row:
        """A table's row. A cell that was scored as text stays text, whatever it looks like."""
        fields = dict(record.fields)
        lists = [name for name in fields if field_key(name) in (record.structured or ())]
        if self.as_text:
            return fields | {name: Structure(fields[name]) for name in lists}
        item = self.data.item(record, self.data.images())
        shown = _texts(item) if isinstance(item, Item) else []
        for name in lists:
            if not (cell := fields[name].strip()):
                fields[name] = None
            elif not any(cell in text for text in shown):
                with suppress(InputError):  # past a limit, as its score_error says
                    fields[name] = record.value(name)
        return fields

    def _scored(self, outcomes: Outcomes) -> Iterator[_Scored]:
        for record, outcome in outcomes:
            if (scores := outcome.scores) is None:
                continue
            item = self.data.item(record, self.data.images())
            assert isinstance(item, Item)
            ordered = [scores[place] for place in item.source_positions]
            yield _Scored(item, ordered, self._fields(record) | {"scores": scores})

    def _by_prompt(self, outcomes: Outcomes) -> Iterator[list[_Candidate]]:
        """Each row's responses. Rows with only one follow, gathered by their prompt."""
        with closing(Shelf[_Scored]()) as shelf:
            singles = defaultdict(list)
            for row in self._scored(outcomes):
                if len(row.scores) > 1:
                    yield _candidates(row)
                else:
                    singles[row.item.prompt_hash].append(shelf.put(row))
            for places in singles.values():
                yield [one for place in places for one in _candidates(shelf[place])]

    def _for_training(self, **sides: _Candidate) -> Row:
        item, _, fields = next(iter(sides.values())).row
        responses = {name: side.response for name, side in sides.items()}
        row = training_row(item, responses, self.folder, fields)
        others = {"id", "subset", *map(field_key, item.extra)} - {*self.added, *row}
        rest = {name: value for name, value in fields.items() if field_key(name) in others}
        kept = _still_true(rest, list(sides.values()))
        for name in rest.keys() - kept.keys() - set(map(other_side, kept)):
            self.remarks[f'The field "{name}" may describe other responses, and was left out'] += 1
        return row | kept | {"scores": [side.score for side in sides.values()]}


def _still_true(fields: Row, sides: Sequence[_Candidate]) -> Row:
    """Those of the first side's fields that describe the new row as they did the old."""
    item = sides[0].row.item
    if len(item.responses) > 1:
        is_pair = len(sides) == len(item.responses) == 2 and item.n_chosen == 1
        swapped = sides[0].response != item.responses[0] if is_pair else None
        return about_the_prompt(fields, len(item.responses), swapped)
    other = sides[-1].row.fields  # each response has a row of its own
    return {
        n: value for n, value in fields.items() if field_key(n) == "id" or [value] == [other.get(n)]
    }


def _texts(item: Item) -> list[str]:
    contents = (*(message.content for message in item.prompt), *item.responses)
    return [part for content in contents for part in content if isinstance(part, str)]


def _candidates(row: _Scored) -> list[_Candidate]:
    """In the file's order, so that a label never breaks a tie."""
    item = row.item
    order = sorted(range(len(row.scores)), key=item.source_positions.__getitem__)
    return [_Candidate(row.scores[n], item.responses[n], row) for n in order]


def names_a_side(name: str) -> bool:
    return bool(_SIDE.search(name))


def other_side(name: str) -> str:
    def opposite(match: re.Match[str]) -> str:
        word = "rejected" if match[0].lower() == "chosen" else "chosen"
        return word.upper() if match[0].isupper() else word.title() if match[0].istitle() else word

    return _SIDE.sub(opposite, name)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _stem(name: str) -> tuple[str, ...]:
    """The same for note_a and note_b."""
    return tuple("" if _MARK.fullmatch(word) else word for word in _words(name))


def about_the_prompt(fields: Mapping[str, Any], count: int, swapped: bool | None) -> dict[str, Any]:
    """Without those that judge the row's `count` responses, or have a value for each.

    If a labelled pair stays a pair, `swapped` is not None, and a side's fields follow their side.
    """
    stems, kept = Counter(map(_stem, fields)), {}
    for name, value in fields.items():
        if names_a_side(name):
            if swapped is not None:
                kept[other_side(name) if swapped else name] = value
        elif _OF_THE_PROMPT.match(name) or not (
            any(map(_JUDGEMENT.fullmatch, _words(name)))
            or ("" in _stem(name) and stems[_stem(name)] > 1)
            or (isinstance(value, list) and len(value) == count)
            or (isinstance(value, dict) and any(names_a_side(str(key)) for key in value))
        ):
            kept[name] = value
    return {name: kept[name] for name in fields if name in kept} | kept
