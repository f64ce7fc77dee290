"""Implicit rewards against transformers."""

from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from reference import VisionReference, chat_ids, tiny_llama

from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import write_random_checkpoint
from rmtui.exporters.source import locate
from rmtui.items import Item, Message
from rmtui.kernels import engine, language_model, memory
from rmtui.scorers.hosted import build_scorer
from rmtui.scorers.spec import ScorerSpec, resolve

TALK = [
    {"role": "user", "content": "What is the capital of Japan?"},
    {"role": "assistant", "content": "Tokyo."},
    {"role": "user", "content": "And of France?"},
]
ROWS = [
    {"prompt": TALK[:1], "chosen": "It is Tokyo (東京).", "rejected": "Kyoto, since 1999."},
    {"prompt": TALK, "chosen": "Paris.", "rejected": "\nThat would be Lyon, I think."},
]
ORDERED = "FROM scores WHERE run = '{}' ORDER BY row, position"


def total(logprobs, ids, opening):
    """The summed log-probability of the tokens beyond `opening`, and their number."""
    start = next(
        (n for n, (a, b) in enumerate(zip(opening, ids, strict=False)) if a != b), len(opening)
    )
    return sum(float(logprobs[n - 1, ids[n]]) for n in range(start, len(ids))), len(ids) - start


