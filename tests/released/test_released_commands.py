"""Commands give what they gave at b5d075b, on its store and with its bundles."""

import os

import pytest
from released_cases import BUNDLES, CORRECTED, STORED, observe
from released_folder import copy_in, expected
from released_matching import assert_none, differences, unpinned

from rmtui.pages.printable import split_command


@pytest.mark.parametrize("name", STORED)
def test_stored_results_give_the_same_figures(name, tmp_path):
    pinned = unpinned(expected("stored")[name], CORRECTED.get(name, ()))
    with copy_in(tmp_path.parent):
        assert_none(differences(pinned, observe(STORED[name])))


@pytest.mark.parametrize("name", BUNDLES)
def test_bundles_give_the_same_scores(name, tmp_path):
    case, pinned = BUNDLES[name], unpinned(expected("bundles")[name], CORRECTED.get(name, ()))
    with copy_in(tmp_path.parent):
        assert_none(differences(pinned, observe(case), case.tolerance))


@pytest.mark.parametrize("name", ["head", "written", "imported"])
def test_a_report_says_how_to_repeat_its_run(name, tmp_path, rmtui):
    with copy_in(tmp_path.parent):
        if name == "written":  # today's parser reads some of its answers differently
            assert rmtui("reparse", name).code == 0
        report = rmtui("report", name, "--json").json
        _, *words = map(os.path.expanduser, split_command(report["repeat"]["command"]))
        again = rmtui(*words, "--db", tmp_path / "new.duckdb", "--json").json
    assert (again["n"], again["accuracy"]) == (report["n"], report["accuracy"])
