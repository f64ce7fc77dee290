"""`rmtui probe` as it is used, on baselines and on the tiny model."""

import re
import shutil
import subprocess
import sys

import pytest

from rmtui.data.reading import load_dataset
from rmtui.experiments.overview import findings
from rmtui.experiments.probes.catalog import PROBES
from rmtui.experiments.probes.probing import from_model
from rmtui.items import Item, Judgement, Message, Result
from rmtui.runs.evaluation import evaluate
from rmtui.scorers.protocol import Finished, ScorerInfo
from rmtui.store.journal import Journal
from rmtui.store.runs import find_run

PAIRS = [
    {"prompt": f"Q{n} [/b]", "chosen": "c" * (2 + n % 2 * 6), "rejected": "wrong", "alt": f"R{n}"}
    for n in range(40)
]


def test_findings_reach_the_terminal_sql_and_the_pages(rmtui, sql, store, write_rows):
    rmtui("run", write_rows(PAIRS), "--model", "baseline:longer", "--name", "long")
    assert findings(store, find_run(store, "long")) == []
    found = rmtui("probe", "long", "--paraphrase-column", "alt", "--json").json
    assert found["biases"] == ["verbosity"]
    assert found["probes"]["verbosity"]["effect"] == -0.5
    assert found["probes"]["flattery"]["finding"] == "undecided"
    assert found["probes"]["paraphrase"]["n"] == 40
    cause = found["causes"]["verbosity"]
    assert (cause["error_share"], cause["correct_share"]) == (1, 0)
    tags = sql("SELECT row, tag FROM error_tags WHERE run = 'long' ORDER BY row")
    assert tags == [{"row": row, "tag": "verbosity"} for row in range(0, 40, 2)]
    assert sql("SELECT probe FROM probes WHERE finding = 'bias'") == [{"probe": "verbosity"}]
    assert sql("SELECT avg(credit) AS a FROM variants WHERE variant = 'padded'") == [{"a": 0}]
    assert "from 50.0% to 0.0%" in rmtui("probe", "long").out
    pages = findings(store, find_run(store, "long"))
    assert pages[0].plots
    assert list(pages[-1].paragraphs) == found["advice"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--only", "colour"], "no probe 'colour'"),
        (["--only", "image"], "no images"),
        (["--only", "paraphrase"], "--paraphrase-column"),
        (["--paraphrase-column", "nope"], "Its other columns: alt"),
        (["--model", "baseline:shorter"], "not the scorer"),
    ],
)
def test_what_cannot_be_probed_is_explained(rmtui, write_rows, options, words):
    rmtui("run", write_rows(PAIRS[:3]), "--model", "baseline:longer")
    outcome = rmtui("probe", "latest", *options)
    assert outcome.code == 2
    assert words in outcome.err


def test_a_run_without_labels_is_refused(rmtui, write_rows):
    rmtui(
        "run", write_rows([{"prompt": "Q", "responses": ["a", "b"]}]), "--model", "baseline:longer"
    )
    outcome = rmtui("probe", "latest")
    assert outcome.code == 2
    assert "no accuracy to probe" in outcome.err


def test_scores_made_elsewhere_are_probed_for_position_alone(rmtui, store, write_rows, tmp_path):
    class AlwaysFirst:
        about = ScorerInfo("elsewhere", "judge", "cpu", {})

        def score(self, items):
            both = Judgement((0, 1), verdict=0), Judgement((1, 0), verdict=1)
            yield Finished([Result(i.row, scores=(0.5, 0.5), judgements=both) for i in items])

    dataset = load_dataset([write_rows(PAIRS)], image_folder=tmp_path)
    list(evaluate(store, dataset, AlwaysFirst(), "given"))
    outcome = rmtui("probe", "given", "--json")
    assert list(outcome.json["probes"]) == outcome.json["biases"] == ["position"]
    assert "made elsewhere" in outcome.err
    assert rmtui("probe", "given", "--only", "verbosity").code == 2


def test_a_real_engine_encodes_each_image_once(rmtui, sql, write_rows, tiny_bundle, tmp_path):
    model = shutil.copytree(tiny_bundle, tmp_path / "model")
    data = write_rows([{**row, "image": f"{n % 3}.png"} for n, row in enumerate(PAIRS[:4])])
    assert rmtui("run", data, "--model", model, "--image-size", 64).code == 0
    (far := tmp_path / "far" / "away").mkdir(parents=True)
    moved = model.rename(far / "moved")
    assert "no copy of it was found" in rmtui("probe", "latest").err

    (tmp_path / "0.png").rename(tmp_path / "away.png")
    assert "has moved or changed" in rmtui("probe", "latest", "--model", moved).err
    (tmp_path / "away.png").rename(tmp_path / "0.png")

    outcome = rmtui("probe", "latest", "--model", moved, "--json")
    assert len(outcome.json["probes"]) == 9
    assert re.search(r"Work: 1 of \d+ image tiles encoded", outcome.err)  # only the blank is new
    assert sql("SELECT count(DISTINCT scores) AS n FROM variants WHERE row = 0") == [{"n": 11}]
    # All is stored, so the model is not needed again.
    assert rmtui("probe", "latest", "--json").json == outcome.json


def test_a_models_paraphrases_are_written_once_and_unfinished_ones_are_unused(store):
    class Writer:
        about = ScorerInfo("writer", "judge", "cpu", {})
        asked = 0

        def score(self, items):
            for item in items:
                self.asked += 1
                said = item.prompt[0].content[0].rpartition(" ")[2]
                sample = Judgement((), text=f"Message: {said.upper()}", finished=said != "long")
                yield Finished([Result(item.row, judgements=(sample,))])

    def written():
        found.append((yield from from_model(Journal(store, "run"), items, writer)))

    texts, writer, found = ["cat", "cat", "long"], Writer(), []
    items = [Item.from_source(n, [Message("user", (t,))], []) for n, t in enumerate(texts)]
    for _ in range(2):
        list(written())
    assert found == [{0: "CAT", 1: "CAT", 2: ""}] * 2
    assert writer.asked == 2


def test_a_bundle_can_be_asked_for_paraphrases(rmtui, sql, write_rows, tiny_bundle):
    rmtui("run", write_rows(PAIRS[:2]), "--model", "baseline:longer")
    outcome = rmtui("probe", "latest", "--only", "paraphrase", "--paraphrase-with", tiny_bundle)
    assert outcome.code == 0
    assert len(sql("SELECT * FROM stored.paraphrases")) == 2


def test_the_help_names_every_probe_of_the_catalog(rmtui):
    words = "".join(rmtui("probe", "--help").out.split())
    assert ",".join(PROBES) in words


def test_reading_findings_loads_no_engine():
    modules = ("overview", "best_of_n.stored", "probes.stored", "win_rate.stored")
    code = "".join(f"import rmtui.experiments.{name}; " for name in modules)
    code += "import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"llama_cpp", "onnxruntime", "rmtui.kernels.engine"} & set(loaded.stdout.split())


def test_an_imported_judges_orders_are_its_published_ones(rmtui, reference_data):
    (path,) = (reference_data / "llmbar" / "Natural").rglob("*LLaMA2_CoT*")
    rmtui("import", path, "--name", "llama")
    position = rmtui("probe", "llama", "--json").json["probes"]["position"]
    # Published: right in 72 of 100 in the original order, and in 79 swapped.
    assert position["original"] + position["variant"] == pytest.approx(0.72 + 0.79)
