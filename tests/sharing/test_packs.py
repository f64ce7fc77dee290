"""What is packed works elsewhere, and holds nothing of the machine that it came from."""

import json
import random
import shlex
import shutil
import zipfile
from pathlib import Path

import duckdb
import pytest
from PIL import Image
from released_folder import copy_in

import rmtui as api
from rmtui.data.recipes.recipe import load_recipe
from rmtui.reports.stores import open_store
from rmtui.runs.trials import Trial
from rmtui.sharing.privacy import Scrubber
from rmtui.store import packing
from rmtui.store.items import load_items
from rmtui.store.packing import NOT_PACKED, TABLES
from rmtui.store.reviews import Review, save_reviews, with_reviews
from rmtui.store.runs import find_run, list_runs, update_run

LOGIN = "zq7login"
LONGER = ("--model", "baseline:longer")
SCORES = "SELECT list(score ORDER BY row, position) AS s FROM scores WHERE run = '{}'"


@pytest.fixture(autouse=True)
def login(monkeypatch):
    monkeypatch.setenv("LOGNAME", LOGIN)


@pytest.fixture
def arrive(rmtui, monkeypatch, tmp_path):
    """Unpacks, moves the folder, and makes it the home."""

    def unpack(pack):
        outcome = rmtui("unpack", pack, "--out", tmp_path / "first")
        assert outcome.code == 0, outcome.err
        (folder := tmp_path / "second" / "place" / "of it").parent.mkdir(parents=True)
        monkeypatch.setenv("RMTUI_HOME", str((tmp_path / "first").rename(folder)))
        return open_store()

    return unpack


def pairs(count, **more):
    return [
        {"prompt": f"p{n}", "chosen": "a" * (2 + n % 3), "rejected": "bbb"}
        | {key: value.format(n % 2) for key, value in more.items()}
        for n in range(count)
    ]


def members(pack):
    with zipfile.ZipFile(pack) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def holders(pack, *secrets):
    files = members(pack) | {"the file": pack.read_bytes()}
    return [(n, s) for n, content in files.items() for s in secrets if str(s).encode() in content]


def review(store, name, row):
    dataset = find_run(store, name).dataset
    with store.write() as connection:
        (item,) = load_items(connection, dataset, [row])
        save_reviews(connection, [Review.of(item, LOGIN, [1])])


def stop_at_once(event):
    if type(event).__name__ == "Started":
        raise KeyboardInterrupt


async def test_a_run_on_photos_works_elsewhere(
    rmtui, sql, store, tui, write_rows, tiny_bundle, tmp_path, arrive, home, second_store
):
    (own := tmp_path / LOGIN / "my photos").mkdir(parents=True)
    model = shutil.copytree(tiny_bundle, own.parent / "model")
    (model / "notes.txt").write_text("a stray secret")
    (model / "reference").symlink_to(own)
    rows = pairs(4, image=f"{own}/{{}}.png", taken_from=f"{own}/{{}}.raw")
    data = write_rows(rows, f"{LOGIN}/pairs.jsonl")
    first = rmtui("run", data, "--model", model, "--image-size", 64, "--name", "r", "--json").json
    probed = rmtui("probe", "r", "--only", "image", "--json").json
    explained = rmtui("explain", "r", "--row", 0, "--json").json
    regions = sql("FROM region_effects")
    review(store, "r", 1)
    rater = api.ScorerSpec(str(model), kind="rating", image_size=64)
    with pytest.raises(KeyboardInterrupt):
        api.evaluate(data, rater, name="half", on_event=stop_at_once)
    private = write_rows([{"prompt": "another secret", "chosen": "a", "rejected": "b"}], "x.jsonl")
    rmtui("run", private, *LONGER, "--name", "other")
    (scores,), reviewed = sql(SCORES.format("r")), rmtui("report", "r", "--reviews", "--json").json

    packed = rmtui("pack", "r", "half", "--out", pack := tmp_path / "r.rmtui", "--with-model")
    assert (packed.code, f"2 from {own}" in packed.out, "Warn" in packed.err) == (0, True, False)
    assert holders(pack, LOGIN, tmp_path.parent, "secret") == []
    for folder in (home, own.parent):
        shutil.rmtree(folder)
    there = arrive(pack)

    assert {run.name for run in list_runs(there)} == {"r", "half"}
    report = rmtui("report", "r", "--json").json
    assert report["groups"] == first["groups"] != reviewed["groups"]
    assert rmtui("report", "r", "--reviews", "--json").json["groups"] == reviewed["groups"]
    assert sql("FROM region_effects") == regions != []
    assert rmtui("explain", "r", "--row", 0, "--json").json["responses"] == explained["responses"]
    assert rmtui("probe", "r", "--only", "image", "--json").json["probes"] == probed["probes"]
    assert "verbosity" in rmtui("probe", "r", "--only", "verbosity", "--json").json["probes"]
    assert rmtui("resume", "half", "--json").json["counts"]["failed"] == 0
    trial = Trial(there, find_run(there, "r"))
    ((attempt,),) = trial.attempts(trial.recipe(), [0])
    trial.close()
    assert attempt.after.scores == pytest.approx(attempt.before.scores, abs=1e-5)

    command = shlex.split(report["repeat"]["command"])[1:]
    again = rmtui(*command, *second_store, "--json").json
    assert (again["work"]["tokens_evaluated"] > 0, again["groups"]) == (True, first["groups"])
    assert sql(SCORES.format(again["run"]), *second_store)[0]["s"] == pytest.approx(scores["s"])
    assert rmtui("data", "export", "r", "--out", tmp_path / "exported").code == 0

    store.path = there.path
    async with tui("r") as ui:
        await ui.press("f")
        await ui.pick("all")
        await ui.press("enter")
        await ui.sees("Chosen", "▀▀▀")


