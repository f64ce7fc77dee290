"""What a trained head or model has seen, and how much of a run that covers."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from rmtui.items import Item, Scored, digest


def _mark(key: str) -> str:
    # 48 bits: short, since every run of the head carries them, and still all but unique.
    return digest(key)[:12]


def _marks(keys: Iterable[str]) -> str:
    return " ".join(sorted(set(map(_mark, keys))))


def seen(items: Sequence[Item]) -> dict[str, str]:
    """Hashes of the items, and of their images or else their prompts. No content is kept."""
    keys = (key for i in items for key in [image.key for image in i.images] or [i.prompt_hash])
    sources = chain(keys, (item.cluster for item in items if item.images))
    return {"seen_items": _marks(item.hash for item in items), "seen_sources": _marks(sources)}


def overlap_warnings(training: Mapping[str, Any] | None, rows: Sequence[Scored]) -> list[str]:
    if not training:
        return []
    items, sources = (set(training[key].split()) for key in ("seen_items", "seen_sources"))
    new = [row for row in rows if _mark(row.item) not in items]
    same, related = len(rows) - len(new), sum(_mark(row.cluster) in sources for row in new)
    found = [f"{same:,} are training items"] if same else []
    if related:
        found.append(f"{related:,} {'more ' * bool(same)}share an image or a prompt with them")
    if not found:
        return []
    what, accuracy = "model" if "lora" in training else "head", training.get("held_out_accuracy")
    held_out = "" if accuracy is None else f" Its held-out accuracy in training was {accuracy:.1%}."
    return [
        f"This {what} was trained on the items of {training['data']}. Of this run's {len(rows):,} "
        f"items, {', and '.join(found)}, so the figures flatter it.{held_out}"
    ]
