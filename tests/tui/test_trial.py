"""Trying an edited recipe, on a real model, against whole runs with the same recipe."""

import psutil
import pytest
from llama_server import LlamaServer

from rmtui.data.recipes.recipe import Recipe, builtin_recipes, load_recipe, parse_recipe
from rmtui.data.recipes.writing import recipe_text

AWKWARD = Recipe(
    "x",
    "rating",
    prompt='\nSay """{response}""" \\boxed{A}\x1b\n{criterion} \\\n"',
    system="a\r\nb",
    prefill="\n</think>\n\nAnswer: ",
    labels=["Yes", "No"],
    criteria=["A", {"criterion": "B", "weight": -2}],
    template_args={"enable_thinking": False},
)


@pytest.mark.parametrize("recipe", [AWKWARD, *map(load_recipe, builtin_recipes())])
def test_the_editor_starts_from_the_very_recipe(recipe):
    assert parse_recipe(recipe_text(recipe), recipe.name) == recipe


@pytest.fixture
def rated(rmtui, write_rows, tiny_bundle):
    rows = [{"prompt": f"Q{n}", "chosen": "ab"[n % 2] * n, "rejected": "c d"} for n in range(1, 9)]
    rows = [
        *rows,
        *(r | {"chosen": r["rejected"], "rejected": r["chosen"], "prompt": "Z"} for r in rows),
    ]
    command = ["run", write_rows(rows), "--model", tiny_bundle]
    assert rmtui(*command, "--as", "rating", "--name", "r").code == 0
    return command


@pytest.mark.no_shortcuts
async def test_a_fix_shows_what_it_breaks(tui, rated, rmtui, sql, tmp_path):
    before = sql("FROM outcomes ORDER BY row")
    wrong = sum(row["credit"] < 1 for row in before)
    saved, earlier = tmp_path / "mine.toml", set(psutil.Process().children())
    async with tui("r") as ui:
        await ui.press("enter", "T", "f5")
        await ui.sees("still wrong", "In the run")
        (worker,) = set(psutil.Process().children()) - earlier
        text = ui.screen.editor.text
        await ui.enter(text.replace("{response}", ""), "f5")
        await ui.sees("must contain {response}")
        # With the labels exchanged, every verdict turns round.
        await ui.enter(text.replace('"Yes", "No"', '"No", "Yes"'), "f5")
        await ui.sees(": fixed", "Now  ✓ right", "In the run  ✗ wrong")
        await ui.press("f6")
        right = len(before) - wrong
        await ui.sees(f"Fixed {wrong} of {wrong} failures. Broke {right} of {right} passes.")
        await ui.until(lambda: "Trying" not in ui.text)
        assert set(psutil.Process().children()) - earlier == {worker}
        await ui.press("escape", "right", "T", "ctrl+q")
        await ui.sees("loses an edited recipe")
        await ui.press("escape", "ctrl+s")
        await ui.enter(str(rated[1]))
        await ui.sees("exists")
        await ui.enter(str(saved))
        ui.app.workspace.trials.popitem()[1].close()
    assert sql("FROM outcomes ORDER BY row") == before
    found = rmtui(*rated, "--recipe", saved, "--json").json
    assert found["accuracy"] == wrong / len(before)


async def test_a_trial_on_labelled_steps(tui, rmtui, write_rows, tiny_bundle):
    """Whatever the model says of a step, one label agrees, and exchanged answers swap them."""
    rows = [{"prompt": "Q", "steps": ["So 5."], "labels": [valid]} for valid in (True, False)]
    rmtui("run", write_rows(rows), "--model", tiny_bundle, "--recipe", "steps-judge", "--name", "r")
    async with tui("r", size=(100, 40)) as ui:
        await ui.press("enter", "T")
        await ui.enter(ui.screen.editor.text.replace('"Yes", "No"', '"No", "Yes"'), "f6")
        await ui.sees("Fixed 1 of 1 failures. Broke 1 of 1 passes.", "So 5.")
        ui.app.workspace.trials.popitem()[1].close()


async def test_a_run_without_a_model_says_so(tui, two_runs):
    async with tui("longer") as ui:
        await ui.press("enter", "T")
        assert "has no recipe" in ui.notices


async def test_an_item_shows_its_criteria(tui, rmtui, write_rows, tiny_bundle, sql):
    row = {"prompt": "Q", "chosen": "a", "rejected": "a", "rubric": {"[b]Kind": 2, "Rude": -1}}
    rmtui("run", write_rows([row]), "--model", tiny_bundle, "--recipe", "rubric", "--name", "r")
    async with tui("r", size=(100, 40)) as ui:
        await ui.press("enter")
        await ui.sees("weight  criterion", "2  [b]Kind", "-1  Rude")


async def test_a_judge_behind_a_server_is_run_and_edited(tui, write_rows, tiny_bundle, sql):
    data = write_rows([{"prompt": "Q", "chosen": "a b", "rejected": "a b"}])
    with LlamaServer(tiny_bundle, "--ctx-size", 1024) as server:
        async with tui() as ui:
            await ui.press("n")
            await ui.enter(str(data), "down")
            await ui.enter(f"{server.url}?key=secret")
            await ui.sees("takes no key")
            await ui.enter(server.url)
            await ui.sees("server-rows", "done")
            await ui.press("enter", "enter", "E")
            await ui.enter("c d e", "f5")
            await ui.sees("In the run", "Change")
            assert not ui.notices.replace("server-rows is done.", "")
            await ui.press("escape", "T", "f5")
            await ui.sees("Row 0: still wrong")
            await ui.press("escape", "x")
            await ui.until(lambda: not ui.screen.is_asking)
            ui.app.workspace.unload()
    assert len(sql("FROM explanations")) == 2
