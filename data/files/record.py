"""One row of a file, with typed access whose errors name the file, the row and the field."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from rmtui.data.files.limits import (
    MAX_NESTING,
    MAX_ROW_SIZE,
    MAX_VALUES,
    ROW_TOO_LARGE,
    TOO_DEEP,
    TOO_MANY,
)
from rmtui.data.files.table_rows import field_key, parse_cell
from rmtui.data.plan import PlanError, Role
from rmtui.errors import InputError

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?\d+(,\d{3})+")
_DECIMAL = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?P<gap>[,.\s])\d{3}((?P=gap)\d{3})*(?!(?P=gap))[.,]\d+")
INFINITIES = ("-Infinity", "Infinity")
_GAPS = ("", "n/a", "#n/a", "na", "nan", "null", "<na>")
# `rmtui import` looks these up in Item.extra, so their spelling must not depend on the file's.
_RESULT_FIELDS = {"scores", "score_chosen", "score_rejected", "judgments", "results"}


class MisfitError(InputError):
    """A field is missing or has another shape, so the file may be in another layout.

    Only such an error is followed by advice on `--column`. Any other is a fault in a value.
    """


class ForeignLabelError(MisfitError):
    """A label that the benchmark lacks, such as 0 where it counts from 1. It casts doubt on the
    rows that were read, too."""


class Notes:
    """What a reader had to decide, so that nothing is dropped or guessed in silence.

    A remark that applies to many rows is shown once, with a count.
    """

    def __init__(self) -> None:
        self._first: dict[str, int | None] = {}
        self._counts: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        """By reason, how many rows became no item."""
        self.columns: dict[Role, dict[str, None]] = {}
        """The file's columns that were read, by what they hold."""
        self.labels: dict[str, str] = {}
        """What the values of the label column were taken to mean."""

    def add(self, remark: str, row: int | None = None) -> None:
        self._first.setdefault(remark, row)
        self._counts[remark] += 1

    def remarks(self) -> list[str]:
        return list(self._first)

    def lines(self) -> list[str]:
        return [f"{remark}{self._where(remark)}." for remark in self._first]

    def _where(self, remark: str) -> str:
        first, count = self._first[remark], self._counts[remark]
        if first is None:
            return ""
        return f" (row {first})" if count == 1 else f" ({count:,} rows, the first is row {first})"


def describe(value: object) -> str:
    """A value as an error message quotes it."""
    if value is None:
        return "null"
    kinds: dict[type, str] = {list: "a list", dict: "an object", bytes: "binary data"}
    shown = kinds.get(type(value)) or repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


