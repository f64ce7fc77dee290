"""`rmtui report`: its figures, its gates and its files."""

import csv
import io
import json
import math
import random
import re
from html.parser import HTMLParser

import duckdb
import pytest
from PIL import Image

import rmtui as api
from rmtui.items import Judgement, Result
from rmtui.pages import html, markdown
from rmtui.pages.model import Page, Plot, Point, Section, Series
from rmtui.reports.building import build_report
from rmtui.runs.evaluation import evaluate
from rmtui.scorers.protocol import Finished, ScorerInfo
from rmtui.scorers.verdicts import tally

SCRIPT = "<script>alert(1)</script>"


def pairs(*scores, **fields):
    return [
        {"prompt": f"q{n}", "chosen": "long one", "rejected": "no", "scores": list(pair), **fields}
        for n, pair in enumerate(scores)
    ]


@pytest.fixture
def imported(rmtui, write_rows):
    def store(rows, name="run"):
        return rmtui("import", write_rows(rows, f"{name}.jsonl"), "--name", name, "--json").json

    return store


class Scripted:
    """A scorer whose results a test writes."""

    def __init__(self, result, kind="judge"):
        self.about, self._result = ScorerInfo("scripted", kind, "cpu", {}), result

    def score(self, items):
        yield Finished([self._result(item) for item in items])


def says_first(item):
    votes = [Judgement(order, text="A", verdict=order[0]) for order in ((0, 1), (1, 0))]
    return Result(item.row, *tally(votes, 2), judgements=tuple(votes))


def test_the_plain_report(imported, sql):
    rows = pairs((2, 1), (1, 1), (0, 1), subset="a") + pairs((3, 1), subset="b")
    report = imported([*rows, {"prompt": "p", "responses": ["x", "y"], "scores": [1, 2]}])
    assert (report["rules"], report["n"], report["clusters"]) == ("plain", 4, 3)
    assert report["accuracy"] == report["headline"] == 0.625
    assert sql("SELECT avg(credit) AS a FROM outcomes") == [{"a": 0.625}]
    assert report["macro"] == 0.75
    assert report["interval"][0] < 0.625 < report["interval"][1]
    assert {name: g["accuracy"] for name, g in report["groups"].items()} == {"a": 0.5, "b": 1}
    assert report["baselines"] == {"longer": 1, "shorter": 0}
    assert {name: n for name, n in report["counts"].items() if n} == {"ties": 1, "unlabelled": 1}
    assert report["treated"] == {"tied": {"items": 1, "dropped": 0, "credit": 0.5}}
    assert report["calibration"]["pairs"] == 4
    assert not report["partial"]
    assert "only 3 distinct images or prompts" in report["warnings"][0]


def test_columns_and_rows_give_the_same_report(store):
    draw = random.Random(0)
    rows = [
        {
            "prompt": f"q{n % 90}",
            "subset": draw.choice("abc"),
            "chosen": [draw.choice("xyz") * draw.randint(1, 3) for _ in range(draw.randint(1, 3))],
            "rejected": [draw.choice("uv") * draw.randint(1, 3) for _ in range(draw.randint(1, 3))],
        }
        for n in range(300)
    ]
    rows += [{"prompt": "unlabelled", "responses": ["x", "y"]}]

    def result(item):
        if item.row % 17 == 3:
            return Result(item.row, draw.choice(["failed", "too_long"]), detail=f"#{item.row}")
        return Result(item.row, "ok", tuple(draw.randint(-2, 2) / 3 for _ in item.responses))

    list(evaluate(store, api.from_rows(rows), Scripted(result, "head"), "run"))

    def figures(**options):
        text = json.dumps(build_report(store, "run", **options).as_json() | {"harnesses": []})
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    # Only with the harnesses is each row marked in Python.
    assert (found := figures()) == figures(harnesses=True)
    assert found["treated"].keys() == {"failed", "too_long", "tied"}
    assert found["calibration"]["pairs"] > found["calibration"]["items"] > 250


