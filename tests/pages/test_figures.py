"""Plots as SVG, PDF and PNG."""

import getpass
import io
import re
from xml.etree import ElementTree

import matplotlib
import pytest
from PIL import Image

import rmtui as api
from rmtui.errors import InputError
from rmtui.pages import figure, writing
from rmtui.pages.axes import chosen_plots
from rmtui.pages.model import Page, Plot, Point, Section, Series

NAMES = [r"_a $x^2$ \b <&>", "裁判 猫", "Skywork-Reward-V2-Llama-3.1-8B-head-rewardbench-1a2b3c"]


def by_subset(models, subsets):
    names = [*NAMES, *(f"rm/checkpoint-{n}00" for n in range(9))][:models]
    points = [Point(f"llmbar-adver-{n}", 0.6, 0.5, 0.75) for n in range(subsets)]
    return Plot("T", "subset", "accuracy", [Series(n, points) for n in names], "bars", True)


def texts(svg):
    return ["".join(e.itertext()) for e in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture
def drawn(monkeypatch):
    """The figures that matplotlib is given."""
    figures, compose = [], figure._composed
    monkeypatch.setattr(figure, "_composed", lambda p: figures.append(compose(p)) or figures[-1])
    return figures


@pytest.mark.parametrize(("models", "subsets"), [(2, 2), (2, 23), (12, 2), (12, 23)])
def test_it_fits_a_column_and_no_text_covers_another(drawn, models, subsets):
    image = Image.open(io.BytesIO(figure.render([by_subset(models, subsets)], "png")))
    assert image.width == 3.3 * 300
    assert image.height <= 9 * 300
    (sheet,) = drawn
    shown = [text for part in sheet.subfigs for text in part.texts]
    shown += [text for part in sheet.subfigs for key in part.legends for text in key.get_texts()]
    for panel in sheet.axes:
        low, high = panel.get_xlim()
        ticks = [tick for tick in panel.get_xticklabels() if low <= tick.get_position()[0] <= high]
        shown += [panel.title, panel.xaxis.label, *ticks, *panel.get_yticklabels()]
    assert min(text.get_size() for text in shown) >= 6
    boxes = [text.get_window_extent().padded(-1) for text in shown if text.get_text()]
    assert all(box.x0 >= 0 and box.x1 <= image.width for box in boxes)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


def test_lines_differ_in_grey_and_keep_their_values(drawn):
    lines = [[Point(x, n / 20, n / 21, n / 19) for x in (5, 10)] for n in range(12)]
    figure.render([Plot("", "step", "y", [Series("s", line) for line in lines])], "svg")
    (panel,) = drawn[0].axes
    assert len({(line.get_marker(), line.get_linestyle()) for line in panel.lines}) == 12
    assert panel.lines[3].get_xydata().tolist() == [[5, 3 / 20], [10, 3 / 20]]
    assert panel.collections[3].get_segments()[1].tolist() == [[10, 3 / 21], [10, 3 / 19]]
    assert panel.get_ylim()[1] > 11 / 19


def test_text_stays_text_whatever_the_users_settings(monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    assert set(NAMES[:2]) <= set(texts(figure.render([by_subset(2, 2)], "svg")))


def test_a_character_that_no_font_has_becomes_its_code(drawn):
    figure.render([Plot("", "a\U000f1234", "", [Series("", [Point(0, 0)])])], "png")
    assert drawn[0].axes[0].get_xlabel() == "a[U+F1234]"


@pytest.mark.parametrize("format", ["svg", "pdf", "png"])
def test_the_same_plot_gives_the_same_anonymous_file(format, monkeypatch):
    first = figure.render([by_subset(2, 2)], format)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    assert figure.render([by_subset(2, 2)], format) == first
    for private in (f"/{getpass.getuser()}/", matplotlib.get_data_path()):
        assert private.encode() not in first
    if format == "pdf":
        assert b"/FontFile2" in first
        assert not re.search(rb"/Type3|/FontFile3", first)


def test_a_figure_that_no_page_could_hold_is_refused():
    with pytest.raises(InputError, match="inches tall"):
        figure.render([by_subset(1, 5000)], "png")


def test_plots_of_one_title_stand_together_under_their_sections():
    plot = by_subset(1, 1)
    page = Page("", "", [Section(name, plots=[plot]) for name in "ab"])
    assert [each.title for each in chosen_plots(page)] == ["a", "b"]


@pytest.fixture
def scored(rmtui, write_rows):
    """Each prompt has four pairs, which are right or wrong together."""
    rows = [
        {"prompt": f"Q{n // 4}", "chosen": f"a{n}", "rejected": "b", "subset": "xy"[n % 2]}
        | {"scores": [1 if n < 32 else -1, 0]}
        for n in range(40)
    ]
    return rmtui("import", write_rows(rows), "--name", "mine", "--json").json


def test_a_report_draws_its_subsets_or_the_plot_that_is_named(rmtui, scored, tmp_path, drawn):
    out = tmp_path / "figure.svg"
    assert rmtui("report", "mine", "--page", out).code == 0
    assert {"x", "y", "accuracy (%)"} <= set(texts(out.read_bytes()))
    assert rmtui("report", "mine", "--page", f"{out}:calibration").code == 0
    assert "calibrated" in texts(out.read_bytes())
    ((low, high),) = (bar[:, 1] for bar in drawn[-1].axes[0].collections[0].get_segments())
    assert [low, high] == scored["calibration"]["bins"][0]["interval"]
    assert [low, high] == pytest.approx(scored["interval"])
    api.write(api.report("mine"), tmp_path / "same.svg:calibration")
    assert (tmp_path / "same.svg").read_bytes() == out.read_bytes()

    unknown = rmtui("report", "mine", "--page", f"{out}:nothing")
    assert (unknown.code, "accuracy-by-subset" in unknown.err) == (2, True)
    out.write_text("<svg>mine</svg>")
    assert rmtui("report", "mine", "--page", f"{out}:calibration").code == 2
    assert out.read_text() == "<svg>mine</svg>"


def test_what_cannot_be_drawn_is_refused_before_any_work(
    rmtui, write_rows, store, tmp_path, monkeypatch
):
    data = write_rows([{"prompt": "Q", "chosen": "a", "rejected": "b"}])
    work = (data, "--model=baseline:longer", "--page", tmp_path / "x.pdf")
    for command in ("score", "train"):
        outcome = rmtui(command, *work, "--out", tmp_path / "out.jsonl")
        assert (outcome.code, "no plot" in outcome.err) == (2, True)
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    outcome = rmtui("run", *work)
    assert (outcome.code, "pip install '.[figures]'" in outcome.err) == (2, True)
    assert not store.path.exists()
    assert [path.name for path in tmp_path.glob("*.*")] == [data.name]
