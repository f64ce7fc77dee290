"""Tags, the corrected labels on every screen, and groups that open as lists."""

import random


async def test_corrected_labels_reach_every_figure_and_list(tui, two_runs):
    """`longer` has 2.5 of 6 and `shorter` 3.5. Flipping row 2 exchanges them."""
    async with tui("longer") as ui:
        await ui.press("enter", "w", "escape")
        await ui.sees("data's labels", "flipped")
        assert ui.screen.rows == [2, 1, 4, 5]
        await ui.press("L")
        await ui.sees("corrected labels")
        await ui.until(lambda: ui.screen.rows == [1, 4, 5])
        await ui.press("o")
        await ui.sees("On the corrected labels: 1 relabelled.", "Headline: 58.3%")
        await ui.press("L")
        await ui.sees("L applies the reviews: 1 relabelled.", "Headline: 41.7%")
        assert "--reviews" not in ui.text
        await ui.press("L", "escape", "escape")
        await ui.sees("longer             rows              6      58.3%", "corrected labels")
        await ui.press("c", "enter")
        await ui.sees("+16.7 points", "3 fixed, 2 broken", "On the corrected labels")
        assert ui.screen.rows == [1, 4]
        await ui.press("f")
        await ui.pick("fixed")
        line = ui.screen.lines[2]
        assert (line.margin, line.chosen) == (21, "A blue cat on a very large mat.")
        await ui.press("L")
        await ui.sees("-16.7 points", "On the data's labels")
        await ui.until(lambda: 2 not in ui.screen.rows)


async def test_a_tag_needs_no_review_and_makes_a_group(tui, two_runs, sql):
    async with tui("longer") as ui:
        await ui.press("enter", "e")
        await ui.enter("colour")
        await ui.sees("✎ colour")
        assert "Label" not in ui.text.splitlines()[0] and "ambiguous" not in ui.text
        await ui.press("escape", "B")
        await ui.pick("review.error_type")
        await ui.sees("▌colour       1       0.0%", "(none)       5      50.0%")
        await ui.press("B")
        await ui.pick("subset")
        await ui.press("s")
        await ui.sees("▌words        2      25.0%    0.1\u201399.3%")
        await ui.press("enter")
        await ui.sees("subset: words")
        assert ui.screen.rows == [4, 5]
    assert (sql("FROM reviews"), len(sql("FROM tags"))) == ([], 1)


async def test_a_weak_slice_opens_as_its_items(tui, rmtui, write_rows):
    chance, rows = random.Random(0), []
    for n in range(200):
        right = chance.random() < (0.1 if n % 5 == 0 else 0.9)
        pair = {"responses": ["a", "b"], "gold": [1, 0], "scores": [int(right), 0.5]}
        rows.append({"prompt": f"Q{n}", "source": "vwxyz"[n % 5], **pair})
    assert rmtui("import", write_rows(rows), "--name", "r").code == 0
    async with tui() as ui:
        await ui.press("B", "enter")
        await ui.sees("r is weakest where source", "The other items score")
        await ui.press("enter")
        assert sorted(ui.screen.rows) == list(range(0, 200, 5))
