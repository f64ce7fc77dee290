"""The sections that any run's report can have. Each is None where it has nothing to say."""

from collections.abc import Iterator, Sequence

from rmtui.analysis.criteria import LEAST_GAP, CriterionFigures
from rmtui.analysis.harnesses import STATES
from rmtui.analysis.labels import Annotators, Separation
from rmtui.analysis.rules.registry import RULES
from rmtui.pages.model import Plot, Point, Section, Series, Table
from rmtui.pages.wording import counted, share
from rmtui.reports.marks import group_plot, group_table, interval
from rmtui.reports.report import Report
from rmtui.reports.steps import score_section
from rmtui.runs.kinds import kind_of

_CRITERIA_ROWS, _CRITERIA_NAMED = 20, 5
_CRITERIA_COLUMNS = {
    "items": "items",
    "tells apart": "separates",
    "for chosen": "for_chosen",
    "against": "against_chosen",
    "errors decided": "decides",
    "fixed without it": "fixed_without",
    "broken without it": "broken_without",
}


def _accuracy(report: Report) -> Section | None:
    if not (report.total and (overall := report.overall)):
        return None
    rules = RULES[report.rules]
    partial = f" Partial: {report.partial}." if report.partial else ""
    words = [f"Headline: {share(report.headline)} ({interval(overall.accuracy)}).{partial}"]
    words.append(rules.summary)
    if rules.figure:
        return score_section(words, report.groups, overall)
    if (ties := report.counts["labelled_ties"]) and not rules.marks_ties:
        words.append(f"It leaves out {counted(ties, 'labelled tie')}, with no better response.")
    if (plain := share(report.plain_accuracy)) != share(report.accuracy):
        words.append(f"Under the plain rules, the pooled accuracy is {plain}.")
    kind = "group" if "subsets" in report.breakdowns else "subset"
    groups, several = list(report.groups.items()), len(report.groups) > 1
    if several:
        groups += [("macro", overall)] if rules.headline == "macro" else []
        groups.append(("pooled", report.total))
    table = group_table(kind, groups)
    if several and rules.headline == "pooled":
        macro = [share(report.macro) if title == "accuracy" else "" for title in table.header[1:]]
        table = Table(table.header, [*table.rows[:-1], ["macro", *macro], table.rows[-1]])
    breakdowns = [
        group_table(name.replace("_", " ").removesuffix("s"), list(found.items()))
        for name, found in report.breakdowns.items()
        if found
    ]
    return Section("Accuracy", words, [table, *breakdowns], [group_plot(kind, report.groups)])


def _lost_answers(report: Report) -> Section | None:
    if not (report.treated or any(report.counts.values())):
        return None
    listed = ", ".join(
        counted(count, name[:-1].replace("_", " "))
        if name.endswith("ties")
        else f"{count:,} {name.replace('_', ' ')}"
        for name, count in report.counts.items()
        if count or name in ("ties", "unparsed", "too_long", "failed")
    )
    rows = [
        [STATES[state], f"{found.items:,}", f"{found.dropped:,}", share(found.credit)]
        for state, found in report.treated.items()
    ]
    table = Table(["items with", "n", "dropped", "credit for the rest"], rows)
    return Section("Ties and lost answers", [f"Items: {listed}."], [table] if rows else [])


def _harnesses(report: Report) -> Section | None:
    title, treatments = "Under other harnesses", report.harnesses
    if not (treatments and report.total):
        return None
    if len({(each.n, share(each.accuracy)) for each in treatments}) == 1:
        agreed = share(treatments[0].accuracy)
        return Section(title, [f"All {len(treatments)} give a pooled accuracy of {agreed}."])
    header = ["harness", "equal scores", "unreadable verdict", "order", "n", "accuracy"]
    rows = [
        [t.harness, t.equal_scores, t.unreadable, t.order, f"{t.n:,}", share(t.accuracy)]
        for t in treatments
    ]
    words = "The same answers, pooled as each harness would credit them. A coin flip is one half."
    return Section(title, [words], [Table(header, rows, left=4)])


