"""A report's items in files: a row for each, RewardBench's formats, and the worst in full."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rmtui.analysis.calibration import win_probability
from rmtui.analysis.rules.registry import RULES
from rmtui.analysis.rules.rewardbench2 import TIES
from rmtui.analysis.rules.terms import Mark
from rmtui.errors import InputError
from rmtui.items import Content, Item, Judgement, Result, Scored, messages_of, text_of
from rmtui.pages.model import Example, Passage, Section
from rmtui.pages.printable import without_home
from rmtui.pages.writing import json_text
from rmtui.reports.building import log_odds_scale
from rmtui.reports.marks import Marks, load_cases
from rmtui.reports.report import Report
from rmtui.reports.tabular import write_csv
from rmtui.steps import labels_of
from rmtui.store.database import Store
from rmtui.store.items import load_preview
from rmtui.store.loading import StoredRun, collector_paused
from rmtui.store.parquet import as_parquet
from rmtui.store.query import Answer

COLUMNS = {
    "run": "VARCHAR",
    "row": "INTEGER",
    **dict.fromkeys(("item", "id", "subset", "group", "cluster", "status"), "VARCHAR"),
    **dict.fromkeys(("credit", "weight", "margin", "probability"), "DOUBLE"),
    **dict.fromkeys(("prompt", "chosen", "rejected"), "VARCHAR"),
    "n_chosen": "INTEGER",
    "scores": "DOUBLE[]",
}
_MODEL_TYPES = {"implicit": "DPO", "judge": "Generative RM", "rating": "Generative RM"}
SHOWN = 50
_LONGEST_TEXT = 20_000
_STEP_LABELS = {True: "valid", False: "labelled wrong", None: "no label"}
Previews = Mapping[str, bytes | None]


def _best(row: Scored, texts: list[str], positions: range) -> str | None:
    scores = row.scores or [0.0] * len(texts)
    return texts[max(positions, key=scores.__getitem__)] if positions else None


@collector_paused()
def item_rows(store: Store, report: Report) -> Answer:
    """One per item, under the report's rules. The headline is the sum of credit times weight,
    except under the rules for steps."""
    run, rules = report.run, RULES[report.rules]
    with store.read() as connection:
        stored = StoredRun(connection, run)
        cases, texts = load_cases(stored, rules), stored.texts()
        scale = log_odds_scale(run, stored.rows, stored.judgements)
    marks = Marks.of(rules, cases)
    groups = {place: name for name, places in marks.members.items() for place in places.tolist()}
    weights = (marks.headline_weights / (math.fsum(marks.headline_weights) or 1)).tolist()
    marked = {
        case.row.row: (groups[place], credit, weights[place])
        for place, (case, credit) in enumerate(zip(cases, marks.credits_of(cases), strict=True))
    }
    found, by = [], report.by.names_by_row() if report.by else {}
    for row in stored.rows:
        (prompt, responses), gap = texts[row.row], row.margin
        group, credit, weight = marked.get(row.row, (None, None, 0.0))
        group = by.get(row.row, group)
        chance = win_probability(scale * gap) if scale and gap is not None else None
        chosen = _best(row, responses, range(row.n_chosen))
        rejected = _best(row, responses, range(row.n_chosen, len(responses)))
        names = run.name, row.row, row.item, row.id, row.subset, group, row.cluster, row.status
        figures, shown = (credit, weight, gap, chance), (prompt, chosen, rejected)
        found.append((*names, *figures, *shown, row.n_chosen, row.scores))
    return Answer(list(COLUMNS), list(COLUMNS.values()), found)


def render_data(store: Store, report: Report, format: str) -> bytes | None:
    """None for a format that is a page."""
    match format:
        case "json":
            text = json_text(report.as_json())
        case "rewardbench":
            text = json_text(_rewardbench_summary(report))
        case "rewardbench-scores":
            text = json_text(_rewardbench_scores(store, report))
        case "parquet":
            return as_parquet(item_rows(store, report))
        case "csv":
            write_csv(item_rows(store, report), stream := io.StringIO())
            # Without a byte-order mark, Excel reads the file in a local code page.
            return stream.getvalue().encode("utf-8-sig")
        case _:
            return None
    return text.encode()


def _about(report: Report) -> dict[str, Any]:
    run = report.run
    return {
        "model": run.model,
        "model_type": _MODEL_TYPES.get(run.kind, "Seq. Classifier"),
        "chat_template": "tokenizer" if "facts" in run.settings else None,
    }


def _rewardbench_summary(report: Report) -> dict[str, Any]:
    """One accuracy per subset, as RewardBench's scripts write in `eval-set/`."""
    about, subsets = _about(report), report.breakdowns.get("subsets", report.groups)
    subsets = report.by.groups if report.by else subsets
    for name in about.keys() & subsets.keys():
        raise InputError(f"This format cannot hold a subset named {name!r}. Use --format json.")
    return about | {name: group.accuracy.value for name, group in subsets.items()}


