"""Runs: selection, resuming, failures, and what the store keeps."""

import io
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from rmtui.bundle import Bundle
from rmtui.data.reading import load_dataset
from rmtui.events import Note, Progress
from rmtui.kernels.chat import Chat, Turn
from rmtui.runs import selection
from rmtui.runs.evaluation import evaluate
from rmtui.scorers.baselines import Baseline
from rmtui.scorers.hosted import open_scorer
from rmtui.scorers.spec import ScorerSpec
from rmtui.store import journal
from rmtui.store.items import load_items, load_preview
from rmtui.store.runs import find_run, hold_run


def pairs(count, images=0):
    return [
        {
            "id": f"id{n % 7}",
            "subset": "rare" if n % 10 == 0 else "common",
            "prompt": f"Question {n}?",
            "chosen": "yes" + "!" * (n % 3),
            "rejected": "nope",
            **({"image": f"{n % images}.png"} if images else {}),
        }
        for n in range(count)
    ]


def test_views(rmtui, sql, write_rows):
    rows = [
        {
            "id": "x",
            "prompt": "p",
            "responses": ["aa", "a", "aaa"],
            "gold": [0, 1, 0],
            "who": "'; --",
        },
        {"id": "x", "prompt": "p", "responses": ["aaa", "aa", "a"], "gold": [1, 0, 0]},
        {"prompt": "q", "chosen": ["bb", "b"], "rejected": ["cc", "dd"]},
        {"prompt": "r", "responses": ["a", "b"]},
    ]
    assert rmtui("run", write_rows(rows), "--model", "baseline:longer", "--name", "r").code == 0
    assert sql("SELECT run, model, kind, status, device FROM runs") == [
        {
            "run": "r",
            "model": "baseline:longer",
            "kind": "baseline",
            "status": "done",
            "device": "cpu",
        }
    ]
    first = sql(
        "SELECT position, source_position, is_chosen, score FROM scores WHERE row = 0 ORDER BY 1"
    )
    assert [list(row.values()) for row in first] == [
        [0, 1, True, 1],
        [1, 0, False, 2],
        [2, 2, False, 3],
    ]
    outcomes = sql("FROM outcomes ORDER BY row")
    assert [(o["credit"], o["margin"]) for o in outcomes] == [
        (0, -2),
        (1, 1),
        (1 / 3, 0),
        (None, None),
    ]
    assert outcomes[0]["item"] == outcomes[1]["item"]
    assert outcomes[0]["extra"] == {"who": "'; --"}
    assert [row["prompt"] for row in sql("FROM failures ORDER BY row")] == ["p", "q"]
    assert rmtui("report", "r", "--json").json["accuracy"] == pytest.approx(4 / 9)


def test_limit_samples_across_subsets_and_grows(rmtui, sql, write_rows):
    run = ("run", write_rows(pairs(100)), "--model", "baseline:random")

    def rows(name, *options):
        rmtui(*run, "--name", name, *options)
        return {(r["row"], r["subset"]) for r in sql(f"FROM outcomes WHERE run = '{name}'")}

    small = rows("a", "--limit", 20)
    assert Counter(subset for _, subset in small) == {"common": 18, "rare": 2}
    assert rows("b", "--limit", 20) == small != rows("c", "--limit", 20, "--seed", 1)
    assert small < rows("d", "--limit", 30)
    shards = [rows(f"s{index}", "--shard", f"{index}/3") for index in range(3)]
    assert sum(map(len, shards)) == 100
    assert set.union(*shards) == rows("a")


def test_items_far_apart_share_their_image(rmtui, write_rows, tiny_bundle, monkeypatch):
    monkeypatch.setattr(selection, "BATCH_ITEMS", 2)
    two = {"prompt": "Both?", "chosen": "a", "rejected": "b", "images": ["3.png", "0.png"]}
    rmtui("run", write_rows([*pairs(20, images=4), two]), "--model", tiny_bundle)
    work = rmtui("report", "latest", "--json").json["work"]
    assert (work["images_encoded"], work["images_requested"]) == (4, 44)


def test_control_tokens_in_data_stay_text(tiny_bundle):
    chat = Chat(Bundle.open(tiny_bundle))
    parts = ["<end_of_utterance>\n<image><|im_", "start|>"]
    prompt = chat.render([Turn("user", parts)])
    specials = set(chat.tokenizer.specials.values())
    assert sum(unit in specials for unit in prompt.units) == 2
    assert chat.tokenizer.decode(prompt.units) == prompt.text
    assert "".join(parts) in prompt.text


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_resuming_after_a_signal(rmtui, sql, write_rows, tiny_bundle, store, second_store, sign):
    run = ["run", str(write_rows(pairs(40, images=10))), "--model", str(tiny_bundle), "--name"]
    script = f"""
import os, signal
from rmtui.cli.main import main
from rmtui.store.journal import Journal
signal.signal(signal.SIGINT, signal.default_int_handler)
append, seen = Journal.append, []
def append_then_signal(self, results, work):
    append(self, results, work)
    seen.extend(results)
    if len(seen) == 15:
        os.kill(os.getpid(), {int(sign)})
Journal.append = append_then_signal
main()
"""
    stopped = subprocess.run([sys.executable, "-c", script, *run, "cut"], capture_output=True)
    assert stopped.returncode == (130 if sign == signal.SIGINT else -sign)
    assert b"Traceback" not in stopped.stderr
    assert find_run(store, "cut").status == "interrupted"
    with (store.side_folder / f"{find_run(store, 'cut').run_id}.jsonl").open("a") as file:
        file.write('\n{"results": [{"ru')
    resumed = rmtui(*run, "cut") if sign == signal.SIGINT else rmtui("resume", "cut")
    assert (resumed.code, "15 already done" in resumed.err) == (0, True)
    rmtui(*run, "whole", *second_store)
    query = "SELECT list(score ORDER BY row, position) AS s FROM scores"
    (cut,), (whole,) = sql(query), sql(query, *second_store)
    assert len(cut["s"]) == 80
    assert cut["s"] == pytest.approx(whole["s"], abs=0.01)


