"""Whatever is written in the plain format reads back as the same item."""

import hashlib
from dataclasses import replace
from pathlib import Path

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtui.data.reading import load_dataset
from rmtui.data.writing import new_data_folder, unlabelled_row, write_rows
from rmtui.items import Image, Item, Message

TEXTS = st.text(max_size=4) | st.sampled_from(['["a", "b"]', "Human: hi", " ", "\r\n", "\u2028"])
# A number stands for one of the images.
CONTENTS = st.lists(TEXTS | st.integers(0, 2), max_size=3)
ROLES = st.sampled_from(["user", "user", "system", "assistant"])
EXTRAS = st.dictionaries(st.sampled_from(["topic", "Image", "gold", "Chosen", "ID"]), TEXTS)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    found = [Image(str(folder / "gone.png"), None)]
    for colour in ("red", "blue"):
        PIL.Image.new("RGB", (2, 2), colour).save(path := folder / f"{colour}.png")
        found.append(Image(str(path), hashlib.sha256(path.read_bytes()).hexdigest()))
    return found


def draw_item(draw, images):
    def content():
        return tuple(images[part] if isinstance(part, int) else part for part in draw(CONTENTS))

    prompt = [Message(role, content()) for role in draw(st.lists(ROLES, min_size=1, max_size=2))]
    count = draw(st.integers(1, 4))
    return Item.from_source(
        0,
        prompt,
        [content() for _ in range(count)],
        chosen=draw(st.sets(st.integers(0, count - 1))),
        gold=draw(st.none() | st.tuples(*[st.sampled_from([0.0, 0.5, 1.0])] * count)),
        id=draw(st.sampled_from([None, "7"])),
        extra=draw(EXTRAS),
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_item_keeps_its_hash_and_its_label(tmp_path_factory, images, data):
    item, folder = draw_item(data.draw, images), tmp_path_factory.mktemp("written")
    with new_data_folder(folder / "set", [Path(images[0].path).parent]) as draft:
        draft.write([draft.row(item)])
    write_rows(folder / "bare.jsonl", [unlabelled_row(item, item.responses, folder)])
    (whole,) = load_dataset([folder / "set"], image_folder=folder)
    (bare,) = load_dataset([folder / "bare.jsonl"], image_folder=folder)
    for again, written in ((whole, item), (bare, replace(item, n_chosen=0))):
        for name in ("hash", "response_hashes", "n_chosen", "id", "subset"):
            assert getattr(again, name) == getattr(written, name)
    assert whole.extra.get("topic") == item.extra.get("topic")
    if item.gold and item.n_chosen == item.gold.count(max(item.gold)):
        assert whole.gold == item.gold or max(item.gold) in item.gold[item.n_chosen :]


def test_a_folder_that_is_not_finished_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_data_folder(tmp_path / "out/set") as draft:
        draft.write([{"prompt": "p"}])
        raise KeyboardInterrupt
    assert list((tmp_path / "out").iterdir()) == []
