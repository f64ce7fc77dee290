"""What an adapter is taught: the tokens, their packing, the critiques and the split."""

import pytest
import torch
from tiny_families import FAMILIES, write_checkpoint

from rmtui.data.reading import load_dataset
from rmtui.data.recipes.recipe import builtin_recipes, load_recipe
from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.items import Image, Item, Message
from rmtui.scorers.hosted import build_scorer
from rmtui.scorers.spec import ScorerSpec, resolve
from rmtui.scorers.verdicts import find_answer
from rmtui.training.lora.examples import (
    Example,
    Preprocessor,
    around_verdict,
    critique_for,
    examples_of,
    make_batches,
)
from rmtui.training.lora.job import LoraOptions
from rmtui.training.lora.model import AdaptedModel
from rmtui.training.lora.tuning import split
from rmtui.training.packing import count_cells
from rmtui.training.torch_models import TorchDevice


def item(responses=("good", "bad"), row=0, prompt="Say.", **more):
    labels = {"chosen": [0]} if "gold" not in more and "chosen" not in more else {}
    contents = [own if isinstance(own, tuple) else (own,) for own in responses]
    return Item.from_source(row, [Message("user", (prompt,))], contents, **labels, **more)


@pytest.mark.parametrize("name", ["gemma2", "gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_5"])
def test_a_pack_reads_what_the_engine_reads(name, write_rows, tmp_path):
    """These have the windows, caps, image attention, positions and recurrence that others lack."""
    source = write_checkpoint(tmp_path / "source", FAMILIES[name])
    bundle = export(source, tmp_path / "bundle", ExportOptions(quant="f32"))
    images = {"images": ["a.png", "b.png"]} if FAMILIES[name].image else {}
    rows = [{"prompt": p, "chosen": "A cat.</s>", "rejected": "Two dogs.", **images} for p in "?!"]
    items = list(load_dataset([write_rows(rows)], image_folder=tmp_path))
    setup = resolve(ScorerSpec(str(bundle.folder), device="cpu"))
    preprocessor, scorer = Preprocessor(setup, None, graded=False), build_scorer(setup)
    taught = [r for own in items for r in preprocessor.tokenize(Example(own, (0, 1)))[0].requests]
    asked = [request for own in items for request in scorer.plan(own).requests]
    assert [request.units for request in taught] == [request.units for request in asked]
    assert count_cells(taught) < sum(request.length for request in taught)

    expected = [
        p for _, out in sorted(scorer.run(taught), key=lambda e: e[0]) for p in out.logprobs
    ]
    model = AdaptedModel(source, setup, LoraOptions(), TorchDevice("cpu", "cpu", bfloat16=False))
    assert model.fit_in_memory(10**12)
    read = torch.cat(model.logprobs(taught))
    assert read.tolist() == pytest.approx(expected, abs=0.01)
    read.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters)


@pytest.mark.parametrize(
    ("recipe", "more", "answers"),
    [
        ("judge", {}, [" A", " B"]),
        ("rating", {}, [" Yes", " No"]),
        ("grade", {}, ["10", "1<end_of_utterance>"]),
        ("grade", {"gold": [7, 3]}, ["7", "3"]),
        ("judge", {"extra": {"critique": "Spelt <end_of_utterance>"}}, [" A", " B"]),
        (
            "judge",
            {"extra": {"critique": "Response B lies."}},
            [" A - Response B lies.<end_of_utterance>", " B - Response A lies.<end_of_utterance>"],
        ),
        (
            "brackets",
            {"chosen": [1], "extra": {"critiques": ["Wrong.", "Right."]}},
            [
                " Response A: Right.\nResponse B: Wrong.\n[[A]]<end_of_utterance>",
                " Response A: Wrong.\nResponse B: Right.\n[[B]]<end_of_utterance>",
            ],
        ),
    ],
)
def test_the_answers_that_are_taught(tiny_bundle, recipe, more, answers):
    setup = resolve(ScorerSpec(str(tiny_bundle), recipe=recipe))
    preprocessor = Preprocessor(setup, None, graded="gold" in more)
    decode = preprocessor._scorer.chat.tokenizer.decode
    inputs = preprocessor.tokenize(Example(item(**more), (0, 1)))
    requests = [request for each in inputs for request in each.requests]
    weights = iter([weight for each in inputs for weight in each.weights])
    taught = [[token for _, token in request.targets if next(weights)] for request in requests]
    assert list(map(decode, taught)) == answers
    if recipe == "judge":
        assert [decode([request.targets[-1][1]]) for request in requests] == [" B", " A"]
    assert inputs[0].has_margin == (recipe == "judge")


@pytest.mark.parametrize(
    ("critique", "mirrored"),
    [
        (
            "Answer 1 names a cat, and answer 2 two. [[A]]",
            "Answer 2 names a cat, and answer 1 two. [[B]]",
        ),
        ("The first response beats the latter.", "The second response beats the former."),
        ("Output (a) is a lie.", "Output (b) is a lie."),
        ("A dog is there. A bus is not.", "A dog is there. A bus is not."),
        ("A is better than B.", None),
        ("A explains more.", None),
        ("I prefer the first.", None),
    ],
)
def test_a_critique_is_mirrored_for_the_other_order_or_left_out(critique, mirrored):
    own, recipe = item(extra={"critique": critique}), load_recipe("judge")
    found = [critique_for(own, shown, recipe, None) for shown in ((0, 1), (1, 0))]
    assert found == ([critique, mirrored] if mirrored else ["", ""])


def test_every_writing_recipe_reads_the_verdict_that_it_is_taught():
    recipes = [recipe for recipe in map(load_recipe, builtin_recipes()) if recipe.generate]
    assert len(recipes) >= 4
    for recipe in recipes:
        for label in recipe.labels[:2]:
            text = label.join(around_verdict("It counts the cats.", label, recipe, ""))
            assert (
                "It counts the cats." in text and find_answer(text, True, recipe) == label.lower()
            )
    assert around_verdict("So [[B]]", "A", load_recipe("brackets"), "") == ("[[", "]]")


def test_an_item_gives_no_more_examples_than_it_has_responses():
    own = item("abcdef", gold=[1, 2, 3, 3, 0, 2])
    examples = examples_of(own, load_recipe("judge"), seed=0)
    assert len({example.positions for example in examples}) == 6
    assert all(example.narrowed.gold[0] > example.narrowed.gold[1] for example in examples)
    listed = examples_of(own, load_recipe("choice"), seed=0)
    assert [example.positions for example in listed] == [(0, 2, 3, 4, 5), (1, 2, 3, 4, 5)]


def test_twins_share_a_step_and_little_data_gets_more_epochs():
    def drawn(row):
        prompt = [Message("user", (Image("", f"image {row}"), f"Question {row // 2}"))]
        return Example(Item.from_source(row, prompt, [("a",), ("b",)], chosen=[row % 2]), (0, 1))

    for count, epochs in ((40, 12), (480, 6), (760, 4), (1600, 3)):
        batches = make_batches(list(map(drawn, range(count))), LoraOptions())
        assert len(batches) == epochs * count / 4
        assert {len({example.item.row // 2 for example in batch}) for batch in batches} == {2}


def test_items_that_share_only_a_prompt_stay_on_one_side():
    drawn = [[(Image("", f"{row}{side}"),) for side in "ab"] for row in range(12)]
    items = [item(own, row, prompt=f"Draw {row // 3}.") for row, own in enumerate(drawn)]
    training, held_out = split(items, 4, seed=0)
    assert (len(training), len({own.prompt for own in held_out}), len(held_out)) == (9, 1, 3)
