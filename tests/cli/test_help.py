"""`--help` lists every command under a job, with a whole sentence."""

import re
import sys

import click
import pytest

from rmtui.analysis.rules.registry import RULES
from rmtui.cli import commands as command_files
from rmtui.cli.main import rmtui as root


def groups(group=root, words=()):
    commands = {name: group.get_command(None, name) for name in group.list_commands(None)}
    yield words, commands
    for name, command in commands.items():
        if isinstance(command, click.Group):
            yield from groups(command, (*words, name))


def test_every_command_has_a_heading(rmtui):
    assert "Other commands" not in rmtui("--help").out


def test_a_new_command_file_lists_itself(rmtui, tmp_path, monkeypatch):
    (tmp_path / "added.py").write_text(
        "import click\n"
        "from rmtui.cli.options import under\n"
        "command = under('Put it to use')(click.Command('added', help='Do more.'))\n"
    )
    monkeypatch.setattr(command_files, "__path__", [*command_files.__path__, str(tmp_path)])
    section = rmtui("--help").out.partition("Put it to use:")[2].partition("\n\n")[0]
    del sys.modules["rmtui.cli.commands.added"]
    assert re.findall(r"^  (\w+)", section, re.MULTILINE) == ["score", "winrate", "serve", "added"]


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
    report = root.get_command(None, "report")
    (option,) = (p for p in report.params if p.name == "rules")
    _, words = option.get_help_record(click.Context(report))
    assert set(RULES) <= set(re.findall(r"[\w-]+", words))
