"""An item that is being reworded by hand, and saving it as a new one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rmtui.data.appending import append_item
from rmtui.data.formats.plain import REVIEWED
from rmtui.items import PER_RESPONSE, VOTES, Item, Message, as_response, messages_of
from rmtui.runs.image_roots import image_roots
from rmtui.steps import given_steps
from rmtui.store.details import ItemDetails
from rmtui.store.reviews import correction_of
from rmtui.store.runs import Run


@dataclass(frozen=True)
class Passage:
    """A piece of an item's text. `position` is its response's, or None in the prompt."""

    position: int | None
    message: int
    part: int
    text: str
    place: str
    """What tells it from the other passages of that response or prompt, if there are any."""


def _passages(position: int | None, messages: Sequence[Message]) -> Iterator[Passage]:
    for number, message in enumerate(messages):
        steps = given_steps(message.content)
        for index, part in enumerate(message.content):
            if isinstance(part, str) and not (steps and index % 2):  # the breaks between steps
                place = message.speaker if len(messages) > 1 else ""
                yield Passage(
                    position, number, index, part, f"step {index // 2 + 1}" if steps else place
                )


def passages(item: Item, positions: Sequence[int]) -> list[Passage]:
    """Those of the prompt, and of the responses at these positions."""
    found = list(_passages(None, item.prompt))
    for position in dict.fromkeys(positions):
        found += _passages(position, messages_of(item.responses[position]))
    return found


def reworded(item: Item, texts: Mapping[Passage, str]) -> Item:
    new = {(each.position, each.message, each.part): text for each, text in texts.items()}

    def changed(position: int | None, messages: Sequence[Message]) -> tuple[Message, ...]:
        return tuple(
            replace(m, content=tuple(new.get((position, n, k), p) for k, p in enumerate(m.content)))
            for n, m in enumerate(messages)
        )

    responses = (as_response(changed(n, messages_of(r))) for n, r in enumerate(item.responses))
    return replace(item, prompt=changed(None, item.prompt), responses=tuple(responses))


def winners_of(details: ItemDetails) -> Sequence[int]:
    """The positions that should win, after any reviews."""
    opinions = [review for review in details.reviews if review.verdict != "tagged"]
    if opinions and (found := correction_of(details.item, opinions)):
        return found.order[: found.n_chosen]
    return range(details.item.n_chosen)


def save_item(
    run: Run, item: Item, best: Sequence[int], path: Path, roots: Sequence[Path] = ()
) -> int:
    """As a new item, in which the responses at `best` win. Returns how many the file holds."""
    # Votes, grades and reviews were given to the text as it was.
    stale = (VOTES, PER_RESPONSE, REVIEWED)
    extra = {name: value for name, value in item.extra.items() if name not in stale}
    new = Item.from_source(
        0,
        item.prompt,
        item.responses,
        chosen=best,
        subset=item.subset,
        extra=extra | {"from_run": run.name, "from_row": item.row},
        tools=item.tools,
    )
    return append_item(path, new, image_roots([run], roots))
