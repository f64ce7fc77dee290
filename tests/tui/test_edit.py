"""Rewording an item on a real model, and keeping it as a regression test."""

import json
from dataclasses import replace

import pytest
from PIL import Image as Pillow

from rmtui.data.appending import append_item
from rmtui.data.reading import load_dataset
from rmtui.errors import InputError
from rmtui.items import Image, Item, Message, hash_of_file
from rmtui.runs.edits import passages, reworded
from rmtui.steps import from_steps, given_steps
from rmtui.tui.texts import number

PAIR = Item.from_source(0, [Message("user", ("Wie grün?",))], [("a",), ("b",)], chosen=[0])
LINE = b'{"prompt": "p", "chosen": "x", "rejected": "y"}'


def read(path):
    return list(load_dataset([path], image_folder=path.parent))


async def test_an_edit_scores_as_its_saved_item_does(
    tui, rmtui, write_rows, tiny_bundle, sql, tmp_path
):
    row = {"prompt": "Say\x1b[2J\r\nit", "chosen": "a b", "rejected": "c d", "topic": "t"}
    options = ["--model", tiny_bundle, "--as", "rating"]
    rmtui(
        "run", write_rows([row, row | {"chosen": "c d", "rejected": "a b"}]), *options, "--name=r"
    )
    saved = tmp_path / "kept" / "pairs.jsonl"
    async with tui("r") as ui:
        await ui.press("enter", "E")
        assert "\x1b" not in ui.text
        await ui.enter("Quite another answer.", "escape")
        await ui.press("E", "f5")
        await ui.sees("Quite another answer.", "In the run")
        shown = {line.split()[1]: line.split()[2:4] for line in ui.text.splitlines()[12:16]}
        await ui.press("ctrl+s")
        await ui.enter(str(saved), "down")
        await ui.sees(str(saved)[:20], "Should win  chosen")
        await ui.enter("neither")
        await ui.sees("name chosen or rejected")
        await ui.enter("rejected")
        assert "has 1 item" in ui.notices
        await ui.press("ctrl+s", "enter")
        await ui.sees("already")
        ui.app.workspace.trials.popitem()[1].close()
    written = json.loads(saved.read_text())
    assert (written["prompt"], written["topic"]) == (row["prompt"], "t")
    assert (written["chosen"], written["from_run"]) == ("Quite another answer.", "r")
    assert rmtui("run", saved.parent, *options, "--name", "again").code == 0
    query = "SELECT score FROM scores WHERE run = '{}' AND row = {} ORDER BY position"
    was, now = (
        [number(each["score"]) for each in sql(query.format(*place))]
        for place in (("r", written["from_row"]), ("again", 0))
    )
    assert [shown["chosen"], shown["rejected"]] == [[was[0], now[1]], [was[1], now[0]]]
    assert was[1] != now[0]


async def test_the_editor_in_use_is_in_view_below_a_long_prompt(tui, rmtui, write_rows):
    row = {"prompt": "First " + "word " * 150, "chosen": "a " * 200, "rejected": "b " * 201 + "end"}
    rmtui("run", write_rows([row]), "--model", "baseline:longer", "--name", "r")
    async with tui("r") as ui:
        await ui.press("enter", "E")
        await ui.sees("Rejected", "b end")
        await ui.press("tab", "tab")
        await ui.sees("First word")


def test_steps_and_turns_are_edited_one_by_one():
    chat = [Message("system", ("s",)), Message("user", (Image("a.png", None), "u"))]
    item = Item.from_source(0, chat, [from_steps(["one", "two"])])
    found = passages(item, [0, 0])
    assert [each.place for each in found] == ["system", "user", "step 1", "step 2"]
    new = reworded(item, {found[1]: "v", found[3]: "2\n\nb"})
    assert new.prompt[1].content == (Image("a.png", None), "v")
    assert given_steps(new.responses[0]) == [("one",), ("2\n\nb",)]
    assert reworded(item, {}) == item


@pytest.mark.parametrize("earlier", [b"", LINE, b"\xef\xbb\xbf" + LINE + b"\r\n\r\n"])
def test_an_item_goes_after_what_is_there_with_its_image(tmp_path, earlier):
    Pillow.new("RGB", (8, 8)).save(source := tmp_path / "a.png")
    image = Image(str(source), hash_of_file(str(source)))
    item = replace(PAIR, prompt=(Message("user", (image, "q")),))
    (path := tmp_path / "kept" / "a.jsonl").parent.mkdir()
    path.write_bytes(earlier)
    path.chmod(0o600)
    with pytest.raises(InputError, match="outside the data's folder"):
        append_item(path, item, [])
    assert append_item(path, item, [tmp_path]) == 1 + bool(earlier)
    source.unlink()
    assert path.read_bytes().startswith(earlier)
    assert (read(path)[-1].hash, path.stat().st_mode & 0o777) == (item.hash, 0o600)
    with pytest.raises(InputError, match="has moved"):
        append_item(tmp_path / "new.jsonl", item, [tmp_path])
    assert [each.name for each in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    "content",
    [
        b"[" + LINE + b"]",
        LINE.replace(b", ", b",\n"),
        LINE + b"\n" + LINE[:20],
        LINE.decode().encode("utf-16"),
        b'{"event": "a log"}\n',
        b"prompt,chosen,rejected\np,x,y\n",
    ],
)
def test_any_other_file_is_left_as_it_is(tmp_path, content):
    (path := tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match="left as it is"):
        append_item(path, PAIR, [])
    assert path.read_bytes() == content
