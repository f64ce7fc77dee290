"""The one table: runs as rows and sections as columns."""

import re

import pytest

from rmtui.analysis.intervals import Estimate
from rmtui.pages import latex
from rmtui.pages.model import Page, Section
from rmtui.reports.leaderboard import Row, Scores, leaderboard
from rmtui.reports.marks import Group

RIGHT = {"old": (40, 10, 20), "new": (38, 40, 20), "poor": (5, 12, 4)}
"""Of 40 items in each subset."""


def test_each_column_marks_its_own_best_and_ties(rmtui, write_rows, every_format, pdflatex):
    for name, counts in RIGHT.items():
        rows = [
            {"prompt": f"{subset}{n}", "chosen": "a", "rejected": "b", "subset": subset}
            | {"scores": [int(n < right), 0.5]}
            for subset, right in zip(("chat", "code", "math"), counts, strict=True)
            for n in range(40)
        ]
        rmtui("import", write_rows(rows), "--name", name)
    found, (shown, markdown, html) = every_format("compare", *RIGHT)
    ranks = {r["run"]: [g["rank"] for g in (*r["groups"].values(), r)] for r in found["runs"]}
    assert ranks == {
        "new": ["close", "best", "best", "best"],
        "old": ["best", None, "best", None],
        "poor": [None] * 4,
    }
    first = next(line for line in shown.splitlines() if line.startswith("run "))
    assert first.split() == ["run", "chat", "code", "math", "headline"]
    assert markdown.index("| run | chat | code | math | headline |") == markdown.index("| ")
    assert "<b>* 100.0%</b>" in html.partition("</table>")[0]

    text = rmtui("compare", *RIGHT, "--format", "latex").out
    assert text.count(r"\begin{table}") == text.count(r"\begin{tabular}") == 1
    assert r"new & $^\dagger$95.0\% & \textbf{100.0\%} & \textbf{50.0\%} & \textbf{81.7\% (" in text
    assert re.search(r"\\caption\{.*Bold marks the best.*\}\\label\{tab:old-new-poor\}", text)
    pdflatex(text)


HOSTILE = r"[1] a_b & 50% #1 $x^2$ {y} ~ \input{x} 猫 *"
PAPER = r"\documentclass[twocolumn]{article}\usepackage{graphicx}\begin{document}"


@pytest.mark.parametrize(
    ("models", "sections", "paper"),
    [(12, 23, ""), (70, 2, ""), (3, 4, PAPER), (3, 1, r"\documentclass{article}\begin{document}")],
)
def test_it_fits_the_page_whatever_the_names(pdflatex, models, sections, paper):
    group = Group(Estimate(0.5, 0.4, 0.6, 9, 9), None, None, 0, {})
    groups = {HOSTILE[: 30 * (n == 1)] + f"llmbar-{n}": group for n in range(sections)}
    scores = Scores(group.accuracy, groups, {None: "best", "llmbar-0": "close"})
    data = [HOSTILE, "other"][: 1 + (sections < 9)]
    rows = [Row(HOSTILE * (n == 0) + f"m{n}", dict.fromkeys(data, scores)) for n in range(models)]
    table = leaderboard(["model"], rows, data, HOSTILE, HOSTILE)
    text = latex.render(Page(HOSTILE, "", [Section("", ["Words."], [table])], [HOSTILE]))
    assert text.count(r"\begin{tabular}") == 1
    log = pdflatex(paper + text + rf"\ref{{{table.label}}}\end{{document}}")
    assert "Float too large" not in log
    assert "Overfull" not in log or (paper and "graphicx" not in paper)