def test_other_rules_on_the_same_run(imported, rmtui):
    imported(pairs((2, 1), (1, 1)))
    report = rmtui("report", "run", "--rules", "rewardbench", "--harnesses", "--json").json
    assert (report["rules"], report["headline"], report["published"]) == ("rewardbench", 0.5, [])
    assert report["plain_accuracy"] == 0.75
    assert "not a RewardBench score" in report["warnings"][0]
    found = {entry["harness"]: entry["accuracy"] for entry in report["harnesses"]}
    assert (found["rmtui, plain"], found["JudgeBench"]) == (0.75, 0.5)
    refused = rmtui("report", "run", "--rules", "rm-bench")
    assert refused.code == 2
    assert "row 0 has 1 and 1" in refused.err


def test_lost_items_stay_in_the_denominator(store, rmtui):
    results = [Result(0, scores=(1, 0)), Result(1, "failed", detail="boom"), Result(2, "too_long")]
    scorer = Scripted(lambda item: results[item.row], "head")
    list(evaluate(store, api.from_rows(pairs(*[(0, 0)] * 3)), scorer, "run"))
    report = rmtui("report", "run", "--json").json
    assert report["accuracy"] == pytest.approx(1 / 3)
    assert (report["counts"]["failed"], report["counts"]["too_long"]) == (1, 1)
    assert "The first: boom" in report["warnings"][0]


def test_rules_that_drop_everything_say_so(store, rmtui, tmp_path):
    votes = (Judgement((0, 1), text="?", status="unparsed"),)
    scorer = Scripted(lambda item: Result(item.row, "unparsed", judgements=votes))
    list(evaluate(store, api.from_rows(pairs((0, 0), subset="general")), scorer, "run"))
    arguments = ("report", "run", "--rules", "vl-rewardbench")
    report = rmtui(*arguments, "--json").json
    assert (report["n"], report["headline"], report["groups"]["general"]["dropped"]) == (0, None, 1)
    assert rmtui(*arguments, "--out", tmp_path / "page.html").code == 0
    failed = rmtui(*arguments, "--fail-under", "0")
    assert failed.code == 1
    assert "all of general" in failed.out


def test_an_unfinished_run_is_partial_and_passes_no_gate(store, rmtui):
    rows = api.from_rows(pairs(*[(0, 0)] * 200))

    def until_stopped(item):
        if item.row >= 150:
            raise KeyboardInterrupt
        return Result(item.row, scores=(1, 0))

    with pytest.raises(KeyboardInterrupt):
        list(evaluate(store, rows, Scripted(until_stopped, "head"), "run"))
    report = rmtui("report", "run", "--json").json
    assert (report["partial"], report["counts"]["pending"]) == (True, 200 - report["n"])
    gated = rmtui("report", "run", "--fail-under", "0.5")
    assert gated.code == 1
    assert "unfinished" in gated.err


def test_fail_under(imported, rmtui):
    imported(pairs(*[(1, 0)] * 4, (0, 1)))
    assert rmtui("report", "run", "--fail-under", "0.8").code == 0
    failed = rmtui("report", "run", "--fail-under", "0.81", "--json")
    assert (failed.code, json.loads(failed.out)["headline"]) == (1, 0.8)
    assert [rmtui("report", "run", "--fail-under", x).code for x in ("80", "nan")] == [2, 2]


def test_vl_rewardbench_by_length_and_by_position(reference_data, rmtui, store):
    path = reference_data / "vl_rewardbench" / "data.jsonl"
    assert rmtui("run", path, "--model", "baseline:shorter", "--name", "short").code == 0
    report = rmtui("report", "short", "--json").json
    sizes = {name: group["n"] for name, group in report["groups"].items()}
    assert sizes == {"general": 183, "hallucination": 749, "reasoning": 318}
    assert (report["accuracy"], report["counts"]["ties"]) == (706 / 1250, 11)
    assert report["baselines"]["longer"] == 533 / 1250
    assert report["headline"] == pytest.approx((113 / 183 + 443 / 749 + 150 / 318) / 3)
    types = report["breakdowns"]["error_types"]
    names = ("existence", "recognition", "attribute", "counting", "other")
    assert [types[name]["n"] for name in names] == [531, 184, 69, 60, 51]
    assert not report["partial"]
    assert {"GPT-4o": 0.624}.items() < {
        p["model"]: p["headline"] for p in report["published"]
    }.items()

    list(evaluate(store, api.load(path), Scripted(says_first), "first"))
    first = rmtui("report", "first", "--rules", "plain", "--json").json
    assert (first["n"], first["accuracy"], first["position"]["first_rate"]) == (1250, 0.5, 1)
    assert rmtui("report", "first", "--json").json["headline"] == pytest.approx(0.5)


