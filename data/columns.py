"""Column mapping: giving a file's own columns the names that a format reads."""

import re
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from rmtui.data.exchanges import PROMPTS
from rmtui.data.files.record import Notes, Record, is_blank
from rmtui.data.files.records import read_records
from rmtui.data.files.table_rows import field_key, parse_cell
from rmtui.data.formats.label_studio import answers_to, is_task
from rmtui.data.labels import LABEL_FIELDS, WINNER_FIELDS, label_key
from rmtui.data.messages import holds_messages
from rmtui.data.plan import COLUMN_KINDS, ReadOptions
from rmtui.errors import InputError

_OTHER_FIELDS = ("reference", "rubric", *WINNER_FIELDS, *COLUMN_KINDS)
_LIST_FIELDS = {
    *("prompt", "chosen", "rejected", "responses", "images", "scores"),
    *LABEL_FIELDS,
    *COLUMN_KINDS,
}
_SPELLS_ROLE = re.compile(r"""\s*[\[{].*?["'](role|from)["']\s*:""", re.IGNORECASE | re.DOTALL)
NOTHING = "none"
"""As a column's name: the field is not to be read, although the file has it."""


class ColumnMapping:
    """Maps FIELD to NAME, where NAME is a column, a path such as meta.topic, or a list a,b."""

    def __init__(
        self,
        options: ReadOptions,
        fields: Collection[str],
        share: Callable[[Path, str, Callable[[Any], bool]], float | None] | None = None,
    ) -> None:
        """`share` answers `Record.share` for rows that are in no file."""
        self.options = options
        self.mapping = {field_key(field): name for field, name in options.columns.items()}
        self._meanings = {label_key(value): meaning for value, meaning in options.labels.items()}
        self.expected = [*fields, *(n for names in self.mapping.values() for n in names.split(","))]
        self._share = share or cache(self._counted_share)
        known = {field_key(field) for field in fields}.union(_OTHER_FIELDS)
        for field in self.mapping.keys() - known:
            raise InputError(
                f"--column {field}={self.mapping[field]}: no format has a field {field!r}. "
                "Write rmtui's field first and your column second, as in --column prompt=question."
            )
        labels = [field for field in LABEL_FIELDS if self.mapping.get(field, NOTHING) != NOTHING]
        if labels[1:]:
            raise InputError(f"--column names two labels, {labels[0]} and {labels[1]}. Keep one.")

    def records(
        self, paths: Iterable[Path], notes: Notes | None = None, as_saved: bool = False
    ) -> Generator[Record, None, None]:
        """The files' rows, still with their own columns."""
        encoding = self.options.encoding
        return read_records(
            *paths, expected=self.expected, notes=notes, as_saved=as_saved, encoding=encoding
        )

    def missing(self, record: Record) -> str | None:
        """The first mapped column that the record lacks."""
        # An annotator may have passed over the row.
        fields = (f for f in self.mapping if f not in WINNER_FIELDS or "," not in self.mapping[f])
        fields = (field for field in fields if field != "response_images")
        names = (name for field in fields for name in self._sources(record, field))
        return next((n for n in names if not (record.has(n) or record.has(n.split(".")[0]))), None)

    def apply_all(self, record: Record) -> Record:
        """Like `apply`, where no row may lack a mapped column."""
        if missing := self.missing(record):
            raise record.error(missing, "--column names it, but the row has no such field.")
        return self.apply(record)

    def apply(self, record: Record) -> Record:
        stated = {field: self._sources(record, field) for field in self.mapping}
        share = partial(self._share, record.path)
        record = _with_messages(
            replace(record, meanings=self._meanings, stated=stated, share_in_file=share)
        )
        mapped: dict[str, tuple[Any, Sequence[str]]] = {}
        for field, names in stated.items():
            if field in COLUMN_KINDS:
                continue
            values = [look_up(record, name) for name in names]
            if not names:
                if record.has(field):
                    mapped[f"unused_{field}"] = record.get(field), [field]
            elif len(names) == 1:
                mapped[field] = values[0], names
            elif field == "prompt":
                parts = [record.value(n) if record.has(n) else look_up(record, n) for n in names]
                mapped[field] = "\n".join(_texts(record, parts)), names
            else:
                mapped[field] = values, names
        return record.with_fields(**mapped) if mapped else record

    def _sources(self, record: Record, field: str) -> list[str]:
        name = self.mapping[field]
        if record.has(name):
            return [name]
        if name == NOTHING:
            return []
        return [part.strip() for part in name.split(",")] if field in _LIST_FIELDS else [name]

    def _counted_share(self, path: Path, column: str, test: Callable[[Any], bool]) -> float | None:
        passed = filled = 0
        with suppress(InputError):  # the reader reports it when it reaches that row
            for record in self.records([path], as_saved=True):
                if not is_blank(value := look_up(record, column)) and value != []:
                    passed, filled = passed + test(value), filled + 1
        return passed / filled if filled else None


