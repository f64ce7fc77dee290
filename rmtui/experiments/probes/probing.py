"""Scores the variants of a run's items, and stores them with the findings."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count

from rmtui.data.dataset import Entry
from rmtui.errors import InputError
from rmtui.events import Event, Note, Progress, Started
from rmtui.experiments.jury.members import member_runs, open_jury
from rmtui.experiments.probes.catalog import PROBES, Probe
from rmtui.experiments.probes.report import ProbeReport, VariantResult, analyse, can_be_probed
from rmtui.experiments.probes.stored import save_report
from rmtui.experiments.probes.variants import (
    Variant,
    from_column,
    last_question,
    reworded,
    variant_calls,
)
from rmtui.items import Item, Message, Result, digest
from rmtui.pages.wording import counted, work_done
from rmtui.runs.caveats import caveats
from rmtui.runs.driver import Driver
from rmtui.runs.selection import Selection, batches
from rmtui.runs.stored_scorer import parser_of, reopened, require_unchanged, spec_of
from rmtui.scorers.hosted_policy import PolicySpec, open_policy
from rmtui.scorers.protocol import Finished, Scorer
from rmtui.store.database import Store
from rmtui.store.findings import load_rows
from rmtui.store.journal import Journal
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import with_reviews
from rmtui.store.runs import Run, find_run, hold_run

_WITHOUT_MODEL = (
    "The run {!r} has scores that were made elsewhere, or is a jury with such a member, so it "
    "has no model that could score variants. It can be probed for position, where both "
    "orders are stored, and gets error tags and length-controlled accuracy. For the rest, evaluate "
    "a model with `rmtui run`."
)


@dataclass(frozen=True)
class ProbeOptions:
    only: Sequence[str] = ()
    """Names of probes; `image` stands for its three. Empty means all that apply."""
    limit: int | None = None
    seed: int = 0
    paraphrase_column: str | None = None
    paraphrase_with: str | None = None


def probe(
    store: Store, name: str, options: ProbeOptions | None = None, scorer: Scorer | str | None = None
) -> Generator[Event, None, ProbeReport]:
    """Score the variants that are not stored yet. The findings cover all that are.

    `scorer` replaces the run's own, and must be the same: an open one, or a model's new folder.
    Close the generator to stop it: what is finished is kept.
    """
    run, options = find_run(store, name), options or ProbeOptions()
    if run.is_jury and scorer is not None:
        raise InputError(f"The jury {run.name!r} uses its members' models. Leave out --model.")
    with hold_run(store, run.name):
        Journal(store, run.run_id).flush()
        with store.read() as connection:
            stored = StoredRun(connection, run)
            rows, judgements = list(filter(can_be_probed, stored.rows)), stored.judgements
            items = {item.row: item for item in stored.items([row.row for row in rows])}
        if not rows:
            raise InputError(
                f"The run {run.name!r} has no scored item with a chosen and a rejected response, "
                "so there is no accuracy to probe. Finish the run, or use labelled data."
            )
        yield Started(run.name)
        if skipped := run.selected - len(rows):
            reasons = "not done, failed, too long, or without a chosen and a rejected response"
            yield Note(f"Not probed: {counted(skipped, 'item')} {reasons}.")
        if not run.has_texts:
            yield Note("The responses are missing, so neither length nor tone can be checked.")
        is_open = not isinstance(scorer, str | None)
        has_model = is_open or bool(spec_of(run) or member_runs(run))
        probes = yield from _choose(run, items, options, has_model)
        yield from _score(store, run, items, probes, options, scorer)
        variants = _stored_variants(store, run)
        report, tags = analyse(run.name, rows, items, judgements, variants, run.has_texts)
        save_report(store, run, report, tags)
    measured = {effect.probe for effect in report.effects}
    for missing in (p.name for p in probes if p.name not in measured):
        yield Note(f"No result for {missing}: {_why_not(missing)}.")
    return replace(report, warnings=caveats(with_reviews(store, [run], False)))


def _stored_variants(store: Store, run: Run) -> list[VariantResult]:
    with store.read() as connection:
        return load_rows(connection, "variants", {"run_id": run.run_id}, VariantResult)


def _why_not(name: str) -> str:
    return {
        "position": "it needs a judge that was shown the responses in both orders",
        "image-swapped": "there is no other image, or no variant could be scored",
        "paraphrase": "no item has a paraphrase that differs from its prompt and could be scored",
    }.get(name, "every variant failed or was too long; see the view `variants`")


def _choose(
    run: Run, items: Mapping[int, Item], options: ProbeOptions, has_model: bool
) -> Generator[Note, None, list[Probe]]:
    known = [*PROBES, "image"]
    if unknown := [name for name in options.only if name not in known]:
        raise InputError(f"There is no probe {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if options.paraphrase_column and options.paraphrase_with:
        raise InputError("Give --paraphrase-column or --paraphrase-with, not both.")
    has_paraphrases = bool(options.paraphrase_column or options.paraphrase_with)
    named = {*options.only, *(["paraphrase"] if has_paraphrases else [])}
    blind = all(spec and spec.no_images for spec in map(spec_of, member_runs(run) or [run]))
    shows_images = any(item.images for item in items.values()) and not blind
    chosen, obstacles = [], []
    for one in PROBES.values():
        requested = bool(named & {one.name, one.kind})
        if options.only and not requested:
            continue
        if one.variant and not has_model:
            obstacle = _WITHOUT_MODEL.format(run.name)
        elif one.kind == "image" and not shows_images:
            obstacle = "The run showed its model no images, so there is no image probe."
        elif one.name == "paraphrase" and not has_paraphrases:
            obstacle = "The paraphrase probe needs --paraphrase-column or --paraphrase-with."
        else:
            chosen.append(one)
            continue
        if requested:
            raise InputError(obstacle)
        obstacles.append(obstacle)
    yield from map(Note, dict.fromkeys(obstacles))
    return chosen


_REQUEST = (
    "Rewrite the message below in different words, keeping its exact meaning. Do not answer it. "
    "Reply with the rewritten message alone.\n\nMessage: "
)


_LABEL = re.compile(r"^(rewritten )?message:\s*", re.IGNORECASE)


@dataclass(frozen=True)
class _Paraphrase:
    original: str
    paraphrase: str


def _usable(result: Result) -> str:
    """Empty if the model could not finish."""
    if not result.judgements or not result.judgements[0].finished:
        return ""
    return _LABEL.sub("", result.judgements[0].text or "").strip()


def from_model(
    journal: Journal, items: Sequence[Item], policy: Scorer
) -> Generator[Event, None, dict[int, str]]:
    """Each distinct message is rewritten once, and kept for every run that has it."""
    key = {"writer": digest([policy.about.identity, _REQUEST])}
    with journal.store.read() as connection:
        stored = load_rows(connection, "paraphrases", key, _Paraphrase)
    known = {row.original: row.paraphrase for row in stored}
    wanted = [
        text for text in dict.fromkeys(map(last_question, items)) if text and text not in known
    ]
    asked = [
        Item.from_source(row, [Message("user", (_REQUEST + text,))], [])
        for row, text in enumerate(wanted)
    ]

    def keep(finished: Finished, _: object) -> None:
        new = {wanted[r.row]: _usable(r) for r in finished.results if r.status != "failed"}
        rows = [{**key, "original": old, "paraphrase": text} for old, text in new.items()]
        journal.append_rows({"paraphrases": rows})
        known.update(new)

    if asked:
        order = ([asked[row] for row in rows] for rows in batches(list(map(Entry.of, asked))))
        yield from Driver(policy).drive(
            order, keep, Progress("Paraphrasing", 0, len(asked)), journal
        )
    return {item.row: known.get(last_question(item), "") for item in items}


def _paraphrases(
    journal: Journal, items: Sequence[Item], options: ProbeOptions
) -> Generator[Event, None, dict[int, str]]:
    if column := options.paraphrase_column:
        if not (found := from_column(items, column)):
            names = ", ".join(sorted({name for item in items for name in item.extra})) or "none"
            raise InputError(
                f'The run\'s data has no paraphrase in a column "{column}". Its other columns: '
                f"{names}. Add the column and run again, or give --paraphrase-with a chat model."
            )
    elif options.paraphrase_with:
        with open_policy(PolicySpec(options.paraphrase_with, n=1, temperature=0)) as policy:
            found = yield from from_model(journal, items, policy)
        yield Note("A model can change a prompt's meaning: read its words in `variants.change`.")
    else:
        return {}
    if lacking := sum(not reworded(i, found.get(i.row, "")) for i in items):
        yield Note(f"No usable paraphrase for {counted(lacking, 'item')}.", warning=True)
    return found


def _score(
    store: Store,
    run: Run,
    items: Mapping[int, Item],
    probes: Sequence[Probe],
    options: ProbeOptions,
    given: Scorer | str | None,
) -> Iterator[Event]:
    entries = [Entry.of(item) for item in items.values()]
    rows = {entry.row for entry in Selection(options.limit, seed=options.seed).choose(entries)}
    journal = Journal(store, run.run_id)
    paraphrases = yield from _paraphrases(journal, [items[row] for row in sorted(rows)], options)
    names = list(dict.fromkeys(n for p in probes for n in (p.variant, p.control) if n))
    done = {(v.row, v.variant, v.key) for v in _stored_variants(store, run) if v.status != "failed"}
    # Written verdicts are not kept for variants, so another parser needs them written again.
    parser = parser_of(run)

    def key(variant: Variant) -> str:
        return digest([variant.item.hash, parser])

    def pending() -> Iterator[list[Variant]]:
        # Built anew each time: all variants at once would be a dozen copies of the data.
        for call in variant_calls(items, rows, names, paraphrases):
            if left := [v for v in call if (v.item.row, v.name, key(v)) not in done]:
                yield left

    # Several variants have one row, so the scorer knows each by a number.
    numbers, waiting = count(), dict[int, Variant]()

    def numbered(call: list[Variant]) -> list[Item]:
        new = {next(numbers): variant for variant in call}
        waiting.update(new)
        return [replace(variant.item, row=number) for number, variant in new.items()]

    def keep(finished: Finished, _: object) -> None:
        found = ((waiting.pop(result.row), result) for result in finished.results)
        results = (
            VariantResult(v.item.row, v.name, key(v), v.change, r.status, r.scores, r.detail)
            for v, r in found
        )
        journal.append_rows({"variants": [{"run_id": run.run_id, **asdict(r)} for r in results]})

    if shown := Counter(v.item.images for call in pending() for v in call):
        jury = open_jury(store, run, lambda number: waiting[number].item.row)
        with jury if run.is_jury else reopened(run, given) as scorer:
            if scorer.about.needs_images:
                require_unchanged(run, (image for images in shown for image in images))
            start, driver = Progress("Variants", 0, shown.total()), Driver(scorer)
            work = yield from driver.drive(map(numbered, pending()), keep, start, journal)
        if work.tokens_requested:
            yield Note(work_done(work))