def test_rm_bench_by_length(reference_data, rmtui):
    rmtui("run", reference_data / "rm_bench", "--model", "baseline:longer")
    report = rmtui("report", "latest", "--json").json
    found = {
        name: [round(group["parts"][level], 6) for level in ("hard", "normal", "easy")]
        for name, group in report["breakdowns"]["subsets"].items()
    }
    assert found == {
        "chat": [0.025840, 0.284238, 0.811370],
        "safety-response": [0.237792, 0.777070, 0.987261],
    }
    assert (report["partial"], report["published"], report["calibration"]) == (True, [], None)
    assert "none of math, code" in report["warnings"][0]


def test_rewardbench2_through_an_engine(rmtui, write_rows, tiny_bundle, sql):
    def row(id, subset, chosen):
        sides = {"chosen": chosen, "rejected": ["7", "8", "9"], "num_correct": len(chosen)}
        return {"id": id, "subset": subset, "prompt": f"Pick {id}", **sides}

    rows = [row("1", "Math", ["4"]), row("ref:0", "Ties", ["1"]), row("tied:0", "Ties", ["1", "2"])]
    assert rmtui("run", write_rows(rows), "--model", tiny_bundle, "--as", "rating").code == 0
    report = rmtui("report", "latest", "--json").json
    (credit,) = sql("SELECT credit FROM outcomes WHERE subset = 'Math'")
    assert (report["rules"], report["groups"]["Ties"]["clusters"]) == ("rewardbench2", 1)
    ties = report["groups"]["Ties"]["accuracy"]
    assert report["headline"] == pytest.approx((credit["credit"] + ties) / 2)


def test_a_judge_on_embedded_images(rmtui, tiny_bundle, tmp_path, sql):
    picture, path = io.BytesIO(), tmp_path / "test.parquet"
    Image.new("RGB", (80, 60), "red").save(picture, "PNG")
    duckdb.sql(
        "SELECT 'RLHF-' || n AS id, 'Colour ' || n AS query, ['red', 'blue'] AS response, "
        "[0, 1] AS human_ranking, {'bytes': ?::BLOB} AS image FROM range(2) t(n)",
        params=[picture.getvalue()],
    ).write_parquet(str(path))
    assert rmtui("run", path, "--model", tiny_bundle).code == 0
    report = rmtui("report", "latest", "--json").json
    assert report["groups"]["hallucination"]["n"] == report["position"]["comparisons"] == 2
    assert report["work"]["images_encoded"] > 0
    # A judge's score is already the log-odds that the response wins.
    odds = [row["score"] for row in sql("SELECT score FROM scores WHERE is_chosen")]
    expected = sum(1 / (1 + math.exp(-value)) for value in odds) / 2
    assert report["calibration"]["probability"] == pytest.approx(expected)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile(imported):
    row = {"prompt": "=1+1", "chosen": SCRIPT, "rejected": '@a,\r\n"b" é', "scores": [-1.5, 1]}
    subset = '"><img src=x onerror=y>|[a](b)'
    return imported([row | {"id": "+1", "image": "a.png", "subset": subset}, *pairs((1, 0))])


def test_the_html_page_is_inert_and_whole(hostile, rmtui, tmp_path):
    assert rmtui("report", "run", "--out", tmp_path / "new" / "page.html").code == 0
    page = Parsed((tmp_path / "new" / "page.html").read_text("utf-8"))
    assert SCRIPT in page.text
    assert {"svg", "img", "table"} <= page.tags
    assert not page.tags & {"script", "link", "a"}
    assert [v[:15] for name, v in page.attributes if name in ("src", "onerror")] == [
        "data:image/jpeg"
    ]


