"""rmtui's own format: a prompt with chosen and rejected, or with responses and gold.

The formats of trainers and of annotation tools give their columns these names, and read on here.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rmtui.data.exchanges import Exchange, Sides, prompt_column, prompted
from rmtui.data.files.record import Record, is_blank
from rmtui.data.formats.format import Format, name_in
from rmtui.data.image_files import ImageFiles
from rmtui.data.labels import (
    WINNER_FIELDS,
    file_order,
    grades_in,
    majority,
    stated_label,
    votes_in,
    with_votes,
)
from rmtui.data.messages import is_conversation, tools_of
from rmtui.items import Item

FIELDS = ("prompt", "chosen", "rejected", "responses", "gold", "image", "images", "id", "subset")
SIDES = ("chosen", "rejected")
REVIEWED = "label_review"
"""Every row of `rmtui data export` has it. Such a file is no benchmark's any more."""

Reader = Callable[[Record, ImageFiles, Sides], Exchange]


def recognises(record: Record) -> bool:
    if record.has("prompt"):
        # Half a pair counts, so that the error names the field that is missing.
        return any(map(record.has, (*SIDES, "responses")))
    return bool(prompt_column(record)) and (record.has(*SIDES) or record.has("responses"))


def read(record: Record, files: ImageFiles, reader: Reader = prompted) -> Item:
    if record.filled("chosen") or record.filled("rejected") or not record.has("responses"):
        return _pair(record, files, reader)
    responses = record.sequence("responses", at_least_one="response")
    return _labelled(record, files, reader, [("responses", value) for value in responses])


def _label_field(record: Record) -> str:
    if (stated := stated_label(record)) in ("gold", "ranks"):
        return stated
    winner = record.first_of(WINNER_FIELDS)
    return winner if winner and (winner in record.origins or not record.filled("gold")) else "gold"


def _labelled(record: Record, files: ImageFiles, reader: Reader, sides: Sides) -> Item:
    field = _label_field(record)
    votes = votes_in(record, field, len(sides)) if field in WINNER_FIELDS else []
    grades = [None] * len(sides) if field in WINNER_FIELDS else grades_in(record, field, len(sides))
    # A sheet has as many columns as its fullest row needs.
    columns = record.origins.get("responses", ())
    columns = columns if len(columns) == len(sides) else ()
    spare = [n for n in file_order(columns)[2:] if n not in votes and grades[n] is None]
    kept = [
        place for place, (_, value) in enumerate(sides) if not (place in spare and is_blank(value))
    ]
    votes = [vote if vote == "tie" else kept.index(vote) for vote in votes]
    gold = [grade for place in kept if (grade := grades[place]) is not None]
    if len(gold) < len(kept):
        if gold:
            record.note("A response has no rank or grade, so its row has no label")
        gold = majority(votes, len(kept)) or []
    exchange = reader(record, files, [sides[place] for place in kept])
    record.use("responses", "responses")
    used = (*FIELDS, "ranks") if field == "ranks" else FIELDS
    return with_votes(item_of(record, exchange, used, gold=gold or None), votes)


def _pair(record: Record, files: ImageFiles, reader: Reader) -> Item:
    if record.filled("responses"):
        raise record.error("responses", "the row also has chosen or rejected. Keep one form.")
    chosen, rejected = ([(field, value) for value in _side(record, field)] for field in SIDES)
    if stated_label(record) not in (None, "label"):
        listed = record.with_fields(responses=([value for _, value in chosen + rejected], SIDES))
        return _labelled(listed, files, reader, [("responses", v) for _, v in chosen + rejected])
    record.use("responses", *SIDES)
    # Beside a pair, `gold` is no label. It is often a reference answer.
    used = [name for name in FIELDS if name != "gold" or not record.filled(name)]
    return item_of(record, reader(record, files, chosen + rejected), used, n_chosen=len(chosen))


def item_of(
    record: Record,
    exchange: Exchange,
    used: Sequence[str],
    *,
    n_chosen: int = 0,
    gold: list[float] | None = None,
) -> Item:
    """`used` are the fields of the responses and the label. Those left over are kept as `extra`."""
    listed = record.first_of(("tools", "functions"))
    tools = tools_of(record, listed) if listed else ()
    used = (*used, *exchange.used, "image", "images", "id", "subset")
    used += (listed,) if listed and tools else ()
    return Item.from_source(
        record.row,
        exchange.prompt,
        exchange.responses,
        chosen=range(n_chosen),
        gold=gold,
        id=name_in(record, "id", "id"),
        subset=name_in(record, "subset", "subset") or "all",
        extra=record.rest(*used),
        tools=tools,
    )


def _is_parts(value: list[Any]) -> bool:
    return all(
        isinstance(part, dict) and part.get("type") in ("text", "image", "image_url")
        for part in value
    )


def _is_responses(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and (_is_parts(value) or all(isinstance(element, str) for element in value))
    )


def _side(record: Record, field: str) -> list[Any]:
    """The one or more responses under chosen or rejected."""
    value = record.require(field)
    if record.structured is not None and _is_responses(record.parsed(field, value)):
        if isinstance(record.value(field), list):
            value = record.value(field)
        else:
            record.note(
                f'A "{field}" cell that looks like a list was read as one response, '
                "because other cells of its column are plain text"
            )
    if value == []:
        raise record.error(field, "the list is empty. Give at least one response.")
    if isinstance(value, list) and not (is_conversation(value) or _is_parts(value)):
        in_columns = len(record.origins.get(field, ())) == len(value)
        return [value[0], *(one for one in value[1:] if not (in_columns and is_blank(one)))]
    return [value]


FORMAT = Format(
    "plain", "plain", (*FIELDS, "scores", "system", "history", "tools"), recognises, read
)
