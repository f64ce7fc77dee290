"""Which of a run's items to list, and that choice as SQL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rmtui.errors import InputError
from rmtui.store.database import Connection
from rmtui.store.joining import graded
from rmtui.store.runs import Correction, Run

ALL_WRONG = "every run wrong"
OUTCOMES = {
    "failures": "credit < 1",
    "wrong": "credit = 0 AND status = 'ok'",
    "tied": "credit > 0 AND credit < 1",
    "unscored": "status <> 'ok'",
    "right": "credit = 1",
    ALL_WRONG: "true",
    "all": "true",
}
CHANGES = {
    "broken": "credit < other_credit",
    "fixed": "credit > other_credit",
    "both wrong": "credit < 1 AND other_credit < 1",
    ALL_WRONG: "true",
    "all": "true",
}
"""The outcomes of a list that is set against another run."""

ORDERS = ("margin", "row", "subset", "credit")

# The same content may have been reviewed in a data set that labels it otherwise. Responses that
# hold images cannot be told apart by their texts, so for them the verdict of the time stands.
VERDICT = """(
    SELECT CASE
        WHEN v.verdict = 'ambiguous' OR response_parts IS NOT NULL THEN v.verdict
        WHEN n_chosen = 0 THEN 'labelled'
        WHEN list_has_all(responses[1:n_chosen], v.preferred_responses) THEN 'right'
        ELSE 'wrong' END
    FROM main.reviews v WHERE v.reviewer = $reviewer AND v.item = listed.item)"""
_MINE = "SELECT item FROM main.reviews WHERE reviewer = $reviewer"
REVIEW_STATES = {
    "not yet": f"item NOT IN ({_MINE})",
    "reviewed": f"item IN ({_MINE})",
    **{v: f"item IN ({_MINE}) AND {VERDICT} = '{v}'" for v in ("right", "wrong", "ambiguous")},
}
TAGS = {
    "error_type": """
        SELECT "row", unnest(coalesce(
            try_cast(extra -> 'error_types' AS VARCHAR[]), [extra ->> 'error_types'])) AS tag
        FROM stored.items WHERE dataset = $dataset AND contains(extra, 'error_types')
        UNION SELECT "row", error_type FROM stored.items JOIN main.tags USING (item)
        WHERE dataset = $dataset""",
    "bias_tag": 'SELECT "row", tag FROM main.error_tags WHERE run = $name',
}
"""For each filter by tag, the rows with their tags."""

_ALL_WRONG = """item IN (
    SELECT item FROM stored.graded WHERE status = 'ok' AND credit IS NOT NULL
        AND run_id IN (SELECT run_id FROM stored.runs WHERE kind <> 'baseline')
    GROUP BY item HAVING max(credit) = 0 AND count(DISTINCT run_id) > 1)"""
_SURVIVORS = 'SELECT "row" FROM stored.curated WHERE name = $curation AND dropped IS NULL'
# A literal pattern that ignores case is faster than lower().
_TEXT = """
    SELECT "row" FROM stored.items
    WHERE dataset = $dataset AND (regexp_matches(prompt, $text, 'il') OR id = $text)
    UNION ALL
    SELECT "row" FROM (
        SELECT "row", unnest(responses) AS response FROM stored.items WHERE dataset = $dataset
    ) WHERE regexp_matches(response, $text, 'il')"""
# The lazy ending keeps DuckDB from turning the pattern into contains(), which is half as fast.
_LOWERED_TEXT = "regexp_matches(text, regexp_escape(lower($text)) || '.*?') OR id = $text"
_ODDLY_CASED = re.compile("[\u00b5\u0130\u017f\u0370-\u03ff\u1f00-\u1fff]")
"""Letters, most of them Greek, for which lower() differs from ignoring case."""


@dataclass(frozen=True)
class Listing:
    """An empty field does not filter. `where` is the user's own SQL condition."""

    run: Run
    reviewer: str = ""
    against: Run | None = None
    outcome: str = "failures"
    subset: str = ""
    error_type: str = ""
    bias_tag: str = ""
    review: str = ""
    text: str = ""
    where: str = ""
    curation: str = ""
    """Only the survivors of this curated set."""
    among: tuple[int, ...] | None = None
    """Only these rows."""
    order: str = "margin"
    descending: bool = False

    @property
    def run_ids(self) -> tuple[str, str | None]:
        return self.run.run_id, self.against.run_id if self.against else None

    @property
    def corrections(self) -> list[Mapping[int, Correction]]:
        return [run.corrections for run in (self.run, self.against) if run]

    @property
    def outcomes(self) -> dict[str, str]:
        return CHANGES if self.against else OUTCOMES

    def source(self, *, mirrored: bool) -> str:
        """The run's results beside their items: the columns that `where` can use."""
        return "stored.items" if mirrored else graded(self.run, self.against)

    def _search(self, mirrored: bool) -> str:
        if not mirrored or _ODDLY_CASED.search(self.text):
            return _TEXT
        outcome = "true" if self.against else OUTCOMES[self.outcome]
        return f'SELECT "row" FROM stored.lowered WHERE ({outcome}) AND ({_LOWERED_TEXT})'

    def narrowing(self, *, mirrored: bool) -> list[str]:
        """Queries for the rows that pass the filters other than outcome and subset."""
        conditions = [
            f'"row" IN (SELECT "row" FROM ({tags}) WHERE tag = ${name})'
            for name, tags in TAGS.items()
            if getattr(self, name)
        ]
        conditions += [_ALL_WRONG] if self.outcome == ALL_WRONG else []
        conditions += [REVIEW_STATES[self.review]] if self.review else []
        queries = [self._search(mirrored)] if self.text else []
        queries += [_SURVIVORS] if self.curation else []
        if conditions:
            together = " AND ".join(f"({each})" for each in ("dataset = $dataset", *conditions))
            queries.append(f'SELECT "row" FROM stored.items listed WHERE {together}')
        if self.where:
            source = self.source(mirrored=mirrored)
            queries.append(f'SELECT "row" FROM {source} WHERE (\n{self.where}\n)')
        return queries

    def execute(self, connection: Connection, query: str) -> Connection:
        """Run a query, whose parameters are named after this listing's fields."""
        known = {
            "name": self.run.name,
            "dataset": self.run.dataset,
            **{name: getattr(self, name) for name in ("reviewer", "text", "curation", *TAGS)},
        }
        statement, *others = connection.extract_statements(query)
        if others or not statement.named_parameters <= known.keys():
            raise InputError("Write one condition, such as: margin < -1 AND len(responses) > 2")
        return connection.execute(query, {name: known[name] for name in statement.named_parameters})
