"""Bundles: written whole or not at all, quantised, adopted, and checked when opened."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from rmtui.bundle import Bundle, file_hash
from rmtui.exporters import adopt, source
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions

ROWS = [{"image": "a.png", "prompt": "What <image>?", "chosen": "A cat.", "rejected": "A bus."}]


@pytest.fixture
def scores(rmtui, sql, write_rows):
    def run(model, *options):
        name = f"{model.name}{len(sql('FROM runs'))}"
        outcome = rmtui(
            "run", write_rows(ROWS), "--model", model, "--as", "rating", "--name", name, *options
        )
        assert outcome.code == 0, outcome.err
        assert rmtui("report", name, "--json").json["work"]["items_reused"] == 0
        return [
            r["score"]
            for r in sql(f"SELECT score FROM scores WHERE run = '{name}' ORDER BY position")
        ]

    return run


def test_export_needs_no_torch_and_repeats_exactly(tiny_checkpoint, tiny_bundle, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None;"
        "from rmtui.cli.main import main; main()"
    )
    command = ["export", tiny_checkpoint, "--out", tmp_path / "m", "--quant", "F32"]
    subprocess.run([sys.executable, "-c", script, *command], check=True)
    files = Bundle.open(tmp_path / "m").manifest.files
    assert files == Bundle.open(tiny_bundle).manifest.files
    assert files["projector.gguf"] == file_hash(tmp_path / "m" / "projector.gguf")
    template = "chat_template.jinja"
    assert (tmp_path / "m" / template).read_text() == (tiny_checkpoint / template).read_text()


def test_quantising(tiny_checkpoint, tiny_bundle, tmp_path, scores):
    stages = set()
    bundle = export(
        tiny_checkpoint, tmp_path / "q", ExportOptions("q8_0"), lambda s, *_: stages.add(s)
    )
    assert "Quantising to q8_0" in stages
    assert adopt.read_gguf(bundle.path("model.gguf"))[0]["general.file_type"] == 7
    assert scores(bundle.folder) == pytest.approx(scores(tiny_bundle), abs=0.3)


@pytest.mark.parametrize("size", [64, 128])
def test_an_adopted_gguf_scores_as_its_source(rmtui, tiny_bundle, tmp_path, scores, size):
    files = (tiny_bundle / "model.gguf", "--projector", tiny_bundle / "projector.gguf")
    assert rmtui("export", *files, "--out", tmp_path / "m").code == 0
    assert scores(tmp_path / "m", "--image-size", size) == scores(tiny_bundle, "--image-size", size)


def test_a_projector_without_a_layout_is_prepared_by_mtmd_only_if_asked(
    monkeypatch, tiny_checkpoint, tmp_path, scores, sql, rmtui, write_rows
):
    # mtmd's markers for this family include a token for a blank line.
    vocabulary = shutil.copytree(tiny_checkpoint, tmp_path / "source") / "tokenizer.json"
    tokenizer = json.loads(vocabulary.read_bytes())
    model = tokenizer["model"]
    model["vocab"]["ĊĊ"] = model["vocab"].pop("".join(model["merges"].pop()))
    model["merges"].append(["Ċ", "Ċ"])
    vocabulary.write_text(json.dumps(tokenizer))
    own = export(tmp_path / "source", tmp_path / "own")
    monkeypatch.setattr(adopt, "families", list)
    files = own.path("model.gguf"), "--projector", own.path("projector.gguf")
    refused = rmtui("export", *files, "--out", tmp_path / "m")
    assert (refused.code, "--llama-cpp-images" in refused.err) == (2, True)
    assert rmtui("export", *files, "--out", tmp_path / "m", "--llama-cpp-images").code == 0
    bundle = Bundle.open(tmp_path / "m")
    assert scores(bundle.folder) == pytest.approx(scores(bundle.folder, "--no-reuse"), abs=0.01)
    assert all(row["image_tokens"] >= 16 for row in sql("FROM inputs"))

    replace(bundle.manifest, vision={"layout": "native"}).save(bundle.folder)  # an older export
    command = "run", write_rows(ROWS), "--model", bundle.folder
    refused = rmtui(*command)
    assert (refused.code, "--llama-cpp-images" in refused.err) == (2, True)
    assert rmtui(*command, "--no-images").code == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_export_leaves_the_old_bundle(tiny_checkpoint, tiny_bundle, tmp_path, error):
    out = shutil.copytree(tiny_bundle, tmp_path / "place" / "m")

    def fail(stage, *_):
        if "projector" in stage:
            raise error

    with pytest.raises(BaseException, match=r"No space left|^$"):
        export(tiny_checkpoint, out, ExportOptions(overwrite=True), fail)
    assert [path.name for path in out.parent.iterdir()] == ["m"]
    assert Bundle.open(out).manifest.quant == "f32"
    Bundle.open(out).check()


def test_export_replaces_only_bundles_and_only_when_forced(rmtui, tiny_checkpoint, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.tex").write_text("text")
    assert rmtui("export", tiny_checkpoint, "--out", tmp_path / "mine", "--force").code == 2
    assert (tmp_path / "mine" / "thesis.tex").exists()
    command = ("export", tiny_checkpoint, "--out", tmp_path / "m")
    assert [rmtui(*command).code, rmtui(*command).code, rmtui(*command, "--force").code] == [
        0,
        2,
        0,
    ]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: cut(folder / "model.safetensors"), "cut short"),
        (lambda folder: cut(folder / "config.json"), "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (
            lambda folder: (folder / "config.json").write_text('{"model_type": "x"}'),
            "convert_hf_to_gguf",
        ),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "how images are"),
        (lambda folder: (folder / "chat_template.jinja").write_text("{% if"), "not valid Jinja"),
    ],
)
def test_a_damaged_checkpoint(rmtui, tiny_checkpoint, tmp_path, damage, message):
    damage(shutil.copytree(tiny_checkpoint, tmp_path / "source"))
    outcome = rmtui("export", tmp_path / "source", "--out", tmp_path / "m")
    assert (outcome.code, message in outcome.err) == (2, True)
    assert not (tmp_path / "m").exists()


def test_bad_sources(rmtui, tiny_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_download", lambda name: pytest.fail("asked the hub"))
    monkeypatch.chdir(tmp_path)
    cut(shutil.copytree(tiny_bundle, tmp_path / "models") / "model.gguf")
    for given, message in [
        ("models/model.gguf", "not a whole GGUF"),
        ("models/projector.gguf", "--projector"),
        ("models/typo", "does not exist"),
    ]:
        outcome = rmtui("export", given, "--out", "m")
        assert (outcome.code, message in outcome.err) == (2, True)


def test_a_changed_or_newer_bundle_is_refused(
    rmtui, write_rows, tiny_bundle, tiny_checkpoint, tmp_path
):
    def refusal(model):
        outcome = rmtui("run", write_rows(ROWS), "--model", model)
        assert outcome.code == 2
        return outcome.err

    folder = shutil.copytree(tiny_bundle, tmp_path / "m")
    cut(folder / "model.gguf")
    assert "model.gguf was changed, cut short" in refusal(folder)
    (folder / "manifest.json").write_text(json.dumps({"format": 99}))
    assert "newer rmtui" in refusal(folder)
    assert "has not been exported" in refusal(tiny_checkpoint)


def test_a_chat_template_cannot_leave_its_sandbox(rmtui, write_rows, tiny_checkpoint, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages.__class__.__mro__ }}")
    rmtui(
        "export", tiny_checkpoint, "--out", tmp_path / "m", "--chat-template", tmp_path / "t.jinja"
    )
    outcome = rmtui("run", write_rows(ROWS), "--model", tmp_path / "m")
    assert (outcome.code, "unsafe" in outcome.out) == (3, True)
