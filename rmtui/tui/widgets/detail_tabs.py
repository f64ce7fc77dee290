"""The tabs of detail below an item's responses."""

import json
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from rmtui.analysis.criteria import grades_of
from rmtui.items import Item, Judgement, text_of
from rmtui.pages.printable import printable
from rmtui.pages.styled import FAINT, one_line, plain
from rmtui.scorers.verdicts import log_odds
from rmtui.store.details import ItemDetails, Opinion, ScoredVariant
from rmtui.store.reviews import verdict_on
from rmtui.tui.texts import REVIEW_STYLES, REVIEW_WORDS, number, outcome


def response_name(item: Item, position: int) -> Text:
    if not item.n_chosen:
        return plain(f"#{position + 1}")
    label, style = ("chosen", "green") if position < item.n_chosen else ("rejected", "red")
    return plain(label if len(item.responses) == 2 else f"#{position + 1} {label}", style)


def _order(details: ItemDetails, shown: tuple[int, ...]) -> Text:
    return Text(", ").join(response_name(details.item, position) for position in shown)


def _judgement(details: ItemDetails, judgement: Judgement, voting: bool) -> Iterator[Text]:
    line = Text.assemble(("Shown ", FAINT), _order(details, judgement.shown))
    line.append(f" (vote {judgement.vote + 1})" if voting else "", FAINT)
    line.append_text(one_line(f" {judgement.criterion}" if judgement.criterion else "", FAINT))
    line.append(" → ")
    if judgement.grade is not None:
        line.append(number(judgement.grade), "bold")
    elif judgement.verdict is not None:
        line.append("picks ").append_text(response_name(details.item, judgement.verdict))
        if judgement.logprobs:
            odds = log_odds(judgement.logprobs, judgement.shown.index(judgement.verdict))
            line.append(f"  log-odds {odds:.2f}", FAINT)
    else:
        line.append(judgement.status.replace("_", " "), "yellow")
    if judgement.valid_mass is not None:
        line.append(f"  {judgement.valid_mass:.0%} valid", FAINT)
    yield line
    if judgement.text is not None:
        yield plain(judgement.text.strip() + "\n")


def _criteria(details: ItemDetails, judgements: Sequence[Judgement]) -> Iterator[Text]:
    """A line for each criterion, with a column for each response."""
    count = len(details.item.responses)
    names = [response_name(details.item, position) for position in range(count)]
    width = 1 + max(8, *map(len, names))
    for name in names:
        name.align("right", width)
    yield Text.assemble(*names, ("  weight  criterion", FAINT))
    for key in dict.fromkeys((each.criterion, each.weight) for each in judgements):
        grades = grades_of([j for j in judgements if (j.criterion, j.weight) == key], count)
        cells = map(number, *grades.values()) if grades else ["?"] * count
        line = Text("".join(f"{cell:>{width}}" for cell in cells), "bold" if grades else "yellow")
        yield Text.assemble(line, (f"{number(key[1]):>8}  ", FAINT), plain(key[0] or ""))


def _verdicts(details: ItemDetails) -> Iterator[Text]:
    item, result = details.item, details.result
    if result is None:
        yield plain("The run has not reached this item.", FAINT)
        return
    if result.detail:
        yield plain(result.detail, "yellow")
    by_rubric = any(judgement.criterion for judgement in result.judgements)
    if len(item.responses) > 2 or by_rubric or not result.judgements:
        readings = {reading.position: reading for reading in result.readings}
        for position, response in enumerate(item.responses):
            line = response_name(details.item, position)
            line.align("left", 8 if len(item.responses) == 2 else 12)
            line.append(f"{number(result.scores[position]) if result.scores else '':>9}", "bold")
            facts = [f"{item.lengths[position]:,} characters"]
            if item.gold:
                facts.append(f"gold {number(item.gold[position])}")
            if (reading := readings.get(position)) and reading.policy_logprobs:
                facts.append(f"policy {sum(reading.policy_logprobs):.2f}")
                if reading.reference_logprobs:
                    facts.append(f"reference {sum(reading.reference_logprobs):.2f}")
            elif reading and reading.outputs and details.run.is_jury:
                members = zip(details.run.settings["jury"]["members"], reading.outputs, strict=True)
                facts += [printable(f"{name} {number(score)}") for name, score in members]
            elif reading and reading.outputs and len(reading.outputs) > 1:
                facts.append("outputs " + " ".join(map(number, reading.outputs)))
            line.append("  " + ", ".join(facts), FAINT)
            if len(item.responses) > 2:
                line.append("  ").append_text(one_line(text_of(response), limit=32))
            yield line
    voting = any(judgement.vote for judgement in result.judgements)
    if by_rubric:
        yield from _criteria(details, result.judgements)
    for judgement in result.judgements:
        if not by_rubric or judgement.text is not None:
            yield from _judgement(details, judgement, voting)


