"""Whatever shows a figure shows the same one, also on ties and where the runs' labels differ."""

import json
from dataclasses import asdict
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from released_matching import differences

import rmtui
from rmtui.analysis.calibration import calibration
from rmtui.analysis.rules import plain
from rmtui.events import to_end
from rmtui.experiments.best_of_n.selecting import bon
from rmtui.experiments.overview import contrast
from rmtui.experiments.study.experiment import ExperimentSettings
from rmtui.experiments.study.panel import StudyColumns
from rmtui.experiments.study.study import StudyOptions, study_runs
from rmtui.reports.marks import Marks, load_cases
from rmtui.store.browsing import matching_rows
from rmtui.store.database import Store
from rmtui.store.joining import counterparts, shared_items
from rmtui.store.listing import Listing
from rmtui.store.loading import StoredRun
from rmtui.store.runs import find_runs

NAMES = "abcd"
SCORE = st.integers(0, 2)
examples = settings(max_examples=10, derandomize=True, deadline=None, database=None)


def run(store, name, rows, scores):
    rmtui.evaluate(rmtui.from_rows(rows), lambda _, text: scores[text], name=name, db=store.path)


def pair(n, flipped=False):
    chosen, rejected = (f"y{n}", f"x{n}") if flipped else (f"x{n}", f"y{n}")
    return {"prompt": f"Q{n}", "chosen": chosen, "rejected": rejected}


@examples
@given(
    st.lists(st.lists(st.tuples(SCORE, SCORE), min_size=4, max_size=4), min_size=9, max_size=9),
    st.sets(st.integers(4, 8)),
    st.sets(st.integers(4, 8), max_size=2),
    st.permutations([*range(9), 0]),
)
def test_compare_the_interface_bon_and_study_agree(scores, flipped, absent, order):
    """The second run's file is shuffled, lacks some pairs, and labels others the other way."""
    own = [pair(n) for n in (*range(9), 0)]
    other = [pair(n, n in flipped) for n in order if n not in absent]
    shared = [n for n in (*range(9), 0) if n not in flipped | absent]
    credits = [
        [(1 + np.sign(scores[n][k][0] - scores[n][k][1])) / 2 for n in shared] for k in range(4)
    ]
    accuracies = dict(zip(NAMES, map(fmean, credits), strict=True))
    gains = np.subtract(credits[1], credits[0])
    with TemporaryDirectory() as folder:
        store = Store(f"{folder}/store.duckdb")
        for k, name in enumerate(NAMES):
            by_text = {f"{t}{n}": scores[n][k][i] for n in range(9) for i, t in enumerate("xy")}
            run(store, name, other if name == "b" else own, by_text)
        a, b = find_runs(store, "ab")

        compared = rmtui.compare(*NAMES, db=store.path)
        assert compared.n == len(shared)
        assert {s.run.name: s.headline for s in compared.standings} == pytest.approx(accuracies)
        assert any("label them differently" in w for w in compared.warnings) == bool(
            flipped - absent
        )

        found, shown = compared.contrasts[0], contrast(store, b, a).contrasts[0]
        assert found.headline == shown.headline
        assert found.headline.value == pytest.approx(gains.mean())
        with store.read() as connection:
            fixed, broken = (
                len(matching_rows(connection, Listing(b, against=a, outcome=outcome)))
                for outcome in ("fixed", "broken")
            )
        assert fixed == found.improved == shown.improved == sum(gains > 0)
        assert broken == len(found.regressed) == shown.worsened == sum(gains < 0)

        for report in bon(store, NAMES):
            assert report.basis.prompts == len(shared)
            assert report.metrics["accuracy"].value == pytest.approx(accuracies[report.run])
            assert report.curve[-1].gold == pytest.approx(accuracies[report.run])

        options = StudyOptions(ExperimentSettings(splits=1), StudyColumns())
        studied = to_end(study_runs(store, NAMES, (), options), id).findings
        assert studied.prompts == len(shared)
        assert studied.models == pytest.approx(accuracies)


