"""A device's proof. Run this file with Python to rewrite the stored scores."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from rmtui.errors import EngineError
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.kernels import native
from rmtui.kernels.devices import CPU, FLOAT16, FLOAT32, ROUNDED, Device, Pace
from rmtui.kernels.worker import WorkerDiedError
from rmtui.scorers import proof, proof_trials
from rmtui.scorers.proof import Proof, open_proven_device
from rmtui.scorers.proof_trials import IMAGE, OVERFLOWING, QWEN, READ, TOLERANCE


def image_inputs(model, folder):
    if model is QWEN:
        processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        inputs = dict(processor(images=[model.picture()], return_tensors="pt"))
        return inputs, int(inputs["image_grid_thw"].prod()) // 4
    pixels = torch.tensor(np.array(model.picture())).permute(2, 0, 1) / 127.5 - 1
    return {"pixel_values": pixels[None, None]}, 16


@torch.no_grad()
def reference(model, folder):
    network = transformers.AutoModelForImageTextToText.from_pretrained(
        model.write(folder), dtype=torch.float32
    )
    (image, count), mark = image_inputs(model, folder), network.config.image_token_id
    scores = []
    for tokens in (tokens for batch in proof_trials.batches() for tokens in batch):
        ids = torch.tensor([[t for n in tokens for t in ([mark] * count if n == IMAGE else [n])]])
        inputs = dict(image) if IMAGE in tokens else {}
        if model is QWEN:
            inputs["mm_token_type_ids"] = (ids == mark).int()
        found = network(input_ids=ids, **inputs).logits[0, :-1].log_softmax(-1)
        scores += found.gather(1, ids[0, 1:, None])[-READ:, 0].tolist()
    return scores


@pytest.mark.parametrize("model", [QWEN, OVERFLOWING], ids=lambda model: model.name)
def test_the_stored_scores_are_those_of_transformers(model, tmp_path, monkeypatch):
    assert model.scores() == pytest.approx(reference(model, tmp_path), abs=2e-4)
    mirrored = model.picture().transpose(0)
    monkeypatch.setattr(type(model), "picture", lambda _: mirrored)
    assert model.scores() != pytest.approx(reference(model, tmp_path), abs=2 * TOLERANCE)


@pytest.mark.skipif(not native.OWN_BUILD, reason="needs tools/engine/build.py's engine")
def test_the_proof_tells_rounded_activations_from_exact_ones(tmp_path):
    assert proof.prove(CPU).error < TOLERANCE / 5
    bundle = export(QWEN.write(tmp_path / "source"), tmp_path / "q8", ExportOptions(quant="q8_0"))
    rounded = proof_trials.scores_of(QWEN, bundle, replace(CPU, arithmetic=ROUNDED))
    assert rounded != pytest.approx(QWEN.scores(), abs=2 * TOLERANCE)


@pytest.fixture
def card(monkeypatch):
    """A card whose proofs end as `outcomes` says. `tried` lists those that were run."""
    outcomes, tried = {}, []

    def attempt(_, option, arithmetic):
        tried.append(arithmetic)
        if isinstance(outcomes[arithmetic], Exception):
            raise outcomes[arithmetic]
        return outcomes[arithmetic]

    monkeypatch.setattr(native, "PATCHED", True)
    monkeypatch.setattr(proof, "open_device", lambda *_: (Device("cuda", description="Card"), ""))
    monkeypatch.setattr(proof, "isolated", attempt)
    return outcomes, tried


def test_a_proof_is_run_once_for_each_engine_and_gives_the_pace(card, monkeypatch):
    outcomes, tried = card
    outcomes[FLOAT16] = Proof(None, 0.001, Pace(1e12, 5, 2e9))
    for _ in range(2):
        device, notes = open_proven_device("auto", None)
        assert (device.arithmetic, device.pace, len(notes)) == (FLOAT16, Pace(1e12, 5, 2e9), 1)
    assert tried == [FLOAT16]
    monkeypatch.setattr(native, "build_stamp", list)
    open_proven_device("auto", None)
    assert tried == [FLOAT16] * 2


@pytest.mark.parametrize("failure", [Proof("it is far off"), WorkerDiedError("it is far off")])
def test_a_failure_moves_to_float32_and_says_so_each_time(card, failure):
    card[0].update({FLOAT16: failure, FLOAT32: Proof(None, 0.001, Pace())})
    for _ in range(2):
        device, (_, note) = open_proven_device("auto", None)
        assert (device.arithmetic, note.warning) == (FLOAT32, True)
        assert "in float16: it is far off. It computes in float32" in note.text
    with pytest.raises(EngineError, match="Leave out --arithmetic"):
        open_proven_device("auto", FLOAT16)


def test_a_device_that_fails_in_both_is_refused_and_never_rounds(card):
    card[0].update(dict.fromkeys([FLOAT16, FLOAT32], Proof("it is far off")))
    with pytest.raises(EngineError, match=r"in float16.*in float32.*\n.*--self-test"):
        open_proven_device("auto", None)
    assert card[1] == [FLOAT16, FLOAT32]


if __name__ == "__main__":
    lines = ["# Log-probabilities from transformers in float32, for proof_trials.py."]
    for each in (QWEN, OVERFLOWING):
        with tempfile.TemporaryDirectory() as source:
            scores = [f"{score:.4f}" for score in reference(each, Path(source))]
        rows = (", ".join(scores[n : n + READ]) for n in range(0, len(scores), READ))
        lines += [f"{each.name} = [", *(f"    {row}," for row in rows), "]"]
    Path(proof_trials.__file__).with_name("proof_scores.toml").write_text("\n".join(lines) + "\n")
