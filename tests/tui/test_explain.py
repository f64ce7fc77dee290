"""Explaining an item: on a real model, and how its figures are drawn."""

import threading

import psutil
import pytest
from textual_image.widget import SixelImage, TGPImage

from rmtui.experiments.explanation import explaining
from rmtui.experiments.explanation.effects import Effects, Explanation, Grown, Region, Span
from rmtui.tui.screens import explain as screen
from rmtui.tui.texts import number

TEXT = "A blue cat on a very large mat."
SPANS = [
    Span(TEXT, 0, len(TEXT), 2.5, "sentence", clear=True),
    Span("blue", 2, 6, 1.5, "word", clear=True),
    Span("cat", 7, 10, 0.01, "word"),
    Span("mat", 27, 30, -0.75, "word", clear=True),
]
REGIONS = [Region(0, (0, 0, 0.5, 0.5), -0.5, clear=True), Region(0, (0.5, 0.5, 1, 1), 0.02)]
FOUND = Explanation("longer", 2, [Effects(1, TEXT, 31, SPANS, REGIONS, 29.5, 0.1, 0.1)])


@pytest.mark.no_shortcuts
async def test_explaining_and_editing_share_one_model(
    tui, rmtui, write_rows, tiny_bundle, sql, monkeypatch
):
    row = {"prompt": "Q", "chosen": "One two. Three.", "rejected": "Four five."}
    rows = [row, row | {"chosen": row["rejected"], "rejected": row["chosen"]}]
    rmtui("run", write_rows(rows), "--model", tiny_bundle, "--as", "rating", "--name", "r")
    earlier = set(psutil.Process().children())
    async with tui("r") as ui:
        await ui.press("enter", "x")
        await ui.until(lambda: not ui.screen.is_asking)
        (worker,) = set(psutil.Process().children()) - earlier
        shown = ui.screen.view.explanation
        await ui.press("E", "f5")
        await ui.sees("still wrong")
        assert set(psutil.Process().children()) - earlier == {worker}
        await ui.press("escape", "escape")
        ui.app.workspace.unload()
        monkeypatch.setattr(explaining, "Search", None)
        await ui.press("x")
        await ui.until(lambda: ui.screen.view.explanation.responses)
        assert not set(psutil.Process().children()) - earlier
    stored = sql("SELECT effect FROM span_effects")
    spans = [span for each in shown.responses for span in each.spans]
    assert sorted(number(s.effect) for s in spans) == sorted(number(s["effect"]) for s in stored)
    assert spans


@pytest.mark.parametrize("graphics", [None, SixelImage, TGPImage])
async def test_figures_come_in_as_text_and_the_work_can_be_left(
    tui, two_runs, monkeypatch, graphics
):
    go_on, closed = threading.Event(), threading.Event()

    def slowly(*_):
        try:
            while True:
                yield Grown("Regions", 1, 2, explanation=FOUND)
                go_on.wait()
        finally:
            closed.set()

    monkeypatch.setattr(screen, "explain", slowly)
    monkeypatch.setenv("NO_COLOR", "1")
    async with tui("longer", graphics=graphics) as ui:
        await ui.press("enter", "x")
        await ui.sees("Regions: 1 of 2", "A blue⟨+1.50⟩ cat on a very large", "mat⟨-0.75⟩.")
        await ui.sees("With no image it scores 29.5", "Image, for rejected")
        pane = ui.screen.view.picture
        if graphics:
            drawn = pane.query_one(graphics).image
            colours = [
                {colour for _, colour in drawn.crop(box).getcolors(1 << 20)}
                for box in ((0, 0, 320, 213), (330, 220, 640, 426))
            ]
            assert [(255, 255, 255) in each for each in colours] == [True, False]
        else:
            assert "-0.50" in ui.text[: len(ui.text) // 3] and "0.02" not in ui.text
            await ui.press("z")
            await ui.until(lambda: "Effects" not in ui.text and "▀" * 40 in ui.text)
            await ui.press("z")
        await ui.press("left")
        assert not pane.patches
        await ui.press("escape")
        await ui.sees("Flip label")
        go_on.set()
        await ui.until(closed.is_set)


async def test_a_run_without_a_model_is_refused(tui, rmtui, write_rows):
    row = {"prompt": "Q", "chosen": "a", "rejected": "b", "scores": [0, 1]}
    rmtui("import", write_rows([row]), "--name", "r")
    async with tui("r") as ui:
        await ui.press("enter", "E", "x")
        await ui.until(lambda: ui.notices.count("has no model to ask") == 2)
        await ui.sees("Flip label")