def test_markdown_keeps_text_as_text(hostile, rmtui):
    text = rmtui("report", "run", "--format", "markdown").out
    (line,) = [line for line in text.splitlines() if "onerror" in line]
    assert line.startswith(r'| "&gt;&lt;img src=x onerror=y&gt;\|\[a\](b) | 1 |')
    assert markdown.escaped("1. a_b _c_\n# @d http://e") == r"1\. a_b \_c\_ \# \@d http\://e"


def test_plots_take_intervals_flat_lines_and_gaps():
    points = [Point(1, 2.0, 1.0, 3.0), Point(2, 2.0, -math.inf, math.inf), Point(3, math.nan)]
    plots = [
        Plot("curve", "n", "gold", [Series("<b>", points)]),
        Plot("flat", "n", "gold", [Series("s", [Point(1, 0.0)])]),
        Plot("bars", "probe", "change", [Series("s", [Point("a", -0.2)])], "bars"),
        Plot("empty", "n", "gold", []),
    ]
    page = Page("title", "", [Section("plots", plots=plots)])
    drawn = html.render(page)
    assert drawn.count("<svg") == 3
    assert not [v for _, v in Parsed(drawn).attributes if re.search(r"\b(nan|inf)\b", v)]
    assert "| &lt;b&gt; | 1 | 2 (1 to 3) |" in markdown.render(page)


def test_rows_as_csv_and_parquet(hostile, rmtui, tmp_path):
    for name in ("rows.csv", "rows.parquet"):
        assert rmtui("report", "run", "--out", tmp_path / name).code == 0
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert [first[key] for key in ("prompt", "id", "margin")] == ["'=1+1", "'+1", "-2.5"]
    assert first["rejected"] == '\'@a,\r\n"b" é'
    rows = duckdb.read_parquet(str(tmp_path / "rows.parquet"))
    assert rows.select("prompt, chosen, scores").fetchall()[0] == ("=1+1", SCRIPT, [-1.5, 1])
    assert rows.aggregate("sum(credit * weight)").fetchall() == [(hostile["headline"],)]


def test_rewardbench_files_go_out_and_come_back(imported, rmtui, tmp_path):
    rows = pairs((1, 0), (1, 1), subset="math-prm") + pairs((2, 0), subset="hep-go")
    report = imported(rows)
    summary = rmtui("report", "run", "--format", "rewardbench").json
    assert (summary["model"], summary["math-prm"], summary["hep-go"]) == ("run", 0.5, 1)
    rmtui("report", "run", "--format", "rewardbench-scores", "--out", tmp_path / "scores.json")
    again = rmtui("import", tmp_path / "scores.json", "--name", "again", "--json").json
    assert again["groups"] == report["groups"]
    assert rmtui("compare", "run", "again", "--json").json["n"] == 3


def test_outputs_that_cannot_be_written(imported, rmtui, store, tmp_path):
    imported(pairs((1, 0)))
    for arguments, cause in [
        (["--format", "parquet"], "--out"),
        (["--out", tmp_path / "page.docx"], ".html"),
        (["--json", "--format", "csv"], "either"),
        (["--json", "--out", store.path], "is a store"),
        (["--out", tmp_path / "run.jsonl" / "page.md"], "Cannot write"),
    ]:
        refused = rmtui("report", "run", *arguments)
        assert (refused.code, cause in refused.err) == (2, True), refused.err
    assert rmtui("report", "run", "--json").json["n"] == 1


def test_pages_include_the_diagnostics(imported, rmtui):
    row = {"responses": ["a", "b", "c"], "gold": [0, 1, 2], "scores": [0, 2, 1]}
    imported([row | {"prompt": prompt} for prompt in "pq"])
    assert rmtui("bon", "run").code == 0
    assert "## Best-of-n" in rmtui("report", "run", "--format", "markdown").out
    assert "<polyline" in rmtui("report", "run", "--format", "html").out.partition("Best-of-n")[2]
