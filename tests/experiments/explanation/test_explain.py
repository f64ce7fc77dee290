"""`rmtui explain RUN --row N`: the effects against transformers, and the search on planted ones."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import rich_rows
import torch
import transformers
from PIL import Image
from reference import VisionReference, chat_ids, tiny_llama
from tiny_towers import in_transformers, write_clip

import rmtui as api
from rmtui.experiments.explanation.explaining import explain
from rmtui.experiments.explanation.report import findings
from rmtui.experiments.explanation.search import BUDGET, Search
from rmtui.experiments.explanation.stored import load_explanation
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.store.findings import mark_stale
from rmtui.store.runs import find_run

PAIR = {"prompt": "What?", "chosen": "A red <b> car. It is old.", "rejected": "A café 猫."}
PHOTO = PAIR | {"image": "a.png"}
ASKING = {
    "rating": "{prompt} {response}",
    "judge": "{prompt} A: {response_a} B: {response_b}",
}


@pytest.fixture
def explained(rmtui, write_rows):
    def run_and_explain(row, model, *options):
        made = rmtui("run", write_rows([row]), "--model", model, "--name", "r", *options)
        assert made.code == 0, made.err
        return rmtui("explain", "r", "--row", 0, "--json").json

    return run_and_explain


def assert_spans(response, score, tolerance=2e-3):
    """`score` is the reference's, for another text in this response's place."""
    text = response["text"]
    assert response["score"] == pytest.approx(score(text), abs=tolerance)
    assert "word" in {span["level"] for span in response["spans"]}
    for span in response["spans"]:
        assert text[span["start"] : span["end"]] == span["text"]
        rest = " ".join((text[: span["start"]] + text[span["end"] :]).split())
        expected = response["score"] - score(rest.replace(" .", "."))
        assert span["effect"] == pytest.approx(expected, abs=tolerance), span


def painted_out(path, box):
    pixels = np.array(Image.open(path))
    height, width, _ = pixels.shape
    left, top, right, bottom = (np.array(box) * [width, height, width, height]).astype(int)
    median = np.sort(pixels.reshape(-1, 3), axis=0)[width * height // 2]
    pixels[top:bottom, left:right] = median
    Image.fromarray(pixels).save(covered := path.with_name("covered.png"))
    return covered


@pytest.mark.parametrize("kind", ASKING)
def test_raters_and_judges_match_transformers(
    kind, explained, tiny_bundle, tiny_checkpoint, tmp_path
):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        f'kind = "{kind}"\nprompt = "{ASKING[kind]}"\nprefill = "So:"\nlabels = ["A", "B"]'
    )
    found = explained(PHOTO, tiny_bundle, "--recipe", recipe, "--image-size", 64)["responses"][1]
    reference = VisionReference(tiny_checkpoint)

    def odds(image, **texts):
        question = ASKING[kind].format(prompt=PAIR["prompt"], **texts)
        logprobs = reference.forward(reference.encode(image, question, reply=" So:", size=64))[0][
            -1
        ]
        return (logprobs[reference.token("A")] - logprobs[reference.token("B")]).item()

    def score(text, image=tmp_path / "a.png"):
        if kind == "rating":
            return odds(image, response=text)
        first = odds(image, response_a=text, response_b=PAIR["chosen"])
        return (first - odds(image, response_a=PAIR["chosen"], response_b=text)) / 2

    assert_spans(found, score)
    assert len(found["regions"]) == 16
    for region in found["regions"][1::5]:
        rest = score(found["text"], painted_out(tmp_path / "a.png", region["box"]))
        assert region["effect"] == pytest.approx(found["score"] - rest, abs=2e-3)
    assert max(abs(region["effect"]) for region in found["regions"][1::5]) > 0.01
    with api.open_scorer(tiny_bundle, recipe=str(recipe)) as scorer:
        blind = scorer.score(PAIR["prompt"], [PAIR["chosen"], PAIR["rejected"]])[1]
    assert found["score_without_images"] == pytest.approx(blind, abs=2e-3)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model, tokenizer = tiny_llama(folder / "source")
    return (
        model,
        tokenizer,
        export(folder / "source", folder / "b", ExportOptions(quant="f32")).folder,
    )


def talk(text):
    return [{"role": "user", "content": PAIR["prompt"]}, {"role": "assistant", "content": text}]


@torch.no_grad()
def test_an_implicit_reward_matches_transformers(explained, llama):
    model, tokenizer, bundle = llama

    def score(text):
        ids = torch.tensor(chat_ids(tokenizer, talk(text)))
        asked = len(chat_ids(tokenizer, talk(text)[:1], add_generation_prompt=True))
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1)
        return logprobs.gather(1, ids[1:, None])[asked - 1 :].sum().item()

    assert_spans(explained(PAIR, bundle, "--as", "implicit")["responses"][1], score, 0.02)


@torch.no_grad()
def test_a_head_matches_transformers(explained, tmp_path):
    classifier = transformers.LlamaForSequenceClassification
    model, tokenizer = tiny_llama(tmp_path / "source", classifier, num_labels=1)
    bundle = export(tmp_path / "source", tmp_path / "b", ExportOptions(quant="f32")).folder
    for response in explained(PAIR | {"chosen": "A red car. It is old."}, bundle)["responses"]:
        assert_spans(
            response, lambda t: model(torch.tensor([chat_ids(tokenizer, talk(t))])).logits.item()
        )


def test_a_response_s_own_image_has_regions_for_it_alone(explained, write_rows, tmp_path):
    write_rows([{"images": ["a.png", "b.png"]}])
    bundle = export(source := write_clip(tmp_path / "s", "gelu"), tmp_path / "clip").folder
    sides = {
        s: [{"type": "image", "image": f"{n}.png"}] for s, n in (("chosen", "a"), ("rejected", "b"))
    }
    first, second = explained({"prompt": "a cat", **sides}, bundle)["responses"]
    assert [[r["image"] for r in each["regions"]] for each in (first, second)] == [
        [0] * 16,
        [1] * 16,
    ]
    assert (second["spans"], second["score_without_images"]) == ([], None)
    region = second["regions"][6]
    rest = in_transformers(source)(
        Image.open(painted_out(tmp_path / "b.png", region["box"])), ["a cat"]
    )[0]
    assert region["effect"] == pytest.approx(second["score"] - rest, abs=0.01)


def items_of(*responses):
    return list(api.from_rows([{"prompt": "What?", "responses": list(responses)}]))


def searched(scorer, *responses):
    search = Search(items_of(*responses)[0], scorer)
    list(search.text())
    return search


@pytest.mark.parametrize("kind", ["rating", "judge"])
def test_long_responses_reach_words_within_the_budget(llama, kind):
    texts = [" ".join(f"{word} {n} is a b c." for n in range(20)) for word in ("Up", "Down")]
    with api.open_scorer(llama[2], kind=kind) as scorer:
        scorer.results(items_of(*texts))
        cold = scorer.work
        search = searched(scorer, *texts)
    spent = scorer.work.tokens_evaluated - 2 * cold.tokens_evaluated
    assert spent <= 1.02 * BUDGET * cold.tokens_requested
    for effects in search.effects:
        assert {"sentence", "word"} <= {span.level for span in effects.spans}


def test_every_variant_is_shown_in_the_original_s_orders(llama, monkeypatch):
    with api.open_scorer(llama[2], recipe="choice") as scorer:
        orders, results = set(), scorer.results

        def watched(items):
            found = results(items)
            orders.update(frozenset(given.shown for given in each.inputs) for each in found)
            return found

        monkeypatch.setattr(scorer, "results", watched)
        search = searched(scorer, "a b c", "d e f", "g h i")
    assert len(orders) == 1
    assert [len(effects.spans) for effects in search.effects] == [3, 3, 3]


def test_noise_is_seldom_called_an_effect():
    """Under a random baseline, each score is a new draw. The same one is in all of its effects."""
    with api.open_scorer("baseline:random") as scorer:
        searches = [searched(scorer, f"a b c {n}", f"d e f {n}") for n in range(50)]
    clear = [span.clear for s in searches for effects in s.effects for span in effects.spans]
    assert len(clear) == 400
    assert sum(clear) <= 60


def test_a_conversation_s_labels_and_calls_are_kept(explained):
    found = explained(rich_rows.ROWS[2], "baseline:longer")
    spans = found["responses"][0]["spans"]
    sentences = [span for span in spans if span["level"] == "sentence"]
    assert [span["text"] for span in sentences] == [
        *("A tool knows.", "I will look.", "14:05", "09:30", "At 14:05.")
    ]
    assert [span["effect"] for span in sentences] == [13, 12, 5, 5, 9]
    assert "Tool calls were kept as they are." in found["notes"]


def test_it_is_stored_shown_and_removed(explained, rmtui, sql, store, every_format, tmp_path):
    found = explained(PAIR | {"rejected": "a b"}, "baseline:longer")
    spans = [span for response in found["responses"] for span in response["spans"]]
    columns = '* EXCLUDE (run, row, position, stale, stop), stop AS "end"'
    assert sql(f"SELECT {columns} FROM span_effects") == spans
    assert sql("SELECT score, span_floor FROM explanations")[1] == {"score": 3, "span_floor": 2}
    again, pages = every_format("explain", "r", "--row", 0)
    assert again == found
    for page in pages:
        assert "raises its score most (+4)" in page
        assert "too small to mean anything" in page
    assert "old[+4]" in pages[0]
    rmtui("report", "r", "--out", tmp_path / "report.html")
    for page in (pages[2], (tmp_path / "report.html").read_text()):
        assert "old<sub>+4</sub>" in page
        assert "red <b>" not in page
    run = find_run(store, "r")
    with pytest.raises(StopIteration):
        next(explain(store, run, 0))
    with store.write() as connection:
        mark_stale(connection, run.run_id)
    assert load_explanation(store, run, 0) is None
    assert rmtui("explain", "r", "--row", 0, "--json").json == found
    assert sql("SELECT stale FROM explanations") == [{"stale": False}] * 2
    assert rmtui("runs", "delete", "r", "--yes").code == 0
    assert sql("FROM stored.explanations") == []


def test_it_grows_can_be_closed_and_needs_the_run_s_model(
    rmtui, write_rows, store, tiny_bundle, tmp_path, sql
):
    bundle = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    rmtui("run", write_rows([PHOTO]), "--model", bundle, "--image-size", 64, "--name", "r")
    run = find_run(store, "r")
    with api.open_scorer(bundle, image_size=64) as scorer:
        events = explain(store, run, 0, lambda: scorer)
        first, second = (next(events).explanation.responses[0] for _ in range(2))
        assert (first.spans, second.spans[0].text) == ([], "A red <b> car.")
        events.close()
        assert load_explanation(store, run, 0) is None
        list(explain(store, run, 0, lambda: scorer))
    assert len(sql("FROM region_effects")) == 32
    assert (
        "Regions of image 1" in rmtui("explain", "r", "--row", 0, "--page", tmp_path / "x.html").out
    )
    assert (tmp_path / "x.html").read_text().count('<span class="map"><img') == 2
    with store.write() as connection:
        mark_stale(connection, run.run_id)
    (tmp_path / "a.png").write_bytes(b"other")
    assert "has moved or changed" in rmtui("explain", "r", "--row", 0).err
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"stop_tokens": [7]}))
    refused = rmtui("explain", "r", "--row", 0)
    assert (refused.code, "no longer the scorer" in refused.err) == (2, True)


def test_refusals(rmtui, write_rows, llama):
    rmtui("import", write_rows([PAIR | {"scores": [1, 0]}]), "--name", "imported")
    data = write_rows([PAIR], "pair.jsonl")
    rmtui("run", data, "--model", llama[2], "--name", "long", "--max-tokens", 9)
    votes = ("--votes", 2, "--max-new-tokens", 1)
    rmtui("run", data, "--model", llama[2], "--name", "drawn", *votes)
    for run, row, words in [
        ("drawn", 0, "drawn at random"),
        ("imported", 0, "no model to ask"),
        ("long", 0, "too_long"),
        ("long", 1, "no result for row 1"),
        ("long", 10**30, "no result for row"),
    ]:
        refused = rmtui("explain", run, "--row", row)
        assert (refused.code, words in refused.err) == (2, True), refused.err


def test_a_blank_region_costs_nothing_and_the_drawn_one_is_named(tiny_bundle, tmp_path):
    drawing = Image.new("RGB", (64, 64), "white")
    drawing.paste("red", (34, 18, 46, 30))
    drawing.save(tmp_path / "a.png")
    item = api.from_rows([PHOTO | {"image": str(tmp_path / "a.png")}])[0]
    with api.open_scorer(tiny_bundle, kind="rating", image_size=64) as scorer:
        list((search := Search(item, scorer)).images())
    assert scorer.work.images_encoded == 3
    effects = search.effects[0]
    assert [r.box for r in effects.regions if r.effect] == [[0.5, 0.25, 0.75, 0.5]]
    regions = [replace(region, clear=bool(region.effect)) for region in effects.regions]
    assert "row 2, column 3 of image 1" in " ".join(findings(replace(effects, regions=regions)))
