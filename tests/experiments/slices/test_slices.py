"""`rmtui explain RUN`, and the encodings behind its clusters."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from planted_slices import World
from reference import VisionReference
from tiny_towers import write_clip

from rmtui import from_rows
from rmtui.experiments.slices.encodings import _build_encoder
from rmtui.exporters.export import export
from rmtui.scorers.hidden import backbone_setup
from rmtui.scorers.spec import ScorerSpec, resolve
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import Review, save_reviews
from rmtui.store.runs import find_run


def test_a_planted_word_through_import_and_then_reviewed_away(
    rmtui, write_rows, every_format, store, monkeypatch
):
    world = World(2, words=9)
    credits, _ = world.outcomes(0.8, "rejected word", 0.3)
    rows = [
        row | {"scores": [credit + n / 1e4, 0.5], "correct": bool(credit), "gap": credit + n / 1e4}
        for n, (row, credit) in enumerate(zip(world.rows, credits, strict=True))
    ]
    rmtui("import", write_rows(rows), "--name", "r")
    found, texts = every_format("explain", "r")
    first, planted = found["slices"][0], np.flatnonzero(world.planted["rejected word"]).tolist()
    assert first["description"] == 'only the rejected response has "surely"'
    assert (first["rows"], first["accuracy"]) == (planted, pytest.approx(credits[planted].mean()))
    assert not credits[first["worst"]].any()
    assert all(
        "surely" in text and "correct, gap" in text and "no bundle" in text for text in texts
    )
    with monkeypatch.context() as patch:
        patch.setattr("rmtui.experiments.slices.gathering._SAMPLE", 700)
        assert rmtui("explain", "r", "--json").json["slices"][0] == first

    run = find_run(store, "r")
    with store.write() as connection:
        items = StoredRun(connection, run).items([n for n in planted if not credits[n]])
        save_reviews(connection, [Review.of(item, "me", [1]) for item in items])
    assert "--reviews" in rmtui("explain", "r", "--json").json["warnings"][0]
    assert rmtui("explain", "r", "--reviews", "--json").json["slices"] == []


def test_runs_with_nothing_to_search(rmtui, write_rows):
    pair = {"prompt": "p", "chosen": "a", "rejected": "bb"}
    rmtui("run", write_rows([pair] * 40), "--model", "baseline:longer", "--name", "one")
    assert "too few different items" in rmtui("explain", "one").out
    unlabelled = write_rows([{"prompt": "p", "responses": ["a", "b"]}], "other.jsonl")
    rmtui("run", unlabelled, "--model", "baseline:longer", "--name", "none")
    refusal = rmtui("explain", "none")
    assert (refusal.code, "--row N" in refusal.err) == (2, True)
    assert rmtui("explain", "one", "--row", 0, "--reviews").code == 2


def encodings(setup, path, text):
    encoder = _build_encoder(setup)
    for prompt in ({"type": "image", "image": str(path)}, {"type": "text", "text": text}):
        rows = [{"prompt": [{"role": "user", "content": [prompt]}], "responses": ["a", "b"]}]
        (finished,) = encoder.score(list(from_rows(rows)))
        yield np.array(finished.results[0].readings[0].outputs)


def direction(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1).mean(0).detach().numpy()


@pytest.fixture
def photo(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_causal_model_s_encodings_are_those_of_transformers(tiny_bundle, tiny_checkpoint, photo):
    image, text = encodings(backbone_setup(ScorerSpec(str(tiny_bundle))), photo, "Cats?")
    reference = VisionReference(tiny_checkpoint)
    inputs, model = reference.encode(photo, ""), reference.model.model
    tiles = model.connector(model.vision_model(inputs["pixel_values"][0]).last_hidden_state)
    assert image == pytest.approx(direction(tiles.flatten(0, 1)), abs=2e-3)
    turn = [{"role": "user", "content": [{"type": "text", "text": "Cats?"}]}]
    written, encode = reference.processor.apply_chat_template(turn), reference.processor.tokenizer
    start = len(encode(written[: written.index(" Cats?")])["input_ids"])
    hidden = reference.forward(encode(written, return_tensors="pt"))[1]
    assert text == pytest.approx(direction(hidden[start:]), abs=2e-3)


def test_two_towers_encodings_are_those_of_transformers(tmp_path, photo):
    source = write_clip(tmp_path, "quick_gelu")
    setup = resolve(ScorerSpec(str(export(source, tmp_path.with_suffix(".bundle")).folder)))
    image, text = encodings(setup, photo, "A cat.")
    processor = transformers.AutoProcessor.from_pretrained(source)
    inputs = processor(text=["A cat."], images=[Image.open(photo)], return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(source)(**inputs)
    assert image == pytest.approx(direction(expected.image_embeds), abs=5e-3)
    assert text == pytest.approx(direction(expected.text_embeds), abs=1e-4)
    assert len(list(encodings(setup, photo, "long " * 200))) == 2


def test_a_cluster_of_images_is_found_and_shown(rmtui, write_rows, tiny_bundle, tmp_path, store):
    random, rows = np.random.default_rng(0), []
    for n in range(60):
        colour = np.array([200, 20, 20] if n < 24 else [20, 20, 200]) + random.integers(50, size=3)
        Image.new("RGB", (64, 64), tuple(colour.tolist())).save(tmp_path / f"{n}.png")
        rows.append({"prompt": "Hue?", "image": f"{n}.png", "chosen": "a", "rejected": "b"})
    model = shutil.copytree(tiny_bundle, tmp_path / "model")
    options = ("--model", model, "--as", "implicit", "--image-size", 64, "--name", "r")
    assert rmtui("run", write_rows(rows), *options).code == 0
    with store.write() as connection:  # a random model has no weakness of its own
        connection.execute('UPDATE stored.results SET scores = [("row" >= 24)::INT, 0.5]')
    page = tmp_path / "slices.html"
    (found,) = rmtui("explain", "r", "--json", "--page", page).json["slices"]
    assert (found["kind"], found["rows"]) == ("images", list(range(24)))
    assert f"row {found['typical'][0]}" in found["description"]
    assert page.read_text("utf-8").count("data:image/jpeg") == 3
    assert "sample of 20 of the 60 images" in rmtui("explain", "r", "--limit", 20).out
    shutil.rmtree(model)
    assert "is no longer in" in rmtui("explain", "r", "--json").json["notes"][0]