def _conversation(item: Item, response: Content) -> list[dict[str, Any]]:
    messages = (*item.prompt, *messages_of(response))
    return [{"role": m.role, "content": text_of(m.content), **m.fields()} for m in messages]


def _rewardbench_scores(store: Store, report: Report) -> dict[str, Any]:
    """One entry per item in each list, as in `eval-set-scores/`: version 1 if all are pairs."""
    rules = RULES[report.rules]
    with store.read() as connection:
        stored = StoredRun(connection, report.run)
        marks = rules.mark(load_cases(stored, rules))
        items = stored.items([mark.row.row for mark in marks])
    texts = [[_conversation(item, response) for response in item.responses] for item in items]
    numbers: list[Sequence[float | None]] = [
        mark.row.scores or [None] * len(mark.row.lengths) for mark in marks
    ]
    by_formula = TIES if rules.name == "rewardbench2" else None
    columns: dict[str, Any] = {
        "id": [item.row if item.id is None else item.id for item in items],
        "subset": [item.subset for item in items],
        "results": [None if mark.group == by_formula else mark.credit for mark in marks],
    }
    if report.by:
        columns["group"] = list(map(report.by.names_by_row().get, (item.row for item in items)))
    if all((item.n_chosen, len(item.responses)) == (1, 2) for item in items):
        for position, side in enumerate(("chosen", "rejected")):
            columns[f"text_{side}"] = [pair[position] for pair in texts]
            columns[f"scores_{side}"] = [pair[position] for pair in numbers]
    else:
        columns |= {"text": texts, "scores": numbers, "num_correct": [i.n_chosen for i in items]}
    return _about(report) | columns


def _severity(mark: Mark) -> tuple[float, float]:
    return mark.credit or 0.0, mark.row.margin or 0.0


def _shortened(text: str) -> str:
    rest = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]}… and {rest:,} more characters" if rest > 0 else text


def _parts(content: Content, previews: Previews) -> list[str | bytes | None]:
    return [_shortened(part) if isinstance(part, str) else previews[part.key] for part in content]


def _written_answer(answer: Judgement) -> Passage:
    shown = ", ".join(str(position + 1) for position in answer.shown)
    found = answer.status if answer.verdict is None else f"picks {answer.verdict + 1}"
    return Passage(f"Shown {shown}: {found.replace('_', ' ')}", [_shortened(answer.text or "")])


def _steps(item: Item, result: Result) -> Iterator[Passage]:
    """Of a solution whose steps have labels."""
    for reading in result.readings:
        steps = zip(
            reading.steps or (), reading.step_scores or (), labels_of(item) or (), strict=False
        )
        for number, (text, score, valid) in enumerate(steps, 1):
            title = f"Step {number}, {_STEP_LABELS[valid]}, score {score:.4g}"
            yield Passage(title, [_shortened(text)], "bad" if valid is False else "good")


def _example(item: Item, result: Result, credit: float, previews: Previews) -> Example:
    facts = [f"Row {item.row}", item.id, item.subset, f"credit {credit:.2f}"]
    if result.status != "ok":
        facts += [result.status.replace("_", " "), without_home(result.detail or "")]
    responses = list(_steps(item, result))
    for position, response in enumerate(() if responses else item.responses):
        chosen = position < item.n_chosen
        score = f", score {result.scores[position]:.4g}" if result.scores else ""
        label = f"{position + 1}. {'chosen' if chosen else 'rejected'}{score}"
        responses.append(Passage(label, _parts(response, previews), "good" if chosen else "bad"))
    return Example(
        " · ".join(filter(None, facts)),
        [Passage(m.speaker, _parts(m.written, previews)) for m in item.prompt],
        responses,
        [_written_answer(answer) for answer in result.judgements if answer.text],
        "What the model wrote",
    )


@collector_paused()
def failing_section(store: Store, report: Report) -> Section:
    run, rules = report.run, RULES[report.rules]
    with store.read() as connection:
        stored = StoredRun(connection, run)
        marks = rules.mark(load_cases(stored, rules))
        wrong = [mark for mark in marks if mark.credit is not None and mark.credit < 1]
        credits = {m.row.row: m.credit or 0.0 for m in sorted(wrong, key=_severity)[:SHOWN]}
        items = {item.row: item for item in stored.items(credits)}
        results = {r.row: r for r in stored.results(list(credits))}
        keys = {image.key for item in items.values() for image in item.images}
        previews = {key: load_preview(connection, key) for key in keys}
    worst = [
        _example(items[row], results[row], credit, previews) for row, credit in credits.items()
    ]
    words = f"Items with less than full credit: {len(wrong):,}."
    if len(wrong) > len(worst):
        words += f" These are the {len(worst)} worst."
    return Section("Failing items", [words], examples=worst)