def _published(report: Report) -> Section | None:
    published, groups = report.published, report.groups
    if not published or report.headline is None:
        return None
    names = list(published[0].groups)
    sources = list(dict.fromkeys(entry.source for entry in published))
    ours = [100 * groups[n].accuracy.value if n in groups else None for n in names]
    entries = [(100 * report.headline, f"{report.run.name} (this run)", ours)]
    entries += [
        (e.headline, f"{e.model} [{sources.index(e.source) + 1}]", [e.groups.get(n) for n in names])
        for e in published
    ]
    rows = [
        [name, *("-" if value is None else f"{value:.1f}%" for value in (total, *parts))]
        for total, name, parts in sorted(entries, key=lambda entry: -entry[0])
    ]
    words = ["These were measured elsewhere, with other prompts and precision."]
    words += [f"[{number}] {source}" for number, source in enumerate(sources, 1)]
    return Section("Beside published figures", words, [Table(["model", "headline", *names], rows)])


def _calibration(report: Report) -> Section | None:
    if not (found := report.calibration):
        return None
    words = (
        f"By Bradley-Terry, the chosen response wins with probability {share(found.probability)} "
        f"on average. Log loss {found.log_loss:.3f} (a coin: 0.693), Brier score "
        f"{found.brier:.3f}, calibration error {found.error:.3f}."
    )
    if report.run.kind == "implicit":
        words += (
            f" The scores are multiplied by a beta of {found.scale:.3g}, fitted to these items."
        )
    rows = [
        [f"{b.low:.0%} to {b.high:.0%}", f"{b.pairs:,}", share(b.confidence), share(b.accuracy)]
        for b in found.bins
    ]
    series = [
        Series(
            "this run", [Point(100 * b.confidence, b.accuracy, *b.interval) for b in found.bins]
        ),
        Series("calibrated", [Point(50, 0.5), Point(100, 1.0)], guide=True),
    ]
    axis = "probability of the favourite"
    plot = Plot("Calibration", f"{axis} (%)", "accuracy", series, percent=True, repeats_table=True)
    return Section("Calibration", [words], [Table([axis, "pairs", "mean", "right"], rows)], [plot])


def _answers(report: Report) -> Iterator[str]:
    if position := report.position:
        yield (
            f"Position: the same winner in every order in {share(position.consistency)}; "
            f"{share(position.first_rate)} of verdicts go to the first response; right in "
            f"{share(position.chosen_first)} with the chosen one first, and "
            f"{share(position.chosen_later)} otherwise."
        )
    if report.valid_mass:
        yield f"Probability on valid verdicts: {share(report.valid_mass.mean)} on average."
    if report.answers:
        answers = (f"{count:,} {name.replace('_', ' ')}" for name, count in report.answers.items())
        yield f"Written answers: {', '.join(answers)}."
    if report.by_votes:
        votes = (f"{k}: {share(value)}" for k, value in report.by_votes.items())
        each = " per order" if kind_of(report.run).has_model else ""
        yield f"Accuracy by votes{each}: {', '.join(votes)}."
    if report.mean_scores:
        means = (f"{side} {value:.3f}" for side, value in report.mean_scores.items())
        yield f"Mean score: {', '.join(means)}."


