"""A run's accuracy by any column of its data, or by the tags that reviewers and probes gave."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from rmtui.analysis.fields import Column, Members, columns_of, grouped, placed
from rmtui.data.files.table_rows import field_key
from rmtui.data.formats.format import ROWS
from rmtui.errors import InputError
from rmtui.items import PER_RESPONSE
from rmtui.pages.model import Section
from rmtui.pages.printable import single_line
from rmtui.pages.wording import counted
from rmtui.reports.marks import Group, Marks, group_json, group_plot, group_table
from rmtui.store.database import Store
from rmtui.store.loading import FIELDS, StoredRun
from rmtui.store.runs import Run

_MOST_GROUPS, _SHOWN, _LISTED = 1000, 40, 60


@dataclass(frozen=True)
class Grouping:
    field: str
    groups: dict[str, Group]
    rows: dict[str, list[int]]
    """Of each group, with those that the rules drop. A row can be in several groups."""

    def as_json(self) -> dict[str, Any]:
        return {
            name: group_json(self.groups.get(name))
            | ({} if name in self.groups else {"dropped": len(rows)})
            | {"rows": rows}
            for name, rows in self.rows.items()
        }

    def names_by_row(self) -> dict[int, str]:
        found: dict[int, str] = {}
        for name, rows in self.rows.items():
            found |= {row: f"{found[row]}; {name}" if row in found else name for row in rows}
        return found

    def remarks(self) -> list[str]:
        words = []
        if sum(map(len, self.rows.values())) > len(self.names_by_row()):
            words.append("An item with several values counts in each of their groups.")
        if self.field.startswith(("review.", "probe.")):
            words.append("Tags are mostly given to errors, so read the counts, not the accuracies.")
        return words

    def section(self) -> Section:
        title, words = f"By {shortened(self.field)}", []
        largest = set(sorted(self.groups, key=lambda name: -len(self.rows[name]))[:_SHOWN])
        shown = [(shortened(name), group) for name, group in self.groups.items() if name in largest]
        if not shown:
            return Section(title, ["No item counts, so there are no groups."])
        if len(self.groups) > _SHOWN:
            words.append(
                f"These are the {_SHOWN} largest of {len(self.groups):,} groups. --json has more."
            )
        words += self.remarks()
        kind = shortened(self.field)
        plot = replace(group_plot(kind, dict(shown)), main=True)
        return Section(title, words, [group_table(kind, shown)], [plot])


def shortened(text: str, most: int = 60) -> str:
    """On one line, with both its ends."""
    line, half = single_line(text), most // 2
    return line if len(line) <= most else f"{line[:half]}…{line[1 - half :]}"


def data_columns(stored: StoredRun) -> dict[str, Column]:
    """Those that rmtui does not read itself."""
    records = stored.other_fields()
    for _, record in records:
        record.pop(ROWS, None)
        record.pop(PER_RESPONSE, None)
    return columns_of(records)


def _names(stored: StoredRun, columns: Collection[str]) -> list[str]:
    return list(dict.fromkeys(["subset", *sorted(columns), *stored.filled_fields()]))


def fields_of(store: Store, run: Run) -> list[str]:
    """What the run can be grouped by."""
    with store.read() as connection:
        stored = StoredRun(connection, run)
        return _names(stored, data_columns(stored))


def _meant(asked: str, names: Sequence[str], run: Run) -> str:
    """A name may differ in case and spacing, or be the end of a path."""
    key = field_key(asked)
    for found in (
        [name for name in names if name == asked],
        [name for name in names if field_key(name) == key],
        [name for name in names if field_key(name).endswith(f".{key}")],
        [name for name in names if name == "review.error_type" and key in ("tag", "tags")],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"--by {asked} could be {' or '.join(found)}. Give one in full.")
    near = get_close_matches(asked, names, cutoff=0.5)
    listed = ", ".join(map(shortened, list(dict.fromkeys([*near, *names]))[:_LISTED]))
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    raise InputError(f"{run.name} has no field {asked!r}. Give --by one of: {listed}{more}.")


def _unused(name: str, names: Collection[str]) -> str:
    return _unused(f"({name})", names) if name in names else name


def _completed(members: Members, size: int) -> Members:
    """With a group for the items without a value, and one for all the rarest values."""
    rare = sorted(members, key=lambda name: -len(members[name]))[_MOST_GROUPS:]
    lacking = np.setdiff1d(np.arange(size), np.concatenate([[], *members.values()]))
    if rare:
        pooled = np.unique(np.concatenate([members.pop(name) for name in rare]))
        members[_unused(f"({counted(len(rare), 'other value')})", members)] = pooled
    return members | ({_unused("(none)", members): lacking} if len(lacking) else {})


def group_by(stored: StoredRun, marks: Marks, asked: str) -> Grouping:
    if asked == "subset":  # the rules may weigh a subset's items
        field, members, weights = asked, marks.divisions.get("subsets", marks.members), marks.weight
    else:
        columns = data_columns(stored)
        field = _meant(asked, _names(stored, columns), stored.run)
        if field == "subset":
            return group_by(stored, marks, field)
        column = columns[field] if field in columns else stored.field(field)
        found = grouped(placed(column, marks.row), ranges=field not in FIELDS)
        members, weights = _completed(found, len(marks.row)), np.ones(len(marks.row))
    rows = {name: sorted(marks.row[places].tolist()) for name, places in members.items()}
    return Grouping(field, marks.divided(members, weights), rows)