def _texts(record: Record, values: list[Any]) -> list[str]:
    flat = (one for value in values for one in (value if isinstance(value, list) else [value]))
    return [record.as_text("prompt", value) for value in flat if not is_blank(value)]


def _spells_messages(value: object) -> bool:
    return (
        isinstance(value, str)
        and bool(_SPELLS_ROLE.match(value))
        and holds_messages(parse_cell(value))
    )


def _is_messages(value: object) -> bool:
    return holds_messages(value) or _spells_messages(value)


def _with_messages(record: Record) -> Record:
    """Text that spells chat messages is read as those only if its whole column does.

    JSON could have held the messages themselves, so there one such column alone stays text
    unless it is the prompt: a model may have been asked to write messages.
    """
    cells = record.fields.items()
    spelt = [n for n, v in cells if isinstance(v, str) and _SPELLS_ROLE.match(v)]
    if not spelt:
        return record
    if record.structured is None:
        asking = set(map(field_key, record.stated.get("prompt", PROMPTS)))
        whole = [name for name in spelt if record.share(name, _is_messages) == 1]
        whole = whole if whole[1:] else [name for name in whole if field_key(name) in asking]
    else:
        whole = [name for name in spelt if field_key(name) in record.structured]
    stated = set(map(field_key, record.stated.get("message_cells", ())))
    whole += [name for name in spelt if field_key(name) in stated]
    mixed = [n for n in spelt if n not in whole and _spells_messages(record.fields[n])]
    if mixed and "message_cells" not in record.stated:
        if record.structured is not None:
            columns = [n for n in record.fields if record.share_in_file(n, _spells_messages)]
            raise record.question(
                f'"{mixed[0]}" spells chat messages here, and is plain text in other rows.',
                ("such cells are messages", {"message_cells": ",".join(columns or mixed)}),
                ("they are text", {"message_cells": NOTHING}),
            )
        record.note(
            f'Text in "{mixed[0]}" that spells chat messages was read as text. To read it as '
            f"messages, add --column message_cells={mixed[0]}"
        )
    parsed = {name: record.parsed(name, record.fields[name]) for name in whole}
    messages = {name: value for name, value in parsed.items() if holds_messages(value)}
    return replace(record, fields={**record.fields, **messages})


def look_up(record: Record, name: str) -> Any:
    """A column, or a path into one. The step * stands for every element of a list."""
    if record.has(name):
        return record.get(name)
    column, *steps = name.split(".")
    if column == "annotations" and len(steps) == 1 and is_task(record):
        return answers_to(record, steps[0])

    def follow(value: Any, steps: list[str]) -> Any:
        for taken, step in enumerate(steps, 1):
            if isinstance(value, list) and step == "*":
                return [follow(element, steps[taken:]) for element in value]
            if isinstance(value, list):
                value = {str(index): element for index, element in enumerate(value)}
            if not isinstance(value, dict) or step not in value:
                raise record.error(column, f'it holds no "{step}", which --column {name} asks for.')
            value = value[step]
        return value

    return follow(record.structure(column), steps)
