"""`--help` lists every command under a job, with a whole sentence."""

import re

import click
import pytest

from rmtui.analysis.rules.registry import RULES
from rmtui.cli.jobs import JOBS
from rmtui.cli.main import rmtui as root


def groups(group=root, words=()):
    commands = {name: group.get_command(None, name) for name in group.list_commands(None)}
    yield words, commands
    for name, command in commands.items():
        if isinstance(command, click.Group):
            yield from groups(command, (*words, name))


def test_every_command_has_one_job():
    placed = [name for names in JOBS.values() for name in names]
    assert [name for name in root.list_commands(None) if placed.count(name) != 1] == []


@pytest.mark.parametrize("columns", ["60", "200"])
def test_no_summary_is_cut(rmtui, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    for words, commands in groups():
        shown = "".join(rmtui(*words, "--help").out.split())
        for name, command in commands.items():
            paragraph = " ".join(command.help.split("\n\n")[0].split())
            sentence = paragraph.partition(". ")[0].removesuffix(".") + "."
            assert sentence in paragraph
            assert "".join([name, *sentence.split()]) in shown


def test_help_names_all_rules():
    (option,) = (p for p in root.get_command(None, "report").params if p.name == "rules")
    assert set(RULES) <= set(re.findall(r"[\w-]+", option.help))