def _work(report: Report) -> Iterator[str]:
    work = report.work
    if report.run.device == "server" and work.tokens_evaluated == work.tokens_requested > 0:
        # Not every server tells what its cache saved.
        yield f"Work: {work.tokens_requested:,} tokens sent, in {work.seconds:,.1f} s."
    elif work.tokens_requested:
        saved = 1 - work.tokens_evaluated / work.tokens_requested
        tiles = f"{work.images_encoded:,} of {work.images_requested:,} image tiles encoded, "
        if work.images_cached:
            tiles += f"{work.images_cached:,} read from the cache, "
        yield (
            f"Work: {tiles if work.images_requested else ''}{work.tokens_evaluated:,} of "
            f"{work.tokens_requested:,} tokens evaluated (reuse saved {saved:.0%}), "
            f"in {work.seconds:,.1f} s."
        )
    if work.items_reused:
        yield f"{work.items_reused:,} items have the results of an earlier run of the same scorer."
    if "facts" in report.run.settings:
        if (verified := report.verification) is None:
            yield "The model was not verified against its source: see `rmtui verify`."
        else:
            outcome = "passed" if verified["passed"] else "FAILED"
            yield f"Verification {outcome}: {verified['summary']}"


def _separation(found: Separation) -> Section:
    low, high = found.interval
    words = [
        f"AUC: {found.auc:.3f} ({low:.3f} to {high:.3f}), over {found.good:,} good and "
        f"{found.bad:,} bad responses. Chance gets 0.5.",
        f"The best threshold calls a response good from a score of {found.threshold:.6g}, and is "
        f"right on {share(found.accuracy)}. It was chosen on these responses, so expect less on "
        f"others. The commoner label alone is right on {share(found.majority)}.",
    ]
    if found.unscored:
        words.append(f"Both leave out {counted(found.unscored, 'response')} with no score.")
    return Section("Good and bad responses", words)


def _annotators(found: Annotators) -> Section:
    kappa = "" if found.kappa is None else f" (kappa {found.kappa:.2f})"
    words = [
        f"Two annotators agree {share(found.agreement)} of the time{kappa}, on the "
        f"{counted(found.items, 'item')} with several votes."
    ]
    if found.ceiling is not None:
        words.append(
            f"Ceiling: {share(found.ceiling)}. That is an annotator's own accuracy against the "
            "majority, so do not expect more of a model."
        )
    return Section("Annotators", words)


def _short(figures: CriterionFigures) -> str:
    text = " ".join(figures.criterion.split())
    return text if len(text) <= 60 else f"{text[:59]}…"


def criteria_section(found: Sequence[CriterionFigures]) -> Section:
    words = []
    if (worst := found[0]).decides:
        words.append(
            f'"{_short(worst)}" decides the most errors: in {worst.decides:,}, no criterion pulls '
            "harder towards the rejected response."
        )
    if idle := [f'"{_short(figures)}"' for figures in found if not figures.separates]:
        more = f" and {len(idle) - _CRITERIA_NAMED:,} more" if len(idle) > _CRITERIA_NAMED else ""
        words.append(
            f"These never tell responses apart, by as much as {LEAST_GAP:.0%} of the scale: "
            f"{', '.join(idle[:_CRITERIA_NAMED])}{more}."
        )
    else:
        words.append("Every criterion tells responses apart somewhere.")
    if len(found) > _CRITERIA_ROWS:
        words.append(
            f"The table has {_CRITERIA_ROWS} of {len(found):,} criteria. --json has them all."
        )
    rows = [
        [_short(figures), *(f"{getattr(figures, name):,}" for name in _CRITERIA_COLUMNS.values())]
        for figures in found[:_CRITERIA_ROWS]
    ]
    return Section("Criteria", words, [Table(["criterion", *_CRITERIA_COLUMNS], rows)])


def sections_of(report: Report) -> list[Section]:
    of_model = [*_answers(report), *_work(report)]
    sections = (
        _accuracy(report),
        report.by and report.by.section(),
        report.separation and _separation(report.separation),
        report.annotators and _annotators(report.annotators),
        _lost_answers(report),
        criteria_section(report.criteria) if report.criteria else None,
        report.quantisation and report.quantisation.section(report.headline, report.run.done),
        _harnesses(report),
        _published(report),
        _calibration(report),
        Section("The model", of_model) if of_model else None,
    )
    return [section for section in sections if section]