def test_every_kind_of_run_and_finding_arrives(rmtui, sql, tmp_path, arrive):
    """The released store fills every view that it has."""

    def seen():
        names = sql(
            "SELECT view_name FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal"
        )
        places = ["data_path", "settings", "messages", "change", "detail", "candidate", "reference"]
        places += ["reviewer"]
        with duckdb.connect(open_store().path, read_only=True) as connection:
            query = f"SELECT COLUMNS(lambda c: c NOT IN {places}) FROM {{view_name}} ORDER BY ALL"
            return {
                name["view_name"]: connection.execute(query.format(**name)).fetchall()
                for name in names
            }

    with copy_in(tmp_path / "old"):
        runs = [run["run"] for run in sql("FROM runs")]
        assert rmtui("jury", "head", "judge", "--name", "jury").code == 0
        packed = rmtui("pack", *runs, "jury", "--out", pack := tmp_path / "all", "--with-model")
        assert packed.code == 0, packed.err
        before = seen()
    shutil.rmtree(tmp_path / "old")
    assert holders(pack, tmp_path) == []
    arrive(pack)
    for view, rows in seen().items():
        assert str(rows).replace(": ", ":") == str(before[view]).replace(": ", ":"), view
    assert rmtui("probe", "jury", "--only", "verbosity", "--limit", 1).code == 0


def test_what_a_run_rests_on_comes_along(rmtui, sql, write_rows, tmp_path, arrive):
    data = write_rows(pairs(6))
    for name in ("longer", "shorter", "random"):
        rmtui("run", data, "--model", f"baseline:{name}", "--name", name)
    assert rmtui("jury", "longer", "shorter", "--name", "jury").code == 0
    assert rmtui("bon", "longer", "--gold", "random").code == 0
    assert rmtui("sweep", write_rows(pairs(3), "few.jsonl"), *LONGER, "--name", "s").code == 0
    listed = rmtui("pack", "jury", "s", "--out", pack := tmp_path / "pack", "--json").json
    assert "also rest on random" in listed["warnings"][0]
    assert holders(pack, "random") == []
    arrive(pack)
    (cell,) = sql("SELECT run FROM sweeps")
    assert "baseline:longer" in rmtui("sweep", "s").out
    assert {run["run"] for run in sql("FROM runs")} == {"jury", "longer", "shorter", cell["run"]}


