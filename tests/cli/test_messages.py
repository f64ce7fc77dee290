"""The step that a message names exists, and works."""

import ast
import json
import re
import shutil
from pathlib import Path

import click
import pytest

from rmtui.cli.main import rmtui as root
from rmtui.data.recipes.recipe import load_recipe

ROOT = Path(__file__).parents[2]
# Those of llama.cpp's tools, and of pip.
FOREIGN = {"--mmproj", "--merge", "--force-reinstall", "--index-url", "--only-binary", "--no-deps"}
FOREIGN |= {"--max-logprobs"}


def flags_by_command(command, words=()):
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    found = {words: flags | {"--help"}}
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            found |= flags_by_command(command.get_command(None, name), (*words, name))
    return found


def sentences():
    """Each text with a space in the source, with X where a value is filled in."""
    for folder in ("rmtui", "data", "exporters", "kernels"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.JoinedStr):
                    parts = (p.value if isinstance(p, ast.Constant) else "X" for p in node.values)
                    yield path.name, "".join(parts)
                elif isinstance(node, ast.Constant) and " " in str(node.value):
                    yield path.name, str(node.value)


def test_every_command_flag_and_page_that_a_message_names_exists():
    commands = flags_by_command(root)
    every_flag = set().union(*commands.values()) | FOREIGN
    wrong, seen = [], set()
    for file, text in sentences():
        named = set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9](?![\w-])|--n\b", text))
        wrong += [(file, flag) for flag in named - every_flag]
        wrong += [(file, p) for p in re.findall(r"docs/\w+\.md", text) if not (ROOT / p).exists()]
        for line in re.findall(r"(?:`|\n  )rmtui ([^`\n]+)", text):
            words, command = line.split(), ()
            while words and (*command, words[0]) in commands:
                command += (words.pop(0),)
            seen.add(command)
            has_subcommands = any(other[:-1] == command for other in commands if other)
            if has_subcommands and words and re.fullmatch("[a-z]+", words[0]):
                wrong.append((file, line))
            wrong += [
                (file, line) for f in re.findall("--[a-z-]+", line) if f not in commands[command]
            ]
            if command == ("recipes",) and words and words[0].islower():
                load_recipe(words[0])
    assert not wrong, str(wrong)
    assert {("export",), ("curate", "review")} <= seen


@pytest.mark.parametrize(
    ("file", "step", "arguments"),
    [
        ("tokenizer.json", "`rmtui export` with --force", ["m", "--force"]),
        ("manifest.json", "to a new folder", ["new"]),
    ],
)
def test_the_step_for_a_damaged_bundle_mends_it(
    rmtui, tiny_bundle, tiny_checkpoint, write_rows, tmp_path, monkeypatch, file, step, arguments
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bundle, "m")
    Path("m", file).write_text("{")
    command = "run", write_rows([{"prompt": "p", "chosen": "a", "rejected": "b"}]), "--model"
    assert step in rmtui(*command, "m").err
    assert rmtui("export", tiny_checkpoint, "--out", *arguments).code == 0
    assert rmtui(*command, arguments[0]).code == 0


def test_the_step_for_results_without_their_responses_works(rmtui, write_rows, tmp_path):
    data = write_rows([{"id": "1", "prompt": "p", "chosen": "a", "rejected": "b"}])
    results = {"model": "m", "id": ["1"], "subset": ["all"], "results": [1]}
    results |= {"scores_chosen": [1], "scores_rejected": [0]}
    (scores := tmp_path / "scores.json").write_text(json.dumps(results))
    assert rmtui("import", scores).code == 0
    choosing = "bon", "latest", "--out", tmp_path / "best.jsonl"
    assert "--data and a new --name" in rmtui(*choosing).err
    assert rmtui("import", scores, "--data", data, "--name", "new").code == 0
    assert rmtui(*choosing).code == 0
