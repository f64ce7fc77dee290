"""Reviewing labels, applying the reviews, and exporting a list."""

import json

import pytest

from rmtui.data.reading import load_dataset
from rmtui.errors import InputError
from rmtui.runs.extracts import write_extract
from rmtui.store.items import load_items
from rmtui.store.reviews import Review, save_reviews, with_reviews
from rmtui.store.runs import find_run, read_runs

REVIEWS = (
    "SELECT reviewer, verdict, preferred_responses AS best, error_type, note, blind "
    "FROM reviews ORDER BY created"
)


async def test_one_key_reviews_a_label(tui, two_runs, sql, pairs):
    before = pairs.read_bytes(), sql("SELECT * FROM outcomes ORDER BY ALL")
    async with tui("longer") as ui:
        await ui.press("enter", "r", "e")
        await ui.enter("attribute", "down")
        await ui.enter("it's [/ blue")
        await ui.press("w")
        await ui.sees("Label flipped")
        await ui.press("n", "r", "n", "a", "n", "r", "u", "escape", "v")
        await ui.pick("not yet")
        assert ui.screen.rows == [5]
        await ui.press("c", "e")
        await ui.pick("attribute")
        assert ui.screen.rows == [2]
    assert [tuple(review.values()) for review in sql(REVIEWS)] == [
        ("first", "wrong", ["A blue cat on a very large mat."], "attribute", "it's [/ blue", False),
        ("first", "right", ["It is 7."], None, None, False),
        ("first", "ambiguous", [], None, None, False),
    ]
    assert (pairs.read_bytes(), sql("SELECT * FROM outcomes ORDER BY ALL")) == before


async def test_a_review_holds_in_a_data_set_with_the_other_label(tui, rmtui, write_rows, store):
    for name, chosen, rejected in (("one", "a", "bb"), ("flipped", "bb", "a")):
        data = write_rows(
            [{"prompt": "p", "chosen": chosen, "rejected": rejected}], f"{name}.jsonl"
        )
        rmtui("run", data, "--model", "baseline:longer", "--name", name)
    async with tui("one") as ui:
        await ui.press("enter", "w")
    async with tui("flipped") as ui:
        await ui.press("f")
        await ui.pick("all")
        await ui.press("v")
        await ui.pick("right")
        assert [line.review for line in ui.screen.lines.values()] == ["right"]
        await ui.press("enter")
        await ui.sees("Label confirmed")
    assert with_reviews(store, [find_run(store, "flipped")], True)[0].reviews.confirmed == [0]


async def test_blind_mode_hides_the_label_and_shuffles(tui, two_runs, sql):
    lefts = []
    async with tui("longer", size=(140, 44), blind=True) as ui:
        for key in ("enter", *"nnnnn"):
            for word in ("Chosen", "Rejected", "wrong", "right", "pick", "Margin", "characters"):
                assert word not in ui.text.replace("Prefer right", "")
            await ui.press(key, "1")
            await ui.sees("You prefer Response 1")
            lefts.append(ui.screen.view.panes[0].source)
        await ui.press("b")
        await ui.sees("Chosen")
    reviews = sql(REVIEWS)
    assert [review["best"] for review in reviews] == [[left] for left in lefts]
    assert {review["verdict"] for review in reviews} == {"right", "wrong"}
    assert all(review["blind"] for review in reviews)


async def test_an_unlabelled_item_can_be_given_a_label(tui, rmtui, write_rows, sql):
    data = write_rows([{"prompt": "p", "responses": ["a", "bb"]}])
    rmtui("run", data, "--model", "baseline:longer")
    async with tui() as ui:
        await ui.sees("done")
        await ui.press("o", "escape", "enter", "f")
        await ui.pick("all")
        await ui.press("enter", "2")
    assert [(r["verdict"], r["best"]) for r in sql(REVIEWS)] == [("labelled", ["a"])]


