"""Items, images and image previews in the store."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rmtui.items import Content, Image, Item, Message, ToolCall, Transcript, json_text, text_of
from rmtui.moved import ImageFinder
from rmtui.store.database import INTEGERS, STRINGS, Connection, insert, path_of, records, scalar

_ROW_GROUP = 122_880
_WORTH_A_ROW_GROUP = 1_000_000
"""Bytes of previews in one write."""


def stored_rows(connection: Connection, dataset: str) -> set[int]:
    query = 'SELECT list("row") FROM stored.items WHERE dataset = ?'
    return set(scalar(connection, query, [dataset]) or ())


def save_items(connection: Connection, dataset: str, items: Sequence[Item]) -> None:
    """Add the items that the store does not have yet."""
    query = f'SELECT list("row") FROM stored.items WHERE dataset = ? AND "row" IN {INTEGERS}'
    there = set(scalar(connection, query, [dataset, json.dumps([i.row for i in items])]) or ())
    insert(connection, "items", [_record(dataset, i) for i in items if i.row not in there])


def load_items(
    connection: Connection, dataset: str, rows: Iterable[int], near: str = ""
) -> list[Item]:
    """The items as they were read, in row order. Each image is at a path that still holds it, if
    any does, and of several at the one closest to `near`."""
    found = records(
        connection,
        f'SELECT * FROM stored.items WHERE dataset = ? AND "row" IN {INTEGERS} ORDER BY "row"',
        [dataset, json.dumps(list(rows))],
    )
    paths = locate_images(connection, {key for record in found for key in record["images"]}, near)
    return [_item(record, paths) for record in found]


def locate_images(connection: Connection, keys: Iterable[str], near: str = "") -> dict[str, str]:
    """One that is at none of its paths is looked for by its content, in case it has moved."""
    paths = {k: _best_path(k, seen, near) for k, seen in image_paths(connection, keys).items()}
    if gone := [Image(p, key) for key, p in paths.items() if key != p and not os.path.isfile(p)]:
        finder = ImageFinder(path_of(connection))
        paths |= {image.key: finder.find(image) or image.path for image in gone}
    return paths


def image_paths(connection: Connection, keys: Iterable[str]) -> dict[str, list[str]]:
    """Every path that each image has been seen at, the first one first."""
    found, wanted = defaultdict(list), json.dumps(list(keys))
    for table in ("images", "image_copies") if wanted != "[]" else ():
        query = f"SELECT image, path FROM stored.{table} WHERE image IN {STRINGS} ORDER BY rowid"
        for key, path in connection.execute(query, [wanted]).fetchall():
            found[key].append(path)
    return dict(found)


def _best_path(key: str, paths: Sequence[str], near: str) -> str:
    if len(paths) == 1:
        return paths[0]
    closest = sorted(paths, key=lambda path: -len(os.path.commonprefix([path, near])))  # noqa: RUF071
    there = [path for path in closest if os.path.isfile(path)] or closest[:1]
    # Whoever reads an image checks it, so the last one left needs no check here.
    return next((path for path in there[:-1] if Image(path, key).is_intact()), there[-1])


def save_images(connection: Connection, previews: Mapping[Image, bytes | None]) -> None:
    """Add images. One that is already there keeps its preview and its paths, and gains this one."""
    there = image_paths(connection, (image.key for image in previews))
    copies = [image for image in previews if image.path not in there.get(image.key, [image.path])]
    insert(connection, "image_copies", [{"image": i.key, "path": i.path} for i in copies])
    new = {i.key: (i.path, preview) for i, preview in previews.items() if i.key not in there}
    insert(connection, "images", [{"image": key, "path": path} for key, (path, _) in new.items()])
    save_previews(connection, {key: jpeg for key, (_, jpeg) in new.items() if jpeg})


def lacking_previews(connection: Connection, run_id: str) -> dict[str, list[str]]:
    """The paths of the images that have none, of those in a run's data set."""
    query = """
        SELECT list(image) FROM stored.images WHERE preview IS NULL AND image <> path AND image IN (
            SELECT unnest(images) FROM stored.items JOIN stored.runs USING (dataset)
            WHERE run_id = ?)"""
    return image_paths(connection, scalar(connection, query, [run_id]) or ())