def test_one_scorer_does_not_differ_from_itself_where_two_files_differ(store):
    scores = {f"{text}{n}": score for n in range(40) for text, score in (("x", 1), ("y", 0))}
    run(store, "a", [pair(n) for n in range(40)], scores)
    run(store, "b", [pair(n, n < 15) for n in range(40)], scores)
    (found,) = contrast(store, *find_runs(store, "ba")).contrasts
    assert (found.headline.value, found.headline.n, found.missing) == (0, 25, 15)


def test_gains_by_different_gold_are_not_compared(store):
    scores = {"x": 2, "y": 1, "z": 0}
    for name, second in (("a", 1), ("b", 2)):
        golds = {"P": [3, 1, 0], "Q": [3, second, 0]}
        rows = [{"prompt": p, "responses": [*"xyz"], "gold": gold} for p, gold in golds.items()]
        run(store, name, rows, scores)
    assert [report.basis.prompts for report in bon(store, "ab")] == [1, 1]
    assert [report.basis.prompts for report in bon(store, "ab", gold="a")] == [2, 2]
    assert rmtui.compare("a", "b").n == 2


def test_responses_that_differ_only_in_their_images_are_told_apart(store, write_rows, tmp_path):
    write_rows([{"images": ["cat.png", "dog.png"]}])
    cat, dog = ([{"type": "image", "image": str(tmp_path / f"{n}.png")}] for n in ("cat", "dog"))

    def by_name(samples):
        return [float("cat" in str(sample.messages[-1])) for sample in samples]

    for name, sides in (("a", [cat, dog]), ("b", [dog, cat])):
        data = rmtui.from_rows([{"prompt": "Draw", "responses": sides, "gold": [1, 0]}])
        rmtui.evaluate(data, rmtui.Batched(by_name), name=name)
    runs = find_runs(store, "ab")
    with store.read() as connection:
        assert counterparts(connection, *runs)[0].places == [1, 0]
        shared = shared_items(connection, runs)
    assert (shared.rows, shared.relabelled) == ([[], []], 1)


RESPONSE = st.tuples(st.integers(1, 3), SCORE | st.just(float("nan")), st.integers(0, 1))


@examples
@given(st.lists(st.lists(RESPONSE, min_size=2, max_size=4), min_size=3, max_size=12))
def test_what_sql_grades_is_what_the_plain_rules_give(items):
    """Each response has a length, a score, which may fail its item, and a gold."""
    rows, scores = [], {}
    for n, responses in enumerate(items):
        texts = [chr(256 + 4 * n + k) * length for k, (length, _, _) in enumerate(responses)]
        scores |= {text: score for text, (_, score, _) in zip(texts, responses, strict=True)}
        label = {"gold": [gold for *_, gold in responses]} if n % 4 != 3 else {}
        rows.append({"prompt": f"Q{n // 2}", "subset": "st"[n % 2], "responses": texts, **label})
    with TemporaryDirectory() as folder:
        store = Store(f"{folder}/store.duckdb")
        run(store, "a", rows, scores)
        report = rmtui.report("a", db=store.path)
        with store.read() as connection:
            stored = StoredRun(connection, report.run)
            in_sql = Marks.plain(stored.columns, stored.length_credits)
            in_python = Marks.of(plain.RULES, load_cases(stored, plain.RULES), baselines=True)
            margins = [None if np.isnan(margin) else margin for margin in stored.columns.margin]
    assert in_sql.credit.tolist() == in_python.credit.tolist()
    assert np.array_equal(in_sql.by_length, in_python.by_length)
    assert margins == [row.margin for row in stored.rows]
    both = (found and asdict(found) for found in (report.calibration, calibration(stored.rows)))
    assert not list(differences(*json.loads(json.dumps(list(both))), 1e-12))
    for name, group in in_python.groups.items():
        assert vars(report.groups[name].accuracy) == pytest.approx(vars(group.accuracy))