def test_only_images_are_copied_and_no_path_is(rmtui, sql, store, write_rows, tmp_path, arrive):
    (tmp_path / "key.png").write_text("a private key")
    rows = [*pairs(1, image="key.png"), *pairs(2, image="missing{}.png"), *pairs(1, image="0.png")]
    rows += [{"prompt": "unselected", "chosen": "a", "rejected": "b"}]
    rmtui("run", write_rows(rows[:-1]), *LONGER, "--name", f"{LOGIN}-run")
    rmtui("run", write_rows(rows), *LONGER, "--name", "other")
    review(store, f"{LOGIN}-run", 2)
    listed = rmtui("pack", f"{LOGIN}-run", "--out", pack := tmp_path / "pack", "--json").json
    assert listed["images"] == [str(tmp_path / "0.png")]
    assert "Left out: 3 images" in listed["warnings"][0]
    assert holders(pack, "private key", "unselected", LOGIN, tmp_path) == []
    # A missing image is known by its path, so its item has another hash now.
    run = find_run(there := arrive(pack), "someone-run")
    assert dict(with_reviews(there, [run], True)[0].corrections).keys() == {2}
    assert len({row["item"] for row in sql("FROM items")}) == 4


@pytest.mark.parametrize("command", ["pack", "data export"])
def test_only_the_datas_own_pictures_leave(rmtui, tmp_path, command):
    """Before and after a move, whether the data names another by its path or through a link."""
    for name in ("data", "private"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (9, 9), "red").save(own := tmp_path / "data/0.png")
    Image.new("RGB", (9, 9), "teal").save(secret := tmp_path / "private/1.png")
    own.with_name("1.png").symlink_to(secret)
    for name, image in {"own": "0.png", "linked": "1.png", "prying": "../private/1.png"}.items():
        (data := own.with_name(f"{name}.jsonl")).write_text(json.dumps(pairs(1, image=image)[0]))
        rmtui("run", data, *LONGER, "--name", name)
    for place in ("data", "moved"):
        own.parent.rename(tmp_path / place)
        words = (*command.split(), "--out", out := tmp_path / f"{place}-out")
        for name in ("prying", "linked"):
            refused = rmtui(*words, name)
            assert (refused.code, f"{secret} lies outside" in refused.err) == (2, True)
        assert not out.exists()
        assert rmtui(*words, "own", "--json").json["warnings"] == []
    words = (*command.split(), "prying", "--out")
    assert rmtui(*words, tmp_path / "all", "--image-root", secret.parent).code == 0
    if command == "pack":
        secret.unlink()
        assert rmtui(*words, pack := tmp_path / "rest").code == 0
        assert not [name for name in members(pack) if name.startswith(("images", "previews"))]


def test_a_path_that_a_model_read_stays_and_is_pointed_out(rmtui, write_rows, tmp_path):
    rows = [{"prompt": f"Open {tmp_path}/x", "chosen": "/usr/bin/env", "rejected": "b"}]
    rmtui("run", write_rows(rows), *LONGER, "--name", "r")
    packed = rmtui("pack", "r", "--out", pack := tmp_path / "pack")
    assert f"tables/items.jsonl mentions {tmp_path}" in packed.err
    assert json.loads(members(pack)["tables/items.jsonl"])["responses"] == ["/usr/bin/env", "b"]


def test_without_its_model(rmtui, write_rows, tiny_bundle, tmp_path, arrive, home):
    model = shutil.copytree(tiny_bundle, tmp_path / "model")
    rmtui("run", write_rows(pairs(2)), "--model", model, "--name", "r")
    with (model / "tokenizer.json").open("a") as file:
        file.write("a secret")
    refused = rmtui("pack", "r", "--out", pack := tmp_path / "pack", "--with-model")
    assert (refused.code, "not the file" in refused.err, pack.exists()) == (2, True, False)
    assert rmtui("pack", "r", "--out", pack).code == 0
    assert not [name for name in members(pack) if name.startswith("models/")]
    shutil.rmtree(model)
    arrive(pack)
    refused = rmtui("probe", "r", "--only", "verbosity")
    assert (refused.code, "no copy of it was found" in refused.err) == (2, True)
    command = shlex.split(refused.err.splitlines()[-1])[1:]
    command[command.index("--model") + 1] = tiny_bundle
    assert "2 already done" in rmtui(*command).err
    assert rmtui("probe", "r", "--only", "verbosity").code == 0


