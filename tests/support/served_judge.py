"""A tiny judge for llama-server, and what to ask it."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import write_random_checkpoint
from rmtui.items import Item, Message
from rmtui.scorers.hosted import build_scorer
from rmtui.scorers.spec import ScorerSpec, resolve

ROWS = [
    {"prompt": f"Question {n}?", "chosen": f"Yes, {n * 7}.", "rejected": "No" + "!" * n}
    for n in range(6)
]
EXACT = ("--ctx-size", 1024, "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32")


def write_bundle(folder, nudge=0.0):
    """It writes only ASCII, and mostly A or B. `nudge` stands for a little more training."""
    # llama-server puts the token of two line breaks before an image.
    source = write_random_checkpoint(folder / "source", corpus=["\n\n", " A B C Y N"])
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    weights = load_file(source / "model.safetensors")
    head = weights["lm_head.weight"]
    head += nudge * np.random.default_rng(1).standard_normal(head.shape, np.float32)
    texts = (tokenizer.decode([token]) for token in range(len(head)))
    head[[not (text and text.isascii()) for text in texts]] = 0
    a, b = (tokenizer.encode(label).ids[0] for label in (" A", " B"))
    head[a], head[b] = 8 * head[a], -8 * head[a]
    save_file(weights, source / "model.safetensors", {"format": "pt"})
    return export(source, folder / "judge", ExportOptions(quant="f32")).folder


def is_item(body):
    return "Question" in json.dumps(body)


def here(url, **options):
    """A server needs no engine, so this saves starting a worker."""
    item = Item.from_source(0, [Message("user", ("Question?",))], [("Yes.",), ("No!",)])
    *_, finished = build_scorer(resolve(ScorerSpec(url, **options))).score([item])
    assert finished.results[0].status == "ok", finished
    return list(finished.results[0].scores)