def _inputs(details: ItemDetails) -> Iterator[Text]:
    inputs = details.result.inputs if details.result else ()
    if not inputs:
        yield plain("This run recorded no model input.", FAINT)
    for given in inputs:
        images = f", {given.image_tokens:,} for images" if given.image_tokens else ""
        yield _order(details, given.shown).append(f"  {given.tokens:,} tokens{images}", FAINT)
        if given.omitted:
            yield plain(f"The chat template left out {', '.join(given.omitted)}.", "yellow")
        yield plain(given.text + "\n")


def _other_runs(details: ItemDetails) -> Iterator[Text]:
    others = [opinion for opinion in details.opinions if opinion.run != details.run.name]
    if not others:
        yield plain("No other run has judged this item.", FAINT)
    for opinion in others:
        line = outcome(opinion.status, opinion.credit)
        line.pad_right(max(0, 8 - line.cell_len))
        line.append(f"{number(opinion.margin, '+'):>9}  ").append_text(one_line(opinion.run))
        yield line.append("  ").append_text(one_line(opinion.kind, FAINT))


def _variant(name: str, judged: Opinion | ScoredVariant, scores: Sequence[float] | None) -> Text:
    line = one_line(f"{name} ")
    line.align("left", 19)
    line.append_text(outcome(judged.status, judged.credit)).pad_right(max(0, 28 - line.cell_len))
    line.append(f"{number(judged.margin, '+'):>9}  ", "bold")
    return line.append("".join(f"{number(score):>8}" for score in scores or ()))


def _variants(details: ItemDetails) -> Iterator[Text]:
    """Under the item as it is, so that each variant's effect can be read off."""
    yield plain(f"{'variant':<19}{'outcome':<9}{'margin':>9}    scores, chosen first", FAINT)
    if details.opinion and details.result:
        yield _variant("original", details.opinion, details.result.scores)
    yield from (_variant(each.name, each, each.scores) for each in details.variants)
    yield Text()
    for each in details.variants:
        if each.change or each.detail:
            words = one_line(each.change), one_line(each.detail or "", "yellow")
            yield Text(" ").join([one_line(f"{each.name}:", FAINT), *words])


def _fields(details: ItemDetails) -> Iterator[Text]:
    item = details.item
    fixed = {"id": item.id, "subset": item.subset, "row": item.row, "item": item.hash}
    for name, value in (*fixed.items(), *item.extra.items()):
        if value is not None:
            words = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield Text.assemble(plain(f"{name}  ", FAINT), plain(words))
    for tool in item.tools:
        yield Text.assemble(plain("tool  ", FAINT), plain(tool))


def _reviews(details: ItemDetails) -> Iterator[Text]:
    if not details.reviews:
        yield plain("Nobody has reviewed this item.", FAINT)
    for review in details.reviews:
        verdict = verdict_on(details.item, review.positions(details.item))
        line = one_line(review.reviewer, "bold")
        if review.verdict != "tagged":
            line.append(f"  {REVIEW_WORDS[verdict]}", REVIEW_STYLES[verdict])
        if preferred := tuple(sorted(review.positions(details.item))):
            line.append("  prefers ", FAINT).append_text(_order(details, preferred))
        line.append("  blind" if review.blind else "", FAINT)
        yield line.append_text(plain(f"  {review.error_type or ''}  {review.note or ''}"))


TABS: dict[str, Callable[[ItemDetails], Iterator[Text]]] = {
    "Verdicts": _verdicts,
    "Other runs": _other_runs,
    "Reviews": _reviews,
    "Fields": _fields,
    "Model input": _inputs,
    "Probes": _variants,
}


def tabs_of(details: ItemDetails) -> list[str]:
    return ["Summary", *(name for name in TABS if name != "Probes" or details.variants)]


def summary(details: ItemDetails) -> Text:
    """The tabs that have something to say, in one."""
    empty = {
        "Other runs": len(details.opinions) < 2,
        "Reviews": not details.reviews,
        "Probes": not details.variants,
        "Model input": not (details.result and details.result.inputs),
    }
    parts: list[Text] = []
    for name, lines in TABS.items():
        if not empty.get(name):
            heading = [plain(name, "bold blue")] if parts else []
            parts.append(Text("\n").join([*heading, *lines(details)]))
            parts[-1].rstrip()
    return Text("\n\n").join(parts)
