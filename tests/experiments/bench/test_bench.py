"""The benchmark's arithmetic, and that its contestants compute the same thing."""

import pytest

from rmtui.cli.commands.bench import command
from rmtui.cli.terminal import show_page
from rmtui.experiments.bench.laps import Lap
from rmtui.experiments.bench.report import BenchTimings, Side, WorkloadTimings
from rmtui.experiments.bench.workloads import WORKLOADS, draw_items
from rmtui.exporters.random_model import SIZES
from rmtui.pages import FIGURES, FORMATS
from rmtui.pages.writing import render


def test_all_contestants_give_the_same_scores(rmtui):
    only = [word for name in ("head", "text", "rollouts", "rubric") for word in ("--only", name)]
    found = rmtui("bench", "--random", "tiny", "--size", 1, "--rounds", 1, *only, "--json").json
    head, text, rollouts, rubric = found["workloads"].values()
    assert (head["calls"], list(head["peers"])) == (16, ["transformers"])
    assert (text["calls"], list(text["peers"])) == (4, ["transformers", "llama-cpp-python"])
    assert (rollouts["calls"], list(rollouts["peers"])) == (8, ["transformers"])
    assert rubric["calls"] == 20 and rubric["one_criterion"]["seconds"] > 0
    for peer in (peer for own in (head, text, rollouts, rubric) for peer in own["peers"].values()):
        assert peer["largest_difference"] < 0.02
        assert peer["peak_bytes"] > 10**7


def test_qwen_is_raced_as_on_a_gpu(rmtui, monkeypatch):
    monkeypatch.setattr("rmtui.experiments.bench.benchmark._is_fast", lambda _: True)
    options = ("--random", "tiny-qwen", "--size", 1, "--rounds", 1, "--only", "shared")
    (own,) = rmtui("bench", *options, "--json").json["workloads"].values()
    assert (own["work"]["images_requested"], own["work"]["images_encoded"]) == (10, 1)
    for peer in own["peers"].values():
        assert (peer["calls_timed"], peer["largest_difference"] < 0.02) == (10, True)


def test_a_sample_is_scaled_up_and_the_faster_peer_counts(capsys):
    key = (0, (0, 1))
    own = Side([Lap(1.0, 10, {key: 0.5}), Lap(3.0, 20, {key: 0.5})], 10**8)
    peers = {
        "slow": Side([Lap(2.0, 2, {key: 0.25}), Lap(2.0, 2)], 10**9),
        "fast": Side([Lap(1.0, 5), Lap(1.5, 5)], 10**9),
    }
    timings = BenchTimings("m", "f16", "cpu", 2, {"w": WorkloadTimings("Work", 15, 1, own, peers)})
    found = timings.as_json()["workloads"]["w"]
    slow = found["peers"]["slow"]
    assert (found["ratio"], slow["ratio"], slow["largest_difference"]) == (2.0, 7.5, 0.25)
    assert slow["spread"] == pytest.approx([20 / 3, 10])
    assert [row[3] for row in timings.page().sections[0].tables[0].rows] == ["", "7.50x", "2.00x"]
    show_page(timings.page())
    for text in (
        capsys.readouterr().out,
        *(render(timings, format).decode() for format in FORMATS if format not in FIGURES),
    ):
        assert "7.5" in text


def test_rounds_share_no_image(tmp_path):
    for name, rounds in draw_items(tmp_path, None, None, 2, 3).items():
        assert len({item.cluster for items in rounds for item in items}) == (6, 12)[name == "text"]


def test_the_options_name_what_there_is():
    choices = {option.name: getattr(option.type, "choices", ()) for option in command.params}
    assert (list(choices["only"]), list(choices["random"])) == (list(WORKLOADS), list(SIZES))


def test_a_bundle_is_no_checkpoint(rmtui, tiny_bundle):
    outcome = rmtui("bench", "--model", tiny_bundle, "--size", 1, "--rounds", 1)
    assert (outcome.code, "not a bundle" in outcome.err) == (2, True)