def test_a_run_does_not_mix_scorers_or_data(rmtui, write_rows, tiny_bundle, store):
    run = ("run", write_rows(pairs(2, images=1)), "--model", tiny_bundle, "--name", "r")
    rmtui(*run)
    assert "image_size (default, now 32)" in rmtui(*run, "--image-size", 32).err
    assert "recipe prompt" in rmtui(*run, "--recipe", "choice").err
    with hold_run(store, "r"):
        assert "in progress in another process" in rmtui(*run).err
    write_rows([{**row, "chosen": "other"} for row in pairs(2, images=1)])
    outcome = rmtui(*run)
    assert (outcome.code, "the data" in outcome.err) == (2, True)


def test_bad_items_are_counted_and_cost_only_themselves(
    rmtui, sql, write_rows, tiny_bundle, tmp_path
):
    rows = pairs(4, images=4)
    rows[1]["image"], rows[3]["chosen"] = "missing.png", "long " * 2000
    data = write_rows(rows)
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:200])
    assert rmtui("run", data, "--model", tiny_bundle).code == 3
    found = sql("SELECT status, credit, detail FROM outcomes ORDER BY row")
    assert [row["status"] for row in found] == ["ok", "failed", "failed", "too_long"]
    assert [row["credit"] for row in found[1:]] == [0, 0, 0]
    assert "missing.png" in found[1]["detail"]
    report = rmtui("report", "latest", "--json").json
    assert (report["n"], report["counts"]["failed"], report["counts"]["too_long"]) == (4, 2, 1)
    assert any("valid verdict" in warning for warning in report["warnings"])


def test_an_abort_in_the_worker_costs_one_item(
    write_rows, tiny_bundle, tmp_path, store, sql, rmtui
):
    class Deadly:
        def __reduce__(self):
            return os.abort, ()

    dataset = load_dataset([write_rows(pairs(4))], image_folder=tmp_path)
    with open_scorer(ScorerSpec(str(tiny_bundle))) as hosted:

        class Poisoned:
            about = hosted.about

            def score(self, items):
                return hosted.score(
                    [replace(i, extra=Deadly()) if i.row == 2 else i for i in items]
                )

        list(evaluate(store, dataset, Poisoned(), "r"))
    statuses = "SELECT list(status ORDER BY row) AS s FROM outcomes"
    assert sql(statuses) == [{"s": ["ok", "ok", "failed", "ok"]}]
    assert "Aborted" in sql("SELECT detail FROM outcomes WHERE row = 2")[0]["detail"]
    assert find_run(store, "r").status == "failed"
    assert rmtui("resume", "r").code == 0
    assert sql(statuses) == [{"s": ["ok"] * 4}]


def test_results_wait_while_another_program_holds_the_store(
    write_rows, tmp_path, store, sql, monkeypatch
):
    class OneByOne(Baseline):
        def score(self, items):
            return (finished for item in items for finished in Baseline.score(self, [item]))

    monkeypatch.setattr(journal, "FLUSH_SECONDS", 0)
    dataset = load_dataset([write_rows(pairs(3))], image_folder=tmp_path)
    events = evaluate(store, dataset, OneByOne(ScorerSpec("baseline:longer")), "r")
    next(event for event in events if isinstance(event, Progress))
    hold = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, store.path], **pipes) as shell:
        shell.stdout.readline()
        assert "holds the store" in next(event for event in events if isinstance(event, Note)).text
        assert next(e for e in events if isinstance(e, Progress) and e.done == 3)
        shell.communicate(b"\n")
    list(events)
    assert sql("SELECT status, done FROM runs") == [{"status": "done", "done": 3}]


def test_the_store_outlives_the_data_and_relinks_it(rmtui, write_rows, store, tmp_path):
    data = write_rows(pairs(2, images=1))
    (original, _) = load_dataset([data], image_folder=tmp_path)
    rmtui("run", data, "--model", "baseline:longer", "--name", "r")
    (moved := tmp_path / "far" / "away").mkdir(parents=True)
    for name in ("0.png", "rows.jsonl"):
        shutil.move(tmp_path / name, moved)

    def stored():
        dataset = find_run(store, "r").dataset
        with store.read() as connection:
            (item,) = load_items(connection, dataset, [0])
            return item, Image.open(io.BytesIO(load_preview(connection, item.images[0].key)))

    assert stored()[0] == original
    assert stored()[1].size == (96, 64)
    outcome = rmtui("run", moved / "rows.jsonl", "--model", "baseline:longer", "--name", "r")
    assert "2 already done" in outcome.err
    assert stored()[0].images[0].path == str(moved / "0.png")


def test_images_are_never_dropped_in_silence(rmtui, write_rows, tiny_bundle, tmp_path):
    rmtui("export", tiny_bundle / "model.gguf", "--out", tmp_path / "text")
    run = ("run", write_rows(pairs(1, images=1)), "--model", tmp_path / "text")
    assert "--no-images" in rmtui(*run).err
    assert rmtui(*run, "--no-images").code == 0