def save_previews(connection: Connection, jpegs: Mapping[str, bytes]) -> None:
    """For images that are in the store. One that has a preview keeps it."""
    query = f"SELECT list(image) FROM stored.images WHERE preview IS NULL AND image IN {STRINGS}"
    keys = scalar(connection, query, [json.dumps(list(jpegs))]) if jpegs else None
    if not keys:
        return
    first = scalar(connection, "SELECT coalesce(max(preview), 0) + 1 FROM stored.images")
    values = [value for number, key in enumerate(keys, first) for value in (number, jpegs[key])]
    places = ", ".join(["(?, ?)"] * len(keys))
    connection.execute(f"INSERT INTO stored.previews VALUES {places}", values)
    connection.execute(
        "UPDATE stored.images SET preview = ? + list_position(keys, image) - 1 "
        "FROM (SELECT from_json(?, '[\"VARCHAR\"]') AS keys) WHERE list_contains(keys, image)",
        [first, json.dumps(keys)],
    )
    if sum(len(jpegs[key]) for key in keys) > _WORTH_A_ROW_GROUP:
        # DuckDB keeps merging row groups that are not full, in memory, whatever their bytes.
        # Empty rows fill this one, and take next to no room.
        connection.execute(
            "INSERT INTO stored.previews SELECT NULL, NULL FROM range(?)",
            [_ROW_GROUP - len(keys)],
        )


def load_preview(connection: Connection, key: str) -> bytes | None:
    number = scalar(connection, "SELECT preview FROM stored.images WHERE image = ?", [key])
    jpeg: bytes | None = scalar(
        connection, "SELECT jpeg FROM stored.previews WHERE number = ?", [number]
    )
    return jpeg


def _parts(content: Content) -> list[dict[str, str | None]]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "hash": part.hash, "path": part.path}
        for part in content
    ]


def _content(parts: list[dict[str, Any]], paths: Mapping[str, str]) -> Content:
    return tuple(
        part["text"]
        if part["type"] == "text"
        else Image(paths.get(part["hash"], part["path"]), part["hash"])
        for part in parts
    )


def _message_record(message: Message) -> dict[str, Any]:
    record = {"role": message.role, "content": _parts(message.content)}
    return record if message.is_plain else record | message.fields()


def _message(record: Mapping[str, Any], paths: Mapping[str, str]) -> Message:
    calls = [(call["function"], call.get("id")) for call in record.get("tool_calls", ())]
    return Message(
        record["role"],
        _content(record["content"], paths),
        record.get("reasoning_content", ""),
        tuple(ToolCall(call["name"], json_text(call["arguments"]), id) for call, id in calls),
        record.get("name"),
        record.get("tool_call_id"),
    )


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _finite(inner) for key, inner in value.items()}
    return [_finite(inner) for inner in value] if isinstance(value, list | tuple) else value


def _record(dataset: str, item: Item) -> dict[str, Any]:
    texts = [text_of(response) for response in item.responses]
    only_text = item.responses == tuple((text,) for text in texts)
    if len(item.prompt) == 1:
        prompt = text_of(item.prompt[0].written)
    else:
        prompt = "\n\n".join(f"{m.speaker}: {text_of(m.written)}" for m in item.prompt)
    transcripts = [
        list(map(_message_record, each.messages)) if isinstance(each, Transcript) else None
        for each in item.responses
    ]
    return {
        "dataset": dataset,
        "row": item.row,
        "item": item.hash,
        "id": item.id,
        "subset": item.subset,
        "cluster": item.cluster,
        "prompt": prompt,
        "responses": texts,
        "n_chosen": item.n_chosen,
        "source_positions": item.source_positions,
        "lengths": item.lengths,
        "gold": item.gold,
        "images": [image.key for image in item.images],
        "messages": list(map(_message_record, item.prompt)),
        "response_parts": None if only_text else [_parts(r) for r in item.responses],
        "extra": _finite(item.extra),
        "tools": list(map(json.loads, item.tools)) or None,
        "response_messages": transcripts if any(transcripts) else None,
    }


def item_of(row: Mapping[str, Any]) -> Item:
    """From a row of the table whose JSON has been parsed."""
    nested = ("messages", "response_parts", "response_messages", "extra", "tools")
    return _item({**row, **{n: json.dumps(row[n]) for n in nested if row[n] is not None}}, {})


def _item(record: Mapping[str, Any], paths: Mapping[str, str]) -> Item:
    if record["response_parts"]:
        responses = tuple(_content(r, paths) for r in json.loads(record["response_parts"]))
    else:
        responses = tuple((text,) for text in record["responses"])
    if record["response_messages"]:
        responses = tuple(
            Transcript(tuple(_message(m, paths) for m in turns)) if turns else plain
            for turns, plain in zip(json.loads(record["response_messages"]), responses, strict=True)
        )
    return Item(
        row=record["row"],
        id=record["id"],
        subset=record["subset"],
        prompt=tuple(_message(message, paths) for message in json.loads(record["messages"])),
        responses=responses,
        n_chosen=record["n_chosen"],
        source_positions=tuple(record["source_positions"]),
        gold=tuple(record["gold"]) if record["gold"] else None,
        extra=json.loads(record["extra"]),
        tools=tuple(map(json_text, json.loads(record["tools"] or "[]"))),
    )