@pytest.mark.parametrize(
    ("kind", "text", "scrubbed"),
    [
        ("prose", "/data/rm/my photos/a.png is missing", "folder-1/a.png is missing"),
        ("prose", r"No C:\Users\rm\a.png, rm.", "No folder-1/a.png, someone."),
        ("prose", "See file:///home/rm or ~rm/x/y", "See folder-1/someone or folder-2/y"),
        ("prose", "</a></b> 1/2/3 http://h/a/b firm", None),
        ("value", "/mnt/other disk/x y.raw", "folder-1/x y.raw"),
        ("value", '["/home/jo/a.png"]', '["folder-1/a.png"]'),
        ("value", "shots/rm/a.png", "shots/someone/a.png"),
        ("value", "rm-bench runs /usr/bin/env", None),
        ("record", {"rules": "rm-bench", "run": "rm-1"}, {"rules": "rm-bench", "run": "someone-1"}),
    ],
)
def test_scrubbing(monkeypatch, kind, text, scrubbed):
    monkeypatch.setenv("LOGNAME", "rm")
    assert getattr(Scrubber(["/data/rm/my photos"]), kind)(text) == (scrubbed or text)


@pytest.mark.no_shortcuts
def test_rows_that_need_more_memory(rmtui, sql, write_rows, tmp_path, arrive, monkeypatch):
    monkeypatch.setitem(packing._LIMITS, "memory_limit", "4MB")
    prompt = random.randbytes(2**21).hex()
    rmtui("run", write_rows(pairs(1, prompt=prompt)), *LONGER, "--name", "r")
    rmtui("pack", "r", "--out", pack := tmp_path / "pack")
    arrive(pack)
    assert sql("SELECT prompt FROM items") == [{"prompt": prompt}]


def test_a_servers_address_stays_behind(rmtui, store, write_rows, tmp_path, arrive):
    rmtui("run", write_rows(pairs(2)), *LONGER, "--name", "r")
    run, recipe = find_run(store, "r"), load_recipe("judge").stated()
    scorer = {"model": "http://127.0.0.1:4321/v1", "served_model": "/srv/m/7b", "recipe": recipe}
    with store.write() as connection:
        update_run(connection, run, run.settings | {"scorer": scorer})
    rmtui("pack", "r", "--out", pack := tmp_path / "pack", "--with-model")
    assert holders(pack, ":4321", "/srv/") == []
    arrive(pack)
    assert (
        "--model http://127.0.0.1:8080" in rmtui("report", "r", "--json").json["repeat"]["command"]
    )
    assert rmtui("resume", "r").code == 2


def test_the_pack_knows_every_table_and_every_column_of_text(store):
    """Enter a new one in `TABLES`. A path that rmtui follows needs rules in sharing/rows.py."""
    query = """SELECT table_name, list(column_name) FILTER (
            column_name <> 'run_id' AND regexp_matches(data_type, 'VARCHAR|JSON|BLOB'))
        FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
        WHERE schema_name = 'stored' GROUP BY 1"""
    with store.read() as connection:
        found = dict(connection.execute(query).fetchall())
    texts = {table: sorted(found[table] or ()) for table in found.keys() - set(NOT_PACKED)}
    assert texts == {name: sorted(" ".join(table[1:]).split()) for name, table in TABLES.items()}


def test_the_pack_knows_every_setting():
    """One that holds a path which rmtui follows needs rules in sharing/rows.py."""
    from rmtui.data.plan import ReadingPlan
    from rmtui.settings import RunSettings

    known = {
        RunSettings: "scorer selection stopped facts training import optimisation jury reading "
        "data_notes left_out rows_selected versions merged",
        ReadingPlan: "format files columns labels image_root encoding notes options",
        api.ScorerSpec: "model kind recipe reference generate votes temperature top_p seed device "
        "max_new_tokens image_size no_images max_tokens reuse arithmetic refine reduce "
        "served_model",
    }
    for record, names in known.items():
        assert set(record.__annotations__) == set(names.split())


@pytest.mark.no_shortcuts
def test_a_pack_of_the_first_format_opens(rmtui, sql, arrive):
    """It is never written again: it stands for the packs that people have."""
    there = arrive(Path(__file__).parents[1] / "released" / "format-1.rmtui")
    report = rmtui("report", "longer", "--json").json
    assert (report["n"], report["accuracy"]) == (3, pytest.approx(0.5))
    assert sql("SELECT verdict FROM reviews") == [{"verdict": "wrong"}]
    assert sql("SELECT count(*) > 0 AS found FROM variants") == [{"found": True}]
    with there.read() as connection:
        items = load_items(connection, find_run(there, "longer").dataset, range(3))
    assert [item.images[0].is_intact() for item in items] == [True] * 3