@lru_cache(maxsize=64)
def _by_key(names: tuple[str, ...]) -> Mapping[str, Sequence[str]]:
    """Cached, because the rows of a file mostly have the same fields."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(field_key(name), []).append(name)
    return spellings


@dataclass(frozen=True)
class Record:
    """`fields` are named as in the file. The methods find them in any letter case."""

    path: Path
    line: int | None
    row: int
    fields: Mapping[str, Any]
    notes: Notes
    structured: frozenset[str] | None = None
    """For a table, whose cells are all text: the columns that hold lists or objects."""
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field that was made from others, the file's own columns."""
    meanings: Mapping[str, str] = field(default_factory=dict)
    """What the user says that the values of the label column mean."""
    stated: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field that `--column` names, the file's columns. None of them means: not read."""
    share_in_file: Callable[[str, Callable[[Any], bool]], float | None] = lambda column, test: None

    def share(self, column: str, test: Callable[[Any], bool]) -> float:
        """How many of the filled cells in one of the file's columns pass the test.

        Ask it about a column whose cell in this row passes, which stands in where no file does.
        """
        share = self.share_in_file(column, test)
        return 1.0 if share is None else share

    def columns_of(self, *fields: str) -> list[str]:
        """The file's own columns behind these fields, each once."""
        found = (self.origins.get(field) or [self.spelling(field) or ""] for field in fields)
        return list(dict.fromkeys(name for names in found for name in names if name))

    def use(self, role: Role, *fields: str) -> None:
        """Every field that goes into an item is named here, for the plan."""
        for name in fields:
            for column in self.origins.get(name) or [self.spelling(name) or ""]:
                if column:
                    self.notes.columns.setdefault(role, {})[column] = None

    def origin(self, field: str) -> str:
        return ",".join(self.origins.get(field, ())) or self.spelling(field) or field

    def with_fields(self, /, **made: tuple[Any, Sequence[str]]) -> Record:
        """Each new field has its value, and the columns whose place it takes."""
        origins, structured = dict(self.origins), set(self.structured or ())
        for name, (_, columns) in made.items():
            if columns:
                origins[name] = [source for c in columns for source in self.origins.get(c, [c])]
            if len(columns) == 1 and field_key(columns[0]) in (self.structured or ()):
                structured.add(name)
            else:
                structured.discard(name)
        taken = (column for _, columns in made.values() for column in columns)
        return replace(
            self,
            fields={
                **self.without(*made, *taken).fields,
                **{n: source[0] for n, source in made.items()},
            },
            structured=None if self.structured is None else frozenset(structured),
            origins=origins,
        )

    def renamed(self, /, **columns: str) -> Record:
        return self.with_fields(
            **{name: (self.get(column), [column]) for name, column in columns.items()}
        )

    def without(self, *names: str) -> Record:
        gone = set(map(self.spelling, names))
        return replace(self, fields={n: v for n, v in self.fields.items() if n not in gone})

    def error(
        self, field: str | None, problem: str, kind: type[InputError] = InputError
    ) -> InputError:
        place = f"line {self.line} (row {self.row})" if self.line else f"row {self.row}"
        named = f', field "{self.origin(field)}"' if field else ""
        return kind(f"{self.path}, {place}{named}: {problem}")

    def question(self, problem: str, *choices: tuple[str, Mapping[str, str]]) -> PlanError:
        """For a row that has several plausible readings, or none under the user's options."""
        return PlanError(str(self.error(None, problem)), choices)

    def which_label(self, field: str, columns: Sequence[str]) -> PlanError:
        return self.question(
            f"{' and '.join(columns)} could each be the label. Say which one is.",
            *((f'"{column}" is the label', {field: column}) for column in columns),
        )

    def note(self, remark: str) -> None:
        self.notes.add(remark, self.row)

    def leave_out(self, reason: str) -> None:
        """Every row that becomes no item goes through here, so that reports can count it."""
        self.note(f"Left out: {reason}")
        self.notes.left_out[reason] += 1

    @cached_property
    def _spellings(self) -> Mapping[str, Sequence[str]]:
        return _by_key(tuple(self.fields))

    def spelling(self, name: str) -> str | None:
        """What the file calls the field; None if it has no such field."""
        if name in self.fields:
            return name
        if (found := self._spellings.get(field_key(name))) is None:
            return None
        if len(found) > 1:
            raise self.error(None, f'"{found[0]}" and "{found[1]}" both mean {name}. Remove one.')
        return found[0]

    def has(self, *names: str) -> bool:
        return all(self.spelling(name) is not None for name in names)

    def first_of(self, names: Iterable[str]) -> str | None:
        """The first of these keys that the row has. One that `--column` filled comes first."""
        found = [name for name in names if name in self._spellings]
        return min(found, key=lambda n: (n not in self.stated, n not in self.origins), default=None)

    def get(self, name: str) -> Any:
        spelling = self.spelling(name)
        return None if spelling is None else self.fields[spelling]

    def filled(self, name: str) -> bool:
        return not is_blank(self.get(name))

    def require(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            fix = f"Fill it in, or name its column with --column {name}=NAME."
            if self.has(name):
                raise self.error(name, f"it is null. {fix}")
            raise self.error(name, f"it is missing. {fix}", MisfitError)
        return value

    def value(self, name: str) -> Any:
        """Like `get`, for a field that may be text or a list: a table's cell is parsed."""
        value = self.get(name)
        if isinstance(value, str) and field_key(name) in (self.structured or ()):
            return self.parsed(name, value)
        return value

    def structure(self, name: str) -> Any:
        """Like `get`, for a field that should be a list or an object: any text is parsed."""
        return self.parsed(name, self.get(name))

    def parsed(self, name: str, value: Any) -> Any:
        """The list or object that `value` spells, if it is text that spells one."""
        if isinstance(value, str) and (structure := parse_cell(value)) is not None:
            return self.cleaned({name: structure})[name]
        return value

    def text(self, name: str) -> str:
        return self.as_text(name, self.require(name))

    def as_text(self, name: str, value: object) -> str:
        # 1.10 and true have lost their spelling by now; a whole number has not.
        if isinstance(value, str) or type(value) is int:
            return str(value)
        kind = MisfitError if isinstance(value, list | dict) else InputError
        raise self.error(
            name, f"expected text, found {describe(value)}. Write it as a string.", kind
        )

    def label(self, name: str) -> str | None:
        """An optional short name, such as an id or a subset."""
        value = self.get(name)
        if is_blank(value):
            return None
        if isinstance(value, list | dict | bytes):
            raise self.error(name, f"expected a name or a number, found {describe(value)}.")
        # pandas turns whole numbers into floats once their column has a gap.
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

    def choice(self, name: str, meanings: Mapping[str, T]) -> T:
        """What the field's value stands for. Letter case and spaces do not count."""
        given = (self.label(name) or "").replace(" ", "").casefold()
        with suppress(ValueError):  # a spreadsheet may write 2 as 2.0
            given = f"{float(given):.15g}"
        for word, meaning in meanings.items():
            if word.replace(" ", "").casefold() == given:
                return meaning
        found = describe(self.require(name))
        kind = ForeignLabelError if given.isalnum() else InputError
        raise self.error(name, f"expected one of {', '.join(meanings)}; found {found}.", kind)

    def sequence(self, name: str, at_least_one: str = "") -> list[Any]:
        """A list that may not be empty has the word for its elements in `at_least_one`."""
        value = self.parsed(name, self.require(name))
        if not isinstance(value, list):
            problem = f"expected a list in [brackets], found {describe(value)}."
            raise self.error(name, problem, MisfitError)
        if at_least_one and not value:
            raise self.error(name, f"the list is empty. Give at least one {at_least_one}.")
        return value

    def texts(self, name: str, at_least_one: str = "") -> list[str]:
        return [self.as_text(name, value) for value in self.sequence(name, at_least_one)]

    def numbers(self, name: str) -> list[float]:
        return [self.as_number(name, value) for value in self.sequence(name)]

    def as_number(self, name: str, value: Any) -> float:
        """Also as a spreadsheet writes it."""
        try:
            number = float(with_point(value) if isinstance(value, str) else value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            problem = f"expected a number such as 0.5, found {describe(value)}."
            if has_thousands(value):
                problem += " Its comma could mark decimals or thousands. Write a point, or nothing."
            raise self.error(name, problem)
        return number

    def rest(self, *used: str) -> dict[str, Any]:
        """The other fields, as JSON can hold them."""
        if not self.fields.keys() - used:
            return {}
        taken = {self.spelling(name) for name in used}
        return {
            field_key(name) if field_key(name) in _RESULT_FIELDS else name: _without_bytes(
                self.value(name)
            )
            for name in self.fields
            if name not in taken
        }

    def cleaned(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """`fields` within the limits, in JSON's types and bytes, with valid Unicode only."""
        size, count, repaired = 0, 0, False

        def text(value: str) -> str:
            nonlocal size, repaired
            size += len(value)
            if value.isascii() or not _SURROGATE.search(value):
                return value
            repaired = True
            return _SURROGATE.sub("\ufffd", value)

        def clean(name: str, value: Any, depth: int) -> Any:
            nonlocal size, count
            if type(value) is str and depth <= MAX_NESTING:
                return text(value)
            count += len(value) if isinstance(value, dict | list | tuple) else 0
            if count > MAX_VALUES:
                raise self.error(name, TOO_MANY)
            if depth > MAX_NESTING:
                raise self.error(name, TOO_DEEP)
            if isinstance(value, dict):
                return {text(str(k)): clean(name, v, depth + 1) for k, v in value.items()}
            if isinstance(value, list | tuple):
                return [clean(name, element, depth + 1) for element in value]
            if isinstance(value, float | Decimal):
                if math.isinf(value):  # which JSON cannot hold
                    return INFINITIES[value > 0]
                return None if math.isnan(value) else float(value)  # how pandas writes a gap
            if isinstance(value, bytes):
                size += len(value)
                return value
            return value if value is None or isinstance(value, int) else text(str(value))

        result = {text(name): clean(text(name), value, 0) for name, value in fields.items()}
        if size > MAX_ROW_SIZE:
            raise self.error(None, ROW_TOO_LARGE)
        if repaired:
            self.note("Half of a Unicode surrogate pair, which is no character, became U+FFFD")
        return result


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_gap(value: object) -> bool:
    """Whether it is how a table writes that a label or a grade is missing."""
    return value is None or (isinstance(value, str) and value.strip().lower() in _GAPS)


def with_point(number: str) -> str:
    """The text as `float` takes it, unless its comma could also separate thousands."""
    number = number.strip().replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(number):
        return number.replace(grouped["gap"], "").replace(",", ".")
    if number.endswith("%") and _DECIMAL.fullmatch(share := with_point(number.rstrip("%"))):
        return f"{share}e-2"
    return number.replace(",", ".") if _DECIMAL_COMMA.fullmatch(number) else number


def has_thousands(value: object) -> bool:
    return isinstance(value, str) and bool(_THOUSANDS.fullmatch(with_point(value)))


def _without_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_bytes(element) for name, element in value.items()}
    if isinstance(value, list):
        return [_without_bytes(element) for element in value]
    return f"({len(value)} bytes)" if isinstance(value, bytes) else value