def test_a_report_applies_reviews_when_asked(two_runs, rmtui, store):
    with store.write() as connection:
        items = load_items(connection, read_runs(connection)[0].dataset, [0, 2, 5])
        opinions = zip(items, ([0], [1], []), strict=True)
        save_reviews(connection, [Review.of(item, "first", best) for item, best in opinions])
    assert rmtui("report", "longer", "--json").json["accuracy"] == pytest.approx(2.5 / 6)
    report = rmtui("report", "longer", "--reviews", "--json").json
    assert (report["n"], report["accuracy"], report["counts"]["pending"]) == (5, 0.6, 0)
    assert "1 confirmed by review, 1 relabelled" in rmtui("report", "longer", "--reviews").out
    page = store.path.with_name("reviewed.html")
    assert rmtui("report", "longer", "--reviews", "--out", page).code == 0
    assert "1 confirmed by review, 1 relabelled" in page.read_text("utf-8")


async def test_a_filtered_list_exports_as_a_data_set(tui, two_runs, rmtui, tmp_path, sql):
    async with tui("longer") as ui:
        await ui.press("enter", "w", "escape", "X")
        await ui.enter(str(tmp_path))
        await ui.sees("Nothing is overwritten")
        await ui.enter(str(tmp_path / "out"))
        assert "Wrote 4 items" in ui.notices
    first = json.loads((tmp_path / "out/pairs.jsonl").read_text().splitlines()[0])
    assert (first["chosen"], first["reviews"][0]["verdict"]) == ("A red cat.", "wrong")
    assert (tmp_path / "out" / first["images"][0]).is_file()
    assert rmtui("run", tmp_path / "out", "--model", "baseline:longer", "--name", "out").code == 0
    query = "SELECT item, subset, credit FROM failures WHERE run = '{}' ORDER BY margin"
    assert sql(query.format("out")) == sql(query.format("longer"))


async def test_an_export_takes_outside_images_only_from_its_image_root(
    tui, rmtui, write_rows, tmp_path
):
    (tmp_path / "data").mkdir()
    write_rows([{"image": "a.png"}])
    row = {"prompt": "p", "image": "../a.png", "chosen": "a", "rejected": "bb"}
    (tmp_path / "data/d.jsonl").write_text(json.dumps(row))
    rmtui("run", tmp_path / "data/d.jsonl", "--model", "baseline:longer", "--name", "r")
    async with tui("r") as ui:
        await ui.press("X")
        await ui.enter(str(tmp_path / "out"))
        assert "outside the data's folder" in ui.notices
        assert not (tmp_path / "out").exists()
        await ui.press("X")
        ui.screen.query("Input").last().value = str(tmp_path)
        await ui.enter(str(tmp_path / "out"))
    assert len(list(tmp_path.glob("out/images/*.png"))) == 1


def test_every_shape_of_item_survives_an_export(rmtui, write_rows, store, tmp_path):
    drawn = [{"type": "text", "text": "Here:"}, {"type": "image", "image": "a.png"}]
    chat = [{"role": "system", "content": "s"}, {"role": "user", "content": "u\u2028"}]
    rows = [
        {"prompt": chat, "images": ["a.png", "b.png"], "chosen": ["a", "b"], "rejected": "c"},
        {"prompt": "p", "responses": ["x", "y", "z"], "gold": [1, 3, 2], "id": "7", "more": [1]},
        {"prompt": "p", "responses": ["x", "y"]},
        {"prompt": "draw", "chosen": [drawn], "rejected": '["a", "b"]'},
    ]
    rmtui("run", write_rows(rows), "--model", "baseline:longer")
    run = find_run(store, "latest")
    write_extract(store, run, range(4), tmp_path / "out")
    again = load_dataset([tmp_path / "out"], image_folder=tmp_path)
    with store.read() as connection:
        for item in load_items(connection, run.dataset, range(4)):
            for name in ("hash", "response_hashes", "n_chosen", "gold", "id", "extra"):
                assert getattr(again[item.row], name) == getattr(item, name)
    with pytest.raises(InputError, match="left as it is"):
        write_extract(store, run, [0], tmp_path / "out")
