"""Follows docs/tutorial.md as it is written, with the real model.

Each `sh` block is run. The lines of a `text` block after it must be in its output, in their order.
The rows of the table are played in the interface, on a terminal of 80x24.
"""

import os
import re
import shlex
import sys
from pathlib import Path

from walkthrough import interface

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.md"
KEYS = {"Enter": "\r", "Esc": "\x1b[27u", "Ctrl-K": "\x0b", "Ctrl-S": "\x13", "F5": "\x1b[15~"}


def test_the_tutorial(rmtui, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w*)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "text"}
    unread = ""
    for language, block in blocks:
        if language == "sh":
            unread = single_spaced(" ".join(follow(rmtui, line) for line in block.splitlines()))
            continue
        for line in map(single_spaced, block.splitlines()):
            assert line in unread
            unread = unread.partition(line)[2]

    page = Path("rating.html").read_text("utf-8")
    for promised in ("83.3%", "image-swapped", "It is orange.", 'src="data:image/'):
        assert promised in page


def follow(rmtui, line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "rmtui"
    if arguments[0] == "tui":
        return browse(arguments)
    outcome = rmtui(*arguments)
    assert outcome.code == (1 if line.endswith("# exits with 1") else 0), outcome.err
    return f"{outcome.out} {outcome.err}"


def browse(arguments):
    environment = {**os.environ, "TERM": "xterm-256color", "RMTUI_IMAGES": "blocks"}
    environment |= {"COLUMNS": "80", "LINES": "24"}  # pytest-xdist sets another size
    steps = re.findall(r"^\| (`.*?) \| .*? \| (`.*) \|$", TUTORIAL.read_text("utf-8"), re.MULTILINE)
    assert len(steps) > 10
    command = [sys.executable, "-m", "rmtui", *arguments]
    with interface(command, size=(24, 80), env=environment) as terminal:
        terminal.sees("1 of 2")
        for keys, seen in (map(re.compile("`(.*?)`").findall, step) for step in steps):
            terminal.press("".join(KEYS.get(key, key) for key in keys))
            for words in seen:
                terminal.sees(words)
        return terminal.text


def single_spaced(text):
    """Where lines wrap and how wide columns are depends on the terminal."""
    return " ".join(text.split())
