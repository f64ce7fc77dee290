"""The leaderboard, the lists, the overview and the comparison."""

import subprocess
import sys

import pytest

from rmtui.store.database import insert
from rmtui.store.runs import find_run

pytestmark = pytest.mark.usefixtures("two_runs")


async def test_two_keys_lead_to_the_worst_failure_of_the_latest_run(tui):
    async with tui() as ui:
        await ui.matches("runs")
        await ui.press("enter")
        await ui.matches("failures")
        await ui.press("enter")
        await ui.matches("item")
        assert {"red", "blue"} <= set(ui.styled(lambda style: style.underline))
        await ui.press("l", "escape")
        await ui.sees("2 of 4")


async def test_a_large_terminal_shows_the_item_below_the_list(tui):
    async with tui("longer", size=(200, 50)) as ui:
        await ui.matches("failures-large")
        await ui.press("j")
        await ui.sees("│ It is 8, or so.")
        await ui.press("escape")
        await ui.sees("longer: most confident mistakes", "✗ A blue cat")
        await ui.pilot.resize_terminal(30, 8)
        await ui.press("enter", "enter")
        assert ui.screen.prepared.details.item.row == 2


async def test_the_leaderboard_sorts_by_key_and_by_mouse(tui):
    async with tui() as ui:
        await ui.press("s")
        await ui.pick("Accuracy")
        assert [run.name for run in ui.screen.runs] == ["shorter", "longer"]
        assert ui.screen.current.name == "longer"
        await ui.pilot.click("Grid", offset=(ui.text.splitlines()[1].index("Accuracy"), 0))
        await ui.sees("Accuracy▲")
        assert [run.name for run in ui.screen.runs] == ["longer", "shorter"]
        for _ in range(2):
            await ui.pilot.click("Grid", offset=(3, 2))
        await ui.sees("shorter \u203a Failures")


async def test_filters_narrow_the_list(tui, store):
    run = find_run(store, "longer")
    with store.write() as connection:
        insert(connection, "tags", [{"run_id": run.run_id, "row": 4, "tag": "verbosity"}])
    async with tui("longer") as ui:
        page = ui.screen
        assert page.rows == [2, 1, 4, 5]
        for key, choice, rows in (
            ("u", "words", [4, 5]),
            ("e", "counting", [1]),
            ("t", "verbosity", [4]),
        ):
            await ui.press(key)
            await ui.pick(choice)
            assert page.rows == rows
            await ui.press("c")
        await ui.press("slash")
        await ui.enter("BLUE cat")
        assert page.rows == [2]
        await ui.press("slash")
        await ui.enter("%' OR 1=1 --")
        await ui.sees("No items match")
        await ui.press("c", "f")
        await ui.pick("tied")
        assert page.rows == [5]
        await ui.press("f")
        await ui.pick("all")
        await ui.press("s")
        await ui.pick("row")
        assert page.rows == list(range(6))
        await ui.pilot.click("FilterBar", offset=(3, 0))
        await ui.sees("a shared top score")


async def test_a_bad_condition_comes_back_with_its_reason(tui):
    async with tui("longer") as ui:
        page = ui.screen
        await ui.press("w")
        await ui.enter("nonsense > 1")
        await ui.sees("nonsense > 1", "Binder Error")
        await ui.enter("true); SELECT (1")
        await ui.sees("Write one condition")
        assert page.rows == [2, 1, 4, 5]
        await ui.enter("rejected[1] LIKE '%cat%' OR row = 4 -- why not")
        assert page.rows == [2, 4]


async def test_a_long_list_is_read_by_the_page(tui, rmtui, write_rows):
    rows = [{"prompt": f"Q{n}.", "chosen": "a", "rejected": "b" * (600 - n)} for n in range(500)]
    rmtui("run", write_rows(rows, "long.jsonl"), "--model", "baseline:longer", "--name", "long")
    async with tui("long") as ui:
        await ui.press("pagedown")
        await ui.sees("21 of 500", "Q39.")
        await ui.press("G")
        await ui.sees("500 of 500", "Q499.")
        assert len(ui.screen.lines) < 200


async def test_the_overview(tui):
    async with tui() as ui:
        await ui.press("o")
        await ui.matches("overview")
        await ui.press("y")
        assert "Accuracy against length" in ui.app.clipboard
        assert "Next: Read its most confident mistakes." in ui.app.clipboard
        await ui.press("enter")
        await ui.sees("Failures")


async def test_the_overview_shows_best_of_n_curves(tui, rmtui, write_rows):
    responses = ["a", "bb", "ccc", "dddd"]
    rows = [{"prompt": f"{n}", "responses": responses, "gold": [0, n, 1, 3]} for n in range(6)]
    rmtui("run", write_rows(rows, "n.jsonl"), "--model", "baseline:longer", "--name", "many")
    assert rmtui("bon", "many").code == 0
    async with tui(size=(200, 50)) as ui:
        await ui.press("o", "y")
        assert "oracle" in ui.app.clipboard


async def test_comparing_two_runs(tui):
    async with tui() as ui:
        await ui.press("c")
        await ui.pick("shorter")
        await ui.matches("compare")
        assert "-16.7 points" in ui.text
        assert ui.screen.rows == [2, 1, 4]
        await ui.press("f")
        await ui.pick("fixed")
        assert ui.screen.rows == [0, 3]


async def test_items_that_every_model_gets_wrong(tui, rmtui, pairs, store):
    rmtui("run", pairs, "--model", "baseline:longer", "--name", "again")
    with store.write() as connection:
        connection.execute("UPDATE stored.runs SET kind = 'head' WHERE name <> 'shorter'")
    async with tui("shorter") as ui:
        await ui.press("f")
        await ui.pick("every run wrong")
        assert sorted(ui.screen.rows) == [1, 2, 4]


async def test_help_palette_and_theme(tui):
    async with tui(size=(80, 34)) as ui:
        await ui.press("question_mark")
        await ui.sees("Compare with another run", "↓ j", "Light or dark theme")
        await ui.press("escape", "ctrl+t", "ctrl+p")
        ui.app.focused.value = "open the run short"
        await ui.until(lambda: "Open the run shorter" in ui.text and "Compare w" not in ui.text)
        await ui.settle()
        await ui.press("enter")
        await ui.sees("shorter \u203a Failures")
    async with tui() as ui:
        assert not ui.app.current_theme.dark


async def test_no_color(tui, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with tui("longer") as ui:
        await ui.press("enter")
        await ui.sees("Chosen")
        colours = [
            c for s in ui.strips for g in s if g.style for c in (g.style.color, g.style.bgcolor)
        ]
        assert all(len(set(colour.get_truecolor())) == 1 for colour in colours if colour)
        assert "blue" in ui.styled(lambda style: style.underline)


def test_without_a_terminal_it_says_what_to_use(rmtui):
    outcome = rmtui()
    assert outcome.code == 2
    assert "needs a terminal" in outcome.err


def test_no_screen_loads_an_engine():
    script = (
        "import importlib, pkgutil, sys, rmtui.tui\n"
        "for m in pkgutil.walk_packages(rmtui.tui.__path__, 'rmtui.tui.'):\n"
        "    importlib.import_module(m.name)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert "rmtui.tui.screens.sql" in loaded
    assert not {"llama_cpp", "onnxruntime", "torch"} & set(loaded)


async def test_a_click_on_a_key_in_the_last_line_presses_it(tui, two_runs):
    async with tui() as ui:
        await ui.pilot.click("KeyBar", offset=(ui.text.splitlines()[-2].index("Compare"), 0))
        await ui.sees("Compare with")