def test_smollm2_instruct_against_its_base(rmtui, sql, write_rows, tmp_path):
    # File by file, as transformers fetches them: not every mirror can list a model's files.
    names = "config.json generation_config.json tokenizer.json tokenizer_config.json"
    for name in (*names.split(), "model.safetensors"):
        fetched = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))
    sources = [fetched.parent, locate("HuggingFaceTB/SmolLM2-135M")]
    policy, base = (export(s, tmp_path / str(n)).folder for n, s in enumerate(sources))
    outcome = rmtui("run", write_rows(ROWS), "--model", policy, "--reference", base, "--name", "r")
    assert outcome.code == 0, outcome.err
    tokenizer = transformers.AutoTokenizer.from_pretrained(sources[0])
    load = transformers.AutoModelForCausalLM.from_pretrained
    models = [load(source, dtype=torch.float32) for source in sources]
    for found in sql(f"SELECT * {ORDERED.format('r')}"):
        prompt = ROWS[found["row"]]["prompt"]
        opening = chat_ids(tokenizer, prompt, add_generation_prompt=True)
        ids = chat_ids(tokenizer, [*prompt, {"role": "assistant", "content": found["response"]}])
        with torch.no_grad():
            logprobs = [model(torch.tensor([ids])).logits[0].log_softmax(-1) for model in models]
        (ours, count), (theirs, _) = (total(each, ids, opening) for each in logprobs)
        assert found["score"] == pytest.approx(ours - theirs, abs=0.1)
        assert found["policy_logprob"] == pytest.approx(ours, abs=0.1)
        assert found["reference_logprob"] == pytest.approx(theirs, abs=0.1)
        assert found["policy_tokens"] == found["reference_tokens"] == count
    text = sql(
        "SELECT string_agg(token, '' ORDER BY index) AS t FROM tokens WHERE row + position = 0"
    )
    assert text == [{"t": "It is Tokyo (東京).<|im_end|>\n"}]


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Two more random vision models, with the vocabulary of `tiny_bundle`."""
    folder = tmp_path_factory.mktemp("others")
    sources = [write_random_checkpoint(folder / f"source{seed}", seed) for seed in (1, 2)]
    return [export(s, s.with_suffix(".bundle"), ExportOptions("f32")).folder for s in sources]


def test_images_and_reference_free_rewards(
    rmtui, sql, write_rows, tiny_checkpoint, tiny_bundle, tmp_path
):
    data = write_rows(
        [{"image": "a.png", "prompt": "What?", "chosen": "A cat.", "rejected": "No."}]
    )
    for recipe in ("implicit", "implicit-mean"):
        rmtui("run", data, "--model", tiny_bundle, "--recipe", recipe, "--name", recipe)
    reference = VisionReference(tiny_checkpoint)
    opening = reference.encode(tmp_path / "a.png", "What?", reply="")["input_ids"][0].tolist()
    sums, means = (sql(f"SELECT * {ORDERED.format(run)}") for run in ("implicit", "implicit-mean"))
    assert len(sums) == 2
    for summed, mean in zip(sums, means, strict=True):
        inputs = reference.encode(tmp_path / "a.png", "What?", answer=summed["response"])
        value, count = total(reference.forward(inputs)[0], inputs["input_ids"][0].tolist(), opening)
        assert summed["score"] == pytest.approx(value, abs=0.02)
        assert mean["score"] == pytest.approx(value / count, abs=0.01)
        assert summed["reference_logprob"] is None


def test_a_second_policy_reuses_the_references_pass(
    rmtui, sql, write_rows, tiny_bundle, others, home, second_store, monkeypatch
):
    monkeypatch.setenv("RMTUI_IMAGE_CACHE_MB", "0")
    data = write_rows([{**row, "image": "a.png"} for row in ROWS])

    def work(name, policy, *place):
        rmtui("run", data, "--model", policy, "--reference", tiny_bundle, "--name", name, *place)
        return rmtui("report", name, "--json", *place).json["work"]

    first, second = work("a", others[0]), work("b", others[1])
    assert (first["images_encoded"], second["images_encoded"]) == (2, 1)
    assert first["tokens_evaluated"] == 2 * second["tokens_evaluated"]
    baselines = [sql(f"SELECT reference_logprob {ORDERED.format(name)}") for name in "ab"]
    assert baselines[0] == baselines[1]
    (home / "cache" / "reference.sqlite").write_bytes(b"damaged" * 1000)
    assert work("b", others[1], *second_store)["images_encoded"] == 2
    scores = f"SELECT score {ORDERED.format('b')}"
    assert sql(scores, *second_store) == sql(scores)


def test_a_policy_that_is_its_own_reference_scores_zero(rmtui, sql, write_rows, tiny_bundle):
    rmtui("run", write_rows(ROWS), "--model", tiny_bundle, "--reference", tiny_bundle)
    assert sql("SELECT DISTINCT score FROM scores") == [{"score": 0.0}]


def test_mismatched_references(rmtui, write_rows, tiny_checkpoint, tiny_bundle, tmp_path):
    tiny_llama(tmp_path / "llama")
    other = export(tmp_path / "llama", tmp_path / "other").folder
    outcome = rmtui("run", write_rows(ROWS), "--model", tiny_bundle, "--reference", other)
    assert (outcome.code, "different vocabularies" in outcome.err) == (2, True)
    rounded = export(tiny_checkpoint, tmp_path / "q8", ExportOptions("q8_0")).folder
    outcome = rmtui("run", write_rows(ROWS), "--model", tiny_bundle, "--reference", rounded)
    assert (outcome.code, "same --quant" in outcome.err) == (0, True)


def test_one_model_is_loaded_at_a_time_and_logits_stay_bounded(monkeypatch, tiny_bundle, others):
    loaded, peak, rows = set(), [], []

    class Watched(language_model.LanguageModel):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            loaded.add(self)
            peak.append(len(loaded))

        def close(self):
            loaded.remove(self)
            super().close()

    fill = language_model.Context.fill

    def counting(self, tokens):
        rows.append(sum(token.output for token in tokens))
        fill(self, tokens)

    monkeypatch.setattr(engine, "LanguageModel", Watched)
    monkeypatch.setattr(language_model.Context, "fill", counting)
    scorer = build_scorer(resolve(ScorerSpec(str(others[0]), reference=str(tiny_bundle))))
    for text in ("long " * 200, "again " * 200):
        list(scorer.score([Item.from_source(0, [Message("user", ("Go.",))], [(text,)])]))
    scorer.engine.unload()
    assert peak == [1, 1, 1, 1]
    assert sum(rows) > 4000
    assert max(rows) <= memory.MAX_OUTPUTS
